//! Waits until a write that was made at the source shows in the store.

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

/// How often a watch that is moving gets more time. It may never reach the version, for example one
/// from before a restore.
const EXTENSIONS: u32 = 11;

/// One wait for one write. Dropping it ends the wait.
pub(crate) struct Expectation<K: Key, T> {
    store: Reader<K, T>,
    /// `None` if no partition covers its key.
    id: Option<ExpectationId>,
    /// When to ask for a list, unless the source's progress has moved on from this by then.
    deadline: Option<(Time, Option<u64>)>,
    extensions: u32,
}

impl<K: Key, T> Reader<K, T> {
    /// Waits until the store shows a write that you made at the source, and whose answer had this
    /// key and version. What you read afterwards is that write or something newer.
    ///
    /// The wait ends when the key has that version, or when a source with ordered versions has
    /// passed it. If the watch brings neither, as when a selector hides the object, the source is
    /// asked for a list after a few seconds, and a complete list that began after this call also
    /// ends the wait. A watch that is still moving towards the version gets twelve times as long.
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
    /// [`WaitError::TimedOut`], or [`WaitError::Closed`] if the store is closed or no source of it
    /// covers the key.
    pub fn wait_for_version(
        &self,
        key: &K,
        version: &str,
        timeout: Duration,
    ) -> Result<(), WaitError> {
        self.expect(key, Expected::Version(version.into())).wait(timeout)
    }

    /// [`wait_for_version`](Self::wait_for_version) for a task. Cancel-safe.
    ///
    /// # Errors
    ///
    /// As for `wait_for_version`.
    pub async fn wait_for_version_async(
        &self,
        key: &K,
        version: &str,
        timeout: Duration,
    ) -> Result<(), WaitError> {
        self.expect(key, Expected::Version(version.into())).wait_async(timeout).await
    }

    /// Waits until the store shows a delete that you made at the source: until it no longer holds
    /// this identity under this key.
    ///
    /// As for [`wait_for_version`](Self::wait_for_version), a complete list that began after this
    /// call also ends the wait. So an object whose deletion is held up at the source, for example
    /// by a finalizer, can still be there afterwards.
    ///
    /// The wait ends at once if the store has not seen the object yet, and the watch may still bring
    /// it. So if you delete what you have just created, wait for the creation first.
    ///
    /// # Errors
    ///
    /// As for `wait_for_version`.
    pub fn wait_for_deletion(
        &self,
        key: &K,
        identity: impl Into<Token>,
        timeout: Duration,
    ) -> Result<(), WaitError> {
        self.expect(key, Expected::Deletion(identity.into())).wait(timeout)
    }

    /// [`wait_for_deletion`](Self::wait_for_deletion) for a task. Cancel-safe.
    ///
    /// # Errors
    ///
    /// As for `wait_for_version`.
    pub async fn wait_for_deletion_async(
        &self,
        key: &K,
        identity: impl Into<Token>,
        timeout: Duration,
    ) -> Result<(), WaitError> {
        self.expect(key, Expected::Deletion(identity.into())).wait_async(timeout).await
    }

    /// Waits for a fresh list of each partition that an unknown write may be in.
    pub(crate) fn expect_lists(&self, likely_partition: Option<&str>) -> Vec<Expectation<K, T>> {
        let ids =
            self.shared().write(Unlock::Fast, |state, _| state.expect_lists(likely_partition));
        // The lists have been asked for already, and asking again would cost another.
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

    /// Tries once, as a [`Poller`](crate::wait::Poller) does.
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
            // A watch that is merely late gets more time, since a list would add to the server's load.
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
