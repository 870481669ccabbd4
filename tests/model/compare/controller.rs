//! Steps a controller's runs one read at a time, between writes to the stores that they read.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Poll, Wake, Waker};
use std::time::Duration;

use arbitrary::Arbitrary;
use deltafifo::controller::{Action, Context, Controller, Failure, Handle, KeyState, Unknown};
use deltafifo::testing::ManualClock;
use deltafifo::{Index, Partitions, Store};

use super::input::{Below, SmallKey};
use super::{Verdict, same};
use crate::reference::controller::{self as reference, *};
use crate::reference::{Key, Reached};

type AppKey = Below<3>;
/// One of the two stores, or one of a store's two partitions.
type Which = Below<2>;
/// A group and a colour.
type Contents = (Below<3>, Below<2>);

#[derive(Arbitrary, Clone, Copy, Debug)]
pub enum Op {
    PutApp(AppKey),
    DeleteApp(AppKey),
    Trigger(AppKey),
    Put(Which, SmallKey, Contents),
    Delete(Which, SmallKey),
    /// Lists a partition's two keys.
    List(Which, Which, [Option<Contents>; 2]),
    RemovePartition(Which, Which),
    /// Starts a run of each key that is due.
    Start,
    Get(AppKey, Which, SmallKey),
    Indexed(AppKey, Which, Below<3>),
    All(AppKey, Which),
    End(AppKey, Return),
    CancelAll,
}

#[derive(Arbitrary, Clone, Copy, Debug)]
pub enum Return {
    Done,
    Failed,
    FailedForGood,
    /// Passes on the run's last read that was unknown, or else succeeds.
    Unknown,
}

const PARTITIONS: [&str; 2] = ["even", "odd"];

/// A handler that waits to be told what to return.
struct Run {
    cx: Context<usize, usize>,
    waker: Waker,
    unknown: Option<Unknown>,
    result: Option<Result<Action, Failure>>,
}

struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, SeqCst);
    }
}

type IndexedStore = (Partitions<Key, Object>, Index<Key, Object, u8>);

struct Pair<'a> {
    apps: Store<usize, usize>,
    stores: [IndexedStore; 2],
    /// The controller is paused between operations, so that a key which is due stays so.
    handle: Handle<usize>,
    controller: Pin<&'a mut dyn Future<Output = ()>>,
    woken: Arc<Woken>,
    runs: &'a RefCell<[Option<Run>; 3]>,
    reference: reference::Controller,
}

pub fn run((): (), ops: &[Op]) -> Verdict<Reached> {
    let apps = Store::keyed_by(|app: &usize| *app).clock(&ManualClock::new()).build();
    assert!(apps.replace([]).is_ok());
    let stores = [(); 2].map(|()| {
        let mut builder =
            Store::keyed_by(|it: &Object| it.key).version(|it| 2 * it.group + it.colour);
        let index = builder.index(|it| [it.group]);
        (builder.build_partitioned(|key| PARTITIONS[partition_of(*key)]), index)
    });
    let hour = Duration::from_secs(3600);
    let controller = Controller::new(&apps)
        .workers(3)
        .filter_store(&stores[FILTERED].0, |object| object.colour)
        .queue(|queue| queue.backoff(hour, hour).backoff_floor(Duration::ZERO));
    let (handle, runs) = (controller.handle(), RefCell::<[Option<Run>; 3]>::default());
    let handler = async |key: usize, cx| {
        let waker = poll_fn(|task| Poll::Ready(task.waker().clone())).await;
        runs.borrow_mut()[key] = Some(Run { cx, waker, unknown: None, result: None });
        let result = || runs.borrow_mut()[key].take_if(|run| run.result.is_some())?.result;
        poll_fn(|_| result().map_or(Poll::Pending, Poll::Ready)).await
    };
    let controller = pin!(async { controller.run_async(handler).await.unwrap() });
    let (woken, reference) = (Arc::new(Woken(true.into())), Default::default());
    let mut pair = Pair { apps, stores, handle, controller, woken, runs: &runs, reference };
    pair.handle.pause();
    pair.poll();
    for (step, &op) in ops.iter().enumerate() {
        pair.apply(op).and_then(|()| pair.check()).map_err(|why| format!("step {step}: {why}"))?;
    }
    Ok(pair.reference.reached)
}

fn object(key: Key, (group, colour): Contents) -> Object {
    Object { key, group: group.0, colour: colour.0 }
}

impl Pair<'_> {
    fn apply(&mut self, op: Op) -> Verdict {
        match op {
            Op::PutApp(Below(key)) => {
                assert!(self.apps.update(key.into()).is_ok());
                let app = &mut self.reference.apps[usize::from(key)];
                (app.exists, app.is_due) = (true, true);
            }
            Op::DeleteApp(Below(key)) => {
                assert!(self.apps.delete_key(&usize::from(key)).is_ok());
                let app = &mut self.reference.apps[usize::from(key)];
                if app.exists {
                    (app.exists, app.is_due, app.deletions) = (false, true, app.deletions + 1);
                }
            }
            Op::Trigger(Below(key)) => {
                self.handle.trigger(key.into());
                self.reference.apps[usize::from(key)].is_due = true;
            }
            Op::Put(store, key, contents) => self.write(store, key.key(), Some(contents)),
            Op::Delete(store, key) => self.write(store, key.key(), None),
            Op::List(store, partition, contents) => self.list(store, partition, contents),
            Op::RemovePartition(Below(store), Below(partition)) => {
                let (store, partition) = (usize::from(store), usize::from(partition));
                self.stores[store].0.remove(PARTITIONS[partition]);
                self.reference.change(store, |store| {
                    let old = std::mem::take(&mut store.partitions[partition]);
                    store.lessons += u32::from(old != Partition::Unwatched);
                    store.objects.retain(|it| partition_of(it.key) != partition);
                });
            }
            Op::Start => return self.start(),
            Op::Get(app, store, key) => return self.read(app, store, Query::Key(key.key())),
            Op::Indexed(app, store, group) => return self.read(app, store, Query::Group(group.0)),
            Op::All(app, store) => return self.read(app, store, Query::All),
            Op::End(Below(key), how) => self.end(key.into(), how),
            Op::CancelAll => {
                self.handle.cancel_running();
                self.poll();
                self.runs.take();
                (0..3).for_each(|key| self.reference.end(key, Some(Ending::Cancelled)));
            }
        }
        Ok(())
    }

    fn write(&mut self, Below(store): Which, key: Key, contents: Option<Contents>) {
        let (store, partition) = (usize::from(store), partition_of(key));
        let (writer, new) =
            (self.stores[store].0.add(PARTITIONS[partition]), contents.map(|it| object(key, it)));
        assert!(
            new.map_or_else(|| writer.delete_key(&key).is_ok(), |it| writer.update(it).is_ok())
        );
        self.reference.change(store, |store| {
            if store.partitions[partition] == Partition::Unwatched {
                store.partitions[partition] = Partition::Unsynced;
            }
            store.objects.retain(|it| it.key != key);
            store.objects.extend(new);
        });
    }

    fn list(&mut self, Below(store): Which, partition: Which, contents: [Option<Contents>; 2]) {
        let keys = [partition.key(), partition.key() + 2].into_iter();
        let objects: Vec<_> =
            keys.zip(contents).filter_map(|(key, it)| Some(object(key, it?))).collect();
        let (store, partition) = (usize::from(store), usize::from(partition.0));
        assert!(self.stores[store].0.add(PARTITIONS[partition]).replace(objects.clone()).is_ok());
        self.reference.change(store, |store| {
            (store.partitions[partition], store.lessons) = (Partition::Synced, store.lessons + 1);
            store.objects.retain(|it| partition_of(it.key) != partition);
            store.objects.extend(objects);
        });
    }

    fn start(&mut self) -> Verdict {
        let was_running = self.runs.borrow().each_ref().map(Option::is_some);
        self.handle.resume();
        self.poll();
        self.handle.pause();
        let runs = self.runs.borrow();
        let subject = |Run { cx, .. }: &Run| match (cx.object(), cx.deleted()) {
            (Some(_), _) => (*cx.key(), Subject::Object),
            (_, Some(_)) => (*cx.key(), Subject::Deletion),
            _ => (*cx.key(), Subject::Absent),
        };
        let started = runs.iter().flatten().map(subject).filter(|&(key, _)| !was_running[key]);
        same("what started", started.collect(), self.reference.start())
    }

    fn read(&mut self, Below(key): AppKey, Below(store): Which, query: Query) -> Verdict {
        let (key, number, mut runs) =
            (usize::from(key), usize::from(store), self.runs.borrow_mut());
        let (Some(run), (store, index)) = (&mut runs[key], &self.stores[number]) else {
            return Ok(());
        };
        let answer = match query {
            Query::Key(key) => run.cx.get(store, &key).map(Vec::from_iter),
            Query::Group(group) => run.cx.indexed(index, &group),
            _ => run.cx.list(store).map(|all| all.iter().map(|(_, it)| Arc::clone(it)).collect()),
        };
        let answer = answer.map_err(|unknown| run.unknown = Some(unknown)).ok().map(|objects| {
            let mut objects: Vec<Object> = objects.iter().map(|object| **object).collect();
            objects.sort();
            objects
        });
        same("the answer", answer, self.reference.read(key, number, query))
    }

    fn end(&mut self, key: usize, how: Return) {
        if let Some(run) = &mut self.runs.borrow_mut()[key] {
            let (result, ending) = match (how, run.unknown.take()) {
                (Return::Unknown, Some(unknown)) => (Err(unknown.into()), None),
                (Return::Done | Return::Unknown, _) => (Ok(Action::Done), Some(Ending::Done)),
                (Return::Failed, _) => (Err("no".into()), Some(Ending::Failed)),
                (Return::FailedForGood, _) => {
                    (Err(Failure::permanent("no")), Some(Ending::FailedForGood))
                }
            };
            run.result = Some(result);
            run.waker.wake_by_ref();
            self.reference.end(key, ending);
        }
        self.poll();
    }

    fn poll(&mut self) {
        let waker = Waker::from(Arc::clone(&self.woken));
        while self.woken.0.swap(false, SeqCst) {
            let task = &mut std::task::Context::from_waker(&waker);
            assert!(self.controller.as_mut().poll(task).is_pending());
        }
    }

    fn check(&self) -> Verdict {
        self.reference.apps.iter().enumerate().try_for_each(|(key, app)| {
            let (report, is_running) = (self.handle.explain(&key), app.run.is_some());
            let is = |state| report.state == state;
            same(&format!("whether {key} runs"), is(KeyState::Running), is_running)?;
            same(
                &format!("whether {key} is due"),
                is(KeyState::Queued),
                app.is_due && !is_running,
            )?;
            same(
                &format!("the number of {key}'s edges"),
                report.dependencies.len(),
                app.reads.len(),
            )
        })
    }
}
