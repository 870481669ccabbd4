//! The types that can stand for a Kubernetes object in a store.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::Resource;

use crate::store::Metadata;

/// A form in which a store can hold a Kubernetes object: any kube [`Resource`], or a
/// [`Packed`](super::Packed) one. You cannot implement it yourself.
pub trait Storable: sealed::Sealed {
    /// The type that gives the group, version, kind and scope.
    type Resource: Resource;
}

/// A form for which it is known whether it keeps labels and annotations: a whole resource, which is one
/// that can be serialized, or a [`Slim`](super::Slim) or [`Packed`](super::Packed) one.
#[diagnostic::on_unimplemented(note = "filter with a closure, such as `|it| it.labels().clone()`")]
pub trait KnownMetadata: Storable + Maps {}

impl<T: Storable + Maps> KnownMetadata for T {}

impl<T: Resource + serde::Serialize> Maps for T {
    fn to_json(this: &Self) -> Option<String> {
        serde_json::to_string(this).ok()
    }
}

#[expect(unnameable_types, reason = "it seals the trait")]
mod sealed {
    use super::{BTreeMap, OwnerReference};

    pub trait Sealed {
        /// It takes no `self`, so that it hides no method of the type.
        fn view(this: &Self) -> View<'_>;
    }

    pub trait Maps {
        const HAS_LABELS: bool = true;
        const HAS_ANNOTATIONS: bool = true;

        /// Returns the whole object, if this form has it.
        fn to_json(_: &Self) -> Option<String> {
            None
        }
    }

    /// The metadata that this crate reads.
    #[derive(Debug)]
    pub struct View<'a> {
        pub namespace: Option<&'a str>,
        pub name: Option<&'a str>,
        pub uid: Option<&'a str>,
        pub version: Option<&'a str>,
        pub generation: Option<i64>,
        /// In seconds since 1970.
        pub deletion: Option<i64>,
        pub labels: Option<&'a BTreeMap<String, String>>,
        pub annotations: Option<&'a BTreeMap<String, String>>,
        pub owners: &'a [OwnerReference],
        pub finalizers: &'a [String],
    }
}

pub(super) use sealed::{Maps, Sealed, View};

#[inline]
pub(super) fn view<T: Storable>(object: &T) -> View<'_> {
    T::view(object)
}

pub(super) const fn require_labels<T: Maps>() {
    assert!(T::HAS_LABELS, "a slim or packed object has labels only with `SlimFields::LABELS`");
}

pub(super) const fn require_annotations<T: Maps>() {
    assert!(
        T::HAS_ANNOTATIONS,
        "a slim or packed object has annotations only with `SlimFields::ANNOTATIONS`"
    );
}

impl<'a> View<'a> {
    pub(super) fn controller(&self) -> Option<&'a OwnerReference> {
        self.owners.iter().find(|owner| owner.controller == Some(true))
    }
}

pub(super) fn metadata(object: &impl Storable) -> Metadata<'_> {
    let view = view(object);
    let owner = view.controller().map(|owner| owner.uid.as_str());
    Metadata { uid: view.uid, owner, deletion: view.deletion, finalizers: view.finalizers }
}

impl<T: Resource> Storable for T {
    type Resource = T;
}

impl<T: Resource> Sealed for T {
    #[inline]
    fn view(this: &T) -> View<'_> {
        let meta = this.meta();
        View {
            namespace: meta.namespace.as_deref(),
            name: meta.name.as_deref(),
            uid: meta.uid.as_deref(),
            version: meta.resource_version.as_deref(),
            generation: meta.generation,
            deletion: meta.deletion_timestamp.as_ref().map(|time| time.0.as_second()),
            labels: meta.labels.as_ref(),
            annotations: meta.annotations.as_ref(),
            owners: meta.owner_references.as_deref().unwrap_or_default(),
            finalizers: meta.finalizers.as_deref().unwrap_or_default(),
        }
    }
}
