//! The controller's helpers for Kubernetes objects: owners, writes, and the common filters.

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

/// A [filter](Controller::filter) that runs a key when `metadata.generation` changes. It hides
/// changes to the status and the metadata.
///
/// For a type that has no `metadata.generation`, such as a ConfigMap, it hides nothing.
pub fn generation<T: Resource>(object: &T) -> Token {
    let meta = object.meta();
    meta.generation.map_or_else(|| Token::from(&meta.resource_version), Token::from)
}

/// A [filter](Controller::filter) that runs a key when the object's labels change.
pub fn labels<T: Resource>(object: &T) -> BTreeMap<String, String> {
    object.meta().labels.clone().unwrap_or_default()
}

/// A [filter](Controller::filter) that runs a key when the object's annotations change.
pub fn annotations<T: Resource>(object: &T) -> BTreeMap<String, String> {
    object.meta().annotations.clone().unwrap_or_default()
}

/// Returns `true` for an update that no filter may hide: the start of a deletion, or a change of
/// finalizers. A handler that has just added its finalizer relies on that change for its next run.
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
    /// owner to another, both owners run.
    ///
    /// A child is an object whose controller reference has the owner's name and uid. If the owner
    /// is namespaced, the child must be in the same namespace. So the children of an earlier owner
    /// with the same name trigger nothing. The match uses no type information, so it also works for
    /// dynamic types.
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
    /// Returns the children in `store` of this run's object, as [`owns`](Controller::owns) defines
    /// them. This is a tracked read. During the clean-up of a deleted object, it returns that
    /// object's children.
    ///
    /// # Errors
    ///
    /// Returns [`Unknown`] if the source that would list the children has not synced or is
    /// disconnected.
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
    /// Awaits a create, replace or patch request, and keeps this key from running again until
    /// `store` shows the write. It calls [`begin_write`](Self::begin_write) and reports the result
    /// for you.
    ///
    /// A 4xx response other than 408 means that nothing was written. After any other error, or if
    /// the handler is cancelled, the write may have happened, so the key waits until the source has
    /// listed again.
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
    /// Returns the request's error.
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

    /// Like [`write`](Self::write), but for a request that deletes `object`. If a finalizer or a
    /// grace period delays the deletion, the key waits only until the store shows that the deletion
    /// has begun.
    ///
    /// # Errors
    ///
    /// Returns the request's error, except that a 404 counts as success because the object is
    /// already gone.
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

/// Reports a successful write. A response with no name or version does not say what to wait for, so
/// it counts as lost.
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

/// Returns `true` if the server definitely made no change. A 408 does not prove that, since it can
/// come from a proxy that stopped waiting.
fn is_refusal(error: &kube::Error) -> bool {
    match error {
        kube::Error::Api(status) => (400..500).contains(&status.code) && status.code != 408,
        kube::Error::BuildRequest(_) => true,
        _ => false,
    }
}
