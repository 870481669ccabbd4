//! Indexes that are added to a store while it runs.

use std::convert::Infallible;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use super::state::{Incoming, IndexId, IndexTable, IndexValues, Notice};
use super::write::{IndexFn, Prepared, index_fn, run};
use super::{Index, Reader, STEP};
use crate::util::hash::Key;
use crate::util::sync::OsMutex;
use crate::util::unwind::describe_chain;

pub(super) struct LateIndex<T> {
    id: IndexId,
    function: IndexFn<T>,
}

impl<T> LateIndex<T> {
    fn run(&self, object: &T) -> IndexValues {
        let values = run(|| (self.function)(object));
        IndexValues { index: self.id, values: values.map_err(|cause| describe_chain(&*cause)) }
    }
}

/// The functions of a store's late indexes, which each writer runs before it takes the lock.
pub(super) struct LateIndexes<T> {
    /// The id of the newest late index. It lets writers skip the lock below if there is none.
    newest: AtomicU64,
    functions: OsMutex<Vec<Arc<LateIndex<T>>>>,
}

impl<T> LateIndexes<T> {
    pub(super) fn new() -> Self {
        Self { newest: AtomicU64::new(0), functions: OsMutex::new(Vec::new()) }
    }

    /// Runs every index that is newer than `known` on the objects, and advances `known` past them.
    #[inline]
    pub(super) fn run_after<K>(&self, known: &mut IndexId, writes: &mut [Prepared<K, T>]) {
        if self.newest.load(Ordering::Acquire) <= known.0 {
            return;
        }
        let functions = self.functions.lock();
        let newer: Vec<_> = functions.iter().filter(|index| index.id > *known).cloned().collect();
        *known = IndexId(self.newest.load(Ordering::Acquire));
        drop(functions);
        for write in writes {
            let Prepared::Update(Incoming { stored, values, .. }) = write else { continue };
            values.extend(newer.iter().map(|index| index.run(&stored.object)));
        }
    }

    fn add(&self, function: IndexFn<T>) -> Arc<LateIndex<T>> {
        let mut functions = self.functions.lock();
        let index = Arc::new(LateIndex { id: IndexId::new(), function });
        functions.push(Arc::clone(&index));
        self.newest.store(index.id.0, Ordering::Release);
        index
    }
}

/// The state shared by the handles of a late index. Dropping it removes the index.
struct Registration<K: Key, T> {
    store: Reader<K, T>,
    id: IndexId,
}

impl<K: Key, T> Drop for Registration<K, T> {
    fn drop(&mut self) {
        let shared = &self.store.shared;
        // Remove the table before the function, so that no write can lack values for a live table.
        drop(shared.write(|state| {
            state.out.notices.push(Notice::IndexRemoved(self.id));
            state.indexes.remove(self.id)
        }));
        let mut functions = shared.late_indexes.functions.lock();
        let _dropped_after_unlocking = functions.extract_if(.., |index| index.id == self.id).next();
        drop(functions);
    }
}

impl<K: Key, T: Send + Sync + 'static> Reader<K, T> {
    /// Adds an index to a running store, and returns once every stored object is indexed. This
    /// takes O(n), but does not block writers. The index is removed when its last handle is
    /// dropped.
    ///
    /// From then on, the index is updated atomically with the store, like an index [from the
    /// builder](crate::StoreBuilder::index). The difference is that this index cannot refuse an
    /// object: if `values` panics, the object stays in the store, is missing from this index, and
    /// is listed in [`Index::refusals`].
    ///
    /// ```
    /// let ports = deltafifo::Store::keyed_by(|port: &u16| *port).build();
    /// ports.update(80)?;
    /// let by_privilege = ports.add_index(|&port| [port < 1024]);
    /// ports.update(443)?;
    /// assert_eq!(by_privilege.keys(&true), [80, 443]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[must_use = "the index goes when its last handle does"]
    pub fn add_index<I>(
        &self,
        values: impl Fn(&T) -> I + Send + Sync + 'static,
    ) -> Index<K, T, I::Item>
    where
        I: IntoIterator<Item: Key>,
    {
        let shared = &self.shared;
        // The function is registered before the table is created, so every write after the snapshot
        // below computes its own index values.
        let index =
            shared.late_indexes.add(index_fn(move |object| Ok::<I, Infallible>(values(object))));
        let (id, table) = (index.id, IndexTable::<K, I::Item>::boxed());
        let existing = shared.write(|state| {
            state.indexes.add_late(id, table);
            state.share_objects()
        });
        let mut objects =
            existing.iter().map(|(key, stored)| (key, &*stored.object, index.run(&stored.object)));
        loop {
            let batch: Vec<_> = objects.by_ref().take(STEP).collect();
            let is_last = batch.len() < STEP;
            shared.write_fairly(|state| {
                batch
                    .into_iter()
                    .for_each(|(key, object, values)| state.fill_index(key, object, values));
                if is_last {
                    state.indexes.mark_filled(id);
                }
            });
            if is_last {
                let registration = Arc::new(Registration { store: self.clone(), id });
                return Index::new(Arc::new(OnceLock::from(self.clone())), id, Some(registration));
            }
        }
    }
}
