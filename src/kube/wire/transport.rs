//! Sends a request exactly once, and reads the answer's bytes.

use std::convert::Infallible;
use std::error::Error;
use std::io::{self, ErrorKind};
use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream::{BoxStream, IntoAsyncRead, StreamExt, TryStreamExt};
use http::{Request, Response};
use http_body_util::{BodyExt, Empty};
use kube::Client;
use kube::client::Body;

/// The bytes of a response's body.
pub(crate) type BodyReader = IntoAsyncRead<BoxStream<'static, io::Result<Bytes>>>;

/// Returns the server's first answer, whatever its status. `verb` names the request in kube's
/// traces.
///
/// By default kube's client repeats a request that is answered 429, 503 or 504, up to 15 times and
/// at first within milliseconds. That would hide the overload from us and add to it. The client
/// only repeats a request whose body it can clone, so ours has one that it cannot.
pub(super) async fn send_once(
    client: &Client,
    host: &Arc<str>,
    verb: &'static str,
    mut request: Request<Vec<u8>>,
) -> kube::Result<Response<Body>> {
    request.extensions_mut().insert(verb);
    let body = unclonable_body().await?;
    super::meter::send(client, host, request.map(|_| body)).await
}

/// An empty body, which puts nothing on the wire. kube makes bodies that cannot be cloned only for
/// responses, so this takes one from a client that answers itself in memory.
async fn unclonable_body() -> kube::Result<Body> {
    let answer = |_| std::future::ready(Ok::<_, Infallible>(Response::new(Empty::<Bytes>::new())));
    let client = Client::new(tower::service_fn(answer), "");
    Ok(client.send(Request::new(Body::empty())).await?.into_body())
}

pub(super) fn reader(body: Body) -> BodyReader {
    body.into_data_stream().map_err(io::Error::other).boxed().into_async_read()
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
