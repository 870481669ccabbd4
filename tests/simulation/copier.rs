//! `tests/copier`, whose children have generated names, makes no duplicate.

#[path = "../copier/app.rs"]
pub mod app;
#[path = "../copier/backup.rs"]
mod backup;
#[path = "../copier/controllers.rs"]
mod controllers;
#[path = "../copier/reconcile.rs"]
mod reconcile;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use app::{App, CHILD_LABEL};
use backup::Backup;
use deltafifo::kube::manager::{Manager, Shards};
use deltafifo::testing::simulation::{Choices, Perturbation, Simulation, World};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use serde_json::json;

/// The most children that each app has ever asked for, by uid.
type Peaks = BTreeMap<String, usize>;

fn children_of(world: &World<Peaks>, app: &App) -> Vec<Arc<ConfigMap>> {
    let all = world.cluster().list::<ConfigMap>().into_iter();
    all.filter(|map| map.labels().get(CHILD_LABEL) == app.metadata.uid.as_ref()).collect()
}

fn write_app(world: &mut World<Peaks>, choices: &mut Choices) {
    let spec = json!({"config": choices.pick(["theme", "other"]), "children": choices.below(4)});
    let metadata = json!({"name": choices.pick(["shop", "web", "db"])});
    let app =
        json!({"apiVersion": "example.com/v1", "kind": "App", "metadata": metadata, "spec": spec});
    world.cluster().load(&app.to_string()).unwrap();
}

fn is_reconciled(world: &World<Peaks>, app: &App) -> bool {
    let (children, config) =
        (children_of(world, app), world.cluster().get::<ConfigMap>(app.config_key()));
    let has_children = match &config {
        Some(config) => {
            children.len() == app.spec.children && children.iter().all(|it| it.data == config.data)
        }
        None => children.len() <= app.spec.children,
    };
    has_children && app.has_finalizer() && app.status == app.status_of(&children, config.as_deref())
}

fn simulation(replicas: usize, shards: u16) -> Simulation<Peaks> {
    Simulation::operator_with_outside(Peaks::new(), async move |client, _| {
        let mut manager = Manager::new(client, "app-operator").shards(Shards::by_name(shards));
        controllers::add_to(&mut manager);
        anyhow::Ok(manager.run().await?)
    })
    .replicas(replicas)
    .setup(|world| world.cluster().load(include_str!("../copier/crd.yaml")).unwrap())
    .setup(|world| world.cluster().load(include_str!("../copier/sample.yaml")).unwrap())
    .edit("create or change an app", write_app)
    .edit("write a config", |world, choices| {
        let (metadata, data) = (
            json!({"name": choices.pick(["theme", "other"])}),
            json!({"colour": world.generate_name("c")}),
        );
        let config =
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data});
        world.cluster().load(&config.to_string()).unwrap();
    })
    .edit("delete or spoil a ConfigMap", |world, choices| {
        let Some(map) = choices.pick(world.cluster().list::<ConfigMap>()) else { return };
        match choices.below(2) {
            0 => world.cluster().delete::<ConfigMap>(map.name_any()).unwrap(),
            _ => world.cluster().patch::<ConfigMap>(map.name_any(), json!({"data": null})).unwrap(),
        }
    })
    .edit("delete an app", |world, choices| {
        if let Some(app) = choices.pick(world.cluster().list::<App>()) {
            world.cluster().delete::<App>(app.name_any()).unwrap();
        }
    })
    .rule(|world| {
        for app in world.cluster().list::<App>() {
            let peak = world.outside.entry(app.uid().unwrap()).or_default();
            *peak = app.spec.children.max(*peak);
        }
    })
    .settled("each app that is not gone has its children and its status", |world| {
        let is_right =
            |app: &App| app.metadata.deletion_timestamp.is_none() && is_reconciled(world, app);
        world.cluster().list::<App>().iter().all(|app| is_right(app))
    })
    .settled("each backup of a config that exists has been made", |world| {
        let exists = |name: &str| world.cluster().get::<ConfigMap>(name).is_some();
        world
            .cluster()
            .list::<Backup>()
            .iter()
            .all(|it| exists(&it.name_any()) || !exists(&it.spec.config))
    })
}

/// A generated name cannot rule out a duplicate from a write that lands late.
fn without_duplicates(replicas: usize, shards: u16) -> Simulation<Peaks> {
    simulation(replicas, shards).without(Perturbation::LateWrite).invariant(
        "no app has more children than it ever asked for",
        |world| {
            let is_within =
                |app: &App| children_of(world, app).len() <= world.outside[&app.uid().unwrap()];
            world.cluster().list::<App>().iter().all(|app| is_within(app))
        },
    )
}

fn passes(simulation: Simulation<Peaks>) {
    let (seeds, start) = (crate::seeds_from("OPERATOR_SEEDS", "0..20"), Instant::now());
    assert!(simulation.check(seeds.clone()).unwrap().writes > 0);
    println!(
        "{seeds:?}: {:.0} seeds a second",
        seeds.clone().count() as f64 / start.elapsed().as_secs_f64()
    );
}

#[test]
fn one_replica_makes_no_duplicate() {
    passes(without_duplicates(1, 1));
}

#[test]
fn three_sharded_replicas_make_no_duplicate() {
    passes(without_duplicates(3, 6));
}

#[test]
fn three_sharded_replicas_converge_after_late_writes() {
    passes(simulation(3, 6));
}

#[test]
fn every_short_schedule_passes() {
    let seconds = std::env::var("EXPLORE_SECONDS").map(|seconds| seconds.parse().unwrap());
    let coverage = match seconds {
        Ok(seconds) => without_duplicates(3, 6).explore(9, Duration::from_secs(seconds)),
        Err(_) => without_duplicates(1, 1).explore(1, Duration::MAX),
    };
    println!("{}", coverage.as_ref().unwrap());
    assert!(coverage.unwrap().perturbations >= 1);
}
