//! Queues a `Sync` for every stored key, in short steps.

use crate::error::Closed;
use crate::store::state::ResyncScan;
use crate::store::{Reader, Store};
use crate::util::hash::Key;

/// A resync in progress.
pub(crate) struct Resync<K, T> {
    store: Reader<K, T>,
    scan: ResyncScan,
}

impl<K: Key, T> Store<K, T> {
    /// Queues a `Sync` with the current object for each stored key that has no pending delta, and
    /// gives parked keys another attempt. A key that is backing off keeps waiting.
    ///
    /// On a [partition](crate::Partitions)'s handle, this queues `Sync` only for that partition's
    /// keys, so that each source's periodic resync covers its own objects. It still retries the
    /// parked keys of all partitions.
    ///
    /// This takes O(objects) for each queue, in short steps between which readers and writers can run.
    ///
    /// # Errors
    ///
    /// Returns [`Closed`] if the store is closed.
    pub fn resync(&self) -> Result<(), Closed> {
        let mut resync = self.begin_resync();
        while !resync.step()? {}
        Ok(())
    }

    pub(crate) fn begin_resync(&self) -> Resync<K, T> {
        let scan = self.shared.write(|state| state.begin_resync(self.partition));
        Resync { store: self.reader(), scan }
    }
}

impl<K: Key, T> Resync<K, T> {
    /// Does a bounded amount of work, and returns `true` once the resync is complete.
    pub(crate) fn step(&mut self) -> Result<bool, Closed> {
        self.store.shared.write_fairly(|state| state.resync(&mut self.scan))
    }
}

impl<K, T> Drop for Resync<K, T> {
    fn drop(&mut self) {
        self.store.shared.monitor.write(|state| state.end_resync(&self.scan));
    }
}
