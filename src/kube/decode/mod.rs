//! Turns the JSON of a page or of one object into what a session writes to its store.

mod fingerprints;
pub(super) mod json;
pub(super) mod metadata;
pub(super) mod packed;
mod placement;
pub(super) mod slim;

use std::any::TypeId;
use std::borrow::Cow;
use std::io;

pub(super) use fingerprints::Fingerprints;
use fingerprints::content;
use futures_util::AsyncBufRead;
use json::{Cursor, Malformed, PageReader, edit};
use kube::Resource;
use kube::core::DynamicResourceScope;
pub(super) use placement::{OneCluster, Placement};

use super::storable::{Storable, view};
use crate::informer::{Input, Items, Page};
use crate::store::{IntoPrepared, Prepared, Store, Undecodable, Write};
use crate::util::sync::OsMutex;
use crate::util::unwind::catch;

/// Objects are prepared for the store as soon as they are decoded.
pub(crate) type Ready<P> = Prepared<<P as Placement>::Key, <P as Placement>::Object>;

/// What a list or a watch brings.
pub(crate) type Decoded<P> = Input<<P as Placement>::Key, <P as Placement>::Object, Ready<P>>;

/// The decoder of one source. Its lists and watches share it, one after another.
pub(crate) struct Decoder<P: Placement> {
    pub(crate) store: Store<P::Key, P::Object>,
    pub(crate) placement: P,
    pub(crate) skip_managed_fields: bool,
    pub(crate) fingerprints: OsMutex<Fingerprints<P::Object>>,
    /// It is used only if the objects are packed.
    pub(crate) packing: OsMutex<Option<Box<packed::Source>>>,
}

impl<P: Placement> Decoder<P> {
    pub(crate) async fn page(
        &self,
        mut page: PageReader<impl AsyncBufRead + Unpin>,
    ) -> io::Result<Decoded<P>> {
        // A dynamic object holds its own type, which a page of a built-in type gives once for all.
        let mut item_type = Vec::new();
        if TypeId::of::<<<P::Resource as Storable>::Resource as Resource>::Scope>()
            == TypeId::of::<DynamicResourceScope>()
            && let Some(list_kind) = page.peek("kind").await?
            && let Some(kind) = list_kind.strip_suffix("List").filter(|kind| !kind.is_empty())
            && let Some(api_version) = page.peek("apiVersion").await?
        {
            item_type = vec![("kind", kind.to_owned()), ("apiVersion", api_version)];
        }
        let mut items = Items([].into());
        let list = page
            .read(|cursor| self.item(cursor, &item_type).map(|item| items.0.push_back(item)))
            .await?;
        let (version, next) = (list.resource_version.unwrap_or_default(), list.continue_token);
        if next.as_ref().is_none_or(String::is_empty) {
            self.fingerprints.lock().end_list();
        }
        Ok(Input::Page(Page { items: std::mem::take(&mut items.0).into(), version, next }))
    }

    /// Reads an item of a list. It gets each of the members in `item_type` that it lacks.
    #[inline]
    pub(crate) fn item(
        &self,
        cursor: &mut Cursor<'_>,
        item_type: &[(&str, String)],
    ) -> Result<Result<Ready<P>, Undecodable<P::Key>>, Malformed> {
        if let Some(unchanged) = self.unchanged(cursor) {
            return Ok(Ok(unchanged));
        }
        let start = cursor.clone();
        Ok(match self.object(cursor, item_type)? {
            Ok(object) => Ok(self.prepare(object, start, cursor)),
            Err(fault) => Err(self.undecodable(&start, &fault)),
        })
    }

    /// Reads an object that was added or changed.
    #[inline]
    pub(crate) fn update(&self, cursor: &mut Cursor<'_>) -> Result<Decoded<P>, Malformed> {
        let start = cursor.clone();
        let (version, event) = match self.object(cursor, &[])? {
            Ok(object) => (version(&object), self.prepare(object, start, cursor)),
            Err(fault) => {
                (metadata::version(&start), self.undecodable(&start, &fault).prepare(&self.store))
            }
        };
        Ok(Input::Event(event, version))
    }

    /// Reads the final state of an object that was deleted.
    pub(crate) fn deletion(&self, cursor: &mut Cursor<'_>) -> Result<Decoded<P>, Malformed> {
        let (start, key) = (cursor.clone(), self.key(cursor));
        if let Some(key) = &key {
            self.fingerprints.lock().remove(self.store.hasher().hash(key).hash);
        }
        let event = match (self.object(cursor, &[])?, key) {
            (Ok(object), _) => {
                self.store.prepare_write(Write::Delete(self.placement.object(object)))
            }
            (Err(_), Some(key)) => self.store.prepare_write(Write::DeleteKey(key)),
            (Err(fault), None) => self.undecodable(&start, &fault).prepare(&self.store),
        };
        Ok(Input::Event(event, metadata::version(&start)))
    }

    #[inline]
    fn object(
        &self,
        cursor: &mut Cursor<'_>,
        item_type: &[(&str, String)],
    ) -> Result<Result<P::Resource, String>, Malformed> {
        packed::Source::lend(&mut self.packing.lock(), || {
            if !self.skip_managed_fields && item_type.is_empty() {
                return cursor.object();
            }
            let mut text = Cow::Borrowed(cursor.skip_value()?);
            if self.skip_managed_fields {
                text = edit::without_managed_fields(&text).map_or(text, Cow::Owned);
            }
            for (name, value) in item_type {
                text = edit::with_member(&text, name, value).map_or(text, Cow::Owned);
            }
            Ok(json::decode(&text))
        })
    }

    fn key(&self, object: &Cursor<'_>) -> Option<P::Key> {
        metadata::key(object).map(|key| self.placement.key(key))
    }

    #[cold]
    fn undecodable(&self, object: &Cursor<'_>, fault: &str) -> Undecodable<P::Key> {
        let mut refused = Undecodable::new(self.key(object), fault).identity(metadata::uid(object));
        refused.record.owner = metadata::owner(object);
        refused
    }

    /// Prepares an object that was decoded from the text between two cursors.
    #[inline]
    fn prepare(&self, object: P::Resource, start: Cursor<'_>, end: &Cursor<'_>) -> Ready<P> {
        let mut prepared = self.placement.object(object).into_prepared(&self.store);
        if let Some((key, object)) = prepared.accepted()
            && let Ok(text) = content(start)
            && let Some(content) = text.get(..text.len().saturating_sub(end.rest().len()))
            && self.fingerprints.lock().insert(key, content, self.store.hasher(), object)
        {
            // A list has not recognised it, and after a restore its version need not show that.
            prepared.mark_as_changed();
        }
        prepared
    }

    /// Moves past the next object if the store holds what was decoded from the same JSON.
    #[inline]
    fn unchanged(&self, cursor: &mut Cursor<'_>) -> Option<Ready<P>> {
        let mut fingerprints = self.fingerprints.lock();
        if fingerprints.is_first_list() {
            return None;
        }
        let (hasher, json) = (self.store.hasher(), content(cursor.clone()).ok()?);
        let key = hasher.hash(self.key(cursor)?);
        let (length, object) = fingerprints.recognise(key.hash, json, hasher)?;
        drop(fingerprints);
        let prepared = self.store.prepare_again(key, &object)?;
        cursor.take(cursor.rest().len() - json.len() + length).ok()?;
        Some(prepared)
    }
}

/// If `meta` panics here, it does so again in the store's key function, which reports it.
fn version(object: &impl Storable) -> String {
    catch(|| view(object).version.map(str::to_owned)).ok().flatten().unwrap_or_default()
}
