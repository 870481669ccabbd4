//! Locks and thread parking: parking_lot's, or loom's under `--cfg deltafifo_loom`.

/// For the timer thread and other code that needs real threads, which loom does not model.
pub(crate) use parking_lot::{Condvar as OsCondvar, Mutex as OsMutex};

pub(crate) use imp::{AtomicBool, Mutex, MutexGuard, Parker, lock_spinning, thread_local};

/// How many times a thread yields and polls again before it sleeps. A loom model never yields.
pub(crate) const YIELDS: u32 = if cfg!(deltafifo_loom) { 0 } else { 8 };

#[cfg(not(deltafifo_loom))]
mod imp {
    pub(crate) use std::sync::atomic::AtomicBool;
    use std::sync::atomic::Ordering;
    use std::thread::{self, Thread};
    use std::time::Duration;

    pub(crate) use parking_lot::{Mutex, MutexGuard};
    pub(crate) use std::thread_local;

    /// Locks the mutex, after spinning for about as long as a write to a large store holds it,
    /// which is a few microseconds. parking_lot stops spinning sooner, and a context switch costs
    /// more than the wait.
    #[inline]
    pub(crate) fn lock_spinning<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
        #[cold]
        fn contended<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
            const SPINS: usize = 128;

            let attempt = |_| {
                std::hint::spin_loop();
                mutex.try_lock()
            };
            (0..SPINS).find_map(attempt).unwrap_or_else(|| mutex.lock())
        }

        mutex.try_lock().unwrap_or_else(|| contended(mutex))
    }

    /// Parks the thread that created it. An `unpark` before the `park` is remembered.
    pub(crate) struct Parker {
        thread: Thread,
        woken: AtomicBool,
    }

    impl Parker {
        pub(crate) fn new() -> Self {
            Self { thread: thread::current(), woken: AtomicBool::new(false) }
        }

        /// May return early.
        pub(crate) fn park(&self, timeout: Option<Duration>) {
            if self.woken.swap(false, Ordering::Acquire) {
                return;
            }
            match timeout {
                Some(timeout) => thread::park_timeout(timeout),
                None => thread::park(),
            }
        }

        pub(crate) fn unpark(&self) {
            // The flag is needed because user code may park this thread and consume std's token.
            self.woken.store(true, Ordering::Release);
            self.thread.unpark();
        }
    }
}

#[cfg(deltafifo_loom)]
mod imp {
    use std::sync::PoisonError;
    use std::time::Duration;

    use loom::sync::Condvar;

    pub(crate) use loom::sync::MutexGuard;
    pub(crate) use loom::sync::atomic::AtomicBool;
    pub(crate) use loom::thread_local;

    pub(crate) struct Mutex<T>(loom::sync::Mutex<T>);

    impl<T> Mutex<T> {
        pub(crate) fn new(value: T) -> Self {
            Self(loom::sync::Mutex::new(value))
        }

        pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
            self.0.lock().unwrap_or_else(PoisonError::into_inner)
        }

        pub(crate) fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
            self.0.try_lock().ok()
        }
    }

    pub(crate) fn lock_spinning<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
        mutex.lock()
    }

    pub(crate) struct Parker {
        woken: Mutex<bool>,
        changed: Condvar,
    }

    impl Parker {
        pub(crate) fn new() -> Self {
            Self { woken: Mutex::new(false), changed: Condvar::new() }
        }

        /// Real time does not pass in a model, so a lost wake-up shows as a deadlock.
        pub(crate) fn park(&self, _timeout: Option<Duration>) {
            let mut woken = self.woken.lock();
            while !*woken {
                woken = self.changed.wait(woken).unwrap_or_else(PoisonError::into_inner);
            }
            *woken = false;
        }

        pub(crate) fn unpark(&self) {
            *self.woken.lock() = true;
            self.changed.notify_one();
        }
    }
}
