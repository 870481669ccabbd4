//! Tells the simulation on this thread what a program does, when the program was not written for it.

use std::cell::RefCell;
use std::fmt::Debug;

use super::process::AnyHandle;
use crate::controller::{Failure, Handle, Reason};
use crate::util::hash::Key;

thread_local! {
    static CURRENT: RefCell<Option<Hooks>> = const { RefCell::new(None) };
}

struct Hooks {
    is_recording: bool,
    is_operator: bool,
    events: Vec<Event>,
}

pub(super) enum Event {
    Started(Box<dyn AnyHandle>),
    /// What a handler does, as in `"shop" runs`.
    Handler(String),
    Panicked(String),
    /// The key whose change a filter hid.
    Hidden(String),
    /// The way to send SIGTERM.
    #[cfg(feature = "manager")]
    Listens(Box<dyn Fn()>),
}

/// Collects events until it is dropped.
pub(super) struct Collector(Option<Hooks>);

impl Collector {
    pub(super) fn new(is_recording: bool, is_operator: bool) -> Self {
        Self(CURRENT.replace(Some(Hooks { is_recording, is_operator, events: Vec::new() })))
    }

    pub(super) fn take(&self) -> Vec<Event> {
        CURRENT
            .with_borrow_mut(|hooks| hooks.as_mut().map(|hooks| std::mem::take(&mut hooks.events)))
            .unwrap_or_default()
    }
}

impl Drop for Collector {
    fn drop(&mut self) {
        CURRENT.replace(self.0.take());
    }
}

/// Returns `true` if the event was wanted. `event` may run user code, so nothing is borrowed then.
fn report(is_wanted: impl Fn(&Hooks) -> bool, event: impl FnOnce() -> Event) -> bool {
    let is_wanted =
        CURRENT.try_with(|hooks| hooks.borrow().as_ref().is_some_and(is_wanted)) == Ok(true);
    if is_wanted {
        let event = event();
        CURRENT.with_borrow_mut(|hooks| hooks.as_mut().map(|hooks| hooks.events.push(event)));
    }
    is_wanted
}

pub(crate) fn controller_started<K: Key>(handle: Handle<K>) {
    report(|hooks| hooks.is_operator, || Event::Started(Box::new(handle)));
}

pub(crate) fn run_began(key: &impl Debug, reason: &Reason) {
    report(
        |hooks| hooks.is_operator && hooks.is_recording,
        || Event::Handler(format!("{key:?} runs ({reason})")),
    );
}

pub(crate) fn run_failed(key: &impl Debug, failure: &Failure, is_panic: bool) {
    report(
        |hooks| hooks.is_operator && (hooks.is_recording || is_panic),
        || match is_panic {
            true => Event::Panicked(format!("the handler for {key:?} {failure}")),
            false => Event::Handler(format!("{key:?} fails: {failure}")),
        },
    );
}

pub(crate) fn change_hidden(key: &impl Debug) {
    report(|hooks| hooks.is_recording, || Event::Hidden(format!("{key:?}")));
}

/// Returns `true` if a simulation will call `terminate` in place of sending SIGTERM.
#[cfg(feature = "manager")]
pub(crate) fn listen_for_signals(terminate: impl Fn() + 'static) -> bool {
    report(|hooks| hooks.is_operator, || Event::Listens(Box::new(terminate)))
}
