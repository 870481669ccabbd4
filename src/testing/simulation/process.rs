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
use super::panics::Panics;
use super::server::SharedServer;
use super::world::World;
use crate::controller::hooks::AnyHandle;
use crate::controller::{Action, Context, Controller, Error, Failure};
use crate::store::Reader;
use crate::testing::ManualClock;
use crate::time::Time;
use crate::util::hash::Key;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Trouble {
    Frozen,
    CutOff,
}

/// A whole program, which has its own runtime and its own view of the time.
pub(super) trait Program<S> {
    fn is_woken(&self, now: Time) -> bool;
    fn wake(&self);
    /// Runs until it is idle, without letting time pass. Returns why it has ended, if it has.
    fn poll(&mut self, now: Time) -> Option<String>;
    /// Returns the time of its next timer that is known.
    fn deadline(&self, now: Time) -> Time;
    /// Lets its time pass up to `limit`. Returns an earlier time if it sent a request then.
    fn run_until(&mut self, now: Time, limit: Time) -> Time;
    fn new_feeds(&self) -> Vec<Box<dyn AnyFeed<S>>>;
    fn set_trouble(&mut self, trouble: Trouble, has_it: bool);
    /// Describes the writes that its selectors have hidden from it.
    fn hidden(&self, world: &World<S>) -> Vec<String>;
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
    pub(super) server: SharedServer<S>,
    pub(super) clock: ManualClock,
    #[cfg_attr(not(feature = "kube-testing"), expect(dead_code))]
    pub(super) panics: Panics,
    tasks: Vec<LocalBoxFuture<'static, Result<(), Error>>>,
    woken: Arc<Woken>,
    pub(super) handles: Vec<Box<dyn AnyHandle>>,
    pub(super) feeds: Vec<Box<dyn AnyFeed<S>>>,
    pub(super) number: u64,
    /// Its name in a story.
    #[cfg_attr(not(feature = "kube-testing"), expect(dead_code))]
    pub(super) name: String,
    /// The operator, if it runs one.
    pub(super) program: Option<Box<dyn Program<S>>>,
    pub(super) troubles: Vec<Trouble>,
    pub(super) terminate: Option<Box<dyn Fn()>>,
    pub(super) is_terminating: bool,
}

impl<S: Send + 'static> Process<S> {
    pub(super) fn new(
        server: &SharedServer<S>,
        clock: &ManualClock,
        panics: &Panics,
        name: String,
    ) -> Self {
        Self {
            server: Arc::clone(server),
            clock: clock.clone(),
            panics: panics.clone(),
            tasks: Vec::new(),
            woken: Arc::new(Woken(AtomicBool::new(true))),
            handles: Vec::new(),
            feeds: Vec::new(),
            number: server.lock().start_process(),
            name,
            program: None,
            troubles: Vec::new(),
            terminate: None,
            is_terminating: false,
        }
    }

    /// Returns a reader of the process's store for one kind of object. Each store lists and watches
    /// the world, and can lag independently of the others.
    pub fn reader<T: Object>(&mut self) -> Reader<T::Key, T> {
        let feeds =
            self.feeds.iter().filter_map(|feed| (&**feed as &dyn Any).downcast_ref::<Feed<S, T>>());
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
        Client::new(&self.server, self.number)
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
        let handler = async move |key: K, cx: Context<K, T>| {
            let (name, mut call) = (key.clone(), pin!(async { handler(key, cx).await }));
            poll_fn(|task| {
                server.lock().world.journal.enter(|| format!("the handler for {name:?}"));
                call.as_mut().poll(task)
            })
            .await
        };
        self.tasks.push(Box::pin(controller.run_async(handler)));
    }

    fn add_store<T: Object>(&mut self, selector: Option<Selector<T>>) -> Reader<T::Key, T> {
        let feed = Feed::new(&self.server, &self.clock, selector);
        let reader = feed.reader.clone();
        self.feeds.push(Box::new(feed));
        reader
    }

    pub(super) fn is_woken(&self, now: Time) -> bool {
        self.woken.0.load(Ordering::Relaxed)
            || self.program.as_ref().is_some_and(|program| program.is_woken(now))
    }

    pub(super) fn deadline(&self, now: Time) -> Time {
        let own = self.program.as_ref().map_or(Time::NEVER, |program| program.deadline(now));
        self.feeds.iter().map(|feed| feed.deadline(now)).fold(own, Time::min)
    }

    pub(super) fn tick(&mut self) {
        self.feeds.extend(self.program.iter().flat_map(|program| program.new_feeds()));
        self.feeds.iter_mut().for_each(|feed| feed.tick());
    }

    pub(super) fn set_trouble(&mut self, trouble: Trouble, has_it: bool) {
        if let Some(program) =
            self.program.as_mut().filter(|_| self.troubles.contains(&trouble) != has_it)
        {
            program.set_trouble(trouble, has_it);
            self.troubles.retain(|&other| other != trouble);
            self.troubles.extend(has_it.then_some(trouble));
        }
    }

    /// Returns `false` if the process does not handle the signal.
    pub(super) fn send_sigterm(&mut self) -> bool {
        let (Some(terminate), Some(program)) = (&self.terminate, &self.program) else {
            return false;
        };
        terminate();
        program.wake();
        self.is_terminating = true;
        true
    }

    /// Polls each controller once. Returns why one has ended, if it has.
    pub(super) fn poll(&mut self, now: Time) -> Option<String> {
        self.woken.0.store(false, Ordering::Relaxed);
        if let Some(program) = &mut self.program {
            return program.poll(now);
        }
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
