//! A sparse array whose clones share their memory until it is written to.

use triomphe::Arc;

use crate::util::unwind::discard;

const BITS: u32 = 4;
const FANOUT: usize = 1 << BITS;

/// Items by position, in a tree with `LEAF` items in each leaf.
///
/// Cloning is O(1). A write copies the nodes on its path that a clone still holds, and otherwise
/// pays only for reading their reference counts. Empty nodes are freed.
pub(crate) struct CowArray<X, const LEAF: usize> {
    root: Node<X, LEAF>,
    /// How many levels of branches there are.
    height: u32,
}

enum Node<X, const LEAF: usize> {
    Empty,
    Leaf(Arc<Leaf<X, LEAF>>),
    Branch(Arc<[Self; FANOUT]>),
}

#[derive(Clone)]
struct Leaf<X, const LEAF: usize>([Option<X>; LEAF]);

/// Drops the items one by one. If two `Drop`s panicked in one unwind, the process would abort.
impl<X, const LEAF: usize> Drop for Leaf<X, LEAF> {
    fn drop(&mut self) {
        self.0.iter_mut().filter_map(Option::take).for_each(discard);
    }
}

#[inline]
fn child_index(leaf: usize, level: u32) -> usize {
    (leaf >> (BITS * (level - 1))) % FANOUT
}

impl<X, const LEAF: usize> CowArray<X, LEAF> {
    #[inline]
    fn reaches(&self, leaf: usize) -> bool {
        leaf as u64 >> (BITS * self.height) == 0
    }

    #[inline]
    fn leaf(&self, leaf: usize) -> Option<&Arc<Leaf<X, LEAF>>> {
        let (mut node, mut level) = (self.reaches(leaf).then_some(&self.root)?, self.height);
        loop {
            match node {
                Node::Empty => return None,
                Node::Leaf(leaf) => return Some(leaf),
                Node::Branch(children) => node = children.get(child_index(leaf, level))?,
            }
            level -= 1;
        }
    }

    #[inline]
    pub(crate) fn get(&self, position: u32) -> Option<&X> {
        self.leaf(position as usize / LEAF)?.0.get(position as usize % LEAF)?.as_ref()
    }

    /// Loads into the CPU cache the memory that a write to this position will read.
    #[inline]
    pub(super) fn prefetch(&self, position: u32) {
        if let Some(leaf) = self.leaf(position as usize / LEAF) {
            let slot = leaf.0.get(position as usize % LEAF);
            std::hint::black_box((leaf.is_unique(), slot.is_some_and(Option::is_some)));
        }
    }

    /// The items before `end`, in order of position.
    pub(super) fn iter(&self, end: u32) -> impl Iterator<Item = &X> {
        (0..(end as usize).div_ceil(LEAF))
            .filter_map(|leaf| self.leaf(leaf))
            .flat_map(|leaf| &leaf.0)
            .flatten()
    }

    /// Removes the levels that positions up to `end` do not need. There must be no item after
    /// `end`.
    #[inline]
    pub(super) fn trim(&mut self, end: u32) {
        while self.height > 0 && (end as usize / LEAF) >> (BITS * (self.height - 1)) == 0 {
            if let Node::Branch(children) = &self.root {
                let [first, ..] = &**children;
                self.root = first.clone();
            }
            self.height -= 1;
        }
    }
}

impl<X: Clone, const LEAF: usize> CowArray<X, LEAF> {
    /// Returns the slot at `position`, and allocates it if necessary.
    #[inline]
    fn slot_mut(&mut self, position: u32) -> Option<&mut Option<X>> {
        let leaf = position as usize / LEAF;
        let (mut node, mut level) = (self.reaches(leaf).then_some(&mut self.root)?, self.height);
        loop {
            if matches!(node, Node::Empty) {
                *node = Node::allocate(level);
            }
            match node {
                Node::Empty => return None,
                Node::Leaf(leaf) => return Arc::make_mut(leaf).0.get_mut(position as usize % LEAF),
                Node::Branch(children) => {
                    node = Arc::make_mut(children).get_mut(child_index(leaf, level))?;
                }
            }
            level -= 1;
        }
    }

    /// Returns the item at `position`, which must hold an item.
    #[inline]
    pub(crate) fn get_mut(&mut self, position: u32) -> Option<&mut X> {
        debug_assert!(self.get(position).is_some());
        self.slot_mut(position)?.as_mut()
    }

    #[inline]
    pub(super) fn put(&mut self, position: u32, item: X) {
        debug_assert!(self.get(position).is_none());
        while !self.reaches(position as usize / LEAF) {
            let mut root = Some(std::mem::replace(&mut self.root, Node::Empty));
            let children = std::array::from_fn(|_| root.take().unwrap_or(Node::Empty));
            self.root = Node::Branch(Arc::new(children));
            self.height += 1;
        }
        if let Some(slot) = self.slot_mut(position) {
            *slot = Some(item);
        }
    }

    pub(super) fn take(&mut self, position: u32) -> Option<X> {
        self.get(position)?;
        self.root.take(position as usize, self.height)
    }
}

impl<X: Clone, const LEAF: usize> Node<X, LEAF> {
    fn allocate(level: u32) -> Self {
        match level {
            0 => Self::Leaf(Arc::new(Leaf(std::array::from_fn(|_| None)))),
            _ => Self::Branch(Arc::new(std::array::from_fn(|_| Self::Empty))),
        }
    }

    fn take(&mut self, position: usize, level: u32) -> Option<X> {
        let (item, is_empty) = match self {
            Self::Empty => return None,
            Self::Leaf(leaf) => {
                let slots = &mut Arc::make_mut(leaf).0;
                (slots.get_mut(position % LEAF)?.take(), slots.iter().all(Option::is_none))
            }
            Self::Branch(children) => {
                let children = Arc::make_mut(children);
                let child = children.get_mut(child_index(position / LEAF, level))?;
                let item = child.take(position, level - 1);
                (item, children.iter().all(|child| matches!(child, Self::Empty)))
            }
        };
        if is_empty {
            *self = Self::Empty;
        }
        item
    }
}

impl<X, const LEAF: usize> Clone for Node<X, LEAF> {
    fn clone(&self) -> Self {
        match self {
            Self::Empty => Self::Empty,
            Self::Leaf(leaf) => Self::Leaf(Arc::clone(leaf)),
            Self::Branch(children) => Self::Branch(Arc::clone(children)),
        }
    }
}

impl<X, const LEAF: usize> Clone for CowArray<X, LEAF> {
    fn clone(&self) -> Self {
        Self { root: self.root.clone(), height: self.height }
    }
}

impl<X, const LEAF: usize> Default for CowArray<X, LEAF> {
    fn default() -> Self {
        Self { root: Node::Empty, height: 0 }
    }
}
