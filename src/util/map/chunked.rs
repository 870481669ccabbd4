//! A sparse array that grows and shrinks one small chunk at a time.

use std::collections::VecDeque;

use super::fill;

/// A queue's chunk stays below 1 KB. For a larger block, glibc first merges every small free block,
/// which slows the allocations that follow, and can take milliseconds.
pub(super) const CHUNK: usize = 8;

struct Chunk<X, const LEN: usize> {
    len: u32,
    slots: [Option<X>; LEN],
}

#[expect(clippy::indexing_slicing, reason = "a remainder of the length is in bounds")]
impl<X, const LEN: usize> Chunk<X, LEN> {
    fn new() -> Box<Self> {
        Box::new(Self { len: 0, slots: [const { None }; LEN] })
    }

    #[inline]
    fn slot(&self, position: u32) -> &Option<X> {
        &self.slots[position as usize % LEN]
    }

    #[inline]
    fn slot_mut(&mut self, position: u32) -> &mut Option<X> {
        &mut self.slots[position as usize % LEN]
    }
}

/// Items by position. Positions wrap around, so a queue can move through them for ever. `LEN` must
/// be a power of two.
///
/// An item leaves only through [`take`](Self::take): nothing overwrites one, and only an empty chunk
/// is freed.
pub(crate) struct ChunkedArray<X, const LEN: usize = CHUNK> {
    /// A chunk is freed when its last item is removed, unless it is the last chunk.
    chunks: VecDeque<Option<Box<Chunk<X, LEN>>>>,
    /// The position at which the first chunk starts.
    first: u32,
    /// An empty chunk, so that a queue of steady length allocates nothing as it moves on.
    spare: Option<Box<Chunk<X, LEN>>>,
}

impl<X, const LEN: usize> Default for ChunkedArray<X, LEN> {
    fn default() -> Self {
        Self { chunks: VecDeque::new(), first: 0, spare: None }
    }
}

impl<X, const LEN: usize> ChunkedArray<X, LEN> {
    #[inline]
    fn chunk_index(&self, position: u32) -> usize {
        position.wrapping_sub(self.first) as usize / LEN
    }

    #[inline]
    pub(crate) fn get(&self, position: u32) -> Option<&X> {
        self.chunks.get(self.chunk_index(position))?.as_ref()?.slot(position).as_ref()
    }

    #[inline]
    pub(crate) fn get_mut(&mut self, position: u32) -> Option<&mut X> {
        self.chunks.get_mut(self.chunk_index(position))?.as_mut()?.slot_mut(position).as_mut()
    }

    /// Fills an empty position. The array grows to reach it, in whichever direction is shorter.
    #[inline(always)]
    pub(crate) fn put(&mut self, position: u32, item: X) {
        loop {
            if let Some(Some(chunk)) = self.chunks.get_mut(self.chunk_index(position)) {
                fill(chunk.slot_mut(position), item);
                chunk.len += 1;
                return;
            }
            self.grow_towards(position);
        }
    }

    #[cold]
    fn grow_towards(&mut self, position: u32) {
        let index = self.chunk_index(position);
        if index == self.chunks.len() {
            self.chunks.push_back(Some(self.spare.take().unwrap_or_else(Chunk::new)));
        } else if let Some(missing) = self.chunks.get_mut(index) {
            *missing = Some(self.spare.take().unwrap_or_else(Chunk::new));
        } else if position.wrapping_sub(self.first).cast_signed() < 0 {
            self.chunks.push_front(None);
            self.first = self.first.wrapping_sub(LEN as u32);
        } else {
            self.chunks.push_back(None);
        }
    }

    #[inline(always)]
    pub(crate) fn take(&mut self, position: u32) -> Option<X> {
        let index = self.chunk_index(position);
        let is_back = index + 1 == self.chunks.len();
        let place = self.chunks.get_mut(index)?;
        let chunk = place.as_mut().filter(|chunk| chunk.slot(position).is_some())?;
        chunk.len -= 1;
        if chunk.len == 0 && !is_back {
            return Self::retire(place, &mut self.spare)?.slot_mut(position).take();
        }
        place.as_mut()?.slot_mut(position).take()
    }

    /// Makes the chunk at `place` the spare one, and returns it.
    #[cold]
    fn retire<'a>(
        place: &mut Option<Box<Chunk<X, LEN>>>,
        spare: &'a mut Option<Box<Chunk<X, LEN>>>,
    ) -> Option<&'a mut Chunk<X, LEN>> {
        *spare = place.take();
        spare.as_deref_mut()
    }

    /// Frees the empty chunks outside `start..=end`.
    #[inline]
    pub(crate) fn trim(&mut self, start: u32, end: u32) {
        let (before, last) = (self.chunk_index(start), self.chunk_index(end));
        if before > 0 || last + 1 < self.chunks.len() {
            self.trim_chunks(before, last);
        }
    }

    #[inline(never)]
    fn trim_chunks(&mut self, before: usize, last: usize) {
        let is_empty = |place: &mut Option<Box<Chunk<X, LEN>>>| {
            place.as_ref().is_none_or(|chunk| chunk.len == 0)
        };
        while self.chunks.len() > last + 1 && self.chunks.pop_back_if(is_empty).is_some() {}
        for _ in 0..before {
            let Some(freed) = self.chunks.pop_front_if(is_empty) else { break };
            if freed.is_some() {
                self.spare = freed;
            }
            self.first = self.first.wrapping_add(LEN as u32);
        }
        if self.chunks.capacity() > 256 && self.chunks.len() < self.chunks.capacity() / 8 {
            self.chunks.shrink_to_fit();
        }
    }

    #[cfg(test)]
    pub(super) fn starting_at(first: u32) -> Self {
        Self { first, ..Self::default() }
    }
}
