//! The election's protocol, as a pure state machine. Plain election is the case of one shard.
//!
//! Two rules keep a shard from having two owners. A holder's right ends `renew_deadline` after it
//! *sent* its last successful write. Others wait the Lease's longer duration after they *saw* that
//! write.
//!
//! A third rule keeps two layouts apart. A replica works in a shard only once the watch has shown
//! its acquisition, with no live Lease of another layout. The watch shows all Leases in the order of
//! their writes, so of two replicas that race, at least one sees the other.

use std::collections::BTreeMap;

use super::balance::{Owner, share};
use super::lease::{
    Lease, LeaseId, Phase, Predecessor, Purpose, Record, Tenure, Timing, layout_of,
};
use crate::time::Time;

/// How many writes may wait for their answers at once. Each can take a connection.
const MAX_IN_FLIGHT: usize = 16;

/// The holder of a Lease that has just been created.
const NOBODY: &str = "nobody-yet";

#[derive(Debug)]
pub(super) enum Command {
    /// Send this, and report its one answer.
    Write(Write),
    /// List the Leases and watch them anew, because the watch has fallen behind.
    List,
    Open {
        shard: u16,
        term: u64,
        until: Time,
        predecessor: Predecessor,
    },
    Extend {
        shard: u16,
        until: Time,
    },
    /// Start no more work in the shard, and report when it is drained.
    Drain(u16),
    Close(u16),
}

/// A write that must fail unless the Lease is still at `base`, or still missing.
#[derive(Clone, Debug)]
pub(super) struct Write {
    pub(super) lease: LeaseId,
    pub(super) purpose: Purpose,
    pub(super) base: Option<Record>,
    pub(super) holder: String,
    pub(super) term: u64,
    pub(super) note: Option<String>,
}

pub(super) enum Answer {
    Written(Record),
    Conflict,
    /// The write may still take effect.
    Failed,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Membership {
    Observing,
    Joined,
    Leaving,
}

pub(super) struct Elector {
    identity: String,
    shards: u16,
    timing: Timing,
    membership: Membership,
    leases: BTreeMap<LeaseId, Lease>,
    /// Whether a list has ended, and the watch after it has not.
    is_watching: bool,
    has_list_failed: bool,
    /// After an outage every Lease has expired. Until this time, each is left to its holder.
    recovery_ends: Time,
}

/// The inputs. Call [`step`](Self::step) after each.
impl Elector {
    pub(super) fn new(identity: String, shards: u16, timing: Timing) -> Self {
        Self {
            identity,
            shards,
            timing,
            membership: Membership::Observing,
            leases: (0..shards).map(|shard| (LeaseId::Shard(shard), Lease::default())).collect(),
            is_watching: false,
            has_list_failed: false,
            recovery_ends: Time::START,
        }
    }

    /// Joins or leaves. A replica that is leaving cannot join again.
    pub(super) fn advance_to(&mut self, membership: Membership) {
        self.membership = self.membership.max(membership);
    }

    pub(super) fn listed(&mut self, mut records: BTreeMap<LeaseId, Record>, now: Time) {
        for &id in records.keys() {
            self.leases.entry(id).or_default();
        }
        for (id, lease) in &mut self.leases {
            lease.observe(records.remove(id), now);
        }
        self.is_watching = true;
        if std::mem::take(&mut self.has_list_failed) {
            self.recovery_ends = now + self.timing.retry * 2;
        }
    }

    pub(super) fn list_failed(&mut self) {
        self.has_list_failed = true;
    }

    /// Takes an event of the watch. `record` is `None` if the Lease was deleted.
    pub(super) fn observed(&mut self, id: LeaseId, record: Option<Record>, now: Time) {
        self.leases.entry(id).or_default().observe(record, now);
    }

    pub(super) fn watch_ended(&mut self) {
        self.is_watching = false;
    }

    pub(super) fn answered(&mut self, id: LeaseId, answer: Answer, now: Time) -> Option<Command> {
        let lease = self.leases.get_mut(&id)?;
        let (purpose, sent) = lease.in_flight.take()?;
        let record = match answer {
            Answer::Written(record) => record,
            Answer::Conflict => {
                lease.conflicted(sent + self.timing.retry, now);
                return None;
            }
            Answer::Failed => {
                lease.not_before = sent + self.timing.retry;
                return None;
            }
        };
        let (term, predecessor) = (record.term, std::mem::take(&mut lease.predecessor));
        lease.wrote(record, now);
        match (purpose, id) {
            (Purpose::Reserve, _) => {}
            (Purpose::Release, _) => lease.tenure = None,
            (Purpose::Acquire, _) => {
                let is_shard = matches!(id, LeaseId::Shard(_));
                let phase = if is_shard { Phase::Unconfirmed(predecessor) } else { Phase::Working };
                lease.tenure = Some(Tenure { term, began: sent, renewed: sent, phase });
            }
            (Purpose::Renew, _) => {
                let deadline = self.timing.renew_deadline;
                lease.tenure.as_mut().filter(|tenure| now < tenure.renewed + deadline)?.renewed =
                    sent;
                let LeaseId::Shard(shard) = id else { return None };
                return Some(Command::Extend { shard, until: sent + deadline });
            }
        }
        None
    }

    /// Reports that no work is left in a shard that was to be drained.
    pub(super) fn drained(&mut self, shard: u16, note: Option<String>) {
        let tenure =
            self.leases.get_mut(&LeaseId::Shard(shard)).and_then(|lease| lease.tenure.as_mut());
        if let Some(tenure) = tenure.filter(|tenure| tenure.phase == Phase::Draining) {
            tenure.phase = Phase::Releasing(note);
        }
    }
}

/// The outputs.
impl Elector {
    pub(super) fn step(&mut self, now: Time) -> Vec<Command> {
        let mut commands = Vec::new();
        self.end_lost_tenures(now, &mut commands);
        self.confirm_tenures(&mut commands);
        let wanted = self.rebalance(now, &mut commands);
        self.write(&wanted, now, &mut commands);

        let is_overdue = |since: Time| now >= since + self.timing.retry;
        if self.is_watching
            && self.leases.values().any(|lease| lease.awaited_since.is_some_and(is_overdue))
        {
            self.is_watching = false;
            commands.push(Command::List);
        }
        commands
    }

    /// Returns when to step again, if there is no input before then.
    pub(super) fn deadline(&self, now: Time) -> Time {
        let Timing { renew_deadline, retry, .. } = self.timing;
        let times = self.leases.values().flat_map(|lease| {
            let renewed = lease.tenure.as_ref().map_or(Time::NEVER, |tenure| tenure.renewed);
            let awaited = lease.awaited_since.unwrap_or(Time::NEVER);
            let own =
                [renewed + retry, renewed + renew_deadline, awaited + retry, lease.not_before];
            own.into_iter().chain(lease.lapse(self.timing)).chain([lease.expiry(self.timing)])
        });
        times.chain([self.recovery_ends]).filter(|&time| time > now).min().unwrap_or(Time::NEVER)
    }

    pub(super) fn has_left(&self) -> bool {
        self.membership == Membership::Leaving
            && self.leases.values().all(|lease| lease.tenure.is_none() && lease.in_flight.is_none())
    }

    pub(super) fn is_owned_elsewhere(&self, shard: u16, now: Time) -> bool {
        let record =
            self.leases.get(&LeaseId::Shard(shard)).and_then(|lease| self.live(lease, now));
        record.is_some_and(|record| {
            record.holder != self.identity && !record.holder.starts_with(NOBODY)
        })
    }

    /// Returns the latest time at which the right to a shard ended without a renewal, if this replica
    /// may have to take that shard over.
    pub(super) fn latest_lapse(&self, now: Time) -> Option<Time> {
        let shards = self.leases.range(LeaseId::Shard(0)..LeaseId::Shard(self.shards));
        let lapses = shards.filter_map(|(_, lease)| lease.lapse(self.timing));
        let may_take = self.is_watching && self.membership == Membership::Joined;
        lapses.filter(|&lapse| may_take && lapse <= now).max()
    }

    /// Returns why this replica takes no shard, if the reason is not an ordinary holder.
    pub(super) fn obstacle(&self, now: Time) -> Option<String> {
        let name = |layout: &str| if layout.is_empty() { "no shards" } else { layout }.to_owned();
        if let Some(rival) = self.rival(now) {
            let (theirs, ours) = (name(rival.layout()), name(layout_of(&self.identity)));
            return Some(format!(
                "waiting until no replica works with {theirs}, as this one has {ours}"
            ));
        }
        let mut records = self.leases.values().filter_map(|lease| self.live(lease, now));
        records.any(|record| record.holder.starts_with(NOBODY)).then(|| {
            let duration = self.timing.lease;
            format!("waiting up to {duration:?} for a new Lease, in case it replaces a deleted one")
        })
    }

    fn end_lost_tenures(&mut self, now: Time, commands: &mut Vec<Command>) {
        for (&id, lease) in &mut self.leases {
            let Some(tenure) = &lease.tenure else { continue };
            let is_ours =
                |record: &Record| record.holder == self.identity && record.term == tenure.term;
            if now >= tenure.renewed + self.timing.renew_deadline
                || !lease.record().is_some_and(is_ours)
            {
                lease.tenure = None;
                if let LeaseId::Shard(shard) = id {
                    commands.push(Command::Close(shard));
                }
            }
        }
    }

    fn confirm_tenures(&mut self, commands: &mut Vec<Command>) {
        for shard in 0..self.shards {
            let id = LeaseId::Shard(shard);
            let Some(Lease { tenure: Some(tenure), seen: Some(seen), .. }) = self.leases.get(&id)
            else {
                continue;
            };
            let Phase::Unconfirmed(predecessor) = &tenure.phase else { continue };
            if seen.holder != self.identity || seen.term != tenure.term {
                continue;
            }
            // The watch has shown all that came before the acquisition, but maybe nothing later.
            let phase =
                if self.rival(tenure.began).is_some() || self.membership == Membership::Leaving {
                    Phase::Releasing(None)
                } else {
                    let until = tenure.renewed + self.timing.renew_deadline;
                    commands.push(Command::Open {
                        shard,
                        term: tenure.term,
                        until,
                        predecessor: predecessor.clone(),
                    });
                    Phase::Working
                };
            if let Some(tenure) = self.leases.get_mut(&id).and_then(|lease| lease.tenure.as_mut()) {
                tenure.phase = phase;
            }
        }
    }

    /// Begins to drain the shards that this replica should give up, and returns the Leases that it
    /// should hold.
    fn rebalance(&mut self, now: Time, commands: &mut Vec<Command>) -> Vec<LeaseId> {
        let (mut quota, wanted) = match self.membership {
            Membership::Joined => self.plan(now),
            Membership::Observing | Membership::Leaving => (0, Vec::new()),
        };
        for (&id, lease) in &mut self.leases {
            let Some(tenure) = &mut lease.tenure else { continue };
            match (id, &tenure.phase) {
                (LeaseId::Replica(_), _) if self.membership == Membership::Leaving => {
                    tenure.phase = Phase::Releasing(None);
                }
                (LeaseId::Shard(shard), Phase::Working) if quota == 0 => {
                    tenure.phase = Phase::Draining;
                    commands.push(Command::Drain(shard));
                }
                (LeaseId::Shard(_), Phase::Working) => quota -= 1,
                _ => {}
            }
        }
        wanted
    }

    /// Returns how many shards to keep, and which Leases to hold.
    fn plan(&self, now: Time) -> (usize, Vec<LeaseId>) {
        let may_take = now >= self.recovery_ends;
        let is_ours = |lease: &Lease| {
            matches!(lease.in_flight, Some((Purpose::Acquire, _)))
                || lease.record().is_some_and(|record| record.holder == self.identity)
        };
        let mut replicas = vec![self.identity.as_str()];
        if self.shards > 1 {
            let slots = self.leases.range(..LeaseId::Shard(0));
            if slots.clone().all(|(_, slot)| slot.tenure.is_none()) {
                let is_free = |id: &LeaseId| {
                    self.leases.get(id).is_none_or(|lease| self.live(lease, now).is_none())
                };
                let free =
                    || (0..=u16::MAX).map(LeaseId::Replica).find(is_free).filter(|_| may_take);
                let ours = slots.clone().find(|(_, slot)| is_ours(slot)).map(|(&id, _)| id);
                return (usize::MAX, ours.or_else(free).into_iter().collect());
            }
            let holders = slots.filter_map(|(_, slot)| self.live(slot, now));
            replicas.clear();
            for record in holders.filter(|record| record.layout() == layout_of(&self.identity)) {
                if !replicas.contains(&record.holder.as_str()) {
                    replicas.push(&record.holder);
                }
            }
        }
        let position = |holder: &str| replicas.iter().position(|&replica| replica == holder);
        let Some(me) = position(&self.identity) else { return (usize::MAX, Vec::new()) };
        let shards = self.leases.range(LeaseId::Shard(0)..LeaseId::Shard(self.shards));
        let owner = |(_, lease): (_, &Lease)| match self.live(lease, now) {
            _ if is_ours(lease) => Owner::Replica(me),
            Some(record) => position(&record.holder).map_or(Owner::Other, Owner::Replica),
            None => Owner::Nobody,
        };
        let share = share(&Vec::from_iter(shards.clone().map(owner)), replicas.len(), me);
        if self.rival(now).is_some() {
            return (share.quota, Vec::new());
        }
        let ours = shards.filter(|(_, lease)| is_ours(lease)).map(|(&id, _)| id);
        let free = share.take.into_iter().filter(|_| may_take).map(LeaseId::Shard);
        (share.quota, ours.chain(free).collect())
    }

    /// Sends the writes that are due, the oldest renewals first.
    fn write(&mut self, wanted: &[LeaseId], now: Time, commands: &mut Vec<Command>) {
        for &id in wanted {
            self.leases.entry(id).or_default();
        }
        let mut due: Vec<(Time, LeaseId, Purpose)> = Vec::new();
        let mut room = MAX_IN_FLIGHT;
        for (&id, lease) in &self.leases {
            match &lease.tenure {
                _ if lease.in_flight.is_some() => room = room.saturating_sub(1),
                _ if now < lease.not_before => {}
                Some(Tenure { phase: Phase::Unconfirmed(_), .. }) => {}
                Some(Tenure { phase: Phase::Releasing(_), renewed, .. }) => {
                    due.push((*renewed, id, Purpose::Release));
                }
                Some(Tenure { renewed, .. }) if now >= *renewed + self.timing.retry => {
                    due.push((*renewed, id, Purpose::Renew));
                }
                None if self.is_watching && wanted.contains(&id) => {
                    let is_new = lease.record().is_none() && matches!(id, LeaseId::Shard(_));
                    due.push((now, id, if is_new { Purpose::Reserve } else { Purpose::Acquire }));
                }
                _ => {}
            }
        }
        due.sort_by_key(|&(since, ..)| since);
        for (_, id, purpose) in due.into_iter().take(room) {
            let Some(lease) = self.leases.get_mut(&id) else { continue };
            let base = lease.record().cloned();
            let term = base.as_ref().map_or(lease.highest_term, |base| base.term);
            let (holder, term, note) = match (purpose, &lease.tenure) {
                (Purpose::Reserve, _) => match layout_of(&self.identity) {
                    "" => (NOBODY.to_owned(), term, None),
                    layout => (format!("{NOBODY}#{layout}"), term, None),
                },
                (Purpose::Acquire, _) => {
                    (self.identity.clone(), term.max(lease.highest_term) + 1, None)
                }
                (_, Some(Tenure { phase: Phase::Releasing(note), .. })) => {
                    (String::new(), term, note.clone())
                }
                _ => (self.identity.clone(), term, None),
            };
            lease.sent(purpose, self.timing, now);
            commands.push(Command::Write(Write { lease: id, purpose, base, holder, term, note }));
        }
    }

    /// Returns the record if someone holds the Lease at `time`.
    fn live<'a>(&self, lease: &'a Lease, time: Time) -> Option<&'a Record> {
        lease.record().filter(|_| time < lease.expiry(self.timing))
    }

    /// Returns a shard that is held at `time` by a replica which divides the keys differently.
    fn rival(&self, time: Time) -> Option<&Record> {
        let shards = self.leases.range(LeaseId::Shard(0)..);
        let mut held = shards.filter_map(|(_, lease)| self.live(lease, time));
        held.find(|record| record.layout() != layout_of(&self.identity))
    }
}
