//! What a store knows about one source: whether it is connected, which version it has reached, and
//! which requests to catch up it has yet to answer.

use std::any::Any;
use std::cmp::Ordering;
use std::task::Waker;
use std::time::Duration;

use crate::status::{Health, Phase};
use crate::wait::Wakers;

/// Compares two decimal versions, by length and then by bytes. `None` if either is not a positive
/// number without leading zeros: Kubernetes gives `"0"` another meaning, and promises no order for
/// other text.
pub(crate) fn compare_versions(left: &str, right: &str) -> Option<Ordering> {
    (is_decimal(left) && is_decimal(right)).then(|| (left.len(), left).cmp(&(right.len(), right)))
}

fn is_decimal(version: &str) -> bool {
    !version.is_empty()
        && !version.starts_with('0')
        && version.bytes().all(|byte| byte.is_ascii_digit())
}

/// The name of a namespace, and the function that returns the namespace of a key.
pub(crate) type Namespace = (Box<str>, fn(&dyn Any) -> Option<&str>);

/// The properties that a source declares when it is attached.
#[derive(Clone, Debug)]
pub(crate) struct SourceTraits {
    /// Whether its versions are decimal numbers that increase with each change.
    pub(crate) ordered_versions: bool,
    /// If set, it lists only the keys in this namespace.
    pub(crate) namespace: Option<Namespace>,
    /// Whether an object can leave the source's view and still exist.
    pub(crate) has_selector: bool,
    /// How long a wait for a write continues without a watch event before it asks for a catch-up.
    pub(crate) write_patience: Duration,
}

impl Default for SourceTraits {
    fn default() -> Self {
        let write_patience = Duration::from_secs(5);
        Self { ordered_versions: false, namespace: None, has_selector: false, write_patience }
    }
}

/// How a source is asked to prove that the store has everything that was written before now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Request {
    /// With its cheapest proof, and no more often than it would retry a failing list. Any number of
    /// failures can cause these.
    PacedCatchUp,
    /// With its cheapest proof, at once.
    CatchUp,
    /// With a list, at once.
    List,
}

/// The numbers of the latest requests to a source, and of the latest one that it has answered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Demand {
    pub(crate) paced_catch_up: u64,
    pub(crate) catch_up: u64,
    pub(crate) list: u64,
    pub(crate) answered: u64,
}

impl Demand {
    /// Returns the most urgent request that is open. The last list began after the request `listed`.
    pub(crate) fn open(self, listed: u64) -> Option<Request> {
        let open = [
            (self.list > listed, Request::List),
            (self.catch_up > self.answered, Request::CatchUp),
            (self.paced_catch_up > self.answered, Request::PacedCatchUp),
        ];
        open.into_iter().find_map(|(is_open, request)| is_open.then_some(request))
    }
}

/// A failure that will last until someone changes the source.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(not(feature = "kube"), allow(dead_code, reason = "only a Kubernetes source says so"))]
pub(crate) enum Denial {
    Forbidden,
    /// The source has no such collection.
    NotServed,
}

/// How much the controllers that have declared a store need it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(not(feature = "controller"), expect(dead_code))]
pub(crate) enum Need {
    Unstated,
    Optional,
    Required,
}

#[derive(Default)]
pub(crate) struct SourceState {
    /// The cause of the latest failure, if that was a denial.
    pub(crate) denial: Option<Denial>,
    /// The time of the first survey since the source was last heard.
    #[cfg(feature = "metrics")]
    pub(super) last_contact: Option<crate::time::Time>,
    health: Health,
    traits: SourceTraits,
    /// The source failed or stopped, so the store may be missing changes.
    cut_off: bool,
    /// No watch is open, and no list has just ended.
    between_watches: bool,
    demand: Demand,
    /// Wakes the source's driver when `demand` has changed, or when it must stop.
    driver: Option<(Demand, Waker)>,
    /// A request, and the source's current version at some time after that request. Reaching the
    /// version answers the request.
    target: Option<(u64, Box<str>)>,
    /// The latest request for a list that was followed by a complete list and then a watch.
    served: u64,
    /// The version that the store has reached. It is empty if that is not known.
    high_water: String,
    /// How many times `high_water` has changed.
    progress: u64,
    /// The version before the latest series of bookmarks, and `progress` after that series.
    before_bookmarks: Option<(Box<str>, u64)>,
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
        (self.served, self.denial) = (served, None);
        self.heard();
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
        self.heard();
        let is_behind = self.traits.ordered_versions
            && compare_versions(version, &self.high_water) == Some(Ordering::Less);
        if !version.is_empty() && !is_behind && version != self.high_water {
            version.clone_into(&mut self.high_water);
            self.progress += 1;
        }
    }

    /// Like [`reached`](Self::reached), for a bookmark.
    pub(crate) fn passed(&mut self, version: &str) {
        let before = self.version_of_latest_change().into();
        self.reached(version);
        self.before_bookmarks = Some((before, self.progress));
    }

    /// Returns a version that another source of the same objects must reach to have all that this
    /// one has, which includes the catch-up `since`. It ignores bookmarks, since the
    /// other source gets its own at other times.
    #[cfg(feature = "controller")]
    pub(crate) fn latest_change(&self, since: u64) -> Option<&str> {
        self.high_water()
            .filter(|_| self.has_answered(since) && self.has_served(self.demand.list))?;
        Some(self.version_of_latest_change()).filter(|version| self.will_reach(version))
    }

    #[inline]
    fn heard(&mut self) {
        #[cfg(feature = "metrics")]
        self.last_contact.take();
    }

    /// Returns `true` if the source lacks a collection that nobody requires, which is no fault.
    pub(crate) fn is_not_installed(&self, need: Need) -> bool {
        need == Need::Optional && self.denial == Some(Denial::NotServed)
    }

    fn version_of_latest_change(&self) -> &str {
        match &self.before_bookmarks {
            Some((version, progress)) if *progress == self.progress => version,
            _ => &self.high_water,
        }
    }

    pub(crate) fn health(&self) -> &Health {
        &self.health
    }

    pub(crate) fn demand(&self) -> Demand {
        self.demand
    }

    pub(crate) fn traits(&self) -> &SourceTraits {
        &self.traits
    }

    pub(crate) fn set_target(&mut self, request: u64, version: &str) {
        self.target = Some((request, version.into()));
    }

    /// Arranges to wake `driver` once the demand differs from `noticed`.
    pub(crate) fn wake_on_demand(&mut self, noticed: Demand, driver: Waker) {
        self.driver = Some((noticed, driver));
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

    pub(crate) fn detach(&mut self) {
        self.health.phase = Phase::Stopped;
        self.cut_off = true;
        (self.driver, self.target) = (None, None);
    }

    pub(super) fn request(&mut self, request: Request, number: u64) {
        match request {
            Request::PacedCatchUp => self.demand.paced_catch_up = number,
            Request::CatchUp => self.demand.catch_up = number,
            Request::List => self.demand.list = number,
        }
    }

    pub(super) fn answer(&mut self, request: u64) {
        self.demand.answered = self.demand.answered.max(request);
    }

    #[inline]
    pub(super) fn has_target(&self) -> bool {
        self.target.is_some()
    }

    /// Answers the target's request if the store has reached its version, and wakes the driver if
    /// the demand has changed.
    pub(super) fn settle(&mut self, woken: &mut Wakers) {
        if let Some((request, version)) = &self.target
            && self.has_reached(version)
        {
            self.answer(*request);
            self.target = None;
        }
        if self.driver.as_ref().is_some_and(|(noticed, _)| *noticed != self.demand) {
            self.wake_driver(woken);
        }
    }

    pub(super) fn wake_driver(&mut self, woken: &mut Wakers) {
        woken.extend(self.driver.take().map(|(_, waker)| waker));
    }

    /// Returns the key's namespace if the source is limited to another.
    pub(super) fn excluded_namespace<'a>(&self, key: &'a dyn Any) -> Option<&'a str> {
        let (own, namespace_of) = self.traits.namespace.as_ref()?;
        namespace_of(key).filter(|&namespace| namespace != &**own)
    }

    pub(super) fn answered(&self) -> u64 {
        self.demand.answered
    }

    /// Returns `true` if the store has caught up since `request`, or there is no source.
    pub(super) fn has_answered(&self, request: u64) -> bool {
        self.answered_up_to() >= request
    }

    #[inline]
    pub(super) fn answered_up_to(&self) -> u64 {
        if self.is_absent() { u64::MAX } else { self.demand.answered }
    }

    /// Returns `true` if the source has done all that it was asked to.
    pub(super) fn is_idle(&self) -> bool {
        let Demand { paced_catch_up, catch_up, list, .. } = self.demand;
        self.has_answered(paced_catch_up.max(catch_up)) && self.has_served(list)
    }

    /// Records a complete list. This clears the high-water mark, because the source's history may
    /// have been rewound.
    pub(super) fn list_completed(&mut self) {
        // A stopped source stays cut off, because no watch will follow this list.
        self.cut_off = self.health.phase == Phase::Stopped;
        (self.between_watches, self.target, self.denial) = (false, None, None);
        self.high_water.clear();
    }

    pub(crate) fn is_cut_off(&self) -> bool {
        self.cut_off
    }

    /// Returns `true` if no source was ever attached. The store's own writers are then
    /// authoritative.
    pub(super) fn is_absent(&self) -> bool {
        self.health.phase == Phase::NoSource
    }

    pub(super) fn has_served(&self, request: u64) -> bool {
        self.is_absent() || (self.served >= request.min(self.demand.list) && !self.cut_off)
    }

    /// Returns the version that the store has reached. Returns `None` while the source is cut off
    /// or has no open watch, because it may come back with a different history.
    pub(super) fn high_water(&self) -> Option<&str> {
        let is_connected = !self.cut_off && !self.between_watches;
        Some(self.high_water.as_str()).filter(|version| !version.is_empty() && is_connected)
    }

    pub(crate) fn has_reached(&self, version: &str) -> bool {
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
