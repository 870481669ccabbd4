//! What a refusal from the server, or from a gateway before it, means for the source.

use std::time::Duration;

use futures_util::AsyncReadExt;
use http::header::RETRY_AFTER;
use http::response::Parts;
use http::{HeaderMap, Response, StatusCode};
use k8s_openapi::jiff::Timestamp;
use k8s_openapi::jiff::fmt::rfc2822::DateTimeParser;
use kube::client::Body;
use kube::core::Status;

use super::transport::reader;
use crate::informer::SourceError;
use crate::store::Denial;

/// Enough for any `Status`. A gateway's error page is cut off here.
const MAX_BODY: u64 = 64 * 1024;

/// How many characters of a message go into health and logs.
const MAX_MESSAGE: usize = 1_000;

/// Reads an answer that is no success. Its HTTP status counts, since a gateway's body may be text,
/// or JSON that only looks like a `Status`. `path` is that of the collection that was asked for.
pub(super) async fn from_response(response: Response<Body>, path: &str) -> SourceError {
    let (head, body) = read(response).await;
    let mut status = parse(&head, &body);
    if head.status == StatusCode::NOT_FOUND {
        status.message = not_served(path, status.message.trim());
    }
    let mut error = classify(&status, retry_after(&head.headers));
    error.denial = match status.code {
        403 => Some(Denial::Forbidden),
        404 => has_marks_of_api_server(&head, &body).then_some(Denial::NotServed),
        _ => None,
    };
    error
}

/// Returns the body of a success, and any other answer as kube's error.
pub(crate) async fn text(response: Response<Body>) -> kube::Result<String> {
    if response.status().is_success() {
        let body = response.into_body().collect_bytes().await?;
        return String::from_utf8(body.into()).map_err(kube::Error::FromUtf8);
    }
    let (head, body) = read(response).await;
    Err(kube::Error::Api(parse(&head, &body).boxed()))
}

fn parse(head: &Parts, body: &[u8]) -> Status {
    let mut status: Status = serde_json::from_slice(body).unwrap_or_default();
    status.code = head.status.as_u16();
    if status.message.is_empty() {
        status.message = String::from_utf8_lossy(body).into_owned();
    }
    status
}

/// Tells an API server's refusal from a gateway's. For a group that it does not serve, the server
/// answers in plain text, but it gives every answer an audit id.
pub(super) async fn is_from_api_server(response: Response<Body>) -> bool {
    let (head, body) = read(response).await;
    has_marks_of_api_server(&head, &body)
}

fn has_marks_of_api_server(head: &Parts, body: &[u8]) -> bool {
    let body: serde_json::Value = serde_json::from_slice(body).unwrap_or_default();
    head.headers.contains_key("audit-id") || body.get("kind").is_some_and(|kind| kind == "Status")
}

async fn read(response: Response<Body>) -> (Parts, Vec<u8>) {
    let ((head, stream), mut body) = (response.into_parts(), Vec::new());
    _ = reader(stream).take(MAX_BODY).read_to_end(&mut body).await;
    (head, body)
}

/// A collection is found even if it is empty or its namespace does not exist, so a 404 is about its
/// resource. The server's own message does not say which that is.
fn not_served(path: &str, message: &str) -> String {
    let segments: Vec<&str> = path.split('/').collect();
    let (api_version, plural) = match segments[..] {
        ["", "apis", group, version, .., plural] => (format!("{group}/{version}"), plural),
        ["", "api", version, .., plural] => (version.to_owned(), plural),
        _ => return format!("the server does not serve {path} ({message})"),
    };
    format!("the server does not serve `{plural}` in {api_version} ({message})")
}

/// Reads a `Status` that came as an event of a watch.
pub(crate) fn from_event(status: &Status) -> SourceError {
    match status.code {
        // This is how a server refuses a streamed list if its etcd is too old for one.
        500 if status.message.contains("RequestWatchProgress") => {
            SourceError::unsupported(one_line(status))
        }
        _ => classify(status, None),
    }
}

fn classify(status: &Status, header: Option<Duration>) -> SourceError {
    let details = status.details.as_ref();
    let seconds = details.map(|details| details.retry_after_seconds).filter(|&seconds| seconds > 0);
    let retry_after = header.max(seconds.map(|seconds| Duration::from_secs(seconds.into())));
    let is_from_the_future = details.is_some_and(|details| {
        details.causes.iter().any(|cause| cause.reason == "ResourceVersionTooLarge")
    });
    let (why, wait) = (one_line(status), retry_after.unwrap_or_default());
    let error = match status.code {
        429 => SourceError::throttled(why, wait),
        410 => SourceError::expired(why),
        _ if is_from_the_future => SourceError::expired(why),
        // Without a time to come back, a 503 may as well mean that the server is away.
        503 if retry_after.is_some() => SourceError::throttled(why, wait),
        // This is how a server refuses the parameters of a streamed list.
        400 | 422 => SourceError::unsupported(why),
        405 | 501 => SourceError::unwatchable(why),
        _ => SourceError::failed(why),
    };
    error.retry_after(wait)
}

fn one_line(Status { code, reason, message, .. }: &Status) -> String {
    let standard = || StatusCode::from_u16(*code).ok()?.canonical_reason();
    let message = Some(message.trim()).filter(|text| !text.is_empty()).or_else(standard);
    let space = if reason.is_empty() { "" } else { " " };
    let line = format!("{code}{space}{reason}: {}", message.unwrap_or("no message"));
    line.chars().take(MAX_MESSAGE).map(|c| if c.is_control() { ' ' } else { c }).collect()
}

/// The header holds a number of seconds, or a date.
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let value = headers.get(RETRY_AFTER)?.to_str().ok()?;
    value.parse().map(Duration::from_secs).ok().or_else(|| {
        let date = DateTimeParser::new().parse_timestamp(value).ok()?;
        Some(date.duration_since(Timestamp::now()).try_into().unwrap_or_default())
    })
}
