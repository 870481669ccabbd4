//! The channel through which a watch sends its events to the informer.

use std::fmt;
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};

use super::input::Input;
use crate::error::Closed;
use crate::store::{Prepared, Store, Undecodable, Write};
use crate::time::clock::Clock;
use crate::util::hash::Key;
use crate::util::unwind::discard;

/// Receives the events of one [`watch`](super::ListWatch::watch) call, in order.
///
/// Each event carries the version from which a later watch can resume. An empty version leaves the
/// previous one in effect. The methods block while the informer is far behind.
///
/// # Errors
///
/// The methods that send return [`Closed`] once the informer has abandoned this watch, because it
/// has stopped, needs a list, or considers the watch dead. The watch should then return, for
/// example with `?`.
pub struct Sink<K, T> {
    pub(super) inputs: Sender<Input<K, T>>,
    /// A call that hangs must not keep the store open.
    pub(super) store: Box<dyn Fn() -> Option<Store<K, T>> + Send + Sync>,
    /// Disconnects when the informer abandons the call.
    pub(crate) hangup: Receiver<()>,
    #[cfg_attr(
        not(feature = "testing"),
        expect(dead_code, reason = "only the fake source keeps time")
    )]
    pub(crate) clock: Clock,
}

#[expect(clippy::missing_errors_doc, reason = "the type says it for all")]
impl<K: Key, T> Sink<K, T> {
    /// Reports that the watch is open. Call this at once, because the first event may take long.
    pub fn connected(&self) -> Result<(), Closed> {
        self.send(Input::Connected)
    }

    /// Reports that an object was added or changed.
    pub fn update(&self, object: T, version: impl Into<String>) -> Result<(), Closed> {
        self.event(Write::Update(object), Store::prepare_write, version.into())
    }

    /// Reports that an object was deleted. `object` is its final state.
    pub fn delete(&self, object: T, version: impl Into<String>) -> Result<(), Closed> {
        self.event(Write::Delete(object), Store::prepare_write, version.into())
    }

    /// Reports the deletion of an object of which only the key is known.
    pub fn delete_key(&self, key: K, version: impl Into<String>) -> Result<(), Closed> {
        self.event(Write::DeleteKey(key), Store::prepare_write, version.into())
    }

    /// Reports that an object was added or changed, but could not be decoded.
    pub fn refuse(&self, object: Undecodable<K>, version: impl Into<String>) -> Result<(), Closed> {
        self.event(object, |store, object| object.prepare(store), version.into())
    }

    /// Reports that the watch is alive, and that there are no further changes up to `version`.
    pub fn bookmark(&self, version: impl Into<String>) -> Result<(), Closed> {
        self.send(Input::Bookmark(version.into()))
    }

    /// Ends a [streamed list](super::WatchRequest::send_initial_events): the objects sent so far
    /// are all that the source held at `version`. Only after this call does the store sync and
    /// delete the objects that the list lacks. In any other watch, this acts as a bookmark.
    pub fn initial_events_end(&self, version: impl Into<String>) -> Result<(), Closed> {
        self.send(Input::InitialEventsEnd(version.into()))
    }

    /// Waits up to `timeout`, in real time, for the informer to abandon this watch, and returns
    /// `true` if it has. A watch that polls can use this to sleep. Pass `Duration::ZERO` to check
    /// without waiting.
    #[must_use]
    pub fn wait_closed(&self, timeout: Duration) -> bool {
        self.hangup.recv_timeout(timeout) == Err(RecvTimeoutError::Disconnected)
    }

    /// Runs the store's functions here, where the object is in the cache, and leaves only the write itself
    /// to the informer's thread.
    #[inline]
    fn event<E>(
        &self,
        event: E,
        prepare: impl FnOnce(&Store<K, T>, E) -> Prepared<K, T>,
        version: String,
    ) -> Result<(), Closed> {
        let Some(store) = (self.store)() else {
            discard(event);
            return Err(Closed);
        };
        let write = prepare(&store, event);
        drop(store);
        self.send(Input::Event(write, version))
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
