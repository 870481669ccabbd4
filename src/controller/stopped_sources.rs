//! Detects a source that has stopped while its store stays open.
//!
//! Such a store receives no more changes, so keys that wait for it would wait for ever.

use std::sync::Arc;

use super::Error;
use super::shared::Shared;
use super::stores::Role;
use crate::status::Phase;
use crate::store::Reader;
use crate::time::clock::Alarm;
use crate::util::hash::Key;
use crate::util::log::log;
use crate::util::sync::OsMutex;

/// The sources of one store that have stopped.
#[derive(Clone, Default, PartialEq)]
pub(super) enum StoppedSources {
    #[default]
    None,
    /// The sources of these partitions have stopped, and those of the others have not.
    Partitions(Vec<String>),
    All,
}

impl StoppedSources {
    /// Returns `None` for a store that is closed or has never synced, since those have errors of
    /// their own.
    pub(super) fn of<J: Key, U>(store: &Reader<J, U>) -> Self {
        let partitions = store.partitions();
        let count = partitions.len();
        let stopped = partitions.into_iter().filter(|it| it.health.phase == Phase::Stopped);
        let stopped = match stopped.map(|it| it.name).collect::<Vec<_>>() {
            _ if count == 0 && store.health().phase == Phase::Stopped => Self::All,
            names if names.is_empty() => return Self::None,
            names if names.len() == count => Self::All,
            names => Self::Partitions(names),
        };
        if store.has_any_listed(0) && !store.is_closed() { stopped } else { Self::None }
    }

    pub(super) fn error(&self, store: &str) -> Option<Error> {
        Some(Error::SourceStopped(match self {
            Self::None => return None,
            Self::Partitions(names) => format!("{store} in {}", names.join(", ")),
            Self::All => store.to_owned(),
        }))
    }
}

/// Logs the stopped sources of one store. If the controller declared that store and none of its
/// sources is running, this stops the controller after its sync time-out.
pub(super) struct SourceMonitor {
    role: Role,
    /// The result of the last check, and the alarm that stops the controller.
    last: OsMutex<(StoppedSources, Option<Alarm>)>,
}

impl SourceMonitor {
    pub(super) fn new(role: Role) -> Self {
        Self { role, last: OsMutex::default() }
    }

    /// Call it after each change of the store's status, from one thread at a time.
    pub(super) fn check<K: Key, J: Key, U>(&self, shared: &Arc<Shared<K>>, store: &Reader<J, U>)
    where
        U: Send + Sync + 'static,
    {
        let stopped = StoppedSources::of(store);
        let is_fatal = stopped == StoppedSources::All && self.role != Role::Read;
        let alarm = if is_fatal { fail_unless_replaced(shared, store) } else { None };
        let (before, _alarm) = std::mem::replace(&mut *self.last.lock(), (stopped.clone(), alarm));
        if let Some(error) = stopped.error(store.name()).filter(|_| stopped != before) {
            log!(WARN, shared.name(), "{error}, so keys that need it wait for a new source");
        }
    }
}

/// The delay lets a program replace a source by stopping one and then attaching another.
fn fail_unless_replaced<K: Key, J: Key, U: Send + Sync + 'static>(
    shared: &Arc<Shared<K>>,
    store: &Reader<J, U>,
) -> Option<Alarm> {
    let deadline = shared.clock.after(shared.started.get()?.sync_timeout);
    let (controller, store) = (Arc::downgrade(shared), store.clone());
    shared.clock.call_at(deadline, move || {
        if let Some(controller) = controller.upgrade()
            && StoppedSources::of(&store) == StoppedSources::All
        {
            controller.fail(Error::SourceStopped(store.name().to_owned()));
        }
    })
}
