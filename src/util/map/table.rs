//! Finds an entry's position from its hash, and never rehashes more than one small table at once.

use hashbrown::HashTable;
use triomphe::Arc;

/// A table of this many entries splits instead of growing. It is the capacity of 2,048 buckets.
const SPLIT_AT: usize = 1792;
/// The tables of a branch merge again when they hold this few entries in all.
const MERGE_AT: usize = SPLIT_AT / 4;
/// A table with room for no more than this many entries does not shrink.
const SMALL: usize = 224;
/// How many bits of the hash choose the child of a branch.
const BITS: u32 = 4;
/// Tables this deep grow instead of splitting, since the rest of the hash must choose a bucket.
const MAX_DEPTH: u32 = 5;

/// It holds its hash, so that a rehash does not have to visit the keys.
#[derive(Clone, Copy)]
pub(super) struct Entry {
    hash: u32,
    position: u32,
}

/// A trie of hash tables. Clones share its nodes, and a change copies those on its path.
#[derive(Clone, Default)]
pub(super) enum PositionTable {
    #[default]
    Empty,
    Leaf(Arc<HashTable<Entry>>),
    Branch(Arc<Branch>),
}

#[derive(Clone, Default)]
pub(super) struct Branch {
    len: usize,
    children: [PositionTable; 1 << BITS],
}

#[inline]
fn fold(hash: u64) -> u32 {
    (hash >> 32) as u32 ^ hash as u32
}

/// hashbrown reads both the lowest and the highest bits of a 64-bit hash.
#[inline]
fn spread(hash: u32) -> u64 {
    u64::from(hash).wrapping_mul(0x9E37_79B9_7F4A_7C15)
}

#[inline]
fn child_index(hash: u32, depth: u32) -> usize {
    (hash << (BITS * depth) >> (u32::BITS - BITS)) as usize
}

impl PositionTable {
    /// The position with this hash that `is_match` accepts.
    #[inline]
    pub(super) fn find(&self, hash: u64, is_match: impl Fn(u32) -> bool) -> Option<u32> {
        let (hash, mut node, mut depth) = (fold(hash), self, 0);
        loop {
            match node {
                Self::Empty => return None,
                Self::Leaf(table) => {
                    let is_match = |entry: &Entry| entry.hash == hash && is_match(entry.position);
                    return table.find(spread(hash), is_match).map(|entry| entry.position);
                }
                Self::Branch(branch) => node = branch.children.get(child_index(hash, depth))?,
            }
            depth += 1;
        }
    }

    #[inline]
    pub(super) fn insert(&mut self, hash: u64, position: u32) {
        self.insert_at(0, Entry { hash: fold(hash), position });
    }

    #[inline]
    pub(super) fn remove(&mut self, hash: u64, position: u32) {
        self.remove_at(0, Entry { hash: fold(hash), position });
    }

    fn insert_at(&mut self, depth: u32, entry: Entry) {
        match self {
            Self::Leaf(table) if table.len() < SPLIT_AT || depth == MAX_DEPTH => {
                let rehash = |entry: &Entry| spread(entry.hash);
                Arc::make_mut(table).insert_unique(spread(entry.hash), entry, rehash);
            }
            Self::Branch(branch) => {
                let branch = Arc::make_mut(branch);
                branch.len += 1;
                if let Some(child) = branch.children.get_mut(child_index(entry.hash, depth)) {
                    child.insert_at(depth + 1, entry);
                }
            }
            Self::Empty => {
                *self = Self::with_capacity(1);
                self.insert_at(depth, entry);
            }
            Self::Leaf(_) => {
                let children = std::array::from_fn(|_| Self::with_capacity(SMALL));
                self.rebuild(depth, Self::Branch(Arc::new(Branch { len: 0, children })));
                self.insert_at(depth, entry);
            }
        }
    }

    fn remove_at(&mut self, depth: u32, entry: Entry) {
        match self {
            Self::Empty => debug_assert!(false, "the table holds every position of its map"),
            Self::Leaf(table) => {
                let table = Arc::make_mut(table);
                let is_match = |other: &Entry| other.position == entry.position;
                let removed = table.find_entry(spread(entry.hash), is_match).map(|it| it.remove());
                debug_assert!(removed.is_ok(), "the table holds every position of its map");
                if table.len() < table.capacity() / 8 && table.capacity() > SMALL {
                    table.shrink_to(table.len(), |entry| spread(entry.hash));
                }
            }
            Self::Branch(branch) => {
                let branch = Arc::make_mut(branch);
                branch.len -= 1;
                if let Some(child) = branch.children.get_mut(child_index(entry.hash, depth)) {
                    child.remove_at(depth + 1, entry);
                }
                if branch.len <= MERGE_AT {
                    self.rebuild(depth, Self::with_capacity(MERGE_AT));
                }
            }
        }
    }

    fn with_capacity(capacity: usize) -> Self {
        Self::Leaf(Arc::new(HashTable::with_capacity(capacity)))
    }

    /// Replaces this node by `empty`, filled with the same entries.
    #[cold]
    fn rebuild(&mut self, depth: u32, empty: Self) {
        std::mem::replace(self, empty).for_each(&mut |entry| self.insert_at(depth, entry));
    }

    fn for_each(&self, visit: &mut impl FnMut(Entry)) {
        match self {
            Self::Empty => {}
            Self::Leaf(table) => table.iter().copied().for_each(visit),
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
