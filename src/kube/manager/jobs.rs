//! The things that a manager runs, with their types erased.

use std::any::Any;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, join_all};
use futures_util::{FutureExt, TryFutureExt};

use super::handles::AnyController;
use super::{Error, Shards, Term};
use crate::controller::gate::Gate;
use crate::controller::{
    self, Action, Context, Controller, Failure, Follower, IntoFailure, Sharding,
};
use crate::kube::{Cache, ClusterKey, ObjectKey};
use crate::store::Request;
use crate::time::clock::Clock;
use crate::util::hash::Key;
use crate::util::log::log;
use crate::util::unwind::catch_async;
use crate::wait::sleep;

/// How often a task that is waiting for the stores logs that.
const REMINDER: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum RunsOn {
    /// The replica that owns the shard.
    Owner,
    EveryReplica,
}

type Started = (BoxFuture<'static, Result<(), Error>>, Option<Box<dyn Follower>>);

/// A controller or a task. It works only while the gate that it is given is open.
pub(super) struct Job {
    pub(super) runs_on: RunsOn,
    pub(super) controller: Option<Arc<dyn AnyController>>,
    pub(super) start: Box<dyn FnOnce(Start<'_>) -> Started + Send>,
}

pub(super) struct Start<'a> {
    pub(super) gate: Arc<Gate>,
    /// It is `None` unless the job takes part in an election.
    pub(super) shards: Option<Shards>,
    /// Whether another controller has this name in the metrics.
    pub(super) is_taken: &'a dyn Fn(&str) -> bool,
}

impl Job {
    pub(super) fn controller<K, T, R, E, M>(
        runs_on: RunsOn,
        controller: Controller<K, T>,
        handler: impl Fn(K, Context<K, T>) -> R + Send + Sync + 'static,
    ) -> Self
    where
        K: Key,
        T: Send + Sync + 'static,
        R: Future<Output = Result<Action, E>> + Send + 'static,
        E: IntoFailure<M> + 'static,
    {
        let (handle, convert): (_, fn(E) -> Failure) = (controller.handle(), E::into_failure);
        let erased = Arc::new(handle.clone());
        let start = move |Start { gate, shards, is_taken }: Start<'_>| {
            let is_elected = shards.is_some();
            let sharding = shards.map(|shards| Sharding {
                gate,
                count: shards.count(),
                shard_of: Box::new(move |key: &K| shards.of_any(key)),
                print,
                parse,
            });
            let launch = controller.start_among(sharding, is_taken);
            let follower = is_elected.then(|| launch.follower());
            let handler = move |key: K, cx: Context<K, T>| handler(key, cx).map_err(convert);
            let run = launch.run_spawned(handler, |worker| tokio::spawn(worker.run()));
            let judge = move |result: Result<(), controller::Error>| match result {
                Err(error) if !handle.is_optional() => {
                    Err(Error::Controller { name: handle.name().to_owned(), error })
                }
                _ => Ok(()),
            };
            (run.map(judge).boxed(), follower)
        };
        Self { runs_on, controller: Some(erased), start: Box::new(start) }
    }

    pub(super) fn task<R, E, M>(
        runs_on: RunsOn,
        name: &str,
        cache: Cache,
        mut task: impl FnMut(Term) -> R + Send + 'static,
    ) -> Self
    where
        R: Future<Output = Result<(), E>> + Send + 'static,
        E: IntoFailure<M>,
    {
        let name = name.to_owned();
        let each_term = |gate: Arc<Gate>, is_elected: bool| async move {
            loop {
                // This one outlives the task's future, whatever the task does with its own.
                let held = Term::next(&gate, &name).await;
                tokio::select! {
                    biased;
                    () = held.ending() => continue,
                    () = await_stores(&cache, is_elected, &gate.clock, &name) => {}
                }
                let run = async {
                    held.scope(task(held.share(&name)))
                        .await
                        .map_err(|it| it.into_failure().message().to_owned())
                };
                tokio::select! {
                    biased;
                    () = held.ended() => continue,
                    result = catch_async(run) => {
                        let result = result.unwrap_or_else(|panic| {
                            #[cfg(feature = "testing")]
                            crate::controller::hooks::panicked(|| format!("the task {name} {panic}"));
                            Err(panic.to_string())
                        });
                        result.map_err(|message| Error::Task { name: name.clone(), message })?;
                    }
                }
                held.ending().await;
            }
        };
        let start = |it: Start<'_>| (each_term(it.gate, it.shards.is_some()).boxed(), None);
        Self { runs_on, controller: None, start: Box::new(start) }
    }
}

/// Waits until each store has synced. The writes of an earlier leader's task are not known, so the
/// stores of an elected task always catch up too.
async fn await_stores(cache: &Cache, is_elected: bool, clock: &Clock, name: &str) {
    let stores = cache.stores();
    let catch_ups = Vec::from_iter(
        stores.iter().map(|it| if is_elected { it.request(Request::CatchUp) } else { 0 }),
    );
    let mut caught_up =
        pin!(join_all(stores.iter().zip(catch_ups).map(|(store, id)| store.caught_up(id))));
    loop {
        tokio::select! {
            biased;
            _ = &mut caught_up => return,
            () = sleep(clock, REMINDER) => {}
        }
        for store in stores.iter().filter(|store| store.count_troubled() > 0) {
            log!(WARN, name, "the task waits for {}, which is {}", store.name(), store.health());
        }
    }
}

pub(super) fn print<K: Key>(key: &K) -> Option<String> {
    let key: &dyn Any = key;
    let in_cluster =
        || key.downcast_ref().map(|it: &ClusterKey| format!("{} {}", it.key(), it.cluster()));
    key.downcast_ref()
        .map(ObjectKey::to_string)
        .or_else(in_cluster)
        .or_else(|| key.downcast_ref().cloned())
}

pub(super) fn parse<K: Key>(text: &str) -> Option<K> {
    fn cast<K: Key>(key: impl Any) -> Option<K> {
        (&key as &dyn Any).downcast_ref().cloned()
    }

    let in_cluster = || {
        text.split_once(' ')
            .and_then(|(key, cluster)| cast(ClusterKey::new(cluster, key.parse().ok()?)))
    };
    text.parse::<ObjectKey>()
        .ok()
        .and_then(cast)
        .or_else(in_cluster)
        .or_else(|| cast(text.to_owned()))
}
