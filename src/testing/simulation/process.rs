//! The stores and controllers of the simulated program, from one start until it crashes.

use std::any::Any;
use std::fmt;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{self, Poll, Wake, Waker};

use futures_util::future::LocalBoxFuture;

use super::client::Client;
use super::feed::{AnyFeed, Feed, Selector};
use super::object::Object;
use super::server::SharedServer;
use super::story::Violation;
use super::world::Actor;
use crate::controller::{Action, Context, Controller, Error, Failure, Handle, KeyState};
use crate::store::Reader;
use crate::testing::ManualClock;
use crate::util::hash::Key;
use crate::util::unwind::catch;

/// A [`Handle`] of any key type.
pub(super) trait AnyHandle {
    fn pause(&self);
    fn cancel_running(&self);
    fn resume(&self);
    /// Describes the key that has run most often.
    fn hottest(&self) -> Option<String>;
    /// Describes a key that has work left, if there is one.
    fn unsettled(&self) -> Option<String>;
}

impl<K: Key> AnyHandle for Handle<K> {
    fn pause(&self) {
        self.pause();
    }

    fn cancel_running(&self) {
        self.cancel_running();
    }

    fn resume(&self) {
        self.resume();
    }

    fn hottest(&self) -> Option<String> {
        let hot = self.hottest(1).pop()?;
        Some(format!("{:?} runs again and again, last because of this: {}", hot.key, hot.reason))
    }

    fn unsettled(&self) -> Option<String> {
        self.keys().iter().find_map(|key| {
            let report = self.explain(key);
            match report.state {
                KeyState::Idle | KeyState::Delayed | KeyState::Parked => None,
                KeyState::BackingOff => Some(format!(
                    "{key:?} keeps failing: {}",
                    report.last_error.unwrap_or_default()
                )),
                state => Some(format!("{key:?} stays in the state {state:?}")),
            }
        })
    }
}

/// Records that a controller needs to be polled.
struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// The simulated program, in which you create stores and start controllers. After each crash, a new
/// process starts with empty stores.
pub struct Process<S = ()> {
    server: SharedServer<S>,
    clock: ManualClock,
    tasks: Vec<LocalBoxFuture<'static, Result<(), Error>>>,
    woken: Arc<Woken>,
    pub(super) handles: Vec<Box<dyn AnyHandle>>,
    pub(super) feeds: Vec<Box<dyn AnyFeed<S>>>,
    pub(super) number: u64,
}

impl<S: Send + 'static> Process<S> {
    pub(super) fn new(server: &SharedServer<S>, clock: &ManualClock) -> Self {
        Self {
            server: Arc::clone(server),
            clock: clock.clone(),
            tasks: Vec::new(),
            woken: Arc::new(Woken(AtomicBool::new(true))),
            handles: Vec::new(),
            feeds: Vec::new(),
            number: server.lock().process,
        }
    }

    /// Returns a reader of the process's store for one kind of object. Each store lists and watches
    /// the world, and can lag independently of the others.
    pub fn reader<T: Object>(&mut self) -> Reader<T::Key, T> {
        let feeds =
            self.feeds.iter().filter_map(|feed| (&**feed as &dyn Any).downcast_ref::<Feed<T>>());
        let known =
            feeds.filter(|feed| feed.selector.is_none()).map(|feed| feed.reader.clone()).next();
        known.unwrap_or_else(|| self.add_store(None))
    }

    /// Creates another store that holds only the objects for which `matches` returns `true`, like a
    /// store with a label selector. Failure reports refer to it by `name`.
    pub fn select<T: Object>(
        &mut self,
        name: impl Into<String>,
        matches: impl Fn(&T) -> bool + 'static,
    ) -> Reader<T::Key, T> {
        self.add_store(Some(Selector { name: name.into(), matches: Box::new(matches) }))
    }

    /// Returns the client through which handlers write to the world.
    #[must_use]
    pub fn client(&self) -> Client<S> {
        Client::new(&self.server)
    }

    /// Runs a controller in this process, as [`Controller::run_async`] would. Call it once for each
    /// controller.
    ///
    /// The handler must await only the [`Client`] and its context, and must not depend on a real
    /// clock, a random number or the iteration order of a `HashMap`. Otherwise a failure cannot be
    /// replayed.
    pub fn run<K: Key, T: Send + Sync + 'static>(
        &mut self,
        controller: Controller<K, T>,
        handler: impl AsyncFn(K, Context<K, T>) -> Result<Action, Failure> + 'static,
    ) {
        let server = Arc::clone(&self.server);
        self.handles.push(Box::new(controller.handle()));
        let handler = async move |key: K, cx: Context<K, T>| {
            let (name, reason) = (key.clone(), cx.reason().clone());
            let enter = || server.lock().world.journal.enter(|| format!("{name:?}"));
            enter();
            server.lock().world.journal.act(Actor::Handler, || format!("runs ({reason})"));
            let mut call = pin!(async { handler(key, cx).await });
            let result = poll_fn(|task| {
                enter();
                catch(|| call.as_mut().poll(task)).unwrap_or_else(|panic| {
                    server
                        .lock()
                        .fail(Violation::Panic(format!("the handler for {name:?} {panic}")));
                    Poll::Ready(Err(panic.into()))
                })
            })
            .await;
            if let Err(failure) = &result {
                server
                    .lock()
                    .world
                    .journal
                    .act(Actor::Handler, || format!("fails: {}", failure.message()));
            }
            result
        };
        self.tasks.push(Box::pin(controller.run_async(handler)));
    }

    fn add_store<T: Object>(&mut self, selector: Option<Selector<T>>) -> Reader<T::Key, T> {
        let feed = Feed::new(&self.server, &self.clock, selector);
        let reader = feed.reader.clone();
        self.feeds.push(Box::new(feed));
        reader
    }

    pub(super) fn is_woken(&self) -> bool {
        self.woken.0.load(Ordering::Relaxed)
    }

    /// Polls each controller once. Returns why one has ended, if it has.
    pub(super) fn poll(&mut self) -> Option<String> {
        self.woken.0.store(false, Ordering::Relaxed);
        let waker = Waker::from(Arc::clone(&self.woken));
        self.tasks.iter_mut().find_map(|task| {
            match task.as_mut().poll(&mut task::Context::from_waker(&waker)) {
                Poll::Ready(result) => Some(
                    result.map_or_else(|error| error.to_string(), |()| "it was stopped".to_owned()),
                ),
                Poll::Pending => None,
            }
        })
    }
}

impl<S> fmt::Debug for Process<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Process").field("number", &self.number).finish_non_exhaustive()
    }
}
