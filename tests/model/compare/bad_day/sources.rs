//! Two stores of two partitions, each with a source whose history is known.

use deltafifo::informer::InformerOptions;
use deltafifo::testing::{FakeSource, Fault, ManualClock, ManualInformer};
use deltafifo::{Index, Partitions, Phase, Store};

use super::ops::Trouble;
use crate::compare::Verdict;
use crate::compare::controller::PARTITIONS;
use crate::reference::controller::partition_of;
use crate::reference::history::{Flaw, History, Object};
use crate::reference::pace::Lists;
use crate::reference::{Key, Millis};

pub struct IndexedStore {
    pub store: Partitions<Key, Object>,
    pub index: Index<Key, Object, Key>,
    pub late_index: Index<Key, Object, Key>,
}

impl IndexedStore {
    pub fn new(name: &str, clock: &ManualClock) -> Self {
        let check =
            |object: &Object, flaw| if object.flaw == flaw { Err("flawed") } else { Ok(()) };
        let mut builder = Store::keyed_by(|object: &Object| object.key)
            .name(name)
            .clock(clock)
            .identity(|object| object.identity as u64)
            .version(|object| object.version as u64)
            .try_transform(move |object| check(object, Flaw::Refused));
        let index = builder.index(|object| [object.owner]);
        let store = builder.build_partitioned(|key| PARTITIONS[partition_of(*key)]);
        let late_index = store.add_index(move |object| match check(object, Flaw::Unindexable) {
            Ok(()) => [object.owner],
            Err(flaw) => std::panic::resume_unwind(Box::new(flaw)),
        });
        Self { store, index, late_index }
    }
}

/// The source of one partition.
pub struct Source {
    store: Partitions<Key, Object>,
    name: &'static str,
    options: InformerOptions,
    fake: FakeSource<Key, Object>,
    informer: Option<ManualInformer<Key, Object>>,
    pub history: History,
    pub is_removed: bool,
    pub has_ever_synced: bool,
    /// The version that the partition has been told of. `None` until it has had a list.
    pub received: Option<usize>,
    pub lists: Lists,
    /// Whether only a failure explains a list, because a cheaper way to catch up is sure to work.
    pub needs_no_list: bool,
}

impl Source {
    pub fn new(store: &IndexedStore, partition: usize, options: InformerOptions) -> Self {
        let mut source = Self {
            store: store.store.clone(),
            name: PARTITIONS[partition],
            options,
            fake: FakeSource::new(),
            informer: None,
            history: History::default(),
            is_removed: false,
            has_ever_synced: false,
            received: None,
            lists: Lists::default(),
            needs_no_list: false,
        };
        source.repair();
        source
    }

    pub fn put(&mut self, key: Key, owner: Key, flaw: Flaw) -> Object {
        let object = self.history.put(key, owner, flaw);
        self.fake.update(key, object);
        object
    }

    pub fn delete(&mut self, key: Key) {
        self.history.delete(key);
        self.fake.delete_key(&key);
    }

    /// Returns `true` if the informer had something to do.
    pub fn step(&mut self, now: Millis) -> Verdict<bool> {
        let (lists, was_failing) = (self.fake.activity().lists, self.phase() == Phase::BackingOff);
        let Some(informer) = &mut self.informer else { return Ok(false) };
        let has_moved = informer.step();
        self.received = informer.version().parse().ok().or(self.received);
        self.has_ever_synced |= self.received.is_some();
        if self.fake.activity().lists > lists {
            if self.needs_no_list && !was_failing {
                return Err(format!("a list of {}, whose watch keeps up", self.name));
            }
            // The informer's own tests cover the pace of a list that follows a failure.
            self.lists.explained += usize::from(was_failing);
            self.lists.count(now)?;
        }
        Ok(has_moved)
    }

    pub fn drain(&mut self, now: Millis) -> Verdict<bool> {
        let mut has_moved = false;
        while self.step(now)? {
            has_moved = true;
        }
        Ok(has_moved)
    }

    pub fn disturb(&mut self, trouble: Trouble) {
        match trouble {
            Trouble::DropWatch => self.fake.inject(Fault::DroppedWatch),
            Trouble::ExpireVersion => self.fake.inject(Fault::ExpiredVersion),
            Trouble::Hang => self.fake.inject(Fault::Hang),
            Trouble::Outage => self.fake.disconnect(),
            Trouble::StopInformer => self.informer = None,
            Trouble::RemovePartition => {
                self.store.remove(self.name);
                (self.informer, self.is_removed, self.received) = (None, true, None);
            }
        }
    }

    pub fn repair(&mut self) {
        self.fake.heal();
        if self.informer.is_none() {
            let (store, options) = (self.store.add(self.name), self.options.clone());
            self.informer = Some(ManualInformer::new(store, self.fake.clone(), options).unwrap());
            self.is_removed = false;
            self.lists.explained += 1;
        }
    }

    pub fn correct_flaws(&mut self) {
        for object in self.history.list(self.history.version()) {
            if object.flaw != Flaw::None {
                self.put(object.key, object.owner, Flaw::None);
            }
        }
    }

    /// Whether the informer knows that it is missing changes.
    pub fn is_cut_off(&self) -> bool {
        matches!(self.phase(), Phase::BackingOff | Phase::Stopped)
    }

    pub fn watches(&self) -> usize {
        self.fake.activity().watches as usize
    }

    pub fn is_up_to_date(&self) -> bool {
        self.fake.activity().up_to_date
    }

    fn phase(&self) -> Phase {
        let status = self.store.partitions().into_iter().find(|status| status.name == self.name);
        status.map_or(Phase::NoSource, |status| status.health.phase)
    }
}
