//! Waiting until the store shows a write that was made at its source.

use std::sync::Arc;
use std::time::Duration;

use deltafifo::informer::{Informer, InformerOptions};
use deltafifo::testing::{FakeSource, Fault, ManualClock};
use deltafifo::{Phase, Reader, Store, WaitError};

use crate::support::*;

type Wait<'a> = Polled<'a, Result<(), WaitError>>;

fn version<'a, T: Send + Sync>(
    store: &'a Reader<String, T>,
    key: &str,
    version: &'a str,
) -> Wait<'a> {
    let key = key.to_owned();
    Polled::pending(async move { store.wait_for_version_async(&key, version, Duration::MAX).await })
}

fn deletion<'a>(store: &'a TestStore, key: &str, identity: &'a str) -> Wait<'a> {
    let key = key.to_owned();
    Polled::pending(
        async move { store.wait_for_deletion_async(&key, identity, Duration::MAX).await },
    )
}

/// A store of names without versions of their own, so that only its source's can end a wait.
struct Watched {
    store: Store<String, String>,
    source: Arc<FakeSource<String, String>>,
    clock: ManualClock,
    _informer: Informer,
}

impl Watched {
    /// The source is at version 1.
    fn new(options: InformerOptions) -> Self {
        let (clock, source) = (ManualClock::new(), Arc::new(FakeSource::new()));
        let store = Store::keyed_by(String::clone).clock(&clock).build();
        source.update("first".to_owned(), "first".to_owned());
        let options = options.write_patience(SECOND);
        let _informer = Informer::spawn_with(store.clone(), source.clone(), options).unwrap();
        until("it watches", || store.health().phase == Phase::Watching);
        Self { store, source, clock, _informer }
    }

    /// Moves the source and the store on by one version.
    fn write(&self, name: &str) {
        self.source.update(name.to_owned(), name.to_owned());
        until("the store has it", || self.store.get(name).is_some());
    }

    fn has_reached(&self, version: &str) -> bool {
        self.store.wait_for_version(&"hidden".to_owned(), version, Duration::ZERO).is_ok()
    }

    /// Lets a wait's patience run out.
    fn outlast(&self, wait: &mut Wait<'_>) {
        self.clock.advance(SECOND);
        assert!(wait.is_woken() && wait.poll().is_pending());
    }
}

fn ends(wait: Wait<'_>) -> Result<(), WaitError> {
    until("the wait is woken", || wait.is_woken());
    wait.result()
}

#[test]
fn a_version_wait_ends_when_its_key_has_that_version_even_briefly() {
    let store = store();
    let wait = version(&store, "a", "2");
    put(&store, "a1 b2");
    assert!(!wait.is_woken());
    put(&store, "a2 a3");
    assert_eq!(wait.result(), Ok(()));
    assert_eq!(store.wait_for_version(&"a".into(), "3", Duration::ZERO), Ok(()));
}

#[test]
fn a_deletion_wait_ends_when_the_identity_is_deleted_or_replaced() {
    let store = store();
    list(&store, "a1 b1");
    let (a, b) = (deletion(&store, "a", "a"), deletion(&store, "b", "b"));
    put(&store, "a2 b2");
    assert!(!a.is_woken() && !b.is_woken());
    store.delete_key("a").unwrap();
    put(&store, "b'3");
    assert_eq!([a.result(), b.result()], [Ok(()); 2]);
    assert_eq!(store.wait_for_deletion(&"b".into(), "b", Duration::ZERO), Ok(()));
}

#[test]
fn only_a_complete_list_that_began_after_the_call_ends_a_wait() {
    let store = store();
    let earlier = store.relist();
    let waits = [version(&store, "a", "2"), deletion(&store, "a", "a")];
    drop(earlier.commit().unwrap());
    drop(store.relist());
    assert!(!waits.iter().any(Polled::is_woken));
    list(&store, "a1");
    assert_eq!(waits.map(Polled::result), [Ok(()); 2]);
}

#[test]
fn a_wait_ends_with_the_store_and_writes_nothing_into_it() {
    let store = store();
    let wait = version(&store, "a", "1");
    store.close();
    assert_eq!((wait.result(), store.len()), (Err(WaitError::Closed), 0));
}

#[test]
fn an_ordered_source_ends_the_wait_by_passing_the_version_on_any_key() {
    let watched = Watched::new(InformerOptions::new().ordered_versions());
    let wait = version(&watched.store, "hidden", "10");
    (2..10).for_each(|version| watched.write(&version.to_string()));
    assert!(!wait.is_woken(), "9 is less than 10, though not as text");
    watched.write("10");
    assert_eq!((ends(wait), watched.source.activity().lists), (Ok(()), 1));
    assert_eq!(
        ["9", "11", "0", "07", ""].map(|it| watched.has_reached(it)),
        [true, false, false, false, false]
    );
}

#[test]
fn an_unordered_source_proves_no_earlier_version_and_is_asked_for_one_list() {
    let watched = Watched::new(InformerOptions::new());
    watched.write("second");
    let mut waits = [(); 3].map(|()| version(&watched.store, "hidden", "1"));
    watched.clock.advance(SECOND);
    assert!(waits[0].poll().is_pending());
    assert_eq!((waits.map(ends), watched.source.activity().lists), ([Ok(()); 3], 2));
}

#[test]
fn a_watch_that_is_moving_gets_more_time_before_a_list_is_asked_for() {
    let watched = Watched::new(InformerOptions::new().ordered_versions());
    let mut wait = version(&watched.store, "hidden", "99");
    watched.write("second");
    watched.outlast(&mut wait);
    watched.write("third");
    watched.outlast(&mut wait);
    assert_eq!(watched.source.activity().lists, 1);
    watched.outlast(&mut wait);
    assert_eq!((ends(wait), watched.source.activity().lists), (Ok(()), 2));
}

#[test]
fn a_source_that_is_cut_off_vouches_for_no_version() {
    let watched = Watched::new(InformerOptions::new().ordered_versions());
    assert!(watched.has_reached("1"));
    watched.source.inject(Fault::DroppedWatch);
    until("it fails", || watched.store.health().phase == Phase::BackingOff);
    assert!(!watched.has_reached("1"));
}

#[test]
fn a_watch_that_keeps_moving_but_never_reaches_the_version_is_followed_by_a_list() {
    let watched = Watched::new(InformerOptions::new().ordered_versions());
    let mut wait = version(&watched.store, "hidden", "1000000");
    for round in 0..12 {
        assert_eq!(watched.source.activity().lists, 1);
        watched.write(&round.to_string());
        watched.outlast(&mut wait);
    }
    assert_eq!(ends(wait), Ok(()));
}
