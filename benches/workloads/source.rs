//! Builds the objects, and remembers what a store that got them all must hold.
//!
//! `peers/go/cmd/bench/source.go` builds the same ones, which the digests prove on each run.

use std::fmt::{self, Write};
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
            let index: usize = name[name.len() - INDEX_DIGITS..].parse().expect("a number");
            assert_eq!(version.parse(), Ok(unseen[index]), "the version of {name}");
            unseen[index] = ABSENT;
            digest = fields.into_iter().map(checksum).fold(digest, u64::wrapping_add);
        }
        assert!(unseen.iter().all(|&version| version == ABSENT), "the store lacks an object");
        digest
    }
}

/// Its key has 32 bytes, which Go's allocator does not round up.
fn build(index: usize, version: u64) -> Object {
    let (high, low) = (mix(index as u64), mix(!(index as u64)));
    let mut object = Object::default();
    let meta = &mut object.metadata;
    meta.namespace = text(8, format_args!("team-{:03}", index % 200));
    meta.name = text(23, format_args!("web-{:010x}-{index:0INDEX_DIGITS$}", low >> 24));
    meta.uid = text(
        36,
        format_args!(
            "{:08x}-{:04x}-{:04x}-{:04x}-{:012x}",
            high >> 32,
            (high >> 16) & 0xffff,
            high & 0xffff,
            low >> 48,
            low & 0xffff_ffff_ffff
        ),
    );
    meta.resource_version = text(8, format_args!("{version}"));
    object
}

/// Leaves no spare capacity, so that an object and its clone are the same size.
fn text(length: usize, content: fmt::Arguments<'_>) -> Option<String> {
    let mut text = String::with_capacity(length);
    text.write_fmt(content).ok()?;
    Some(text)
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
