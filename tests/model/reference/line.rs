//! Where the keys of a queue stand, and when the next may go: what both kinds of queue share.

use deltafifo::{Priority, Stats, TryError};
use std::time::Duration;

use super::{Key, Millis, Reached, extract};

#[derive(Clone, Copy, Debug)]
pub struct Policy {
    pub first_backoff: Millis,
    pub backoff_cap: Millis,
    pub max_attempts: Option<u32>,
    pub interval: Millis,
    pub burst: u32,
}

impl Policy {
    pub fn backoff(&self, failures: u32) -> Millis {
        let doubled = (1..failures).fold(self.first_backoff, |wait, _| wait.saturating_mul(2));
        doubled.min(self.backoff_cap)
    }

    pub fn used_up(&self, failures: u32) -> bool {
        self.max_attempts.is_some_and(|max| failures >= max)
    }

    fn full_bucket(&self) -> Millis {
        self.interval * Millis::from(self.burst.max(1))
    }
}

/// A key that is ready since `at`, or waits until `at`.
#[derive(Clone, Copy, Debug)]
pub struct Spot {
    pub key: Key,
    pub priority: Priority,
    pub at: Millis,
}

#[derive(Debug)]
pub struct Line {
    pub policy: Policy,
    pub now: Millis,
    pub closed: bool,
    pub ready: Vec<Spot>,
    pub waiting: Vec<Spot>,
    pub lent: Vec<Key>,
    /// With the error of each.
    pub parked: Vec<(Key, String)>,
    /// Time saved up in the token bucket. A token costs one interval.
    credit: Millis,
    enqueued: u64,
    pub retries: u64,
    pub coalesced: u64,
    pub reached: Reached,
}

impl Line {
    pub fn new(policy: Policy, now: Millis) -> Self {
        Self {
            policy,
            now,
            closed: false,
            ready: Vec::new(),
            waiting: Vec::new(),
            lent: Vec::new(),
            parked: Vec::new(),
            credit: policy.full_bucket(),
            enqueued: 0,
            retries: 0,
            coalesced: 0,
            reached: Reached::new(),
        }
    }

    pub fn advance(&mut self, span: Millis) {
        self.now += span;
        self.credit = (self.credit + span).min(self.policy.full_bucket());
        self.release(self.now);
    }

    pub fn close(&mut self) {
        self.closed = true;
        self.release(Millis::MAX);
    }

    fn release(&mut self, until: Millis) {
        self.waiting.sort_by_key(|spot| spot.at);
        while let Some(spot) = extract(&mut self.waiting, |spot| spot.at <= until) {
            self.reached.insert(if self.closed { "wait waived" } else { "wait over" });
            self.enqueue(Spot { at: spot.at.min(self.now), ..spot });
        }
    }

    fn enqueue(&mut self, spot: Spot) {
        self.enqueued += 1;
        self.ready.push(spot);
    }

    /// For a key that stands nowhere.
    pub fn schedule(&mut self, key: Key, priority: Priority, at: Millis) {
        if at <= self.now || self.closed {
            self.enqueue(Spot { key, priority, at: self.now });
        } else {
            self.waiting.push(Spot { key, priority, at });
        }
    }

    pub fn park(&mut self, key: Key, error: &str) {
        self.reached.insert(if self.closed { "parked after close" } else { "parked" });
        self.parked.push((key, error.to_owned()));
    }

    pub fn is_ready(&self, key: Key) -> bool {
        self.ready.iter().any(|spot| spot.key == key)
    }

    pub fn is_parked(&self, key: Key) -> bool {
        self.parked.iter().any(|parked| parked.0 == key)
    }

    pub fn parked_keys(&self) -> Vec<Key> {
        self.parked.iter().map(|parked| parked.0).collect()
    }

    /// Takes the key from wherever it is ready, waiting or parked.
    pub fn withdraw(&mut self, key: Key) {
        self.ready.retain(|spot| spot.key != key);
        self.waiting.retain(|spot| spot.key != key);
        self.parked.retain(|parked| parked.0 != key);
    }

    pub fn hand_out(&mut self) -> Result<Key, TryError> {
        let Some(best) = self.ready.iter().map(|spot| spot.priority).max() else {
            let finished = self.closed && self.lent.is_empty();
            return Err(if finished { TryError::Closed } else { TryError::Empty });
        };
        if self.credit < self.policy.interval {
            self.reached.insert("rate limited");
            return Err(TryError::Empty);
        }
        self.credit -= self.policy.interval;
        Ok(extract(&mut self.ready, |spot| spot.priority == best).unwrap().key)
    }

    pub fn stats(&self) -> Stats {
        let mut stats = Stats::default();
        stats.depth = self.ready.len();
        stats.in_flight = self.lent.len();
        stats.waiting = self.waiting.len();
        stats.parked = self.parked.len();
        let oldest = self.ready.iter().map(|spot| spot.at).min();
        stats.oldest_age = oldest.map(|since| Duration::from_millis(self.now - since));
        stats.enqueued = self.enqueued;
        stats.retries = self.retries;
        stats.coalesced = self.coalesced;
        stats
    }
}
