//! What the check before a resumed watch costs the server. `--nocapture` shows the figures.

use std::time::{Duration, Instant};

use deltafifo::informer::InformerOptions;
use deltafifo::kube::KubeSource;
use k8s_openapi::api::core::v1::{ConfigMap, Node, Pod};
use kube::api::{ApiResource, DynamicObject};
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::harness::*;

const OBJECTS: usize = 1000;
const REPEATS: usize = 21;

#[tokio::test(flavor = "multi_thread")]
async fn with_any_selector_the_check_reads_one_key_unless_the_scope_is_unknown() {
    let cluster = Cluster::start().await;
    let (admin, maps) = (cluster.admin().await, cluster.config_maps().await);
    create_many(&maps, OBJECTS).await;
    for name in ["a", "b", "c"] {
        create(&Api::<Node>::all(admin.clone()), name, json!({})).await;
    }
    let (pods, spec) = (
        Api::<Pod>::default_namespaced(admin.clone()),
        json!({"spec": {"nodeName": "a", "containers": [{"name": "web", "image": "web"}]}}),
    );
    for n in 0..20 {
        create(&pods, &format!("web-{n}"), spec.clone()).await;
    }
    let dynamic =
        |client| Api::<DynamicObject>::all_with(client, &ApiResource::erase::<ConfigMap>(&()));
    let (one_key, every_key) = (0..=1, OBJECTS..=OBJECTS + 10);
    let checks = [
        (check_of(&admin, Api::<ConfigMap>::default_namespaced).await, one_key.clone()),
        (check_of(&admin, Api::<ConfigMap>::all).await, one_key.clone()),
        (check_of(&admin, Api::<Node>::all).await, one_key.clone()),
        (check_with(&admin, Api::<Pod>::all, |all| all.fields("spec.nodeName=b")).await, one_key),
        (check_of(&admin, dynamic).await, every_key),
    ];
    let newest: u64 =
        create(&maps, "newest", json!({})).await.resource_version().unwrap().parse().unwrap();

    let fetched = async |resource| {
        cluster.metric("apiserver_cache_list_fetched_objects_total", resource).await
            + cluster.metric("apiserver_storage_list_fetched_objects_total", resource).await
    };
    for (uri, expected) in checks {
        let resource =
            ["nodes", "pods", "configmaps"].into_iter().find(|name| uri.contains(name)).unwrap();
        let (before, mut times) = (fetched(resource).await, Vec::new());
        for _ in 0..REPEATS {
            let (began, request) = (Instant::now(), http::Request::get(&uri).body(Vec::new()));
            let list: Value = admin.request(request.unwrap()).await.unwrap();
            times.push(began.elapsed());
            let version = list["metadata"]["resourceVersion"].as_str().unwrap();
            assert!(version.parse::<u64>().unwrap() >= newest, "it tells the server's version");
        }
        times.sort();
        let objects = (fetched(resource).await - before) / REPEATS;
        println!("{uri}: {:.1?}, {objects} objects read", times[REPEATS / 2]);
        assert!(expected.contains(&objects));
    }
}

/// The request that the driver makes, with a selector that matches nothing, which is the worst case.
async fn check_of<T>(admin: &Client, api: impl FnOnce(Client) -> Api<T>) -> String
where
    T: Resource + DeserializeOwned + Send + Sync + 'static,
{
    check_with(admin, api, |source| source.labels("rare")).await
}

async fn check_with<T>(
    admin: &Client,
    api: impl FnOnce(Client) -> Api<T>,
    select: impl FnOnce(KubeSource<T>) -> KubeSource<T>,
) -> String
where
    T: Resource + DeserializeOwned + Send + Sync + 'static,
{
    let tap = Tap::default();
    tap.hold("limit=1");
    let options = InformerOptions::new().watch_timeout(Duration::from_secs(1));
    let source =
        select(KubeSource::new(api(tap.client(admin.clone()))).paged_lists()).options(options);
    let _consumer = Consumer::start(source);
    tap.holding("limit=1").await.uri
}
