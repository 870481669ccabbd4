//! Runs a controller on sources that lag and fail, with handlers that write.
//!
//! When a key runs is left to the library. What is checked is that no answer is untrue or older than
//! the key's own writes, that trouble causes no flood, and that every wait ends once the faults do.

pub mod ops;
mod reads;
mod sources;
mod working;
mod writes;

use std::time::Duration;

use deltafifo::controller::Controller;
use deltafifo::informer::InformerOptions;
use deltafifo::testing::ManualClock;

use super::Verdict;
use super::controller::Return;
use super::input::{Below, KEYS};
use super::runs::Runs;
use crate::reference::controller::partition_of;
use crate::reference::history::{Flaw, Object};
use crate::reference::{Key, Millis, Reached};
use ops::{AppKey, Change, Delay, Op, Query, Setup, Write};
use reads::Read;
use sources::{IndexedStore, Source};
use writes::{InFlight, Request, Written};

const APPS: usize = 0;
const CHILDREN: usize = 1;

fn source_of(store: usize, key: Key) -> usize {
    2 * store + partition_of(key)
}

fn flaw(Below(number): Below<8>) -> Flaw {
    match number {
        6 => Flaw::Unindexable,
        7 => Flaw::Refused,
        _ => Flaw::None,
    }
}

/// What is known about one key of the controller.
#[derive(Default)]
struct App {
    /// Whether its latest run was for its object, or for the lack of one, and not a clean-up.
    had_subject: bool,
    /// The reads of its latest run.
    reads: Vec<Read>,
    /// What its runs read when they are left to themselves.
    habits: Vec<(usize, Query)>,
    in_flight: Vec<InFlight>,
    /// The objects that its latest run has put, each with its store.
    put: Vec<(usize, Object)>,
    /// The writes that runs must see if they begin from now on.
    written: Vec<Written>,
    /// The writes that its latest run must see.
    must_see: Vec<Written>,
}

struct Day {
    setup: Setup,
    clock: ManualClock,
    apps: [App; KEYS as usize],
    runs: Runs<Object>,
    sources: [Source; 4],
    stores: [IndexedStore; 2],
    /// The last even number that was used to name a child.
    names: Key,
    reached: Reached,
}

pub fn run(setup: Setup, ops: &[Op]) -> Verdict<Reached> {
    let mut day = Day::new(setup);
    if setup.warm {
        (0..4).try_for_each(|source| day.sources[source].drain(0).map(drop))?;
    }
    day.poll()?;
    for (step, &op) in ops.iter().enumerate() {
        day.apply(op).and_then(|()| day.poll()).map_err(|why| format!("step {step}: {why}"))?;
    }
    day.settle().map_err(|why| format!("after the faults: {why}"))?;
    Ok(day.reached)
}

impl Day {
    fn new(setup: Setup) -> Self {
        let clock = ManualClock::new();
        let stores = ["apps", "children"].map(|name| IndexedStore::new(name, &clock));
        let options = match setup.ordered_versions {
            true => InformerOptions::new().ordered_versions(),
            false => InformerOptions::new(),
        };
        let mut sources = [0, 1, 2, 3].map(|n| Source::new(&stores[n / 2], n % 2, options.clone()));
        for app in 0..3 {
            sources[source_of(APPS, app)].put(app, app, Flaw::None);
        }
        let mut controller = Controller::new(&stores[APPS].store)
            .workers(3)
            .sync_timeout(Duration::MAX)
            .queue(|queue| queue.backoff(Duration::from_millis(5), Duration::from_secs(10)));
        if setup.declared {
            controller = controller.reads(&stores[CHILDREN].store);
        }
        let (apps, runs) = (Default::default(), Runs::new(controller));
        Self {
            setup,
            clock,
            apps,
            runs,
            sources,
            stores,
            names: KEYS.into(),
            reached: Reached::new(),
        }
    }

    fn apply(&mut self, op: Op) -> Verdict {
        let now = self.now();
        match op {
            Op::Edit(Below(store), key, change) => {
                let source = &mut self.sources[source_of(store.into(), key.key())];
                match change {
                    Change::Put(owner, number) => {
                        _ = source.put(key.key(), owner.key(), flaw(number))
                    }
                    Change::Delete => source.delete(key.key()),
                }
            }
            Op::Step(Below(source)) => _ = self.sources[usize::from(source)].step(now)?,
            Op::Drain(Below(source)) => _ = self.sources[usize::from(source)].drain(now)?,
            Op::Disturb(Below(source), trouble) => {
                self.sources[usize::from(source)].disturb(trouble)
            }
            Op::Repair(Below(source)) => self.sources[usize::from(source)].repair(),
            Op::Pass(span) => self.pass(span as Millis),
            Op::Trigger(app) => self.runs.handle.trigger(app.key()),
            Op::Pause => self.runs.handle.pause(),
            Op::Resume => self.resume(),
            Op::CancelAll => {
                self.apps.iter_mut().for_each(|app| app.in_flight.clear());
                self.runs.cancel_all();
            }
            Op::Work(span, creation) => self.work(span as Millis, creation)?,
            Op::Read(app, ..) | Op::Write(app, ..) | Op::Arrive(app, _) | Op::End(app, _) => {
                return self.pick_running(app).map_or(Ok(()), |app| self.apply_in_run(app, op));
            }
        }
        Ok(())
    }

    fn apply_in_run(&mut self, app: Key, op: Op) -> Verdict {
        match op {
            Op::Read(_, Below(store), query) => {
                self.apps[usize::from(app)].habits.push((store.into(), query));
                self.read(app, store.into(), query)?;
            }
            Op::Write(_, Write { store, key, change, fate, is_named }, delay) => {
                let request =
                    Request { store: store.0.into(), key: key.key(), change, fate, is_named };
                let arrivals = match delay {
                    Delay::None => 2,
                    Delay::Answer => 1,
                    Delay::RequestAndAnswer => 0,
                };
                self.write(app, request, arrivals);
            }
            Op::Arrive(_, which) => {
                if let Some(position) = which.among(self.apps[usize::from(app)].in_flight.len()) {
                    self.arrive(app, position);
                }
            }
            Op::End(_, how) => self.end(app, how),
            _ => unreachable!("no run takes part in {op:?}"),
        }
        Ok(())
    }

    /// Lets the controller begin runs, and checks what each is told about its object.
    fn poll(&mut self) -> Verdict {
        for app in self.runs.poll() {
            let state = &mut self.apps[usize::from(app)];
            state.must_see.append(&mut state.written);
            state.reads.clear();
            state.put.clear();
            state.had_subject = self.runs.get(app).is_some_and(|run| run.cx.deleted().is_none());
            self.judge_subject(app)?;
            if self.setup.reads_back {
                self.read_back(app)?;
            }
        }
        Ok(())
    }

    /// The run's requests and answers that are still on their way are lost.
    fn end(&mut self, app: Key, how: Return) {
        self.apps[usize::from(app)].in_flight.clear();
        let unknown = self.runs.get(app).and_then(|mut run| run.unknown.take());
        self.runs.end(app, how.result(unknown));
    }

    /// Another leader may have written anything meanwhile, and every key must see all of it.
    fn resume(&mut self) {
        if !self.runs.handle.is_paused() {
            return;
        }
        for (number, source) in self.sources.iter_mut().enumerate() {
            source.lists.explained += 1;
            let (version, kind) = (source.history.version(), "a read after resuming");
            for key in source.history.keys() {
                for app in &mut self.apps {
                    app.written.push(Written { source: number, key, version, kind });
                }
            }
        }
        self.runs.handle.resume();
    }

    fn running(&self) -> Vec<Key> {
        (0..KEYS.into()).filter(|&app| self.runs.get(app).is_some()).collect()
    }

    fn pick_running(&self, which: AppKey) -> Option<Key> {
        let running = self.running();
        which.among(running.len()).map(|position| running[position])
    }

    fn now(&self) -> Millis {
        self.clock.elapsed().as_millis() as Millis
    }

    fn pass(&self, span: Millis) {
        self.clock.advance(Duration::from_millis(span));
    }
}
