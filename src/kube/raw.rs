//! Fetches objects as raw JSON and decodes each by itself, so that a bad one fails no other.
//!
//! kube's `DeserializeGuard` does not serve: it turns a metadata-only request into a full one, and
//! its errors quote values.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

use kube::core::{DynamicResourceScope, ObjectMeta};
use kube::{Api, Resource};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::ObjectKey;
use crate::store::Undecodable;
use crate::util::unwind::catch;

pub(super) struct Raw<T> {
    json: Box<RawValue>,
    /// Empty. `Resource` asks for it, and listing and watching never read it.
    meta: ObjectMeta,
    decodes_to: PhantomData<fn() -> T>,
}

/// What can be read of nearly any object, however broken the rest is.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Names {
    namespace: Option<String>,
    name: Option<String>,
    uid: Option<String>,
    resource_version: Option<String>,
}

#[derive(Deserialize)]
struct Envelope {
    metadata: Names,
}

/// An object that does not decode.
pub(super) struct Broken {
    pub(super) key: Option<ObjectKey>,
    pub(super) version: String,
    pub(super) undecodable: Undecodable<ObjectKey>,
}

impl<T: Resource + DeserializeOwned> Raw<T> {
    /// The same collection as `api`.
    pub(super) fn api(api: Api<T>) -> Api<Self> {
        let url = api.resource_url().to_owned();
        Api::all_with(api.into_client(), &url)
    }

    pub(super) fn decode(&self) -> Result<T, Box<Broken>> {
        let json = self.json.get();
        if let Ok(Ok(object)) = catch(|| serde_json::from_str(json)) {
            return Ok(object);
        }
        let names = serde_json::from_str(json)
            .map(|envelope: Envelope| envelope.metadata)
            .unwrap_or_default();
        let key = ObjectKey::from_parts(names.namespace.as_deref(), names.name.as_deref());
        let undecodable = Undecodable::new(key.clone(), self.fault()).identity(names.uid);
        Err(Box::new(Broken {
            key,
            version: names.resource_version.unwrap_or_default(),
            undecodable,
        }))
    }

    /// Says where decoding fails, but not on what: the value may be a secret.
    fn fault(&self) -> String {
        let mut json = serde_json::Deserializer::from_str(self.json.get());
        match catch(|| serde_path_to_error::deserialize::<_, T>(&mut json).err()) {
            Ok(Some(error)) => format!("a value is missing or does not fit at `{}`", error.path()),
            Ok(None) => "its `Deserialize` failed".to_owned(),
            Err(_) => "its `Deserialize` panicked".to_owned(),
        }
    }
}

impl<T: Resource> Resource for Raw<T> {
    /// The collection's URL path, which is all that a list or a watch needs of a type.
    type DynamicType = String;
    type Scope = DynamicResourceScope;

    fn url_path(url: &String, _: Option<&str>) -> String {
        url.clone()
    }

    fn metadata_api() -> bool {
        T::metadata_api()
    }

    fn kind(_: &String) -> Cow<'_, str> {
        Cow::default()
    }

    fn group(_: &String) -> Cow<'_, str> {
        Cow::default()
    }

    fn version(_: &String) -> Cow<'_, str> {
        Cow::default()
    }

    fn plural(_: &String) -> Cow<'_, str> {
        Cow::default()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.meta
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.meta
    }
}

impl<T> From<Box<RawValue>> for Raw<T> {
    fn from(json: Box<RawValue>) -> Self {
        Self { json, meta: ObjectMeta::default(), decodes_to: PhantomData }
    }
}

impl<'de, T> Deserialize<'de> for Raw<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Box::<RawValue>::deserialize(deserializer).map(Self::from)
    }
}

impl<T> Clone for Raw<T> {
    fn clone(&self) -> Self {
        self.json.clone().into()
    }
}

impl<T> fmt::Debug for Raw<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Raw").finish_non_exhaustive()
    }
}
