//! Who waits for what, and which of them a state should wake.

use std::collections::{BTreeMap, VecDeque};
use std::task::Waker;

use smallvec::SmallVec;

use super::topic::{Waitable, WakePolicy};
use crate::time::Time;

pub(crate) type Wakers = SmallVec<[Waker; 2]>;

/// What is waiting. Waking one kind does not count as waking another, because a task that is woken
/// may be slow to run, and a stream may be kept and never polled again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WaiterKind {
    Thread,
    Task,
    Stream,
}

/// Waiters that can stand in for each other. Each stream is a group of its own.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum GroupId {
    Threads,
    Tasks,
    Stream(u64),
}

/// A waiter's place in the list.
#[derive(Clone, Copy)]
pub(super) struct Ticket {
    group: GroupId,
    number: u64,
}

#[derive(Default)]
struct Group {
    /// In order of arrival, and so of number. It is never empty.
    waiting: VecDeque<(u64, Waker)>,
    /// The one waiter that has promised to look again by a time, so that the others need no timer.
    timer: Option<(u64, Time)>,
}

impl Group {
    fn looks_by(&self, time: Time) -> bool {
        self.timer.map_or(Time::NEVER, |(_, until)| until) <= time
    }
}

pub(super) struct WaitList<Topic> {
    groups: BTreeMap<(Topic, GroupId), Group>,
    issued: u64,
}

impl<Topic: Copy + Ord> WaitList<Topic> {
    pub(super) fn new() -> Self {
        Self { groups: BTreeMap::new(), issued: 0 }
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.groups.is_empty()
    }

    /// Adds a waiter to a topic that needs a look at `until`. Returns when this waiter must look.
    pub(super) fn add(
        &mut self,
        topic: Topic,
        kind: WaiterKind,
        until: Time,
        waker: Waker,
    ) -> (Ticket, Time) {
        self.issued += 1;
        let id = match kind {
            WaiterKind::Thread => GroupId::Threads,
            WaiterKind::Task => GroupId::Tasks,
            WaiterKind::Stream => GroupId::Stream(self.issued),
        };
        let ticket = Ticket { group: id, number: self.issued };
        let group = self.groups.entry((topic, id)).or_default();
        group.waiting.push_back((ticket.number, waker));
        if group.looks_by(until) {
            return (ticket, Time::NEVER);
        }
        group.timer = Some((ticket.number, until));
        (ticket, until)
    }

    /// Returns the waiter's waker, unless it was woken.
    pub(super) fn remove(&mut self, topic: Topic, ticket: Ticket) -> Option<Waker> {
        let group = self.groups.get_mut(&(topic, ticket.group))?;
        group.timer.take_if(|(number, _)| *number == ticket.number);
        let at = group.waiting.binary_search_by_key(&ticket.number, |&(number, _)| number).ok()?;
        let (_, waker) = group.waiting.remove(at)?;
        if group.waiting.is_empty() {
            self.groups.remove(&(topic, ticket.group));
        }
        Some(waker)
    }

    /// Takes out those who should look at the state again.
    ///
    /// It goes by the state alone and runs after every change, the departure of a waiter included.
    /// So whoever leaves work behind, by taking only part of it or by being cancelled after its
    /// wake-up, wakes the next, and no caller has to remember to.
    pub(super) fn take_due(&mut self, state: &impl Waitable<Topic = Topic>, woken: &mut Wakers) {
        self.groups.retain(|&(topic, _), group| {
            let count = match state.wake_policy(topic) {
                WakePolicy::All => group.waiting.len(),
                WakePolicy::One => 1,
                WakePolicy::At(time) if group.looks_by(time) => 0,
                WakePolicy::At(_) => {
                    group.timer = group.waiting.front().map(|&(number, _)| (number, Time::START));
                    1
                }
            };
            woken.extend(group.waiting.drain(..count).map(|(_, waker)| waker));
            !group.waiting.is_empty()
        });
    }
}
