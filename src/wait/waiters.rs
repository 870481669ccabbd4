//! The list of waiters for each topic, and the choice of which waiters to wake.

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

/// A group of interchangeable waiters. Each stream is a group of its own.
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
    /// The waiters in order of arrival, and so sorted by number. Never empty.
    waiting: VecDeque<(u64, Waker)>,
    /// The one waiter that will check again by the given time, so that the others need no timer.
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

    /// Adds a waiter to a topic that must be checked again at `until`. Returns the waiter's ticket
    /// and its own deadline, which is `Time::NEVER` if another waiter will check in time.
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

    /// Removes a waiter and returns its waker, or `None` if it was already woken.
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

    /// Moves the waiters that should check the state again to `woken`.
    ///
    /// This depends only on the state, and runs after every change, including the removal of a
    /// waiter. So a waiter that leaves work behind, because it took only part of it or was
    /// cancelled after its wake-up, wakes the next waiter, and no caller has to remember to do
    /// that.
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
