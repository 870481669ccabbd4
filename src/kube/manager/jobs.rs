//! The things that a manager runs, with their types erased.

use std::any::Any;
use std::fmt::Display;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, join_all};
use futures_util::{FutureExt, TryFutureExt};
use k8s_openapi::api::core::v1::Namespace;
use kube::core::PartialObjectMeta;

use super::{Error, Shards, Term};
use crate::controller::shards::gates::Gates;
use crate::controller::shards::takeover::Sharding;
use crate::controller::{self, Action, Context, Controller, Failure, Handle, KeyReport};
use crate::kube::{Cache, ObjectKey};
use crate::queue::options::Mode;
use crate::store::{Request, key_text};
use crate::time::Time;
use crate::util::hash::Key;
use crate::util::unwind::{Panic, describe};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum RunsOn {
    /// The replica that owns the shard.
    Owner,
    EveryReplica,
}

pub(super) type Running = BoxFuture<'static, Result<(), Error>>;

/// A controller or a task. It works only while the gates that it is given are open.
pub(super) struct Job {
    pub(super) runs_on: RunsOn,
    pub(super) controller: Option<Arc<dyn AnyController>>,
    /// It is given the shards only if it takes part in an election.
    pub(super) start: Box<dyn FnOnce(Arc<Gates>, Option<Shards>) -> Running + Send>,
}

impl Job {
    pub(super) fn controller<K, T, R, E>(
        runs_on: RunsOn,
        controller: Controller<K, T>,
        handler: impl Fn(K, Context<K, T>) -> R + Send + Sync + 'static,
    ) -> Self
    where
        K: Key,
        T: Send + Sync + 'static,
        R: Future<Output = Result<Action, E>> + Send + 'static,
        E: Into<Failure> + 'static,
    {
        let handle = controller.handle();
        let erased = Arc::new(handle.clone());
        let start = move |gates: Arc<Gates>, shards: Option<Shards>| {
            let controller = match shards {
                Some(shards) => {
                    let shard_of = Box::new(move |key: &K| shards.of_any(key));
                    controller.sharded(Sharding { gates, shard_of })
                }
                None => controller,
            };
            let handler = move |key: K, cx: Context<K, T>| handler(key, cx).map_err(E::into);
            let run = controller.run_spawned(handler, |worker| tokio::spawn(worker.run()));
            run.map_err(move |error| Error::Controller { name: handle.name().to_owned(), error })
                .boxed()
        };
        Self { runs_on, controller: Some(erased), start: Box::new(start) }
    }

    pub(super) fn task<R, E>(
        runs_on: RunsOn,
        name: &str,
        cache: Cache,
        mut task: impl FnMut(Term) -> R + Send + 'static,
    ) -> Self
    where
        R: Future<Output = Result<(), E>> + Send + 'static,
        E: Display,
    {
        let name = name.to_owned();
        let each_term = |gates: Arc<Gates>| async move {
            loop {
                // This one outlives the task's future, whatever the task does with its own.
                let held = Term::next(&gates).await;
                let stores = cache.stores();
                let caught_up = join_all(stores.iter().map(|store| {
                    store.caught_up(if held.number() > 0 {
                        store.request(Request::CatchUp)
                    } else {
                        0
                    })
                }));
                tokio::select! {
                    biased;
                    () = held.ending() => continue,
                    _ = caught_up => {}
                }
                let Some(term) = held.share() else { continue };
                let run =
                    AssertUnwindSafe(async { task(term).await.map_err(describe) }).catch_unwind();
                tokio::select! {
                    biased;
                    () = held.ended() => {}
                    result = run => {
                        let result = result.unwrap_or_else(|panic| Err(Panic::from(panic).to_string()));
                        result.map_err(|message| Error::Task { name: name.clone(), message })?;
                    }
                }
                held.ending().await;
            }
        };
        Self { runs_on, controller: None, start: Box::new(|gates, _| each_term(gates).boxed()) }
    }

    /// Makes `sharded` watch the namespaces of this replica's shards.
    pub(super) fn namespace_follower(cache: &Cache, sharded: Cache) -> Self {
        let namespaces = cache.reader::<PartialObjectMeta<Namespace>>();
        let follow = |gates: Arc<Gates>, shards: Option<Shards>| {
            Box::pin(async move {
                let (changes, mut watched) = (namespaces.subscribe(Mode::Coalesce), Vec::new());
                loop {
                    while changes.try_pop().is_ok() {}
                    let (seen, grants) = (gates.revision(), gates.grants());
                    let mut owned = namespaces.keys();
                    if let Some(shards) = &shards {
                        owned.retain(|key| grants.contains_key(&shards.of(key)));
                    }
                    owned.sort();
                    if owned != watched {
                        let _ = sharded.set_namespaces(owned.iter().map(ObjectKey::name));
                        watched = owned;
                    }
                    tokio::select! {
                        biased;
                        () = gates.changed(seen, Time::NEVER) => {}
                        change = changes.pop_async() => if change.is_err() { return Ok(()) },
                    }
                }
            }) as Running
        };
        Self { runs_on: RunsOn::Owner, controller: None, start: Box::new(follow) }
    }
}

/// A [`Handle`] with any type of key. It gives keys as text.
pub(super) trait AnyController: Send + Sync {
    fn name(&self) -> &str;
    fn ready(&self) -> Result<(), controller::Error>;
    fn synced(&self) -> BoxFuture<'_, ()>;
    fn stop(&self, timeout: Duration) -> BoxFuture<'_, ()>;
    fn explain(&self, key: &str) -> Option<KeyReport>;
    fn parked(&self) -> Vec<String>;
    fn hottest(&self) -> Vec<String>;
}

impl<K: Key> AnyController for Handle<K> {
    fn name(&self) -> &str {
        self.name()
    }

    fn ready(&self) -> Result<(), controller::Error> {
        self.ready()
    }

    fn synced(&self) -> BoxFuture<'_, ()> {
        self.synced().boxed()
    }

    fn stop(&self, timeout: Duration) -> BoxFuture<'_, ()> {
        self.stop_async(timeout).map(drop).boxed()
    }

    fn explain(&self, key: &str) -> Option<KeyReport> {
        self.keys().iter().find(|known| text(*known) == key).map(|key| self.explain(key))
    }

    fn parked(&self) -> Vec<String> {
        let parked = self.parked().into_iter().take(100);
        parked
            .map(|parked| {
                format!(
                    "{} after attempt {}: {}",
                    text(&parked.work),
                    parked.attempts,
                    parked.error
                )
            })
            .collect()
    }

    fn hottest(&self) -> Vec<String> {
        let hottest = self.hottest(20).into_iter();
        hottest
            .map(|hot| {
                format!(
                    "{} runs {:.1} times a minute: {}",
                    text(&hot.key),
                    hot.runs_per_minute,
                    hot.reason
                )
            })
            .collect()
    }
}

fn text<K: Key>(key: &K) -> String {
    (key as &dyn Any).downcast_ref().map_or_else(|| key_text(key), ObjectKey::to_string)
}
