//! Runs a future without a runtime, on whichever thread wakes it.

use std::sync::Arc;
use std::task::{Context, Wake, Waker};

use futures_util::future::BoxFuture;

use crate::util::sync::Mutex;
use crate::util::unwind::{catch, discard};

/// A future that makes progress inside its waker, so each of its steps must be quick. Dropping the
/// task drops the future, so do that with no lock held.
pub(crate) struct Task(Arc<Slot>);

struct Slot(Mutex<Stage>);

enum Stage {
    Idle(BoxFuture<'static, ()>),
    Polling { is_woken: bool },
    Ended,
}

impl Task {
    /// Returns the task, and a waker that starts it.
    pub(crate) fn new(future: impl Future<Output = ()> + Send + 'static) -> (Self, Waker) {
        let slot = Arc::new(Slot(Mutex::new(Stage::Idle(Box::pin(future)))));
        (Self(Arc::clone(&slot)), Waker::from(slot))
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        let stage = std::mem::replace(&mut *self.0.0.lock(), Stage::Ended);
        discard(stage);
    }
}

impl Wake for Slot {
    fn wake(self: Arc<Self>) {
        let mut stage = self.0.lock();
        let mut future = match std::mem::replace(&mut *stage, Stage::Polling { is_woken: true }) {
            Stage::Idle(future) => future,
            Stage::Polling { .. } => return,
            Stage::Ended => return *stage = Stage::Ended,
        };
        let waker = Waker::from(Arc::clone(&self));
        while let Stage::Polling { is_woken } = &mut *stage {
            if !std::mem::take(is_woken) {
                return *stage = Stage::Idle(future);
            }
            drop(stage);
            let polled = catch(|| future.as_mut().poll(&mut Context::from_waker(&waker)));
            stage = self.0.lock();
            if !polled.is_ok_and(|polled| polled.is_pending()) {
                *stage = Stage::Ended;
            }
        }
        drop(stage);
        discard(future);
    }
}
