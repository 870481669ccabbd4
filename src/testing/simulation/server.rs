//! The server between the processes and the world. It checks invariants, applies faults, and holds requests
//! in flight. Every request of a program passes through [`Server::serve`].

use std::sync::Arc;
use std::task::Waker;

use super::budget::{Budget, RequestKind};
use super::story::Violation;
use super::world::{Actor, World, WorldError};
use super::{Perturbation, Simulation};
use crate::controller::hooks;
use crate::testing::ManualClock;
use crate::time::Time;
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

/// What can happen to one request. All but the last happen to writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Injected {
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
    ReadFails,
}

/// A request that has been sent.
#[derive(Clone, Copy)]
pub(super) struct Ticket {
    pub(super) process: u64,
    pub(super) kind: RequestKind,
    pub(super) fault: Option<Injected>,
    /// Its place among the run's writes.
    pub(super) write: Option<usize>,
}

/// What exploring needs to know of a write, to leave out the faults that would repeat another's effect.
#[derive(Clone, Copy)]
pub(super) struct Sent {
    /// Whether the world is just as it was when the write before this one had been served.
    pub(super) follows_at_once: bool,
    pub(super) has_effect: bool,
}

/// A request or an answer on its way. The handler waits until the simulation lets it arrive.
pub(super) struct Message<S> {
    pub(super) id: u64,
    pub(super) is_delayed: bool,
    /// Whether it is a write, other than to a Lease.
    pub(super) is_write: bool,
    pub(super) arrival: Arrival<S>,
}

pub(super) enum Arrival<S> {
    /// The sender goes on, and does the rest itself.
    Wake(Waker),
    /// This happens whatever has become of the sender.
    #[cfg_attr(not(feature = "kube-testing"), expect(dead_code))]
    Effect(Effect<S>),
}

type Effect<S> = Box<dyn FnOnce(&mut Server<S>) + Send>;

pub(super) struct Server<S> {
    pub(super) world: World<S>,
    rules: Vec<Rule<S>>,
    invariants: Vec<Arc<Condition<S>>>,
    pub(super) budget: Option<Budget>,
    clock: ManualClock,
    pub(super) violation: Option<Violation>,
    /// The numbers of the processes whose requests are served.
    live: Vec<u64>,
    started: u64,
    #[cfg_attr(not(feature = "kube-testing"), expect(dead_code))]
    pub(super) allows_late_writes: bool,
    /// The requests that could have had a fault.
    pub(super) writes: Vec<Sent>,
    pub(super) reads: usize,
    /// The time and the count of changes when the latest write was served, unless another has been sent since.
    last_served: Option<(Time, u64)>,
    /// The pending faults, each with the number of requests that go through before it occurs.
    pub(super) faults: Vec<(u32, Injected)>,
    /// How many faults have occurred.
    pub(super) struck: u64,
    /// When the world last changed, a fault occurred, or a handler reacted to something.
    pub(super) active_at: Time,
    pub(super) in_flight: Vec<Message<S>>,
    messages: u64,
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
            writes: Vec::new(),
            reads: 0,
            last_served: None,
            faults: Vec::new(),
            struck: 0,
            active_at: Time::START,
            in_flight: Vec::new(),
            messages: 0,
        }))
    }

    /// Changes the world, runs the rules, and checks the invariants.
    pub(super) fn change<R>(&mut self, actor: Actor, change: impl FnOnce(&mut World<S>) -> R) -> R {
        let changes = self.world.changes;
        self.world.actor = actor;
        let result = change(&mut self.world);
        self.world.follow_cluster();
        self.world.actor = Actor::Rule;
        let ruled = catch(|| self.rules.iter().for_each(|rule| rule(&mut self.world)));
        self.world.follow_cluster();
        let broken = first_broken(&self.invariants, &self.world).map(Violation::Invariant);
        self.check_cluster();
        let panic = ruled.err().map(|panic| Violation::Panic(format!("a rule {panic}")));
        panic.or(broken).into_iter().for_each(|violation| self.fail(violation));
        if self.world.changes != changes {
            self.stir();
        }
        result
    }

    /// Numbers a request, and gives it its fault if one is due.
    pub(super) fn send(&mut self, process: u64, kind: RequestKind) -> Ticket {
        let (is_write, mut ticket) =
            (kind == RequestKind::Write, Ticket { process, kind, fault: None, write: None });
        if !self.is_live(process) {
            return ticket;
        } else if is_write {
            let now = Some((self.clock.now(), self.world.changes));
            let follows_at_once = self.last_served.take() == now && self.in_flight.is_empty();
            ticket.write = Some(self.writes.len());
            self.writes.push(Sent { follows_at_once, has_effect: true });
        } else {
            self.reads += 1;
        }
        self.faults.retain_mut(|(ahead, fault)| {
            let applies = (*fault != Injected::ReadFails) == is_write;
            let is_due = applies && *ahead == 0 && ticket.fault.is_none();
            ticket.fault = ticket.fault.or(is_due.then_some(*fault));
            *ahead = ahead.saturating_sub(applies.into());
            !is_due
        });
        if ticket.fault.is_some() {
            self.disturb();
        }
        ticket
    }

    /// Serves a request that has arrived, unless its fault gets in the way. `describe` gives words that can
    /// follow "asks to".
    pub(super) fn serve<R>(
        &mut self,
        Ticket { process, kind, fault, write }: Ticket,
        describe: &dyn Fn() -> String,
        serve: impl FnOnce(&mut World<S>) -> R,
    ) -> Result<R, WorldError> {
        self.world.journal.hear(hooks::take_notes());
        self.count(kind);
        let answer = match fault {
            Some(Injected::Refused | Injected::ReadFails) => {
                Err((WorldError::Refused, "asks to", ", but is refused"))
            }
            Some(Injected::RequestLost) => {
                Err((WorldError::NoAnswer, "asks to", ", but the request is lost"))
            }
            Some(Injected::CrashBefore) => Err((WorldError::NoAnswer, "is about to", "")),
            _ if kind == RequestKind::Write => {
                let before = self.world.revision();
                let answer = self.change(Actor::Program, serve);
                let has_effect = self.world.revision() != before;
                write
                    .and_then(|at| self.writes.get_mut(at))
                    .into_iter()
                    .for_each(|it| it.has_effect = has_effect);
                self.last_served = Some((self.clock.now(), self.world.changes));
                Ok(answer)
            }
            _ => Ok(serve(&mut self.world)),
        };
        self.check_cluster();
        let journal = &mut self.world.journal;
        let answer = answer.map_err(|(error, before, after)| {
            journal.act(Actor::Program, || format!("{before} {}{after}", describe()));
            error
        });
        match fault {
            Some(Injected::AnswerLost) => journal.note(|| "the answer is lost".to_owned()),
            Some(Injected::CrashBefore | Injected::CrashAfter) => {
                journal.note(|| "the process crashes".to_owned());
                self.crash(process);
            }
            _ => return answer,
        }
        Err(WorldError::NoAnswer)
    }

    /// Fails the run if the cluster was asked for something that it does not model.
    pub(super) fn check_cluster(&mut self) {
        if let Some(what) = self.world.not_modelled() {
            self.fail(Violation::NotModelled(what));
        }
    }

    /// Returns the message's id.
    pub(super) fn post(&mut self, is_delayed: bool, is_write: bool, arrival: Arrival<S>) -> u64 {
        self.messages += 1;
        self.in_flight.push(Message { id: self.messages, is_delayed, is_write, arrival });
        self.messages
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

    pub(super) fn renew_budget(&mut self) {
        self.budget.iter_mut().for_each(Budget::reset);
    }

    /// Notes that something has happened which the program may have to react to.
    pub(super) fn stir(&mut self) {
        self.active_at = self.clock.now();
    }

    /// Counts a fault.
    pub(super) fn disturb(&mut self) {
        self.struck += 1;
        self.stir();
    }

    /// Records a violation. The first one ends the run and its report.
    pub(super) fn fail(&mut self, violation: Violation) {
        self.violation.get_or_insert(violation);
        self.world.journal.end();
    }

    /// Returns the number of a new process.
    pub(super) fn start_process(&mut self) -> u64 {
        self.started += 1;
        self.live.push(self.started);
        self.stir();
        self.started
    }

    pub(super) fn is_live(&self, process: u64) -> bool {
        self.live.contains(&process)
    }

    pub(super) fn crash(&mut self, process: u64) {
        self.live.retain(|&other| other != process);
        self.renew_budget();
    }
}
