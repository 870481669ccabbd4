//! The fake source does what each of its faults says, and operations play as they are named.

use std::time::Duration;

use deltafifo::informer::{Informer, InformerOptions};
use deltafifo::testing::{FakeSource, Fault, ManualClock, Op, Player};
use deltafifo::{Deleted, Delta, Mode, Phase, Store};

use crate::support::*;

struct Rig {
    source: FakeSource<u8, u8>,
    store: Store<u8, u8>,
    clock: ManualClock,
    _informer: Informer,
}

/// The tens of an object are its key. The source starts with 10, 20 and 30.
fn rig(fault: Option<Fault>) -> Rig {
    rig_on(FakeSource::new(), fault)
}

fn rig_on(source: FakeSource<u8, u8>, fault: Option<Fault>) -> Rig {
    let clock = ManualClock::new();
    (1..=3).for_each(|key| source.update(key, key * 10));
    fault.into_iter().for_each(|fault| source.inject(fault));
    let store = Store::keyed_by(|n: &u8| n / 10).version(|n| *n).clock(&clock).build();
    let _informer =
        Informer::spawn_with(store.clone(), source.clone(), InformerOptions::new().page_size(2))
            .unwrap();
    Rig { source, store, clock, _informer }
}

impl Rig {
    fn recover(&self) -> String {
        until("it backs off", || self.store.health().phase == Phase::BackingOff);
        let error = self.store.health().last_error.unwrap();
        self.clock.advance(self.clock.wait_for_sleeper(PATIENCE).unwrap());
        until("it watches", || self.store.health().phase == Phase::Watching);
        error
    }
}

#[test]
fn faults_that_fail_a_call_strike_once() {
    for (fault, error, lists) in [
        (Fault::DroppedWatch, "the watch was dropped", 1),
        (Fault::ExpiredVersion, "version 3 has expired", 2),
        (Fault::ListCutShort, "the list was cut short", 2),
        (Fault::Panic, "the source panicked: an injected fault", 2),
        (Fault::Throttled, "the source is busy", 2),
    ] {
        let rig = rig(Some(fault));
        assert_eq!(rig.recover(), error);
        let activity = rig.source.activity();
        assert_eq!((activity.lists, activity.faults, rig.store.keys()), (lists, 1, vec![1, 2, 3]));
    }
}

#[test]
fn a_streaming_source_lists_through_its_watch_unless_a_fault_forces_pages() {
    for (fault, calls) in
        [(None, 1), (Some(Fault::StreamRefused), 2), (Some(Fault::ListCutShort), 2)]
    {
        let rig = rig_on(FakeSource::new().streaming_lists(), fault);
        if fault == Some(Fault::ListCutShort) {
            assert_eq!(rig.recover(), "the list was cut short");
        }
        until("it watches", || rig.store.health().phase == Phase::Watching);
        rig.source.update(4, 40);
        until("the change has come", || rig.store.keys() == [1, 2, 3, 4]);
        let activity = rig.source.activity();
        assert_eq!((activity.lists, activity.watches), (calls, calls));
    }
}

#[test]
fn a_call_hangs_until_the_source_is_healed() {
    let rig = rig(Some(Fault::Hang));
    until("it hangs", || rig.source.activity().hanging == 1);
    rig.source.heal();
    assert_eq!((rig.recover(), rig.source.activity().hanging), ("the call hung".into(), 0));
}

#[test]
fn a_duplicate_event_is_written_twice() {
    let rig = rig(Some(Fault::DuplicateEvent));
    rig.store.wait_synced(Duration::MAX).unwrap();
    rig.source.update(1, 11);
    assert!(rig.source.delete_key(&2) && !rig.source.delete_key(&2));
    until("the delete has come", || rig.store.len() == 2);
    assert_eq!(rig.store.stats().writes, 3 + 2 + 1);
}

#[test]
fn a_bad_object_is_sent_whole_once_the_source_is_healed() {
    let rig = rig(Some(Fault::BadObject));
    rig.store.wait_synced(Duration::MAX).unwrap();
    assert_eq!((rig.store.keys(), rig.store.refusals()[0].key), (vec![2, 3], Some(1)));
    rig.source.heal();
    until("it is whole", || rig.store.len() == 3);
}

#[test]
fn an_outage_with_compaction_ends_in_a_tombstone() {
    let rig = rig(None);
    until("it is up to date", || rig.source.activity().up_to_date);
    let fifo = rig.store.subscribe(Mode::Coalesce);
    assert_eq!(fifo.try_iter().count(), 3);
    rig.source.disconnect();
    until("the watch has broken", || !rig.source.activity().up_to_date);
    rig.source.delete_key(&2);
    rig.source.compact();
    rig.source.heal();
    until("it has relisted", || {
        if rig.store.health().phase == Phase::BackingOff {
            rig.clock.advance(SECOND);
        }
        rig.store.len() == 2
    });
    assert_eq!(fifo.pop().unwrap()[..], [Delta::Deleted(Deleted::tombstone(20.into()))]);
}

#[test]
fn a_quiet_watch_ends_on_time_and_is_renewed() {
    let rig = rig(None);
    until("it watches", || rig.store.health().phase == Phase::Watching);
    rig.clock.advance(120 * SECOND);
    until("it is renewed", || rig.source.activity().watches == 2);
    assert_eq!((rig.store.health().failures, rig.clock.elapsed()), (0, 120 * SECOND));
}

#[test]
fn operations_do_what_they_are_named_for() {
    let store = store();
    let (fifo, mut player) = (store.subscribe(deltafifo::Ordered), Player::new(store.clone()));
    for (op, accepted, deltas) in [
        (Op::Replace(vec![obj("a1"), obj("b1")]), true, &["add a1", "add b1"][..]),
        (Op::Push(obj("c1")), false, &[]),
        (Op::Update(obj("a2!key")), false, &[]),
        (Op::Delete(obj("a2")), true, &["delete a2"]),
        (Op::Resync, true, &["sync b1"]),
        (Op::BeginRelist, true, &[]),
        (Op::AbandonRelist, true, &[]),
        (Op::Commit, false, &[]),
        (Op::BeginRelist, true, &[]),
        (Op::Push(obj("c1")), true, &["add c1"]),
        (Op::Commit, true, &["tombstone b1"]),
        (Op::DeleteKey("c".into()), true, &["tombstone c1"]),
        (Op::Refuse(Some("d".into())), true, &[]),
    ] {
        assert_eq!(player.play(op), accepted);
        assert_eq!(fifo.popped(), deltas);
    }
    assert_eq!(store.refusals()[0].key.as_deref(), Some("d"));
}
