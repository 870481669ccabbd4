//! The run on whose behalf a thread is working, whatever the type of its key.

use std::cell::Cell;
use std::fmt;
use std::sync::{Arc, Weak};

use super::edges::ReadId;
use super::machine::{Finding, Proof};
use super::run::Run;
use super::shared::Shared;
use super::stores::WatchedStore;
use crate::store::StoreId;
use crate::util::hash::Key;
use crate::util::log::log;
use crate::util::sync::thread_local;

thread_local! {
    #[allow(clippy::missing_const_for_thread_local, reason = "loom's macro has no such form")]
    static CURRENT: Cell<Option<Caller>> = Cell::new(None);
}

/// A run, as those see it who write for it. It does not keep its controller alive.
#[derive(Clone)]
pub(crate) struct Caller(pub(super) Arc<dyn AnyRun>);

impl Caller {
    pub(super) fn new<K: Key>(shared: &Arc<Shared<K>>, run: &Arc<Run<K>>) -> Self {
        Self(Arc::new(RunOf { shared: Arc::downgrade(shared), run: Arc::clone(run) }))
    }

    /// Returns the run whose code this thread is calling.
    pub(crate) fn current() -> Option<Self> {
        let current = replace(None);
        replace(current.clone());
        current
    }

    /// Calls `code` with this as the [`current`](Self::current) run.
    #[inline]
    pub(crate) fn enter<R>(&self, code: impl FnOnce() -> R) -> R {
        struct Restore(Option<Caller>);

        impl Drop for Restore {
            fn drop(&mut self) {
                replace(self.0.take());
            }
        }

        let _restore = Restore(replace(Some(self.clone())));
        code()
    }

    /// Returns the address of the run.
    pub(super) fn address(&self) -> usize {
        self.0.address()
    }

    /// Logs a sentence that has the run's key as its subject.
    pub(crate) fn warn(&self, predicate: fmt::Arguments<'_>) {
        self.0.warn(predicate);
    }

    /// Returns the controller's entry for a store that it has declared or read.
    pub(crate) fn watched(&self, store: StoreId) -> Option<Arc<WatchedStore>> {
        self.0.watched(store)
    }

    #[cfg(feature = "kube")]
    pub(crate) fn has_lost_shard(&self) -> bool {
        self.0.has_lost_shard()
    }
}

#[inline]
fn replace(caller: Option<Caller>) -> Option<Caller> {
    CURRENT.try_with(|current| current.replace(caller)).ok().flatten()
}

pub(super) trait AnyRun: Send + Sync {
    fn address(&self) -> usize;
    fn warn(&self, predicate: fmt::Arguments<'_>);
    fn watched(&self, store: StoreId) -> Option<Arc<WatchedStore>>;
    #[cfg(feature = "kube")]
    fn has_lost_shard(&self) -> bool;
    fn is_stopped(&self) -> bool;
    fn expect(&self, proof: Proof);
    fn found(&self, proof: u64, finding: Finding);
    fn block(&self, end: ReadId, why: String);
}

struct RunOf<K> {
    shared: Weak<Shared<K>>,
    run: Arc<Run<K>>,
}

impl<K: Key> AnyRun for RunOf<K> {
    fn address(&self) -> usize {
        Arc::as_ptr(&self.run).addr()
    }

    fn warn(&self, predicate: fmt::Arguments<'_>) {
        if let Some(shared) = self.shared.upgrade() {
            log!(WARN, shared.name(), "{:?} {predicate}", self.run.key);
        }
    }

    fn watched(&self, store: StoreId) -> Option<Arc<WatchedStore>> {
        self.shared.upgrade()?.stores.lock().get(store)
    }

    #[cfg(feature = "kube")]
    fn has_lost_shard(&self) -> bool {
        let shared = self.shared.upgrade();
        shared.map_or(self.run.term.is_some(), |shared| self.run.has_lost_shard(&shared.clock))
    }

    fn is_stopped(&self) -> bool {
        self.shared.upgrade().is_none_or(|it| it.machine.read(|machine| machine.is_stopped()))
    }

    fn expect(&self, proof: Proof) {
        if let Some(shared) = self.shared.upgrade() {
            shared.machine.write(|machine| machine.expect(&self.run, proof));
        }
    }

    fn found(&self, proof: u64, finding: Finding) {
        if let Some(shared) = self.shared.upgrade() {
            shared.apply(|machine, now| machine.found(self.run.id, proof, finding, now));
        }
    }

    fn block(&self, end: ReadId, why: String) {
        if let Some(shared) = self.shared.upgrade() {
            shared.machine.write(|machine| machine.block(self.run.id, end, why));
        }
    }
}
