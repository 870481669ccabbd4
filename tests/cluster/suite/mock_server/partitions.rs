//! Several servers or namespaces in one store, and how their sources are started.

use std::sync::Arc;

use deltafifo::kube::ClusterKey;
use deltafifo::{Lookup, Mode};

use super::*;

/// A server that no source is attached to yet, and a client of it.
pub async fn idle_server() -> (Rig, Client) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let config = Config::new(format!("http://{}", listener.local_addr().unwrap()).parse().unwrap());
    let rig = Rig { listener, store: Store::for_resource().build(), clock: ManualClock::new() };
    (rig, config.try_into().unwrap())
}

#[tokio::test(flavor = "multi_thread")]
async fn two_clusters_share_a_store_although_their_names_collide() {
    let store = Store::for_clusters().build_partitioned(ClusterKey::cluster);
    let ((east, east_client), (west, west_client)) = (idle_server().await, idle_server().await);
    for (name, client) in [("east", east_client), ("west", west_client)] {
        let source = KubeSource::new(Api::<ConfigMap>::default_namespaced(client)).paged_lists();
        tokio::spawn(source.attach_cluster(&store, name).unwrap());
    }
    let lookup = |cluster, name| store.lookup(&ClusterKey::new(cluster, key(name)));
    let version = |cluster| {
        let stored = store.get(&ClusterKey::new(cluster, key("a")));
        stored.map(|it| {
            format!("{} {}", it.cluster(), it.metadata.resource_version.as_ref().unwrap())
        })
    };

    east.call("limit=500").await.page("900", "", &["a", "b"]);
    until("east has synced", || store.partitions(), |all| all[0].synced).await;
    assert_eq!((lookup("east", "c"), lookup("west", "c")), (Lookup::Absent, Lookup::Unknown));
    let elsewhere = ClusterKey::new("east", ObjectKey::namespaced("other", "c"));
    assert_eq!(store.lookup(&elsewhere), Lookup::Unknown);
    west.call("limit=500").await.page("5", "", &["a"]);
    store.wait_synced_async(PATIENCE).await.unwrap();
    assert_eq!((store.len(), lookup("west", "b")), (3, Lookup::Absent));

    // That east is at version 900 says nothing about west.
    let west_a = ClusterKey::new("west", key("a"));
    assert!(store.wait_for_version(&west_a, "6", Duration::ZERO).is_err());
    let mut watch = west.call("resourceVersion=5 ").await;
    watch.write("HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n");
    let mut broken = object("b", "6");
    broken["data"] = 7.into();
    watch.chunk(format!(r#"{{"type":"ADDED","object":{broken}}}"#) + "\n" + &added("a", "7"));
    store.wait_for_version_async(&west_a, "7", PATIENCE).await.unwrap();
    assert_eq!([version("east").unwrap(), version("west").unwrap()], ["east 1", "west 7"]);
    assert_eq!(store.refusals()[0].key.as_ref().unwrap().to_string(), "west:default/b");

    store.remove("west");
    assert_eq!((store.len(), lookup("west", "a")), (2, Lookup::Unknown));
}

#[test]
fn a_cache_that_is_made_outside_a_runtime_syncs() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let (server, client) = runtime.block_on(idle_server());
    let cache = Cache::new(client).paged_lists();
    let maps = cache.reader::<ConfigMap>();
    assert!(cache.set_namespaces(["shop"]).is_err());

    runtime.block_on(server.call("/api/v1/configmaps?")).page("1", "", &["a"]);
    cache.wait_synced(PATIENCE).unwrap();
    assert_eq!(maps.keys(), [key("a")]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reader_or_a_queue_keeps_its_watch_running_after_the_cache_is_dropped() {
    let (server, client) = idle_server().await;
    let fifo = Cache::new(client).paged_lists().reader::<ConfigMap>().subscribe(Mode::Coalesce);
    server.call("/api/v1/configmaps?").await.page("1", "", &["a"]);
    fifo.reader().wait_synced_async(PATIENCE).await.unwrap();

    let maps = fifo.reader();
    drop(fifo);
    assert!(!maps.is_closed());
    let object = Arc::downgrade(&maps.get(&key("a")).unwrap());
    drop(maps);
    until("the store is freed", || object.strong_count(), |&count| count == 0).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_namespace_whose_source_cannot_start_says_why_and_holds_up_no_other() {
    let (server, client) = idle_server().await;
    let cache = Cache::new(client).paged_lists().namespaces(["", "Shop", "default"]);
    let store = cache.reader::<ConfigMap>();
    assert_eq!(
        store.health().last_error.unwrap(),
        r#": "" is not a valid namespace name; Shop: "Shop" is not a valid namespace name"#
    );
    server.call("/namespaces/default/").await.page("1", "", &["a"]);
    let _watch = server.call("watch=true").await;

    cache.set_namespaces(["default", "late"]).unwrap();
    server.call("/namespaces/late/").await.page("1", "", &[]);
    cache.wait_synced_async(PATIENCE).await.unwrap();
    assert_eq!(store.keys(), [key("a")]);
}
