//! Waits until a write that was made at the source is visible in the store.

use std::task::Waker;
use std::time::Duration;

use super::Reader;
use super::state::{ExpectationId, ExpectationState, Expected};
use crate::error::{Closed, WaitError};
use crate::time::Time;
use crate::token::Token;
use crate::util::hash::Key;
use crate::util::log::log;
use crate::util::unwind::discard;
use crate::wait::{Progress, Unlock, block, suspend};

/// How many times the wait is extended while the watch makes progress. There must be a limit,
/// because the watch may never reach the version, for example if it is from before a restore.
const EXTENSIONS: u32 = 11;

/// One wait for one write. Dropping it ends the wait.
pub(crate) struct Expectation<K: Key, T> {
    store: Reader<K, T>,
    /// `None` if no partition covers the key.
    id: Option<ExpectationId>,
    /// When to request a list, and the source's progress count when that time was set. If the count
    /// has changed by then, the deadline is extended.
    deadline: Option<(Time, Option<u64>)>,
    extensions: u32,
}

impl<K: Key, T> Reader<K, T> {
    /// Waits until a write that you made at the source is visible in the store. Pass the key and
    /// the version from the source's response. Later reads return that write or something newer.
    ///
    /// The wait ends when the key has that version, or when a source with ordered versions has
    /// passed it. If neither happens within a few seconds, for example because a selector hides the
    /// object, the source is asked for a list. Any complete list that began after this call also
    /// ends the wait. A watch that is still advancing towards the version gets twelve times as long
    /// before the list is requested.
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

    /// Starts a wait for a new list of each partition that a write with an unknown result may be
    /// in.
    pub(crate) fn expect_lists(&self, likely_partition: Option<&str>) -> Vec<Expectation<K, T>> {
        let ids =
            self.shared().write(Unlock::Fast, |state, _| state.expect_lists(likely_partition));
        // The lists are already requested, and a second request would cause a second list.
        let deadline = Some((Time::NEVER, None));
        ids.into_iter()
            .map(|id| Expectation { store: self.clone(), id: Some(id), deadline, extensions: 0 })
            .collect()
    }

    pub(crate) fn expect(&self, key: &K, expected: Expected) -> Expectation<K, T> {
        let (locator, key) = (self.locate(key), self.hasher().hash(key.clone()));
        let id = self.shared().write(Unlock::Fast, |state, _| state.expect(key, locator, expected));
        Expectation { store: self.clone(), id, deadline: None, extensions: 0 }
    }
}

impl<K: Key, T> Expectation<K, T> {
    pub(crate) fn store(&self) -> &Reader<K, T> {
        &self.store
    }

    /// Checks once whether the wait is over, as a [`Poller`](crate::wait::Poller) does.
    pub(crate) fn poll(&mut self, waker: Option<&Waker>) -> Progress<Result<(), Closed>> {
        let Some(id) = self.id else { return Progress::Done(Err(Closed)) };
        let (shared, mut waker) = (self.store.shared(), waker.cloned());
        let state = shared.write(Unlock::Fast, |state, _| state.poll_expectation(id, &mut waker));
        discard(waker);
        let (patience, progress, cut_off) = match state {
            ExpectationState::Met => return Progress::Done(Ok(())),
            ExpectationState::Closed => return Progress::Done(Err(Closed)),
            ExpectationState::Pending { patience, progress, cut_off } => {
                (patience, progress, cut_off)
            }
        };
        let now = shared.clock.now();
        let (deadline, seen) = self.deadline.get_or_insert((now + patience, progress));
        if *deadline <= now {
            // A watch that is merely slow gets more time, because a list would add server load.
            if cut_off || (progress != *seen && self.extensions < EXTENSIONS) {
                self.extensions += u32::from(!cut_off);
                (*deadline, *seen) = (now + patience, progress);
            } else {
                *deadline = Time::NEVER;
                log!(INFO, shared.name, "the watch has not brought a write; asking for a list");
                shared.write(Unlock::Fast, |state, _| state.request_list(Some(id.partition)));
            }
        }
        Progress::Until(*deadline)
    }

    fn wait(mut self, timeout: Duration) -> Result<(), WaitError> {
        let clock = self.store.clock().clone();
        WaitError::flatten(block(&clock, timeout, |waker: Option<&Waker>| self.poll(waker)))
    }

    async fn wait_async(mut self, timeout: Duration) -> Result<(), WaitError> {
        let clock = self.store.clock().clone();
        WaitError::flatten(suspend(&clock, timeout, |waker: Option<&Waker>| self.poll(waker)).await)
    }
}

impl<K: Key, T> Drop for Expectation<K, T> {
    fn drop(&mut self) {
        if let Some(id) = self.id {
            discard(
                self.store.shared().write(Unlock::Fast, |state, _| state.cancel_expectation(id)),
            );
        }
    }
}
