//! The `operator` example as a program, and the copier under faults beside its port to kube-runtime.

#[path = "../../../copier/app.rs"]
pub mod app;
#[path = "../../../copier/backup.rs"]
mod backup;
#[path = "../../../copier/controllers.rs"]
mod controllers;
#[path = "../../../copier/reconcile.rs"]
mod reconcile;

mod bad_day;
mod faults;
mod link;
mod port;
mod program;
mod site;

use std::future::pending;
use std::time::Duration;

use deltafifo::controller::Handle;
use deltafifo::kube::ObjectKey;
use deltafifo::kube::manager::Manager;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{ApiResource, DynamicObject, ListParams};
use kube::{Api, Client};
use serde_json::Value;
use tokio::task::JoinHandle;

use crate::harness::{create, eventually};
use app::App;

/// The documents of a YAML file, whose path starts at the repository's root.
fn manifest(path: &str) -> Vec<Value> {
    let path = format!("{}/../../{path}", env!("CARGO_MANIFEST_DIR"));
    serde_saphyr::from_multiple(&std::fs::read_to_string(path).unwrap()).unwrap()
}

pub async fn install_crd(admin: &Client) {
    let definitions = Api::<CustomResourceDefinition>::all(admin.clone());
    for crd in manifest("tests/copier/crd.yaml") {
        create(&definitions, crd["metadata"]["name"].as_str().unwrap(), crd.clone()).await;
    }
    let backups = Api::<backup::Backup>::all(admin.clone());
    eventually("backups are served", async || backups.list(&ListParams::default()).await).await;
    let apps = Api::<App>::all(admin.clone());
    eventually("apps are served", async || apps.list(&ListParams::default()).await).await;
}

/// Runs the copier in this process, with a quick election.
fn spawn_operator(client: Client) -> (JoinHandle<()>, Handle<ObjectKey>) {
    let [lease, renew, retry] = [6, 5, 1].map(Duration::from_secs);
    let mut manager =
        Manager::new(client, "app-operator").election(|it| it.timing(lease, renew, retry));
    let handle = controllers::add_to(&mut manager);
    (tokio::spawn(async { manager.run_until(pending::<()>()).await.unwrap() }), handle)
}

/// Apps as a user writes them.
pub fn raw_apps(admin: &Client, namespace: &str) -> Api<DynamicObject> {
    Api::namespaced_with(admin.clone(), namespace, &ApiResource::erase::<App>(&()))
}
