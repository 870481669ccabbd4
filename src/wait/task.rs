//! A future that needs no thread or runtime, because whoever wakes it runs it.

use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Wake, Waker};

use crate::util::sync::Mutex;
use crate::util::unwind::{catch, discard};

type Job = Pin<Box<dyn Future<Output = ()> + Send>>;

/// Dropping it cancels the future. Wakers are called with no lock held, so it may call back in.
pub(crate) struct Task {
    slot: Arc<Mutex<Slot>>,
}

struct Slot {
    /// `None` while a thread polls it, and once it has ended.
    job: Option<Job>,
    woken: bool,
    ended: bool,
}

impl Task {
    /// Polls `job` for the first time before it returns.
    pub(crate) fn spawn(job: impl Future<Output = ()> + Send + 'static) -> Self {
        let slot =
            Arc::new(Mutex::new(Slot { job: Some(Box::pin(job)), woken: false, ended: false }));
        Arc::new(Runner(Arc::downgrade(&slot))).wake();
        Self { slot }
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.slot.lock().ended
    }
}

/// Weak, since the future owns what holds its waker.
struct Runner(Weak<Mutex<Slot>>);

impl Wake for Runner {
    fn wake(self: Arc<Self>) {
        let Some(shared) = self.0.upgrade() else { return };
        let mut slot = shared.lock();
        let Some(mut job) = slot.job.take() else {
            slot.woken = true;
            return;
        };
        let waker = Waker::from(self);
        loop {
            slot.woken = false;
            drop(slot);
            let poll = catch(|| job.as_mut().poll(&mut Context::from_waker(&waker)));
            if !poll.is_ok_and(|poll| poll.is_pending()) {
                shared.lock().ended = true;
                return discard(job);
            }
            slot = shared.lock();
            if !slot.woken {
                slot.job = Some(job);
                return;
            }
        }
    }
}
