//! Passes what the election decides on to the caches and the controllers, and tells the election
//! whether they can work. It runs on the program's runtime, since it calls user code.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{OptionFuture, join_all};
use k8s_openapi::api::core::v1::Namespace;
use kube::core::PartialObjectMeta;
use tokio::sync::mpsc::UnboundedReceiver;

use super::election::Fitness;
use super::{Candidate, Shards};
use crate::controller::Follower;
use crate::controller::gate::{Gate, News};
use crate::controller::mail::Mail;
use crate::fifo::DeltaFifo;
use crate::kube::{Cache, ObjectKey};
use crate::queue::options::Mode;
use crate::store::{AnyStore, Reader, Request};
use crate::time::Time;
use crate::time::clock::Clock;
use crate::wait::sleep;

/// How long a replica's stores may be in trouble, with no list getting further, before it is unfit.
const TROUBLE_LIMIT: Duration = Duration::from_secs(30);

/// How often the stores are looked at.
const PERIOD: Duration = Duration::from_secs(5);

/// How long a replica that is leaving waits for a store's cheap proof, before it lists instead.
const CHEAP_PROOF: Duration = Duration::from_secs(2);

pub(super) struct Followers {
    controllers: Vec<Box<dyn Follower>>,
    added: UnboundedReceiver<Box<dyn Follower>>,
    /// The mail of each shard for controllers that have not been added yet.
    unclaimed: BTreeMap<u16, Mail>,
    /// The cache, if an elected task may read any of it.
    cache_of_tasks: Option<Cache>,
    namespaces: Option<Namespaces>,
}

/// Makes a sharded cache watch the namespaces of this replica's shards.
pub(super) struct Namespaces {
    all: Reader<ObjectKey, PartialObjectMeta<Namespace>>,
    changes: DeltaFifo<ObjectKey, PartialObjectMeta<Namespace>>,
    pub(super) cache: Cache,
    shards: Shards,
    /// The shards for which `watched` was chosen, or `None` if the namespaces have changed since.
    owned: Option<(Vec<bool>, bool)>,
    watched: Vec<ObjectKey>,
}

impl Namespaces {
    pub(super) fn new(whole: &Cache) -> Self {
        let (all, cache) = (whole.reader(), whole.with_changing_namespaces());
        let (changes, shards) = (all.subscribe(Mode::Coalesce), Shards::by_name(1));
        Self { changes, all, cache, shards, owned: None, watched: Vec::new() }
    }

    pub(super) fn divided_by(self, shards: Shards) -> Self {
        Self { shards, ..self }
    }

    /// A replica that is not fit keeps one namespace without a shard, to learn when it is fit again.
    fn watch(&mut self, owned: Vec<bool>, is_fit: bool) {
        while self.changes.try_pop().is_ok() {
            self.owned = None;
        }
        if self.owned.replace((owned.clone(), is_fit)) != self.owned {
            let mut wanted = self.all.keys();
            wanted.retain(|key| owned.get(usize::from(self.shards.of(key))) == Some(&true));
            wanted.sort();
            wanted.extend(self.watched.first().filter(|_| wanted.is_empty() && !is_fit).cloned());
            if wanted != self.watched {
                let _ = self.cache.set_namespaces(wanted.iter().map(ObjectKey::name));
                self.watched = wanted;
            }
        }
    }

    async fn changed(&mut self) {
        match self.changes.pop_async().await {
            Ok(_) => self.owned = None,
            Err(_) => std::future::pending().await,
        }
    }
}

/// The trouble that the stores are in.
#[derive(Clone, Copy)]
struct Trouble {
    since: Time,
    most_listed: usize,
}

impl Followers {
    pub(super) fn new(
        added: UnboundedReceiver<Box<dyn Follower>>,
        cache_of_tasks: Option<Cache>,
        namespaces: Option<Namespaces>,
    ) -> Self {
        Self {
            controllers: Vec::new(),
            added,
            unclaimed: BTreeMap::new(),
            cache_of_tasks,
            namespaces,
        }
    }

    fn admit(&mut self, mut controller: Box<dyn Follower>, gate: &Arc<Gate>) {
        let (name, mut news) = (controller.name().to_owned(), gate.news_for_latecomer());
        let own = self
            .unclaimed
            .iter_mut()
            .filter_map(|(&shard, mail)| Some((shard, mail.0.remove_entry(&name)?)));
        news.mail.extend(own.map(|(shard, keys)| (shard, Mail([keys].into()))));
        controller.follow(&news, false);
        self.controllers.push(controller);
    }

    fn tell(&mut self, news: &News) {
        self.controllers.retain(|controller| !controller.has_ended());
        let names = Vec::from_iter(self.controllers.iter().map(|it| it.name().to_owned()));
        for (controller, name) in self.controllers.iter_mut().zip(&names) {
            controller.follow(news, names.iter().filter(|other| *other == name).count() == 1);
        }
        let inherited = news.terms.iter().map(|(guard, mail)| (guard.term().shard, mail));
        for (shard, mail) in inherited.chain(news.mail.iter().map(|(shard, mail)| (*shard, mail))) {
            // A new controller runs all its objects anyway.
            let others = mail
                .0
                .iter()
                .filter(|(name, keys)| !names.contains(name) && !keys.clean_ups.is_empty());
            let others = Mail(others.map(|(name, keys)| (name.clone(), keys.clone())).collect());
            _ = self.unclaimed.entry(shard).or_default().absorb(others.in_doubt());
        }
    }

    /// Never returns. Without a candidate, every shard is this replica's.
    pub(super) async fn follow(
        &mut self,
        candidate: Option<&Candidate>,
    ) -> std::convert::Infallible {
        let (mut trouble, mut next_look) = (None, Time::START);
        loop {
            let mut changed = None;
            if let Some(candidate) = candidate {
                let (gate, now) = (&candidate.gate, candidate.gate.clock.now());
                while let Ok(controller) = self.added.try_recv() {
                    self.admit(controller, gate);
                }
                if now >= next_look {
                    (trouble, next_look) = (self.look(trouble, now), now + PERIOD);
                    let is_unfit = |trouble: Trouble| now >= trouble.since + TROUBLE_LIMIT;
                    candidate.set_fitness(trouble.map_or(Fitness::Fit, |it| {
                        if is_unfit(it) { Fitness::Unfit } else { Fitness::Doubtful }
                    }));
                }
                let (seen, news) = (gate.revision(), gate.take_news());
                if let Some(namespaces) = &mut self.namespaces {
                    namespaces.watch(
                        (0..namespaces.shards.count()).map(|it| gate.term(it).is_some()).collect(),
                        trouble.is_none(),
                    );
                }
                self.tell(&news);
                changed = Some(gate.changed(seen, next_look));
            } else if let Some(namespaces) = &mut self.namespaces {
                namespaces.watch(vec![true; namespaces.shards.count().into()], true);
            }
            tokio::select! {
                biased;
                Some(()) = OptionFuture::from(changed) => {}
                Some(()) = OptionFuture::from(self.namespaces.as_mut().map(Namespaces::changed)) => {}
                Some(controller) = self.added.recv() => {
                    if let Some(candidate) = candidate {
                        self.admit(controller, &candidate.gate);
                    }
                }
                else => std::future::pending().await,
            }
        }
    }

    /// Waits until the controllers have seen each deletion from before they let go of their shards, so
    /// that they can name it to the next owners. It does not wait for a source that is failing.
    pub(super) fn last_catch_ups(&self, clock: Clock) -> impl Future + use<> {
        let stores = self.controllers.iter().filter_map(|controller| controller.last_catch_up());
        join_all(stores.map(|(store, catch_up)| {
            let clock = clock.clone();
            async move {
                let list = async {
                    sleep(&clock, CHEAP_PROOF).await;
                    store.request(Request::List);
                    while store.health().last_error.is_none() {
                        sleep(&clock, CHEAP_PROOF).await;
                    }
                };
                tokio::select! {
                    biased;
                    () = store.caught_up(catch_up) => store.flush(),
                    () = list => {}
                }
            }
        }))
    }

    /// A controller can work with one partition of each store, but a task needs all.
    fn look(&self, before: Option<Trouble>, now: Time) -> Option<Trouble> {
        let mut troubled = Vec::from_iter(self.controllers.iter().flat_map(|it| it.declared()));
        troubled.retain(|store| store.count_troubled() >= store.counts().all.max(1));
        let of_tasks = self.cache_of_tasks.iter().flat_map(Cache::stores);
        troubled.extend(of_tasks.filter(|store| store.count_troubled() > 0));
        let most_listed = troubled.iter().map(|store: &Arc<dyn AnyStore>| store.listed()).sum();
        let stands_still = |before: &Trouble| most_listed <= before.most_listed;
        troubled
            .first()
            .map(|_| before.filter(stands_still).unwrap_or(Trouble { since: now, most_listed }))
    }
}
