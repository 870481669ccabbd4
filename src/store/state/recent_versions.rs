//! The versions that pass through a store while a write is on its way to the source.
//!
//! Without an order on versions, a store cannot tell that it has already moved past a write whose
//! response came late. So it remembers what it has seen since the write began.

use std::collections::VecDeque;

use crate::token::Token;

/// A write whose version has left the record must wait for its source to catch up instead.
const CAPACITY: usize = 4096;

#[derive(Default)]
pub(crate) struct RecentVersions {
    open_writes: usize,
    /// How many versions were ever recorded.
    count: u64,
    /// The hash of each key, with its version.
    latest: VecDeque<(u64, Token)>,
}

impl RecentVersions {
    /// Starts recording for one write, and returns the position from which it may look back.
    pub(crate) fn open(&mut self) -> u64 {
        self.open_writes += 1;
        self.count
    }

    pub(crate) fn close(&mut self) {
        self.open_writes -= 1;
        if self.open_writes == 0 {
            self.latest = VecDeque::new();
        }
    }

    #[inline]
    pub(super) fn is_recording(&self) -> bool {
        self.open_writes > 0
    }

    pub(super) fn record(&mut self, key: u64, version: Token) {
        if self.latest.len() == CAPACITY {
            self.latest.pop_front();
        }
        self.latest.push_back((key, version));
        self.count += 1;
    }

    pub(crate) fn of(&self, key: u64, since: u64) -> impl Iterator<Item = Token> {
        let newer = self.latest.iter().rev().take((self.count - since) as usize);
        newer.filter(move |&&(hash, _)| hash == key).map(|&(_, version)| version)
    }
}
