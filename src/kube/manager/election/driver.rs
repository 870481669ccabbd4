//! Runs the elector against the API server, and moves the gate as it says.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream, FuturesUnordered};
use futures_util::{FutureExt, StreamExt, TryStreamExt};
use tokio::sync::watch;

use super::elector::{Answer, Command, Elector, Fitness, Membership, Write};
use super::journal::{Cause, Entry, Journal, Trouble};
use super::lease::{LeaseId, Timing};
use super::record::Record;
use super::wire::{Bookmark, Leases};
use crate::controller::gate::Gate;
use crate::kube::manager::Error;
use crate::time::Time;
use crate::time::clock::Clock;
use crate::util::unwind::describe_chain;
use crate::wait::sleep;

/// How long a replica that is leaving goes on after it has cancelled its work.
pub(crate) const LAST_RELEASES: Duration = Duration::from_secs(2);

/// How often a standby checks that it could take a Lease.
const REHEARSAL: Duration = Duration::from_secs(60);

/// What the program wants of its election.
#[derive(Clone, Copy)]
pub(super) struct Intent {
    pub(super) membership: Membership,
    pub(super) fitness: Fitness,
    /// When a replica that is leaving cancels the work that is left.
    pub(super) cancel_at: Time,
    /// Whether a replica that is leaving may have more mail to send.
    pub(super) is_busy: bool,
}

#[derive(Clone, Default)]
pub(super) struct Status {
    pub(super) trouble: Option<Trouble>,
    pub(super) result: Option<Result<(), Error>>,
}

pub(super) struct Driver {
    pub(super) name: String,
    pub(super) namespace: String,
    pub(super) shards: u16,
    pub(super) timing: Timing,
    /// How long the work in a shard may take to end when the shard moves to another replica. It is
    /// `None` without a manager.
    pub(super) drain_timeout: Option<Duration>,
    pub(super) elector: Elector,
    pub(super) gate: Arc<Gate>,
    pub(super) journal: Journal,
    pub(super) status: watch::Sender<Status>,
    pub(super) permissions: Permissions,
    /// The message of each kind of request that the server forbade the last time.
    pub(super) forbidden: BTreeMap<&'static str, String>,
}

/// For each verb, when the server's latest series of refusals began and when it last refused, or `None`
/// if it has ever allowed the verb.
pub(super) type Permissions = BTreeMap<&'static str, Option<(Time, Time)>>;

#[expect(clippy::large_enum_variant, reason = "nearly every event is the large one")]
enum Event {
    Listed(BTreeMap<LeaseId, Record>),
    Watching,
    Changed(LeaseId, Option<Record>),
}

/// The events of one list and one watch. An error names the verb that failed.
type Events<'a> = BoxStream<'a, Result<Event, (&'static str, kube::Error)>>;

type Writes<'a> = FuturesUnordered<BoxFuture<'a, (Box<Write>, kube::Result<Record>)>>;

impl Driver {
    /// Takes part until the replica has left, or `intent` is dropped.
    pub(super) async fn run(
        mut self,
        client: kube::Result<kube::Client>,
        intent: watch::Receiver<Intent>,
    ) {
        let result = match client {
            Ok(client) => {
                let leases = Leases::new(client, &self.namespace, &self.name, self.shards);
                self.elect(&leases, intent).await
            }
            Err(error) => Err(Error::Connect { message: describe_chain(&error) }),
        };
        self.status.send_modify(|status| status.result = Some(result));
    }

    async fn elect(
        &mut self,
        leases: &Leases,
        mut intent: watch::Receiver<Intent>,
    ) -> Result<(), Error> {
        let (gate, clock) = (Arc::clone(&self.gate), self.gate.clock.clone());
        let (mut rng, timing) = (clock.rng(), self.timing);
        let mut next_list = Time::START;
        let mut list_and_watch = || {
            let start = next_list.max(clock.now());
            next_list = start + timing.retry.mul_f64(0.75 + rng.f64() / 4.0);
            events(leases, &clock, start, timing.renew_deadline)
        };
        let (mut events, mut writes) = (list_and_watch(), Writes::new());
        let mut last_error = None;
        let (mut is_abandoned, mut lost, mut vacant) = (false, 0, None);
        let (mut rehearsals, mut rehearsed) = (FuturesUnordered::new(), None);
        loop {
            let Intent { membership, fitness, cancel_at, is_busy } = *intent.borrow_and_update();
            self.elector.advance_to(membership);
            self.elector.set_fitness(fitness);
            let seen = gate.revision();
            self.read_gate(cancel_at);
            let now = clock.now();
            for command in self.elector.step(now, |shard| gate.owes_clean_ups(shard)) {
                match command {
                    Command::List => events = list_and_watch(),
                    Command::Write(write) => writes.push(Box::pin(async {
                        let answer =
                            within(&clock, timing.renew_deadline / 2, leases.write(&write)).await;
                        (write, answer)
                    })),
                    command => self.move_gate(command, cancel_at),
                }
            }
            let owned_elsewhere = self.elector.owned_elsewhere(now);
            let period = if self.forbidden.contains_key(WRITE) {
                timing.renew_deadline / 2
            } else {
                REHEARSAL
            };
            let is_standby = owned_elsewhere.contains(&true) && !self.elector.is_holding();
            if is_standby && rehearsed.is_none_or(|time| now >= time + period) {
                rehearsed = Some(now);
                rehearsals.push(within(&clock, timing.renew_deadline / 2, leases.try_patch()));
            }
            gate.note_owners(
                self.elector.latest_lapse(now).unwrap_or(Time::START),
                owned_elsewhere,
            );
            self.report_trouble(last_error.as_deref(), now);
            let count = self.elector.count_vacant(now);
            if vacant.replace(count) != Some(count) {
                self.journal.enter(Entry::Vacant(count));
            }
            let is_late = now >= cancel_at + LAST_RELEASES;
            let is_first_late = is_late && self.status.borrow().result.is_none();
            let unsent = if is_first_late { self.elector.count_unsent_clean_ups() } else { 0 };
            gate.lose(std::mem::take(&mut self.elector.lost_clean_ups) + unsent);
            match gate.lost_clean_ups() - lost {
                0 => {}
                count => {
                    self.journal.enter(Entry::LostCleanUps(count));
                    lost += count;
                }
            }
            // A manager keeps the Leases of work that does not end, so that no other replica joins it.
            let is_stuck = self.drain_timeout.is_some() && self.elector.is_holding();
            if (self.elector.has_left() && !is_busy && seen == gate.revision())
                || (is_late && !is_stuck)
            {
                return Ok(());
            } else if is_first_late {
                self.status.send_modify(|status| status.result = Some(Ok(())));
            }

            let deadline = self.elector.deadline(now).min(if is_late {
                Time::NEVER
            } else {
                cancel_at + LAST_RELEASES
            });
            tokio::select! {
                biased;
                changed = intent.changed(), if !is_abandoned => {
                    is_abandoned = changed.is_err();
                    if is_abandoned && !is_late {
                        return Ok(());
                    }
                }
                Some((write, result)) = writes.next() => {
                    let verb = if write.base.is_some() { "patch" } else { "create" };
                    last_error = None;
                    let answer = match result {
                        Ok(record) => Answer::Written(Box::new(record)),
                        Err(kube::Error::Api(status)) if status.code == 409 || (status.code == 404 && verb == "patch") => Answer::Conflict,
                        Err(error) => {
                            last_error = Some(self.failed(verb, &error)?);
                            Answer::Failed
                        }
                    };
                    if last_error.is_none() {
                        self.allowed(verb);
                    }
                    if let Some(command) = self.elector.answered(write.lease, answer, clock.now()) {
                        self.move_gate(command, cancel_at);
                    }
                }
                Some(result) = rehearsals.next() => match result {
                    Err(error) if is_forbidden(&error) => _ = self.describe("patch", &error),
                    _ => _ = self.forbidden.remove(WRITE),
                },
                event = events.next() => match event {
                    Some(Ok(Event::Listed(records))) => {
                        self.allowed("list");
                        self.elector.listed(records, clock.now());
                    }
                    Some(Ok(Event::Watching)) => {
                        self.allowed("watch");
                        last_error = None;
                    }
                    Some(Ok(Event::Changed(id, record))) => self.elector.observed(id, record, clock.now()),
                    Some(Err(_)) | None => {
                        if let Some(Err((verb, error))) = event {
                            last_error = Some(self.failed(verb, &error)?);
                            if verb == "list" {
                                self.elector.list_failed();
                            }
                        }
                        self.elector.watch_ended();
                        events = list_and_watch();
                    }
                },
                () = gate.changed(seen, deadline) => {}
                () = lull_begins(), if writes.is_empty() && rehearsals.is_empty() => {
                    #[cfg(feature = "testing")]
                    super::lull::rest(&mut self.elector, &gate, self.shards, &mut intent).await;
                }
            }
        }
    }

    /// Tells the elector which shards are drained, and what mail there is to send.
    fn read_gate(&mut self, cancel_at: Time) {
        for shard in 0..self.shards {
            if self.gate.term(shard).is_some_and(|term| term.is_ending()) {
                self.gate.drain(shard, cancel_at);
                if let Some(handover) = self.gate.close_if_drained(shard) {
                    self.journal.enter(Entry::Closed(shard));
                    self.elector.drained(shard, handover);
                }
            }
        }
        self.gate
            .take_outbox()
            .into_iter()
            .for_each(|(shard, mail)| self.elector.post(shard, mail));
    }

    fn move_gate(&self, command: Command, cancel_at: Time) {
        match command {
            Command::Open { shard, term, until, previous, mail } => {
                self.journal.enter(Entry::Opened { shard, term });
                self.gate.open(shard, term, until, previous, mail);
            }
            Command::Extend { shard, until } => self.gate.extend(shard, until),
            Command::Drain { shard, cancels_work } => {
                self.journal.enter(Entry::Draining(shard));
                let timeout = if cancels_work { Some(Duration::ZERO) } else { self.drain_timeout };
                self.gate.drain(
                    shard,
                    cancel_at.min(self.gate.clock.after(timeout.unwrap_or(Duration::MAX))),
                );
            }
            Command::Close(shard) => self.close(shard),
            Command::Deliver(shard, mail) => self.gate.deliver(shard, mail),
            Command::Write(_) | Command::List => {}
        }
    }

    fn close(&self, shard: u16) {
        if self.gate.close(shard) {
            self.journal.enter(Entry::Closed(shard));
        }
    }

    /// Describes a failed request. A refusal ends the election if the verb has never been allowed,
    /// but only once it has lasted, because an API server that is starting refuses for a moment.
    fn failed(&mut self, verb: &'static str, error: &kube::Error) -> Result<String, Error> {
        let (now, message) = (self.gate.clock.now(), self.describe(verb, error));
        if matches!(error, kube::Error::Api(status) if matches!(status.code, 400 | 403 | 404 | 422))
            && let Some((since, last)) = self.permissions.entry(verb).or_insert(Some((now, now)))
        {
            if now - std::mem::replace(last, now) > self.timing.renew_deadline {
                *since = now;
            } else if now - *since >= self.timing.renew_deadline {
                return Err(Error::Election { message });
            }
        }
        Ok(message)
    }

    /// Describes a failed request, and notes whether it was forbidden.
    fn describe(&mut self, verb: &'static str, error: &kube::Error) -> String {
        let cause = match error {
            kube::Error::Api(status) => status.message.clone(),
            error => describe_chain(error),
        };
        let message =
            format!("cannot {verb} leases.coordination.k8s.io in {}: {cause}", self.namespace);
        if is_forbidden(error) {
            self.forbidden.insert(kind_of(verb), format!("{message}; grant `{verb}` in its Role"));
        }
        message
    }

    fn allowed(&mut self, verb: &'static str) {
        self.permissions.insert(verb, None);
        self.forbidden.remove(kind_of(verb));
    }

    fn report_trouble(&self, last_error: Option<&str>, now: Time) {
        let forbidden = self.forbidden.values().next().map(|it| (Cause::Permission, it.clone()));
        let failed = last_error.map(|it| (Cause::Request, format!("{it}; check the API server")));
        let trouble = forbidden.or(failed).map(|(cause, message)| Trouble { cause, message });
        let trouble = trouble.or_else(|| self.elector.obstacle(now));
        if self.status.borrow().trouble != trouble {
            self.journal.enter(Entry::Trouble(trouble.clone()));
            self.status.send_modify(|status| status.trouble = trouble);
        }
    }
}

const WRITE: &str = "write";

/// A create that was forbidden no longer matters once the Lease can be patched.
fn kind_of(verb: &'static str) -> &'static str {
    if ["create", "patch"].contains(&verb) { WRITE } else { verb }
}

fn is_forbidden(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Api(status) if status.code == 403)
}

/// No work may go on once nothing renews the Leases.
impl Drop for Driver {
    fn drop(&mut self) {
        (0..self.shards).for_each(|shard| self.close(shard));
    }
}

async fn lull_begins() {
    #[cfg(feature = "testing")]
    crate::controller::hooks::lull(true).await;
    #[cfg(not(feature = "testing"))]
    std::future::pending::<()>().await;
}

fn events<'a>(leases: &'a Leases, clock: &'a Clock, start: Time, timeout: Duration) -> Events<'a> {
    let watch = move |bookmark: Bookmark| async move {
        let changes = within(clock, timeout, leases.watch(bookmark)).await?;
        let changes = changes.map_ok(|(id, record)| Event::Changed(id, record));
        Ok::<_, kube::Error>(stream::iter([Ok(Event::Watching)]).chain(changes))
    };
    let list = async move {
        sleep(clock, start - clock.now()).await;
        let list = within(clock, timeout, leases.list()).await;
        let (records, bookmark) = list.map_err(|error| ("list", error))?;
        let changes = watch(bookmark).into_stream().try_flatten().map_err(|error| ("watch", error));
        Ok(stream::iter([Ok(Event::Listed(records))]).chain(changes))
    };
    list.into_stream().try_flatten().boxed()
}

async fn within<R>(
    clock: &Clock,
    timeout: Duration,
    request: impl Future<Output = kube::Result<R>>,
) -> kube::Result<R> {
    tokio::select! {
        biased;
        answer = request => answer,
        () = sleep(clock, timeout) => Err(kube::Error::Service(format!("no answer in {timeout:?}").into())),
    }
}
