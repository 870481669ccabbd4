//! Reads single objects from the server for the store, whatever the source's selectors say.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::{Either, select};

use super::ObjectKey;
use super::calls::Collection;
use crate::store::live_read::{ReadError, Reply};
use crate::time::clock::Clock;
use crate::wait::sleep;

/// How many reads may be in progress at once. One relist can remove thousands of objects.
const CONCURRENT: usize = 4;
const TIMEOUT: Duration = Duration::from_secs(60);

/// Returns a function that starts a read, and the future that makes those reads. They run on the
/// source's task, so a controller on plain threads can ask for them too.
pub(super) fn serve(
    collection: Arc<Collection>,
    clock: Clock,
) -> (impl Fn(ObjectKey, Reply) + Send + Sync, impl Future<Output = ()>) {
    let (sender, requests) = futures_channel::mpsc::unbounded::<(ObjectKey, Reply)>();
    // A request that cannot be sent is dropped, and its reply then reports the failure.
    let start = move |key, reply| drop(sender.unbounded_send((key, reply)));
    let answer = async move {
        let answer = async |(key, mut reply): (ObjectKey, Reply)| {
            let (read, timeout) = (pin!(collection.read_live(&key)), pin!(sleep(&clock, TIMEOUT)));
            reply.send(match select(read, timeout).await {
                Either::Left((live, _)) => live,
                Either::Right(_) => Err(ReadError::Failed("the read timed out".to_owned())),
            });
        };
        requests.for_each_concurrent(CONCURRENT, answer).await;
        std::future::pending().await
    };
    (start, answer)
}
