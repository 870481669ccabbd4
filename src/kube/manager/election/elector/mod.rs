//! The election's protocol, as a pure state machine. Plain election is the case of one shard.
//!
//! Two rules keep a shard from having two owners. A holder's right ends `renew_deadline` after it
//! *sent* its last successful write. Others wait the Lease's longer duration after they *saw* that
//! write.
//!
//! A third rule keeps two layouts apart. A replica works in a shard only once the watch has shown
//! its acquisition, and only while no Lease of another layout is live. The watch shows all Leases in the
//! order of their writes, so of two replicas that race, at least one sees the other.
//!
//! Each acquisition of a shard takes a term above those of all shards, so a key's term rises whichever
//! shard the key is in.

mod writes;

use std::collections::BTreeMap;
use std::hash::{BuildHasher, Hash, Hasher};
use std::mem::take;
use std::time::Duration;

use fnv::{FnvBuildHasher, FnvHasher};
pub(super) use writes::{Answer, Write};

use super::balance::{Owner, share};
use super::journal::{Cause, Trouble};
use super::lease::{Lease, LeaseId, Phase, Purpose, Timing};
use super::record::{Record, layout_of};
use crate::controller::gate::{Handover, Previous};
use crate::controller::mail::Mail;
use crate::time::Time;

/// The holder of a Lease that has just been created.
const NOBODY: &str = "nobody-yet";

/// How long a replica keeps more than its share, because it owes clean-ups in those shards. It has the
/// objects' last states, which the next owner may lack.
const LONGEST_DELAY: Duration = Duration::from_secs(120);

#[derive(Debug)]
pub(super) enum Command {
    /// Send this, and report its one answer.
    Write(Box<Write>),
    /// List the Leases and watch them anew, because the watch has fallen behind.
    List,
    Open {
        shard: u16,
        term: u64,
        until: Time,
        previous: Previous,
        mail: Mail,
    },
    Extend {
        shard: u16,
        until: Time,
    },
    /// Start no more work in the shard, and report when it is drained.
    Drain {
        shard: u16,
        cancels_work: bool,
    },
    Close(u16),
    Deliver(u16, Mail),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Membership {
    Observing,
    Joined,
    Leaving,
}

/// Whether a replica's stores let it work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fitness {
    Fit,
    /// A store is in trouble, but not for long yet.
    Doubtful,
    Unfit,
}

pub(super) struct Elector {
    identity: String,
    shards: u16,
    timing: Timing,
    membership: Membership,
    fitness: Fitness,
    /// Whether it stays out of the election, because it is unfit and a fit replica has offered to work.
    has_yielded: bool,
    /// Since when some shard has had no holder, and since when this replica has had more than its share.
    vacant_since: Option<Time>,
    over_quota_since: Option<Time>,
    leases: BTreeMap<LeaseId, Lease>,
    /// Whether a list has ended, and the watch after it has not.
    is_watching: bool,
    has_list_failed: bool,
    /// Until this time it takes no Lease. After an outage all have expired, and each is left to its holder.
    takes_from: Time,
    /// How many clean-ups there was no room for, since this was last taken.
    pub(super) lost_clean_ups: usize,
}

/// The inputs. Call [`step`](Self::step) after each.
impl Elector {
    pub(super) fn new(identity: String, shards: u16, timing: Timing) -> Self {
        Self {
            identity,
            shards,
            timing,
            membership: Membership::Observing,
            fitness: Fitness::Fit,
            has_yielded: false,
            vacant_since: None,
            over_quota_since: None,
            leases: (0..shards).map(|shard| (LeaseId::Shard(shard), Lease::default())).collect(),
            is_watching: false,
            has_list_failed: false,
            takes_from: Time::START,
            lost_clean_ups: 0,
        }
    }

    /// Joins or leaves. A replica that is leaving cannot join again.
    pub(super) fn advance_to(&mut self, membership: Membership) {
        self.membership = self.membership.max(membership);
    }

    /// Makes it as if `span` had not passed.
    #[cfg(feature = "testing")]
    pub(super) fn skip(&mut self, span: std::time::Duration) {
        let own = self
            .vacant_since
            .iter_mut()
            .chain(&mut self.over_quota_since)
            .chain([&mut self.takes_from]);
        let of_leases = self.leases.values_mut().flat_map(|lease| {
            let renewed = lease.tenure.as_mut().map(|tenure| &mut tenure.renewed);
            renewed.into_iter().chain(&mut lease.awaited_since).chain([&mut lease.renewed_at])
        });
        own.chain(of_leases).for_each(|time| *time = *time + span);
    }

    pub(super) fn set_fitness(&mut self, fitness: Fitness) {
        self.fitness = fitness;
    }

    pub(super) fn listed(&mut self, mut records: BTreeMap<LeaseId, Record>, now: Time) {
        for &id in records.keys() {
            self.leases.entry(id).or_default();
        }
        for (id, lease) in &mut self.leases {
            let is_new = lease.record().is_none() && matches!(id, LeaseId::Replica(_));
            lease.observe(records.remove(id), now);
            lease.is_on_probation |= is_new;
        }
        self.is_watching = true;
        if take(&mut self.has_list_failed) {
            self.takes_from = now + self.timing.retry * 2;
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

    /// Reports that no work is left in a shard that was to be drained.
    pub(super) fn drained(&mut self, shard: u16, handover: Handover) {
        let lease = self.leases.get_mut(&LeaseId::Shard(shard));
        match lease.and_then(|lease| lease.tenure.as_mut()).filter(|it| it.phase == Phase::Draining)
        {
            Some(tenure) => tenure.phase = Phase::Releasing(handover),
            None => self.post(shard, handover.mail),
        }
    }

    /// Takes mail for whoever owns the shard.
    pub(super) fn post(&mut self, shard: u16, mail: Mail) {
        let outgoing = &mut self.leases.entry(LeaseId::Shard(shard)).or_default().outgoing;
        self.lost_clean_ups += outgoing.absorb(mail.in_doubt());
    }
}

/// The outputs.
impl Elector {
    /// `owes` tells the shards in which clean-ups are left to do.
    pub(super) fn step(&mut self, now: Time, owes: impl Fn(u16) -> bool) -> Vec<Command> {
        let mut commands = Vec::new();
        self.end_lost_tenures(now, &mut commands);
        self.confirm_tenures(now, &mut commands);
        self.deliver_mail(now, &mut commands);
        let wanted = self.rebalance(now, owes, &mut commands);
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
        let Timing { lease: duration, renew_deadline, retry } = self.timing;
        let times = self.leases.values().flat_map(|lease| {
            let renewed = lease.tenure.as_ref().map_or(Time::NEVER, |tenure| tenure.renewed);
            let awaited = lease.awaited_since.unwrap_or(Time::NEVER);
            let own = [
                renewed + retry,
                renewed + renew_deadline,
                awaited + retry,
                lease.not_before,
                lease.next_post,
            ];
            own.into_iter().chain(lease.lapse(self.layout())).chain([lease.expiry(self.timing)])
        });
        let returns = self.vacant_since.map(|since| since + duration);
        times
            .chain([self.takes_from])
            .chain(returns)
            .filter(|&time| time > now)
            .min()
            .unwrap_or(Time::NEVER)
    }

    /// Returns `true` if it is leaving, holds no Lease, and has sent all its mail.
    pub(super) fn has_left(&self) -> bool {
        let is_done = |lease: &Lease| {
            lease.tenure.is_none() && lease.in_flight.is_none() && lease.outgoing.is_empty()
        };
        self.membership == Membership::Leaving && self.leases.values().all(is_done)
    }

    pub(super) fn is_holding(&self) -> bool {
        self.own_shards().any(|(_, lease)| lease.tenure.is_some())
    }

    pub(super) fn count_unsent_clean_ups(&self) -> usize {
        let of_lease = |lease: &Lease| {
            let handover = lease.tenure.as_ref().and_then(|tenure| match &tenure.phase {
                Phase::Releasing(handover) => Some(&handover.mail),
                _ => None,
            });
            [&lease.outgoing, &lease.posted]
                .into_iter()
                .chain(handover)
                .map(Mail::count_clean_ups)
                .sum::<usize>()
        };
        self.leases.values().map(of_lease).sum()
    }

    pub(super) fn owned_elsewhere(&self, now: Time) -> Vec<bool> {
        let is_other =
            |record: &Record| record.holder != self.identity && !record.holder.starts_with(NOBODY);
        let has_rival = self.rival(now).is_some_and(is_other);
        self.own_shards()
            .map(|(_, it)| has_rival || it.live(self.timing, now).is_some_and(is_other))
            .collect()
    }

    /// Returns the latest time at which the right to a shard ended without a renewal, if this replica
    /// may have to take that shard over.
    pub(super) fn latest_lapse(&self, now: Time) -> Option<Time> {
        let lapses = self.own_shards().filter_map(|(_, lease)| lease.lapse(self.layout()));
        lapses.filter(|&lapse| self.is_watching && self.takes_part() && lapse <= now).max()
    }

    /// Returns why this replica takes no shard, if the reason is not an ordinary holder.
    pub(super) fn obstacle(&self, now: Time) -> Option<Trouble> {
        let name = |layout: &str| if layout.is_empty() { "no shards" } else { layout }.to_owned();
        let (mut records, duration) = (
            self.leases.values().filter_map(|lease| lease.live(self.timing, now)),
            self.timing.lease,
        );
        let (cause, message) = if let Some(rival) = self.rival(now) {
            let (theirs, ours) = (name(rival.layout()), name(self.layout()));
            (
                Cause::Layout,
                format!(
                    "waiting until no replica works with {theirs}, as this one has {ours}; finish the rollout, or undo it"
                ),
            )
        } else if self.has_yielded {
            (
                Cause::Stores,
                "leaving the work to another replica until this one's stores are in order"
                    .to_owned(),
            )
        } else if records.any(|record| record.holder.starts_with(NOBODY)) {
            (
                Cause::Vacancy,
                format!(
                    "waiting up to {duration:?} for a new Lease, in case it replaces a deleted one"
                ),
            )
        } else {
            self.vacant_since.filter(|&since| now >= since + duration)?;
            (Cause::Vacancy, "a shard has no owner, so its keys do not run; see what `/readyz` says on each replica".to_owned())
        };
        Some(Trouble { cause, message })
    }

    pub(super) fn count_vacant(&self, now: Time) -> usize {
        let is_owned = |lease: &Lease| {
            lease.live(self.timing, now).is_some_and(|it| !it.holder.starts_with(NOBODY))
        };
        let has_no_rival = self.rival(now).is_none();
        self.own_shards().filter(|(_, lease)| has_no_rival && !is_owned(lease)).count()
    }

    fn end_lost_tenures(&mut self, now: Time, commands: &mut Vec<Command>) {
        for (&id, lease) in &mut self.leases {
            let Some(tenure) = &lease.tenure else { continue };
            let is_ours =
                |record: &Record| record.holder == self.identity && record.term == tenure.term;
            if now < tenure.renewed + self.timing.renew_deadline
                && lease.record().is_some_and(is_ours)
            {
                continue;
            }
            // The watch can show a release before its answer has come.
            let was_released = lease
                .record()
                .and_then(|it| it.note.as_ref())
                .is_some_and(|it| it.is_released && it.term == tenure.term);
            if let Some(Phase::Releasing(handover)) =
                lease.tenure.take().map(|it| it.phase).filter(|_| !was_released)
            {
                self.lost_clean_ups += lease.outgoing.absorb(handover.mail.in_doubt());
            }
            if let LeaseId::Shard(shard) = id {
                commands.push(Command::Close(shard));
            }
        }
    }

    /// Opens the shards whose acquisitions the watch has shown, and ends all work if a rival is live.
    fn confirm_tenures(&mut self, now: Time, commands: &mut Vec<Command>) {
        let is_ousted = self.rivals(now).any(|rival| !rival.holder.starts_with(NOBODY));
        let (epoch, highest_stranger) =
            (Some(self.epoch()), self.strangers().map(|(_, term)| term).max());
        let last_rival_ends = self.rival_leases().map(|lease| lease.expiry(self.timing)).max();
        for (&id, lease) in self.leases.range_mut(LeaseId::Shard(0)..) {
            let (LeaseId::Shard(shard), Some(mut tenure)) = (id, lease.tenure.take()) else {
                continue;
            };
            let is_shown = lease
                .seen
                .as_ref()
                .is_some_and(|it| it.holder == self.identity && it.term == tenure.term);
            match tenure.phase {
                Phase::Unconfirmed if is_shown => {
                    // The watch has shown all that came before the acquisition, but maybe nothing later.
                    tenure.epoch = epoch.filter(|_| last_rival_ends <= Some(tenure.began));
                    let (previous, mail) = lease.inherit(tenure.epoch);
                    let is_highest = highest_stranger < Some(tenure.term);
                    tenure.phase = if tenure.epoch.is_some()
                        && is_highest
                        && self.membership != Membership::Leaving
                    {
                        let until = tenure.renewed + self.timing.renew_deadline;
                        commands.push(Command::Open {
                            shard,
                            term: tenure.term,
                            until,
                            previous,
                            mail,
                        });
                        Phase::Working
                    } else {
                        // Two layouts that both give way must not both come back at the same moment.
                        let draw = hash((&self.identity, tenure.term)) % 1000;
                        self.takes_from = now + self.timing.retry * draw as u32 / 1000;
                        Phase::Releasing(Handover { versions: None, mail })
                    };
                }
                Phase::Working | Phase::Draining if is_ousted && tenure.epoch.is_some() => {
                    (tenure.phase, tenure.epoch) = (Phase::Draining, None);
                    commands.push(Command::Drain { shard, cancels_work: true });
                }
                Phase::Working | Phase::Draining => tenure.epoch = tenure.epoch.and(epoch),
                Phase::Unconfirmed | Phase::Releasing(_) => {}
            }
            lease.tenure = Some(tenure);
        }
    }

    /// Takes the mail of the shards that it works on. The first shard's owner also takes that of the
    /// shards which this layout does not have.
    fn deliver_mail(&mut self, now: Time, commands: &mut Vec<Command>) {
        let (leads, mut has_offer) = (self.leads(), false);
        for (&id, lease) in self.leases.range_mut(LeaseId::Shard(0)..) {
            let LeaseId::Shard(shard) = id else { continue };
            let is_working =
                lease.tenure.as_ref().is_some_and(|tenure| tenure.phase == Phase::Working);
            if is_working && !lease.outgoing.is_empty() {
                commands.push(Command::Deliver(shard, take(&mut lease.outgoing)));
            }
            if let Some(mailbox) = lease
                .new_mailbox()
                .filter(|_| is_working || (leads && shard >= self.shards))
                .cloned()
            {
                has_offer |= mailbox.has_offer;
                lease.delivered = Some(mailbox.id);
                commands.push(Command::Deliver(shard, mailbox.mail.in_doubt()));
            }
        }
        let is_vacant = self.own_shards().any(|(_, lease)| lease.live(self.timing, now).is_none());
        self.vacant_since =
            self.vacant_since.or(Some(now)).filter(|_| is_vacant && self.rival(now).is_none());
        // If nobody else takes a shard, part of the work is better than none.
        let is_needed = self.vacant_since.is_some_and(|since| now >= since + self.timing.lease);
        self.has_yielded |= has_offer && self.fitness == Fitness::Unfit;
        self.has_yielded &= self.fitness != Fitness::Fit && !is_needed;
    }

    /// Begins to drain the shards that this replica should give up, and returns the Leases that it
    /// should hold.
    fn rebalance(
        &mut self,
        now: Time,
        owes: impl Fn(u16) -> bool,
        commands: &mut Vec<Command>,
    ) -> Vec<LeaseId> {
        let takes_part = self.takes_part();
        let (quota, wanted) = if takes_part { self.plan(now) } else { (0, Vec::new()) };
        let mut working = Vec::new();
        for (&id, lease) in &mut self.leases {
            match (id, &mut lease.tenure) {
                (LeaseId::Replica(_), Some(tenure)) if !takes_part => {
                    tenure.phase = Phase::Releasing(Handover::default())
                }
                (LeaseId::Shard(shard), Some(tenure)) if tenure.phase == Phase::Working => {
                    working.push((shard, tenure))
                }
                _ => {}
            }
        }
        let excess = working.len().saturating_sub(quota);
        self.over_quota_since = self.over_quota_since.or(Some(now)).filter(|_| excess > 0);
        let may_delay =
            takes_part && self.over_quota_since.is_some_and(|since| now < since + LONGEST_DELAY);
        for (shard, tenure) in
            working.into_iter().rev().filter(|(shard, _)| !(may_delay && owes(*shard))).take(excess)
        {
            tenure.phase = Phase::Draining;
            commands.push(Command::Drain { shard, cancels_work: false });
        }
        wanted
    }

    /// Returns how many shards to keep, and which Leases to hold.
    fn plan(&self, now: Time) -> (usize, Vec<LeaseId>) {
        let (may_take, timing) = (now >= self.takes_from, self.timing);
        let is_ours = |lease: &Lease| {
            matches!(lease.in_flight, Some((Purpose::Acquire, _)))
                || lease.record().is_some_and(|record| record.holder == self.identity)
        };
        let mut replicas = vec![self.identity.as_str()];
        if self.shards > 1 {
            let slots = self.leases.range(..LeaseId::Shard(0));
            if slots.clone().all(|(_, slot)| slot.tenure.is_none()) {
                // No Lease is added while one may turn out to be that of a replica which has died.
                let may_add = !slots
                    .clone()
                    .any(|(_, slot)| slot.is_on_probation && slot.live(timing, now).is_some());
                let is_free = |id: &LeaseId| {
                    self.leases.get(id).map_or(may_add, |lease| lease.live(timing, now).is_none())
                };
                let free = || {
                    (0..=slots.clone().count() as u16)
                        .map(LeaseId::Replica)
                        .find(is_free)
                        .filter(|_| may_take)
                };
                let ours = slots.clone().find(|(_, slot)| is_ours(slot)).map(|(&id, _)| id);
                return (usize::MAX, ours.or_else(free).into_iter().collect());
            }
            let holders = slots.filter_map(|(_, slot)| slot.live(timing, now));
            replicas.clear();
            for record in holders.filter(|record| record.layout() == self.layout()) {
                if !replicas.contains(&record.holder.as_str()) {
                    replicas.push(&record.holder);
                }
            }
        }
        let position = |holder: &str| replicas.iter().position(|&replica| replica == holder);
        let Some(me) = position(&self.identity) else { return (usize::MAX, Vec::new()) };
        let owner = |(_, lease): (_, &Lease)| match lease.live(timing, now) {
            _ if is_ours(lease) => Owner::Replica(me),
            Some(record) => position(&record.holder).map_or(Owner::Other, Owner::Replica),
            None => Owner::Nobody,
        };
        let share = share(&Vec::from_iter(self.own_shards().map(owner)), replicas.len(), me);
        if self.rival(now).is_some() {
            return (share.quota, Vec::new());
        }
        let ours = self.own_shards().filter(|(_, lease)| is_ours(lease)).map(|(&id, _)| id);
        let free = share.take.into_iter().filter(|_| may_take).map(LeaseId::Shard);
        (share.quota, ours.chain(free).collect())
    }

    fn layout(&self) -> &str {
        layout_of(&self.identity)
    }

    fn takes_part(&self) -> bool {
        self.membership == Membership::Joined && !self.has_yielded
    }

    /// Returns `true` if it works on the first shard, and so tidies up for all.
    fn leads(&self) -> bool {
        self.own_shards()
            .next()
            .and_then(|(_, lease)| lease.tenure.as_ref())
            .is_some_and(|it| it.phase == Phase::Working)
    }

    fn own_shards(&self) -> impl Iterator<Item = (&LeaseId, &Lease)> + Clone {
        self.leases.range(LeaseId::Shard(0)..LeaseId::Shard(self.shards))
    }

    /// Returns each shard of any layout that a stranger has held, with the last term in which one did.
    fn strangers(&self) -> impl Iterator<Item = (u16, u64)> {
        self.leases.iter().filter_map(|(&id, lease)| {
            match (id, lease.record()?.last_stranger(self.layout())) {
                (LeaseId::Shard(shard), term @ 1..) => Some((shard, term)),
                _ => None,
            }
        })
    }

    fn epoch(&self) -> u64 {
        let mut hasher = FnvHasher::default();
        for (shard, term) in self.strangers() {
            hasher.write(&shard.to_le_bytes());
            hasher.write(&term.to_le_bytes());
        }
        hasher.finish()
    }

    /// Returns the shards whose holders divide the keys differently, even if they have expired.
    fn rival_leases(&self) -> impl Iterator<Item = &Lease> {
        let is_rival =
            |record: &Record| !record.holder.is_empty() && record.layout() != self.layout();
        self.leases
            .range(LeaseId::Shard(0)..)
            .map(|(_, lease)| lease)
            .filter(move |lease| lease.record().is_some_and(is_rival))
    }

    fn rivals(&self, time: Time) -> impl Iterator<Item = &Record> {
        self.rival_leases().filter_map(move |lease| lease.live(self.timing, time))
    }

    fn rival(&self, time: Time) -> Option<&Record> {
        self.rivals(time).next()
    }
}

fn hash(value: impl Hash) -> u64 {
    FnvBuildHasher::default().hash_one(value)
}
