//! Whole objects that are kept compressed, and decoded when they are needed.

mod compressed;
mod in_step;
mod interner;
mod metadata;
mod packer;
mod source;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use compressed::Compressed;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{OwnerReference, Time};
use kube::Resource;
use metadata::PackedMeta;
use serde::de::{self, Deserialize, DeserializeOwned, Deserializer, SeqAccess, Visitor};
use serde_json::value::RawValue;
pub(crate) use source::Source;

use super::json::{SAFE_TO_SHOW, WITH_TEXT, decode};
use super::slim::SlimFields;
use crate::kube::ObjectKey;
use crate::kube::storable::{Maps, Sealed, Storable, View, require_annotations, require_labels};

static NO_ENTRIES: BTreeMap<String, String> = BTreeMap::new();

/// The largest object that can be packed. An API server accepts requests of up to 3 MiB.
const MAX_BYTES: usize = 16 << 20;

/// A whole Kubernetes object, kept as compressed JSON. A packed Pod takes under 2 KiB, where a
/// decoded one takes over 50.
///
/// The [`Cache`](crate::kube::Cache), owners, filters, indexes and own writes work as they do for `T`.
/// Its basic metadata is at hand, and [`unpack`](Self::unpack) gives the rest. It is not a kube
/// `Resource`, because the `ObjectMeta` that this needs would double its size. So write through an
/// `Api<T>`.
///
/// ```
/// use deltafifo::kube::{Cache, Packed};
/// use k8s_openapi::api::core::v1::Pod;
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
/// By default the labels are at hand, **but not the annotations**. Name your own [`SlimFields`] as `F`
/// to choose those, and to have other fields at hand. It dereferences to `F`, and a transform can
/// change only that.
///
/// Each source learns its dictionaries from the objects that it has already decoded. Secrets are
/// compressed without one, so the bytes of a Secret are freed with it. An object of more than 16 MiB
/// is refused.
pub struct Packed<T, F = MetadataFields<T>> {
    metadata: PackedMeta,
    fields: F,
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

impl<T: Resource + DeserializeOwned, F: SlimFields> Packed<T, F> {
    /// Decodes the whole object, which takes about as long as decoding it from the server does. The
    /// result is not kept.
    ///
    /// # Errors
    ///
    /// Returns an error if the server's JSON does not decode as `T`. A store checks only the fields
    /// that are at hand, so it accepts such an object.
    pub fn unpack(&self) -> Result<T, UnpackError> {
        decode(&self.json()).map_err(|cause| {
            let key = ObjectKey::of(self);
            UnpackError {
                object: key.map_or_else(|| "an object".into(), |key| format!("{key:?}")),
                cause,
            }
        })
    }
}

impl<T, F> Packed<T, F> {
    pub(crate) fn json(&self) -> String {
        str::from_utf8(self.json.expand(&mut Vec::new())).unwrap_or_default().to_owned()
    }
}

impl<T, F: SlimFields<Resource = T>> Packed<T, F> {
    /// `fields` are those of `json`, if they have been decoded already.
    fn pack(json: &str, fields: Option<F>) -> Result<Self, String> {
        if json.len() > MAX_BYTES {
            return Err(format!("its JSON has {} bytes, and the limit is {MAX_BYTES}", json.len()));
        }
        let metadata = PackedMeta::read::<F>(json)?;
        let fields = fields.map_or_else(|| decode(json), Ok)?;
        let json =
            Source::compress(json, metadata.view().owners.first().map(|owner| owner.uid.as_str()));
        Ok(Self { metadata, fields, json, unpacks_to: PhantomData })
    }
}

/// The metadata that is at hand.
impl<T, F: SlimFields> Packed<T, F> {
    /// Returns the name. It is empty only for an object that no store would accept.
    #[must_use]
    pub fn name(&self) -> &str {
        self.metadata.view().name.unwrap_or_default()
    }

    /// Returns the namespace, or `None` for a cluster-scoped object.
    #[must_use]
    pub fn namespace(&self) -> Option<&str> {
        self.metadata.view().namespace
    }

    /// Returns the uid.
    #[must_use]
    pub fn uid(&self) -> Option<&str> {
        self.metadata.view().uid
    }

    /// Returns the `resourceVersion`.
    #[must_use]
    pub fn resource_version(&self) -> Option<&str> {
        self.metadata.view().version
    }

    /// Returns the generation, if the object's kind has one.
    #[must_use]
    pub fn generation(&self) -> Option<i64> {
        self.metadata.view().generation
    }

    /// Returns when the object is to be deleted, once its deletion has begun.
    #[must_use]
    pub fn deletion_timestamp(&self) -> Option<&Time> {
        self.metadata.common.deletion_timestamp.as_ref()
    }

    /// Returns the labels. This does not build unless [`F::LABELS`](SlimFields::LABELS) is `true`.
    #[must_use]
    pub fn labels(&self) -> &BTreeMap<String, String> {
        const { require_labels::<Self>() };
        self.metadata.view().labels.unwrap_or(&NO_ENTRIES)
    }

    /// Returns the annotations. This does not build unless [`F::ANNOTATIONS`](SlimFields::ANNOTATIONS)
    /// is `true`, and nor does the filter [`annotations`](crate::kube::annotations).
    ///
    /// ```compile_fail,E0080
    /// # use {deltafifo::kube::Packed, k8s_openapi::api::core::v1::Pod};
    /// let pod: Packed<Pod> = serde_json::from_str(r#"{"metadata": {}}"#).unwrap();
    /// let _ = pod.annotations();
    /// ```
    #[must_use]
    pub fn annotations(&self) -> &BTreeMap<String, String> {
        const { require_annotations::<Self>() };
        self.metadata.view().annotations.unwrap_or(&NO_ENTRIES)
    }

    /// Returns the references to the object's owners.
    #[must_use]
    pub fn owner_references(&self) -> &[OwnerReference] {
        self.metadata.view().owners
    }

    /// Returns the finalizers.
    #[must_use]
    pub fn finalizers(&self) -> &[String] {
        self.metadata.view().finalizers
    }
}

impl<T, F> Deref for Packed<T, F> {
    type Target = F;

    fn deref(&self) -> &F {
        &self.fields
    }
}

impl<T, F> DerefMut for Packed<T, F> {
    fn deref_mut(&mut self) -> &mut F {
        &mut self.fields
    }
}

impl<T, F: Clone> Clone for Packed<T, F> {
    fn clone(&self) -> Self {
        let (metadata, fields, json) =
            (self.metadata.clone(), self.fields.clone(), self.json.clone());
        Self { metadata, fields, json, unpacks_to: PhantomData }
    }
}

impl<T, F: SlimFields + fmt::Debug> fmt::Debug for Packed<T, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut packed = f.debug_struct("Packed");
        packed.field("namespace", &self.namespace()).field("name", &self.name());
        packed
            .field("resource_version", &self.resource_version())
            .field("fields", &self.fields)
            .finish_non_exhaustive()
    }
}

impl<T: Resource, F: SlimFields> Storable for Packed<T, F> {
    type Resource = T;
}

impl<T, F: SlimFields> Maps for Packed<T, F> {
    const HAS_LABELS: bool = F::LABELS;
    const HAS_ANNOTATIONS: bool = F::ANNOTATIONS;

    fn to_json(this: &Self) -> Option<String> {
        Some(this.json())
    }
}

impl<T, F: SlimFields> Sealed for Packed<T, F> {
    #[inline]
    fn view(this: &Self) -> View<'_> {
        this.metadata.view()
    }
}

/// It can be decoded only from JSON. To make one in a test, use `serde_json::from_value`.
impl<'de, T, F: SlimFields<Resource = T>> Deserialize<'de> for Packed<T, F> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_newtype_struct(WITH_TEXT, Packing(PhantomData))
    }
}

struct Packing<T, F>(PhantomData<Packed<T, F>>);

impl<'de, T, F: SlimFields<Resource = T>> Visitor<'de> for Packing<T, F> {
    type Value = Packed<T, F>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a Kubernetes object in JSON")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut parts: A) -> Result<Self::Value, A::Error> {
        let (fields, json) = (parts.next_element()?, parts.next_element()?);
        Packed::pack(json.unwrap_or_default(), fields).map_err(cannot_pack)
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(self, json: D) -> Result<Self::Value, D::Error> {
        Packed::pack(Box::<RawValue>::deserialize(json)?.get(), None).map_err(cannot_pack)
    }
}

fn cannot_pack<E: de::Error>(cause: String) -> E {
    E::custom(format_args!("{SAFE_TO_SHOW}{cause}"))
}

impl<T: Resource> SlimFields for MetadataFields<T> {
    type Resource = T;
    const LABELS: bool = true;
    const ANNOTATIONS: bool = false;
}

impl<'de, T> Deserialize<'de> for MetadataFields<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        de::IgnoredAny::deserialize(deserializer).map(|_| Self(PhantomData))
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
