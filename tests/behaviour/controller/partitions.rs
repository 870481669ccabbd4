//! A partition holds up only the keys that need it, and to stop watching is not to delete.

use deltafifo::testing::ManualClock;

use super::*;

#[test]
fn a_forbidden_partition_holds_up_only_the_keys_that_need_it() {
    let clock = ManualClock::new();
    let (apps, configs) = (split("apps", &clock), split("configs", &clock));
    let (allowed, forbidden) = (configs.add("a"), Server::new(&configs.add("b")));
    forbidden.refuse("b is forbidden");
    list(&allowed, "");
    list(&apps.add("a"), "ax1");
    list(&apps.add("b"), "bx1");
    let finished = RefCell::new(Vec::new());
    let controller = Controller::new(&apps).reads(&configs).sync_timeout(SECOND);
    let mut rig = Rig::new(controller, async |cx| {
        cx.get(&configs, cx.key())?;
        finished.borrow_mut().push(cx.key().clone());
        DONE
    })
    .after(["ax1", "bx1"]);
    assert_eq!(finished.take(), ["ax"]);
    assert_eq!(rig.explain("bx").state, KeyState::WaitingForStore);
    let why = rig.handle.ready().unwrap_err().to_string();
    assert_eq!(why, "not synced: configs in b (b is forbidden)");

    clock.advance(30 * SECOND);
    forbidden.list("");
    assert_eq!(rig.next_runs(), ["bx1"]);
    assert_eq!((finished.take(), rig.handle.ready()), (vec!["bx".to_owned()], Ok(())));
}

#[test]
fn a_partition_whose_source_has_stopped_is_reported_and_stops_no_other() {
    let clock = ManualClock::new();
    let apps = split("apps", &clock);
    let (a, b) = (apps.add("a"), Server::new(&apps.add("b")));
    list(&a, "");
    b.list("bx1");
    until("b has synced", || apps.has_synced());
    let mut rig = Rig::idle(Controller::new(&apps)).after(["bx1"]);
    drop(b);
    assert_eq!(rig.handle.ready(), Err(Error::SourceStopped("apps in b".into())));
    clock.advance(DAY);
    put(&a, "ax1");
    assert_eq!(rig.runs(), ["ax1"]);
}

#[test]
fn a_known_key_waits_for_its_own_partition() {
    let apps = split("apps", &ManualClock::new());
    let (a, b) = (apps.add("a"), apps.add("b"));
    list(&a, "");
    let controller = Controller::new(&apps).known_keys(["ax", "bx", "cx"].map(str::to_owned));
    let mut rig = Rig::idle(controller).after(["absent ax"]);
    list(&b, "");
    assert_eq!(rig.runs(), ["absent bx"]);
    assert_eq!(rig.dependencies("cx"), ["the source of apps"]);
}

#[test]
fn a_partition_that_is_removed_and_added_back_runs_no_clean_up() {
    let clock = ManualClock::new();
    let apps = split("apps", &clock);
    list(&apps.add("a"), "");
    list(&apps.add("b"), "bx1 by1 bz1");
    let mut rig = Rig::new(Controller::new(&apps), async |cx| match cx.key().as_str() {
        "bx" => Ok(Action::RequeueAfter(SECOND)),
        "by" => Err("no".into()),
        _ => DONE,
    })
    .after(["bx1", "by1", "bz1"]);
    put(&apps.add("b"), "bz2");
    apps.remove("b");
    clock.advance(DAY);
    assert_eq!(rig.runs(), NOTHING);
    ["bx", "by", "bz"].into_iter().for_each(|key| rig.assert_forgotten(key));
    list(&apps.add("b"), "bx1 bz2");
    assert_eq!(rig.runs(), ["bx1", "bz2"]);
}

#[test]
fn a_partition_that_is_removed_during_a_run_leaves_nothing_behind() {
    let clock = ManualClock::new();
    let apps = split("apps", &clock);
    list(&apps.add("a"), "ax1");
    let mut rig = Rig::new(Controller::new(&apps), async |cx| {
        apps.remove("a");
        let _ = cx.list(&apps);
        Ok(Action::RequeueAfter(SECOND))
    })
    .after(["ax1"]);
    clock.advance(DAY);
    assert_eq!(rig.runs(), NOTHING);
    rig.assert_forgotten("ax");
}

#[test]
fn objects_that_leave_with_their_partition_trigger_only_keys_that_are_still_there() {
    let clock = ManualClock::new();
    let (apps, pods) = (split("apps", &clock), split("pods", &clock));
    for (name, objects) in [("a", "ax1"), ("b", "bx1")] {
        list(&apps.add(name), objects);
        list(&pods.add(name), objects);
    }
    let controller = Controller::new(&apps).watches(&pods, |key, _| [key.clone()]);
    let mut rig = Rig::idle(controller).after(["ax1", "bx1"]);
    assert!(apps.remove("b") && pods.remove("b") && pods.remove("a"));
    assert_eq!(rig.runs(), ["ax1"]);
    rig.assert_forgotten("bx");
}

#[test]
fn a_new_partitions_first_list_is_not_lost_on_a_run_that_fails_for_good() {
    let (apps, clock) = listed("a1");
    let pods = split("pods", &clock);
    list(&pods.add("a"), "");
    let mut rig = Rig::new(Controller::new(&apps), async |cx| {
        if cx.list(&pods)?.is_empty() {
            list(&pods.add("b"), "bx1");
            return Err(Failure::permanent("there is no pod"));
        }
        DONE
    })
    .after(["a1"]);
    assert_eq!(rig.runs_at(&clock, SECOND), ["a1"]);
}

#[test]
fn a_real_deletion_is_cleaned_up_though_its_partition_is_removed() {
    let apps = split("apps", &ManualClock::new());
    list(&apps.add("a"), "ax1");
    let mut rig = Rig::idle(Controller::new(&apps)).after(["ax1"]);
    delete(&apps.add("a"), "ax2");
    apps.remove("a");
    assert_eq!(rig.runs(), ["deleted ax2"]);
}

#[test]
fn a_read_of_a_removed_partition_is_unknown_and_not_absent() {
    let (apps, clock) = listed("ax1");
    let configs = split("configs", &clock);
    list(&configs.add("a"), "ax1");
    let mut rig = Rig::new(Controller::new(&apps), async |cx| {
        cx.get(&configs, cx.key())?.ok_or("it looks absent")?;
        DONE
    })
    .after(["ax1"]);
    configs.remove("a");
    assert_eq!(rig.runs(), ["ax1"]);
    assert_eq!(rig.explain("ax").state, KeyState::WaitingForStore);
}

#[test]
fn neither_a_lost_write_nor_a_resume_waits_for_a_forbidden_partition() {
    let pods = split("pods", &ManualClock::new());
    let allowed = Server::listing(&pods.add("a"), "ax1");
    let forbidden = Server::new(&pods.add("b"));
    forbidden.refuse("b is forbidden");
    let mut rig = Rig::new(Controller::new(&pods), async |cx| {
        if cx.object().unwrap().version() == "1" {
            drop(cx.begin_write(&pods));
        }
        DONE
    });
    assert_eq!(rig.next_runs(), ["ax1"]);
    allowed.list("ax2");
    assert_eq!(rig.next_runs(), ["ax2"]);
    rig.handle.pause();
    rig.handle.resume();
    allowed.list("ax3");
    assert_eq!(rig.next_runs(), ["ax3"]);
}

#[test]
fn a_key_without_an_object_stops_waiting_once_both_its_partitions_are_removed() {
    for pods_go_first in [false, true] {
        let clock = ManualClock::new();
        let (apps, pods) = (split("apps", &clock), split("pods", &clock));
        list(&apps.add("a"), "ax1");
        list(&pods.add("a"), "");
        let mut rig = Rig::new(Controller::new(&apps), async |cx| {
            cx.list(&pods)?;
            DONE
        })
        .after(["ax1"]);
        delete(&apps.add("a"), "ax1");
        rig.handle.trigger("ay".to_owned());
        pods.remove("a");
        if pods_go_first {
            assert_eq!(rig.runs(), ["deleted ax1", "absent ay"]);
            assert_eq!(rig.explain("ax").state, KeyState::WaitingForStore);
        }
        apps.remove("a");
        assert_eq!(rig.runs(), ["deleted ax1"]);
        ["ax", "ay"].into_iter().for_each(|key| rig.assert_forgotten(key));
    }
}
