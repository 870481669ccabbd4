//! Tells the driver's task when a `Tick` is due, without taking a lock for each event.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};

use futures_util::task::AtomicWaker;

use crate::time::Time;
use crate::time::clock::{Alarm, Clock};

pub(super) struct Ticker {
    clock: Clock,
    flag: Arc<Flag>,
    waker: Waker,
    alarm: Option<(Time, Alarm)>,
}

#[derive(Default)]
struct Flag {
    is_set: AtomicBool,
    task: AtomicWaker,
}

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.is_set.store(true, Ordering::Release);
        self.task.wake();
    }
}

impl Ticker {
    pub(super) fn new(clock: Clock) -> Self {
        let flag = Arc::new(Flag::default());
        Self { clock, waker: Waker::from(Arc::clone(&flag)), flag, alarm: None }
    }

    /// Waking this makes a tick due.
    pub(super) fn waker(&self) -> &Waker {
        &self.waker
    }

    /// Becomes ready at `deadline` or earlier. Each event postpones the deadline and an early tick
    /// is harmless, so an alarm that is already set for an earlier time is kept.
    pub(super) fn poll_until(&mut self, deadline: Time, cx: &Context<'_>) -> Poll<()> {
        self.flag.task.register(cx.waker());
        if self.flag.is_set.swap(false, Ordering::Acquire) {
            self.alarm = None;
            return Poll::Ready(());
        }
        if self.alarm.as_ref().is_none_or(|&(time, _)| deadline < time) {
            if self.clock.has_reached(deadline) {
                return Poll::Ready(());
            }
            self.alarm = self.clock.alarm(deadline, &self.waker).map(|alarm| (deadline, alarm));
        }
        Poll::Pending
    }

    /// Call it when another input has ended the wait. It cancels a manual clock's alarm, because a
    /// test can see those alarms and must not see one that nobody waits for.
    pub(super) fn interrupt(&mut self) {
        if !matches!(self.clock, Clock::Real) {
            self.alarm = None;
        }
    }
}
