//! Chooses the election's writes, says what each has to store, and takes in their answers.

use std::mem::{replace, take};
use std::time::Duration;

use super::{Command, Elector, Fitness, NOBODY};
use crate::kube::manager::election::lease::{Lease, LeaseId, Phase, Purpose, Tenure};
use crate::kube::manager::election::record::{Mailbox, Note, Record};
use crate::time::Time;

/// How many writes may wait for their answers at once, unless there are more than eight shards for
/// each. Each can take a connection.
const MAX_IN_FLIGHT: usize = 16;

/// A write that must fail unless the Lease is still at `base`, or still missing.
#[derive(Clone, Debug)]
pub(in crate::kube::manager::election) struct Write {
    pub(crate) lease: LeaseId,
    pub(crate) purpose: Purpose,
    pub(crate) base: Option<Record>,
    /// What it stores, but for the version and the time of renewal.
    pub(crate) next: Record,
}

pub(in crate::kube::manager::election) enum Answer {
    Written(Box<Record>),
    Conflict,
    /// The write may still take effect.
    Failed,
}

impl Elector {
    pub(crate) fn answered(&mut self, id: LeaseId, answer: Answer, now: Time) -> Option<Command> {
        let lease = self.leases.get_mut(&id)?;
        let ((purpose, sent), posted) = (lease.in_flight.take()?, take(&mut lease.posted));
        let Answer::Written(record) = answer else {
            match answer {
                Answer::Conflict => lease.conflicted(sent + self.timing.retry, now),
                _ => lease.not_before = sent + self.timing.retry,
            }
            // A watch that lags by more than a renewal never shows the version that a post needs.
            if purpose == Purpose::Post && replace(&mut lease.has_post_failed, true) {
                (lease.has_post_failed, lease.awaited_since) = (false, Some(Time::START));
            }
            self.lost_clean_ups += lease.outgoing.absorb(posted);
            return None;
        };
        let (term, epoch) = (record.term, record.note.as_ref().and_then(|note| note.epoch));
        lease.wrote(*record, now);
        match (purpose, id) {
            (Purpose::Release, _) => lease.tenure = None,
            (Purpose::Acquire, _) => {
                let phase = if matches!(id, LeaseId::Shard(_)) {
                    Phase::Unconfirmed
                } else {
                    Phase::Working
                };
                lease.tenure = Some(Tenure { term, began: sent, renewed: sent, phase, epoch });
            }
            (Purpose::Renew, _) => {
                let deadline = self.timing.renew_deadline;
                lease.tenure.as_mut().filter(|tenure| now < tenure.renewed + deadline)?.renewed =
                    sent;
                let LeaseId::Shard(shard) = id else { return None };
                return Some(Command::Extend { shard, until: sent + deadline });
            }
            (Purpose::Post, _) => lease.has_post_failed = false,
            (Purpose::Reserve | Purpose::Clear | Purpose::Collect, _) => {}
        }
        None
    }

    /// Sends the writes that are due, the most urgent first.
    pub(super) fn write(&mut self, wanted: &[LeaseId], now: Time, commands: &mut Vec<Command>) {
        for &id in wanted {
            self.leases.entry(id).or_default();
        }
        self.redirect_mail();
        let in_flight = self.leases.values().filter(|lease| lease.in_flight.is_some()).count();
        let room = MAX_IN_FLIGHT.max(usize::from(self.shards) / 8).saturating_sub(in_flight);
        let (leads, offer) = (self.leads(), self.stalled_shard(now));
        let idle = self
            .leases
            .iter()
            .filter(|(_, lease)| lease.in_flight.is_none() && now >= lease.not_before);
        let mut due = Vec::from_iter(idle.filter_map(|(&id, lease)| {
            let purpose =
                self.purpose(id, lease, wanted.contains(&id), leads, offer == Some(id), now)?;
            // A renewal gives way to other writes until half of the holder's time is over.
            let renewal = lease.tenure.as_ref().filter(|_| purpose == Purpose::Renew);
            Some((
                renewal.map_or(now, |it| it.renewed + self.timing.renew_deadline / 2),
                id,
                purpose,
            ))
        }));
        due.sort_by_key(|&(urgent_from, ..)| urgent_from);
        for (_, id, purpose) in due.into_iter().take(room) {
            commands.extend(self.prepare(id, purpose, offer == Some(id), now).map(Command::Write));
        }
    }

    fn purpose(
        &self,
        id: LeaseId,
        lease: &Lease,
        is_wanted: bool,
        leads: bool,
        offers: bool,
        now: Time,
    ) -> Option<Purpose> {
        let (record, is_live) = (lease.record(), lease.live(self.timing, now).is_some());
        let is_ours = |shard: u16| shard < self.shards;
        Some(match (&lease.tenure, id) {
            (Some(Tenure { phase: Phase::Releasing(_), .. }), _) => Purpose::Release,
            (Some(Tenure { phase: Phase::Working | Phase::Draining, renewed, .. }), _)
                if now >= *renewed + self.timing.retry =>
            {
                Purpose::Renew
            }
            _ if lease.tenure.is_some() || !self.is_watching => return None,
            (_, LeaseId::Shard(_)) if is_wanted && record.is_none() => Purpose::Reserve,
            _ if is_wanted => Purpose::Acquire,
            (_, LeaseId::Shard(shard)) if is_ours(shard) => {
                // A post changes the version, so none is made while the holder's renewal may be on its way.
                let is_quiet = !is_live || now < lease.renewed_at + self.timing.retry;
                let has_news = offers || !lease.outgoing.is_empty();
                (has_news && is_quiet && now >= lease.next_post && record.is_some())
                    .then_some(Purpose::Post)?
            }
            _ if !leads || is_live || now < self.takes_from => return None,
            _ if !record?.holder.is_empty() => Purpose::Clear,
            _ => record?.mailbox.as_ref().map(|_| Purpose::Collect)?,
        })
    }

    fn prepare(
        &mut self,
        id: LeaseId,
        purpose: Purpose,
        has_offer: bool,
        now: Time,
    ) -> Option<Box<Write>> {
        let (layout, timing) = (self.layout().to_owned(), self.timing);
        let (term_of_shards, epoch) = match (purpose, id) {
            (Purpose::Acquire, LeaseId::Shard(_)) => {
                let terms =
                    self.leases.range(LeaseId::Shard(0)..).map(|(_, lease)| lease.highest_term);
                (terms.max(), Some(self.epoch()))
            }
            _ => (None, None),
        };
        let has_rival = purpose == Purpose::Post && self.rival(now).is_some();
        let lease = self.leases.get_mut(&id)?;
        let base = lease.record().cloned();
        let mut next =
            base.clone().unwrap_or(Record { term: lease.highest_term, ..Record::default() });
        let mut note = Note {
            last_stranger: next.last_stranger(&layout),
            epoch: lease.tenure.as_ref().map_or(epoch, |tenure| tenure.epoch),
            right_ms: timing.renew_deadline.as_micros().div_ceil(1000) as u64,
            is_stalled: self.fitness == Fitness::Unfit,
            ..Note::default()
        };
        let (unread, id_of_post) = (lease.new_mailbox().cloned(), next.version.clone());
        match (purpose, &lease.tenure) {
            (Purpose::Reserve, _) if layout.is_empty() => next.holder = NOBODY.to_owned(),
            (Purpose::Reserve, _) => next.holder = format!("{NOBODY}#{layout}"),
            (Purpose::Acquire, _) => {
                lease.note_predecessor(&self.identity, &layout);
                (next.holder, next.term) =
                    (self.identity.clone(), term_of_shards.unwrap_or(lease.highest_term) + 1);
            }
            (Purpose::Renew | Purpose::Collect, _) => next.mailbox = unread,
            (Purpose::Release, Some(Tenure { phase: Phase::Releasing(handover), .. })) => {
                (note.is_released, note.versions) = (true, handover.versions.clone());
                let mut mail = handover.mail.clone();
                let more = unread.map(|mailbox| mailbox.mail.in_doubt()).unwrap_or_default();
                self.lost_clean_ups += mail.absorb(more);
                next.mailbox = (!mail.is_empty()).then_some(Mailbox {
                    id: id_of_post,
                    mail,
                    has_offer: false,
                });
                next.holder.clear();
            }
            (Purpose::Post, _) => {
                let is_same_layout = next.note_for(&layout).is_some() && !has_rival;
                let mailbox = next.mailbox.get_or_insert_default();
                lease.next_post = now + timing.retry / 4;
                // If there is no room, the holder has yet to empty the mailbox.
                (mailbox.mail.absorb(lease.outgoing.clone()) == 0).then_some(())?;
                (mailbox.id, mailbox.has_offer) = (id_of_post, mailbox.has_offer || has_offer);
                if !is_same_layout {
                    mailbox.mail = take(&mut mailbox.mail).for_another_shard();
                }
                lease.posted = take(&mut lease.outgoing);
            }
            (Purpose::Release | Purpose::Clear, _) => next.holder.clear(),
        }
        if !matches!(purpose, Purpose::Post | Purpose::Collect) {
            next.duration =
                if next.holder.is_empty() { Duration::from_secs(1) } else { timing.lease };
        }
        if matches!(
            (purpose, id),
            (Purpose::Acquire | Purpose::Renew | Purpose::Release, LeaseId::Shard(_))
        ) {
            next.note = Some(Note { term: next.term, layout, ..note });
        }
        lease.sent(purpose, now);
        Some(Box::new(Write { lease: id, purpose, base, next }))
    }

    /// Sends the mail of the shards that have no Lease to the first, whose owner passes it on.
    fn redirect_mail(&mut self) {
        let missing = self
            .leases
            .range_mut(LeaseId::Shard(1)..)
            .filter(|(_, it)| self.is_watching && it.record().is_none());
        for mail in Vec::from_iter(missing.map(|(_, lease)| take(&mut lease.outgoing))) {
            self.post(0, mail.for_another_shard());
        }
    }

    /// Returns a shard whose holder is stalled and has had no offer, if this replica can make one.
    fn stalled_shard(&self, now: Time) -> Option<LeaseId> {
        let is_stalled =
            |record: &&Record| record.note_for(self.layout()).is_some_and(|note| note.is_stalled);
        let mut stalled = self
            .own_shards()
            .filter_map(|(&id, it)| Some((id, it.live(self.timing, now).filter(is_stalled)?)));
        let (id, record) =
            stalled.next().filter(|_| self.takes_part() && self.fitness == Fitness::Fit)?;
        record.mailbox.as_ref().is_none_or(|mailbox| !mailbox.has_offer).then_some(id)
    }
}
