//! The inputs that a driver passes to its session, and the commands that it gets back.

use std::collections::VecDeque;

use super::protocol::{Page, SourceError};
use super::state::Call;
use crate::store::{IntoPrepared, Prepared, Store, Undecodable, Write};
use crate::util::hash::Key;
use crate::util::unwind::discard;

/// One event of a watch. `O` is either the object's type or its prepared form.
pub(crate) enum Event<K, T, O = T> {
    Update(O),
    Delete(T),
    DeleteKey(K),
    Refuse(Undecodable<K>),
    Bookmark,
}

impl<K: Key, T, O: IntoPrepared<K, T>> Event<K, T, O> {
    /// Runs the store's functions. Returns `None` for a bookmark.
    #[inline]
    pub(super) fn prepare(self, store: &Store<K, T>) -> Option<Prepared<K, T>> {
        Some(match self {
            Self::Update(object) => object.into_prepared(store),
            Self::Delete(object) => store.prepare_write(Write::Delete(object)),
            Self::DeleteKey(key) => store.prepare_write(Write::DeleteKey(key)),
            Self::Refuse(object) => object.prepare(store),
            Self::Bookmark => return None,
        })
    }
}

/// `O` is the form in which the driver hands over the objects that are to be stored.
pub(crate) enum Input<K, T, O = T> {
    /// The session's deadline has passed, or the store may have a request.
    Tick,
    Page(Page<K, O>),
    /// The source's newest version, read after the present watch was requested.
    #[cfg_attr(not(any(feature = "kube", feature = "testing")), expect(dead_code))]
    CurrentVersion(String),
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
