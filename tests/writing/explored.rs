//! The same calls under each fault of the simulation.

use std::collections::BTreeSet;
use std::time::Duration;

use deltafifo::controller::{Action, Controller};
use deltafifo::kube::manager::Manager;
use deltafifo::testing::simulation::{Perturbation, Simulation, World};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{Api, Client, Resource, ResourceExt};
use serde_json::json;

use crate::cases::rig::*;

fn passes<S: Clone + Send + 'static>(simulation: &Simulation<S>, faults: u32) {
    let seeds = std::env::var("WRITING_SEEDS").map_or(10, |count| count.parse().unwrap());
    assert!(simulation.explore(faults, Duration::MAX).unwrap().is_complete);
    simulation.check(0..seeds).unwrap();
}

fn write_owner<S: 'static>(world: &World<S>, name: &str, maps: &[&str]) {
    world.cluster().load(&json!(object::<Owner>(name, json!({"maps": maps}))).to_string()).unwrap();
}

/// It keeps one child with a generated name, and sends its create through `client_of`.
fn keeper(client_of: fn(&Manager, Client) -> Client) -> Simulation {
    let main = move |client: Client| {
        let mut manager = Manager::new(client.clone(), "op");
        let (maps, api) = (
            manager.cache().reader::<ConfigMap>(),
            Api::default_namespaced(client_of(&manager, client)),
        );
        manager.add(Controller::new(&manager.cache().reader()).owns(&maps), move |_, cx: Cx| {
            let (maps, api) = (maps.clone(), api.clone());
            async move {
                if let (Some(owner), []) = (cx.object(), &cx.owned(&maps)?[..]) {
                    let metadata = json!({"generateName": "m-", "ownerReferences": [owner.controller_owner_ref(&())]});
                    let child: ConfigMap = serde_json::from_value(json!({"metadata": metadata}))?;
                    api.create(&Default::default(), &child).await?;
                }
                anyhow::Ok(Action::Done)
            }
        });
        manager.run()
    };
    Simulation::operator(main)
        .without(Perturbation::LateWrite)
        .setup(|world| world.cluster().load(CRD).unwrap())
        .edit("write the owner", |world, choices| {
            write_owner(world, "a", &[&choices.below(9).to_string()])
        })
        .invariant("there is at most one child", |world| {
            world.cluster().list::<ConfigMap>().len() <= 1
        })
}

#[test]
fn a_plain_create_makes_one_child_only_through_the_client_of_the_manager() {
    passes(&keeper(|manager, _| manager.client()), 2);
    let story = keeper(|_, raw| raw).explore(2, Duration::MAX).unwrap_err().to_string();
    assert!(story.contains("at most one child"), "{story}");
}

/// Each owner has the ConfigMaps that it names. It also has a Secret that nothing owns, which stands for
/// a row in a database.
async fn reconcile(cx: Cx, rows: Api<Secret>) -> anyhow::Result<Action> {
    let Some(owner) = cx.object() else {
        let Some(row) = cx.last_known().and_then(|owner| owner.uid()) else {
            return Ok(Action::Done);
        };
        return match rows.delete(&row, &Default::default()).await {
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(Action::Done),
            answer => Ok(answer.map(|_| Action::Done)?),
        };
    };
    if rows.get_opt(&owner.uid().unwrap()).await?.is_none() {
        rows.create(&Default::default(), &object(&owner.uid().unwrap(), json!({}))).await?;
    }
    for name in owner.get("maps").as_array().unwrap() {
        cx.apply(map(name.as_str().unwrap())).await?;
    }
    cx.prune::<ConfigMap>().await?;
    cx.apply_status(json!({"of": owner.uid(), "maps": owner.get("maps")})).await?;
    Ok(Action::Done)
}

#[test]
fn children_a_status_and_a_finalizer_survive_each_fault() {
    let main = |client| {
        let mut manager = Manager::new(client, "op");
        let rows = Api::default_namespaced(manager.client());
        let controller = Controller::new(&manager.cache().reader()).finalizer("example.com/row");
        manager.add(controller, move |_, cx| reconcile(cx, rows.clone()));
        manager.run()
    };
    fn all<T: Namespaced + Send + Sync + 'static>(
        world: &World<BTreeSet<String>>,
        of: fn(&T) -> String,
    ) -> BTreeSet<String> {
        world.cluster().list::<T>().iter().map(|it| of(it)).collect()
    }
    let uid = |owner: &Owner| owner.uid().unwrap();
    // A row that lands late would be made after its clean-up.
    let simulation =
        Simulation::operator_with_outside(BTreeSet::new(), move |client, _| main(client))
            .without(Perturbation::LateWrite)
            .replicas(2)
            .setup(|world| world.cluster().load(CRD).unwrap())
            .edit("write an owner", |world, choices| {
                let name = choices.pick(["a", "b"]).unwrap();
                write_owner(
                    world,
                    name,
                    &[&format!("{name}-kept"), &format!("{name}-{}", choices.below(3))],
                );
            })
            .edit("change a child's name", |world, _| write_owner(world, "a", &["a-kept", "a-new"]))
            .edit("delete an owner", |world, choices| {
                drop(world.cluster().delete::<Owner>(choices.pick(["a", "b"]).unwrap()))
            })
            .rule(|world| {
                let kept = world
                    .cluster()
                    .list::<ConfigMap>()
                    .into_iter()
                    .filter(|it| it.name_any().ends_with("kept"));
                world.outside.extend(kept.map(|it| it.owner_references()[0].uid.clone()));
            })
            .invariant("a child that is always wanted is never pruned", |world| {
                let has_child = |it: &Owner| {
                    world.cluster().get::<ConfigMap>(format!("{}-kept", it.name_any())).is_some()
                };
                world
                    .cluster()
                    .list::<Owner>()
                    .iter()
                    .all(|it| !world.outside.contains(&it.uid().unwrap()) || has_child(it))
            })
            .invariant("no row outlives its owner", move |world| {
                all(world, Secret::name_any).is_subset(&all(world, uid))
            })
            .invariant("no owner has another's status", |world| {
                world.cluster().list::<Owner>().iter().all(|it| {
                    it.get("status")["of"].as_str().is_none_or(|of| Some(of) == it.uid().as_deref())
                })
            })
            .settled("each owner has its row, its children and its status", move |world| {
                let owners = world.cluster().list::<Owner>();
                let wanted = owners
                    .iter()
                    .flat_map(|it| serde_json::from_value::<Vec<String>>(it.get("maps")).unwrap());
                let is_done = |it: &Owner| {
                    it.metadata.deletion_timestamp.is_none()
                        && it.get("status")["maps"] == it.get("maps")
                };
                all(world, ConfigMap::name_any) == wanted.collect()
                    && all(world, Secret::name_any) == all(world, uid)
                    && owners.iter().all(|it| is_done(it))
            });
    passes(&simulation, 1);
}
