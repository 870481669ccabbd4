//! The pending changes of one key, and how they coalesce.

use smallvec::SmallVec;

use crate::delta::{Changes, Deleted, Delta};
use crate::queue::scheduler::counters::Payload;
use crate::store::{After, Change};
use crate::token::Token;
use crate::util::unwind::Displaced;

/// Extends `change` to end in the state that `newer` ends in.
fn extend<T>(change: &mut Change<T>, newer: Change<T>, drops: &mut Displaced<T>) {
    drops.extend(newer.before);
    drops.push(std::mem::replace(&mut change.object, newer.object));
    (change.after, change.identity) = (newer.after, newer.identity);
}

#[inline(always)]
fn into_delta<T>(Change { before, after, object, .. }: Change<T>) -> Delta<T> {
    let object = object.into_inner();
    match (after, before) {
        (After::Written, Some(old)) => Delta::Updated { old: old.into_inner(), new: object },
        (After::Written, None) => Delta::Added(object),
        (After::Same, _) => Delta::Sync(object),
        (After::Deleted(kind), _) => Delta::Deleted(Deleted::new(object, kind)),
    }
}

/// The deltas of one key, oldest first.
pub(crate) struct PendingDeltas<T>(List<T>);

enum List<T> {
    Empty,
    One(Change<T>),
    /// Shared with a lease, which can then copy the deltas without holding the queue's lock.
    Many(triomphe::Arc<Vec<Change<T>>>),
}

impl<T> PendingDeltas<T> {
    /// Converts a commit's change into the deltas that a consumer receives.
    #[inline(always)]
    pub(super) fn new(mut change: Change<T>) -> Self {
        match change.take_replaced() {
            None => Self::one(change),
            Some(tombstone) => Self(List::Many(vec![tombstone, change].into())),
        }
    }

    #[inline(always)]
    pub(super) fn one(change: Change<T>) -> Self {
        Self(List::One(change))
    }

    /// Converts the deltas to their public form. This may drop objects, so call it after unlocking.
    #[inline(always)]
    pub(crate) fn into_changes<K>(self, key: K) -> Changes<K, T> {
        let deltas = match self.0 {
            List::Empty => SmallVec::new(),
            List::One(only) => SmallVec::from_buf([into_delta(only)]),
            List::Many(history) => into_deltas(history).into(),
        };
        debug_assert!(!deltas.is_empty(), "a key whose deltas cancel out leaves the queue");
        Changes::new(key, deltas)
    }

    #[inline]
    fn take(&mut self) -> List<T> {
        std::mem::replace(&mut self.0, List::Empty)
    }

    #[inline(always)]
    fn drain(self, mut each: impl FnMut(Change<T>)) {
        match self.0 {
            List::Empty => {}
            List::One(only) => each(only),
            List::Many(history) => {
                triomphe::Arc::unwrap_or_clone(history).into_iter().for_each(each)
            }
        }
    }

    #[inline]
    fn as_mut_slice(&mut self) -> &mut [Change<T>] {
        match &mut self.0 {
            List::Empty => &mut [],
            List::One(only) => std::slice::from_mut(only),
            List::Many(history) => triomphe::Arc::make_mut(history).as_mut_slice(),
        }
    }

    #[inline]
    fn push(&mut self, delta: Change<T>) {
        if let List::Many(history) = &mut self.0 {
            return triomphe::Arc::make_mut(history).push(delta);
        }
        self.0 = match self.take() {
            List::One(first) => {
                let mut deltas = Vec::with_capacity(4);
                deltas.extend([first, delta]);
                List::Many(triomphe::Arc::new(deltas))
            }
            _ => List::One(delta),
        };
    }

    fn pop(&mut self) -> Option<Change<T>> {
        if let List::Many(history) = &mut self.0 {
            return triomphe::Arc::make_mut(history).pop();
        }
        if let List::One(only) = self.take() { Some(only) } else { None }
    }

    /// Appends `delta` to deltas that are already coalesced, and keeps them coalesced.
    fn absorb(&mut self, delta: Change<T>, drops: &mut Displaced<T>) {
        let Some(last) = self.as_mut_slice().last_mut() else { return self.push(delta) };
        if delta.after == After::Same && last.after != After::Same {
            return delta.displace(drops);
        }
        let is_same = |identity: Token| identity.matches(delta.identity);
        if last.is_deletion() && (last.lent || !is_same(last.was) || !is_same(last.identity)) {
            return self.push(delta);
        }
        let lent = delta.lent;
        extend(last, delta, drops);

        if last.is_deletion() {
            if last.before.is_none() {
                self.cancel_last(drops);
            }
        } else if let Some(tombstone) = last.take_replaced() {
            // The identity changed by way of a state that had none.
            let added = std::mem::replace(last, tombstone);
            self.push(Change { lent, ..added });
        } else if last.before.is_none()
            && let Some(added) = self.pop()
        {
            // With its new identity, the addition may coalesce with the deletion before it.
            self.absorb(added, drops);
        }
    }

    /// Handles a last delta whose object was both added and deleted. The consumer needs the
    /// deletion only if the object was leased. Of several such deletions of one identity in a row,
    /// only the first and the last are kept.
    fn cancel_last(&mut self, drops: &mut Displaced<T>) {
        let Some(last) = self.pop() else { return };
        match self.as_mut_slice() {
            _ if !last.lent => last.displace(drops),
            [.., first, second] if [first.identity, second.identity] == [last.identity; 2] => {
                extend(second, last, drops);
            }
            _ => self.push(last),
        }
    }
}

/// The `Vec` is converted in place.
#[inline(never)]
fn into_deltas<T>(history: triomphe::Arc<Vec<Change<T>>>) -> Vec<Delta<T>> {
    triomphe::Arc::unwrap_or_clone(history).into_iter().map(into_delta).collect()
}

impl<T> Clone for PendingDeltas<T> {
    fn clone(&self) -> Self {
        Self(match &self.0 {
            List::Empty => List::Empty,
            List::One(only) => List::One(only.clone()),
            List::Many(history) => List::Many(triomphe::Arc::clone(history)),
        })
    }
}

impl<T> Payload for PendingDeltas<T> {
    type Displaced = Displaced<T>;

    #[inline]
    fn len(&self) -> usize {
        match &self.0 {
            List::Empty => 0,
            List::One(_) => 1,
            List::Many(history) => history.len(),
        }
    }

    #[inline]
    fn append(&mut self, newer: Self) {
        newer.drain(|delta| self.push(delta));
    }

    fn coalesce(&mut self, drops: &mut Displaced<T>) {
        Self(self.take()).drain(|delta| self.absorb(delta, drops));
    }

    fn merge(&mut self, newer: Self, drops: &mut Displaced<T>) {
        if self.len() != 1 {
            self.coalesce(drops);
        }
        newer.drain(|delta| self.absorb(delta, drops));
    }

    /// Marks the deltas as leased. This visits only those not yet marked, which are always the
    /// newest.
    fn lend(&mut self) -> Self {
        let fresh = self.as_mut_slice().iter_mut().rev().take_while(|delta| !delta.lent);
        fresh.for_each(|delta| delta.lent = true);
        self.clone()
    }
}
