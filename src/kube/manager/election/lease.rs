//! What the election knows of one Lease: its latest record, and this replica's tenure of it.

use std::cmp::Ordering;
use std::time::Duration;

use crate::store::compare_versions;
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

/// One state of a Lease.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Record {
    pub(super) version: String,
    /// It is empty if the Lease is free.
    pub(super) holder: String,
    /// It is zero if the Lease has none.
    pub(super) duration: Duration,
    pub(super) term: u64,
    /// The holder's own time of its latest renewal. It is never compared with a clock.
    pub(super) renewed: String,
    /// What a holder that released the Lease has to tell the next one.
    pub(super) note: Option<String>,
}

impl Record {
    /// Returns how the holder divides the keys. It is empty in a plain election.
    pub(super) fn layout(&self) -> &str {
        layout_of(&self.holder)
    }

    /// Returns `true` if a change from `other` to this was made by a holder or a candidate.
    fn renews(&self, other: &Self) -> bool {
        (&self.holder, self.duration, self.term, &self.renewed)
            != (&other.holder, other.duration, other.term, &other.renewed)
    }

    fn is_older_than(&self, other: &Self) -> bool {
        compare_versions(&self.version, &other.version) == Some(Ordering::Less)
    }
}

/// A holder's identity ends with `#` and its layout, so that the two always change together.
pub(super) fn layout_of(identity: &str) -> &str {
    identity.split_once('#').map_or("", |(_, layout)| layout)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    /// Create a missing shard's Lease in the name of nobody. Everyone then waits for it to expire,
    /// because it may have been deleted while another replica was working under it.
    Reserve,
    Acquire,
    Renew,
    Release,
}

pub(super) struct Tenure {
    pub(super) term: u64,
    /// When the request that acquired the Lease was sent.
    pub(super) began: Time,
    /// When the latest successful request was sent.
    pub(super) renewed: Time,
    pub(super) phase: Phase,
}

/// What the record that a write replaces says about its holder.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Predecessor {
    /// When its right ended.
    pub(super) ended: Time,
    pub(super) note: Option<String>,
}

#[derive(PartialEq, Eq)]
pub(super) enum Phase {
    /// The watch has not shown the acquisition yet.
    Unconfirmed(Predecessor),
    Working,
    Draining,
    /// No work is left. This holds the note for the next owner.
    Releasing(Option<String>),
}

#[derive(Default)]
pub(super) struct Lease {
    /// The latest record that the list or the watch has shown.
    pub(super) seen: Option<Record>,
    /// The answer to this replica's latest write, until the watch has got that far.
    written: Option<Record>,
    /// When a holder or a candidate was last seen to change the record.
    renewed_at: Time,
    /// It outlasts a deletion, so that terms go on rising if they can.
    pub(super) highest_term: u64,
    /// When a write's answer proved that the watch has a change still to show.
    pub(super) awaited_since: Option<Time>,
    /// The write that has no answer yet, and when it was sent.
    pub(super) in_flight: Option<(Purpose, Time)>,
    pub(super) predecessor: Predecessor,
    /// Whether a new version has been seen since that write was sent.
    has_changed: bool,
    /// The earliest time for another write, after one that failed.
    pub(super) not_before: Time,
    pub(super) tenure: Option<Tenure>,
}

impl Lease {
    pub(super) fn record(&self) -> Option<&Record> {
        self.written.as_ref().or(self.seen.as_ref())
    }

    /// Returns when others may take the Lease.
    pub(super) fn expiry(&self, timing: Timing) -> Time {
        self.duration(timing).map_or(Time::START, |duration| self.renewed_at + duration)
    }

    /// Returns when the right of its holder ends, or `None` if it is free. A record has no renew
    /// deadline, so that is taken to be the same part of the duration as this replica's is.
    pub(super) fn lapse(&self, timing: Timing) -> Option<Time> {
        let part = timing.renew_deadline.div_duration_f64(timing.lease);
        self.duration(timing).map(|duration| self.renewed_at + duration.mul_f64(part))
    }

    fn duration(&self, timing: Timing) -> Option<Duration> {
        let duration = self.record().filter(|record| !record.holder.is_empty())?.duration;
        Some(if duration.is_zero() { timing.lease } else { duration })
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
                self.renewed_at = now;
            }
        }
        self.seen = record;
    }

    pub(super) fn sent(&mut self, purpose: Purpose, timing: Timing, now: Time) {
        (self.in_flight, self.has_changed) = (Some((purpose, now)), false);
        let note = self.record().and_then(|record| record.note.clone());
        self.predecessor = Predecessor { ended: self.lapse(timing).unwrap_or(now), note };
    }

    pub(super) fn wrote(&mut self, record: Record, now: Time) {
        let is_behind = |seen: &Record| seen.is_older_than(&record);
        if !self.has_changed || self.seen.as_ref().is_some_and(is_behind) {
            (self.written, self.renewed_at) = (Some(record), now);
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
