//! What a key must be, and a key with its hash, so that one write hashes once.

use std::fmt::Debug;
use std::hash::{BuildHasher, Hash, RandomState};

use foldhash::SharedSeed;
use foldhash::fast::SeedableRandomState;

/// The bounds on keys and index values. Every type that meets them is a `Key`.
///
/// A key's `Hash`, `Eq`, `Clone` and `Drop` are the only user code that runs under a lock. They
/// must not panic or call back into this crate.
pub trait Key: Hash + Eq + Clone + Debug + Send + Sync + 'static {}

impl<K: Hash + Eq + Clone + Debug + Send + Sync + 'static> Key for K {}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Hashed<K> {
    pub(crate) hash: u64,
    pub(crate) key: K,
}

impl<K> Hashed<K> {
    pub(crate) fn as_ref(&self) -> Hashed<&K> {
        Hashed { hash: self.hash, key: &self.key }
    }
}

/// Seeded from the operating system, since tenants choose the names.
#[derive(Clone)]
pub(crate) struct Hasher(SeedableRandomState);

impl Hasher {
    pub(crate) fn new() -> Self {
        let seed = RandomState::new().hash_one(());
        Self(SeedableRandomState::with_seed(seed, SharedSeed::global_random()))
    }

    #[inline]
    pub(crate) fn hash<K: Hash>(&self, key: K) -> Hashed<K> {
        Hashed { hash: self.0.hash_one(&key), key }
    }
}
