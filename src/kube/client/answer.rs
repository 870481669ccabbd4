//! The little that has to be read of a write's body and of its answer. The rest is skipped.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::kube::decode::json::decode;

/// An object, a list, a `Status` or the options of a deletion.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Head {
    kind: Option<String>,
    metadata: Metadata,
    /// What a `Status` says about the object that was deleted.
    details: Option<Metadata>,
    items: Option<Vec<Self>>,
    dry_run: Option<Vec<IgnoredAny>>,
    delete_options: Option<Box<Self>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    namespace: Option<String>,
    name: Option<String>,
    uid: Option<String>,
    resource_version: Option<String>,
    labels: Option<BTreeMap<String, String>>,
    finalizers: Option<Vec<String>>,
    deletion_timestamp: Option<Time>,
    deletion_grace_period_seconds: Option<i64>,
}

/// An object, whose own members may have any name.
#[derive(Deserialize)]
struct Object {
    kind: Option<String>,
    metadata: Metadata,
}

impl Head {
    pub(crate) fn read(json: &str) -> Option<Self> {
        let object = |Object { kind, metadata }| Self { kind, metadata, ..Self::default() };
        decode(json).or_else(|_| decode(json).map(object)).ok()
    }

    pub(super) fn is(&self, kind: &str) -> bool {
        self.kind.as_deref() == Some(kind)
    }

    pub(super) fn is_dry_run(&self) -> bool {
        let is_options = self.metadata.name.is_none()
            && self.kind.as_deref().is_none_or(|it| it == "DeleteOptions");
        match &self.delete_options {
            Some(options) => self.is("Eviction") && options.is_dry_run(),
            None => is_options && self.dry_run.as_ref().is_some_and(|stages| !stages.is_empty()),
        }
    }

    pub(super) fn deleted_uid(&self) -> Option<&str> {
        self.details.as_ref()?.uid.as_deref()
    }

    pub(super) fn into_items(self) -> Vec<ObjectMeta> {
        self.items.into_iter().flatten().map(Self::into_metadata).collect()
    }

    pub(crate) fn into_metadata(self) -> ObjectMeta {
        let metadata = self.metadata;
        ObjectMeta {
            namespace: metadata.namespace,
            name: metadata.name,
            uid: metadata.uid,
            resource_version: metadata.resource_version,
            labels: metadata.labels,
            finalizers: metadata.finalizers,
            deletion_timestamp: metadata.deletion_timestamp,
            deletion_grace_period_seconds: metadata.deletion_grace_period_seconds,
            ..ObjectMeta::default()
        }
    }
}

/// What has become of a write.
pub(crate) enum Answer<'a> {
    /// The server made no change.
    Refused,
    /// It may have made any change.
    Unsaid,
    /// It has changed the object, and does not say how.
    Changed,
    /// The object as the write left it. The JSON is `None` unless it is that of the whole object.
    Object(Box<ObjectMeta>, Option<&'a str>),
    /// The object has this version, as a subresource tells. Its labels are as they were.
    Version(Box<ObjectMeta>),
    /// The object is gone. Its uid is given if the server named it.
    Gone(Option<String>),
    /// These objects were deleted, or have begun to be.
    Deleted(Vec<ObjectMeta>),
}

impl<'a> Answer<'a> {
    pub(super) fn read(target: &super::Target, status: u16, body: &'a [u8]) -> Self {
        let is_collection = target.is_delete && target.name.is_none();
        match status {
            // The deletion of a collection can fail when some of its objects are gone.
            300.. if is_collection => return Self::Unsaid,
            404 if target.is_delete => return Self::Gone(None),
            _ if is_refusal(status) => return Self::Refused,
            300.. => return Self::Unsaid,
            _ => {}
        }
        let json = str::from_utf8(body).unwrap_or_default();
        match Head::read(json) {
            None => Self::Unsaid,
            Some(head) if head.is("Status") => match target.subresource {
                Some(_) => Self::Changed,
                None if target.is_delete && !is_collection => {
                    Self::Gone(head.deleted_uid().map(str::to_owned))
                }
                None => Self::Unsaid,
            },
            Some(head) if is_collection => Self::Deleted(head.into_items()),
            Some(head) if head.is("Scale") && target.subresource.is_some() => {
                Self::Version(Box::new(head.into_metadata()))
            }
            Some(head) => {
                let json = (!head.is("PartialObjectMetadata")).then_some(json);
                Self::Object(Box::new(head.into_metadata()), json)
            }
        }
    }
}

/// Returns `true` if the server definitely made no change. A 408 does not prove that, since it can
/// come from a proxy that stopped waiting.
pub(crate) fn is_refusal(status: u16) -> bool {
    (400..500).contains(&status) && status != 408
}
