//! Decides whether an object is an orphan, and deletes it if so. An object is kept if there is any
//! doubt.

use std::collections::HashMap;
use std::fmt;

use anyhow::Result;
use deltafifo::kube::{KubeSource, ObjectKey};
use deltafifo::{Lookup, Reader, Store};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::{DeleteParams, PartialObjectMeta, Preconditions};
use kube::discovery::ApiResource;
use kube::{Api, Client, Discovery, ResourceExt};
use tokio::task::JoinSet;

use super::connect::started;

/// The metadata of an object of any type, which is all that a collector needs.
pub type Object = PartialObjectMeta;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Orphan,
    Unowned,
    OwnerExists,
    UnknownType,
    Unresolvable,
    NotSynced,
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Orphan => "all its owners are gone",
            Self::Unowned => "it names no owner",
            Self::OwnerExists => "an owner exists",
            Self::UnknownType => "the cluster does not know an owner's type",
            Self::Unresolvable => "it is cluster-scoped but names a namespaced owner",
            Self::NotSynced => "an owner's type cannot be listed and watched",
        })
    }
}

pub struct Collector {
    client: Client,
    discovery: Discovery,
    stores: HashMap<ApiResource, Reader<ObjectKey, Object>>,
    drivers: JoinSet<()>,
}

impl Collector {
    pub fn new(client: Client, discovery: Discovery) -> Self {
        Self { client, discovery, stores: HashMap::new(), drivers: JoinSet::new() }
    }

    /// Returns the store of all objects of a type. The first call starts the store and waits a
    /// limited time for it to sync.
    pub async fn store(&mut self, resource: &ApiResource) -> Result<Reader<ObjectKey, Object>> {
        if !self.stores.contains_key(resource) {
            let store = Store::for_resource().build();
            self.stores.insert(resource.clone(), store.reader());
            let source = KubeSource::new(self.api(resource, None)).skip_managed_fields();
            self.drivers.spawn(source.attach(store)?);
        }
        let store = self.stores[resource].clone();
        if !store.has_synced() {
            started(&store).await?;
        }
        Ok(store)
    }

    pub async fn judge(&mut self, child: &Object) -> Result<Verdict> {
        let mut verdict = Verdict::Unowned;
        for owner in child.owner_references() {
            verdict = self.judge_by(child, owner).await?;
            if verdict != Verdict::Orphan {
                break;
            }
        }
        Ok(verdict)
    }

    /// Deletes the object only if it has not been replaced or changed since it was checked, for
    /// example by gaining an owner. Returns `true` if it was deleted.
    pub async fn delete(&self, resource: &ApiResource, child: &Object) -> Result<bool> {
        let judged = Preconditions { uid: child.uid(), resource_version: child.resource_version() };
        let params = DeleteParams::background().preconditions(judged);
        let api = self.api(resource, child.metadata.namespace.as_deref());
        match api.delete(&child.name_any(), &params).await {
            Ok(_) => Ok(true),
            Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => Ok(false),
            Err(error) => Err(plain(error)),
        }
    }

    async fn judge_by(&mut self, child: &Object, owner: &OwnerReference) -> Result<Verdict> {
        let group = owner.api_version.split_once('/').map_or("", |(group, _)| group);
        let mut kinds =
            self.discovery.get(group).into_iter().flat_map(|it| it.resources_by_stability());
        let Some((resource, capabilities)) = kinds.find(|(it, _)| it.kind == owner.kind) else {
            return Ok(Verdict::UnknownType);
        };
        let Some(key) = ObjectKey::of_owner(child, owner, &capabilities.scope) else {
            return Ok(Verdict::Unresolvable);
        };
        let Ok(owners) = self.store(&resource).await else { return Ok(Verdict::NotSynced) };

        let is_owner = |object: &Object| object.metadata.uid.as_ref() == Some(&owner.uid);
        match owners.lookup(&key) {
            Lookup::Unknown => return Ok(Verdict::NotSynced),
            Lookup::Found(object) if is_owner(&object) => return Ok(Verdict::OwnerExists),
            Lookup::Found(_) | Lookup::Absent => {}
        }
        // Any cache can lag, so confirm with the server that the owner is gone.
        let live = self.api(&resource, key.namespace()).get_opt(key.name()).await.map_err(plain)?;
        Ok(if live.as_ref().is_some_and(is_owner) { Verdict::OwnerExists } else { Verdict::Orphan })
    }

    fn api(&self, resource: &ApiResource, namespace: Option<&str>) -> Api<Object> {
        match namespace {
            Some(namespace) => Api::namespaced_with(self.client.clone(), namespace, resource),
            None => Api::all_with(self.client.clone(), resource),
        }
    }
}

/// kube's own message repeats the whole status in debug form.
fn plain(error: kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Api(status) => anyhow::Error::msg(status.message),
        other => other.into(),
    }
}
