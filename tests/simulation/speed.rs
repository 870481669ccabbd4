//! An operator of a realistic size: fifteen applied children, and a CRD of 400 KB.

use std::time::{Duration, Instant};

use deltafifo::controller::{Action, Context, Controller};
use deltafifo::kube::manager::Manager;
use deltafifo::kube::{ObjectKey, generation};
use deltafifo::testing::simulation::Simulation;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ConfigMap, Service};
use kube::api::{Patch, PatchParams};
use kube::core::NamespaceResourceScope;
use kube::{Api, Client, Resource};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::copier::app::App;

async fn apply<T>(client: &Client, app: &App, name: &str, mut child: Value) -> kube::Result<T>
where
    T: Resource<DynamicType = (), Scope = NamespaceResourceScope>
        + Clone
        + DeserializeOwned
        + std::fmt::Debug,
{
    (child["apiVersion"], child["kind"]) = (T::api_version(&()).into(), T::kind(&()).into());
    child["metadata"] = json!({"name": name, "labels": {"app": name}, "ownerReferences": [app.controller_owner_ref(&())]});
    Api::default_namespaced(client.clone())
        .patch(name, &PatchParams::apply("test").force(), &Patch::Apply(child))
        .await
}

async fn reconcile(cx: Context<ObjectKey, App>, client: Client) -> anyhow::Result<Action> {
    let Some(app) = cx.object() else { return Ok(Action::Done) };
    for name in ["web", "api", "db", "cache", "worker"] {
        let (labels, container) = (
            json!({"app": name}),
            json!({"name": name, "image": name, "ports": [{"containerPort": 80}]}),
        );
        let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [container]}});
        let spec = json!({"replicas": app.spec.children, "selector": {"matchLabels": labels}, "template": template});
        apply::<ConfigMap>(&client, &app, name, json!({"data": {"config": app.spec.config}}))
            .await?;
        apply::<Service>(
            &client,
            &app,
            name,
            json!({"spec": {"selector": labels, "ports": [{"port": 80}]}}),
        )
        .await?;
        apply::<Deployment>(&client, &app, name, json!({"spec": spec})).await?;
    }
    Ok(Action::Done)
}

fn large_crd() -> String {
    let field = |n| {
        format!(
            "                field{n}: {{type: object, description: {}, properties: {{a: {{type: string}}}}}}\n",
            "text".repeat(25)
        )
    };
    let (crd, config) = (include_str!("../copier/crd.yaml"), "                config:");
    crd.replacen(config, &(String::from_iter((0..2200).map(field)) + config), 1)
}

#[test]
fn an_operator_with_fifteen_children_and_a_large_crd_is_explored() {
    let simulation = Simulation::operator(async |client| {
        let mut manager = Manager::new(client.clone(), "test");
        let cache = manager.cache();
        let controller = Controller::new(&cache.reader()).filter(generation);
        let controller = controller.owns(&cache.reader::<Deployment>()).owns(&cache.reader::<Service>()).owns(&cache.reader::<ConfigMap>());
        manager.add(controller, move |_, cx| reconcile(cx, client.clone()));
        manager.run().await
    })
    .setup(|world| world.cluster().load(&large_crd()).unwrap())
    .setup(|world| world.cluster().load("{apiVersion: example.com/v1, kind: App, metadata: {name: a}, spec: {config: a, children: 1}}").unwrap())
    .edit("scale up", |world, _| world.cluster().patch::<App>("a", json!({"spec": {"children": 2}})).unwrap())
    .settled("each Deployment has the app's size", |world| {
        let (all, app) = (world.cluster().list::<Deployment>(), world.cluster().get::<App>("a").unwrap());
        all.len() == 5 && all.iter().all(|it| it.spec.replicas == Some(app.spec.children as i32))
    });
    let start = Instant::now();
    let coverage = simulation.explore(1, Duration::MAX).unwrap();
    println!("{coverage}, in {:.1?}", start.elapsed());
    assert!(coverage.is_complete && coverage.summary.schedules > 8 * 15);
}
