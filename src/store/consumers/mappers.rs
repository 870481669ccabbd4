//! User code that a writer runs after its write, such as the mapper of a `follow`.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::Arc;

use crate::util::sync::thread_local;
use crate::util::unwind::contain;

/// Empties a subscriber's queue on the threads of the store's writers.
pub(crate) trait Consumer: Send + Sync {
    /// Waits for any other thread that is running this consumer, and returns once everything that
    /// was queued before this call is consumed.
    fn catch_up(&self);
}

type Owed = VecDeque<Arc<dyn Consumer>>;

thread_local! {
    /// The consumers that this thread has yet to run, or `None` if it is not running any.
    #[allow(clippy::missing_const_for_thread_local, reason = "loom's macro has no such form")]
    static OWED: RefCell<Option<Owed>> = RefCell::new(None);
}

/// Runs each consumer. Call it with no lock held.
///
/// A consumer may write to a store. The consumers of that write run only after the first consumer
/// has returned. Otherwise a thread could wait for one consumer's lock while it holds another's,
/// which could deadlock.
pub(crate) fn run_consumers(consumers: impl IntoIterator<Item = Arc<dyn Consumer>>) {
    let mut consumers = consumers.into_iter();
    let is_nested = OWED.try_with(|owed| match &mut *owed.borrow_mut() {
        Some(owed) => {
            owed.extend(consumers.by_ref());
            true
        }
        idle => {
            *idle = Some(Owed::new());
            false
        }
    });
    if matches!(is_nested, Ok(true)) {
        return;
    }
    let next_owed = || OWED.try_with(|owed| owed.borrow_mut().as_mut()?.pop_front()).ok()?;
    for consumer in consumers.chain(std::iter::from_fn(next_owed)) {
        contain(move || consumer.catch_up());
    }
    let _ = OWED.try_with(RefCell::take);
}
