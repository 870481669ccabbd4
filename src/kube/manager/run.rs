//! Starts what a manager owns, and stops it in order.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;
use std::{future, io};

use futures_util::future::{OptionFuture, join_all};
use futures_util::{FutureExt, Stream, StreamExt, stream};
use tokio::task::JoinSet;

use super::jobs::{AnyController, Job, RunsOn};
use super::{Candidate, Error, Manager, http};
use crate::controller::shards::gates::{Gates, Previous};
use crate::time::Time;
use crate::time::clock::Clock;
use crate::util::log::log;
use crate::wait::Progress;

impl Manager {
    /// Runs until the process gets SIGTERM or SIGINT, and then stops in order. It starts no new work,
    /// waits up to the [`drain_timeout`](Self::drain_timeout) for running handlers and tasks, and
    /// releases each Lease once the work under it has ended. A second signal ends the wait.
    ///
    /// Dropping the future cancels all work, and leaves the Leases to expire.
    ///
    /// # Errors
    ///
    /// Returns an error if a setting is not valid or a port is taken. If a controller, a task or the
    /// election fails, the manager stops in the same order and returns that error. An outage of the
    /// API server is no error, unless the stores do not sync [in
    /// time](crate::controller::Controller::sync_timeout) at the start.
    pub async fn run(self) -> Result<(), Error> {
        #[cfg(feature = "kube-testing")]
        if let (sender, signals) = futures_channel::mpsc::unbounded()
            && crate::testing::simulation::hooks::listen_for_signals(move || {
                _ = sender.unbounded_send(())
            })
        {
            return self.run_with(signals).await;
        }
        let signals = signals()
            .map_err(|error| Error::Listen { message: format!("for signals: {error}") })?;
        self.run_with(signals).await
    }

    /// Like [`run`](Self::run), but stops when `shutdown` completes, and handles no signals.
    ///
    /// # Errors
    ///
    /// Returns the same errors as [`run`](Self::run).
    pub async fn run_until(self, shutdown: impl Future) -> Result<(), Error> {
        self.run_with(shutdown.map(drop).into_stream().chain(stream::pending())).await
    }

    async fn run_with(self, signals: impl Stream<Item = ()>) -> Result<(), Error> {
        let Self { cache, election, shards, drain_timeout, mut jobs, reports, .. } = self;
        if let Some(sharded) = self.sharded_cache {
            if !shards.keeps_namespaces_whole() {
                let message =
                    format!("a sharded cache needs shards by namespace, and not {shards:?}");
                return Err(Error::Settings { message });
            }
            jobs.push(Job::namespace_follower(&cache, sharded));
        }
        let mut running = JoinSet::new();
        for (address, router) in
            self.servers.into_iter().filter(|_| !Clock::current().is_simulated())
        {
            running.spawn(http::serve(http::listen(&address).await?, router).map(Ok));
        }
        if let Some(upkeep) = reports.metrics_upkeep() {
            running.spawn(upkeep.map(Ok));
        }
        let needs_election = jobs.iter().any(|job| job.runs_on == RunsOn::Owner);
        let election = election.filter(|_| needs_election);
        let candidate = election.map(|election| election.observe(&shards, drain_timeout));
        let mut replica = Replica::new(candidate.transpose()?);
        for job in jobs {
            let (runs_on, gates, shards) = match (&replica.candidate, job.runs_on) {
                (Some(candidate), RunsOn::Owner) => {
                    (job.runs_on, &candidate.gates, Some(shards.clone()))
                }
                _ => (RunsOn::EveryReplica, &replica.local, None),
            };
            running.spawn((job.start)(Arc::clone(gates), shards));
            replica.controllers.extend(job.controller.map(|controller| (runs_on, controller)));
        }
        let replica = Arc::new(replica);
        reports.set_replica(&replica);

        let mut signals = pin!(signals);
        let result = tokio::select! {
            biased;
            _ = signals.next() => Ok(()),
            error = first_error(&mut running) => Err(error),
            error = replica.take_part() => Err(error),
        };
        reports.set_stopping();
        log!(INFO, "manager", "stopping once the work in progress has ended");
        tokio::select! {
            biased;
            () = replica.drain(drain_timeout) => {}
            _ = signals.next() => replica.drain(Duration::ZERO).await,
        }
        join_all(replica.controllers.iter().map(|(_, controller)| controller.stop(Duration::ZERO)))
            .await;
        cache.stop();
        result
    }
}

/// What a running manager consists of.
pub(super) struct Replica {
    pub(super) candidate: Option<Candidate>,
    pub(super) controllers: Vec<(RunsOn, Arc<dyn AnyController>)>,
    /// One gate that is open until the shutdown, for the tasks that run everywhere.
    local: Arc<Gates>,
}

impl Replica {
    fn new(candidate: Option<Candidate>) -> Self {
        let local = Gates::new(Clock::current(), 1);
        local.open(0, 0, Time::NEVER, Previous::default());
        Self { candidate, controllers: Vec::new(), local }
    }

    fn controllers(&self, runs_on: RunsOn) -> impl Iterator<Item = &dyn AnyController> {
        let placed = self.controllers.iter().filter(move |(own, _)| *own == runs_on);
        placed.map(|(_, controller)| &**controller)
    }

    /// Joins the election once the controllers can work, so that no shard waits for a first list.
    async fn take_part(&self) -> Error {
        let Some(candidate) = &self.candidate else { return future::pending().await };
        let join = async {
            join_all(self.controllers(RunsOn::Owner).map(AnyController::synced)).await;
            candidate.join();
            future::pending().await
        };
        tokio::select! {
            biased;
            Err(error) = candidate.ended() => error,
            error = join => error,
        }
    }

    /// Starts no more work, and waits for the rest. The elected controllers are not stopped, because
    /// they still have to see their last writes.
    async fn drain(&self, timeout: Duration) {
        let limit = self.local.clock.after(timeout);
        self.local.drain(0, limit);
        let tasks = self.local.wait(|| match self.local.drained(0) {
            Progress::Until(_) if !self.local.clock.has_reached(limit) => Progress::Until(limit),
            _ => Progress::Done(()),
        });
        let controllers = join_all(
            self.controllers(RunsOn::EveryReplica).map(|controller| controller.stop(timeout)),
        );
        let leases = OptionFuture::from(self.candidate.as_ref().map(|candidate| {
            candidate.leave(timeout);
            candidate.ended()
        }));
        futures_util::future::join3(tasks, controllers, leases).await;
    }
}

async fn first_error(running: &mut JoinSet<Result<(), Error>>) -> Error {
    loop {
        match running.join_next().await {
            Some(Ok(Ok(()))) => {}
            Some(Ok(Err(error))) => return error,
            Some(Err(error)) => {
                return Error::Task {
                    name: "of the manager".to_owned(),
                    message: error.to_string(),
                };
            }
            None => return future::pending().await,
        }
    }
}

#[cfg(unix)]
fn signals() -> io::Result<impl Stream<Item = ()>> {
    use tokio::signal::unix::{SignalKind, signal};

    let listen =
        |kind| signal(kind).map(|mut signal| stream::poll_fn(move |cx| signal.poll_recv(cx)));
    Ok(stream::select(listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?))
}

#[cfg(windows)]
fn signals() -> io::Result<impl Stream<Item = ()>> {
    let mut interrupts = tokio::signal::windows::ctrl_c()?;
    Ok(stream::poll_fn(move |cx| interrupts.poll_recv(cx)))
}
