//! The controller's helpers for Kubernetes objects: owners, writes, and the common filters.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::fmt::Debug;
use std::hash::Hash;
use std::sync::Arc;

use either::Either;
use kube::Resource;
use kube::core::Status;

use super::ObjectKey;
use super::storable::{
    KnownMetadata, Storable, metadata, require_annotations, require_labels, view,
};
use crate::controller::{Context, Controller, Deletion, PendingWrite, Unknown};
use crate::status::Phase;
use crate::store::{Index, Metadata, Reader, Scope};
use crate::token::Token;
use crate::util::hash::Key;

/// A [filter](Controller::filter) that runs a key when `metadata.generation` changes. It hides
/// changes to the status and the metadata.
///
/// For a type that has no `metadata.generation`, such as a ConfigMap, it hides nothing.
pub fn generation<T: Storable>(object: &T) -> Token {
    let view = view(object);
    view.generation.map_or_else(|| Token::from(view.version), Token::from)
}

/// A [filter](Controller::filter) that runs a key when the object's labels change. It does not build for
/// a slim or packed object whose [`SlimFields`](super::SlimFields) leave the labels out:
///
/// ```compile_fail,E0080
/// use deltafifo::kube::{Slim, SlimFields, labels};
///
/// #[derive(serde::Deserialize)]
/// struct Bare {}
///
/// impl SlimFields for Bare {
///     type Resource = k8s_openapi::api::core::v1::Pod;
///     const LABELS: bool = false;
///     const ANNOTATIONS: bool = true;
/// }
///
/// labels(&Slim::new(Default::default(), Bare {}));
/// ```
pub fn labels<T: KnownMetadata>(object: &T) -> BTreeMap<String, String> {
    const { require_labels::<T>() };
    view(object).labels.cloned().unwrap_or_default()
}

/// A [filter](Controller::filter) that runs a key when the object's annotations change. Like [`labels`],
/// it does not build for a form that leaves them out.
pub fn annotations<T: KnownMetadata>(object: &T) -> BTreeMap<String, String> {
    const { require_annotations::<T>() };
    view(object).annotations.cloned().unwrap_or_default()
}

/// The uid in a child's controller reference.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct ControlledBy(String);

impl<T: Storable + Send + Sync + 'static> Controller<ObjectKey, T> {
    /// Runs an object's key when one of its children in `store` changes. If a child moves from one
    /// owner to another, both owners run.
    ///
    /// A child is an object whose controller reference has the owner's name and uid. If the owner
    /// is namespaced, the child must be in the same namespace. So the children of an earlier owner
    /// with the same name trigger nothing. The match uses no type information, so it also works for
    /// dynamic types.
    pub fn owns<U: Storable + Send + Sync + 'static>(self, store: &Reader<ObjectKey, U>) -> Self {
        let owners = self.primary().clone();
        self.watches(store, move |key, child| {
            let owner = view(child).controller()?;
            let is_owner = |key: &ObjectKey| {
                owners.get(key).is_some_and(|stored| view(&*stored).uid == Some(&owner.uid))
            };
            // An owner that the store does not have yet runs anyway when it arrives.
            let namespaces = key.namespace().into_iter().chain([""]);
            namespaces.map(|namespace| ObjectKey::namespaced(namespace, &owner.name)).find(is_owner)
        })
    }
}

impl<T: Storable> Context<ObjectKey, T> {
    /// Returns the children in `store` of this run's object, as [`owns`](Controller::owns) defines
    /// them. This is a tracked read. During the clean-up of a deleted object, it returns that
    /// object's children.
    ///
    /// # Errors
    ///
    /// Returns [`Unknown`] if the source that would list the children has not synced, is
    /// disconnected or is no longer watched, or if the store has refused an object that may be one of
    /// them.
    pub fn owned<U: Storable + Send + Sync + 'static>(
        &self,
        store: &Reader<ObjectKey, U>,
    ) -> Result<Vec<Arc<U>>, Unknown> {
        let Some(uid) = self.last_known().and_then(|owner| view(&**owner).uid.map(str::to_owned))
        else {
            return Ok(Vec::new());
        };
        let by_owner =
            |child: &U| view(child).controller().map(|owner| ControlledBy(owner.uid.clone()));
        let index = self.own_index(store, || store.add_index(by_owner));
        let namespace = self.key().namespace();
        let scope = Scope {
            near: namespace.map(|_| self.key()),
            owner: Some(Token::from(&uid)),
            includes: &|key: &ObjectKey| namespace.is_none() || key.namespace() == namespace,
            ..Scope::everything()
        };
        self.indexed_within(&index, &ControlledBy(uid), scope)
    }
}

impl<K: Key, T> Context<K, T> {
    /// Like [`indexed`](Self::indexed), but returns only the objects in `namespace`. So a refused
    /// object or a failing watch in another namespace does not hold this key up.
    ///
    /// # Errors
    ///
    /// Returns [`Unknown`] if the source of that namespace has not synced, is disconnected or is not
    /// watched, or if the store has refused an object in it.
    pub fn indexed_in<U, V, Q>(
        &self,
        index: &Index<ObjectKey, U, V>,
        namespace: &str,
        value: &Q,
    ) -> Result<Vec<Arc<U>>, Unknown>
    where
        U: Send + Sync + 'static,
        V: Key + Borrow<Q>,
        Q: Hash + Eq + Debug + ?Sized,
    {
        let near = ObjectKey::namespaced(namespace, "");
        let includes = &|key: &ObjectKey| key.namespace() == near.namespace();
        self.indexed_within(
            index,
            value,
            Scope { near: Some(&near), includes, ..Scope::everything() },
        )
    }

    /// Awaits a create, replace or patch request, and keeps this key from running again until
    /// `store` shows the write. It calls [`begin_write`](Self::begin_write) and reports the result
    /// for you.
    ///
    /// A 4xx response other than 408 means that nothing was written, and so does an answer without
    /// a version, as from a dry run. After any other error, or if the handler is cancelled, the write
    /// may have happened, so the key waits until the store has caught up with the server. If you
    /// know the object's name, [`write_to`](Self::write_to) ends that wait sooner.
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
    /// Returns the request's error. Under a manager, it fails without sending the request if this
    /// replica has lost the key's shard, and so do `write_to` and `delete`.
    pub async fn write<U: Send + Sync + 'static, R: Resource>(
        &self,
        store: &Reader<ObjectKey, U>,
        request: impl Future<Output = kube::Result<R>>,
    ) -> kube::Result<R> {
        self.check_shard()?;
        report(self.begin_write(store), request.await)
    }

    /// Like [`write`](Self::write), but for a request that can change only the object under `key`.
    /// If the answer is lost, one read of that object tells what the key has to wait for.
    ///
    /// # Errors
    ///
    /// Returns the request's error.
    pub async fn write_to<U: Send + Sync + 'static, R: Resource>(
        &self,
        store: &Reader<ObjectKey, U>,
        key: &ObjectKey,
        request: impl Future<Output = kube::Result<R>>,
    ) -> kube::Result<R> {
        self.check_shard()?;
        report(self.begin_write(store).key(key), request.await)
    }

    /// Like [`write_to`](Self::write_to), but for a request that deletes `object`. If a finalizer or
    /// a grace period delays the deletion, the key waits only until the store shows that the deletion
    /// has begun.
    ///
    /// # Errors
    ///
    /// Returns the request's error, except that a 404 counts as success because the object is
    /// already gone.
    pub async fn delete<U: Storable + Send + Sync + 'static, R: Resource>(
        &self,
        store: &Reader<ObjectKey, U>,
        object: &U,
        request: impl Future<Output = kube::Result<Either<R, Status>>>,
    ) -> kube::Result<()> {
        self.check_shard()?;
        let (key, mut write) = (ObjectKey::of(object), self.begin_write(store));
        if let Some(key) = &key {
            write = write.key(key);
        }
        let gone = Deletion::of(Token::from(view(object).uid));
        let deletion = match request.await {
            Ok(Either::Left(answer)) if lingers(&answer) => {
                return report(write, Ok(answer)).map(drop);
            }
            // An eviction answers with a `Status` even if the Pod gets a grace period.
            Ok(Either::Right(_)) => Deletion { or_state: |meta| meta.deletion.is_some(), ..gone },
            Ok(Either::Left(_)) => gone,
            Err(kube::Error::Api(status)) if status.code == 404 => gone,
            Err(error) => return report::<_, _, R>(write, Err(error)).map(drop),
        };
        if let Some(key) = &key {
            write.made(key, None, Some(deletion));
        }
        Ok(())
    }

    fn check_shard(&self) -> kube::Result<()> {
        const LOST: &str =
            "the request was not sent, because this replica has lost the key's shard";
        if self.has_lost_shard() { Err(kube::Error::Service(LOST.into())) } else { Ok(()) }
    }
}

/// Reports the answer to a write, and returns it. An answer with a version but no name does not say
/// what to wait for, so it counts as lost.
fn report<K: Key, U: Send + Sync, R: Resource>(
    write: PendingWrite<K, ObjectKey, U>,
    answer: kube::Result<R>,
) -> kube::Result<R> {
    let object = match &answer {
        Ok(object) => object,
        Err(error) => {
            if is_refusal(error) {
                write.refused();
            }
            return answer;
        }
    };
    match (ObjectKey::of(object), object.meta().resource_version.as_deref()) {
        // A server that has no versions answers a real write in the same way as a dry run.
        (_, None | Some("")) if write.store().health().phase == Phase::Polling => drop(write),
        (_, None | Some("")) => write.refused(),
        (None, Some(_)) => drop(write),
        (Some(key), version) => {
            // The write that removes the last finalizer deletes the object, and its answer has the
            // version from before the write.
            let Metadata { deletion, finalizers, .. } = metadata(object);
            let deletion = (deletion.is_some() && finalizers.is_empty()).then(|| Deletion {
                identity: Token::from(&object.meta().uid),
                or_state: |meta| meta.finalizers.is_empty(),
            });
            write.made(&key, version, deletion);
        }
    }
    answer
}

/// Returns `true` if the answer to a delete shows an object that is still there. A Namespace keeps
/// its finalizer in its spec, and has no grace period.
fn lingers(object: &impl Resource) -> bool {
    let Metadata { deletion, finalizers, .. } = metadata(object);
    match object.meta().deletion_grace_period_seconds {
        _ if !finalizers.is_empty() => true,
        Some(seconds) => seconds > 0,
        None => deletion.is_some(),
    }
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
