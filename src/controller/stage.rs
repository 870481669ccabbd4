//! The stage of a controller's life, which decides whether its work queue may hand out keys.

use std::collections::BTreeMap;
use std::time::Duration;

use super::outcome::Error;
use super::waits::task::Task;
use crate::queue::scheduler::Flow;
use crate::status::Stats;
use crate::store::StoreId;
use crate::time::Time;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    Built,
    Started,
    Stopped,
}

/// How long the declared stores may take to sync.
#[derive(Clone, Copy)]
pub(super) struct SyncLimit {
    pub(super) timeout: Duration,
    /// Whether the time starts again whenever a list gets further than any before it.
    pub(super) is_reset_by_progress: bool,
}

pub(super) struct Lifecycle<K> {
    pub(super) stage: Stage,
    pub(super) is_paused: bool,
    /// How many resumes and takeovers of a shard have begun.
    pub(super) resumes: u64,
    /// The declared stores that are not ready, each with the request to catch up that it has to
    /// answer.
    pub(super) awaited: BTreeMap<StoreId, u64>,
    /// When the start or the latest resume began to wait for them.
    pub(super) awaited_since: Time,
    /// Reports the awaited stores, and enforces the sync time-out.
    pub(super) reminder: Option<Task>,
    /// Follows the gates of the shards.
    pub(super) follower: Option<Task>,
    /// The error that stopped the controller, if one did.
    pub(super) error: Option<Error>,
    /// The keys whose runs were cancelled at the deadline of a stop.
    pub(super) cut_short: Vec<K>,
    /// The work that was dropped when the controller ended.
    pub(super) dropped: Stats,
    pub(super) dropped_blocked: usize,
    pub(super) spawned_workers: usize,
}

impl<K> Lifecycle<K> {
    pub(super) fn new() -> Self {
        Self {
            stage: Stage::Built,
            is_paused: false,
            resumes: 0,
            awaited: BTreeMap::new(),
            awaited_since: Time::START,
            reminder: None,
            follower: None,
            error: None,
            cut_short: Vec::new(),
            dropped: Stats::default(),
            dropped_blocked: 0,
            spawned_workers: 0,
        }
    }

    pub(super) fn flow(&self) -> Flow {
        match self.stage {
            Stage::Stopped => Flow::Stopped,
            Stage::Started if !self.is_paused && self.awaited.is_empty() => Flow::Running,
            _ => Flow::Paused,
        }
    }

    pub(super) fn has_synced(&self) -> bool {
        self.stage != Stage::Built && self.awaited.is_empty()
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.stage == Stage::Stopped
    }
}
