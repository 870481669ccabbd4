//! Decides when a fault occurs, from a script or from a seed.

/// A single fault that a [`FakeSource`](super::FakeSource) can produce.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Fault {
    /// The open watch fails. If none is open, the next one does.
    DroppedWatch,
    /// The open watch fails because its version has expired. If none is open, the next one does.
    ExpiredVersion,
    /// The last page of the next list fails. A streamed list breaks half-way.
    ListCutShort,
    /// The next event is sent twice.
    DuplicateEvent,
    /// The next object that is sent, in a list or an event, does not decode.
    BadObject,
    /// The next call hangs until the source is [healed](super::FakeSource::heal).
    Hang,
    /// The next call panics.
    Panic,
    /// The next call fails as throttled, without saying how long to wait.
    Throttled,
    /// The next streamed list is refused, so the informer has to fetch it in pages.
    StreamRefused,
}

#[derive(Default)]
pub(super) struct Faults {
    pub(super) scripted: Vec<Fault>,
    /// The random number generator, and the probability of a fault at each opportunity.
    pub(super) seeded: Option<(fastrand::Rng, f64)>,
    pub(super) struck: u64,
}

impl Faults {
    /// Returns `true` if `fault` occurs at this opportunity.
    pub(super) fn strikes(&mut self, fault: Fault) -> bool {
        let by_chance = self.seeded.as_mut().is_some_and(|(dice, chance)| dice.f64() < *chance);
        let scripted =
            self.scripted.iter().position(|&next| next == fault).map(|at| self.scripted.remove(at));
        let strikes = scripted.is_some() || by_chance;
        self.struck += u64::from(strikes);
        strikes
    }
}
