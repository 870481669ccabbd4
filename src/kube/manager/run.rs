//! Starts what a manager owns, and stops it in order.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;
use std::{future, io};

use futures_util::future::{BoxFuture, join, join_all};
use futures_util::{FutureExt, Stream, StreamExt, stream};
use tokio::sync::mpsc::unbounded_channel;
use tokio::task::JoinSet;

use super::election::LAST_RELEASES;
use super::follow::Followers;
use super::handles::AnyController;
use super::jobs::{Job, RunsOn};
use super::replica::{Replica, flatten};
use super::{Error, Manager, http};
use crate::kube::Cache;
use crate::store::Denial;
use crate::time::Time;
use crate::time::clock::Clock;
use crate::util::log::log;
use crate::wait::{Progress, sleep};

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
        if self.sharded.is_some() && !shards.keeps_namespaces_whole() {
            let message = format!("a sharded cache needs shards by namespace, and not {shards:?}");
            return Err(Error::Settings { message });
        }
        let mut running = JoinSet::new();
        for (address, router) in
            self.servers.into_iter().filter(|_| !Clock::current().is_simulated())
        {
            running.spawn(http::serve(http::listen(&address).await?, router).map(Ok));
        }
        let namespaces = self.sharded.map(|it| it.divided_by(shards.clone()));
        // A job that a handle sends just before it is dropped must not be missed.
        let (adder, mut later) = jobs;
        let has_handle = adder.0.strong_count() > 1;
        let jobs = Vec::from_iter(std::iter::from_fn(|| later.try_recv().ok()));
        let needs_election = namespaces.is_some()
            || has_handle
            || jobs.iter().any(|job| job.runs_on == RunsOn::Owner);
        let election = election.filter(|_| needs_election);
        let candidate =
            election.map(|election| election.observe(&shards, Some(drain_timeout))).transpose()?;
        let is_task = |job: &&Job| job.controller.is_none();
        let tasks: Vec<RunsOn> = jobs.iter().filter(is_task).map(|task| task.runs_on).collect();
        let (has_tasks, (new_followers, added)) = (!tasks.is_empty(), unbounded_channel());
        let cache_of_tasks = tasks.contains(&RunsOn::Owner).then(|| cache.clone());
        let mut followers = Followers::new(added, cache_of_tasks, namespaces);
        let replica = Arc::new(Replica::new(candidate, shards, has_tasks, new_followers));
        jobs.into_iter().for_each(|job| replica.start(job, &mut running));
        reports.set_replica(&replica);

        let (mut signals, candidate) = (pin!(signals), replica.candidate.as_ref());
        let mut result = tokio::select! {
            biased;
            never = followers.follow(candidate) => match never {},
            _ = signals.next() => Ok(()),
            error = replica.supervise(&mut later, &mut running) => Err(error),
            error = replica.take_part() => Err(error),
        };
        drop(later);
        reports.set_stopping();
        log!(INFO, "manager", "stopping once the work in progress has ended");
        let lost_before = candidate.map_or(0, |candidate| candidate.gate.lost_clean_ups());
        tokio::select! {
            biased;
            () = replica.shut_down(drain_timeout, &mut followers) => {}
            _ = signals.next() => replica.shut_down(Duration::ZERO, &mut followers).await,
        }
        let unfinished = replica.unfinished();
        join_all(
            replica.controllers(None).iter().map(|controller| controller.stop(Duration::ZERO)),
        )
        .await;
        // A task has let go of its term a moment before its result can be had.
        tokio::task::yield_now().await;
        result = result
            .and(std::iter::from_fn(|| running.try_join_next()).try_for_each(flatten))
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

impl Replica {
    /// Joins the election once the controllers can work, so that no shard waits for a first list.
    async fn take_part(&self) -> Error {
        let Some(candidate) = &self.candidate else { return future::pending().await };
        let join = async {
            let elected = self.controllers(Some(RunsOn::Owner));
            let required = elected.iter().filter(|controller| !controller.is_optional());
            join_all(required.map(|controller| can_work(&**controller, &self.local.clock))).await;
            drop(elected);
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
        let controllers = join_all(self.controllers(Some(RunsOn::EveryReplica)).into_iter().map(
            async |controller| {
                controller.stop(timeout).await;
                controller.stop(LAST_RELEASES).await;
            },
        ));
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
        let of_controller = |controller: Arc<dyn AnyController>| {
            let keys = controller.running().into_iter();
            Vec::from_iter(
                keys.map(|(key, _)| format!("{key} in the controller {}", controller.label())),
            )
        };
        let tasks = self
            .overdue(Duration::ZERO)
            .into_iter()
            .filter_map(|(_, task)| Some(format!("the task {}", task?)));
        let work =
            Vec::from_iter(self.controllers(None).into_iter().flat_map(of_controller).chain(tasks));
        if work.is_empty() { Ok(()) } else { Err(Error::Unfinished { work }) }
    }
}

/// Waits until a controller can work, or it is clear that the others should not wait for it.
async fn can_work(controller: &dyn AnyController, clock: &Clock) {
    let is_not_served = async {
        while controller.declared().iter().all(|store| store.denial(1) != Some(Denial::NotServed)) {
            sleep(clock, Duration::from_secs(1)).await;
        }
    };
    tokio::select! {
        biased;
        () = controller.synced() => {}
        () = is_not_served => {}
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
