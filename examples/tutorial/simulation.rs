//! Step 4: the operator of step 3, unchanged, in a simulated cluster.

use std::sync::Arc;

use deltafifo::kube::manager::Manager;
use deltafifo::testing::simulation::{Perturbation, Simulation, World};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use serde_json::json;

use super::app::App;

pub fn scenario() -> Simulation {
    Simulation::operator(|client| super::operator::run(Manager::new(client, "app-operator")))
        .replicas(2)
        .setup(|world| world.cluster().load(include_str!("../operator/crd.yaml")).unwrap())
        .setup(|world| world.cluster().load(include_str!("../operator/sample.yaml")).unwrap())
        .edit("resize the app", |world, choices| {
            let patch = json!({"spec": {"children": choices.below(4)}});
            world.cluster().patch::<App>("shop", patch).unwrap();
        })
        .edit("change the theme", |world, choices| {
            let patch = json!({"data": {"colour": choices.pick(["red", "blue"])}});
            world.cluster().patch::<ConfigMap>("theme", patch).unwrap();
        })
        .invariant("the app never has more than 3 children", |world| children(world).len() <= 3)
        .settled("the app has the children that it wants", |world| {
            let app = world.cluster().get::<App>("shop").unwrap();
            let theme = world.cluster().get::<ConfigMap>("theme").unwrap();
            children(world).iter().all(|child| child.data == theme.data)
                && [children(world).len(), app.status.ready] == [app.spec.children; 2]
        })
}

fn children(world: &World) -> Vec<Arc<ConfigMap>> {
    let mut maps = world.cluster().list::<ConfigMap>();
    maps.retain(|map| !map.owner_references().is_empty());
    maps
}

#[test]
fn the_operator_survives_lag_failed_writes_crashes_and_handovers() {
    scenario().without(Perturbation::LateWrite).check(0..20).unwrap();
}
