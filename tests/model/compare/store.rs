//! Runs a case on a store and its queues, and compares all that can be seen after each operation.

use std::sync::Arc;

use std::collections::BTreeSet;
use std::time::Duration;

use arbitrary::Arbitrary;
use deltafifo::testing::ManualClock;
use deltafifo::{Lookup, Reader, Write};

use super::callbacks::{ByValue, Callbacks, Indexes, add_late_index, blamed};
use super::input::{Below, KEYS, Options, Outcome};
use super::queues::Subscriber;
use super::snapshots::Held;
use super::store_ops::{Batched, Burst, BurstAction, Delivery, Op, Spec, Which};
use super::waits::{self, Task};
use super::writes::{OpenList, Writers};
use super::{Verdict, same};
use crate::reference::index::Table;
use crate::reference::object::Object;
use crate::reference::partition::{NAMES, name_of};
use crate::reference::queue::Queue;
use crate::reference::store::{Start, Store as Model};
use crate::reference::wait::Expected;
use crate::reference::{Key, Millis, Reached};

const MAX_QUEUES: usize = 4;
const MAX_LISTS: usize = 3;
const MAX_SNAPSHOTS: usize = 3;
const MAX_WAITS: usize = 8;

#[derive(Arbitrary, Clone, Copy, Debug)]
pub struct Setup {
    pub ignore_unkeyable: bool,
    /// It starts with both partitions, and writes to the first.
    pub split: bool,
    pub first_queue: (Delivery, Options),
}

/// Runs `ops`, then drops the writer and drains every queue.
pub fn run(setup: Setup, ops: &[Op]) -> Verdict<Reached> {
    let mut run = Run::new(setup);
    run.subscribe(setup.first_queue.0, setup.first_queue.1);
    for (number, &op) in ops.iter().enumerate() {
        run.step(op).map_err(|why| format!("at operation {number}, {op:?}:\n{why}"))?;
    }
    run.finish().map_err(|why| format!("while draining at the end:\n{why}"))
}

struct Run {
    writers: Writers,
    view: View,
    /// The newest first.
    lists: Vec<OpenList>,
    serial: u32,
    /// How many more operations go unchecked.
    unseen: u8,
}

/// All that outlives the writer.
struct View {
    clock: ManualClock,
    reader: Reader<Key, Object>,
    indexes: Indexes,
    /// In step with the reference's queues.
    subscribers: Vec<Subscriber>,
    /// In step with the reference's waits.
    waits: Vec<Task>,
    late_index: Option<ByValue>,
    snapshots: Vec<Held>,
}

impl Run {
    fn new(setup: Setup) -> Self {
        let (clock, callbacks) = (ManualClock::new(), Callbacks::default());
        let (builder, indexes) = callbacks.builder(&clock, setup.ignore_unkeyable);
        let mut model = Model::new(setup.ignore_unkeyable);
        let (store, part, partitions) = if setup.split {
            let partitions = builder.build_partitioned(|&key| name_of(key));
            let [(store, part), _] =
                NAMES.map(|it| (partitions.add(it), model.add_partition(Some(it))));
            (store, part, Some(partitions))
        } else {
            (builder.build(), model.add_partition(None), None)
        };
        Self {
            view: View {
                clock,
                reader: store.reader(),
                indexes,
                subscribers: Vec::new(),
                waits: Vec::new(),
                late_index: None,
                snapshots: Vec::new(),
            },
            writers: Writers { store, part, partitions, model, callbacks },
            lists: Vec::new(),
            serial: 0,
            unseen: 0,
        }
    }

    fn serial(&mut self) -> u32 {
        self.serial += 1;
        self.serial
    }

    fn object(&mut self, spec: Spec) -> Object {
        spec.object(self.serial())
    }

    fn step(&mut self, op: Op) -> Verdict {
        self.apply(op)?;
        self.writers.callbacks.check()?;
        let model = &mut self.writers.model;
        if let Some(gone) = self.view.subscribers.iter().position(Subscriber::is_gone) {
            self.view.subscribers.remove(gone);
            model.reached.extend(model.queues.remove(gone).line.reached);
            model.reached.insert("queue dropped");
        }
        // A wait makes progress only while it is polled.
        let is_waiting = !self.view.waits.is_empty();
        self.unseen = if is_waiting { 0 } else { self.unseen.saturating_sub(1) };
        if matches!(op, Op::Advance(_)) || self.unseen > 0 {
            Ok(())
        } else {
            self.view.check(model)
        }
    }

    fn apply(&mut self, op: Op) -> Verdict {
        let serial = self.serial();
        match op {
            Op::Update(spec) => self.writers.update(spec.object(serial))?,
            Op::Delete(spec) => self.writers.delete(spec.object(serial))?,
            Op::DeleteKey(key) => self.writers.delete_key(key.key())?,
            Op::Batch(writes) => {
                let writes = writes.map(|write| match write {
                    Batched::Update(spec) => Write::Update(self.object(spec)),
                    Batched::Delete(spec) => Write::Delete(self.object(spec)),
                    Batched::DeleteKey(key) => Write::DeleteKey(key.key()),
                });
                self.writers.batch(writes.into())?;
            }
            Op::LookAway(steps) => self.unseen = steps.0,
            Op::Refuse(garbled) => self.writers.refuse(garbled, serial),
            Op::Resync => self.writers.resync()?,
            Op::Burst(burst) => self.burst(burst)?,
            Op::Close => self.writers.close(),

            Op::Replace(specs) => {
                let list = specs.into_iter().flatten().map(|spec| self.object(spec)).collect();
                self.writers.replace(list)?;
            }
            Op::Begin => {
                self.lists.insert(0, self.writers.begin());
                for oldest in self.lists.split_off(self.lists.len().min(MAX_LISTS)) {
                    self.writers.abandon(oldest);
                }
            }
            Op::Push(which, spec) => {
                if let Some(at) = self.list(which) {
                    self.writers.push(&mut self.lists[at], spec.object(serial))?;
                }
            }
            Op::PushGarbled(which, garbled) => {
                if let Some(at) = self.list(which) {
                    self.writers.push_garbled(&mut self.lists[at], garbled, serial)?;
                }
            }
            Op::Commit(which) => {
                if let Some(at) = self.list(which) {
                    self.writers.commit(self.lists.remove(at))?;
                }
            }
            Op::Abandon(which) => {
                if let Some(at) = which.among(self.lists.len()) {
                    self.writers.abandon(self.lists.remove(at));
                }
            }

            Op::UsePartition(name) => self.writers.switch_to(NAMES[usize::from(name.0)]),
            Op::RemovePartition(name) => self.writers.remove(NAMES[usize::from(name.0)])?,

            Op::Snapshot => {
                self.view.snapshots.insert(0, Held::new(&self.view.reader, &self.writers.model));
                self.view.snapshots.truncate(MAX_SNAPSHOTS);
            }
            Op::DropSnapshot(which) => {
                if let Some(at) = which.among(self.view.snapshots.len()) {
                    self.view.snapshots.remove(at);
                }
            }
            Op::AddIndex => {
                self.view.late_index = Some(add_late_index(&self.view.reader));
                self.view.snapshots.iter_mut().for_each(|held| held.late_index = None);
                self.writers.model.add_late_index();
            }
            Op::DropIndex => (self.view.late_index, self.writers.model.late_index) = (None, None),
            Op::WaitForVersion(key, version) => self.wait(key.key(), Expected::Version(version.0)),
            Op::WaitForDeletion(key, identity) => {
                self.wait(key.key(), Expected::Deletion(identity.optional()));
            }
            Op::CancelWait(which) => {
                if let Some(at) = which.among(self.view.waits.len()) {
                    drop((self.view.waits.remove(at), self.writers.model.waits.remove(at)));
                }
            }

            Op::Subscribe(delivery, options) => self.subscribe(delivery, options),
            Op::Unsubscribe(which) => self.on(which, |queue, _| {
                queue.drop_handle();
                Ok(())
            })?,
            Op::CloseQueue(which) => {
                let store = self.view.reader.clone();
                self.on(which, |queue, model| queue.close(model, &store))?;
            }
            Op::Pop(which) => self.on(which, Subscriber::pop)?,
            Op::PopBatch(which, max) => {
                self.on(which, |queue, model| queue.pop_batch(model, max.0.into()))?;
            }
            Op::Drain(which) => {
                self.on(which, |queue, model| queue.pop_batch(model, usize::MAX))?
            }
            Op::Lease(which) => self.on(which, Subscriber::lease)?,
            Op::End(which, lease, outcome) => self.on(which, |queue, model| {
                lease.among(queue.leases.len()).map_or(Ok(()), |at| queue.end(model, at, outcome))
            })?,
            Op::Work(which, outcome) => self.on(which, |queue, model| {
                let held = queue.leases.len();
                queue.lease(model)?;
                if queue.leases.len() > held { queue.end(model, held, outcome) } else { Ok(()) }
            })?,
            Op::RetryParked(which, key) => {
                self.on(which, |queue, model| queue.retry_parked(model, key.key()))?;
            }
            Op::TakeParked(which) => self.on(which, Subscriber::take_parked)?,

            Op::Advance(span) => self.view.advance(&mut self.writers.model, span.millis()),
        }
        Ok(())
    }

    /// Mostly the newest relist, since all others are overtaken.
    fn list(&self, which: Which) -> Option<usize> {
        Below::<3>(which.0.saturating_sub(9)).among(self.lists.len())
    }

    fn on(
        &mut self,
        which: Which,
        act: impl FnOnce(&mut Subscriber, &mut Queue) -> Verdict,
    ) -> Verdict {
        let Some(at) = which.among(self.view.subscribers.len()) else { return Ok(()) };
        act(&mut self.view.subscribers[at], &mut self.writers.model.queues[at])
    }

    fn subscribe(&mut self, delivery: Delivery, options: Options) {
        if self.view.subscribers.len() < MAX_QUEUES {
            let mode = delivery.mode();
            let start = if options.skip_existing { Start::Empty } else { Start::WithExisting };
            self.view.subscribers.push(Subscriber::new(&self.view.reader, mode, options));
            self.writers.model.subscribe(mode, options.policy(), start);
        }
    }

    fn wait(&mut self, key: Key, expected: Expected) {
        if self.view.waits.len() < MAX_WAITS {
            self.view.waits.push(Task::new(self.view.reader.clone(), key, expected));
            self.writers.model.wait(key, expected);
        }
    }

    fn burst(&mut self, burst: Burst) -> Verdict {
        let keys = (Key::from(burst.first)..).step_by(usize::from(burst.stride.0) + 1);
        for key in keys.take(burst.len.into()) {
            let object = Object { key, fails_at: None, ..self.object(burst.like) };
            match (burst.action, self.lists.first_mut()) {
                (BurstAction::Push, Some(list)) => self.writers.push(list, object)?,
                (BurstAction::Delete, _) => self.writers.delete(object)?,
                _ => self.writers.update(object)?,
            }
        }
        Ok(())
    }

    fn finish(self) -> Verdict<Reached> {
        let Self { writers: Writers { store, partitions, mut model, .. }, mut view, lists, .. } =
            self;
        drop((store, partitions, lists));
        model.close();
        view.check(&mut model)?;
        for at in 0..view.subscribers.len() {
            while !view.subscribers[at].leases.is_empty() {
                view.subscribers[at].end(&mut model.queues[at], 0, Outcome::Done)?;
            }
            if view.subscribers[at].is_gone() {
                continue;
            }
            view.subscribers[at].take_parked(&mut model.queues[at])?;
            while !model.queues[at].is_idle() {
                view.advance(&mut model, 100);
                view.subscribers[at].pop_batch(&mut model.queues[at], usize::MAX)?;
            }
            view.subscribers[at].pop(&mut model.queues[at])?;
            view.check_queue(&model, at)?;
        }
        let of_queues = model.queues.into_iter().flat_map(|queue| queue.line.reached);
        Ok(of_queues.chain(model.reached).collect())
    }
}

fn plain(objects: Vec<Arc<Object>>) -> Vec<Object> {
    objects.iter().map(|object| **object).collect()
}

impl View {
    fn advance(&self, model: &mut Model, span: Millis) {
        self.clock.advance(Duration::from_millis(span));
        model.advance(span);
    }

    fn check(&mut self, model: &mut Model) -> Verdict {
        waits::check(&mut self.waits, &mut model.waits)?;
        for held in &self.snapshots {
            held.check(&self.indexes, self.late_index.as_ref())?;
            model.reached.extend(held.is_behind(model).then_some("snapshot left behind"));
        }
        self.check_partitions(model)?;
        self.check_objects(model)?;
        self.check_indexes(model)?;
        (0..self.subscribers.len()).try_for_each(|at| self.check_queue(model, at))?;
        same("the store's stats", self.reader.stats(), model.stats(&model.queues))
    }

    fn check_queue(&self, model: &Model, at: usize) -> Verdict {
        let stats = model.stats(&model.queues[at..=at]);
        self.subscribers[at].check(&model.queues[at], stats, &self.reader)
    }

    fn check_objects(&self, model: &Model) -> Verdict {
        let store = &self.reader;
        same("list", &plain(store.list()), &model.objects)?;
        same("keys", store.keys(), model.objects.iter().map(|object| object.key).collect())?;
        same("len", store.len(), model.objects.len())?;
        same("is_closed", store.is_closed(), model.closed)?;
        same("wait_synced", store.wait_synced(Duration::ZERO), model.synced())?;
        same("has_synced", store.has_synced(), model.synced().is_ok())?;
        for key in 0..Key::from(KEYS) {
            let stored = model.get(key).map(Arc::new);
            let miss = if model.covering(key).is_some_and(|it| it.is_sure_of(key)) {
                Lookup::Absent
            } else {
                Lookup::Unknown
            };
            same("get", &store.get(&key), &stored)?;
            same("lookup", (key, store.lookup(&key)), (key, stored.map_or(miss, Lookup::Found)))?;
        }
        // Their order is not promised.
        let refusals = store.refusals().into_iter();
        let mut refusals: Vec<_> = refusals.map(|it| (it.key, blamed(&it.reason))).collect();
        let mut expected = model.refusals();
        refusals.sort_unstable();
        expected.sort_unstable();
        same("refusals", refusals, expected)
    }

    fn check_partitions(&self, model: &Model) -> Verdict {
        let statuses = self.reader.partitions();
        let mut expected =
            Vec::from_iter(model.present().filter_map(|it| Some((it.name?, it.synced))));
        expected.sort_unstable();
        same("partitions", statuses.iter().map(|it| (&*it.name, it.synced)).collect(), expected)
    }

    fn check_indexes(&self, model: &Model) -> Verdict {
        if let Some(index) = &self.late_index {
            let refusals = index.refusals().into_iter().map(|it| (it.key, blamed(&it.reason)));
            let failing = model.objects.iter().filter(|it| it.late_values().is_none());
            let expected = failing.map(|it| (Some(it.key), Some(it.serial)));
            same("the late index's refusals", BTreeSet::from_iter(refusals), expected.collect())?;
        }
        let indexes = self.indexes.iter().chain(&self.late_index);
        for (index, Table(expected)) in indexes.zip(model.indexes.iter().chain(&model.late_index)) {
            let table = index.values().into_iter().map(|value| (value, index.keys(&value)));
            same("an index", &table.collect(), expected)?;
            if let Some((value, keys)) = expected.last() {
                let objects = keys.iter().filter_map(|&key| model.get(key)).collect();
                same("an index's objects", plain(index.get(value)), objects)?;
            }
        }
        Ok(())
    }
}
