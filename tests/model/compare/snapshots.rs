//! Compares a snapshot with a copy of the reference from the same moment.

use deltafifo::{Reader, Snapshot};

use super::callbacks::{ByValue, Indexes};
use super::input::KEYS;
use super::{Verdict, same};
use crate::reference::Key;
use crate::reference::index::Table;
use crate::reference::object::Object;
use crate::reference::store::Store as Model;

pub struct Held {
    snapshot: Snapshot<Key, Object>,
    objects: Vec<Object>,
    indexes: [Table; 2],
    /// `None` if the store's present late index is newer than the snapshot.
    pub late_index: Option<Table>,
}

impl Held {
    pub fn new(store: &Reader<Key, Object>, model: &Model) -> Self {
        Self {
            snapshot: store.snapshot(),
            objects: model.objects.clone(),
            indexes: model.indexes.clone(),
            late_index: model.late_index.clone(),
        }
    }

    pub fn is_behind(&self, model: &Model) -> bool {
        self.objects != model.objects
    }

    pub fn check(&self, indexes: &Indexes, late_index: Option<&ByValue>) -> Verdict {
        let entries = self.snapshot.iter().map(|(&key, object)| (key, **object));
        let expected = self.objects.iter().map(|&object| (object.key, object));
        same("a snapshot", entries.collect::<Vec<_>>(), expected.collect())?;
        same("a snapshot's len", self.snapshot.len(), self.objects.len())?;
        for key in 0..Key::from(KEYS) {
            let expected = self.objects.iter().find(|object| object.key == key);
            same("a snapshot's get", self.snapshot.get(&key).map(|it| &**it), expected)?;
        }
        let declared = indexes.iter().zip(self.indexes.iter().map(Some));
        declared.chain(late_index.map(|it| (it, self.late_index.as_ref()))).try_for_each(
            |(index, expected)| same("a snapshot's index", self.table(index).as_ref(), expected),
        )
    }

    fn table(&self, index: &ByValue) -> Option<Table> {
        let index = self.snapshot.index(index)?;
        let keys = |value| index.get(value).map(|(_, object)| object.key).collect();
        Some(Table(index.values().map(|value| (*value, keys(value))).collect()))
    }
}
