//! The metadata that a packed object has at hand.
//!
//! An `ObjectMeta` with an owner and a few labels takes about 1,700 bytes. Here, objects that have the
//! same namespace, labels, owners and finalizers share one copy of them.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{OwnerReference, Time};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::source::{SharedMeta, Source};
use crate::kube::decode::json::{self, Cursor, Malformed};
use crate::kube::decode::slim::SlimFields;
use crate::kube::storable::View;

#[derive(Clone)]
pub(super) struct PackedMeta {
    /// The name, the uid and the version, one after another.
    text: Box<str>,
    uid_starts: u32,
    version_starts: u32,
    /// It is zero if the object has none.
    generation: i64,
    pub(super) common: SharedMeta,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Common {
    namespace: Option<Box<str>>,
    labels: Option<BTreeMap<String, String>>,
    annotations: Option<BTreeMap<String, String>>,
    owner_references: Option<Box<[OwnerReference]>>,
    finalizers: Option<Box<[String]>>,
    pub(super) deletion_timestamp: Option<Time>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Own {
    name: Option<String>,
    uid: Option<String>,
    resource_version: Option<String>,
    generation: Option<i64>,
}

impl PackedMeta {
    pub(super) fn read<F: SlimFields>(json: &str) -> Result<Self, String> {
        let [own, common] =
            split::<F>(json).map_err(|Malformed| "its `metadata` is not an object")?;
        let Own { name, uid, resource_version, generation } = decode(&own)?;
        let parts = [name, uid, resource_version].map(Option::unwrap_or_default);
        // An object is far smaller than 4 GiB.
        let [name, uid, _] = parts.each_ref().map(|part| part.len() as u32);
        Ok(Self {
            text: parts.concat().into(),
            uid_starts: name,
            version_starts: name + uid,
            generation: generation.unwrap_or_default(),
            common: Source::common_metadata(&common, || decode(&common))?,
        })
    }

    #[inline]
    pub(super) fn view(&self) -> View<'_> {
        let (uid, version, common) =
            (self.uid_starts as usize, self.version_starts as usize, &**self.common);
        let part =
            |start: usize, end: usize| self.text.get(start..end).filter(|part| !part.is_empty());
        View {
            namespace: common.namespace.as_deref(),
            name: part(0, uid),
            uid: part(uid, version),
            version: part(version, self.text.len()),
            generation: Some(self.generation).filter(|&generation| generation != 0),
            deletion: common.deletion_timestamp.as_ref().map(|time| time.0.as_second()),
            labels: common.labels.as_ref(),
            annotations: common.annotations.as_ref(),
            owners: common.owner_references.as_deref().unwrap_or_default(),
            finalizers: common.finalizers.as_deref().unwrap_or_default(),
        }
    }
}

/// Returns the JSON of the object's own metadata, and of that which it may have in common with others.
fn split<F: SlimFields>(json: &str) -> Result<[String; 2], Malformed> {
    let [mut own, mut common] = [256, 1024].map(String::with_capacity);
    let mut cursor = Cursor::new(json).member("metadata")?;
    cursor.enter("{")?;
    while let Some(name) = cursor.next_member()? {
        let value = cursor.skip_value()?;
        let members = match &*name {
            "name" | "uid" | "resourceVersion" | "generation" => &mut own,
            "namespace" | "ownerReferences" | "finalizers" | "deletionTimestamp" => &mut common,
            "labels" if F::LABELS => &mut common,
            "annotations" if F::ANNOTATIONS => &mut common,
            _ => continue,
        };
        members.extend([if members.is_empty() { "{\"" } else { ",\"" }, &name, "\":", value]);
    }
    Ok([own, common]
        .map(|members| if members.is_empty() { "{}".to_owned() } else { members + "}" }))
}

fn decode<T: DeserializeOwned>(json: &str) -> Result<T, String> {
    json::decode(json).map_err(|cause| format!("in its metadata, {cause}"))
}
