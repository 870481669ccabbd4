//! What a driver tells its session, and what it is told in return.

use super::protocol::{Page, SourceError};
use super::state::Call;
use crate::store::source::Event;
use crate::util::unwind::discard;

/// `O` is the form in which the driver hands over the objects that are to be stored.
pub(crate) enum Input<K, T, O = T> {
    /// The deadline has come, or the store may want something.
    Tick,
    Page(Page<K, O>),
    Connected,
    /// With the version to resume from.
    Event(Event<K, T, O>, String),
    /// A streamed list is complete, at this version.
    InitialEventsEnd(String),
    /// The watch returned.
    Ended,
    Failed(SourceError),
}

impl<K, T, O> Input<K, T, O> {
    /// Drops its objects one by one, since a second panicking `Drop` would abort the process.
    pub(super) fn discard(self) {
        match self {
            Self::Page(page) => page.items.into_iter().for_each(discard),
            other => discard(other),
        }
    }
}

/// Each command ends the call that is out, whose further inputs must not be passed on.
pub(crate) enum Command {
    Call(Call),
    Rest,
    Stop,
}
