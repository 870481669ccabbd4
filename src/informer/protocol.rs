//! The requests that a source receives, and its responses.

use std::error::Error;
use std::fmt;
use std::time::Duration;

use crate::store::Denial;
use crate::store::Undecodable;
use crate::util::unwind::{Panic, describe, describe_chain};

/// A request for one page of a list.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ListRequest {
    /// The maximum number of items in the page. A source without paging may ignore it.
    pub limit: Option<u32>,
    /// The previous page's [`next`](Page::next) token, or `None` for the first page.
    pub continue_token: Option<String>,
    /// The list must be at least as new as this version, which the store has already seen. A
    /// replica that is further behind must fail the call. `None` requests the newest state. It is
    /// always correct to return the newest state.
    pub not_older_than: Option<String>,
}

/// A request for the changes after a version.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct WatchRequest {
    /// The version of the last list, event or bookmark. It is empty with `send_initial_events`.
    pub version: String,
    /// How long the watch should run before it returns `Ok`. A watch that stays open for longer
    /// must send an event or a bookmark at least this often.
    pub timeout: Duration,
    /// Requests a streamed list. The watch must first send every object in the source's newest
    /// state, then call [`Sink::initial_events_end`](super::Sink::initial_events_end), and then
    /// send the changes after that state.
    ///
    /// This is set only for a source that [streams lists](super::ListWatch::streams_lists).
    pub send_initial_events: bool,
    /// Asks the driver for the source's current version, before it opens the watch.
    pub(crate) asks_version: bool,
}

/// One page of a list.
#[non_exhaustive]
pub struct Page<K, T> {
    /// The objects, with an `Err` for each item that could not be decoded.
    pub items: Vec<Result<T, Undecodable<K>>>,
    /// The source's version when the list was taken. All pages of one list must have the same
    /// version.
    pub version: String,
    /// The continue token for the next page, or `None` if this is the last page. A list fails if it
    /// has not ended after 1,000 empty pages in a row, or after 1,000,000 pages.
    pub next: Option<String>,
}

impl<K, T> Page<K, T> {
    /// Creates the last or only page of a list.
    pub fn new(objects: impl IntoIterator<Item = T>, version: impl Into<String>) -> Self {
        Self { items: objects.into_iter().map(Ok).collect(), version: version.into(), next: None }
    }
}

impl<K, T> fmt::Debug for Page<K, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { items, version, next } = self;
        f.debug_struct("Page")
            .field("items", &items.len())
            .field("version", version)
            .field("next", next)
            .finish()
    }
}

/// Why a list or a watch failed. The constructor that you choose decides how the informer recovers.
/// The informer backs off after each failure.
///
/// `?` converts any error into a `SourceError`, as [`failed`](Self::failed) does. That conversion
/// is the reason why this type does not implement [`Error`] itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceError {
    pub(super) kind: Failure,
    pub(super) message: String,
    /// The minimum delay before the next call.
    pub(super) retry_after: Duration,
    pub(crate) denial: Option<Denial>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Failure {
    Failed,
    Expired,
    Throttled,
    Unsupported,
    Unwatchable,
    /// The source is meant to be polled.
    NoWatch,
}

impl SourceError {
    /// Reports a general failure.
    ///
    /// If a watch was open, the informer resumes it. It lists again instead if this is the fourth
    /// watch in a row to fail early without a new version. It also lists again if the watch could
    /// not be opened, because an unreachable source may come back with a different history.
    pub fn failed(why: impl fmt::Display) -> Self {
        Self::new(Failure::Failed, why)
    }

    /// Reports that the source does not know the version or the continue token, because it has
    /// expired or the source's history was rewound. The informer lists again from the first page.
    pub fn expired(why: impl fmt::Display) -> Self {
        Self::new(Failure::Expired, why)
    }

    /// Reports that the source is healthy but busy. The informer repeats the same call, no sooner
    /// than `retry_after`, which is capped at ten minutes.
    pub fn throttled(why: impl fmt::Display, retry_after: Duration) -> Self {
        Self::new(Failure::Throttled, why).retry_after(retry_after)
    }

    /// Reports that the source will not stream this list. The informer requests pages at once, and
    /// counts no failure. In response to any other request, this is the same as
    /// [`failed`](Self::failed).
    pub fn unsupported(why: impl fmt::Display) -> Self {
        Self::new(Failure::Unsupported, why)
    }

    /// Reports that the source can be listed but not watched. The informer counts no failure, and
    /// [polls](crate::Phase::Polling): it lists again after the longest
    /// [backoff](super::InformerOptions::backoff) and up to a quarter more, or after
    /// [`relist_every`](super::InformerOptions::relist_every) if that is shorter. A request for a
    /// list waits for the next poll. The informer asks for a watch again after each list.
    ///
    /// In response to a request for a page, this is the same as [`failed`](Self::failed).
    pub fn unwatchable(why: impl fmt::Display) -> Self {
        Self::new(Failure::Unwatchable, why)
    }

    pub(super) fn no_watch() -> Self {
        Self::new(Failure::NoWatch, "it has no watch")
    }

    pub(super) fn panicked(panic: Panic) -> Self {
        Self::failed(format_args!("the source {panic}"))
    }

    pub(crate) fn retry_after(self, retry_after: Duration) -> Self {
        Self { retry_after, ..self }
    }

    fn new(kind: Failure, why: impl fmt::Display) -> Self {
        Self { kind, message: describe(why), retry_after: Duration::ZERO, denial: None }
    }
}

impl<E: Error + 'static> From<E> for SourceError {
    fn from(error: E) -> Self {
        Self::failed(describe_chain(&error))
    }
}

impl fmt::Display for SourceError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}
