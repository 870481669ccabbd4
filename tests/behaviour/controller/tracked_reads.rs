//! A key runs again when something that its last run read changes, and only then.

use std::fmt;

use anyhow::Context as _;
use deltafifo::{Lookup, Store};

use super::*;

fn reading<'a>(apps: &TestStore, configs: &'a TestStore) -> Rig<'a> {
    Rig::new(Controller::new(apps), async |cx| {
        cx.get(configs, "c")?;
        DONE
    })
}

#[test]
fn a_key_runs_when_an_object_that_it_missed_is_created_changed_and_deleted() {
    let (apps, clock) = listed("a1");
    let configs = named("configs", "", &clock);
    let mut rig = reading(&apps, &configs).after(["a1"]);
    for config in ["c1", "c2", "c'3"] {
        put(&configs, config);
        assert_eq!(rig.runs(), ["a1"]);
    }
    delete(&configs, "c'3");
    assert_eq!(rig.runs(), ["a1"]);
    put(&configs, "d1");
    assert_eq!(rig.runs(), NOTHING);
}

#[test]
fn a_change_between_the_read_and_the_return_counts() {
    let (apps, clock) = listed("a1");
    let (configs, seen) = (named("configs", "c1", &clock), RefCell::new(Vec::new()));
    Rig::new(Controller::new(&apps), async |cx| {
        seen.borrow_mut().push(cx.get(&configs, "c")?.unwrap().shown());
        put(&configs, "c2");
        DONE
    })
    .after(["a1", "a1"]);
    assert_eq!(seen.take(), ["c1", "c2"]);
}

#[test]
fn what_is_no_longer_read_triggers_nothing_and_is_not_kept() {
    let (apps, clock) = listed("a1");
    let configs = named("configs", "c1", &clock);
    let mut rig = Rig::new(Controller::new(&apps), async |cx| {
        if cx.object().unwrap().version() == "1" {
            cx.get(&configs, "c")?;
        }
        DONE
    })
    .after(["a1"]);
    assert_eq!(rig.dependencies("a"), [r#""c" in configs"#]);
    put(&apps, "a2");
    assert_eq!(rig.runs(), ["a2"]);
    put(&configs, "c2");
    assert_eq!((rig.runs(), rig.dependencies("a")), (vec![], vec![]));
}

#[test]
fn a_failed_run_is_tracked_too() {
    let (apps, clock) = listed("a1");
    let configs = named("configs", "", &clock);
    let mut rig = Rig::new(Controller::new(&apps), async |cx| {
        cx.get(&configs, "c")?.ok_or_else(|| Failure::permanent("there is no config"))?;
        DONE
    })
    .after(["a1"]);
    clock.advance(DAY);
    put(&configs, "c1");
    assert_eq!(rig.runs(), ["a1"]);
    assert_eq!(rig.explain("a").state, KeyState::Idle);
}

#[test]
fn an_index_value_triggers_when_an_object_enters_changes_in_or_leaves_it() {
    let (apps, clock) = listed("a1 b2");
    let pods = named("pods", "", &clock);
    let by_length = pods.add_index(|pod: &Obj| [pod.version().len().to_string()]);
    let counts = RefCell::new(Vec::new());
    let mut rig = Rig::new(Controller::new(&apps), async |cx| {
        counts.borrow_mut().push(cx.indexed(&by_length, cx.object().unwrap().version())?.len());
        DONE
    })
    .after(["a1", "b2"]);
    let steps: [(_, &[_]); 4] =
        [("p1", &["a1"]), ("p2", &["a1"]), ("p10", &["a1", "b2"]), ("q100", &[])];
    for (pod, runs) in steps {
        put(&pods, pod);
        assert_eq!(rig.runs(), runs, "after {pod}");
    }
    delete(&pods, "p10");
    assert_eq!(rig.runs(), ["b2"]);
    assert_eq!(counts.take(), [0, 0, 1, 1, 0, 1, 0]);
}

#[test]
fn a_whole_store_triggers_at_each_change_but_not_at_a_list_that_changes_nothing() {
    let (apps, clock) = listed("a1");
    let (pods, count) = (named("pods", "p1", &clock), Cell::new(0));
    let mut rig = Rig::new(Controller::new(&apps), async |cx| {
        count.set(cx.list(&pods)?.len());
        DONE
    })
    .after(["a1"]);
    put(&pods, "q1");
    assert_eq!((rig.runs().len(), count.get()), (1, 2));
    list(&pods, "p1 q1");
    assert_eq!(rig.runs(), NOTHING);
    list(&pods, "");
    assert_eq!((rig.runs().len(), count.get()), (1, 0));
}

#[test]
fn the_same_key_in_another_store_triggers_nothing() {
    let (apps, clock) = listed("a1");
    let (configs, secrets) = (named("configs", "", &clock), named("secrets", "", &clock));
    let mut rig = Rig::new(Controller::new(&apps), async |cx| {
        cx.get(&configs, "c")?;
        cx.get(&secrets, "s")?;
        DONE
    })
    .after(["a1"]);
    put(&secrets, "c1");
    put(&configs, "s1");
    assert_eq!(rig.runs(), NOTHING);
}

#[test]
fn each_kind_of_unknown_read_waits_for_the_store_and_counts_no_failure() {
    for kind in ["key", "wrapped", "index", "all"] {
        let (apps, clock) = listed("a1");
        let (configs, answered) = (unlisted("configs", &clock), Cell::new(false));
        let index = configs.add_index(|config: &Obj| [config.key()]);
        let mut rig = Rig::new(Controller::new(&apps), async |cx| {
            answered.set(match kind {
                "key" => cx.get(&configs, "c")?.is_none(),
                "wrapped" => cx.get(&configs, "c").context("cannot load the config")?.is_none(),
                "index" => cx.indexed(&index, "c")?.is_empty(),
                _ => cx.list(&configs)?.is_empty(),
            });
            DONE
        })
        .after(["a1"]);
        let KeyReport { state, attempts, last_error, .. } = rig.explain("a");
        assert_eq!((state, attempts, last_error), (KeyState::WaitingForStore, 0, None), "{kind}");
        clock.advance(DAY);
        assert_eq!((rig.runs(), answered.get()), (vec![], false));

        // No object changes, and yet unknown becomes absent.
        list(&configs, "");
        assert_eq!((rig.runs().len(), answered.get()), (1, true), "{kind}");
        assert_eq!(rig.handle.stats().retries, 0);
    }
}

#[test]
fn another_error_after_an_unknown_read_is_a_failure() {
    let (apps, clock) = listed("a1");
    let configs = unlisted("configs", &clock);
    let rig = Rig::new(Controller::new(&apps), async |cx| {
        assert!(cx.get(&configs, "c").is_err());
        Err("the disk is full".into())
    })
    .after(["a1"]);
    assert_eq!(rig.explain("a").last_error.as_deref(), Some("the disk is full"));
}

#[test]
fn while_a_source_is_cut_off_its_objects_can_be_read_but_not_their_absence() {
    let (apps, clock) = listed("a1");
    let configs = unlisted("configs", &clock);
    let (server, seen) = (Server::listing(&configs, "c1"), Cell::new([false; 3]));
    configs.request_relist();
    server.refuse("the server is down");
    let mut rig = Rig::new(Controller::new(&apps), async |cx| {
        let (found, missed) = (cx.get(&configs, "c"), cx.get(&configs, "d"));
        seen.set([found.is_ok(), missed.is_ok(), cx.list(&configs).is_ok()]);
        DONE
    })
    .after(["a1"]);
    assert_eq!(seen.get(), [true, false, false]);

    // The handler did not pass the error on, and still runs when the store knows.
    until("the source tries again", || configs.health().phase == deltafifo::Phase::BackingOff);
    clock.advance(30 * SECOND);
    server.list("c1");
    rig.next_runs();
    assert_eq!(seen.get(), [true; 3]);
}

#[test]
fn an_object_that_was_refused_is_not_taken_for_absent() {
    let (apps, clock) = listed("a1");
    let configs = named("configs", "c1!transform", &clock);
    let mut rig = reading(&apps, &configs).after(["a1"]);
    assert_eq!(rig.explain("a").state, KeyState::WaitingForStore);
    assert_eq!(configs.delete_key("c"), Ok(false));
    assert_eq!(configs.lookup("c"), Lookup::Absent);
    assert_eq!(rig.runs(), ["a1"]);
    assert_eq!(rig.explain("a").state, KeyState::Idle);
}

#[test]
fn a_context_that_outlives_its_run_tracks_nothing() {
    let (apps, clock) = listed("a1");
    let (configs, kept) = (named("configs", "c1", &clock), RefCell::new(None));
    let mut rig = Rig::new(Controller::new(&apps), async |cx| {
        kept.replace(Some(cx.clone()));
        DONE
    })
    .after(["a1"]);
    assert!(kept.take().unwrap().get(&configs, "c").unwrap().is_some());
    put(&configs, "c2");
    assert_eq!(rig.runs(), NOTHING);
}

#[test]
fn a_change_counts_even_if_its_key_cannot_be_printed() {
    #[derive(Clone, PartialEq, Eq, Hash)]
    struct Unprintable;

    impl fmt::Debug for Unprintable {
        fn fmt(&self, _: &mut fmt::Formatter<'_>) -> fmt::Result {
            quiet_panic("no name")
        }
    }

    let ((apps, _), others) = (listed("a1"), Store::keyed_by(|_: &u8| Unprintable).build());
    assert!(others.replace([]).is_ok());
    let mut rig = Rig::new(Controller::new(&apps), async |cx| {
        cx.list(&others)?;
        DONE
    })
    .after(["a1"]);
    assert!(others.update(1).is_ok());
    assert_eq!(rig.runs(), ["a1"]);
}

#[test]
fn a_resync_runs_the_readers_of_an_index_value_and_each_read_names_its_own_store() {
    let (apps, clock) = listed("a1");
    let (configs, pods) = (named("configs", "", &clock), named("pods", "p1", &clock));
    let by_key = pods.add_index(|pod| [pod.key()]);
    let mut rig = Rig::new(Controller::new(&apps), async |cx| {
        cx.get(&configs, "c")?;
        cx.indexed(&by_key, "p")?;
        DONE
    })
    .after(["a1"]);
    assert_eq!(rig.dependencies("a"), [r#""c" in configs"#, r#"the index value "p" in pods"#]);
    pods.resync().unwrap();
    assert_eq!(rig.runs(), ["a1"]);
}
