//! The gate between an election and the work that it allows.
//!
//! The election opens a [`ShardTerm`] for each shard that it wins. Controllers and tasks hold a
//! [`RunGuard`] while they work in it, and the shard moves on once the last guard is gone. Nothing
//! that the election calls here runs user code, or grows with the number of keys.

use std::collections::BTreeMap;
use std::mem::take;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use super::mail::Mail;
use crate::store::compare_versions;
use crate::time::clock::Clock;
use crate::time::{AtomicTime, Time};
use crate::wait::topic::{Readiness, Waitable};
use crate::wait::{Monitor, Progress, suspend};

/// The version of the latest change that each source has delivered, by the source's name.
pub(crate) type Versions = BTreeMap<String, String>;

/// One period in which this replica owns a shard.
pub(crate) struct ShardTerm {
    pub(crate) shard: u16,
    pub(crate) number: u64,
    pub(crate) previous: Previous,
    /// When the right to work ends, unless it is extended. It is `Time::START` once closed.
    until: AtomicTime,
    /// When the work that is left is cancelled. It is `Time::NEVER` until the term begins to end.
    limit: AtomicTime,
}

/// What is known of a shard's previous owner.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Previous {
    /// The time from which it has sent nothing new, if that is known.
    pub(crate) ended: Option<Time>,
    /// What a store must have reached to show all its writes, if it has said so.
    pub(crate) versions: Versions,
    /// Its term, if it was this very replica.
    pub(crate) own_term: Option<u64>,
}

/// What the owner of a shard tells the next one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Handover {
    /// It is `None` if no version is known to cover the owner's writes.
    pub(crate) versions: Option<Versions>,
    pub(crate) mail: Mail,
}

impl ShardTerm {
    pub(crate) fn limit(&self) -> Time {
        self.limit.get()
    }

    pub(crate) fn deadline(&self) -> Time {
        self.until.get().min(self.limit())
    }

    pub(crate) fn is_ending(&self) -> bool {
        self.limit() != Time::NEVER
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.until.get() == Time::START
    }

    /// Returns `true` if new work may start. It goes by the time, so it is correct even in a process
    /// that was frozen and whose election has not run since.
    pub(crate) fn admits(&self, now: Time) -> bool {
        !self.is_ending() && now < self.until.get()
    }
}

pub(crate) struct Gate {
    pub(crate) clock: Clock,
    state: Monitor<State, u64>,
}

#[derive(Default)]
struct State {
    shards: Vec<Slot>,
    /// What each guard that is alive belongs to, by its shard and a serial number.
    guards: BTreeMap<(u16, u64), Arc<Holder>>,
    /// It rises with each change that someone may be waiting for.
    revision: u64,
    issued: u64,
    news: News,
    /// The mail for other replicas, by shard.
    outbox: BTreeMap<u16, Mail>,
    lost_clean_ups: usize,
}

#[derive(Default)]
struct Slot {
    term: Option<Arc<ShardTerm>>,
    /// Until the controllers have been told of the term, this holds the previous owner's mail.
    handover: Handover,
    is_told: bool,
}

/// What the election has to tell the controllers.
#[derive(Default)]
pub(crate) struct News {
    /// The terms that have begun, each with its previous owner's mail.
    pub(crate) terms: Vec<(RunGuard, Mail)>,
    pub(crate) mail: Vec<(u16, Mail)>,
    /// The latest time at which the right of an owner ended because it had not renewed it.
    pub(crate) lapse: Time,
    /// Whether another replica owns each shard.
    pub(crate) owned_elsewhere: Vec<bool>,
    /// Whether the terms began before the controller was added.
    pub(crate) is_late: bool,
}

/// A waiter names the revision that it has seen.
impl Waitable for State {
    type Topic = u64;

    fn readiness(&self, seen: u64) -> Readiness {
        Readiness::when(self.revision != seen)
    }
}

impl State {
    fn guards_of(&self, shard: u16) -> impl Iterator<Item = &Holder> {
        self.guards.range((shard, 0)..=(shard, u64::MAX)).map(|(_, holder)| &**holder)
    }

    fn post(&mut self, shard: u16, mail: Mail) {
        if !mail.is_empty() {
            self.lost_clean_ups += self.outbox.entry(shard).or_default().absorb(mail.in_doubt());
        }
    }
}

/// The election's side.
impl Gate {
    pub(crate) fn new(clock: Clock, shards: u16) -> Arc<Self> {
        let shards = (0..shards).map(|_| Slot::default()).collect();
        Arc::new(Self { clock, state: Monitor::new(State { shards, ..State::default() }) })
    }

    pub(crate) fn open(
        &self,
        shard: u16,
        number: u64,
        until: Time,
        previous: Previous,
        mail: Mail,
    ) {
        let (until, limit) = (AtomicTime::new(until), AtomicTime::new(Time::NEVER));
        let term = Some(Arc::new(ShardTerm { shard, number, previous, until, limit }));
        let opened = Slot { term, handover: Handover { versions: None, mail }, is_told: false };
        self.change(|state| state.shards.get_mut(usize::from(shard)).map(|slot| *slot = opened));
    }

    pub(crate) fn extend(&self, shard: u16, until: Time) {
        // If the extension comes late, work has been turned away that may now start.
        if self.term(shard).is_some_and(|term| self.clock.has_reached(term.until.replace(until))) {
            self.change(|_| ());
        }
    }

    /// Lets no more work start, and cancels what is left at `limit` or at an earlier limit.
    pub(crate) fn drain(&self, shard: u16, limit: Time) {
        if self.term(shard).is_some_and(|term| term.limit.bring_forward(limit.min(Time::LATEST))) {
            self.change(|_| ());
        }
    }

    /// Closes a shard that is being drained, if no work is left in it.
    pub(crate) fn close_if_drained(&self, shard: u16) -> Option<Handover> {
        let handover = self.state.write(|state| {
            let is_idle = state.guards_of(shard).next().is_none();
            let slot = state.shards.get_mut(usize::from(shard))?;
            let term = slot.term.take_if(|term| is_idle && term.is_ending())?;
            term.until.replace(Time::START);
            Some(take(&mut slot.handover))
        })?;
        Some(self.change(|_| handover))
    }

    /// Ends the right to the shard at once. Returns `false` if there was none.
    pub(crate) fn close(&self, shard: u16) -> bool {
        let now = self.clock.now();
        let closed = self.change(|state| {
            let Slot { term, handover, .. } = take(state.shards.get_mut(usize::from(shard))?);
            state.post(shard, handover.mail);
            term.map(|term| term.limit.bring_forward(term.until.replace(Time::START).min(now)))
        });
        closed.is_some()
    }

    /// Returns `true` if a controller has clean-ups left to do in the shard.
    pub(crate) fn owes_clean_ups(&self, shard: u16) -> bool {
        self.state.read(|state| state.guards_of(shard).any(|holder| holder.owes.load(SeqCst)))
    }

    pub(crate) fn deliver(&self, shard: u16, mail: Mail) {
        self.change(|state| state.news.mail.push((shard, mail)));
    }

    pub(crate) fn take_outbox(&self) -> BTreeMap<u16, Mail> {
        self.state.write(|state| take(&mut state.outbox))
    }

    pub(crate) fn note_owners(&self, lapse: Time, owned_elsewhere: Vec<bool>) {
        self.state.write(|State { news, revision, .. }| {
            *revision += u64::from(lapse > news.lapse || owned_elsewhere != news.owned_elsewhere);
            (news.lapse, news.owned_elsewhere) = (lapse.max(news.lapse), owned_elsewhere);
        });
    }
}

/// The side of the work.
impl Gate {
    pub(crate) fn term(&self, shard: u16) -> Option<Arc<ShardTerm>> {
        self.state.read(|state| state.shards.get(usize::from(shard))?.term.clone())
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.state.read(|state| state.shards.iter().all(|slot| slot.term.is_none()))
    }

    /// Returns a guard for a task, if work may start in the shard.
    pub(crate) fn enter(self: &Arc<Self>, shard: u16, task: &str) -> Option<RunGuard> {
        let now = self.clock.now();
        self.state.write(|state| {
            let term = state.shards.get(usize::from(shard))?.term.clone();
            Some(self.guard(state, term.filter(|term| term.admits(now))?, Some(task)))
        })
    }

    /// Returns what has happened since the last call. Only one task may call it, for all controllers.
    pub(crate) fn take_news(self: &Arc<Self>) -> News {
        self.state.write(|state| {
            let untold = state.shards.iter_mut().filter(|slot| !slot.is_told);
            let begun = Vec::from_iter(untold.filter_map(|slot| {
                let term = slot.term.clone()?;
                (slot.is_told, slot.handover.versions) = (true, Some(Versions::new()));
                Some((term, take(&mut slot.handover.mail)))
            }));
            let terms = begun.into_iter().map(|(term, mail)| (self.guard(state, term, None), mail));
            let (terms, news) = (terms.collect(), &mut state.news);
            let (mail, owned_elsewhere) = (take(&mut news.mail), news.owned_elsewhere.clone());
            News { terms, mail, lapse: news.lapse, owned_elsewhere, is_late: false }
        })
    }

    /// Returns the terms that the other controllers already know of, for one that is new. The mail is what
    /// controllers that have stopped left in them.
    pub(crate) fn news_for_latecomer(self: &Arc<Self>) -> News {
        self.state.write(|state| {
            let told = state.shards.iter().filter(|slot| slot.is_told);
            let open = told.filter_map(|slot| {
                Some((slot.term.clone()?, slot.handover.mail.clone().in_doubt()))
            });
            let open = Vec::from_iter(open.filter(|(term, _)| !term.is_ending()));
            let terms = open
                .into_iter()
                .map(|(term, mail)| (self.guard(state, term, None), mail))
                .collect();
            News { terms, is_late: true, ..News::default() }
        })
    }

    /// Sends mail to whoever owns the shard.
    pub(crate) fn post(&self, shard: u16, mail: Mail) {
        self.change(|state| state.post(shard, mail));
    }

    /// Counts clean-ups that cannot reach the next owner.
    pub(crate) fn lose(&self, clean_ups: usize) {
        if clean_ups > 0 {
            self.change(|state| state.lost_clean_ups += clean_ups);
        }
    }

    pub(crate) fn lost_clean_ups(&self) -> usize {
        self.state.read(|state| state.lost_clean_ups)
    }

    /// Returns the shard of all work that goes on `span` after it was cancelled, with the name of
    /// the task if it is one.
    pub(crate) fn overdue(&self, span: Duration) -> Vec<(u16, Option<String>)> {
        self.state.read(|state| {
            let overdue =
                state.guards.values().filter(|it| self.clock.has_reached(it.term.limit() + span));
            overdue.map(|holder| (holder.term.shard, holder.task.clone())).collect()
        })
    }

    pub(crate) fn revision(&self) -> u64 {
        self.state.read(|state| state.revision)
    }

    /// Waits until the revision is no longer `seen`, or until `deadline`.
    pub(crate) async fn changed(&self, seen: u64, deadline: Time) {
        let timeout =
            if deadline == Time::NEVER { Duration::MAX } else { deadline - self.clock.now() };
        let _ = suspend(&self.clock, timeout, self.state.signal(seen)).await;
    }

    /// Calls `check` after each change until it is done.
    pub(crate) async fn wait<R>(&self, mut check: impl FnMut() -> Progress<R>) -> R {
        loop {
            let seen = self.revision();
            match check() {
                Progress::Done(result) => return result,
                Progress::Until(time) => self.changed(seen, time).await,
            }
        }
    }

    fn guard(
        self: &Arc<Self>,
        state: &mut State,
        term: Arc<ShardTerm>,
        task: Option<&str>,
    ) -> RunGuard {
        state.issued += 1;
        let id = (term.shard, state.issued);
        let holder =
            Arc::new(Holder { term, task: task.map(str::to_owned), owes: AtomicBool::new(false) });
        state.guards.insert(id, Arc::clone(&holder));
        RunGuard { gate: Arc::clone(self), id, holder }
    }

    fn change<R>(&self, change: impl FnOnce(&mut State) -> R) -> R {
        self.state.write(|state| {
            state.revision += 1;
            change(state)
        })
    }
}

struct Holder {
    term: Arc<ShardTerm>,
    /// The name of the task, or `None` if it is the work of a controller.
    task: Option<String>,
    owes: AtomicBool,
}

/// Keeps a shard from being handed over. Drop it with no lock held.
pub(crate) struct RunGuard {
    pub(crate) gate: Arc<Gate>,
    id: (u16, u64),
    holder: Arc<Holder>,
}

impl RunGuard {
    pub(crate) fn term(&self) -> &Arc<ShardTerm> {
        &self.holder.term
    }

    /// Returns another guard of the same term.
    pub(crate) fn share(&self, task: Option<&str>) -> Self {
        self.gate.state.write(|state| self.gate.guard(state, Arc::clone(self.term()), task))
    }

    /// Asks the election not to move the shard merely for balance. It takes no lock.
    pub(crate) fn set_owes_clean_ups(&self, owes: bool) {
        self.holder.owes.store(owes, SeqCst);
    }

    /// Adds one controller's part to what the next owner is told. Once the term is closed, the mail
    /// goes to whoever owns the shard by then.
    pub(crate) fn hand_over(&self, Handover { versions, mail }: Handover) {
        self.gate.change(|state| {
            let slot = state.shards.get_mut(usize::from(self.id.0));
            let Some(Slot { handover, .. }) = slot.filter(|_| !self.term().is_closed()) else {
                return state.post(self.id.0, mail);
            };
            state.lost_clean_ups += handover.mail.absorb(mail);
            handover.versions =
                handover.versions.take().zip(versions).and_then(|(all, more)| latest(all, more));
        });
    }
}

impl Drop for RunGuard {
    fn drop(&mut self) {
        self.gate.change(|state| state.guards.remove(&self.id));
    }
}

/// Adds `more` to `all`, and keeps the later version of a name. Returns `None` if two have no order.
pub(super) fn latest(
    mut all: Versions,
    more: impl IntoIterator<Item = (String, String)>,
) -> Option<Versions> {
    for (name, version) in more {
        let known = all.entry(name).or_insert_with(|| version.clone());
        if compare_versions(known, &version)?.is_lt() {
            *known = version;
        }
    }
    Some(all)
}
