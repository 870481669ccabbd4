//! Where the keys of a queue stand, and when the next may go: what both kinds of queue share.

use deltafifo::{Priority, Stats, TryError};
use std::cmp::Reverse;
use std::time::Duration;

use super::{Key, Millis, Reached, extract};

#[derive(Clone, Copy, Debug)]
pub struct Policy {
    pub first_backoff: Millis,
    pub backoff_cap: Millis,
    pub max_attempts: Option<u32>,
    pub interval: Millis,
    pub burst: u32,
    pub backoff_floor: Millis,
    pub quiet: Millis,
    pub debounce_limit: Millis,
    pub aging: Option<Millis>,
}

/// A reason to hand a key out.
#[derive(Clone, Copy, Debug)]
pub enum Request {
    ChangedAt(Millis),
    DelayedUntil(Millis),
    ResyncedAt(Millis),
}

impl Request {
    pub fn time(self) -> Millis {
        let (Self::ChangedAt(time) | Self::DelayedUntil(time) | Self::ResyncedAt(time)) = self;
        time
    }

    pub fn is_change(self) -> bool {
        matches!(self, Self::ChangedAt(_))
    }
}

/// From when `requests` are a reason to retry a failing key. A resync never is one.
fn retry_wanted(requests: &[Request]) -> Millis {
    let reasons = requests.iter().filter(|it| !matches!(it, Request::ResyncedAt(_)));
    reasons.map(|it| it.time()).min().unwrap_or(Millis::MAX)
}

/// The leases of a key that failed in a row.
#[derive(Clone, Copy, Debug, Default)]
pub struct Failures {
    pub count: u32,
    pub last: Millis,
}

impl Policy {
    pub fn backoff(&self, failures: u32) -> Millis {
        let doubled = (1..failures).fold(self.first_backoff, |wait, _| wait.saturating_mul(2));
        doubled.min(self.backoff_cap)
    }

    pub fn used_up(&self, failures: u32) -> bool {
        self.max_attempts.is_some_and(|max| failures >= max)
    }

    /// When a key that is not failing is due.
    fn due(&self, requests: &[Request]) -> Millis {
        let (changes, others): (Vec<Request>, _) = requests.iter().partition(|it| it.is_change());
        let quiet = changes.last().map(|last| last.time() + self.quiet);
        let limit = changes.first().map(|first| first.time() + self.debounce_limit);
        others.iter().map(|it| it.time()).chain(quiet).chain(limit).min().unwrap()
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
    /// The last key went ahead of one that had aged.
    owes_a_turn: bool,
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
            owes_a_turn: false,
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

    /// Places a key that is neither lent nor ready. `requests` are all since it was last handed
    /// out, and the last of them is new.
    pub fn request(
        &mut self,
        key: Key,
        priority: Priority,
        requests: &[Request],
        failures: Failures,
    ) {
        let spot = self.waiting.iter().position(|spot| spot.key == key);
        let before = spot.map(|spot| self.waiting[spot].at);
        let newest = &requests[requests.len() - 1..];
        let at = match before {
            _ if failures.count == 0 => self.debounced(requests),
            Some(backoff) => backoff.min(self.floored(retry_wanted(newest), failures)),
            None => self.floored(newest[0].time(), failures),
        };
        match spot {
            Some(spot) if before == Some(at) => self.waiting[spot].priority = priority,
            _ => {
                self.reached
                    .extend(before.filter(|&before| at < before).and(Some("brought forward")));
                self.withdraw(key);
                self.schedule(key, priority, at);
            }
        }
    }

    fn debounced(&mut self, requests: &[Request]) -> Millis {
        let due = self.policy.due(requests);
        if requests.len() > 1 && requests.iter().all(|it| it.is_change()) && due > self.now {
            let is_cut_short = due < self.now + self.policy.quiet;
            self.reached.insert(if is_cut_short { "debounce at its limit" } else { "debounced" });
        }
        due
    }

    fn floored(&mut self, wanted: Millis, failures: Failures) -> Millis {
        let floor = failures.last + self.policy.backoff_floor;
        self.reached.extend((floor > wanted.max(self.now)).then_some("held to the floor"));
        wanted.max(floor)
    }

    /// When a key that has just failed runs again, given the requests that came during its lease.
    /// `None` if it has used up its attempts and none of them earns it another.
    pub fn retry_time(&mut self, failures: Failures, requests: &[Request]) -> Option<Millis> {
        let wanted = retry_wanted(requests);
        let is_held = !requests.is_empty() && wanted > self.now;
        if self.policy.used_up(failures.count) {
            self.reached.extend(is_held.then_some("a request earns no attempt"));
            return (wanted <= self.now).then(|| self.floored(wanted, failures));
        }
        self.reached.extend(is_held.then_some("backoff outlasts a request"));
        Some(self.floored(wanted, failures).min(self.now + self.policy.backoff(failures.count)))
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
        let has_aged =
            |spot: &&Spot| self.policy.aging.is_some_and(|age| self.now - spot.at >= age);
        let aged = self.ready.iter().filter(|spot| spot.priority < best).filter(has_aged);
        let aged = aged.min_by_key(|spot| (spot.at, Reverse(spot.priority)));
        let turn = aged.filter(|_| self.owes_a_turn).map_or(best, |spot| spot.priority);
        self.owes_a_turn = aged.is_some() && turn == best;
        self.reached.extend((turn < best).then_some("an aged key goes first"));
        Ok(extract(&mut self.ready, |spot| spot.priority == turn).unwrap().key)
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
