//! The shared cache: one watch for each type and selection, with one health and one stop.

use std::time::Duration;

use deltafifo::informer::InformerOptions;
use deltafifo::kube::{Cache, ObjectKey};
use deltafifo::{Lookup, Phase, WaitError};
use k8s_openapi::api::core::v1::{ConfigMap, Node, Secret};
use kube::Api;
use kube::api::{ApiResource, DynamicObject, PartialObjectMeta};
use kube::discovery::Scope;
use serde_json::json;

use crate::harness::*;

#[tokio::test(flavor = "multi_thread")]
async fn one_cache_serves_every_kind_of_request() {
    let cluster = Cluster::start_streaming().await;
    let maps = cluster.config_maps().await;
    let labelled = json!({"metadata": {"labels": {"app": "web"}}, "data": {"content": "payload"}});
    create(&maps, "web", labelled).await;
    create(&maps, "db", json!({})).await;
    create(&Api::<Node>::all(cluster.admin().await), "n1", json!({})).await;

    shares_watches(&cluster).await;
    keeps_selections_and_transforms_apart(&cluster).await;
    serves_dynamic_and_metadata_only_types(&cluster).await;
    syncs_a_custom_resource_once_it_is_installed(&cluster).await;
    stops_every_watch(&cluster).await;
}

async fn tapped_cache(cluster: &Cluster) -> (Cache, Tap) {
    let tap = Tap::default();
    let options = InformerOptions::new().backoff(Duration::from_millis(50), Duration::from_secs(1));
    let cache = Cache::new(tap.client(cluster.admin().await)).options(options);
    (cache.namespaces(["default"]), tap)
}

async fn shares_watches(cluster: &Cluster) {
    let (cache, tap) = tapped_cache(cluster).await;
    let ask = || (cache.clone().reader::<ConfigMap>(), cache.reader::<Node>());
    let readers: Vec<_> = std::thread::scope(|scope| {
        let askers: Vec<_> = (0..8).map(|_| scope.spawn(ask)).collect();
        askers.into_iter().map(|asker| asker.join().unwrap()).collect()
    });
    // Other namespaces are nothing to a cluster-scoped type.
    let nodes = cache.clone().namespaces(["kube-system"]).reader::<Node>();
    cache.wait_synced_async(PATIENCE).await.unwrap();

    assert!(readers.iter().all(|(maps, nodes)| (maps.len(), nodes.len()) == (2, 1)));
    assert_eq!(nodes.keys(), [ObjectKey::cluster("n1")]);
    assert_eq!(tap.seen("/api/v1/namespaces/default/configmaps?").len(), 1);
    assert_eq!(tap.seen("/api/v1/nodes?").len(), 1);
    assert_eq!((tap.seen("sendInitialEvents=true").len(), tap.seen("").len()), (2, 2));
    let health = until(
        "both are watching",
        || cache.health().to_string(),
        |health| health.matches("watching").count() == 2,
    );
    assert_eq!(health.await, "ConfigMap in default: watching\nNode: watching");
}

async fn keeps_selections_and_transforms_apart(cluster: &Cluster) {
    let (cache, tap) = tapped_cache(cluster).await;
    let select = || cache.select::<ConfigMap>();
    let web = [(); 2].map(|()| select().labels("app=web").reader());
    let db = select().fields("metadata.name=db").reader();
    let whole = [cache.reader::<ConfigMap>(), select().labels("").reader()];
    let stripped = [(); 2].map(|()| select().transform(strip_managed_fields).reader());
    let marked = ["x", "y"].map(|mark| {
        select().transform(move |map| map.metadata.generate_name = Some(mark.into())).reader()
    });
    cache.wait_synced_async(PATIENCE).await.unwrap();

    assert!(web.iter().all(|web| web.keys() == [key("web")]));
    assert_eq!(db.keys(), [key("db")]);
    let metadata =
        |store: deltafifo::Reader<_, ConfigMap>| store.get(&key("web")).unwrap().metadata.clone();
    assert!(whole.map(metadata).iter().all(|it| it.managed_fields.is_some()));
    assert!(stripped.map(metadata).iter().all(|it| it.managed_fields.is_none()));
    assert_eq!(marked.map(|store| metadata(store).generate_name.unwrap()), ["x", "y"]);
    let names: Vec<_> = cache.health().sources.into_iter().map(|source| source.store).collect();
    assert_eq!(
        names[..4],
        [
            "ConfigMap [labels app=web]",
            "ConfigMap [fields metadata.name=db]",
            "ConfigMap",
            "ConfigMap [transform strip_managed_fields]",
        ]
    );
    assert_eq!((names.len(), tap.seen("").len()), (6, 6));
}

async fn serves_dynamic_and_metadata_only_types(cluster: &Cluster) {
    let (cache, tap) = tapped_cache(cluster).await;
    let (map, node) = (ApiResource::erase::<ConfigMap>(&()), ApiResource::erase::<Node>(&()));
    let thin = cache.reader::<PartialObjectMeta<ConfigMap>>();
    let thin_dynamic =
        cache.select_dynamic::<PartialObjectMeta<DynamicObject>>(&map, &Scope::Namespaced).reader();
    cache.wait_synced_async(PATIENCE).await.unwrap();
    assert_eq!((thin.len(), thin_dynamic.len()), (2, 2));
    assert!(tap.seen("").iter().all(|it| it.body.contains("web") && !it.body.contains("payload")));

    let maps =
        [(); 2].map(|()| cache.select_dynamic::<DynamicObject>(&map, &Scope::Namespaced).reader());
    let nodes = cache.select_dynamic::<DynamicObject>(&node, &Scope::Cluster).reader();
    cache.wait_synced_async(PATIENCE).await.unwrap();
    assert_eq!(maps[1].get(&key("web")).unwrap().data["data"]["content"], "payload");
    assert_eq!(nodes.keys(), [ObjectKey::cluster("n1")]);
    assert_eq!(tap.seen("").len(), 4);
}

async fn syncs_a_custom_resource_once_it_is_installed(cluster: &Cluster) {
    let (cache, _) = tapped_cache(cluster).await;
    let (widgets, maps) = (cache.reader::<Widget>(), cache.reader::<ConfigMap>());
    maps.wait_synced_async(PATIENCE).await.unwrap();
    until("the list fails", || widgets.health(), |health| health.last_error.is_some()).await;
    let error = cache.wait_synced_async(Duration::ZERO).await.unwrap_err().to_string();
    assert!(error.contains("not synced: Widget.example.com in default (404"), "{error}");
    assert!(!cache.health().is_healthy());

    create(&Widget::install(&cluster.admin().await).await, "w", Widget::sized(7)).await;
    cache.wait_synced_async(PATIENCE).await.unwrap();
    let widget = until("it is stored", || widgets.get(&key("w")), Option::is_some).await;
    assert_eq!(widget.unwrap().size, 7);
    until("all is well", || cache.health().is_healthy(), |is_healthy| *is_healthy).await;
}

async fn stops_every_watch(cluster: &Cluster) {
    let open_watches = async |count| {
        eventually("the server has that many watches", async || {
            let open = cluster
                .metric("apiserver_longrunning_requests", r#"resource="secrets",scope="namespace""#)
                .await;
            if open == count { Ok(()) } else { Err(open) }
        })
        .await;
    };
    let [(stopped, tap), (dropped, _)] = [tapped_cache(cluster).await, tapped_cache(cluster).await];
    let (secrets, maps) = (stopped.reader::<Secret>(), dropped.reader::<ConfigMap>());
    drop((dropped.reader::<Secret>(), dropped.clone()));
    dropped.wait_synced_async(PATIENCE).await.unwrap();
    open_watches(2).await;

    stopped.stop();
    assert!(stopped.health().sources.iter().all(|it| it.health.phase == Phase::Stopped));
    drop(dropped);
    open_watches(0).await;
    assert!(secrets.is_closed());
    assert_eq!(secrets.lookup(&key("missing")), Lookup::Unknown);
    assert_eq!((maps.len(), maps.lookup(&key("missing"))), (2, Lookup::Absent));

    assert!(stopped.reader::<Node>().is_closed());
    assert_eq!(stopped.wait_synced_async(PATIENCE).await.unwrap_err().kind, WaitError::Closed);
    assert!(tap.seen("nodes").is_empty());
}

fn strip_managed_fields(object: &mut ConfigMap) {
    object.metadata.managed_fields = None;
}
