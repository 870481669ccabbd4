//! Lists through the watch, with the server's gate on and off, and with a server that dies.

use deltafifo::kube::KubeSource;
use deltafifo::{Lookup, Store};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use kube::api::PartialObjectMeta;
use serde_json::json;

use crate::harness::*;

const STREAM: &str = "sendInitialEvents=true";

#[tokio::test(flavor = "multi_thread")]
async fn lists_are_streamed_and_one_that_loses_its_server_deletes_nothing() {
    let cluster = Cluster::start_streaming().await;
    let (admin, maps) = (cluster.admin().await, cluster.config_maps().await);
    create_many(&maps, 25).await;
    let tap = Tap::default();
    let tapped = Api::<ConfigMap>::default_namespaced(tap.client(admin.clone()));
    let source = || KubeSource::new(tapped.clone());
    let mut consumer = Consumer::start(source());
    consumer.agrees_with(&maps).await;
    create(&maps, "watched", json!({})).await;
    consumer.agrees_with(&maps).await;
    assert_eq!((consumer.news().len(), tap.seen("").len()), (26, 1), "one request does it all");

    tap.hold("");
    consumer.store.request_relist();
    tap.holding(STREAM).await;
    delete(&maps, "item-0003").await;
    tap.release();
    consumer.agrees_with(&maps).await;
    assert_eq!(consumer.news(), ["tombstone item-0003"]);

    let names = Api::<PartialObjectMeta<ConfigMap>>::default_namespaced(tap.client(admin));
    Consumer::start(KubeSource::new(names)).agrees_with(&maps).await;
    assert_eq!((tap.seen("").len(), tap.seen(STREAM).len()), (3, 3));

    let warm = Store::for_resource().build();
    warm.update(
        serde_json::from_value(json!({"metadata": {"namespace": "default", "name": "old"}}))
            .unwrap(),
    )
    .unwrap();
    tap.withhold_from("k8s.io/initial-events-end");
    let store = warm.reader();
    tokio::spawn(source().attach(warm).unwrap());
    until("the items have come", || store.len(), |&len| len == 26).await;
    cluster.kill(Server::Api);
    until("the stream has failed", || store.health(), |health| health.failures > 0).await;
    assert_eq!((store.len(), store.has_synced()), (26, false));
    assert_eq!(store.lookup(&key("missing")), Lookup::Unknown);

    tap.release();
    cluster.revive(Server::Api);
    store.wait_synced_async(PATIENCE).await.unwrap();
    assert_eq!((store.len(), store.get(&key("old"))), (25, None));
}

#[tokio::test(flavor = "multi_thread")]
async fn without_the_gate_each_list_falls_back_to_pages_with_no_failure() {
    let cluster = Cluster::start_with("--feature-gates=WatchList=false").await;
    let (tap, mut consumer) = sync_three_objects(&cluster).await;
    consumer.store.wait_caught_up_async(PATIENCE).await.unwrap();

    let calls: Vec<_> =
        tap.seen("").iter().map(|it| (it.uri.contains(STREAM), it.status)).collect();
    assert_eq!(calls, [(true, Some(422)), (false, Some(200)), (false, Some(200))].repeat(2));
    assert_eq!((consumer.store.health().failures, consumer.news().len()), (0, 3));
}

/// From its cache, the server streams only over a recent etcd. Otherwise it refuses in the stream.
#[tokio::test(flavor = "multi_thread")]
async fn with_the_gate_and_the_watch_cache_a_store_syncs_with_no_failure_whatever_the_etcd() {
    let cluster = Cluster::start_with("--feature-gates=WatchList=true").await;
    let (tap, consumer) = sync_three_objects(&cluster).await;

    let calls = tap.seen("");
    let was_streamed = calls[0].body.contains("k8s.io/initial-events-end");
    println!("streamed from the watch cache: {was_streamed}");
    assert_eq!(calls.len(), if was_streamed { 1 } else { 3 }, "{calls:?}");
    assert_eq!(consumer.store.health().failures, 0);
}

async fn sync_three_objects(cluster: &Cluster) -> (Tap, Consumer<ConfigMap>) {
    let (tap, maps) = (Tap::default(), cluster.config_maps().await);
    create_many(&maps, 3).await;
    let tapped = Api::default_namespaced(tap.client(cluster.admin().await));
    let mut consumer = Consumer::start(KubeSource::new(tapped));
    consumer.agrees_with(&maps).await;
    (tap, consumer)
}
