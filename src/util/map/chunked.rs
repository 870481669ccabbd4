//! A sparse array that grows and shrinks one small chunk at a time.

use std::collections::VecDeque;

use super::fill;

pub(super) const CHUNK: u32 = 32;

struct Chunk<X> {
    len: u32,
    /// Always `CHUNK` of them.
    slots: Box<[Option<X>]>,
}

#[expect(clippy::indexing_slicing, reason = "a remainder of the length is in bounds")]
impl<X> Chunk<X> {
    /// Builds the chunk directly on the heap, because a thread in a loom model has only 32 KB of
    /// stack.
    fn new() -> Self {
        Self { len: 0, slots: (0..CHUNK).map(|_| None).collect() }
    }

    #[inline]
    fn slot(&self, position: u32) -> &Option<X> {
        &self.slots[(position % CHUNK) as usize]
    }

    #[inline]
    fn slot_mut(&mut self, position: u32) -> &mut Option<X> {
        &mut self.slots[(position % CHUNK) as usize]
    }
}

/// Items by position. Positions wrap around, so a queue can move through them for ever.
///
/// An item leaves only through [`take`](Self::take): nothing overwrites one, and only an empty chunk
/// is freed.
pub(crate) struct ChunkedArray<X> {
    /// A chunk is freed when its last item is removed, unless it is the last chunk.
    chunks: VecDeque<Option<Chunk<X>>>,
    /// The position at which the first chunk starts.
    first: u32,
    /// An empty chunk, so that a queue of steady length allocates nothing as it moves on.
    spare: Option<Chunk<X>>,
}

impl<X> Default for ChunkedArray<X> {
    fn default() -> Self {
        Self { chunks: VecDeque::new(), first: 0, spare: None }
    }
}

impl<X> ChunkedArray<X> {
    #[inline]
    fn chunk_index(&self, position: u32) -> usize {
        (position.wrapping_sub(self.first) / CHUNK) as usize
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
    #[inline]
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
        if let Some(missing) = self.chunks.get_mut(self.chunk_index(position)) {
            *missing = Some(self.spare.take().unwrap_or_else(Chunk::new));
        } else if position.wrapping_sub(self.first).cast_signed() < 0 {
            self.chunks.push_front(None);
            self.first = self.first.wrapping_sub(CHUNK);
        } else {
            self.chunks.push_back(None);
        }
    }

    #[inline]
    pub(crate) fn take(&mut self, position: u32) -> Option<X> {
        let index = self.chunk_index(position);
        let is_back = index + 1 == self.chunks.len();
        let place = self.chunks.get_mut(index)?;
        let chunk = place.as_mut()?;
        let item = chunk.slot_mut(position).take()?;
        chunk.len -= 1;
        if chunk.len == 0 && !is_back {
            self.spare = place.take();
        }
        Some(item)
    }

    /// Frees the empty chunks outside `start..=end`.
    #[inline]
    pub(crate) fn trim(&mut self, start: u32, end: u32) {
        let (before, last) = (self.chunk_index(start), self.chunk_index(end));
        if before > 0 || last + 1 < self.chunks.len() {
            self.trim_chunks(before, last);
        }
    }

    fn trim_chunks(&mut self, before: usize, last: usize) {
        let is_empty = |place: &mut Option<Chunk<X>>| place.as_ref().is_none_or(|it| it.len == 0);
        while self.chunks.len() > last + 1 && self.chunks.pop_back_if(is_empty).is_some() {}
        for _ in 0..before {
            let Some(freed) = self.chunks.pop_front_if(is_empty) else { break };
            self.spare = freed.or(self.spare.take());
            self.first = self.first.wrapping_add(CHUNK);
        }
        if self.chunks.capacity() > 64 && self.chunks.len() < self.chunks.capacity() / 8 {
            self.chunks.shrink_to_fit();
        }
    }

    #[cfg(test)]
    pub(super) fn starting_at(first: u32) -> Self {
        Self { first, ..Self::default() }
    }
}
