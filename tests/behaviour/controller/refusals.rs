//! A handler is not told that an object is absent, or given its old state, when the store refused it.

use super::*;

fn refuse(store: &TestStore, object: &str) {
    assert!(store.update(obj(object)).is_err());
}

#[test]
fn a_child_that_the_store_refuses_is_created_once() {
    let (apps, clock) = listed("a1");
    let (pods, created) = (named("pods", "", &clock), Cell::new(0));
    let by_owner = pods.add_index(|_| ["a"]);
    let mut rig = Rig::new(Controller::new(&apps), async |cx| {
        if cx.indexed(&by_owner, "a")?.is_empty() {
            created.set(created.get() + 1);
            let write = cx.begin_write(&pods);
            refuse(&pods, "p7!transform");
            write.committed(&"p".to_owned(), "7");
        }
        DONE
    })
    .after(["a1"]);
    assert_eq!(rig.explain("a").state, KeyState::WaitingForStore);
    assert!(
        rig.wait_of("a").contains(r#"refused "p": the transform failed"#),
        "{}",
        rig.wait_of("a")
    );

    put(&apps, "a2");
    clock.advance(DAY);
    assert_eq!(
        (rig.runs(), rig.explain("a").state),
        (vec!["a2".into()], KeyState::WaitingForStore)
    );
    put(&pods, "p8");
    assert_eq!((rig.runs().len(), rig.explain("a").state), (1, KeyState::Idle));
    assert_eq!(created.get(), 1);
}

#[test]
fn a_refused_child_does_not_rerun_a_writer_that_reads_nothing() {
    let (apps, clock) = listed("a1");
    let pods = named("pods", "", &clock);
    let mut rig = Rig::new(Controller::new(&apps), async |cx| {
        cx.begin_write(&pods).committed(&"p".to_owned(), "7");
        DONE
    })
    .after(["a1"]);
    refuse(&pods, "p7!transform");
    assert_eq!((rig.runs(), rig.explain("a").state), (vec![], KeyState::WaitingForStore));
    list(&pods, "");
    assert_eq!(rig.runs(), ["a1"]);
}

#[test]
fn an_object_whose_new_state_is_refused_does_not_run_on_its_old_one() {
    let (apps, _) = listed("a1 b1");
    let mut rig = Rig::idle(Controller::new(&apps)).after(["a1", "b1"]);
    refuse(&apps, "a2!transform");
    rig.handle.trigger_all();
    assert_eq!(rig.runs(), ["b1"]);
    assert_eq!(
        rig.wait_of("a"),
        r#"has waited 0s: cannot read it in apps: the store refused "a": the transform failed: transform said no"#
    );
    assert_eq!(apps.health().refused, 1);
    assert!(apps.delete_key("a").unwrap());
    assert_eq!(rig.runs(), ["tombstone a1"]);
    rig.assert_forgotten("a");
}

#[test]
fn an_object_that_was_refused_before_the_start_is_explained_and_runs_once_it_is_mended() {
    let (apps, _) = listed("a1!transform");
    let mut rig = Rig::idle(Controller::new(&apps)).after([]);
    assert_eq!(rig.explain("a").state, KeyState::WaitingForStore);
    put(&apps, "a2");
    assert_eq!(rig.runs(), ["a2"]);
}

#[test]
fn a_refusal_holds_up_the_readers_of_that_object_and_of_all_objects_but_no_other() {
    let (apps, clock) = listed("c1 d1 list1");
    let configs = named("configs", "c1 d1", &clock);
    let mut rig = Rig::new(Controller::new(&apps), async |cx| {
        match cx.key().as_str() {
            "list" => _ = cx.list(&configs)?,
            key => _ = cx.get(&configs, key)?,
        }
        DONE
    })
    .after(["c1", "d1", "list1"]);
    refuse(&configs, "c2!transform");
    rig.handle.trigger_all();
    rig.runs();
    let states = |rig: &Rig<'_>| ["c", "d", "list"].map(|key| rig.explain(key).state);
    assert_eq!(
        states(&rig),
        [KeyState::WaitingForStore, KeyState::Idle, KeyState::WaitingForStore]
    );
    put(&configs, "c3");
    assert_eq!((rig.runs().len(), states(&rig)), (2, [KeyState::Idle; 3]));
}

#[test]
fn an_object_without_a_key_makes_absence_unknown_until_the_next_list() {
    let (apps, clock) = listed("a1");
    let configs = named("configs", "c1!key", &clock);
    let mut rig =
        Rig::new(Controller::new(&apps), async |cx| cx.list(&configs).map(|_| DONE)?).after(["a1"]);
    assert_eq!(rig.explain("a").state, KeyState::WaitingForStore);
    list(&configs, "");
    assert_eq!((rig.runs().len(), rig.explain("a").state), (1, KeyState::Idle));
}

#[test]
fn an_object_that_a_late_index_cannot_place_makes_that_index_unknown() {
    let (apps, clock) = listed("a1");
    let pods = named("pods", "p1?late", &clock);
    let index = pods.add_index(|pod| pod.check("late").map(|()| pod.key()));
    let mut rig =
        Rig::new(Controller::new(&apps), async |cx| cx.indexed(&index, "q").map(|_| DONE)?)
            .after(["a1"]);
    assert!(rig.wait_of("a").contains("late blew up"), "{}", rig.wait_of("a"));
    put(&pods, "p2");
    assert_eq!((rig.runs().len(), rig.explain("a").state), (1, KeyState::Idle));
}

#[test]
fn a_key_that_waits_for_a_refused_object_runs_when_that_partition_is_removed() {
    let (apps, clock) = listed("a1");
    let pods = split("pods", &clock);
    list(&pods.add("p"), "p1!transform");
    list(&pods.add("q"), "");
    let mut rig =
        Rig::new(Controller::new(&apps), async |cx| cx.list(&pods).map(|_| DONE)?).after(["a1"]);
    assert_eq!(rig.explain("a").state, KeyState::WaitingForStore);
    pods.remove("p");
    assert_eq!((rig.runs(), rig.explain("a").state), (vec!["a1".to_owned()], KeyState::Idle));
}

#[test]
fn health_names_the_oldest_refusal_of_each_partition() {
    let pods = split("pods", &deltafifo::testing::ManualClock::new());
    list(&pods.add("p"), "pa1!transform pb1!transform");
    list(&pods.add("q"), "");
    let healths = pods.partitions().into_iter().map(|part| part.health).chain([pods.health()]);
    let found =
        healths.map(|health| (health.refused, health.refusal.map(|why| why.contains("pa"))));
    assert_eq!(Vec::from_iter(found), [(2, Some(true)), (0, None), (2, Some(true))]);
}
