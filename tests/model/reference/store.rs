//! The store, with its indexes, lists and refusals.

use deltafifo::{ListError, Stats, Sweep, WaitError, Written};

use super::coalesce::Step;
use super::line::Policy;
use super::object::{Change, Object, matching};
use super::queue::{Mode, Queue};
use super::{Key, Millis, Reached, extract};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Live,
    List,
}

/// What a new queue holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    WithExisting,
    Empty,
}

#[derive(Clone, Copy, Debug)]
pub struct Refusal {
    pub key: Option<Key>,
    pub identity: Option<u8>,
    pub serial: u32,
}

#[derive(Debug)]
struct Doubt {
    refusal: Refusal,
    origin: Origin,
    /// How many lists had begun when it was made.
    era: u32,
}

/// What has happened since the open list began.
#[derive(Debug, Default)]
struct List {
    spared: Vec<Key>,
    written: Vec<Key>,
    deleted: Vec<(Key, Option<u8>)>,
    unkeyable: usize,
}

#[derive(Debug, Default)]
pub struct Store {
    pub objects: Vec<Object>,
    /// Each value in use, with its keys.
    pub indexes: [Vec<(u8, Vec<Key>)>; 2],
    pub queues: Vec<Queue>,
    pub closed: bool,
    pub reached: Reached,
    ignore_unkeyable: bool,
    doubts: Vec<Doubt>,
    list: Option<List>,
    lists_begun: u32,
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

    /// Whether a miss of `key` would prove that there is no such object.
    pub fn is_sure_of(&self, key: Key) -> bool {
        self.synced && self.doubts.iter().all(|it| it.refusal.key.is_some_and(|it| it != key))
    }

    pub fn refusals(&self) -> Vec<(Option<Key>, u32)> {
        self.doubts.iter().map(|doubt| (doubt.refusal.key, doubt.refusal.serial)).collect()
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

    /// Of one key, or of all.
    pub fn resync(&mut self, key: Option<Key>) {
        let mut objects = self.objects.clone();
        objects.retain(|object| key.is_none_or(|key| key == object.key));
        self.queues.iter_mut().for_each(|queue| queue.resync(&objects, key.is_none()));
    }

    /// Makes `new` the state of `key`, and tells every queue.
    fn set(&mut self, key: Key, new: Option<Object>, steps: &[Step]) {
        match (self.objects.iter().position(|object| object.key == key), new) {
            (Some(at), Some(new)) => self.objects[at] = new,
            (None, Some(new)) => self.objects.push(new),
            (_, None) => self.objects.retain(|object| object.key != key),
        }
        for (position, index) in self.indexes.iter_mut().enumerate() {
            let values = new.map(|new| new.values(position)).unwrap_or_default();
            for (_, keys) in index.iter_mut().filter(|(value, _)| !values.contains(value)) {
                keys.retain(|&other| other != key);
            }
            index.retain(|(_, keys)| !keys.is_empty());
            for value in values {
                match index.iter_mut().find(|(known, _)| *known == value) {
                    Some((_, keys)) if keys.contains(&key) => {}
                    Some((_, keys)) => keys.push(key),
                    None => index.push((value, vec![key])),
                }
            }
        }
        let tombstones = steps.iter().filter(|step| matches!(step.change, Change::Tombstone(_)));
        self.totals.tombstones += tombstones.count() as u64;
        if !steps.is_empty() {
            self.queues.iter_mut().for_each(|queue| queue.push(key, steps));
        }
    }

    /// Whether a live write has made the open list's item out of date.
    fn supersedes(&mut self, key: Key, identity: Option<u8>) -> bool {
        let list = self.list.as_ref().unwrap();
        let written = list.written.contains(&key);
        let deleted = list.deleted.iter().any(|gone| gone.0 == key && matching(gone.1, identity));
        self.reached.extend(written.then_some("item behind a live write"));
        self.reached.extend(deleted.then_some("item suppressed by a delete"));
        written || deleted
    }

    /// Whether `key` was refused live while this list was open, which is newer than its item.
    fn has_live_doubt(&self, key: Key) -> bool {
        self.doubts.iter().any(|it| {
            it.refusal.key == Some(key) && it.origin == Origin::Live && it.era == self.lists_begun
        })
    }

    /// `None` if it is a list's item and is superseded.
    pub fn put(&mut self, new: Object, origin: Origin) -> Option<Written> {
        let key = new.key;
        self.totals.writes += 1;
        if origin == Origin::List && self.supersedes(key, new.identity) {
            return None;
        }
        if let Some(list) = &mut self.list {
            list.spared.push(key);
            list.written.extend((origin == Origin::Live).then_some(key));
        }
        if origin == Origin::List && self.has_live_doubt(key) {
            self.reached.insert("refusal outlives an item");
        } else {
            self.doubts.retain(|doubt| doubt.refusal.key != Some(key));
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
        self.set(key, Some(new), &steps);
        Some(written)
    }

    /// Returns whether an object was removed.
    pub fn delete(&mut self, key: Key, identity: Option<u8>, last: Option<Object>) -> bool {
        self.totals.writes += 1;
        if let Some(list) = &mut self.list {
            list.deleted.push((key, identity));
        }
        let settled = extract(&mut self.doubts, |it| {
            it.refusal.key == Some(key) && matching(it.refusal.identity, identity)
        });
        let Some(old) = self.get(key) else { return false };
        let change = if matching(old.identity, identity) {
            last.map_or(Change::Tombstone(old), Change::Deleted)
        } else if settled.is_some() {
            self.reached.insert("refused successor deleted");
            self.list.iter_mut().for_each(|list| list.deleted.push((key, old.identity)));
            Change::Tombstone(old)
        } else {
            return false;
        };
        self.set(key, None, &[Step::new(Some(old), change)]);
        true
    }

    pub fn refuse(&mut self, refusal: Refusal, origin: Origin) {
        if self.closed {
            return;
        }
        self.totals.refusals += 1;
        let listed = origin == Origin::List;
        match refusal.key {
            None if self.ignore_unkeyable => return,
            None => self.list.iter_mut().for_each(|list| list.unkeyable += usize::from(listed)),
            Some(key) if listed && self.supersedes(key, refusal.identity) => return,
            Some(key) => {
                self.list.iter_mut().for_each(|list| list.spared.push(key));
                if listed && self.has_live_doubt(key) {
                    return;
                }
            }
        }
        self.doubts.retain(|doubt| doubt.refusal.key != refusal.key);
        self.doubts.push(Doubt { refusal, origin, era: self.lists_begun });
    }

    /// Returns the number of the list.
    pub fn begin_list(&mut self) -> u32 {
        self.list = Some(List::default());
        self.lists_begun += 1;
        self.lists_begun
    }

    pub fn check_list(&mut self, list: u32) -> Result<(), ListError> {
        if self.closed {
            Err(ListError::Closed)
        } else if list != self.lists_begun {
            self.reached.insert("overtaken");
            Err(ListError::Overtaken)
        } else {
            Ok(())
        }
    }

    pub fn abandon_list(&mut self, list: u32) {
        if list == self.lists_begun {
            self.list = None;
        }
    }

    pub fn commit_list(&mut self) -> Sweep {
        let List { spared, unkeyable, .. } = self.list.take().unwrap();
        let sweep = if unkeyable == 0 {
            let mut missing = self.objects.clone();
            missing.retain(|object| !spared.contains(&object.key));
            for &old in &missing {
                self.reached.insert("swept");
                self.set(old.key, None, &[Step::new(Some(old), Change::Tombstone(old))]);
            }
            Sweep::Done { tombstones: missing.len() }
        } else {
            self.reached.insert("sweep withheld");
            Sweep::Withheld { unkeyable }
        };
        self.doubts.retain(|doubt| doubt.era == self.lists_begun);
        self.synced = true;
        self.queues.iter_mut().for_each(Queue::store_has_synced);
        sweep
    }
}

fn same_version(old: Object, new: Object) -> bool {
    new.version.is_some() && (old.identity, old.version) == (new.identity, new.version)
}
