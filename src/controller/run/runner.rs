//! What all runs of a controller share, and the steps of a run that do not depend on its state.

use std::sync::Arc;
use std::time::Duration;

use crate::controller::outcome::{Action, Failure};
use crate::controller::shared::Shared;
use crate::controller::tracking::departures::Fate;
use crate::controller::tracking::primary::{Primary, Subject};
use crate::controller::tracking::stores::WatchedStore;
use crate::queue::lease::Outcome;
use crate::queue::scheduler::Retry;
use crate::time::backoff::{Backoff, Jitter};
use crate::util::hash::Key;
use crate::util::log::log;
use crate::util::sync::OsMutex;
use crate::util::unwind::catch;

pub(crate) struct Runner<K: Key, T> {
    pub(crate) shared: Arc<Shared<K>>,
    pub(crate) primary: Arc<Primary<K, T>>,
    pub(crate) primary_store: Arc<WatchedStore>,
    pub(crate) timeout: Duration,
    pub(crate) report_left_selection: bool,
    pub(crate) on_failure: Option<FailureCallback<K>>,
    pub(crate) rng: OsMutex<fastrand::Rng>,
}

pub(crate) type FailureCallback<K> = Box<dyn Fn(&K, &Failure) + Send + Sync>;

impl<K: Key, T> Runner<K, T> {
    /// Returns the time until the run that `action` asks for. The last `not_ready` runs have
    /// returned `NotReady`.
    pub(super) fn delay(&self, action: Action, not_ready: u8) -> Option<Duration> {
        let jitter = |fraction: f64| Jitter::new(fraction, self.rng.lock().fork());
        match action {
            Action::Done => None,
            Action::RequeueAfter(delay) => Some(delay),
            Action::RequeueSpread(delay) => {
                let tenth = delay / 10;
                Some((delay - tenth).saturating_add(jitter(1.0).shorten(2 * tenth)))
            }
            Action::NotReady => {
                let policy = &self.shared.started.get()?.policy;
                let first = policy.backoff.first.max(policy.backoff_floor);
                let delay = Backoff { first, ..policy.backoff }.delay(not_ready.into());
                Some(jitter(policy.jitter).shorten(delay))
            }
        }
    }

    pub(super) fn needs_handler(&self, subject: &Subject<T>) -> bool {
        let Subject::Departed(departure) = subject else { return true };
        departure.fate == Fate::Deleted
            || (departure.fate == Fate::LeftSelection && self.report_left_selection)
    }

    /// Asks the source whether the key's object still exists, and returns the failure if it did not
    /// answer.
    pub(super) async fn check_presence(&self, key: &K) -> Option<Outcome> {
        const QUESTION: &str = "whether it was deleted or left the selection";

        let what = format!("the source has not said {QUESTION}");
        let live = self.shared.awaiting(key, what, self.primary.store.read_live(key)).await;
        let fate = self.primary.checked(key, &live)?;
        let error = format!("cannot tell {QUESTION}: {}", live.err()?);
        if fate == Fate::Unknowable {
            log!(WARN, self.shared.name(), "{key:?} gets no clean-up; {error}");
        }
        if fate != Fate::Unchecked {
            return None;
        }
        self.shared.state.write(|state| {
            let (id, _) = state.keys.find(key)?;
            let record = state.keys.get_mut(id)?;
            record.waiting = false;
            record.last_error.replace(error.as_str().into())
        });
        if let Some(on_failure) = &self.on_failure {
            let _ = catch(|| on_failure(key, &Failure::from(&error)));
        }
        Some(Outcome::Failed { error, retry: Retry::AFTER_BACKOFF })
    }
}
