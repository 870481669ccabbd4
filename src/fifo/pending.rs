//! The pending changes of one key, and how they coalesce.

use std::sync::Arc;

use smallvec::SmallVec;

use crate::delta::{Changes, Deleted, Delta};
use crate::queue::scheduler::counters::Payload;
use crate::token::Token;
use crate::util::deferred_drops::DeferredDrops;
use crate::util::unwind::discard;

/// How a step leaves its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum After {
    Changed,
    Same,
    Gone,
    Tombstone,
}

/// A pair of states of one object. Two steps in a row are the first's before and the second's after.
pub(crate) struct PendingDelta<T> {
    before: Option<Arc<T>>,
    /// The identity of `before`.
    was: Token,
    after: After,
    /// The state after, or the last one known.
    object: Arc<T>,
    identity: Token,
    /// A handler that failed may have done half of this.
    lent: bool,
}

impl<T> PendingDelta<T> {
    pub(crate) fn new(
        before: Option<Arc<T>>,
        after: After,
        object: Arc<T>,
        identity: Token,
    ) -> Self {
        Self { before, was: identity, after, object, identity, lent: false }
    }

    /// For an update, in which an object can gain or lose its identity.
    pub(crate) fn was(self, was: Token) -> Self {
        Self { was, ..self }
    }

    pub(crate) fn is_tombstone(&self) -> bool {
        self.after == After::Tombstone
    }

    fn is_deletion(&self) -> bool {
        matches!(self.after, After::Gone | After::Tombstone)
    }

    fn defer_drop(self, drops: &mut DeferredDrops<T>) {
        self.before.into_iter().for_each(|before| drops.put(before));
        drops.put(self.object);
    }

    #[inline]
    fn into_delta(self) -> Delta<T> {
        let Self { mut before, after, object, .. } = self;
        let delta = match after {
            After::Changed => match before.take() {
                Some(old) => Delta::Updated { old, new: object },
                None => Delta::Added(object),
            },
            After::Same => Delta::Sync(object),
            After::Gone => Delta::Deleted(Deleted::with_final_state(object)),
            After::Tombstone => Delta::Deleted(Deleted::tombstone(object)),
        };
        discard(before);
        delta
    }
}

impl<T> Clone for PendingDelta<T> {
    fn clone(&self) -> Self {
        Self { before: self.before.clone(), object: Arc::clone(&self.object), ..*self }
    }
}

/// Oldest first.
pub(crate) struct PendingDeltas<T>(SmallVec<[PendingDelta<T>; 1]>);

impl<T> PendingDeltas<T> {
    pub(crate) fn one(step: PendingDelta<T>) -> Self {
        Self(SmallVec::from_buf([step]))
    }

    pub(crate) fn two(first: PendingDelta<T>, second: PendingDelta<T>) -> Self {
        Self(SmallVec::from_vec(vec![first, second]))
    }

    pub(crate) fn tombstones(&self) -> u64 {
        self.0.iter().filter(|step| step.is_tombstone()).count() as u64
    }

    pub(crate) fn into_steps(self) -> impl ExactSizeIterator<Item = PendingDelta<T>> {
        self.0.into_iter()
    }

    /// May drop objects, so it is for after unlocking.
    #[inline]
    pub(crate) fn into_changes<K>(self, key: K) -> Changes<K, T> {
        let deltas = match self.0.into_inner() {
            Ok([only]) => SmallVec::from_buf([only.into_delta()]),
            // A `Vec` is converted in place.
            Err(steps) => steps
                .into_vec()
                .into_iter()
                .map(PendingDelta::into_delta)
                .collect::<Vec<_>>()
                .into(),
        };
        Changes::new(key, deltas)
    }

    /// Appends `step` to steps that are already coalesced, and keeps them so.
    fn absorb(&mut self, step: PendingDelta<T>, drops: &mut DeferredDrops<T>) {
        let Some(last) = self.0.last_mut() else { return self.0.push(step) };
        if step.after == After::Same && last.after != After::Same {
            return step.defer_drop(drops);
        }
        let is_same = |identity: Token| identity.matches(step.identity);
        if last.is_deletion() && (last.lent || !is_same(last.was) || !is_same(last.identity)) {
            return self.0.push(step);
        }
        step.before.into_iter().for_each(|between| drops.put(between));
        drops.put(std::mem::replace(&mut last.object, step.object));
        last.after = step.after;
        last.identity = step.identity;

        if last.is_deletion() {
            let never_seen = last.before.is_none() && !last.lent;
            if never_seen && let Some(last) = self.0.pop() {
                last.defer_drop(drops);
            }
        } else if let Some(old) = last.before.take_if(|_| !last.was.matches(last.identity)) {
            // A state without an identity has led from one object to another.
            let gone = PendingDelta::new(Some(Arc::clone(&old)), After::Tombstone, old, last.was);
            let added = std::mem::replace(last, PendingDelta { lent: last.lent, ..gone });
            self.0.push(PendingDelta { lent: step.lent, ..added });
        } else if last.before.is_none()
            && let Some(added) = self.0.pop()
        {
            // With its new identity it may match the deletion before it.
            self.absorb(added, drops);
        }
    }
}

impl<T> Clone for PendingDeltas<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Payload for PendingDeltas<T> {
    type DeferredDrops = DeferredDrops<T>;

    fn len(&self) -> usize {
        self.0.len()
    }

    #[inline]
    fn append(&mut self, newer: Self) {
        match newer.0.into_inner() {
            Ok([step]) => self.0.push(step),
            Err(steps) => self.0.extend(steps),
        }
    }

    fn coalesce(&mut self, drops: &mut DeferredDrops<T>) {
        for step in std::mem::take(&mut self.0) {
            self.absorb(step, drops);
        }
    }

    fn merge(&mut self, newer: Self, drops: &mut DeferredDrops<T>) {
        if self.len() != 1 {
            self.coalesce(drops);
        }
        for step in newer.0 {
            self.absorb(step, drops);
        }
    }

    fn lend(&mut self) -> Self {
        self.0.iter_mut().for_each(|step| step.lent = true);
        self.clone()
    }

    fn defer_drop(self, drops: &mut DeferredDrops<T>) {
        self.0.into_iter().for_each(|step| step.defer_drop(drops));
    }
}
