//! Incident 5: an object that does not decode, or that makes the handler panic, stops no other.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use deltafifo::kube::{KubeSource, ObjectKey};
use deltafifo::{Changes, Lookup, Mode, QueueOptions};
use kube::api::ListParams;
use kube::{Api, ResourceExt};

use crate::harness::*;

const SECRET: &str = "hunter2";

#[tokio::test(flavor = "multi_thread")]
async fn bad_objects_are_reported_stop_no_other_and_recover_once_corrected() {
    let cluster = Cluster::start().await;
    let admin = cluster.admin().await;
    let loose = Widget::install(&admin).await;
    create(&loose, "a", Widget::sized(1)).await;
    create(&loose, "garbled", Widget::sized(SECRET)).await;
    create(&loose, "poison", Widget::sized(0)).await;
    create(&loose, "z", Widget::sized(2)).await;

    let widgets = Api::<Widget>::default_namespaced(admin);
    let mut consumer = Consumer::start(KubeSource::new(widgets.clone()));
    let fifo = consumer.store.subscribe_with(Mode::Coalesce, QueueOptions::new().max_attempts(3));
    let handled = Arc::new(Mutex::new(BTreeMap::new()));
    tokio::spawn({
        let (fifo, handled) = (fifo.clone(), Arc::clone(&handled));
        let handler = move |changes: Changes<ObjectKey, Widget>| {
            if let Some(widget) = changes.current() {
                assert_ne!(widget.size, 0, "the handler cannot bear this");
                handled.lock().unwrap().insert(widget.name_any(), widget.size);
            }
            async { Ok::<(), Infallible>(()) }
        };
        async move { fifo.run_async(1, handler).await }
    });

    fifo.wait_synced_async(PATIENCE).await.unwrap();
    fifo.wait_idle_async(PATIENCE).await.unwrap();
    assert_eq!(handled.lock().unwrap().keys().collect::<Vec<_>>(), ["a", "z"]);
    let [refusal] = &consumer.store.refusals()[..] else { panic!("one object is refused") };
    assert_eq!(refusal.key, Some(key("garbled")));
    assert!(refusal.reason.contains("`size`") && !refusal.reason.contains(SECRET), "{refusal:?}");
    assert!(matches!(consumer.store.lookup(&key("garbled")), Lookup::Unknown));
    let [parked] = &fifo.parked()[..] else { panic!("one object is parked") };
    assert_eq!(parked.work.key(), &key("poison"));
    assert!(parked.error.contains("the handler cannot bear this"), "{}", parked.error);

    edit(&loose, "garbled", Widget::sized(3)).await;
    edit(&loose, "poison", Widget::sized(4)).await;
    consumer.agrees_with(&widgets).await;
    fifo.wait_idle_async(PATIENCE).await.unwrap();
    assert!(consumer.store.refusals().is_empty() && fifo.parked().is_empty());
    let server = widgets.list(&ListParams::default()).await.unwrap();
    assert_eq!(
        *handled.lock().unwrap(),
        server.iter().map(|it| (it.name_any(), it.size)).collect()
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn the_deletion_of_an_undecodable_object_is_honoured() {
    let cluster = Cluster::start().await;
    let admin = cluster.admin().await;
    let loose = Widget::install(&admin).await;
    for name in ["replaced", "spoilt"] {
        create(&loose, name, Widget::sized(1)).await;
    }
    let tap = Tap::default();
    let widgets = Api::<Widget>::default_namespaced(tap.client(admin));
    let mut consumer = Consumer::start(KubeSource::new(widgets));
    consumer.agrees_with(&loose).await;
    consumer.news();

    // The store misses the deletion, and next meets another object under that key.
    tap.hold("");
    consumer.store.request_relist();
    tap.holding("limit=500").await;
    delete(&loose, "replaced").await;
    create(&loose, "replaced", Widget::sized(SECRET)).await;
    tap.release();
    consumer.watching().await;
    edit(&loose, "spoilt", Widget::sized(SECRET)).await;
    create(&loose, "never-good", Widget::sized(SECRET)).await;
    let refusals = until("all are refused", || consumer.store.refusals(), |it| it.len() == 3).await;
    assert!(!format!("{refusals:?}").contains(SECRET));
    assert_eq!(consumer.store.get(&key("spoilt")).unwrap().size, 1, "the last good state stays");

    for name in ["never-good", "replaced", "spoilt"] {
        delete(&loose, name).await;
    }
    consumer.agrees_with(&loose).await;
    assert_eq!(consumer.news(), ["tombstone replaced", "tombstone spoilt"]);
    assert_eq!(consumer.store.refusals(), []);
    assert!(matches!(consumer.store.lookup(&key("never-good")), Lookup::Absent));
}
