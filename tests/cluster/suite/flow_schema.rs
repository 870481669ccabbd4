//! The example's FlowSchema, on a server whose few seats are all taken by the operator's own writes.

use std::future::pending;
use std::time::Duration;

use deltafifo::controller::{Action, Controller};
use deltafifo::kube::manager::Manager;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{Patch, PatchParams};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Config};
use serde_json::json;

use crate::harness::*;

const WRITES: usize = 64;

#[tokio::test(flavor = "multi_thread")]
async fn the_lease_is_kept_behind_a_slow_webhook_only_with_the_flow_schema() {
    let cluster =
        Cluster::start_with("--max-requests-inflight=10 --max-mutating-requests-inflight=10").await;
    let admin = cluster.admin().await;
    let [schema] = example("flowschema.yaml");
    for object in example::<6>("deploy.yaml").iter().chain([&schema]) {
        apply(&admin, object).await;
    }
    create_many(&cluster.config_maps().await, WRITES).await;
    let _webhook = SlowWebhook::install(&admin).await;

    let file = Kubeconfig::read_from(operator_kubeconfig(&cluster).await).unwrap();
    let mut config =
        Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await.unwrap();
    config.proxy_url = None;
    let [lease, renew, retry] = [5, 4, 1].map(Duration::from_secs);
    let manager = Manager::connect(config, "crowded").await.unwrap();
    let mut manager = manager.election(|it| it.timing(lease, renew, retry));
    let maps = manager.cache().namespaces(["default"]).reader::<ConfigMap>();
    let api = Api::<ConfigMap>::default_namespaced(manager.client());
    manager.add(Controller::new(&maps).workers(WRITES), move |key, _| {
        let (api, patch) = (api.clone(), Patch::Merge(json!({"data": {"seen": "yes"}})));
        async move {
            api.patch(key.name(), &PatchParams::default(), &patch).await?;
            anyhow::Ok(Action::Done)
        }
    });
    let terms = Log::default();
    let log = terms.clone();
    manager.add_task("lead", move |term| {
        let log = log.clone();
        async move {
            let _ending = Ending(log);
            term.ending().await;
            anyhow::Ok(())
        }
    });
    tokio::spawn(manager.run_until(pending::<()>()));

    eventually("most writes queue for a seat", async || {
        let queued =
            cluster.metric("apiserver_flowcontrol_current_inqueue_requests", "workload-low").await;
        if queued > WRITES / 2 { Ok(()) } else { Err(queued) }
    })
    .await;
    let leases = Api::<Lease>::default_namespaced(admin.clone());
    let renewed = async || leases.get("crowded").await.unwrap().spec.unwrap().renew_time.unwrap().0;
    let enough = renewed().await + lease;
    eventually("the Lease is renewed for longer than it lasts", async || {
        assert_eq!(terms.lines(), [""; 0]);
        Some(renewed().await).filter(|&time| time > enough).ok_or(enough)
    })
    .await;

    delete(&api_of(&admin, &schema), "shop-operator-election").await;
    terms.says("the term has ended").await;
}

/// Notes the end of a task, even if it is cancelled.
struct Ending(Log);

impl Drop for Ending {
    fn drop(&mut self) {
        _ = self.0.note("the term has ended".to_owned());
    }
}
