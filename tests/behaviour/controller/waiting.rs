//! Each wait ends with its cause, costs few runs, and can be seen.

use deltafifo::Store;
use deltafifo::testing::ManualClock;

use super::*;

#[test]
fn explain_says_what_a_key_waits_for_and_since_when() {
    let (apps, clock) = listed("a1");
    let configs = unlisted("configs", &clock);
    let mut rig = Rig::new(Controller::new(&apps), async |cx| {
        cx.get(&configs, "c")?;
        cx.begin_write(&configs).committed(&"c".to_owned(), "7");
        DONE
    })
    .after(["a1"]);
    clock.advance(7 * SECOND);
    put(&apps, "a2");
    assert_eq!(rig.runs(), ["a2"]);
    assert_eq!(
        rig.wait_of("a"),
        r#"has waited 7s: cannot read "c" in configs until its source has caught up: the source has not synced"#
    );
    list(&configs, "c1");
    assert_eq!(rig.runs(), ["a2"]);
    clock.advance(2 * SECOND);
    let write = r#"has waited 2s: the store has not shown its write to "c" in configs"#;
    assert_eq!(rig.wait_of("a"), write);
    put(&configs, "c7");
    assert_eq!((rig.runs().len(), rig.explain("a").waiting), (1, None));
}

#[test]
fn explain_names_the_store_that_holds_up_the_start() {
    let (apps, clock) = listed("a1");
    let configs = unlisted("configs", &clock);
    let rig = Rig::idle(Controller::new(&apps).reads(&configs)).after([]);
    clock.advance(3 * SECOND);
    assert_eq!(rig.wait_of("a"), "has waited 3s: configs has not synced");
}

#[cfg(all(feature = "tracing", feature = "metrics"))]
#[test]
fn long_waits_show_in_the_log_and_the_metrics_until_they_end() {
    let board = crate::metering::Board::default();
    let _recorder = metrics::set_default_local_recorder(&board);
    let gauges = || {
        ["long_waiting_keys", "longest_wait_seconds"]
            .map(|name| board.series(&format!("deltafifo_{name} controller=obj")))
    };
    let (apps, clock) = listed("a1 b1");
    let configs = unlisted("configs", &clock);
    let mut rig = Rig::new(Controller::new(&apps), async |cx| cx.list(&configs).map(|_| DONE)?)
        .after(["a1", "b1"]);
    let lines = crate::logging::logged(|| clock.advance(30 * SECOND));
    assert_eq!((lines.len(), gauges()), (1, [2.0, 30.0]));
    assert!(
        lines[0].starts_with(r#"WARN "a" has waited 30s: cannot read the contents of configs"#)
    );

    list(&configs, "");
    assert_eq!(rig.runs().len(), 2);
    let lines = crate::logging::logged(|| clock.advance(30 * SECOND));
    assert_eq!((lines.len(), gauges()), (0, [0.0, 0.0]));
}

#[cfg(feature = "tracing")]
#[test]
fn reads_of_a_partition_that_is_not_watched_log_one_warning_that_names_it() {
    let (apps, clock) = listed("a1 b1 c1");
    let configs = split("configs", &clock);
    list(&configs.add("c"), "");
    let mut rig =
        Rig::new(Controller::new(&apps), async |cx| cx.get(&configs, "zx").map(|_| DONE)?);
    assert_eq!(
        crate::logging::logged(|| _ = rig.runs()),
        [r#"WARN keys wait to read configs, but "z" is not watched "obj""#]
    );
}

#[test]
fn a_partition_that_is_removed_from_the_children_first_does_not_look_empty() {
    let clock = ManualClock::new();
    let (apps, pods) = (split("apps", &clock), split("pods", &clock));
    for (name, objects) in [("a", "aindex1 alist1"), ("b", "bindex1 blist1")] {
        list(&apps.add(name), objects);
        list(&pods.add(name), objects);
    }
    let by_key = pods.add_index(|pod| [pod.key()]);
    let mut rig = Rig::new(Controller::new(&apps), async |cx| {
        let exists = match &cx.key()[1..] {
            "index" => !cx.indexed(&by_key, cx.key())?.is_empty(),
            _ => cx.list(&pods)?.get(cx.key()).is_some(),
        };
        if exists { DONE } else { Err("it looks absent".into()) }
    });
    assert_eq!(rig.runs().len(), 4);
    pods.remove("a");
    rig.runs();
    assert_eq!(
        ["aindex", "alist", "bindex", "blist"].map(|key| rig.explain(key).state),
        [KeyState::WaitingForStore, KeyState::WaitingForStore, KeyState::Idle, KeyState::Idle]
    );
    assert!(rig.wait_of("alist").ends_with(r#""a" is no longer watched"#));
}

#[test]
fn partitions_that_sync_one_by_one_cost_each_key_at_most_two_runs() {
    for reads_all in [false, true] {
        let (apps, clock) = timed_store();
        assert!(apps.replace((0..3000).map(|n| Obj(format!("k{:03}k{n}k1", n % 300)))).is_ok());
        let configs = builder().clock(&clock).build_partitioned(|key| &key[..4]);
        let partitions: Vec<_> = (0..300).map(|n| configs.add(&format!("k{n:03}"))).collect();
        let mut rig = Rig::new(Controller::new(&apps), async |cx| {
            if reads_all {
                cx.list(&configs)?;
            }
            cx.get(&configs, cx.key()).map(|_| DONE)?
        });
        let mut runs = rig.runs().len();
        for (n, partition) in partitions.iter().enumerate() {
            list(partition, &format!("k{n:03}k{n}k1"));
            runs += rig.runs().len();
        }
        assert_eq!((runs, rig.handle.stop(DAY).pending), (6000, 0));
    }
}

#[test]
fn a_key_that_is_triggered_after_its_partition_was_removed_is_forgotten() {
    let clock = ManualClock::new();
    let (apps, pods) = (split("apps", &clock), split("pods", &clock));
    list(&apps.add("a"), "ax1");
    list(&pods.add("a"), "ax1");
    let controller = Controller::new(&apps).watches(&pods, |key, _| [key.clone()]);
    let mut rig = Rig::idle(controller).after(["ax1"]);
    apps.remove("a");
    put(&pods.add("a"), "ax2");
    assert_eq!(rig.runs(), NOTHING);
    pods.remove("a");
    assert_eq!(rig.runs(), NOTHING);
    rig.assert_forgotten("ax");
}

#[test]
fn a_resume_does_not_wait_for_a_declared_store_that_has_no_partitions_left() {
    let (apps, clock) = listed("a1");
    let pods = split("pods", &clock);
    list(&pods.add("a"), "");
    let mut rig = Rig::idle(Controller::new(&apps).reads(&pods)).after(["a1"]);
    pods.remove("a");
    rig.handle.pause();
    rig.handle.resume();
    put(&apps, "a2");
    assert_eq!(rig.runs(), ["a2"]);
}

#[test]
fn an_unknown_that_the_handler_wraps_in_its_own_retry_gets_that_retry() {
    let (apps, clock) = listed("a1");
    let configs = unlisted("configs", &clock);
    let mut rig = Rig::new(Controller::new(&apps), async |cx| {
        cx.get(&configs, "c").map_err(|unknown| Failure::retry_after(unknown, 7 * SECOND))?;
        DONE
    })
    .after(["a1"]);
    assert_eq!(rig.runs_at(&clock, 7 * SECOND), ["a1"]);
}

#[test]
fn a_read_through_an_index_that_is_then_dropped_is_still_tracked() {
    for drops_in_the_run in [true, false] {
        let (apps, clock) = listed("a1");
        let (pods, kept) = (named("pods", "", &clock), RefCell::new(None));
        let mut rig = Rig::new(Controller::new(&apps), async |cx| {
            let index = pods.add_index(|pod| [pod.key()]);
            cx.indexed(&index, "p")?;
            kept.replace((!drops_in_the_run).then_some(index));
            DONE
        })
        .after(["a1"]);
        kept.take();
        put(&pods, "p1");
        assert_eq!(rig.runs(), ["a1"]);
    }
}

#[test]
fn many_changes_that_many_keys_read_queue_each_key_once() {
    let (apps, clock) = listed("a1 b1 c1");
    let pods = named("pods", "", &clock);
    let mut rig = Rig::new(Controller::new(&apps), async |cx| cx.list(&pods).map(|_| DONE)?)
        .after(["a1", "b1", "c1"]);
    for objects in ["p1 q1 r1 s1", "p2 q2 r2 s2"] {
        let before = rig.handle.stats().writes;
        list(&pods, objects);
        assert_eq!((rig.handle.stats().writes - before, rig.runs().len()), (3, 3));
    }
}

#[test]
fn a_change_still_shortens_the_backoff_of_a_reader_that_a_resync_has_triggered() {
    let (apps, clock) = listed("a1");
    let pods = named("pods", "p1", &clock);
    let controller = Controller::new(&apps).queue(|queue| queue.backoff(DAY, DAY));
    let mut rig =
        Rig::new(controller, async |cx| cx.list(&pods).map(|_| Err("no".into()))?).after(["a1"]);
    pods.resync().unwrap();
    put(&pods, "p2");
    assert_eq!(rig.runs_at(&clock, SECOND), ["a1"]);
}

/// Lists one more object every 30 s for five minutes, and returns the controller's result.
fn after_a_slow_list(limit: Option<Duration>, gets_further: bool) -> Option<Result<(), Error>> {
    let clock = ManualClock::new();
    let apps = Store::keyed_by(Obj::key).clock(&clock).build();
    let controller = Controller::new(&apps);
    let mut rig = Rig::idle(limit.into_iter().fold(controller, Controller::sync_timeout)).after([]);
    let mut list = apps.relist();
    for page in 0..10 {
        if !gets_further {
            list = apps.relist();
        }
        list.push(Obj(format!("k{page}k1"))).unwrap();
        for _ in 0..3 {
            clock.advance(10 * SECOND);
        }
    }
    drop(list.commit().unwrap());
    assert_eq!(rig.runs().is_empty(), rig.result.is_some());
    rig.result
}

#[test]
fn the_default_limit_on_a_first_list_counts_only_time_without_progress() {
    assert_eq!(after_a_slow_list(None, true), None);
    assert!(matches!(after_a_slow_list(None, false), Some(Err(Error::NotSynced(_)))));
    assert!(matches!(after_a_slow_list(Some(120 * SECOND), true), Some(Err(Error::NotSynced(_)))));
}
