//! The operator as a process, with its own manifests.

use std::fmt::Debug;

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::ServiceAccount;
use k8s_openapi::api::rbac::v1::{Role, RoleBinding};
use kube::api::{ApiResource, DynamicObject, ListParams, Patch, PatchParams};
use kube::config::Kubeconfig;
use kube::{Api, Config};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::app::{App, CHILD_LABEL};
use super::backup::Backup;
use super::{install_crd, manifest, raw_apps};
use crate::harness::*;

const OPERATOR: &str = env!("CARGO_BIN_EXE_operator");

#[tokio::test(flavor = "multi_thread")]
async fn it_says_what_it_lacks_works_with_only_its_role_and_stops_on_sigterm() {
    let cluster = Cluster::start().await;
    let (admin, maps) = (cluster.admin().await, cluster.config_maps().await);
    let start = |user| Program::run(OPERATOR, &cluster.kubeconfig(user), &[]);

    start(User::Admin).fails_with("the cluster has no App resource").await;
    install_crd(&admin).await;
    start(User::Guest).fails_with("no permission in the namespace default to list apps, ").await;

    let [account, role, binding, deployment] = manifest("deploy.yaml").try_into().unwrap();
    let accounts = Api::<ServiceAccount>::default_namespaced(admin.clone());
    apply(&accounts, account).await;
    apply(&Api::<Role>::default_namespaced(admin.clone()), role).await;
    apply(&Api::<RoleBinding>::default_namespaced(admin.clone()), binding).await;
    apply(&Api::<Deployment>::default_namespaced(admin.clone()), deployment).await;

    // No node runs the Deployment, so the operator runs here with the token of its account.
    let request = serde_json::from_value(json!({"spec": {"audiences": []}})).unwrap();
    let token = accounts.create_token_request("app-operator", &Default::default(), &request).await;
    let mut kubeconfig = Kubeconfig::read_from(cluster.kubeconfig(User::Guest)).unwrap();
    kubeconfig.auth_infos = serde_json::from_value(
        json!([{"name": "guest", "user": {"token": token.unwrap().status.unwrap().token}}]),
    )
    .unwrap();
    let scratch = Scratch::new();
    let path = scratch.path().join("kubeconfig");
    std::fs::write(&path, json!(kubeconfig).to_string()).unwrap();
    let mut config = Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await.unwrap();
    config.proxy_url = None;
    let apps = Api::<App>::default_namespaced(config.try_into().unwrap());
    eventually("the role is in force", async || apps.list(&ListParams::default()).await).await;
    let operator = Program::run(OPERATOR, &path, &["127.0.0.1:0"]);
    operator.prints("this replica owns shard 0").await;

    let apps = Api::<App>::default_namespaced(admin.clone());
    let colours = async || -> Vec<String> {
        let children = maps.list(&ListParams::default().labels(CHILD_LABEL)).await.unwrap();
        children.into_iter().map(|child| child.data.unwrap()["colour"].clone()).collect()
    };
    let settles_on = async |wanted: &[&str]| {
        eventually("the children and the status are right", async || {
            let (colours, app) = (colours().await, apps.get("shop").await.unwrap());
            let is_right = colours == wanted
                && app.status.observed_generation == app.metadata.generation
                && (app.status.ready, app.status.config_found)
                    == (wanted.len(), !wanted.is_empty());
            if is_right { Ok(()) } else { Err((colours, app)) }
        })
        .await;
    };
    let [theme, shop, backup] = manifest("sample.yaml").try_into().unwrap();
    create(&raw_apps(&admin, "default"), "shop", shop).await;
    settles_on(&[]).await;
    create(&maps, "theme", theme).await;
    settles_on(&["green"; 3]).await;
    let backups = ApiResource::erase::<Backup>(&());
    apply(&Api::<DynamicObject>::default_namespaced_with(admin.clone(), &backups), backup).await;
    eventually("the backup is made", async || maps.get("theme-at-launch").await).await;
    edit(&maps, "theme", json!({"data": {"colour": "blue"}})).await;
    settles_on(&["blue"; 3]).await;
    edit(&raw_apps(&admin, "default"), "shop", json!({"spec": {"children": 1}})).await;
    settles_on(&["blue"]).await;

    // This server has no garbage collector, so only the finalizer can remove the child.
    delete(&raw_apps(&admin, "default"), "shop").await;
    eventually("the app is gone", async || apps.get_opt("shop").await.unwrap().map_or(Ok(()), Err))
        .await;
    assert_eq!(colours().await, [""; 0]);

    let leases = Api::<Lease>::default_namespaced(admin);
    let holder = async || leases.get("app-operator").await.unwrap().spec.unwrap().holder_identity;
    assert!(holder().await.unwrap().ends_with("#6 shards by name"));
    operator.terminate();
    let printed = operator.succeeds().await;
    assert!(!printed.contains("forbidden"), "{printed}");
    assert_eq!(holder().await.unwrap(), "");
    assert_eq!(maps.get("theme-at-launch").await.unwrap().data.unwrap()["colour"], "green");
}

/// The server refuses a field that it does not know.
async fn apply<T: Clone + Debug + DeserializeOwned>(api: &Api<T>, object: Value) {
    let (name, params) = (object["metadata"]["name"].as_str().unwrap(), PatchParams::apply("test"));
    api.patch(name, &params.validation_strict(), &Patch::Apply(&object)).await.unwrap();
}
