//! The inputs that a driver passes to its session, and the commands that it gets back.

use std::collections::VecDeque;

use super::protocol::{Page, SourceError};
use super::state::Call;
use crate::store::Prepared;
use crate::util::unwind::discard;

/// `O` is the form in which the driver hands over the items of a page.
pub(crate) enum Input<K, T, O = T> {
    /// The session's deadline has passed, or the store may have a request.
    Tick,
    Page(Page<K, O>),
    /// The source's newest version, read after the present watch was requested.
    #[cfg_attr(not(any(feature = "kube", feature = "testing")), expect(dead_code))]
    CurrentVersion(String),
    Connected,
    /// A watch event, on which the store's functions have run, with the version to resume from.
    Event(Prepared<K, T>, String),
    Bookmark(String),
    /// A streamed list is complete, at this version.
    InitialEventsEnd(String),
    /// The watch returned.
    Ended,
    Failed(SourceError),
}

impl<K, T, O> Input<K, T, O> {
    /// Drops the input, and catches the panics of its objects.
    pub(super) fn discard(self) {
        match self {
            Self::Page(page) => drop(Items(page.items.into())),
            other => discard(other),
        }
    }
}

/// The items of a page on their way to the store. Those that are left are dropped one by one,
/// because the process would abort if two `Drop`s panicked in one unwind.
pub(crate) struct Items<I>(pub(crate) VecDeque<I>);

impl<I> Drop for Items<I> {
    fn drop(&mut self) {
        self.0.drain(..).for_each(discard);
    }
}

/// What the driver must do next. Every command ends the current call, and the driver must not pass
/// on any further input from that call.
pub(crate) enum Command {
    Call(Call),
    Rest,
    Stop,
}
