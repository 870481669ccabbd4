//! Lets the controller work by itself, within a budget of requests, and checks that it settles.

use deltafifo::controller::KeyState;

use super::ops::{Change, Creation, Fate, Query};
use super::writes::Request;
use super::{APPS, CHILDREN, Day, source_of};
use crate::compare::controller::Return;
use crate::compare::input::{Below, KEYS};
use crate::compare::{Verdict, same};
use crate::reference::pace::{most_watches, most_writes};
use crate::reference::{Key, Millis};

/// More than every backoff, time-out and patience, one after another.
const SETTLE_TIME: Millis = 600_000;
/// The most rounds of runs that may follow each other while no time passes.
const MAX_ROUNDS: usize = 100;

impl Day {
    /// Each run creates a child with a new name if it finds none, as most operators do.
    pub(super) fn work(&mut self, span: Millis, creation: Creation) -> Verdict {
        let (began, mut writes) = (self.now(), [0; KEYS as usize]);
        let handler = |day: &mut Self, app: Key| {
            let owner = Below(app as u8);
            if app >= 3 || day.read(app, CHILDREN, Query::Owner(owner))? != Some(Vec::new()) {
                return Ok(Return::Unknown);
            }
            let (count, elapsed) = (&mut writes[usize::from(app)], day.now() - began);
            *count += 1;
            if *count > most_writes(elapsed) {
                return Err(format!("a flood of {count} writes by {app} in {elapsed} ms"));
            } else if *count > 5 {
                day.reached.insert("a write kept failing");
            }
            day.names += 2;
            let Creation { partition, flaw, fate, is_named } = creation;
            let (key, change) = (day.names + partition.key(), Change::Put(owner, flaw));
            day.write(app, Request { store: CHILDREN, key, change, fate, is_named }, 2);
            Ok(if fate == Fate::Answered { Return::Done } else { Return::Failed })
        };
        for source in &mut self.sources {
            source.drain(began)?;
            source.needs_no_list = self.setup.ordered_versions && source.is_up_to_date();
        }
        let watches = self.sources.each_ref().map(|source| source.watches());
        self.run_until(span, handler, |_| false)?;
        for (source, before) in self.sources.iter_mut().zip(watches) {
            let count = source.watches() - before;
            // No watch is renewed within so short a time, unless it was opened to catch up.
            if std::mem::take(&mut source.needs_no_list) && count > 2 && span < 10_000 {
                self.reached.insert("a catch-up without a list");
            }
            if count > most_watches(span) {
                return Err(format!("a flood of {count} watches in {span} ms"));
            }
        }
        Ok(())
    }

    /// Ends the faults, and checks that each wait ends and that each key has seen the final state.
    pub(super) fn settle(&mut self) -> Verdict {
        self.resume();
        // The keys of a partition that stays away must end, unless the controller has yet to start.
        let has_started = self.sources[..2].iter().any(|source| source.has_ever_synced);
        let is_kept = |day: &Self, source: usize| {
            has_started && source / 2 == APPS && day.sources[source].is_removed
        };
        let unwatched: Vec<Key> =
            (0..KEYS.into()).filter(|&app| is_kept(self, source_of(APPS, app))).collect();
        for source in 0..self.sources.len() {
            self.sources[source].correct_flaws();
            if !is_kept(self, source) {
                self.sources[source].repair();
            }
        }
        self.run_until_idle(&unwatched, false)?;
        self.reached.extend(unwatched.first().map(|_| "a key's partition stayed away"));

        for source in &mut self.sources {
            source.repair();
        }
        self.run_until_idle(&Vec::from_iter(0..KEYS.into()), true)?;
        (0..KEYS.into()).try_for_each(|app| self.check_last_run(app))
    }

    /// Each run reads again what the key's run before it did.
    fn run_until_idle(&mut self, apps: &[Key], needs_sources: bool) -> Verdict {
        let handler = |day: &mut Self, app: Key| {
            for (store, query) in day.apps[usize::from(app)].habits.clone() {
                day.read(app, store, query)?;
            }
            Ok(Return::Unknown)
        };
        let busy = |day: &Self| {
            let mut reports = apps.iter().map(|app| (app, day.runs.handle.explain(app)));
            reports.find(|(_, report)| !matches!(report.state, KeyState::Idle | KeyState::Parked))
        };
        let is_over = |day: &Self| {
            let are_up_to_date = day.sources.iter().all(|source| source.is_up_to_date());
            (are_up_to_date || !needs_sources) && busy(day).is_none()
        };
        self.run_until(SETTLE_TIME, handler, is_over)?;
        busy(self).map_or(Ok(()), |(app, report)| Err(format!("{app} never settles: {report:?}")))
    }

    fn check_last_run(&self, app: Key) -> Verdict {
        if self.sources[source_of(APPS, app)].history.newest(app).is_none() {
            return Ok(());
        }
        let reads = &self.apps[usize::from(app)].reads;
        if !self.apps[usize::from(app)].had_subject {
            return Err(format!("{app} has not run on its object"));
        }
        reads.iter().try_for_each(|read| {
            let truth = self.truth(read, |source| Some(self.sources[source].history.version()));
            same(&format!("{app}'s last answer to {:?}", read.query), &read.answer, &Some(truth))
        })
    }

    /// Passes time in growing steps. After each, the informers and the handlers do all that they can.
    fn run_until(
        &mut self,
        span: Millis,
        mut handler: impl FnMut(&mut Self, Key) -> Verdict<Return>,
        is_over: impl Fn(&Self) -> bool,
    ) -> Verdict {
        let began = self.now();
        loop {
            let mut rounds = 0;
            while self.round(&mut handler)? {
                rounds += 1;
                if rounds > MAX_ROUNDS {
                    return Err(format!("a loop of runs: {:?}", self.runs.handle.hottest(1)));
                }
            }
            let elapsed = self.now() - began;
            if elapsed >= span || is_over(self) {
                return Ok(());
            }
            self.pass((elapsed / 2).clamp(10, 15_000).min(span - elapsed));
        }
    }

    /// Returns `true` if anything happened.
    fn round(
        &mut self,
        handler: &mut impl FnMut(&mut Self, Key) -> Verdict<Return>,
    ) -> Verdict<bool> {
        let (now, mut has_moved) = (self.now(), false);
        for source in &mut self.sources {
            has_moved |= source.drain(now)?;
        }
        self.poll()?;
        for app in self.running() {
            let how = handler(self, app)?;
            self.end(app, how);
            self.poll()?;
            has_moved = true;
        }
        Ok(has_moved)
    }
}
