//! Chooses the dictionary for each object of one source.
//!
//! Objects that have the same owner are nearly the same. So the first of them is the dictionary of
//! the others, which costs no memory for as long as that first object is stored. It is itself
//! compressed with a common dictionary, which is a sample of recent objects of different owners.
//!
//! Only objects keep a dictionary alive, and one object may outlive all the others that shared it. So no
//! object gets a dictionary that is much larger than the object would be if it were decoded.

use std::hash::BuildHasher;
use std::sync::{Arc, Weak};

use foldhash::fast::FixedState;

use super::compressed::{Compressed, Compressor, Dictionary};
use super::interner::{Interned, Interner};

/// The sizes of the common dictionaries. LZ4 reads all of one for each object that uses it.
const SAMPLE_BYTES: [usize; 6] = [24 << 10, 12 << 10, 6 << 10, 3 << 10, 2 << 10, 512];

/// About the least that a JSON object takes when it is decoded, beyond its text.
const BYTES_PER_OBJECT: usize = 200;

/// LZ4 looks back only 64 KiB, so a larger object gains nothing from being compared with another.
const MAX_SHARED_BYTES: usize = 60 * 1024;

/// A new common dictionary is tried after the last has served for this many times its own size, so
/// that the dictionaries stay a small part of the whole.
const USES_PER_DICTIONARY: usize = 4;

#[derive(Default)]
pub(crate) struct Packer {
    /// Whether the objects are secret, so that none may outlive its deletion in a dictionary.
    is_secret: bool,
    common: [Common; SAMPLE_BYTES.len()],
    /// The dictionary of each owner, by the hash of its uid. Any dictionary gives a correct result.
    owners: Interner<u64, Compressed>,
    compressor: Compressor,
}

/// The common dictionary of one size.
#[derive(Default)]
struct Common {
    current: Weak<Interned<u64, Compressed>>,
    /// How many bytes were compressed to with it since a new one was last tried.
    output: usize,
    /// What the next one would be.
    sample: Vec<u8>,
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
        if let Some(first) =
            self.owners.get(owner).filter(|it| it.expanded_size() <= 2 * json.len())
        {
            let compressed = self.compressor.compress_near(json, &first, json.len() / 8);
            // Otherwise the first is unlike the others, as a Pod is before it has a status.
            if compressed.size() <= json.len() / 8 || compressed.size() <= first.size() / 2 {
                return compressed;
            }
        }
        let first = self.with_common(json);
        Compressed::same_as(self.owners.insert(owner, first))
    }

    fn with_common(&mut self, json: &[u8]) -> Compressed {
        let decoded = json.len() + BYTES_PER_OBJECT * memchr::memchr_iter(b'{', json).count();
        let mut sizes = SAMPLE_BYTES.into_iter().zip(&mut self.common);
        let Some((size, common)) = sizes.find(|&(size, _)| size <= decoded * 3 / 2) else {
            return self.compressor.compress(json, None);
        };
        let current = common.current.upgrade();
        let mut compressed = self.compressor.compress(json, current.as_ref());
        common.output += compressed.size();
        let served = current.map_or(0, |current| USES_PER_DICTIONARY * current.size());
        if !common.sample.is_empty() && common.output >= served {
            common.output = 0;
            let candidate: Dictionary = Interned::alone(Compressed::plain(&common.sample));
            let trial = self.compressor.compress(json, Some(&candidate));
            if trial.size() < compressed.size() / 5 * 4 {
                (common.current, compressed) = (Arc::downgrade(&candidate), trial);
            }
        }
        common.sample.extend(json.iter().take(size));
        common.sample.drain(..common.sample.len().saturating_sub(size));
        compressed
    }
}
