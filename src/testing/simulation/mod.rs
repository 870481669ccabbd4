//! Finds your controller's bugs in `cargo test`, with lagging stores, failed writes and crashes.
//!
//! A [`Simulation`] runs your real [`Controller`](crate::controller::Controller) and handler, on the
//! real stores and list/watch state machine, against a [`World`] in memory. It uses one thread and
//! a manual clock, and takes every choice from a seed or from a fuzzer's bytes. A failure comes back
//! as a [`Story`] of a few steps, with a line that replays it.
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
//! // It forgets a host that is deleted while it is down. `Controller::known_keys` is the cure.
//! let story = simulation.check(0..1000).unwrap_err();
//! assert!(story.to_string().contains("crash"), "{story}");
//! assert!(simulation.replay(story.replay_line()).is_err());
//! ```

mod client;
mod feed;
mod object;
mod plan;
mod process;
mod run;
mod server;
mod story;
mod world;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

pub use client::{Client, Request};
pub use object::{Object, Stamp};
use plan::Plan;
pub use plan::{Choices, Perturbation};
pub use process::Process;
use run::Run;
use server::{Condition, Rule};
use story::Journal;
pub use story::{Story, Violation};
pub use world::{World, WorldError};

type Start<S> = Box<dyn Fn(&mut Process<S>)>;
type Setup<S> = Box<dyn Fn(&mut World<S>)>;
type Edit<S> = Box<dyn Fn(&mut World<S>, &mut Choices)>;

/// A controller, a workload, and what must be true. See the [module](self) for an example.
///
/// `S` is your outside state, which survives a crash as the world's objects do.
#[must_use = "a simulation does nothing until it is checked"]
pub struct Simulation<S = ()> {
    outside: S,
    start: Start<S>,
    setups: Vec<Setup<S>>,
    edits: Vec<(String, Edit<S>)>,
    rules: Vec<Rule<S>>,
    invariants: Vec<Arc<Condition<S>>>,
    settled: Vec<Arc<Condition<S>>>,
    without: Vec<Perturbation>,
    settle_time: Duration,
    max_moves: u32,
}

impl Simulation {
    /// A simulation with no outside state. `start` sets up the controller, as your `main` would. It
    /// is called again after each crash.
    pub fn new(start: impl Fn(&mut Process) + 'static) -> Self {
        Self::with_outside((), start)
    }
}

impl<S: Clone + Send + 'static> Simulation<S> {
    /// [`new`](Simulation::new) with outside state. Each run starts from a copy of `outside`.
    pub fn with_outside(outside: S, start: impl Fn(&mut Process<S>) + 'static) -> Self {
        Self {
            outside,
            start: Box::new(start),
            setups: Vec::new(),
            edits: Vec::new(),
            rules: Vec::new(),
            invariants: Vec::new(),
            settled: Vec::new(),
            without: Vec::new(),
            settle_time: Duration::from_secs(300),
            max_moves: 5000,
        }
    }

    /// Fills the world before the controller first starts.
    pub fn setup(mut self, setup: impl Fn(&mut World<S>) + 'static) -> Self {
        self.setups.push(Box::new(setup));
        self
    }

    /// Adds to the workload something that a user might do. Each run makes its edits in an order of
    /// its own, so an edit should do nothing where it does not apply.
    pub fn edit(
        mut self,
        name: impl Into<String>,
        edit: impl Fn(&mut World<S>, &mut Choices) + 'static,
    ) -> Self {
        self.edits.push((name.into(), Box::new(edit)));
        self
    }

    /// Something that your real source does by itself, such as collecting garbage. The rules run
    /// once after each edit and each write, in the order in which they were added.
    pub fn rule(mut self, rule: impl Fn(&mut World<S>) + Send + Sync + 'static) -> Self {
        self.rules.push(Arc::new(rule));
        self
    }

    /// A condition that must hold after each edit and each write, once the rules have run.
    pub fn invariant(
        mut self,
        name: impl Into<String>,
        holds: impl Fn(&World<S>) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.invariants.push(Arc::new(Condition { name: name.into(), holds: Box::new(holds) }));
        self
    }

    /// A condition that must hold at the end of a run, when the faults are over and the controller
    /// has had [time to settle](Self::settle_time).
    pub fn settled(
        mut self,
        name: impl Into<String>,
        holds: impl Fn(&World<S>) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.settled.push(Arc::new(Condition { name: name.into(), holds: Box::new(holds) }));
        self
    }

    /// Switches a perturbation off. All are on by default.
    pub fn without(mut self, perturbation: Perturbation) -> Self {
        self.without.push(perturbation);
        self
    }

    /// How much simulated time the controller gets after the last fault. A key that is still failing
    /// or running by then means that it never settles. The default is five minutes.
    pub fn settle_time(mut self, time: Duration) -> Self {
        self.settle_time = time;
        self
    }

    /// How much may happen after one step, or while settling, before the controller is taken to be
    /// in a loop. A run of a handler is about two moves, and each write five more. The default is
    /// 5,000; raise it for a large world, or for keys that are often requeued.
    pub fn max_moves(mut self, moves: u32) -> Self {
        self.max_moves = moves;
        self
    }

    /// Makes one run for each seed.
    ///
    /// # Errors
    ///
    /// The first failure, shrunk.
    pub fn check(&self, seeds: impl IntoIterator<Item = u64>) -> Result<(), Story> {
        seeds
            .into_iter()
            .try_for_each(|seed| self.check_plan(Plan::from_seed(seed, &self.without), Some(seed)))
    }

    /// Makes one run with its choices taken from `bytes`, which can be any. It is the whole body of
    /// a fuzz target: `fuzz_target!(|bytes: &[u8]| simulation().check_bytes(bytes).unwrap())`.
    ///
    /// # Errors
    ///
    /// The failure, shrunk.
    pub fn check_bytes(&self, bytes: &[u8]) -> Result<(), Story> {
        self.check_plan(Plan::from_bytes(bytes, &self.without), None)
    }

    /// Makes the run that a [story's line](Story::replay_line) describes. The line holds the steps
    /// themselves, so it stays a good test after you have mended the handler. It means something
    /// else once you add edits or stores, or change their order.
    ///
    /// # Errors
    ///
    /// The failure, or [`Violation::InvalidReplay`] if `line` cannot be read.
    pub fn replay(&self, line: &str) -> Result<(), Story> {
        match Plan::parse(line) {
            Ok(plan) => self.tell(&plan, None).map_or(Ok(()), Err),
            Err(word) => Err(Story::new(
                Violation::InvalidReplay(word.to_owned()),
                None,
                line.to_owned(),
                Journal::default(),
            )),
        }
    }

    fn check_plan(&self, plan: Plan, seed: Option<u64>) -> Result<(), Story> {
        let run = |plan: &Plan| {
            Run::execute(self, plan, Journal::default()).map(|(violation, _)| violation)
        };
        let Some(violation) = run(&plan) else { return Ok(()) };
        let plan = plan.shrink(|plan| run(plan).is_some_and(|other| other.is_like(&violation)));
        // A handler that is not deterministic may pass this time. The failure still stands.
        Err(self
            .tell(&plan, seed)
            .unwrap_or_else(|| Story::new(violation, seed, plan.to_string(), Journal::default())))
    }

    fn tell(&self, plan: &Plan, seed: Option<u64>) -> Option<Story> {
        let (violation, journal) = Run::execute(self, plan, Journal::recording())?;
        Some(Story::new(violation, seed, plan.to_string(), journal))
    }
}

impl<S> fmt::Debug for Simulation<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Simulation").field("without", &self.without).finish_non_exhaustive()
    }
}
