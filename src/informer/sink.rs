//! Where a watch puts its events.

use std::fmt;
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};

use super::input::Input;
use crate::error::Closed;
use crate::store::Undecodable;
use crate::store::source::Event;
use crate::time::clock::Clock;

/// Takes the events of one [`watch`](super::ListWatch::watch), in order.
///
/// Each event carries the version from which a later watch can resume; an empty one keeps the last.
/// A call waits while the informer is far behind.
///
/// # Errors
///
/// Every call returns [`Closed`] once the informer has left this watch, because it has stopped,
/// wants a list, or took the watch for dead. The watch should then return, which `?` does.
pub struct Sink<K, T> {
    pub(super) inputs: Sender<Input<K, T>>,
    /// Disconnects when the informer leaves the call.
    pub(crate) hangup: Receiver<()>,
    #[cfg_attr(
        not(feature = "testing"),
        expect(dead_code, reason = "only the fake source keeps time")
    )]
    pub(crate) clock: Clock,
}

#[expect(clippy::missing_errors_doc, reason = "the type says it for all")]
impl<K, T> Sink<K, T> {
    /// The watch is open. Call it at once, since the first event may be long in coming.
    pub fn connected(&self) -> Result<(), Closed> {
        self.send(Input::Connected)
    }

    /// An object was added or changed.
    pub fn update(&self, object: T, version: impl Into<String>) -> Result<(), Closed> {
        self.send(Input::Event(Event::Update(object), version.into()))
    }

    /// An object was deleted, in this final state.
    pub fn delete(&self, object: T, version: impl Into<String>) -> Result<(), Closed> {
        self.send(Input::Event(Event::Delete(object), version.into()))
    }

    /// An object was deleted, and only its key is known.
    pub fn delete_key(&self, key: K, version: impl Into<String>) -> Result<(), Closed> {
        self.send(Input::Event(Event::DeleteKey(key), version.into()))
    }

    /// An object was added or changed, but does not decode.
    pub fn refuse(&self, object: Undecodable<K>, version: impl Into<String>) -> Result<(), Closed> {
        self.send(Input::Event(Event::Refuse(object), version.into()))
    }

    /// Nothing has changed up to this version, and the watch is alive.
    pub fn bookmark(&self, version: impl Into<String>) -> Result<(), Closed> {
        self.send(Input::Event(Event::Bookmark, version.into()))
    }

    /// Ends a [streamed list](super::WatchRequest::send_initial_events): the objects sent so far
    /// are all that the source held at this version. Only now does the store sync, and delete what
    /// the list lacks. In any other watch, this is a bookmark.
    pub fn initial_events_end(&self, version: impl Into<String>) -> Result<(), Closed> {
        self.send(Input::InitialEventsEnd(version.into()))
    }

    /// Waits up to `timeout`, in real time, for the informer to leave this watch, and says whether
    /// it has. A watch that polls can sleep here; `Duration::ZERO` just asks.
    #[must_use]
    pub fn wait_closed(&self, timeout: Duration) -> bool {
        self.hangup.recv_timeout(timeout) == Err(RecvTimeoutError::Disconnected)
    }

    pub(super) fn send(&self, input: Input<K, T>) -> Result<(), Closed> {
        self.inputs.send(input).map_err(|unsent| {
            unsent.into_inner().discard();
            Closed
        })
    }
}

impl<K, T> fmt::Debug for Sink<K, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sink").finish_non_exhaustive()
    }
}
