//! The work queue.

use deltafifo::{Closed, Priority, Stats, TryError};

use super::line::{Line, Policy, Spot};
use super::{Key, Millis, extract};

/// What the queue knows of a key that stands somewhere in its line.
#[derive(Debug, Default)]
struct Entry {
    key: Key,
    priority: Priority,
    failures: u32,
    /// It was added while lent, for this time and with this priority.
    again: Option<(Millis, Priority)>,
    /// It was cancelled while lent.
    cancelled: bool,
}

#[derive(Debug)]
pub struct WorkQueue {
    pub line: Line,
    entries: Vec<Entry>,
    adds: u64,
}

impl WorkQueue {
    pub fn new(policy: Policy) -> Self {
        Self { line: Line::new(policy, 0), entries: Vec::new(), adds: 0 }
    }

    fn entry(&self, key: Key) -> &Entry {
        self.entries.iter().find(|entry| entry.key == key).unwrap()
    }

    fn remove(&mut self, key: Key) -> Option<Entry> {
        extract(&mut self.entries, |entry| entry.key == key)
    }

    fn insert(&mut self, key: Key, at: Millis, priority: Priority, failures: u32) {
        self.entries.push(Entry { key, priority, failures, ..Entry::default() });
        self.line.schedule(key, priority, at);
    }

    pub fn add(&mut self, key: Key, delay: Millis, priority: Priority) -> Result<(), Closed> {
        if self.line.closed {
            return Err(Closed);
        }
        self.adds += 1;
        let at = self.line.now.saturating_add(delay);
        let line = &mut self.line;
        let Some(entry) = self.entries.iter_mut().find(|entry| entry.key == key) else {
            self.insert(key, at, priority, 0);
            return Ok(());
        };
        if line.lent.contains(&key) {
            line.reached.insert("added while lent");
            line.coalesced += u64::from(entry.again.is_some());
            let (earlier_at, earlier_priority) = entry.again.unwrap_or((at, priority));
            entry.again = Some((at.min(earlier_at), priority.max(earlier_priority)));
            return Ok(());
        }
        line.coalesced += 1;
        let priority = priority.max(entry.priority);
        entry.priority = priority;
        if line.is_ready(key) {
            if extract(&mut line.ready, |it| it.key == key && it.priority < priority).is_some() {
                line.reached.insert("priority raised");
                line.ready.push(Spot { key, priority, at: line.now });
            }
        } else if let Some(spot) =
            line.waiting.iter_mut().find(|spot| spot.key == key && spot.at <= at)
        {
            spot.priority = priority;
        } else {
            line.reached.insert("brought forward");
            line.withdraw(key);
            line.schedule(key, priority, at);
        }
        Ok(())
    }

    pub fn cancel(&mut self, key: Key) -> bool {
        if self.line.lent.contains(&key) {
            self.line.reached.insert("cancelled while lent");
            let entry = self.entries.iter_mut().find(|entry| entry.key == key).unwrap();
            entry.cancelled = true;
            return entry.again.take().is_some();
        }
        self.line.withdraw(key);
        self.remove(key).is_some()
    }

    /// With the number of the attempt.
    pub fn lease(&mut self) -> Result<(Key, u32), TryError> {
        let key = self.line.hand_out()?;
        self.line.lent.push(key);
        Ok((key, self.entry(key).failures + 1))
    }

    pub fn done(&mut self, key: Key) {
        self.line.lent.retain(|&lent| lent != key);
        if let Some((at, priority)) = self.remove(key).unwrap().again {
            self.insert(key, at, priority, 0);
        }
    }

    pub fn fail(&mut self, key: Key, error: &str) {
        if self.entry(key).cancelled {
            return self.done(key);
        }
        self.line.lent.retain(|&lent| lent != key);
        let Entry { priority, failures, again, .. } = self.remove(key).unwrap();
        let failures = failures + 1;
        let (asked_at, asked_priority) = again.unwrap_or((Millis::MAX, priority));
        let priority = priority.max(asked_priority);
        self.line.coalesced += u64::from(again.is_some());
        if self.line.closed || (again.is_none() && self.line.policy.used_up(failures)) {
            self.entries.push(Entry { key, priority, failures, ..Entry::default() });
            return self.line.park(key, error);
        }
        self.line.retries += 1;
        let retry_at = self.line.now + self.line.policy.backoff(failures);
        self.insert(key, retry_at.min(asked_at), priority, failures);
    }

    pub fn retry_parked(&mut self, key: Key) -> bool {
        let parked = self.line.is_parked(key);
        if parked {
            self.line.reached.insert("parked key retried");
            self.line.withdraw(key);
            self.line.schedule(key, self.entry(key).priority, self.line.now);
        }
        parked
    }

    /// With the attempts and the error of each.
    pub fn parked(&self) -> Vec<(Key, u32, String)> {
        let parked = self.line.parked.iter().cloned();
        parked.map(|(key, error)| (key, self.entry(key).failures, error)).collect()
    }

    pub fn take_parked(&mut self) -> Vec<(Key, u32, String)> {
        let parked = self.parked();
        for (key, _) in std::mem::take(&mut self.line.parked) {
            self.line.reached.insert("parked key taken");
            self.remove(key);
        }
        parked
    }

    pub fn is_idle(&self) -> bool {
        let merely_delayed = |spot: &Spot| self.entry(spot.key).failures == 0;
        self.line.ready.is_empty()
            && self.line.lent.is_empty()
            && self.line.waiting.iter().all(merely_delayed)
    }

    pub fn stats(&self) -> Stats {
        let mut stats = self.line.stats();
        stats.writes = self.adds;
        stats
    }
}
