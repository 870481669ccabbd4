//! Makes a controller follow the gates: it takes a shard's keys over, and gives them up again.
//!
//! Every replica keeps a record of every key, but queues only the keys of its own shards.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::gates::{Gates, Grant, Right, Versions};
use crate::controller::report::{Reason, Wait};
use crate::controller::run::state::CancelCause;
use crate::controller::shared::{Shared, State};
use crate::controller::tracking::keys::CatchUps;
use crate::controller::tracking::primary::Primary;
use crate::controller::tracking::stores::WatchedStore;
use crate::controller::waits::task::Task;
use crate::store::{Request, StoreId};
use crate::time::Time;
use crate::util::hash::Key;
use crate::util::log::log;

/// How long a replica keeps a deletion in another replica's shard, unless the user says otherwise.
pub(crate) const DELETION_TTL: Duration = Duration::from_secs(600);

/// The gates that a controller follows, and the shard of each key.
pub(crate) struct Sharding<K> {
    pub(crate) gates: Arc<Gates>,
    /// It is called with no lock held, and does not panic.
    pub(crate) shard_of: Box<dyn Fn(&K) -> u16 + Send + Sync>,
}

/// A shard that the controller has been granted.
pub(crate) struct Takeover {
    grant: u64,
    began: Time,
    pub(crate) catch_ups: CatchUps,
    /// Whether the declared stores have caught up, so that the keys may run.
    is_complete: bool,
}

impl<K: Key> State<K> {
    /// Returns the takeover under which a run with `right` may start. The caller must register the
    /// run before it unlocks, so that a drain finds it.
    pub(crate) fn takeover(&self, right: &Right) -> Option<&Takeover> {
        self.shards
            .get(&right.shard)
            .filter(|takeover| takeover.is_complete && takeover.grant == right.grant)
    }

    pub(crate) fn works_on(&self, shard: u16) -> bool {
        self.shards.get(&shard).is_some_and(|takeover| takeover.is_complete)
    }

    /// Drops all that is known of a key's earlier runs, since another replica will run it.
    pub(crate) fn give_up(&mut self, key: &K) {
        if let Some((id, _)) = self.keys.find(key) {
            self.keys.reset(id);
        }
        self.waits.update(key, Time::START, |waiting| waiting.blocked = None);
    }
}

impl<K: Key> Shared<K> {
    pub(crate) fn sharding(&self) -> Option<&Sharding<K>> {
        self.started.get()?.sharding.as_ref()
    }

    /// Returns `true` if the key is in a shard that this controller has not taken over.
    pub(crate) fn is_elsewhere(&self, key: &K) -> bool {
        self.sharding().is_some_and(|sharding| {
            let shard = (sharding.shard_of)(key);
            self.state.read(|state| !state.works_on(shard))
        })
    }

    /// Returns what the key waits for, if its shard is being taken over.
    pub(crate) fn wait_for_takeover(&self, key: &K) -> Option<Wait> {
        let shard = (self.sharding()?.shard_of)(key);
        let (began, catch_ups) = self.state.read(|state| {
            let takeover = state.shards.get(&shard).filter(|takeover| !takeover.is_complete)?;
            Some((takeover.began, takeover.catch_ups.clone()))
        })?;
        let store = self.first_behind(&catch_ups)?;
        let what = format!("{} has not caught up since its shard came here", store.name());
        Some(Wait { waited: self.clock.now() - began, what })
    }

    fn first_behind(&self, catch_ups: &CatchUps) -> Option<Arc<WatchedStore>> {
        let since = |id: StoreId| catch_ups.get(&id).copied().unwrap_or_default();
        self.declared().find(|store| !store.is_ready(since(store.id)))
    }

    /// Follows the gates until the controller stops, if it has any.
    pub(crate) fn follow_gates<T: Send + Sync + 'static>(
        self: &Arc<Self>,
        primary: &Arc<Primary<K, T>>,
    ) {
        let Some(sharding) = self.sharding() else { return };
        let shared = Arc::downgrade(self);
        sharding.gates.add_version_reader(Box::new(move || {
            let stores = shared.upgrade().map(|shared| shared.stores()).unwrap_or_default();
            stores.iter().flat_map(|store| store.sources.latest_changes()).collect()
        }));
        let (task, start) = Task::new(Arc::clone(self).follow(Arc::clone(primary)));
        let _unused = self.state.write(|State { lifecycle, .. }| match lifecycle.is_stopped() {
            true => Some(task),
            false => lifecycle.follower.replace(task),
        });
        start.wake();
    }

    /// Queues the keys of each shard for which the declared stores have now caught up.
    pub(crate) fn complete_takeovers(&self) {
        let mut pending: Vec<(u16, u64, CatchUps)> = self.state.read(|state| {
            let pending = state.shards.iter().filter(|(_, takeover)| !takeover.is_complete);
            pending
                .map(|(&shard, takeover)| (shard, takeover.grant, takeover.catch_ups.clone()))
                .collect()
        });
        pending.retain(|(.., catch_ups)| self.first_behind(catch_ups).is_none());
        pending.retain(|(shard, grant, _)| {
            self.state.write(|state| {
                let takeover =
                    state.shards.get_mut(shard).filter(|takeover| takeover.grant == *grant);
                takeover.is_some_and(|takeover| !std::mem::replace(&mut takeover.is_complete, true))
            })
        });
        for key in self.keys_in(&Vec::from_iter(pending.iter().map(|(shard, ..)| *shard))) {
            self.trigger(key, &Reason::FirstList);
        }
    }

    async fn follow<T>(self: Arc<Self>, primary: Arc<Primary<K, T>>) {
        let Some(Sharding { gates, .. }) = self.sharding() else { return };
        let period = primary.deletion_ttl.max(Duration::from_secs(1));
        let mut next_expiry = self.clock.after(period);
        // When the stores were last asked to catch up ahead of a takeover, and the requests.
        let (mut asked_at, mut asked) = (Time::START, CatchUps::new());
        loop {
            let (seen, grants) = (gates.revision(), gates.grants());
            self.give_up_shards(&grants);
            // Catching up takes seconds on a quiet watch, so it begins while a Lease runs out.
            if gates.latest_lapse() > asked_at {
                (asked_at, asked) = (self.clock.now(), CatchUps::new());
                self.request_catch_ups(&Versions::new(), &mut asked);
            }
            for (&shard, grant) in grants.iter().filter(|(_, grant)| grant.drain.is_none()) {
                if !self.state.read(|state| state.shards.contains_key(&shard)) {
                    let is_covered = asked_at >= grant.previous.ended;
                    let catch_ups = if is_covered { asked.clone() } else { CatchUps::new() };
                    self.begin_takeover(shard, grant, catch_ups);
                }
            }
            self.complete_takeovers();
            if self.clock.has_reached(next_expiry) {
                self.expire_keys(&primary);
                next_expiry = self.clock.after(period);
            }
            gates.changed(seen, next_expiry).await;
        }
    }

    /// Cancels the runs whose grants end, and gives up the keys of the grants that have ended.
    fn give_up_shards(&self, grants: &BTreeMap<u16, Grant>) {
        let grant = |shard: u16, id: u64| grants.get(&shard).filter(|grant| grant.id == id);
        let lost: Vec<u16> = self.state.write(|state| {
            let is_lost =
                |&shard: &u16, takeover: &mut Takeover| grant(shard, takeover.grant).is_none();
            state.shards.extract_if(.., is_lost).map(|(shard, _)| shard).collect()
        });
        for run in self.runs() {
            let Some(right) = &run.right else { continue };
            let drain = grant(right.shard, right.grant).map(|grant| grant.drain);
            if let Some((_, limit)) = drain.unwrap_or(Some((Time::START, Time::START))) {
                run.cancel_at(limit, CancelCause::Interrupted);
            }
        }
        for key in self.keys_in(&lost) {
            self.state.write(|state| state.give_up(&key));
            self.cancel(&key);
        }
    }

    fn begin_takeover(&self, shard: u16, grant: &Grant, mut catch_ups: CatchUps) {
        // A store that is first read from now on catches up when it is added.
        self.state.write(|state| state.lifecycle.resumes += 1);
        self.request_catch_ups(&grant.previous.versions, &mut catch_ups);
        let takeover =
            Takeover { grant: grant.id, began: self.clock.now(), catch_ups, is_complete: false };
        self.state.write(|state| state.shards.insert(shard, takeover));
    }

    /// Asks each store to catch up that is not in `catch_ups`, and has not reached `versions`.
    fn request_catch_ups(&self, versions: &Versions, catch_ups: &mut CatchUps) {
        for store in self.stores().iter().filter(|store| !store.sources.has_reached(versions)) {
            catch_ups.entry(store.id).or_insert_with(|| {
                log!(INFO, self.name(), "{} is catching up, to take a shard over", store.name());
                store.sources.request(Request::CatchUp)
            });
        }
    }

    /// Forgets what other replicas have had time to handle: deletions, and keys that have no object
    /// and were not triggered since the last call.
    fn expire_keys<T>(&self, primary: &Primary<K, T>) {
        let Some(Sharding { gates, shard_of }) = self.sharding() else { return };
        for key in self.keys() {
            if self.is_elsewhere(&key)
                && gates.is_owned_elsewhere(shard_of(&key))
                && primary.expire_departures_of(&key)
            {
                self.state.write(|state| state.keys.forget_if_untouched(&key));
            }
        }
    }

    fn keys_in(&self, shards: &[u16]) -> Vec<K> {
        let Some(sharding) = self.sharding().filter(|_| !shards.is_empty()) else {
            return Vec::new();
        };
        let mut keys = self.keys();
        keys.retain(|key| shards.contains(&(sharding.shard_of)(key)));
        keys
    }
}
