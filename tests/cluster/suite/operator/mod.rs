//! The `operator` example: as a program, and under faults beside its port to kube-runtime.

#[path = "../../../../examples/operator/app.rs"]
mod app;
#[path = "../../../../examples/operator/election.rs"]
mod election;
#[path = "../../../../examples/operator/reconcile.rs"]
mod reconcile;
#[path = "../../../../examples/operator/replica.rs"]
mod replica;
#[path = "../../../../examples/operator/server.rs"]
mod server;

mod bad_day;
mod faults;
mod link;
mod port;
mod program;
mod site;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{ApiResource, DynamicObject, ListParams};
use kube::{Api, Client};
use serde_json::Value;

use crate::harness::{create, eventually};
use app::App;

/// The documents of one of the example's YAML files.
pub fn manifest(name: &str) -> Vec<Value> {
    let path = format!("{}/../../examples/operator/{name}", env!("CARGO_MANIFEST_DIR"));
    serde_saphyr::from_multiple(&std::fs::read_to_string(path).unwrap()).unwrap()
}

pub async fn install_crd(admin: &Client) {
    let definitions = Api::<CustomResourceDefinition>::all(admin.clone());
    create(&definitions, "apps.example.com", manifest("crd.yaml").remove(0)).await;
    let apps = Api::<App>::all(admin.clone());
    eventually("apps are served", async || apps.list(&ListParams::default()).await).await;
}

/// Apps as a user writes them.
pub fn raw_apps(admin: &Client, namespace: &str) -> Api<DynamicObject> {
    Api::namespaced_with(admin.clone(), namespace, &ApiResource::erase::<App>(&()))
}
