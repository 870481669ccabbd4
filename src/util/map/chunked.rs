//! A sparse array that grows and shrinks one small chunk at a time.

use std::collections::VecDeque;

pub(super) const CHUNK: u32 = 32;
/// How many empty chunks are kept, so that a queue whose length varies by 1,024 allocates nothing.
const SPARE_CHUNKS: usize = 32;

struct Chunk<X> {
    len: u32,
    slots: Box<[Option<X>]>,
}

/// Items by position. Positions wrap around, so a queue can move through them for ever.
pub(crate) struct ChunkedArray<X> {
    /// A chunk is freed when its last item is removed, unless it is the last chunk.
    chunks: VecDeque<Option<Chunk<X>>>,
    /// The position at which the first chunk starts.
    first: u32,
    spare: Vec<Chunk<X>>,
}

impl<X> Default for ChunkedArray<X> {
    fn default() -> Self {
        Self { chunks: VecDeque::new(), first: 0, spare: Vec::new() }
    }
}

impl<X> ChunkedArray<X> {
    #[inline]
    fn locate(&self, position: u32) -> (usize, usize) {
        ((position.wrapping_sub(self.first) / CHUNK) as usize, (position % CHUNK) as usize)
    }

    #[inline]
    pub(crate) fn get(&self, position: u32) -> Option<&X> {
        let (chunk, slot) = self.locate(position);
        self.chunks.get(chunk)?.as_ref()?.slots.get(slot)?.as_ref()
    }

    #[inline]
    pub(crate) fn get_mut(&mut self, position: u32) -> Option<&mut X> {
        let (chunk, slot) = self.locate(position);
        self.chunks.get_mut(chunk)?.as_mut()?.slots.get_mut(slot)?.as_mut()
    }

    /// Fills an empty position, which is at most one past the highest that was ever filled.
    #[inline]
    pub(crate) fn put(&mut self, position: u32, item: X) {
        let (chunk, slot) = self.locate(position);
        if chunk == self.chunks.len() {
            self.chunks.push_back(None);
        }
        debug_assert!(chunk < self.chunks.len() && self.get(position).is_none());
        let Some(chunk) = self.chunks.get_mut(chunk) else { return };
        let chunk = chunk.get_or_insert_with(|| self.spare.pop().unwrap_or_else(Self::allocate));
        if let Some(slot) = chunk.slots.get_mut(slot) {
            *slot = Some(item);
            chunk.len += 1;
        }
    }

    #[inline]
    pub(crate) fn take(&mut self, position: u32) -> Option<X> {
        let (index, slot) = self.locate(position);
        let is_back = index + 1 == self.chunks.len();
        let place = self.chunks.get_mut(index)?;
        let chunk = place.as_mut()?;
        let item = chunk.slots.get_mut(slot)?.take()?;
        chunk.len -= 1;
        if chunk.len == 0 && !is_back {
            Self::retire(place.take(), &mut self.spare);
        }
        Some(item)
    }

    /// Frees the chunks outside `start..=end`, which must hold no items.
    #[inline]
    pub(crate) fn trim(&mut self, start: u32, end: u32) {
        let (before, last) = (self.locate(start).0, self.locate(end).0);
        if before > 0 || last + 1 < self.chunks.len() {
            self.trim_chunks(before, last);
        }
    }

    fn trim_chunks(&mut self, before: usize, last: usize) {
        self.chunks.truncate(last + 1);
        for chunk in self.chunks.drain(..before.min(self.chunks.len())) {
            Self::retire(chunk, &mut self.spare);
        }
        self.first = self.first.wrapping_add(before as u32 * CHUNK);
        if self.chunks.capacity() > 64 && self.chunks.len() < self.chunks.capacity() / 8 {
            self.chunks.shrink_to_fit();
        }
    }

    #[cold]
    fn retire(chunk: Option<Chunk<X>>, spare: &mut Vec<Chunk<X>>) {
        debug_assert!(chunk.as_ref().is_none_or(|chunk| chunk.len == 0));
        spare.extend(chunk.filter(|_| spare.len() < SPARE_CHUNKS));
    }

    /// Builds a chunk directly on the heap, because a thread in a loom model has only 32 KB of
    /// stack.
    #[cold]
    fn allocate() -> Chunk<X> {
        Chunk { len: 0, slots: (0..CHUNK).map(|_| None).collect() }
    }

    #[cfg(test)]
    pub(super) fn starting_at(first: u32) -> Self {
        Self { first, ..Self::default() }
    }
}
