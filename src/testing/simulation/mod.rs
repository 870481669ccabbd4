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
pub(crate) mod hooks;
#[cfg(feature = "kube-testing")]
mod kubernetes;
#[cfg(feature = "kube-testing")]
mod link;
mod object;
#[cfg(feature = "kube-testing")]
mod operator;
mod plan;
mod process;
mod run;
mod server;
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
use run::Run;
use server::{Condition, Rule};
use story::Journal;
pub use story::{Story, Violation};
pub use world::{World, WorldError};

type Start<S> = Box<dyn Fn(&mut Process<S>)>;
type Setup<S> = Box<dyn Fn(&mut World<S>)>;
type Edit<S> = Box<dyn Fn(&mut World<S>, &mut Choices)>;

/// A test of a controller: its set-up, a workload, and the conditions that must hold. The [module's
/// documentation](self) has an example.
///
/// `S` is the type of your external state, such as a database table. Like the world's objects, it
/// survives a crash of the controller.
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
    budget: Option<Budget>,
    replicas: usize,
    is_operator: bool,
}

impl Simulation {
    /// Creates a simulation with no external state. `start` sets up the controller, as your `main`
    /// would. It is called again after each crash.
    pub fn new(start: impl Fn(&mut Process) + 'static) -> Self {
        Self::with_outside((), start)
    }
}

impl<S: Clone + Send + 'static> Simulation<S> {
    /// Like [`new`](Simulation::new), but with external state. Each run starts from a clone of
    /// `outside`.
    pub fn with_outside(outside: S, start: impl Fn(&mut Process<S>) + 'static) -> Self {
        Self {
            outside,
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
            is_operator: false,
        }
    }

    /// Adds a function that fills the world before the controller first starts.
    pub fn setup(mut self, setup: impl Fn(&mut World<S>) + 'static) -> Self {
        self.setups.push(Box::new(setup));
        self
    }

    /// Adds an edit to the workload, which is something that a user might do. Each run makes its
    /// edits in a different order, so an edit should do nothing when it does not apply.
    pub fn edit(
        mut self,
        name: impl Into<String>,
        edit: impl Fn(&mut World<S>, &mut Choices) + 'static,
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

    /// Adds a condition that must hold at the end of a run, when the faults have stopped and the
    /// controller has had [time to settle](Self::settle_time).
    pub fn settled(
        mut self,
        name: impl Into<String>,
        holds: impl Fn(&World<S>) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.settled.push(Arc::new(Condition { name: name.into(), holds: Box::new(holds) }));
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
    /// is five minutes. With `Duration::MAX` the run ends once the controller is idle and the settled
    /// conditions hold, and at the latest after a day. An operator's run always ends then.
    ///
    /// If the faults leave a key backing off for longer, that key gets its next attempt, and this
    /// time once more.
    pub fn settle_time(mut self, time: Duration) -> Self {
        self.settle_time = time;
        self
    }

    /// Sets how many moves may follow one step, or happen while settling, before the simulation
    /// reports a loop. A move is one poll of the controller or one delivery of a message or event.
    /// A run of a handler takes about two moves, and each write five more. The default is 5,000.
    /// Raise it for a large world, or for keys that are often requeued.
    pub fn max_moves(mut self, moves: u32) -> Self {
        self.max_moves = moves;
        self
    }

    /// Gives the process a budget of `requests` in any `period` of simulated time. A run that
    /// exceeds it fails with [`Violation::Flood`]. By default only an operator has a budget.
    /// Replicas share it, and it starts again whenever one of them crashes.
    ///
    /// Each list, watch, direct [read](Client::read) and write counts, whether or not it succeeds.
    pub fn max_requests(mut self, requests: u32, period: Duration) -> Self {
        self.budget = Some(Budget::new(requests, period));
        self
    }

    /// Runs the simulation once for each seed.
    ///
    /// # Errors
    ///
    /// Returns the first failure, shrunk to the steps that are needed to cause it.
    pub fn check(&self, seeds: impl IntoIterator<Item = u64>) -> Result<(), Story> {
        seeds
            .into_iter()
            .try_for_each(|seed| self.check_plan(Plan::from_seed(seed, &self.without), Some(seed)))
    }

    /// Runs the simulation once, and takes its choices from `bytes`. Any bytes are valid, so this
    /// can be the whole body of a fuzz target:
    /// `fuzz_target!(|bytes: &[u8]| simulation().check_bytes(bytes).unwrap())`.
    ///
    /// # Errors
    ///
    /// Returns the failure, shrunk to the steps that are needed to cause it.
    pub fn check_bytes(&self, bytes: &[u8]) -> Result<(), Story> {
        self.check_plan(Plan::from_bytes(bytes, &self.without), None)
    }

    /// Runs the steps in a story's [replay line](Story::replay_line). The line holds the steps
    /// themselves and not a seed, so it remains a valid test after you fix the handler. Its meaning
    /// changes if you add edits or stores, or change their order.
    ///
    /// # Errors
    ///
    /// Returns the failure, or [`Violation::InvalidReplay`] if `line` cannot be parsed.
    pub fn replay(&self, line: &str) -> Result<(), Story> {
        match Plan::parse(line) {
            Ok(plan) => self.tell(&plan).map_or(Ok(()), Err),
            Err(word) => Err(Story::new(
                Violation::InvalidReplay(word.to_owned()),
                None,
                line.to_owned(),
                Journal::default(),
            )),
        }
    }

    fn check_plan(&self, plan: Plan, seed: Option<u64>) -> Result<(), Story> {
        let violation = Run::execute(self, &plan, Journal::default()).violation;
        violation.map_or(Ok(()), |violation| Err(self.report(plan, violation, seed)))
    }

    /// Shrinks a plan that has failed, and tells its story.
    fn report(&self, plan: Plan, violation: Violation, seed: Option<u64>) -> Story {
        let fails_alike = |other: &Option<Violation>| {
            other.as_ref().is_some_and(|other| other.is_like(&violation))
        };
        let plan = plan
            .shrink(|plan| fails_alike(&Run::execute(self, plan, Journal::default()).violation));
        let runs = [(); 3].map(|()| Run::execute(self, &plan, Journal::recording()));
        let is_repeatable = runs.iter().all(|run| {
            fails_alike(&run.violation) && runs.iter().all(|other| other.journal == run.journal)
        });
        let failed = runs.into_iter().find(|run| fails_alike(&run.violation));
        let (told, journal) = failed.map(|run| (run.violation, run.journal)).unwrap_or_default();
        let mut story = Story::new(told.unwrap_or(violation), seed, plan.to_string(), journal);
        story.is_repeatable = is_repeatable;
        story
    }

    fn tell(&self, plan: &Plan) -> Option<Story> {
        let outcome = Run::execute(self, plan, Journal::recording());
        Some(Story::new(outcome.violation?, None, plan.to_string(), outcome.journal))
    }
}

impl<S> fmt::Debug for Simulation<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Simulation").field("without", &self.without).finish_non_exhaustive()
    }
}
