//! `examples/operator`, unchanged, with its manager. Its own simulation runs here too.

#[path = "../../../examples/operator/children.rs"]
mod children;
#[path = "../../../examples/operator/database.rs"]
#[allow(dead_code, reason = "a simulation has databases of its own")]
mod database;
#[path = "../../../examples/operator/operator.rs"]
#[expect(clippy::module_inception, reason = "the example names its files")]
mod operator;
#[path = "../../../examples/operator/shop.rs"]
mod shop;
#[path = "../../../examples/operator/simulation.rs"]
mod simulation;

use std::time::Duration;

use deltafifo::testing::simulation::{Simulation, World};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ConfigMap, Service};
use kube::ResourceExt;
use serde_json::json;
use shop::{Shop, Voucher};
use simulation::{Names, scenario};

const ROLE: &str = include_str!("../../../examples/operator/deploy.yaml");
const VOUCHER_CRD: &str = include_str!("../../../examples/operator/voucher-crd.yaml");

/// The tutorial's scenario, with vouchers, more shops, and a user who meddles with their children.
fn busy_scenario() -> Simulation<Names> {
    scenario()
        .setup(|world| world.cluster().load(VOUCHER_CRD).unwrap())
        .edit("create or change a voucher", |world, choices| {
            let voucher = json!({
                "apiVersion": "example.com/v1", "kind": "Voucher",
                "metadata": {"name": "spring"}, "spec": {"percent": choices.pick([10, 20])},
            });
            world.cluster().load(&voucher.to_string()).unwrap();
        })
        .settled("each voucher has its text", |world| {
            let vouchers = world.cluster().list::<Voucher>();
            vouchers.iter().all(|it| it.status.text == format!("{}% off", it.spec.percent))
        })
        .edit("create or change a shop", |world, choices| {
            let spec =
                json!({"greeting": choices.pick(["Hi", "Bye"]), "replicas": choices.below(3)});
            let shop = json!({
                "apiVersion": "example.com/v1", "kind": "Shop",
                "metadata": {"name": choices.pick(["books", "toys"])}, "spec": spec,
            });
            world.cluster().load(&shop.to_string()).unwrap();
        })
        .edit("delete or spoil a child", |world, choices| {
            let Some(web) = choices.pick(world.cluster().list::<Deployment>()) else { return };
            let (cluster, name) = (world.cluster(), web.name_any());
            let (scale, deface) =
                (json!({"spec": {"replicas": 9}}), json!({"data": {"index.html": "Spoilt"}}));
            // The Service or the page may not be there at this moment.
            _ = match choices.below(4) {
                0 => cluster.delete::<Deployment>(name),
                1 => cluster.delete::<Service>(name),
                2 => cluster.patch::<Deployment>(name, scale),
                _ => cluster.patch::<ConfigMap>(page_of(&web), deface),
            };
        })
        .settled("each shop has its children, its database and its condition", |world| {
            world.cluster().list::<Shop>().iter().all(|shop| is_served(world, shop))
        })
        .settled("nothing else is left", |world| {
            let cluster = world.cluster();
            [cluster.list::<Deployment>().len(), cluster.list::<Service>().len()]
                == [cluster.list::<Shop>().len(); 2]
        })
}

fn page_of(web: &Deployment) -> String {
    let volume = &json!(web)["spec"]["template"]["spec"]["volumes"][0];
    volume["configMap"]["name"].as_str().unwrap().to_owned()
}

fn is_served(world: &World<Names>, shop: &Shop) -> bool {
    let (cluster, name) = (world.cluster(), shop.name_any());
    let Some(web) = cluster.get::<Deployment>(&name) else { return false };
    let Some(page) = cluster.get::<ConfigMap>(page_of(&web)) else { return false };
    let [ready] = &shop.status.conditions[..] else { return false };
    shop.metadata.deletion_timestamp.is_none()
        && world.outside.contains(&name)
        && cluster.get::<Service>(&name).is_some()
        && web.spec.replicas == Some(shop.spec.replicas)
        && json!(page.data)["index.html"] == shop.spec.greeting
        && ready.observed_generation == shop.metadata.generation
}

#[test]
fn three_replicas_serve_each_shop_with_only_their_role() {
    let seeds = crate::seeds_from("OPERATOR_SEEDS", "0..10");
    let needed = busy_scenario().replicas(3).check(seeds).unwrap().permissions;
    assert_eq!(needed.missing_from(ROLE).unwrap().to_string(), "");
}

#[test]
fn every_short_schedule_passes() {
    let coverage = scenario().explore(1, Duration::MAX).unwrap();
    assert!(coverage.is_complete && coverage.summary.faults > 0, "{coverage}");
}

/// The simulated cluster has no admission, so the test on a real server checks the rules for that.
#[test]
fn the_role_grants_just_what_the_operator_needs() {
    let needed = busy_scenario().check(0..20).unwrap().permissions;
    assert_eq!(needed.missing_from(ROLE).unwrap().to_string(), "");
    let (for_requests, _) = ROLE.split_once("OwnerReferencesPermissionEnforcement").unwrap();
    let rules = for_requests
        .lines()
        .filter_map(|line| Some((line, line.split_once("verbs: [")?.1.strip_suffix("]}")?)));
    let mut granted = 0;
    for (rule, verbs) in rules {
        for verb in verbs.split(", ") {
            let narrower = ROLE.replace(rule, &rule.replace(verb, "none"));
            assert!(!needed.missing_from(&narrower).unwrap().is_empty(), "{verb} in {rule}");
            granted += 1;
        }
    }
    assert_eq!(granted, needed.to_string().lines().count(), "{needed}");
}
