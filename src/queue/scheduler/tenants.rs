//! The order in which tenants take turns within each priority.

use std::collections::BTreeMap;

use super::ready::PRIORITIES;
use crate::queue::options::Priority;
use crate::util::hash::Hashed;
use crate::util::map::OrderedMap;

/// A tenant, as a keyed hash of its name. Comparing two runs no user code. The default is the tenant
/// of each key in a queue without fairness, and of those for which the user's function panics.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct TenantId(pub(crate) u64);

/// One tenant's ready keys of one priority.
struct Line<K> {
    /// Lower numbers go first. A tenant keeps its turn while it is at its limit of workers.
    turn: u64,
    keys: OrderedMap<K, ()>,
}

/// It holds only the tenants that have a ready key or a worker.
pub(super) struct Tenants<K> {
    lines: BTreeMap<(TenantId, Priority), Box<Line<K>>>,
    /// The turns of the tenants that are below their limit.
    rotation: BTreeMap<(Priority, u64), TenantId>,
    workers: BTreeMap<TenantId, usize>,
    max_workers: usize,
    turns: u64,
}

impl<K: Eq + Clone> Tenants<K> {
    pub(super) fn new(max_workers: usize) -> Self {
        let (lines, rotation, workers) = Default::default();
        Self { lines, rotation, workers, max_workers, turns: 0 }
    }

    pub(super) fn has_next(&self, priority: Priority) -> bool {
        self.next(priority).is_some()
    }

    /// Counts a worker that the tenant holds from now on, or that it has released.
    pub(super) fn count_worker(&mut self, tenant: TenantId, is_held: bool) {
        let workers = self.workers.remove(&tenant).unwrap_or(0);
        let workers = if is_held { workers + 1 } else { workers - 1 };
        self.workers.extend((workers > 0).then_some((tenant, workers)));
        for priority in PRIORITIES {
            let Some(line) = self.lines.get(&(tenant, priority)) else { continue };
            match workers < self.max_workers {
                true => self.rotation.insert((priority, line.turn), tenant),
                false => self.rotation.remove(&(priority, line.turn)),
            };
        }
    }

    fn next(&self, priority: Priority) -> Option<TenantId> {
        self.rotation.range((priority, 0)..(priority, u64::MAX)).next().map(|(_, &tenant)| tenant)
    }

    /// Returns the last turn of the rotation, which is the tenant's from now on.
    fn take_turn(&mut self, tenant: TenantId, priority: Priority) -> u64 {
        self.turns += 1;
        if self.workers.get(&tenant).is_none_or(|&workers| workers < self.max_workers) {
            self.rotation.insert((priority, self.turns), tenant);
        }
        self.turns
    }

    #[inline(never)]
    pub(super) fn push(&mut self, key: &Hashed<K>, tenant: TenantId, priority: Priority) {
        if let Some(line) = self.lines.get_mut(&(tenant, priority)) {
            return line.keys.push(key.clone(), ());
        }
        let mut line = Line { turn: self.take_turn(tenant, priority), keys: OrderedMap::default() };
        line.keys.push(key.clone(), ());
        self.lines.insert((tenant, priority), Box::new(line));
    }

    /// Removes the oldest key of the tenant whose turn it is, and sends that tenant to the back.
    #[inline(never)]
    pub(super) fn pop(&mut self, priority: Priority) -> Option<Hashed<K>> {
        let tenant = self.next(priority)?;
        let mut line = self.lines.remove(&(tenant, priority))?;
        self.rotation.remove(&(priority, line.turn));
        let (key, ()) = line.keys.pop_front()?;
        if !line.keys.is_empty() {
            line.turn = self.take_turn(tenant, priority);
            self.lines.insert((tenant, priority), line);
        }
        Some(key)
    }

    pub(super) fn remove(&mut self, key: &Hashed<K>, tenant: TenantId, priority: Priority) {
        let Some(line) = self.lines.get_mut(&(tenant, priority)) else { return };
        line.keys.remove(key.as_ref());
        if line.keys.is_empty() {
            self.rotation.remove(&(priority, line.turn));
            self.lines.remove(&(tenant, priority));
        }
    }
}
