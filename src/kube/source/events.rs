//! Turns the body of a watch, which has one event on each line, into inputs for the session.

use futures_util::{AsyncBufReadExt, Stream, stream};
use kube::core::{PartialObjectMeta, Status};

use crate::informer::{Input, SourceError};
use crate::kube::decode::json::{Cursor, Malformed, read_event};
use crate::kube::decode::{Decoded, Decoder, Placement};
use crate::kube::wire::status;
use crate::kube::wire::transport::{BodyReader, is_hang_up};
use crate::util::unwind::catch;

/// The annotation of the bookmark that ends a streamed list.
const INITIAL_EVENTS_END: &str = "k8s.io/initial-events-end";

pub(super) struct Events<'a, P: Placement> {
    decoder: &'a Decoder<P>,
    /// Whether the watch is still sending the objects of a streamed list.
    is_listing: bool,
    body: BodyReader,
    line: Vec<u8>,
}

impl<'a, P: Placement> Events<'a, P> {
    pub(super) fn stream(
        body: BodyReader,
        decoder: &'a Decoder<P>,
        is_listing: bool,
    ) -> impl Stream<Item = Decoded<P>> {
        let events = Self { decoder, is_listing, body, line: Vec::new() };
        stream::unfold(events, |mut events| async { Some((events.next().await?, events)) })
    }

    async fn next(&mut self) -> Option<Decoded<P>> {
        loop {
            self.line.clear();
            match self.body.read_until(b'\n', &mut self.line).await {
                Err(error) if !is_hang_up(&error) => return Some(Input::Failed(error.into())),
                // If the last line was cut short, the next watch sends its event again.
                _ if !self.line.ends_with(b"\n") => return self.decode_line(),
                _ if self.line.trim_ascii_start().is_empty() => {}
                _ => return Some(self.decode_line().unwrap_or_else(unreadable::<P>)),
            }
        }
    }

    fn decode_line(&mut self) -> Option<Decoded<P>> {
        let Self { decoder, is_listing, line, .. } = self;
        let decode = |event_type: &str, cursor: &mut Cursor<'_>| match event_type {
            // No watch resumes from an item of a streamed list, so its version is not needed.
            "ADDED" if *is_listing => {
                let event = decoder.store.prepare_item(decoder.item(cursor, &[])?);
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
}

/// The error for a server that ignores `watch=true`.
pub(super) fn answered_with_a_list() -> SourceError {
    SourceError::unwatchable("the server answers a watch with a list")
}

/// Resuming would meet the same line again, so only a list gets past one that cannot be read.
fn unreadable<P: Placement>() -> Decoded<P> {
    Input::Failed(SourceError::expired("the server's answer is not a list or a watch event"))
}

fn bookmark<P: Placement>(
    PartialObjectMeta { metadata, .. }: PartialObjectMeta,
    decoder: &Decoder<P>,
    is_listing: &mut bool,
) -> Decoded<P> {
    let version = metadata.resource_version.unwrap_or_default();
    let marker = metadata.annotations.as_ref().and_then(|all| all.get(INITIAL_EVENTS_END));
    if marker.is_none_or(|value| value != "true") {
        return Input::Bookmark(version);
    }
    if std::mem::take(is_listing) {
        decoder.fingerprints.lock().end_list();
    }
    Input::InitialEventsEnd(version)
}

/// A proxy may write a `Status` into the stream without an event around it, or send a list.
fn instead_of_an_event(line: &[u8]) -> Option<SourceError> {
    if Cursor::new(&String::from_utf8_lossy(line)).member("items").is_ok() {
        return Some(answered_with_a_list());
    }
    let status = serde_json::from_slice::<Status>(line).ok()?;
    (status.code != 0).then(|| status::from_event(&status))
}
