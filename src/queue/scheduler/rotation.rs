//! The order in which tenants take turns within one priority.

use std::collections::BTreeMap;
use std::num::NonZeroU64;

use crate::util::hash::Hashed;
use crate::util::map::OrderedMap;

/// A tenant, as a keyed hash of its name. Comparing two runs no user code.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct TenantId(NonZeroU64);

impl TenantId {
    /// The tenant of each key for which the user's function panicked.
    pub(crate) const UNKNOWN: Self = Self(NonZeroU64::MIN);

    pub(crate) fn from_hash(hash: u64) -> Self {
        Self(NonZeroU64::MIN.saturating_add(hash))
    }

    pub(super) fn hashed(&self) -> Hashed<&Self> {
        Hashed { hash: self.0.get(), key: self }
    }
}

/// A tenant's place in a rotation. Lower numbers go first.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Turn(u64);

/// The next tenant is the one with the earliest turn, among those that are not at their limit of
/// workers. So a tenant keeps its place while it is at the limit.
#[derive(Default)]
pub(super) struct Rotation {
    /// The tenants whose turn has not come yet, in order.
    waiting: OrderedMap<TenantId, ()>,
    /// The tenants that were at their limit when their turn came, and no longer are. They go first,
    /// and only a worker's release adds one.
    overdue: BTreeMap<Turn, TenantId>,
    issued: u64,
}

impl Rotation {
    pub(super) fn next(&self) -> Option<TenantId> {
        self.overdue.values().next().or(self.waiting.front_key()).copied()
    }

    pub(super) fn join(&mut self, tenant: TenantId) -> Turn {
        self.waiting.push(tenant.hashed().cloned(), ());
        self.issued += 1;
        Turn(self.issued)
    }

    pub(super) fn leave(&mut self, tenant: TenantId, turn: Turn) {
        self.waiting.remove(tenant.hashed());
        self.overdue.remove(&turn);
    }

    /// Records that the tenant with this turn has reached its limit.
    pub(super) fn suspend(&mut self, turn: Turn) {
        self.overdue.remove(&turn);
    }

    /// Records that a tenant is below its limit again.
    pub(super) fn resume(&mut self, tenant: TenantId, turn: Turn) {
        if self.waiting.get(tenant.hashed()).is_none() {
            self.overdue.insert(turn, tenant);
        }
    }

    /// Passes over the tenants at the front that are at their limit. Call it after each change.
    pub(super) fn skip(&mut self, is_at_limit: impl Fn(TenantId) -> bool) {
        while self.waiting.front_key().is_some_and(|&tenant| is_at_limit(tenant)) {
            self.waiting.pop_front();
        }
    }
}
