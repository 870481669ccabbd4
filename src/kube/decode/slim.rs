//! Objects that hold only the fields that a program reads.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use kube::Resource;
use kube::core::ObjectMeta;
use serde::de::value::MapAccessDeserializer;
use serde::de::{
    Deserialize, DeserializeOwned, DeserializeSeed, Deserializer, IgnoredAny, IntoDeserializer,
    MapAccess, Visitor,
};

use crate::kube::storable::Maps;

/// A Kubernetes object with only the fields that you declare in `F`, and its basic metadata.
///
/// The other fields are passed over in the JSON and never built, so a slim object decodes several
/// times faster than a whole one and takes a fraction of the memory. It is a kube [`Resource`], so
/// stores, the [`Cache`](crate::kube::Cache), owners, controllers and kube's `Api` all work with it. It
/// dereferences to `F`.
///
/// ```
/// use deltafifo::kube::{Cache, Slim, SlimFields};
/// use k8s_openapi::api::core::v1::Pod;
/// use serde::Deserialize;
///
/// #[derive(Deserialize)]
/// struct PodFields {
///     spec: PodSpec,
/// }
///
/// #[derive(Deserialize)]
/// #[serde(rename_all = "camelCase")]
/// struct PodSpec {
///     node_name: Option<String>,
/// }
///
/// impl SlimFields for PodFields {
///     type Resource = Pod;
///     const LABELS: bool = false;
///     const ANNOTATIONS: bool = false;
/// }
///
/// fn print_nodes(cache: &Cache) {
///     for pod in cache.reader::<Slim<PodFields>>().list() {
///         println!("{:?} runs on {:?}", pod.metadata.name, pod.spec.node_name);
///     }
/// }
/// ```
///
/// A slim object cannot be serialized, because replacing the server's object with it would erase
/// every other field. Change the object with a patch instead.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Slim<F> {
    /// The name, namespace, uid, `resourceVersion`, generation, owners and finalizers, and the
    /// times of creation and deletion. It has labels and annotations if [`SlimFields`] says so.
    pub metadata: ObjectMeta,
    fields: F,
}

/// The fields of a [`Slim`] object.
///
/// Implement it for a struct that derives `Deserialize` and has the shape of the object's JSON,
/// without the fields that you do not read and without `metadata`. Make a field an `Option` unless
/// every object has it, since an object that does not decode is refused.
pub trait SlimFields: DeserializeOwned {
    /// The whole type, such as `Pod`. It gives the group, version, kind and scope.
    type Resource: Resource;

    /// Whether `metadata.labels` is kept. A label selector works either way, as the server applies
    /// it.
    const LABELS: bool;

    /// Whether `metadata.annotations` is kept.
    const ANNOTATIONS: bool;
}

impl<F> Slim<F> {
    /// Makes an object by hand, for example in a test.
    pub fn new(metadata: ObjectMeta, fields: F) -> Self {
        Self { metadata, fields }
    }
}

impl<F: SlimFields> Maps for Slim<F> {
    const HAS_LABELS: bool = F::LABELS;
    const HAS_ANNOTATIONS: bool = F::ANNOTATIONS;
}

impl<F> Deref for Slim<F> {
    type Target = F;

    fn deref(&self) -> &F {
        &self.fields
    }
}

impl<F> DerefMut for Slim<F> {
    fn deref_mut(&mut self) -> &mut F {
        &mut self.fields
    }
}

impl<F: SlimFields> Resource for Slim<F> {
    type DynamicType = <F::Resource as Resource>::DynamicType;
    type Scope = <F::Resource as Resource>::Scope;

    fn kind(dyntype: &Self::DynamicType) -> Cow<'_, str> {
        F::Resource::kind(dyntype)
    }

    fn group(dyntype: &Self::DynamicType) -> Cow<'_, str> {
        F::Resource::group(dyntype)
    }

    fn version(dyntype: &Self::DynamicType) -> Cow<'_, str> {
        F::Resource::version(dyntype)
    }

    fn api_version(dyntype: &Self::DynamicType) -> Cow<'_, str> {
        F::Resource::api_version(dyntype)
    }

    fn plural(dyntype: &Self::DynamicType) -> Cow<'_, str> {
        F::Resource::plural(dyntype)
    }

    fn metadata_api() -> bool {
        F::Resource::metadata_api()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

impl<'de, F: SlimFields> Deserialize<'de> for Slim<F> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(ObjectVisitor(PhantomData))
    }
}

/// Reads an object in one pass. `#[serde(flatten)]` would first build every field, read or not.
struct ObjectVisitor<F>(PhantomData<F>);

impl<'de, F: SlimFields> Visitor<'de> for ObjectVisitor<F> {
    type Value = Slim<F>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a Kubernetes object")
    }

    fn visit_map<A: MapAccess<'de>>(self, members: A) -> Result<Slim<F>, A::Error> {
        let metadata = Metadata::<F>(ObjectMeta::default(), PhantomData);
        let mut rest = WithoutMetadata { members, metadata };
        let fields = F::deserialize(MapAccessDeserializer::new(&mut rest))?;
        Ok(Slim { metadata: rest.metadata.0, fields })
    }
}

/// The name of a member. It is borrowed from the JSON if it can be.
#[derive(serde::Deserialize)]
#[serde(transparent)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

/// An object's members as `F` sees them. The metadata is read on the way, and not passed on.
struct WithoutMetadata<A, F> {
    members: A,
    metadata: Metadata<F>,
}

impl<'de, A: MapAccess<'de>, F: SlimFields> MapAccess<'de> for WithoutMetadata<A, F> {
    type Error = A::Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, A::Error> {
        while let Some(Name(name)) = self.members.next_key()? {
            if name != "metadata" {
                return seed.deserialize(name.into_deserializer()).map(Some);
            }
            self.members.next_value_seed(&mut self.metadata)?;
        }
        Ok(None)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, A::Error> {
        self.members.next_value_seed(seed)
    }
}

/// The metadata that a slim object keeps. It fills itself in.
struct Metadata<F>(ObjectMeta, PhantomData<F>);

impl<'de, F: SlimFields> DeserializeSeed<'de> for &mut Metadata<F> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_map(self)
    }
}

impl<'de, F: SlimFields> Visitor<'de> for &mut Metadata<F> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object's metadata")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        let meta = &mut self.0;
        while let Some(Name(name)) = members.next_key()? {
            match &*name {
                "name" => meta.name = members.next_value()?,
                "namespace" => meta.namespace = members.next_value()?,
                "uid" => meta.uid = members.next_value()?,
                "resourceVersion" => meta.resource_version = members.next_value()?,
                "generation" => meta.generation = members.next_value()?,
                "creationTimestamp" => meta.creation_timestamp = members.next_value()?,
                "deletionTimestamp" => meta.deletion_timestamp = members.next_value()?,
                "deletionGracePeriodSeconds" => {
                    meta.deletion_grace_period_seconds = members.next_value()?;
                }
                "ownerReferences" => meta.owner_references = members.next_value()?,
                "finalizers" => meta.finalizers = members.next_value()?,
                "labels" if F::LABELS => meta.labels = members.next_value()?,
                "annotations" if F::ANNOTATIONS => meta.annotations = members.next_value()?,
                _ => _ = members.next_value::<IgnoredAny>()?,
            }
        }
        Ok(())
    }
}
