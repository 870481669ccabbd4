//! The result of a complete list.

use std::fmt;

use crate::error::WriteError;

/// The result of applying a complete list to the store.
#[must_use = "it holds the objects that were refused, and says if deletions were withheld"]
#[non_exhaustive]
pub struct ListReport<K, T> {
    /// The items on which one of the store's functions failed. If such an item has a key, the store
    /// keeps the last good state under that key.
    pub refused: Vec<WriteError<K, T>>,
    /// What happened to the stored keys that were missing from the list.
    pub sweep: Sweep,
}

impl<K: fmt::Debug, T> fmt::Debug for ListReport<K, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ListReport")
            .field("refused", &self.refused)
            .field("sweep", &self.sweep)
            .finish()
    }
}

/// What happened to the stored keys that were missing from a complete list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Sweep {
    /// The missing keys were deleted.
    Done {
        /// How many keys were deleted.
        tombstones: usize,
    },
    /// The missing keys were kept, because the list had an item without a key, which could be any
    /// of them. See [`ignore_unkeyable`](crate::StoreBuilder::ignore_unkeyable).
    Withheld {
        /// How many items had no key.
        unkeyable: usize,
    },
}

impl fmt::Display for Sweep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Done { tombstones } => {
                write!(f, "{tombstones} missing from the list and deleted")
            }
            Self::Withheld { unkeyable } => {
                write!(
                    f,
                    "nothing deleted, since {unkeyable} of the list's items had no key and could be any object"
                )
            }
        }
    }
}
