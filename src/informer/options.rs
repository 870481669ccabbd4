//! What can be chosen about listing and watching.

use std::time::Duration;

use crate::store::SourceTraits;
use crate::time::backoff::Backoff;

/// No wait or period is shorter, so that no choice of options makes a source spin.
const SHORTEST: Duration = Duration::from_millis(1);

/// Options for an [`Informer`](crate::informer::Informer), or for the `kube` feature's driver.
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
    /// The source decides this, so each driver fills it in.
    pub(crate) streaming_lists: bool,
    /// Makes the jitter repeatable.
    pub(crate) jitter_seed: Option<u64>,
}

impl InformerOptions {
    /// Kubernetes counts a watch's time-out in whole seconds, and takes zero for none.
    pub(super) const SHORTEST_WATCH: Duration = Duration::from_secs(1);

    /// The defaults, which each method states.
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
            jitter_seed: None,
        }
    }

    /// How many items to ask for in one page; zero asks for all at once. The default is 500.
    pub fn page_size(mut self, items: u32) -> Self {
        self.page_size = items;
        self
    }

    /// How long one page, the next item of a streamed list, or the opening of a watch may take.
    /// The default is 60 s.
    pub fn call_timeout(mut self, timeout: Duration) -> Self {
        self.call_timeout = timeout;
        self
    }

    /// After how long, at most, the source is asked to end a watch, which is then renewed. Each
    /// watch takes up to a quarter off at random, so that informers which start together do not
    /// renew together. The default is 120 s, and the least is 1 s.
    pub fn watch_timeout(mut self, timeout: Duration) -> Self {
        self.watch_timeout = timeout.max(Self::SHORTEST_WATCH);
        self
    }

    /// How long the source may be silent before a miss in the store becomes
    /// [`Unknown`](crate::Lookup::Unknown) and an open watch is taken for dead.
    ///
    /// A quiet source shows that it is alive by renewing its watch, so watches are asked to end
    /// within two thirds of this time. A short limit therefore costs more calls. The default is the
    /// watch time-out plus the call time-out, which makes 180 s, and the least is 3 s.
    pub fn max_silence(mut self, limit: Duration) -> Self {
        self.max_silence = Some(limit.max(3 * Self::SHORTEST_WATCH));
        self
    }

    /// The wait after a failure: `first`, doubling up to `cap`, and each time cut by up to half at
    /// random. It starts over once the source has gone two minutes without a failure, counted from
    /// when a watch opened. The default is 500 ms to 30 s.
    pub fn backoff(mut self, first: Duration, cap: Duration) -> Self {
        self.backoff = Backoff { first: first.max(SHORTEST), cap: cap.max(SHORTEST) };
        self
    }

    /// Lists again this long after each complete list. The default is never.
    pub fn relist_every(mut self, period: Duration) -> Self {
        self.relist_every = period.max(SHORTEST);
        self
    }

    /// Does what [`Store::resync`](crate::Store::resync) does, this long after the last resync
    /// ended. That does not touch the source, and runs in short steps between the watch's events.
    /// The default is never.
    pub fn resync_every(mut self, period: Duration) -> Self {
        self.resync_every = period.max(SHORTEST);
        self
    }

    /// Declares that the source's versions are decimal numbers that grow with each change, so that
    /// the store can tell when it has reached one. A version that is no such number, is `0` or has
    /// a leading zero is still only compared for equality. A list without a version fails.
    ///
    /// It is off by default, and the `kube` feature's driver always turns it on.
    pub fn ordered_versions(mut self) -> Self {
        self.traits.ordered_versions = true;
        self
    }

    /// How long a wait for one of your own writes lets the watch bring nothing, before it asks for
    /// a list. A write that the source's selector hides is only settled that way. The default is
    /// 5 s. A watch that keeps bringing earlier versions gets twelve times as long.
    pub fn write_patience(mut self, patience: Duration) -> Self {
        self.traits.write_patience = patience.max(SHORTEST);
        self
    }

    /// The time-out of a watch before jitter. It leaves time for a renewal within `max_silence`.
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
