//! The store. A write names its partition by position, among all that were ever added.

use deltafifo::{ListError, Stats, Sweep, WaitError, Written};

use super::coalesce::Step;
use super::index::Table;
use super::line::Policy;
use super::object::{Change, Object, matching};
use super::partition::{Doubt, List, Origin, Partition, Refusal};
use super::queue::{Mode, Queue};
use super::wait::{Expected, Wait};
use super::{Key, Millis, Reached, extract};

/// What a new queue holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    WithExisting,
    Empty,
}

#[derive(Debug, Default)]
pub struct Store {
    pub objects: Vec<Object>,
    pub indexes: [Table; 2],
    pub late_index: Option<Table>,
    pub partitions: Vec<Partition>,
    pub waits: Vec<Wait>,
    pub queues: Vec<Queue>,
    pub closed: bool,
    pub reached: Reached,
    ignore_unkeyable: bool,
    synced: bool,
    now: Millis,
    totals: Stats,
}

impl Store {
    pub fn new(ignore_unkeyable: bool) -> Self {
        Self { ignore_unkeyable, ..Self::default() }
    }

    pub fn get(&self, key: Key) -> Option<Object> {
        self.objects.iter().find(|object| object.key == key).copied()
    }

    pub fn present(&self) -> impl Iterator<Item = &Partition> {
        self.partitions.iter().filter(|partition| !partition.removed)
    }

    pub fn covering(&self, key: Key) -> Option<&Partition> {
        self.present().find(|partition| partition.owns(key))
    }

    pub fn is_open(&self, part: usize) -> bool {
        !self.closed && !self.partitions[part].removed
    }

    pub fn refusals(&self) -> Vec<(Option<Key>, Option<u32>)> {
        let doubts = self.present().flat_map(|partition| &partition.doubts);
        doubts.map(|doubt| (doubt.refusal.key, doubt.refusal.serial)).collect()
    }

    fn position(&self, name: Option<&str>) -> Option<usize> {
        self.partitions.iter().position(|it| it.name == name && !it.removed)
    }

    pub fn add_partition(&mut self, name: Option<&'static str>) -> usize {
        self.position(name).unwrap_or_else(|| {
            let is_back = self.partitions.iter().any(|it| it.name == name);
            self.reached.extend(is_back.then_some("partition added back"));
            self.partitions.push(Partition { name, ..Partition::default() });
            self.partitions.len() - 1
        })
    }

    pub fn remove_partition(&mut self, name: &str) -> bool {
        let Some(part) = self.position(Some(name)) else { return false };
        self.end_waits(part, Err(WaitError::Closed), "wait ended by a removal", |_| true);
        self.partitions[part].removed = true;
        if !self.closed {
            self.note_sync("synced by a removal");
            for old in self.objects_of(part) {
                self.reached.insert("unwatched");
                self.set(part, old.key, None, &[Step::new(Some(old), Change::Unwatched(old))]);
            }
        }
        true
    }

    fn objects_of(&self, part: usize) -> Vec<Object> {
        self.objects.iter().filter(|it| self.partitions[part].owns(it.key)).copied().collect()
    }

    fn note_sync(&mut self, how: &'static str) {
        if !self.synced && self.present().count() > 0 && self.present().all(|it| it.synced) {
            self.reached.insert(how);
            self.synced = true;
            self.queues.iter_mut().for_each(Queue::store_has_synced);
        }
    }

    pub fn add_late_index(&mut self) {
        let table = self.late_index.insert(Table::default());
        for object in &self.objects {
            self.reached.insert("late index filled");
            table.set(object.key, &object.late_values().unwrap_or_default());
        }
    }

    pub fn wait(&mut self, key: Key, expected: Expected) {
        let partition = self.covering(key);
        let can_tell =
            partition.is_some_and(|it| it.synced || matches!(expected, Expected::Version(_)));
        let outcome = if can_tell && expected.is_shown_by(self.get(key)) {
            Some(Ok(()))
        } else {
            (self.closed || partition.is_none()).then_some(Err(WaitError::Closed))
        };
        let lists_before = partition.map_or(0, |it| it.lists_begun);
        self.waits.push(Wait { key, expected, lists_before, outcome });
    }

    fn end_waits(
        &mut self,
        part: usize,
        outcome: Result<(), WaitError>,
        how: &'static str,
        ends: impl Fn(&Wait) -> bool,
    ) {
        for wait in self.waits.iter_mut().filter(|it| it.outcome.is_none() && ends(it)) {
            if self.partitions[part].owns(wait.key) {
                self.reached.insert(how);
                wait.outcome = Some(outcome);
            }
        }
    }

    /// What a wait with no time to spare gets.
    pub fn synced(&self) -> Result<(), WaitError> {
        match (self.synced, self.closed) {
            (true, _) => Ok(()),
            (false, true) => Err(WaitError::Closed),
            (false, false) => Err(WaitError::TimedOut),
        }
    }

    /// The store's totals with the sum of `queues`.
    pub fn stats(&self, queues: &[Queue]) -> Stats {
        let mut sum = self.totals;
        for stats in queues.iter().map(|queue| queue.line.stats()) {
            sum.depth += stats.depth;
            sum.in_flight += stats.in_flight;
            sum.waiting += stats.waiting;
            sum.parked += stats.parked;
            sum.oldest_age = sum.oldest_age.max(stats.oldest_age);
            sum.enqueued += stats.enqueued;
            sum.retries += stats.retries;
            sum.coalesced += stats.coalesced;
        }
        sum
    }

    pub fn advance(&mut self, span: Millis) {
        self.now += span;
        self.queues.iter_mut().for_each(|queue| queue.line.advance(span));
    }

    pub fn close(&mut self) {
        self.closed = true;
        for part in 0..self.partitions.len() {
            self.end_waits(part, Err(WaitError::Closed), "wait ended by the close", |_| true);
        }
        self.queues.iter_mut().for_each(|queue| queue.line.close());
    }

    pub fn subscribe(&mut self, mode: Mode, policy: Policy, start: Start) {
        let mut queue = Queue::new(mode, policy, self.now);
        for &object in &self.objects {
            if start == Start::Empty {
                self.reached.insert("existing objects skipped");
                break;
            }
            self.reached.insert("late subscription");
            queue.push(object.key, &[Step::new(None, Change::Added(object))]);
        }
        if self.synced {
            queue.store_has_synced();
        }
        if self.closed {
            queue.line.close();
        }
        self.queues.push(queue);
    }

    /// Of one key, or of all in the partition.
    pub fn resync(&mut self, part: usize) {
        let mut objects = self.objects_of(part);
        objects.retain(|_| self.is_open(part));
        self.queues.iter_mut().for_each(|queue| queue.resync(&objects));
    }

    /// Makes `new` the state of `key`, and tells every queue.
    fn set(&mut self, part: usize, key: Key, new: Option<Object>, steps: &[Step]) {
        match (self.objects.iter().position(|object| object.key == key), new) {
            (Some(at), Some(new)) => self.objects[at] = new,
            (None, Some(new)) => self.objects.push(new),
            (_, None) => self.objects.retain(|object| object.key != key),
        }
        for (position, index) in self.indexes.iter_mut().enumerate() {
            index.set(key, &new.map(|new| new.values(position)).unwrap_or_default());
        }
        if let Some(index) = &mut self.late_index {
            let values = new.map(|new| new.late_values());
            self.reached.extend((values == Some(None)).then_some("late index fails on a write"));
            index.set(key, &values.flatten().unwrap_or_default());
        }
        let tombstones = steps.iter().filter(|step| matches!(step.change, Change::Tombstone(_)));
        self.totals.tombstones += tombstones.count() as u64;
        if !steps.is_empty() {
            self.queues.iter_mut().for_each(|queue| queue.push(key, steps));
            let how =
                if new.is_some() { "wait ended by a write" } else { "wait ended by a delete" };
            self.end_waits(part, Ok(()), how, |it| it.key == key && it.expected.is_shown_by(new));
        }
    }

    /// Whether a live write has made the open list's item out of date.
    fn supersedes(&mut self, part: usize, key: Key, identity: Option<u8>) -> bool {
        let list = self.partitions[part].list.as_ref().unwrap();
        let written = list.written.contains(&key);
        let deleted = list.deleted.iter().any(|gone| gone.0 == key && matching(gone.1, identity));
        self.reached.extend(written.then_some("item behind a live write"));
        self.reached.extend(deleted.then_some("item suppressed by a delete"));
        written || deleted
    }

    /// `None` if it is a list's item and is superseded.
    pub fn put(&mut self, part: usize, new: Object, origin: Origin) -> Option<Written> {
        let key = new.key;
        self.totals.writes += 1;
        if origin == Origin::List && self.supersedes(part, key, new.identity) {
            return None;
        }
        if let Some(list) = &mut self.partitions[part].list {
            list.spared.push(key);
            list.written.extend((origin == Origin::Live).then_some(key));
        }
        if origin == Origin::List && self.partitions[part].has_live_doubt(key) {
            self.reached.insert("refusal outlives an item");
        } else {
            self.partitions[part].doubts.retain(|doubt| doubt.refusal.key != Some(key));
        }
        let added = Step::new(None, Change::Added(new));
        let (written, steps) = match self.get(key) {
            None => (Written::Added, vec![added]),
            Some(old) if !matching(old.identity, new.identity) => {
                (Written::Replaced, vec![Step::new(Some(old), Change::Tombstone(old)), added])
            }
            Some(old) if old.serial == new.serial || same_version(old, new) => {
                (Written::Unchanged, vec![])
            }
            Some(old) => (Written::Updated, vec![Step::new(Some(old), Change::Updated(old, new))]),
        };
        self.set(part, key, Some(new), &steps);
        Some(written)
    }

    /// Returns whether an object was removed.
    pub fn delete(
        &mut self,
        part: usize,
        key: Key,
        identity: Option<u8>,
        last: Option<Object>,
    ) -> bool {
        self.totals.writes += 1;
        if let Some(list) = &mut self.partitions[part].list {
            list.deleted.push((key, identity));
        }
        let settled = extract(&mut self.partitions[part].doubts, |it| {
            it.refusal.key == Some(key) && matching(it.refusal.identity, identity)
        });
        let Some(old) = self.get(key) else { return false };
        let change = if matching(old.identity, identity) {
            last.map_or(Change::Tombstone(old), Change::Deleted)
        } else if settled.is_some() {
            self.reached.insert("refused successor deleted");
            self.partitions[part]
                .list
                .iter_mut()
                .for_each(|list| list.deleted.push((key, old.identity)));
            Change::Tombstone(old)
        } else {
            return false;
        };
        self.set(part, key, None, &[Step::new(Some(old), change)]);
        true
    }

    pub fn refuse(&mut self, part: usize, refusal: Refusal, origin: Origin) {
        if !self.is_open(part) {
            return;
        }
        self.totals.refusals += 1;
        let listed = origin == Origin::List;
        match refusal.key {
            None if self.ignore_unkeyable => return,
            None => self.partitions[part]
                .list
                .iter_mut()
                .for_each(|list| list.unkeyable += usize::from(listed)),
            Some(key) if listed && self.supersedes(part, key, refusal.identity) => return,
            Some(key) => {
                self.partitions[part].list.iter_mut().for_each(|list| list.spared.push(key));
                if listed && self.partitions[part].has_live_doubt(key) {
                    return;
                }
            }
        }
        self.partitions[part].doubts.retain(|doubt| doubt.refusal.key != refusal.key);
        let era = self.partitions[part].lists_begun;
        self.partitions[part].doubts.push(Doubt { refusal, origin, era });
    }

    /// Returns the number of the list.
    pub fn begin_list(&mut self, part: usize) -> u32 {
        self.partitions[part].list = Some(List::default());
        self.partitions[part].lists_begun += 1;
        self.partitions[part].lists_begun
    }

    pub fn check_list(&mut self, part: usize, list: u32) -> Result<(), ListError> {
        if !self.is_open(part) {
            Err(ListError::Closed)
        } else if list != self.partitions[part].lists_begun {
            self.reached.insert("overtaken");
            Err(ListError::Overtaken)
        } else {
            Ok(())
        }
    }

    pub fn abandon_list(&mut self, part: usize, list: u32) {
        if list == self.partitions[part].lists_begun {
            self.partitions[part].list = None;
        }
    }

    pub fn commit_list(&mut self, part: usize) -> Sweep {
        let List { spared, unkeyable, .. } = self.partitions[part].list.take().unwrap();
        let sweep = if unkeyable == 0 {
            let mut missing = self.objects_of(part);
            missing.retain(|object| !spared.contains(&object.key));
            for &old in &missing {
                self.reached.insert("swept");
                self.set(part, old.key, None, &[Step::new(Some(old), Change::Tombstone(old))]);
            }
            Sweep::Done { tombstones: missing.len() }
        } else {
            self.reached.insert("sweep withheld");
            Sweep::Withheld { unkeyable }
        };
        let partition = &mut self.partitions[part];
        let number = partition.lists_begun;
        partition.doubts.retain(|doubt| doubt.era == number);
        partition.synced = true;
        self.end_waits(part, Ok(()), "wait ended by a list", |wait| wait.lists_before < number);
        self.note_sync("synced by a list");
        sweep
    }
}

fn same_version(old: Object, new: Object) -> bool {
    new.version.is_some() && (old.identity, old.version) == (new.identity, new.version)
}
