//! Finds your controller's bugs in `cargo test`, with lagging stores, failed writes and crashes.
//!
//! A [`Simulation`] runs your real [`Controller`](crate::controller::Controller) and handler
//! against an in-memory [`World`], with the real stores and list/watch state machine. It uses one
//! thread and a manual clock, and takes every random choice from a seed or from a fuzzer's bytes. A
//! failure is returned as a [`Story`]: a report of the few steps that cause it, with a line that
//! replays them.
//!
//! For a Kubernetes operator, use `Simulation::operator`, which runs your whole program unchanged.
//! This example is of a controller for another source:
//!
//! ```
//! use std::collections::BTreeSet;
//! use deltafifo::controller::{Action, Controller};
//! use deltafifo::testing::simulation::{Object, Simulation, Stamp};
//!
//! #[derive(Clone, Debug, PartialEq)]
//! struct Host { name: u32, stamp: Stamp }
//!
//! impl Object for Host {
//!     type Key = u32;
//!     fn key(&self) -> u32 { self.name }
//!     fn stamp(&self) -> Stamp { self.stamp }
//!     fn set_stamp(&mut self, stamp: Stamp) { self.stamp = stamp }
//! }
//!
//! // The controller keeps a record for each host in an outside table.
//! let simulation = Simulation::with_outside(BTreeSet::new(), |process| {
//!     let (hosts, client) = (process.reader::<Host>(), process.client());
//!     process.run(Controller::new(&hosts), async move |name, cx| {
//!         match cx.object() {
//!             Some(_) => client.outside("add a record", |table| table.insert(name)).await?,
//!             None => client.outside("remove a record", |table| table.remove(&name)).await?,
//!         };
//!         Ok(Action::Done)
//!     });
//! })
//! .edit("add or remove a host", |world, choices| {
//!     let name = choices.below(3);
//!     if world.delete_key::<Host>(&name).is_err() {
//!         world.create(Host { name, stamp: Stamp::default() }).unwrap();
//!     }
//! })
//! .settled("each host has a record, and nothing else does", |world| {
//!     world.outside == world.list::<Host>().iter().map(|host| host.name).collect()
//! });
//!
//! // The controller misses a host that is deleted while it is down. `known_keys` would fix that.
//! let story = simulation.check(0..1000).unwrap_err();
//! assert!(story.to_string().contains("crash"), "{story}");
//! assert!(simulation.replay(story.replay_line()).is_err());
//! ```

mod budget;
mod client;
mod explore;
mod feed;
#[cfg(feature = "kube-testing")]
mod kubernetes;
#[cfg(feature = "kube-testing")]
mod link;
mod object;
#[cfg(feature = "kube-testing")]
mod operator;
mod panics;
mod plan;
mod process;
mod run;
mod runner;
mod server;
mod settling;
mod steps;
mod story;
mod world;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use budget::Budget;
pub use client::{Client, Request};
pub use explore::Coverage;
pub use object::{Object, Stamp};
use plan::Plan;
pub use plan::{Choices, Perturbation};
pub use process::Process;
use run::{Outcome, Run};
pub use runner::Summary;
use runner::{BATCH, Runner};
use server::{Condition, Rule};
use story::Journal;
pub use story::{Story, Violation};
pub use world::{World, WorldError};

use crate::util::sync::OsMutex;

type Start<S> = Box<dyn Fn(&mut Process<S>) + Send + Sync>;
type Setup<S> = Box<dyn Fn(&mut World<S>) + Send + Sync>;
type Edit<S> = Box<dyn Fn(&mut World<S>, &mut Choices) + Send + Sync>;

/// A test of a controller: its set-up, a workload, and the conditions that must hold. The [module's
/// documentation](self) has an example.
///
/// `S` is the type of your external state, such as a database table. Like the world's objects, it
/// survives a crash of the controller.
#[must_use = "a simulation does nothing until it is checked"]
pub struct Simulation<S = ()> {
    outside: OsMutex<S>,
    start: Start<S>,
    setups: Vec<Setup<S>>,
    edits: Vec<(String, Edit<S>)>,
    rules: Vec<Rule<S>>,
    invariants: Vec<Arc<Condition<S>>>,
    settled: Vec<Arc<Condition<S>>>,
    without: Vec<Perturbation>,
    settle_time: Duration,
    max_moves: u32,
    budget: Option<Budget>,
    replicas: usize,
    allows_polling: bool,
    threads: Option<usize>,
}

impl Simulation {
    /// Creates a simulation with no external state. `start` sets up the controller, as your `main`
    /// would. It is called again after each crash.
    pub fn new(start: impl Fn(&mut Process) + Send + Sync + 'static) -> Self {
        Self::with_outside((), start)
    }
}

impl<S: Clone + Send + 'static> Simulation<S> {
    /// Like [`new`](Simulation::new), but with external state. Each run starts from a clone of
    /// `outside`.
    pub fn with_outside(
        outside: S,
        start: impl Fn(&mut Process<S>) + Send + Sync + 'static,
    ) -> Self {
        Self {
            outside: OsMutex::new(outside),
            start: Box::new(start),
            setups: Vec::new(),
            edits: Vec::new(),
            rules: Vec::new(),
            invariants: Vec::new(),
            settled: Vec::new(),
            without: Perturbation::ONLY_FOR_OPERATORS.into(),
            settle_time: Duration::from_secs(300),
            max_moves: 5000,
            budget: None,
            replicas: 1,
            allows_polling: false,
            threads: None,
        }
    }

    /// Adds a function that fills the world before the controller first starts. A check calls it once, and
    /// starts each run from a copy of that world.
    pub fn setup(mut self, setup: impl Fn(&mut World<S>) + Send + Sync + 'static) -> Self {
        self.setups.push(Box::new(setup));
        self
    }

    /// Adds an edit to the workload, which is something that a user might do. Each run makes its
    /// edits in a different order, so an edit should do nothing when it does not apply.
    pub fn edit(
        mut self,
        name: impl Into<String>,
        edit: impl Fn(&mut World<S>, &mut Choices) + Send + Sync + 'static,
    ) -> Self {
        self.edits.push((name.into(), Box::new(edit)));
        self
    }

    /// Adds a rule that models something your real source does by itself, such as garbage
    /// collection. The rules run once after each edit and each write, in the order in which they
    /// were added.
    pub fn rule(mut self, rule: impl Fn(&mut World<S>) + Send + Sync + 'static) -> Self {
        self.rules.push(Arc::new(rule));
        self
    }

    /// Adds a condition that must hold after each edit and each write, once the rules have run.
    pub fn invariant(
        mut self,
        name: impl Into<String>,
        holds: impl Fn(&World<S>) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.invariants.push(Arc::new(Condition { name: name.into(), holds: Box::new(holds) }));
        self
    }

    /// Adds a condition that must hold once the faults have stopped: as soon as the program is quiet, and
    /// again at the end of its [time to settle](Self::settle_time).
    ///
    /// A program is quiet when it has changed nothing for 50 seconds, and no handler is running. A retry or a
    /// requeue of less than a minute may still make the condition true. If only a longer timer does, the run
    /// fails with [`Violation::MissedTrigger`].
    pub fn settled(
        mut self,
        name: impl Into<String>,
        holds: impl Fn(&World<S>) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.settled.push(Arc::new(Condition { name: name.into(), holds: Box::new(holds) }));
        self
    }

    /// Lets a requeue or another timer of a minute or more make a [`settled`](Self::settled) condition true.
    /// Call it for a program that polls on purpose, for example because no watch shows its cloud.
    pub fn allow_polling(mut self) -> Self {
        self.allows_polling = true;
        self
    }

    /// Sets how many runs may be under way at once. The default is one for each core, and the result is the
    /// same for any number. Set it to 1 if your functions share state that is not in the world.
    pub fn threads(mut self, threads: usize) -> Self {
        self.threads = Some(threads.max(1));
        self
    }

    /// Runs this many processes of the program at once, from 1 to 16. The default is one.
    pub fn replicas(mut self, replicas: usize) -> Self {
        self.replicas = replicas.clamp(1, 16);
        self
    }

    /// Switches a perturbation off. All are on by default.
    pub fn without(mut self, perturbation: Perturbation) -> Self {
        self.without.push(perturbation);
        self
    }

    /// Sets how much simulated time the controller gets after the last fault. If a key is still
    /// failing or running after that, the run fails with [`Violation::NeverSettles`]. The default
    /// is five minutes. With `Duration::MAX` the run goes on after those until the controller is idle and the
    /// settled conditions hold, but for no more than a day.
    ///
    /// If all is not well by then, each key that is backing off or not ready gets its next attempt.
    pub fn settle_time(mut self, time: Duration) -> Self {
        self.settle_time = time;
        self
    }

    /// Sets how many moves there may be while no time passes, before the simulation reports a loop. A move is
    /// one poll of the controller or one delivery of a message or event. A run of a handler takes about two
    /// moves, and each write five more. The default is 5,000, and each object in the cluster adds 32.
    pub fn max_moves(mut self, moves: u32) -> Self {
        self.max_moves = moves;
        self
    }

    /// Gives the process a budget of `requests` in any `period` of simulated time. A run that
    /// exceeds it fails with [`Violation::Flood`]. By default only an operator has a budget.
    /// Replicas share it, and it starts again with each edit and each crash.
    ///
    /// Each list, watch, direct [read](Client::read) and write counts, whether or not it succeeds.
    pub fn max_requests(mut self, requests: u32, period: Duration) -> Self {
        self.budget = Some(Budget::new(requests, period));
        self
    }

    /// Runs the simulation once for each seed, and returns what that covered.
    ///
    /// # Errors
    ///
    /// Returns the first failure, shrunk to the steps that are needed to cause it, or
    /// [`Violation::NothingRan`] if no handler was called in any run.
    pub fn check(&self, seeds: impl IntoIterator<Item = u64>) -> Result<Summary, Story> {
        let (mut seeds, mut runner) = (seeds.into_iter(), Runner::new(self));
        loop {
            let seeds = Vec::from_iter(seeds.by_ref().take(BATCH));
            let plans =
                Vec::from_iter(seeds.iter().map(|&seed| Plan::from_seed(seed, &self.without)));
            if let Err((position, mut story)) = runner.execute_all(&plans, None) {
                story.seed = seeds.get(position).copied();
                return Err(story);
            } else if seeds.len() < BATCH {
                return runner.finish();
            }
        }
    }

    /// Runs the simulation once, and takes its choices from `bytes`. Any bytes are valid, so this
    /// can be the whole body of a fuzz target:
    /// `fuzz_target!(|bytes: &[u8]| simulation().check_bytes(bytes).unwrap())`.
    ///
    /// # Errors
    ///
    /// Returns the failure, shrunk to the steps that are needed to cause it.
    pub fn check_bytes(&self, bytes: &[u8]) -> Result<(), Story> {
        let plan = Plan::from_bytes(bytes, &self.without);
        Runner::new(self).execute_all(&[plan], None).map(drop).map_err(|(_, story)| story)
    }

    /// Runs the steps in a story's [replay line](Story::replay_line). The line holds the steps
    /// themselves and not a seed, so it remains a valid test after you fix the handler. Its meaning
    /// changes if you add edits or stores, or change their order.
    ///
    /// # Errors
    ///
    /// Returns the failure, or [`Violation::InvalidReplay`] if `line` cannot be parsed.
    pub fn replay(&self, line: &str) -> Result<(), Story> {
        let invalid = |word: &str| {
            Story::new(
                Violation::InvalidReplay(word.to_owned()),
                line.to_owned(),
                Journal::default(),
            )
        };
        let plan = Plan::parse(line).map_err(invalid)?;
        let Outcome { violation, journal, .. } = self.record(&plan);
        violation.map_or(Ok(()), |violation| Err(Story::new(violation, plan.to_string(), journal)))
    }

    fn set_up(&self, mut journal: Journal) -> World<S> {
        journal.interlude("At the start:");
        let mut world = World::new(self.outside.lock().clone(), journal);
        self.setups.iter().for_each(|setup| setup(&mut world));
        world
    }

    /// Executes a plan from its set-up on, with a journal.
    fn record(&self, plan: &Plan) -> Outcome {
        Run::execute(self, plan, self.set_up(Journal::recording()))
    }
}

impl<S> fmt::Debug for Simulation<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Simulation").field("without", &self.without).finish_non_exhaustive()
    }
}
