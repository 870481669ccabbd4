//! Counts the process's requests, to tell when it floods the server.

use std::collections::VecDeque;
use std::time::Duration;

use crate::time::Time;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum RequestKind {
    List,
    Watch,
    Read,
    Write,
}

const KINDS: [(RequestKind, &str); 4] = [
    (RequestKind::List, "lists"),
    (RequestKind::Watch, "watches"),
    (RequestKind::Read, "reads"),
    (RequestKind::Write, "writes"),
];

/// Allows `limit` requests in any stretch of time that is shorter than `period`.
#[derive(Clone)]
pub(super) struct Budget {
    limit: u32,
    period: Duration,
    /// The requests of the last period, the oldest first.
    recent: VecDeque<(Time, RequestKind)>,
}

impl Budget {
    pub(super) fn new(limit: u32, period: Duration) -> Self {
        Self { limit, period, recent: VecDeque::new() }
    }

    /// Counts a request. If it exceeds the budget, the error describes the flood.
    pub(super) fn spend(&mut self, now: Time, kind: RequestKind) -> Result<(), String> {
        while self.recent.front().is_some_and(|&(time, _)| now - time >= self.period) {
            self.recent.pop_front();
        }
        self.recent.push_back((now, kind));
        if self.recent.len() <= self.limit as usize {
            return Ok(());
        }
        let counts = KINDS.iter().filter_map(|(kind, name)| {
            let count = self.recent.iter().filter(|(_, other)| other == kind).count();
            (count > 0).then(|| format!("{name}: {count}"))
        });
        let counts = counts.collect::<Vec<_>>().join(", ");
        Err(format!("more than {} requests in {:?} ({counts})", self.limit, self.period))
    }

    pub(super) fn is_half_spent(&self) -> bool {
        self.recent.len() > self.limit as usize / 2
    }

    pub(super) fn reset(&mut self) {
        self.recent.clear();
    }
}
