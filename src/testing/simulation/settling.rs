//! Ends the faults of a run, lets the program settle, and judges where it ends up.

use std::time::Duration;

use super::process::Trouble;
use super::run::Run;
use super::server::first_broken;
use super::story::Violation;
use crate::controller::hooks::KeyStatus;
use crate::controller::{KeyState, Reason};
use crate::time::Time;

const SECOND: Duration = Duration::from_secs(1);
const INSTANT: Duration = Duration::from_millis(1);

/// How long the faults last after the last step or fault, so that a handler which sleeps meets them too.
const AFTERMATH: Duration = Duration::from_secs(10);
/// A requeue of this length is a safety net, and no way to react to a change.
const LONG_REQUEUE: Duration = Duration::from_secs(60);
/// A program that has done nothing for this long is quiet. A store reconnects sooner, and a long requeue
/// that a run had asked for just before comes later.
pub(super) const SILENCE: Duration = Duration::from_secs(50);
/// For how many seconds work may go on that is under way when the time to settle ends.
const LAST_SECONDS: u32 = 60;
/// How often keys get their next attempt, if they are still in trouble when that time ends.
const LAST_ATTEMPTS: u32 = 3;
/// With no limit on the time to settle, a run ends between these times.
const UNLIMITED: [Duration; 2] = [Duration::from_secs(300), Duration::from_secs(86_400)];

/// How a key stands.
#[derive(Clone, Copy, PartialEq)]
enum Standing {
    AtRest,
    /// It will run by itself in this time, because it was not ready or polls often.
    Retrying(Duration),
    Failing(Duration),
    LongRequeue(Duration),
    /// It is in a run that a timer has brought.
    Periodic,
    Busy,
}

impl Standing {
    fn of(KeyStatus { report, is_in_trouble, requeued_for, .. }: &KeyStatus) -> Self {
        let left = report.next_run.unwrap_or_default();
        match (report.state, *requeued_for) {
            (KeyState::Idle | KeyState::Parked | KeyState::Elsewhere, _) => Self::AtRest,
            (KeyState::BackingOff, _) => Self::Failing(left),
            (KeyState::Delayed, Some(waited))
                if *is_in_trouble || waited.saturating_add(left) < LONG_REQUEUE =>
            {
                Self::Retrying(left)
            }
            (KeyState::Delayed, Some(_)) => Self::LongRequeue(left),
            _ if matches!(report.reason, Some(Reason::Requeued | Reason::Resync)) => Self::Periodic,
            _ => Self::Busy,
        }
    }

    fn next_attempt(self) -> Option<Duration> {
        if let Self::Retrying(left) | Self::Failing(left) = self { Some(left) } else { None }
    }
}

impl<S: Clone + Send + 'static> Run<'_, S> {
    /// A fault that is aimed at a later request stays pending. When it occurs, all this starts again.
    pub(super) fn settle(&mut self) {
        while !self.has_failed() {
            self.settling = None;
            self.journal(|journal| journal.interlude("Then:"));
            let mut struck = None;
            while struck.replace(self.server.lock().struck) != struck {
                self.pass(AFTERMATH);
            }
            self.end_faults();
            let verdict = self.judge();
            if !self.is_interrupted() {
                self.server.lock().check_cluster();
                return verdict
                    .into_iter()
                    .for_each(|violation| self.server.lock().fail(violation));
            }
        }
    }

    fn end_faults(&mut self) {
        self.journal(|journal| {
            journal.interlude("Then all faults end, and everything is left to settle:")
        });
        let mut was_disturbed = !std::mem::take(&mut self.lagging).is_empty();
        for process in self.processes.iter_mut().flatten() {
            was_disturbed |= !process.troubles.is_empty();
            process.set_trouble(Trouble::Frozen, false);
            process.set_trouble(Trouble::CutOff, false);
        }
        self.release_messages();
        self.handles().for_each(|handle| handle.resume());
        let mut server = self.server.lock();
        if was_disturbed {
            server.stir();
        }
        (self.shuffle, self.settling) = (None, Some(server.struck));
    }

    fn judge(&mut self) -> Option<Violation> {
        let (start, time) = (self.now(), self.simulation.settle_time);
        let [least, most] = if time == Duration::MAX { UNLIMITED } else { [time; 2] };
        let missed =
            if self.simulation.allows_polling { None } else { self.missed_trigger(start + most) };
        self.run_until(start + least);
        while self.now() < start + most && !self.is_interrupted() && !self.is_in_order() {
            self.run_until((self.now() + (self.now() - start)).min(start + most));
        }
        for _ in 0..LAST_ATTEMPTS {
            let latest = self.standings().filter_map(Standing::next_attempt).max();
            let Some(latest) = latest.filter(|&it| it <= UNLIMITED[1] && !self.is_in_order())
            else {
                break;
            };
            let before = self.active_at();
            self.run_until(self.now() + latest + INSTANT);
            self.await_silence(self.now() + least);
            if self.active_at() == before {
                break;
            }
        }
        let unsettled = self.unsettled().map(Violation::NeverSettles);
        unsettled
            .or_else(|| self.broken().map(Violation::Settled))
            .or(missed.map(Violation::MissedTrigger))
    }

    /// Returns a condition that is false while the program is quiet, until a long timer stirs it.
    fn missed_trigger(&mut self, end: Time) -> Option<String> {
        while self.await_silence(end) {
            let (condition, now, before) = (self.broken()?, self.now(), self.active_at());
            let long =
                |it: Standing| if let Standing::LongRequeue(left) = it { Some(left) } else { None };
            let [attempt, requeue] = [Standing::next_attempt, long].map(|due| {
                self.standings().filter_map(due).min().map_or(Time::NEVER, |left| now + left)
            });
            let is_tie = requeue == attempt;
            self.run_until(
                (if is_tie {
                    attempt + INSTANT
                } else {
                    now + (attempt - now).saturating_sub(INSTANT)
                })
                .min(end),
            );
            if self.active_at() != before || self.broken().is_none() {
                return Some(condition);
            }
            self.run_until((attempt + INSTANT).min(end));
        }
        None
    }

    /// Lets time pass until the program is quiet. Returns `false` if it is not before `end`.
    fn await_silence(&mut self, end: Time) -> bool {
        loop {
            self.run_until((self.active_at() + SILENCE).min(end));
            if self.now() >= end || self.is_interrupted() {
                return false;
            } else if self.now() < self.active_at() + SILENCE {
                continue;
            } else if self.is_idle() {
                return true;
            }
            self.run_until((self.now() + SECOND).min(end));
        }
    }

    /// Describes work that does not end. What is under way gets time to finish.
    fn unsettled(&mut self) -> Option<String> {
        let is_periodic = |key: &KeyStatus| Standing::of(key) == Standing::Periodic;
        let is_stuck =
            |key: &KeyStatus| matches!(Standing::of(key), Standing::Busy | Standing::Failing(_));
        let (mut periodic, mut stuck): (Vec<_>, Vec<_>) = self.keys().partition(is_periodic);
        stuck.retain(is_stuck);
        for _ in 0..LAST_SECONDS {
            if (periodic.is_empty() && stuck.is_empty()) || self.is_interrupted() {
                break;
            }
            self.run_until(self.now() + SECOND);
            let keys = Vec::from_iter(self.keys());
            periodic.retain(|left| keys.iter().any(|key| key.key == left.key && is_periodic(key)));
            // In a loop, the keys may take turns.
            stuck = keys.into_iter().filter(|key| !stuck.is_empty() && is_stuck(key)).collect();
        }
        let Some(KeyStatus { key, report, .. }) = stuck.into_iter().chain(periodic).next() else {
            let unsynced = self.handles().flat_map(|handle| handle.unsynced()).next();
            return unsynced.or_else(|| {
                (!self.has_owners()).then(|| "no replica works on one of its shards".to_owned())
            });
        };
        let is_looping = self.now() < self.active_at() + SILENCE;
        Some(match (report.state, report.waiting, self.hottest().filter(|_| is_looping)) {
            (KeyState::BackingOff, ..) => {
                format!("{key} keeps failing: {}", report.last_error.unwrap_or_default())
            }
            (.., Some((hottest, _))) => hottest,
            (_, Some(wait), _) => format!("{key} {wait}"),
            (state, ..) => format!("{key} stays in the state {state:?}"),
        })
    }

    fn is_idle(&self) -> bool {
        self.is_whole()
            && self.standings().all(|it| !matches!(it, Standing::Busy | Standing::Periodic))
    }

    fn is_in_order(&self) -> bool {
        self.is_idle()
            && !self.standings().any(|it| matches!(it, Standing::Failing(_)))
            && self.broken().is_none()
    }

    fn broken(&self) -> Option<String> {
        first_broken(&self.simulation.settled, &self.server.lock().world)
    }

    fn keys(&self) -> impl Iterator<Item = KeyStatus> {
        self.handles().flat_map(|handle| handle.keys())
    }

    fn standings(&self) -> impl Iterator<Item = Standing> {
        self.keys().map(|key| Standing::of(&key))
    }

    fn active_at(&self) -> Time {
        self.server.lock().active_at
    }

    /// Lets time pass, although a process may end and be started again meanwhile.
    fn run_until(&mut self, end: Time) {
        self.run_for(end - self.now());
        while self.now() < end && !self.is_interrupted() {
            self.run_for(end - self.now());
        }
    }
}
