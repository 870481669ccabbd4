//! Which fault strikes next: scripted ones first, then seeded ones.

/// A way in which a [`FakeSource`](super::FakeSource) can misbehave, once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Fault {
    /// The open watch, or the next, breaks.
    DroppedWatch,
    /// The open watch, or the next, is told that its version has expired.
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
    /// The next call is told that the source is busy, with no time to wait.
    Throttled,
    /// The next streamed list is refused, so that it has to come in pages.
    StreamRefused,
}

#[derive(Default)]
pub(super) struct Faults {
    pub(super) scripted: Vec<Fault>,
    /// The dice, and the chance at each opportunity.
    pub(super) seeded: Option<(fastrand::Rng, f64)>,
    pub(super) struck: u64,
}

impl Faults {
    /// Whether `fault` strikes at this opportunity for it.
    pub(super) fn strikes(&mut self, fault: Fault) -> bool {
        let by_chance = self.seeded.as_mut().is_some_and(|(dice, chance)| dice.f64() < *chance);
        let scripted =
            self.scripted.iter().position(|&next| next == fault).map(|at| self.scripted.remove(at));
        let strikes = scripted.is_some() || by_chance;
        self.struck += u64::from(strikes);
        strikes
    }
}
