//! Runs a case on a work queue, and compares all that can be seen after each operation.

use std::time::Duration;

use arbitrary::Arbitrary;
use deltafifo::testing::ManualClock;
use deltafifo::{Lease, Parked, Priority, TryError, WorkQueue};

use super::input::{Below, Options, Outcome};
use super::{Verdict, same};
use crate::reference::{Key, Millis, Reached, work};

type SmallKey = Below<5>;

#[derive(Arbitrary, Clone, Copy, Debug)]
pub enum Op {
    Add(SmallKey),
    AddAfter(SmallKey, Below<8>),
    AddWith(SmallKey, Option<Below<8>>, Below<3>),
    /// With a delay of `Duration::MAX`.
    AddForNever(SmallKey),
    Cancel(SmallKey),
    Lease,
    /// Ends a lease, named by its position modulo how many there are.
    End(Below<12>, Outcome),
    /// Leases and ends that lease.
    Work(Outcome),
    RetryParked(SmallKey),
    TakeParked,
    Close,
    /// Nothing is looked at after this, so the next operation must notice the time by itself.
    Advance(Below<6>),
}

/// Runs `ops`, then closes the queue and drains it.
pub fn run(options: Options, ops: &[Op]) -> Verdict<Reached> {
    let clock = ManualClock::new();
    let queue = WorkQueue::with_options(options.library().clock(&clock));
    let mut run =
        Run { clock, queue, model: work::WorkQueue::new(options.policy()), leases: vec![] };
    for (number, &op) in ops.iter().enumerate() {
        run.step(op).map_err(|why| format!("at operation {number}, {op:?}:\n{why}"))?;
    }
    run.finish().map_err(|why| format!("while draining at the end:\n{why}"))
}

struct Run {
    clock: ManualClock,
    queue: WorkQueue<Key>,
    model: work::WorkQueue,
    leases: Vec<Lease<Key>>,
}

fn parked(parked: Vec<Parked<Key>>) -> Vec<(Key, u32, String)> {
    parked.into_iter().map(|it| (it.work, it.attempts, it.error)).collect()
}

impl Run {
    fn step(&mut self, op: Op) -> Verdict {
        let (queue, model, span) = (&self.queue, &mut self.model, Duration::from_millis);
        match op {
            Op::Add(key) => {
                same("add", queue.add(key.key()), model.add(key.key(), 0, Priority::Normal))?;
            }
            Op::AddAfter(key, delay) => {
                let expected = model.add(key.key(), delay.millis(), Priority::Normal);
                same("add_after", queue.add_after(key.key(), span(delay.millis())), expected)?;
            }
            Op::AddWith(key, delay, priority) => {
                let priority =
                    [Priority::Low, Priority::Normal, Priority::High][usize::from(priority.0)];
                let delay = delay.map_or(0, Below::millis);
                let expected = model.add(key.key(), delay, priority);
                same("add_with", queue.add_with(key.key(), span(delay), priority), expected)?;
            }
            Op::AddForNever(key) => {
                let expected = model.add(key.key(), Millis::MAX, Priority::Normal);
                same("add_after", queue.add_after(key.key(), Duration::MAX), expected)?;
            }
            Op::Cancel(key) => same("cancel", queue.cancel(&key.key()), model.cancel(key.key()))?,
            Op::Lease => self.lease()?,
            Op::End(which, outcome) => {
                if let Some(at) = which.among(self.leases.len()) {
                    self.end(at, outcome);
                }
            }
            Op::Work(outcome) => {
                let held = self.leases.len();
                self.lease()?;
                if self.leases.len() > held {
                    self.end(held, outcome);
                }
            }
            Op::RetryParked(key) => {
                same(
                    "retry_parked",
                    queue.retry_parked(&key.key()),
                    model.retry_parked(key.key()),
                )?;
            }
            Op::TakeParked => {
                same("take_parked", parked(queue.take_parked()), model.take_parked())?
            }
            Op::Close => {
                queue.close();
                model.line.close();
            }
            Op::Advance(by) => {
                self.clock.advance(span(by.millis()));
                model.line.advance(by.millis());
                return Ok(());
            }
        }
        self.check()
    }

    fn lease(&mut self) -> Verdict {
        let lease = self.queue.try_lease();
        let lent = lease.as_ref().map(|lease| (**lease, lease.attempt())).map_err(|&error| error);
        if lent.is_ok_and(|(key, _)| self.leases.iter().any(|held| **held == key)) {
            return Err(format!("{lent:?} is lent twice"));
        }
        self.leases.extend(lease);
        same("lease", lent, self.model.lease())
    }

    fn end(&mut self, at: usize, outcome: Outcome) {
        let lease = self.leases.remove(at);
        let key = *lease;
        match outcome.end(lease) {
            Some(error) => self.model.fail(key, &error),
            None => self.model.done(key),
        }
    }

    fn check(&self) -> Verdict {
        let (queue, model) = (&self.queue, &self.model);
        same("idleness", queue.wait_idle(Duration::ZERO).is_ok(), model.is_idle())?;
        same("parked", parked(queue.parked()), model.parked())?;
        same("stats", queue.stats(), model.stats())?;
        same("is_closed", queue.is_closed(), model.line.closed)
    }

    fn finish(mut self) -> Verdict<Reached> {
        self.step(Op::Close)?;
        while !self.model.is_idle() {
            for op in [Op::Advance(Below(5)), Op::Lease, Op::End(Below(0), Outcome::Done)] {
                self.step(op)?;
            }
        }
        same("the last lease", self.queue.try_lease().err(), Some(TryError::Closed))?;
        Ok(self.model.line.reached)
    }
}
