//! A small notation for objects and deltas, and ways to wait that cannot hang a test.
//!
//! `a1` is key `a` at version 1, and `a'1` is another object under that key. A suffix makes one of
//! the store's functions return an error (`a1!key`) or panic (`a1?index`).

use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use deltafifo::testing::ManualClock;
use deltafifo::{
    Changes, Delivery, Delta, DeltaFifo, Mode, Ordered, Store, StoreBuilder, Sweep, Token,
};

/// Long enough that only a hang reaches it.
pub const PATIENCE: Duration = Duration::from_secs(60);
pub const SECOND: Duration = Duration::from_secs(1);
pub const NOTHING: [&str; 0] = [];

/// Deliberately not `Clone`.
#[derive(Debug, PartialEq, Eq)]
pub struct Obj(pub String);

pub type TestStore = Store<String, Obj>;

pub fn obj(text: &str) -> Obj {
    Obj(text.to_owned())
}

impl Obj {
    fn stem(&self) -> &str {
        self.0.split(['!', '?']).next().unwrap()
    }

    pub fn identity(&self) -> &str {
        self.stem().trim_end_matches(|c: char| c.is_ascii_digit())
    }

    pub fn key(&self) -> String {
        self.identity().trim_end_matches('\'').to_owned()
    }

    pub fn version(&self) -> &str {
        &self.stem()[self.identity().len()..]
    }

    pub fn check(&self, function: &str) -> Result<(), String> {
        if self.0.ends_with(&format!("?{function}")) {
            quiet_panic(format!("{function} blew up"));
        }
        if self.0.ends_with(&format!("!{function}")) {
            Err(format!("{function} said no"))
        } else {
            Ok(())
        }
    }
}

/// Panics without filling the test's output.
pub fn quiet_panic(message: impl Into<String>) -> ! {
    std::panic::resume_unwind(Box::new(message.into()))
}

pub fn builder() -> StoreBuilder<String, Obj> {
    let mut builder = Store::builder(|o: &Obj| o.check("key").map(|()| o.key()))
        .identity(|o| o.check("identity").ok().map(|()| Token::from(o.identity())))
        .version(|o| o.check("version").ok().map(|()| Token::from(o.version())))
        .try_transform(|o| o.check("transform"));
    builder.try_index(|o| o.check("index").map(|()| [o.key()]));
    builder
}

pub fn store() -> TestStore {
    builder().build()
}

pub fn timed_store() -> (TestStore, ManualClock) {
    let clock = ManualClock::new();
    (builder().clock(&clock).build(), clock)
}

pub fn put(store: &TestStore, objects: &str) {
    for text in objects.split_whitespace() {
        store.update(obj(text)).unwrap();
    }
}

pub fn list(store: &TestStore, objects: &str) -> Sweep {
    store.replace(objects.split_whitespace().map(obj)).unwrap().sweep
}

pub fn contents(store: &TestStore) -> Vec<String> {
    store.list().iter().map(|o| o.0.clone()).collect()
}

pub fn show(changes: &Changes<String, Obj>) -> Vec<String> {
    let show = |delta: &Delta<Obj>| match delta {
        Delta::Added(o) => format!("add {}", o.0),
        Delta::Updated { old, new } => format!("update {} {}", old.0, new.0),
        Delta::Deleted(gone) if gone.is_tombstone() => format!("tombstone {}", gone.last_known().0),
        Delta::Deleted(gone) => format!("delete {}", gone.last_known().0),
        Delta::Sync(o) => format!("sync {}", o.0),
    };
    changes.iter().map(show).collect()
}

/// A queue in any mode.
pub trait Queue {
    fn next(&self) -> Vec<String>;
    fn popped(&self) -> Vec<String>;
    fn synced(&self) -> bool;
}

impl<M: Delivery> Queue for DeltaFifo<String, Obj, M> {
    fn next(&self) -> Vec<String> {
        show(&self.try_pop().unwrap())
    }

    fn popped(&self) -> Vec<String> {
        self.try_iter().flat_map(|changes| show(&changes)).collect()
    }

    fn synced(&self) -> bool {
        self.has_synced()
    }
}

/// In the modes that keep every delta.
pub fn with_history(test: impl Fn(&TestStore, &dyn Queue)) {
    run_in(Mode::History, &test);
    run_in(Mode::BoundedHistory(100), &test);
    run_in(Ordered, &test);
}

pub fn in_every_mode(test: impl Fn(&TestStore, &dyn Queue)) {
    with_history(&test);
    run_in(Mode::BoundedHistory(0), &test);
    run_in(Mode::Coalesce, &test);
}

fn run_in(mode: impl Delivery + std::fmt::Debug, test: &impl Fn(&TestStore, &dyn Queue)) {
    println!("in {mode:?}");
    let store = store();
    test(&store, &store.subscribe(mode));
}

/// Applies deltas to a consumer's own map, and fails on an impossible step.
pub fn apply<K: Ord + Clone, T: PartialEq + std::fmt::Debug>(
    map: &mut BTreeMap<K, Arc<T>>,
    changes: &Changes<K, T>,
) {
    let key = changes.key();
    for delta in changes {
        match delta {
            Delta::Added(new) => assert_eq!(map.insert(key.clone(), new.clone()), None),
            Delta::Updated { old, new } => {
                assert_eq!(map.insert(key.clone(), new.clone()).as_ref(), Some(old))
            }
            Delta::Deleted(_) => assert!(map.remove(key).is_some(), "{delta:?} of what it lacks"),
            Delta::Sync(same) => assert_eq!(map.get(key), Some(same)),
        }
    }
}

#[track_caller]
pub fn until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::yield_now();
    }
}

/// A future that is polled by hand, and counts its wake-ups.
pub struct Polled<'a, R> {
    future: Pin<Box<dyn Future<Output = R> + Send + 'a>>,
    wakes: Arc<Wakes>,
}

struct Wakes(AtomicUsize);

impl Wake for Wakes {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, Ordering::SeqCst);
    }
}

impl<'a, R> Polled<'a, R> {
    /// Polls it once, and checks that it has to wait.
    #[track_caller]
    pub fn pending(future: impl Future<Output = R> + Send + 'a) -> Self {
        let mut polled = Self { future: Box::pin(future), wakes: Arc::new(Wakes(0.into())) };
        assert!(polled.poll().is_pending());
        polled
    }

    pub fn poll(&mut self) -> Poll<R> {
        self.wakes.0.store(0, Ordering::SeqCst);
        self.future.as_mut().poll(&mut Context::from_waker(&Waker::from(self.wakes.clone())))
    }

    pub fn is_woken(&self) -> bool {
        self.wakes.0.load(Ordering::SeqCst) > 0
    }

    /// Checks that it was woken and is done.
    #[track_caller]
    pub fn result(mut self) -> R {
        assert!(self.is_woken(), "it was not woken");
        let Poll::Ready(result) = self.poll() else { panic!("it still waits") };
        result
    }
}
