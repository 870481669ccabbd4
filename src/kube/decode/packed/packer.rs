//! Chooses the dictionary for each object of one source.
//!
//! Objects that have the same owner are nearly the same. So the first of them is the dictionary of
//! the others, which costs no memory for as long as that first object is stored. It is itself
//! compressed with the common dictionary, which is a sample of recent objects of different owners.
//! Each object holds on to its dictionary, and nothing else but the packer does.

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::fast::FixedState;

use super::compressed::{Compressed, Compressor};
use super::weak_map::WeakMap;

/// The size of the common dictionary. LZ4 reads all of it for each object that uses it.
const SAMPLE_BYTES: usize = 24 * 1024;

/// LZ4 looks back only 64 KiB, so a larger object gains nothing from being compared with another.
const MAX_SHARED_BYTES: usize = 60 * 1024;

/// A new common dictionary is tried after the last has served for this many times its own size, so
/// that the dictionaries stay a small part of the whole.
const USES_PER_DICTIONARY: usize = 4;

#[derive(Default)]
pub(crate) struct Packer {
    /// Whether the objects are secret, so that none may outlive its deletion in a dictionary.
    is_secret: bool,
    common: Option<Arc<Compressed>>,
    /// How many bytes were compressed to with the common dictionary since a new one was last tried.
    common_output: usize,
    /// What the next common dictionary would be.
    sample: Vec<u8>,
    /// The dictionary of each owner, by the hash of its uid. Any dictionary gives a correct result.
    owners: WeakMap<u64, Compressed>,
    compressor: Compressor,
}

impl Packer {
    pub(super) fn new(is_secret: bool) -> Self {
        Self { is_secret, ..Self::default() }
    }

    pub(super) fn pack(&mut self, json: &[u8], owner: Option<&str>) -> Compressed {
        if self.is_secret || json.len() > MAX_SHARED_BYTES {
            return Compressed::alone(json);
        }
        let Some(owner) = owner else { return self.with_common(json) };
        let owner = FixedState::default().hash_one(owner);
        if let Some(first) = self.owners.get(&owner) {
            let compressed = self.compressor.compress(json, Some(&first));
            // Otherwise the first is unlike the others, as a Pod is before it has a status.
            if compressed.size() <= json.len() / 8 || compressed.size() <= first.size() / 2 {
                return compressed;
            }
        }
        let first = Arc::new(self.with_common(json));
        self.owners.insert(owner, &first);
        Compressed::same_as(first)
    }

    fn with_common(&mut self, json: &[u8]) -> Compressed {
        let mut compressed = self.compressor.compress(json, self.common.as_ref());
        self.common_output += compressed.size();
        let size = self.common.as_deref().map_or(0, Compressed::size);
        if !self.sample.is_empty() && self.common_output >= USES_PER_DICTIONARY * size {
            self.common_output = 0;
            let candidate = Arc::new(Compressed::plain(&self.sample));
            let trial = self.compressor.compress(json, Some(&candidate));
            if trial.size() < compressed.size() / 5 * 4 {
                (self.common, compressed) = (Some(candidate), trial);
            }
        }
        self.sample.extend(json.iter().take(SAMPLE_BYTES));
        self.sample.drain(..self.sample.len().saturating_sub(SAMPLE_BYTES));
        compressed
    }
}
