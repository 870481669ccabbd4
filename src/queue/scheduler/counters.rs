//! One key's work, and the running totals over all the work in a scheduler.

use super::TenantId;
use crate::queue::options::Priority;
use crate::time::Time;

/// What a key carries through the scheduler: its deltas, or nothing.
pub(crate) trait Payload: Clone {
    type Displaced: Default;

    /// Returns the number of deltas, which is zero once they have cancelled out.
    fn len(&self) -> usize;
    /// Adds `newer` and keeps the history.
    fn append(&mut self, newer: Self);
    /// Reduces the payload to its net change.
    fn coalesce(&mut self, displaced: &mut Self::Displaced);
    /// `append`, then `coalesce`.
    fn merge(&mut self, newer: Self, displaced: &mut Self::Displaced);
    /// Returns a copy for a handler, and records that the handler may act on it from now on.
    fn lend(&mut self) -> Self;
}

impl Payload for () {
    type Displaced = ();

    #[inline]
    fn len(&self) -> usize {
        1
    }

    fn append(&mut self, (): ()) {}
    fn coalesce(&mut self, (): &mut ()) {}
    fn merge(&mut self, (): (), (): &mut ()) {}
    fn lend(&mut self) {}
}

pub(super) struct Item<P> {
    pub(super) payload: P,
    /// When the item became ready or was leased. After a failure, the earliest time at which a
    /// change can cause a retry.
    pub(super) since: Time,
    /// Leases that failed in a row.
    pub(super) failures: u32,
    pub(super) priority: Priority,
    pub(super) tenant: TenantId,
    /// Whether the queue's sync is waiting for this item to be popped or attempted.
    initial: bool,
}

impl<P: Payload> Item<P> {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.payload.len() == 0
    }
}

pub(super) struct Counters<P: Payload> {
    /// Past this many deltas, merging coalesces.
    limit: usize,
    deltas: usize,
    /// `true` until the store has synced. Every item that arrives before then is initial.
    in_initial_list: bool,
    initial: usize,
    coalesced: u64,
    /// What coalescing has displaced, for the caller to drop after unlocking.
    pub(super) displaced: P::Displaced,
}

impl<P: Payload> Counters<P> {
    pub(super) fn new(limit: usize) -> Self {
        let displaced = P::Displaced::default();
        Self { limit, deltas: 0, in_initial_list: true, initial: 0, coalesced: 0, displaced }
    }

    #[inline]
    pub(super) fn end_initial_list(&mut self) {
        self.in_initial_list = false;
    }

    pub(super) fn is_in_initial_list(&self) -> bool {
        self.in_initial_list
    }

    pub(super) fn has_synced(&self) -> bool {
        !self.in_initial_list && self.initial == 0
    }

    pub(super) fn coalesced(&self) -> u64 {
        self.coalesced
    }

    #[inline]
    pub(super) fn is_over_limit(&self) -> bool {
        self.deltas > self.limit
    }

    #[inline]
    pub(super) fn enter(&mut self, payload: P, priority: Priority, tenant: TenantId) -> Item<P> {
        self.deltas += payload.len();
        self.initial += usize::from(self.in_initial_list);
        let initial = self.in_initial_list;
        Item { payload, since: Time::START, failures: 0, priority, tenant, initial }
    }

    #[inline]
    pub(super) fn merge(&mut self, item: &mut Item<P>, mut newer: Item<P>) {
        if item.initial {
            self.clear_initial(&mut newer);
        }
        item.initial |= newer.initial;
        item.priority = item.priority.max(newer.priority);
        let before = item.payload.len() + newer.payload.len();
        if self.is_over_limit() {
            item.payload.merge(newer.payload, &mut self.displaced);
        } else {
            item.payload.append(newer.payload);
        }
        self.shrunk(before - item.payload.len());
    }

    pub(super) fn coalesce(&mut self, item: &mut Item<P>) {
        let before = item.payload.len();
        item.payload.coalesce(&mut self.displaced);
        self.shrunk(before - item.payload.len());
    }

    #[inline]
    pub(super) fn clear_initial(&mut self, item: &mut Item<P>) {
        self.initial -= usize::from(std::mem::take(&mut item.initial));
    }

    #[inline]
    pub(super) fn release(&mut self, mut item: Item<P>) -> P {
        self.clear_initial(&mut item);
        self.deltas -= item.payload.len();
        item.payload
    }

    #[inline]
    fn shrunk(&mut self, by: usize) {
        self.deltas -= by;
        self.coalesced += by as u64;
    }
}
