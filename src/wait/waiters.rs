//! Who is asleep on what, and which of them a state should wake.

use std::collections::VecDeque;
use std::task::Waker;

use smallvec::SmallVec;

use crate::time::Time;
use crate::wait::topic::{Due, Topic, Waitable};

pub(super) type Wakers = SmallVec<[Waker; 2]>;

struct Sleeper {
    ticket: u64,
    /// It looks again by itself at this time.
    until: Time,
    waker: Waker,
}

#[derive(Default)]
pub(super) struct Sleepers {
    /// Each in order of arrival, and so of ticket. None is empty between calls of `settle`.
    by_topic: Vec<(Topic, VecDeque<Sleeper>)>,
    issued: u64,
}

impl Sleepers {
    pub(super) fn is_empty(&self) -> bool {
        self.by_topic.is_empty()
    }

    pub(super) fn add(&mut self, topic: Topic, until: Time, waker: Waker) -> u64 {
        self.issued += 1;
        let sleeper = Sleeper { ticket: self.issued, until, waker };
        match self.on(topic) {
            Some(sleepers) => sleepers.push_back(sleeper),
            None => self.by_topic.push((topic, VecDeque::from([sleeper]))),
        }
        self.issued
    }

    /// `None` if it was woken.
    pub(super) fn remove(&mut self, topic: Topic, ticket: u64) -> Option<Waker> {
        let sleepers = self.on(topic)?;
        let position = sleepers.binary_search_by_key(&ticket, |sleeper| sleeper.ticket).ok()?;
        sleepers.remove(position).map(|sleeper| sleeper.waker)
    }

    /// Takes out those who should look at the state again.
    ///
    /// It goes by the state alone and runs after every change, the departure of a waiter included.
    /// So whoever leaves work behind, by taking only part of it or by being cancelled after its
    /// wake-up, wakes the next, and no caller has to remember to.
    pub(super) fn settle(&mut self, state: &impl Waitable) -> Wakers {
        let mut woken = Wakers::new();
        self.by_topic.retain_mut(|(topic, sleepers)| {
            let count = match state.due(*topic) {
                Due::All => sleepers.len(),
                Due::At(time) if sleepers.iter().any(|sleeper| sleeper.until <= time) => 0,
                Due::At(_) | Due::One => sleepers.len().min(1),
            };
            woken.extend(sleepers.drain(..count).map(|sleeper| sleeper.waker));
            !sleepers.is_empty()
        });
        woken
    }

    fn on(&mut self, topic: Topic) -> Option<&mut VecDeque<Sleeper>> {
        self.by_topic.iter_mut().find(|(other, _)| *other == topic).map(|(_, sleepers)| sleepers)
    }
}
