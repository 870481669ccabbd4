//! The bounds on keys, and a key paired with its hash so that a write hashes it only once.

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

    /// Returns `true` if the keys are equal. Compares the hashes first, which is cheaper.
    #[inline]
    pub(crate) fn is(&self, other: &Self) -> bool
    where
        K: Eq,
    {
        self.hash == other.hash && self.key == other.key
    }
}

impl<K: Clone> Hashed<&K> {
    pub(crate) fn cloned(self) -> Hashed<K> {
        Hashed { hash: self.hash, key: self.key.clone() }
    }
}

/// A hasher with a random seed from the operating system, because untrusted users choose the keys.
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
