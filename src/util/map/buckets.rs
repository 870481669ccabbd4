//! A small hash table of positions, with linear probing.
//!
//! The table is one shared allocation, so a lookup in a large map has one cache miss here. A
//! `hashbrown` table behind an `Arc` has three: the header, the control bytes and the bucket.

use triomphe::Arc;

/// A position with its key's hash, so that rehashing does not have to read the keys.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Entry {
    /// Never zero, which marks a free bucket.
    pub(super) hash: u32,
    pub(super) position: u32,
}

const FREE: Entry = Entry { hash: 0, position: 0 };

/// At least a quarter of the buckets are free, so every probe ends.
#[derive(Clone)]
pub(super) struct Buckets {
    buckets: Arc<[Entry]>,
    len: u32,
}

/// The bucket at which the probe for a hash starts.
#[inline]
fn home(hash: u32, count: usize) -> usize {
    // The hash's highest bits selected this table and are equal for all its entries, so mix first.
    ((u64::from(hash.wrapping_mul(0x9E37_79B9)) * count as u64) >> u32::BITS) as usize
}

#[inline]
fn next(bucket: usize, count: usize) -> usize {
    if bucket + 1 == count { 0 } else { bucket + 1 }
}

/// Returns the first bucket, from the hash's home on, that is free or that `is_match` accepts.
#[inline(always)]
fn probe(buckets: &[Entry], hash: u32, is_match: impl Fn(Entry) -> bool) -> usize {
    let mut at = home(hash, buckets.len());
    loop {
        match buckets.get(at) {
            Some(&entry) if entry.hash == FREE.hash || is_match(entry) => return at,
            Some(_) => at += 1,
            None => at = 0,
        }
    }
}

#[inline]
fn place(buckets: &mut [Entry], entry: Entry) {
    if let Some(bucket) = buckets.get_mut(probe(buckets, entry.hash, |_| false)) {
        *bucket = entry;
    }
}

impl Buckets {
    /// A table that is half full once it holds `len` entries.
    pub(super) fn sized_for(len: usize) -> Self {
        Self { buckets: std::iter::repeat_n(FREE, 2 * len.max(2)).collect(), len: 0 }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len as usize
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = Entry> {
        self.buckets.iter().copied().filter(|entry| entry.hash != FREE.hash)
    }

    #[inline]
    pub(super) fn home(&self, hash: u32) -> Option<Entry> {
        self.buckets.get(home(hash, self.buckets.len())).copied()
    }

    #[inline]
    pub(super) fn find(&self, hash: u32, is_match: impl Fn(u32) -> bool) -> Option<u32> {
        let at = probe(&self.buckets, hash, |entry| entry.hash == hash && is_match(entry.position));
        self.buckets.get(at).filter(|entry| entry.hash == hash).map(|entry| entry.position)
    }

    /// Inserts an entry, and keeps at least half of the buckets free, to trade memory for shorter
    /// probes.
    #[inline]
    pub(super) fn insert_sparsely(&mut self, entry: Entry) {
        if 2 * self.len() >= self.buckets.len() {
            self.resize(2 * self.len());
        }
        self.insert(entry);
    }

    #[inline]
    pub(super) fn insert(&mut self, entry: Entry) {
        debug_assert_ne!(entry.hash, FREE.hash);
        if 4 * (self.len() + 1) > 3 * self.buckets.len() {
            self.resize(self.len() + 1);
        }
        place(self.unshared(), entry);
        self.len += 1;
    }

    /// Removes an entry that the table holds. A table of up to `kept` buckets does not shrink.
    #[inline]
    pub(super) fn remove(&mut self, entry: Entry, kept: usize) {
        let buckets = self.unshared();
        let count = buckets.len();
        let mut hole = probe(buckets, entry.hash, |other| other == entry);
        debug_assert!(buckets.get(hole) == Some(&entry), "the table holds every position");
        // Each later entry of the run moves into the hole, unless its home lies after the hole.
        let mut at = next(hole, count);
        while let Some(later) = buckets.get(at).filter(|later| later.hash != FREE.hash) {
            let distance = |from: usize| if from <= at { at - from } else { at + count - from };
            if distance(home(later.hash, count)) >= distance(hole) {
                buckets.swap(std::mem::replace(&mut hole, at), at);
            }
            at = next(at, count);
        }
        if let Some(bucket) = buckets.get_mut(hole) {
            *bucket = FREE;
        }
        self.len -= 1;
        if count > kept && self.len() < count / 8 {
            self.resize(self.len());
        }
    }

    #[inline]
    fn unshared(&mut self) -> &mut [Entry] {
        if !self.buckets.is_unique() {
            self.copy();
        }
        Arc::get_mut(&mut self.buckets).unwrap_or_default()
    }

    #[cold]
    fn copy(&mut self) {
        self.buckets = Arc::from(&*self.buckets);
    }

    #[cold]
    fn resize(&mut self, len: usize) {
        let mut resized = Self { len: self.len, ..Self::sized_for(len) };
        let buckets = resized.unshared();
        self.iter().for_each(|entry| place(buckets, entry));
        *self = resized;
    }
}
