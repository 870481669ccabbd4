//! Decides when a source proves that its store has caught up, and when it gives up on the cheap
//! proof.
//!
//! The cheap proof is to ask the source for its current version, and to see the watch reach it. If
//! the source cannot say, or the watch does not get there, a list is the proof.

use std::time::Duration;

use super::pacing::RECOVERY;
use crate::store::Request;
use crate::time::Time;

/// The time-out of a watch that has to reach the current version. A Kubernetes API server sends a
/// bookmark two seconds before a watch ends, so a quiet watch reports its version within about one.
pub(super) const PROBING_WATCH: Duration = Duration::from_secs(3);

/// How many times the patience for a write a watch may stand still. An API server that cannot ask
/// etcd for its progress waits for up to two of etcd's reports, which kubeadm sets 5 s apart, and
/// then for the next bookmark.
const LONGEST_STALL: u32 = 3;

/// How many times that patience a watch is given if it keeps advancing.
const LONGEST_PROBE: u32 = 12;

/// How long a source is listed instead of probed, after its watch has failed to arrive. The cause is
/// usually the server's set-up, but may have been a passing lag.
const UNPROBED: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy)]
enum Proof {
    /// The watch is to reach the current version. Each new version extends `deadline`, but not past
    /// `limit`.
    Probe {
        deadline: Time,
        limit: Time,
    },
    List,
}

pub(super) struct CatchUp {
    patience: Duration,
    /// What the store has asked for and not yet received.
    demand: Option<Request>,
    /// The proof that is under way, and whether it counts towards the pace.
    proof: Option<(Proof, bool)>,
    /// The paced proofs since there was last none for [`RECOVERY`].
    rounds: u32,
    /// The earliest start of the next paced proof.
    not_before: Time,
    /// The earliest start of the next probe.
    probes_from: Time,
}

impl CatchUp {
    pub(super) fn new(patience: Duration) -> Self {
        let (not_before, probes_from) = (Time::START, Time::START);
        Self { patience, demand: None, proof: None, rounds: 0, not_before, probes_from }
    }

    pub(super) fn set_demand(&mut self, demand: Option<Request>) {
        self.demand = demand;
    }

    /// Returns when a proof has to begin, or a probe has to give way to a list.
    pub(super) fn due(&self) -> Time {
        match (self.proof, self.demand) {
            (Some((Proof::Probe { deadline, .. }, _)), _) => deadline,
            (None, Some(Request::CatchUp)) => Time::START,
            (None, Some(Request::PacedCatchUp)) => self.not_before,
            _ => Time::NEVER,
        }
    }

    pub(super) fn is_probing(&self) -> bool {
        matches!(self.proof, Some((Proof::Probe { .. }, _)))
    }

    pub(super) fn may_probe(&self, now: Time) -> bool {
        !self.is_probing() && now >= self.probes_from
    }

    pub(super) fn begin_probe(&mut self, now: Time) {
        let limit = now + self.patience.saturating_mul(LONGEST_PROBE);
        let deadline = now + self.patience.saturating_mul(LONGEST_STALL);
        self.begin(now, Proof::Probe { deadline, limit });
    }

    pub(super) fn begin_list(&mut self, now: Time) {
        if self.is_probing() {
            self.probes_from = now + UNPROBED;
        }
        self.begin(now, Proof::List);
    }

    pub(super) fn watch_advanced(&mut self, now: Time) {
        if let Some((Proof::Probe { deadline, limit }, _)) = &mut self.proof {
            *deadline = (now + self.patience.saturating_mul(LONGEST_STALL)).min(*limit);
        }
    }

    /// Ends the proof that is under way, whether it succeeded or not. `pause` returns the delay that
    /// would follow that many failed lists.
    pub(super) fn end(&mut self, now: Time, pause: impl FnOnce(u32) -> Duration) {
        if let Some((_, true)) = self.proof.take() {
            self.rounds = self.rounds.saturating_add(1);
            self.not_before = now + pause(self.rounds);
        }
    }

    fn begin(&mut self, now: Time, proof: Proof) {
        if self.proof.is_none() && now - self.not_before >= RECOVERY {
            self.rounds = 0;
        }
        let is_paced =
            self.proof.map_or(self.demand == Some(Request::PacedCatchUp), |(_, was)| was);
        self.proof = Some((proof, is_paced));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::informer::{Call, Command, InformerOptions, Input, Page, Session};
    use crate::store::Store;
    use crate::testing::ManualClock;

    const SECOND: Duration = Duration::from_secs(1);

    /// A source that can report its version, and whose watch is open at version 1.
    struct Source {
        session: Session<u8, u8>,
        store: Store<u8, u8>,
        clock: ManualClock,
    }

    impl Source {
        fn new() -> Self {
            let clock = ManualClock::new();
            let store = Store::keyed_by(|n: &u8| *n).clock(&clock).build();
            let mut options = InformerOptions::new().ordered_versions();
            (options.reports_version, options.jitter_seed) = (true, Some(0));
            let session = Session::attach(store.clone(), options).unwrap();
            let mut source = Self { session, store, clock };
            assert_eq!(source.next(Input::Tick), "list");
            assert_eq!(source.next(Input::Page(Page::new([], "1"))), "watch");
            source.next(Input::Connected);
            source
        }

        fn next(&mut self, input: Input<u8, u8>) -> &'static str {
            match self.session.handle_fully(input) {
                Some(Command::Call(Call::List(_))) => "list",
                Some(Command::Call(Call::Watch(watch))) if watch.asks_version => "probe",
                Some(Command::Call(Call::Watch(_))) => "watch",
                _ => "",
            }
        }

        fn connect_at(&mut self, current: &str) {
            self.next(Input::CurrentVersion(current.to_owned()));
            self.next(Input::Connected);
        }

        fn reach(&mut self, version: u32) -> &'static str {
            self.next(Input::Bookmark(version.to_string()))
        }

        fn after(&mut self, span: Duration) -> &'static str {
            self.clock.advance(span);
            self.next(Input::Tick)
        }

        fn has_answered(&self, request: u64) -> bool {
            self.store.sources_doubt(request).is_none()
        }
    }

    #[test]
    fn a_watch_that_reaches_the_current_version_needs_no_list() {
        let mut source = Source::new();
        let request = source.store.request(Request::CatchUp);
        assert_eq!(source.next(Input::Tick), "probe");
        source.connect_at("5");
        source.reach(4);
        assert!(!source.has_answered(request));
        source.reach(5);
        assert!(source.has_answered(request));
        assert_eq!([source.after(Duration::ZERO), source.after(20 * SECOND)], ["", ""]);
    }

    #[test]
    fn a_version_that_was_read_before_a_request_does_not_answer_it() {
        let mut source = Source::new();
        let first = source.store.request(Request::CatchUp);
        assert_eq!(source.next(Input::Tick), "probe");
        let second = source.store.request(Request::CatchUp);
        source.connect_at("5");
        let calls = [source.reach(5), source.next(Input::Tick)].concat();
        assert_eq!((source.has_answered(first), source.has_answered(second)), (true, false));
        assert_eq!(calls, "probe");
    }

    #[test]
    fn a_watch_that_stalls_or_never_arrives_gives_way_to_a_list() {
        for (is_advancing, seconds) in [(false, 15), (true, 60)] {
            let mut source = Source::new();
            source.store.request(Request::CatchUp);
            assert_eq!(source.next(Input::Tick), "probe");
            source.connect_at("1000");
            for second in 1..seconds {
                assert_eq!(source.after(SECOND), "");
                if is_advancing {
                    source.reach(second + 1);
                }
            }
            assert_eq!(source.after(SECOND), "list");
        }
    }

    #[test]
    fn paced_requests_wait_ever_longer_and_others_do_not() {
        let mut source = Source::new();
        let mut probes = 0;
        for _ in 0..600 {
            source.store.request(Request::PacedCatchUp);
            if source.after(SECOND / 10) == "probe" {
                probes += 1;
                source.connect_at("1");
            }
        }
        assert!((7..=9).contains(&probes), "{probes} in a minute");
        source.store.request(Request::CatchUp);
        assert_eq!(source.next(Input::Tick), "probe");
    }
}
