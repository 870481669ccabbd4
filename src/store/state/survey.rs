//! The health of all of a store's sources, in a few numbers.

use std::time::Duration;

use super::StoreState;
use crate::time::Time;

#[derive(Clone, Copy, Default)]
pub(crate) struct Survey {
    pub(crate) is_closed: bool,
    pub(crate) objects: usize,
    pub(crate) refused: usize,
    pub(crate) sources: usize,
    pub(crate) unsynced: usize,
    pub(crate) disconnected: usize,
    pub(crate) absent: usize,
    pub(crate) failures: u32,
    pub(crate) silence: Duration,
}

impl Survey {
    pub(crate) fn add(&mut self, other: &Self) {
        self.objects += other.objects;
        self.refused += other.refused;
        self.sources += other.sources;
        self.unsynced += other.unsynced;
        self.disconnected += other.disconnected;
        self.absent += other.absent;
        self.failures = self.failures.max(other.failures);
        self.silence = self.silence.max(other.silence);
    }
}

impl<K, T> StoreState<K, T> {
    /// A source that was heard since the last survey counts as heard now. O(partitions).
    pub(crate) fn survey(&mut self, now: Time) -> Survey {
        let (mut sum, need) =
            (Survey { is_closed: self.status.closed, ..Survey::default() }, self.need);
        for partition in self.partitions.iter_mut() {
            let source = &mut partition.source;
            let mut own = Survey {
                objects: partition.len,
                refused: partition.refusals.len(),
                ..Survey::default()
            };
            if source.is_not_installed(need) {
                (own.sources, own.absent, source.last_contact) = (1, 1, None);
            } else if !source.is_absent() {
                (own.sources, own.failures) = (1, source.health().failures);
                (own.unsynced, own.disconnected) =
                    ((!partition.synced).into(), source.is_cut_off().into());
                own.silence = now - *source.last_contact.get_or_insert(now);
            }
            sum.add(&own);
        }
        sum
    }
}
