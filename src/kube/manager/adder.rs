//! Adds controllers to a manager that may already be running.

use std::fmt;

use tokio::sync::mpsc::UnboundedSender;

use super::jobs::{Job, RunsOn};
use crate::controller::{Action, Context, Controller, IntoFailure};
use crate::error::Closed;
use crate::util::hash::Key;

/// Adds controllers to a [`Manager`](super::Manager) while it runs. It is cheap to clone.
///
/// To remove a controller, [`stop`](crate::controller::Handle::stop) it through its handle. The manager goes on,
/// and forgets it. To end its watches too, use [`Cache::stop_watching`](crate::kube::Cache::stop_watching).
#[derive(Clone)]
pub struct ManagerHandle(pub(super) UnboundedSender<Job>);

impl ManagerHandle {
    /// Like [`Manager::add`](super::Manager::add). The controller runs its keys once its stores have synced and
    /// caught up. Add it on every replica, since each runs only the keys of its own shards.
    ///
    /// # Errors
    ///
    /// Returns an error if the manager has stopped.
    pub fn add<K, T, R, E, M>(
        &self,
        controller: Controller<K, T>,
        handler: impl Fn(K, Context<K, T>) -> R + Send + Sync + 'static,
    ) -> Result<(), Closed>
    where
        K: Key,
        T: Send + Sync + 'static,
        R: Future<Output = Result<Action, E>> + Send + 'static,
        E: IntoFailure<M> + 'static,
    {
        self.send(Job::controller(RunsOn::Owner, controller, handler))
    }

    /// Like [`Manager::add_everywhere`](super::Manager::add_everywhere).
    ///
    /// # Errors
    ///
    /// Returns an error if the manager has stopped.
    pub fn add_everywhere<K, T, R, E, M>(
        &self,
        controller: Controller<K, T>,
        handler: impl Fn(K, Context<K, T>) -> R + Send + Sync + 'static,
    ) -> Result<(), Closed>
    where
        K: Key,
        T: Send + Sync + 'static,
        R: Future<Output = Result<Action, E>> + Send + 'static,
        E: IntoFailure<M> + 'static,
    {
        self.send(Job::controller(RunsOn::EveryReplica, controller, handler))
    }

    pub(super) fn send(&self, job: Job) -> Result<(), Closed> {
        self.0.send(job).or(Err(Closed))
    }
}

impl fmt::Debug for ManagerHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ManagerHandle").finish_non_exhaustive()
    }
}
