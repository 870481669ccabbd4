//! Runs every schedule that has few perturbations.
//!
//! A schedule's children each add one perturbation after its last. What can be disturbed at each
//! point is known from the schedule's own run, so each child is different, and none is missed.

use std::fmt;
use std::time::{Duration, Instant};

use super::plan::{Choices, Operation, Plan, Step};
use super::run::{Census, Outcome};
use super::runner::{BATCH, Runner};
use super::server::{Injected, Sent};
use super::settling::SILENCE;
use super::steps::WAITS;
use super::{Simulation, Story, Summary};

/// What [`Simulation::explore`] covered without finding a failure. It displays as one sentence.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[must_use = "the time may have run out before the bound was reached"]
pub struct Coverage {
    /// Every schedule with at most this many perturbations was run.
    pub perturbations: u32,
    /// Whether that is the bound that was asked for. If not, the time ran out.
    pub is_complete: bool,
    /// What was run in all.
    pub summary: Summary,
}

impl fmt::Display for Coverage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { summary, perturbations, is_complete } = self;
        write!(f, "{summary}, including all schedules with up to {perturbations} perturbations")?;
        if *is_complete {
            Ok(())
        } else {
            write!(f, ", and the time ran out among those with {}", perturbations + 1)
        }
    }
}

struct Schedule {
    plan: Plan,
    /// The first position at which a perturbation may be added.
    open_from: usize,
    censuses: Vec<Census>,
    writes: Vec<Sent>,
}

impl<S: Clone + Send + 'static> Simulation<S> {
    /// Runs every schedule that has at most `perturbations`, those with the fewest first, or as many
    /// as fit in `real_time`.
    ///
    /// A schedule starts the program, and then makes each [edit](Self::edit) once, in the order in
    /// which they were added and with one fixed series of choices. After each of those steps it waits for as
    /// long as the program takes to react. A perturbation can come before or after any step. It can be any that
    /// is switched on, at any store, replica or object, or ten more seconds, or a wait that is left out. A fault
    /// can hit each request up to the end of the time for settling, except those for Leases. The random order
    /// of `Interleaving` is left to [`check`](Self::check).
    ///
    /// # Errors
    ///
    /// Returns the first failure, which has as few perturbations as any, or [`NothingRan`](super::Violation::NothingRan).
    pub fn explore(&self, perturbations: u32, real_time: Duration) -> Result<Coverage, Story> {
        let (deadline, mut runner) = (Instant::now().checked_add(real_time), Runner::new(self));
        let first = self.workload(&runner).map_err(|story| story.found_after(1))?;
        let run = |runner: &mut Runner<'_, S>, batch: Vec<(Plan, usize)>, deadline| {
            let (plans, positions): (Vec<_>, Vec<_>) = batch.into_iter().unzip();
            let outcomes = runner.execute_all(&plans, deadline);
            let outcomes =
                outcomes.map_err(|(_, story)| story.found_after(runner.summary.schedules))?;
            let schedule = |((plan, open_from), Outcome { censuses, writes, .. })| Schedule {
                plan,
                open_from,
                censuses,
                writes,
            };
            Ok::<_, Story>(Vec::from_iter(
                plans.into_iter().zip(positions).zip(outcomes).map(schedule),
            ))
        };
        let mut parents = run(&mut runner, vec![(first, 0)], None)?;
        for done in 0..perturbations {
            let mut plans =
                std::mem::take(&mut parents).into_iter().flat_map(|parent| self.children(&parent));
            while let batch = Vec::from_iter(plans.by_ref().take(BATCH))
                && let count @ 1.. = batch.len()
            {
                let children = run(&mut runner, batch, deadline)?;
                if children.len() < count {
                    return Ok(Coverage {
                        perturbations: done,
                        is_complete: false,
                        summary: runner.finish()?,
                    });
                }
                parents.extend(children.into_iter().filter(|_| done + 1 < perturbations));
            }
            if parents.is_empty() {
                break;
            }
        }
        Ok(Coverage { perturbations, is_complete: true, summary: runner.finish()? })
    }

    /// Returns the schedule without perturbations. A trial with long waits shows which waits it needs.
    fn workload(&self, runner: &Runner<'_, S>) -> Result<Plan, Story> {
        let picks =
            |edit: usize, choice: u32| Choices::new(choice).pick(0..self.edits.len()) == Some(edit);
        let choices =
            (0..self.edits.len()).filter_map(|edit| (0..).find(|&choice| picks(edit, choice)));
        let edits = choices.map(|choice| Step { operation: Operation::Edit, choice });
        let wait = |span: Duration| Step {
            operation: Operation::Rest,
            choice: span.as_secs_f32().ceil() as u32,
        };
        let trial = Plan(
            [Step::MOMENT]
                .into_iter()
                .chain(edits)
                .flat_map(|step| [step, wait(SILENCE)])
                .collect(),
        );
        let Outcome { violation, censuses, .. } = runner.execute(&trial);
        if let Some(violation) = violation {
            return Err(runner.report(trial, violation));
        }
        let needed = |(step, pair): (Step, &[Census])| match (step.operation, pair) {
            (Operation::Rest, [before, after]) => {
                Some(wait(after.active_at - before.now)).filter(|it| it.choice > 0)
            }
            _ => Some(step),
        };
        Ok(Plan(trial.0.into_iter().zip(censuses.windows(2)).filter_map(needed).collect()))
    }

    /// Returns each plan that has one more perturbation, and where the one after that may come.
    fn children(
        &self,
        Schedule { plan, open_from, censuses, writes }: &Schedule,
    ) -> Vec<(Plan, usize)> {
        let mut children = Vec::new();
        for (position, pair) in censuses.windows(2).enumerate().skip(*open_from) {
            let [census, after] = pair else { continue };
            let has = |wanted: Operation| {
                plan.0.iter().take(position).filter(|step| step.operation == wanted).count()
            };
            let writes = writes.get(census.writes..after.writes).unwrap_or_default();
            for operation in Plan::operations(&self.without) {
                let count = match operation {
                    Operation::Edit | Operation::Shuffle | Operation::Rest => 0,
                    Operation::Wait => WAITS.len(),
                    Operation::Fault(Injected::ReadFails) => after.reads - census.reads,
                    Operation::Fault(_) => writes.len(),
                    Operation::Lag | Operation::DropWatch | Operation::ExpireWatch => census.stores,
                    Operation::DeliverOne | Operation::CatchUp => has(Operation::Lag),
                    Operation::Recreate => census.recreatable,
                    Operation::ReleaseMessages => {
                        let delays = [
                            Injected::RequestDelayed,
                            Injected::AnswerDelayed,
                            Injected::LandsLate,
                        ];
                        delays.iter().any(|&fault| has(Operation::Fault(fault)) > 0).into()
                    }
                    Operation::Resume => {
                        (has(Operation::Pause) + has(Operation::PauseAndCancel)).min(1)
                    }
                    Operation::End(trouble) => has(Operation::Begin(trouble)).min(1),
                    Operation::Pause | Operation::PauseAndCancel => position.min(1),
                    Operation::Crash | Operation::Terminate | Operation::Begin(_) => {
                        self.replicas * position.min(1)
                    }
                };
                // If a write changes nothing, it is all one whether it has arrived.
                let is_distinct = |&choice: &usize| match (operation, writes.get(choice)) {
                    (Operation::Wait, _) => WAITS.get(choice) == Some(&10),
                    (
                        Operation::Fault(Injected::AnswerLost | Injected::CrashAfter),
                        Some(write),
                    ) => write.has_effect,
                    (Operation::Fault(Injected::CrashBefore), Some(write)) => {
                        choice == 0 || !write.follows_at_once
                    }
                    _ => true,
                };
                for choice in (0..count).filter(is_distinct) {
                    let mut child = plan.clone();
                    child.0.insert(position, Step { operation, choice: choice as u32 });
                    children.push((child, position + 1));
                }
            }
            if plan.0.get(position).is_some_and(|step| step.operation == Operation::Rest) {
                let mut child = plan.clone();
                child.0.remove(position);
                children.push((child, position));
            }
        }
        children
    }
}
