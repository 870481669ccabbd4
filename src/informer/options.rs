//! What can be chosen about listing and watching.

use std::time::Duration;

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
    pub(super) backoff: Backoff,
    pub(super) relist_every: Duration,
    pub(super) resync_every: Duration,
}

impl InformerOptions {
    /// The defaults, which each method states.
    pub fn new() -> Self {
        Self {
            page_size: 500,
            call_timeout: Duration::from_secs(60),
            watch_timeout: Duration::from_secs(120),
            backoff: Backoff { first: Duration::from_millis(500), cap: Duration::from_secs(30) },
            relist_every: Duration::MAX,
            resync_every: Duration::MAX,
        }
    }

    /// How many items to ask for in one page; zero asks for all at once. The default is 500.
    pub fn page_size(mut self, items: u32) -> Self {
        self.page_size = items;
        self
    }

    /// How long one page, or the opening of a watch, may take. The default is 60 s.
    pub fn call_timeout(mut self, timeout: Duration) -> Self {
        self.call_timeout = timeout;
        self
    }

    /// After how long the source is asked to end a watch, which is then renewed. One that has been
    /// silent for this long and the call time-out on top is taken for dead. The default is 120 s,
    /// and the least is 1 s.
    pub fn watch_timeout(mut self, timeout: Duration) -> Self {
        self.watch_timeout = timeout.max(Duration::from_secs(1));
        self
    }

    /// The wait after a failure: `first`, doubling up to `cap`, and each time cut by up to half at
    /// random. Only a watch that brings news or stays open starts it over. The default is 500 ms
    /// to 30 s.
    pub fn backoff(mut self, first: Duration, cap: Duration) -> Self {
        self.backoff = Backoff { first: first.max(SHORTEST), cap: cap.max(SHORTEST) };
        self
    }

    /// Lists again this long after each complete list. The default is never.
    pub fn relist_every(mut self, period: Duration) -> Self {
        self.relist_every = period.max(SHORTEST);
        self
    }

    /// Calls [`Store::resync`](crate::Store::resync) on this period, which does not touch the
    /// source. The default is never.
    pub fn resync_every(mut self, period: Duration) -> Self {
        self.resync_every = period.max(SHORTEST);
        self
    }
}

impl Default for InformerOptions {
    fn default() -> Self {
        Self::new()
    }
}
