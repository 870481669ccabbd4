//! What the simulation of an operator does with programs that were not written for it.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use deltafifo::controller::{Action, Controller};
use deltafifo::kube::{Cache, generation};
use deltafifo::testing::simulation::{Perturbation, Simulation, Violation};
use futures_util::StreamExt;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ConfigMap, Pod, Secret};
use k8s_openapi::api::events::v1::Event;
use kube::api::{Patch, PatchParams};
use kube::runtime::events::{self, EventType, Recorder};
use kube::runtime::{controller, finalizer, watcher};
use kube::{Api, Client, Resource, ResourceExt};
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};

const SECOND: Duration = Duration::from_secs(1);
const WEB: &str = "{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {replicas: 1, selector: {}, template: {}}}";

/// Keeps a Secret with each Deployment's number of replicas, in the way that kube's examples do.
async fn with_kubes_helpers(
    client: Client,
    deployment: Arc<Deployment>,
) -> Result<controller::Action, finalizer::Error<kube::Error>> {
    let (api, secrets) = (
        Api::default_namespaced(client.clone()),
        Api::<Secret>::default_namespaced(client.clone()),
    );
    finalizer(&api, "example.com/secret", deployment, async |event| {
        match event {
            finalizer::Event::Apply(it) => {
                let replicas = it.spec.replicas.unwrap().to_string();
                let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"labels": {"replicas": replicas}}});
                secrets.patch(&it.name_any(), &PatchParams::apply("test"), &Patch::Apply(secret)).await?;
                let (reason, action) = ("Applied".into(), "Apply".into());
                let event = events::Event { type_: EventType::Normal, reason, action, note: None, secondary: None };
                Recorder::new(client, "test".into()).publish(&event, &it.object_ref(&())).await?;
            }
            finalizer::Event::Cleanup(it) if secrets.get_opt(&it.name_any()).await?.is_some() => {
                secrets.delete(&it.name_any(), &Default::default()).await?;
            }
            finalizer::Event::Cleanup(_) => {}
        }
        Ok(controller::Action::await_change())
    })
    .await
}

fn deployments(simulation: Simulation) -> Simulation {
    simulation
        .edit("create it", |world, _| world.cluster().load(WEB).unwrap())
        .edit("scale it", |world, choices| {
            _ = world
                .cluster()
                .patch::<Deployment>("web", json!({"spec": {"replicas": 2 + choices.below(5)}}));
        })
        .edit("delete it", |world, _| _ = world.cluster().delete::<Deployment>("web"))
        .settled("the Secret follows the Deployment", |world| {
            let wanted =
                world.cluster().get::<Deployment>("web").map(|it| it.spec.replicas.unwrap());
            let secret = world.cluster().get::<Secret>("web");
            secret.map(|secret| secret.labels()["replicas"].parse().unwrap()) == wanted
                && (wanted.is_none() || !world.cluster().list::<Event>().is_empty())
        })
}

#[test]
fn apply_the_finalizer_helper_and_the_recorder_work_and_generations_rise() {
    let simulation = || {
        deployments(Simulation::operator(async |client| {
            let controller =
                Controller::new(&Cache::new(client.clone()).reader()).filter(generation);
            controller
                .run_async(async |_, cx| {
                    if let Some(deployment) = cx.object() {
                        with_kubes_helpers(client.clone(), deployment).await?;
                    }
                    Ok(Action::Done)
                })
                .await
        }))
    };
    // Nothing here watches the Secret, so nothing repairs what a late write does to it.
    let story = simulation().check(0..1000).unwrap_err();
    assert!(story.is_repeatable(), "{story}");
    let is_plain = [Perturbation::LateWrite, Perturbation::Lag, Perturbation::Interleaving];
    is_plain.into_iter().fold(simulation(), Simulation::without).check(0..50).unwrap();
}

#[test]
fn a_kube_runtime_controller_runs_too() {
    let simulation = deployments(Simulation::operator(async |client| {
        let controller = kube::runtime::Controller::new(
            Api::default_namespaced(client.clone()),
            watcher::Config::default(),
        );
        let reconcile = |deployment, client: Arc<Client>| {
            with_kubes_helpers(Client::clone(&client), deployment)
        };
        let retry = |_, _: &_, _| controller::Action::requeue(SECOND);
        controller.run(reconcile, retry, Arc::new(client)).for_each(async |_| {}).await;
        Ok::<_, Infallible>(())
    }));
    assert_eq!(simulation.explore(0, Duration::MAX).unwrap().summary.schedules, 1);
    let left_over = simulation.settled("a Deployment is never deleted", |world| {
        world.cluster().get::<Deployment>("web").is_some()
    });
    let story = left_over.explore(0, Duration::MAX).unwrap_err().to_string();
    assert!(story.contains("is false"), "{story}");
}

/// A program that is one function, and then idles.
fn script(
    main: impl AsyncFn(Api<ConfigMap>) -> anyhow::Result<()> + Send + Sync + 'static,
) -> Simulation {
    Simulation::operator(async move |client| {
        main(Api::default_namespaced(client)).await?;
        std::future::pending::<anyhow::Result<()>>().await
    })
}

async fn create(maps: &Api<ConfigMap>, name: &str) -> anyhow::Result<()> {
    maps.create(&Default::default(), &serde_json::from_value(json!({"metadata": {"name": name}}))?)
        .await?;
    Ok(())
}

#[test]
fn sleeps_and_time_outs_are_on_simulated_time_and_a_crash_ends_spawned_tasks() {
    let sleeper = || {
        script(async |maps| {
            tokio::spawn(async move {
                let start = Instant::now();
                assert!(timeout(70 * SECOND, sleep(9000 * SECOND)).await.is_err());
                create(&maps, &format!("after-{}", start.elapsed().as_secs())).await
            });
            Ok(())
        })
    };
    let created_at = |second: i64| {
        sleeper().allow_polling().settled("it is created on time", move |world| {
            let map = world.cluster().get::<ConfigMap>("after-70").unwrap();
            map.creation_timestamp().unwrap().0.as_second() % 3600 == second
        })
    };
    created_at(70).replay("w0").unwrap();
    created_at(80).replay("w2 c0").unwrap();
    created_at(70).replicas(3).replay("w0").unwrap();
    created_at(110).replay("w0 F0 w3 T0").unwrap_err();
}

#[test]
fn a_hot_loop_and_a_flood_of_lists_fail_without_being_asked_for() {
    let lists = script(async |maps| {
        loop {
            maps.list(&Default::default()).await?;
            sleep(SECOND / 50).await;
        }
    });
    let story = lists.check(0..1).unwrap_err();
    assert!(
        matches!(story.violation(), Violation::Flood(what) if what.contains("lists: 1001")),
        "{story}"
    );
    let spins = script(async |maps| {
        loop {
            maps.get_opt("a").await?;
        }
    });
    assert!(matches!(
        spins.check(0..1).unwrap_err().violation(),
        Violation::Flood(_) | Violation::NeverSettles(_)
    ));
}

#[test]
fn a_run_that_cannot_be_repeated_says_so() {
    static RUNS: AtomicU32 = AtomicU32::new(0);
    let random =
        script(async |maps| create(&maps, &format!("map-{}", RUNS.fetch_add(1, Relaxed))).await);
    let story = random
        .invariant("it does nothing", |world| world.cluster().list::<ConfigMap>().is_empty())
        .check(0..1)
        .unwrap_err();
    assert!(!story.is_repeatable() && story.to_string().contains("cannot be repeated"), "{story}");
    assert!(!story.to_string().contains("Replay it"));
}

#[test]
fn what_is_not_modelled_and_a_panic_are_named() {
    let reads_logs = Simulation::operator(async |client| {
        Api::<Pod>::default_namespaced(client).logs("a", &Default::default()).await.map(drop)
    });
    let expected = Violation::NotModelled(
        "the simulated cluster does not model the path /api/v1/namespaces/default/pods/a/log"
            .into(),
    );
    assert_eq!(reads_logs.check(0..1).unwrap_err().violation(), &expected);

    let panics = deployments(Simulation::operator(async |client| {
        let controller = Controller::new(&Cache::new(client).reader::<Deployment>());
        controller.run_async(async |_, _| crate::quiet_panic()).await
    }));
    let expected = Violation::Panic("the handler for \"default/web\" panicked: boom".into());
    assert_eq!(panics.check(0..10).unwrap_err().violation(), &expected);
}

#[test]
fn a_condition_that_looks_beside_the_cluster_fails_instead_of_checking_nothing() {
    let simulation = script(async |maps| create(&maps, "a").await)
        .invariant("there is no parent", |world| world.list::<crate::bugs::Parent>().is_empty());
    let story = simulation.check(0..1).unwrap_err();
    assert!(matches!(story.violation(), Violation::NotModelled(why) if why.contains("cluster()")));
}

#[test]
fn exploring_says_exactly_what_it_covered_and_any_bytes_are_a_run() {
    let simulation = || script(async |maps| create(&maps, "a").await.or(Ok(())));
    let coverage = simulation().explore(1, Duration::MAX).unwrap();
    // Eight faults of its one write, a wait before or after its start, and four troubles after that.
    assert_eq!(
        coverage.to_string(),
        "15 schedules passed, with 0 runs of handlers, 19 writes and 12 faults, including all schedules with up to 1 perturbations"
    );
    let cut_short = simulation().explore(3, Duration::ZERO).unwrap();
    assert_eq!(
        (cut_short.summary.schedules, cut_short.perturbations, cut_short.is_complete),
        (1, 0, false)
    );
    simulation().replicas(2).check_bytes(&Vec::from_iter(0..=255)).unwrap();
}
