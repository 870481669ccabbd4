//! Incident 1: the version that a watch would resume from has expired, or lies in the future.

use std::sync::{Arc, Mutex};

use deltafifo::kube::KubeSource;
use futures_util::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{ListParams, WatchEvent, WatchParams};
use kube::runtime::{WatchStreamExt, reflector, watcher};
use kube::{Api, ResourceExt};
use serde_json::json;

use crate::harness::*;

#[tokio::test(flavor = "multi_thread")]
async fn one_process_converges_after_an_expired_version_and_after_a_restore() {
    let cluster = Cluster::start().await;
    let maps = cluster.config_maps().await;
    let tap = Tap::default();
    let tapped = Api::<ConfigMap>::default_namespaced(tap.client(cluster.admin().await));
    let mut consumer = Consumer::start(KubeSource::new(tapped).paged_lists());
    populate(&maps).await;
    consumer.agrees_with(&maps).await;
    consumer.news();

    change_unseen_and_expire(&cluster, &tap).await;
    consumer.agrees_with(&maps).await;
    assert!(met_410_in_the_stream(&tap));
    assert_eq!(
        consumer.news(),
        ["updated changed", "tombstone deleted", "tombstone recreated", "added recreated"]
    );

    cluster.back_up_etcd();
    delete(&maps, "kept").await;
    create(&maps, "late", json!({})).await;
    let newest = run_far_ahead(&maps).await;
    consumer.agrees_with(&maps).await;
    consumer.news();

    cluster.restore_etcd();
    consumer.agrees_with(&maps).await;
    assert_eq!(consumer.news(), ["updated changed", "added kept", "tombstone late"]);
    assert_eq!(
        consumer.store.get(&key("changed")).unwrap().data,
        maps.get("changed").await.unwrap().data
    );

    // A watch from the old version would hide this.
    let after = create(&maps, "after", json!({})).await;
    assert!(version(&after) < newest);
    consumer.agrees_with(&maps).await;
    assert_eq!(consumer.news(), ["added after"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_restore_is_noticed_although_no_connection_failed() {
    let cluster = Cluster::start().await;
    let maps = cluster.config_maps().await;
    let (tap, mut consumer, _) = get_ahead_of_a_backup(&cluster).await;

    tap.cut();
    cluster.restore_etcd();
    // Health keeps its reason for as long as the list that follows is held.
    tap.hold("limit=500");
    consumer.complains_of("the server went back from version").await;

    tap.release();
    consumer.agrees_with(&maps).await;
    assert_eq!(consumer.news(), ["updated changed", "tombstone late"]);
    assert!(tap.seen("").iter().all(|exchange| exchange.status == Some(200)));
}

/// This is why a refused connection leads to a list, where client-go resumes.
#[tokio::test(flavor = "multi_thread")]
async fn a_restore_is_noticed_although_the_server_has_passed_the_old_version() {
    let cluster = Cluster::start().await;
    let maps = cluster.config_maps().await;
    let (tap, mut consumer, seen) = get_ahead_of_a_backup(&cluster).await;

    tap.hold("limit=500");
    cluster.kill(Server::Api);
    tap.holding("limit=500").await;
    cluster.restore_etcd();
    while run_far_ahead(&maps).await <= seen {}

    // A check of the version would pass now, and the server resumes from it without complaint.
    let resumed = maps.watch(&WatchParams::default(), &seen.to_string()).await.unwrap();
    let first = within("an event comes", resumed.boxed().next()).await;
    assert!(matches!(first, Some(Ok(WatchEvent::Modified(_)))), "{first:?}");

    tap.release();
    consumer.agrees_with(&maps).await;
    assert_eq!(consumer.news(), ["updated changed", "tombstone late"]);
}

/// The driver's own lists name no version, so the tap adds one, as a replica that lags would see it.
#[tokio::test(flavor = "multi_thread")]
async fn a_version_that_is_too_large_for_the_server_leads_to_a_new_list() {
    let cluster = Cluster::start_streaming().await;
    let maps = cluster.config_maps().await;
    populate(&maps).await;
    let tap = Tap::default();
    let tapped = Api::<ConfigMap>::default_namespaced(tap.client(cluster.admin().await));
    let mut consumer = Consumer::start(KubeSource::new(tapped.clone()).paged_lists());
    consumer.agrees_with(&maps).await;
    consumer.news();

    tap.rewrite_once("limit=1", "resourceVersion=999999999");
    tap.cut();
    delete(&maps, "deleted").await;
    tap.hold("limit=500");
    tap.holding("limit=500").await;
    consumer.complains_of("504 Timeout: Timeout: Too large resource version").await;
    assert_eq!(tap.seen("resourceVersion=999999999").len(), 1);
    tap.release();
    consumer.agrees_with(&maps).await;
    assert_eq!(consumer.news(), ["tombstone deleted"]);

    // To a streamed list, the server says it inside the stream.
    tap.rewrite_once("resourceVersion=", "resourceVersion=999999999");
    tap.hold("limit=500");
    let mut streamer = Consumer::start(KubeSource::new(tapped));
    streamer.complains_of("Too large resource version").await;
    assert!(!streamer.store.has_synced());
    tap.release();
    streamer.agrees_with(&maps).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn kubes_reflector_converges_too_but_tells_only_of_deletions_that_it_watched() {
    let cluster = Cluster::start().await;
    let maps = cluster.config_maps().await;
    populate(&maps).await;
    create(&maps, "watched", json!({})).await;
    let tap = Tap::default();
    let tapped = Api::<ConfigMap>::default_namespaced(tap.client(cluster.admin().await));
    let mut consumer = Consumer::start(KubeSource::new(tapped.clone()).paged_lists());

    let (cache, writer) = reflector::store();
    let deletions = Arc::new(Mutex::new(Vec::new()));
    let told = Arc::clone(&deletions);
    let events = watcher(tapped, watcher::Config::default()).default_backoff().reflect(writer);
    tokio::spawn(events.for_each(move |event| {
        if let Ok(watcher::Event::Delete(object)) = event {
            told.lock().unwrap().push(object.name_any());
        }
        async {}
    }));
    consumer.agrees_with(&maps).await;
    within("the reflector syncs", cache.wait_until_ready()).await.unwrap();
    consumer.news();
    delete(&maps, "watched").await;
    consumer.agrees_with(&maps).await;
    until("the reflector tells", || deletions.lock().unwrap().len(), |&count| count == 1).await;

    change_unseen_and_expire(&cluster, &tap).await;
    consumer.agrees_with(&maps).await;
    let server = server_state(&maps, &ListParams::default()).await;
    let cached = || {
        let entry = |it: Arc<ConfigMap>| {
            (key(&it.name_any()), (it.uid().unwrap(), it.resource_version().unwrap()))
        };
        cache.state().into_iter().map(entry).collect()
    };
    until("the reflector has the server's state", cached, |cached| server.eq(cached)).await;

    let mut ours = consumer.news();
    ours.retain(|line| line.starts_with("deleted") || line.starts_with("tombstone"));
    assert_eq!(ours, ["tombstone deleted", "tombstone recreated", "deleted watched"]);
    assert_eq!(*deletions.lock().unwrap(), ["watched"]);
}

async fn populate(maps: &Api<ConfigMap>) {
    for name in ["changed", "deleted", "kept", "recreated"] {
        create(maps, name, json!({})).await;
    }
}

/// A consumer that has seen `late`, which the backup lacks, and the version that it has reached.
async fn get_ahead_of_a_backup(cluster: &Cluster) -> (Tap, Consumer<ConfigMap>, u64) {
    let maps = cluster.config_maps().await;
    populate(&maps).await;
    cluster.back_up_etcd();
    create(&maps, "late", json!({})).await;
    let tap = Tap::default();
    let tapped = Api::<ConfigMap>::default_namespaced(tap.client(cluster.admin().await));
    let mut consumer = Consumer::start(KubeSource::new(tapped).paged_lists());
    let seen = run_far_ahead(&maps).await;
    consumer.agrees_with(&maps).await;
    consumer.news();
    (tap, consumer, seen)
}

async fn change_unseen_and_expire(cluster: &Cluster, tap: &Tap) {
    let maps = cluster.config_maps().await;
    tap.cut();
    edit(&maps, "changed", json!({"data": {"state": "new"}})).await;
    delete(&maps, "deleted").await;
    delete(&maps, "recreated").await;
    create(&maps, "recreated", json!({})).await;
    // A new API server remembers no events from before its start.
    cluster.kill(Server::Api);
    cluster.revive(Server::Api);
    tap.release();
}

/// Takes the version further than a restored server gets by its own writes during a test.
async fn run_far_ahead(maps: &Api<ConfigMap>) -> u64 {
    let mut newest = 0;
    for n in 0..200 {
        newest = version(&edit(maps, "changed", json!({"data": {"n": n.to_string()}})).await);
    }
    newest
}

fn version(object: &ConfigMap) -> u64 {
    object.resource_version().unwrap().parse().unwrap()
}

fn met_410_in_the_stream(tap: &Tap) -> bool {
    let watches = tap.seen("watch=true");
    watches.iter().any(|watch| watch.status == Some(200) && watch.body.contains(r#""code":410"#))
}
