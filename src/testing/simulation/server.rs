//! The server between the controller's process and the world. It checks invariants, applies faults,
//! and holds requests in flight.

use std::sync::Arc;
use std::task::Waker;

use super::budget::{Budget, RequestKind};
use super::story::{Journal, Violation};
use super::world::{Actor, World};
use super::{Perturbation, Simulation};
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
    let broken =
        conditions.iter().find(|condition| !catch(|| (condition.holds)(world)).unwrap_or(false));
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
    /// Like `RequestDelayed`, but the sender gets an error at once.
    LandsLate,
}

/// A request or an answer on its way. The handler waits until the simulation lets it arrive.
pub(super) struct Message<S> {
    pub(super) id: u64,
    pub(super) is_delayed: bool,
    /// Whether it is an operator's write, other than to a Lease.
    pub(super) is_write: bool,
    pub(super) arrival: Arrival<S>,
}

pub(super) type Effect<S> = Box<dyn FnOnce(&mut Server<S>) + Send>;

pub(super) enum Arrival<S> {
    /// The sender goes on, and does the rest itself.
    Wake(Waker),
    /// This happens whatever has become of the sender.
    #[cfg_attr(not(feature = "kube-testing"), expect(dead_code))]
    Effect(Effect<S>),
}

pub(super) struct Server<S> {
    pub(super) world: World<S>,
    rules: Vec<Rule<S>>,
    invariants: Vec<Arc<Condition<S>>>,
    budget: Option<Budget>,
    clock: ManualClock,
    pub(super) violation: Option<Violation>,
    /// The numbers of the processes whose requests are served.
    live: Vec<u64>,
    started: u64,
    #[cfg_attr(not(feature = "kube-testing"), expect(dead_code))]
    pub(super) allows_late_writes: bool,
    /// How many writes could have had a fault.
    pub(super) writes: u32,
    /// The pending faults, each with the number of writes that go through before it occurs.
    pub(super) faults: Vec<(u32, WriteFault)>,
    pub(super) in_flight: Vec<Message<S>>,
    pub(super) messages: u64,
}

pub(super) type SharedServer<S> = Arc<OsMutex<Server<S>>>;

impl<S: 'static> Server<S> {
    pub(super) fn new(
        world: World<S>,
        simulation: &Simulation<S>,
        clock: ManualClock,
    ) -> SharedServer<S> {
        Arc::new(OsMutex::new(Self {
            world,
            rules: simulation.rules.clone(),
            invariants: simulation.invariants.clone(),
            budget: simulation.budget.clone(),
            clock,
            violation: None,
            live: Vec::new(),
            started: 0,
            allows_late_writes: !simulation.without.contains(&Perturbation::LateWrite),
            writes: 0,
            faults: Vec::new(),
            in_flight: Vec::new(),
            messages: 0,
        }))
    }

    /// Changes the world, runs the rules, and checks the invariants.
    pub(super) fn change<R>(&mut self, actor: Actor, change: impl FnOnce(&mut World<S>) -> R) -> R {
        self.world.actor = actor;
        let result = change(&mut self.world);
        self.world.follow_cluster();
        self.world.actor = Actor::Rule;
        self.rules.iter().for_each(|rule| rule(&mut self.world));
        self.world.follow_cluster();
        self.check_cluster();
        if let Some(name) = first_broken(&self.invariants, &self.world) {
            self.fail(Violation::Invariant(name));
        }
        result
    }

    /// Fails the run if the cluster was asked for something that it does not model.
    pub(super) fn check_cluster(&mut self) {
        if let Some(what) = self.world.not_modelled() {
            self.fail(Violation::NotModelled(what));
        }
    }

    #[cfg(feature = "kube-testing")]
    pub(super) fn post(&mut self, is_delayed: bool, is_write: bool, effect: Effect<S>) {
        self.messages += 1;
        self.in_flight.push(Message {
            id: self.messages,
            is_delayed,
            is_write,
            arrival: Arrival::Effect(effect),
        });
    }

    /// Lets a message arrive. Returns `true` if that woke its sender.
    pub(super) fn arrive(&mut self, position: usize) -> bool {
        match self.in_flight.remove(position).arrival {
            Arrival::Wake(waker) => waker.wake(),
            Arrival::Effect(effect) => {
                effect(self);
                return false;
            }
        }
        true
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
        self.writes += 1;
        let due = self.faults.iter().position(|&(writes, _)| writes == 0);
        let fault = due.map(|position| self.faults.remove(position).1);
        self.faults.iter_mut().for_each(|(writes, _)| *writes = writes.saturating_sub(1));
        fault
    }

    /// Returns the number of a new process.
    pub(super) fn start_process(&mut self) -> u64 {
        self.started += 1;
        self.live.push(self.started);
        self.started
    }

    pub(super) fn is_live(&self, process: u64) -> bool {
        self.live.contains(&process)
    }

    pub(super) fn crash(&mut self, process: u64) {
        self.live.retain(|&other| other != process);
        if let Some(budget) = &mut self.budget {
            budget.reset();
        }
    }

    /// Ends the run, and returns what went wrong in it.
    pub(super) fn end(&mut self) -> (Option<Violation>, Journal) {
        self.live.clear();
        self.check_cluster();
        (self.violation.take(), std::mem::take(&mut self.world.journal))
    }
}
