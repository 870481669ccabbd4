//! The work queue.

use deltafifo::{Closed, Priority, Stats, TryError};

use super::line::{Failures, Line, Policy, Request, Spot};
use super::{Key, Millis, extract};

/// What the queue knows of a key that stands somewhere in its line.
#[derive(Debug, Default)]
struct Entry {
    key: Key,
    priority: Priority,
    failures: Failures,
    /// The adds since it was last handed out.
    requests: Vec<Request>,
    /// The highest priority that it was added with while lent.
    again: Option<Priority>,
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

    fn insert(&mut self, key: Key, priority: Priority, requests: Vec<Request>) {
        self.line.request(key, priority, &requests, Failures::default());
        self.entries.push(Entry { key, priority, requests, ..Entry::default() });
    }

    pub fn add(&mut self, key: Key, delay: Millis, priority: Priority) -> Result<(), Closed> {
        if self.line.closed {
            return Err(Closed);
        }
        self.adds += 1;
        let line = &mut self.line;
        let request = match delay {
            0 => Request::ChangedAt(line.now),
            _ => Request::DelayedUntil(line.now.saturating_add(delay)),
        };
        let Some(entry) = self.entries.iter_mut().find(|entry| entry.key == key) else {
            self.insert(key, priority, vec![request]);
            return Ok(());
        };
        entry.requests.push(request);
        if line.lent.contains(&key) {
            line.reached.insert("added while lent");
            line.coalesced += u64::from(entry.again.is_some());
            entry.again = entry.again.max(Some(priority));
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
        } else {
            line.request(key, priority, &entry.requests, entry.failures);
        }
        Ok(())
    }

    pub fn cancel(&mut self, key: Key) -> bool {
        if self.line.lent.contains(&key) {
            self.line.reached.insert("cancelled while lent");
            let entry = self.entries.iter_mut().find(|entry| entry.key == key).unwrap();
            entry.cancelled = true;
            entry.requests.clear();
            return entry.again.take().is_some();
        }
        self.line.withdraw(key);
        self.remove(key).is_some()
    }

    /// With the number of the attempt.
    pub fn lease(&mut self) -> Result<(Key, u32), TryError> {
        let key = self.line.hand_out()?;
        self.line.lent.push(key);
        let entry = self.entries.iter_mut().find(|entry| entry.key == key).unwrap();
        entry.requests.clear();
        Ok((key, entry.failures.count + 1))
    }

    pub fn done(&mut self, key: Key) {
        self.line.lent.retain(|&lent| lent != key);
        if let Entry { again: Some(priority), requests, .. } = self.remove(key).unwrap() {
            self.insert(key, priority, requests);
        }
    }

    pub fn fail(&mut self, key: Key, error: &str) {
        if self.entry(key).cancelled {
            return self.done(key);
        }
        self.line.lent.retain(|&lent| lent != key);
        let Entry { priority, failures, requests, again, .. } = self.remove(key).unwrap();
        let failures = Failures { count: failures.count + 1, last: self.line.now };
        let priority = priority.max(again.unwrap_or(priority));
        self.line.coalesced += u64::from(again.is_some());
        self.entries.push(Entry { key, priority, failures, ..Entry::default() });
        match self.line.retry_time(failures, &requests).filter(|_| !self.line.closed) {
            Some(at) => {
                self.line.retries += 1;
                self.line.schedule(key, priority, at);
            }
            None => self.line.park(key, error),
        }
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
        parked.map(|(key, error)| (key, self.entry(key).failures.count, error)).collect()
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
        let merely_delayed = |spot: &Spot| {
            let Entry { failures, requests, .. } = self.entry(spot.key);
            failures.count == 0 && !requests.iter().any(|it| it.is_change())
        };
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
