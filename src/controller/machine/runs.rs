//! The events from the begin of a run to the end of its lease.

use std::mem::take;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::record::{Outcome, Wait};
use super::{
    Departure, Effect, Fate, Machine, Next, Phase, Proof, Running, View, WrittenObject, entry,
};
use crate::controller::barrier::CatchUpId;
use crate::controller::edges::{KeyId, ReadId, Urgency};
use crate::controller::gate::RunGuard;
use crate::controller::outcome::{Action, Failure};
use crate::controller::report::{Dependency, Reason};
use crate::controller::run::{CancelCause, Cancellation, Run};
use crate::queue::options::Priority;
use crate::queue::scheduler::{Retry, Trigger};
use crate::store::StoreId;
use crate::time::Time;
use crate::time::backoff::Backoff;
use crate::util::hash::{Hashed, Key};
use crate::util::sync::Mutex;

/// A key that runs this often in a minute, and whose new objects never appear, has probably named the
/// wrong store. Its next run is delayed, because it would write as fast as the source answers.
const LOOPING: f32 = 5.0;
const LOOP_DELAY: Duration = Duration::from_secs(10);

pub(crate) enum Work<K> {
    Run(Begun<K>),
    /// Ask for the keys that may have no object, and report through [`Machine::listed_known_keys`].
    ListKnownKeys,
    /// The inbox has something new.
    LookAgain,
    /// The runs are so short that several threads would only take turns at the lock.
    StepBack,
}

pub(crate) struct Begun<K> {
    pub(crate) run: Arc<Run<K>>,
    /// The worker holds it until the run has ended.
    pub(crate) guard: Option<Arc<RunGuard>>,
    /// How long the key was ready.
    pub(crate) waited: Duration,
    /// The serial of the key's latest departure, or zero, and how many the primary store has reported.
    pub(crate) last_departure: u64,
    pub(crate) reported_departures: u64,
}

pub(crate) struct Ended {
    pub(crate) verdict: Verdict,
    /// Whether the handler was called.
    pub(crate) was_called: bool,
    /// The serial of the departure that the run was for, or zero.
    pub(crate) departure: u64,
}

pub(crate) enum Verdict {
    Succeeded(Action),
    Failed(Failure),
    /// A store cannot answer yet, for this reason.
    Blocked(String),
    /// The source is asked about a departure, and the key then runs again.
    Asks(Proof),
    /// The run was cancelled, and that does not count as a failure.
    Interrupted(CancelCause),
}

/// What a proof has shown.
pub(crate) enum Finding {
    Nothing,
    /// What a write to this object needs next: one proof at once, and one after the run.
    Written(WrittenObject, Option<Proof>, Option<Proof>),
    /// An object that the key created is gone, and no event said so.
    Vanished(Arc<Dependency>),
    /// The key may run, but must not read the store until this catch-up has finished.
    Behind(StoreId, CatchUpId),
    /// The fate of the departure with this serial.
    Fate(u64, Fate),
    /// The source did not answer.
    Failed(String),
}

impl<K: Key> Machine<K> {
    /// Leases the next key that may run, if there is one.
    #[inline]
    pub(crate) fn begin(&mut self, now: Time) -> Option<Work<K>> {
        while self.admission.admits_any() {
            let leased = self.scheduler.lend()?;
            let id = leased.key.key;
            let Some((key, record)) = entry(&mut self.records, id) else {
                return Some(Work::ListKnownKeys);
            };
            let (is_admitted, shard) = (
                self.admission.admits(record.home.shard, now),
                self.admission.shard(record.home.shard),
            );
            (record.reason, record.is_triggered) = (record.next_reason(), !is_admitted);
            if !is_admitted {
                shard.set_aside.push(id);
                self.scheduler.succeed(leased.key.as_ref(), || now);
                continue;
            }
            let blocked_since = record.wait.take().map(|wait| wait.since);
            self.waiting.remove(&id);
            shard.running += 1;
            self.issued.runs += 1;
            let run = Arc::new(Run {
                id,
                number: self.issued.runs,
                key: key.key.clone(),
                reason: record.reason.clone(),
                attempt: record.failures().saturating_add(1),
                began: now,
                term: shard.term().cloned(),
                barrier: shard.barrier.clone(),
                catch_ups: record.catch_ups.to_vec(),
                cancellation: Cancellation::after_timeout(now + self.settings.timeout),
                unknown: Mutex::new(Vec::new()),
                last_notes: record.notes.clone(),
                notes: OnceLock::new(),
            });
            let running = Running {
                run: Arc::clone(&run),
                shard: record.home.shard,
                reads: Vec::new(),
                blocked_since,
                is_stopping: false,
            };
            self.running.insert(id, running);
            let (last_departure, reported_departures) =
                (record.last_departure(), self.reported_departures);
            let guard = shard.guard.clone();
            return Some(Work::Run(Begun {
                run,
                guard,
                waited: leased.waited,
                last_departure,
                reported_departures,
            }));
        }
        None
    }

    /// Decides what a run has to do. `view` was read while `known` was the key's latest departure. If
    /// that has changed since, this returns the new one, and the store has to be read again.
    pub(crate) fn next(&mut self, id: KeyId, known: u64, view: &View) -> Result<Next, u64> {
        let Some(record) = self.record(id) else { return Ok(Next::Forget) };
        if record.last_departure() != known {
            return Err(record.last_departure());
        }
        let moot = record.take_moot_departures(view);
        let next = record.next(view);
        self.departures_changed(id, moot);
        if matches!(next, Next::Handle) && view.stored.is_none() && view.has_selector {
            // The object may exist outside the selection.
            self.add_departure(id, Departure { expires: Time::NEVER, ..Departure::unseen(None) });
            return Err(self.issued.departures);
        }
        Ok(next)
    }

    /// Holds the key of `run` until `proof` is in. It does nothing once the run's lease has ended.
    pub(crate) fn expect(&mut self, run: &Run<K>, proof: Proof) {
        let is_running = self.is_running(run) && !self.is_stopped();
        let Some(record) = self.record(run.id) else { return };
        let new = || Box::new(Wait { run: run.number, ..Wait::default() });
        let wait = if is_running {
            Some(record.wait.get_or_insert_with(new))
        } else {
            record.wait.as_mut().filter(|wait| wait.held.is_some())
        };
        if let Some(wait) = wait.filter(|wait| wait.run == run.number) {
            wait.begun.insert(proof.id, proof);
        }
    }

    #[inline]
    pub(crate) fn end(
        &mut self,
        id: KeyId,
        Ended { verdict, was_called, departure }: Ended,
        now: Time,
    ) {
        let Some(Running { run, shard, mut reads, blocked_since, .. }) = self.running.remove(&id)
        else {
            return;
        };
        self.admission.shard(shard).running -= 1;
        self.totals.runs += u64::from(was_called);
        let has_failed = matches!(verdict, Verdict::Failed(_));
        self.totals.failed_runs += u64::from(has_failed);
        if matches!(verdict, Verdict::Interrupted(CancelCause::Stopped)) {
            self.cut_short.push(run.key.clone());
        }
        let Some((_, record)) = entry(&mut self.records, id) else { return self.discard(verdict) };
        if was_called {
            record.count_run(run.began);
        }
        if let Some(notes) = run.notes.get() {
            record.notes = Some(Arc::clone(notes));
        }
        reads.sort_unstable();
        for edge in record.edges.extract_if(.., |edge| reads.binary_search(&edge.read).is_err()) {
            self.dependents.remove(edge.read, id);
        }
        record.edges.shrink_to_fit();
        record.is_requeued = matches!(verdict, Verdict::Succeeded(_));

        let has_successor = record.has_object || record.departures.len() > 1;
        let (outcome, is_finished, action) = match verdict {
            Verdict::Succeeded(Action::NotReady) => {
                let trouble = record.in_trouble(now);
                (trouble.failures, trouble.last_error) = (0, None);
                trouble.not_ready = trouble.not_ready.saturating_add(1);
                (Outcome::Done, false, Action::NotReady)
            }
            Verdict::Succeeded(action) => {
                record.trouble = None;
                (Outcome::Done, true, action)
            }
            Verdict::Failed(Failure { message, retry }) => {
                let trouble = record.in_trouble(now);
                (trouble.failures, trouble.last_error) = (run.attempt, Some(message));
                // A clean-up that failed permanently must not block the key's next object for ever.
                (Outcome::Failed(retry), retry == Retry::OnChange && has_successor, Action::Done)
            }
            Verdict::Blocked(why) => {
                record.wait.get_or_insert_default().blocked = Some(why);
                (Outcome::Done, false, Action::Done)
            }
            Verdict::Asks(proof) => {
                record.trigger(&run.reason);
                record.wait.get_or_insert_default().deferred.push(hashed((self.primary, 0)), proof);
                (Outcome::GivenBack, false, Action::Done)
            }
            Verdict::Interrupted(_) => (Outcome::GivenBack, false, Action::Done),
        };
        let mut outcome = Some(outcome);
        if let Some(wait) = &mut record.wait {
            let since = blocked_since.filter(|_| wait.blocked.is_some());
            (wait.since, wait.run, wait.held) = (since.unwrap_or(now), run.number, outcome.take());
            self.admission.shard(shard).held += 1;
            self.scheduler.release_worker(id.hashed().as_ref());
            self.note_waiting(id, now);
        }
        if is_finished && departure != 0 {
            self.effects.extend(has_failed.then(|| Effect::Abandoned(run.key.clone())));
            self.finish_departure(id, departure);
        }
        if let Some(delay) = self.delay(id, action, now) {
            self.schedule(id, Trigger::After(delay), Priority::Low);
        }
        if self.admission.shard(shard).phase == Phase::Closed {
            self.reset(id);
        }
        match outcome {
            Some(outcome) => self.end_lease(id, shard, outcome, now),
            None => self.advance_wait(id, now),
        }
    }

    /// Takes in the proof with this id.
    pub(crate) fn found(&mut self, id: KeyId, proof: u64, finding: Finding, now: Time) {
        let awaited = entry(&mut self.records, id).and_then(|(key, record)| {
            let proof = record.wait.as_mut()?.begun.remove(&proof)?;
            Some((key, record, proof))
        });
        let Some((key, record, proof)) = awaited else { return self.discard(finding) };
        let (heat, is_here) =
            (record.heat(now), self.admission.shard(record.home.shard).phase != Phase::Closed);
        let wait = record.wait.get_or_insert_default();
        match finding {
            Finding::Written(object, first, last) => {
                let replaced = wait.deferred.remove(hashed(object).as_ref());
                last.into_iter().for_each(|proof| wait.deferred.push(hashed(object), proof));
                first.into_iter().for_each(|proof| begin(wait, proof, &mut self.effects));
                self.discard(replaced);
            }
            Finding::Vanished(object) if heat >= LOOPING && is_here => {
                record.trigger(&Reason::Related(Arc::clone(&object)));
                self.effects.push(Effect::Looping(key.key.clone(), object));
                self.schedule(id, Trigger::After(LOOP_DELAY), Priority::Low);
            }
            Finding::Vanished(object) => self.run_here(id, &Reason::Related(object)),
            Finding::Behind(store, catch_up) => {
                self.admission.shard(record.home.shard).has_lost_write = true;
                let others = record.catch_ups.iter().copied().filter(|(other, _)| *other != store);
                record.catch_ups = others.chain([(store, catch_up)]).collect();
            }
            Finding::Fate(serial, fate) => {
                let checked =
                    record.departures.iter_mut().filter(|it| is_here && it.serial == serial);
                checked.for_each(|departure| (departure.fate, departure.is_owed) = (fate, true));
            }
            Finding::Failed(error) => {
                wait.held = Some(Outcome::Failed(Retry::AFTER_BACKOFF));
                let trouble = record.in_trouble(now);
                (trouble.failures, trouble.last_error) =
                    (trouble.failures.saturating_add(1), Some(error));
            }
            Finding::Nothing => {}
        }
        self.discard(proof);
        self.advance_wait(id, now);
    }

    /// Blocks a key that is held, until the doubt that `end` stands for has ended.
    pub(crate) fn block(&mut self, id: KeyId, end: ReadId, why: String) {
        if let Some(wait) = self.record(id).and_then(|record| record.wait.as_mut()) {
            wait.blocked = Some(why);
            self.depend(id, end, Urgency::Resync);
        }
    }

    /// Notes that the handler of the calling thread has called `stop`. Returns `false` if there is none.
    pub(crate) fn note_stopping(&mut self) -> bool {
        let caller = self.running.values_mut().find(|running| running.run.is_calling());
        caller.map(|caller| caller.is_stopping = true).is_some()
    }

    /// Ends [`Work::ListKnownKeys`]. After an error it is retried, however often it has failed.
    pub(crate) fn listed_known_keys(&mut self, has_failed: bool, now: Time) {
        if !self.is_stopped() {
            self.scheduler.succeed(KeyId::KNOWN_KEYS.hashed().as_ref(), || now);
            if has_failed {
                self.schedule(KeyId::KNOWN_KEYS, Trigger::After(LOOP_DELAY), Priority::Normal);
            }
        }
    }

    /// Begins the deferred proofs of a key that is held once the others are in, and ends its lease once
    /// all are. A controller that has stopped waits for none.
    pub(super) fn advance_wait(&mut self, id: KeyId, now: Time) {
        let is_stopped = self.is_stopped();
        let Some((_, record)) = entry(&mut self.records, id) else { return };
        let Some(wait) = record.wait.as_mut().filter(|wait| wait.held.is_some()) else { return };
        if is_stopped {
            self.effects
                .push(Effect::Drop(Box::new((take(&mut wait.begun), take(&mut wait.deferred)))));
        } else if wait.begun.is_empty() {
            while let Some((_, proof)) = wait.deferred.pop_front() {
                begin(wait, proof, &mut self.effects);
            }
        }
        if let Some(outcome) = wait.held.take_if(|_| wait.begun.is_empty()) {
            let shard = record.home.shard;
            self.admission.shard(shard).held -= 1;
            self.end_lease(id, shard, outcome, now);
        }
    }

    #[inline]
    fn end_lease(&mut self, id: KeyId, shard: u16, outcome: Outcome, now: Time) {
        let lease = id.hashed();
        match outcome {
            Outcome::Done => _ = self.scheduler.succeed(lease.as_ref(), || now),
            Outcome::GivenBack => self.scheduler.give_back(lease.as_ref()),
            Outcome::Failed(retry) => self.retry(id, retry, now),
        }
        self.settle(id);
        if self.admission.shard(shard).writes_until.is_some() {
            self.review_shards(shard..shard + 1, now);
        }
    }

    fn retry(&mut self, id: KeyId, retry: Retry, now: Time) {
        let (lease, Some((key, record))) = (id.hashed(), entry(&mut self.records, id)) else {
            return;
        };
        let (attempt, trouble) = (record.failures(), record.trouble.as_deref());
        let error = trouble.and_then(|trouble| trouble.last_error.clone()).unwrap_or_default();
        let longest = self
            .settings
            .policy
            .backoff
            .first
            .saturating_add(now - trouble.map_or(now, |it| it.since));
        self.scheduler.set_failures(lease.as_ref(), attempt.saturating_sub(1));
        let is_parked = self.scheduler.fail(lease.as_ref(), &error, retry, longest);
        self.effects.extend((attempt > 0).then(|| Effect::Failed {
            key: key.key.clone(),
            attempt,
            error,
            is_parked,
        }));
    }

    /// Returns the time until the run that `action` asks for.
    #[inline]
    fn delay(&mut self, id: KeyId, action: Action, now: Time) -> Option<Duration> {
        Some(match action {
            Action::Done => return None,
            Action::RequeueAfter(delay) => delay,
            Action::RequeueSpread(delay) => {
                (delay - delay / 10).saturating_add(self.jitter(1.0, delay / 5))
            }
            Action::NotReady => {
                let policy = self.settings.policy;
                let (first, trouble) = (
                    policy.backoff.first.max(policy.backoff_floor),
                    self.record(id)?.in_trouble(now),
                );
                let (doubled, lasted) = (
                    Backoff { first, ..policy.backoff }.delay(trouble.not_ready),
                    now - trouble.since,
                );
                self.jitter(policy.jitter, doubled).min(first.saturating_add(lasted))
            }
        })
    }

    /// Forgets a departure, and runs the key again at once if it has more to handle.
    fn finish_departure(&mut self, id: KeyId, serial: u64) {
        let Some(record) = self.record(id) else { return };
        let finished = record.departures.extract_if(.., |it| it.serial == serial).collect();
        let next = if record.departures.is_empty() {
            record.has_object.then_some(Reason::Added)
        } else {
            Some(Reason::Deleted)
        };
        if let Some(reason) = next {
            (record.reason, record.is_triggered) = (reason, true);
            self.schedule(id, Trigger::After(Duration::ZERO), Priority::Normal);
        }
        self.departures_changed(id, finished);
    }
}

fn begin<K>(wait: &mut Wait, proof: Proof, effects: &mut Vec<Effect<K>>) {
    effects.extend(proof.prover.clone().map(Effect::Prove));
    wait.begun.insert(proof.id, proof);
}

fn hashed(object: WrittenObject) -> Hashed<WrittenObject> {
    Hashed { hash: object.1, key: object }
}
