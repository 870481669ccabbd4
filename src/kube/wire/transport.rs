//! Sends a request exactly once, and reads the answer's bytes.

use std::convert::Infallible;
use std::error::Error;
use std::future::ready;
use std::io::{self, ErrorKind};
use std::pin::pin;

use bytes::Bytes;
use futures_util::future::{Either, select};
use futures_util::stream::{self, BoxStream, IntoAsyncRead, Stream, StreamExt, TryStreamExt};
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use kube::Client;
use kube::client::Body;
use tokio::task::yield_now;

use super::connection::Connection;

/// How much of a body is gathered before it is decoded.
const BURST_BYTES: usize = 128 << 10;

/// The bytes of a response's body.
pub(crate) type BodyReader = IntoAsyncRead<BoxStream<'static, io::Result<Bytes>>>;

impl Connection {
    /// Returns the server's first answer, whatever its status.
    ///
    /// By default kube's client repeats a request that is answered 429, 503 or 504, up to 15 times and at first
    /// within milliseconds. That would hide an overload and add to it, and could make a write twice. The client
    /// only repeats a request whose body it can clone, so this one gets a body that it cannot.
    pub(crate) async fn send_once(&self, request: Request<Bytes>) -> kube::Result<Response<Body>> {
        let (head, body) = request.into_parts();
        let body = if self.may_repeat { unclonable(body).await? } else { Body::from(body) };
        self.send(Request::from_parts(head, body)).await
    }
}

/// kube makes bodies that cannot be cloned only for responses, so this takes one from a client that answers
/// itself in memory.
async fn unclonable(body: Bytes) -> kube::Result<Body> {
    let answer = move |_| ready(Ok::<_, Infallible>(Response::new(Full::new(body.clone()))));
    let client = Client::new(tower::service_fn(answer), "");
    Ok(client.send(Request::new(Body::empty())).await?.into_body())
}

pub(super) fn reader(body: Body) -> BodyReader {
    let chunks = body.into_data_stream().map_err(io::Error::other).fuse();
    let bursts = stream::unfold(chunks, |mut chunks| async {
        Some((stream::iter(burst(&mut chunks).await?), chunks))
    });
    bursts.flatten().boxed().into_async_read()
}

/// Waits for a chunk, and returns it with those that have arrived behind it.
///
/// A server sends each event as a chunk, and the connection's task passes on only one for each turn that it gets.
/// Without this, each event would be a write of its own, and would wake another thread.
async fn burst(
    chunks: &mut (impl Stream<Item = io::Result<Bytes>> + Unpin),
) -> Option<Vec<io::Result<Bytes>>> {
    let (mut burst, mut size) = (vec![chunks.next().await?], 0);
    while let Some(Ok(last)) = burst.last() {
        size += last.len().max(1);
        if size >= BURST_BYTES {
            break;
        }
        // Unlike a task that wakes itself, tokio's yield wakes no other thread.
        match select(chunks.next(), pin!(yield_now())).await {
            Either::Left((Some(next), _)) => burst.push(next),
            _ => break,
        }
    }
    Some(burst)
}

/// Whether the connection was merely cut, as proxies do to idle ones. client-go too takes that for
/// the end of a watch, and not for a failure.
pub(crate) fn is_hang_up(error: &(dyn Error + 'static)) -> bool {
    /// `source` may go round in a circle.
    const DEPTH: usize = 16;

    let causes = std::iter::successors(Some(error), |&cause| cause.source()).take(DEPTH);
    causes.filter_map(|cause| cause.downcast_ref::<io::Error>()).any(|error| {
        matches!(
            error.kind(),
            ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::TimedOut
        )
    })
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;

    use futures_channel::mpsc::{Receiver, channel};

    use super::*;

    /// Passes on one chunk for each turn of its task, as a connection does, and then stays open.
    fn connection(chunks: Vec<io::Result<Bytes>>) -> Receiver<io::Result<Bytes>> {
        let (mut sender, receiver) = channel(0);
        tokio::spawn(async move {
            for chunk in chunks {
                poll_fn(|cx| sender.poll_ready(cx)).await.unwrap();
                sender.start_send(chunk).unwrap();
            }
            std::future::pending::<()>().await;
        });
        receiver
    }

    fn chunks(count: usize, size: usize) -> impl Iterator<Item = io::Result<Bytes>> {
        (0..count).map(move |_| Ok(vec![0; size].into()))
    }

    #[tokio::test]
    async fn a_burst_has_what_has_arrived_up_to_its_limit_and_waits_for_no_more() {
        let mut body = connection(chunks(11, BURST_BYTES / 8).collect());
        assert_eq!(burst(&mut body).await.unwrap().len(), 8);
        assert_eq!(burst(&mut body).await.unwrap().len(), 3);
    }

    #[tokio::test]
    async fn an_error_ends_a_burst_and_comes_after_the_chunks_before_it() {
        let cut = Err(ErrorKind::ConnectionReset.into());
        let mut body = connection(chunks(2, 1).chain([cut]).chain(chunks(1, 1)).collect());
        let burst = burst(&mut body).await.unwrap();
        assert_eq!(Vec::from_iter(burst.iter().map(Result::is_ok)), [true, true, false]);
    }
}
