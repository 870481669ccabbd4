//! A watch with nothing to tell is renewed from its bookmark; one that has gone silent is given up.

use std::time::Duration;

use deltafifo::Lookup;
use deltafifo::informer::InformerOptions;
use deltafifo::kube::KubeSource;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, ResourceExt};
use serde_json::json;

use crate::harness::*;

#[tokio::test(flavor = "multi_thread")]
async fn a_quiet_watch_follows_bookmarks_and_a_silent_one_is_noticed() {
    let cluster = Cluster::start().await;
    let (admin, maps) = (cluster.admin().await, cluster.config_maps().await);
    let tap = Tap::default();
    let tapped = Api::<ConfigMap>::default_namespaced(tap.client(admin.clone()));
    // The server sends a bookmark about 2 s before a watch's time is up.
    let options = InformerOptions::new()
        .watch_timeout(Duration::from_secs(4))
        .call_timeout(Duration::from_secs(4));
    let mut consumer = Consumer::start(KubeSource::new(tapped).paged_lists().options(options));
    consumer.watching().await;

    let lists = tap.seen("limit=500").len();
    let elsewhere = Api::<ConfigMap>::namespaced(admin, "kube-system");
    let unseen = create(&elsewhere, "unseen", json!({})).await;
    let unseen: u64 = unseen.resource_version().unwrap().parse().unwrap();
    let resumed_from = || {
        let watch = tap.seen("watch=true").pop().filter(|watch| watch.status == Some(200))?;
        let (_, rest) = watch.uri.split_once("resourceVersion=")?;
        rest.split('&').next()?.parse().ok()
    };
    until("a watch resumes from a bookmark", resumed_from, |&from| from >= Some(unseen)).await;
    assert_eq!(tap.seen("limit=500").len(), lists);

    cluster.pause(Server::Api);
    consumer.complains_of("the watch went silent").await;
    assert_eq!(consumer.store.lookup(&key("after")), Lookup::Unknown);

    cluster.resume(Server::Api);
    create(&maps, "after", json!({})).await;
    consumer.agrees_with(&maps).await;
    assert_eq!(consumer.news(), ["added after"]);
}
