//! Reads a store for a run, and records what the run's key then depends on.
//!
//! An edge is always recorded before the store is read. So a change is either seen by the read, or
//! finds the edge and triggers the key again.

use std::sync::atomic::Ordering::SeqCst;

use super::barrier::CatchUpId;
use super::edges::{ReadId, ReadKind, Urgency};
use super::outcome::Unknown;
use super::report::Dependency;
use super::run::Run;
use super::shared::Shared;
use super::stores::WatchedStore;
use crate::store::Doubt;
use crate::util::hash::Key;
use crate::util::log::log;

/// One store, as one run reads it.
pub(super) struct Reads<'a, K> {
    pub(super) shared: &'a Shared<K>,
    pub(super) run: &'a Run<K>,
    pub(super) store: &'a WatchedStore,
    /// Whether the read needs every partition of the store.
    pub(super) needs_all: bool,
}

impl<K: Key> Reads<'_, K> {
    /// Makes a tracked read. `read` is given the catch-up that must have finished.
    pub(super) fn tracked<R>(
        &self,
        id: ReadId,
        label: impl Fn() -> String,
        read: impl Fn(CatchUpId) -> Result<R, Doubt>,
    ) -> Result<R, Unknown> {
        self.depend(id, Urgency::Resync, &label);
        self.when_known(read).map_err(|doubt| {
            // One object can be read as soon as it arrives. Any other read has to wait for the end
            // of the doubt, so a change before that would cost a run for nothing.
            if id.kind() != ReadKind::Key {
                self.depend(id, Urgency::Never, &label);
            }
            let read = Dependency::new(self.store.name(), id.kind(), label());
            let unknown = Unknown::new(read, doubt.to_string());
            self.run.unknown.lock().push((unknown.clone(), doubt.cause));
            unknown
        })
    }

    /// Calls `read`. If that returns a doubt, the key runs again when the doubt may have ended.
    #[inline]
    pub(super) fn when_known<R>(
        &self,
        read: impl Fn(CatchUpId) -> Result<R, Doubt>,
    ) -> Result<R, Doubt> {
        let (catch_up, mut tracked) = (self.run.catch_up_of(&*self.store.sources), None);
        loop {
            let doubt = match read(catch_up) {
                Ok(answer) => return Ok(answer),
                Err(doubt) => doubt,
            };
            let end = self.store.end_of(&doubt, self.needs_all);
            if tracked.replace(end) == Some(end) {
                if self.store.is_newly_unwatched(&doubt) {
                    let store = self.store.name();
                    log!(WARN, self.shared.name(), "keys wait to read {store}, but {doubt}");
                }
                return Err(doubt);
            }
            self.store.awaited.fetch_max(if self.needs_all { catch_up } else { 0 }, SeqCst);
            self.depend(end, Urgency::Resync, String::new);
        }
    }

    pub(super) fn depend(&self, read: ReadId, least: Urgency, label: impl Fn() -> String) {
        self.store.note_reader();
        if self.shared.machine.write(|machine| machine.read(self.run, read, least)) {
            // A key's `Debug` is user code, so it runs while the lock is released.
            let label = label();
            self.shared.machine.write(|machine| machine.label(self.run.id, read, label));
        }
    }
}
