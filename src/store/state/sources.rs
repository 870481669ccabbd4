//! What a store knows about one source: whether it is connected, which version it has reached, and
//! which list requests it has yet to serve.

use std::cmp::Ordering;
use std::time::Duration;

use crate::status::{Health, Phase};

/// Compares two decimal versions, by length and then by bytes. `None` if either is not a positive
/// number without leading zeros: Kubernetes gives `"0"` another meaning, and promises no order for
/// other text.
pub(crate) fn compare_versions(left: &str, right: &str) -> Option<Ordering> {
    (is_decimal(left) && is_decimal(right)).then(|| (left.len(), left).cmp(&(right.len(), right)))
}

fn is_decimal(version: &str) -> bool {
    !version.is_empty()
        && !version.starts_with('0')
        && version.bytes().all(|it| it.is_ascii_digit())
}

/// The properties that a source declares when it is attached.
#[derive(Clone, Debug)]
pub(crate) struct SourceTraits {
    /// Whether its versions are decimal numbers that increase with each change.
    pub(crate) ordered_versions: bool,
    /// If set, it lists only the keys with this [leading text](crate::util::hash::leading_text).
    pub(crate) namespace: Option<Box<str>>,
    /// How long a wait for a write continues without a watch event before it requests a list.
    pub(crate) write_patience: Duration,
}

impl Default for SourceTraits {
    fn default() -> Self {
        Self { ordered_versions: false, namespace: None, write_patience: Duration::from_secs(5) }
    }
}

#[derive(Default)]
pub(crate) struct SourceState {
    health: Health,
    traits: SourceTraits,
    /// The source failed or stopped, so the store may be missing changes.
    cut_off: bool,
    /// No watch is open, and no list has just ended.
    between_watches: bool,
    /// The number of the latest request for a list.
    requested: u64,
    /// The latest request that was followed by a complete list and then a watch.
    served: u64,
    /// The version that the store has reached. It is empty if that is not known.
    high_water: String,
    /// How many times `high_water` has changed.
    progress: u64,
}

/// The methods through which the source's driver reports its state.
impl SourceState {
    pub(crate) fn set_phase(&mut self, phase: Phase) {
        self.health.phase = phase;
    }

    pub(crate) fn set_failures(&mut self, failures: u32) {
        self.health.failures = failures;
    }

    /// Records that a watch is open, following a list that began after request `served`.
    pub(crate) fn connected(&mut self, served: u64) {
        self.health.phase = Phase::Watching;
        (self.health.last_error, self.health.throttled) = (None, false);
        (self.cut_off, self.between_watches) = (false, false);
        self.served = served;
    }

    /// Records that a watch has ended without an error, or that another call has begun.
    pub(crate) fn no_watch_is_open(&mut self) {
        self.between_watches = true;
    }

    pub(crate) fn failed(&mut self, health: Health) {
        self.health = health;
        self.cut_off = true;
    }

    /// Records that the source has been silent for too long. Its call has not timed out, but a
    /// missing key can no longer be reported as absent.
    pub(crate) fn went_silent(&mut self) {
        if self.health.phase == Phase::Watching {
            self.health.phase = Phase::Connecting;
        }
        self.cut_off = true;
    }

    /// Records that the store has every change up to `version`, which comes from an event, a
    /// bookmark or a complete list.
    #[inline]
    pub(crate) fn reached(&mut self, version: &str) {
        let is_behind = self.traits.ordered_versions
            && compare_versions(version, &self.high_water) == Some(Ordering::Less);
        if !version.is_empty() && !is_behind && version != self.high_water {
            version.clone_into(&mut self.high_water);
            self.progress += 1;
        }
    }

    pub(crate) fn health(&self) -> &Health {
        &self.health
    }

    pub(crate) fn requested(&self) -> u64 {
        self.requested
    }
}

impl SourceState {
    /// Attaches a source. Returns `false` if another source is already attached.
    pub(super) fn attach(&mut self, traits: SourceTraits) -> bool {
        let is_free = matches!(self.health.phase, Phase::NoSource | Phase::Stopped);
        if is_free {
            self.health = Health { phase: Phase::Listing, ..Health::default() };
            self.traits = traits;
            self.high_water.clear();
        }
        is_free
    }

    pub(super) fn detach(&mut self) {
        self.health.phase = Phase::Stopped;
        self.cut_off = true;
    }

    pub(super) fn request_list(&mut self, request: u64) {
        self.requested = request;
    }

    /// Records a complete list. This clears the high-water mark, because the source's history may
    /// have been rewound.
    pub(super) fn list_completed(&mut self) {
        // A stopped source stays cut off, because no watch will follow this list.
        self.cut_off = self.health.phase == Phase::Stopped;
        self.between_watches = false;
        self.high_water.clear();
    }

    pub(super) fn traits(&self) -> &SourceTraits {
        &self.traits
    }

    pub(super) fn is_cut_off(&self) -> bool {
        self.cut_off
    }

    /// Returns `true` if no source was ever attached. The store's own writers are then
    /// authoritative.
    pub(super) fn is_absent(&self) -> bool {
        self.health.phase == Phase::NoSource
    }

    pub(super) fn has_served(&self, request: u64) -> bool {
        self.is_absent() || (self.served >= request.min(self.requested) && !self.cut_off)
    }

    /// Returns the version that the store has reached. Returns `None` while the source is cut off
    /// or has no open watch, because it may come back with a different history.
    pub(super) fn high_water(&self) -> Option<&str> {
        let is_connected = !self.cut_off && !self.between_watches;
        Some(self.high_water.as_str()).filter(|version| !version.is_empty() && is_connected)
    }

    pub(super) fn has_reached(&self, version: &str) -> bool {
        self.high_water().is_some_and(|reached| {
            let order = compare_versions(reached, version);
            reached == version || (self.traits.ordered_versions && order == Some(Ordering::Greater))
        })
    }

    /// Returns `true` if a watch that keeps advancing will reach or pass `version`.
    pub(super) fn will_reach(&self, version: &str) -> bool {
        self.traits.ordered_versions && is_decimal(version)
    }

    pub(super) fn progress(&self) -> u64 {
        self.progress
    }
}
