//! Lanes in which tenants take turns.
//!
//! The function that names a key's tenant is user code, so it cannot run here. A key that becomes
//! ready is *unclassified* until a caller has run that function with no lock held.

use std::borrow::Borrow;
use std::num::NonZeroU64;
use std::time::Duration;

use super::counters::Item;
use super::lanes::{ByPriority, Lanes, PRIORITIES};
use super::line::{Line, Links, Node, Ticket};
use super::rotation::{Rotation, TenantId, Turn};
use crate::time::Time;
use crate::util::hash::Hashed;
use crate::util::map::OrderedMap;

#[derive(Default)]
struct Tenant {
    /// The tenant's ready keys, and its turn wherever it has any.
    lines: ByPriority<(Line, Turn)>,
    workers: usize,
}

impl Tenant {
    fn is_idle(&self) -> bool {
        self.workers == 0 && PRIORITIES.iter().all(|&priority| self.lines[priority].0.is_empty())
    }
}

pub(crate) struct FairLanes<K, P> {
    pub(super) lanes: Lanes<K, P, Node>,
    unclassified: Line,
    /// Only the tenants that have a ready key or hold a worker.
    tenants: OrderedMap<TenantId, Tenant>,
    rotations: ByPriority<Rotation>,
    max_workers: usize,
    next_serial: NonZeroU64,
}

impl<K, P> FairLanes<K, P> {
    pub(super) fn new(aging: Option<Duration>, max_workers: usize) -> Self {
        Self {
            lanes: Lanes::new(aging),
            unclassified: Line::default(),
            tenants: OrderedMap::default(),
            rotations: ByPriority::default(),
            max_workers,
            next_serial: NonZeroU64::MIN,
        }
    }

    pub(super) fn has_unclassified(&self) -> bool {
        !self.unclassified.is_empty()
    }

    pub(crate) fn newest_unclassified(&self) -> Option<Ticket> {
        self.unclassified.last
    }

    /// Returns copies of the oldest unclassified keys: at most `limit`, and none after `newest`.
    pub(crate) fn unclassified(&mut self, newest: Ticket, limit: usize) -> Vec<(Ticket, K)>
    where
        K: Clone,
    {
        let (mut keys, mut next) = (Vec::new(), self.unclassified.first);
        while keys.len() < limit
            && let Some(ticket) = next.filter(|ticket| ticket.serial <= newest.serial)
            && let Some((key, node)) = self.lanes.find(ticket)
        {
            keys.push((ticket, key.key.clone()));
            next = node.links.next;
        }
        keys
    }

    /// Moves a key to its tenant's line, unless it has left the lanes or is already classified.
    pub(crate) fn classify(&mut self, ticket: Ticket, id: TenantId) {
        let Some((_, node)) = self.lanes.find(ticket).filter(|(_, node)| node.tenant.is_none())
        else {
            return;
        };
        node.tenant = Some(id);
        let links = node.links;
        self.unclassified.unlink(&mut self.lanes, links);
        self.change_tenant(id, |tenant, lanes, rotations| {
            let (line, turn) = &mut tenant.lines[ticket.priority];
            if line.is_empty() {
                *turn = rotations[ticket.priority].join(id);
            }
            line.push(lanes, ticket);
        });
    }

    pub(super) fn can_pop(&self) -> bool {
        PRIORITIES.iter().any(|&priority| self.rotations[priority].next().is_some())
    }

    // The methods that `Ready` calls stay out of line, so that they add no code to a queue without
    // fairness.
    #[inline(never)]
    pub(super) fn push(&mut self, key: Hashed<K>, item: Item<P>) {
        let ticket = Ticket { hash: key.hash, priority: item.priority, serial: self.next_serial };
        self.next_serial = self.next_serial.saturating_add(1);
        let node = Node { ticket, tenant: None, links: Links::default() };
        self.lanes.lane(ticket.priority).push(key, (item, node));
        self.unclassified.push(&mut self.lanes, ticket);
    }

    #[inline(never)]
    pub(super) fn get_mut(&mut self, key: Hashed<&K>) -> Option<&mut Item<P>>
    where
        K: Eq,
    {
        self.lanes.get_mut(key)
    }

    #[inline(never)]
    pub(super) fn pop(
        &mut self,
        now: Time,
        served: &mut Option<TenantId>,
    ) -> Option<(Hashed<K>, Item<P>)> {
        let rotations = &self.rotations;
        let priority = self.lanes.choose(now, |priority| rotations[priority].next().is_some())?;
        let id = *served.insert(rotations[priority].next()?);
        self.change_tenant(id, |tenant, lanes, rotations| {
            let (line, turn) = &mut tenant.lines[priority];
            let Ticket { hash, serial, .. } = line.first?;
            let (key, (item, node)) = lanes
                .lane(priority)
                .remove_where(hash, |(_, node)| node.ticket.serial == serial)?;
            line.unlink(lanes, node.links);
            rotations[priority].leave(id, *turn);
            if !line.is_empty() {
                *turn = rotations[priority].join(id);
            }
            Some((key, item))
        })?
    }

    pub(super) fn remove<Q: Eq + ?Sized>(&mut self, key: Hashed<&Q>) -> Option<(Hashed<K>, Item<P>)>
    where
        K: Borrow<Q>,
    {
        let (key, (item, Node { ticket, tenant, links })) = self.lanes.remove(key)?;
        if let Some(id) = tenant {
            self.change_tenant(id, |tenant, lanes, rotations| {
                let (line, turn) = &mut tenant.lines[ticket.priority];
                line.unlink(lanes, links);
                if line.is_empty() {
                    rotations[ticket.priority].leave(id, *turn);
                }
            });
        } else {
            self.unclassified.unlink(&mut self.lanes, links);
        }
        Some((key, item))
    }

    /// Counts a worker that the tenant holds from now on.
    pub(super) fn hold_worker(&mut self, id: TenantId) {
        self.change_tenant(id, |tenant, _, _| tenant.workers += 1);
    }

    pub(super) fn release_worker(&mut self, id: TenantId) {
        self.change_tenant(id, |tenant, _, _| tenant.workers -= 1);
    }

    /// Runs `change` on a tenant. Afterwards an idle tenant is gone, and no rotation offers a
    /// tenant that is at its limit.
    fn change_tenant<R>(
        &mut self,
        id: TenantId,
        change: impl FnOnce(&mut Tenant, &mut Lanes<K, P, Node>, &mut ByPriority<Rotation>) -> R,
    ) -> Option<R> {
        let Self { tenants, lanes, rotations, max_workers, .. } = self;
        let is_at_limit = |tenant: &Tenant| tenant.workers >= *max_workers;
        if tenants.get(id.hashed()).is_none() {
            tenants.push(id.hashed().cloned(), Tenant::default());
        }
        let tenant = tenants.get_mut(id.hashed())?;
        let was_at_limit = is_at_limit(tenant);
        let result = change(tenant, lanes, rotations);
        for priority in PRIORITIES {
            let (line, turn) = &tenant.lines[priority];
            match (was_at_limit, is_at_limit(tenant)) {
                _ if line.is_empty() => {}
                (false, true) => rotations[priority].suspend(*turn),
                (true, false) => rotations[priority].resume(id, *turn),
                _ => {}
            }
        }
        if tenant.is_idle() {
            tenants.remove(id.hashed());
        }
        for priority in PRIORITIES {
            rotations[priority].skip(|id| tenants.get(id.hashed()).is_some_and(is_at_limit));
        }
        Some(result)
    }
}
