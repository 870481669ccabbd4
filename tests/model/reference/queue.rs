//! A queue of deltas, in any mode.

use deltafifo::{Priority, TryError, WaitError};

use super::coalesce::{Step, coalesce};
use super::line::{Failures, Line, Policy, Request};
use super::object::{Change, Object};
use super::{Key, Millis, extract};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    History,
    Bounded(usize),
    Coalesce,
    Ordered,
}

pub type Work = (Key, Vec<Change>);

/// Steps that are handed out together.
#[derive(Debug, Default)]
struct Batch {
    steps: Vec<Step>,
    /// Some of it arrived after the last attempt began.
    untried: bool,
    /// The queue has not synced until this is dealt with.
    initial: bool,
    requests: Vec<Request>,
}

/// What the queue holds for a key. An ordered queue has one for each delta.
#[derive(Debug, Default)]
struct Entry {
    key: Key,
    lent: Batch,
    pending: Batch,
    failures: Failures,
}

impl Batch {
    fn changes(&self) -> Vec<Change> {
        self.steps.iter().map(|step| step.change).collect()
    }
}

#[derive(Debug)]
pub struct Queue {
    pub mode: Mode,
    pub line: Line,
    entries: Vec<Entry>,
    store_synced: bool,
}

impl Queue {
    pub fn new(mode: Mode, policy: Policy, now: Millis) -> Self {
        Self { mode, line: Line::new(policy, now), entries: Vec::new(), store_synced: false }
    }

    fn find(&self, key: Key) -> Option<usize> {
        self.entries.iter().position(|entry| entry.key == key)
    }

    fn remove(&mut self, key: Key) -> Entry {
        extract(&mut self.entries, |entry| entry.key == key).unwrap()
    }

    /// For a key that has new work and is not lent.
    fn request(&mut self, key: Key) {
        let Entry { pending, failures, .. } = &self.entries[self.find(key).unwrap()];
        if !self.line.is_ready(key) {
            self.line.request(key, Priority::Normal, &pending.requests, *failures);
        }
    }

    fn mode_coalesces(&self) -> bool {
        let held = self.entries.iter().map(|it| it.lent.steps.len() + it.pending.steps.len());
        match self.mode {
            Mode::Coalesce => true,
            Mode::Bounded(limit) => held.sum::<usize>() > limit,
            Mode::History | Mode::Ordered => false,
        }
    }

    fn coalesce(&mut self, at: usize) {
        let pending = &mut self.entries[at].pending;
        let net = coalesce(&pending.steps);
        self.line.coalesced += (pending.steps.len() - net.len()) as u64;
        if net.iter().any(|step| step.before.is_none() && step.change.after().is_none()) {
            self.line.reached.insert("deletion kept for a failed lease");
        }
        let deletions = |steps: &[Step]| {
            steps.iter().filter(|it| it.exposed && it.change.after().is_none()).count()
        };
        if deletions(&net) > 1 {
            self.line.reached.insert("several deletions of lent objects");
        }
        if net.is_empty() {
            self.line.reached.insert("cancelled out");
            *pending = Batch::default();
        }
        pending.steps = net;
    }

    /// The deltas of one write.
    pub fn push(&mut self, key: Key, steps: &[Step]) {
        if self.line.closed {
            return;
        }
        if self.mode == Mode::Ordered {
            for &step in steps {
                let pending = Batch { steps: vec![step], untried: true, ..Batch::default() };
                self.entries.push(Entry { key, pending, ..Entry::default() });
                self.line.schedule(key, Priority::Normal, self.line.now);
            }
            return;
        }
        let at = self.find(key).unwrap_or_else(|| {
            self.entries.push(Entry { key, ..Entry::default() });
            self.entries.len() - 1
        });
        self.entries[at].pending.steps.extend(steps);
        self.entries[at].pending.untried = true;
        self.entries[at].pending.requests.push(match steps[0].change {
            Change::Sync(_) => Request::ResyncedAt(self.line.now),
            _ => Request::ChangedAt(self.line.now),
        });
        if self.line.is_parked(key) {
            self.line.reached.insert("new delta on a parked key");
        }
        if self.line.is_parked(key) || self.mode_coalesces() {
            self.coalesce(at);
        }
        if self.line.lent.contains(&key) {
            self.line.reached.insert("delta behind a lease");
        } else if self.entries[at].pending.steps.is_empty() {
            self.line.withdraw(key);
            self.remove(key);
        } else {
            self.request(key);
        }
    }

    pub fn resync(&mut self, objects: &[Object]) {
        if self.line.closed {
            return;
        }
        for &object in objects {
            let pending = self.find(object.key).map(|at| &self.entries[at].pending.steps);
            if pending.is_none_or(Vec::is_empty) || self.line.is_parked(object.key) {
                self.push(object.key, &[Step::new(Some(object), Change::Sync(object))]);
            }
        }
        for key in self.line.parked_keys() {
            self.line.reached.insert("parked deletion resynced");
            self.retry_parked(key);
        }
    }

    pub fn pop(&mut self) -> Result<Work, TryError> {
        let key = self.line.hand_out()?;
        Ok((key, self.remove(key).pending.changes()))
    }

    /// With the number of the attempt.
    pub fn lease(&mut self) -> Result<(Work, u32), TryError> {
        let key = self.line.hand_out()?;
        self.line.lent.push(key);
        let at = self.find(key).unwrap();
        let entry = &mut self.entries[at];
        entry.lent = std::mem::take(&mut entry.pending);
        Ok(((key, entry.lent.changes()), entry.failures.count + 1))
    }

    pub fn done(&mut self, key: Key) {
        self.line.lent.retain(|&lent| lent != key);
        let Entry { pending, .. } = self.remove(key);
        if !pending.steps.is_empty() {
            self.entries.push(Entry { key, pending, ..Entry::default() });
            self.request(key);
        }
    }

    pub fn fail(&mut self, key: Key, error: &str) {
        self.line.lent.retain(|&lent| lent != key);
        let at = self.find(key).unwrap();
        let entry = &mut self.entries[at];
        entry.failures = Failures { count: entry.failures.count + 1, last: self.line.now };
        let failures = entry.failures;
        let mut retry =
            self.line.retry_time(failures, &std::mem::take(&mut entry.pending.requests));
        let returned = std::mem::take(&mut entry.lent).steps;
        let exposed = returned.iter().map(|&step| Step { exposed: true, ..step });
        entry.pending.steps.splice(0..0, exposed);

        if self.line.policy.used_up(failures.count) || self.line.closed || self.mode_coalesces() {
            self.coalesce(at);
        }
        if retry.is_none() && self.entries[at].pending.steps.len() < returned.len() {
            self.line.reached.insert("last attempt as the net change");
            retry = Some(self.line.now + self.line.policy.backoff(failures.count));
        }
        let Some(retry) = retry.filter(|_| !self.line.closed) else {
            // The queue will not hand it out again, so its sync cannot wait for that.
            self.entries[at].pending.initial = false;
            return self.line.park(key, error);
        };
        self.line.retries += 1;
        self.line.schedule(key, Priority::Normal, retry);
    }

    pub fn retry_parked(&mut self, key: Key) -> bool {
        let parked = self.line.is_parked(key);
        if parked {
            self.line.reached.insert("parked key retried");
            self.line.withdraw(key);
            self.line.schedule(key, Priority::Normal, self.line.now);
        }
        parked
    }

    /// With the attempts and the error of each.
    pub fn parked(&self) -> Vec<(Work, u32, String)> {
        let describe = |(key, error): &(Key, String)| {
            let entry = &self.entries[self.find(*key).unwrap()];
            ((*key, entry.pending.changes()), entry.failures.count, error.clone())
        };
        self.line.parked.iter().map(describe).collect()
    }

    pub fn take_parked(&mut self) -> Vec<(Work, u32, String)> {
        let parked = self.parked();
        for (key, _) in std::mem::take(&mut self.line.parked) {
            self.line.reached.insert("parked key taken");
            self.remove(key);
        }
        parked
    }

    pub fn store_has_synced(&mut self) {
        if !self.store_synced && !self.line.closed {
            self.store_synced = true;
            for entry in &mut self.entries {
                entry.lent.initial = entry.lent.untried;
                entry.pending.initial = entry.pending.untried;
            }
        }
    }

    /// What a wait with no time to spare gets.
    pub fn synced(&self) -> Result<(), WaitError> {
        let behind = self.entries.iter().any(|it| it.lent.initial || it.pending.initial);
        match (self.store_synced, behind) {
            (true, false) => Ok(()),
            (false, _) if self.line.closed => Err(WaitError::Closed),
            _ => Err(WaitError::TimedOut),
        }
    }

    pub fn is_idle(&self) -> bool {
        self.entries.len() == self.line.parked.len()
    }
}
