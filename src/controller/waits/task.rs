//! Runs a future without a runtime, on whichever thread wakes it.

use std::sync::Arc;
use std::task::{Context, Wake, Waker};

use futures_util::future::BoxFuture;

use crate::util::sync::Mutex;
use crate::util::unwind::{catch, discard};

/// A future that makes progress inside its waker, so each of its steps must be quick. Dropping the
/// task drops the future, so do that with no lock held.
pub(crate) struct Task(Arc<Slot>);

struct Slot(Mutex<Status>);

enum Status {
    Idle(BoxFuture<'static, ()>),
    Polling { is_woken: bool },
    Ended,
}

impl Task {
    /// Returns the task, and a waker that starts it.
    pub(crate) fn new(future: impl Future<Output = ()> + Send + 'static) -> (Self, Waker) {
        let slot = Arc::new(Slot(Mutex::new(Status::Idle(Box::pin(future)))));
        (Self(Arc::clone(&slot)), Waker::from(slot))
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        let status = std::mem::replace(&mut *self.0.0.lock(), Status::Ended);
        discard(status);
    }
}

impl Wake for Slot {
    fn wake(self: Arc<Self>) {
        let mut status = self.0.lock();
        let mut future = match std::mem::replace(&mut *status, Status::Polling { is_woken: true }) {
            Status::Idle(future) => future,
            Status::Polling { .. } => return,
            Status::Ended => return *status = Status::Ended,
        };
        let waker = Waker::from(Arc::clone(&self));
        while let Status::Polling { is_woken } = &mut *status {
            if !std::mem::take(is_woken) {
                return *status = Status::Idle(future);
            }
            drop(status);
            let polled = catch(|| future.as_mut().poll(&mut Context::from_waker(&waker)));
            status = self.0.lock();
            if !polled.is_ok_and(|polled| polled.is_pending()) {
                *status = Status::Ended;
            }
        }
        drop(status);
        discard(future);
    }
}
