//! What a workload needs of a store with its queue, and the handler that all of them call.

use std::ops::AddAssign;
use std::sync::Arc;

use crate::Object;

/// A store, with its queue if it has one.
pub trait Subject {
    /// Whether a handler hears of changes at all.
    const QUEUES: bool = true;

    fn update(&self, object: Object);

    /// Pops once without waiting, and says whether there was anything.
    fn try_pop(&self, handler: &mut Tally) -> bool;

    fn contents(&self) -> Vec<Arc<Object>>;

    fn drain(&self, handler: &mut Tally) {
        while self.try_pop(handler) {}
    }
}

/// A subject that takes complete lists, item by item.
pub trait Relists: Subject {
    fn relist(&self, list: impl Iterator<Item = Object>);
}

/// The handler. It counts changes, and compares versions as most real handlers do first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub added: usize,
    pub updated: usize,
    pub deleted: usize,
}

impl Tally {
    #[inline]
    pub fn tell(&mut self, old: Option<&Object>, new: Option<&Object>) {
        match (old, new) {
            (Some(old), Some(new)) => {
                let changed = old.metadata.resource_version != new.metadata.resource_version;
                self.updated += usize::from(changed);
            }
            (None, _) => self.added += 1,
            (_, None) => self.deleted += 1,
        }
    }
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.added += other.added;
        self.updated += other.updated;
        self.deleted += other.deleted;
    }
}
