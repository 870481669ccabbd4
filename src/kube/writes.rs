//! Reports a write to a store that the client does not know of, and says what each answer makes a key wait for.

use std::sync::Arc;

use either::Either;
use kube::Resource;
use kube::core::{ObjectMeta, Status};

use super::ObjectKey;
use super::client::{HELD_FOR, fence, is_refusal};
use super::storable::{Storable, view};
use crate::controller::{Context, Deletion, PendingWrite};
use crate::status::Phase;
use crate::store::{Reader, StoreId};
use crate::token::Token;
use crate::util::hash::Key;
use crate::util::sync::OsMutex;

/// The [client of a cache](super::Cache::client) does all this by itself. These calls are for another client,
/// or for a store that you fill yourself. A write that both report counts once.
impl<K: Key, T> Context<K, T> {
    /// Awaits a create, replace or patch request, and keeps this key from running again until
    /// `store` shows the write. It calls [`begin_write`](Self::begin_write) and reports the result
    /// for you.
    ///
    /// A 4xx response other than 408 means that nothing was written, and so does an answer without
    /// a version, as from a dry run. After any other error, or if the handler is cancelled, the write
    /// may have happened, so the key waits until the store has caught up with the server. If you
    /// know the object's name, [`write_to`](Self::write_to) ends that wait sooner.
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
        self.send(store, None, request, report).await?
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
        self.send(store, Some(key), request, report).await?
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
        let (key, identity) = (ObjectKey::of(object), Token::from(view(object).uid));
        let report = |write: PendingWrite<ObjectKey, U>,
                      answer: &kube::Result<Either<R, Status>>| match (
            answer, &key,
        ) {
            (Ok(Either::Left(answer)), _) if lingers(answer.meta()) => {
                written(write, answer.meta())
            }
            (Err(error), _) if !is_not_found(error) => failed(write, error),
            // An eviction answers with a `Status` even if the Pod gets a grace period.
            (Ok(Either::Right(_)), Some(key)) => {
                write.made(key, None, Some(Deletion::begun(identity)))
            }
            (_, Some(key)) => write.made(key, None, Some(Deletion::of(identity))),
            (_, None) => drop(write),
        };
        match self.send(store, key.as_ref(), request, report).await? {
            Err(error) if !is_not_found(&error) => Err(error),
            _ => Ok(()),
        }
    }

    async fn send<U: Send + Sync + 'static, A>(
        &self,
        store: &Reader<ObjectKey, U>,
        key: Option<&ObjectKey>,
        request: impl Future<Output = A>,
        report: impl FnOnce(PendingWrite<ObjectKey, U>, &A),
    ) -> kube::Result<A> {
        fence(Some(&self.caller()))?;
        let write = Some(key.into_iter().fold(self.begin_write(store), PendingWrite::key));
        let mut write = UnlessHeld { write, held_for: Arc::default() };
        let answer = HELD_FOR.scope(Arc::clone(&write.held_for), request).await;
        if let Some(write) = write.take() {
            report(write, &answer);
        }
        Ok(answer)
    }
}

/// A write that is withdrawn if a client holds the key for the same store.
struct UnlessHeld<U: Send + Sync + 'static> {
    write: Option<PendingWrite<ObjectKey, U>>,
    held_for: Arc<OsMutex<Vec<StoreId>>>,
}

impl<U: Send + Sync> UnlessHeld<U> {
    fn take(&mut self) -> Option<PendingWrite<ObjectKey, U>> {
        let held = self.write.take_if(|write| self.held_for.lock().contains(&write.store().id()));
        held.into_iter().for_each(PendingWrite::refused);
        self.write.take()
    }
}

impl<U: Send + Sync> Drop for UnlessHeld<U> {
    fn drop(&mut self) {
        self.take();
    }
}

fn report<U: Send + Sync, R: Resource>(
    write: PendingWrite<ObjectKey, U>,
    answer: &kube::Result<R>,
) {
    match answer {
        Ok(object) => written(write, object.meta()),
        Err(error) => failed(write, error),
    }
}

fn failed<U: Send + Sync>(write: PendingWrite<ObjectKey, U>, error: &kube::Error) {
    match error {
        kube::Error::Api(status) if is_refusal(status.code) => write.refused(),
        kube::Error::BuildRequest(_) => write.refused(),
        _ => drop(write),
    }
}

/// Reports the answer to a create, a replacement or a patch. One with a version but no name does not say
/// what to wait for, so it counts as lost.
pub(super) fn written<U: Send + Sync>(write: PendingWrite<ObjectKey, U>, object: &ObjectMeta) {
    match (key_of(object), object.resource_version.as_deref()) {
        // A server that has no versions answers a real write in the same way as a dry run.
        (_, None | Some("")) if write.store().health().phase == Phase::Polling => drop(write),
        (_, None | Some("")) => write.refused(),
        (None, Some(_)) => drop(write),
        (Some(key), version) => {
            // The write that removes the last finalizer deletes the object, and its answer has the
            // version from before the write.
            let is_deleted = object.deletion_timestamp.is_some() && !has_finalizers(object);
            let deletion = is_deleted.then(|| Deletion {
                identity: Token::from(&object.uid),
                or_state: |meta| meta.finalizers.is_empty(),
            });
            write.made(&key, version, deletion);
        }
    }
}

/// Reports the object with which a server has answered a delete.
pub(super) fn deleted<U: Send + Sync>(write: PendingWrite<ObjectKey, U>, object: &ObjectMeta) {
    match key_of(object).filter(|_| !lingers(object)) {
        Some(key) => write.made(&key, None, Some(Deletion::of(Token::from(&object.uid)))),
        None => written(write, object),
    }
}

pub(super) fn key_of(object: &ObjectMeta) -> Option<ObjectKey> {
    ObjectKey::from_parts(object.namespace.as_deref(), object.name.as_deref())
}

/// Returns `true` if the answer to a delete shows an object that is still there. A Namespace keeps
/// its finalizer in its spec, and has no grace period.
fn lingers(object: &ObjectMeta) -> bool {
    let in_grace = object.deletion_grace_period_seconds.map(|seconds| seconds > 0);
    has_finalizers(object) || in_grace.unwrap_or(object.deletion_timestamp.is_some())
}

fn has_finalizers(object: &ObjectMeta) -> bool {
    object.finalizers.as_ref().is_some_and(|finalizers| !finalizers.is_empty())
}

fn is_not_found(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Api(status) if status.code == 404)
}
