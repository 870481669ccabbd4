//! Subscribers that receive a store's raw commits and notices, after the store is unlocked.

use std::sync::{Arc, Weak};

use super::{Consumer, Start, Subscriber, Subscription};
use crate::store::Reader;
use crate::store::state::{Commit, Notice, Outbox};
use crate::time::Time;
use crate::util::hash::Key;
use crate::util::sync::Mutex;
use crate::util::unwind::contain;
use crate::wait::Unlock;

/// Receives each commit and notice of a store, in order, before the write returns.
pub(crate) trait Observer<K, T>: Send + Sync + 'static {
    /// Runs under the store's lock, before any read can see the commit. It must not run user code.
    fn record(&self, commit: &Commit<K, T>);

    /// Runs after the store is unlocked, for one commit at a time.
    fn committed(&self, commit: &Commit<K, T>);

    /// Like `committed`. The notices from before `observe` has returned may be missing.
    fn notified(&self, notice: &Notice<K>);
}

enum Message<K, T> {
    Commit(Commit<K, T>),
    Notice(Notice<K>),
}

/// What has not been passed to an observer yet.
struct Inbox<K, T, O> {
    observer: O,
    pending: Mutex<Vec<Message<K, T>>>,
    /// Lets one writer at a time call the observer. It holds an empty list, which changes places
    /// with `pending`, so that a write allocates neither.
    turn: Mutex<Vec<Message<K, T>>>,
}

impl<K: Key, T: Send + Sync, O: Observer<K, T>> Subscriber<K, T> for Inbox<K, T, O> {
    fn receive(&self, out: &mut Outbox<K, T>, _: Time, _: &mut dyn FnMut()) {
        let mut pending = self.pending.lock();
        out.for_each_commit(|commit, _| {
            let commit = commit.into_owned();
            self.observer.record(&commit);
            pending.push(Message::Commit(commit));
        });
        pending.extend(out.notices.iter().cloned().map(Message::Notice));
    }
}

impl<K: Key, T: Send + Sync, O: Observer<K, T>> Consumer for Inbox<K, T, O> {
    fn catch_up(&self) {
        let mut messages = self.turn.lock();
        std::mem::swap(&mut *messages, &mut *self.pending.lock());
        for message in messages.drain(..) {
            match message {
                Message::Commit(commit) => {
                    contain(|| self.observer.committed(&commit));
                    commit.change.defer_drop(&mut Default::default());
                }
                Message::Notice(notice) => contain(|| self.observer.notified(&notice)),
            }
        }
        messages.shrink_to(4);
    }
}

impl<K, T, O> Drop for Inbox<K, T, O> {
    fn drop(&mut self) {
        for message in std::mem::take(&mut *self.pending.lock()) {
            if let Message::Commit(commit) = message {
                commit.change.defer_drop(&mut Default::default());
            }
        }
    }
}

impl<K: Key, T: Send + Sync + 'static> Reader<K, T> {
    pub(crate) fn observe(
        &self,
        start: Start,
        observer: impl Observer<K, T>,
    ) -> Subscription<K, T> {
        let (pending, turn) = (Mutex::new(Vec::new()), Mutex::new(Vec::new()));
        let inbox = Arc::new(Inbox { observer, pending, turn });
        let consumer: Weak<dyn Consumer> = Arc::downgrade(&inbox) as _;
        self.shared()
            .write(Unlock::Fast, |state, _| state.indexes_mut().report_values(self.hasher()));
        self.add_subscriber(inbox, Some(consumer), start)
    }
}
