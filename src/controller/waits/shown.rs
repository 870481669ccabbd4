//! The waits until a store shows what a run wrote.

use std::collections::HashMap;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use futures_util::future::join_all;

use crate::controller::report::{Dependency, Reason};
use crate::controller::run::state::{Run, Write};
use crate::controller::shared::Shared;
use crate::controller::tracking::edges::Urgency;
use crate::error::Closed;
use crate::queue::options::Priority;
use crate::queue::scheduler::Trigger;
use crate::store::expectation::Expectation;
use crate::store::live_read::ReadError;
use crate::store::{Doubt, DoubtCause, Expected, Metadata, Reader, key_text};
use crate::token::Token;
use crate::util::hash::Key;
use crate::util::log::log;
use crate::util::unwind::catch;
use crate::wait::{Progress, WaiterKind, suspend};

/// How long a store without a source has to show a write. There is no source to ask for a proof.
const LIMIT_WITHOUT_SOURCE: Duration = Duration::from_secs(300);

/// A key that runs this often in a minute, and whose new objects never appear, has probably named the
/// wrong store. Its next run is delayed, because it would write as fast as the source answers.
const LOOPING: f32 = 5.0;
const LOOP_DELAY: Duration = Duration::from_secs(10);

/// A deletion that the store has to show.
#[derive(Clone, Copy)]
pub(crate) struct Deletion {
    pub(crate) identity: Token,
    /// Accepts a state of the object that shows enough, though the object is still there.
    pub(crate) or_state: fn(Metadata<'_>) -> bool,
}

impl Deletion {
    pub(crate) fn of(identity: Token) -> Self {
        Self { identity, or_state: |_| false }
    }
}

/// What a store has to show of one write to one object.
pub(super) struct Effect<J: Key, U> {
    pub(super) version: Option<Expectation<J, U>>,
    pub(super) deletion: Option<Deletion>,
    /// Whether the store had no object under the key when the write's result came.
    pub(super) is_new: bool,
}

/// Waits until the stores show every write of `run`, including those that begin meanwhile.
pub(crate) async fn all_writes<K: Key>(shared: &Shared<K>, run: &Run<K>) {
    loop {
        let reported = run.writes.poller((), WaiterKind::Task, |writes| {
            writes.end_if_none_left();
            (writes.open == 0).then(|| std::mem::take(&mut writes.reported))
        });
        let reported = suspend(&run.clock, Duration::MAX, reported);
        let what = "its last run has not reported the result of a write".to_owned();
        let reported = shared.awaiting(&run.key, what, reported).await.unwrap_or_default();
        if reported.is_empty() {
            return;
        }
        // The writes to one object are waited for in turn. Otherwise an object that was created and
        // deleted would count as deleted before the store had seen it.
        let (mut objects, mut positions) = (Vec::<Vec<Write>>::new(), HashMap::new());
        for write in reported {
            let position = *positions.entry(write.object).or_insert(objects.len());
            match objects.get_mut(position) {
                Some(writes) => writes.push(write),
                None => objects.push(vec![write]),
            }
        }
        join_all(objects.into_iter().map(in_turn)).await;
    }
}

async fn in_turn(writes: Vec<Write>) {
    let count = writes.len();
    for (position, write) in writes.into_iter().enumerate() {
        (write.shown)(position + 1 == count).await;
    }
}

/// A key that has written to the source of `store`.
pub(super) struct Writer<K: Key, J, U> {
    pub(super) shared: Arc<Shared<K>>,
    pub(super) key: K,
    pub(super) store: Reader<J, U>,
}

impl<K: Key, J: Key, U: Send + Sync + 'static> Writer<K, J, U> {
    /// Waits for a write to `object`. A later write to the same object overrides all that it did but
    /// its version.
    pub(super) async fn shown(&self, object: &J, effect: Effect<J, U>, is_last: bool) {
        let name = format!("{} in {}", key_text(object), self.store.name());
        if let Some(version) = effect.version {
            let what = format!("the store has not shown its write to {name}");
            if self.until(what, version, |_| false).await.is_err() {
                let key = &self.key;
                return log!(
                    WARN,
                    self.shared.name(),
                    "{key:?} wrote {name}, which is not watched"
                );
            }
        }
        match effect.deletion {
            _ if !is_last => {}
            Some(Deletion { identity, or_state }) => {
                let shows_enough =
                    |stored: Arc<U>| self.store.metadata(&stored).is_some_and(or_state);
                let is_enough = |_: &_| catch(|| self.store.get(object).is_some_and(shows_enough));
                let gone = self.store.expect(object, Expected::DeletionOrChange(identity));
                let what = format!("the store has not shown its deletion of {name}");
                let _ = self.until(what, gone, |wait| is_enough(wait).unwrap_or(false)).await;
            }
            None if effect.is_new => self.account_for(object, &name).await,
            None => {}
        }
    }

    /// Waits for a write to `object` whose answer was lost, at the cost of one live read if the
    /// source allows that.
    pub(super) async fn lost_to(&self, object: &J, is_last: bool) {
        let name = format!("{} in {}", key_text(object), self.store.name());
        let what = format!("the answer to its write to {name} was lost");
        let stored = self.store.read_key(self.store.hasher().hash(object), 0).0;
        let identity = stored.map(|stored| stored.identity);
        let live = self.shared.awaiting(&self.key, what.clone(), self.store.read_live(object));
        let (version, deletion) = match live.await {
            Ok(Some(live)) if !live.version.is_empty() => (Some(live.version), None),
            Ok(None) => (None, identity.map(Deletion::of)),
            _ => {
                if let Some(caught_up) = self.store.expect_catch_up_of(object) {
                    let _ = self.until(what, caught_up, |_| false).await;
                }
                return;
            }
        };
        let expect = |version: String| Expected::VersionOrRefusal(version.into());
        let version = version.map(|version| self.store.expect(object, expect(version)));
        self.shown(object, Effect { version, deletion, is_new: false }, is_last).await;
    }

    /// Waits until the sources have answered `request`. `home` is the key's own partition.
    pub(super) async fn lost(&self, request: u64, home: Option<&str>) {
        let store = self.store.name();
        for (caught_up, is_likely) in self.store.expect_answers(request, home) {
            let what = format!("the answer to a write was lost, and {store} has not caught up");
            let _ = self.until(what, caught_up, |wait| wait.is_cut_off && !is_likely).await;
        }
        // A failing partition does not hold the key, but the key must not read it before it has
        // caught up.
        if self.store.expect_answers(request, home).next().is_some() {
            let (key, store) = (&self.key, self.store.id());
            self.shared.state.write(|state| state.keys.require_catch_up(key, store, request));
        }
    }

    /// Waits until the expectation is met, or `is_enough` after any change.
    async fn until(
        &self,
        what: String,
        mut expectation: Expectation<J, U>,
        is_enough: impl Fn(&Expectation<J, U>) -> bool,
    ) -> Result<(), Closed> {
        let (shared, clock) = (&self.shared, &self.shared.clock);
        let limit = clock.after(LIMIT_WITHOUT_SOURCE);
        let poll = |waker: Option<&Waker>| match expectation.poll(waker) {
            Progress::Until(_) if is_enough(&expectation) => Progress::Done(Ok(())),
            Progress::Until(time) if !expectation.has_source && !clock.has_reached(limit) => {
                Progress::Until(time.min(limit))
            }
            Progress::Until(_) if !expectation.has_source => {
                log!(WARN, shared.name(), "{:?} may run again, though {what}", self.key);
                Progress::Done(Ok(()))
            }
            progress => progress,
        };
        let met = suspend(clock, Duration::MAX, poll);
        shared.awaiting(&self.key, what.clone(), met).await.unwrap_or(Ok(()))
    }

    /// Finds out why the store lacks an object that the key has created, if it does.
    ///
    /// A relist can hide both the creation and the deletion of an object, and the handler would go
    /// on believing that it exists, so the key runs again. It must not if the object exists, since
    /// it would create another.
    async fn account_for(&self, object: &J, name: &str) {
        let (stored, doubt) = self.store.read_key(self.store.hasher().hash(object), 0);
        if stored.is_some() {
            return;
        }
        if let Some(refusal) = doubt.filter(is_refusal) {
            self.block(&refusal);
            // If the refusal has just ended, it may have found no key to trigger.
            if self.store.read_key(self.store.hasher().hash(object), 0).1 == Some(refusal) {
                return;
            }
        } else if self.store.has_selector(object) {
            let what = format!("the source has not said whether {name} exists");
            let live = self.shared.awaiting(&self.key, what, self.store.read_live(object)).await;
            if matches!(live, Ok(Some(_)) | Err(ReadError::Impossible(_))) {
                return;
            }
        }
        let reason = Reason::Related(Dependency::on_object(self.store.name(), object));
        let (shared, key, now) = (&self.shared, &self.key, self.shared.clock.now());
        let heat = shared.state.read(|state| Some(state.keys.find(key)?.1.heat(now)));
        if heat.is_none_or(|runs| runs < LOOPING) {
            return shared.trigger(key.clone(), &reason);
        }
        log!(
            WARN,
            shared.name(),
            "{key:?} wrote {name}, which never appeared; is it the right store?"
        );
        shared.state.write(|state| state.keys.trigger(key, &reason));
        shared.add(key.clone(), Trigger::After(LOOP_DELAY), Priority::Low);
    }

    fn block(&self, refusal: &Doubt) {
        let end = self.shared.watched(&self.store).end_of(refusal, false);
        let why = format!("it wrote to {}, and {refusal}", self.store.name());
        let now = self.shared.clock.now();
        self.shared.state.write(|state| {
            let (id, _) = state.keys.find(&self.key)?;
            state.keys.depend(id, end, Urgency::Resync);
            state.keys.get_mut(id)?.waiting = true;
            state.waits.update(&self.key, now, |waiting| waiting.blocked.replace(why))
        });
    }
}

fn is_refusal(doubt: &Doubt) -> bool {
    matches!(doubt.cause, DoubtCause::Refused(_) | DoubtCause::Unkeyable)
}
