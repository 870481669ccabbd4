//! A sparse array whose clones share their memory until it is written to.

use triomphe::Arc;

use super::fill;

const BITS: u32 = 5;
const FANOUT: usize = 1 << BITS;

/// Items by position, in a tree with `LEAF` items in each leaf.
///
/// Cloning is O(1). A write copies the nodes on its path that a clone still holds, and otherwise
/// pays only for reading their reference counts. Empty nodes are freed.
pub(crate) struct CowArray<X, const LEAF: usize> {
    root: Node<X, LEAF>,
    /// How many bits of a leaf's number the branches take: `BITS` for each level.
    bits: u32,
}

enum Node<X, const LEAF: usize> {
    Empty,
    Leaf(Arc<[Option<X>; LEAF]>),
    Branch(Arc<[Self; FANOUT]>),
}

/// Like `Arc::make_mut`, but keeps the code that copies the node out of line.
#[inline(always)]
#[expect(clippy::expect_used, reason = "nobody else can clone a unique `Arc`")]
pub(super) fn unshared<N: Clone>(node: &mut Arc<N>) -> &mut N {
    #[cold]
    fn copy<N: Clone>(node: &mut Arc<N>) -> &mut N {
        Arc::make_mut(node)
    }

    if node.is_unique() { Arc::get_mut(node).expect("the node is not shared") } else { copy(node) }
}

impl<X, const LEAF: usize> CowArray<X, LEAF> {
    #[inline]
    fn reaches(&self, leaf: usize) -> bool {
        leaf as u64 >> self.bits == 0
    }

    #[inline(always)]
    fn leaf(&self, leaf: usize) -> Option<&[Option<X>; LEAF]> {
        let (mut node, mut bits) = (self.reaches(leaf).then_some(&self.root)?, self.bits);
        while let Node::Branch(children) = node {
            bits -= BITS;
            node = children.get((leaf >> bits) % FANOUT)?;
        }
        if let Node::Leaf(leaf) = node { Some(leaf) } else { None }
    }

    #[inline(always)]
    pub(crate) fn get(&self, position: u32) -> Option<&X> {
        self.leaf(position as usize / LEAF)?.get(position as usize % LEAF)?.as_ref()
    }

    /// The items before `end`, in order of position.
    pub(super) fn iter(&self, end: u32) -> impl Iterator<Item = &X> {
        (0..(end as usize).div_ceil(LEAF)).filter_map(|leaf| self.leaf(leaf)).flatten().flatten()
    }

    /// Removes the levels that positions up to `end` do not need. There must be no item after
    /// `end`.
    #[inline]
    pub(super) fn trim(&mut self, end: u32) {
        while self.bits > 0 && (end as usize / LEAF) >> (self.bits - BITS) == 0 {
            if let Node::Branch(children) = &self.root {
                let [first, ..] = &**children;
                self.root = first.clone();
            }
            self.bits -= BITS;
        }
    }
}

impl<X: Clone, const LEAF: usize> CowArray<X, LEAF> {
    #[inline(always)]
    pub(crate) fn get_mut(&mut self, position: u32) -> Option<&mut X> {
        let leaf = position as usize / LEAF;
        let (mut node, mut bits) = (self.reaches(leaf).then_some(&mut self.root)?, self.bits);
        loop {
            match node {
                Node::Branch(children) => {
                    bits -= BITS;
                    node = unshared(children).get_mut((leaf >> bits) % FANOUT)?;
                }
                Node::Leaf(leaf) => {
                    return unshared(leaf).get_mut(position as usize % LEAF)?.as_mut();
                }
                Node::Empty => return None,
            }
        }
    }

    /// Fills an empty position.
    #[inline]
    #[expect(clippy::expect_used, reason = "a tree that reaches a position has a slot for it")]
    pub(super) fn put(&mut self, position: u32, item: X) {
        while !self.reaches(position as usize / LEAF) {
            let mut root = Some(std::mem::replace(&mut self.root, Node::Empty));
            let children = std::array::from_fn(|_| root.take().unwrap_or(Node::Empty));
            self.root = Node::Branch(Arc::new(children));
            self.bits += BITS;
        }
        fill(self.allocate(position as usize).expect("the slot was allocated"), item);
    }

    /// Returns the slot at a position that the tree reaches, and allocates it if necessary.
    #[inline(always)]
    fn allocate(&mut self, position: usize) -> Option<&mut Option<X>> {
        let (mut node, mut bits) = (&mut self.root, self.bits);
        loop {
            match node {
                Node::Branch(children) => {
                    bits -= BITS;
                    node = unshared(children).get_mut(((position / LEAF) >> bits) % FANOUT)?;
                }
                Node::Leaf(leaf) => return unshared(leaf).get_mut(position % LEAF),
                Node::Empty => node.allocate(bits),
            }
        }
    }

    pub(super) fn take(&mut self, position: u32) -> Option<X> {
        self.get(position)?;
        self.root.take(position as usize, self.bits)
    }
}

impl<X: Clone, const LEAF: usize> Node<X, LEAF> {
    #[cold]
    fn allocate(&mut self, bits: u32) {
        *self = match bits {
            0 => Self::Leaf(Arc::new([const { None }; LEAF])),
            _ => Self::Branch(Arc::new([const { Self::Empty }; FANOUT])),
        };
    }

    fn take(&mut self, position: usize, bits: u32) -> Option<X> {
        let (item, is_empty) = match self {
            Self::Empty => return None,
            Self::Leaf(leaf) => {
                let slots = unshared(leaf);
                (slots.get_mut(position % LEAF)?.take(), slots.iter().all(Option::is_none))
            }
            Self::Branch(children) => {
                let (children, bits) = (unshared(children), bits - BITS);
                let child = children.get_mut(((position / LEAF) >> bits) % FANOUT)?;
                let item = child.take(position, bits);
                let is_empty = |child: &Self| matches!(child, Self::Empty);
                (item, is_empty(child) && children.iter().all(is_empty))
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
        Self { root: self.root.clone(), bits: self.bits }
    }
}

impl<X, const LEAF: usize> Default for CowArray<X, LEAF> {
    fn default() -> Self {
        Self { root: Node::Empty, bits: 0 }
    }
}
