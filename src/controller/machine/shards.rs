//! The events of the gate: the start, a resume, a takeover, the end of a term, and the stop.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::record::Record;
use super::{Departure, Effect, Machine, NewKey, Phase, Placed, Settings, Stage, entry};
use crate::controller::barrier::{Barrier, CatchUpId};
use crate::controller::edges::KeyId;
use crate::controller::gate::RunGuard;
use crate::controller::report::Reason;
use crate::queue::options::Priority;
use crate::queue::scheduler::{Scheduler, Trigger};
use crate::time::Time;
use crate::util::hash::Key;

/// How long a drained shard waits for the stores to show its last writes. If they do, the next owner
/// can start without asking the source how far it has got.
const WAIT_FOR_WRITES: Duration = Duration::from_millis(500);

/// Work for the replica that owns a shard.
pub(crate) enum Named<K> {
    All,
    Trigger(K),
    /// A key that may have no object, with the uids of the objects whose clean-ups are owed.
    CleanUp(K, Vec<String>),
}

/// A shard that the controller has let go of.
pub(crate) struct Release<K> {
    pub(crate) guard: Arc<RunGuard>,
    /// A store that has passed it shows all that the earlier owners wrote.
    pub(crate) barrier: Barrier,
    /// Whether the stores show all that this replica has written.
    pub(crate) shows_all_writes: bool,
    pub(crate) was_open: bool,
    pub(crate) left: Vec<Named<K>>,
}

impl<K: Key> Machine<K> {
    /// Applies the settings. Returns the triggers so far, which have to be made again.
    pub(crate) fn configure(
        &mut self,
        settings: Settings,
        mut rng: fastrand::Rng,
        now: Time,
    ) -> Vec<(K, Reason)> {
        self.scheduler = Scheduler::new(0, settings.policy, rng.fork());
        (self.settings, self.rng) = (settings, rng);
        match settings.shards {
            Some(count) => self.admission.divide(count),
            None => self.admission.set_phase(0, Phase::Opening(now)),
        }
        let early = take(&mut self.records);
        early.iter().map(|(key, record)| (key.key.clone(), record.reason.clone())).collect()
    }

    /// Ends a pause. Another replica may have worked meanwhile, unless an election rules that out.
    pub(crate) fn resume(&mut self, barrier: &Barrier, now: Time) {
        if !take(&mut self.admission.is_paused) {
            return;
        }
        for number in 0..self.admission.count() {
            let shard = self.admission.shard(number);
            let is_alone = shard.guard.is_some();
            if shard.phase != Phase::Closed {
                self.set_barrier(number, barrier, is_alone, now);
            }
        }
    }

    /// Takes over the shards of these guards, and triggers their keys.
    pub(crate) fn take_over(&mut self, terms: Vec<(RunGuard, Barrier)>, now: Time) {
        self.review(now);
        let new = BTreeSet::from_iter(terms.iter().map(|(guard, _)| guard.term().shard));
        for (guard, barrier) in terms {
            let term = Arc::clone(guard.term());
            let shard = self.admission.shard(term.shard);
            let last_term = shard.last_term.replace(term.number);
            let is_alone = last_term.is_some() && last_term == term.previous.own_term;
            (shard.guard, shard.forwards_until) = (Some(Arc::new(guard)), 0);
            shard.tell_election();
            self.set_barrier(term.shard, &barrier, is_alone, now);
        }
        if !new.is_empty() {
            for id in self.ids(|record| new.contains(&record.home.shard)) {
                self.run_here(id, &Reason::FirstList);
            }
        }
    }

    /// Takes work that another replica has named. It is passed on if its shard is not held.
    pub(crate) fn receive_clean_up(&mut self, key: Placed<&K>, uids: Vec<String>) {
        let shard = key.home.shard;
        if self.admission.shard(shard).phase == Phase::Closed {
            return self
                .effects
                .push(Effect::Post(shard, Named::CleanUp(key.key.key.clone(), Vec::new())));
        }
        self.trigger(Placed { ..key }, &Reason::Deleted, NewKey::Here);
        let Some((id, record)) = self.find(key.key).filter(|_| !uids.is_empty()) else { return };
        // No successor of the oldest has been handled, so all that came after it are owed too.
        let is_named =
            |departure: &Departure| departure.uid.as_ref().is_some_and(|uid| uids.contains(uid));
        let oldest = record.departures.iter().position(is_named).unwrap_or(record.departures.len());
        let seen = record.departures.split_off(oldest);
        let unseen =
            uids.into_iter().filter(|uid| seen.iter().all(|it| it.uid.as_ref() != Some(uid)));
        for departure in
            Vec::from_iter(unseen.map(Some).map(Departure::unseen)).into_iter().chain(seen)
        {
            self.add_departure(id, Departure { is_owed: true, ..departure });
        }
    }

    /// Records that the declared stores have passed `barrier`.
    pub(crate) fn open(&mut self, number: u16, barrier: &Barrier, now: Time) {
        let shard = self.admission.shard(number);
        if matches!(shard.phase, Phase::Opening(_)) && shard.barrier.is(barrier) {
            shard.was_open = true;
            self.admission.set_phase(number, Phase::Open);
            self.effects.push(Effect::Opened);
            self.review_shards(number..number + 1, now);
            if self.settings.has_known_keys {
                self.schedule(KeyId::KNOWN_KEYS, Trigger::After(Duration::ZERO), Priority::Normal);
            }
        }
    }

    pub(crate) fn set_owned_elsewhere(&mut self, is_owned: &[bool]) {
        (0..)
            .zip(is_owned)
            .for_each(|(shard, &is)| self.admission.shard(shard).is_owned_elsewhere = is);
    }

    /// Makes a shard that was released forward deletions only until this catch-up has finished.
    pub(crate) fn forward_until(&mut self, shard: u16, catch_up: CatchUpId) {
        let until = &mut self.admission.shard(shard).forwards_until;
        *until = catch_up.min(*until);
    }

    /// Returns the catch-up after which no deletion is forwarded any more.
    pub(crate) fn forwards_until(&self) -> CatchUpId {
        self.admission.shards().map(|(_, shard)| shard.forwards_until).max().unwrap_or_default()
    }

    /// Acts on the present state of each shard's term.
    pub(crate) fn review(&mut self, now: Time) {
        self.review_shards(0..self.admission.count(), now);
    }

    /// Lets no more runs begin, and ends the waits for writes.
    pub(crate) fn stop(&mut self, now: Time) {
        self.admission.stage = Stage::Stopped;
        for id in Vec::from_iter(self.waiting.iter().copied()) {
            self.advance_wait(id, now);
        }
        self.review(now);
    }

    /// Frees the keys of a controller that has stopped. It keeps its last stats.
    pub(crate) fn clear(&mut self) {
        let held = self.admission.shards().filter(|(_, shard)| shard.guard.is_some());
        self.close(Vec::from_iter(held.map(|(number, _)| number)));
        (self.dropped_blocked, self.totals) = (self.count_blocked(), self.stats());
        self.scheduler = Scheduler::new(0, self.settings.policy, self.rng.fork());
        (self.dependents, self.waiting, self.arrivals) = Default::default();
        self.inbox.write(|inbox| inbox.arrivals = Vec::new());
        (0..self.admission.count()).for_each(|shard| self.admission.shard(shard).departed.clear());
        let mut records = take(&mut self.records);
        while let Some((_, Record { departures, wait, .. })) = records.pop_front() {
            departures.into_iter().for_each(|departure| self.discard(departure));
            wait.into_iter().for_each(|wait| self.discard(wait));
        }
    }

    /// Lets go of the shards whose terms are closed or drained, and schedules the keys of the others
    /// that were set aside.
    pub(super) fn review_shards(&mut self, numbers: Range<u16>, now: Time) {
        let (is_stopped, mut ended) = (self.is_stopped(), Vec::new());
        for number in numbers {
            let shard = self.admission.shard(number);
            match shard.term() {
                Some(term) if term.is_closed() => ended.push(number),
                Some(term) if term.is_ending() || is_stopped => {
                    let until = *shard.writes_until.get_or_insert(now + WAIT_FOR_WRITES);
                    match (shard.running, shard.held) {
                        (0, 1..) if now < until => self.effects.push(Effect::TickAt(until)),
                        (0, _) => ended.push(number),
                        _ => {}
                    }
                }
                _ if shard.phase == Phase::Open => {
                    for id in take(&mut shard.set_aside) {
                        let due = self.record(id).filter(|record| record.is_triggered);
                        if let Some(reason) = due.map(|record| record.reason.clone()) {
                            self.run_here(id, &reason);
                        }
                    }
                }
                _ => {}
            }
        }
        self.close(ended);
    }

    pub(super) fn expire_at(&mut self, time: Time) {
        if time < self.next_expiry && self.settings.deletion_ttl != Duration::MAX {
            self.next_expiry = time;
            self.effects.push(Effect::TickAt(time));
        }
    }

    /// Forgets the departures that another replica has had time to handle.
    pub(super) fn expire_departures(&mut self, now: Time) {
        if self.next_expiry > now {
            return;
        }
        self.next_expiry = Time::NEVER;
        let (is_paused, mut next) = (self.admission.is_paused, Time::NEVER);
        for number in 0..self.admission.count() {
            let shard = self.admission.shard(number);
            let is_attended = if shard.phase == Phase::Closed {
                shard.is_owned_elsewhere
            } else {
                is_paused && shard.guard.is_none()
            };
            for id in shard.departed.clone() {
                let may_expire = is_attended && !self.running.contains_key(&id);
                let Some(record) = self.record(id) else { continue };
                let expired = Vec::from_iter(
                    record.departures.extract_if(.., |it| may_expire && it.expires <= now),
                );
                next = record
                    .departures
                    .iter()
                    .map(|departure| departure.expires)
                    .fold(next, Time::min);
                if !record.has_object && record.departures.is_empty() {
                    self.reset(id);
                }
                self.admission.shard(number).departed.remove(&id);
                self.departures_changed(id, expired);
            }
        }
        self.expire_at(
            next.max(now + (self.settings.deletion_ttl / 10).max(Duration::from_secs(1))),
        );
    }

    /// Makes a shard wait for `barrier`. Unless this replica has been alone in it all along, none of its
    /// departures is known to be owed any more.
    fn set_barrier(&mut self, number: u16, barrier: &Barrier, is_alone: bool, now: Time) {
        self.admission.set_phase(number, Phase::Opening(now));
        let shard = self.admission.shard(number);
        shard.barrier = barrier.clone();
        if !is_alone {
            shard.alone_since = Some(barrier.clone());
            for &id in &shard.departed {
                let departures =
                    entry(&mut self.records, id).into_iter().flat_map(|(_, it)| &mut it.departures);
                departures.for_each(|departure| departure.is_owed = false);
            }
        }
    }

    /// Closes these shards, and names the work in them that a takeover would not find by itself.
    fn close(&mut self, numbers: Vec<u16>) {
        let (is_stopped, mut releases) = (self.is_stopped(), BTreeMap::new());
        for number in numbers {
            let shard = self.admission.shard(number);
            let shows_all_writes = !is_stopped
                && shard.phase == Phase::Open
                && shard.running + shard.held == 0
                && !shard.has_lost_write;
            shard.has_lost_write = false;
            (shard.forwards_until, shard.writes_until, shard.set_aside) =
                (CatchUpId::MAX, None, Vec::new());
            let guard = shard.guard.take().map(|guard| Release {
                guard,
                barrier: shard.barrier.clone(),
                shows_all_writes,
                was_open: take(&mut shard.was_open),
                left: Vec::new(),
            });
            releases.extend(guard.map(|release| (number, release)));
            self.admission.set_phase(number, Phase::Closed);
        }
        if releases.is_empty() {
            return;
        }
        // A controller that was stopped on purpose may be added again, and then handle the successors.
        let is_in_doubt = is_stopped && self.error.is_none();
        for id in self.ids(|record| releases.contains_key(&record.home.shard)) {
            let Some((key, record)) = entry(&mut self.records, id) else { continue };
            let Some(release) = releases.get_mut(&record.home.shard) else { continue };
            let owed = || record.departures.iter().filter(|departure| departure.is_owed);
            if !record.has_object || owed().next().is_some() {
                let uids = owed()
                    .filter(|_| !is_in_doubt)
                    .filter_map(|departure| departure.uid.clone())
                    .collect();
                release.left.push(Named::CleanUp(key.key.clone(), uids));
            }
            self.reset(id);
        }
        self.effects.extend(releases.into_values().map(Effect::Release));
    }
}
