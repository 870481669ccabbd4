//! kube's default client repeats a request after a 504, although the server may have made the write.

use deltafifo::controller::{Action, Controller};

use super::*;

#[tokio::test(flavor = "multi_thread")]
async fn a_handler_s_write_is_sent_once_and_other_requests_keep_their_retries() {
    let (rig, client) = partitions::idle_server().await;
    let api = Api::<ConfigMap>::default_namespaced(Cache::new(client).client());
    let create = async || {
        let map = serde_json::from_value(json!({"metadata": {"generateName": "a-"}})).unwrap();
        api.create(&Default::default(), &map).await.map(drop).map_err(|error| error.to_string())
    };
    let serve = async |status| {
        let call = rig.call("POST").await;
        assert!(call.head.contains("content-length"), "{}", call.head);
        call.answer(status, "", &object("a-1", "1").to_string());
    };

    let twice = async { (serve(504).await, serve(201).await) };
    assert_eq!(tokio::join!(create(), twice).0, Ok(()));

    let keys = Store::keyed_by(|key: &u8| *key).build();
    let _ = keys.replace([1]).unwrap();
    let (report, mut results) = tokio::sync::mpsc::unbounded_channel();
    let running = Controller::new(&keys).run_async(async |_, _| {
        report.send(create().await)?;
        Ok(Action::Done)
    });
    let first = async { tokio::join!(serve(504), within("the answer", results.recv())).1 };
    tokio::select! {
        _ = running => unreachable!("nothing stops it"),
        result = first => assert!(result.unwrap().is_err()),
    }
}
