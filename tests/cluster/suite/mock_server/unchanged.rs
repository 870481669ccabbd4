//! A relist keeps an object only if its JSON is the same as before.

use std::sync::Arc;

use deltafifo::{Mode, QueueOptions};

use super::*;

fn config(name: &str, value: &str) -> String {
    format!(r#"{{"metadata":{},"data":{{"k":"{value}"}}}}"#, object(name, "1")["metadata"])
}

/// As the server sends it in a watch, where it also has its type.
fn event(event_type: &str, object: &str) -> String {
    let object = object.replacen('{', r#"{"kind":"ConfigMap","apiVersion":"v1","#, 1);
    format!("{{\"type\":\"{event_type}\",\"object\":{object}}}\n")
}

fn end_marker(version: &str) -> String {
    let annotations = json!({"k8s.io/initial-events-end": "true"});
    let metadata = json!({"resourceVersion": version, "annotations": annotations});
    event("BOOKMARK", &json!({"metadata": metadata}).to_string())
}

impl Rig {
    /// Answers a list with these objects, and opens the watch that follows.
    async fn list(&self, version: &str, objects: &[&str]) -> Call {
        let items = objects.join(",");
        let page = format!(r#"{{"metadata":{{"resourceVersion":"{version}"}},"items":[{items}]}}"#);
        self.call("limit=500").await.answer(200, "", &page);
        self.open_watch(version).await
    }

    fn held(&self, name: &str) -> Arc<ConfigMap> {
        self.store.get(&key(name)).unwrap()
    }

    fn value(&self, name: &str) -> String {
        self.held(name).data.as_ref().unwrap()["k"].clone()
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_relist_keeps_what_a_list_or_a_watch_brought_and_deletes_what_it_lacks() {
    let rig = Rig::new().await;
    let [a, b, c] = ["a", "b", "c"].map(|name| config(name, "x"));
    let mut watch = rig.list("10", &[&a, &b]).await;
    watch.chunk(event("ADDED", &c));
    rig.holds(&["a", "b", "c"]).await;
    let before = ["a", "c"].map(|name| (name, rig.held(name)));

    let mut watches = Vec::new();
    for version in ["11", "12"] {
        rig.store.request_relist();
        watches.push(rig.list(version, &[&a, &c]).await);
        assert_eq!(rig.store.keys(), [key("a"), key("c")]);
        assert!(before.iter().all(|(name, object)| Arc::ptr_eq(object, &rig.held(name))));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn other_content_under_the_same_version_is_decoded_and_delivered() {
    let rig = Rig::new().await;
    let mut watches = vec![rig.list("10", &[&config("a", "x")]).await];
    let fifo = rig.store.subscribe_with(Mode::History, QueueOptions::new().skip_existing());
    for (value, changed) in [("y", "ab"), ("longer", "a"), ("", "a"), ("x", "a"), ("x", "")] {
        rig.store.request_relist();
        watches.push(rig.list("10", &[&config("a", value), &config("b", "z")]).await);
        assert_eq!(rig.value("a"), value);
        assert_eq!(
            String::from_iter(fifo.try_iter().map(|it| it.key().name().to_owned())),
            changed
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_relist_undoes_what_the_program_wrote_into_the_store() {
    let rig = Rig::new().await;
    let [a, b] = ["a", "b"].map(|name| config(name, "server"));
    let _watch = rig.list("10", &[&a, &b]).await;
    rig.store.update(serde_json::from_str(&config("a", "local")).unwrap()).unwrap();
    rig.store.delete_key(&key("b")).unwrap();
    rig.store.request_relist();
    let _watch = rig.list("11", &[&a, &b]).await;
    assert_eq!([rig.value("a"), rig.value("b")], ["server", "server"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_object_that_goes_back_to_its_last_good_json_is_no_longer_refused() {
    let rig = Rig::new().await;
    let good = config("a", "x");
    let mut watch = rig.list("10", &[&good]).await;
    watch.chunk(event("MODIFIED", &good.replace(r#""x""#, "7")));
    until("it is refused", || rig.store.refusals().len(), |refusals| *refusals == 1).await;
    rig.store.request_relist();
    let _watch = rig.list("11", &[&good]).await;
    assert_eq!((rig.store.refusals().len(), rig.value("a")), (0, "x".to_owned()));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_streamed_relist_keeps_unchanged_objects_too() {
    let rig = Rig::with(|streaming| streaming).await;
    let stream = async |version: &str, objects: &[String]| {
        let mut watch = rig.call("sendInitialEvents=true").await;
        watch.write("HTTP/1.1 200 OK\r\nconnection: close\r\ntransfer-encoding: chunked\r\n\r\n");
        objects.iter().for_each(|object| watch.chunk(event("ADDED", object)));
        watch.chunk(end_marker(version));
        watch
    };
    let _watch = stream("10", &["a", "b", "c"].map(|name| config(name, "x"))).await;
    rig.reach(Phase::Watching).await;
    let before = rig.held("a");

    rig.store.request_relist();
    let _watch = stream("11", &[config("a", "x"), config("b", "y")]).await;
    rig.holds(&["a", "b"]).await;
    assert!(Arc::ptr_eq(&before, &rig.held("a")));
    assert_eq!(rig.value("b"), "y");
}
