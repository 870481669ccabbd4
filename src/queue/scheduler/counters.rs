//! One key's work, and the running totals that each item is entered in and released from.

use crate::queue::options::Priority;
use crate::time::Time;

/// What a key carries through the scheduler: its deltas, or nothing.
pub(crate) trait Load: Clone {
    type Trash: Default;

    /// Zero once it has cancelled out.
    fn len(&self) -> usize;
    /// Adds `newer` and keeps the history.
    fn append(&mut self, newer: Self);
    /// Reduces it to its net change.
    fn coalesce(&mut self, trash: &mut Self::Trash);
    /// `append`, then `coalesce`.
    fn merge(&mut self, newer: Self, trash: &mut Self::Trash);
    /// A copy for a handler, which from now on may have acted on it.
    fn lend(&mut self) -> Self;
    fn throw(self, trash: &mut Self::Trash);
}

impl Load for () {
    type Trash = ();

    fn len(&self) -> usize {
        1
    }

    fn append(&mut self, (): ()) {}
    fn coalesce(&mut self, (): &mut ()) {}
    fn merge(&mut self, (): (), (): &mut ()) {}
    fn lend(&mut self) {}
    fn throw(self, (): &mut ()) {}
}

pub(crate) struct Item<L> {
    pub(crate) load: L,
    /// When it became ready, or was lent.
    pub(crate) since: Time,
    /// Leases that failed in a row.
    pub(crate) failures: u32,
    pub(crate) priority: Priority,
    /// The queue has not synced until this has had its turn.
    initial: bool,
}

impl<L: Load> Item<L> {
    pub(crate) fn is_void(&self) -> bool {
        self.load.len() == 0
    }
}

pub(crate) struct Ledger {
    /// Past this many deltas, merging coalesces.
    limit: usize,
    deltas: usize,
    /// Until the store has synced, all that arrives is initial.
    pub(crate) priming: bool,
    pub(crate) initial: usize,
    pub(crate) coalesced: u64,
}

impl Ledger {
    pub(crate) fn new(limit: usize) -> Self {
        Self { limit, deltas: 0, priming: true, initial: 0, coalesced: 0 }
    }

    pub(crate) fn is_over_limit(&self) -> bool {
        self.deltas > self.limit
    }

    pub(crate) fn enter<L: Load>(&mut self, load: L, priority: Priority) -> Item<L> {
        self.deltas += load.len();
        self.initial += usize::from(self.priming);
        Item { load, since: Time::START, failures: 0, priority, initial: self.priming }
    }

    pub(crate) fn merge<L: Load>(
        &mut self,
        item: &mut Item<L>,
        mut newer: Item<L>,
        trash: &mut L::Trash,
    ) {
        if item.initial {
            self.had_turn(&mut newer);
        }
        item.initial |= newer.initial;
        item.priority = item.priority.max(newer.priority);
        let before = item.load.len() + newer.load.len();
        if self.is_over_limit() {
            item.load.merge(newer.load, trash);
        } else {
            item.load.append(newer.load);
        }
        self.shrunk(before - item.load.len());
    }

    /// Whether that changed anything.
    pub(crate) fn coalesce<L: Load>(&mut self, item: &mut Item<L>, trash: &mut L::Trash) -> bool {
        let before = item.load.len();
        item.load.coalesce(trash);
        self.shrunk(before - item.load.len());
        item.load.len() != before
    }

    pub(crate) fn had_turn<L>(&mut self, item: &mut Item<L>) {
        self.initial -= usize::from(std::mem::take(&mut item.initial));
    }

    pub(crate) fn release<L: Load>(&mut self, mut item: Item<L>) -> L {
        self.had_turn(&mut item);
        self.deltas -= item.load.len();
        item.load
    }

    fn shrunk(&mut self, by: usize) {
        self.deltas -= by;
        self.coalesced += by as u64;
    }
}
