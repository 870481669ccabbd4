//! Applies what a source says to its store. Both drivers do only I/O around this.

use std::task::Waker;
use std::time::Duration;
use std::vec;

use super::InformerOptions;
use super::protocol::{Failure, Page, SourceError};
use super::state::{Call, ListWatchState};
use crate::error::{AttachError, ListError};
use crate::status::Phase;
use crate::store::resync::ResyncProgress;
pub(crate) use crate::store::source::Event;
use crate::store::source::{Attachment, Demand};
use crate::store::{Freshness, Reader, Relist, SourceTraits, Store};
use crate::time::Time;
use crate::time::clock::Clock;
use crate::util::hash::Key;
use crate::util::log::log;
use crate::util::unwind::{contain, discard};
use crate::wait::Progress;
use crate::wait::topic::Signal;

/// How many items of a page are applied before the driver gets control back.
const PAGE_STEP: usize = 128;

type Item<K, T> = Result<T, Undecodable<K>>;

pub(crate) enum Event<K, T> {
    Update(T),
    Delete(T),
    DeleteKey(K),
    Refuse(Undecodable<K>),
    Bookmark,
}

pub(crate) enum Input<K, T> {
    /// The deadline has come, or the store may want something.
    Tick,
    Page(Page<K, T>),
    Connected,
    /// With the version to resume from.
    Event(Event<K, T>, String),
    /// A streamed list is complete, at this version.
    InitialEventsEnd(String),
    /// The watch returned.
    Ended,
    Failed(SourceError),
}

/// Each command ends the call that is out, whose further inputs must not be passed on.
pub(crate) enum Command {
    Call(Call),
    Rest,
    Stop,
}

/// A store's one source. Dropping it lets another attach.
///
/// No call to it takes a time that grows with a page. Longer work is done in steps, each on a
/// `Tick`, for as long as the session [is busy](Self::is_busy).
pub(crate) struct Session<K, T> {
    store: Store<K, T>,
    clock: Clock,
    state: ListWatchState,
    relist: Option<Relist<K, T>>,
    /// What is left to apply of the latest page.
    page: Option<vec::IntoIter<Item<K, T>>>,
    resync_every: Duration,
    resync_at: Time,
    is_closed: bool,
    /// The latest request for a list that the session has noticed.
    noticed: u64,
    /// The latest that came before its last list began.
    serving: u64,
}

impl<K: Key, T> Session<K, T> {
    pub(crate) fn attach(
        store: Store<K, T>,
        options: InformerOptions,
    ) -> Result<Self, AttachError> {
        store.monitor.write(|state| match state.is_closed() {
            true => Err(AttachError::Closed),
            false => state.source.attach().then_some(()).ok_or(AttachError::HasSource),
        })?;
        let clock = store.monitor.clock.clone();
        let now = clock.now();
        Ok(Self {
            store,
            clock,
            relist: None,
            page: None,
            resync_every: options.resync_every,
            resync_at: now + options.resync_every,
            state: ListWatchState::new(options, now),
            is_closed: false,
            noticed: 0,
            serving: 0,
        })
    }

    pub(crate) fn reader(&self) -> Reader<K, T> {
        self.source.reader().clone()
    }

    pub(crate) fn clock(&self) -> &Clock {
        &self.clock
    }

    /// Whether a `Tick` is due as soon as no other input is ready.
    pub(crate) fn is_busy(&self) -> bool {
        self.page.is_some()
    }

    /// When a `Tick` is due.
    pub(crate) fn deadline(&self) -> Time {
        if self.is_busy() { Time::START } else { self.state.deadline().min(self.resync_at) }
    }

    /// Has `waker` woken when the store has news that calls for a `Tick`, for as long as the result
    /// is kept. It need only be renewed after a `Tick`.
    pub(crate) fn recall<'a>(
        &self,
        store: &'a Reader<K, T>,
        waker: &Waker,
    ) -> impl Sized + use<'a, K, T> {
        let mut poller = store.monitor.signal(Signal::ListWanted { after: self.noticed });
        if let Progress::Done(_) = poller(Some(waker)) {
            waker.wake_by_ref();
        }
        poller
    }

    /// `None` means that the call that is out, or the rest, goes on.
    pub(crate) fn handle(&mut self, input: Input<K, T>) -> Option<Command> {
        let ends_call = matches!(input, Input::Page(_) | Input::Ended);
        let applied = self.apply(input);
        let now = self.clock.now();
        if self.resync_at <= now {
            self.is_closed |= self.store.resync().is_err();
            self.resync_at = self.clock.now() + self.resync_every;
        }
        if self.is_closed {
            return Some(Command::Stop);
        };
        self.noticed = requested;
        if self.state.resync_is_due(self.now()) {
            let mut resync = self.source.begin_resync();
            while resync.step() == Ok(ResyncProgress::Unfinished) {}
        }
        if let Some(error) = applied.err().or_else(|| self.state.overdue(now)) {
            self.fail(now, error);
            return Some(Command::Rest);
        }
        if self.state.take_silence(now) {
            self.store.monitor.write(|state| state.source.went_silent());
        }
        let Some(call) = self.state.next_call(now, self.noticed > self.serving) else {
            return ends_call.then_some(Command::Rest);
        };
        self.begin(&call);
        Some(Command::Call(call))
    }

    fn apply(&mut self, input: Input<K, T>) -> Result<(), SourceError> {
        let now = self.clock.now();
        let is_streaming = self.state.is_streaming();
        let applied = match input {
            Input::Event(event, _) if is_streaming => return self.apply_initial_event(now, event),
            Input::Event(event, version) => {
                self.apply_event(now, event, version);
                Ok(())
            }
            Input::Connected if is_streaming => self.apply_initial_event(now, Event::Bookmark),
            Input::Connected => {
                self.apply_event(now, Event::Bookmark, String::new());
                Ok(())
            }
            Input::InitialEventsEnd(version) if is_streaming => self.commit_stream(version),
            Input::InitialEventsEnd(version) => {
                self.apply_event(now, Event::Bookmark, version);
                Ok(())
            }
            Input::Page(page) => self.receive_page(now, page),
            Input::Tick => self.apply_page_step(),
            Input::Ended => self.state.watch_ended(now),
            Input::Failed(error) => Err(error),
        };
        let failures = self.state.failures;
        (self.is_closed, self.noticed) = self.store.monitor.write(|state| {
            state.source.health.failures = failures;
            (state.is_closed(), state.source.requested)
        });
        applied
    }

    fn apply_event(&mut self, now: Time, event: Event<K, T>, version: String) {
        // The store remembers a refusal.
        contain(|| match event {
            Event::Update(object) => drop(self.store.update(object)),
            Event::Delete(object) => drop(self.store.delete(object)),
            Event::DeleteKey(key) => drop(self.store.delete_key(&key)),
            Event::Refuse(object) => self.store.refuse(object),
            Event::Bookmark => {}
        });
        if self.state.watch_advanced(now, version) {
            self.store.monitor.write(|state| state.source.connected(self.serving));
        }
    }

    /// The items of a streamed list come in no order of versions, so no watch can resume from one.
    fn apply_initial_event(&mut self, now: Time, event: Event<K, T>) -> Result<(), SourceError> {
        let item = match event {
            Event::Update(object) => Ok(object),
            Event::Refuse(undecodable) => Err(undecodable),
            Event::Bookmark => return Ok(()),
            // The source has gone on to changes, so it is not going to send the marker.
            deletion @ (Event::Delete(_) | Event::DeleteKey(_)) => {
                discard(deletion);
                return Err(SourceError::failed("a deletion came before the list's end marker"));
            }
        };
        self.state.item_streamed(now);
        Ok(push(self.relist.as_mut().ok_or_else(no_list)?, item)?)
    }

    fn commit_stream(&mut self, version: String) -> Result<(), SourceError> {
        self.state.check_list_version(&version)?;
        self.commit()?;
        self.state.stream_committed(self.clock.now(), version);
        self.store.monitor.write(|state| state.source.connected(self.serving));
        Ok(())
    }

    fn receive_page(&mut self, now: Time, page: Page<K, T>) -> Result<(), SourceError> {
        let Page { items, version, next } = page;
        let items = self.page.insert(items.into_iter());
        self.state.page_received(now, items.len(), &version, next)?;
        self.apply_page_step()
    }

    fn apply_page_step(&mut self) -> Result<(), SourceError> {
        let Some(items) = &mut self.page else { return Ok(()) };
        let relist = self.relist.as_mut().ok_or_else(no_list)?;
        items.by_ref().take(PAGE_STEP).try_for_each(|item| push(relist, item))?;
        if self.page.take_if(|items| items.len() == 0).is_none() {
            return Ok(());
        }
        if self.state.final_version().is_some() {
            self.commit()?;
        }
        self.state.page_applied(self.clock.now());
        Ok(())
    }

    fn commit(&mut self) -> Result<(), SourceError> {
        // The store remembers the refusals, so the report can go.
        discard(self.relist.take().ok_or_else(no_list)?.commit()?);
        Ok(())
    }

    fn begin(&mut self, call: &Call) {
        if call.begins_list() {
            self.serving = self.noticed;
            let freshness = match request.not_older_than {
                None => Freshness::Newest,
                Some(_) => Freshness::NotOlderThanSeen,
            };
            discard(self.relist.replace(self.source.relist(freshness)));
        }
        let is_listing = self.relist.is_some();
        self.store.monitor.write(|state| {
            let phase = &mut state.source.health.phase;
            *phase = match *phase {
                _ if is_listing => Phase::Listing,
                Phase::Watching => Phase::Watching,
                _ => Phase::Connecting,
            };
        });
    }

    fn fail(&mut self, now: Time, error: SourceError) {
        if self.state.fall_back(now, &error) {
            log!(DEBUG, self.store.name, "the source does not stream this list: {error}");
            return;
        }
        self.discard_page();
        if !self.state.failed(now, &error) {
            discard(self.relist.take());
        }
        let failures = self.state.failures;
        log!(WARN, self.store.name, "the source failed ({failures} in a row): {error}");
        let health = crate::Health {
            phase: Phase::BackingOff,
            failures,
            throttled: error.kind == Failure::Throttled,
            last_error: Some(error.message),
        };
        self.store.monitor.write(|state| state.source.failed(health));
    }
}

impl<K, T> Session<K, T> {
    /// One by one, since a second panicking `Drop` would abort the process.
    fn discard_page(&mut self) {
        self.page.take().into_iter().flatten().for_each(discard);
    }
}

impl<K: Key, T> Drop for Session<K, T> {
    fn drop(&mut self) {
        self.discard_page();
        discard(self.relist.take());
    }
}

fn push<K: Key, T>(relist: &mut Relist<K, T>, item: Item<K, T>) -> Result<(), ListError> {
    match item {
        Ok(object) => relist.push(object).map_err(|refused| {
            let kind = refused.kind();
            discard(refused);
            kind
        }),
        Err(undecodable) => relist.refuse(undecodable),
    }
}

fn no_list() -> SourceError {
    SourceError::failed("no list is under way")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::informer::driver::channel_waker;

    #[test]
    fn a_request_recalls_the_driver_once_so_that_it_does_not_spin() {
        let store = Store::keyed_by(|n: &u8| *n).build();
        let mut session = Session::attach(store.clone(), InformerOptions::new()).unwrap();
        let (waker, wake_ups) = channel_waker();
        let is_recalled = |session: &Session<u8, u8>| {
            let _recall = session.recall(&store, &waker);
            wake_ups.try_recv().is_ok()
        };
        assert!(!is_recalled(&session));
        store.request_relist();
        assert!(is_recalled(&session));
        session.handle(Input::Tick);
        assert!(!is_recalled(&session));
    }
}
