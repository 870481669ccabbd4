//! The simulated cluster as a plain fake client, in what the real test server cannot confirm.

use std::time::Duration;

use deltafifo::controller::{Action, Context, Controller};
use deltafifo::kube::manager::{Manager, Shards};
use deltafifo::kube::{Cache, ObjectKey, Packed};
use deltafifo::testing::{Cluster, run_once};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::api::{DeleteParams, ListParams, Patch, PatchParams};
use kube::{Api, Resource, ResourceExt};
use serde_json::json;

use crate::copier::app::App;

fn names(cluster: &Cluster) -> Vec<String> {
    cluster.list::<ConfigMap>().iter().map(|map| map.name_any()).collect()
}

fn add(cluster: &Cluster, name: &str, owners: &[&str], finalizer: Option<&str>) {
    let mut map = ConfigMap::default();
    map.metadata.name = Some(name.to_owned());
    map.finalizers_mut().extend(finalizer.map(str::to_owned));
    for owner in owners {
        let mut reference = cluster.get::<ConfigMap>(owner).unwrap().owner_ref(&()).unwrap();
        reference.block_owner_deletion = Some(true);
        map.owner_references_mut().push(reference);
    }
    assert!(cluster.create(&map).unwrap().uid().is_some());
}

#[tokio::test]
async fn garbage_is_collected_as_each_policy_says() {
    let cases = [
        (DeleteParams::background(), vec!["grandchild", "other", "shared"]),
        (DeleteParams::foreground(), vec!["child", "grandchild", "other", "owner", "shared"]),
        (DeleteParams::orphan(), vec!["child", "grandchild", "other", "shared"]),
    ];
    for (policy, left) in cases {
        let cluster = Cluster::new();
        ["owner", "other"].iter().for_each(|name| add(&cluster, name, &[], None));
        add(&cluster, "child", &["owner"], None);
        add(&cluster, "grandchild", &["child"], Some("example.com/slow"));
        add(&cluster, "shared", &["owner", "other"], None);
        Api::<ConfigMap>::default_namespaced(cluster.client())
            .delete("owner", &policy)
            .await
            .unwrap();
        assert_eq!(names(&cluster), left);
        assert_eq!(cluster.get::<ConfigMap>("shared").unwrap().owner_references().len(), 1);

        cluster
            .patch::<ConfigMap>("grandchild", json!({"metadata": {"finalizers": null}}))
            .unwrap();
        let is_orphaned = policy.propagation_policy == DeleteParams::orphan().propagation_policy;
        assert_eq!(names(&cluster), if is_orphaned { left } else { vec!["other", "shared"] });
    }
}

#[test]
fn yaml_loads_as_users_save_it_or_the_error_names_the_cause() {
    let clean = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: a\ndata:\n  text: é\n";
    let exported = clean.replace(
        "name: a",
        "name: a\n  uid: old\n  resourceVersion: '77'\n  creationTimestamp: null",
    );
    let variants = [
        clean.to_owned(),
        format!("\u{feff}{clean}"),
        clean.replace('\n', "\r\n"),
        clean.trim_end().to_owned(),
        format!("---\n# only a comment\n---\n{clean}---\n\n"),
        format!("apiVersion: v1\nkind: List\nitems:\n- {}", exported.replace('\n', "\n  ")),
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": {"text": "é"}}).to_string(),
    ];
    for yaml in variants {
        let cluster = Cluster::new();
        cluster.load(&yaml).unwrap();
        assert_eq!(
            cluster.get::<ConfigMap>("default/a").unwrap().data.as_ref().unwrap()["text"],
            "é",
            "{yaml}"
        );
    }
    for (yaml, cause) in [
        ("kind: ConfigMap\nmetadata:\n\tname: [a", "line 3"),
        ("just text", "an apiVersion and a kind"),
        ("{apiVersion: v1, kind: ConfigMap, metadata: {name: A_b}}", "not a DNS subdomain"),
        ("{apiVersion: example.com/v1, kind: App, metadata: {name: a}}", "no CRD defines it"),
        ("{apiVersion: v1, kind: Binding, metadata: {name: a}}", "does not model Binding"),
    ] {
        let error = Cluster::new().load(yaml).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[tokio::test]
async fn it_refuses_by_name_what_it_does_not_model() {
    let cluster = Cluster::new();
    cluster.load("{apiVersion: v1, kind: Pod, metadata: {name: a}}").unwrap();
    let (pods, params) = (Api::<Pod>::default_namespaced(cluster.client()), PatchParams::default());
    let refusals = [
        (pods.logs("a", &Default::default()).await.map(drop), "pods/a/log"),
        (
            pods.list(&ListParams::default().fields("status.podIP=a")).await.map(drop),
            "status.podIP",
        ),
        (
            pods.patch("a", &params, &Patch::Strategic(json!({"$patch": "replace"})))
                .await
                .map(drop),
            "directives",
        ),
        (cluster.load("{apiVersion: autoscaling/v1, kind: HorizontalPodAutoscaler}"), "conversion"),
    ];
    for (result, named) in refusals {
        let Err(kube::Error::Api(status)) = result else { panic!("{named}: {result:?}") };
        assert!(status.code == 501 && status.message.contains(named), "{status:?}");
    }
}

#[tokio::test]
async fn two_managers_share_the_containers_of_a_deployment() {
    let api = Api::<Deployment>::default_namespaced(Cluster::new().client());
    let apply = async |manager: &str, containers| {
        let spec = json!({"template": {"spec": {"containers": containers}}});
        let patch =
            Patch::Apply(json!({"apiVersion": "apps/v1", "kind": "Deployment", "spec": spec}));
        let applied = api.patch("web", &PatchParams::apply(manager), &patch).await;
        applied.map(|it| json!(it.spec.template.spec.unwrap().containers)).ok()
    };
    let (app, proxy) = (
        json!({"name": "app", "image": "app:1", "resources": {}}),
        json!({"name": "proxy", "image": "proxy:1", "resources": {}}),
    );
    apply("ours", json!([app])).await.unwrap();
    assert_eq!(apply("mesh", json!([proxy])).await, Some(json!([app, proxy])));
    assert_eq!(apply("mesh", json!([{"name": "app", "image": "app:2"}])).await, None);
    assert_eq!(apply("mesh", json!([])).await, Some(json!([app])));
}

#[tokio::test]
async fn a_cache_follows_it_through_an_expiry_and_a_handler_can_be_called_once() {
    let cluster = Cluster::new();
    cluster.load(include_str!("../copier/crd.yaml")).unwrap();
    cluster.load(include_str!("../copier/sample.yaml")).unwrap();
    let (cache, api) =
        (Cache::new(cluster.client()), Api::<ConfigMap>::default_namespaced(cluster.client()));
    let (apps, maps) = (cache.reader::<App>(), cache.reader::<Packed<ConfigMap>>());
    cache.wait_synced_async(Duration::MAX).await.unwrap();

    let result = run_once(&apps, ObjectKey::namespaced("default", "shop"), async |cx| {
        let app = cx.object().unwrap();
        let config = cx.get(&maps, &app.config_key())?.unwrap().unpack()?;
        cx.write(&maps, api.create(&Default::default(), &app.new_child(&config))).await?;
        anyhow::Ok(Action::Done)
    });
    assert_eq!(result.await.unwrap().unwrap(), Action::Done);
    assert_eq!(names(&cluster).len(), 2);

    let changes = maps.subscribe(deltafifo::Mode::History);
    cluster.delete::<ConfigMap>("theme").unwrap();
    cluster.expire_watches();
    let is_tombstone = |delta: &deltafifo::Delta<_>| matches!(delta, deltafifo::Delta::Deleted(gone) if gone.is_tombstone());
    while !changes.pop_async().await.unwrap().iter().any(is_tombstone) {}
    assert_eq!(maps.keys().len(), 1);
}

#[tokio::test]
async fn a_manager_without_an_election_runs_every_shard_and_takes_no_lease() {
    let (cluster, (ran, mut runs)) = (Cluster::new(), tokio::sync::mpsc::unbounded_channel());
    ["a", "b", "c"].iter().for_each(|name| add(&cluster, name, &[], None));
    let mut manager =
        Manager::new(cluster.client(), "test").shards(Shards::by_name(9)).without_election();
    let maps = manager.cache().reader::<ConfigMap>();
    manager.add(Controller::new(&maps), move |_, cx: Context<_, _>| {
        std::future::ready(ran.send(cx.term()).map(|()| Action::Done))
    });
    let three_runs = async {
        for _ in 0..3 {
            assert_eq!(runs.recv().await, Some(None));
        }
    };
    manager.run_until(three_runs).await.unwrap();
    assert!(cluster.list::<k8s_openapi::api::coordination::v1::Lease>().is_empty());
}
