//! Answers one question for a controller: may this key run here now?
//!
//! Start-up, a pause, an election, a shard and a stop all end up here. A controller without an
//! election has one shard, which it holds from its start.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::controller::barrier::{Barrier, CatchUpId};
use crate::controller::edges::KeyId;
use crate::controller::gate::{RunGuard, ShardTerm};
use crate::time::Time;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stage {
    Built,
    Started,
    Stopped,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Phase {
    /// Another replica works on the shard, or none does. Its keys are not in the scheduler.
    #[default]
    Closed,
    /// The declared stores have not passed the shard's barrier, which was set at this time.
    Opening(Time),
    Open,
}

#[derive(Default)]
pub(crate) struct Shard {
    pub(crate) phase: Phase,
    pub(crate) barrier: Barrier,
    /// It is `None` if the shard is closed, or there is no election.
    pub(super) guard: Option<Arc<RunGuard>>,
    /// The number of the latest term in which the shard was held.
    pub(super) last_term: Option<u64>,
    /// No other replica has handled what the primary store received after this barrier.
    pub(super) alone_since: Option<Barrier>,
    /// A deletion that comes before this catch-up has finished may be unknown to the next owner.
    pub(super) forwards_until: CatchUpId,
    pub(super) is_owned_elsewhere: bool,
    /// The keys that were due while they could not run.
    pub(super) set_aside: Vec<KeyId>,
    /// The keys that have departures.
    pub(super) departed: BTreeSet<KeyId>,
    pub(super) running: usize,
    /// How many keys wait for the stores to show their writes.
    pub(super) held: usize,
    /// Whether it has been open in this term.
    pub(super) was_open: bool,
    /// Whether a key has lost a write while a source was failing. No version covers that.
    pub(super) has_lost_write: bool,
    /// When a shard that is being drained stops waiting for those.
    pub(super) writes_until: Option<Time>,
}

impl Shard {
    pub(super) fn term(&self) -> Option<&Arc<ShardTerm>> {
        self.guard.as_deref().map(RunGuard::term)
    }

    /// Records whether a key has departures.
    pub(super) fn note_departures(&mut self, id: KeyId, has_any: bool) {
        _ = if has_any { self.departed.insert(id) } else { self.departed.remove(&id) };
        self.tell_election();
    }

    pub(super) fn tell_election(&self) {
        self.guard.iter().for_each(|guard| guard.set_owes_clean_ups(!self.departed.is_empty()));
    }
}

pub(crate) struct Admission {
    pub(crate) stage: Stage,
    pub(crate) is_paused: bool,
    /// Shards are never missing, so the first is kept apart to say so.
    first: Shard,
    others: Vec<Shard>,
    pub(super) has_open_shard: bool,
}

impl Admission {
    pub(super) fn new() -> Self {
        let first = Shard {
            phase: Phase::Opening(Time::START),
            alone_since: Some(Barrier::NONE),
            ..Shard::default()
        };
        Self {
            stage: Stage::Built,
            is_paused: false,
            first,
            others: Vec::new(),
            has_open_shard: false,
        }
    }

    /// Replaces the one shard by `count` that are closed.
    pub(super) fn divide(&mut self, count: u16) {
        (self.first, self.others) =
            (Shard::default(), (1..count).map(|_| Shard::default()).collect());
    }

    pub(crate) fn shards(&self) -> impl Iterator<Item = (u16, &Shard)> {
        (0..).zip([&self.first].into_iter().chain(&self.others))
    }

    pub(super) fn count(&self) -> u16 {
        self.others.len() as u16 + 1
    }

    #[inline]
    pub(super) fn shard(&mut self, shard: u16) -> &mut Shard {
        self.others.get_mut(usize::from(shard).wrapping_sub(1)).unwrap_or(&mut self.first)
    }

    pub(super) fn set_phase(&mut self, shard: u16, phase: Phase) {
        self.shard(shard).phase = phase;
        let has_open_shard = self.shards().any(|(_, shard)| shard.phase == Phase::Open);
        self.has_open_shard = has_open_shard;
    }

    /// Returns `false` if no key at all may run.
    #[inline]
    pub(super) fn admits_any(&self) -> bool {
        self.stage == Stage::Started && !self.is_paused && self.has_open_shard
    }

    #[inline]
    pub(super) fn admits(&mut self, shard: u16, now: Time) -> bool {
        let (admits_any, shard) = (self.admits_any(), self.shard(shard));
        admits_any && shard.phase == Phase::Open && shard.term().is_none_or(|term| term.admits(now))
    }
}
