//! What a store knows about its source: whether it is connected, and which lists it owes.

use crate::status::{Health, Phase};

#[derive(Default)]
pub(crate) struct SourceState {
    pub(crate) health: Health,
    /// The source failed or stopped, so the store may be missing changes.
    pub(crate) cut_off: bool,
    /// Requests for a list are numbered.
    pub(crate) requested: u64,
    /// The latest request that was followed by a complete list and then a watch.
    served: u64,
}

impl SourceState {
    /// Whether the store was free.
    pub(crate) fn attach(&mut self) -> bool {
        let free = matches!(self.health.phase, Phase::NoSource | Phase::Stopped);
        if free {
            self.health = Health { phase: Phase::Listing, ..Health::default() };
        }
        free
    }

    pub(crate) fn detach(&mut self) {
        self.health.phase = Phase::Stopped;
        self.cut_off = true;
    }

    pub(crate) fn request_list(&mut self) -> u64 {
        self.requested += 1;
        self.requested
    }

    /// A watch is open, after a list that began after request `served`.
    pub(crate) fn connected(&mut self, served: u64) {
        self.health.phase = Phase::Watching;
        self.health.last_error = None;
        self.cut_off = false;
        self.served = served;
    }

    pub(crate) fn failed(&mut self, failures: u32, error: String) {
        self.health = Health { phase: Phase::BackingOff, failures, last_error: Some(error) };
        self.cut_off = true;
    }

    /// Without a source, the store's own writers are the truth.
    pub(crate) fn has_served(&self, request: u64) -> bool {
        self.health.phase == Phase::NoSource || (self.served >= request && !self.cut_off)
    }
}
