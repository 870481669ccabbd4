//! The inputs that a driver passes to its session, and the commands that it gets back.

use super::protocol::{Page, SourceError};
use super::state::Call;
use crate::store::source::Event;
use crate::util::unwind::discard;

/// `O` is the form in which the driver hands over the objects that are to be stored.
pub(crate) enum Input<K, T, O = T> {
    /// The session's deadline has passed, or the store may have a request.
    Tick,
    Page(Page<K, O>),
    Connected,
    /// A watch event, with the version to resume from.
    Event(Event<K, T, O>, String),
    /// A streamed list is complete, at this version.
    InitialEventsEnd(String),
    /// The watch returned.
    Ended,
    Failed(SourceError),
}

impl<K, T, O> Input<K, T, O> {
    /// Drops the objects one by one. If two `Drop`s panicked in one unwind, the process would
    /// abort.
    pub(super) fn discard(self) {
        match self {
            Self::Page(page) => page.items.into_iter().for_each(discard),
            other => discard(other),
        }
    }
}

/// What the driver must do next. Every command ends the current call, and the driver must not pass
/// on any further input from that call.
pub(crate) enum Command {
    Call(Call),
    Rest,
    Stop,
}
