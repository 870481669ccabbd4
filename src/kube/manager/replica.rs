//! What a running manager consists of, and how jobs join and leave it.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};
use tokio::task::JoinSet;

use super::handles::AnyController;
use super::jobs::{Job, RunsOn, Start};
use super::{Candidate, Error, Shards};
use crate::controller::Follower;
use crate::controller::gate::{Gate, Previous};
use crate::controller::mail::Mail;
use crate::time::Time;
use crate::time::clock::Clock;
use crate::util::log::log;
use crate::util::sync::OsMutex;
use crate::wait::sleep;

/// A run that has lasted this long is named in the log, and again after each further such time.
const LONG_RUN: Duration = Duration::from_secs(60);

pub(super) type Running = JoinSet<Result<(), Error>>;

pub(super) struct Replica {
    pub(super) candidate: Option<Candidate>,
    pub(super) has_tasks: bool,
    /// A gate that is open until the shutdown, for the tasks that run everywhere.
    pub(super) local: Arc<Gate>,
    shards: Shards,
    controllers: OsMutex<Vec<(RunsOn, Arc<dyn AnyController>)>>,
    followers: UnboundedSender<Box<dyn Follower>>,
}

impl Replica {
    pub(super) fn new(
        candidate: Option<Candidate>,
        shards: Shards,
        has_tasks: bool,
        followers: UnboundedSender<Box<dyn Follower>>,
    ) -> Self {
        let local = Gate::new(Clock::current(), 1);
        local.open(0, 0, Time::NEVER, Previous::default(), Mail::default());
        Self { candidate, has_tasks, local, shards, controllers: OsMutex::default(), followers }
    }

    pub(super) fn start(&self, job: Job, running: &mut Running) {
        let (runs_on, gate, shards) = match (&self.candidate, job.runs_on) {
            (Some(candidate), RunsOn::Owner) => {
                (job.runs_on, &candidate.gate, Some(self.shards.clone()))
            }
            _ => (RunsOn::EveryReplica, &self.local, None),
        };
        let others = self.controllers(None);
        let is_taken =
            &|label: &str| others.iter().any(|other| other.label() == label && !other.has_ended());
        let (run, follower) = (job.start)(Start { gate: Arc::clone(gate), shards, is_taken });
        running.spawn(run);
        follower.into_iter().for_each(|follower| _ = self.followers.send(follower));
        self.controllers.lock().extend(job.controller.map(|controller| (runs_on, controller)));
    }

    /// Starts the jobs that are added, and forgets the controllers that have ended, until one fails.
    pub(super) async fn supervise(
        &self,
        jobs: &mut UnboundedReceiver<Job>,
        running: &mut Running,
    ) -> Error {
        let clock = &self.local.clock;
        let mut next_look = clock.after(LONG_RUN);
        loop {
            tokio::select! {
                biased;
                Some(result) = running.join_next() => if let Err(error) = flatten(result) {
                    return error;
                },
                Some(job) = jobs.recv() => self.start(job, running),
                () = sleep(clock, next_look - clock.now()) => {
                    next_look = clock.after(LONG_RUN);
                    self.report_long_runs();
                }
            }
            let _ended =
                Vec::from_iter(self.controllers.lock().extract_if(.., |(_, it)| it.has_ended()));
        }
    }

    /// Returns the controllers that run in this place, or all of them.
    pub(super) fn controllers(&self, place: Option<RunsOn>) -> Vec<Arc<dyn AnyController>> {
        let all = self.controllers.lock();
        let placed = all.iter().filter(|(own, _)| place.is_none_or(|place| place == *own));
        placed.map(|(_, controller)| Arc::clone(controller)).collect()
    }

    /// Returns the shard of all work that goes on `span` after it was cancelled.
    pub(super) fn overdue(&self, span: Duration) -> Vec<(u16, Option<String>)> {
        let gates = self.candidate.iter().map(|candidate| &candidate.gate).chain([&self.local]);
        let mut names = Vec::from_iter(gates.flat_map(|gate| gate.overdue(span)));
        names.sort();
        names.dedup();
        names
    }

    fn report_long_runs(&self) {
        for controller in self.controllers(None) {
            let longest = controller.running().into_iter().max_by_key(|&(_, age)| age);
            if let Some((key, age)) = longest.filter(|&(_, age)| age >= LONG_RUN) {
                log!(
                    WARN,
                    controller.label(),
                    "{key} has been running for {}s; find what its handler waits for, or set `Controller::timeout`",
                    age.as_secs()
                );
            }
        }
    }
}

pub(super) fn flatten(
    result: Result<Result<(), Error>, tokio::task::JoinError>,
) -> Result<(), Error> {
    result.map_err(|error| Error::Task {
        name: "of the manager".to_owned(),
        message: error.to_string(),
    })?
}
