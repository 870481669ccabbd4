//! Lists in pages, and a continue token that expires between two of them.

use deltafifo::informer::InformerOptions;
use deltafifo::kube::KubeSource;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use serde_json::json;

use crate::harness::*;

#[tokio::test(flavor = "multi_thread")]
async fn a_list_comes_in_pages_and_starts_over_whole_if_its_token_expires() {
    // With no cache to serve them, tokens last only until etcd is compacted.
    let cluster = Cluster::start_with("--watch-cache=false --etcd-compaction-interval=2s").await;
    let (admin, maps) = (cluster.admin().await, cluster.config_maps().await);
    create_many(&maps, 25).await;
    let tap = Tap::default();
    let tapped = Api::<ConfigMap>::default_namespaced(tap.client(admin.clone()));
    let options = InformerOptions::new().page_size(10);
    let mut consumer = Consumer::start(KubeSource::new(tapped).paged_lists().options(options));
    consumer.agrees_with(&maps).await;
    assert_eq!(tap.seen("limit=10").len(), 3);
    assert_eq!(consumer.news().len(), 25);

    tap.hold("continue=");
    consumer.store.request_relist();
    let next_page = tap.holding("continue=").await.uri;
    delete(&maps, "item-0003").await;
    create(&maps, "late", json!({})).await;
    eventually("the token expires", async || {
        let request = http::Request::get(&next_page).body(Vec::new()).unwrap();
        admin.request_text(request).await.err().ok_or("it is still good")
    })
    .await;

    tap.release();
    consumer.agrees_with(&maps).await;
    assert_eq!(consumer.news(), ["tombstone item-0003", "added late"]);
    let calls = tap.seen("");
    let gone = calls.iter().position(|call| call.status == Some(410)).unwrap();
    assert_eq!(calls[gone].uri, next_page);
    assert!(calls[gone + 1].uri.ends_with("/configmaps?"), "{}", calls[gone + 1].uri);
}
