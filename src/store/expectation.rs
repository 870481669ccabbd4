//! Waits until a write that was made at the source is visible in the store.

use std::task::Waker;
use std::time::Duration;

use super::Reader;
use super::state::{ExpectationId, ExpectationState, Expected, PartitionId, Request, StoreState};
use crate::error::{Closed, WaitError};
use crate::time::Time;
use crate::token::Token;
use crate::util::hash::Key;
use crate::util::log::log;
use crate::util::sync::OsMutex;
use crate::wait::{Progress, block, suspend};

/// How many times the wait is extended while the watch makes progress. There must be a limit,
/// because the watch may never reach the version, for example if it is from before a restore.
const EXTENSIONS: u32 = 11;

/// A wait for a store to reach a version or to catch up. Dropping it ends the wait.
pub(crate) struct Expectation<K: Key, T> {
    store: Reader<K, T>,
    /// `None` if no partition covers the key.
    id: Option<ExpectationId>,
    patience: OsMutex<Patience>,
}

#[derive(Default)]
struct Patience {
    /// When to ask the source to catch up, and its progress count when that time was set. If the
    /// count has changed by then, the deadline is extended.
    deadline: Option<(Time, Option<u64>)>,
    extensions: u32,
}

/// An expectation that is not met yet.
#[cfg_attr(not(feature = "controller"), expect(dead_code))]
pub(crate) struct Unmet {
    /// When to check it again, if its waker has not been woken by then.
    pub(crate) until: Time,
    pub(crate) is_cut_off: bool,
    pub(crate) has_source: bool,
}

impl<K: Key, T> Reader<K, T> {
    /// Waits until a write that you made at the source is visible in the store. Pass the key and
    /// the version from the source's response. Later reads return that write or something newer.
    ///
    /// The wait ends when the key has that version, or when a source with ordered versions has
    /// passed it. If neither happens within a few seconds, for example because a selector hides the
    /// object, the source is asked to catch up, which also ends the wait. So does any complete list
    /// that began after this call. A watch that is still advancing towards the version gets twelve
    /// times as long before the source is asked.
    ///
    /// ```
    /// use std::time::Duration;
    /// use deltafifo::{Store, WaitError};
    ///
    /// let pods = Store::keyed_by(|pod: &(&str, u64)| pod.0).version(|pod| pod.1).build();
    /// assert_eq!(pods.wait_for_version(&"web", "7", Duration::ZERO), Err(WaitError::TimedOut));
    /// pods.update(("web", 7))?; // as the watch would
    /// pods.wait_for_version(&"web", "7", Duration::ZERO)?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Returns [`WaitError::TimedOut`] if `timeout` passes first, or [`WaitError::Closed`] if the
    /// store is closed or none of its sources covers the key.
    pub fn wait_for_version(
        &self,
        key: &K,
        version: &str,
        timeout: Duration,
    ) -> Result<(), WaitError> {
        self.expect(key, Expected::Version(version.into())).wait(timeout)
    }

    /// The async version of [`wait_for_version`](Self::wait_for_version). Cancel-safe.
    ///
    /// # Errors
    ///
    /// Returns the same errors as `wait_for_version`.
    pub async fn wait_for_version_async(
        &self,
        key: &K,
        version: &str,
        timeout: Duration,
    ) -> Result<(), WaitError> {
        self.expect(key, Expected::Version(version.into())).wait_async(timeout).await
    }

    /// Waits until a delete that you made at the source is visible in the store, that is, until the
    /// store no longer holds an object with this identity under this key.
    ///
    /// As with [`wait_for_version`](Self::wait_for_version), a complete list that began after this
    /// call also ends the wait. So if the source delays the deletion, for example because of a
    /// finalizer, the object can still be in the store afterwards.
    ///
    /// If a synced store has not seen the object yet, the wait ends at once, although the watch may
    /// still deliver the object. So if you delete an object that you have just created, wait for
    /// the creation first.
    ///
    /// # Errors
    ///
    /// Returns the same errors as `wait_for_version`.
    pub fn wait_for_deletion(
        &self,
        key: &K,
        identity: impl Into<Token>,
        timeout: Duration,
    ) -> Result<(), WaitError> {
        self.expect(key, Expected::Deletion(identity.into())).wait(timeout)
    }

    /// The async version of [`wait_for_deletion`](Self::wait_for_deletion). Cancel-safe.
    ///
    /// # Errors
    ///
    /// Returns the same errors as `wait_for_version`.
    pub async fn wait_for_deletion_async(
        &self,
        key: &K,
        identity: impl Into<Token>,
        timeout: Duration,
    ) -> Result<(), WaitError> {
        self.expect(key, Expected::Deletion(identity.into())).wait_async(timeout).await
    }

    pub(crate) fn expect(&self, key: &K, expected: Expected) -> Expectation<K, T> {
        self.expect_unless(key, expected, |_, _, _| false)
    }

    pub(super) fn request_catch_up_of(&self, partition: PartitionId) -> u64 {
        let request = Request::PacedCatchUp;
        self.shared.write(|state| state.request(Some(partition), request))
    }

    /// `was_seen` gets the key's hash, and tells whether the write has already passed through the store.
    pub(super) fn expect_unless(
        &self,
        key: &K,
        expected: Expected,
        was_seen: impl FnOnce(&StoreState<K, T>, u64, &Expected) -> bool,
    ) -> Expectation<K, T> {
        let (name, key) = (self.locate(key), self.hasher().hash(key.clone()));
        let id = self.shared.monitor.write(|state| {
            let was_seen = was_seen(state, key.hash, &expected);
            state.expect(key, name, expected, was_seen)
        });
        Expectation::new(self, id)
    }
}

impl<K: Key, T> Expectation<K, T> {
    fn new(store: &Reader<K, T>, id: Option<ExpectationId>) -> Self {
        Self { store: store.clone(), id, patience: OsMutex::default() }
    }

    /// The source has been asked already, so there is no patience to run out.
    #[cfg(feature = "controller")]
    pub(super) fn of_answer(store: &Reader<K, T>, id: ExpectationId) -> Self {
        let patience = Patience { deadline: Some((Time::NEVER, None)), extensions: 0 };
        Self { store: store.clone(), id: Some(id), patience: OsMutex::new(patience) }
    }

    /// Returns `None` if the expectation is met. Otherwise `waker` is woken when that may have changed,
    /// and for a caller that `is_lenient`, whenever the key is written or refused.
    pub(crate) fn check(
        &self,
        waker: Option<&Waker>,
        is_lenient: bool,
    ) -> Result<Option<Unmet>, Closed> {
        let (id, shared, mut waker) = (self.id.ok_or(Closed)?, &self.store.shared, waker.cloned());
        let state = shared.write(|state| state.poll_expectation(id, &mut waker, is_lenient));
        drop(waker);
        let ExpectationState::Pending { patience, progress, cut_off, has_source } = state else {
            return if matches!(state, ExpectationState::Met) { Ok(None) } else { Err(Closed) };
        };
        let (now, mut locked) = (shared.clock.now(), self.patience.lock());
        let Patience { deadline, extensions } = &mut *locked;
        let (until, seen) = deadline.get_or_insert((now + patience, progress));
        // A watch that is merely slow gets more time, because catching up loads the server.
        if *until <= now && (cut_off || (progress != *seen && *extensions < EXTENSIONS)) {
            *extensions += u32::from(!cut_off);
            (*until, *seen) = (now + patience, progress);
        } else if *until <= now {
            *until = Time::NEVER;
            drop(locked);
            log!(INFO, shared.name, "the watch has not brought a write; catching up");
            self.store.request_catch_up_of(id.partition);
            return Ok(Some(Unmet { until: Time::NEVER, is_cut_off: cut_off, has_source }));
        }
        Ok(Some(Unmet { until: *until, is_cut_off: cut_off, has_source }))
    }

    fn poll(&self, waker: Option<&Waker>) -> Progress<Result<(), Closed>> {
        match self.check(waker, false) {
            Ok(Some(unmet)) => Progress::Until(unmet.until),
            ended => Progress::Done(ended.map(drop)),
        }
    }

    fn wait(self, timeout: Duration) -> Result<(), WaitError> {
        let poll = |waker: Option<&Waker>| self.poll(waker);
        WaitError::flatten(block(self.store.clock(), timeout, poll))
    }

    async fn wait_async(self, timeout: Duration) -> Result<(), WaitError> {
        let clock = self.store.clock().clone();
        let poll = move |waker: Option<&Waker>| self.poll(waker);
        WaitError::flatten(suspend(&clock, timeout, poll).await)
    }
}

impl<K: Key, T> Drop for Expectation<K, T> {
    fn drop(&mut self) {
        if let Some(id) = self.id {
            let _waker = self.store.shared.write(|state| state.cancel_expectation(id));
        }
    }
}
