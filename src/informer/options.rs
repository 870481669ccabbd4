//! The options for listing and watching.

use std::time::Duration;

use crate::store::SourceTraits;
use crate::time::backoff::Backoff;

/// The lower limit of every delay and period, so that no option can cause a busy loop.
const SHORTEST: Duration = Duration::from_millis(1);

/// Options for an [`Informer`](crate::informer::Informer), for [`poll`](crate::informer::poll), or for the `kube`
/// feature's driver.
#[derive(Clone, Debug)]
#[must_use]
pub struct InformerOptions {
    pub(super) page_size: u32,
    pub(super) call_timeout: Duration,
    pub(super) watch_timeout: Duration,
    pub(super) max_silence: Option<Duration>,
    pub(super) backoff: Backoff,
    pub(super) relist_every: Duration,
    pub(super) resync_every: Duration,
    pub(crate) traits: SourceTraits,
    /// Depends on the source, so the driver sets it and the user does not.
    pub(crate) streaming_lists: bool,
    /// Whether a source with ordered versions may turn out to have none. Its driver then refuses
    /// the watch that follows each list. Only a driver sets it.
    pub(crate) may_lack_versions: bool,
    /// Whether the driver can report the source's current version when it opens a watch.
    pub(crate) reports_version: bool,
    /// Makes the jitter repeatable.
    pub(crate) jitter_seed: Option<u64>,
}

impl InformerOptions {
    /// Kubernetes takes a watch's time-out in whole seconds, and treats zero as no time-out.
    pub(super) const SHORTEST_WATCH: Duration = Duration::from_secs(1);

    /// Returns the default options. Each method documents its default.
    pub fn new() -> Self {
        Self {
            page_size: 500,
            call_timeout: Duration::from_secs(60),
            watch_timeout: Duration::from_secs(120),
            max_silence: None,
            backoff: Backoff { first: Duration::from_millis(500), cap: Duration::from_secs(30) },
            relist_every: Duration::MAX,
            resync_every: Duration::MAX,
            traits: SourceTraits::default(),
            streaming_lists: false,
            may_lack_versions: false,
            reports_version: false,
            jitter_seed: None,
        }
    }

    /// Sets how many items to request per page. Zero requests all at once. The default is 500.
    pub fn page_size(mut self, items: u32) -> Self {
        self.page_size = items;
        self
    }

    /// Sets how long to wait for one page, for the next item of a streamed list, or for a watch to
    /// open. The default is 60 s.
    pub fn call_timeout(mut self, timeout: Duration) -> Self {
        self.call_timeout = timeout;
        self
    }

    /// Sets the time after which the source is asked to end a watch, which the informer then
    /// renews. Each watch shortens this time by up to a quarter at random, so that informers that
    /// start together do not renew together. The default is 120 s, and the minimum is 1 s.
    pub fn watch_timeout(mut self, timeout: Duration) -> Self {
        self.watch_timeout = timeout.max(Self::SHORTEST_WATCH);
        self
    }

    /// Sets how long the source may be silent. After that, the informer treats an open watch as
    /// dead, and looking up a missing key returns [`Unknown`](crate::Lookup::Unknown).
    ///
    /// A source with no events shows that it is alive by renewing its watch, so watches are asked
    /// to end within two thirds of this time. A short limit therefore causes more calls. The
    /// default is the watch time-out plus the call time-out (180 s), and the minimum is 3 s.
    pub fn max_silence(mut self, limit: Duration) -> Self {
        self.max_silence = Some(limit.max(3 * Self::SHORTEST_WATCH));
        self
    }

    /// Sets the delay after a failure. It starts at `first` and doubles up to `cap`, and each delay
    /// is shortened by up to half at random. The delay resets once two minutes have passed without
    /// a failure since a watch opened. The defaults are 500 ms and 30 s.
    ///
    /// The same delays lie between the catch-ups that lost or unseen writes ask for.
    pub fn backoff(mut self, first: Duration, cap: Duration) -> Self {
        self.backoff = Backoff { first: first.max(SHORTEST), cap: cap.max(SHORTEST) };
        self
    }

    /// Lists again `period` after each complete list. By default a source that is watched has no
    /// periodic relist.
    pub fn relist_every(mut self, period: Duration) -> Self {
        self.relist_every = period.max(SHORTEST);
        self
    }

    /// Runs a [`Store::resync`](crate::Store::resync) `period` after the previous resync ended. A
    /// resync does not call the source, and runs in short steps between watch events. By default
    /// there is no periodic resync.
    pub fn resync_every(mut self, period: Duration) -> Self {
        self.resync_every = period.max(SHORTEST);
        self
    }

    /// Declares that the source's versions are decimal numbers that increase with each change, so
    /// that the store can tell when it has reached a given version. A version that is not such a
    /// number, is `0` or has a leading zero is still only compared for equality. With this option,
    /// a list without a version fails.
    ///
    /// It is off by default, and the `kube` feature's driver always turns it on.
    pub fn ordered_versions(mut self) -> Self {
        self.traits.ordered_versions = true;
        self
    }

    /// Sets how long a wait for one of your own writes continues without a watch event before it
    /// asks the source to catch up, as it must for a write that the source's selector hides. The
    /// Kubernetes driver gives its watch three times as long to reach the server's current version
    /// before it lists. If the watch keeps advancing, each limit is twelve times the patience. The
    /// default is 5 s.
    pub fn write_patience(mut self, patience: Duration) -> Self {
        self.traits.write_patience = patience.max(SHORTEST);
        self
    }

    /// Returns a watch's time-out before jitter. It leaves time to renew within `max_silence`.
    pub(super) fn longest_watch(&self) -> Duration {
        self.max_silence.map_or(self.watch_timeout, |limit| self.watch_timeout.min(limit / 3 * 2))
    }

    pub(super) fn longest_silence(&self) -> Duration {
        self.max_silence.unwrap_or(self.watch_timeout.saturating_add(self.call_timeout))
    }
}

impl Default for InformerOptions {
    fn default() -> Self {
        Self::new()
    }
}
