//! Runs every schedule that has few perturbations.
//!
//! A schedule's children each add one perturbation after its last. What can be disturbed at each
//! point is known from the schedule's own run, so each child is different, and none is missed.

use std::fmt;
use std::time::{Duration, Instant};

use super::plan::{Choices, Operation, Plan, Step};
use super::run::{Census, Run};
use super::server::WriteFault;
use super::steps::{WAITS, writes_in_reach};
use super::story::Journal;
use super::{Simulation, Story};

/// What [`Simulation::explore`] covered without finding a failure. It displays as one sentence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[must_use = "the time may have run out before the bound was reached"]
pub struct Coverage {
    /// How many schedules were run.
    pub schedules: u64,
    /// Every schedule with at most this many perturbations was run.
    pub perturbations: u32,
    /// Whether that is the bound that was asked for. If not, the time ran out.
    pub is_complete: bool,
}

impl fmt::Display for Coverage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { schedules, perturbations, is_complete } = self;
        write!(
            f,
            "{schedules} schedules passed, including all with up to {perturbations} perturbations"
        )?;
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
}

impl<S: Clone + Send + 'static> Simulation<S> {
    /// Runs every schedule that has at most `perturbations`, those with the fewest first, or as many
    /// as fit in `real_time`.
    ///
    /// A schedule starts the program, and then makes each [edit](Self::edit) once, in the order in
    /// which they were added and with one fixed series of choices. A perturbation can come before or
    /// after any of those steps. It can be any that is switched on, at any store, replica or object, or
    /// a wait of ten seconds. A fault can hit any of the first 64 writes of a step, or the first 4 if
    /// this is not an operator. The random order of `Interleaving` is left to [`check`](Self::check).
    ///
    /// # Errors
    ///
    /// Returns the first failure, which has as few perturbations as any.
    pub fn explore(&self, perturbations: u32, real_time: Duration) -> Result<Coverage, Story> {
        let (start, mut schedules) = (Instant::now(), 0);
        let mut run = |plan: Plan, open_from: usize| {
            schedules += 1;
            let outcome = Run::execute(self, &plan, Journal::default());
            match outcome.violation {
                Some(violation) => Err(self.report(plan, violation, None).found_after(schedules)),
                None => Ok((Schedule { plan, open_from, censuses: outcome.censuses }, schedules)),
            }
        };
        let (first, mut count) = run(self.workload(), 0)?;
        let mut parents = vec![first];
        for done in 0..perturbations {
            let mut children = Vec::new();
            for parent in &parents {
                for (position, step) in self.perturbations(parent) {
                    if start.elapsed() >= real_time {
                        return Ok(Coverage {
                            schedules: count,
                            perturbations: done,
                            is_complete: false,
                        });
                    }
                    let mut plan = parent.plan.clone();
                    plan.0.insert(position, step);
                    let child;
                    (child, count) = run(plan, position + 1)?;
                    children.extend((done + 1 < perturbations).then_some(child));
                }
            }
            if children.is_empty() {
                break;
            }
            parents = children;
        }
        Ok(Coverage { schedules: count, perturbations, is_complete: true })
    }

    fn workload(&self) -> Plan {
        let picks =
            |edit: usize, choice: u16| Choices::new(choice).pick(0..self.edits.len()) == Some(edit);
        let choices = (0..self.edits.len())
            .filter_map(|edit| (0..=u16::MAX).find(|&choice| picks(edit, choice)));
        let edits = choices.map(|choice| Step { operation: Operation::Edit, choice });
        Plan([Step::MOMENT].into_iter().chain(edits).collect())
    }

    /// Returns each step that can be added to `schedule`, with its position.
    fn perturbations(
        &self,
        Schedule { plan, open_from, censuses }: &Schedule,
    ) -> Vec<(usize, Step)> {
        let mut steps = Vec::new();
        for (position, pair) in censuses.windows(2).enumerate().skip(*open_from) {
            let [census, after] = pair else { continue };
            let earlier = || plan.0.iter().take(position).map(|step| step.operation);
            let count =
                |wanted: Operation| earlier().filter(|&operation| operation == wanted).count();
            let delays =
                [WriteFault::RequestDelayed, WriteFault::AnswerDelayed, WriteFault::LandsLate];
            let writes =
                (after.writes - census.writes).min(writes_in_reach(self.is_operator).into());
            for operation in Plan::operations(&self.without) {
                let choices = match operation {
                    Operation::Edit | Operation::Shuffle => 0..0,
                    Operation::Wait => WAITS.len() - 2..WAITS.len() - 1,
                    Operation::Fault(_) => 0..writes as usize,
                    Operation::Lag | Operation::DropWatch | Operation::ExpireWatch => {
                        0..census.stores
                    }
                    Operation::DeliverOne | Operation::CatchUp => 0..count(Operation::Lag),
                    Operation::Recreate => 0..census.recreatable,
                    Operation::ReleaseMessages => {
                        0..usize::from(
                            delays.iter().any(|&fault| count(Operation::Fault(fault)) > 0),
                        )
                    }
                    Operation::Resume => {
                        0..usize::from(
                            count(Operation::Pause) + count(Operation::PauseAndCancel) > 0,
                        )
                    }
                    Operation::End(trouble) => 0..usize::from(count(Operation::Begin(trouble)) > 0),
                    Operation::Pause | Operation::PauseAndCancel => 0..usize::from(position > 0),
                    Operation::Crash | Operation::Terminate | Operation::Begin(_) => {
                        0..self.replicas * usize::from(position > 0)
                    }
                };
                steps.extend(
                    choices.map(|choice| (position, Step { operation, choice: choice as u16 })),
                );
            }
        }
        steps
    }
}
