//! Which fault strikes next: scripted ones first, then seeded ones.

use std::hash::{DefaultHasher, Hash, Hasher};

/// A way in which a [`FakeSource`](super::FakeSource) can misbehave, once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Fault {
    /// The open watch, or the next, breaks.
    DroppedWatch,
    /// The open watch, or the next, is told that its version has expired.
    ExpiredVersion,
    /// The last page of the next list fails.
    ListCutShort,
    /// The next event is sent twice.
    DuplicateEvent,
    /// The next object that is sent, in a list or an event, does not decode.
    BadObject,
    /// The next call hangs until the source is [healed](super::FakeSource::heal).
    Hang,
    /// The next call panics.
    Panic,
}

#[derive(Default)]
pub(super) struct Faults {
    pub(super) scripted: Vec<Fault>,
    /// The seed, and the chance at each opportunity.
    pub(super) seeded: Option<(u64, f64)>,
    opportunities: u64,
    pub(super) struck: u64,
}

impl Faults {
    /// Whether `fault` strikes at this opportunity for it.
    pub(super) fn strikes(&mut self, fault: Fault) -> bool {
        self.opportunities += 1;
        let by_chance = self.seeded.is_some_and(|(seed, chance)| {
            let mut dice = DefaultHasher::new();
            (seed, self.opportunities).hash(&mut dice);
            f64::from(dice.finish() as u32) < chance * (f64::from(u32::MAX) + 1.0)
        });
        let scripted =
            self.scripted.iter().position(|&next| next == fault).map(|at| self.scripted.remove(at));
        let strikes = scripted.is_some() || by_chance;
        self.struck += u64::from(strikes);
        strikes
    }
}
