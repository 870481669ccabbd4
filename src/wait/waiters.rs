//! Who is asleep on what, and which of them a state should wake.

use std::collections::VecDeque;
use std::task::Waker;

use smallvec::SmallVec;

use crate::time::Time;
use crate::wait::topic::{Topic, Waitable, WakePolicy};

pub(super) type Wakers = SmallVec<[Waker; 2]>;

struct WaitEntry {
    ticket: u64,
    /// It looks again by itself at this time.
    until: Time,
    waker: Waker,
}

#[derive(Default)]
pub(super) struct WaitList {
    /// Each in order of arrival, and so of ticket. None is empty between calls of `settle`.
    by_topic: Vec<(Topic, VecDeque<WaitEntry>)>,
    issued: u64,
}

impl WaitList {
    pub(super) fn is_empty(&self) -> bool {
        self.by_topic.is_empty()
    }

    pub(super) fn add(&mut self, topic: Topic, until: Time, waker: Waker) -> u64 {
        self.issued += 1;
        let entry = WaitEntry { ticket: self.issued, until, waker };
        match self.on(topic) {
            Some(waiters) => waiters.push_back(entry),
            None => self.by_topic.push((topic, VecDeque::from([entry]))),
        }
        self.issued
    }

    /// `None` if it was woken.
    pub(super) fn remove(&mut self, topic: Topic, ticket: u64) -> Option<Waker> {
        let waiters = self.on(topic)?;
        let position = waiters.binary_search_by_key(&ticket, |entry| entry.ticket).ok()?;
        waiters.remove(position).map(|entry| entry.waker)
    }

    /// Takes out those who should look at the state again.
    ///
    /// It goes by the state alone and runs after every change, the departure of a waiter included.
    /// So whoever leaves work behind, by taking only part of it or by being cancelled after its
    /// wake-up, wakes the next, and no caller has to remember to.
    pub(super) fn settle(&mut self, state: &impl Waitable) -> Wakers {
        let mut woken = Wakers::new();
        self.by_topic.retain_mut(|(topic, waiters)| {
            let count = match state.due(*topic) {
                WakePolicy::All => waiters.len(),
                WakePolicy::At(time) if waiters.iter().any(|entry| entry.until <= time) => 0,
                WakePolicy::At(_) | WakePolicy::One => waiters.len().min(1),
            };
            woken.extend(waiters.drain(..count).map(|entry| entry.waker));
            !waiters.is_empty()
        });
        woken
    }

    fn on(&mut self, topic: Topic) -> Option<&mut VecDeque<WaitEntry>> {
        self.by_topic.iter_mut().find(|(other, _)| *other == topic).map(|(_, waiters)| waiters)
    }
}
