//! Waits for many conditions at once, at a cost that follows the number of wake-ups.

use std::sync::Arc;
use std::task::{Wake, Waker};

use super::{Poller, Progress};
use crate::error::Closed;
use crate::time::Time;
use crate::util::sync::Mutex;
use crate::util::unwind::wake_all;

/// The conditions that have been woken since the last poll, and the waker of the whole wait.
type Woken = Mutex<(Vec<usize>, Option<Waker>)>;

struct ConditionWaker {
    index: usize,
    woken: Arc<Woken>,
}

impl Wake for ConditionWaker {
    fn wake(self: Arc<Self>) {
        let mut woken = self.woken.lock();
        woken.0.push(self.index);
        let waker = woken.1.take();
        drop(woken);
        wake_all(waker);
    }
}

/// Returns a poller that waits until every condition holds, or one is closed. It polls only the
/// conditions that were woken, so none of them may depend on the time.
pub(crate) fn all<P: Poller<Result<(), Closed>>>(
    conditions: impl IntoIterator<Item = P>,
) -> impl Poller<Result<(), Closed>> {
    let mut conditions: Vec<Option<P>> = conditions.into_iter().map(Some).collect();
    let mut pending = conditions.len();
    let woken: Arc<Woken> = Arc::new(Mutex::new(((0..pending).collect(), None)));
    move |waker: Option<&Waker>| {
        let fresh = (Vec::new(), waker.cloned());
        let (indexes, _stale) = std::mem::replace(&mut *woken.lock(), fresh);
        for index in indexes {
            let Some(slot) = conditions.get_mut(index) else { continue };
            let waker = Waker::from(Arc::new(ConditionWaker { index, woken: Arc::clone(&woken) }));
            match slot.as_mut().map(|condition| condition(Some(&waker))) {
                Some(Progress::Done(Ok(()))) => (*slot, pending) = (None, pending - 1),
                Some(closed @ Progress::Done(Err(Closed))) => return closed,
                Some(Progress::Until(_)) | None => {}
            }
        }
        if pending == 0 { Progress::Done(Ok(())) } else { Progress::Until(Time::NEVER) }
    }
}
