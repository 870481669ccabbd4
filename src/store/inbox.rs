//! The hand-over from a store's writers to its queues and observers.
//!
//! A writer appends its commits to each subscriber's inbox. A subscriber takes all that has gathered
//! by swapping two buffers, and does the work for each commit on its own side. All inboxes of a store
//! share one lock, so a write that one subscriber has seen has reached the others too. That lock is
//! taken under the store's or under a subscriber's, and no other is taken under it.

use std::collections::VecDeque;
use std::mem::take;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use super::shared::StoreLock;
use super::state::{After, Change, Commit, Notice, Outbox};
use super::{BATCH, Reader, STEP};
use crate::queue::subscriber::Subscriber;
use crate::time::Time;
use crate::time::clock::Clock;
use crate::util::hash::Key;
use crate::util::sync::{AtomicBool, Mutex, lock_spinning};

/// A consumer that keeps up takes fewer messages at a time than this.
pub(crate) const BURST: usize = 1024;

pub(crate) enum Message<K, T> {
    Commit(Commit<K, T>),
    Notice(Notice<K>),
}

/// Messages in order, each with the time of its write.
pub(crate) type Segment<K, T> = VecDeque<(Time, Message<K, T>)>;

/// What a writer does for a subscriber once it has unlocked. It serves them in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Role {
    /// It takes its inbox by itself. The writer does so for it only if the inbox has `limit` messages
    /// or a notice, or if the queue has asked for that, as it does while a consumer sleeps.
    Queue { limit: usize },
    /// An observer that a queue's consumers may be waiting for.
    Feeder,
    /// The writer always runs it, and its user code.
    Observer,
}

/// Where a subscription starts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Start {
    /// With an addition for each object that the store holds.
    Existing,
    Now,
}

/// The subscribers that a writer has to call, and whether that is urgent.
pub(super) type Due = Vec<(Role, Arc<dyn Subscriber>, bool)>;

/// Gives a value a cache line of its own, since two cores use it.
#[repr(align(128))]
struct Padded<X>(X);

struct Inbox<K, T> {
    id: u64,
    segment: Segment<K, T>,
    has_mail: Arc<Padded<AtomicBool>>,
    is_eager: bool,
    role: Role,
    subscriber: Weak<dyn Subscriber>,
}

impl<K: Clone, T> Inbox<K, T> {
    /// All inboxes but the last get clones. If there is none, the commits stay where they are.
    #[inline(always)]
    fn post_to_all(
        inboxes: &mut [Self],
        commits: &mut Vec<Commit<K, T>>,
        notices: &[Notice<K>],
        clock: &Clock,
    ) -> Due {
        let mut due = Due::new();
        if let Some((last, others)) = inboxes.split_last_mut() {
            let now = clock.now();
            for inbox in others {
                inbox.post(commits.iter().cloned(), notices, now, &mut due);
            }
            last.post(commits.drain(..), notices, now, &mut due);
        }
        due
    }

    #[inline(always)]
    fn post(
        &mut self,
        commits: impl Iterator<Item = Commit<K, T>>,
        notices: &[Notice<K>],
        now: Time,
        due: &mut Due,
    ) {
        if self.segment.is_empty() {
            self.has_mail.0.store(true, Ordering::Release);
        }
        for commit in commits {
            self.segment.push_back((now, Message::Commit(commit)));
        }
        notices.iter().for_each(|it| self.segment.push_back((now, Message::Notice(it.clone()))));
        let is_urgent = self.is_eager || !notices.is_empty();
        if is_urgent || !matches!(self.role, Role::Queue { limit } if self.segment.len() < limit) {
            due.extend(self.subscriber.upgrade().map(|it| (self.role, it, is_urgent)));
        }
    }
}

/// A store's inboxes, in order of id.
pub(super) struct Inboxes<K, T>(Padded<Mutex<Vec<Inbox<K, T>>>>);

impl<K, T> Inboxes<K, T> {
    pub(super) fn new() -> Arc<Self> {
        Arc::new(Self(Padded(Mutex::new(Vec::new()))))
    }

    /// Moves the commits and notices of a write to the inboxes, and has the store unlocked.
    #[inline(always)]
    pub(super) fn post<'a>(
        &self,
        mut store: StoreLock<'a, K, T>,
        clock: &Clock,
        unlock: impl FnOnce(StoreLock<'a, K, T>),
    ) -> Due
    where
        K: Clone,
    {
        let (Outbox { commits, notices, displaced, .. }, mut due) = (&mut store.out, Due::new());
        let count = commits.len() + notices.len();
        if count > 0 {
            let mut inboxes = lock_spinning(&self.0.0);
            if inboxes.iter().any(|it| it.segment.capacity() - it.segment.len() < count) {
                // An allocator can take a millisecond, which readers need not wait for.
                let (mut commits, notices) = (take(commits), take(notices));
                inboxes.iter().for_each(|it| it.has_mail.0.store(true, Ordering::Release));
                unlock(store);
                return Inbox::post_to_all(&mut inboxes, &mut commits, &notices, clock);
            }
            due = Inbox::post_to_all(&mut inboxes, commits, notices, clock);
            drop(inboxes);
            // A lone commit that found an inbox has left nothing to tidy.
            if count > 1 || !commits.is_empty() || !notices.is_empty() {
                commits.drain(..).for_each(|commit| commit.change.displace(displaced));
                notices.clear();
                notices.shrink_to(BATCH);
                commits.shrink_to(BATCH);
            }
        }
        unlock(store);
        due
    }

    pub(super) fn subscribers(&self) -> Vec<(Role, Arc<dyn Subscriber>)> {
        let subscriber = |inbox: &Inbox<K, T>| Some((inbox.role, inbox.subscriber.upgrade()?));
        self.0.0.lock().iter().filter_map(subscriber).collect()
    }
}

/// A subscriber's side of its inbox. Dropping it unsubscribes.
pub(crate) struct Subscription<K, T> {
    inboxes: Arc<Inboxes<K, T>>,
    id: u64,
    /// While this is `false`, a subscriber that looks for work touches nothing that a writer needs.
    has_mail: Arc<Padded<AtomicBool>>,
    is_eager: bool,
    /// The messages that come before those in the inbox. Once it is empty, the two change places.
    taken: Segment<K, T>,
    /// Whether the two segments have grown large. Reusing them is faster, so they are freed only when a
    /// consumer goes to sleep, or when a look after such a burst finds nothing.
    had_burst: bool,
    /// The store's total of departures when the subscription began.
    #[cfg_attr(not(feature = "controller"), expect(dead_code))]
    pub(crate) departures_before: u64,
}

impl<K, T> Subscription<K, T> {
    /// Passes all that the inbox holds to `absorb`. In the same step, it can set whether each writer
    /// has to call the subscriber from now on.
    #[inline]
    pub(crate) fn take(
        &mut self,
        is_eager: Option<bool>,
        mut absorb: impl FnMut(&mut Segment<K, T>),
    ) {
        let mut empty = |taken: &mut Segment<K, T>| {
            if !taken.is_empty() {
                absorb(taken);
                taken.clear();
                taken.shrink_to(BURST);
            }
        };
        empty(&mut self.taken);
        self.swap(is_eager.unwrap_or(self.is_eager));
        empty(&mut self.taken);
    }

    /// Removes the oldest message if `accepts` its change. While writers call the subscriber, it finds none.
    #[inline(always)]
    pub(crate) fn take_one(
        &mut self,
        accepts: impl FnOnce(&Change<T>) -> bool,
    ) -> Option<Commit<K, T>> {
        if self.taken.is_empty() && !self.is_eager {
            self.swap(false);
        }
        let is_wanted = |(_, it): &mut _| matches!(it, Message::Commit(it) if accepts(&it.change));
        match self.taken.pop_front_if(is_wanted)? {
            (_, Message::Commit(commit)) => Some(commit),
            (_, Message::Notice(_)) => None,
        }
    }

    /// Exchanges `taken`, which must be empty, for what has gathered.
    #[inline]
    fn swap(&mut self, is_eager: bool) {
        let is_quiet = !self.has_mail.0.load(Ordering::Acquire);
        if is_quiet && is_eager == self.is_eager && !self.had_burst {
            return;
        }
        self.taken.shrink_to(if is_quiet { 0 } else { BURST });
        let mut inboxes = lock_spinning(&self.inboxes.0.0);
        if let Some(inbox) = self.position(&inboxes).and_then(|at| inboxes.get_mut(at)) {
            std::mem::swap(&mut inbox.segment, &mut self.taken);
            (inbox.is_eager, self.is_eager) = (is_eager, is_eager);
            self.has_mail.0.store(false, Ordering::Release);
        }
        drop(inboxes);
        if is_quiet {
            self.taken.shrink_to_fit();
        }
        self.had_burst = self.taken.len() >= BURST || (self.had_burst && !is_quiet);
    }

    fn position(&self, inboxes: &[Inbox<K, T>]) -> Option<usize> {
        inboxes.binary_search_by_key(&self.id, |inbox| inbox.id).ok()
    }
}

impl<K, T> Drop for Subscription<K, T> {
    fn drop(&mut self) {
        let mut inboxes = self.inboxes.0.0.lock();
        let _dropped_after_unlocking = self.position(&inboxes).map(|at| inboxes.remove(at));
        drop(inboxes);
    }
}

impl<K: Key, T> Reader<K, T> {
    /// Adds a subscriber that is still being built, so that no commit is missed or repeated. `fill`
    /// gets the existing objects from a snapshot, while newer commits gather in the inbox. Let the
    /// subscriber catch up once it is complete.
    pub(crate) fn add_subscriber(
        &self,
        subscriber: Weak<dyn Subscriber>,
        role: Role,
        start: Start,
        mut fill: impl FnMut(&mut Segment<K, T>),
    ) -> Subscription<K, T> {
        static ISSUED: AtomicU64 = AtomicU64::new(0);

        let (has_mail, inboxes) = (Arc::new(Padded(AtomicBool::new(true))), &self.shared.inboxes);
        let (store, now) = (self.shared.monitor.lock(), self.clock().now());
        let existing = (start == Start::Existing).then(|| store.share_objects());
        let segment = store.status_notices().map(|notice| (now, Message::Notice(notice))).collect();
        let (id, departures_before) =
            (ISSUED.fetch_add(1, Ordering::Relaxed), self.totals().departures.get());
        let inbox = Inbox {
            id,
            segment,
            has_mail: Arc::clone(&has_mail),
            is_eager: false,
            role,
            subscriber,
        };
        inboxes.0.0.lock().push(inbox);
        drop(store);

        let mut additions = existing.iter().flat_map(|all| all.iter()).map(|(key, stored)| {
            let commit =
                Commit::new(key.clone(), Change::new(None, After::Written, stored.clone()));
            (now, Message::Commit(Commit { initial: true, ..commit }))
        });
        let mut steps =
            std::iter::repeat_with(|| Segment::from_iter(additions.by_ref().take(STEP)));
        while let Some(mut step) = steps.next().filter(|step| !step.is_empty()) {
            fill(&mut step);
        }
        let (inboxes, taken) = (Arc::clone(inboxes), Segment::new());
        Subscription {
            inboxes,
            id,
            has_mail,
            is_eager: false,
            taken,
            had_burst: false,
            departures_before,
        }
    }
}
