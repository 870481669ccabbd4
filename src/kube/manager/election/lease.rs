//! What the election knows of one Lease: its latest record, and this replica's tenure of it.

use std::time::Duration;

use super::record::{Mailbox, Note, Record};
use crate::controller::gate::{Handover, Previous};
use crate::controller::mail::Mail;
use crate::time::Time;

#[derive(Clone, Copy, Debug)]
pub(super) struct Timing {
    pub(super) lease: Duration,
    pub(super) renew_deadline: Duration,
    pub(super) retry: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum LeaseId {
    /// Its holder shows that it is alive and wants shards. A free one is used again, so there are
    /// never more of these than there have been replicas at one time.
    Replica(u16),
    Shard(u16),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    /// Create a missing shard's Lease in the name of nobody. Everyone then waits for it to expire,
    /// because it may have been deleted while another replica was working under it.
    Reserve,
    Acquire,
    Renew,
    Release,
    /// Free a Lease that has expired and that nobody wants, so that it delays no later start.
    Clear,
    /// Add to the mailbox, and change nothing else.
    Post,
    /// Empty the mailbox of a shard that this layout does not have.
    Collect,
}

pub(super) struct Tenure {
    pub(super) term: u64,
    /// When the request that acquired the Lease was sent.
    pub(super) began: Time,
    /// When the latest successful request was sent.
    pub(super) renewed: Time,
    pub(super) phase: Phase,
    /// The epoch for the note. It is `None` once a stranger may have worked.
    pub(super) epoch: Option<u64>,
}

#[derive(PartialEq, Eq)]
pub(super) enum Phase {
    /// The watch has not shown the acquisition yet.
    Unconfirmed,
    Working,
    Draining,
    /// No work is left.
    Releasing(Handover),
}

/// What the record that an acquisition replaces says about its holder.
#[derive(Default)]
pub(super) struct Predecessor {
    /// All else counts only if this is still the epoch.
    epoch: Option<u64>,
    previous: Previous,
    mailbox: Option<Mailbox>,
    is_released: bool,
}

#[derive(Default)]
pub(super) struct Lease {
    /// The latest record that the list or the watch has shown.
    pub(super) seen: Option<Record>,
    /// The answer to this replica's latest write, until the watch has got that far.
    written: Option<Record>,
    /// When a holder or a candidate was last seen to change the record.
    pub(super) renewed_at: Time,
    /// Whether this is a replica's Lease that was listed, and has not been renewed since.
    pub(super) is_on_probation: bool,
    /// It outlasts a deletion, so that terms go on rising if they can.
    pub(super) highest_term: u64,
    /// When a write's answer proved that the watch has a change still to show.
    pub(super) awaited_since: Option<Time>,
    /// The write that has no answer yet, and when it was sent.
    pub(super) in_flight: Option<(Purpose, Time)>,
    /// Whether a new version has been seen since that write was sent.
    has_changed: bool,
    /// The earliest time for another write, after one that failed.
    pub(super) not_before: Time,
    pub(super) tenure: Option<Tenure>,
    /// It stays until work begins, since an acquisition whose answer is lost has replaced the note.
    predecessor: Option<Predecessor>,
    /// The id of the latest mailbox whose mail this replica has taken.
    pub(super) delivered: Option<String>,
    /// The mail that has yet to be posted, that which is on its way, and the time of the next post.
    pub(super) outgoing: Mail,
    pub(super) posted: Mail,
    pub(super) next_post: Time,
    pub(super) has_post_failed: bool,
}

impl Lease {
    pub(super) fn record(&self) -> Option<&Record> {
        self.written.as_ref().or(self.seen.as_ref())
    }

    /// Returns the record if someone holds the Lease at `time`.
    pub(super) fn live(&self, timing: Timing, time: Time) -> Option<&Record> {
        self.record().filter(|_| time < self.expiry(timing))
    }

    /// Returns when others may take the Lease. No safety rests on a replica's Lease, so one on probation
    /// gets only two retry periods.
    pub(super) fn expiry(&self, timing: Timing) -> Time {
        let Some(record) = self.record().filter(|record| !record.holder.is_empty()) else {
            return Time::START;
        };
        let duration = if record.duration.is_zero() { timing.lease } else { record.duration };
        let probation = || duration.mul_f64((timing.retry * 2).div_duration_f64(timing.lease));
        self.renewed_at + if self.is_on_probation { probation() } else { duration }
    }

    /// Returns when the right of its holder ends. A stranger does not say, and client-go does work past
    /// its renew deadline, so that is `None` as for a free Lease.
    pub(super) fn lapse(&self, layout: &str) -> Option<Time> {
        let note = self.record().filter(|record| !record.holder.is_empty())?.note_for(layout)?;
        Some(self.renewed_at + Duration::from_millis(note.right_ms))
    }

    /// Returns the mailbox, unless this replica has taken its mail.
    pub(super) fn new_mailbox(&self) -> Option<&Mailbox> {
        self.record()?
            .mailbox
            .as_ref()
            .filter(|mailbox| self.delivered.as_ref() != Some(&mailbox.id))
    }

    pub(super) fn observe(&mut self, record: Option<Record>, now: Time) {
        self.awaited_since = None;
        self.written
            .take_if(|written| !record.as_ref().is_some_and(|new| new.is_older_than(written)));
        if record != self.seen {
            (self.has_changed, self.not_before) = (true, Time::START);
        }
        if let Some(record) = &record {
            self.highest_term = self.highest_term.max(record.term);
            if self.seen.as_ref().is_none_or(|seen| record.renews(seen)) {
                (self.renewed_at, self.is_on_probation) = (now, false);
            }
        }
        self.seen = record;
    }

    pub(super) fn sent(&mut self, purpose: Purpose, now: Time) {
        (self.in_flight, self.has_changed) = (Some((purpose, now)), false);
    }

    /// Remembers the record that an acquisition is about to replace.
    pub(super) fn note_predecessor(&mut self, identity: &str, layout: &str) {
        let Some(record) = self.record() else { return };
        let is_ours = record.holder == identity;
        if !(is_ours && self.predecessor.is_some()) {
            let Note { epoch, is_released, versions, .. } =
                record.note_for(layout).cloned().unwrap_or_default();
            let (ended, own_term) = (self.lapse(layout), is_ours.then_some(record.term));
            let previous = Previous { ended, versions: versions.unwrap_or_default(), own_term };
            self.predecessor =
                Some(Predecessor { epoch, previous, mailbox: record.mailbox.clone(), is_released });
        }
    }

    /// Returns what can be believed of the previous owner in `epoch`, and takes its mail.
    pub(super) fn inherit(&mut self, epoch: Option<u64>) -> (Previous, Mail) {
        let predecessor = self.predecessor.take().unwrap_or_default();
        let is_trusted = epoch.is_some() && predecessor.epoch == epoch;
        let Mailbox { id, mail, .. } = predecessor.mailbox.unwrap_or_default();
        self.delivered = Some(id);
        let mail = if is_trusted && predecessor.is_released { mail } else { mail.in_doubt() };
        (if is_trusted { predecessor.previous } else { Previous::default() }, mail)
    }

    pub(super) fn wrote(&mut self, record: Record, now: Time) {
        self.highest_term = self.highest_term.max(record.term);
        let is_behind = |seen: &Record| seen.is_older_than(&record);
        if !self.has_changed || self.seen.as_ref().is_some_and(is_behind) {
            if self.record().is_none_or(|before| record.renews(before)) {
                (self.renewed_at, self.is_on_probation) = (now, false);
            }
            self.written = Some(record);
            self.awaited_since.get_or_insert(now);
        }
    }

    /// Notes that the record was not the one that a write was based on. That can be the result of
    /// this replica's own repeated request, so the tenure goes on until the new record is seen.
    pub(super) fn conflicted(&mut self, retry_at: Time, now: Time) {
        self.written = None;
        if !self.has_changed {
            self.not_before = retry_at;
            self.awaited_since.get_or_insert(now);
        }
    }
}
