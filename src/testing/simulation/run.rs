//! Executes one plan: takes each step, runs the controller between steps, and lets it settle at the
//! end.

use std::time::Duration;

use super::Simulation;
use super::plan::{Choices, Operation, Plan, Step};
use super::process::{AnyHandle, Process};
use super::server::{Server, SharedServer, WriteFault, first_broken};
use super::story::{Journal, Violation};
use super::world::{Actor, World};
use crate::informer::SourceError;
use crate::testing::ManualClock;
use crate::time::Time;

/// How long an ordinary step lasts. It is enough for the first retries of a key.
const MOMENT: Duration = Duration::from_millis(20);
/// The lengths of a wait, in seconds: enough for a backoff, a request for a list, and a time-out.
const WAITS: [u64; 4] = [0, 1, 10, 90];
/// A fault affects one of this many upcoming writes.
const WRITES_AHEAD: [&str; 4] =
    ["next write", "second write from now", "third write from now", "fourth write from now"];

/// Something that can happen next.
#[derive(Clone, Copy)]
enum Move {
    Deliver(usize),
    Poll,
    Arrive(usize),
}

pub(super) struct Run<'a, S> {
    simulation: &'a Simulation<S>,
    server: SharedServer<S>,
    clock: ManualClock,
    /// It is `None` while the process is down. A new process starts as soon as time passes.
    process: Option<Process<S>>,
    /// The positions of the stores that are receiving no events.
    lagging: Vec<usize>,
    /// Picks among the possible moves. Without it, stores go first and messages arrive in order.
    shuffle: Option<Choices>,
    /// Whether the faults have stopped.
    is_settling: bool,
}

impl<'a, S: Clone + Send + 'static> Run<'a, S> {
    /// Returns what went wrong, if anything did, and the journal.
    pub(super) fn execute(
        simulation: &'a Simulation<S>,
        plan: &Plan,
        journal: Journal,
    ) -> Option<(Violation, Journal)> {
        let world = World::new(simulation.outside.clone(), journal);
        let (rules, invariants) = (simulation.rules.clone(), simulation.invariants.clone());
        let clock = ManualClock::simulated();
        let server =
            Server::new(world, rules, invariants, simulation.budget.clone(), clock.clone());
        let mut run = Self {
            simulation,
            server,
            clock,
            process: None,
            lagging: Vec::new(),
            shuffle: None,
            is_settling: false,
        };
        run.journal(|journal| journal.interlude("At the start:"));
        run.server.lock().change(Actor::Workload, |world| {
            simulation.setups.iter().for_each(|setup| setup(world))
        });
        for &step in &plan.0 {
            if !run.has_failed() {
                run.take(step);
            }
        }
        run.settle();
        let mut server = run.server.lock();
        server.crash();
        Some((server.violation.take()?, std::mem::take(&mut server.world.journal)))
    }

    /// Takes one step. A step that only sets up a later fault lets no time pass, so it can come
    /// before the controller starts.
    fn take(&mut self, Step { operation, choice }: Step) {
        let position = usize::from(choice);
        let mut span = MOMENT;
        match operation {
            Operation::Edit => {
                let mut choices = Choices::new(choice);
                let Some((name, edit)) = choices.pick(&self.simulation.edits) else { return };
                self.step(|| format!("Edit: {name}."));
                self.server.lock().change(Actor::Workload, |world| edit(world, &mut choices));
            }
            Operation::Wait => {
                let seconds = WAITS.get(position % WAITS.len()).copied().unwrap_or_default();
                span += Duration::from_secs(seconds);
                self.step(|| {
                    if seconds == 0 {
                        "A moment passes.".to_owned()
                    } else {
                        format!("{seconds} s pass.")
                    }
                });
            }
            Operation::Recreate => {
                self.step(|| "An object is deleted, and created again under its name.".to_owned());
                self.server.lock().change(Actor::Workload, |world| world.recreate(position));
            }
            Operation::Lag
            | Operation::DeliverOne
            | Operation::CatchUp
            | Operation::DropWatch
            | Operation::ExpireWatch => {
                self.disturb_store(operation, position);
            }
            Operation::Fault(fault) => {
                let ahead = position % WRITES_AHEAD.len();
                self.step(|| announce(fault, WRITES_AHEAD.get(ahead).copied().unwrap_or_default()));
                return self.server.lock().faults.push((ahead as u32, fault));
            }
            Operation::Shuffle => {
                self.step(|| {
                    "From here on, handlers and watches take turns in a random order.".to_owned()
                });
                self.shuffle = Some(Choices::new(choice));
                return;
            }
            Operation::Crash if self.process.is_none() => return,
            Operation::Crash => {
                self.step(|| "The process crashes.".to_owned());
                return self.crash();
            }
            Operation::ReleaseMessages => {
                self.step(|| "The delayed requests and answers arrive.".to_owned());
                self.release_messages();
            }
            Operation::Pause => self.control("The controller is paused.", |handle| handle.pause()),
            Operation::PauseAndCancel => self.control(
                "The controller is paused, and its handlers are cancelled.",
                |handle| {
                    handle.pause();
                    handle.cancel_running();
                },
            ),
            Operation::Resume => {
                self.control("The controller is resumed.", |handle| handle.resume())
            }
        }
        self.run_for(span);
    }

    fn disturb_store(&mut self, operation: Operation, choice: usize) {
        let feeds = self.process.as_mut().map(|process| &mut process.feeds);
        let count = feeds.as_ref().map_or(0, |feeds| feeds.len());
        let position = match operation {
            Operation::DeliverOne | Operation::CatchUp => {
                choice.checked_rem(self.lagging.len()).and_then(|at| self.lagging.get(at).copied())
            }
            _ => choice.checked_rem(count),
        };
        let Some((position, feed)) =
            position.zip(feeds).and_then(|(at, feeds)| Some((at, feeds.get_mut(at)?)))
        else {
            return self.step(|| "A moment passes.".to_owned());
        };
        let name = feed.name().to_owned();
        let step = |heading: &dyn Fn() -> String| self.server.lock().world.journal.step(heading);
        match operation {
            Operation::Lag => {
                step(&|| format!("The {name} store starts to lag."));
                self.lagging.push(position);
            }
            Operation::CatchUp => {
                step(&|| format!("The {name} store catches up."));
                self.lagging.retain(|&other| other != position);
            }
            Operation::DropWatch => {
                step(&|| format!("The {name} store's watch breaks."));
                feed.fail(SourceError::failed("the watch was dropped"));
            }
            Operation::ExpireWatch => {
                step(&|| {
                    format!("The {name} store's watch expires, so it will have to list again.")
                });
                feed.fail(SourceError::expired("the version has expired"));
            }
            _ => {
                let told = feed.deliver(&self.server);
                step(&|| format!("The lagging {name} store moves on by one change."));
                self.journal(|journal| {
                    told.into_iter().for_each(|told| journal.note(|| format!("it {}", told())))
                });
            }
        }
    }

    /// Ends all faults, gives the controller time to settle, and checks the final state.
    fn settle(&mut self) {
        self.journal(|journal| journal.interlude("Then:"));
        self.run_for(MOMENT);
        self.journal(|journal| {
            journal.interlude("Then all faults end, and everything is left to settle:")
        });
        (self.lagging, self.shuffle, self.is_settling) = (Vec::new(), None, true);
        self.server.lock().faults.clear();
        self.release_messages();
        self.handles().for_each(|handle| handle.resume());
        self.run_for(self.simulation.settle_time);

        let unsettled = self.handles().find_map(|handle| handle.unsettled());
        let mut server = self.server.lock();
        let violation = unsettled.map(Violation::NeverSettles).or_else(|| {
            first_broken(&self.simulation.settled, &server.world).map(Violation::Settled)
        });
        violation.into_iter().for_each(|violation| server.fail(violation));
    }

    /// Makes every possible move and then advances the clock to the next timer, until `span` has
    /// passed.
    fn run_for(&mut self, span: Duration) {
        if self.has_failed() {
            return;
        }
        if self.process.is_none() {
            self.journal(|journal| journal.note(|| "the process starts".to_owned()));
            let mut process = Process::new(&self.server, &self.clock);
            (self.simulation.start)(&mut process);
            self.process = Some(process);
        }
        let (end, mut moves_left) = (self.clock.now() + span, self.simulation.max_moves);
        loop {
            self.run_until_quiet(&mut moves_left);
            let Some(process) = self.process.as_ref().filter(|_| !self.has_failed()) else {
                return;
            };
            let (now, timer) = (self.clock.now(), self.clock.next_deadline());
            let next = process.feeds.iter().map(|feed| feed.deadline()).fold(timer, Time::min);
            self.clock.advance(next.min(end) - now);
            if next > end {
                return;
            }
        }
    }

    fn run_until_quiet(&mut self, moves_left: &mut u32) {
        self.tick();
        while let Some(next) = self.next_move() {
            let Some(left) = moves_left.checked_sub(1) else {
                let hottest = self.handles().find_map(|handle| handle.hottest());
                return self
                    .server
                    .lock()
                    .fail(Violation::NeverSettles(hottest.unwrap_or_default()));
            };
            *moves_left = left;
            // A stale store can keep a correct controller busy, for example when it replaces a
            // child that is garbage-collected at once. Moves take no simulated time, so the lag has
            // to be ended here, as a real lag would end.
            if left == self.simulation.max_moves / 4 * 3 && !self.lagging.is_empty() {
                self.journal(|journal| journal.note(|| "the stores catch up".to_owned()));
                self.lagging.clear();
            }
            self.make(next);
        }
    }

    fn next_move(&mut self) -> Option<Move> {
        let (process, server) = (self.process.as_ref()?, self.server.lock());
        if server.violation.is_some() {
            return None;
        }
        let feeds = process.feeds.iter().enumerate();
        let feeds =
            feeds.filter(|(at, feed)| !self.lagging.contains(at) && feed.has_news(&server.world));
        let messages =
            server.in_flight.iter().enumerate().filter(|(_, message)| !message.is_delayed);
        let mut moves = (feeds.map(|(at, _)| Move::Deliver(at)))
            .chain(process.is_woken().then_some(Move::Poll))
            .chain(messages.map(|(at, _)| Move::Arrive(at)));
        match &mut self.shuffle {
            Some(choices) => choices.pick(moves),
            None => moves.next(),
        }
    }

    fn make(&mut self, next: Move) {
        let Some(process) = &mut self.process else { return };
        match next {
            Move::Deliver(position) => {
                let Some(feed) = process.feeds.get_mut(position) else { return };
                // In the default order a store receives each change at once, so the report leaves
                // that out.
                if let Some(told) = feed.deliver(&self.server).filter(|_| self.shuffle.is_some()) {
                    let event = || format!("the {} store {}", feed.name(), told());
                    self.server.lock().world.journal.note(event);
                }
            }
            Move::Arrive(position) => {
                let message = self.server.lock().in_flight.remove(position);
                message.waker.wake();
            }
            Move::Poll => match (process.poll(), process.number) {
                (Some(why), _) if self.is_settling => {
                    self.server
                        .lock()
                        .fail(Violation::NeverSettles(format!("it has ended, since {why}")));
                }
                (Some(why), _) => {
                    self.journal(|journal| journal.note(|| format!("the process exits: {why}")));
                    self.crash();
                }
                (None, number) if number != self.server.lock().process => self.crash(),
                (None, _) => self.tick(),
            },
        }
    }

    /// A handler may have asked for a list, or a store's backoff may have ended.
    fn tick(&mut self) {
        self.process.iter_mut().flat_map(|process| &mut process.feeds).for_each(|feed| feed.tick());
    }

    /// A new process has new connections, so none of its stores lags.
    fn crash(&mut self) {
        self.server.lock().crash();
        self.process = None;
        self.lagging.clear();
    }

    fn release_messages(&self) {
        self.server.lock().in_flight.iter_mut().for_each(|message| message.is_delayed = false);
    }

    fn control(&self, heading: &str, control: impl Fn(&dyn AnyHandle)) {
        self.step(|| if self.process.is_some() { heading } else { "A moment passes." }.to_owned());
        self.handles().for_each(control);
    }

    fn handles(&self) -> impl Iterator<Item = &dyn AnyHandle> {
        self.process.iter().flat_map(|process| &process.handles).map(|handle| &**handle)
    }

    fn has_failed(&self) -> bool {
        self.server.lock().violation.is_some()
    }

    fn step(&self, heading: impl FnOnce() -> String) {
        self.journal(|journal| journal.step(heading));
    }

    fn journal(&self, write: impl FnOnce(&mut Journal)) {
        write(&mut self.server.lock().world.journal);
    }
}

fn announce(fault: WriteFault, write: &str) -> String {
    match fault {
        WriteFault::Refused => format!("The {write} will be refused."),
        WriteFault::RequestLost => format!("The {write} will be lost on its way."),
        WriteFault::AnswerLost => format!("The {write} will be made, but its answer will be lost."),
        WriteFault::CrashBefore => format!("The process will crash just before the {write}."),
        WriteFault::CrashAfter => format!("The process will crash just after the {write}."),
        WriteFault::RequestDelayed => format!("The {write} will be delayed on its way."),
        WriteFault::AnswerDelayed => format!("The answer to the {write} will be delayed."),
    }
}
