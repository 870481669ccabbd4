//! The example operator as a process, with its own manifests. It does what the tutorial says.

use std::time::Duration;

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Service};
use k8s_openapi::api::events::v1::Event;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};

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
    let [crd] = example("crd.yaml");
    let [shop] = example("sample.yaml");
    let [account, for_leases, lease_binding, role, binding, deployment] = example("deploy.yaml");
    let (shops, all) = (api_of(&admin, &shop), ListParams::default());

    start(User::Admin).fails_with("the cluster has no Shop resource").await;
    apply(&admin, &crd).await;
    eventually("shops are discovered", async || {
        admin.list_api_group_resources("example.com/v1").await
    })
    .await;
    cluster.start_controllers();
    start(User::Guest).prints(r#"cannot list resource"#).await;

    // The ClusterRole's last two rules are for the admission plugin. Each is left out until it is missed.
    let without_last = |count: usize| {
        let mut role = role.clone();
        let rules = role["rules"].as_array_mut().unwrap();
        rules.truncate(rules.len() - count);
        role
    };
    for object in [&account, &for_leases, &lease_binding, &without_last(2), &binding, &deployment] {
        apply(&admin, object).await;
    }
    create(&services, "books", json!({"spec": {"ports": [{"port": 80}]}})).await;
    apply(&admin, &shop).await;
    edit(&Api::<Namespace>::all(admin.clone()), "default", label(Some("true"))).await;

    // No node runs the Deployment, so the operator runs here with the token of its account.
    let path = operator_kubeconfig(&cluster).await;
    let operator = Program::run(OPERATOR, &path, &["127.0.0.1:0"]);
    operator.prints("cannot set blockOwnerDeletion").await;
    apply(&admin, &without_last(1)).await;
    operator.prints("cannot set an ownerRef on a resource you can't delete").await;
    apply(&admin, &role).await;

    let settles_on = async |ready: &str, wanted: &[&str]| {
        eventually("the pages and the condition are right", async || {
            let mut found = pages(&admin, "default").await;
            found.sort();
            let shop = shops.get("books").await.unwrap();
            let condition = &shop.data["status"]["conditions"][0];
            let is_right = found == wanted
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

    // This goes on in the same cluster, since a first election would take another 15 s.
    apply(&admin, &shop).await;
    let operator = Program::run(OPERATOR, &path, &["127.0.0.1:0"]);
    operator.prints("CREATE DATABASE IF NOT EXISTS `default/books`").await;
    let changes = async {
        vouchers_come_and_go(&admin, &operator).await;
        a_namespace_comes_and_goes(&admin, &operator).await;
    };
    tokio::select! {
        () = changes => {}
        answer = first_failed_probe(&operator) => panic!("{answer:?}\n{}", operator.output()),
    }
    assert!(!operator.output().contains("no longer owns"), "{}", operator.output());
    let printed = stop(operator).await;
    assert!(!printed.contains("forbidden") && !printed.contains("DROP DATABASE"), "{printed}");
}

async fn first_failed_probe(operator: &Program) -> (String, String) {
    let mut probes = tokio::time::interval(Duration::from_millis(50));
    loop {
        probes.tick().await;
        let answer = operator.get("/readyz").await;
        if answer.0 != "200 OK" {
            return answer;
        }
    }
}

async fn vouchers_come_and_go(admin: &Client, operator: &Program) {
    let [crd] = example("voucher-crd.yaml");
    let voucher = |percent: u8| {
        json!({
            "apiVersion": "example.com/v1", "kind": "Voucher",
            "metadata": {"name": "spring"}, "spec": {"percent": percent},
        })
    };
    let (definitions, vouchers) = (api_of(admin, &crd), api_of(admin, &voucher(1)));
    let rests = async |greeting| {
        series_reaches(operator, "deltafifo_store_absent_sources", 1.0).await;
        greet(admin, "default", greeting).await;
        shows(admin, "default", greeting).await;
        alerts_become(&[], async || operator.get("/metrics").await.1).await;
    };
    let works = async |greeting, percent| {
        apply(admin, &crd).await;
        let object = serde_json::from_value(voucher(percent)).unwrap();
        eventually("vouchers are served", async || vouchers.create(&<_>::default(), &object).await)
            .await;
        eventually("the voucher has its text", async || {
            let found = vouchers.get("spring").await.unwrap().data;
            if found["status"]["text"] == format!("{percent}% off") { Ok(()) } else { Err(found) }
        })
        .await;
        series_reaches(operator, "deltafifo_store_absent_sources", 0.0).await;
        greet(admin, "default", greeting).await;
        shows(admin, "default", greeting).await;
    };
    rests("No vouchers yet").await;
    works("Vouchers", 10).await;
    delete(&definitions, "vouchers.example.com").await;
    rests("No more vouchers").await;
    eventually("the CRD is gone", async || {
        definitions.get_opt("vouchers.example.com").await.unwrap().map_or(Ok(()), Err)
    })
    .await;
    works("Vouchers again", 20).await;
}

async fn a_namespace_comes_and_goes(admin: &Client, operator: &Program) {
    let (namespaces, [shop]) = (Api::<Namespace>::all(admin.clone()), example("sample.yaml"));
    let is_ignored = async |greeting| {
        greet(admin, "east", greeting).await;
        greet(admin, "default", greeting).await;
        shows(admin, "default", greeting).await;
        assert!(!pages(admin, "east").await.iter().any(|page| page == greeting));
    };
    create(&namespaces, "east", json!({})).await;
    create(&shops(admin, "east"), "books", shop).await;
    is_ignored("Not yet").await;

    edit(&namespaces, "east", label(Some("true"))).await;
    shows(admin, "east", "Not yet").await;
    let watches = "deltafifo_store_sources{store=\"Shop.";
    series_reaches(operator, watches, 2.0).await;

    edit(&namespaces, "east", label(None)).await;
    series_reaches(operator, watches, 1.0).await;
    is_ignored("No longer").await;
    let left = shops(admin, "east").get("books").await.unwrap();
    assert_eq!(left.finalizers(), ["example.com/database"]);
}

fn label(value: Option<&str>) -> Value {
    json!({"metadata": {"labels": {"example.com/shops": value}}})
}

fn shops(admin: &Client, namespace: &str) -> Api<DynamicObject> {
    let kind = GroupVersionKind::gvk("example.com", "v1", "Shop");
    Api::namespaced_with(admin.clone(), namespace, &ApiResource::from_gvk(&kind))
}

async fn greet(admin: &Client, namespace: &str, greeting: &str) {
    edit(&shops(admin, namespace), "books", json!({"spec": {"greeting": greeting}})).await;
}

async fn pages(admin: &Client, namespace: &str) -> Vec<String> {
    let maps = Api::<ConfigMap>::namespaced(admin.clone(), namespace);
    let maps = maps.list(&ListParams::default()).await.unwrap();
    maps.into_iter().map(|map| map.data.unwrap()["index.html"].clone()).collect()
}

async fn shows(admin: &Client, namespace: &str, greeting: &str) {
    eventually(greeting, async || {
        let pages = pages(admin, namespace).await;
        if pages.iter().any(|page| page == greeting) { Ok(()) } else { Err(pages) }
    })
    .await;
}

async fn series_reaches(operator: &Program, series: &str, value: f64) {
    eventually(series, async || {
        let (_, metrics) = operator.get("/metrics").await;
        if sum(&metrics, series) == Some(value) { Ok(()) } else { Err(metrics) }
    })
    .await;
}

fn api<T>(admin: &Client) -> Api<T>
where
    T: kube::Resource<DynamicType = (), Scope = kube::core::NamespaceResourceScope>,
{
    Api::default_namespaced(admin.clone())
}
