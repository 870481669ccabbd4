//! Logs what the election does, and publishes its metrics.
//!
//! A subscriber or a recorder is user code, and may block. So an election that has its own thread
//! leaves this to another.

use std::sync::mpsc::{SyncSender, sync_channel};
use std::{io, thread};

use metrics::Label;

use crate::controller::LOST_CLEAN_UPS;
use crate::util::log::log;
use crate::util::metrics::Metric;
use crate::util::unwind::contain;

/// How many entries may wait for a subscriber that is blocked. Later ones are dropped.
const BACKLOG: usize = 16 * 1024;

const LEADS: Metric = Metric::lasting(
    "leader_election_master_status",
    "1 if this replica holds the election's first Lease.",
);
const OWNED: Metric =
    Metric::lasting("deltafifo_shard_owned", "1 if this replica works on the shard.");
const VACANT: Metric = Metric::lasting(
    "deltafifo_vacant_shards",
    "Shards that have no owner, as this replica sees them.",
);
const TROUBLE: Metric = Metric::lasting(
    "deltafifo_election_trouble",
    "1 if this cause keeps the replica from taking or keeping shards.",
);

/// Why this replica cannot take a shard, if something is unusual.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Trouble {
    pub(crate) cause: Cause,
    pub(crate) message: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Cause {
    Permission,
    Request,
    Layout,
    Stores,
    /// It has a metric of its own.
    Vacancy,
}

pub(super) enum Entry {
    Opened { shard: u16, term: u64 },
    Draining(u16),
    Closed(u16),
    Trouble(Option<Trouble>),
    Vacant(usize),
    LostCleanUps(usize),
}

#[derive(Clone)]
pub(super) struct Journal {
    name: String,
    shards: u16,
    thread: Option<SyncSender<Entry>>,
    lost: metrics::Counter,
}

impl Journal {
    pub(super) fn new(name: String, shards: u16) -> Self {
        let lost = LOST_CLEAN_UPS.count(&[Label::new("name", name.clone())], 0);
        let journal = Self { name, shards, thread: None, lost };
        journal.enter(Entry::Trouble(None));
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
            Entry::Trouble(trouble) => {
                use Cause::{Layout, Permission, Request, Stores};

                for (cause, label) in [
                    (Permission, "permission"),
                    (Request, "request"),
                    (Layout, "layout"),
                    (Stores, "stores"),
                ] {
                    let is_it = trouble.as_ref().is_some_and(|trouble| trouble.cause == cause);
                    self.set(&TROUBLE, Some(Label::new("cause", label)), is_it.into());
                }
                trouble.iter().for_each(|trouble| log!(WARN, self.name, "{}", trouble.message));
            }
            Entry::Vacant(count) => self.set(&VACANT, None, count),
            Entry::LostCleanUps(count) => {
                contain(|| self.lost.increment(count as u64));
                log!(ERROR, self.name, "{}", crate::kube::manager::Error::CleanUpsLost { count })
            }
        }
    }

    fn publish(&self, shard: u16, is_owned: bool) {
        if shard == 0 {
            self.set(&LEADS, None, is_owned.into());
        }
        self.set(&OWNED, Some(Label::new("shard", shard.to_string())), is_owned.into());
    }

    fn set(&self, metric: &Metric, label: Option<Label>, value: usize) {
        let labels =
            Vec::from_iter([Label::new("name", self.name.clone())].into_iter().chain(label));
        contain(|| _ = metric.set(&labels, value as f64));
    }
}
