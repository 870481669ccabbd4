//! Compares the waits for a version or a deletion.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use deltafifo::{Reader, WaitError};

use super::{Verdict, same};
use crate::reference::Key;
use crate::reference::object::Object;
use crate::reference::wait::{Expected, Wait};

struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// It is polled only when it was woken, so a lost wake-up shows as a wait that has not ended.
pub struct Task {
    future: Pin<Box<dyn Future<Output = Result<(), WaitError>>>>,
    woken: Arc<Woken>,
}

impl Task {
    pub fn new(store: Reader<Key, Object>, key: Key, expected: Expected) -> Self {
        let future = async move {
            match expected {
                Expected::Version(version) => {
                    store.wait_for_version_async(&key, &version.to_string(), Duration::MAX).await
                }
                Expected::Deletion(identity) => {
                    store
                        .wait_for_deletion_async(&key, identity.map(u64::from), Duration::MAX)
                        .await
                }
            }
        };
        Self { future: Box::pin(future), woken: Arc::new(Woken(true.into())) }
    }

    fn poll(&mut self) -> Poll<Result<(), WaitError>> {
        if !self.woken.0.swap(false, Ordering::Relaxed) {
            return Poll::Pending;
        }
        self.future.as_mut().poll(&mut Context::from_waker(&Waker::from(Arc::clone(&self.woken))))
    }
}

/// Compares the two, and removes the waits that have ended from both.
pub fn check(tasks: &mut Vec<Task>, waits: &mut Vec<Wait>) -> Verdict {
    for at in (0..tasks.len()).rev() {
        let expected = waits[at].outcome.map_or(Poll::Pending, Poll::Ready);
        same(&format!("{:?}", waits[at]), tasks[at].poll(), expected)?;
        if expected.is_ready() {
            drop((tasks.remove(at), waits.remove(at)));
        }
    }
    Ok(())
}
