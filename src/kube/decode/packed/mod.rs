//! Whole objects that are kept compressed, and decoded when they are needed.

mod compressed;
mod packer;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;

use compressed::Compressed;
use kube::Resource;
use kube::core::ObjectMeta;
pub(crate) use packer::Packer;
use serde::de::{self, Deserialize, DeserializeOwned, Deserializer, IgnoredAny, Visitor};
use serde_json::value::RawValue;

use super::json::{Cursor, ManagedFields, RAW_TEXT, SAFE_TO_SHOW};
use super::slim::{Slim, SlimFields};
use crate::kube::ObjectKey;

/// The largest object that can be packed. An API server accepts requests of up to 3 MiB.
const MAX_BYTES: usize = 16 << 20;

/// A whole Kubernetes object, kept as compressed JSON. A packed Pod takes about 2 KiB, where a
/// decoded one takes over 50.
///
/// It is a kube [`Resource`], so the [`Cache`](crate::kube::Cache), owners, filters, indexes and own
/// writes work as they do for `T`. Its metadata is at hand, and [`unpack`](Self::unpack) gives the
/// rest.
///
/// ```
/// use deltafifo::kube::{Cache, Packed};
/// use k8s_openapi::api::core::v1::Pod;
/// use kube::ResourceExt;
///
/// fn print_web_pods(cache: &Cache) -> anyhow::Result<()> {
///     for packed in cache.reader::<Packed<Pod>>().list() {
///         if packed.labels().get("app").is_some_and(|app| app == "web") {
///             let pod: Pod = packed.unpack()?;
///             println!("{:?}", pod.spec);
///         }
///     }
///     Ok(())
/// }
/// ```
///
/// It dereferences to a [`Slim<F>`], which holds what is at hand. By default that is the basic
/// metadata and the labels, **but not the annotations**. Name your own [`SlimFields`] as `F` to have
/// annotations or other fields at hand, or to save the memory that the labels take. A transform
/// changes only what is at hand.
///
/// Each source learns its dictionaries from the objects that it has already decoded. Secrets are
/// compressed without one, so the bytes of a Secret are freed with it. An object of more than 16 MiB
/// is refused.
pub struct Packed<T, F = MetadataFields<T>> {
    at_hand: Slim<F>,
    json: Compressed,
    unpacks_to: PhantomData<fn() -> T>,
}

/// What a [`Packed`] object has at hand by default: the basic metadata and the labels.
pub struct MetadataFields<T>(PhantomData<fn() -> T>);

/// The error from [`Packed::unpack`]. It names the object and the field, but never a value.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot unpack {object}: {cause}")]
pub struct UnpackError {
    object: String,
    cause: String,
}

impl<T: DeserializeOwned, F: SlimFields<Resource = T>> Packed<T, F> {
    /// Decodes the whole object, which takes about as long as decoding it from the server does. The
    /// result is not kept.
    ///
    /// # Errors
    ///
    /// Returns an error if the server's JSON does not decode as `T`. A store checks only the fields
    /// that are at hand, so it accepts such an object.
    pub fn unpack(&self) -> Result<T, UnpackError> {
        let json = String::from_utf8(self.json.expand()).unwrap_or_default();
        let decoded = Cursor::new(&json).object(ManagedFields::Keep);
        decoded.unwrap_or_else(|malformed| Err(malformed.to_string())).map_err(|cause| {
            let key = ObjectKey::of(&self.at_hand);
            UnpackError {
                object: key.map_or_else(|| "an object".into(), |key| format!("{key:?}")),
                cause,
            }
        })
    }
}

impl<T, F: SlimFields<Resource = T>> Packed<T, F> {
    fn pack(json: &str) -> Result<Self, String> {
        if json.len() > MAX_BYTES {
            return Err(format!("its JSON has {} bytes, and the limit is {MAX_BYTES}", json.len()));
        }
        let at_hand: Slim<F> =
            Cursor::new(json).object(ManagedFields::Keep).map_err(|error| error.to_string())??;
        let owner = at_hand.metadata.owner_references.iter().flatten().next();
        let json = Packer::pack_with_current(json, owner.map(|owner| owner.uid.as_str()));
        Ok(Self { at_hand, json, unpacks_to: PhantomData })
    }
}

impl<T, F> Deref for Packed<T, F> {
    type Target = Slim<F>;

    fn deref(&self) -> &Slim<F> {
        &self.at_hand
    }
}

impl<T, F: Clone> Clone for Packed<T, F> {
    fn clone(&self) -> Self {
        Self { at_hand: self.at_hand.clone(), json: self.json.clone(), unpacks_to: PhantomData }
    }
}

impl<T, F: fmt::Debug> fmt::Debug for Packed<T, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Packed").field("at_hand", &self.at_hand).finish_non_exhaustive()
    }
}

impl<T: Resource, F> Resource for Packed<T, F> {
    type DynamicType = T::DynamicType;
    type Scope = T::Scope;

    fn kind(dyntype: &T::DynamicType) -> Cow<'_, str> {
        T::kind(dyntype)
    }

    fn group(dyntype: &T::DynamicType) -> Cow<'_, str> {
        T::group(dyntype)
    }

    fn version(dyntype: &T::DynamicType) -> Cow<'_, str> {
        T::version(dyntype)
    }

    fn api_version(dyntype: &T::DynamicType) -> Cow<'_, str> {
        T::api_version(dyntype)
    }

    fn plural(dyntype: &T::DynamicType) -> Cow<'_, str> {
        T::plural(dyntype)
    }

    fn metadata_api() -> bool {
        T::metadata_api()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.at_hand.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.at_hand.metadata
    }
}

/// It can be decoded only from JSON. To make one in a test, use `serde_json::from_value`.
impl<'de, T, F: SlimFields<Resource = T>> Deserialize<'de> for Packed<T, F> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_newtype_struct(RAW_TEXT, Packing(PhantomData))
    }
}

struct Packing<T, F>(PhantomData<Packed<T, F>>);

impl<'de, T, F: SlimFields<Resource = T>> Visitor<'de> for Packing<T, F> {
    type Value = Packed<T, F>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a Kubernetes object in JSON")
    }

    fn visit_str<E: de::Error>(self, json: &str) -> Result<Self::Value, E> {
        Packed::pack(json).map_err(|cause| E::custom(format_args!("{SAFE_TO_SHOW}{cause}")))
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(self, json: D) -> Result<Self::Value, D::Error> {
        self.visit_str(Box::<RawValue>::deserialize(json)?.get())
    }
}

impl<T: Resource> SlimFields for MetadataFields<T> {
    type Resource = T;
    const LABELS: bool = true;
    const ANNOTATIONS: bool = false;
}

impl<'de, T> Deserialize<'de> for MetadataFields<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        IgnoredAny::deserialize(deserializer).map(|IgnoredAny| Self(PhantomData))
    }
}

impl<T> Clone for MetadataFields<T> {
    fn clone(&self) -> Self {
        Self(PhantomData)
    }
}

impl<T> fmt::Debug for MetadataFields<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("MetadataFields")
    }
}
