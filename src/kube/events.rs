//! Turns the body of a watch, which has one event on each line, into inputs for the session.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use futures_util::{Stream, StreamExt};
use http_body_util::{BodyDataStream, BodyExt};
use kube::Resource;
use kube::client::Body;
use kube::core::{ObjectMeta, Status};
use serde::de::DeserializeOwned;

use super::decoder::{Decoded, Decoder};
use super::json::{Cursor, Envelope, Malformed};
use super::placement::Placement;
use super::status;
use super::transport::is_hang_up;
use crate::informer::{Event, Input, SourceError};

/// The annotation of the bookmark that ends a streamed list.
const INITIAL_EVENTS_END: &str = "k8s.io/initial-events-end";

/// What a watch is sending.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stage {
    List,
    Changes,
}

pub(super) struct Events<T, P: Placement<T>> {
    /// `None` once it has ended.
    body: Option<BodyDataStream<Body>>,
    /// What is left of the latest chunk.
    chunk: Bytes,
    /// The start of a line that began in an earlier chunk. Only such a line is copied.
    partial: Vec<u8>,
    lines: LineDecoder<T, P>,
}

impl<T, P: Placement<T>> Events<T, P> {
    pub(super) fn new(body: Body, decoder: Arc<Decoder<T, P>>, stage: Stage) -> Self {
        let (body, lines) = (Some(body.into_data_stream()), LineDecoder { decoder, stage });
        Self { body, chunk: Bytes::new(), partial: Vec::new(), lines }
    }
}

impl<T: Resource + DeserializeOwned, P: Placement<T>> Stream for Events<T, P> {
    type Item = Decoded<P::Key, P::Object>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let Self { body, chunk, partial, lines } = &mut *self;
        loop {
            while let Some(end) = memchr::memchr(b'\n', chunk) {
                let (mut line, _) = chunk.split_at(end);
                if !partial.is_empty() {
                    partial.extend_from_slice(line);
                    line = partial;
                }
                let input = (!line.trim_ascii_start().is_empty())
                    .then(|| lines.decode(line).unwrap_or_else(|Malformed| unreadable()));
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
                    return Poll::Ready(lines.decode(&std::mem::take(partial)).ok());
                }
            }
        }
    }
}

/// Resuming would meet the same line again, so only a list gets past one that cannot be read.
fn unreadable<K, T>() -> Decoded<K, T> {
    Input::Failed(SourceError::expired("the server's answer is not a list or a watch event"))
}

struct LineDecoder<T, P: Placement<T>> {
    decoder: Arc<Decoder<T, P>>,
    stage: Stage,
}

impl<T: Resource + DeserializeOwned, P: Placement<T>> LineDecoder<T, P> {
    fn decode(&mut self, line: &[u8]) -> Result<Decoded<P::Key, P::Object>, Malformed> {
        let line = str::from_utf8(line).map_err(|_| Malformed)?;
        let (mut event_type, mut input, mut early_object) = (None, None, None);
        let mut cursor = Cursor::new(line);
        cursor.enter("{")?;
        while let Some(member) = cursor.next_member()? {
            match (&*member, event_type.as_deref()) {
                ("type", _) => event_type = Some(cursor.string()?),
                ("object", Some(known)) => input = Some(self.decode_object(known, &mut cursor)?),
                ("object", None) => early_object = Some(cursor.skip_value()?),
                _ => _ = cursor.skip_value()?,
            }
        }
        cursor.end()?;
        match (input, event_type, early_object) {
            (Some(input), ..) => Ok(input),
            (None, Some(known), Some(json)) => self.decode_object(&known, &mut Cursor::new(json)),
            // A proxy may write a `Status` into the stream without an event around it.
            _ => match Cursor::new(line).value()? {
                Status { code: 0, .. } => Err(Malformed),
                status => Ok(Input::Failed(status::from_event(&status))),
            },
        }
    }

    #[inline]
    fn decode_object(
        &mut self,
        event_type: &str,
        cursor: &mut Cursor<'_>,
    ) -> Result<Decoded<P::Key, P::Object>, Malformed> {
        let (event, version) = match event_type {
            "ADDED" if self.stage == Stage::List => self.decoder.streamed_item(cursor)?,
            "ADDED" | "MODIFIED" => self.decoder.update(cursor)?,
            "DELETED" => self.decoder.deletion(cursor)?,
            "BOOKMARK" => return Ok(self.bookmark(cursor.value::<Envelope<_>>()?.metadata)),
            "ERROR" => return Ok(Input::Failed(status::from_event(&cursor.value()?))),
            _ => return Err(Malformed),
        };
        Ok(Input::Event(event, version))
    }

    fn bookmark(&mut self, metadata: ObjectMeta) -> Decoded<P::Key, P::Object> {
        let version = metadata.resource_version.unwrap_or_default();
        let marker = metadata.annotations.as_ref().and_then(|all| all.get(INITIAL_EVENTS_END));
        if marker.is_none_or(|value| value != "true") {
            return Input::Event(Event::Bookmark, version);
        }
        if std::mem::replace(&mut self.stage, Stage::Changes) == Stage::List {
            self.decoder.end_list();
        }
        Input::InitialEventsEnd(version)
    }
}
