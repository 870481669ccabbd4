//! A controller's state machine: one [`Record`] for each key, the scheduler that orders them, and the
//! [`Admission`] that says which may run.
//!
//! Events come in through the methods, with the time. The machine reads no clock and calls no user
//! code, and leaves all that it wants done as [`Effect`]s. This file has the events that trigger keys,
//! `runs` those from the begin of a run to the end of its lease, and `shards` those of the gate.

mod admission;
mod inbox;
mod record;
mod runs;
mod shards;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use admission::Admission;
pub(super) use admission::{Phase, Stage};
pub(super) use inbox::{Arrival, Inbox};
pub(super) use record::{Departure, Fate, Home, Next, Proof, Prover, View, WrittenObject};
use record::{Edge, Record};
pub(super) use runs::{Begun, Ended, Finding, Verdict, Work};
pub(super) use shards::{Named, Release};

use super::edges::{Dependents, KeyId, ReadId, ReadKind, Urgency};
use super::outcome::Error;
use super::report::{self, Dependency, KeyReport, KeyState, Reason};
use super::run::Run;
use crate::queue::options::{Policy, Priority, QueueOptions};
use crate::queue::scheduler::{Place, Scheduler, Trigger};
use crate::queue::storage::QueueTopic;
use crate::status::{Parked, Stats};
use crate::store::StoreId;
use crate::time::Time;
use crate::time::backoff::Jitter;
use crate::util::hash::{Hashed, Key};
use crate::util::map::OrderedMap;
use crate::wait::Monitor;
use crate::wait::topic::{Readiness, Waitable, WakePolicy};

/// How long a key waits before it is reported, and the time between two reports.
const LONG_WAIT: Duration = Duration::from_secs(30);

pub(super) struct Machine<K> {
    pub(super) admission: Admission,
    pub(super) settings: Settings,
    primary: StoreId,
    inbox: Arc<Monitor<Inbox<K>>>,
    /// An empty list, which changes places with that of the inbox.
    arrivals: Vec<Arrival<K>>,
    took_inbox: Time,
    /// The hashes have 32 bits, so that a [`KeyId`] can hold all of one.
    records: OrderedMap<K, Record>,
    scheduler: Scheduler<KeyId, ()>,
    dependents: Dependents,
    running: BTreeMap<KeyId, Running<K>>,
    /// The keys whose runs have ended, and that are blocked or held.
    waiting: BTreeSet<KeyId>,
    /// When to report the long waits, and when to forget old departures.
    next_report: Time,
    next_expiry: Time,
    rng: fastrand::Rng,
    /// How many records, runs and departures there have been, and how many of those departures the
    /// primary store has reported.
    issued: (u32, u64, u64),
    reported_departures: u64,
    /// The runs that have ended, and the work that was dropped when the controller ended.
    totals: Stats,
    dropped_blocked: usize,
    /// The keys whose runs were cancelled at the deadline of a stop.
    cut_short: Vec<K>,
    pub(super) has_synced: bool,
    pub(super) spawned_workers: usize,
    /// The error that stopped the controller, if one did.
    pub(super) error: Option<Error>,
    pub(super) effects: Vec<Effect<K>>,
}

#[derive(Clone, Copy)]
pub(super) struct Settings {
    pub(super) policy: Policy,
    pub(super) timeout: Duration,
    /// How long a departure is kept while its key does not run here.
    pub(super) deletion_ttl: Duration,
    /// It is `None` if there is no election.
    pub(super) shards: Option<u16>,
    /// Whether a worker asks for keys each time that a shard opens.
    pub(super) has_known_keys: bool,
}

struct Running<K> {
    run: Arc<Run<K>>,
    shard: u16,
    reads: Vec<ReadId>,
    /// When the key began to wait, if it was blocked before this run.
    blocked_since: Option<Time>,
    /// Whether the handler has called `stop`.
    is_stopping: bool,
}

/// What the machine's owner has to do once it has unlocked.
pub(super) enum Effect<K> {
    Prove(Arc<dyn Prover>),
    Release(Release<K>),
    /// Send a key to the replica that owns this shard.
    Post(u16, Named<K>),
    /// A shard has opened, so workers have to hear of each arrival in the inbox.
    Opened,
    /// Call [`Machine::tick`] at this time.
    TickAt(Time),
    Failed {
        key: K,
        attempt: u32,
        error: String,
        is_parked: bool,
    },
    /// This key's new objects never appear.
    Looping(K, Arc<Dependency>),
    /// How many keys have waited long, and the one that has waited longest.
    LongWaits(usize, Option<(K, report::Wait)>),
    /// Dropping it may run user code, or take another lock.
    Drop(Box<dyn Send>),
}

/// A key with all that user code has to say about it.
pub(super) struct Placed<K> {
    pub(super) key: Hashed<K>,
    pub(super) home: Home,
}

/// When a trigger counts for a key that has no record.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum NewKey {
    Never,
    /// If its shard is held.
    Here,
    /// The trigger is kept until its shard is held.
    Always,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Topic {
    Work,
    Stopped,
    NoneRunning,
    /// Every handler that is still running has called `stop`.
    OnlyStopping,
    NoWorkers,
    /// The controller has started, and its declared stores have synced.
    Synced,
}

impl<K> Waitable for Machine<K> {
    type Topic = Topic;

    fn readiness(&self, topic: Topic) -> Readiness {
        Readiness::when(match topic {
            Topic::Work | Topic::Stopped => self.is_stopped(),
            Topic::NoneRunning => self.running.is_empty(),
            Topic::OnlyStopping => self.running.values().all(|running| running.is_stopping),
            Topic::NoWorkers => self.spawned_workers == 0,
            Topic::Synced => self.has_synced || self.is_stopped(),
        })
    }

    fn wake_policy(&self, topic: Topic) -> WakePolicy {
        match topic {
            Topic::Work if self.admission.admits_any() => {
                self.scheduler.wake_policy(QueueTopic::Work)
            }
            _ => self.readiness(topic).wake_policy(),
        }
    }
}

impl<K> Machine<K> {
    pub(super) fn is_stopped(&self) -> bool {
        self.admission.stage == Stage::Stopped
    }

    pub(super) fn runs(&self) -> impl Iterator<Item = &Arc<Run<K>>> {
        self.running.values().map(|running| &running.run)
    }

    /// Returns each key with its record, the oldest first.
    pub(super) fn records(&self) -> impl Iterator<Item = (&K, &Record)> {
        self.records.iter().map(|(key, record)| (&key.key, record))
    }

    pub(super) fn lease_ages(&self) -> Vec<Duration> {
        self.scheduler.lease_ages().collect()
    }

    fn record(&mut self, id: KeyId) -> Option<&mut Record> {
        entry(&mut self.records, id).map(|(_, record)| record)
    }

    fn discard(&mut self, garbage: impl Send + 'static) {
        self.effects.push(Effect::Drop(Box::new(garbage)));
    }
}

impl<K: Key> Machine<K> {
    pub(super) fn new(primary: StoreId, inbox: Arc<Monitor<Inbox<K>>>) -> Self {
        let (policy, rng) = (QueueOptions::new().policy, fastrand::Rng::with_seed(0));
        let (timeout, deletion_ttl) = (Duration::MAX, Duration::MAX);
        Self {
            admission: Admission::new(),
            settings: Settings {
                policy,
                timeout,
                deletion_ttl,
                shards: None,
                has_known_keys: false,
            },
            primary,
            inbox,
            arrivals: Vec::new(),
            took_inbox: Time::START,
            records: OrderedMap::default(),
            scheduler: Scheduler::new(0, policy, rng.clone()),
            dependents: Dependents::default(),
            running: BTreeMap::new(),
            waiting: BTreeSet::new(),
            next_report: Time::NEVER,
            next_expiry: Time::NEVER,
            rng,
            issued: (0, 0, 0),
            reported_departures: 0,
            totals: Stats::default(),
            dropped_blocked: 0,
            cut_short: Vec::new(),
            has_synced: false,
            spawned_workers: 0,
            error: None,
            effects: Vec::new(),
        }
    }

    /// Takes the inbox unless that was done less than `gap` ago, and moves on to `now`. Call it before
    /// each event.
    #[inline]
    pub(super) fn advance(&mut self, now: Time, gap: Duration) {
        if now - self.took_inbox >= gap {
            self.took_inbox = now;
            self.take_inbox();
        }
        self.scheduler.advance(now);
    }

    fn take_inbox(&mut self) {
        let (mut arrivals, mut inbox) = (std::mem::take(&mut self.arrivals), self.inbox.lock());
        std::mem::swap(&mut arrivals, &mut inbox.arrivals);
        inbox.is_awaited = self.admission.has_open_shard;
        drop(inbox);
        for Arrival { key, home, reason, time, is_stored } in arrivals.drain(..) {
            self.scheduler.advance(time);
            let key = Placed { key: key.as_ref(), home };
            if !is_stored {
                self.trigger(key, &reason, NewKey::Here);
            } else if let Some((id, record)) = self.insert(key) {
                record.has_object = true;
                self.run_here(id, &reason);
            }
        }
        self.arrivals = arrivals;
    }

    /// Records that an object has left the primary store, after its source had finished the catch-up
    /// `answered`.
    pub(super) fn departed(
        &mut self,
        key: Placed<&K>,
        departure: Departure,
        answered: u64,
        is_replaced: bool,
        reason: &Reason,
    ) {
        self.reported_departures += 1;
        let (number, name) = (key.home.shard, key.key.key);
        let Some((id, record)) = self.insert(key) else { return self.discard(departure) };
        record.has_object = is_replaced;
        let shard = self.admission.shard(number);
        let is_owed =
            shard.alone_since.as_ref().is_some_and(|since| since.precedes(self.primary, answered));
        // The next owner may be a replica that has never seen the object.
        let is_unattended = !shard.is_owned_elsewhere || answered < shard.forwards_until;
        if shard.phase == Phase::Closed && is_unattended {
            self.effects.push(Effect::Post(number, Named::CleanUp(name.clone(), Vec::new())));
        }
        self.add_departure(id, Departure { is_owed, ..departure });
        self.run_here(id, reason);
    }

    /// Records that the key's object has left with its partition. A clean-up that is owed still runs.
    pub(super) fn unwatched(&mut self, key: Hashed<&K>) {
        let Some((id, record)) = self.find(key) else { return };
        record.has_object = false;
        if record.departures.is_empty() {
            self.reset(id);
            // What a run that is under way waits for may never come, so one more lets the key end.
            if self.scheduler.place_of(id.hashed().as_ref()).is_some() {
                self.run_here(id, &Reason::Resync);
            }
        }
    }

    pub(super) fn trigger(&mut self, key: Placed<&K>, reason: &Reason, new: NewKey) {
        let is_closed = self.admission.shard(key.home.shard).phase == Phase::Closed;
        let found = match new {
            _ if is_closed && *reason == Reason::Triggered => {
                return self
                    .effects
                    .push(Effect::Post(key.home.shard, Named::Trigger(key.key.key.clone())));
            }
            NewKey::Here if !is_closed => self.insert(key),
            NewKey::Always => {
                self.insert(key).map(|(id, record)| (record.trigger(reason), (id, record)).1)
            }
            NewKey::Here | NewKey::Never => self.find(key.key),
        };
        if let Some((id, _)) = found {
            self.run_here(id, reason);
        }
    }

    /// Triggers a key that may have no object, unless it has one.
    pub(super) fn trigger_if_absent(&mut self, key: Placed<&K>) {
        if !self.find(key.key).is_some_and(|(_, record)| record.has_object) {
            self.trigger(key, &Reason::FirstList, NewKey::Here);
        }
    }

    /// Triggers every key of one shard that is held, or of all shards wherever they are.
    pub(super) fn trigger_all(&mut self, only: Option<u16>) {
        for id in self.ids(|record| only.is_none_or(|shard| record.home.shard == shard)) {
            self.run_here(id, &Reason::Resync);
        }
        let closed = self
            .admission
            .shards()
            .filter(|(_, shard)| only.is_none() && shard.phase == Phase::Closed);
        self.effects.extend(closed.map(|(number, _)| Effect::Post(number, Named::All)));
    }

    pub(super) fn has_readers(
        &self,
        mut reads: impl Iterator<Item = ReadId>,
        urgency: Urgency,
    ) -> bool {
        reads.any(|read| self.dependents.of(read, urgency).next().is_some())
    }

    /// Triggers the keys that depend on `read`. One that was only waiting for a source or its first
    /// list keeps its reason.
    pub(super) fn trigger_readers(&mut self, read: ReadId, urgency: Urgency, reason: &Reason) {
        // Under a debounce, each further change postpones the run.
        let is_debounced =
            urgency == Urgency::Change && !self.settings.policy.debounce.quiet.is_zero();
        for id in Vec::from_iter(self.dependents.of(read, urgency)) {
            self.dependents.insert(read, id, if is_debounced { urgency } else { urgency.next() });
            let resumes = |record: &&mut Record| {
                record.is_blocked() && (read.kind().is_doubt() || reason.is_routine())
            };
            let original = self.record(id).filter(resumes).map(|record| record.reason.clone());
            self.run_here(id, original.as_ref().unwrap_or(reason));
        }
    }

    /// Makes the readers of an index that is gone depend on `all` instead.
    pub(super) fn widen(&mut self, index: ReadId, all: ReadId) {
        for id in Vec::from_iter(self.dependents.of(index, Urgency::Never)) {
            self.depend(id, all, Urgency::Resync);
        }
    }

    /// Makes `read` trigger the key of `run` from the urgency `least` upwards. Returns `true` if the
    /// edge is new. It does nothing if the run has ended, since a context can outlive its run.
    pub(super) fn read(&mut self, run: &Run<K>, read: ReadId, least: Urgency) -> bool {
        self.is_running(run) && self.depend(run.id, read, least)
    }

    /// Labels an edge that was added a moment ago.
    pub(super) fn label(&mut self, id: KeyId, read: ReadId, label: String) {
        let edges = self.record(id).into_iter().flat_map(|record| &mut record.edges);
        if let Some(edge) = edges.rev().find(|edge| edge.read == read) {
            edge.label = label.into();
        }
    }

    /// Does what has become due, whether or not a worker is free.
    pub(super) fn tick(&mut self, now: Time) {
        if self.next_report <= now {
            let (waiting, mut long) = (Vec::from_iter(self.waiting.iter().copied()), Vec::new());
            for &id in &waiting {
                let Some((key, record)) = entry(&mut self.records, id) else { continue };
                let wait =
                    record.wait.as_ref().filter(|wait| wait.held.is_some() || !record.is_triggered);
                let wait = wait.and_then(|wait| report::Wait::new(now - wait.since, wait.what()));
                long.extend(
                    wait.filter(|wait| wait.waited >= LONG_WAIT)
                        .map(|wait| (key.key.clone(), wait)),
                );
            }
            let longest = long.iter().rev().max_by_key(|(_, wait)| wait.waited).cloned();
            self.effects.push(Effect::LongWaits(long.len(), longest));
            self.next_report = Time::NEVER;
            waiting.first().into_iter().for_each(|&id| self.note_waiting(id, now));
        }
        self.expire_departures(now);
        self.review(now);
    }

    pub(super) fn stats(&self) -> Stats {
        let (queue, totals) = (self.scheduler.stats(), self.totals);
        Stats {
            depth: queue.depth + totals.depth,
            waiting: queue.waiting + totals.waiting,
            parked: queue.parked + totals.parked,
            writes: queue.writes + totals.writes,
            enqueued: queue.enqueued + totals.enqueued,
            retries: queue.retries + totals.retries,
            coalesced: queue.coalesced + totals.coalesced,
            runs: totals.runs,
            failed_runs: totals.failed_runs,
            ..queue
        }
    }

    /// Returns what a stop has left undone. The run that is calling this does not count.
    pub(super) fn leftovers(&mut self) -> report::Stopped<K> {
        let others = self.runs().filter(|run| !run.is_calling()).map(|run| &run.key);
        let unfinished = self.cut_short.iter().chain(others).cloned().collect();
        let Stats { depth, waiting, parked, .. } = self.stats();
        report::Stopped { unfinished, pending: depth + waiting + self.count_blocked(), parked }
    }

    /// Prints the key's record. `store_of` names the store of a read, and `behind` is the store that
    /// keeps the key's shard from opening.
    pub(super) fn explain(
        &mut self,
        key: Placed<&K>,
        now: Time,
        store_of: impl Fn(ReadId) -> String,
        behind: Option<&str>,
    ) -> KeyReport {
        let phase = self.admission.shard(key.home.shard).phase;
        let id = self.find(key.key).map(|(id, _)| id);
        let place = id.and_then(|id| self.scheduler.place_of(id.hashed().as_ref()));
        let is_running = id.is_some_and(|id| self.running.contains_key(&id));
        let is_taking_over = self.settings.shards.is_some() && matches!(phase, Phase::Opening(_));
        let record = id.and_then(|id| self.record(id)).map(|record| &*record);
        let attempts = record.map_or(0, Record::failures);
        let (state, next_run) = match place {
            _ if is_running => (KeyState::Running, None),
            _ if is_taking_over => (KeyState::WaitingForStore, None),
            _ if phase == Phase::Closed => (KeyState::Elsewhere, None),
            Some(Place::Ready) => (KeyState::Queued, Some(Duration::ZERO)),
            Some(Place::Delayed(left)) if attempts > 0 => (KeyState::BackingOff, Some(left)),
            Some(Place::Delayed(left)) => (KeyState::Delayed, Some(left)),
            Some(Place::Parked) => (KeyState::Parked, None),
            _ if record.is_some_and(Record::is_blocked) => (KeyState::WaitingForStore, None),
            Some(Place::InFlight) => (KeyState::WaitingForWrite, None),
            None if record.is_some_and(|record| record.is_triggered) => (KeyState::Queued, None),
            None => (KeyState::Idle, None),
        };
        let waiting = match (phase, record.and_then(|record| record.wait.as_ref())) {
            (Phase::Opening(since), _) if is_taking_over || state == KeyState::Queued => {
                report::Wait::new(now - since, behind)
            }
            (_, Some(wait)) if !is_running && state != KeyState::Queued => {
                report::Wait::new(now - wait.since, wait.what())
            }
            _ => None,
        };
        let edges = record.iter().flat_map(|record| &record.edges);
        let edges = edges.filter(|edge| edge.read.kind() != ReadKind::LateIndex);
        let dependency = |edge: &Edge| {
            Dependency::new(&store_of(edge.read), edge.read.kind(), edge.label.to_string())
        };
        let mut dependencies = Vec::from_iter(edges.map(dependency));
        dependencies.dedup();
        let reason = |record: &Record| {
            if state == KeyState::Queued { record.next_reason() } else { record.reason.clone() }
        };
        let last_error = record.and_then(|record| record.trouble.as_ref()?.last_error.clone());
        KeyReport {
            state,
            reason: record.map(reason),
            attempts,
            last_error,
            next_run,
            dependencies,
            waiting,
        }
    }

    pub(super) fn parked(&mut self) -> Vec<Parked<K>> {
        let parked = self.scheduler.parked().into_iter();
        let with_key = |Parked { work: (id, ()), attempts, error }| {
            Some(Parked { work: entry(&mut self.records, id)?.0.key.clone(), attempts, error })
        };
        parked.filter_map(with_key).collect()
    }

    fn find(&mut self, key: Hashed<&K>) -> Option<(KeyId, &mut Record)> {
        let hash = key.hash >> 32;
        let record = self.records.get_mut(Hashed { hash, ..key })?;
        Some((KeyId { serial: record.serial, hash: hash as u32 }, record))
    }

    /// Returns the key's record, which is made if it is missing, unless the controller has stopped.
    #[inline]
    fn insert(&mut self, Placed { key, home }: Placed<&K>) -> Option<(KeyId, &mut Record)> {
        let (hash, issued) = (key.hash >> 32, &mut self.issued.0);
        let records = Some(&mut self.records).filter(|_| self.admission.stage != Stage::Stopped)?;
        let record = records.get_or_push(Hashed { hash, ..key }, || {
            *issued = issued.checked_add(1).unwrap_or(1);
            Record::new(*issued, home)
        })?;
        Some((KeyId { serial: record.serial, hash: hash as u32 }, record))
    }

    fn ids(&self, keep: impl Fn(&Record) -> bool) -> Vec<KeyId> {
        let kept = self.records.iter().filter(|(_, record)| keep(record));
        kept.map(|(key, record)| KeyId { serial: record.serial, hash: key.hash as u32 }).collect()
    }

    /// Records a trigger and schedules the key, if its shard is held. A takeover runs every key anyway.
    #[inline]
    fn run_here(&mut self, id: KeyId, reason: &Reason) {
        let Some((_, record)) = entry(&mut self.records, id) else { return };
        if self.admission.shard(record.home.shard).phase == Phase::Closed
            || self.admission.stage == Stage::Stopped
        {
            return;
        }
        record.trigger(reason);
        let (trigger, priority) = match reason {
            Reason::Resync => (Trigger::Resync, Priority::Low),
            // Unlike a resync, a first list shortens a failing key's backoff.
            _ if reason.is_routine() => (Trigger::After(Duration::ZERO), Priority::Low),
            _ => (Trigger::Change, Priority::Normal),
        };
        self.schedule(id, trigger, priority);
    }

    #[inline]
    fn schedule(&mut self, id: KeyId, trigger: Trigger, priority: Priority) {
        self.scheduler.add(std::borrow::Cow::Owned(id.hashed()), (), trigger, priority, &mut ());
    }

    fn depend(&mut self, id: KeyId, read: ReadId, least: Urgency) -> bool {
        let Some((_, record)) = entry(&mut self.records, id) else { return false };
        self.running.get_mut(&id).into_iter().for_each(|running| running.reads.push(read));
        let is_new = self.dependents.insert(read, id, least);
        record.edges.extend(is_new.then(|| Edge { read, label: Box::default() }));
        is_new
    }

    fn is_running(&self, run: &Run<K>) -> bool {
        self.running.get(&run.id).is_some_and(|running| running.run.number == run.number)
    }

    fn add_departure(&mut self, id: KeyId, departure: Departure) {
        self.issued.2 += 1;
        let (serial, expires) = (self.issued.2, departure.expires);
        let Some(record) = self.record(id) else { return };
        // Of an object that leaves repeatedly, only the latest departure is kept, besides the key's
        // oldest, which a run may be handling.
        let is_repeated = record.departures.len() > 1;
        let earlier = record.departures.pop_if(|last| is_repeated && last.is(departure.identity));
        record.departures.push(Departure { serial, ..departure });
        self.departures_changed(id, earlier.into_iter().collect());
        self.expire_at(expires);
    }

    fn departures_changed(&mut self, id: KeyId, removed: Vec<Departure>) {
        if let Some((_, record)) = entry(&mut self.records, id) {
            self.admission
                .shard(record.home.shard)
                .note_departures(id, !record.departures.is_empty());
        }
        removed.into_iter().for_each(|departure| self.discard(departure));
    }

    fn note_waiting(&mut self, id: KeyId, now: Time) {
        self.waiting.insert(id);
        if self.next_report == Time::NEVER {
            self.next_report = now + LONG_WAIT;
            self.effects.push(Effect::TickAt(self.next_report));
        }
    }

    /// Returns how many keys wait for a store, and are not in the scheduler.
    fn count_blocked(&mut self) -> usize {
        let waiting = self
            .waiting
            .iter()
            .filter(|id| self.scheduler.place_of(id.hashed().as_ref()).is_none());
        waiting.count() + self.dropped_blocked
    }

    /// Drops a key's work and all that is known of its runs. A run or a hold goes on to its end.
    fn reset(&mut self, id: KeyId) {
        let Some((_, record)) = entry(&mut self.records, id) else { return };
        self.scheduler.cancel(id.hashed().as_ref());
        record.edges.drain(..).for_each(|edge| _ = self.dependents.remove(edge.read, id));
        (record.is_triggered, record.trouble, record.catch_ups) = Default::default();
        record.wait.iter_mut().for_each(|wait| wait.blocked = None);
        self.settle(id);
    }

    /// Frees what a key that has no lease does not need, and forgets it if nothing is left.
    #[inline]
    fn settle(&mut self, id: KeyId) {
        let Some((_, record)) = entry(&mut self.records, id) else { return };
        if record.has_object && record.wait.is_none() {
            return;
        }
        let place = self.scheduler.place_of(id.hashed().as_ref());
        if place != Some(Place::InFlight)
            && record.wait.take_if(|wait| wait.blocked.is_none()).is_some()
        {
            self.waiting.remove(&id);
        }
        let has_work = place.is_some() || record.is_triggered || record.wait.is_some();
        if !record.has_object && record.departures.is_empty() && !has_work {
            record.edges.iter().for_each(|edge| _ = self.dependents.remove(edge.read, id));
            self.records.remove_where(id.hash.into(), |record| record.serial == id.serial);
        }
    }

    fn jitter(&mut self, fraction: f64, delay: Duration) -> Duration {
        Jitter::new(fraction, self.rng.fork()).shorten(delay)
    }
}

#[inline]
fn entry<K>(records: &mut OrderedMap<K, Record>, id: KeyId) -> Option<(&Hashed<K>, &mut Record)> {
    records.find_mut(id.hash.into(), |record| record.serial == id.serial)
}
