//! Notices a panic anywhere in a simulated program. tokio keeps that of a spawned task to itself, so this
//! takes a panic hook. The hook passes each panic on to the one that was there before.

use std::cell::RefCell;
use std::panic::{self, PanicHookInfo};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::util::sync::OsMutex;

thread_local! {
    static CURRENT: RefCell<Option<Panics>> = const { RefCell::new(None) };
}

static IS_INSTALLED: AtomicBool = AtomicBool::new(false);

/// It is part of the hook, and so is dropped if the program replaces that.
struct Installed;

impl Drop for Installed {
    fn drop(&mut self) {
        IS_INSTALLED.store(false, Ordering::Release);
    }
}

/// The first panic on the threads of one run.
#[derive(Clone, Default)]
pub(super) struct Panics(Arc<OsMutex<Option<String>>>);

/// Restores what the thread reported to before.
pub(super) struct Reporting(Option<Panics>);

impl Drop for Reporting {
    fn drop(&mut self) {
        CURRENT.replace(self.0.take());
    }
}

impl Panics {
    /// Makes this thread report here, until the result is dropped.
    pub(super) fn watch(&self) -> Reporting {
        static INSTALLING: OsMutex<()> = OsMutex::new(());

        if !IS_INSTALLED.load(Ordering::Acquire) && !std::thread::panicking() {
            let _alone = INSTALLING.lock();
            if !IS_INSTALLED.load(Ordering::Acquire) {
                let (installed, previous) = (Installed, panic::take_hook());
                panic::set_hook(Box::new(move |info| {
                    let _ = &installed;
                    note(info);
                    previous(info);
                }));
                IS_INSTALLED.store(true, Ordering::Release);
            }
        }
        Reporting(CURRENT.replace(Some(self.clone())))
    }

    pub(super) fn take(&self) -> Option<String> {
        self.0.lock().take()
    }
}

fn note(info: &PanicHookInfo<'_>) {
    if let Ok(Some(Panics(first))) = CURRENT.try_with(|current| current.borrow().clone()) {
        let place = info.location().map(|place| format!(" at {place}")).unwrap_or_default();
        let message = info.payload_as_str().unwrap_or_default();
        first.lock().get_or_insert_with(|| format!("the program panicked{place}: {message}"));
    }
}
