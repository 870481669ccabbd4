//! Turns the JSON of one object into what a session writes to its store.

use std::any::{Any, TypeId};

use kube::Resource;
use kube::core::{DynamicObject, TypeMeta};

use super::broken::{Broken, peek_key};
use super::fingerprints::{Fingerprints, content};
use super::json::{Cursor, Malformed, ManagedFields};
use super::placement::Placement;
use super::strip_managed_fields;
use crate::informer::{Event, Input};
use crate::store::{IntoPrepared, Prepared, Store, Undecodable};
use crate::util::sync::OsMutex;
use crate::util::unwind::{catch, contain};

/// Objects are prepared for the store as soon as they are decoded.
pub(super) type Ready<P> = Prepared<<P as Placement>::Key, <P as Placement>::Object>;

/// What a list or a watch brings.
pub(super) type Decoded<P> = Input<<P as Placement>::Key, <P as Placement>::Object, Ready<P>>;

/// An item of a list.
pub(super) type Item<P> = Result<Ready<P>, Undecodable<<P as Placement>::Key>>;

/// The decoder of one source. Its lists and watches share it, one after another.
pub(super) struct Decoder<P: Placement> {
    pub(super) store: Store<P::Key, P::Object>,
    pub(super) placement: P,
    pub(super) managed_fields: ManagedFields,
    /// `None` if a list decodes even the objects whose JSON has not changed.
    pub(super) fingerprints: Option<OsMutex<Fingerprints<P::Object>>>,
}

impl<P: Placement> Decoder<P> {
    /// Whether its objects hold their own `apiVersion` and `kind`, which a page of a built-in type
    /// gives only once for all.
    pub(super) fn needs_item_type(&self) -> bool {
        TypeId::of::<P::Resource>() == TypeId::of::<DynamicObject>()
    }

    /// Reads an item of a list. It gets `item_type` if it is dynamic and names no type itself.
    #[inline]
    pub(super) fn item(
        &self,
        cursor: &mut Cursor<'_>,
        item_type: Option<&TypeMeta>,
    ) -> Result<Item<P>, Malformed> {
        if let Some(unchanged) = self.unchanged(cursor) {
            return Ok(Ok(unchanged));
        }
        let start = cursor.clone();
        Ok(match self.decode(cursor)? {
            Ok(mut object) => {
                if let Some(DynamicObject { types, .. }) = <dyn Any>::downcast_mut(&mut object) {
                    *types = types.take().or_else(|| item_type.cloned());
                }
                Ok(self.prepare(object, start, cursor))
            }
            Err(broken) => Err(broken.undecodable(&self.placement)),
        })
    }

    /// Reads an object that was added or changed.
    #[inline]
    pub(super) fn update(&self, cursor: &mut Cursor<'_>) -> Result<Decoded<P>, Malformed> {
        let start = cursor.clone();
        Ok(match self.decode(cursor)? {
            Ok(object) => {
                let version = version(&object);
                Input::Event(Event::Update(self.prepare(object, start, cursor)), version)
            }
            Err(broken) => self.refusal(*broken),
        })
    }

    /// Reads the final state of an object that was deleted.
    pub(super) fn deletion(&self, cursor: &mut Cursor<'_>) -> Result<Decoded<P>, Malformed> {
        let key = peek_key(cursor).map(|key| self.placement.key(key));
        if let Some(key) = &key {
            self.with_fingerprints(|all| all.remove(self.store.hasher().hash(key).hash));
        }
        Ok(match (self.decode(cursor)?, key) {
            (Ok(object), _) => {
                let version = version(&object);
                Input::Event(Event::Delete(self.placement.object(object)), version)
            }
            (Err(broken), Some(key)) => Input::Event(Event::DeleteKey(key), broken.version),
            (Err(broken), None) => self.refusal(*broken),
        })
    }

    pub(super) fn with_fingerprints(&self, change: impl FnOnce(&mut Fingerprints<P::Object>)) {
        if let Some(fingerprints) = &self.fingerprints {
            change(&mut fingerprints.lock());
        }
    }

    /// Decodes the next value, or moves past it and says what is wrong with it.
    #[inline]
    fn decode(
        &self,
        cursor: &mut Cursor<'_>,
    ) -> Result<Result<P::Resource, Box<Broken>>, Malformed> {
        let start = cursor.clone();
        Ok(cursor.object(self.managed_fields)?.map_err(|fault| Broken::new(&start, fault)))
    }

    fn refusal(&self, broken: Broken) -> Decoded<P> {
        Input::Event(Event::Refuse(broken.undecodable(&self.placement)), broken.version)
    }

    /// Prepares an object that was decoded from the text between two cursors.
    #[inline]
    fn prepare(&self, mut object: P::Resource, start: Cursor<'_>, end: &Cursor<'_>) -> Ready<P> {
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
            fingerprints.lock().insert(key, content, self.store.hasher(), object);
        }
        prepared
    }

    /// Moves past the next object if the store holds what was decoded from the same JSON.
    #[inline]
    fn unchanged(&self, cursor: &mut Cursor<'_>) -> Option<Ready<P>> {
        let mut fingerprints = self.fingerprints.as_ref()?.lock();
        if fingerprints.is_first_list() {
            return None;
        }
        let (hasher, json) = (self.store.hasher(), content(cursor.clone()).ok()?);
        let key = hasher.hash(self.placement.key(peek_key(cursor)?));
        let (length, object) = fingerprints.recognise(key.hash, json, hasher)?;
        drop(fingerprints);
        let prepared = self.store.prepare_again(key, &object)?;
        cursor.take(cursor.rest().len() - json.len() + length).ok()?;
        Some(prepared)
    }
}

/// If `meta` panics here, it does so again in the store's key function, which reports it.
fn version(object: &impl Resource) -> String {
    catch(|| object.meta().resource_version.clone()).ok().flatten().unwrap_or_default()
}
