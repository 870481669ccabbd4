//! Turns the JSON of one object into what a session writes to its store.

use std::marker::PhantomData;

use kube::Resource;
use serde::de::DeserializeOwned;

use super::broken::{Broken, decode_or_explain};
use super::fingerprints::{Fingerprint, Fingerprints, content, peek_key};
use super::json::{Cursor, Deserializer, Malformed, ManagedFields};
use super::placement::Placement;
use super::{ObjectKey, strip_managed_fields};
use crate::informer::{Event, Input};
use crate::store::{IntoPrepared, Prepared, Store, Undecodable};
use crate::util::sync::OsMutex;
use crate::util::unwind::{catch, contain};

/// What becomes of a listed object whose JSON is the same as when it was last decoded.
#[derive(Clone, Copy)]
pub(super) enum UnchangedObjects {
    Decode,
    Skip,
}

/// What a list or a watch brings. Its objects are prepared as soon as they are decoded.
pub(super) type Decoded<K, T> = Input<K, T, Prepared<K, T>>;

/// An item of a page.
pub(super) type Item<K, T> = Result<Prepared<K, T>, Undecodable<K>>;

/// An event, and the version from which a later watch can resume.
type VersionedEvent<K, T> = (Event<K, T, Prepared<K, T>>, String);

/// The decoder of one source. Its lists and watches share it, one after another.
pub(super) struct Decoder<T, P: Placement<T>> {
    store: Store<P::Key, P::Object>,
    placement: P,
    managed_fields: ManagedFields,
    /// `None` if unchanged objects are decoded too.
    fingerprints: Option<OsMutex<Fingerprints<P::Object>>>,
    decodes_to: PhantomData<fn() -> T>,
}

impl<T: Resource + DeserializeOwned, P: Placement<T>> Decoder<T, P> {
    pub(super) fn new(
        store: Store<P::Key, P::Object>,
        placement: P,
        managed_fields: ManagedFields,
        unchanged: UnchangedObjects,
    ) -> Self {
        let fingerprints = match unchanged {
            UnchangedObjects::Decode => None,
            UnchangedObjects::Skip => Some(OsMutex::new(Fingerprints::new())),
        };
        Self { store, placement, managed_fields, fingerprints, decodes_to: PhantomData }
    }

    pub(super) fn begin_list(&self) {
        self.with_fingerprints(Fingerprints::begin_list);
    }

    pub(super) fn end_list(&self) {
        self.with_fingerprints(Fingerprints::end_list);
    }

    /// Reads an item of a page.
    #[inline]
    pub(super) fn item(
        &self,
        cursor: &mut Cursor<'_>,
    ) -> Result<Item<P::Key, P::Object>, Malformed> {
        if let Some(unchanged) = self.unchanged(cursor) {
            return Ok(Ok(unchanged));
        }
        let start = cursor.clone();
        Ok(match self.decode(cursor)? {
            Ok(object) => Ok(self.prepare(object, start, cursor)),
            Err(broken) => Err(broken.undecodable(&self.placement)),
        })
    }

    /// Reads an item of a streamed list. No watch resumes from one, so its version may be empty.
    #[inline]
    pub(super) fn streamed_item(
        &self,
        cursor: &mut Cursor<'_>,
    ) -> Result<VersionedEvent<P::Key, P::Object>, Malformed> {
        match self.unchanged(cursor) {
            Some(unchanged) => Ok((Event::Update(unchanged), String::new())),
            None => self.update(cursor),
        }
    }

    /// Reads an object that was added or changed.
    #[inline]
    pub(super) fn update(
        &self,
        cursor: &mut Cursor<'_>,
    ) -> Result<VersionedEvent<P::Key, P::Object>, Malformed> {
        let start = cursor.clone();
        Ok(match self.decode(cursor)? {
            Ok(object) => {
                let version = version(&object);
                (Event::Update(self.prepare(object, start, cursor)), version)
            }
            Err(broken) => (Event::Refuse(broken.undecodable(&self.placement)), broken.version),
        })
    }

    /// Reads the final state of an object that was deleted.
    pub(super) fn deletion(
        &self,
        cursor: &mut Cursor<'_>,
    ) -> Result<VersionedEvent<P::Key, P::Object>, Malformed> {
        Ok(match self.decode(cursor)? {
            Ok(object) => {
                if let Ok(Some(key)) = catch(|| ObjectKey::of(&object)) {
                    self.forget(key);
                }
                let version = version(&object);
                (Event::Delete(self.placement.object(object)), version)
            }
            Err(broken) => match broken.key {
                Some(key) => {
                    self.forget(key.clone());
                    (Event::DeleteKey(self.placement.key(key)), broken.version)
                }
                None => (Event::Refuse(broken.undecodable(&self.placement)), broken.version),
            },
        })
    }

    /// Decodes the next value, or moves past it and says what is wrong with it.
    #[inline]
    fn decode(&self, cursor: &mut Cursor<'_>) -> Result<Result<T, Box<Broken>>, Malformed> {
        let start = cursor.clone();
        if let Ok(Ok(object)) =
            catch(|| T::deserialize(Deserializer::new(cursor, self.managed_fields)))
        {
            return Ok(Ok(object));
        }
        *cursor = start;
        Ok(decode_or_explain(cursor.raw()?))
    }

    /// Prepares an object that was decoded from the text between two cursors.
    #[inline]
    fn prepare(
        &self,
        mut object: T,
        start: Cursor<'_>,
        end: &Cursor<'_>,
    ) -> Prepared<P::Key, P::Object> {
        if self.managed_fields == ManagedFields::Skip {
            // They are still there if serde_json has read the metadata.
            contain(|| strip_managed_fields(&mut object));
        }
        let prepared = self.placement.object(object).into_prepared(&self.store);
        if let Some(fingerprints) = &self.fingerprints
            && let Some((key, object)) = prepared.accepted()
            && let Ok(text) = content(start)
            && let Some(content) = text.get(..text.len().saturating_sub(end.rest().len()))
        {
            fingerprints.lock().insert(key, Fingerprint::of(content, self.store.hasher()), object);
        }
        prepared
    }

    /// Moves past the next object if the store holds what was decoded from the same JSON.
    #[inline]
    fn unchanged(&self, cursor: &mut Cursor<'_>) -> Option<Prepared<P::Key, P::Object>> {
        let mut fingerprints = self.fingerprints.as_ref()?.lock();
        if fingerprints.is_first_list() {
            return None;
        }
        let (hasher, json) = (self.store.hasher(), content(cursor.clone()).ok()?);
        let key = hasher.hash(self.placement.key(peek_key(cursor.clone()).ok()?));
        let (length, object) = fingerprints.recognise(key.hash, json, hasher)?;
        drop(fingerprints);
        let prepared = self.store.prepare_again(key, &object)?;
        cursor.take(cursor.rest().len() - json.len() + length).ok()?;
        Some(prepared)
    }

    fn forget(&self, key: ObjectKey) {
        self.with_fingerprints(|it| {
            it.remove(self.store.hasher().hash(self.placement.key(key)).hash)
        });
    }

    fn with_fingerprints(&self, change: impl FnOnce(&mut Fingerprints<P::Object>)) {
        if let Some(fingerprints) = &self.fingerprints {
            change(&mut fingerprints.lock());
        }
    }
}

/// If `meta` panics here, it does so again in the store's key function, which reports it.
fn version(object: &impl Resource) -> String {
    catch(|| object.meta().resource_version.clone()).ok().flatten().unwrap_or_default()
}
