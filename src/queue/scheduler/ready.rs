//! The keys that wait only for a worker, with or without fairness between tenants.

use std::borrow::Borrow;

use super::counters::Item;
use super::lanes::Lanes;
use super::rotation::TenantId;
use super::tenants::FairLanes;
use crate::queue::options::Policy;
use crate::time::Time;
use crate::util::hash::Hashed;

#[expect(clippy::large_enum_variant, reason = "the usual kind is spared an indirection")]
pub(super) enum Ready<K, P> {
    /// Within a priority, the oldest key goes first.
    Fifo(Lanes<K, P>),
    /// Within a priority, tenants take turns.
    Fair(Box<FairLanes<K, P>>),
}

/// Evaluates an expression on the lanes of either kind.
macro_rules! on_lanes {
    ($ready:expr, $method:ident($($argument:expr)?)) => {
        match $ready {
            Self::Fifo(lanes) => lanes.$method($($argument)?),
            Self::Fair(fair) => fair.lanes.$method($($argument)?),
        }
    };
}

impl<K, P> Ready<K, P> {
    pub(super) fn new(policy: &Policy) -> Self {
        match policy.workers_per_tenant {
            None => Self::Fifo(Lanes::new(policy.aging)),
            Some(limit) => Self::Fair(Box::new(FairLanes::new(policy.aging, limit))),
        }
    }

    pub(super) fn len(&self) -> usize {
        on_lanes!(self, len())
    }

    /// Returns `true` if the choice of the next key depends on the time.
    #[inline]
    pub(super) fn is_timed(&self) -> bool {
        on_lanes!(self, is_timed())
    }

    pub(super) fn oldest(&self) -> Option<Time> {
        on_lanes!(self, oldest())
    }

    pub(super) fn contains(&self, key: Hashed<&K>) -> bool
    where
        K: Eq,
    {
        on_lanes!(self, contains(key))
    }

    #[inline(always)]
    pub(super) fn get_mut(&mut self, key: Hashed<&K>) -> Option<&mut Item<P>>
    where
        K: Eq,
    {
        match self {
            Self::Fifo(lanes) => lanes.get_mut(key),
            Self::Fair(fair) => fair.get_mut(key),
        }
    }

    /// Returns `true` if [`pop`](Self::pop) would return a key.
    #[inline]
    pub(super) fn can_pop(&self) -> bool {
        match self {
            Self::Fifo(lanes) => lanes.len() > 0,
            Self::Fair(fair) => fair.can_pop(),
        }
    }

    #[inline(always)]
    pub(super) fn push(&mut self, key: Hashed<K>, item: Item<P>) {
        match self {
            Self::Fifo(lanes) => lanes.lane(item.priority).push(key, (item, ())),
            Self::Fair(fair) => fair.push(key, item),
        }
    }

    /// Removes the next key. With fairness, sets `tenant` to its tenant.
    #[inline(always)]
    pub(super) fn pop(
        &mut self,
        now: Time,
        tenant: &mut Option<TenantId>,
    ) -> Option<(Hashed<K>, Item<P>)> {
        match self {
            Self::Fifo(lanes) => {
                let priority = lanes.choose(now, |_| true)?;
                lanes.lane(priority).pop_front().map(|(key, (item, ()))| (key, item))
            }
            Self::Fair(fair) => fair.pop(now, tenant),
        }
    }

    pub(super) fn remove<Q: Eq + ?Sized>(&mut self, key: Hashed<&Q>) -> Option<(Hashed<K>, Item<P>)>
    where
        K: Borrow<Q>,
    {
        match self {
            Self::Fifo(lanes) => lanes.remove(key).map(|(key, (item, ()))| (key, item)),
            Self::Fair(fair) => fair.remove(key),
        }
    }

    #[inline]
    pub(super) fn fair(&mut self) -> Option<&mut FairLanes<K, P>> {
        if let Self::Fair(fair) = self { Some(fair) } else { None }
    }

    /// Returns `true` if some key's tenant has yet to be found out.
    #[inline]
    pub(super) fn has_unclassified(&self) -> bool {
        matches!(self, Self::Fair(fair) if fair.has_unclassified())
    }
}
