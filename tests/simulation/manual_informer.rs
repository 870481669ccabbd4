//! An informer that is stepped by hand lags exactly as told, and recovers from each fault.

use std::time::Duration;

use deltafifo::informer::InformerOptions;
use deltafifo::testing::{FakeSource, Fault, ManualClock, ManualInformer};
use deltafifo::{Phase, Store};

struct Rig {
    source: FakeSource<u8, u8>,
    store: Store<u8, u8>,
    clock: ManualClock,
    informer: ManualInformer<u8, u8>,
}

impl Rig {
    /// The source starts with 1, 2 and 3, which take two pages.
    fn new() -> Self {
        let (source, clock) = (FakeSource::new(), ManualClock::new());
        (1..=3).for_each(|key| source.update(key, key));
        let store = Store::keyed_by(|key: &u8| *key).clock(&clock).build();
        let options = InformerOptions::new().page_size(2);
        let informer = ManualInformer::new(store.clone(), source.clone(), options).unwrap();
        Self { source, store, clock, informer }
    }

    fn run_for(&mut self, seconds: u32) {
        for _ in 0..seconds {
            while self.informer.step() {}
            self.clock.advance(Duration::from_secs(1));
        }
    }
}

#[test]
fn a_list_holds_what_the_source_had_when_it_was_asked() {
    let Rig { source, store, mut informer, .. } = Rig::new();
    assert!(informer.step());
    source.delete_key(&1);
    assert!(informer.step());
    assert_eq!((store.has_synced(), informer.version()), (false, ""));
    assert!(informer.step());
    assert_eq!((store.keys(), informer.version()), (vec![1, 2, 3], "3"));
    while informer.step() {}
    assert_eq!((store.keys(), informer.version()), (vec![2, 3], "4"));

    assert!(source.activity().up_to_date);
    drop(informer);
    assert_eq!((source.activity().up_to_date, store.health().phase), (false, Phase::Stopped));
}

#[test]
fn a_quiet_watch_is_renewed_without_a_list() {
    let mut rig = Rig::new();
    rig.run_for(250);
    let activity = rig.source.activity();
    assert_eq!((activity.lists, activity.watches, rig.store.health().failures), (1, 3, 0));
}

#[test]
fn it_recovers_from_each_fault() {
    for (fault, lists) in [
        (Fault::DroppedWatch, 1),
        (Fault::ExpiredVersion, 2),
        (Fault::ListCutShort, 2),
        (Fault::DuplicateEvent, 1),
        (Fault::BadObject, 1),
        (Fault::Hang, 2),
        (Fault::Panic, 2),
        (Fault::Throttled, 2),
    ] {
        let mut rig = Rig::new();
        rig.source.inject(fault);
        rig.run_for(1);
        rig.source.update(1, 1);
        rig.run_for(70);
        let (activity, mut keys) = (rig.source.activity(), rig.store.keys());
        keys.sort_unstable();
        assert_eq!((keys, activity.faults, activity.lists), (vec![1, 2, 3], 1, lists), "{fault:?}");
    }
}
