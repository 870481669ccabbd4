//! A check passes only if the program was tried and held, and fails only if the program is at fault.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use deltafifo::controller::{Action, Context, Controller};
use deltafifo::kube::manager::{Manager, Shards};
use deltafifo::kube::{Cache, ObjectKey};
use deltafifo::testing::simulation::{Perturbation, Simulation, Story, Violation, World};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{Api, Client, Resource};
use serde_json::json;
use tokio::time::sleep;

use crate::copier::app::App;

const SECOND: Duration = Duration::from_secs(1);
const MAP: &str = "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}";

type Cx = Context<ObjectKey, ConfigMap>;

/// A manager with one controller of ConfigMaps, in a cluster that has one.
fn managed<R>(
    build: impl Fn(Manager) -> Manager + Send + Sync + 'static,
    handler: impl Fn(Cx, Api<Secret>) -> R + Copy + Send + Sync + 'static,
) -> Simulation
where
    R: Future<Output = anyhow::Result<Action>> + Send + 'static,
{
    Simulation::operator(async move |client: Client| {
        let mut manager = build(Manager::new(client.clone(), "test"));
        let controller = Controller::new(&manager.cache().reader());
        manager.add(controller, move |_, cx| handler(cx, Api::default_namespaced(client.clone())));
        manager.run().await
    })
    .setup(|world| world.cluster().load(MAP).unwrap())
}

fn secret(metadata: serde_json::Value) -> Secret {
    serde_json::from_value(json!({"metadata": metadata})).unwrap()
}

async fn ensure(secrets: &Api<Secret>, name: &str) -> anyhow::Result<Action> {
    if secrets.get_opt(name).await?.is_none() {
        secrets.create(&Default::default(), &secret(json!({"name": name}))).await?;
    }
    Ok(Action::Done)
}

fn secrets<S: 'static>(world: &World<S>) -> usize {
    world.cluster().list::<Secret>().len()
}

#[track_caller]
fn explored<S: Clone + Send + 'static>(simulation: &Simulation<S>, tells: &str) -> Story {
    let story = simulation.explore(1, Duration::MAX).unwrap_err();
    assert!(story.to_string().contains(tells), "{story}");
    story
}

async fn two_secrets_after<const SECONDS: u32>(
    _: Cx,
    secrets: Api<Secret>,
) -> anyhow::Result<Action> {
    sleep(SECONDS * SECOND).await;
    if secrets.get_opt("first").await?.is_none() {
        ensure(&secrets, "first").await?;
        ensure(&secrets, "second").await?;
    }
    Ok(Action::Done)
}

#[test]
fn a_write_after_a_sleep_of_any_length_can_be_faulted() {
    let both =
        |simulation: Simulation| simulation.settled("both exist", |world| secrets(world) == 2);
    for simulation in
        [managed(|it| it, two_secrets_after::<1>), managed(|it| it, two_secrets_after::<70>)]
            .map(both)
    {
        simulation.replay("w0").unwrap();
        assert_eq!(
            explored(&simulation, "\"both exist\" is false").violation(),
            &Violation::Settled("both exist".into())
        );
    }
}

#[test]
fn a_read_and_the_hundredth_write_can_be_faulted() {
    let careless = managed(
        |it| it,
        async |_, secrets| match secrets.list(&Default::default()).await {
            Ok(_) => ensure(&secrets, "a").await,
            Err(_) => Ok(Action::Done),
        },
    );
    explored(&careless.settled("it exists", |world| secrets(world) == 1), "read");

    let last_is_unchecked = crate::mechanics::with_handler(async |_, client| {
        for _ in 0..99 {
            client.outside("do nothing", |_| ()).blocking()?;
        }
        let _ = client.outside("finish", |done| *done = 1).blocking();
        Ok(Action::Done)
    });
    explored(
        &last_is_unchecked.settled("it is done", |world| world.outside == 1),
        "follows the next 99",
    );
}

async fn duplicates(_: Cx, secrets: Api<Secret>) -> anyhow::Result<Action> {
    secrets.create(&Default::default(), &secret(json!({"generateName": "a-"}))).await?;
    Ok(Action::Done)
}

#[test]
fn a_slow_election_hides_no_fault_and_a_freeze_outlasts_its_lease() {
    let slow =
        |manager: Manager| manager.election(|it| it.timing(60 * SECOND, 40 * SECOND, 8 * SECOND));
    let simulation =
        || managed(slow, duplicates).invariant("there is one", |world| secrets(world) <= 1);
    simulation().replay("w0").unwrap();
    explored(&simulation(), "is broken");
    let frozen = ["w0 F0", "w0 F1"].map(|line| simulation().replicas(2).replay(line).err());
    let story = frozen.into_iter().flatten().next().unwrap().to_string();
    assert!(
        story.contains("frozen, and 80 s pass") && !story.contains("all faults end"),
        "{story}"
    );
}

#[test]
fn a_check_in_which_no_handler_ran_fails_and_says_why() {
    let fails = |simulation: Simulation, why: &str| {
        for story in
            [simulation.check(0..3).unwrap_err(), simulation.explore(0, Duration::MAX).unwrap_err()]
        {
            assert!(
                matches!(story.violation(), Violation::NothingRan(told) if told.contains(why)),
                "{story}"
            );
        }
    };
    let sharded = Simulation::operator(async |client| {
        let mut manager = Manager::new(client, "test").shards(Shards::by_namespace(2));
        let controller = Controller::new(&manager.sharded_cache().reader::<ConfigMap>());
        manager.add(controller, async |_, _| anyhow::Ok(Action::Done));
        manager.run().await
    });
    fails(sharded.setup(|world| world.cluster().load(MAP).unwrap()), "Namespace objects");
    let of_apps = || {
        Simulation::operator(async |client| {
            Controller::new(&Cache::new(client).reader::<App>())
                .run_async(async |_, _| Ok(Action::Done))
                .await
        })
    };
    assert!(of_apps().check(0..3).unwrap_err().to_string().contains("no CRD defines it"));
    let crd = include_str!("../copier/crd.yaml");
    fails(of_apps().setup(|world| world.cluster().load(crd).unwrap()), "never had an object");
    fails(Simulation::new(|_| {}), "starts no controller");
    let no_seeds = managed(|it| it, duplicates).check(5..5).unwrap_err();
    assert!(matches!(no_seeds.violation(), Violation::NothingRan(_)));
}

#[test]
fn a_controller_that_never_starts_is_not_hidden_by_one_that_does() {
    let with_apps = |mut manager: Manager| {
        let apps = Controller::new(&manager.cache().reader::<App>()).sync_timeout(Duration::MAX);
        manager.add_everywhere(apps, async |_, _| anyhow::Ok(Action::Done));
        manager
    };
    explored(
        &managed(with_apps, duplicates),
        "never settles: the App.example.com store has not synced",
    );
}

#[test]
fn a_check_says_what_it_covered_on_any_number_of_threads_and_sets_up_once() {
    static SET_UPS: AtomicU32 = AtomicU32::new(0);
    let simulation = || managed(|it| it, duplicates).setup(|_| _ = SET_UPS.fetch_add(1, Relaxed));
    let summary = simulation().threads(4).check(0..12).unwrap();
    assert_eq!(SET_UPS.load(Relaxed), 1);
    assert_eq!(summary, simulation().threads(1).check(0..12).unwrap());
    assert!(
        summary.schedules == 12 && summary.runs >= 12 && summary.writes >= 12 && summary.faults > 0,
        "{summary}"
    );
    let story = |threads| {
        simulation()
            .invariant("one", |it| secrets(it) <= 1)
            .threads(threads)
            .check(0..50)
            .unwrap_err()
    };
    assert_eq!((story(1).seed(), story(1).to_string()), (story(4).seed(), story(4).to_string()));
}

fn with_task<R>(task: impl Fn(Api<Secret>) -> R + Copy + Send + Sync + 'static) -> Simulation
where
    R: Future<Output = anyhow::Result<()>> + Send + 'static,
{
    let add = move |mut manager: Manager| {
        let secrets = Api::default_namespaced(manager.client());
        manager.add_task("sweep", move |_| task(secrets.clone()));
        manager
    };
    managed(add, async |_, secrets| ensure(&secrets, "a").await)
}

#[test]
fn a_state_that_a_task_spoils_later_has_not_settled() {
    let simulation = with_task(async |secrets| {
        sleep(60 * SECOND).await;
        Ok(secrets.delete("a", &Default::default()).await.map(drop)?)
    });
    let story =
        simulation.settled("it exists", |world| secrets(world) == 1).replay("w0").unwrap_err();
    assert_eq!(story.violation(), &Violation::Settled("it exists".into()));
}

#[test]
fn a_panic_anywhere_is_a_story() {
    let in_task = with_task(async |secrets| {
        ensure(&secrets, "b").await.map(drop).or_else(|_| crate::quiet_panic())
    });
    in_task.replay("w0").unwrap();
    explored(&in_task, "the task sweep panicked: boom");

    let spawned = with_task(async |_| tokio::spawn(async { panic!("in a task") }).await.or(Ok(())));
    explored(&spawned, "verdicts.rs");
    let blocking =
        with_task(async |_| tokio::task::spawn_blocking(|| panic!("on a thread")).await.or(Ok(())));
    explored(&blocking, "on a thread");
    let edit = managed(|it| it, duplicates).edit("go wrong", |_, _| crate::quiet_panic());
    explored(&edit, "the edit \"go wrong\" panicked: boom");
}

#[test]
fn a_panic_is_noticed_although_the_program_sets_its_own_hook() {
    let simulation = with_task(async |secrets| {
        let usual = std::panic::take_hook();
        drop(usual);
        secrets.list(&Default::default()).await?;
        tokio::spawn(async { panic!("later") }).await.or(Ok(()))
    });
    // A test of its own process, since it takes the hook away from all threads.
    if std::env::var_os("IS_ALONE").is_some() {
        return assert!(matches!(
            simulation.replay("w0").unwrap_err().violation(),
            Violation::Panic(_)
        ));
    }
    let mut alone = std::process::Command::new(std::env::current_exe().unwrap());
    let output = alone.arg("sets_its_own_hook").env("IS_ALONE", "1").output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("ok. 1 passed"), "{output:?}");
}

/// It makes a child that has `label`, and watches the children that have the label `mine`.
fn with_child(label: &'static str, requeue: Duration) -> Simulation {
    Simulation::operator(async move |client| {
        let (cache, api) = (Cache::new(client.clone()), Api::default_namespaced(client));
        let children = cache.select::<Secret>().labels("mine").reader();
        let controller = Controller::new(&cache.reader::<ConfigMap>()).owns(&children);
        let run = controller.run_async(async |_, cx| {
            if let (Some(map), None) = (cx.object(), api.get_opt("a").await?) {
                let owners = [map.controller_owner_ref(&())];
                let child =
                    secret(json!({"name": "a", "labels": {label: ""}, "ownerReferences": owners}));
                cx.write(&children, api.create(&Default::default(), &child)).await?;
            }
            Ok(Action::RequeueAfter(requeue))
        });
        run.await
    })
    .setup(|world| world.cluster().load(MAP).unwrap())
    .edit("delete the child", |world, _| _ = world.cluster().delete::<Secret>("a"))
    .settled("the child exists", |world| secrets(world) == 1)
}

#[test]
fn a_state_that_only_a_long_requeue_repairs_is_a_missed_trigger() {
    for seconds in [60, 300] {
        let story = explored(
            &with_child("other", seconds * SECOND),
            "the selector of the store Secret [mine] hides",
        );
        assert_eq!(story.violation(), &Violation::MissedTrigger("the child exists".into()));
        with_child("other", seconds * SECOND).allow_polling().check(0..20).unwrap();
        with_child("mine", seconds * SECOND).check(0..20).unwrap();
    }
    assert!(with_child("other", 300 * SECOND).check(0..100).is_err());
    with_child("other", 59 * SECOND).check(0..20).unwrap();
    explored(&with_child("other", 3600 * SECOND), "everything has settled, but");
}

#[test]
fn a_key_runs_again_if_a_relist_hides_a_child_that_took_the_name_of_a_stored_one() {
    with_child("mine", 3600 * SECOND).replay("w0 x0 n0 e0").unwrap();
}

#[test]
fn a_key_that_is_not_ready_gets_its_next_attempt() {
    let simulation = Simulation::operator_with_outside(false, async |client, cloud| {
        let api = Api::default_namespaced(client.clone());
        let controller = Controller::new(&Cache::new(client).reader::<ConfigMap>());
        let run = controller.run_async(async |_, _| match cloud.read(|world| world.outside) {
            true => Ok(ensure(&api, "a").await?),
            false => Ok(Action::NotReady),
        });
        run.await
    })
    .setup(|world| world.cluster().load(MAP).unwrap())
    .edit("bring the database up", |world, _| world.outside = true)
    .settled("it has a Secret", |world| secrets(world) == usize::from(world.outside));
    simulation.replay("w0 W2000 e0").unwrap();
    simulation.check(0..30).unwrap();
    assert!(simulation.explore(1, Duration::MAX).unwrap().is_complete);
}

#[test]
fn a_thousand_shards_are_no_loop() {
    let sharded = managed(
        |it| it.shards(Shards::by_name(1024)),
        async |_, secrets| ensure(&secrets, "a").await,
    );
    sharded.settled("it exists", |world| secrets(world) == 1).replay("w0").unwrap();
}

#[test]
fn many_edits_are_no_flood_and_a_quick_poll_is_no_loop() {
    let busy = managed(
        |it| it,
        async |_, secrets| {
            for _ in 0..50 {
                secrets.get_opt("a").await?;
            }
            Ok(Action::Done)
        },
    );
    let touch = |world: &mut World, _: &mut _| {
        let patch = json!({"data": {"a": world.generate_name("")}});
        world.cluster().patch::<ConfigMap>("a", patch).unwrap();
    };
    busy.edit("touch", touch).replay(&format!("w0 {}", "e0 ".repeat(25))).unwrap();
    crate::mechanics::with_handler(async |_, _| Ok(Action::RequeueAfter(SECOND / 20)))
        .replay("w0")
        .unwrap();
}

#[test]
fn the_story_names_a_refused_object_and_its_field() {
    let crd = include_str!("../copier/crd.yaml").replace("[config, children]", "[children]");
    let simulation = Simulation::operator(async |client| {
        Controller::new(&Cache::new(client).reader::<App>())
            .run_async(async |_, _| Ok(Action::Done))
            .await
    })
    .setup(move |world| world.cluster().load(&crd).unwrap())
    .edit("create an app", |world, _| {
        world
            .cluster()
            .load(
                "{apiVersion: example.com/v1, kind: App, metadata: {name: a}, spec: {children: 1}}",
            )
            .unwrap();
    });
    let story = simulation.settled("never", |_| false).replay("w0 e0").unwrap_err().to_string();
    assert!(
        story.contains("refused \"default/a\"") && story.contains("`spec.config` is missing"),
        "{story}"
    );
}

#[test]
fn a_leader_keeps_its_term_through_a_long_calm_and_can_still_lose_it() {
    let terms = || {
        managed(
            |it| it,
            async |cx, secrets| ensure(&secrets, &format!("term-{}", cx.term().unwrap())).await,
        )
        .replicas(2)
        .without(Perturbation::LateWrite)
        .edit("touch", |world, _| {
            let patch = json!({"data": {"a": world.generate_name("")}});
            world.cluster().patch::<ConfigMap>("a", patch).unwrap();
        })
    };
    let count = |wanted| move |world: &World| secrets(world) == wanted;
    terms().settled("one term", count(1)).replay("w0 W5000 e0 W5000 e0").unwrap();
    for step in ["c", "S", "F", "C"] {
        let took_over = |replica| {
            terms()
                .settled("two terms", count(2))
                .replay(&format!("w0 W5000 {step}{replica}"))
                .is_ok()
        };
        assert!(took_over(0) != took_over(1), "{step}");
    }
}
