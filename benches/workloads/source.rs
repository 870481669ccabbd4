//! Builds the objects, and remembers what a store that got them all must hold.
//!
//! `peers/go/workload/source.go` builds the same ones, which the digests prove on each run.

use std::sync::Arc;

use super::Tally;
use crate::Object;

/// How many objects are built at a time, between two timed stretches.
pub const PAGE: usize = 1_000;

const ABSENT: u64 = 0;
const FIRST_VERSION: u64 = 10_000_000;
const INDEX_DIGITS: usize = 8;

/// Stands in for the API server. Objects are numbered from zero.
pub struct Source {
    versions: Vec<u64>,
    clock: u64,
    /// What a handler has been told once it has caught up.
    pub changes: Tally,
}

impl Source {
    pub fn new(keys: usize) -> Self {
        Self { versions: vec![ABSENT; keys], clock: FIRST_VERSION, changes: Tally::default() }
    }

    pub fn keys(&self) -> usize {
        self.versions.len()
    }

    /// The next version of an object, or its first.
    pub fn write(&mut self, index: usize) -> Object {
        match self.versions[index] {
            ABSENT => self.changes.added += 1,
            _ => self.changes.updated += 1,
        }
        self.clock += 1;
        self.versions[index] = self.clock;
        build(index, self.clock)
    }

    /// The next version of an object picked at random, so that no store gains from its layout.
    pub fn write_any(&mut self) -> Object {
        self.write((mix(self.clock) % self.keys() as u64) as usize)
    }

    /// The final state of an object.
    pub fn delete(&mut self, index: usize) -> Object {
        self.changes.deleted += 1;
        self.clock += 1;
        self.versions[index] = ABSENT;
        build(index, self.clock)
    }

    /// A list in which 1% of the objects have changed and 1% are gone. It builds them lazily.
    pub fn list(&mut self) -> impl Iterator<Item = Object> {
        (0..self.keys()).filter_map(|index| match index % 100 {
            37 => Some(self.write(index)),
            73 => {
                self.delete(index);
                None
            }
            _ => Some(build(index, self.versions[index])),
        })
    }

    /// Checks that `contents` are the current objects, and returns a digest of their fields.
    pub fn check(&self, contents: &[Arc<Object>]) -> u64 {
        let mut unseen = self.versions.clone();
        let mut digest = 0_u64;
        for object in contents {
            let meta = &object.metadata;
            let fields = [&meta.namespace, &meta.name, &meta.uid, &meta.resource_version]
                .map(|field| field.as_deref().expect("the source sets this field"));
            let [_, name, _, version] = fields;
            let index = index_of(name);
            assert_eq!(version.parse(), Ok(unseen[index]), "the version of {name}");
            unseen[index] = ABSENT;
            digest = fields.into_iter().map(checksum).fold(digest, u64::wrapping_add);
        }
        assert!(unseen.iter().all(|&version| version == ABSENT), "the store lacks an object");
        digest
    }
}

/// The number of the object with this name or key.
pub fn index_of(name: &str) -> usize {
    name[name.len() - INDEX_DIGITS..].parse().expect("a number")
}

/// Its key has 32 bytes, which Go's allocator does not round up.
fn build(index: usize, version: u64) -> Object {
    let (high, low) = (mix(index as u64), mix(!(index as u64)));
    let mut namespace = *b"team-000";
    fill::<10>(&mut namespace[5..], index as u64 % 200);
    let mut name = *b"web-0000000000-00000000";
    fill::<16>(&mut name[4..14], low >> 24);
    fill::<10>(&mut name[15..], index as u64);
    let mut uid = *b"00000000-0000-0000-0000-000000000000";
    fill::<16>(&mut uid[..8], high >> 32);
    fill::<16>(&mut uid[9..13], high >> 16);
    fill::<16>(&mut uid[14..18], high);
    fill::<16>(&mut uid[19..23], low >> 48);
    fill::<16>(&mut uid[24..], low);
    let mut digits = [0; 8];
    fill::<10>(&mut digits, version);

    let text = |bytes: &[u8]| String::from_utf8(bytes.to_vec()).ok();
    let mut object = Object::default();
    object.metadata.namespace = text(&namespace);
    object.metadata.name = text(&name);
    object.metadata.uid = text(&uid);
    object.metadata.resource_version = text(&digits);
    object
}

/// Writes as many of the number's last digits as fit. `format!` would take longer than the work
/// that is measured.
fn fill<const BASE: u64>(field: &mut [u8], mut number: u64) {
    for digit in field.iter_mut().rev() {
        *digit = b"0123456789abcdef"[(number % BASE) as usize];
        number /= BASE;
    }
}

/// SplitMix64's output function.
fn mix(seed: u64) -> u64 {
    let word = seed.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let word = (word ^ (word >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let word = (word ^ (word >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    word ^ (word >> 31)
}

fn checksum(text: &str) -> u64 {
    mix(text.bytes().fold(0, |sum: u64, byte| sum.wrapping_mul(31).wrapping_add(byte.into())))
}
