//! The list of waiters for each topic, and the choice of which waiters to wake.

use std::collections::{BTreeMap, VecDeque};
use std::task::Waker;

use super::topic::{Waitable, WakePolicy};
use crate::time::Time;

pub(crate) type Wakers = Vec<Waker>;

/// What is waiting. Waking one kind does not count as waking another, because a task that is woken
/// may be slow to run, and a stream may be kept and never polled again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WaiterKind {
    Thread,
    Task,
    Stream,
}

/// A waiter's place in the list.
#[derive(Clone, Copy)]
pub(super) struct Ticket {
    kind: WaiterKind,
    until: Time,
    number: u64,
}

/// Interchangeable waiters.
#[derive(Default)]
struct Group {
    /// The waiters in order of arrival, and so sorted by number.
    waiting: VecDeque<(u64, Waker)>,
    /// The one waiter that will check again by the given time, so that the others need no timer.
    timer: Option<(u64, Time)>,
}

impl Group {
    fn checks_by(&self, time: Time) -> bool {
        self.timer.map_or(Time::NEVER, |(_, until)| until) <= time
    }

    /// Adds a waiter, and returns its own deadline.
    fn add(&mut self, Ticket { until, number, .. }: Ticket, waker: Waker) -> Time {
        if self.waiting.is_empty() {
            self.timer = None;
        }
        self.waiting.push_back((number, waker));
        if self.checks_by(until) {
            return Time::NEVER;
        }
        self.timer = Some((number, until));
        until
    }

    fn remove(&mut self, ticket: Ticket) -> Option<Waker> {
        self.timer.take_if(|(number, _)| *number == ticket.number);
        let at = self.waiting.binary_search_by_key(&ticket.number, |&(number, _)| number).ok()?;
        self.waiting.remove(at).map(|(_, waker)| waker)
    }

    fn take_due(&mut self, policy: WakePolicy, woken: &mut Wakers) {
        let Some(&(first, _)) = self.waiting.front() else { return };
        let count = match policy {
            WakePolicy::All => self.waiting.len(),
            WakePolicy::One => 1,
            WakePolicy::At(time) if self.checks_by(time) => return,
            WakePolicy::At(_) => {
                self.timer = Some((first, Time::START));
                1
            }
        };
        woken.extend(self.waiting.drain(..count).map(|(_, waker)| waker));
    }
}

/// The waiters for one topic.
#[derive(Default)]
struct Waiters {
    threads: Group,
    tasks: Group,
    /// No stream stands in for another. They are sorted by deadline and number, so that a change
    /// visits only those that it wakes.
    streams: BTreeMap<(Time, u64), Waker>,
}

impl Waiters {
    fn is_empty(&self) -> bool {
        self.threads.waiting.is_empty() && self.tasks.waiting.is_empty() && self.streams.is_empty()
    }

    fn take_due(&mut self, policy: WakePolicy, woken: &mut Wakers) {
        // Waking a thread is a system call. One that was woken checks very soon, and wakes the next
        // if it leaves work behind, so until then it stands in for the others.
        let at_once = WakePolicy::At(Time::START);
        self.threads.take_due(if policy == WakePolicy::One { at_once } else { policy }, woken);
        self.tasks.take_due(policy, woken);
        match policy {
            _ if self.streams.is_empty() => {}
            WakePolicy::At(Time::NEVER) => {}
            WakePolicy::At(time) => {
                woken.extend(self.streams.split_off(&(time, u64::MAX)).into_values());
            }
            WakePolicy::One | WakePolicy::All => {
                woken.extend(std::mem::take(&mut self.streams).into_values());
            }
        }
    }
}

pub(super) struct WaitList<Topic> {
    /// Only the topics that have a waiter.
    topics: BTreeMap<Topic, Waiters>,
    issued: u64,
}

impl<Topic: Copy + Ord> WaitList<Topic> {
    pub(super) fn new() -> Self {
        Self { topics: BTreeMap::new(), issued: 0 }
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.topics.is_empty()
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
        let ticket = Ticket { kind, until, number: self.issued };
        let waiters = self.topics.entry(topic).or_default();
        let deadline = match kind {
            WaiterKind::Thread => waiters.threads.add(ticket, waker),
            WaiterKind::Task => waiters.tasks.add(ticket, waker),
            WaiterKind::Stream => {
                waiters.streams.insert((until, ticket.number), waker);
                until
            }
        };
        (ticket, deadline)
    }

    /// Removes a waiter and returns its waker, or `None` if it was already woken.
    pub(super) fn remove(&mut self, topic: Topic, ticket: Ticket) -> Option<Waker> {
        let waiters = self.topics.get_mut(&topic)?;
        let waker = match ticket.kind {
            WaiterKind::Thread => waiters.threads.remove(ticket),
            WaiterKind::Task => waiters.tasks.remove(ticket),
            WaiterKind::Stream => waiters.streams.remove(&(ticket.until, ticket.number)),
        };
        if waiters.is_empty() {
            self.topics.remove(&topic);
        }
        waker
    }

    /// Moves the waiters that should check the state again to `woken`.
    ///
    /// This depends only on the state, and runs after every change, including the removal of a
    /// waiter. So a waiter that leaves work behind, because it took only part of it or was
    /// cancelled after its wake-up, wakes the next waiter, and no caller has to remember to do
    /// that.
    pub(super) fn take_due(&mut self, state: &impl Waitable<Topic = Topic>, woken: &mut Wakers) {
        self.topics.retain(|&topic, waiters| {
            waiters.take_due(state.wake_policy(topic), woken);
            !waiters.is_empty()
        });
    }
}
