//! Compares the results of writes and lists, errors included.

use std::error::Error;
use std::fmt::Display;

use deltafifo::{
    Closed, Partitions, Refused, Relist, Store, Undecodable, Write, WriteError, WriteErrorKind,
    Written,
};

use super::callbacks::{Callbacks, Fault, blame, blamed};
use super::store_ops::Garbled;
use super::{Verdict, same};
use crate::reference::object::{Object, Stage};
use crate::reference::partition::{Origin, Refusal};
use crate::reference::{Key, store};

/// An error's kind, its key, the serial that its cause blames, and the object that it hands back.
type Parts<Kind> = (Kind, Option<Key>, Option<u32>, Object);

fn cause(error: &dyn Error) -> Option<u32> {
    blamed(&error.source()?.to_string())
}

fn parts<Kind: Display + std::fmt::Debug + Copy>(
    error: &Refused<Key, Object, Kind>,
) -> Parts<Kind> {
    (error.kind(), error.key().copied(), cause(error), *error.object())
}

fn faulty<Kind>(kind: Kind, fault: Fault, object: Object) -> Parts<Kind> {
    (kind, fault.refusal.key, fault.refusal.serial, object)
}

fn sound<Kind>(kind: Kind, object: Object) -> Parts<Kind> {
    (kind, Some(object.key), None, object)
}

fn all_parts(errors: &[WriteError<Key, Object>]) -> Vec<Parts<WriteErrorKind>> {
    errors.iter().map(parts).collect()
}

fn undecodable(garbled: Garbled, serial: u32) -> (Undecodable<Key>, Refusal) {
    let key = garbled.legible.optional().map(|_| garbled.key.key());
    let identity = garbled.identity.optional();
    let object = Undecodable::new(key, blame(serial)).identity(identity.map(u64::from));
    (object, Refusal { key, identity, serial: Some(serial) })
}

pub struct OpenList {
    relist: Relist<Key, Object>,
    part: usize,
    number: u32,
    refused: Vec<Parts<WriteErrorKind>>,
}

/// The store under test and its reference, written to together.
pub struct Writers {
    /// The handle that writes go through, and the position of its partition in the reference.
    pub store: Store<Key, Object>,
    pub part: usize,
    /// `None` if the store is not split.
    pub partitions: Option<Partitions<Key, Object>>,
    pub model: store::Store,
    pub callbacks: Callbacks,
}

impl Writers {
    pub fn switch_to(&mut self, name: &'static str) {
        if let Some(partitions) = &self.partitions {
            (self.store, self.part) = (partitions.add(name), self.model.add_partition(Some(name)));
        }
    }

    pub fn remove(&mut self, name: &str) -> Verdict {
        let Some(partitions) = &self.partitions else { return Ok(()) };
        same("remove", partitions.remove(name), self.model.remove_partition(name))
    }

    pub fn close(&mut self) {
        self.partitions.as_ref().map_or_else(|| self.store.close(), Partitions::close);
        self.model.close();
    }

    fn check_partition(&mut self, part: usize, key: Key) -> Result<(), Fault> {
        if self.model.partitions[part].owns(key) {
            return Ok(());
        }
        self.model.reached.insert("outside the partition");
        let refusal = Refusal { key: Some(key), identity: None, serial: None };
        Err(Fault { kind: WriteErrorKind::OutsidePartition, refusal })
    }

    /// Predicts the callbacks. The partition is checked as soon as the key is known.
    fn examine(&mut self, part: usize, object: &mut Object, stages: &[Stage]) -> Result<(), Fault> {
        let (keying, rest) = stages.split_at(usize::from(stages[0] == Stage::Key));
        self.callbacks.expect(object, keying)?;
        self.check_partition(part, object.key)?;
        self.callbacks.expect(object, rest)
    }

    fn admit(
        &mut self,
        object: &mut Object,
        stages: &[Stage],
    ) -> Result<(), Parts<WriteErrorKind>> {
        if let Err(fault) = self.examine(self.part, object, stages) {
            self.model.refuse(self.part, fault.refusal, Origin::Live);
            return Err(faulty(fault.kind, fault, *object));
        }
        if self.open().is_err() { Err(sound(WriteErrorKind::Closed, *object)) } else { Ok(()) }
    }

    pub fn update(&mut self, object: Object) -> Verdict {
        let result = self.store.update(object).map_err(|error| parts(&error));
        same("update", result.map(Some), self.expect_update(object))
    }

    fn expect_update(
        &mut self,
        mut object: Object,
    ) -> Result<Option<Written>, Parts<WriteErrorKind>> {
        self.admit(&mut object, &Stage::ALL)?;
        Ok(self.model.put(self.part, object, Origin::Live))
    }

    pub fn delete(&mut self, object: Object) -> Verdict {
        let result = self.store.delete(object).map_err(|error| parts(&error));
        same("delete", result, self.expect_delete(object))
    }

    fn expect_delete(&mut self, mut object: Object) -> Result<bool, Parts<WriteErrorKind>> {
        if let Err(fault) = self.examine(self.part, &mut object, &[Stage::Key, Stage::Identity]) {
            self.model.refuse(self.part, fault.refusal, Origin::Live);
            return Err(faulty(fault.kind, fault, object));
        }
        let is_final = self.callbacks.expect(&mut object, &[Stage::Transform]).is_ok();
        self.open().map_err(|Closed| sound(WriteErrorKind::Closed, object))?;
        Ok(self.model.delete(self.part, object.key, object.identity, is_final.then_some(object)))
    }

    /// A batch does what its writes would do one by one.
    pub fn batch(&mut self, writes: Vec<Write<Key, Object>>) -> Verdict {
        let errors = self.store.write_batch(writes.clone());
        let errors = errors.iter().map(|error| (error.kind(), error.object().clone()));
        let expected = writes.into_iter().filter_map(|write| match write {
            Write::Update(it) => self.expect_update(it).err().map(|it| (it.0, Write::Update(it.3))),
            Write::Delete(it) => self.expect_delete(it).err().map(|it| (it.0, Write::Delete(it.3))),
            Write::DeleteKey(key) => {
                let outside = self.check_partition(self.part, key).err().map(|fault| fault.kind);
                let closed = self.expect_delete_key(key).err().map(|Closed| WriteErrorKind::Closed);
                outside.or(closed).map(|kind| (kind, write))
            }
        });
        same("a batch's errors", Vec::from_iter(errors), Vec::from_iter(expected))
    }

    fn open(&self) -> Result<(), Closed> {
        self.model.is_open(self.part).then_some(()).ok_or(Closed)
    }

    pub fn delete_key(&mut self, key: Key) -> Verdict {
        same("delete_key", self.store.delete_key(&key), self.expect_delete_key(key))
    }

    fn expect_delete_key(&mut self, key: Key) -> Result<bool, Closed> {
        self.open().map(|()| match self.check_partition(self.part, key) {
            Ok(()) => self.model.delete(self.part, key, None, None),
            Err(fault) => {
                self.model.refuse(self.part, fault.refusal, Origin::Live);
                false
            }
        })
    }

    pub fn resync(&mut self) -> Verdict {
        let expected = (!self.model.closed).then(|| self.model.resync(self.part)).ok_or(Closed);
        same("resync", self.store.resync(), expected)
    }

    pub fn refuse(&mut self, garbled: Garbled, serial: u32) {
        let (object, refusal) = undecodable(garbled, serial);
        self.store.refuse(object);
        self.model.refuse(self.part, refusal, Origin::Live);
    }

    /// Gives the reference an item of its open list, and returns the error that the report gets.
    fn item(
        &mut self,
        part: usize,
        object: Object,
        outcome: Result<(), Fault>,
    ) -> Option<Parts<WriteErrorKind>> {
        match outcome {
            Ok(()) => self.model.put(part, object, Origin::List).and(None),
            Err(fault) => {
                self.model.refuse(part, fault.refusal, Origin::List);
                Some(faulty(fault.kind, fault, object))
            }
        }
    }

    pub fn replace(&mut self, mut list: Vec<Object>) -> Verdict {
        let result = self.store.replace(list.clone());
        let result = result.map(|report| (all_parts(&report.refused), report.sweep));
        let outcomes: Vec<_> =
            list.iter_mut().map(|object| self.examine(self.part, object, &Stage::ALL)).collect();
        let expected = if self.open().is_err() {
            Err(list)
        } else {
            self.model.begin_list(self.part);
            let items = list.into_iter().zip(outcomes);
            let refused =
                items.filter_map(|(object, outcome)| self.item(self.part, object, outcome));
            Ok((refused.collect(), self.model.commit_list(self.part)))
        };
        same("replace", result.map_err(Refused::into_object), expected)
    }

    pub fn begin(&mut self) -> OpenList {
        OpenList {
            relist: self.store.relist(),
            part: self.part,
            number: self.model.begin_list(self.part),
            refused: vec![],
        }
    }

    pub fn push(&mut self, list: &mut OpenList, mut object: Object) -> Verdict {
        let result = list.relist.push(object).map_err(|error| parts(&error));
        let expected = match (
            self.model.check_list(list.part, list.number),
            self.examine(list.part, &mut object, &Stage::ALL),
        ) {
            (Err(kind), Ok(())) => Err(sound(kind, object)),
            (Err(kind), Err(fault)) => Err(faulty(kind, fault, object)),
            (Ok(()), outcome) => {
                list.refused.extend(self.item(list.part, object, outcome));
                Ok(())
            }
        };
        same("push", result, expected)?;
        same("the relist's refused items", &all_parts(list.relist.refused()), &list.refused)
    }

    pub fn push_garbled(&mut self, list: &mut OpenList, garbled: Garbled, serial: u32) -> Verdict {
        let (object, refusal) = undecodable(garbled, serial);
        let expected = self.model.check_list(list.part, list.number);
        let expected = expected.map(|()| self.model.refuse(list.part, refusal, Origin::List));
        same("the relist's refuse", list.relist.refuse(object), expected)
    }

    pub fn commit(&mut self, list: OpenList) -> Verdict {
        let result = list.relist.commit().map(|report| (all_parts(&report.refused), report.sweep));
        let expected = self.model.check_list(list.part, list.number);
        same("commit", result, expected.map(|()| (list.refused, self.model.commit_list(list.part))))
    }

    pub fn abandon(&mut self, list: OpenList) {
        self.model.abandon_list(list.part, list.number);
    }
}
