//! The health of all sources of a cache.

use std::fmt;

use crate::fifo::Behind;
use crate::status::{Health, Phase};

/// The health of every watch of a [`Cache`](super::Cache). It displays as one line for each source.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[must_use]
pub struct CacheHealth {
    /// The sources, in the order in which their stores were first requested, and then by namespace.
    pub sources: Vec<SourceStatus>,
}

/// The health of one watch of a [`Cache`](super::Cache). It displays as one line.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SourceStatus {
    /// The name of the source's store. It gives the kind and the selection, as in
    /// `Deployment.apps [labels app=web]`.
    pub store: String,
    /// The watched namespace, or `None` if the source watches the whole cluster.
    pub namespace: Option<String>,
    /// Whether the source has completed its first list.
    pub synced: bool,
    /// What the source is doing now, and its latest error.
    pub health: Health,
}

impl CacheHealth {
    /// Returns `true` if every source has synced, is running, and has not failed since its last
    /// watch opened.
    #[must_use]
    pub fn is_healthy(&self) -> bool {
        self.sources.iter().all(SourceStatus::is_healthy)
    }

    pub(crate) fn behind(self) -> Vec<Behind> {
        let unsynced = self.sources.into_iter().filter(|source| !source.synced);
        unsynced
            .map(|source| Behind { name: source.name(), last_error: source.health.last_error })
            .collect()
    }
}

impl SourceStatus {
    fn is_healthy(&self) -> bool {
        self.synced && self.health.last_error.is_none() && self.health.phase != Phase::Stopped
    }

    fn name(&self) -> String {
        match &self.namespace {
            Some(namespace) => format!("{} in {namespace}", self.store),
            None => self.store.clone(),
        }
    }
}

impl fmt::Display for CacheHealth {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines: Vec<String> = self.sources.iter().map(SourceStatus::to_string).collect();
        f.write_str(&lines.join("\n"))
    }
}

impl fmt::Display for SourceStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let unsynced = if self.synced { "" } else { "not synced, " };
        write!(f, "{}: {unsynced}{}", self.name(), self.health)
    }
}
