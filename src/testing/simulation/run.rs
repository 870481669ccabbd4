//! Executes one plan: moves the processes, their messages and the clock.

use std::time::Duration;

use super::panics::Panics;
use super::plan::{Choices, Plan};
use super::process::{Process, Program};
use super::server::{Sent, Server, SharedServer};
use super::story::{Journal, Violation};
use super::world::{Actor, World};
use super::{Simulation, Summary};
use crate::controller::hooks::{self, AnyHandle, Heard, Listener};
use crate::testing::ManualClock;
use crate::time::Time;

/// How long an ordinary step lasts. It is enough for the first retries of a key.
pub(super) const MOMENT: Duration = Duration::from_millis(20);
const SECOND: Duration = Duration::from_secs(1);

/// How many seconds a new process is given to win its election before the next step.
const ELECTION_SECONDS: u32 = 300;
/// How long a Lease lasts by default.
const USUAL_LEASE: Duration = Duration::from_secs(15);
/// How many moves are allowed for each object in the cluster, such as the Lease of a shard.
const MOVES_PER_OBJECT: usize = 32;
/// A key that has run this often in the last minute may be in a loop.
const HOT: f32 = 16.0;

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
    pub(super) now: Time,
    pub(super) active_at: Time,
    /// How many requests had been sent before.
    pub(super) writes: usize,
    pub(super) reads: usize,
    pub(super) stores: usize,
    pub(super) recreatable: usize,
}

pub(super) struct Outcome {
    pub(super) violation: Option<Violation>,
    pub(super) journal: Journal,
    /// One from before each step, one from after the last, and one from the end.
    pub(super) censuses: Vec<Census>,
    pub(super) writes: Vec<Sent>,
    pub(super) summary: Summary,
    pub(super) has_controllers: bool,
    /// Why no handler would have run. Only a run that is told has it.
    pub(super) why_idle: String,
}

pub(super) struct Run<'a, S> {
    pub(super) simulation: &'a Simulation<S>,
    pub(super) server: SharedServer<S>,
    clock: ManualClock,
    panics: Panics,
    /// One is `None` while its replica is down. A new process starts as soon as time passes.
    pub(super) processes: Vec<Option<Process<S>>>,
    /// The stores that are receiving no events.
    pub(super) lagging: Vec<FeedId>,
    /// Picks among the possible moves. Without it, stores go first and messages arrive in order.
    pub(super) shuffle: Option<Choices>,
    /// Once the faults have stopped, how many there were.
    pub(super) settling: Option<u64>,
    /// Until this time, writes wait while a store is reconnecting.
    slow_until: Time,
    /// Whether the elections were told to rest, and the earliest time for their next lull.
    lull: (bool, Time),
    runs: u64,
    is_told: bool,
}

impl<'a, S: Clone + Send + 'static> Run<'a, S> {
    /// `world` has been set up.
    pub(super) fn execute(simulation: &'a Simulation<S>, plan: &Plan, world: World<S>) -> Outcome {
        let (is_told, clock) = (world.journal.is_recording(), ManualClock::simulated(0));
        let _listener = Listener::new(is_told);
        let mut run = Self {
            simulation,
            server: Server::new(world, simulation, clock.clone()),
            clock,
            panics: Panics::default(),
            processes: (0..simulation.replicas).map(|_| None).collect(),
            lagging: Vec::new(),
            shuffle: None,
            settling: None,
            slow_until: Time::START,
            lull: (false, Time::START),
            runs: 0,
            is_told,
        };
        run.server.lock().change(Actor::Workload, |_| ());
        let mut censuses = vec![run.census()];
        for &step in &plan.0 {
            if !run.has_failed() {
                run.take(step);
                censuses.push(run.census());
            }
        }
        run.settle();
        censuses.push(run.census());
        run.outcome(censuses)
    }

    fn census(&self) -> Census {
        let (stores, server) = (self.stores().len(), self.server.lock());
        let (writes, recreatable) = (server.writes.len(), server.world.recreations().len());
        Census {
            now: self.now(),
            active_at: server.active_at,
            writes,
            reads: server.reads,
            stores,
            recreatable,
        }
    }

    fn outcome(self, censuses: Vec<Census>) -> Outcome {
        let told = || self.handles().filter(|_| self.is_told);
        let (mut causes, idle) = (
            Vec::from_iter(told().flat_map(|it| [it.unsynced(), it.refusals()].concat())),
            told().map(|it| it.why_idle()).next(),
        );
        let why_idle = causes.first().cloned().or(idle);
        let mut server = self.server.lock();
        causes.extend(self.programs().flat_map(|program| program.hidden(&server.world)));
        causes.sort();
        causes.dedup();
        let outcome = Outcome {
            violation: server.violation.take(),
            journal: std::mem::take(&mut server.world.journal).with_causes(causes),
            censuses,
            summary: Summary {
                schedules: 1,
                runs: self.runs,
                writes: server.writes.len() as u64,
                faults: server.struck,
                #[cfg(feature = "kube-testing")]
                permissions: server
                    .world
                    .cluster
                    .with(|cluster| std::mem::take(&mut cluster.permissions)),
            },
            writes: std::mem::take(&mut server.writes),
            has_controllers: self.handles().next().is_some(),
            why_idle: why_idle.unwrap_or_else(|| {
                "the program starts no controller, and writes nothing".to_owned()
            }),
        };
        self.processes.iter().flatten().for_each(|process| server.crash(process.number));
        outcome
    }

    /// Returns `true` unless a controller has a shard that no healthy replica works on.
    pub(super) fn has_owners(&self) -> bool {
        let mut controllers: Vec<Vec<bool>> = Vec::new();
        for process in self.processes.iter().flatten().filter(|process| process.troubles.is_empty())
        {
            for (position, shards) in
                process.handles.iter().map(|handle| handle.shards()).enumerate()
            {
                match controllers.get_mut(position) {
                    Some(owned) => {
                        owned.iter_mut().zip(shards).for_each(|(owned, here)| *owned |= here)
                    }
                    None => controllers.push(shards),
                }
            }
        }
        controllers.iter().flatten().all(|&is_owned| is_owned)
    }

    /// Returns `true` if each replica is up and healthy, and each shard has an owner.
    pub(super) fn is_whole(&self) -> bool {
        let is_up = |process: &Process<S>| !process.is_terminating && process.troubles.is_empty();
        self.processes.iter().all(|process| process.as_ref().is_some_and(is_up))
            && self.has_owners()
    }

    /// Returns a time after which a Lease that is not renewed has changed hands.
    pub(super) fn lease_time(&self) -> Duration {
        self.server.lock().world.leases().0.max(USUAL_LEASE) * 4 / 3
    }

    /// Lets `span` pass. If that starts a process, its election gets time too, or else most steps
    /// would find no controller at work.
    pub(super) fn pass(&mut self, span: Duration) {
        let starts = self.processes.iter().any(Option::is_none);
        self.run_for(span);
        // A store that lags or a message that is delayed can keep a takeover from ever ending.
        let is_hindered = !self.lagging.is_empty() || !self.server.lock().in_flight.is_empty();
        for second in (0..ELECTION_SECONDS).take_while(|_| starts) {
            let has_waited = is_hindered && SECOND * second > 2 * self.lease_time();
            if has_waited
                || self.has_owners()
                || self.has_failed()
                || self.processes.iter().any(Option::is_none)
            {
                return;
            }
            self.run_for(SECOND);
        }
    }

    /// Makes every possible move and then advances the clock to the next timer, until `span` has
    /// passed.
    pub(super) fn run_for(&mut self, span: Duration) {
        for replica in 0..self.processes.len() {
            if self.process(replica).is_none() && !self.is_interrupted() {
                let name = self.name(replica);
                self.journal(|journal| journal.note(|| format!("{name} starts")));
                let process = Process::new(&self.server, &self.clock, &self.panics, name);
                self.processes.splice(replica..=replica, [Some(process)]);
                let start = &self.simulation.start;
                self.enter(replica, |process| start(process));
            }
        }
        let (end, mut moves) = (self.now() + span, 0);
        loop {
            self.run_until_quiet(&mut moves);
            if self.is_interrupted() || self.processes.iter().all(Option::is_none) {
                return;
            } else if self.update_lull() {
                continue;
            }
            let (now, timer) = (self.now(), self.clock.next_deadline());
            let next = self
                .processes
                .iter()
                .flatten()
                .map(|process| process.deadline(now))
                .fold(timer, Time::min);
            let mut reached = next.min(end);
            for replica in 0..self.processes.len() {
                let stopped = self.enter(replica, |process| {
                    Some(process.program.as_mut()?.run_until(now, reached))
                });
                reached = stopped.flatten().unwrap_or(reached);
            }
            self.clock.advance(reached - now);
            self.server.lock().world.set_time(reached);
            if next > end && reached == end {
                return;
            } else if reached > now && !self.holds_writes(now) {
                moves = 0;
            }
        }
    }

    /// Lets the elections rest while they would only renew. Returns `true` if that has changed.
    fn update_lull(&mut self) -> bool {
        let ((longest, handover), now) = (self.server.lock().world.leases(), self.now());
        if longest.is_zero() {
            return false;
        }
        let (was_lull, is_whole) = (self.lull.0, self.is_whole());
        // Replicas need time to find their balance, and an election that has ended a lull needs it to act.
        let balancing = if self.processes.len() > 1 { self.lease_time() } else { Duration::ZERO };
        let pause = if was_lull && !hooks::is_lull() {
            self.lease_time()
        } else if is_whole {
            Duration::ZERO
        } else {
            balancing
        };
        self.lull.1 = self.lull.1.max(handover + balancing).max(if pause.is_zero() {
            Time::START
        } else {
            now + pause
        });
        self.lull.0 = is_whole && now >= self.lull.1;
        if self.lull.0 != was_lull {
            hooks::set_lull(self.lull.0);
            self.programs().for_each(|program| program.wake());
        }
        self.lull.0 != was_lull
    }

    /// The elections have to be awake before a process is disturbed.
    pub(super) fn end_lull(&mut self) {
        self.lull.1 = self.now() + MOMENT;
        if self.update_lull() {
            self.run_until_quiet(&mut 0);
        }
    }

    fn run_until_quiet(&mut self, moves: &mut usize) {
        self.tick();
        while let Some(next) = self.next_move() {
            *moves += 1;
            if moves.is_multiple_of(64) || *moves > self.simulation.max_moves as usize {
                self.check_for_loop(*moves);
            }
            self.make(next);
        }
    }

    /// A stale store can keep a correct controller busy, for example when it replaces a child that is
    /// garbage-collected at once. Moves take no simulated time, so the lag has to be ended here, as a real lag
    /// would end, and a store that is reconnecting needs time to pass.
    fn check_for_loop(&mut self, moves: usize) {
        let (now, hottest, is_reconnecting) = (self.now(), self.hottest(), self.is_reconnecting());
        let mut server = self.server.lock();
        let limit = self.simulation.max_moves as usize
            + MOVES_PER_OBJECT * server.world.count_in_cluster().min(4096);
        let is_suspect = hottest.as_ref().is_some_and(|&(_, heat)| heat > HOT)
            || moves > limit / 2
            || server.budget.as_ref().is_some_and(|budget| budget.is_half_spent());
        if moves > limit {
            let what = hottest
                .map_or_else(|| "it makes one request after another".to_owned(), |(what, _)| what);
            server.fail(Violation::NeverSettles(what));
        } else if is_suspect
            && (!self.lagging.is_empty() || (is_reconnecting && now >= self.slow_until))
        {
            server.world.journal.note(|| "the stores catch up".to_owned());
            server.renew_budget();
            (self.lagging, self.slow_until) = (Vec::new(), now + LONGEST_BACKOFF);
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
        now < self.slow_until && self.is_reconnecting()
    }

    fn is_reconnecting(&self) -> bool {
        let mut feeds = self.processes.iter().flatten().flat_map(|process| &process.feeds);
        feeds.any(|feed| feed.is_store() && feed.is_reconnecting())
    }

    fn make(&mut self, next: Move) {
        match next {
            Move::Deliver(id) => {
                // In the default order a store receives each change at once, so the report leaves
                // that out.
                if let Some(told) = self.deliver(id).filter(|_| self.shuffle.is_some()) {
                    self.journal(|journal| {
                        journal.note(|| format!("the {} {told}", self.store_name(id)))
                    });
                }
            }
            Move::Arrive(position) => {
                if self.server.lock().arrive(position) {
                    self.programs().for_each(|program| program.wake());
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

    pub(super) fn deliver(&mut self, (replica, position): FeedId) -> Option<&'static str> {
        let server = SharedServer::clone(&self.server);
        self.enter(replica, |process| process.feeds.get_mut(position)?.deliver(&server))?
    }

    fn poll(&mut self, replica: usize) {
        let now = self.now();
        let exit = self
            .enter(replica, |process| process.poll(now).map(|why| (why, process.is_terminating)));
        match exit.flatten() {
            None => {}
            Some((why, false)) if self.settling.is_some() && !self.is_interrupted() => {
                self.server
                    .lock()
                    .fail(Violation::NeverSettles(format!("it has ended, since {why}")));
            }
            Some((why, _)) => {
                self.journal(|journal| {
                    journal.note(|| format!("{} exits: {why}", self.name(replica)))
                });
                self.crash(replica);
            }
        }
    }

    /// Runs code of the program, and takes note of what it did.
    fn enter<R>(&mut self, replica: usize, step: impl FnOnce(&mut Process<S>) -> R) -> Option<R> {
        if self.is_told && self.processes.len() > 1 {
            self.journal(|journal| journal.place = format!("on {}, ", self.name(replica)));
        }
        let process = self.processes.get_mut(replica)?.as_mut()?;
        let reporting = self.panics.watch();
        let result = step(process);
        drop(reporting);
        let Heard { started, runs, has_reacted, panic, notes, hidden, terminate } = hooks::take();
        let is_active = has_reacted || !started.is_empty();
        process.handles.extend(started);
        process.terminate = terminate.or(process.terminate.take());
        self.runs += runs;
        let mut server = self.server.lock();
        server.world.journal.hear(notes);
        hidden.iter().for_each(|key| server.world.journal.hidden(key));
        if is_active {
            server.stir();
        }
        if let Some(panic) = panic.or(self.panics.take()) {
            server.fail(Violation::Panic(panic));
        }
        Some(result)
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
        // A real crash drops nothing, so it does not count what the program does then.
        hooks::take();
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

    fn programs(&self) -> impl Iterator<Item = &dyn Program<S>> {
        self.processes.iter().flatten().filter_map(|process| process.program.as_deref())
    }

    pub(super) fn hottest(&self) -> Option<(String, f32)> {
        self.handles()
            .filter_map(|handle| handle.hottest())
            .max_by(|left, right| left.1.total_cmp(&right.1))
    }

    pub(super) fn now(&self) -> Time {
        self.clock.now()
    }

    /// Returns `true` if the run has failed, or a fault has occurred while it was settling.
    pub(super) fn is_interrupted(&self) -> bool {
        let server = self.server.lock();
        server.violation.is_some() || self.settling.is_some_and(|struck| struck != server.struck)
    }

    pub(super) fn has_failed(&self) -> bool {
        self.server.lock().violation.is_some()
    }

    pub(super) fn journal(&self, write: impl FnOnce(&mut Journal)) {
        write(&mut self.server.lock().world.journal);
    }
}
