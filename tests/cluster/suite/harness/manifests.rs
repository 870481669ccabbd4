//! The manifests of the example operator, and its service account.

use std::path::PathBuf;

use k8s_openapi::api::core::v1::ServiceAccount;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams, PostParams};
use kube::config::Kubeconfig;
use kube::{Api, Client};
use serde_json::{Value, json};

use super::{Cluster, User};

pub const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/operator");

/// The documents of one of its YAML files.
pub fn example<const N: usize>(file: &str) -> [Value; N] {
    let text = std::fs::read_to_string(format!("{EXAMPLE}/{file}")).unwrap();
    serde_saphyr::from_multiple::<Value>(&text).unwrap().try_into().unwrap()
}

pub fn api_of(admin: &Client, object: &Value) -> Api<DynamicObject> {
    let types: kube::core::TypeMeta = serde_json::from_value(object.clone()).unwrap();
    let resource = ApiResource::from_gvk(&GroupVersionKind::try_from(&types).unwrap());
    match types.kind.as_str() {
        "ClusterRole" | "ClusterRoleBinding" | "CustomResourceDefinition" | "FlowSchema" => {
            Api::all_with(admin.clone(), &resource)
        }
        _ => Api::default_namespaced_with(admin.clone(), &resource),
    }
}

/// The server refuses a field that it does not know.
pub async fn apply(admin: &Client, object: &Value) {
    let (name, params) = (object["metadata"]["name"].as_str().unwrap(), PatchParams::apply("test"));
    let patch = Patch::Apply(object);
    api_of(admin, object).patch(name, &params.validation_strict(), &patch).await.unwrap();
}

/// Writes a kubeconfig with a token of the account in `deploy.yaml`, which must exist.
pub async fn operator_kubeconfig(cluster: &Cluster) -> PathBuf {
    let request = serde_json::from_value(json!({"spec": {"audiences": []}})).unwrap();
    let accounts = Api::<ServiceAccount>::default_namespaced(cluster.admin().await);
    let params = PostParams::default();
    let answer = accounts.create_token_request("shop-operator", &params, &request).await.unwrap();
    let users = json!([{"name": "guest", "user": {"token": answer.status.unwrap().token}}]);
    let guest = cluster.kubeconfig(User::Guest);
    let mut kubeconfig = Kubeconfig::read_from(&guest).unwrap();
    kubeconfig.auth_infos = serde_json::from_value(users).unwrap();
    let path = guest.with_file_name("operator.kubeconfig");
    std::fs::write(&path, json!(kubeconfig).to_string()).unwrap();
    path
}
