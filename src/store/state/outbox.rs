//! Everything that one critical section of a store produces.

use super::{Commit, Notice};
use crate::util::unwind::Displaced;
use crate::wait::Wakers;

/// The state machine fills it, and the writer empties it before it unlocks.
pub(crate) struct Outbox<K, T> {
    pub(crate) commits: Vec<Commit<K, T>>,
    pub(crate) notices: Vec<Notice<K>>,
    pub(crate) woken: Wakers,
    pub(crate) displaced: Displaced<T>,
}

impl<K, T> Outbox<K, T> {
    pub(crate) fn new() -> Self {
        let (commits, notices, woken, displaced) = Default::default();
        Self { commits, notices, woken, displaced }
    }
}
