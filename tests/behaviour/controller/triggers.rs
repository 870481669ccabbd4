//! The primary store, mappings, outside events, and what filters may hide.

use super::*;

/// The number of digits in the version, so that `a1` and `a2` look alike and `a10` differs.
fn digits(object: &Obj) -> usize {
    object.check("filter").unwrap();
    object.version().len()
}

/// `p1` belongs to `a`, `p10` to `b`, and `p100` to `c`.
fn owner(_: &String, pod: &Obj) -> [String; 1] {
    pod.check("mapper").unwrap();
    [["a", "b", "c"][pod.version().len() - 1].to_owned()]
}

#[test]
fn changes_that_come_before_a_run_merge_into_it() {
    let (apps, _) = listed("a1");
    let mut rig = Rig::idle(Controller::new(&apps)).after(["a1"]);
    put(&apps, "b1 a2 b2 a3");
    assert_eq!(rig.runs(), ["b2", "a3"]);
}

#[test]
fn a_filter_hides_only_updates() {
    let (apps, _) = listed("a1");
    let mut rig = Rig::idle(Controller::new(&apps).filter(digits)).after(["a1"]);
    put(&apps, "a2");
    assert_eq!(rig.runs(), NOTHING);
    put(&apps, "a10 b1");
    assert_eq!(rig.runs(), ["a10", "b1"]);
    put(&apps, "b'1");
    delete(&apps, "a11");
    assert_eq!(rig.runs(), ["tombstone b1", "deleted a11", "b'1"]);
    apps.resync().unwrap();
    assert_eq!(rig.runs(), ["b'1"]);
}

#[test]
fn of_several_filters_one_that_differs_is_enough() {
    let (apps, _) = listed("a10");
    let controller = Controller::new(&apps).filter(digits).filter(|app| app.0.ends_with('5'));
    let mut rig = Rig::idle(controller).after(["a10"]);
    put(&apps, "a11");
    assert_eq!(rig.runs(), NOTHING);
    put(&apps, "a15");
    assert_eq!(rig.runs(), ["a15"]);
}

#[test]
fn a_filter_that_panics_hides_nothing() {
    let (apps, _) = listed("a1");
    let mut rig = Rig::idle(Controller::new(&apps).filter(digits)).after(["a1"]);
    put(&apps, "a2?filter");
    assert_eq!(rig.runs(), ["a2?filter"]);
}

#[test]
fn a_mapping_runs_the_keys_of_the_old_and_the_new_state() {
    let (apps, clock) = listed("a1 b1");
    let pods = named("pods", "p1", &clock);
    let mut rig = Rig::idle(Controller::new(&apps).watches(&pods, owner)).after(["a1", "b1"]);
    put(&pods, "p2");
    assert_eq!(rig.runs(), ["a1"]);
    put(&pods, "p10");
    assert_eq!(rig.runs(), ["a1", "b1"]);
    delete(&pods, "p10");
    put(&pods, "q100");
    assert_eq!(rig.runs(), ["b1", "absent c"]);
    rig.assert_forgotten("c");
}

#[test]
fn a_mapping_that_panics_on_one_state_still_maps_the_other() {
    let (apps, clock) = listed("a1 b1");
    let pods = named("pods", "p1", &clock);
    let mut rig = Rig::idle(Controller::new(&apps).watches(&pods, owner)).after(["a1", "b1"]);
    put(&pods, "p2?mapper");
    assert_eq!(rig.runs(), ["a1"]);
    put(&pods, "p10");
    assert_eq!(rig.runs(), ["b1"]);
}

#[test]
fn the_primary_store_can_be_mapped_too() {
    let (apps, _) = listed("a1 b1");
    let controller = Controller::new(&apps).watches(&apps, |_, _| ["a".to_owned()]);
    let mut rig = Rig::idle(controller).after(["a1", "b1"]);
    put(&apps, "b2");
    assert_eq!(rig.runs(), ["b2", "a1"]);
}

#[test]
fn a_stores_filter_hides_updates_from_mappings_but_not_a_change_of_keys() {
    let (apps, clock) = listed("a1 b1");
    let pods = named("pods", "p1", &clock);
    let controller = Controller::new(&apps).watches(&pods, owner).filter_store(&pods, |_| ());
    let mut rig = Rig::idle(controller).after(["a1", "b1"]);
    put(&pods, "p2");
    assert_eq!(rig.runs(), NOTHING);
    put(&pods, "p10");
    assert_eq!(rig.runs(), ["a1", "b1"]);
}

#[test]
fn a_stores_filter_hides_updates_from_readers_but_not_a_change_of_index_values() {
    let (apps, clock) = listed("key1 index1 all1");
    let pods = named("pods", "p1", &clock);
    let index = pods.add_index(|pod: &Obj| [digits(pod)]);
    let controller = Controller::new(&apps).filter_store(&pods, |pod| pod.0.ends_with('5'));
    let mut rig = Rig::new(controller, async |cx| {
        match cx.key().as_str() {
            "key" => drop(cx.get(&pods, "p")?),
            "index" => drop(cx.indexed(&index, &1)?),
            _ => drop(cx.list(&pods)?),
        }
        DONE
    })
    .after(["key1", "index1", "all1"]);
    put(&pods, "p2");
    assert_eq!(rig.runs(), NOTHING);
    put(&pods, "p5");
    assert_eq!(rig.runs(), ["key1", "all1", "index1"]);
    put(&pods, "p15");
    assert_eq!(rig.runs(), ["index1"]);
}

#[test]
fn a_handle_triggers_one_key_or_all_even_before_the_start() {
    let (apps, _) = listed("a1 b1");
    let controller = Controller::new(&apps);
    controller.handle().trigger("x".to_owned());
    let mut rig = Rig::idle(controller).after(["absent x", "a1", "b1"]);
    rig.handle.trigger_all();
    rig.handle.trigger("b".to_owned());
    assert_eq!(rig.runs(), ["b1", "a1"]);
}

#[test]
fn workers_bound_the_runs_and_no_key_runs_twice_at_once() {
    let (apps, clock) = listed("a1");
    let mut rig = Rig::new(Controller::new(&apps).workers(2), async |cx| {
        cx.wait_cancelled_async(SECOND).await;
        DONE
    })
    .after(["a1"]);
    put(&apps, "a2 b1 c1");
    assert_eq!(rig.runs(), ["b1"]);
    assert_eq!(rig.runs_at(&clock, SECOND), ["c1", "a2"]);
}
