//! Prints the records, for `explain`, the metrics and the log. Nothing here decides what runs.

use std::time::Duration;

use super::record::{Edge, Record};
use super::{Effect, LONG_WAIT, Machine, Phase, Placed, entry};
use crate::controller::edges::{ReadId, ReadKind};
use crate::controller::report::{self, Dependency, KeyReport, KeyState};
use crate::queue::scheduler::Place;
#[cfg(feature = "manager")]
use crate::status::Parked;
use crate::status::Stats;
use crate::time::Time;
use crate::util::hash::Key;

impl<K: Key> Machine<K> {
    pub(crate) fn stats(&self) -> Stats {
        let (queue, totals) = (self.scheduler.stats(), self.totals);
        Stats {
            depth: queue.depth + totals.depth,
            waiting: queue.waiting + totals.waiting,
            parked: queue.parked + totals.parked,
            writes: queue.writes + totals.writes,
            enqueued: queue.enqueued + totals.enqueued,
            retries: queue.retries + totals.retries,
            coalesced: queue.coalesced + totals.coalesced,
            runs: totals.runs,
            failed_runs: totals.failed_runs,
            ..queue
        }
    }

    /// Returns what a stop has left undone. The run that is calling this does not count.
    pub(crate) fn leftovers(&mut self) -> report::Stopped<K> {
        let others = self.runs().filter(|run| !run.is_calling()).map(|run| &run.key);
        let unfinished = self.cut_short.iter().chain(others).cloned().collect();
        let Stats { depth, waiting, parked, .. } = self.stats();
        report::Stopped { unfinished, pending: depth + waiting + self.count_blocked(), parked }
    }

    /// Prints the key's record. `store_of` names the store of a read, and `behind` is the store that
    /// keeps the key's shard from opening.
    pub(crate) fn explain(
        &mut self,
        key: Placed<&K>,
        now: Time,
        store_of: impl Fn(ReadId) -> String,
        behind: Option<&str>,
    ) -> KeyReport {
        let phase = self.admission.shard(key.home.shard).phase;
        let id = self.find(key.key).map(|(id, _)| id);
        let place = id.and_then(|id| self.scheduler.place_of(id.hashed().as_ref()));
        let is_running = id.is_some_and(|id| self.running.contains_key(&id));
        let is_taking_over = self.settings.shards.is_some() && matches!(phase, Phase::Opening(_));
        let record = id.and_then(|id| self.record(id)).map(|record| &*record);
        let attempts = record.map_or(0, Record::failures);
        let (state, next_run) = match place {
            _ if is_running => (KeyState::Running, None),
            _ if is_taking_over => (KeyState::WaitingForStore, None),
            _ if phase == Phase::Closed => (KeyState::Elsewhere, None),
            Some(Place::Ready) => (KeyState::Queued, Some(Duration::ZERO)),
            Some(Place::Delayed(left)) if attempts > 0 => (KeyState::BackingOff, Some(left)),
            Some(Place::Delayed(left)) => (KeyState::Delayed, Some(left)),
            Some(Place::Parked) => (KeyState::Parked, None),
            _ if record.is_some_and(Record::is_blocked) => (KeyState::WaitingForStore, None),
            Some(Place::InFlight) => (KeyState::WaitingForWrite, None),
            None if record.is_some_and(|record| record.is_triggered) => (KeyState::Queued, None),
            None => (KeyState::Idle, None),
        };
        let waiting = match (phase, record.and_then(|record| record.wait.as_ref())) {
            (Phase::Opening(since), _) if is_taking_over || state == KeyState::Queued => {
                report::Wait::new(now - since, behind)
            }
            (_, Some(wait)) if !is_running && state != KeyState::Queued => {
                report::Wait::new(now - wait.since, wait.what())
            }
            _ => None,
        };
        let edges = record.iter().flat_map(|record| &record.edges);
        let edges = edges.filter(|edge| edge.read.kind() != ReadKind::LateIndex);
        let dependency = |edge: &Edge| {
            Dependency::new(&store_of(edge.read), edge.read.kind(), edge.label.to_string())
        };
        let mut dependencies = Vec::from_iter(edges.map(dependency));
        dependencies.dedup();
        let reason = |record: &Record| {
            if state == KeyState::Queued { record.next_reason() } else { record.reason.clone() }
        };
        let last_error = record.and_then(|record| record.trouble.as_ref()?.last_error.clone());
        KeyReport {
            state,
            reason: record.map(reason),
            attempts,
            last_error,
            next_run,
            dependencies,
            waiting,
        }
    }

    #[cfg(feature = "manager")]
    pub(crate) fn parked(&mut self) -> Vec<Parked<K>> {
        let parked = self.scheduler.parked().into_iter();
        let with_key = |Parked { work: (id, ()), attempts, error }| {
            Some(Parked { work: entry(&mut self.records, id)?.0.key.clone(), attempts, error })
        };
        parked.filter_map(with_key).collect()
    }

    /// Returns how many keys wait for a store, and are not in the scheduler.
    pub(super) fn count_blocked(&mut self) -> usize {
        let waiting = self
            .waiting
            .iter()
            .filter(|id| self.scheduler.place_of(id.hashed().as_ref()).is_none());
        waiting.count() + self.dropped_blocked
    }

    pub(super) fn report_long_waits(&mut self, now: Time) {
        let (waiting, mut long) = (Vec::from_iter(self.waiting.iter().copied()), Vec::new());
        for &id in &waiting {
            let Some((key, record)) = entry(&mut self.records, id) else { continue };
            let wait =
                record.wait.as_ref().filter(|wait| wait.held.is_some() || !record.is_triggered);
            let wait = wait.and_then(|wait| report::Wait::new(now - wait.since, wait.what()));
            long.extend(
                wait.filter(|wait| wait.waited >= LONG_WAIT).map(|wait| (key.key.clone(), wait)),
            );
        }
        let longest = long.iter().rev().max_by_key(|(_, wait)| wait.waited).cloned();
        self.effects.push(Effect::LongWaits(long.len(), longest));
        self.next_report = Time::NEVER;
        if let Some(&id) = waiting.first() {
            self.note_waiting(id, now);
        }
    }
}
