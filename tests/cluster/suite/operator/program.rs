//! The example operator as a process, with its own manifests. It does what the tutorial says.

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{ConfigMap, Service, ServiceAccount};
use k8s_openapi::api::events::v1::Event;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams};
use kube::config::Kubeconfig;
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};

use super::manifest;
use crate::harness::*;

const OPERATOR: &str = env!("CARGO_BIN_EXE_operator");

#[tokio::test(flavor = "multi_thread")]
async fn it_says_what_it_lacks_works_with_only_its_role_and_cleans_up_after_a_stop() {
    let cluster =
        Cluster::start_with("--enable-admission-plugins=OwnerReferencesPermissionEnforcement")
            .await;
    let (admin, maps) = (cluster.admin().await, cluster.config_maps().await);
    let (webs, services) = (api::<Deployment>(&admin), api::<Service>(&admin));
    let start = |user| Program::run(OPERATOR, &cluster.kubeconfig(user), &[]);
    let [crd] = manifest("examples/operator/crd.yaml").try_into().unwrap();
    let [shop] = manifest("examples/operator/sample.yaml").try_into().unwrap();
    let [account, role, binding, deployment] =
        manifest("examples/operator/deploy.yaml").try_into().unwrap();
    let (shops, all) = (api_of(&admin, &shop), ListParams::default());

    start(User::Admin).fails_with("the cluster has no Shop resource").await;
    apply(&admin, &crd).await;
    eventually("shops are discovered", async || {
        admin.list_api_group_resources("example.com/v1").await
    })
    .await;
    cluster.start_controllers();
    start(User::Guest).prints(r#"cannot list resource"#).await;

    // The Role's last two rules are for the admission plugin. Each is left out until it is missed.
    let without_last = |count: usize| {
        let mut role = role.clone();
        let rules = role["rules"].as_array_mut().unwrap();
        rules.truncate(rules.len() - count);
        role
    };
    for object in [&account, &without_last(2), &binding, &deployment] {
        apply(&admin, object).await;
    }
    create(&services, "books", json!({"spec": {"ports": [{"port": 80}]}})).await;
    apply(&admin, &shop).await;

    // No node runs the Deployment, so the operator runs here with the token of its account.
    let request = serde_json::from_value(json!({"spec": {"audiences": []}})).unwrap();
    let accounts = api::<ServiceAccount>(&admin);
    let token = accounts.create_token_request("shop-operator", &Default::default(), &request).await;
    let mut kubeconfig = Kubeconfig::read_from(cluster.kubeconfig(User::Guest)).unwrap();
    kubeconfig.auth_infos = serde_json::from_value(
        json!([{"name": "guest", "user": {"token": token.unwrap().status.unwrap().token}}]),
    )
    .unwrap();
    let scratch = Scratch::new();
    let path = scratch.path().join("kubeconfig");
    std::fs::write(&path, json!(kubeconfig).to_string()).unwrap();
    let operator = Program::run(OPERATOR, &path, &["127.0.0.1:0"]);
    operator.prints("cannot set blockOwnerDeletion").await;
    apply(&admin, &without_last(1)).await;
    operator.prints("cannot set an ownerRef on a resource you can't delete").await;
    apply(&admin, &role).await;

    let settles_on = async |ready: &str, pages: &[&str]| {
        eventually("the pages and the condition are right", async || {
            let page = |map: ConfigMap| map.data.unwrap()["index.html"].clone();
            let mut found = Vec::from_iter(maps.list(&all).await.unwrap().into_iter().map(page));
            found.sort();
            let shop = shops.get("books").await.unwrap();
            let condition = &shop.data["status"]["conditions"][0];
            let is_right = found == pages
                && condition["status"] == ready
                && condition["observedGeneration"] == json!(shop.metadata.generation);
            if is_right { Ok(()) } else { Err((found, shop)) }
        })
        .await;
    };
    let roll_out = async || {
        let status = json!({"status": {
            "observedGeneration": webs.get("books").await.unwrap().metadata.generation,
            "replicas": 2, "updatedReplicas": 2, "readyReplicas": 2, "availableReplicas": 2,
        }});
        webs.patch_status("books", &PatchParams::default(), &Patch::Merge(status)).await.unwrap();
    };
    settles_on("False", &["Welcome"]).await;
    assert_eq!(services.get("books").await.unwrap().owner_references()[0].kind, "Shop");
    roll_out().await;
    settles_on("True", &["Welcome"]).await;

    // A new process finds all in order, so its first run writes nothing.
    let stop = async |operator: Program| {
        operator.terminate();
        operator.succeeds().await
    };
    stop(operator).await;
    let applies = async || cluster.metric("apiserver_request_total", r#"verb="APPLY""#).await;
    let before = applies().await;
    assert!(before > 0);
    let operator = Program::run(OPERATOR, &path, &[]);
    operator.prints("CREATE DATABASE IF NOT EXISTS `default/books`").await;
    let printed = stop(operator).await;
    assert_eq!(applies().await, before, "{printed}");

    let operator = Program::run(OPERATOR, &path, &[]);
    delete(&services, "books").await;
    eventually("the Service is back", async || services.get("books").await).await;
    edit(&shops, "books", json!({"spec": {"greeting": "Sale"}})).await;
    settles_on("False", &["Sale", "Welcome"]).await;
    roll_out().await;
    settles_on("True", &["Sale"]).await;
    let printed = stop(operator).await;
    assert!(!printed.contains("forbidden"), "{printed}");
    let lease = api::<Lease>(&admin).get("shop-operator").await.unwrap();
    assert_eq!(lease.spec.unwrap().holder_identity.unwrap(), "");
    let events = api::<Event>(&admin).list(&all).await.unwrap().into_iter();
    let events = events.filter(|it| it.regarding.as_ref().unwrap().kind.as_deref() == Some("Shop"));
    let mut reasons = Vec::from_iter(events.map(|it| (it.reason.unwrap(), it.series.is_some())));
    reasons.sort();
    let once = |reason: &str| (reason.to_owned(), false);
    assert_eq!(reasons, ["RolledOut", "RolledOut", "RollingOut", "RollingOut"].map(once));

    // The finalizer keeps the shop until an operator runs again. Kubernetes then removes the children.
    delete(&shops, "books").await;
    assert_eq!(shops.get("books").await.unwrap().finalizers(), ["example.com/database"]);
    let operator = Program::run(OPERATOR, &path, &[]);
    eventually("the shop and its children are gone", async || {
        let left = [
            shops.get_opt("books").await.unwrap().is_some(),
            webs.get_opt("books").await.unwrap().is_some(),
            services.get_opt("books").await.unwrap().is_some(),
            !maps.list(&all).await.unwrap().items.is_empty(),
        ];
        if left == [false; 4] { Ok(()) } else { Err(left) }
    })
    .await;
    let printed = stop(operator).await;
    assert_eq!(printed.matches("DROP DATABASE IF EXISTS `default/books`").count(), 1, "{printed}");
    assert!(!printed.contains("forbidden"), "{printed}");
}

fn api<T>(admin: &Client) -> Api<T>
where
    T: kube::Resource<DynamicType = (), Scope = kube::core::NamespaceResourceScope>,
{
    Api::default_namespaced(admin.clone())
}

fn api_of(admin: &Client, object: &Value) -> Api<DynamicObject> {
    let types: kube::core::TypeMeta = serde_json::from_value(object.clone()).unwrap();
    let resource = ApiResource::from_gvk(&GroupVersionKind::try_from(&types).unwrap());
    match types.kind.as_str() {
        "CustomResourceDefinition" => Api::all_with(admin.clone(), &resource),
        _ => Api::default_namespaced_with(admin.clone(), &resource),
    }
}

/// The server refuses a field that it does not know.
async fn apply(admin: &Client, object: &Value) {
    let (name, params) = (object["metadata"]["name"].as_str().unwrap(), PatchParams::apply("test"));
    let patch = Patch::Apply(object);
    api_of(admin, object).patch(name, &params.validation_strict(), &patch).await.unwrap();
}
