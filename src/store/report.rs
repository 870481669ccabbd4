//! What a complete list did.

use std::fmt;

use crate::error::WriteError;

/// What a complete list did.
#[must_use = "it holds the objects that were refused, and says if deletions were withheld"]
#[non_exhaustive]
pub struct ListReport<K, T> {
    /// The items that one of the store's functions failed on. Each that has a key keeps its last
    /// good state.
    pub refused: Vec<WriteError<K, T>>,
    /// What became of the stored keys that the list did not hold.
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

/// What became of the stored keys that a complete list did not hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Sweep {
    /// They were deleted.
    Done {
        /// How many there were.
        tombstones: usize,
    },
    /// They were kept, because an item without a key could be any of them. See
    /// [`ignore_unkeyable`](crate::StoreBuilder::ignore_unkeyable).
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
