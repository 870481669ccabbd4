//! Objects that leave fields out: slim types, and those without `managedFields`.

use std::collections::BTreeMap;
use std::sync::Arc;

use deltafifo::Reader;
use deltafifo::kube::{Cache, Slim, SlimFields};
use k8s_openapi::api::apps::v1::ReplicaSet;
use k8s_openapi::api::core::v1::Pod;
use serde::Deserialize;

use super::*;

#[derive(Debug, Deserialize)]
struct Placed<const WITH_LABELS: bool> {
    spec: Spec,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    node_name: String,
    /// Only serde_json reads numbers as keys.
    #[serde(default)]
    ports: BTreeMap<u16, String>,
}

impl<const WITH_LABELS: bool> SlimFields for Placed<WITH_LABELS> {
    type Resource = Pod;
    const LABELS: bool = WITH_LABELS;
    const ANNOTATIONS: bool = !WITH_LABELS;
}

fn pod(name: &str, spec: Value) -> Value {
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "7"});
    let metadata = json!({
        "namespace": "default", "name": name, "uid": "8", "resourceVersion": "9", "generation": 2,
        "creationTimestamp": "2026-01-01T00:00:00Z", "deletionTimestamp": "2026-01-02T00:00:00Z",
        "deletionGracePeriodSeconds": 30, "finalizers": ["f"], "ownerReferences": [owner],
        "labels": {"app": "web"}, "annotations": {"note": "\"}"}, "managedFields": [{"manager": "m"}],
    });
    json!({"metadata": metadata, "spec": spec, "status": {"phase": "Running"}})
}

/// A cache whose server lists these pods, and never answers a watch.
fn cache(pods: &[Value]) -> Cache {
    let page = json!({"items": pods, "metadata": {"resourceVersion": "9"}}).to_string();
    let server = tower::service_fn(move |request: http::Request<_>| {
        assert_eq!(request.uri().path(), "/api/v1/pods");
        let is_watch = request.uri().query().unwrap().contains("watch=true");
        let body = kube::client::Body::from(page.clone().into_bytes());
        async move {
            if is_watch {
                std::future::pending::<()>().await;
            }
            Ok::<_, kube::Error>(http::Response::new(body))
        }
    });
    Cache::new(Client::new(server, "default")).paged_lists()
}

async fn synced<T: Send + Sync>(store: &Reader<ObjectKey, T>, name: &str) -> Arc<T> {
    store.wait_synced_async(PATIENCE).await.unwrap();
    store.get(&key(name)).unwrap()
}

#[tokio::test]
async fn a_slim_object_has_its_fields_and_the_metadata_that_it_asks_for() {
    let cache = cache(&[pod("a", json!({"containers": [], "nodeName": "n1"}))]);
    let whole = synced(&cache.reader::<Pod>(), "a").await;
    let labelled = synced(&cache.reader::<Slim<Placed<true>>>(), "a").await;
    let annotated = synced(&cache.reader::<Slim<Placed<false>>>(), "a").await;

    let kept = kube::api::ObjectMeta { managed_fields: None, ..whole.metadata.clone() };
    assert_eq!(labelled.metadata, kube::api::ObjectMeta { annotations: None, ..kept.clone() });
    assert_eq!(annotated.metadata, kube::api::ObjectMeta { labels: None, ..kept });
    assert_eq!(labelled.spec.node_name, "n1");
    assert_eq!(ObjectKey::owners::<ReplicaSet>(&*labelled), [key("web")]);
}

#[tokio::test]
async fn a_slim_object_is_refused_only_for_a_field_that_it_declares() {
    let cache = cache(&[
        pod("a", json!({"nodeName": "n1", "containers": 7, "ports": {"80": "http"}})),
        pod("b", json!({"nodeName": 7})),
        pod("c", json!({})),
    ]);
    let pods = cache.reader::<Slim<Placed<true>>>();
    assert_eq!(synced(&pods, "a").await.spec.ports[&80], "http");
    let refusals = format!("{:?}", pods.refusals());
    assert!(pods.len() == 1 && refusals.contains("`spec.nodeName` does not fit"), "{refusals}");
    assert!(refusals.contains("`spec.nodeName` is missing"), "{refusals}");
}

#[tokio::test]
async fn skipping_managed_fields_changes_nothing_else_and_no_other_reader() {
    let cache = cache(&[pod("a", json!({"containers": []}))]);
    let lean = synced(&cache.clone().skip_managed_fields().reader::<Pod>(), "a").await;
    let mut whole = Pod::clone(&*synced(&cache.reader::<Pod>(), "a").await);
    assert!(whole.metadata.managed_fields.take().is_some());
    assert_eq!(*lean, whole);
}
