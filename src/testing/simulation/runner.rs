//! Executes many plans of one simulation on all cores, and adds up what they covered.

use std::fmt;
use std::num::NonZero;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use super::Simulation;
use super::plan::Plan;
use super::run::{Outcome, Run};
use super::story::{Journal, Story, Violation};
use super::world::World;
use crate::util::sync::OsMutex;

/// How many plans are handed out at a time.
pub(super) const BATCH: usize = 2048;
/// As much as a program's main thread has.
const STACK_BYTES: usize = 8 << 20;

/// What a check that has passed has tried. It displays as one sentence.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// How many schedules were run. Each seed gives one.
    pub schedules: u64,
    /// How often a handler of this crate's controllers was called in them.
    pub runs: u64,
    /// How many writes the program sent, besides those for Leases.
    pub writes: u64,
    /// How many faults it met.
    pub faults: u64,
    /// The permissions that an operator's requests needed. Hold them against its Role with
    /// [`missing_from`](crate::testing::Permissions::missing_from).
    #[cfg(feature = "kube-testing")]
    pub permissions: crate::testing::Permissions,
}

impl Summary {
    fn add(&mut self, other: Self) {
        self.schedules += other.schedules;
        self.runs += other.runs;
        self.writes += other.writes;
        self.faults += other.faults;
        #[cfg(feature = "kube-testing")]
        self.permissions.0.extend(other.permissions.0);
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { schedules, runs, writes, faults, .. } = self;
        write!(
            f,
            "{schedules} schedules passed, with {runs} runs of handlers, {writes} writes and {faults} faults"
        )
    }
}

pub(super) struct Runner<'a, S> {
    simulation: &'a Simulation<S>,
    /// The world after the set-up. Each run starts from a copy.
    world: OsMutex<World<S>>,
    pub(super) summary: Summary,
    has_controllers: bool,
    /// The first plan that was run.
    first: Option<Plan>,
}

impl<'a, S: Clone + Send + 'static> Runner<'a, S> {
    pub(super) fn new(simulation: &'a Simulation<S>) -> Self {
        let world = OsMutex::new(simulation.set_up(Journal::default()));
        Self { simulation, world, summary: Summary::default(), has_controllers: false, first: None }
    }

    pub(super) fn execute(&self, plan: &Plan) -> Outcome {
        let world = self.world.lock().fork();
        Run::execute(self.simulation, plan, world)
    }

    /// Returns the outcomes of `plans` in order, as far as there was time to begin them. The error has the
    /// position of the first plan that failed, whatever the number of threads.
    pub(super) fn execute_all(
        &mut self,
        plans: &[Plan],
        deadline: Option<Instant>,
    ) -> Result<Vec<Outcome>, (usize, Story)> {
        let (next, has_failed) = (AtomicUsize::new(0), AtomicBool::new(false));
        let work = || {
            let mut done = Vec::new();
            while !has_failed.load(Relaxed)
                && deadline.is_none_or(|deadline| Instant::now() < deadline)
            {
                let position = next.fetch_add(1, Relaxed);
                let Some(outcome) = plans.get(position).map(|plan| self.execute(plan)) else {
                    break;
                };
                has_failed.fetch_or(outcome.violation.is_some(), Relaxed);
                done.push((position, outcome));
            }
            done
        };
        let cores = || std::thread::available_parallelism().map_or(1, NonZero::get);
        let threads = self.simulation.threads.unwrap_or_else(cores).min(plans.len());
        let mut done = std::thread::scope(|scope| {
            let spawn = |_| {
                std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work).ok()
            };
            let (others, mut done) = (Vec::from_iter((1..threads).filter_map(spawn)), work());
            for thread in others {
                done.extend(thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
            }
            done
        });
        done.sort_by_key(|(position, _)| *position);
        self.first = self.first.take().or_else(|| plans.first().cloned());
        let mut outcomes = Vec::new();
        for ((position, mut outcome), plan) in done.into_iter().zip(plans) {
            self.summary.add(std::mem::take(&mut outcome.summary));
            self.has_controllers |= outcome.has_controllers;
            if let Some(violation) = outcome.violation.take() {
                return Err((position, self.report(plan.clone(), violation)));
            }
            outcomes.push(outcome);
        }
        Ok(outcomes)
    }

    /// Shrinks a plan that has failed, and tells its story.
    pub(super) fn report(&self, plan: Plan, violation: Violation) -> Story {
        let fails_alike = |other: &Outcome| {
            other.violation.as_ref().is_some_and(|other| other.is_like(&violation))
        };
        let plan = plan.shrink(|plan| fails_alike(&self.execute(plan)));
        let runs = [(); 3].map(|()| self.simulation.record(&plan));
        let is_repeatable = runs
            .iter()
            .all(|run| fails_alike(run) && runs.iter().all(|other| other.journal == run.journal));
        let failed = runs.into_iter().find(fails_alike);
        let (told, journal) = failed.map(|run| (run.violation, run.journal)).unwrap_or_default();
        let mut story = Story::new(told.unwrap_or(violation), plan.to_string(), journal);
        story.is_repeatable = is_repeatable;
        story
    }

    /// A program without a controller of this crate has no handler that can be seen, so it has to write.
    pub(super) fn finish(self) -> Result<Summary, Story> {
        if self.summary.runs > 0 || (!self.has_controllers && self.summary.writes > 0) {
            return Ok(self.summary);
        }
        let Some(plan) = self.first else {
            let violation = Violation::NothingRan("there was no seed to run".to_owned());
            return Err(Story::new(violation, String::new(), Journal::default()));
        };
        let plan = Plan(plan.0.into_iter().filter(|step| step.operation.is_workload()).collect());
        let Outcome { why_idle, journal, .. } = self.simulation.record(&plan);
        Err(Story::new(Violation::NothingRan(why_idle), plan.to_string(), journal))
    }
}
