//! Reads a store for a run, and records what the run's key then depends on.
//!
//! An edge is always recorded before the store is read. So a change is either seen by the read, or
//! finds the edge and triggers the key again.

use super::edges::{ReadId, ReadKind, Urgency};
use super::stores::WatchedStore;
use crate::controller::outcome::Unknown;
use crate::controller::report::Dependency;
use crate::controller::run::state::Run;
use crate::controller::shared::Shared;
use crate::store::Doubt;
use crate::util::hash::Key;
use crate::util::log::log;

/// One store, as one run reads it.
pub(crate) struct Reads<'a, K: Key> {
    pub(crate) shared: &'a Shared<K>,
    pub(crate) run: &'a Run<K>,
    pub(crate) store: &'a WatchedStore,
    /// Whether the read needs every partition of the store.
    pub(crate) needs_all: bool,
}

impl<K: Key> Reads<'_, K> {
    /// Makes a tracked read. `read` is given the request to catch up that must have been answered.
    pub(crate) fn tracked<R>(
        &self,
        id: ReadId,
        label: impl Fn() -> String,
        read: impl Fn(u64) -> Result<R, Doubt>,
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
            self.run.note_unknown(&unknown, doubt.cause);
            unknown
        })
    }

    /// Calls `read`. If that returns a doubt, the key runs again when the doubt may have ended.
    pub(crate) fn when_known<R>(&self, read: impl Fn(u64) -> Result<R, Doubt>) -> Result<R, Doubt> {
        let mut tracked = None;
        loop {
            let since = self.store.since().max(self.run.catch_up_for(self.store.id));
            let doubt = match read(since) {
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
            self.depend(end, Urgency::Resync, String::new);
        }
    }

    /// Records an edge. It does nothing if the run has ended, since a context can outlive its run.
    pub(crate) fn depend(&self, read: ReadId, least: Urgency, label: impl Fn() -> String) {
        let new_edge_of = self.shared.state.write(|state| {
            let running = state.running.get_mut(&self.run.number)?;
            running.reads.push(read);
            state.keys.depend(running.key, read, least).then_some(running.key)
        });
        if let Some(key) = new_edge_of {
            // A key's `Debug` is user code, so it runs while the lock is released.
            let label = label();
            self.shared.state.write(|state| state.keys.label(key, read, label));
        }
    }
}
