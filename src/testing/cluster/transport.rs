//! Turns a function from requests to answers into a kube client.

use std::io;

use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt, TryStreamExt};
use http_body::Frame;
use http_body_util::StreamBody;
use kube::Client;
use kube::client::Body;

use super::server::Answer;
use super::status::Status;
use super::watch::Watch;

pub(crate) type Response = http::Response<StreamBody<BoxStream<'static, io::Result<Frame<Bytes>>>>>;

pub(crate) fn client<R>(
    serve: impl Fn(http::Request<Bytes>) -> R + Clone + Send + 'static,
) -> Client
where
    R: Future<Output = io::Result<Response>> + Send + 'static,
{
    let service = tower::service_fn(move |request: http::Request<Body>| {
        let serve = serve.clone();
        async move {
            let (head, body) = request.into_parts();
            let body = body.collect_bytes().await.map_err(io::Error::other)?;
            serve(http::Request::from_parts(head, body)).await
        }
    });
    Client::new(service, "default")
}

pub(crate) fn streamed(lines: impl Stream<Item = io::Result<String>> + Send + 'static) -> Response {
    Response::new(StreamBody::new(lines.map_ok(|line| Frame::data(Bytes::from(line))).boxed()))
}

/// `follow` gives the response for a watch.
pub(crate) fn response(
    answer: Result<Answer, Status>,
    follow: impl FnOnce(Box<Watch>) -> Response,
) -> Response {
    let (code, body) = match answer {
        Ok(Answer::Watch(watch)) => return follow(watch),
        Ok(Answer::Whole(code, body)) => (code, body),
        Err(status) => (status.code, status.to_json().to_string()),
    };
    let mut response = streamed(stream::iter([Ok(body)]));
    *response.status_mut() =
        http::StatusCode::from_u16(code).unwrap_or(http::StatusCode::INTERNAL_SERVER_ERROR);
    response
}

pub(crate) fn no_answer() -> io::Error {
    io::Error::other("the request got no answer")
}
