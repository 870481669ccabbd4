//! Executes one plan: runs the processes between its steps, and lets them settle at the end.

use std::time::Duration;

use super::Simulation;
use super::hooks::{Collector, Event};
use super::plan::{Choices, Plan};
use super::process::{AnyHandle, Exit, Process, Trouble};
use super::server::{Server, SharedServer, first_broken};
use super::story::{Journal, Violation};
use super::world::{Actor, World};
use crate::controller::{KeyReport, KeyState, Reason};
use crate::testing::ManualClock;
use crate::time::Time;

/// How long an ordinary step lasts. It is enough for the first retries of a key.
pub(super) const MOMENT: Duration = Duration::from_millis(20);
const SECOND: Duration = Duration::from_secs(1);

/// How many seconds a new process is given to win its election before the next step.
const ELECTION_SECONDS: u32 = 40;
/// How many seconds a periodic run may take, if it is under way when the time to settle ends.
const PERIODIC_RUN_SECONDS: u32 = 60;
/// With no limit on the time to settle, a run ends after this.
const LONGEST_SETTLING: Duration = Duration::from_secs(86_400);
/// Timers that handlers have set are followed for this long, even if all seems to be in order.
const TIMERS_FOLLOWED: Duration = Duration::from_secs(300);

/// Longer than a store waits before it reconnects.
const LONGEST_BACKOFF: Duration = Duration::from_secs(35);

/// A replica, and the position of one of its feeds.
pub(super) type FeedId = (usize, usize);

/// Something that can happen next.
#[derive(Clone, Copy)]
enum Move {
    Deliver(FeedId),
    Poll(usize),
    Arrive(usize),
}

/// What there was to disturb at one point of a run.
#[derive(Clone, Copy)]
pub(super) struct Census {
    /// How many writes had been made before.
    pub(super) writes: u32,
    pub(super) stores: usize,
    pub(super) recreatable: usize,
}

pub(super) struct Outcome {
    pub(super) violation: Option<Violation>,
    pub(super) journal: Journal,
    /// One for each step, one for the end of the steps, and one for when the faults end.
    pub(super) censuses: Vec<Census>,
}

pub(super) struct Run<'a, S> {
    pub(super) simulation: &'a Simulation<S>,
    pub(super) server: SharedServer<S>,
    clock: ManualClock,
    hooks: Collector,
    /// One is `None` while its replica is down. A new process starts as soon as time passes.
    pub(super) processes: Vec<Option<Process<S>>>,
    /// The stores that are receiving no events.
    pub(super) lagging: Vec<FeedId>,
    /// Picks among the possible moves. Without it, stores go first and messages arrive in order.
    pub(super) shuffle: Option<Choices>,
    /// Whether the faults have stopped.
    is_settling: bool,
    /// Until this time, an operator's writes wait while one of its stores is reconnecting.
    slow_until: Time,
}

impl<'a, S: Clone + Send + 'static> Run<'a, S> {
    pub(super) fn execute(simulation: &'a Simulation<S>, plan: &Plan, journal: Journal) -> Outcome {
        let hooks = Collector::new(journal.is_recording(), simulation.is_operator);
        let (world, clock) =
            (World::new(simulation.outside.clone(), journal), ManualClock::simulated(0));
        let mut run = Self {
            simulation,
            server: Server::new(world, simulation, clock.clone()),
            clock,
            hooks,
            processes: (0..simulation.replicas).map(|_| None).collect(),
            lagging: Vec::new(),
            shuffle: None,
            is_settling: false,
            slow_until: Time::START,
        };
        #[cfg(feature = "kube-testing")]
        {
            run.server.lock().world.followed.is_operator = simulation.is_operator;
        }
        run.journal(|journal| journal.interlude("At the start:"));
        run.server.lock().change(Actor::Workload, |world| {
            simulation.setups.iter().for_each(|setup| setup(world))
        });
        let mut censuses = vec![run.census()];
        for &step in &plan.0 {
            if !run.has_failed() {
                run.take(step);
                censuses.push(run.census());
            }
        }
        run.journal(|journal| journal.interlude("Then:"));
        run.pass(MOMENT);
        censuses.push(run.census());
        run.settle();
        let (violation, journal) = run.server.lock().end();
        Outcome { violation, journal, censuses }
    }

    fn census(&self) -> Census {
        let (stores, server) = (self.stores().len(), self.server.lock());
        Census { writes: server.writes, stores, recreatable: server.world.recreations().len() }
    }

    /// Ends all faults, gives the controllers time to settle, and checks the final state.
    fn settle(&mut self) {
        self.journal(|journal| {
            journal.interlude("Then all faults end, and everything is left to settle:")
        });
        (self.lagging, self.shuffle, self.is_settling) = (Vec::new(), None, true);
        self.server.lock().faults.clear();
        for process in self.processes.iter_mut().flatten() {
            process.set_trouble(Trouble::Frozen, false);
            process.set_trouble(Trouble::CutOff, false);
        }
        self.release_messages();
        self.handles().for_each(|handle| handle.resume());

        let was_failing = self.reports().any(|(_, report)| report.attempts > 0);
        if self.comes_to_rest() {
            return;
        }
        // The faults may have driven a key's backoff past the time for settling.
        let failing = self.reports().filter(|(_, report)| report.state == KeyState::BackingOff);
        let retry = failing.filter_map(|(_, report)| report.next_run).max();
        if let Some(retry) = retry.filter(|&retry| was_failing && retry <= LONGEST_SETTLING) {
            self.run_for(retry);
            if self.comes_to_rest() {
                return;
            }
        }
        let violation =
            self.unsettled().map(Violation::NeverSettles).or_else(|| self.broken_condition());
        violation.into_iter().for_each(|violation| self.server.lock().fail(violation));
    }

    /// Lets the time for settling pass. Returns `true` if all was found to be well before its end.
    fn comes_to_rest(&mut self) -> bool {
        // An election never rests, so a run with one ends as soon as it can.
        let time = self.simulation.settle_time;
        let ends_early = self.simulation.is_operator || time == Duration::MAX;
        let (mut elapsed, time) =
            (Duration::ZERO, if time == Duration::MAX { LONGEST_SETTLING } else { time });
        loop {
            let span = if ends_early { elapsed.max(SECOND).min(time - elapsed) } else { time };
            self.run_for(span);
            elapsed += span;
            if elapsed >= time || self.has_failed() {
                return false;
            } else if self.is_at_rest(elapsed < TIMERS_FOLLOWED)
                && self.broken_condition().is_none()
            {
                return true;
            }
        }
    }

    fn reports(&self) -> impl Iterator<Item = (String, KeyReport)> {
        self.handles().flat_map(|handle| handle.reports())
    }

    fn broken_condition(&self) -> Option<Violation> {
        first_broken(&self.simulation.settled, &self.server.lock().world).map(Violation::Settled)
    }

    /// Returns `true` if there are controllers, and they have nothing to do.
    fn is_at_rest(&self, counts_timers: bool) -> bool {
        let rests =
            |state: KeyState| is_settled(state) && !(counts_timers && state == KeyState::Delayed);
        let is_up = |process: &Option<Process<S>>| {
            process.as_ref().is_some_and(|process| !process.is_terminating)
        };
        self.handles().next().is_some()
            && self.processes.iter().all(is_up)
            && self.has_owners()
            && self.reports().all(|(_, report)| rests(report.state))
    }

    /// Describes work that does not end. A run that a handler had asked for gets time to finish.
    fn unsettled(&mut self) -> Option<String> {
        let busy = |run: &Self| {
            Vec::from_iter(run.reports().filter(|(_, report)| !is_settled(report.state)))
        };
        let mut left = busy(self);
        for _ in 0..PERIODIC_RUN_SECONDS {
            if left.is_empty()
                || left.iter().any(|(_, report)| report.reason != Some(Reason::Requeued))
            {
                break;
            }
            self.run_for(SECOND);
            let still = busy(self);
            left.retain(|(key, _)| still.iter().any(|(other, _)| other == key));
        }
        let described = left.into_iter().next().map(|(key, report)| match report.state {
            KeyState::BackingOff => {
                format!("{key} keeps failing: {}", report.last_error.unwrap_or_default())
            }
            state => format!("{key} stays in the state {state:?}"),
        });
        described.or_else(|| {
            (!self.has_owners()).then(|| "no replica works on one of its shards".to_owned())
        })
    }

    /// Returns `true` unless a controller has a shard that no healthy replica works on.
    fn has_owners(&self) -> bool {
        let healthy =
            || self.processes.iter().flatten().filter(|process| process.troubles.is_empty());
        let owns = |position: usize, shard: usize| {
            let mut shards =
                healthy().filter_map(|process| Some(process.handles.get(position)?.shards()));
            shards.any(|owned| owned.get(shard) == Some(&true))
        };
        let mut handles = healthy().flat_map(|process| process.handles.iter().enumerate());
        handles
            .all(|(position, handle)| (0..handle.shards().len()).all(|shard| owns(position, shard)))
    }

    /// Lets `span` pass. If that starts a process, its election gets time too, or else most steps
    /// would find no controller at work.
    pub(super) fn pass(&mut self, span: Duration) {
        let starts = self.processes.iter().any(Option::is_none);
        self.run_for(span);
        for _ in (0..ELECTION_SECONDS).filter(|_| starts) {
            if self.has_owners() || self.has_failed() || self.processes.iter().any(Option::is_none)
            {
                return;
            }
            self.run_for(SECOND);
        }
    }

    /// Makes every possible move and then advances the clock to the next timer, until `span` has
    /// passed.
    fn run_for(&mut self, span: Duration) {
        if self.has_failed() {
            return;
        }
        for replica in 0..self.processes.len() {
            let name = self.name(replica);
            if let Some(slot @ None) = self.processes.get_mut(replica) {
                self.server.lock().world.journal.note(|| format!("{name} starts"));
                (self.simulation.start)(slot.insert(Process::new(&self.server, &self.clock, name)));
            }
        }
        let (end, mut moves_left) = (self.clock.now() + span, self.simulation.max_moves);
        loop {
            self.run_until_quiet(&mut moves_left);
            if self.has_failed() || self.processes.iter().all(Option::is_none) {
                return;
            }
            let (now, timer) = (self.clock.now(), self.clock.next_deadline());
            let next = self
                .processes
                .iter()
                .flatten()
                .map(|process| process.deadline(now))
                .fold(timer, Time::min);
            let mut reached = next.min(end);
            for replica in 0..self.processes.len() {
                if let Some(program) =
                    self.process(replica).and_then(|process| process.program.as_mut())
                {
                    reached = program.run_until(now, reached);
                    self.take_hooked_events(replica);
                }
            }
            self.clock.advance(reached - now);
            self.server.lock().world.set_time(reached);
            if next > end && reached == end {
                return;
            } else if self.simulation.is_operator && reached > now && !self.holds_writes(now) {
                // An election makes moves for ever. The budget of requests catches a slow loop.
                moves_left = self.simulation.max_moves;
            }
        }
    }

    fn run_until_quiet(&mut self, moves_left: &mut u32) {
        self.tick();
        while let Some(next) = self.next_move() {
            let Some(left) = moves_left.checked_sub(1) else {
                let hottest = self.handles().find_map(|handle| handle.hottest());
                let what =
                    hottest.unwrap_or_else(|| "it makes one request after another".to_owned());
                return self.server.lock().fail(Violation::NeverSettles(what));
            };
            *moves_left = left;
            // A stale store can keep a correct controller busy, for example when it replaces a
            // child that is garbage-collected at once. Moves take no simulated time, so the lag has
            // to be ended here, as a real lag would end, and a store that is reconnecting needs time
            // to pass. An operator gets this help sooner, since it has a budget to keep.
            let parts = if self.simulation.is_operator { 16 } else { 4 };
            if left == self.simulation.max_moves / parts * (parts - 1) {
                if !std::mem::take(&mut self.lagging).is_empty() {
                    self.journal(|journal| journal.note(|| "the stores catch up".to_owned()));
                }
                self.slow_until = self.clock.now() + LONGEST_BACKOFF;
            }
            self.make(next);
        }
    }

    fn next_move(&mut self) -> Option<Move> {
        let (server, now) = (self.server.lock(), self.clock.now());
        if server.violation.is_some() || self.processes.iter().all(Option::is_none) {
            return None;
        }
        let processes = || {
            self.processes
                .iter()
                .enumerate()
                .filter_map(|(at, process)| Some((at, process.as_ref()?)))
        };
        let feeds = processes().flat_map(|(replica, process)| {
            process.feeds.iter().enumerate().map(move |(at, feed)| ((replica, at), feed))
        });
        let feeds =
            feeds.filter(|(id, feed)| !self.lagging.contains(id) && feed.has_news(&server.world));
        let holds_writes = self.holds_writes(now);
        let messages = server
            .in_flight
            .iter()
            .enumerate()
            .filter(|(_, message)| !(message.is_delayed || (message.is_write && holds_writes)));
        let mut moves = (feeds.map(|(id, _)| Move::Deliver(id)))
            .chain(
                processes()
                    .filter(|(_, process)| process.is_woken(now))
                    .map(|(at, _)| Move::Poll(at)),
            )
            .chain(messages.map(|(at, _)| Move::Arrive(at)));
        match &mut self.shuffle {
            Some(choices) => choices.pick(moves),
            None => moves.next(),
        }
    }

    fn holds_writes(&self, now: Time) -> bool {
        let mut feeds = self.processes.iter().flatten().flat_map(|process| &process.feeds);
        now < self.slow_until && feeds.any(|feed| feed.is_store() && feed.is_reconnecting())
    }

    fn make(&mut self, next: Move) {
        match next {
            Move::Deliver(id) => {
                // In the default order a store receives each change at once, so the report leaves
                // that out.
                if let Some(told) = self.deliver(id).filter(|_| self.shuffle.is_some()) {
                    self.journal(|journal| {
                        journal.note(|| format!("the {} {}", self.store_name(id), told()))
                    });
                }
            }
            Move::Arrive(position) => {
                if self.server.lock().arrive(position) {
                    let programs =
                        self.processes.iter().flatten().flat_map(|process| &process.program);
                    programs.for_each(|program| program.wake());
                }
            }
            Move::Poll(replica) => self.poll(replica),
        }
        for replica in 0..self.processes.len() {
            let number = self.process(replica).map(|process| process.number);
            if number.is_some_and(|number| !self.server.lock().is_live(number)) {
                self.crash(replica);
            }
        }
        if !matches!(next, Move::Deliver(_)) {
            self.tick();
        }
    }

    pub(super) fn deliver(
        &mut self,
        (replica, position): FeedId,
    ) -> Option<Box<dyn FnOnce() -> String>> {
        let process = self.processes.get_mut(replica)?.as_mut()?;
        let told = process.feeds.get_mut(position)?.deliver(&self.server);
        self.take_hooked_events(replica);
        told
    }

    pub(super) fn poll(&mut self, replica: usize) {
        let now = self.clock.now();
        let Some(process) = self.process(replica) else { return };
        let (exit, is_expected) = (process.poll(now), process.is_terminating);
        self.take_hooked_events(replica);
        let name = || self.name(replica);
        match exit {
            None => {}
            Some(Exit::Panicked(panic)) => {
                self.server.lock().fail(Violation::Panic(format!("{} {panic}", name())))
            }
            Some(Exit::Returned(why)) if self.is_settling && !is_expected => {
                self.server
                    .lock()
                    .fail(Violation::NeverSettles(format!("it has ended, since {why}")));
            }
            Some(Exit::Returned(why)) => {
                self.journal(|journal| journal.note(|| format!("{} exits: {why}", name())));
                self.crash(replica);
            }
        }
    }

    fn take_hooked_events(&mut self, replica: usize) {
        let on = if self.processes.len() > 1 {
            format!("on {}, ", self.name(replica))
        } else {
            String::new()
        };
        let (events, mut server) = (self.hooks.take(), self.server.lock());
        let Some(Some(process)) = self.processes.get_mut(replica) else { return };
        for event in events {
            match event {
                Event::Started(handle) => process.handles.push(handle),
                #[cfg(feature = "manager")]
                Event::Listens(terminate) => process.terminate = Some(terminate),
                Event::Handler(what) => {
                    server.world.journal.note(|| format!("{on}the handler for {what}"))
                }
                Event::Panicked(what) => server.fail(Violation::Panic(what)),
                Event::Hidden(key) => server.world.journal.hidden(&key),
            }
        }
    }

    /// A handler may have asked for a list, or a store's backoff may have ended.
    fn tick(&mut self) {
        self.processes.iter_mut().flatten().for_each(Process::tick);
    }

    /// A new process has new connections, so none of its stores lags.
    pub(super) fn crash(&mut self, replica: usize) {
        if let Some(process) = self.processes.get_mut(replica).and_then(Option::take) {
            self.server.lock().crash(process.number);
        }
        self.lagging.retain(|&(other, _)| other != replica);
        self.hooks.take();
    }

    pub(super) fn release_messages(&self) {
        self.server.lock().in_flight.iter_mut().for_each(|message| message.is_delayed = false);
    }

    pub(super) fn process(&mut self, replica: usize) -> Option<&mut Process<S>> {
        self.processes.get_mut(replica)?.as_mut()
    }

    pub(super) fn name(&self, replica: usize) -> String {
        match self.processes.len() {
            1 => "the process".to_owned(),
            _ => format!("replica {}", replica + 1),
        }
    }

    /// Returns the feeds that a step can disturb.
    pub(super) fn stores(&self) -> Vec<FeedId> {
        let feeds = self.processes.iter().enumerate().flat_map(|(replica, process)| {
            let feeds = process.iter().flat_map(|process| process.feeds.iter().enumerate());
            feeds.filter(|(_, feed)| feed.is_store()).map(move |(position, _)| (replica, position))
        });
        feeds.collect()
    }

    pub(super) fn store_name(&self, (replica, position): FeedId) -> String {
        let feed =
            self.processes.get(replica).and_then(|process| process.as_ref()?.feeds.get(position));
        let of = if self.processes.len() > 1 {
            format!(" of {}", self.name(replica))
        } else {
            String::new()
        };
        format!("{} store{of}", feed.map_or("", |feed| feed.name()))
    }

    pub(super) fn handles(&self) -> impl Iterator<Item = &dyn AnyHandle> {
        self.processes.iter().flatten().flat_map(|process| &process.handles).map(|handle| &**handle)
    }

    fn has_failed(&self) -> bool {
        self.server.lock().violation.is_some()
    }

    pub(super) fn journal(&self, write: impl FnOnce(&mut Journal)) {
        write(&mut self.server.lock().world.journal);
    }
}

fn is_settled(state: KeyState) -> bool {
    matches!(state, KeyState::Idle | KeyState::Delayed | KeyState::Parked | KeyState::Elsewhere)
}
