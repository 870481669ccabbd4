//! Who owns work, what it sees when it starts, and what it leaves behind.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use deltafifo::kube::manager::Term;
use k8s_openapi::api::core::v1::Event;
use kube::Api;

use super::*;

type Seen = Arc<Mutex<Vec<usize>>>;

/// Starts a replica whose task notes how many objects it sees, and creates one when its term ends.
fn counter(fleet: &Fleet, link: Link, is_everywhere: bool, seen: &Seen) -> Replica {
    fleet.start(link, Shards::by_name(1), |mut manager| {
        let (maps, seen) = (manager.cache().reader::<ConfigMap>(), Arc::clone(seen));
        let fleet = fleet.clone();
        let task = move |term: Term| {
            seen.lock().push(maps.len());
            let fleet = fleet.clone();
            async move {
                term.ending().await;
                fleet.create(&format!("term-{}", term.number()));
                anyhow::Ok(())
            }
        };
        if is_everywhere {
            manager.add_task_everywhere("count", task)
        } else {
            manager.add_task("count", task)
        }
        manager
    })
}

/// Writes a Lease as client-go does, which keeps the annotations.
fn write_as_client_go(fleet: &Fleet, transitions: i32, second: u32) {
    let spec = json!({
        "holderIdentity": "go", "leaseDurationSeconds": 15, "leaseTransitions": transitions,
        "renewTime": format!("2026-01-01T00:00:{second:02}.000000Z"),
    });
    let lease = json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": NAME}, "spec": spec});
    fleet.cluster.load(&lease.to_string()).unwrap();
}

/// Starts a replica that gives each object one Secret with a generated name.
fn parent(fleet: &Fleet, link: Link, shards: u16) -> Replica {
    fleet.start(link, Shards::by_name(shards), |mut manager| {
        let (cache, api) = (manager.cache(), Api::<Secret>::default_namespaced(manager.client()));
        let secrets = cache.reader::<Secret>();
        manager.add(Controller::new(&cache.reader()).owns(&secrets), move |_, cx: Cx| {
            let (secrets, api) = (secrets.clone(), api.clone());
            async move {
                if let (Some(map), []) = (cx.object(), &cx.owned(&secrets)?[..]) {
                    let mut child = Secret::default();
                    child.metadata.generate_name = Some("child-".to_owned());
                    child.metadata.owner_references =
                        kube::Resource::controller_owner_ref(&*map, &()).map(|owner| vec![owner]);
                    cx.write(&secrets, api.create(&Default::default(), &child)).await?;
                }
                anyhow::Ok(Action::Done)
            }
        });
        manager
    })
}

#[test]
fn a_task_sees_every_object_though_the_list_is_slow() {
    for is_everywhere in [false, true] {
        scenario(async move |fleet| {
            let seen = Seen::default();
            names(3).for_each(|name| fleet.create(&name));
            let free = json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": NAME}});
            fleet.cluster.load(&free.to_string()).unwrap();
            let link = Link::default().with("list watch", "configmaps", Fault::Slow(SECOND));
            let _replica = counter(&fleet, link, is_everywhere, &seen);
            sleep(MINUTE).await;
            assert_eq!(*seen.lock(), [3]);
        });
    }
}

#[test]
fn a_task_sees_the_last_write_of_the_task_before_it() {
    scenario(async |fleet| {
        let seen = Seen::default();
        let leader = counter(&fleet, Link::default(), false, &seen);
        sleep(30 * SECOND).await;
        let link = Link::default().with("watch", "configmaps", Fault::Lag(2 * SECOND));
        let _standby = counter(&fleet, link, false, &seen);
        sleep(30 * SECOND).await;
        leader.terminate().await.unwrap();
        sleep(30 * SECOND).await;
        assert_eq!(*seen.lock(), [0, 1]);
    });
}

#[test]
fn a_note_from_another_layout_does_not_spare_a_catch_up() {
    scenario(async |fleet| {
        let shard = |count, name: &str| Shards::by_name(count).of(&key(name));
        let name = names(99).find(|name| (shard(2, name), shard(3, name)) == (1, 0)).unwrap();
        // Shard 2 has a Lease already, so nothing but the note stands between the two layouts.
        let earlier = parent(&fleet, Link::default(), 3);
        sleep(30 * SECOND).await;
        earlier.terminate().await.unwrap();
        let first = parent(&fleet, Link::default(), 2);
        sleep(30 * SECOND).await;
        let mut second =
            parent(&fleet, Link::default().with("create", "secrets", Fault::Slow(SECOND)), 2);
        let _new =
            parent(&fleet, Link::default().with("watch", "secrets", Fault::Lag(5 * SECOND)), 3);
        sleep(30 * SECOND).await;
        fleet.create(&name);
        sleep(SECOND / 2).await;
        second.signal();
        first.terminate().await.unwrap();
        sleep(MINUTE).await;
        assert_eq!(second.link.count(|request| request.is("create", "secrets")), 1);
        assert_eq!(fleet.cluster.list::<Secret>().len(), 1);
    });
}

#[test]
fn a_keys_term_never_falls_when_the_layout_changes() {
    scenario(async |fleet| {
        let (rows, mut before) = (Rows::default(), BTreeMap::new());
        names(60).for_each(|name| fleet.create(&name));
        for shards in [1, 1, 1, 12, 5, 1] {
            let (replica, _) = fleet.keeper(Link::default(), shards, &rows);
            sleep(MINUTE).await;
            replica.terminate().await.unwrap();
            let terms = rows.take_runs();
            assert_eq!(
                terms.iter().filter(|&(key, term)| before.get(key) < Some(term)).count(),
                60
            );
            before = terms;
        }
    });
}

#[test]
fn no_shard_is_worked_while_client_go_holds_the_first_lease() {
    scenario(async |fleet| {
        let rows = Rows::default();
        names(20).for_each(|name| fleet.create(&name));
        let _replica = fleet.keeper(Link::default(), 4, &rows);
        rows.reach(20).await;
        for second in 0..20 {
            write_as_client_go(&fleet, 99, second);
            sleep(SECOND).await;
            fleet.create(&format!("new-{second}"));
        }
        assert_eq!(rows.len(), 20);
        rows.reach(40).await;
    });
}

#[test]
fn crashes_leave_at_most_two_replica_leases() {
    for lifetime in [3, 10, 30] {
        scenario(async move |fleet| {
            for _ in 0..20 {
                let (replica, _) = fleet.keeper(Link::default(), 12, &Rows::default());
                sleep(lifetime * SECOND).await;
                replica.crash();
            }
            let slots = fleet.leases().into_keys().filter(|name| name.contains("replica")).count();
            assert!((1..=2).contains(&slots), "{slots}");
        });
    }
}

#[test]
fn an_old_crash_delays_no_later_start() {
    for (shards, scales_up) in [(12, true), (1, false)] {
        scenario(async move |fleet| {
            let rows = Rows::default();
            names(60).for_each(|name| fleet.create(&name));
            let (crashed, _) = fleet.keeper(Link::default(), 12, &rows);
            rows.reach(60).await;
            let (first, _) = fleet.keeper(Link::default(), shards, &rows);
            sleep(10 * SECOND).await;
            crashed.crash();
            sleep(30 * MINUTE).await;
            let _first = if scales_up {
                Some(first)
            } else {
                first.terminate().await.map(|()| None).unwrap()
            };
            let _second = fleet.keeper(Link::default(), shards, &rows);
            for round in 2..7 {
                names(60).for_each(|name| fleet.create(&format!("{name}-{round}")));
                assert!(rows.reach(60 * round).await < 3 * SECOND);
                sleep(SECOND).await;
            }
        });
    }
}

/// Starts a replica with a sharded cache, which may not read ConfigMaps unless it `is_healthy`.
fn divided(fleet: &Fleet, is_healthy: bool, rows: &Rows) -> Replica {
    let link = Link::default();
    let link =
        if is_healthy { link } else { link.with("list watch", "configmaps", Fault::Forbidden) };
    fleet.start(link, Shards::by_namespace(4), |mut manager| {
        let controller = Controller::new(&manager.sharded_cache().reader());
        rows.keep(&mut manager, controller);
        manager
    })
}

fn transitions(fleet: &Fleet) -> Vec<Option<i32>> {
    let leases = fleet.cluster.list::<Lease>();
    leases.iter().map(|lease| lease.spec.as_ref()?.lease_transitions).collect()
}

#[test]
fn a_replica_that_cannot_list_leaves_its_shards_to_a_healthy_one_until_it_can() {
    scenario(async |fleet| {
        let rows = Rows::default();
        names(20).for_each(|name| fleet.create_namespace(&name));
        let (_healthy, broken) = (divided(&fleet, true, &rows), divided(&fleet, false, &rows));
        names(20).for_each(|name| fleet.create(&format!("{name}/db")));
        rows.reach(20).await;
        let settled = transitions(&fleet);
        sleep(10 * MINUTE).await;
        assert_eq!(transitions(&fleet), settled);
        broken.link.heal();
        let holders = || fleet.leases().into_iter().filter(|(name, _)| name.contains("shard"));
        let is_shared = || holders().any(|(_, holder)| holder != fleet.leases()[NAME]);
        within(MINUTE, "it has shards again", is_shared).await;
    });
}

#[test]
fn the_leases_stay_put_if_no_replica_is_healthy() {
    scenario(async |fleet| {
        let rows = Rows::default();
        names(20).for_each(|name| fleet.create_namespace(&name));
        let _broken = [(); 5].map(|()| divided(&fleet, false, &rows));
        sleep(5 * MINUTE).await;
        let settled = transitions(&fleet);
        sleep(10 * MINUTE).await;
        assert_eq!(transitions(&fleet), settled);
    });
}

#[test]
fn a_leader_that_loses_a_permission_steps_down_only_for_a_healthy_standby() {
    scenario(async |fleet| {
        let rows = Rows::default();
        let (leader, _) = fleet.keeper(Link::default(), 1, &rows);
        sleep(30 * SECOND).await;
        let before = fleet.leases();
        let _ = leader.link.clone().with("list watch", "configmaps", Fault::Forbidden);
        fleet.create("db");
        sleep(5 * MINUTE).await;
        assert_eq!((fleet.leases(), rows.len()), (before, 0));
        let _standby = fleet.keeper(Link::default(), 1, &rows);
        assert!(rows.reach(1).await < 15 * SECOND);
    });
}

#[test]
fn every_shard_gets_an_owner_and_keeps_it_though_lease_writes_are_slow() {
    scenario(async |fleet| {
        let rows = Rows::default();
        names(200).for_each(|name| fleet.create(&name));
        let link = Link::default().with("create patch", "leases", Fault::Slow(SECOND / 5));
        let _replica = fleet.keeper(link, 256, &rows);
        assert!(rows.reach(200).await < 30 * SECOND);
        rows.take_runs();
        sleep(12 * SECOND).await;
        assert_eq!(rows.take_runs().len(), 0);
    });
}

#[test]
fn a_trigger_reaches_the_replica_that_owns_the_key() {
    for shards in [1, 12] {
        scenario(async move |fleet| {
            let rows = Rows::default();
            names(300).for_each(|name| fleet.create(&name));
            let replicas = [(); 3].map(|()| fleet.keeper(Link::default(), shards, &rows));
            sleep(MINUTE).await;
            let runs_after = async |trigger: &dyn Fn()| {
                rows.take_runs();
                trigger();
                sleep(5 * SECOND).await;
                rows.take_runs().len()
            };
            for (_, handle) in &replicas {
                let trigger = |count| names(count).for_each(|name| handle.trigger(key(&name)));
                assert_eq!(runs_after(&|| handle.trigger_all()).await, 300);
                assert_eq!(runs_after(&|| trigger(20)).await, 20);
                assert_eq!(runs_after(&|| trigger(20)).await, 20);
                assert_eq!(runs_after(&|| trigger(300)).await, 300);
            }
            let sizes = fleet.cluster.list::<Lease>().into_iter();
            assert!(
                sizes.map(|lease| json!(lease.metadata.annotations).to_string().len()).max()
                    < Some(400)
            );
        });
    }
}

#[test]
fn a_takeover_calls_the_shard_function_a_few_times_for_each_key() {
    scenario(async |fleet| {
        let (rows, calls) = (Rows::default(), Arc::new(AtomicUsize::new(0)));
        names(1000).for_each(|name| fleet.create(&name));
        let count = Arc::clone(&calls);
        let shards = Shards::by(128, "counted", move |key| {
            count.fetch_add(1, SeqCst);
            key.to_string()
        });
        let link = Link::default().with("patch", "leases", Fault::Slow(SECOND / 100));
        let replica = fleet.start(link, shards, |mut manager| {
            let controller = Controller::new(&manager.cache().reader());
            rows.keep(&mut manager, controller);
            manager
        });
        rows.reach(1000).await;
        replica.terminate().await.unwrap();
        assert!((1000..=2000).contains(&calls.load(SeqCst)), "{calls:?}");
    });
}

#[test]
fn refusals_that_are_far_apart_do_not_end_the_election() {
    scenario(async |fleet| {
        let (rows, link) =
            (Rows::default(), Link::default().with("patch", "leases", Fault::Forbidden));
        write_as_client_go(&fleet, 1, 0);
        let (standby, _) = fleet.keeper(link.clone(), 1, &rows);
        let refused = || link.count(|it| it.is("patch", "leases") && !it.uri.contains("dryRun"));
        for round in 1..=2 {
            within(MINUTE, "it is refused", || refused() == round).await;
            for second in 1..60 {
                write_as_client_go(&fleet, 1, second);
                sleep(SECOND).await;
            }
        }
        assert!(!standby.run.is_finished());
        assert!(matches!(standby.run.await.unwrap(), Err(Error::Election { .. })));
    });
}

#[test]
fn a_plain_election_needs_no_lease_but_its_own() {
    scenario(async |fleet| {
        let (rows, link) = (Rows::default(), Link::default());
        link.add(|request| {
            let is_named =
                request.uri.contains("metadata.name%3Dop") || request.uri.contains("/leases/op?");
            (request.is("list watch patch", "leases") && !is_named).then_some(Fault::Forbidden)
        });
        fleet.create("db");
        let (leader, _) = fleet.keeper(link.clone(), 1, &rows);
        rows.reach(1).await;
        let _standby = fleet.keeper(link, 1, &rows);
        sleep(5 * SECOND).await;
        leader.terminate().await.unwrap();
        fleet.create("later");
        assert!(rows.reach(2).await < 3 * SECOND);
    });
}

#[test]
fn the_catch_up_after_a_client_go_leader_covers_its_last_write() {
    scenario(async |fleet| {
        fleet.create("db");
        write_as_client_go(&fleet, 1, 0);
        let link = Link::default();
        let _standby = parent(&fleet, link.clone(), 1);
        sleep(SECOND * 119 / 10).await;
        let _ = link.with("watch", "secrets", Fault::Lag(8 * SECOND));
        let owner = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "db", "uid": fleet.uid(&key("db")), "controller": true});
        let child = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "go", "ownerReferences": [owner]}});
        fleet.cluster.load(&child.to_string()).unwrap();
        sleep(MINUTE).await;
        assert_ne!(fleet.leases()[NAME], "go");
        assert_eq!(fleet.cluster.list::<Secret>().len(), 1);
    });
}

#[test]
fn a_takeover_is_no_slower_for_reading_events() {
    let takeover = |reads_events: bool| {
        scenario(async move |fleet| {
            let rows = Rows::default();
            let start = || {
                let link = Link::default().with("watch", "events", Fault::NoBookmarks);
                fleet.start(link, Shards::by_name(1), |mut manager| {
                    let cache = manager.cache();
                    let controller = Controller::new(&cache.reader());
                    let controller = if reads_events {
                        controller.reads(&cache.reader::<Event>())
                    } else {
                        controller
                    };
                    rows.keep(&mut manager, controller);
                    manager
                })
            };
            let leader = start();
            sleep(40 * SECOND).await;
            let _standby = start();
            sleep(10 * SECOND).await;
            leader.crash();
            fleet.create("db");
            rows.reach(1).await
        })
    };
    assert!(takeover(true) <= takeover(false));
}

#[test]
fn a_source_whose_watch_did_not_arrive_is_listed_at_once_the_next_time() {
    scenario(async |fleet| {
        let (rows, link) =
            (Rows::default(), Link::default().with("watch", "configmaps", Fault::NoBookmarks));
        fleet.create("db");
        let (_replica, handle) = fleet.keeper(link, 1, &rows);
        rows.reach(1).await;
        sleep(10 * SECOND).await;
        rows.take_runs();
        handle.pause();
        handle.resume();
        handle.trigger(key("db"));
        within(SECOND, "it runs", || !rows.take_runs().is_empty()).await;
    });
}

#[test]
fn a_task_that_fails_during_the_shutdown_is_the_error() {
    scenario(async |fleet| {
        let replica = fleet.start(Link::default(), Shards::by_name(1), |mut manager| {
            manager.add_task("flush", async |term| {
                term.ending().await;
                Err("the disk is full")
            });
            manager
        });
        sleep(30 * SECOND).await;
        let error = replica.terminate().await.unwrap_err();
        assert_eq!(error.to_string(), "the task flush failed: the disk is full");
    });
}

#[test]
fn a_manager_that_cannot_start_stops_its_cache() {
    scenario(async |fleet| {
        let mut manager = Manager::new(fleet.cluster.client(), "Not a name");
        let maps = manager.cache().reader();
        Rows::default().keep(&mut manager, Controller::new(&maps));
        assert!(matches!(manager.run().await, Err(Error::Settings { .. })));
        assert!(maps.is_closed());
    });
}

#[test]
fn a_task_that_outlives_its_term_fails_the_health_probe_though_the_lease_is_won_back() {
    scenario(async |fleet| {
        let is_first = AtomicBool::new(true);
        let replica = fleet.start(Link::default(), Shards::by_name(1), |mut manager| {
            manager.add_task("hang", move |term| {
                if is_first.swap(false, SeqCst) {
                    tokio::spawn(async move {
                        let _term = term;
                        std::future::pending::<()>().await;
                    });
                }
                std::future::pending::<anyhow::Result<()>>()
            });
            manager
        });
        sleep(30 * SECOND).await;
        replica.link.block(true);
        sleep(20 * SECOND).await;
        replica.link.block(false);
        sleep(30 * SECOND).await;
        assert!(replica.passes("/healthz").await);
        sleep(30 * SECOND).await;
        assert!(!replica.passes("/healthz").await);
    });
}
