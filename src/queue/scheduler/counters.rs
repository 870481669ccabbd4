//! One key's work, and the running totals that each item is entered in and released from.

use crate::queue::options::Priority;
use crate::time::Time;

/// What a key carries through the scheduler: its deltas, or nothing.
pub(crate) trait Payload: Clone {
    type DeferredDrops: Default;

    /// Zero once it has cancelled out.
    fn len(&self) -> usize;
    /// Adds `newer` and keeps the history.
    fn append(&mut self, newer: Self);
    /// Reduces it to its net change.
    fn coalesce(&mut self, drops: &mut Self::DeferredDrops);
    /// `append`, then `coalesce`.
    fn merge(&mut self, newer: Self, drops: &mut Self::DeferredDrops);
    /// A copy for a handler, which from now on may have acted on it.
    fn lend(&mut self) -> Self;
    fn defer_drop(self, drops: &mut Self::DeferredDrops);
}

impl Payload for () {
    type DeferredDrops = ();

    fn len(&self) -> usize {
        1
    }

    fn append(&mut self, (): ()) {}
    fn coalesce(&mut self, (): &mut ()) {}
    fn merge(&mut self, (): (), (): &mut ()) {}
    fn lend(&mut self) {}
    fn defer_drop(self, (): &mut ()) {}
}

pub(crate) struct Item<L> {
    pub(crate) payload: L,
    /// When it became ready, or was lent.
    pub(crate) since: Time,
    /// Leases that failed in a row.
    pub(crate) failures: u32,
    pub(crate) priority: Priority,
    /// The queue has not synced until this has had its turn.
    initial: bool,
}

impl<L: Payload> Item<L> {
    pub(crate) fn is_empty(&self) -> bool {
        self.payload.len() == 0
    }
}

pub(crate) struct Counters {
    /// Past this many deltas, merging coalesces.
    limit: usize,
    deltas: usize,
    /// Until the store has synced, all that arrives is initial.
    pub(crate) in_initial_list: bool,
    pub(crate) initial: usize,
    pub(crate) coalesced: u64,
}

impl Counters {
    pub(crate) fn new(limit: usize) -> Self {
        Self { limit, deltas: 0, in_initial_list: true, initial: 0, coalesced: 0 }
    }

    pub(crate) fn is_over_limit(&self) -> bool {
        self.deltas > self.limit
    }

    pub(crate) fn enter<L: Payload>(&mut self, payload: L, priority: Priority) -> Item<L> {
        self.deltas += payload.len();
        self.initial += usize::from(self.in_initial_list);
        Item { payload, since: Time::START, failures: 0, priority, initial: self.in_initial_list }
    }

    pub(crate) fn merge<L: Payload>(
        &mut self,
        item: &mut Item<L>,
        mut newer: Item<L>,
        drops: &mut L::DeferredDrops,
    ) {
        if item.initial {
            self.clear_initial(&mut newer);
        }
        item.initial |= newer.initial;
        item.priority = item.priority.max(newer.priority);
        let before = item.payload.len() + newer.payload.len();
        if self.is_over_limit() {
            item.payload.merge(newer.payload, drops);
        } else {
            item.payload.append(newer.payload);
        }
        self.shrunk(before - item.payload.len());
    }

    /// Whether that changed anything.
    pub(crate) fn coalesce<L: Payload>(
        &mut self,
        item: &mut Item<L>,
        drops: &mut L::DeferredDrops,
    ) -> bool {
        let before = item.payload.len();
        item.payload.coalesce(drops);
        self.shrunk(before - item.payload.len());
        item.payload.len() != before
    }

    pub(crate) fn clear_initial<L>(&mut self, item: &mut Item<L>) {
        self.initial -= usize::from(std::mem::take(&mut item.initial));
    }

    pub(crate) fn release<L: Payload>(&mut self, mut item: Item<L>) -> L {
        self.clear_initial(&mut item);
        self.deltas -= item.payload.len();
        item.payload
    }

    fn shrunk(&mut self, by: usize) {
        self.deltas -= by;
        self.coalesced += by as u64;
    }
}
