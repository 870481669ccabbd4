//! Compares the results of writes and lists, errors included.

use std::error::Error;
use std::fmt::Display;
use std::sync::Arc;

use deltafifo::{
    Closed, DeleteErrorKind, Deleted, Delta, Partitions, Refused, Relist, Store, Undecodable,
    WriteError, WriteErrorKind, Written,
};

use super::callbacks::{Callbacks, Fault, blame, blamed};
use super::store_ops::{Forwarded, Garbled};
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

    pub fn update(&mut self, mut object: Object) -> Verdict {
        let result = self.store.update(object).map_err(|error| parts(&error));
        let expected = self.admit(&mut object, &Stage::ALL);
        same(
            "update",
            result.map(Some),
            expected.map(|()| self.model.put(self.part, object, Origin::Live)),
        )
    }

    pub fn delete(&mut self, mut object: Object) -> Verdict {
        let result = self.store.delete(object).map_err(|error| parts(&error));
        let expected = match self.examine(self.part, &mut object, &[Stage::Key, Stage::Identity]) {
            Err(fault) => {
                self.model.refuse(self.part, fault.refusal, Origin::Live);
                let kind = match fault.kind {
                    WriteErrorKind::Unkeyable => DeleteErrorKind::Unkeyable,
                    WriteErrorKind::OutsidePartition => DeleteErrorKind::OutsidePartition,
                    _ => DeleteErrorKind::Identity,
                };
                Err(faulty(kind, fault, object))
            }
            Ok(()) => {
                let is_final = self.callbacks.expect(&mut object, &[Stage::Transform]).is_ok();
                if self.open().is_err() {
                    Err(sound(DeleteErrorKind::Closed, object))
                } else {
                    Ok(self.model.delete(
                        self.part,
                        object.key,
                        object.identity,
                        is_final.then_some(object),
                    ))
                }
            }
        };
        same("delete", result, expected)
    }

    fn open(&self) -> Result<(), Closed> {
        self.model.is_open(self.part).then_some(()).ok_or(Closed)
    }

    pub fn delete_key(&mut self, key: Key) -> Verdict {
        let expected = self.open().map(|()| match self.check_partition(self.part, key) {
            Ok(()) => self.model.delete(self.part, key, None, None),
            Err(fault) => {
                self.model.refuse(self.part, fault.refusal, Origin::Live);
                false
            }
        });
        same("delete_key", self.store.delete_key(&key), expected)
    }

    pub fn resync(&mut self) -> Verdict {
        let expected =
            (!self.model.closed).then(|| self.model.resync(self.part, None)).ok_or(Closed);
        same("resync", self.store.resync(), expected)
    }

    pub fn refuse(&mut self, garbled: Garbled, serial: u32) {
        let (object, refusal) = undecodable(garbled, serial);
        self.store.refuse(object);
        self.model.refuse(self.part, refusal, Origin::Live);
    }

    pub fn forward(&mut self, kind: Forwarded, shared: Arc<Object>) -> Verdict {
        let mut object = *shared;
        let delta = match kind {
            Forwarded::Added => Delta::Added(shared),
            Forwarded::Updated => {
                Delta::Updated { old: Arc::new(Object { serial: 0, ..object }), new: shared }
            }
            Forwarded::Deleted => Delta::Deleted(Deleted::with_final_state(shared)),
            Forwarded::Tombstone => Delta::Deleted(Deleted::tombstone(shared)),
            Forwarded::Sync => Delta::Sync(shared),
        };
        let result = self.store.forward(object.key, delta).map_err(|error| {
            (error.kind(), error.key().copied(), cause(&error), **error.object().object())
        });
        let expected = if matches!(kind, Forwarded::Deleted | Forwarded::Tombstone) {
            self.admit(&mut object, &[Stage::Identity]).map(|()| {
                let last = (kind == Forwarded::Deleted).then_some(object);
                self.model.delete(self.part, object.key, object.identity, last);
            })
        } else {
            let stages = [Stage::Identity, Stage::Version, Stage::Tags, Stage::Zone];
            self.admit(&mut object, &stages).map(|()| {
                let written = self.model.put(self.part, object, Origin::Live);
                if (kind, written) == (Forwarded::Sync, Some(Written::Unchanged)) {
                    self.model.resync(self.part, Some(object.key));
                }
            })
        };
        same("forward", result, expected)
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
