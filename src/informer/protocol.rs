//! What a source is asked, and what it answers.

use std::error::Error;
use std::fmt;
use std::time::Duration;

use crate::store::Undecodable;
use crate::util::unwind::{describe, describe_chain};

/// A request for one page of a list.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ListRequest {
    /// How many items the page should hold at most. A source that does not page may ignore it.
    pub limit: Option<u32>,
    /// What the page before gave as [`next`](Page::next), or `None` for the first.
    pub continue_token: Option<String>,
    /// The list must be at least as new as this version, which the store has already seen; a
    /// replica that lags must fail the call. `None` asks for the very newest state, which is
    /// always a right answer.
    pub not_older_than: Option<String>,
}

/// A request for the changes after a version.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct WatchRequest {
    /// The version of the last list, event or bookmark. It is empty with `send_initial_events`.
    pub version: String,
    /// After how long the watch should return `Ok`. One that would rather stay open must send an
    /// event or a bookmark at least this often.
    pub timeout: Duration,
    /// Asks for a streamed list. The watch first sends each object of the source's newest state,
    /// then calls [`Sink::initial_events_end`](super::Sink::initial_events_end), and then sends the
    /// changes after that state.
    ///
    /// Only a source that [streams lists](super::ListWatch::streams_lists) is asked for this.
    pub send_initial_events: bool,
}

/// One page of a list.
#[non_exhaustive]
pub struct Page<K, T> {
    /// The objects, and the items that do not decode.
    pub items: Vec<Result<T, Undecodable<K>>>,
    /// The source's version at the moment of the list, the same for all of its pages.
    pub version: String,
    /// The token that asks for the next page, or `None` if this is the last. A list fails if it
    /// has not ended after 1,000 empty pages in a row, or after 1,000,000 pages.
    pub next: Option<String>,
}

impl<K, T> Page<K, T> {
    /// The last or only page of a list.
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

/// Why a list or a watch failed, and so what to do next. Each failure is followed by a backoff.
///
/// `?` makes one from any error, as [`failed`](Self::failed) does. That is why it is not an
/// [`Error`] itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceError {
    pub(super) kind: Failure,
    pub(super) message: String,
    /// The least wait before the next call.
    pub(super) retry_after: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Failure {
    Failed,
    Expired,
    Throttled,
    Unsupported,
}

impl SourceError {
    /// Any failure. A watch that was open is resumed, unless it is the fourth in a row to fail
    /// early and bring nothing. If one cannot even be opened, the source is away and may come back
    /// with another history. In both cases it is listed again.
    pub fn failed(why: impl fmt::Display) -> Self {
        Self::new(Failure::Failed, why)
    }

    /// The source does not know the version or the continue token: it has forgotten it, or its
    /// history was rewound. It is listed again, from the first page.
    pub fn expired(why: impl fmt::Display) -> Self {
        Self::new(Failure::Expired, why)
    }

    /// The source is well but busy. The same call is made again, no sooner than `retry_after`, or
    /// ten minutes if that is less.
    pub fn throttled(why: impl fmt::Display, retry_after: Duration) -> Self {
        Self::new(Failure::Throttled, why).retry_after(retry_after)
    }

    /// The source will not stream this list. It is asked for pages at once, and no failure is
    /// counted. As the answer to any other request, this is the same as [`failed`](Self::failed).
    pub fn unsupported(why: impl fmt::Display) -> Self {
        Self::new(Failure::Unsupported, why)
    }

    pub(crate) fn retry_after(self, retry_after: Duration) -> Self {
        Self { retry_after, ..self }
    }

    fn new(kind: Failure, why: impl fmt::Display) -> Self {
        Self { kind, message: describe(why), retry_after: Duration::ZERO }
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
