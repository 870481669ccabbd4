//! Runs a whole program as one simulated process.
//!
//! The process has its own tokio runtime, so a crash drops every task that it spawned. That runtime's
//! clock is paused, and jumps to the next timer when every task is idle. The crate's clock follows it.

use std::fmt::Display;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use futures_util::task::AtomicWaker;
use tokio::runtime::{Builder, Runtime};
use tokio::time::{Instant, advance, sleep_until};

use super::feed::AnyFeed;
use super::link::Link;
use super::process::{Program, Trouble};
use super::{Client, Perturbation, Process, Simulation, World};
use crate::controller::hooks;
use crate::testing::ManualClock;
use crate::time::Time;
use crate::util::unwind::{catch, describe, discard};

impl Simulation {
    /// Creates a simulation of a Kubernetes operator, as it is written. It needs the `kube-testing`
    /// feature.
    ///
    /// `main` is your program from the point at which it has a client, and is called again after each
    /// crash. That client talks to the world's [`cluster`](super::World::cluster). The program can
    /// spawn tasks, and sleep or set time-outs with tokio, all on simulated time. It cannot use the
    /// network. A manager must come from `Manager::new`, and opens no port here.
    ///
    /// ```
    /// use deltafifo::controller::{Action, Controller};
    /// use deltafifo::kube::Cache;
    /// use deltafifo::testing::simulation::Simulation;
    /// use k8s_openapi::api::core::v1::{ConfigMap, Secret};
    /// use kube::{Api, Resource};
    ///
    /// async fn operator(client: kube::Client) -> anyhow::Result<()> {
    ///     let cache = Cache::new(client.clone());
    ///     let (maps, secrets) = (cache.reader::<ConfigMap>(), cache.reader::<Secret>());
    ///     let api = Api::<Secret>::default_namespaced(client);
    ///     let run = Controller::new(&maps).run_async(async |key, cx| {
    ///         if let (Some(map), []) = (cx.object(), &cx.owned(&secrets)?[..]) {
    ///             let mut secret = Secret::default();
    ///             secret.metadata.generate_name = Some(format!("{}-", key.name()));
    ///             secret.metadata.owner_references = Some(map.controller_owner_ref(&()).into_iter().collect());
    ///             api.create(&Default::default(), &secret).await?; // `api` should come from `cache.client()`.
    ///         }
    ///         Ok(Action::Done)
    ///     });
    ///     Ok(run.await?)
    /// }
    ///
    /// let story = Simulation::operator(operator)
    ///     .edit("write a map", |world, choices| {
    ///         let data = format!("data: {{colour: c{}}}", choices.below(100));
    ///         world.cluster().load(&format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{name: a}}, {data}}}")).unwrap();
    ///     })
    ///     .invariant("there is at most one secret", |world| world.cluster().list::<Secret>().len() <= 1)
    ///     .check(0..1000)
    ///     .unwrap_err();
    /// println!("{story}");
    /// ```
    ///
    /// Unless you set [`max_requests`](Self::max_requests), the program may make 1,000 requests in a
    /// simulated minute after each edit, besides those for Leases. A simulation cannot run inside a tokio runtime, so use
    /// a plain `#[test]`.
    pub fn operator<E: Display>(
        main: impl AsyncFn(kube::Client) -> Result<(), E> + Send + Sync + 'static,
    ) -> Self {
        Self::operator_with_outside((), async move |client, _| main(client).await)
    }
}

impl<S: Clone + Send + 'static> Simulation<S> {
    /// Like [`operator`](Simulation::operator), but with external state, such as a cloud's. `main` is
    /// also given a [`Client`], whose [`outside`](Client::outside) writes to that state and can fail
    /// like any other write.
    pub fn operator_with_outside<E: Display>(
        outside: S,
        main: impl AsyncFn(kube::Client, Client<S>) -> Result<(), E> + Send + Sync + 'static,
    ) -> Self {
        let main = Arc::new(main);
        let start = move |process: &mut Process<S>| {
            let (main, link) = (Arc::clone(&main), Link::new(process.number, &process.name));
            let (server, outside, for_client) =
                (Arc::clone(&process.server), process.client(), link.clone());
            let run = async move { main(for_client.client(server), outside).await };
            let run =
                run.map(|result| result.map_or_else(describe, |()| "it has stopped".to_owned()));
            process.program = Operator::start(run.boxed_local(), link, process);
        };
        let simulation =
            Self::with_outside(outside, start).max_requests(1000, Duration::from_secs(60));
        let simulation = simulation.setup(|world| world.followed.is_operator = true);
        Self { without: vec![Perturbation::Pause], ..simulation }
    }
}

/// What the runtime's hooks and the wakers tell the code that drives a process.
#[derive(Default)]
struct Signals {
    awaits_idle: AtomicBool,
    /// The runtime has become idle, or has moved its clock, whichever is awaited.
    has_happened: AtomicBool,
    is_main_woken: AtomicBool,
    driver: AtomicWaker,
}

impl Signals {
    fn on_hook(self: &Arc<Self>, is_idle: bool) -> impl Fn() + Send + Sync + use<> {
        let signals = Arc::clone(self);
        move || {
            if signals.awaits_idle.load(Relaxed) == is_idle {
                signals.has_happened.store(true, Relaxed);
                // This also keeps an idle runtime from moving its clock.
                signals.driver.wake();
            }
        }
    }

    fn await_hook(&self, is_idle: bool) {
        self.awaits_idle.store(is_idle, Relaxed);
        self.has_happened.store(false, Relaxed);
    }
}

impl Wake for Signals {
    fn wake(self: Arc<Self>) {
        self.is_main_woken.store(true, Relaxed);
        self.driver.wake();
    }
}

struct Operator {
    runtime: Runtime,
    /// It is `None` once it has ended.
    main: Option<LocalBoxFuture<'static, String>>,
    exit: Option<String>,
    signals: Arc<Signals>,
    link: Link,
    clock: ManualClock,
    /// The same moment on the runtime's clock and on the crate's.
    origin: (Instant, Time),
}

impl Operator {
    fn start<S: 'static>(
        main: LocalBoxFuture<'static, String>,
        link: Link,
        process: &Process<S>,
    ) -> Option<Box<dyn Program<S>>> {
        let (now, seed, panics) = (process.clock.now(), process.number, process.panics.clone());
        let signals = Arc::new(Signals { is_main_woken: true.into(), ..Signals::default() });
        let mut builder = Builder::new_current_thread();
        // These are the threads of `spawn_blocking`.
        builder.on_thread_start(move || std::mem::forget(panics.watch()));
        builder.enable_time().start_paused(true);
        builder.on_thread_park(signals.on_hook(true)).on_thread_unpark(signals.on_hook(false));
        let (runtime, clock) = (builder.build().ok()?, ManualClock::simulated(seed));
        clock.advance(now - Time::START);
        let origin = (runtime.block_on(async { Instant::now() }), now);
        Some(Box::new(Self { runtime, main: Some(main), exit: None, signals, link, clock, origin }))
    }

    /// Jumps to `from`, and then runs until it sends a request, or is idle at `limit`.
    fn drive(&mut self, from: Time, limit: Time) {
        let Self { runtime, main, exit, signals, link, clock, origin: (instant, time) } = self;
        let (_current, waker) = (clock.make_current(), Waker::from(Arc::clone(signals)));
        {
            let mut state = link.state.lock();
            (state.is_woken, state.has_sent) = (false, false);
        }
        runtime.block_on(async {
            if from > clock.now() {
                let gap = from - clock.now();
                clock.advance(gap);
                advance(gap).await;
            }
            loop {
                signals.await_hook(true);
                poll_fn(|cx| {
                    signals.driver.register(cx.waker());
                    if let Some(running) =
                        main.as_mut().filter(|_| signals.is_main_woken.swap(false, Relaxed))
                    {
                        signals.await_hook(true);
                        *exit = match catch(|| running.poll_unpin(&mut Context::from_waker(&waker)))
                        {
                            Ok(Poll::Pending) => return Poll::Pending,
                            Ok(Poll::Ready(why)) => Some(why),
                            Err(panic) => {
                                hooks::panicked(|| format!("the program {panic}"));
                                Some(panic.to_string())
                            }
                        };
                        discard(main.take());
                    }
                    if signals.has_happened.load(Relaxed) || exit.is_some() {
                        Poll::Ready(())
                    } else {
                        Poll::Pending
                    }
                })
                .await;
                if main.is_none() || link.state.lock().has_sent || clock.now() >= limit {
                    return;
                }
                signals.await_hook(false);
                let mut timer =
                    pin!(sleep_until(*instant + (next_alarm(clock).min(limit) - *time)));
                poll_fn(|cx| {
                    signals.driver.register(cx.waker());
                    if signals.has_happened.load(Relaxed) {
                        Poll::Ready(())
                    } else {
                        timer.poll_unpin(cx)
                    }
                })
                .await;
                clock.advance(*time + instant.elapsed() - clock.now());
            }
        });
    }
}

/// tokio's timers are in whole milliseconds.
fn next_alarm(clock: &ManualClock) -> Time {
    let millis = (clock.next_deadline() - Time::START).as_nanos().div_ceil(1_000_000);
    Time::START + Duration::from_millis(u64::try_from(millis).unwrap_or(u64::MAX))
}

impl<S: 'static> Program<S> for Operator {
    fn is_woken(&self, now: Time) -> bool {
        let state = self.link.state.lock();
        // Another process's timer can stop the others' time short, which leaves this one ahead.
        let is_due = !state.is_frozen && self.clock.now() <= now;
        is_due
            && (state.is_woken || self.exit.is_some() || self.signals.is_main_woken.load(Relaxed))
    }

    fn wake(&self) {
        self.link.state.lock().is_woken = true;
    }

    fn poll(&mut self, now: Time) -> Option<String> {
        self.drive(now, now);
        self.exit.take()
    }

    fn deadline(&self, now: Time) -> Time {
        match self.clock.now() {
            _ if self.link.state.lock().is_frozen => Time::NEVER,
            ahead if ahead > now => ahead,
            _ => next_alarm(&self.clock),
        }
    }

    fn run_until(&mut self, now: Time, limit: Time) -> Time {
        if self.link.state.lock().is_frozen || self.clock.now() >= limit {
            return limit;
        }
        self.drive(now, limit);
        self.clock.now().min(limit)
    }

    fn new_feeds(&self) -> Vec<Box<dyn AnyFeed<S>>> {
        self.link.new_feeds()
    }

    fn hidden(&self, world: &World<S>) -> Vec<String> {
        self.link.hidden(&world.followed.written)
    }

    fn set_trouble(&mut self, trouble: Trouble, has_it: bool) {
        match trouble {
            Trouble::CutOff if has_it => self.link.cut(),
            Trouble::CutOff => self.link.state.lock().is_cut_off = false,
            Trouble::Frozen => self.link.state.lock().is_frozen = has_it,
        }
        Program::<S>::wake(self);
    }
}

impl Drop for Operator {
    fn drop(&mut self) {
        let (_context, _current) = (self.runtime.enter(), self.clock.make_current());
        discard(self.main.take());
    }
}
