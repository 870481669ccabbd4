//! The server between the controller's process and the world. It checks invariants, applies faults,
//! and holds requests in flight.

use std::sync::Arc;
use std::task::Waker;

use super::budget::{Budget, RequestKind};
use super::story::Violation;
use super::world::{Actor, World};
use crate::testing::ManualClock;
use crate::util::sync::OsMutex;
use crate::util::unwind::catch;

pub(super) type Rule<S> = Arc<dyn Fn(&mut World<S>) + Send + Sync>;
type Predicate<S> = Box<dyn Fn(&World<S>) -> bool + Send + Sync>;

/// A named condition on the world.
pub(super) struct Condition<S> {
    pub(super) name: String,
    pub(super) holds: Predicate<S>,
}

/// Returns the name of the first condition that is false or panics.
pub(super) fn first_broken<S>(
    conditions: &[Arc<Condition<S>>],
    world: &World<S>,
) -> Option<String> {
    let broken = conditions.iter().find(|it| !catch(|| (it.holds)(world)).unwrap_or(false));
    broken.map(|condition| condition.name.clone())
}

/// What can happen to one write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum WriteFault {
    Refused,
    RequestLost,
    AnswerLost,
    CrashBefore,
    CrashAfter,
    /// The request stays in flight until a later step delivers it.
    RequestDelayed,
    AnswerDelayed,
}

/// A request or an answer on its way. The handler waits until the simulation lets it arrive.
pub(super) struct Message {
    pub(super) id: u64,
    pub(super) waker: Waker,
    pub(super) is_delayed: bool,
}

pub(super) struct Server<S> {
    pub(super) world: World<S>,
    rules: Vec<Rule<S>>,
    invariants: Vec<Arc<Condition<S>>>,
    budget: Option<Budget>,
    clock: ManualClock,
    pub(super) violation: Option<Violation>,
    /// The number of the process whose requests are served. It increases at each crash.
    pub(super) process: u64,
    /// The pending faults, each with the number of writes that go through before it occurs.
    pub(super) faults: Vec<(u32, WriteFault)>,
    pub(super) in_flight: Vec<Message>,
    pub(super) messages: u64,
}

pub(super) type SharedServer<S> = Arc<OsMutex<Server<S>>>;

impl<S: 'static> Server<S> {
    pub(super) fn new(
        world: World<S>,
        rules: Vec<Rule<S>>,
        invariants: Vec<Arc<Condition<S>>>,
        budget: Option<Budget>,
        clock: ManualClock,
    ) -> SharedServer<S> {
        Arc::new(OsMutex::new(Self {
            world,
            rules,
            invariants,
            budget,
            clock,
            violation: None,
            process: 0,
            faults: Vec::new(),
            in_flight: Vec::new(),
            messages: 0,
        }))
    }

    /// Changes the world, runs the rules, and checks the invariants.
    pub(super) fn change<R>(&mut self, actor: Actor, change: impl FnOnce(&mut World<S>) -> R) -> R {
        self.world.actor = actor;
        let result = change(&mut self.world);
        self.world.actor = Actor::Rule;
        self.rules.iter().for_each(|rule| rule(&mut self.world));
        if let Some(name) = first_broken(&self.invariants, &self.world) {
            self.fail(Violation::Invariant(name));
        }
        result
    }

    /// Counts a request of the process against the budget, if there is one.
    pub(super) fn count(&mut self, kind: RequestKind) {
        if let Some(budget) = &mut self.budget
            && let Err(flood) = budget.spend(self.clock.now(), kind)
        {
            self.fail(Violation::Flood(flood));
        }
    }

    /// Records a violation. The first one ends the run and its report.
    pub(super) fn fail(&mut self, violation: Violation) {
        self.violation.get_or_insert(violation);
        self.world.journal.end();
    }

    /// Returns the fault for the current write, if there is one.
    pub(super) fn take_fault(&mut self) -> Option<WriteFault> {
        let due = self.faults.iter().position(|&(writes, _)| writes == 0);
        let fault = due.map(|position| self.faults.remove(position).1);
        self.faults.iter_mut().for_each(|(writes, _)| *writes = writes.saturating_sub(1));
        fault
    }

    pub(super) fn crash(&mut self) {
        self.process += 1;
        if let Some(budget) = &mut self.budget {
            budget.reset();
        }
    }
}
