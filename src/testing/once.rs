//! Calls a handler once, with a real context.

use std::cell::Cell;
use std::pin::pin;
use std::time::Duration;

use futures_util::future::select;

use crate::controller::{Action, Context, Controller, Error};
use crate::store::Reader;
use crate::time::clock::Clock;
use crate::util::hash::Key;
use crate::wait::sleep;

/// How long the store may take to tell whether the key has an object.
const PATIENCE: Duration = Duration::from_secs(10);

/// Calls `handler` once for `key`, as a controller of `store` would, and returns its result. Use it
/// for a unit test of a handler. A store that the handler reads must have synced.
///
/// ```
/// use deltafifo::Store;
/// use deltafifo::controller::{Action, Context, Failure};
/// use deltafifo::testing::run_once;
///
/// async fn reconcile(cx: Context<u32, u32>) -> Result<Action, Failure> {
///     cx.object().map(|_| Action::Done).ok_or(Failure::permanent("it is gone"))
/// }
///
/// # futures_executor::block_on(async {
/// let store = Store::keyed_by(|n: &u32| *n).build();
/// let _ = store.replace([1]).unwrap();
/// assert_eq!(run_once(&store, 1, reconcile).await.unwrap(), Ok(Action::Done));
/// assert!(run_once(&store, 2, reconcile).await.unwrap().unwrap_err().is_permanent());
/// # });
/// ```
///
/// # Errors
///
/// Returns an error if the store is closed, or cannot tell the state of the key's object within ten
/// seconds.
pub async fn run_once<K: Key, T: Send + Sync + 'static, R>(
    store: &Reader<K, T>,
    key: K,
    handler: impl AsyncFnOnce(Context<K, T>) -> R,
) -> Result<R, Error> {
    let controller = Controller::new(store).known_keys([key.clone()]).report_left_selection();
    let (handle, context) = (controller.handle(), Cell::new(None));
    // The run stays open, and the handler is called outside it, so that its panics reach the test.
    let mut running = pin!(controller.run_async(async |running: K, cx: Context<K, T>| {
        if running == key {
            context.set(Some(cx));
            std::future::pending().await
        }
        Ok(Action::Done)
    }));
    let begun = std::future::poll_fn(|task| match (running.as_mut().poll(task), context.take()) {
        (_, Some(cx)) => std::task::Poll::Ready(Ok(cx)),
        (ended, None) => ended.map(|result| result.and(Err(Error::NotRunning))),
    });
    let cx = match select(pin!(begun), pin!(sleep(&Clock::Real, PATIENCE))).await {
        futures_util::future::Either::Left((cx, _)) => cx?,
        futures_util::future::Either::Right(_) => {
            return handle.ready().and(Err(Error::NotRunning));
        }
    };
    Ok(handler(cx).await)
}
