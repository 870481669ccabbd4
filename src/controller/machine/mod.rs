//! A controller's state machine: one [`Record`] for each key, the scheduler that orders them, and the
//! [`Admission`] that says which may run.
//!
//! Events come in through the methods, with the time. The machine reads no clock and calls no user
//! code, and leaves all that it wants done as [`Effect`]s. The events that make keys run are in
//! `triggers`, those from the begin of a run to the end of its lease in `runs`, and those of the gate in
//! `shards`.

mod admission;
mod inbox;
mod record;
mod reports;
mod runs;
#[cfg_attr(not(feature = "manager"), allow(dead_code, reason = "only a manager holds elections"))]
mod shards;
mod triggers;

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

use super::edges::{Dependents, KeyId, ReadId, Urgency};
use super::outcome::Error;
use super::report::{self, Dependency, Reason};
use super::run::Run;
use crate::queue::options::{Policy, Priority, QueueOptions};
use crate::queue::scheduler::{Place, Scheduler, Trigger};
use crate::queue::storage::QueueTopic;
use crate::status::Stats;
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
    inbox: Arc<Monitor<Inbox<K>, ()>>,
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
    issued: Serials,
    /// How many departures the primary store has reported.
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

/// The latest serial number of each kind.
#[derive(Default)]
struct Serials {
    records: u32,
    runs: u64,
    departures: u64,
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
    /// The clean-up of this key has been given up.
    Abandoned(K),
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
    #[cfg(any(feature = "manager", test))]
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
            #[cfg(any(feature = "manager", test))]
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

    /// Returns `true` if another worker is busy, and has begun a run since the one with this number.
    pub(super) fn has_overtaken(&self, run: u64) -> bool {
        self.issued.runs > run && !self.running.is_empty()
    }

    fn record(&mut self, id: KeyId) -> Option<&mut Record> {
        entry(&mut self.records, id).map(|(_, record)| record)
    }

    fn discard(&mut self, garbage: impl Send + 'static) {
        self.effects.push(Effect::Drop(Box::new(garbage)));
    }
}

impl<K: Key> Machine<K> {
    pub(super) fn new(primary: StoreId, inbox: Arc<Monitor<Inbox<K>, ()>>) -> Self {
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
            issued: Serials::default(),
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

    /// Does what has become due, whether or not a worker is free.
    pub(super) fn tick(&mut self, now: Time) {
        if self.next_report <= now {
            self.report_long_waits(now);
        }
        self.expire_departures(now);
        self.review(now);
    }

    fn find(&mut self, key: Hashed<&K>) -> Option<(KeyId, &mut Record)> {
        let hash = key.hash >> 32;
        let record = self.records.get_mut(Hashed { hash, ..key })?;
        Some((KeyId { serial: record.serial, hash: hash as u32 }, record))
    }

    /// Returns the key's record, which is made if it is missing, unless the controller has stopped.
    #[inline]
    fn insert(&mut self, Placed { key, home }: Placed<&K>) -> Option<(KeyId, &mut Record)> {
        let (hash, issued) = (key.hash >> 32, &mut self.issued.records);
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
        let is_fair = self.settings.policy.workers_per_tenant.is_some();
        let tenant = is_fair.then(|| self.record(id)).flatten().map(|record| record.home.tenant);
        self.scheduler.add(id.hashed(), (), trigger, priority, tenant.unwrap_or_default());
    }

    fn depend(&mut self, id: KeyId, read: ReadId, least: Urgency) -> bool {
        let Some((_, record)) = entry(&mut self.records, id) else { return false };
        if let Some(running) = self.running.get_mut(&id) {
            running.reads.push(read);
        }
        let is_new = self.dependents.insert(read, id, least);
        record.edges.extend(is_new.then(|| Edge { read, label: Box::default() }));
        is_new
    }

    fn is_running(&self, run: &Run<K>) -> bool {
        self.running.get(&run.id).is_some_and(|running| running.run.number == run.number)
    }

    fn add_departure(&mut self, id: KeyId, departure: Departure) {
        self.issued.departures += 1;
        let (serial, expires) = (self.issued.departures, departure.expires);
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
