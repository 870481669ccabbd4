//! How a store's writers reach its queues and observers.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::Arc;

use crate::status::Stats;
use crate::time::Time;
use crate::util::sync::thread_local;
use crate::util::unwind::contain;

/// The owner of an inbox in a store. Call its methods with no lock held.
pub(crate) trait Subscriber: Send + Sync {
    /// Takes in all that is in the inbox. Unless that `is_urgent`, it may leave the work to a thread
    /// that is using the subscriber at this moment.
    fn catch_up(&self, is_urgent: bool);

    fn stats(&self, now: Time) -> Stats;

    /// Returns `true` once nothing more can arrive.
    fn has_ended(&self) -> bool {
        false
    }
}

type Owed = VecDeque<Arc<dyn Subscriber>>;

thread_local! {
    /// The observers that this thread has yet to run, or `None` if it is not running any.
    #[allow(clippy::missing_const_for_thread_local, reason = "loom's macro has no such form")]
    static OWED: RefCell<Option<Owed>> = RefCell::new(None);
}

/// Lets subscribers catch up that run user code, such as the mapper of a `follow`.
///
/// That code may write to a store. The observers of such a write run only after the first one has
/// returned. Otherwise a thread could wait for one observer's turn while it has another's, which
/// could deadlock.
pub(crate) fn run_observers(observers: impl IntoIterator<Item = Arc<dyn Subscriber>>) {
    let mut observers = observers.into_iter();
    let is_nested = OWED.try_with(|owed| match &mut *owed.borrow_mut() {
        Some(owed) => {
            owed.extend(observers.by_ref());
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
    for observer in observers.chain(std::iter::from_fn(next_owed)) {
        contain(move || observer.catch_up(true));
    }
    let _ = OWED.try_with(RefCell::take);
}
