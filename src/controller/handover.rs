//! Makes a controller follow an election: it takes shards over, and tells their next owners what is left.

use std::sync::Arc;

use super::barrier::Barrier;
use super::gate::{Handover, News, Versions, latest};
use super::machine::{Named, NewKey, Release};
use super::mail::{Keys, Mail, Scope};
use super::report::Reason;
use super::run::CancelCause;
use super::shared::{Sharding, Shared};
use crate::store::{AnyStore, Request};
use crate::time::Time;
use crate::util::hash::Key;
use crate::util::log::log;

/// One controller's side of an election, whatever the type of its keys.
pub(crate) trait Follower: Send {
    /// Acts on the news. The mail's uids count only if no other controller has this one's name.
    fn follow(&mut self, news: &News, has_unique_name: bool);

    fn name(&self) -> &str;

    fn has_ended(&self) -> bool;

    /// Returns the stores that it cannot work without.
    fn declared(&self) -> Vec<Arc<dyn AnyStore>>;

    /// Returns its primary store, and the catch-up after which that holds no deletion that the next
    /// owners may lack.
    fn last_catch_up(&self) -> Option<(Arc<dyn AnyStore>, u64)>;
}

pub(super) struct Following<K> {
    pub(super) shared: Arc<Shared<K>>,
    /// Catching up takes seconds on a quiet watch, so it begins while a Lease runs out. This is when it
    /// last did.
    pub(super) early: (Time, Barrier),
}

impl<K: Key> Follower for Following<K> {
    fn follow(&mut self, news: &News, has_unique_name: bool) {
        let shared = &self.shared;
        let (Some(sharding), stores) = (shared.sharding(), shared.stores()) else { return };
        let Some(primary) = stores.first() else { return };
        if news.lapse > self.early.0 {
            self.early = (shared.clock.now(), shared.raise_barrier(Versions::new()));
        }
        let terms = Vec::from_iter(news.terms.iter().map(|(guard, _)| {
            let (previous, (asked_at, early)) = (&guard.term().previous, &self.early);
            let is_covered = previous.ended.is_some_and(|ended| *asked_at >= ended);
            let barrier = if news.is_late {
                // An earlier controller of this replica may have written in these terms.
                shared.raise_barrier(Versions::new())
            } else if is_covered {
                early.clone()
            } else {
                shared.raise_barrier(previous.versions.clone())
            };
            (guard.share(None), barrier)
        }));
        // A deletion from before a barrier must not arrive after it.
        primary.sources.flush();

        let inherited = news.terms.iter().map(|(guard, mail)| (guard.term().shard, mail));
        let mail = inherited.chain(news.mail.iter().map(|(shard, mail)| (*shard, mail)));
        let (mut all, mut named) = (Vec::new(), Vec::new());
        for (shard, keys) in
            mail.filter_map(|(shard, mail)| Some((shard, mail.0.get(shared.name())?)))
        {
            all.extend(keys.all.map(|scope| (scope == Scope::Shard).then_some(shard)));
            let uids = |uids: &Vec<String>| if has_unique_name { uids.clone() } else { Vec::new() };
            let clean_ups = keys.clean_ups.iter().map(|(key, owed)| (key, Some(uids(owed))));
            let texts = clean_ups.chain(keys.triggers.iter().map(|key| (key, None)));
            named.extend(texts.filter_map(|(key, uids)| Some(((sharding.parse)(key)?, uids))));
        }
        let named =
            Vec::from_iter(named.iter().map(|(key, uids)| (shared.place(key), uids.clone())));
        let runs = shared.apply(|machine, now| {
            machine.set_owned_elsewhere(&news.owned_elsewhere);
            machine.take_over(terms, now);
            all.into_iter().for_each(|shard| machine.trigger_all(shard));
            for (key, uids) in named {
                match uids {
                    Some(uids) => machine.receive_clean_up(key, uids),
                    None => machine.trigger(key, &Reason::Triggered, NewKey::Here),
                }
            }
            machine.review(now);
            Vec::from_iter(machine.runs().cloned())
        });
        for run in runs {
            run.term.iter().for_each(|term| run.cancel_at(term.limit(), CancelCause::Interrupted));
        }
        if !news.terms.is_empty() {
            shared.await_stores();
        }
    }

    fn name(&self) -> &str {
        self.shared.name()
    }

    fn has_ended(&self) -> bool {
        self.shared.has_ended()
    }

    fn declared(&self) -> Vec<Arc<dyn AnyStore>> {
        self.shared.declared_sources()
    }

    fn last_catch_up(&self) -> Option<(Arc<dyn AnyStore>, u64)> {
        let catch_up = self.shared.machine.read(|machine| machine.forwards_until());
        self.declared().into_iter().next().zip((catch_up > 0).then_some(catch_up))
    }
}

impl<K: Key> Shared<K> {
    /// Returns `true` if the controller has stopped, and no handler is left.
    pub(super) fn has_ended(&self) -> bool {
        self.machine.read(|machine| machine.is_stopped() && machine.runs().next().is_none())
    }

    pub(super) fn declared_sources(&self) -> Vec<Arc<dyn AnyStore>> {
        self.declared().iter().map(|store| Arc::clone(&store.sources)).collect()
    }

    /// Returns a new barrier, and asks the stores to catch up that have not reached `versions`.
    pub(super) fn raise_barrier(&self, versions: Versions) -> Barrier {
        let barrier = Barrier::new(versions);
        for store in self.stores().iter().filter(|store| barrier.catch_up_of(&*store.sources) > 0) {
            log!(INFO, self.name(), "{} is catching up, to take work over", store.name());
        }
        barrier
    }

    pub(super) fn release(
        &self,
        Release { guard, barrier, shows_all_writes, was_open, left }: Release<K>,
    ) {
        let (Some(sharding), stores) = (self.sharding(), self.stores()) else { return };
        let changes = stores
            .iter()
            .flat_map(|store| store.sources.latest_changes(barrier.catch_up_of(&*store.sources)));
        let changes: Option<Vec<_>> =
            changes.map(|(name, version)| Some((name, version?))).collect();
        let versions = changes
            .filter(|_| shows_all_writes)
            .and_then(|changes| latest(Versions::new(), changes));
        // A controller that has not worked names no store, and so holds up only its own successor.
        let versions = if was_open { versions } else { Some(Versions::new()) };
        let catch_up =
            stores.first().map_or(0, |primary| primary.sources.request(Request::CatchUp));
        self.machine.write(|machine| machine.forward_until(guard.term().shard, catch_up));
        guard.hand_over(Handover { versions, mail: self.mail(sharding, left) });
    }

    /// Turns work into mail. A key that has no text can be triggered only with all the others.
    pub(super) fn mail(
        &self,
        sharding: &Sharding<K>,
        work: impl IntoIterator<Item = Named<K>>,
    ) -> Mail {
        let (mut keys, mut lost, mut mail) = (Keys::default(), 0, Mail::default());
        for named in work {
            match named {
                Named::All => keys.all = Some(Scope::Shard),
                Named::Trigger(key) => match (sharding.print)(&key) {
                    Some(key) => _ = keys.triggers.insert(key),
                    None => keys.all = Some(Scope::Shard),
                },
                Named::CleanUp(key, uids) => match (sharding.print)(&key) {
                    Some(key) => _ = keys.clean_ups.insert(key, uids),
                    None => lost += 1,
                },
            }
        }
        if keys != Keys::default() {
            lost += mail.absorb(Mail([(self.name().to_owned(), keys)].into()));
        }
        sharding.gate.lose(lost);
        mail
    }
}
