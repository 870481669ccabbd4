//! Deletions reach the handler with the last known object, and nothing is kept afterwards.

use std::sync::Arc;

use super::*;

#[test]
fn a_deletion_brings_the_final_state_or_a_tombstone() {
    let (apps, _) = listed("a1 b1");
    let mut rig = Rig::idle(Controller::new(&apps)).after(["a1", "b1"]);
    delete(&apps, "a2");
    list(&apps, "");
    assert_eq!(rig.runs(), ["deleted a2", "tombstone b1"]);
}

#[test]
fn a_clean_up_is_retried_until_it_succeeds_and_only_then_does_the_successor_run() {
    let (apps, clock) = listed("a1");
    let mut rig = Rig::new(Controller::new(&apps).queue(|queue| queue.jitter(0.0)), async |cx| {
        if cx.deleted().is_some() && cx.attempt() < 3 { Err("not yet".into()) } else { DONE }
    })
    .after(["a1"]);
    delete(&apps, "a2");
    assert_eq!(rig.runs(), ["deleted a2"]);
    put(&apps, "a'1");
    assert_eq!(rig.runs_at(&clock, 5 * MILLI), ["deleted a2"]);
    assert_eq!(rig.runs_at(&clock, 10 * MILLI), ["deleted a2", "a'1"]);
}

#[test]
fn each_object_that_had_a_name_is_cleaned_up_in_turn() {
    let (apps, _) = listed("a1");
    let mut rig = Rig::idle(Controller::new(&apps)).after(["a1"]);
    put(&apps, "a'1");
    delete(&apps, "a'2");
    put(&apps, "a''1");
    assert_eq!(rig.runs(), ["tombstone a1", "deleted a'2", "a''1"]);
}

#[test]
fn a_deletion_during_a_run_is_cleaned_up_after_it() {
    let (apps, _) = listed("a1");
    Rig::new(Controller::new(&apps), async |cx| {
        apps.delete_key(cx.key())?;
        DONE
    })
    .after(["a1", "tombstone a1"]);
}

#[test]
fn a_clean_up_that_fails_for_good_is_parked_with_its_object() {
    let (apps, clock) = listed("a1");
    let secrets = named("secrets", "", &clock);
    let mut rig = Rig::new(Controller::new(&apps), async |cx| {
        let is_stuck = cx.deleted().is_some() && cx.get(&secrets, "s")?.is_none();
        if is_stuck { Err(Failure::permanent("it needs the secret")) } else { DONE }
    })
    .after(["a1"]);
    delete(&apps, "a2");
    assert_eq!(rig.runs(), ["deleted a2"]);
    clock.advance(DAY);
    put(&secrets, "s1");
    assert_eq!(rig.runs(), ["deleted a2"]);
    rig.assert_forgotten("a");
}

#[test]
fn a_clean_up_that_fails_for_good_does_not_hold_up_a_successor() {
    let (apps, clock) = listed("a1");
    let mut rig = Rig::new(Controller::new(&apps), async |cx| {
        cx.deleted().map_or(DONE, |_| Err(Failure::permanent("never")))
    })
    .after(["a1"]);
    put(&apps, "a'1");
    assert_eq!(rig.runs(), ["tombstone a1"]);
    assert_eq!(rig.runs_at(&clock, SECOND), ["a'1"]);
}

#[test]
fn an_object_that_keeps_leaving_and_coming_back_is_not_cleaned_up_or_piled_up() {
    let (apps, _) = listed("a1");
    let mut rig = Rig::idle(Controller::new(&apps)).after(["a1"]);
    let mut states = Vec::new();
    for _ in 0..100 {
        states.push(Arc::downgrade(&apps.get("a").unwrap()));
        apps.delete_key("a").unwrap();
        put(&apps, "a1");
    }
    assert_eq!(states.iter().filter(|state| state.strong_count() > 0).count(), 2);
    assert_eq!(rig.runs(), ["a1"]);
}

#[test]
fn known_keys_run_once_the_store_knows_about_them() {
    let (apps, _) = timed_store();
    let controller = Controller::new(&apps).known_keys(["gone", "a", "bad"].map(str::to_owned));
    let mut rig = Rig::idle(controller).after([]);
    list(&apps, "a1 b1 bad1!transform");
    assert_eq!(rig.runs(), ["absent gone", "a1", "b1"]);
    put(&apps, "bad2");
    assert_eq!(rig.runs(), ["bad2"]);
}

#[test]
fn nothing_is_kept_of_a_key_after_its_clean_up() {
    let (apps, clock) = listed("a1");
    let configs = named("configs", "c1", &clock);
    let mut rig = Rig::new(Controller::new(&apps), async |cx| {
        cx.get(&configs, "c")?;
        cx.object().map_or(DONE, |_| Ok(Action::RequeueAfter(SECOND)))
    })
    .after(["a1"]);
    let object = Arc::downgrade(&apps.get("a").unwrap());
    apps.delete_key("a").unwrap();
    assert_eq!(rig.runs(), ["tombstone a1"]);
    rig.assert_forgotten("a");
    put(&configs, "c2");
    clock.advance(DAY);
    assert_eq!((rig.runs(), rig.handle.hottest(9), object.strong_count()), (vec![], vec![], 0));
}

#[test]
fn a_paused_controller_forgets_the_deletions_that_are_older_than_its_limit() {
    let (apps, clock) = listed("a1 b1 c1 d1");
    let controller = Controller::new(&apps).deletion_ttl_while_paused(10 * SECOND);
    let mut rig = Rig::idle(controller).after(["a1", "b1", "c1", "d1"]);
    let oldest = Arc::downgrade(&apps.get("a").unwrap());
    rig.handle.pause();
    apps.delete_key("a").unwrap();
    put(&apps, "b'1");
    clock.advance(SECOND);
    delete(&apps, "c2");
    clock.advance(9 * SECOND);
    delete(&apps, "d2");
    assert_eq!(oldest.strong_count(), 0);
    rig.assert_forgotten("a");
    rig.handle.resume();
    assert_eq!(rig.runs(), ["b'1", "deleted c2", "deleted d2"]);
}

#[test]
fn the_limit_on_deletions_spares_a_controller_that_is_not_paused_and_a_clean_up_under_way() {
    let ((apps, _), hangs) = (listed("a1 b1"), Cell::new(true));
    let controller = Controller::new(&apps).deletion_ttl_while_paused(Duration::ZERO);
    let mut rig = Rig::new(controller, async |cx| {
        if cx.deleted().is_some() && hangs.replace(false) { pending().await } else { DONE }
    })
    .after(["a1", "b1"]);
    delete(&apps, "a2");
    assert_eq!(rig.runs(), ["deleted a2"]);
    rig.handle.pause();
    delete(&apps, "b2");
    rig.handle.cancel_running();
    rig.handle.resume();
    assert!(rig.runs().contains(&"deleted a2".to_owned()));
}

#[test]
fn after_a_pause_no_clean_up_runs_under_a_successor_that_another_leader_may_have_handled() {
    let (apps, _) = listed("a1 b1");
    let mut rig = Rig::idle(Controller::new(&apps)).after(["a1", "b1"]);
    rig.handle.pause();
    put(&apps, "a'1");
    delete(&apps, "b2");
    rig.handle.resume();
    assert_eq!(rig.runs(), ["a'1", "deleted b2"]);
}
