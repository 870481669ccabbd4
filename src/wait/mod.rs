//! The waiting mechanism that both threads and tasks use.
//!
//! Whatever can be waited for is a [`Poller`]. [`block`] runs one on the calling thread and
//! [`suspend`] runs one as a future, so no operation has a wait loop of its own.

mod all;
mod monitor;
pub(crate) mod topic;
mod waiters;

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Wake, Waker};
use std::time::Duration;

pub(crate) use all::all;
#[cfg(feature = "controller")]
use futures_util::FutureExt;
pub(crate) use monitor::{Held, Monitor};
pub(crate) use waiters::{WaiterKind, Wakers};

use crate::error::{Closed, TimedOut};
use crate::time::Time;
use crate::time::clock::{Alarm, Clock};
use crate::util::sync::{Parker, YIELDS};

pub(crate) enum Progress<R> {
    Done(R),
    /// Poll again when woken, or at this time.
    Until(Time),
}

/// Checks once whether a wait is over. If it is not and a waker is given, that waker is woken when
/// the poller should be called again. Dropping the poller cancels the wait.
pub(crate) trait Poller<R>: FnMut(Option<&Waker>) -> Progress<R> {}

impl<R, F: FnMut(Option<&Waker>) -> Progress<R>> Poller<R> for F {}

impl Wake for Parker {
    fn wake(self: Arc<Self>) {
        self.unpark();
    }
}

#[inline]
pub(crate) fn block<R>(
    clock: &Clock,
    timeout: Duration,
    mut poller: impl Poller<R>,
) -> Result<R, TimedOut> {
    if let Progress::Done(result) = poller(None) {
        return Ok(result);
    }
    // Under load the next item arrives very soon, and waking a sleeper costs its writer a system
    // call.
    let yields = if timeout.is_zero() { 0 } else { YIELDS };
    for _ in 0..yields {
        std::thread::yield_now();
        if let Progress::Done(result) = poller(None) {
            return Ok(result);
        }
    }
    let deadline = clock.after(timeout);
    let parker = Arc::new(Parker::new());
    let waker = Waker::from(Arc::clone(&parker));
    loop {
        match poller(Some(&waker)) {
            Progress::Done(result) => return Ok(result),
            Progress::Until(_) if clock.has_reached(deadline) => return Err(TimedOut),
            Progress::Until(time) => {
                clock.block_until(time.min(deadline), &waker, |limit| parker.park(limit))
            }
        }
    }
}

/// Runs a poller as a future. Cancel-safe if the poller takes nothing until it is done.
pub(crate) async fn suspend<R>(
    clock: &Clock,
    timeout: Duration,
    mut poller: impl Poller<R>,
) -> Result<R, TimedOut> {
    let deadline = clock.after(timeout);
    let mut _alarm: Option<Alarm> = None;
    poll_fn(move |cx| match poller(Some(cx.waker())) {
        Progress::Done(result) => Poll::Ready(Ok(result)),
        Progress::Until(_) if clock.has_reached(deadline) => Poll::Ready(Err(TimedOut)),
        Progress::Until(time) => {
            _alarm = clock.alarm(time.min(deadline), cx.waker());
            Poll::Pending
        }
    })
    .await
}

/// Returns a poller that runs a future.
#[cfg(feature = "controller")]
pub(crate) fn polling<F: Future + Unpin>(mut future: F) -> impl Poller<F::Output> {
    move |waker: Option<&Waker>| match future
        .poll_unpin(&mut std::task::Context::from_waker(waker.unwrap_or(Waker::noop())))
    {
        Poll::Ready(output) => Progress::Done(output),
        Poll::Pending => Progress::Until(Time::NEVER),
    }
}

#[cfg(any(feature = "kube", feature = "testing"))]
pub(crate) async fn sleep(clock: &Clock, span: Duration) {
    let _ = suspend(clock, span, |_: Option<&Waker>| Progress::<()>::Until(Time::NEVER)).await;
}

/// Flattens the result of a wait with a time-out of `Duration::MAX`, which cannot time out.
pub(crate) fn untimed<R>(result: Result<Result<R, Closed>, TimedOut>) -> Result<R, Closed> {
    result.unwrap_or(Err(Closed))
}

/// Lets other tasks run, for loops that may always find work ready.
pub(crate) async fn yield_now() {
    let mut yielded = false;
    poll_fn(|cx| {
        if std::mem::replace(&mut yielded, true) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}
