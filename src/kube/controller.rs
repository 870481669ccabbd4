//! What a controller can do with Kubernetes objects: owners, writes, and the usual filters.

use std::collections::BTreeMap;
use std::sync::Arc;

use either::Either;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::Resource;
use kube::core::Status;

use super::ObjectKey;
use crate::controller::{Context, Controller, PendingWrite, Unknown};
use crate::store::Reader;
use crate::token::Token;
use crate::util::hash::Key;

/// A [filter](Controller::filter) that hides changes to the status and the metadata.
///
/// For a type that has no `metadata.generation`, such as a ConfigMap, it hides nothing.
pub fn generation<T: Resource>(object: &T) -> Token {
    let meta = object.meta();
    meta.generation.map_or_else(|| Token::from(&meta.resource_version), Token::from)
}

/// A [filter](Controller::filter) that lets changes to the labels through.
pub fn labels<T: Resource>(object: &T) -> BTreeMap<String, String> {
    object.meta().labels.clone().unwrap_or_default()
}

/// A [filter](Controller::filter) that lets changes to the annotations through.
pub fn annotations<T: Resource>(object: &T) -> BTreeMap<String, String> {
    object.meta().annotations.clone().unwrap_or_default()
}

/// What no filter may hide. A handler that has added its finalizer waits for that very change.
pub(super) fn is_lifecycle_change<T: Resource>(old: &T, new: &T) -> bool {
    let (old, new) = (old.meta(), new.meta());
    old.deletion_timestamp != new.deletion_timestamp || old.finalizers != new.finalizers
}

fn controller_of(child: &impl Resource) -> Option<&OwnerReference> {
    child.meta().owner_references.iter().flatten().find(|owner| owner.controller == Some(true))
}

/// The uid in a child's controller reference.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct ControlledBy(String);

impl<T: Resource + Send + Sync + 'static> Controller<ObjectKey, T> {
    /// Runs an object's key when one of its children in `store` changes. If a child moves from one
    /// owner to another, both run.
    ///
    /// A child is an object whose controller reference has the owner's name and uid, and which is in
    /// the owner's namespace if that has one. So the children of an earlier owner of the same name
    /// trigger nothing. It needs no type information, and so works for dynamic types too.
    pub fn owns<U: Resource + Send + Sync + 'static>(self, store: &Reader<ObjectKey, U>) -> Self {
        let owners = self.primary().clone();
        self.watches(store, move |key, child| {
            let owner = controller_of(child)?;
            let is_owner = |key: &ObjectKey| {
                owners.get(key).is_some_and(|it| it.meta().uid.as_ref() == Some(&owner.uid))
            };
            // An owner that the store does not have yet runs anyway when it arrives.
            let namespaces = key.namespace().into_iter().chain([""]);
            namespaces.map(|namespace| ObjectKey::namespaced(namespace, &owner.name)).find(is_owner)
        })
    }
}

impl<T: Resource> Context<ObjectKey, T> {
    /// The children of this run's object in `store`, as [`owns`](Controller::owns) defines them. It
    /// is a tracked read. In the clean-up of a deleted object, they are that object's children.
    ///
    /// # Errors
    ///
    /// If the source that would list them has not synced or is cut off.
    pub fn owned<U: Resource + Send + Sync + 'static>(
        &self,
        store: &Reader<ObjectKey, U>,
    ) -> Result<Vec<Arc<U>>, Unknown> {
        let Some(uid) = self.last_known().and_then(|owner| owner.meta().uid.clone()) else {
            return Ok(Vec::new());
        };
        let by_owner = |child: &U| controller_of(child).map(|it| ControlledBy(it.uid.clone()));
        let index = self.own_index(store, || store.add_index(by_owner));
        let namespace = self.key().namespace();
        let mut children =
            self.indexed_near(&index, &ControlledBy(uid), namespace.map(|_| self.key()))?;
        children
            .retain(|child| namespace.is_none() || child.meta().namespace.as_deref() == namespace);
        Ok(children)
    }
}

impl<K: Key, T> Context<K, T> {
    /// Awaits a create, replace or patch, and keeps this key from running again until `store` shows
    /// it. It is [`begin_write`](Self::begin_write) for kube's `Api`.
    ///
    /// A 4xx answer means that nothing was written. After any other error, or if the handler is
    /// cancelled, the write may have happened, and the key waits for a fresh list.
    ///
    /// ```no_run
    /// use deltafifo::Reader;
    /// use deltafifo::controller::{Action, Context, Failure};
    /// use deltafifo::kube::ObjectKey;
    /// use k8s_openapi::api::{apps::v1::ReplicaSet, core::v1::Pod};
    /// use kube::api::{Api, PostParams};
    ///
    /// async fn ensure_pod(
    ///     cx: &Context<ObjectKey, ReplicaSet>,
    ///     pods: &Reader<ObjectKey, Pod>,
    ///     api: &Api<Pod>,
    ///     pod: &Pod,
    /// ) -> Result<Action, Failure> {
    ///     if cx.owned(pods)?.is_empty() {
    ///         cx.write(pods, api.create(&PostParams::default(), pod)).await?;
    ///     }
    ///     Ok(Action::Done)
    /// }
    /// ```
    ///
    /// # Errors
    ///
    /// The request's own.
    pub async fn write<U: Send + Sync + 'static, R: Resource>(
        &self,
        store: &Reader<ObjectKey, U>,
        request: impl Future<Output = kube::Result<R>>,
    ) -> kube::Result<R> {
        let write = self.begin_write(store);
        let answer = request.await;
        match &answer {
            Ok(object) => committed(write, object),
            Err(error) if is_refusal(error) => write.refused(),
            Err(_) => drop(write),
        }
        answer
    }

    /// [`write`](Self::write) for the deletion of `object`. If a finalizer or a grace period keeps
    /// the object, the key waits only until the store shows that its deletion has begun.
    ///
    /// # Errors
    ///
    /// The request's own, except that an object which is gone already is no error.
    pub async fn delete<U: Resource + Send + Sync + 'static, R: Resource>(
        &self,
        store: &Reader<ObjectKey, U>,
        object: &U,
        request: impl Future<Output = kube::Result<Either<R, Status>>>,
    ) -> kube::Result<()> {
        let write = self.begin_write(store);
        match request.await {
            Ok(Either::Left(answer)) if lingers(&answer) => committed(write, &answer),
            Ok(_) => deleted(write, object),
            Err(kube::Error::Api(status)) if status.code == 404 => deleted(write, object),
            Err(error) => {
                if is_refusal(&error) {
                    write.refused();
                }
                return Err(error);
            }
        }
        Ok(())
    }
}

/// An answer with no name or version does not say what to wait for, so it counts as lost.
fn committed<K: Key, U: Send + Sync>(write: PendingWrite<K, ObjectKey, U>, answer: &impl Resource) {
    if let Some((key, version)) = ObjectKey::of(answer).zip(answer.meta().resource_version.as_ref())
    {
        write.committed(&key, version);
    }
}

fn deleted<K: Key, U: Send + Sync>(write: PendingWrite<K, ObjectKey, U>, object: &impl Resource) {
    if let Some(key) = ObjectKey::of(object) {
        write.deleted(&key, &object.meta().uid);
    }
}

fn lingers(object: &impl Resource) -> bool {
    let meta = object.meta();
    let has_finalizers = meta.finalizers.as_ref().is_some_and(|finalizers| !finalizers.is_empty());
    has_finalizers || meta.deletion_grace_period_seconds.is_some_and(|seconds| seconds > 0)
}

/// Whether the server has definitely made no change. A 408 can come from a proxy that gave up.
fn is_refusal(error: &kube::Error) -> bool {
    match error {
        kube::Error::Api(status) => (400..500).contains(&status.code) && status.code != 408,
        kube::Error::BuildRequest(_) => true,
        _ => false,
    }
}
