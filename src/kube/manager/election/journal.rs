//! Logs what the election does, and publishes its metrics.
//!
//! A subscriber or a recorder is user code, and may block. So an election that has its own thread
//! leaves this to another.

use std::sync::mpsc::{SyncSender, sync_channel};
use std::{io, thread};

use crate::util::log::log;
use crate::util::unwind::contain;

/// How many entries may wait for a subscriber that is blocked. Later ones are dropped.
const BACKLOG: usize = 16 * 1024;

pub(super) enum Entry {
    Opened { shard: u16, term: u64 },
    Draining(u16),
    Closed(u16),
    Trouble(String),
    LostCleanUps(usize),
}

#[derive(Clone)]
pub(super) struct Journal {
    name: String,
    shards: u16,
    thread: Option<SyncSender<Entry>>,
}

impl Journal {
    pub(super) fn new(name: String, shards: u16) -> Self {
        let journal = Self { name, shards, thread: None };
        (0..shards).for_each(|shard| journal.publish(shard, false));
        journal
    }

    pub(super) fn on_own_thread(self) -> io::Result<Self> {
        let ((sender, entries), writer) = (sync_channel(BACKLOG), self.clone());
        let thread = thread::Builder::new().name("deltafifo-election-log".to_owned());
        thread.spawn(move || entries.iter().for_each(|entry| writer.enter(entry)))?;
        Ok(Self { thread: Some(sender), ..self })
    }

    pub(super) fn enter(&self, entry: Entry) {
        if let Some(thread) = &self.thread {
            return drop(thread.try_send(entry));
        }
        let role = |shard: u16| {
            if self.shards == 1 { "leads".to_owned() } else { format!("owns shard {shard}") }
        };
        match entry {
            Entry::Opened { shard, term } => {
                self.publish(shard, true);
                log!(INFO, self.name, "this replica {}, in term {term}", role(shard));
            }
            Entry::Draining(shard) => {
                log!(INFO, self.name, "this replica gives up shard {shard} once its work has ended")
            }
            Entry::Closed(shard) => {
                self.publish(shard, false);
                log!(INFO, self.name, "this replica no longer {}", role(shard));
            }
            Entry::Trouble(trouble) => log!(WARN, self.name, "{trouble}"),
            Entry::LostCleanUps(count) => {
                log!(ERROR, self.name, "{}", crate::kube::manager::Error::CleanUpsLost { count })
            }
        }
    }

    fn publish(&self, shard: u16, is_owned: bool) {
        let (name, value) = (self.name.clone(), f64::from(u8::from(is_owned)));
        contain(|| {
            if shard == 0 {
                metrics::gauge!("leader_election_master_status", "name" => name.clone()).set(value);
            }
            metrics::gauge!("deltafifo_shard_owned", "name" => name, "shard" => shard.to_string())
                .set(value);
        });
    }
}
