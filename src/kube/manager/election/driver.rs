//! Runs the elector against the API server, and moves the gates as it says.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream, FuturesUnordered};
use futures_util::{FutureExt, StreamExt, TryStreamExt};
use tokio::sync::watch;

use super::elector::{Answer, Command, Elector, Membership, Write};
use super::lease::{LeaseId, Predecessor, Record, Timing};
use super::wire::Leases;
use crate::controller::shards::gates::{Gates, Previous};
use crate::kube::manager::Error;
use crate::time::Time;
use crate::time::clock::Clock;
use crate::util::log::log;
use crate::util::unwind::{contain, describe_chain};
use crate::wait::{Progress, sleep};

/// How long a replica that is leaving goes on after it has cancelled its work. Leases that it has
/// not released by then have to expire.
const LAST_RELEASES: Duration = Duration::from_secs(2);

/// The longest note for a shard's next owner. Without one, that owner asks the server instead.
const MAX_NOTE: usize = 4096;

/// What the program wants of its election.
#[derive(Clone, Copy)]
pub(super) struct Intent {
    pub(super) membership: Membership,
    /// When a replica that is leaving cancels the work that is left.
    pub(super) cancel_at: Time,
}

#[derive(Clone, Default)]
pub(super) struct Status {
    /// Why this replica cannot take a shard, if something is unusual.
    pub(super) trouble: Option<String>,
    pub(super) result: Option<Result<(), Error>>,
}

pub(super) struct Driver {
    pub(super) name: String,
    pub(super) namespace: String,
    pub(super) shards: u16,
    pub(super) timing: Timing,
    /// How long the work in a shard may take to end when the shard moves to another replica.
    pub(super) drain_timeout: Duration,
    pub(super) elector: Elector,
    pub(super) gates: Arc<Gates>,
    pub(super) status: watch::Sender<Status>,
    pub(super) permissions: Permissions,
}

/// For each verb, when the server began to refuse it, or `None` if it has ever allowed it.
pub(super) type Permissions = BTreeMap<&'static str, Option<Time>>;

enum Event {
    Listed(BTreeMap<LeaseId, Record>),
    Watching,
    Changed(LeaseId, Option<Record>),
}

/// The events of one list and one watch. An error names the verb that failed.
type Events<'a> = BoxStream<'a, Result<Event, (&'static str, kube::Error)>>;

type Writes<'a> = FuturesUnordered<BoxFuture<'a, (Write, kube::Result<Record>)>>;

impl Driver {
    /// Takes part until the replica has left, or `intent` is dropped.
    pub(super) async fn run(
        mut self,
        client: kube::Result<kube::Client>,
        intent: watch::Receiver<Intent>,
    ) {
        let result = match client {
            Ok(client) => {
                let leases = Leases::new(client, &self.namespace, &self.name, self.timing.lease);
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
        let (gates, clock) = (Arc::clone(&self.gates), self.gates.clock.clone());
        let (mut rng, timing) = (clock.rng(), self.timing);
        let mut next_list = Time::START;
        let mut list_and_watch = || {
            let start = next_list.max(clock.now());
            next_list = start + timing.retry.mul_f64(0.75 + rng.f64() / 4.0);
            events(leases, &clock, start, timing.renew_deadline)
        };
        let (mut events, mut writes) = (list_and_watch(), Writes::new());
        let mut last_error = None;
        (0..self.shards).for_each(|shard| self.report_ownership(shard, false));
        loop {
            let Intent { membership, cancel_at } = *intent.borrow_and_update();
            self.elector.advance_to(membership);
            let seen = gates.revision();
            let next_drain = self.check_drains(cancel_at);
            let now = clock.now();
            for command in self.elector.step(now) {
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
            gates.note_lapse(self.elector.latest_lapse(now).unwrap_or(Time::START));
            gates.set_owned_elsewhere(|shard| self.elector.is_owned_elsewhere(shard, now));
            self.report_trouble(last_error.clone().or_else(|| self.elector.obstacle(now)));
            if self.elector.has_left() || now >= cancel_at + LAST_RELEASES {
                return Ok(());
            }

            let deadline =
                self.elector.deadline(now).min(next_drain).min(cancel_at + LAST_RELEASES);
            tokio::select! {
                biased;
                changed = intent.changed() => if changed.is_err() { return Ok(()) },
                Some((write, result)) = writes.next() => {
                    let verb = if write.base.is_some() { "patch" } else { "create" };
                    last_error = None;
                    let answer = match result {
                        Ok(record) => Answer::Written(record),
                        Err(kube::Error::Api(status)) if status.code == 409 || (status.code == 404 && verb == "patch") => Answer::Conflict,
                        Err(error) => {
                            last_error = Some(self.failed(verb, &error)?);
                            Answer::Failed
                        }
                    };
                    if last_error.is_none() {
                        self.permissions.insert(verb, None);
                    }
                    if let Some(command) = self.elector.answered(write.lease, answer, clock.now()) {
                        self.move_gate(command, cancel_at);
                    }
                }
                event = events.next() => match event {
                    Some(Ok(Event::Listed(records))) => {
                        self.permissions.insert("list", None);
                        self.elector.listed(records, clock.now());
                    }
                    Some(Ok(Event::Watching)) => {
                        self.permissions.insert("watch", None);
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
                () = gates.changed(seen, deadline) => {}
            }
        }
    }

    /// Tells the elector which shards are drained, and returns when to check again.
    fn check_drains(&mut self, cancel_at: Time) -> Time {
        let mut next = Time::NEVER;
        for (shard, grant) in self.gates.grants() {
            if grant.drain.is_some_and(|(_, limit)| cancel_at < limit) {
                self.gates.drain(shard, cancel_at);
            }
            match self.gates.drained(shard) {
                Progress::Until(time) => next = next.min(time),
                Progress::Done(versions) => {
                    let note = serde_json::to_string(&versions).ok();
                    self.close(shard);
                    self.elector.drained(shard, note.filter(|note| note.len() <= MAX_NOTE));
                }
            }
        }
        next
    }

    fn move_gate(&self, command: Command, cancel_at: Time) {
        match command {
            Command::Open { shard, term, until, predecessor: Predecessor { ended, note } } => {
                log!(INFO, self.name, "this replica {}, in term {term}", self.role(shard));
                self.report_ownership(shard, true);
                let versions = note.and_then(|note| serde_json::from_str(&note).ok());
                let previous = Previous { ended, versions: versions.unwrap_or_default() };
                self.gates.open(shard, term, until, previous);
            }
            Command::Extend { shard, until } => self.gates.extend(shard, until),
            Command::Drain(shard) => {
                log!(
                    INFO,
                    self.name,
                    "this replica gives up shard {shard} once its work has ended"
                );
                self.gates.drain(shard, cancel_at.min(self.gates.clock.after(self.drain_timeout)));
            }
            Command::Close(shard) => self.close(shard),
            Command::Write(_) | Command::List => {}
        }
    }

    fn close(&self, shard: u16) {
        if self.gates.close(shard) {
            log!(INFO, self.name, "this replica no longer {}", self.role(shard));
            self.report_ownership(shard, false);
        }
    }

    fn role(&self, shard: u16) -> String {
        if self.shards == 1 { "leads".to_owned() } else { format!("owns shard {shard}") }
    }

    /// Describes a failed request. A refusal ends the election if the verb has never been allowed,
    /// but only once it has lasted, because an API server that is starting refuses for a moment.
    fn failed(&mut self, verb: &'static str, error: &kube::Error) -> Result<String, Error> {
        let (now, namespace) = (self.gates.clock.now(), &self.namespace);
        let cause = match error {
            kube::Error::Api(status) => status.message.clone(),
            error => describe_chain(error),
        };
        let message = format!("cannot {verb} leases.coordination.k8s.io in {namespace}: {cause}");
        if matches!(error, kube::Error::Api(status) if matches!(status.code, 400 | 403 | 404 | 422))
            && let Some(since) = *self.permissions.entry(verb).or_insert(Some(now))
            && now - since >= self.timing.renew_deadline
        {
            return Err(Error::Election { message });
        }
        Ok(message)
    }

    fn report_trouble(&self, trouble: Option<String>) {
        if self.status.borrow().trouble != trouble {
            if let Some(trouble) = &trouble {
                log!(WARN, self.name, "{trouble}");
            }
            self.status.send_modify(|status| status.trouble = trouble);
        }
    }

    fn report_ownership(&self, shard: u16, is_owned: bool) {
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

/// No work may go on once nothing renews the Leases.
impl Drop for Driver {
    fn drop(&mut self) {
        (0..self.shards).for_each(|shard| self.close(shard));
    }
}

fn events<'a>(leases: &'a Leases, clock: &'a Clock, start: Time, timeout: Duration) -> Events<'a> {
    let watch = move |version: String| async move {
        let changes = within(clock, timeout, leases.watch(&version)).await?;
        let changes = changes.map_ok(|(id, record)| Event::Changed(id, record));
        Ok::<_, kube::Error>(stream::iter([Ok(Event::Watching)]).chain(changes))
    };
    let list = async move {
        sleep(clock, start - clock.now()).await;
        let list = within(clock, timeout, leases.list()).await;
        let (records, version) = list.map_err(|error| ("list", error))?;
        let changes = watch(version).into_stream().try_flatten().map_err(|error| ("watch", error));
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
