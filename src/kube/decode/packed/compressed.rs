//! Bytes that are compressed with other compressed bytes as their dictionary.

use std::sync::Arc;

use lz4_flex::block::{compress_prepend_size_with_dict, decompress_size_prepended_with_dict};

#[derive(Clone)]
pub(super) struct Compressed {
    /// An LZ4 block after its expanded size. It is empty if the bytes are those of the dictionary.
    block: Box<[u8]>,
    dictionary: Option<Arc<Self>>,
}

/// A dictionary that is ready to compress with.
pub(super) struct Expanded {
    pub(super) compressed: Arc<Compressed>,
    pub(super) bytes: Vec<u8>,
}

impl Expanded {
    pub(super) fn of(compressed: Arc<Compressed>) -> Self {
        Self { bytes: compressed.expand(), compressed }
    }
}

impl Compressed {
    pub(super) fn new(bytes: &[u8], dictionary: Option<&Expanded>) -> Self {
        let block = compress_prepend_size_with_dict(bytes, dictionary.map_or(&[], |it| &it.bytes));
        // Copying the block keeps its large buffer from leaving a hole in the heap.
        let block = block.as_slice().into();
        Self { block, dictionary: dictionary.map(|it| Arc::clone(&it.compressed)) }
    }

    /// Returns the same bytes as `shared`, without a copy of them.
    pub(super) fn same_as(shared: Arc<Self>) -> Self {
        Self { block: Box::default(), dictionary: Some(shared) }
    }

    /// Returns the size of the block, without its dictionary.
    pub(super) fn size(&self) -> usize {
        self.block.len()
    }

    pub(super) fn expand(&self) -> Vec<u8> {
        let dictionary = self.dictionary.as_deref().map(Self::expand).unwrap_or_default();
        if self.block.is_empty() {
            return dictionary;
        }
        // This cannot fail on a block that `new` made. If it did, the object would not decode.
        decompress_size_prepended_with_dict(&self.block, &dictionary).unwrap_or_default()
    }

    #[cfg(test)]
    pub(super) fn dictionaries(&self) -> impl Iterator<Item = &Arc<Self>> {
        std::iter::successors(self.dictionary.as_ref(), |it| it.dictionary.as_ref())
    }
}
