//! Finds an entry's position from its hash, and never rehashes more than one small table at once.

use triomphe::Arc;

use super::buckets::{Buckets, Entry};
use super::cow::unshared;

/// A table of this many entries splits instead of growing.
const SPLIT_AT: usize = 1792;
/// The tables of a branch merge again when they hold this few entries in all.
const MERGE_AT: usize = SPLIT_AT / 4;
/// A table of no more than this many buckets does not shrink.
const SMALL: usize = 256;
/// How many bits of the hash choose the child of a branch.
const BITS: u32 = 4;
/// Tables this deep grow instead of splitting, since the rest of the hash must choose a bucket.
const MAX_DEPTH: u32 = 5;

/// How full the table of a map gets, while it is too small to have split.
#[derive(Clone, Copy)]
pub(super) enum Load {
    /// At most half full. This suits a queue, whose entries come and go constantly.
    Sparse,
    Dense,
}

/// A trie of hash tables. Clones share its nodes, and a change copies those on its path.
#[derive(Clone, Default)]
pub(super) enum PositionTable {
    #[default]
    Empty,
    Leaf(Buckets),
    Branch(Arc<Branch>),
}

#[derive(Clone, Default)]
pub(super) struct Branch {
    len: usize,
    children: [PositionTable; 1 << BITS],
}

/// Folds a hash to 32 bits. The result is never zero, as an [`Entry`] requires.
#[inline]
fn fold(hash: u64) -> u32 {
    ((hash >> 32) as u32 ^ hash as u32) | 1
}

#[inline]
fn child_index(hash: u32, depth: u32) -> usize {
    (hash << (BITS * depth) >> (u32::BITS - BITS)) as usize
}

impl Branch {
    #[inline]
    #[expect(clippy::indexing_slicing, reason = "the index has `BITS` bits")]
    fn child(&mut self, hash: u32, depth: u32) -> &mut PositionTable {
        &mut self.children[child_index(hash, depth)]
    }
}

impl PositionTable {
    /// The position with this hash that `is_match` accepts.
    #[inline]
    pub(super) fn find(&self, hash: u64, is_match: impl Fn(u32) -> bool) -> Option<u32> {
        self.leaf(fold(hash))?.find(fold(hash), is_match)
    }

    /// Reads the bucket at which a search for this hash starts, and does not wait for the result.
    #[inline]
    pub(super) fn touch(&self, hash: u64) {
        std::hint::black_box(self.leaf(fold(hash)).and_then(|table| table.home(fold(hash))));
    }

    #[inline]
    fn leaf(&self, hash: u32) -> Option<&Buckets> {
        let (mut node, mut depth) = (self, 0);
        loop {
            match node {
                Self::Empty => return None,
                Self::Leaf(table) => return Some(table),
                Self::Branch(branch) => node = branch.children.get(child_index(hash, depth))?,
            }
            depth += 1;
        }
    }

    #[inline]
    pub(super) fn insert(&mut self, hash: u64, position: u32, load: Load) {
        let entry = Entry { hash: fold(hash), position };
        match (self, load) {
            (Self::Leaf(table), Load::Sparse) if table.len() < SPLIT_AT => {
                table.insert_sparsely(entry);
            }
            (node, _) => node.insert_at(0, entry),
        }
    }

    #[inline]
    pub(super) fn remove(&mut self, hash: u64, position: u32) {
        let entry = Entry { hash: fold(hash), position };
        match self {
            Self::Leaf(table) => table.remove(entry, SMALL),
            node => node.remove_at(0, entry),
        }
    }

    fn insert_at(&mut self, mut depth: u32, entry: Entry) {
        let mut node = self;
        loop {
            match node {
                Self::Branch(branch) => {
                    let branch = unshared(branch);
                    branch.len += 1;
                    node = branch.child(entry.hash, depth);
                    depth += 1;
                }
                Self::Leaf(table) if table.len() < SPLIT_AT || depth == MAX_DEPTH => {
                    return table.insert(entry);
                }
                Self::Leaf(_) | Self::Empty => node.grow(depth),
            }
        }
    }

    /// Turns an empty node into a table, or a table into a branch.
    #[cold]
    fn grow(&mut self, depth: u32) {
        if let Self::Empty = self {
            *self = Self::with_capacity(4);
        } else {
            let children = std::array::from_fn(|_| Self::with_capacity(SPLIT_AT >> BITS));
            self.rebuild(depth, Self::Branch(Arc::new(Branch { len: 0, children })));
        }
    }

    fn remove_at(&mut self, mut depth: u32, entry: Entry) {
        let mut node = self;
        loop {
            if matches!(node, Self::Branch(branch) if branch.len <= MERGE_AT) {
                node.rebuild(depth, Self::with_capacity(MERGE_AT));
            }
            match node {
                Self::Branch(branch) => {
                    let branch = unshared(branch);
                    branch.len -= 1;
                    node = branch.child(entry.hash, depth);
                    depth += 1;
                }
                Self::Leaf(table) => return table.remove(entry, SMALL),
                Self::Empty => return debug_assert!(false, "the table holds every position"),
            }
        }
    }

    fn with_capacity(capacity: usize) -> Self {
        Self::Leaf(Buckets::sized_for(capacity))
    }

    /// Replaces this node by `empty`, filled with the same entries.
    #[cold]
    fn rebuild(&mut self, depth: u32, empty: Self) {
        std::mem::replace(self, empty).for_each(&mut |entry| self.insert_at(depth, entry));
    }

    fn for_each(&self, visit: &mut impl FnMut(Entry)) {
        match self {
            Self::Empty => {}
            Self::Leaf(table) => table.iter().for_each(visit),
            Self::Branch(branch) => branch.children.iter().for_each(|child| child.for_each(visit)),
        }
    }

    /// The most entries that one insertion or removal can rehash.
    #[cfg(test)]
    pub(super) fn largest_table(&self) -> usize {
        match self {
            Self::Empty => 0,
            Self::Leaf(table) => table.len(),
            Self::Branch(branch) => {
                branch.children.iter().map(Self::largest_table).max().unwrap_or(0)
            }
        }
    }
}
