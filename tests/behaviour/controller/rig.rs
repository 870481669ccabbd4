//! A controller that runs only when the test says so, and a source that lists only then.

use std::fmt::Debug;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Poll, Wake, Waker};

use crossbeam_channel::{Receiver, Sender, unbounded};
use deltafifo::informer::*;
use deltafifo::testing::ManualClock;
use deltafifo::{Key, Partitions, Phase};

use super::*;

pub const MILLI: Duration = Duration::from_millis(1);
pub const DAY: Duration = Duration::from_secs(24 * 60 * 60);
pub const DONE: Result<Action, Failure> = Ok(Action::Done);

pub type Cx = Context<String, Obj>;

/// How an object appears in the list of runs.
pub trait Shown: Send + Sync + 'static {
    fn shown(&self) -> String;
}

impl Shown for Obj {
    fn shown(&self) -> String {
        self.0.clone()
    }
}

/// A store that has had its first list, and its clock.
pub fn listed(objects: &str) -> (TestStore, ManualClock) {
    let clock = ManualClock::new();
    (named("apps", objects, &clock), clock)
}

pub fn named(name: &str, objects: &str, clock: &ManualClock) -> TestStore {
    let store = unlisted(name, clock);
    list(&store, objects);
    store
}

pub fn unlisted(name: &str, clock: &ManualClock) -> TestStore {
    builder().name(name).clock(clock).build()
}

/// The first letter of a key is its namespace.
pub fn split(name: &str, clock: &ManualClock) -> Partitions<String, Obj> {
    builder().name(name).clock(clock).build_partitioned(|key| &key[..1])
}

pub fn delete(store: &TestStore, object: &str) {
    assert!(store.delete(obj(object)).unwrap());
}

pub fn describe_run<K: Key + ToString, T: Shown>(cx: &Context<K, T>) -> String {
    match (cx.object(), cx.deleted()) {
        (Some(object), _) => object.shown(),
        (_, Some(gone)) if gone.is_tombstone() => {
            format!("tombstone {}", gone.last_known().shown())
        }
        (_, Some(gone)) => format!("deleted {}", gone.last_known().shown()),
        (None, None) => format!("absent {}", cx.key().to_string()),
    }
}

struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, SeqCst);
    }
}

/// It polls the controller only after a wake-up, so a lost one shows as a missing run.
pub struct Rig<'a, K: Key = String> {
    pub handle: Handle<K>,
    /// What `run_async` returned.
    pub result: Option<Result<(), Error>>,
    future: Pin<Box<dyn Future<Output = Result<(), Error>> + 'a>>,
    woken: Arc<Woken>,
    runs: Rc<RefCell<Vec<String>>>,
}

impl<'a, K: Key + ToString> Rig<'a, K> {
    /// The controller starts at the first call of `runs`.
    pub fn new<T: Shown>(
        controller: Controller<K, T>,
        handler: impl AsyncFn(&Context<K, T>) -> Result<Action, Failure> + 'a,
    ) -> Self {
        let (handle, runs) = (controller.handle(), Rc::<RefCell<Vec<String>>>::default());
        let log = Rc::clone(&runs);
        let future = Box::pin(controller.run_async(async move |_, cx| {
            log.borrow_mut().push(describe_run(&cx));
            handler(&cx).await
        }));
        Self { handle, result: None, future, woken: Arc::new(Woken(true.into())), runs }
    }

    /// With a handler that does nothing.
    pub fn idle<T: Shown>(controller: Controller<K, T>) -> Self {
        Self::new(controller, async |_| DONE)
    }

    /// Starts it, and checks its first runs.
    #[track_caller]
    pub fn after<const N: usize>(mut self, runs: [&str; N]) -> Self {
        assert_eq!(self.runs(), runs);
        self
    }

    /// Lets it do all that it can, and returns the runs that began since the last call.
    pub fn runs(&mut self) -> Vec<String> {
        let waker = Waker::from(Arc::clone(&self.woken));
        while self.result.is_none() && self.woken.0.swap(false, SeqCst) {
            assert!(self.runs.borrow().len() < 100_000, "it never comes to rest");
            let task = &mut std::task::Context::from_waker(&waker);
            if let Poll::Ready(result) = self.future.as_mut().poll(task) {
                self.result = Some(result);
            }
        }
        self.runs.take()
    }

    /// The next runs, for a test in which another thread causes them.
    #[track_caller]
    pub fn next_runs(&mut self) -> Vec<String> {
        let mut runs = Vec::new();
        until("something runs", || {
            runs = self.runs();
            !runs.is_empty()
        });
        runs
    }

    /// Checks that nothing runs until exactly `span` has passed, and returns what runs then.
    #[track_caller]
    pub fn runs_at(&mut self, clock: &ManualClock, span: Duration) -> Vec<String> {
        clock.advance(span - MILLI);
        assert_eq!(self.runs(), NOTHING, "it is too early");
        clock.advance(MILLI);
        self.runs()
    }
}

impl Rig<'_> {
    pub fn explain(&self, key: &str) -> KeyReport {
        self.handle.explain(&key.to_owned())
    }

    pub fn dependencies(&self, key: &str) -> Vec<String> {
        self.explain(key).dependencies.iter().map(ToString::to_string).collect()
    }

    /// What the key is waiting for, in words.
    #[track_caller]
    pub fn wait_of(&self, key: &str) -> String {
        self.explain(key).waiting.expect("it is not waiting").to_string()
    }

    #[track_caller]
    pub fn assert_forgotten(&self, key: &str) {
        let KeyReport { state, reason, dependencies, .. } = self.explain(key);
        assert_eq!((state, reason, dependencies), (KeyState::Idle, None, vec![]));
    }
}

/// Stops a controller that the test is polling, and returns the report after `span` has passed.
pub fn stop<K: Key + ToString + Debug>(
    rig: &mut Rig<'_, K>,
    clock: &ManualClock,
    span: Duration,
) -> Stopped<K> {
    let handle = rig.handle.clone();
    let stopping = Polled::pending(handle.stop_async(span));
    assert_eq!(rig.runs_at(clock, span), NOTHING);
    stopping.result()
}

type Answer = Result<Page<String, Obj>, SourceError>;

struct Lister(Sender<Sender<Answer>>);

impl ListWatch<String, Obj> for Lister {
    fn list(&self, _: ListRequest) -> Answer {
        let (answer, answers) = unbounded();
        self.0.send(answer)?;
        answers.recv()?
    }

    fn watch(&self, _: WatchRequest, sink: &Sink<String, Obj>) -> Result<(), SourceError> {
        sink.connected()?;
        let _ = sink.wait_closed(Duration::MAX);
        Ok(())
    }
}

/// A source whose watch brings nothing, and whose lists the test answers.
pub struct Server {
    store: TestStore,
    lists: Receiver<Sender<Answer>>,
    _informer: Informer,
}

impl Server {
    pub fn new(store: &TestStore) -> Self {
        let (sender, lists) = unbounded();
        let informer = Informer::spawn(store.clone(), Lister(sender)).unwrap();
        Self { store: store.clone(), lists, _informer: informer }
    }

    pub fn listing(store: &TestStore, objects: &str) -> Self {
        let server = Self::new(store);
        server.list(objects);
        until("it watches", || store.health().phase == Phase::Watching);
        server
    }

    /// Answers the next list.
    pub fn list(&self, objects: &str) {
        self.answer(Ok(Page::new(objects.split_whitespace().map(obj), "1")));
    }

    /// Fails the next list.
    pub fn refuse(&self, why: &str) {
        self.answer(Err(SourceError::failed(why)));
        until("it has failed", || self.store.health().last_error.is_some());
    }

    pub fn wait_until_asked(&self) {
        until("a list is asked for", || !self.lists.is_empty());
    }

    fn answer(&self, answer: Answer) {
        assert!(self.lists.recv_timeout(PATIENCE).expect("no list came").send(answer).is_ok());
    }
}
