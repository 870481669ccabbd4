//! The operator as a process, with its own manifests.

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::rbac::v1::{Role, RoleBinding};
use kube::Api;
use kube::api::ListParams;
use serde_json::json;

use super::app::{App, CHILD_LABEL};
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

    let role = manifest("role.yaml").remove(0);
    create(&Api::<Role>::default_namespaced(admin.clone()), "app-operator", role).await;
    let binding = json!({
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "app-operator"},
        "subjects": [{"kind": "User", "name": "guest"}],
    });
    create(&Api::<RoleBinding>::default_namespaced(admin.clone()), "app-operator", binding).await;
    let apps = Api::<App>::default_namespaced(cluster.client(User::Guest).await);
    eventually("the role is in force", async || apps.list(&ListParams::default()).await).await;
    let operator = start(User::Guest);
    operator.prints("this replica leads").await;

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
    let [theme, shop] = manifest("sample.yaml").try_into().unwrap();
    create(&raw_apps(&admin, "default"), "shop", shop).await;
    settles_on(&[]).await;
    create(&maps, "theme", theme).await;
    settles_on(&["green"; 3]).await;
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
    assert!(holder().await.is_some());
    operator.terminate();
    let printed = operator.succeeds().await;
    assert!(printed.ends_with("stopped, with 0 runs cut short\n"), "{printed}");
    assert_eq!(holder().await, None);
}
