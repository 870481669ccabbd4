//! The operator, unchanged, in a simulated cluster.
//!
//! ```text
//! cargo test --features kube-examples --example operator
//! ```

use std::collections::BTreeSet;

use anyhow::Result;
use deltafifo::kube::ObjectKey;
use deltafifo::kube::manager::Manager;
use deltafifo::testing::simulation::{Client, Simulation, World};
use k8s_openapi::api::{apps::v1::Deployment, core::v1::ConfigMap};
use kube::ResourceExt;
use serde_json::json;

use super::{database::Databases, operator, shop::Shop};

/// The state outside the cluster: the shops that have a database.
pub type Names = BTreeSet<String>;

impl Databases for Client<Names> {
    async fn ensure(&self, shop: &ObjectKey) -> Result<()> {
        Ok(self.outside("create a database", |all| _ = all.insert(shop.name().into())).await?)
    }

    async fn remove(&self, shop: &ObjectKey) -> Result<()> {
        Ok(self.outside("drop a database", |all| _ = all.remove(shop.name())).await?)
    }
}

/// Plays Kubernetes' Deployment controller, with Pods that start at once.
fn roll_out(world: &mut World<Names>) {
    for web in world.cluster().list::<Deployment>() {
        let pods = web.spec.replicas;
        let status = json!({
            "observedGeneration": web.metadata.generation,
            "replicas": pods, "updatedReplicas": pods, "availableReplicas": pods,
        });
        world.cluster().patch::<Deployment>(web.name_any(), json!({"status": status})).unwrap();
    }
}

pub fn scenario() -> Simulation<Names> {
    let main = async |client, db| operator::run(Manager::new(client, "shop-operator"), db).await;
    let namespace = json!({
        "apiVersion": "v1", "kind": "Namespace",
        "metadata": {"name": "default", "labels": {"example.com/shops": "true"}},
    });
    Simulation::operator_with_outside(Names::new(), main)
        .setup(move |world| world.cluster().load(&namespace.to_string()).unwrap())
        .setup(|world| world.cluster().load(include_str!("crd.yaml")).unwrap())
        .setup(|world| world.cluster().load(include_str!("sample.yaml")).unwrap())
        .edit("change the greeting", |world, choices| {
            let patch = json!({"spec": {"greeting": choices.pick(["Sale", "Closed"])}});
            _ = world.cluster().patch::<Shop>("books", patch); // It may be gone.
        })
        .edit("delete the shop", |world, _| _ = world.cluster().delete::<Shop>("books"))
        .rule(roll_out)
        .invariant("no database outlives its shop", |world| {
            world.outside.iter().all(|name| world.cluster().get::<Shop>(name).is_some())
        })
        .settled("each shop is ready, and has one page", |world| {
            let shops = world.cluster().list::<Shop>();
            shops.iter().all(|shop| shop.status.conditions.iter().any(|it| it.status == "True"))
                && world.cluster().list::<ConfigMap>().len() == shops.len()
        })
}

#[test]
fn the_operator_survives_lag_failed_writes_crashes_and_handovers() {
    scenario().replicas(2).check(0..10).unwrap();
}
