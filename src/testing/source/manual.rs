//! An informer for the fake source that has no thread, and moves only when a test steps it.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use super::FakeSource;
use super::serve::{Outgoing, Reception};
use crate::informer::{AttachError, Call, Command, InformerOptions, Input, Session, SourceError};
use crate::store::live_read::{ReadError, Reply};
use crate::store::{Store, Write};
use crate::time::Time;
use crate::util::hash::Key;
use crate::util::sync::OsMutex;

/// An informer for a [`FakeSource`] that moves only when you call [`step`](Self::step). Between
/// steps the store lags behind the source, by exactly as much as the test wants.
///
/// It runs the same list/watch state machine as an [`Informer`](crate::informer::Informer), but on
/// your thread and with fixed jitter. So with a [`ManualClock`](crate::testing::ManualClock), a test
/// repeats exactly. It always fetches lists in pages, and a call that hangs is left to time out.
/// Dropping it detaches it from the store.
///
/// With [`ordered_versions`](InformerOptions::ordered_versions), it catches up as the Kubernetes
/// driver does: by reading one object, or by reaching the source's current version. Otherwise it
/// lists.
///
/// ```
/// use deltafifo::Store;
/// use deltafifo::informer::InformerOptions;
/// use deltafifo::testing::{FakeSource, ManualInformer};
///
/// let (source, store) = (FakeSource::new(), Store::keyed_by(|port: &u16| *port).build());
/// let mut informer = ManualInformer::new(store.clone(), source.clone(), InformerOptions::new())?;
/// while informer.step() {}
///
/// source.update(80, 80);
/// source.update(443, 443);
/// informer.step();
/// assert_eq!((store.keys(), informer.version()), (vec![80], "1"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "it does nothing until it is stepped"]
pub struct ManualInformer<K: Key, T> {
    session: Session<K, T>,
    store: Store<K, T>,
    source: FakeSource<K, T>,
    /// The reads of single objects that the store has asked for.
    reads: Arc<OsMutex<VecDeque<(K, Reply)>>>,
    /// What the source has sent for the call in progress, and the informer has not received.
    in_flight: VecDeque<Input<K, T>>,
    watch: Option<Watch>,
    version: String,
}

pub(crate) enum Received {
    List,
    Event,
    Other,
}

struct Watch {
    number: u64,
    /// The version up to which it has sent everything.
    sent: u64,
    ends: Time,
}

impl<K: Key, T: Clone> ManualInformer<K, T> {
    /// Attaches `source` to `store`. No call is made before the first step.
    ///
    /// # Errors
    ///
    /// Fails if the store already has a source or is closed.
    pub fn new(
        store: Store<K, T>,
        source: FakeSource<K, T>,
        mut options: InformerOptions,
    ) -> Result<Self, AttachError> {
        options.jitter_seed = Some(0);
        let is_ordered = options.traits.ordered_versions;
        options.reports_version = is_ordered;
        let session = Session::attach(store.clone(), options)?;
        let reads = Arc::new(OsMutex::new(VecDeque::new()));
        if is_ordered {
            let reads = Arc::downgrade(&reads);
            store.set_live_reader(Arc::new(move |key, reply| {
                if let Some(reads) = reads.upgrade() {
                    reads.lock().push_back((key, reply));
                }
            }));
        }
        Ok(Self {
            session,
            store,
            source,
            reads,
            in_flight: VecDeque::new(),
            watch: None,
            version: String::new(),
        })
    }

    /// Makes the call that is due, or else receives one page, event or error. Returns `false` if
    /// there is nothing to do until the source, the store or the time changes.
    ///
    /// A page holds what the source had when the call was made, so it can be out of date by the
    /// step that receives it.
    pub fn step(&mut self) -> bool {
        self.ask(&|_| true).unwrap_or_else(|| self.receive(&|_| true).is_some())
    }

    /// Makes the call or the read that is due, if there is one. Returns `Some(false)` if the informer has
    /// stopped. The store sees only the objects that `selects` accepts.
    pub(crate) fn ask(&mut self, selects: &dyn Fn(&T) -> bool) -> Option<bool> {
        self.handle(Input::Tick, selects).or_else(|| self.read_one().then_some(true))
    }

    pub(crate) fn receive(&mut self, selects: &dyn Fn(&T) -> bool) -> Option<Received> {
        let input = self.next_input(selects)?;
        let (received, version) = match &input {
            Input::Page(page) => {
                (Received::List, Some(&page.version).filter(|_| page.next.is_none()))
            }
            Input::Event(_, version) => (Received::Event, Some(version)),
            _ => (Received::Other, None),
        };
        version.into_iter().for_each(|version| self.version.clone_from(version));
        self.handle(input, selects);
        Some(received)
    }

    /// Fails the call in progress, if there is one.
    pub(crate) fn fail(&mut self, error: SourceError, selects: &dyn Fn(&T) -> bool) {
        if !self.is_resting() {
            self.handle(Input::Failed(error), selects);
        }
    }

    pub(crate) fn is_resting(&self) -> bool {
        self.watch.is_none() && self.in_flight.is_empty()
    }

    pub(crate) fn has_input(&self) -> bool {
        let has_news = |watch: &Watch| {
            watch.sent < self.source.0.lock().version()
                || self.session.clock().has_reached(watch.ends)
        };
        !self.in_flight.is_empty() || self.watch.as_ref().is_some_and(has_news)
    }

    /// Returns when it has something to do, if nothing changes before then.
    pub(crate) fn deadline(&self, now: Time) -> Time {
        let end = self.watch.as_ref().map(|watch| watch.ends).filter(|&end| end > now);
        self.session.deadline().min(end.unwrap_or(Time::NEVER))
    }

    /// Returns the source's [version](FakeSource::version) in the last complete list or event that
    /// was received. It is empty before the first list.
    #[must_use]
    pub fn version(&self) -> &str {
        &self.version
    }

    /// Answers the oldest read of a single object. Returns `false` if there is none.
    fn read_one(&self) -> bool {
        let Some((key, mut reply)) = self.reads.lock().pop_front() else { return false };
        let found = self.source.0.lock().read(&key);
        reply.send(match found {
            Ok(Some((object, version))) => self.store.live_object(&object, version),
            Ok(None) => Ok(None),
            Err(error) => Err(ReadError::Failed(error.to_string())),
        });
        true
    }

    /// Passes `input` on, and lets the session finish the work that follows. If that ends the call in
    /// progress, begins the next, and returns whether the informer goes on.
    fn handle(&mut self, input: Input<K, T>, selects: &dyn Fn(&T) -> bool) -> Option<bool> {
        let command = self.session.handle_fully(input)?;
        self.in_flight.clear();
        self.close_watch();
        if let Command::Call(call) = command {
            let mut answer = self.call(call).unwrap_or_else(|error| Some(Input::Failed(error)));
            if let Some(Input::Page(page)) = &mut answer {
                page.items.retain(|item| item.as_ref().map_or(true, selects));
            }
            self.in_flight.extend(answer);
            return Some(true);
        }
        Some(matches!(command, Command::Rest))
    }

    /// Returns the first answer to a call, or `None` if the call hangs.
    fn call(&mut self, call: Call) -> Result<Option<Input<K, T>>, SourceError> {
        let mut state = self.source.0.lock();
        match &call {
            Call::List(request) => state.count_list(request),
            Call::Watch(request) => _ = state.count_watch(request),
        }
        match state.receive_call()? {
            Reception::Answer => {}
            Reception::Hang => return Ok(None),
            Reception::Panic => return Err(SourceError::failed("the source panicked")),
        }
        Ok(Some(match call {
            Call::List(request) => {
                drop(state);
                Input::Page(self.source.page(&request)?)
            }
            Call::Watch(request) => {
                let sent = state.open_watch(&request)?;
                let ends = self.session.clock().after(request.timeout);
                self.watch = Some(Watch { number: state.activity.watches, sent, ends });
                if request.asks_version {
                    state.activity.reads += 1;
                    self.in_flight.push_back(Input::CurrentVersion(state.version().to_string()));
                }
                Input::Connected
            }
        }))
    }

    fn next_input(&mut self, selects: &dyn Fn(&T) -> bool) -> Option<Input<K, T>> {
        if let Some(input) = self.in_flight.pop_front() {
            return Some(input);
        }
        let watch = self.watch.as_mut()?;
        if self.session.clock().has_reached(watch.ends) {
            return Some(Input::Ended);
        }
        let next = self.source.0.lock().event_after(watch.number, watch.sent);
        let Outgoing { object, deleted, version, copies } = match next {
            Ok(outgoing) => outgoing?,
            Err(error) => return Some(Input::Failed(error)),
        };
        watch.sent = version;
        for object in std::iter::repeat_n(object, copies) {
            let event = match object {
                // An object that leaves the selection arrives as a deletion.
                Ok(object) if deleted || !selects(&object) => {
                    self.store.prepare_write(Write::Delete(T::clone(&object)))
                }
                other => self.store.prepare_item(other.map(Arc::unwrap_or_clone)),
            };
            self.in_flight.push_back(Input::Event(event, watch.sent.to_string()));
        }
        self.in_flight.pop_front()
    }
}

impl<K: Key, T> ManualInformer<K, T> {
    fn close_watch(&mut self) {
        if let Some(watch) = self.watch.take() {
            self.source.0.lock().close_watch(watch.number);
        }
    }
}

impl<K: Key, T> Drop for ManualInformer<K, T> {
    fn drop(&mut self) {
        self.close_watch();
    }
}

impl<K: Key, T> fmt::Debug for ManualInformer<K, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ManualInformer").field("version", &self.version).finish_non_exhaustive()
    }
}
