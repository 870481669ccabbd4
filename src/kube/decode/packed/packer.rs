//! Chooses the dictionary for each object of one source.
//!
//! Objects that have the same owner are nearly the same. So the first of them is the dictionary of
//! the others, which costs no memory for as long as that first object is stored. It is itself
//! compressed with the common dictionary, which is a sample of recent objects of different owners.
//! Each object holds on to its dictionary, and nothing else but the packer does.

use std::borrow::Cow;
use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::fast::FixedState;

use super::super::json::{Cursor, Malformed, ManagedFields};
use super::compressed::{Compressed, Dictionary};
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
    managed_fields: ManagedFields,
    /// The API version and the kind of the page that is being read, if its items may lack their own.
    pub(crate) item_type: Option<[String; 2]>,
    common: Dictionary,
    /// How many bytes were compressed to with the common dictionary since a new one was last tried.
    common_output: usize,
    /// What the next common dictionary would be.
    sample: Vec<u8>,
    /// The dictionary of each owner, by the hash of its uid. Any dictionary gives a correct result.
    owners: WeakMap<u64, Compressed>,
    /// The other dictionary that was used last. A list is sorted, so it is often the next one too.
    latest: Dictionary,
    scratch: Vec<u8>,
}

impl Packer {
    pub(super) fn new(is_secret: bool, managed_fields: ManagedFields) -> Self {
        Self { is_secret, managed_fields, ..Self::default() }
    }

    pub(super) fn pack(&mut self, json: &str, owner: Option<&str>) -> Compressed {
        let json = self.edit(json);
        let json = json.as_bytes();
        if self.is_secret || json.len() > MAX_SHARED_BYTES {
            return Compressed::alone(json);
        }
        let Some(owner) = owner else { return self.with_common(json) };
        let owner = FixedState::default().hash_one(owner);
        if let Some(first) = self.owners.get(&owner) {
            self.latest.load(first);
            let compressed = self.latest.compress(json, &mut self.scratch);
            // Otherwise the first is unlike the others, as a Pod is before it has a status.
            if compressed.size() <= json.len() / 8 || compressed.size() <= self.latest.size() / 2 {
                return compressed;
            }
        }
        let first = Arc::new(self.with_common(json));
        self.owners.insert(owner, &first);
        Compressed::same_as(first)
    }

    fn with_common(&mut self, json: &[u8]) -> Compressed {
        let mut compressed = self.common.compress(json, &mut self.scratch);
        self.common_output += compressed.size();
        if !self.sample.is_empty() && self.common_output >= USES_PER_DICTIONARY * self.common.size()
        {
            self.common_output = 0;
            let candidate = Dictionary::default().compress(&self.sample, &mut self.scratch);
            self.latest.load(Arc::new(candidate));
            let trial = self.latest.compress(json, &mut self.scratch);
            if trial.size() < compressed.size() / 5 * 4 {
                std::mem::swap(&mut self.common, &mut self.latest);
                compressed = trial;
            }
            self.latest.unload();
        }
        self.sample.extend(json.iter().take(SAMPLE_BYTES));
        self.sample.drain(..self.sample.len().saturating_sub(SAMPLE_BYTES));
        compressed
    }

    /// Does to the text what the source does to an object that it decodes at once.
    fn edit<'a>(&self, json: &'a str) -> Cow<'a, str> {
        let mut json = Cow::Borrowed(json);
        if self.managed_fields == ManagedFields::Skip
            && let Ok((before, after)) = around_managed_fields(&json)
        {
            json = format!("{before}null{after}").into();
        }
        if let Some(item_type) = &self.item_type
            && ["kind", "apiVersion"].iter().all(|name| Cursor::new(&json).member(name).is_err())
            && let Some(members) = json.strip_prefix('{')
        {
            let [api_version, kind] = item_type.each_ref().map(|text| serde_json::json!(text));
            json = format!(r#"{{"apiVersion":{api_version},"kind":{kind},{members}"#).into();
        }
        json
    }
}

fn around_managed_fields(json: &str) -> Result<(&str, &str), Malformed> {
    let mut cursor = Cursor::new(json).member("metadata")?.member("managedFields")?;
    let before = json.get(..json.len() - cursor.rest().len()).ok_or(Malformed)?;
    cursor.skip_value()?;
    Ok((before, cursor.rest()))
}
