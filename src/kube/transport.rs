//! Sends a request exactly once, and reads the answer's bytes.

use std::convert::Infallible;
use std::error::Error;
use std::io::{self, ErrorKind};

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Empty};
use kube::Client;
use kube::client::Body;

/// Enough for any `Status`. A gateway's error page is cut off here.
pub(super) const MAX_ERROR_BODY: usize = 64 * 1024;

/// Returns the server's first answer, whatever its status.
///
/// By default kube's client repeats a request that is answered 429, 503 or 504, up to 15 times and
/// at first within milliseconds. That would hide the overload from us and add to it. The client
/// only repeats a request whose body it can clone, so ours has one that it cannot.
pub(super) async fn send_once(
    client: &Client,
    request: Request<Vec<u8>>,
) -> kube::Result<Response<Body>> {
    let body = unclonable_body().await?;
    client.send(request.map(|_| body)).await
}

/// An empty body, which puts nothing on the wire. kube makes bodies that cannot be cloned only for
/// responses, so this takes one from a client that answers itself in memory.
async fn unclonable_body() -> kube::Result<Body> {
    let answer = |_| std::future::ready(Ok::<_, Infallible>(Response::new(Empty::<Bytes>::new())));
    let client = Client::new(tower::service_fn(answer), "");
    Ok(client.send(Request::new(Body::empty())).await?.into_body())
}

/// Reads until the body ends, or at least `limit` bytes have come.
pub(super) async fn read(mut body: Body, limit: usize) -> kube::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    while bytes.len() < limit
        && let Some(frame) = body.frame().await
    {
        bytes.extend_from_slice(frame?.data_ref().map_or(&[], |data| data));
    }
    Ok(bytes)
}

/// Whether the connection was merely cut, as proxies do to idle ones. client-go too takes that for
/// the end of a watch, and not for a failure.
pub(super) fn is_hang_up(error: &(dyn Error + 'static)) -> bool {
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
