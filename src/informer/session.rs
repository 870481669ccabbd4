//! Applies a source's lists and events to its store. The drivers only add the I/O.

use std::iter;
use std::task::Waker;
use std::time::Duration;

use super::InformerOptions;
use super::input::{Command, Input, Items};
use super::protocol::{Failure, Page, SourceError};
use super::state::{Call, ListWatchState};
use crate::error::AttachError;
use crate::status::{Health, Phase};
use crate::store::source::Attachment;
use crate::store::{
    BATCH, Batch, Demand, Freshness, IntoPrepared, Prepared, Relist, Resync, STEP, SourceState,
    Store, Sweep, Undecodable,
};
use crate::store::{Denial, Need};
use crate::time::Time;
use crate::time::clock::Clock;
use crate::util::hash::Key;
use crate::util::log::log;
use crate::util::unwind::discard;

/// A resync normally takes a step only when no event is ready. If events never pause, it takes one
/// step per this many events, so that it finishes but leaves most of the time to the watch.
const EVENTS_PER_RESYNC_STEP: usize = 4 * STEP;

type Item<K, O> = Result<O, Undecodable<K>>;

/// The attachment of a source to its store. Dropping it lets another source attach.
///
/// A page, a sweep and a resync are applied in steps, each on a `Tick`, for as long as the session
/// [is busy](Self::is_busy). Watch events that arrive together take the store's lock once.
pub(crate) struct Session<K: Key, T, O = T> {
    source: Attachment<K, T>,
    state: ListWatchState,
    /// The events that are [held](Self::hold) for the next write, and the version of each.
    batch: (Box<Batch<K, T>>, Vec<String>),
    relist: Option<Relist<K, T>>,
    /// The items of the latest page that are not applied yet. For the last page, this stays `Some`
    /// until the sweep is done.
    page: Option<Items<Item<K, O>>>,
    /// The version of a streamed list, from its end marker until its sweep is done.
    end_marker: Option<String>,
    resync: Resyncing<K, T>,
    resync_every: Duration,
    /// What the store asks of the source, or `None` if it must stop.
    demand: Option<Demand>,
    /// The latest answer that the state machine has been told of.
    answered: u64,
    /// The request that the source's current version will answer, once the watch has reached it.
    probing: Option<u64>,
    /// The number of the latest list request that was made before the last list began.
    serving: u64,
}

enum Resyncing<K, T> {
    Due(Time),
    Running { resync: Resync<K, T>, events_since_step: usize },
}

impl<K: Key, T, O: IntoPrepared<K, T>> Session<K, T, O> {
    pub(crate) fn attach(
        store: Store<K, T>,
        mut options: InformerOptions,
    ) -> Result<Self, AttachError> {
        let now = store.clock().now();
        if store.clock().is_simulated() {
            options.jitter_seed.get_or_insert_with(|| store.clock().rng().u64(..));
        }
        Ok(Self {
            source: Attachment::new(store, options.traits.clone())?,
            batch: Default::default(),
            relist: None,
            page: None,
            end_marker: None,
            resync: Resyncing::Due(now + options.resync_every),
            resync_every: options.resync_every,
            state: ListWatchState::new(options, now),
            demand: Some(Demand::default()),
            answered: 0,
            probing: None,
            serving: 0,
        })
    }

    pub(crate) fn store(&self) -> &Store<K, T> {
        &self.source.store
    }

    pub(crate) fn clock(&self) -> &Clock {
        self.source.store.clock()
    }

    /// Returns `true` if the driver should send a `Tick` whenever no other input is ready.
    pub(crate) fn is_busy(&self) -> bool {
        self.page.is_some()
            || self.holds_up_input()
            || matches!(self.resync, Resyncing::Running { .. })
    }

    /// Returns `true` if any input but a `Tick` would first have to finish a whole sweep at once.
    pub(crate) fn holds_up_input(&self) -> bool {
        self.end_marker.is_some()
    }

    /// Returns the time at which the next `Tick` is due.
    pub(crate) fn deadline(&self) -> Time {
        match self.resync {
            Resyncing::Due(time) if !self.is_busy() => self.state.deadline().min(time),
            _ => Time::START,
        }
    }

    /// Wakes `waker` when a change in the store needs a `Tick`. The driver needs to call this again
    /// only after a `Tick`.
    pub(crate) fn wake_on_demand(&self, waker: &Waker) {
        self.source.wake_on_demand(self.demand.unwrap_or_default(), waker);
    }

    /// Returns `true` if the driver may [hold](Self::hold) this input, should another have arrived.
    #[inline]
    pub(crate) fn can_hold(&self, input: &Input<K, T, O>) -> bool {
        let is_write = is_write(input, self.state.is_streaming());
        is_write && self.batch.0.len() + 1 < BATCH && !self.holds_up_input()
    }

    /// Keeps an event, to be written together with the next input.
    #[inline]
    pub(crate) fn hold(&mut self, input: Input<K, T, O>) {
        if let Input::Event(write, version) = input {
            self.batch.0.push(write);
            self.batch.1.push(version);
        }
    }

    /// Handles one input. Returns `None` if the driver should continue its current call or wait.
    pub(crate) fn handle(&mut self, input: Input<K, T, O>) -> Option<Command> {
        let is_tick = matches!(input, Input::Tick);
        let ends_call = matches!(input, Input::Page(_) | Input::Ended | Input::Failed(_));
        let (now, inputs) = (self.clock().now(), self.batch.0.len() + 1);
        let applied = self.apply(now, input);
        let Some(demand) = self.demand else { return Some(Command::Stop) };
        if self.resync_step_is_due(now, inputs) || is_tick {
            self.resync_step();
        }
        if let Some(error) = applied.err().or_else(|| self.state.overdue(now)) {
            self.fail(now, error);
            return Some(Command::Rest);
        }
        if self.state.take_silence(now) {
            log!(
                WARN,
                self.source.store.name(),
                "the source has gone silent; check the connection to it"
            );
            self.source.update(SourceState::went_silent);
        }
        if std::mem::replace(&mut self.answered, demand.answered) < demand.answered {
            self.state.caught_up(now);
        }
        let Some(call) = self.state.next_call(now, demand.open(self.serving)) else {
            return ends_call.then_some(Command::Rest);
        };
        self.begin(&call, demand.list);
        Some(Command::Call(call))
    }

    /// Like `handle`, but also finishes the work that follows. Returns the last command.
    #[cfg(feature = "testing")]
    pub(crate) fn handle_fully(&mut self, input: Input<K, T, O>) -> Option<Command> {
        let mut command = self.handle(input);
        while self.is_busy() && !matches!(command, Some(Command::Stop)) {
            command = self.handle(Input::Tick).or(command);
        }
        command
    }

    #[inline]
    fn apply(&mut self, now: Time, input: Input<K, T, O>) -> Result<(), SourceError> {
        while self.holds_up_input() && !matches!(input, Input::Tick) {
            if let Err(error) = self.stream_step() {
                input.discard();
                return Err(error);
            }
        }
        let is_streaming = self.state.is_streaming();
        let mut input = Some(input);
        if let Some(write) = input.take_if(|input| is_write(input, is_streaming)) {
            self.hold(write);
        }
        if let Err(error) = self.write_batch(now) {
            input.into_iter().for_each(Input::discard);
            self.demand = self.source.update(|_| ());
            return Err(error);
        }
        let Some(input) = input else { return Ok(()) };
        let applied = match input {
            Input::Bookmark(_) | Input::Connected if is_streaming => Ok(()),
            // The source has moved on to changes, so it is not going to send the end marker.
            Input::Event(deletion, _) => {
                discard(deletion);
                Err(SourceError::failed("a deletion came before the list's end marker"))
            }
            Input::InitialEventsEnd(version) if is_streaming => self.commit_stream(version),
            Input::Bookmark(version) | Input::InitialEventsEnd(version) => {
                self.source.update(|source| source.passed(&version));
                self.advance_watch(now, version);
                Ok(())
            }
            Input::Connected => {
                self.advance_watch(now, String::new());
                Ok(())
            }
            Input::CurrentVersion(version) => {
                if let Some(request) = self.probing.take() {
                    self.source.update(|source| source.set_target(request, &version));
                }
                Ok(())
            }
            Input::Page(page) => self.receive_page(now, page),
            Input::Tick => self.page_step(now).and_then(|()| self.stream_step()),
            Input::Ended => {
                self.source.update(SourceState::no_watch_is_open);
                self.state.watch_ended(now)
            }
            Input::Failed(error) if self.state.poll_instead(now, &error) => {
                self.report_polling(&error);
                Ok(())
            }
            Input::Failed(error) => Err(error),
        };
        self.demand = self.source.update(|source| source.set_failures(self.state.failures));
        applied
    }

    /// Writes the events that are held.
    #[inline]
    fn write_batch(&mut self, now: Time) -> Result<(), SourceError> {
        let (writes, versions) = &mut self.batch;
        if writes.is_empty() {
            return Ok(());
        }
        if self.state.is_streaming() {
            // The items of a streamed list are not ordered by version, so no watch can resume from one.
            versions.clear();
            self.state.item_streamed(now);
            return Ok(self.relist.as_mut().ok_or_else(no_list)?.push_all(writes)?);
        }
        self.demand = self.source.apply(writes, versions);
        let mut versions = std::mem::take(versions);
        versions.drain(..).for_each(|version| self.advance_watch(now, version));
        self.batch.1 = versions;
        Ok(())
    }

    #[inline]
    fn advance_watch(&mut self, now: Time, version: String) {
        let failures = self.state.failures;
        let is_first = self.state.watch_advanced(now, version);
        if is_first || failures != self.state.failures {
            self.report_connected();
        }
    }

    fn report_connected(&mut self) {
        self.demand = self.source.update(|source| {
            source.set_failures(self.state.failures);
            source.connected(self.serving);
        });
    }

    fn report_polling(&mut self, why: &SourceError) {
        let mut was_polling = false;
        self.demand = self.source.update(|source| {
            was_polling = source.health().phase == Phase::Polling;
            source.set_failures(self.state.failures);
            source.connected(self.serving);
            source.no_watch_is_open();
            source.set_phase(Phase::Polling);
        });
        if !was_polling {
            log!(INFO, self.source.store.name(), "the source is polled, not watched: {why}");
        }
    }

    fn commit_stream(&mut self, version: String) -> Result<(), SourceError> {
        self.state.check_list_version(&version)?;
        self.end_marker = Some(version);
        self.stream_step()
    }

    fn stream_step(&mut self) -> Result<(), SourceError> {
        let Some(version) = self.end_marker.take() else { return Ok(()) };
        if commit_step(&self.source, &mut self.relist, &version)?.is_none() {
            self.end_marker = Some(version);
            return Ok(());
        }
        self.state.stream_committed(self.clock().now(), version);
        self.report_connected();
        Ok(())
    }

    fn receive_page(&mut self, now: Time, page: Page<K, O>) -> Result<(), SourceError> {
        let Page { items, version, next } = page;
        let Items(items) = self.page.insert(Items(items.into()));
        self.state.page_received(now, items.len(), &version, next)?;
        self.page_step(now)
    }

    fn page_step(&mut self, now: Time) -> Result<(), SourceError> {
        let Some(Items(items)) = &mut self.page else { return Ok(()) };
        let relist = self.relist.as_mut().ok_or_else(no_list)?;
        for _ in 0..STEP / BATCH {
            let items = iter::from_fn(|| items.pop_front()).take(BATCH);
            self.batch.0.extend(items.map(|item| self.source.store.prepare_item(item)));
            relist.push_all(&mut self.batch.0)?;
        }
        if !items.is_empty() {
            return Ok(());
        }
        if let Some(version) = self.state.final_version()
            && commit_step(&self.source, &mut self.relist, version)?.is_none()
        {
            return Ok(());
        }
        self.page = None;
        self.state.page_applied(now);
        Ok(())
    }

    /// Begins a resync if one is due. Returns `true` if a running resync must take a step now,
    /// although events are waiting.
    #[inline]
    fn resync_step_is_due(&mut self, now: Time, events: usize) -> bool {
        match &mut self.resync {
            Resyncing::Due(time) if *time <= now => {
                let resync = self.source.store.begin_resync();
                self.resync = Resyncing::Running { resync, events_since_step: 0 };
                false
            }
            Resyncing::Due(_) => false,
            Resyncing::Running { events_since_step, .. } => {
                *events_since_step += events;
                *events_since_step >= EVENTS_PER_RESYNC_STEP
            }
        }
    }

    fn resync_step(&mut self) {
        let Resyncing::Running { resync, events_since_step } = &mut self.resync else { return };
        *events_since_step = 0;
        if resync.step() != Ok(false) {
            self.resync = Resyncing::Due(self.clock().after(self.resync_every));
        }
    }

    fn begin(&mut self, call: &Call, requested: u64) {
        let asks_version = matches!(call, Call::Watch(watch) if watch.asks_version);
        self.probing = asks_version.then(|| self.source.begin_proof());
        if call.begins_list() {
            self.serving = requested;
            let freshness = match call {
                Call::List(list) if list.not_older_than.is_some() => Freshness::NotOlderThanSeen,
                _ => Freshness::Newest,
            };
            discard(self.relist.replace(self.source.store.begin_relist(freshness)));
        }
        let is_listing = self.relist.is_some();
        self.source.update(|source| {
            source.no_watch_is_open();
            source.set_phase(match source.health().phase {
                Phase::Polling => Phase::Polling,
                _ if is_listing => Phase::Listing,
                Phase::Watching => Phase::Watching,
                _ => Phase::Connecting,
            });
        });
    }

    fn fail(&mut self, now: Time, error: SourceError) {
        if self.state.fall_back(now, &error) {
            log!(DEBUG, self.source.store.name(), "the list is not streamed: {error}");
            return;
        }
        (self.page, self.end_marker) = (None, None);
        if !self.state.failed(now, &error) {
            discard(self.relist.take());
        }
        let failures = self.state.failures;
        self.log_failure(failures, &error);
        let health = Health {
            phase: Phase::BackingOff,
            failures,
            throttled: error.kind == Failure::Throttled,
            last_error: Some(error.message),
            ..Health::default()
        };
        self.source.update(|source| {
            source.denial = error.denial;
            source.failed(health);
        });
    }

    fn log_failure(&self, failures: u32, error: &SourceError) {
        let (name, mut was_absent) = (self.source.store.name(), false);
        let advice = match (error.denial, self.source.need()) {
            (Some(Denial::NotServed), Need::Optional) => {
                self.source.update(|source| was_absent = source.is_not_installed(Need::Optional));
                if !was_absent {
                    log!(INFO, name, "its controllers rest until it is installed: {error}");
                }
                return;
            }
            (Some(Denial::NotServed), _) => "install its CRD, and have that serve this version",
            (Some(Denial::Forbidden), _) => "grant `list` and `watch` on it",
            (None, _) => "check that the source can be reached",
        };
        log!(WARN, name, "the source failed ({failures} in a row): {error}; {advice}");
    }
}

impl<K: Key, T, O> Drop for Session<K, T, O> {
    fn drop(&mut self) {
        self.page = None;
        discard(self.relist.take());
    }
}

/// Runs one step of the commit, and drops the relist once it is complete. Its refused items can be
/// dropped with it, because the store has recorded them.
fn commit_step<K: Key, T>(
    source: &Attachment<K, T>,
    relist: &mut Option<Relist<K, T>>,
    version: &str,
) -> Result<Option<Sweep>, SourceError> {
    let sweep = relist.as_mut().ok_or_else(no_list)?.commit_step()?;
    if sweep.is_some() {
        discard(relist.take());
        source.update(|source| source.reached(version));
    }
    Ok(sweep)
}

/// Returns `true` for an event that goes into a batch.
#[inline]
fn is_write<K, T, O>(input: &Input<K, T, O>, is_streaming: bool) -> bool {
    matches!(input, Input::Event(write, _) if !(is_streaming && matches!(write, Prepared::Delete { .. })))
}

fn no_list() -> SourceError {
    SourceError::failed("no list is under way")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::informer::driver::channel_waker;
    use crate::{Mode, QueueOptions, Write};

    #[test]
    fn a_request_wakes_the_driver_once_so_that_it_does_not_spin() {
        let store = Store::keyed_by(|n: &u8| *n).build();
        let mut session = Session::attach(store.clone(), InformerOptions::new()).unwrap();
        let (waker, wake_ups) = channel_waker();
        let is_woken = |session: &Session<u8, u8>| {
            session.wake_on_demand(&waker);
            wake_ups.try_recv().is_ok()
        };
        assert!(!is_woken(&session));
        store.request_relist();
        assert!(is_woken(&session));
        session.handle(Input::Tick);
        assert!(!is_woken(&session));
    }

    /// A session that has begun its first list, in a store with four steps' worth of stale keys.
    fn listing(options: InformerOptions) -> (Store<usize, usize>, Session<usize, usize>) {
        let store = Store::keyed_by(|n: &usize| *n).build();
        (0..4 * STEP).for_each(|n| _ = store.update(n).unwrap());
        let mut session = Session::attach(store.clone(), options).unwrap();
        session.handle(Input::Tick);
        (store, session)
    }

    fn streaming() -> InformerOptions {
        InformerOptions { streaming_lists: true, ..InformerOptions::new() }
    }

    #[test]
    fn a_sweep_takes_one_step_for_each_tick() {
        let paged = (InformerOptions::new(), Input::Page(Page::new([], "1")));
        for (options, end) in [paged, (streaming(), Input::InitialEventsEnd("1".into()))] {
            let (store, mut session) = listing(options);
            session.handle(end);
            for steps_left in [3, 2, 1, 0] {
                assert_eq!((store.len(), store.has_synced()), (steps_left * STEP, false));
                assert!(session.is_busy());
                session.handle(Input::Tick);
            }
            assert!(store.has_synced() && !session.is_busy());
        }
    }

    #[test]
    fn held_events_are_written_with_the_next_input_and_before_it() {
        let (store, mut session) = listing(streaming());
        let event = |n: usize| Input::Event(n.into_prepared(&store), n.to_string());
        session.hold(event(5000));
        assert!(
            !session
                .can_hold(&Input::Event(store.prepare_write(Write::Delete(5000)), String::new()))
        );
        session.handle(Input::InitialEventsEnd("1".into()));
        session.handle(event(2));
        for n in 3..2 + BATCH {
            assert!(session.can_hold(&event(n)));
            session.hold(event(n));
        }
        assert!(!session.can_hold(&event(0)), "the batch is full");
        assert_eq!(store.keys(), [5000, 2]);

        let next = session.handle(Input::Ended);
        assert_eq!(store.len(), 1 + BATCH);
        assert!(matches!(next, Some(Command::Call(Call::Watch(watch))) if watch.version == "65"));
    }

    #[test]
    fn an_event_after_the_end_marker_comes_after_the_whole_sweep() {
        let (store, mut session) = listing(streaming());
        session.handle(Input::InitialEventsEnd("1".into()));
        assert!(session.handle(Input::Event(7.into_prepared(&store), "2".into())).is_none());
        assert_eq!((store.keys(), store.health().phase), (vec![7], Phase::Watching));
    }

    #[test]
    fn a_resync_that_outlasts_its_period_leaves_the_watch_its_pace_and_still_ends() {
        const KEYS: usize = 170_000;
        let store = Store::keyed_by(|n: &usize| *n).build();
        let options = InformerOptions::new().resync_every(Duration::ZERO);
        let mut session = Session::attach(store.clone(), options).unwrap();
        session.handle(Input::Tick);
        session.handle(Input::Page(Page::new(0..KEYS, "1")));
        while session.handle(Input::Tick).is_none() {}
        let fifo = store.subscribe_with(Mode::Coalesce, QueueOptions::new().skip_existing());
        session.resync = Resyncing::Due(Time::START);

        // Events never pause, so the driver sends no `Tick`.
        let (mut events, mut synced) = (0, 0);
        while synced < KEYS {
            for _ in 0..EVENTS_PER_RESYNC_STEP {
                assert!(session.handle(Input::Bookmark(String::new())).is_none());
            }
            (events, synced) = (events + EVENTS_PER_RESYNC_STEP, fifo.stats().depth);
            assert!(synced <= events / 4, "{synced} keys were synced in {events} events");
            assert!(events < 5 * KEYS, "the resync does not end");
        }
    }
}
