//! Bytes that are compressed with other such bytes as their dictionary.

use std::sync::Arc;

use lz4_flex::block::{
    compress_into_with_dict, decompress_into_with_dict, get_maximum_output_size,
};

use super::in_step;
use super::interner::Interned;

pub(super) type Dictionary = Arc<Interned<u64, Compressed>>;

#[derive(Clone)]
pub(super) struct Compressed {
    /// An LZ4 block, unless `expanded_size` is zero. Then it is the bytes themselves, or is empty if
    /// they are those of the dictionary.
    block: Box<[u8]>,
    expanded_size: usize,
    dictionary: Option<Dictionary>,
}

/// Keeps its buffers. Large short-lived ones, between blocks that live on, would fragment the heap.
#[derive(Default)]
pub(super) struct Compressor {
    dictionary: Vec<u8>,
    output: Vec<u8>,
}

impl Compressor {
    pub(super) fn compress(&mut self, bytes: &[u8], with: Option<&Dictionary>) -> Compressed {
        let dictionary = with.map(|with| with.expand(&mut self.dictionary)).unwrap_or_default();
        let block = lz4(bytes, dictionary, &mut self.output).into();
        Compressed { block, expanded_size: bytes.len(), dictionary: with.cloned() }
    }

    /// Like `compress`, but faster if the sibling leaves at most `expected` bytes.
    pub(super) fn compress_near(
        &mut self,
        bytes: &[u8],
        sibling: &Dictionary,
        expected: usize,
    ) -> Compressed {
        let (dictionary, output) = (sibling.expand(&mut self.dictionary), &mut self.output);
        output.clear();
        let block = match in_step::compress(bytes, dictionary, expected, output) {
            Some(()) => output.as_slice().into(),
            None => lz4(bytes, dictionary, output).into(),
        };
        Compressed { block, expanded_size: bytes.len(), dictionary: Some(Arc::clone(sibling)) }
    }
}

fn lz4<'a>(bytes: &[u8], dictionary: &[u8], output: &'a mut Vec<u8>) -> &'a [u8] {
    output.resize(output.len().max(get_maximum_output_size(bytes.len())), 0);
    // The only error is a buffer that is too small.
    let size = compress_into_with_dict(bytes, output, dictionary).unwrap_or_default();
    output.get(..size).unwrap_or_default()
}

impl Compressed {
    /// Compresses without a dictionary, and leaves no copy in a buffer that lives on.
    pub(super) fn alone(bytes: &[u8]) -> Self {
        Compressor::default().compress(bytes, None)
    }

    /// Keeps the bytes as they are, for a dictionary that is used too often to expand it each time.
    pub(super) fn plain(bytes: &[u8]) -> Self {
        Self { block: bytes.into(), expanded_size: 0, dictionary: None }
    }

    /// Returns the same bytes as `shared`, without a copy of them.
    pub(super) fn same_as(shared: Dictionary) -> Self {
        Self { block: Box::default(), expanded_size: 0, dictionary: Some(shared) }
    }

    /// Returns the size of the block, without its dictionary.
    pub(super) fn size(&self) -> usize {
        self.block.len()
    }

    /// Returns the size of the bytes that were compressed.
    pub(super) fn expanded_size(&self) -> usize {
        self.expanded_size
    }

    pub(super) fn expand<'a>(&'a self, buffer: &'a mut Vec<u8>) -> &'a [u8] {
        let room: usize = self.dictionaries().map(|dictionary| dictionary.expanded_size).sum();
        buffer.resize(buffer.len().max(room + self.expanded_size), 0);
        self.expand_into(buffer)
    }

    fn expand_into<'a>(&'a self, room: &'a mut [u8]) -> &'a [u8] {
        let (output, rest) = room.split_at_mut(self.expanded_size);
        let dictionary = self.dictionary.as_ref().map(|dictionary| dictionary.expand_into(rest));
        if output.is_empty() {
            return dictionary.unwrap_or(&self.block);
        }
        // This cannot fail on a block that `compress` made. If it did, the object would not decode.
        _ = decompress_into_with_dict(&self.block, output, dictionary.unwrap_or_default());
        output
    }

    pub(super) fn dictionaries(&self) -> impl Iterator<Item = &Dictionary> {
        std::iter::successors(self.dictionary.as_ref(), |dictionary| dictionary.dictionary.as_ref())
    }
}
