//! Steps a controller's runs one read at a time, between writes to the stores that they read.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use arbitrary::Arbitrary;
use deltafifo::controller::{Action, Controller, Failure, KeyState, Unknown};
use deltafifo::testing::ManualClock;
use deltafifo::{Index, Partitions, Store};

use super::input::{Below, SmallKey};
use super::runs::Runs;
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

impl Return {
    pub fn result(self, unknown: Option<Unknown>) -> Result<Action, Failure> {
        match (self, unknown) {
            (Self::Unknown, Some(unknown)) => Err(unknown.into()),
            (Self::Done | Self::Unknown, _) => Ok(Action::Done),
            (Self::Failed, _) => Err("no".into()),
            (Self::FailedForGood, _) => Err(Failure::permanent("no")),
        }
    }
}

pub const PARTITIONS: [&str; 2] = ["even", "odd"];

type IndexedStore = (Partitions<Key, Object>, Index<Key, Object, u8>);

struct Pair {
    apps: Store<Key, Key>,
    stores: [IndexedStore; 2],
    /// The controller is paused between operations, so that a key which is due stays so.
    runs: Runs<Key>,
    reference: reference::Controller,
}

pub fn run((): (), ops: &[Op]) -> Verdict<Reached> {
    let apps = Store::keyed_by(|app: &Key| *app).clock(&ManualClock::new()).build();
    assert!(apps.replace([]).is_ok());
    let stores = ["plain", "filtered"].map(|name| {
        let mut builder =
            Store::keyed_by(|it: &Object| it.key).name(name).version(|it| 2 * it.group + it.colour);
        let index = builder.index(|it| [it.group]);
        (builder.build_partitioned(|key| PARTITIONS[partition_of(*key)]), index)
    });
    let hour = Duration::from_secs(3600);
    let controller = Controller::new(&apps)
        .workers(3)
        .filter_store(&stores[FILTERED].0, |object| object.colour)
        .queue(|queue| queue.backoff(hour, hour).backoff_floor(Duration::ZERO));
    let mut pair =
        Pair { apps, stores, runs: Runs::new(controller), reference: Default::default() };
    pair.runs.handle.pause();
    pair.runs.poll();
    for (step, &op) in ops.iter().enumerate() {
        pair.apply(op).and_then(|()| pair.check()).map_err(|why| format!("step {step}: {why}"))?;
    }
    Ok(pair.reference.reached)
}

fn object(key: Key, (group, colour): Contents) -> Object {
    Object { key, group: group.0, colour: colour.0 }
}

impl Pair {
    fn apply(&mut self, op: Op) -> Verdict {
        match op {
            Op::PutApp(Below(key)) => {
                assert!(self.apps.update(key.into()).is_ok());
                let app = &mut self.reference.apps[usize::from(key)];
                (app.exists, app.is_due) = (true, true);
            }
            Op::DeleteApp(Below(key)) => {
                assert!(self.apps.delete_key(&Key::from(key)).is_ok());
                let app = &mut self.reference.apps[usize::from(key)];
                if app.exists {
                    (app.exists, app.is_due, app.deletions) = (false, true, app.deletions + 1);
                }
            }
            Op::Trigger(Below(key)) => {
                self.runs.handle.trigger(key.into());
                self.reference.apps[usize::from(key)].is_due = true;
            }
            Op::Put(store, key, contents) => self.write(store, key.key(), Some(contents)),
            Op::Delete(store, key) => self.write(store, key.key(), None),
            Op::List(store, partition, contents) => self.list(store, partition, contents),
            Op::RemovePartition(Below(store), Below(partition)) => {
                let (store, partition) = (usize::from(store), usize::from(partition));
                self.stores[store].0.remove(PARTITIONS[partition]);
                self.reference.change(store, |store| {
                    store.partitions[partition] = Partition::Unwatched;
                    store.objects.retain(|it| partition_of(it.key) != partition);
                });
            }
            Op::Start => return self.start(),
            Op::Get(app, store, key) => return self.read(app, store, Query::Key(key.key())),
            Op::Indexed(app, store, group) => return self.read(app, store, Query::Group(group.0)),
            Op::All(app, store) => return self.read(app, store, Query::All),
            Op::End(Below(key), how) => self.end(key.into(), how),
            Op::CancelAll => {
                self.runs.cancel_all();
                self.runs.poll();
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
            store.partitions[partition] = Partition::Synced;
            store.objects.retain(|it| partition_of(it.key) != partition);
            store.objects.extend(objects);
        });
    }

    fn start(&mut self) -> Verdict {
        self.runs.handle.resume();
        let started = self.runs.poll();
        self.runs.handle.pause();
        let subject = |key: Key| {
            let run = self.runs.get(key).expect("it has started");
            match (run.cx.object(), run.cx.deleted()) {
                (Some(_), _) => (key.into(), Subject::Object),
                (_, Some(_)) => (key.into(), Subject::Deletion),
                _ => (key.into(), Subject::Absent),
            }
        };
        same("what started", started.into_iter().map(subject).collect(), self.reference.start())
    }

    fn read(&mut self, app: AppKey, Below(store): Which, query: Query) -> Verdict {
        let (key, number) = (usize::from(app.0), usize::from(store));
        let (Some(mut run), (store, index)) = (self.runs.get(app.key()), &self.stores[number])
        else {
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

    fn end(&mut self, key: Key, how: Return) {
        let Some(unknown) = self.runs.get(key).map(|mut run| run.unknown.take()) else { return };
        let ending = match how {
            Return::Unknown if unknown.is_some() => None,
            Return::Done | Return::Unknown => Some(Ending::Done),
            Return::Failed => Some(Ending::Failed),
            Return::FailedForGood => Some(Ending::FailedForGood),
        };
        self.runs.end(key, how.result(unknown));
        self.runs.poll();
        let app = &mut self.reference.apps[usize::from(key)];
        app.is_due |= app.may_be_due && self.runs.handle.explain(&key).state == KeyState::Queued;
        self.reference.end(key.into(), ending);
    }

    fn check(&self) -> Verdict {
        self.reference.apps.iter().enumerate().try_for_each(|(key, app)| {
            let (report, is_running) = (self.runs.handle.explain(&(key as Key)), app.run.is_some());
            let is = |state| report.state == state;
            same(&format!("whether {key} runs"), is(KeyState::Running), is_running)?;
            same(
                &format!("whether {key} is due"),
                is(KeyState::Queued),
                app.is_due && !is_running,
            )?;
            let named: BTreeSet<_> = report.dependencies.iter().map(ToString::to_string).collect();
            same(&format!("the number of {key}'s dependencies"), named.len(), app.dependencies())
        })
    }
}
