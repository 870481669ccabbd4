//! Runs the list/watch state machine as a future.

use std::fmt;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};

use futures_util::future::{BoxFuture, Either, Fuse, select};
use futures_util::{FutureExt, StreamExt, stream};
use kube::{Api, Resource};
use serde::de::DeserializeOwned;

use super::ObjectKey;
use super::calls::{ActiveCall, Calls, unanswered};
use super::raw::Raw;
use crate::informer::{AttachError, Call, Command, InformerOptions, Input, Session};
use crate::store::Store;
use crate::wait::{suspend, yield_now};

/// A collection on an API server, as the source of a store.
///
/// `T` can be a built-in type, a custom resource or `DynamicObject`. With `PartialObjectMeta<_>`,
/// only metadata is fetched.
#[must_use = "call `attach` and spawn what it returns"]
pub struct KubeSource<T> {
    calls: Calls<T>,
    options: InformerOptions,
}

impl<T: Resource + DeserializeOwned + Send + Sync + 'static> KubeSource<T> {
    /// All that `api` can list. It needs permission to list and to watch.
    pub fn new(api: Api<T>) -> Self {
        Self {
            calls: Calls { api: Raw::api(api), labels: None, fields: None },
            options: InformerOptions::new(),
        }
    }

    /// Only objects that match a label selector, such as `app=web,tier!=db`. An object that stops
    /// matching looks deleted.
    pub fn labels(mut self, selector: impl Into<String>) -> Self {
        self.calls.labels = Some(selector.into());
        self
    }

    /// Only objects that match a field selector, such as `spec.nodeName=n1`. An object that stops
    /// matching looks deleted.
    pub fn fields(mut self, selector: impl Into<String>) -> Self {
        self.calls.fields = Some(selector.into());
        self
    }

    /// Sets the page size, time-outs, backoff and periods.
    pub fn options(mut self, options: InformerOptions) -> Self {
        self.options = options;
        self
    }

    /// Makes this the source of `store`, which should come from [`Store::for_resource`]. Nothing
    /// happens until the driver is spawned or awaited.
    ///
    /// # Errors
    ///
    /// If the store already has a source or is closed.
    pub fn attach(self, store: Store<ObjectKey, T>) -> Result<Driver, AttachError> {
        let session = Session::attach(store, self.options)?;
        Ok(Driver(drive(session, self.calls).boxed().fuse()))
    }
}

impl<T> fmt::Debug for KubeSource<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Calls { labels, fields, .. } = &self.calls;
        f.debug_struct("KubeSource")
            .field("labels", labels)
            .field("fields", fields)
            .finish_non_exhaustive()
    }
}

/// Keeps a store in step with an API server. It needs a tokio runtime, as kube's client does.
///
/// It never fails: it retries, and the store's [`health`](crate::Reader::health) says why. It ends
/// when the store is closed. Dropping it is safe at any point: a list under way deletes nothing,
/// and the store is closed if this held its last handle.
#[must_use = "the driver does nothing unless it is spawned or awaited"]
pub struct Driver(Fuse<BoxFuture<'static, ()>>);

impl Future for Driver {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        self.0.poll_unpin(cx)
    }
}

impl fmt::Debug for Driver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Driver").finish_non_exhaustive()
    }
}

async fn drive<T>(mut session: Session<ObjectKey, T>, calls: Calls<T>)
where
    T: Resource + DeserializeOwned + Send + Sync + 'static,
{
    let store = session.reader();
    let clock = store.clock();
    let mut active: ActiveCall<T> = stream::pending().boxed();
    let mut watched = false;
    let mut answered = false;
    let mut input = Input::Tick;
    loop {
        match session.handle(input) {
            Some(Command::Call(Call::List(request))) => {
                (active, watched, answered) = (calls.list(request), false, false)
            }
            Some(Command::Call(Call::Watch(request))) => {
                (active, watched, answered) = (calls.watch(request, watched), true, false)
            }
            Some(Command::Rest) => active = stream::pending().boxed(),
            Some(Command::Stop) => return,
            None => {}
        }
        yield_now().await;
        let tick = suspend(clock, session.deadline() - clock.now(), session.recall(&store));
        input = match select(active.next(), pin!(tick)).await {
            Either::Left((input, _)) => {
                answered = true;
                input.unwrap_or(Input::Ended)
            }
            Either::Right(_) => match session.overdue() {
                Some(timed_out) if !answered => Input::Failed(unanswered(&timed_out)),
                _ => Input::Tick,
            },
        };
    }
}
