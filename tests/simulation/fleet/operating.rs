//! A manager follows the cluster as it changes, and its readiness speaks for what it needs.

use std::future::ready;

use deltafifo::kube::manager::ManagerHandle;

use super::*;
use crate::copier::app::App;

const CRD: &str = include_str!("../../copier/crd.yaml");
const APP: &str = "{apiVersion: example.com/v1, kind: App, metadata: {name: shop}, spec: {config: a, children: 1}}";

type Log = Arc<Mutex<Vec<&'static str>>>;

/// Starts a replica that keeps `rows`, and also has a controller of apps.
fn with_apps(
    fleet: &Fleet,
    rows: &Rows,
    log: &Log,
    configure: fn(Controller<ObjectKey, App>) -> Controller<ObjectKey, App>,
) -> Replica {
    fleet.start(Link::default(), Shards::by_name(1), |mut manager| {
        let (maps, apps) = (
            Controller::new(&manager.cache().reader()),
            Controller::new(&manager.cache().reader()),
        );
        let (log, task_log) = (Arc::clone(log), Arc::clone(log));
        rows.keep(&mut manager, maps);
        manager.add(configure(apps), move |_, cx| {
            log.lock().push(if cx.object().is_some() { "exists" } else { "is gone" });
            ready(anyhow::Ok(Action::Done))
        });
        manager.add_task("sweep", move |_| {
            task_log.lock().push("task");
            ready(anyhow::Ok(()))
        });
        manager
    })
}

fn remove_crd(fleet: &Fleet) {
    use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;

    fleet.cluster.delete::<CustomResourceDefinition>("apps.example.com").unwrap();
}

async fn probe_becomes(replica: &Replica, is_ready: bool) -> String {
    let start = Instant::now();
    while replica.passes("/readyz").await != is_ready {
        assert!(start.elapsed() < 2 * MINUTE, "{}", replica.page("/readyz").await);
        sleep(SECOND).await;
    }
    replica.page("/readyz").await
}

#[test]
fn an_optional_controller_comes_and_goes_with_its_crd_and_holds_up_nothing() {
    scenario(async |fleet| {
        let (rows, log) = (Rows::default(), Log::default());
        fleet.create("app-0");
        let replica = with_apps(&fleet, &rows, &log, Controller::optional);
        within(MINUTE, "the task runs", || *log.lock() == ["task"]).await;
        for round in 1..=2 {
            sleep(10 * MINUTE).await;
            assert!(replica.passes("/readyz").await);
            fleet.create(&format!("app-{round}"));
            assert!(rows.reach(round + 1).await < SECOND);

            log.lock().clear();
            fleet.cluster.load(&format!("{CRD}\n---\n{APP}")).unwrap();
            within(MINUTE, "the app runs", || *log.lock() == ["exists"]).await;
            remove_crd(&fleet);
            within(MINUTE, "it is cleaned up", || *log.lock() == ["exists", "is gone"]).await;
        }
        assert_eq!(replica.terminate().await, Ok(()));
    });
}

#[test]
fn a_controller_that_has_never_worked_slows_no_handover() {
    scenario(async |fleet| {
        let (rows, log) = (Rows::default(), Log::default());
        fleet.create("app-0");
        let leader = with_apps(&fleet, &rows, &log, Controller::optional);
        rows.reach(1).await;
        let standby = with_apps(&fleet, &rows, &log, Controller::optional);
        probe_becomes(&standby, true).await;
        // A catch-up would need a request.
        standby
            .link
            .add(|request| request.is("list watch", "configmaps").then_some(Fault::Slow(MINUTE)));
        rows.take_runs();
        assert_eq!(leader.terminate().await, Ok(()));
        within(SECOND, "the standby runs the key", || !rows.take_runs().is_empty()).await;
    });
}

#[test]
fn a_missing_crd_of_a_required_controller_fails_readiness_and_the_others_run() {
    scenario(async |fleet| {
        let (rows, log) = (Rows::default(), Log::default());
        fleet.create("app-0");
        let replica = with_apps(&fleet, &rows, &log, |it| it.sync_timeout(Duration::MAX));
        rows.reach(1).await;
        assert!(probe_becomes(&replica, false).await.starts_with("not synced: App.example.com"));
        fleet.cluster.load(CRD).unwrap();
        probe_becomes(&replica, true).await;
        remove_crd(&fleet);
        let page = probe_becomes(&replica, false).await;
        assert!(page.starts_with("refused by the server: App.example.com"), "{page}");
    });
}

#[test]
fn a_store_that_nothing_declares_and_an_outage_leave_a_replica_ready() {
    scenario(async |fleet| {
        let link = Link::default().with("list watch", "secrets", Fault::Gateway(500));
        let replica = fleet.start(link, Shards::by_name(1), |mut manager| {
            let (_converted, controller) =
                (manager.cache().reader::<Secret>(), Controller::new(&manager.cache().reader()));
            Rows::default().keep(&mut manager, controller);
            manager
        });
        probe_becomes(&replica, true).await;
        replica.link.add(|_| Some(Fault::Gateway(404)));
        fleet.cluster.expire_watches();
        for _ in 0..20 {
            sleep(10 * SECOND).await;
            assert!(replica.passes("/readyz").await, "{}", replica.page("/readyz").await);
        }
    });
}

#[test]
fn a_standby_that_could_not_take_over_says_so() {
    for (verbs, resource, said) in
        [("patch", "leases", "cannot patch leases"), ("list watch", "configmaps", "ConfigMap")]
    {
        scenario(async move |fleet| {
            let rows = Rows::default();
            fleet.create("app-0");
            let _leader = fleet.keeper(Link::default(), 1, &rows);
            rows.reach(1).await;
            let (standby, _) = fleet.keeper(Link::default(), 1, &rows);
            probe_becomes(&standby, true).await;
            standby.link.clone().with(verbs, resource, Fault::Forbidden);
            let page = probe_becomes(&standby, false).await;
            assert!(page.contains(said), "{page}");
            standby.link.heal();
            assert_eq!(probe_becomes(&standby, true).await, "ok\n");
        });
    }
}

#[test]
fn new_namespaces_leave_a_replica_with_a_sharded_cache_ready() {
    scenario(async |fleet| {
        let (rows, link) = (
            Rows::default(),
            Link::default().with("list watch", "configmaps", Fault::Slow(2 * SECOND)),
        );
        let replica = fleet.start(link, Shards::by_namespace(4), |mut manager| {
            let controller = Controller::new(&manager.sharded_cache().reader());
            rows.keep(&mut manager, controller);
            manager
        });
        probe_becomes(&replica, true).await;
        for n in 0..120 {
            fleet.create_namespace(&format!("team-{n}"));
            fleet.create(&format!("team-{n}/app"));
            sleep(SECOND / 2).await;
            assert!(replica.passes("/readyz").await, "{}", replica.page("/readyz").await);
        }
        rows.reach(120).await;
    });
}

#[test]
fn a_cache_follows_the_namespaces_that_have_a_label() {
    use k8s_openapi::api::core::v1::Namespace;

    scenario(async |fleet| {
        let label = |name: &str, value: Option<&str>| {
            fleet
                .cluster
                .patch::<Namespace>(name, json!({"metadata": {"labels": {"team": value}}}))
                .unwrap();
        };
        for name in ["a", "b", "forbidden"] {
            fleet.create_namespace(name);
            fleet.create(&format!("{name}/app"));
        }
        label("a", Some("shop"));
        let (rows, seen, mut maps) = (Rows::default(), Arc::new(Mutex::new(None)), None);
        let link = Link::default().with("list watch", "forbidden/", Fault::Forbidden);
        link.add(|request| request.uri.contains("/namespaces?").then_some(Fault::Slow(5 * SECOND)));
        let replica = fleet.start(link, Shards::by_name(1), |mut manager| {
            let store = manager.cache().namespaces_with_labels("team=shop").reader::<ConfigMap>();
            rows.keep(&mut manager, Controller::new(&store));
            let (seen, store) = (Arc::clone(&seen), maps.insert(store).clone());
            manager.add_task_everywhere("count", async move |_| {
                *seen.lock() = Some(store.len());
                anyhow::Ok(())
            });
            manager
        });
        sleep(SECOND).await;
        assert!(!replica.passes("/readyz").await);
        rows.reach(1).await;
        assert_eq!(*seen.lock(), Some(1));
        assert!(replica.passes("/readyz").await);

        ["b", "forbidden"].into_iter().for_each(|name| label(name, Some("shop")));
        rows.reach(2).await;
        label("a", None);
        within(SECOND, "its objects leave", || maps.as_ref().unwrap().keys() == [key("b/app")])
            .await;
        sleep(MINUTE).await;
        assert_eq!((rows.len(), replica.passes("/readyz").await), (2, true));
    });
}

#[test]
fn the_watch_of_a_crd_that_is_gone_can_be_stopped() {
    scenario(async |fleet| {
        let link = Link::default();
        let cache = deltafifo::kube::Cache::new(link.client(fleet.cluster.client()));
        let (apps, maps) = (cache.reader::<App>(), cache.reader::<ConfigMap>());
        sleep(MINUTE).await;
        assert!(cache.stop_watching(&apps) && !cache.stop_watching(&apps));
        let requests = link.count(|request| request.uri.contains("/apps"));
        fleet.create("app-0");
        sleep(10 * MINUTE).await;
        assert_eq!(link.count(|request| request.uri.contains("/apps")), requests);
        assert!(cache.health().is_healthy() && maps.len() == 1);

        fleet.cluster.load(&format!("{CRD}\n---\n{APP}")).unwrap();
        let apps = cache.reader::<App>();
        within(SECOND, "a new store syncs", || apps.len() == 1).await;
    });
}

/// A replica that starts with no controller.
struct Empty(Replica, ManagerHandle, deltafifo::kube::Cache);

impl Empty {
    fn start(fleet: &Fleet, shards: u16) -> Self {
        let mut parts = None;
        let replica = fleet.start(Link::default(), Shards::by_name(shards), |manager| {
            parts = Some((manager.handle(), manager.cache()));
            manager
        });
        let (handle, cache) = parts.unwrap();
        Self(replica, handle, cache)
    }

    fn add(&self, rows: &Rows) -> Handle<ObjectKey> {
        let (controller, rows) = (Controller::new(&self.2.reader()), rows.clone());
        let handle = controller.handle();
        self.1.add(controller, move |key, cx| rows.clone().handle(key, cx)).unwrap();
        handle
    }
}

#[test]
fn a_controller_that_is_added_later_runs_each_key_once_and_can_be_removed() {
    scenario(async |fleet| {
        let (rows, replicas) = (Rows::default(), [(); 2].map(|()| Empty::start(&fleet, 4)));
        names(20).for_each(|name| fleet.create(&name));
        sleep(MINUTE).await;
        let handles = replicas.each_ref().map(|replica| replica.add(&rows));
        assert!(rows.reach(20).await < 10 * SECOND);
        assert!(handles.iter().all(|it| it.stats().runs > 0) && rows.0.lock().runs.len() == 20);

        for handle in handles {
            handle.stop_async(SECOND).await;
        }
        fleet.create("late");
        sleep(MINUTE).await;
        assert_eq!((rows.len(), replicas[0].0.page("/readyz").await.as_str()), (20, "ok\n"));
        for Empty(replica, handle, cache) in replicas {
            assert_eq!(replica.terminate().await, Ok(()));
            assert!(
                handle
                    .add(Controller::new(&cache.reader()), |_, _: Cx| ready(anyhow::Ok(
                        Action::Done
                    )))
                    .is_err()
            );
        }
    });
}

#[test]
fn an_owed_clean_up_waits_for_its_controller_and_never_harms_what_that_has_handled_since() {
    scenario(async |fleet| {
        let (rows, first) = (Rows::default(), Empty::start(&fleet, 1));
        names(2).for_each(|name| fleet.create(&name));
        let handle = first.add(&rows);
        rows.reach(2).await;
        rows.0.lock().clean_ups_fail = true;
        names(2).for_each(|name| fleet.delete(&name));
        sleep(SECOND).await;
        handle.stop_async(SECOND).await;

        fleet.create("app-0");
        first.add(&rows);
        let live = fleet.uid(&key("app-0"));
        within(MINUTE, "the successor is handled", || {
            rows.0.lock().rows.get(&key("app-0")) == live.as_ref()
        })
        .await;
        let second = Empty::start(&fleet, 1);
        assert_eq!(first.0.terminate().await, Ok(()));
        sleep(MINUTE).await;
        rows.0.lock().clean_ups_fail = false;
        second.add(&rows);
        rows.reach(1).await;
        sleep(MINUTE).await;
        assert_eq!(
            Vec::from_iter(rows.0.lock().removed.iter().map(|(key, _)| key.clone())),
            [key("app-1")]
        );
    });
}

#[test]
fn a_handler_that_hangs_is_named_in_the_log() {
    #[derive(Clone, Default)]
    struct Printed(Arc<Mutex<Vec<u8>>>);

    impl std::io::Write for Printed {
        fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
            self.0.lock().write(bytes)
        }

        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }

    scenario(async |fleet| {
        let (printed, rows) = (Printed::default(), Rows::default());
        let writer = printed.clone();
        let subscriber = tracing_subscriber::fmt().with_writer(move || writer.clone()).finish();
        let _log = tracing::subscriber::set_default(subscriber);
        fleet.create("app-0");
        let _replica = fleet.keeper(Link::default(), 1, &rows);
        rows.reach(1).await;
        rows.0.lock().clean_up_time = 60 * MINUTE;
        fleet.delete("app-0");
        let is_named = || {
            String::from_utf8_lossy(&printed.0.lock())
                .contains("default/app-0 has been running for")
        };
        assert!(within(3 * MINUTE, "the key is named", is_named).await >= MINUTE);
    });
}
