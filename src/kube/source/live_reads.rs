//! Reads single objects from the server for the store, whatever the source's selectors say.

use std::pin::pin;
use std::time::Duration;

use futures_util::future::{Either, select};
use futures_util::{Stream, StreamExt};

use crate::kube::ObjectKey;
use crate::kube::wire::collection::Collection;
use crate::store::live_read::{ReadError, Reply};
use crate::time::clock::Clock;
use crate::wait::sleep;

/// How many reads may be in progress at once. One relist can remove thousands of objects.
const CONCURRENT: usize = 4;
const TIMEOUT: Duration = Duration::from_secs(60);

/// Never returns. It runs on the source's task, so a controller on plain threads can ask for reads
/// too.
pub(super) async fn serve(
    collection: &Collection,
    clock: &Clock,
    requests: impl Stream<Item = (ObjectKey, Reply)>,
) {
    let answer = |(key, mut reply): (ObjectKey, Reply)| async move {
        let (read, timeout) = (pin!(collection.read_live(&key)), pin!(sleep(clock, TIMEOUT)));
        reply.send(match select(read, timeout).await {
            Either::Left((live, _)) => live,
            Either::Right(_) => Err(ReadError::Failed("the read timed out".to_owned())),
        });
    };
    requests.for_each_concurrent(CONCURRENT, answer).await;
    std::future::pending().await
}
