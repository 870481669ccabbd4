//! The conditions that can be waited for on a store: its sync, a list, or a write at its source.

use std::task::Waker;
use std::time::Duration;

use super::expectations::Expected;
use super::partition::{Partition, PartitionId};
use super::{Locator, StoreState};
use crate::util::hash::{Hashed, Key};
use crate::wait::topic::Readiness;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum StoreTopic {
    Synced,
    PartitionSynced(PartitionId),
    /// Every source has served this request for a list, and is connected.
    CaughtUp {
        request: u64,
    },
    /// There is a list request newer than `after`. The partition's source waits for this.
    ListWanted {
        partition: PartitionId,
        after: u64,
    },
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct ExpectationId {
    pub(crate) partition: PartitionId,
    number: u64,
}

/// The state of a wait for a write.
pub(crate) enum ExpectationState {
    Met,
    /// The store is closed, or no partition covers the key.
    Closed,
    Pending {
        /// How long to wait before asking for a list.
        patience: Duration,
        /// A count that rises as the watch advances, or `None` if advancing cannot reach the write.
        progress: Option<u64>,
        /// Whether the source is failing, in which case requesting a list would not help yet.
        cut_off: bool,
    },
}

impl<K, T> StoreState<K, T> {
    pub(crate) fn readiness(&self, topic: StoreTopic) -> Readiness {
        let (ready, open) = match topic {
            StoreTopic::Synced => (self.status.synced, !self.status.closed),
            StoreTopic::PartitionSynced(id) => {
                (self.partitions.get(id).is_some_and(|it| it.has_synced()), self.is_open(id))
            }
            StoreTopic::CaughtUp { request } => {
                let served = self.partitions.iter().all(|it| it.source.has_served(request));
                let open = !self.status.closed;
                (open && served && self.partitions.have_all_synced(), open)
            }
            StoreTopic::ListWanted { partition, after } => {
                let requested = self.source(partition).is_some_and(|it| it.requested() > after);
                (requested, self.is_open(partition))
            }
        };
        Readiness::when(ready).or_closed_when(!open)
    }

    #[inline]
    pub(crate) fn take_changed(&mut self) -> bool {
        std::mem::take(&mut self.topics_changed)
    }

    /// Asks one source, or all of them, for a list, and returns the request's number.
    pub(crate) fn request_list(&mut self, only: Option<PartitionId>) -> u64 {
        let requests = &mut self.list_requests;
        requests.latest += u64::from(std::mem::take(&mut requests.list_begun_since));
        let number = requests.latest;
        match only {
            Some(id) => self
                .partitions
                .get_mut(id)
                .into_iter()
                .for_each(|it| it.source.request_list(number)),
            None => self.partitions.iter_mut().for_each(|it| it.source.request_list(number)),
        }
        self.topics_changed = true;
        number
    }

    /// Returns the expectation's state. If it is pending, swaps `waker` with the waker that it
    /// holds.
    pub(crate) fn poll_expectation(
        &mut self,
        id: ExpectationId,
        waker: &mut Option<Waker>,
    ) -> ExpectationState {
        let Some(partition) = self.partitions.get_mut(id.partition) else {
            return ExpectationState::Closed;
        };
        let Some((expected, held)) = partition.expectations.get_mut(id.number) else {
            return ExpectationState::Met;
        };
        if self.status.closed {
            return ExpectationState::Closed;
        }
        std::mem::swap(held, waker);
        let source = &partition.source;
        let on_its_way = matches!(expected, Expected::Version(it) if source.will_reach(it));
        ExpectationState::Pending {
            patience: source.traits().write_patience,
            progress: on_its_way.then(|| source.progress()),
            cut_off: source.is_cut_off(),
        }
    }

    /// Removes an expectation, and returns its waker to be dropped after unlocking.
    pub(crate) fn cancel_expectation(&mut self, id: ExpectationId) -> Option<Waker> {
        self.partitions.get_mut(id.partition)?.expectations.remove(id.number)
    }
}

impl<K: Key, T> StoreState<K, T> {
    /// Requests lists to settle a write whose result is unknown, and starts a wait for each list.
    ///
    /// A partition without a source is skipped. So is a failing partition, so that it does not
    /// delay the others, unless it is `likely`, the partition that the write probably went to.
    pub(crate) fn expect_lists(&mut self, likely: Option<&str>) -> Vec<ExpectationId> {
        let likely = likely.and_then(|name| self.partition_id(name));
        let is_needed = |partition: &&Partition<K>| match likely {
            Some(likely) => partition.id == likely || partition.is_current(),
            None => partition.has_synced() || partition.source.health().last_error.is_none(),
        };
        let partitions =
            self.partitions.iter().filter(|it| !it.source.is_absent()).filter(is_needed);
        let partitions: Vec<PartitionId> = partitions.map(|partition| partition.id).collect();
        let expect = |id: PartitionId| {
            self.request_list(Some(id));
            self.expectations += 1;
            let partition = self.partitions.get_mut(id)?;
            partition.expectations.insert(
                self.expectations,
                None,
                Expected::List,
                partition.lists(),
            );
            Some(ExpectationId { partition: id, number: self.expectations })
        };
        partitions.into_iter().filter_map(expect).collect()
    }

    /// Starts a wait for a write that has been made. Returns `None` if no partition covers the key.
    pub(crate) fn expect(
        &mut self,
        key: Hashed<K>,
        locator: Locator<'_>,
        expected: Expected,
    ) -> Option<ExpectationId> {
        let partition = self.partitions.covering(&key.key, locator)?;
        let is_met = match &expected {
            Expected::Version(version) if partition.source.has_reached(version) => true,
            // Before the first list, a missing key does not prove a deletion.
            Expected::Deletion(_) if !partition.has_synced() => false,
            _ => expected.is_shown_by(self.objects.get(key.as_ref())),
        };
        self.expectations += 1;
        let id = ExpectationId { partition: partition.id, number: self.expectations };
        if !is_met {
            let partition = self.partitions.get_mut(id.partition)?;
            partition.expectations.insert(id.number, Some(key), expected, partition.lists());
        }
        Some(id)
    }
}
