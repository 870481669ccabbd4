//! The conditions that can be waited for on a store: its sync, a list, or a write at its source.

use std::task::Waker;
use std::time::Duration;

use super::StoreState;
use super::expectations::{EntryId, Expected};
use super::partition::PartitionId;
use super::sources::Request;
use crate::util::hash::{Hashed, Key};
use crate::wait::topic::{Readiness, Waitable};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum StoreTopic {
    Synced,
    #[cfg(feature = "kube")]
    PartitionSynced(PartitionId),
    /// Every source has served this request for a list, and is connected.
    Relisted {
        request: u64,
    },
    /// Every source has synced, and has answered this request to catch up.
    #[cfg(feature = "manager")]
    CaughtUp(u64),
}

/// Numbers the requests to catch up. A proof answers each request up to the latest one at the time
/// when it began, so requests share a number until any proof begins.
pub(super) struct RequestNumbers {
    latest: u64,
    is_taken_up: bool,
    /// The latest request that went to all partitions.
    broadcast: Option<(u64, Request)>,
}

impl RequestNumbers {
    pub(super) fn new() -> Self {
        Self { latest: 0, is_taken_up: true, broadcast: None }
    }

    /// Returns a number that only a proof that begins from now on can answer.
    fn next(&mut self) -> u64 {
        self.latest += u64::from(std::mem::take(&mut self.is_taken_up));
        self.latest
    }

    /// Returns the number that a proof which begins now will answer.
    pub(super) fn begin_proof(&mut self) -> u64 {
        self.is_taken_up = true;
        self.latest
    }

    pub(super) fn partition_added(&mut self) {
        self.broadcast = None;
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct ExpectationId {
    pub(crate) partition: PartitionId,
    pub(super) entry: EntryId,
}

/// The state of a wait for a write.
pub(crate) enum ExpectationState {
    Met,
    /// The store is closed, or no partition covers the key.
    Closed,
    Pending {
        /// How long to wait before asking the source to catch up.
        patience: Duration,
        /// A count that rises as the watch advances, or `None` if advancing cannot reach the write.
        progress: Option<u64>,
        /// Whether the source is failing, in which case asking it would not help yet.
        cut_off: bool,
        has_source: bool,
    },
}

impl<K, T> Waitable for StoreState<K, T> {
    type Topic = StoreTopic;

    fn readiness(&self, topic: StoreTopic) -> Readiness {
        let (ready, open) = match topic {
            StoreTopic::Synced => (self.status.synced, !self.status.closed),
            #[cfg(feature = "kube")]
            StoreTopic::PartitionSynced(id) => (
                self.partitions.get(id).is_some_and(|partition| partition.synced),
                self.is_open(id),
            ),
            StoreTopic::Relisted { request } => {
                let served = self
                    .partitions
                    .unsettled()
                    .all(|partition| partition.source.has_served(request));
                let open = !self.status.closed;
                (open && served && self.partitions.have_all_synced(), open)
            }
            #[cfg(feature = "manager")]
            StoreTopic::CaughtUp(request) => {
                let mut unsettled = self.partitions.unsettled();
                let has_all = unsettled.all(|it| {
                    (it.synced && it.source.has_answered(request))
                        || it.source.is_not_installed(self.need)
                });
                (has_all, !self.status.closed)
            }
        };
        Readiness::when(ready).or_closed_when(!open)
    }

    #[inline]
    fn take_changed(&mut self) -> bool {
        std::mem::take(&mut self.topics_changed)
    }
}

impl<K, T> StoreState<K, T> {
    pub(crate) fn begin_proof(&mut self) -> u64 {
        self.requests.begin_proof()
    }

    /// Asks one source, or all of them, to catch up, and returns the request's number.
    pub(crate) fn request(&mut self, only: Option<PartitionId>, request: Request) -> u64 {
        let number = self.requests.next();
        let ids: Vec<PartitionId> = match only {
            Some(id) => vec![id],
            None if self.requests.broadcast == Some((number, request)) => Vec::new(),
            None => {
                self.requests.broadcast = Some((number, request));
                self.partitions.iter().map(|partition| partition.id).collect()
            }
        };
        for id in ids {
            self.update_source(id, |source| source.request(request, number));
        }
        number
    }

    /// Returns the expectation's state. If it is pending, swaps `waker` with the waker that it
    /// holds.
    pub(crate) fn poll_expectation(
        &mut self,
        id: ExpectationId,
        waker: &mut Option<Waker>,
        is_lenient: bool,
    ) -> ExpectationState {
        let Some(partition) = self.partitions.get_mut(id.partition) else {
            return ExpectationState::Closed;
        };
        let Some((expected, held)) = partition.expectations.get_mut(id.entry, is_lenient) else {
            return ExpectationState::Met;
        };
        if self.status.closed {
            return ExpectationState::Closed;
        }
        std::mem::swap(held, waker);
        let source = &partition.source;
        let is_on_its_way = expected.version().is_some_and(|version| source.will_reach(version));
        ExpectationState::Pending {
            patience: source.traits().write_patience,
            progress: is_on_its_way.then(|| source.progress()),
            cut_off: source.is_cut_off(),
            has_source: !source.is_absent(),
        }
    }

    /// Removes an expectation, and returns its waker to be dropped after unlocking.
    pub(crate) fn cancel_expectation(&mut self, id: ExpectationId) -> Option<Waker> {
        self.partitions.get_mut(id.partition)?.expectations.remove(id.entry)
    }
}

impl<K: Key, T> StoreState<K, T> {
    /// Starts a wait for a write that has been made. `was_seen` tells whether its version has already
    /// passed through the store. Returns `None` if no partition covers the key.
    pub(crate) fn expect(
        &mut self,
        key: Hashed<K>,
        name: Option<&str>,
        expected: Expected,
        was_seen: bool,
    ) -> Option<ExpectationId> {
        let partition = self.partitions.covering(&key.key, name)?;
        let is_shown =
            || expected.is_shown_by(self.get(key.as_ref()).map(|it| (it.identity, it.version)));
        let is_met = match expected.version() {
            Some(version) => was_seen || partition.source.has_reached(version) || is_shown(),
            // Before the first list, a missing key does not prove a deletion.
            None => partition.synced && is_shown(),
        };
        self.serial += 1;
        let entry = (self.requests.next(), self.serial);
        let id = ExpectationId { partition: partition.id, entry };
        if !is_met {
            self.partitions.get_mut(id.partition)?.expectations.insert(entry, Some(key), expected);
        }
        Some(id)
    }
}
