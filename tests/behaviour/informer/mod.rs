//! The informer against a source whose every answer the test gives by hand.

mod backoff;
mod health;
mod lifetime;
mod listing;
mod polling;
mod progress;
mod silence;
mod streaming;
mod watching;

use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, unbounded};
use deltafifo::informer::*;
use deltafifo::testing::ManualClock;
use deltafifo::{DeltaFifo, Mode, Phase};

use crate::support::*;

type Answer = Box<dyn FnOnce() -> Result<Page<String, Obj>, SourceError> + Send>;
type Act = Box<dyn FnOnce(&Sink<String, Obj>) -> Option<Result<(), SourceError>> + Send>;

enum Call {
    List(ListRequest, Sender<Answer>),
    Watch(WatchRequest, Sender<Act>),
}

struct Puppet(Sender<Call>);

/// A puppet that says it streams its lists.
struct Streaming(Puppet);

impl ListWatch<String, Obj> for Streaming {
    fn list(&self, request: ListRequest) -> Result<Page<String, Obj>, SourceError> {
        self.0.list(request)
    }

    fn watch(&self, request: WatchRequest, sink: &Sink<String, Obj>) -> Result<(), SourceError> {
        self.0.watch(request, sink)
    }

    fn streams_lists(&self) -> bool {
        true
    }
}

impl ListWatch<String, Obj> for Puppet {
    fn list(&self, request: ListRequest) -> Result<Page<String, Obj>, SourceError> {
        let (answer, answers) = unbounded();
        self.0.send(Call::List(request, answer))?;
        answers.recv()?()
    }

    fn watch(&self, request: WatchRequest, sink: &Sink<String, Obj>) -> Result<(), SourceError> {
        let (act, acts) = unbounded::<Act>();
        self.0.send(Call::Watch(request, act))?;
        loop {
            if let Some(end) = acts.recv()?(sink) {
                return end;
            }
        }
    }
}

struct ListCall(ListRequest, Sender<Answer>);

impl ListCall {
    fn page(self, objects: &str, version: &str, next: Option<&str>) {
        let mut page = Page::new(objects.split_whitespace().map(obj), version);
        page.next = next.map(str::to_owned);
        self.1.send(Box::new(|| Ok(page))).unwrap();
    }

    fn fail(self, error: SourceError) {
        self.1.send(Box::new(|| Err(error))).unwrap();
    }
}

struct WatchCall(WatchRequest, Sender<Act>);

impl WatchCall {
    fn send(
        &self,
        act: impl FnOnce(&Sink<String, Obj>) -> Result<(), deltafifo::Closed> + Send + 'static,
    ) {
        self.1.send(Box::new(|sink| act(sink).err().map(|closed| Err(closed.into())))).unwrap();
    }

    fn end(self, result: Result<(), SourceError>) {
        self.1.send(Box::new(|_| Some(result))).unwrap();
    }
}

struct Rig {
    store: TestStore,
    fifo: DeltaFifo<String, Obj>,
    clock: ManualClock,
    calls: Receiver<Call>,
    informer: Informer,
}

impl Rig {
    fn new(options: InformerOptions) -> Self {
        Self::over(|puppet| puppet, options)
    }

    fn over<S: ListWatch<String, Obj>>(wrap: fn(Puppet) -> S, options: InformerOptions) -> Self {
        let ((store, clock), (sender, calls)) = (timed_store(), unbounded());
        let fifo = store.subscribe(Mode::History);
        let informer =
            Informer::spawn_with(store.clone(), Arc::new(wrap(Puppet(sender))), options).unwrap();
        Self { store, fifo, clock, calls, informer }
    }

    /// Listed `a1 b1` at version 10, and watching.
    fn watching(options: InformerOptions) -> (Self, WatchCall) {
        let rig = Self::new(options);
        rig.list().page("a1 b1", "10", None);
        let watch = rig.connect("10");
        rig.fifo.popped();
        (rig, watch)
    }

    #[track_caller]
    fn list(&self) -> ListCall {
        let Call::List(request, answer) = self.calls.recv_timeout(PATIENCE).unwrap() else {
            panic!("it watches")
        };
        ListCall(request, answer)
    }

    /// A watch from the empty version is a streamed list.
    #[track_caller]
    fn watch(&self, version: &str) -> WatchCall {
        let Call::Watch(request, acts) = self.calls.recv_timeout(PATIENCE).unwrap() else {
            panic!("it lists")
        };
        assert_eq!((&*request.version, request.send_initial_events), (version, version.is_empty()));
        WatchCall(request, acts)
    }

    #[track_caller]
    fn connect(&self, version: &str) -> WatchCall {
        let watch = self.watch(version);
        watch.send(Sink::connected);
        self.reach(Phase::Watching);
        watch
    }

    fn reach(&self, phase: Phase) {
        until(&format!("{phase:?}"), || self.store.health().phase == phase);
    }

    fn next(&self) -> Vec<String> {
        show(&self.fifo.pop().unwrap())
    }

    /// Waits for a backoff, checks that no call is made during it, and returns its length.
    fn sit_out(&self) -> Duration {
        self.reach(Phase::BackingOff);
        let wait = self.clock.wait_for_sleeper(PATIENCE).unwrap();
        assert!(self.calls.is_empty());
        self.clock.advance(wait);
        wait
    }

    fn last_error(&self) -> String {
        self.reach(Phase::BackingOff);
        self.store.health().last_error.unwrap()
    }
}
