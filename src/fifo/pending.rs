//! The pending changes of one key, and how they coalesce.

use std::mem::ManuallyDrop;
use std::sync::Arc;

use smallvec::SmallVec;

use crate::delta::{Changes, Deleted, DeletionKind, Delta};
use crate::queue::scheduler::counters::Payload;
use crate::store::{Change, Stored};
use crate::token::Token;
use crate::util::deferred_drops::DeferredDrops;
use crate::util::unwind::discard;

/// What a delta does to its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum After {
    Changed,
    Same,
    Deleted(DeletionKind),
}

/// One delta, as the object's states before and after. Two consecutive deltas coalesce into the
/// first delta's state before and the second delta's state after.
struct PendingDelta<T> {
    before: Option<Arc<T>>,
    /// The identity of `before`.
    was: Token,
    after: After,
    /// The state after the delta, or the last known state for a deletion.
    object: Arc<T>,
    identity: Token,
    /// Whether the delta was ever leased, in which case a failed handler may have applied part of
    /// it.
    lent: bool,
}

impl<T> PendingDelta<T> {
    #[inline]
    fn new(before: Option<Stored<T>>, after: After, new: Stored<T>) -> Self {
        let Stored { object, identity, .. } = new;
        let was = before.as_ref().map_or(identity, |before| before.identity);
        Self {
            before: before.map(|before| before.object),
            was,
            after,
            object,
            identity,
            lent: false,
        }
    }

    fn deletion(old: Stored<T>, gone: Deleted<T>) -> Self {
        let (after, identity) = (After::Deleted(gone.kind()), old.identity);
        let object = gone.into_last_known();
        Self { before: Some(old.object), was: identity, after, object, identity, lent: false }
    }

    fn is_deletion(&self) -> bool {
        matches!(self.after, After::Deleted(_))
    }

    /// Extends this delta to end in the state that `newer` ends in.
    fn extend(&mut self, newer: Self, drops: &mut DeferredDrops<T>) {
        if let Some(between) = newer.before {
            drops.put(between);
        }
        drops.put(std::mem::replace(&mut self.object, newer.object));
        (self.after, self.identity) = (newer.after, newer.identity);
    }

    fn defer_drop(self, drops: &mut DeferredDrops<T>) {
        if let Some(before) = self.before {
            drops.put(before);
        }
        drops.put(self.object);
    }

    #[inline]
    fn discard(self) {
        discard(self.before);
        discard(self.object);
    }

    #[inline(always)]
    fn into_delta(self) -> Delta<T> {
        let Self { before, after, object, .. } = self;
        let delta = match after {
            After::Changed => match before {
                Some(old) => return Delta::Updated { old, new: object },
                None => return Delta::Added(object),
            },
            After::Same => Delta::Sync(object),
            After::Deleted(kind) => Delta::Deleted(Deleted::new(object, kind)),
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

/// Several deltas. Their objects are dropped one by one, because two panics in one unwind abort.
struct History<T>(Vec<PendingDelta<T>>);

impl<T> Clone for History<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Drop for History<T> {
    fn drop(&mut self) {
        self.0.drain(..).for_each(PendingDelta::discard);
    }
}

enum List<T> {
    Empty,
    One(PendingDelta<T>),
    /// Shared with a lease, which can then copy the deltas without holding the queue's lock.
    Many(triomphe::Arc<History<T>>),
}

/// The deltas of one key, oldest first.
pub(crate) struct PendingDeltas<T>(List<T>);

impl<T> PendingDeltas<T> {
    /// Converts a commit's change into the deltas that a consumer receives.
    #[inline(always)]
    pub(super) fn new(change: Change<T>) -> Self {
        let one = |delta: PendingDelta<T>| Self(List::One(delta));
        match change {
            Change::Added(new) => one(PendingDelta::new(None, After::Changed, new)),
            Change::Updated { old, new } => one(PendingDelta::new(Some(old), After::Changed, new)),
            Change::Replaced { old, new } => {
                let gone = Deleted::tombstone(Arc::clone(&old.object));
                let mut deltas = one(PendingDelta::deletion(old, gone));
                deltas.push(PendingDelta::new(None, After::Changed, new));
                deltas
            }
            Change::Deleted { old, gone } => one(PendingDelta::deletion(old, gone)),
            Change::Synced(same) => one(PendingDelta::new(Some(same.clone()), After::Same, same)),
            Change::Unchanged => Self(List::Empty),
        }
    }

    /// Passes on each delta by itself.
    pub(super) fn split(self, mut each: impl FnMut(Self)) {
        self.drain(|delta| each(Self(List::One(delta))));
    }

    /// Converts the deltas to their public form. This may drop objects, so call it after unlocking.
    #[inline(always)]
    pub(crate) fn into_changes<K>(self, key: K) -> Changes<K, T> {
        let deltas = match self.into_list() {
            List::Empty => SmallVec::new(),
            List::One(only) => SmallVec::from_buf([only.into_delta()]),
            List::Many(history) => into_deltas(history).into(),
        };
        debug_assert!(!deltas.is_empty(), "a key whose deltas cancel out leaves the queue");
        Changes::new(key, deltas)
    }

    #[inline]
    fn take(&mut self) -> List<T> {
        std::mem::replace(&mut self.0, List::Empty)
    }

    /// What is left behind is empty, so it needs no drop.
    #[inline(always)]
    fn into_list(self) -> List<T> {
        ManuallyDrop::new(self).take()
    }

    #[inline(always)]
    fn drain(self, mut each: impl FnMut(PendingDelta<T>)) {
        match self.into_list() {
            List::Empty => {}
            List::One(only) => each(only),
            List::Many(history) => into_vec(history).into_iter().for_each(each),
        }
    }

    #[inline]
    fn as_mut_slice(&mut self) -> &mut [PendingDelta<T>] {
        match &mut self.0 {
            List::Empty => &mut [],
            List::One(only) => std::slice::from_mut(only),
            List::Many(history) => &mut triomphe::Arc::make_mut(history).0,
        }
    }

    #[inline]
    fn push(&mut self, delta: PendingDelta<T>) {
        if let List::Many(history) = &mut self.0 {
            return triomphe::Arc::make_mut(history).0.push(delta);
        }
        self.0 = match self.take() {
            List::One(first) => {
                let mut deltas = Vec::with_capacity(4);
                deltas.extend([first, delta]);
                List::Many(triomphe::Arc::new(History(deltas)))
            }
            _ => List::One(delta),
        };
    }

    fn pop(&mut self) -> Option<PendingDelta<T>> {
        if let List::Many(history) = &mut self.0 {
            return triomphe::Arc::make_mut(history).0.pop();
        }
        if let List::One(only) = self.take() { Some(only) } else { None }
    }

    /// Appends `delta` to deltas that are already coalesced, and keeps them coalesced.
    fn absorb(&mut self, delta: PendingDelta<T>, drops: &mut DeferredDrops<T>) {
        let Some(last) = self.as_mut_slice().last_mut() else { return self.push(delta) };
        if delta.after == After::Same && last.after != After::Same {
            return delta.defer_drop(drops);
        }
        let is_same = |identity: Token| identity.matches(delta.identity);
        if last.is_deletion() && (last.lent || !is_same(last.was) || !is_same(last.identity)) {
            return self.push(delta);
        }
        let lent = delta.lent;
        last.extend(delta, drops);

        if last.is_deletion() {
            if last.before.is_none() {
                self.cancel_last(drops);
            }
        } else if let Some(old) = last.before.take_if(|_| !last.was.matches(last.identity)) {
            // The identity changed by way of a state that had none, so this is a replacement.
            let (was, after) = (last.was, After::Deleted(DeletionKind::Tombstone));
            let (before, object) = (Some(Arc::clone(&old)), old);
            let gone = PendingDelta { before, was, after, object, identity: was, lent: last.lent };
            let added = std::mem::replace(last, gone);
            self.push(PendingDelta { lent, ..added });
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
    fn cancel_last(&mut self, drops: &mut DeferredDrops<T>) {
        let Some(last) = self.pop() else { return };
        match self.as_mut_slice() {
            _ if !last.lent => last.defer_drop(drops),
            [.., first, second] if [first.identity, second.identity] == [last.identity; 2] => {
                second.extend(last, drops);
            }
            _ => self.push(last),
        }
    }
}

/// The `Vec` is converted in place.
#[inline(never)]
fn into_deltas<T>(history: triomphe::Arc<History<T>>) -> Vec<Delta<T>> {
    into_vec(history).into_iter().map(PendingDelta::into_delta).collect()
}

fn into_vec<T>(history: triomphe::Arc<History<T>>) -> Vec<PendingDelta<T>> {
    std::mem::take(&mut triomphe::Arc::unwrap_or_clone(history).0)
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

impl<T> Drop for PendingDeltas<T> {
    #[inline]
    fn drop(&mut self) {
        if let List::One(only) = self.take() {
            only.discard();
        }
    }
}

impl<T> Payload for PendingDeltas<T> {
    type DeferredDrops = DeferredDrops<T>;

    #[inline]
    fn len(&self) -> usize {
        match &self.0 {
            List::Empty => 0,
            List::One(_) => 1,
            List::Many(history) => history.0.len(),
        }
    }

    #[inline]
    fn append(&mut self, newer: Self) {
        newer.drain(|delta| self.push(delta));
    }

    fn coalesce(&mut self, drops: &mut DeferredDrops<T>) {
        Self(self.take()).drain(|delta| self.absorb(delta, drops));
    }

    fn merge(&mut self, newer: Self, drops: &mut DeferredDrops<T>) {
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
