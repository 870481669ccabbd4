//! Runs a future on the calling thread, with no runtime to add instructions of its own.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};

struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// Polls a future for as long as it keeps being woken.
pub fn settle<F: Future>(mut future: Pin<&mut F>) -> Poll<F::Output> {
    let woken = Arc::new(Woken(AtomicBool::new(true)));
    let (waker, mut poll) = (Waker::from(Arc::clone(&woken)), Poll::Pending);
    while poll.is_pending() && woken.0.swap(false, Ordering::Relaxed) {
        poll = future.as_mut().poll(&mut Context::from_waker(&waker));
    }
    poll
}
