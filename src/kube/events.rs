//! Turns the body of a watch, which has one event on each line, into inputs for the session.

use std::sync::Arc;

use bytes::{Buf, Bytes};
use futures_util::{Stream, stream};
use http_body_util::BodyExt;
use kube::client::Body;
use kube::core::{PartialObjectMeta, Status};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::decoder::{Decoded, Decoder};
use super::fingerprints::Fingerprints;
use super::json::{Cursor, Malformed, read_event};
use super::placement::Placement;
use super::status;
use super::transport::is_hang_up;
use crate::informer::{Event, Input, SourceError};
use crate::util::unwind::catch;

/// The annotation of the bookmark that ends a streamed list.
const INITIAL_EVENTS_END: &str = "k8s.io/initial-events-end";

pub(super) struct Events<P: Placement> {
    decoder: Arc<Decoder<P>>,
    /// Whether the watch is still sending the objects of a streamed list.
    is_listing: bool,
    /// `None` once it has ended.
    body: Option<Body>,
    /// What is left of the latest chunk.
    chunk: Bytes,
    /// The start of a line that began in an earlier chunk. Only such a line is copied.
    partial: Vec<u8>,
}

impl<P: Placement> Events<P> {
    pub(super) fn stream(
        body: Body,
        decoder: Arc<Decoder<P>>,
        is_listing: bool,
    ) -> impl Stream<Item = Decoded<P>> {
        let (body, chunk, partial) = (Some(body), Bytes::new(), Vec::new());
        let events = Self { decoder, is_listing, body, chunk, partial };
        stream::unfold(events, |mut events| async { Some((events.next().await?, events)) })
    }

    async fn next(&mut self) -> Option<Decoded<P>> {
        let Self { decoder, is_listing, body, chunk, partial } = self;
        loop {
            while let Some(end) = memchr::memchr(b'\n', chunk) {
                let (mut line, _) = chunk.split_at(end);
                if !partial.is_empty() {
                    partial.extend_from_slice(line);
                    line = partial;
                }
                let input = (!line.trim_ascii_start().is_empty()).then(|| {
                    decode_line(line, decoder, is_listing).unwrap_or_else(unreadable::<P>)
                });
                partial.clear();
                chunk.advance(end + 1);
                if input.is_some() {
                    return input;
                }
            }
            partial.extend_from_slice(&std::mem::take(chunk));

            match body.as_mut()?.frame().await {
                Some(Ok(frame)) => *chunk = frame.into_data().unwrap_or_default(),
                Some(Err(error)) if !is_hang_up(&error) => {
                    return Some(Input::Failed(error.into()));
                }
                // If the last line was cut short, the next watch sends its event again.
                _ => {
                    *body = None;
                    return decode_line(&std::mem::take(partial), decoder, is_listing);
                }
            }
        }
    }
}

/// The error for a server that ignores `watch=true`.
pub(super) fn answered_with_a_list() -> SourceError {
    SourceError::unwatchable("the server answers a watch with a list")
}

/// Resuming would meet the same line again, so only a list gets past one that cannot be read.
fn unreadable<P: Placement>() -> Decoded<P> {
    Input::Failed(SourceError::expired("the server's answer is not a list or a watch event"))
}

fn decode_line<P: Placement>(
    line: &[u8],
    decoder: &Decoder<P>,
    is_listing: &mut bool,
) -> Option<Decoded<P>> {
    let decode = |event_type: &str, cursor: &mut Cursor<'_>| match event_type {
        // No watch resumes from an item of a streamed list, so its version is not needed.
        "ADDED" if *is_listing => {
            let event = decoder.item(cursor, None)?.map_or_else(Event::Refuse, Event::Update);
            Ok(Input::Event(event, String::new()))
        }
        "ADDED" | "MODIFIED" => decoder.update(cursor),
        "DELETED" => decoder.deletion(cursor),
        "BOOKMARK" => Ok(bookmark(cursor.value()?, decoder, is_listing)),
        "ERROR" => Ok(Input::Failed(status::from_event(&cursor.value()?))),
        _ => Err(Malformed),
    };
    // If the line is malformed after its object, that object is dropped, which may panic.
    let event = catch(|| read_event(line, decode)).unwrap_or(Err(Malformed));
    event.ok().or_else(|| instead_of_an_event(line).map(Input::Failed))
}

fn bookmark<P: Placement>(
    PartialObjectMeta { metadata, .. }: PartialObjectMeta,
    decoder: &Decoder<P>,
    is_listing: &mut bool,
) -> Decoded<P> {
    let version = metadata.resource_version.unwrap_or_default();
    let marker = metadata.annotations.as_ref().and_then(|all| all.get(INITIAL_EVENTS_END));
    if marker.is_none_or(|value| value != "true") {
        return Input::Event(Event::Bookmark, version);
    }
    if std::mem::take(is_listing) {
        decoder.with_fingerprints(Fingerprints::end_list);
    }
    Input::InitialEventsEnd(version)
}

/// A proxy may write a `Status` into the stream without an event around it, or send a list.
fn instead_of_an_event(line: &[u8]) -> Option<SourceError> {
    #[derive(Deserialize)]
    struct List {
        #[serde(rename = "items")]
        _items: IgnoredAny,
    }

    if serde_json::from_slice::<List>(line).is_ok() {
        return Some(answered_with_a_list());
    }
    let status = serde_json::from_slice::<Status>(line).ok()?;
    (status.code != 0).then(|| status::from_event(&status))
}
