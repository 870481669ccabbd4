//! A controller that resumes sees all that the last leader wrote, and lists only if it must.

use deltafifo::controller::Controller;
use deltafifo::kube::Cache;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::Api;
use serde_json::json;

use crate::harness::*;

#[tokio::test(flavor = "multi_thread")]
async fn resuming_needs_no_list() {
    assert_eq!(lists_to_resume(Cluster::start_reporting_progress().await).await, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn resuming_lists_once_if_a_quiet_watch_never_reaches_the_current_version() {
    // Such a watch gets only etcd's own reports of progress, which are ten minutes apart.
    assert_eq!(lists_to_resume(Cluster::start_with("--watch-cache=false").await).await, 1);
}

async fn lists_to_resume(cluster: Cluster) -> usize {
    let (admin, maps) = (cluster.admin().await, cluster.config_maps().await);
    create(&maps, "bystander", json!({})).await;
    let (tap, log) = (Tap::default(), Log::default());
    let cache = Cache::new(tap.client(admin.clone())).namespaces(["default"]);
    let store = cache.reader::<ConfigMap>();
    let (controller, handler_log) = (Controller::new(&store), log.clone());
    let handle = controller.handle();
    handle.pause();
    tokio::spawn(controller.run_async(async move |key, cx| {
        handler_log.note(format!("{} sees {} objects", key.name(), cx.list(&store)?.len()))
    }));
    tap.watching().await;

    // The last leader's write does not reach the store. The Secret then takes the server to a
    // version that no event of this collection has.
    tap.cut();
    tap.holding("").await;
    create(&maps, "late", json!({})).await;
    create(&Api::<Secret>::default_namespaced(admin), "elsewhere", json!({})).await;
    handle.resume();
    tap.release();

    log.says("bystander sees 2 objects").await;
    assert!(log.lines().iter().all(|line| line.ends_with("sees 2 objects")), "{:?}", log.lines());
    tap.deliveries_of("bystander") - 1
}
