//! Starts what a manager owns, and stops it in order.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;
use std::{future, io};

use futures_util::future::{BoxFuture, join, join_all};
use futures_util::{FutureExt, Stream, StreamExt, stream};
use tokio::task::JoinSet;

use super::election::LAST_RELEASES;
use super::follow::{Followers, Namespaces};
use super::handles::AnyController;
use super::jobs::RunsOn;
use super::{Candidate, Error, Manager, http};
use crate::controller::gate::{Gate, Previous};
use crate::controller::mail::Mail;
use crate::kube::Cache;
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
    /// time](crate::controller::Controller::sync_timeout) at the start. A shutdown fails if work goes on
    /// after it was cancelled, or if clean-ups are left that no other replica can be told of.
    pub async fn run(self) -> Result<(), Error> {
        #[cfg(feature = "kube-testing")]
        if let (sender, signals) = futures_channel::mpsc::unbounded()
            && crate::controller::hooks::listen_for_signals(move || _ = sender.unbounded_send(()))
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
        let Self { cache, election, shards, drain_timeout, jobs, reports, .. } = self;
        let _stop = StopOnDrop(cache.clone());
        if self.sharded_cache.is_some() && !shards.keeps_namespaces_whole() {
            let message = format!("a sharded cache needs shards by namespace, and not {shards:?}");
            return Err(Error::Settings { message });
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
        let namespaces = self.sharded_cache.map(|it| Namespaces::new(&cache, it, shards.clone()));
        let needs_election =
            namespaces.is_some() || jobs.iter().any(|job| job.runs_on == RunsOn::Owner);
        let election = election.filter(|_| needs_election);
        let candidate = election.map(|election| election.observe(&shards, Some(drain_timeout)));
        let mut replica = Replica::new(candidate.transpose()?);
        let (mut elected, mut cache_of_tasks) = (Vec::new(), None);
        for job in jobs {
            let (runs_on, gate, shards) = match (&replica.candidate, job.runs_on) {
                (Some(candidate), RunsOn::Owner) => {
                    (job.runs_on, &candidate.gate, Some(shards.clone()))
                }
                _ => (RunsOn::EveryReplica, &replica.local, None),
            };
            let (run, follower) = (job.start)(Arc::clone(gate), shards);
            running.spawn(run);
            elected.extend(follower);
            match job.controller {
                Some(controller) => replica.controllers.push((runs_on, controller)),
                None => {
                    cache_of_tasks =
                        cache_of_tasks.or((runs_on == RunsOn::Owner).then(|| cache.clone()))
                }
            }
        }
        let names = || replica.controllers(RunsOn::Owner).map(AnyController::name);
        let are_unique = names().map(|name| names().filter(|&other| other == name).count() == 1);
        let controllers = elected.into_iter().zip(are_unique).collect();
        let mut followers = Followers { controllers, cache_of_tasks, namespaces };
        let replica = Arc::new(replica);
        reports.set_replica(&replica);

        let (mut signals, candidate) = (pin!(signals), replica.candidate.as_ref());
        let mut result = tokio::select! {
            biased;
            never = followers.follow(candidate) => match never {},
            _ = signals.next() => Ok(()),
            error = first_error(&mut running) => Err(error),
            error = replica.take_part() => Err(error),
        };
        reports.set_stopping();
        log!(INFO, "manager", "stopping once the work in progress has ended");
        let lost_before = candidate.map_or(0, |candidate| candidate.gate.lost_clean_ups());
        tokio::select! {
            biased;
            () = replica.shut_down(drain_timeout, &mut followers) => {}
            _ = signals.next() => replica.shut_down(Duration::ZERO, &mut followers).await,
        }
        let unfinished = replica.unfinished();
        join_all(replica.controllers.iter().map(|(_, controller)| controller.stop(Duration::ZERO)))
            .await;
        // A task has let go of its term a moment before its result can be had.
        tokio::task::yield_now().await;
        result = result
            .and(first_error(&mut running).now_or_never().map_or(Ok(()), Err))
            .and(unfinished);
        match candidate.map_or(0, |candidate| candidate.gate.lost_clean_ups()) - lost_before {
            0 => result,
            count => result.and(Err(Error::CleanUpsLost { count })),
        }
    }
}

struct StopOnDrop(Cache);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.stop();
    }
}

/// What a running manager consists of.
pub(super) struct Replica {
    pub(super) candidate: Option<Candidate>,
    pub(super) controllers: Vec<(RunsOn, Arc<dyn AnyController>)>,
    /// A gate that is open until the shutdown, for the tasks that run everywhere.
    local: Arc<Gate>,
}

impl Replica {
    fn new(candidate: Option<Candidate>) -> Self {
        let local = Gate::new(Clock::current(), 1);
        local.open(0, 0, Time::NEVER, Previous::default(), Mail::default());
        Self { candidate, controllers: Vec::new(), local }
    }

    /// Returns the shard of all work that goes on `span` after it was cancelled.
    pub(super) fn overdue(&self, span: Duration) -> Vec<(u16, Option<String>)> {
        let gates = self.candidate.iter().map(|candidate| &candidate.gate).chain([&self.local]);
        let mut names = Vec::from_iter(gates.flat_map(|gate| gate.overdue(span)));
        names.sort();
        names.dedup();
        names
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

    /// Starts no more work, and waits for the rest, and briefly for what it has to cancel.
    async fn shut_down(&self, timeout: Duration, followers: &mut Followers) {
        let limit = self.local.clock.after(timeout);
        self.local.drain(0, limit);
        let tasks = self.local.wait(|| {
            match self.local.close_if_drained(0).or(self
                .local
                .term(0)
                .is_none()
                .then(Default::default))
            {
                None if !self.local.clock.has_reached(limit + LAST_RELEASES) => {
                    Progress::Until(limit + LAST_RELEASES)
                }
                _ => Progress::Done(()),
            }
        });
        let controllers =
            join_all(self.controllers(RunsOn::EveryReplica).map(async |controller| {
                controller.stop(timeout).await;
                controller.stop(LAST_RELEASES).await;
            }));
        join(join(tasks, controllers), self.leave(timeout, followers)).await;
    }

    /// Hands the shards over. The elected controllers are not stopped for that, because they still have
    /// to see their last writes, and the deletions that their next owners may lack.
    async fn leave(&self, timeout: Duration, followers: &mut Followers) {
        let Some(candidate) = &self.candidate else { return };
        let (gate, mut ended) = (&candidate.gate, pin!(candidate.ended().fuse()));
        candidate.leave(timeout);
        let mut follow_until = async |done: BoxFuture<'_, ()>, followers: &mut Followers| {
            tokio::select! {
                biased;
                never = followers.follow(Some(candidate)) => match never {},
                _ = &mut ended => false,
                () = done => true,
            }
        };
        let closed = gate.wait(|| {
            if gate.is_closed() { Progress::Done(()) } else { Progress::Until(Time::NEVER) }
        });
        if follow_until(closed.boxed(), followers).await
            && follow_until(
                followers.last_catch_ups(gate.clock.clone()).map(drop).boxed(),
                followers,
            )
            .await
        {
            candidate.finish();
            follow_until(future::pending().boxed(), followers).await;
        }
    }

    /// Returns an error that names the work which still runs after the shutdown.
    fn unfinished(&self) -> Result<(), Error> {
        let of_controller = |(_, controller): &(RunsOn, Arc<dyn AnyController>)| {
            let keys = controller.running().into_iter();
            Vec::from_iter(keys.map(|key| format!("{key} in the controller {}", controller.name())))
        };
        let tasks = self
            .overdue(Duration::ZERO)
            .into_iter()
            .filter_map(|(_, task)| Some(format!("the task {}", task?)));
        let work = Vec::from_iter(self.controllers.iter().flat_map(of_controller).chain(tasks));
        if work.is_empty() { Ok(()) } else { Err(Error::Unfinished { work }) }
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
