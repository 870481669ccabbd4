//! Bytes that are compressed with other compressed bytes as their dictionary.
//!
//! The callers keep their buffers. Large short-lived ones, between blocks that live on, would fragment
//! the heap.

use std::sync::Arc;

use lz4_flex::block::{
    compress_into_with_dict, decompress_into_with_dict, get_maximum_output_size,
};

#[derive(Clone)]
pub(super) struct Compressed {
    /// An LZ4 block. It is empty if the bytes are those of the dictionary.
    block: Box<[u8]>,
    expanded_size: usize,
    dictionary: Option<Arc<Self>>,
}

/// A dictionary that is ready to compress with. By default it is empty.
#[derive(Default)]
pub(super) struct Dictionary {
    compressed: Option<Arc<Compressed>>,
    buffer: Vec<u8>,
    /// Where its bytes start in the buffer.
    start: usize,
}

impl Dictionary {
    pub(super) fn load(&mut self, compressed: Arc<Compressed>) {
        if self.compressed.as_ref().is_none_or(|loaded| !Arc::ptr_eq(loaded, &compressed)) {
            self.buffer.clear();
            self.start = compressed.expand_onto(&mut self.buffer);
            self.compressed = Some(compressed);
        }
    }

    /// Lets go of the dictionary, and keeps the buffer.
    pub(super) fn unload(&mut self) {
        self.compressed = None;
        self.start = self.buffer.len();
    }

    /// Returns the size of its block.
    pub(super) fn size(&self) -> usize {
        self.compressed.as_deref().map_or(0, Compressed::size)
    }

    pub(super) fn compress(&self, bytes: &[u8], scratch: &mut Vec<u8>) -> Compressed {
        scratch.resize(scratch.len().max(get_maximum_output_size(bytes.len())), 0);
        let dictionary = self.buffer.get(self.start..).unwrap_or_default();
        // The only error is a buffer that is too small.
        let size = compress_into_with_dict(bytes, scratch, dictionary).unwrap_or_default();
        let block = scratch.get(..size).unwrap_or_default().into();
        Compressed { block, expanded_size: bytes.len(), dictionary: self.compressed.clone() }
    }
}

impl Compressed {
    /// Compresses without a dictionary, and leaves no copy in a buffer that lives on.
    pub(super) fn alone(bytes: &[u8]) -> Self {
        Dictionary::default().compress(bytes, &mut Vec::new())
    }

    /// Returns the same bytes as `shared`, without a copy of them.
    pub(super) fn same_as(shared: Arc<Self>) -> Self {
        Self { block: Box::default(), expanded_size: 0, dictionary: Some(shared) }
    }

    /// Returns the size of the block, without its dictionary.
    pub(super) fn size(&self) -> usize {
        self.block.len()
    }

    /// Appends its dictionaries and then its bytes to `buffer`, and returns where its bytes start.
    pub(super) fn expand_onto(&self, buffer: &mut Vec<u8>) -> usize {
        let dictionary = self.dictionary.as_ref().map_or(buffer.len(), |it| it.expand_onto(buffer));
        if self.block.is_empty() {
            return dictionary;
        }
        let start = buffer.len();
        buffer.resize(start + self.expanded_size, 0);
        let (before, output) = buffer.split_at_mut(start);
        let dictionary = before.get(dictionary..).unwrap_or_default();
        // This cannot fail on a block that `compress` made. If it did, the object would not decode.
        _ = decompress_into_with_dict(&self.block, output, dictionary);
        start
    }

    #[cfg(test)]
    pub(super) fn dictionaries(&self) -> impl Iterator<Item = &Arc<Self>> {
        std::iter::successors(self.dictionary.as_ref(), |it| it.dictionary.as_ref())
    }
}
