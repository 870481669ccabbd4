//! Turns the body of a watch, which has one event on each line, into inputs for the session.

use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use futures_util::{Stream, StreamExt};
use http_body_util::{BodyDataStream, BodyExt};
use kube::Resource;
use kube::client::Body;
use kube::core::{ObjectMeta, Status};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::json::{Cursor, Envelope, Malformed, Member};
use super::placement::Placement;
use super::status;
use super::transport::is_hang_up;
use crate::informer::{Event, Input, SourceError};

/// The annotation of the bookmark that ends a streamed list.
const INITIAL_EVENTS_END: &str = "k8s.io/initial-events-end";

pub(super) struct Events<T, P> {
    /// `None` once it has ended.
    body: Option<BodyDataStream<Body>>,
    /// What is left of the latest chunk.
    chunk: Bytes,
    /// The start of a line that began in an earlier chunk. Only such a line is copied.
    partial: Vec<u8>,
    placement: P,
    decodes_to: PhantomData<fn() -> T>,
}

impl<T, P> Events<T, P> {
    pub(super) fn new(body: Body, placement: P) -> Self {
        let body = Some(body.into_data_stream());
        Self { body, chunk: Bytes::new(), partial: Vec::new(), placement, decodes_to: PhantomData }
    }
}

impl<T: Resource + DeserializeOwned, P: Placement<T>> Stream for Events<T, P> {
    type Item = Input<P::Key, P::Object>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let Self { body, chunk, partial, placement, .. } = &mut *self;
        loop {
            while let Some(end) = memchr::memchr(b'\n', chunk) {
                let (mut line, _) = chunk.split_at(end);
                if !partial.is_empty() {
                    partial.extend_from_slice(line);
                    line = partial;
                }
                let input = (!line.trim_ascii_start().is_empty())
                    .then(|| decode(line, placement).unwrap_or_else(|Malformed| unreadable()));
                partial.clear();
                chunk.advance(end + 1);
                if input.is_some() {
                    return Poll::Ready(input);
                }
            }
            partial.extend_from_slice(&std::mem::take(chunk));

            let Some(chunks) = body else { return Poll::Ready(None) };
            match ready!(chunks.poll_next_unpin(cx)) {
                Some(Ok(next)) => *chunk = next,
                Some(Err(error)) if !is_hang_up(&error) => {
                    return Poll::Ready(Some(Input::Failed(error.into())));
                }
                // If the last line was cut short, the next watch sends its event again.
                _ => {
                    *body = None;
                    return Poll::Ready(decode(&std::mem::take(partial), placement).ok());
                }
            }
        }
    }
}

/// Resuming would meet the same line again, so only a list gets past one that cannot be read.
fn unreadable<K, T>() -> Input<K, T> {
    Input::Failed(SourceError::expired("the server's answer is not a list or a watch event"))
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum EventType {
    Added,
    Modified,
    Deleted,
    Bookmark,
    Error,
}

fn decode<T: Resource + DeserializeOwned, P: Placement<T>>(
    line: &[u8],
    placement: &P,
) -> Result<Input<P::Key, P::Object>, Malformed> {
    let line = str::from_utf8(line).map_err(|_| Malformed)?;
    let (mut event_type, mut input, mut early_object) = (None, None, None);
    let mut cursor = Cursor::new(line);
    cursor.enter("{")?;
    while let Some(member) = cursor.next_member()? {
        match (member, event_type) {
            (Member::Type, _) => event_type = Some(cursor.value()?),
            (Member::Object, Some(known)) => {
                input = Some(decode_object(known, &mut cursor, placement)?)
            }
            (Member::Object, None) => early_object = Some(cursor.raw()?),
            _ => _ = cursor.raw()?,
        }
    }
    cursor.end()?;
    match (input, event_type, early_object) {
        (Some(input), ..) => Ok(input),
        (None, Some(known), Some(json)) => decode_object(known, &mut Cursor::new(json), placement),
        // A proxy may write a `Status` into the stream without an event around it.
        _ => match Cursor::new(line).value()? {
            Status { code: 0, .. } => Err(Malformed),
            status => Ok(Input::Failed(status::from_event(&status))),
        },
    }
}

#[inline]
fn decode_object<T: Resource + DeserializeOwned, P: Placement<T>>(
    event_type: EventType,
    cursor: &mut Cursor<'_>,
    placement: &P,
) -> Result<Input<P::Key, P::Object>, Malformed> {
    let is_deleted = match event_type {
        EventType::Added | EventType::Modified => false,
        EventType::Deleted => true,
        EventType::Bookmark => return Ok(bookmark(cursor.value::<Envelope<_>>()?.metadata)),
        EventType::Error => return Ok(Input::Failed(status::from_event(&cursor.value()?))),
    };
    Ok(match cursor.object::<T>()? {
        Ok(object) => {
            let version = object.meta().resource_version.clone().unwrap_or_default();
            let object = placement.object(object);
            let event = if is_deleted { Event::Delete(object) } else { Event::Update(object) };
            Input::Event(event, version)
        }
        Err(broken) => match broken.key {
            Some(key) if is_deleted => {
                Input::Event(Event::DeleteKey(placement.key(key)), broken.version)
            }
            _ => Input::Event(Event::Refuse(broken.undecodable(placement)), broken.version),
        },
    })
}

fn bookmark<K, T>(metadata: ObjectMeta) -> Input<K, T> {
    let version = metadata.resource_version.unwrap_or_default();
    match metadata.annotations.as_ref().and_then(|all| all.get(INITIAL_EVENTS_END)) {
        Some(value) if value == "true" => Input::InitialEventsEnd(version),
        _ => Input::Event(Event::Bookmark, version),
    }
}
