//! The steps around a handler by which a source holds a deletion up until its clean-up is done.

use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::context::Context;
use super::outcome::{Action, Failure};
use crate::util::hash::Key;

pub(crate) trait Finalizer<K: Key, T>: Send + Sync {
    /// Returns the context for the handler, or `None` if this run has nothing for it.
    fn before(&self, cx: Context<K, T>) -> BoxFuture<'_, Result<Option<Context<K, T>>, Failure>>;

    /// Follows a call of the handler that has left nothing to do. `cx` is the one that `before` got.
    fn after(&self, cx: Context<K, T>) -> BoxFuture<'_, Result<(), Failure>>;
}

/// Calls the handler, within the steps of the controller's finalizer if it has one.
#[inline]
pub(super) async fn call<K: Key, T, F: Future<Output = Result<Action, Failure>>>(
    cx: Context<K, T>,
    handler: impl FnOnce(K, Context<K, T>) -> F,
) -> Result<Action, Failure> {
    let Some(finalizer) = cx.runner.finalizer.as_ref().map(Arc::clone) else {
        return handler(cx.key().clone(), cx).await;
    };
    let Some(given) = finalizer.before(cx.clone()).await? else { return Ok(Action::Done) };
    let action = handler(given.key().clone(), given).await?;
    if action != Action::NotReady {
        finalizer.after(cx).await?;
    }
    Ok(action)
}
