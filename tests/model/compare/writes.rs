//! Compares the results of writes and lists, errors included.

use std::error::Error;
use std::fmt::Display;
use std::sync::Arc;

use deltafifo::{
    Closed, DeleteErrorKind, Deleted, Delta, Refused, Relist, Store, Undecodable, WriteError,
    WriteErrorKind, Written,
};

use super::callbacks::{Callbacks, Fault, blame, blamed};
use super::store_ops::{Forwarded, Garbled};
use super::{Verdict, same};
use crate::reference::object::{Object, Stage};
use crate::reference::store::{Origin, Refusal};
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
    (kind, fault.refusal.key, Some(object.serial), object)
}

fn sound<Kind>(kind: Kind, object: Object) -> Parts<Kind> {
    (kind, Some(object.key), None, object)
}

fn write_kind(fault: Fault) -> WriteErrorKind {
    match fault.stage {
        Stage::Key => WriteErrorKind::Unkeyable,
        Stage::Identity => WriteErrorKind::Identity,
        Stage::Version => WriteErrorKind::Version,
        Stage::Transform => WriteErrorKind::Transform,
        Stage::Tags | Stage::Zone => WriteErrorKind::Index,
    }
}

fn all_parts(errors: &[WriteError<Key, Object>]) -> Vec<Parts<WriteErrorKind>> {
    errors.iter().map(parts).collect()
}

fn undecodable(garbled: Garbled, serial: u32) -> (Undecodable<Key>, Refusal) {
    let key = garbled.legible.optional().map(|_| garbled.key.key());
    let identity = garbled.identity.optional();
    let object = Undecodable::new(key, blame(serial)).identity(identity.map(u64::from));
    (object, Refusal { key, identity, serial })
}

pub struct OpenList {
    relist: Relist<Key, Object>,
    number: u32,
    refused: Vec<Parts<WriteErrorKind>>,
}

/// The store under test and its reference, written to together.
pub struct Writers {
    pub store: Store<Key, Object>,
    pub model: store::Store,
    pub callbacks: Callbacks,
}

impl Writers {
    fn admit(
        &mut self,
        object: &mut Object,
        stages: &[Stage],
    ) -> Result<(), Parts<WriteErrorKind>> {
        if let Err(fault) = self.callbacks.expect(object, stages) {
            self.model.refuse(fault.refusal, Origin::Live);
            return Err(faulty(write_kind(fault), fault, *object));
        }
        if self.model.closed { Err(sound(WriteErrorKind::Closed, *object)) } else { Ok(()) }
    }

    pub fn update(&mut self, mut object: Object) -> Verdict {
        let result = self.store.update(object).map_err(|error| parts(&error));
        let expected = self.admit(&mut object, &Stage::ALL);
        same("update", result.map(Some), expected.map(|()| self.model.put(object, Origin::Live)))
    }

    pub fn delete(&mut self, mut object: Object) -> Verdict {
        let result = self.store.delete(object).map_err(|error| parts(&error));
        let expected = match self.callbacks.expect(&mut object, &[Stage::Key, Stage::Identity]) {
            Err(fault) => {
                self.model.refuse(fault.refusal, Origin::Live);
                let kind = match fault.stage {
                    Stage::Key => DeleteErrorKind::Unkeyable,
                    _ => DeleteErrorKind::Identity,
                };
                Err(faulty(kind, fault, object))
            }
            Ok(()) => {
                let is_final = self.callbacks.expect(&mut object, &[Stage::Transform]).is_ok();
                if self.model.closed {
                    Err(sound(DeleteErrorKind::Closed, object))
                } else {
                    Ok(self.model.delete(object.key, object.identity, is_final.then_some(object)))
                }
            }
        };
        same("delete", result, expected)
    }

    fn open(&self) -> Result<(), Closed> {
        if self.model.closed { Err(Closed) } else { Ok(()) }
    }

    pub fn delete_key(&mut self, key: Key) -> Verdict {
        let expected = self.open().map(|()| self.model.delete(key, None, None));
        same("delete_key", self.store.delete_key(&key), expected)
    }

    pub fn resync(&mut self) -> Verdict {
        same("resync", self.store.resync(), self.open().map(|()| self.model.resync(None)))
    }

    pub fn refuse(&mut self, garbled: Garbled, serial: u32) {
        let (object, refusal) = undecodable(garbled, serial);
        self.store.refuse(object);
        self.model.refuse(refusal, Origin::Live);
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
                self.model.delete(object.key, object.identity, last);
            })
        } else {
            let stages = [Stage::Identity, Stage::Version, Stage::Tags, Stage::Zone];
            self.admit(&mut object, &stages).map(|()| {
                let written = self.model.put(object, Origin::Live);
                if (kind, written) == (Forwarded::Sync, Some(Written::Unchanged)) {
                    self.model.resync(Some(object.key));
                }
            })
        };
        same("forward", result, expected)
    }

    /// Gives the reference an item of its open list, and returns the error that the report gets.
    fn item(
        &mut self,
        object: Object,
        outcome: Result<(), Fault>,
    ) -> Option<Parts<WriteErrorKind>> {
        match outcome {
            Ok(()) => self.model.put(object, Origin::List).and(None),
            Err(fault) => {
                self.model.refuse(fault.refusal, Origin::List);
                Some(faulty(write_kind(fault), fault, object))
            }
        }
    }

    pub fn replace(&mut self, mut list: Vec<Object>) -> Verdict {
        let result = self.store.replace(list.clone());
        let result = result.map(|report| (all_parts(&report.refused), report.sweep));
        let outcomes: Vec<_> =
            list.iter_mut().map(|object| self.callbacks.expect(object, &Stage::ALL)).collect();
        let expected = if self.model.closed {
            Err(list)
        } else {
            self.model.begin_list();
            let items = list.into_iter().zip(outcomes);
            let refused = items.filter_map(|(object, outcome)| self.item(object, outcome));
            Ok((refused.collect(), self.model.commit_list()))
        };
        same("replace", result.map_err(Refused::into_object), expected)
    }

    pub fn begin(&mut self) -> OpenList {
        OpenList { relist: self.store.relist(), number: self.model.begin_list(), refused: vec![] }
    }

    pub fn push(&mut self, list: &mut OpenList, mut object: Object) -> Verdict {
        let result = list.relist.push(object).map_err(|error| parts(&error));
        let expected = match (
            self.model.check_list(list.number),
            self.callbacks.expect(&mut object, &Stage::ALL),
        ) {
            (Err(kind), Ok(())) => Err(sound(kind, object)),
            (Err(kind), Err(fault)) => Err(faulty(kind, fault, object)),
            (Ok(()), outcome) => {
                list.refused.extend(self.item(object, outcome));
                Ok(())
            }
        };
        same("push", result, expected)?;
        same("the relist's refused items", &all_parts(list.relist.refused()), &list.refused)
    }

    pub fn push_garbled(&mut self, list: &mut OpenList, garbled: Garbled, serial: u32) -> Verdict {
        let (object, refusal) = undecodable(garbled, serial);
        let expected = self.model.check_list(list.number);
        let expected = expected.map(|()| self.model.refuse(refusal, Origin::List));
        same("the relist's refuse", list.relist.refuse(object), expected)
    }

    pub fn commit(&mut self, list: OpenList) -> Verdict {
        let result = list.relist.commit().map(|report| (all_parts(&report.refused), report.sweep));
        let expected = self.model.check_list(list.number);
        same("commit", result, expected.map(|()| (list.refused, self.model.commit_list())))
    }

    pub fn abandon(&mut self, list: OpenList) {
        self.model.abandon_list(list.number);
    }
}
