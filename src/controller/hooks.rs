//! Tells a simulation on this thread what a program does, when the program was not written for it.

use std::cell::RefCell;
use std::fmt::Debug;
use std::task::Waker;
use std::time::Duration;

use super::{Failure, Handle, KeyReport, Reason};
use crate::util::hash::Key;

thread_local! {
    static CURRENT: RefCell<Option<Hooks>> = const { RefCell::new(None) };
}

#[derive(Default)]
struct Hooks {
    is_recording: bool,
    heard: Heard,
    /// Whether the elections rest, and those that wait for that to change.
    lull: (bool, Vec<Waker>),
}

/// What has happened since the simulation last asked.
#[derive(Default)]
pub(crate) struct Heard {
    pub(crate) started: Vec<Box<dyn AnyHandle>>,
    pub(crate) runs: u64,
    /// Whether a run has begun or ended that no timer of the program had asked for.
    pub(crate) has_reacted: bool,
    pub(crate) panic: Option<String>,
    /// What handlers did, as in `"shop" runs`. Only a run that is told has these.
    pub(crate) notes: Vec<String>,
    /// The keys whose changes a filter hid.
    pub(crate) hidden: Vec<String>,
    /// The way to send SIGTERM.
    pub(crate) terminate: Option<Box<dyn Fn()>>,
}

/// Listens until it is dropped.
pub(crate) struct Listener(Option<Hooks>);

impl Listener {
    pub(crate) fn new(is_recording: bool) -> Self {
        Self(CURRENT.replace(Some(Hooks { is_recording, ..Hooks::default() })))
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        CURRENT.replace(self.0.take());
    }
}

/// Returns `None` outside a simulation. `hook` must run no user code.
#[inline]
fn with<R>(hook: impl FnOnce(&mut Hooks) -> R) -> Option<R> {
    CURRENT.try_with(|hooks| hooks.borrow_mut().as_mut().map(hook)).ok().flatten()
}

fn record(list: fn(&mut Heard) -> &mut Vec<String>, text: impl FnOnce() -> String) {
    if with(|hooks| hooks.is_recording) == Some(true) {
        let text = text();
        with(|hooks| list(&mut hooks.heard).push(text));
    }
}

pub(crate) fn take() -> Heard {
    with(|hooks| std::mem::take(&mut hooks.heard)).unwrap_or_default()
}

pub(crate) fn take_notes() -> Vec<String> {
    with(|hooks| std::mem::take(&mut hooks.heard.notes)).unwrap_or_default()
}

pub(super) fn controller_started<K: Key>(handle: Handle<K>) {
    with(|hooks| hooks.heard.started.push(Box::new(handle)));
}

pub(super) fn run_began(key: &impl Debug, reason: &Reason) {
    with(|hooks| hooks.heard.runs += 1);
    run_moved(reason);
    record(|heard| &mut heard.notes, || format!("{key:?} runs ({reason})"));
}

pub(super) fn run_moved(reason: &Reason) {
    with(|hooks| {
        hooks.heard.has_reacted |=
            !matches!(reason, Reason::Requeued | Reason::Resync | Reason::Retry)
    });
}

pub(super) fn run_failed(key: &impl Debug, failure: &Failure, is_panic: bool) {
    match is_panic {
        true => panicked(|| format!("the handler for {key:?} {failure}")),
        false => record(|heard| &mut heard.notes, || format!("{key:?} fails: {failure}")),
    }
}

pub(crate) fn panicked(what: impl FnOnce() -> String) {
    if with(|hooks| hooks.heard.panic.is_none()) == Some(true) {
        let what = what();
        with(|hooks| hooks.heard.panic = Some(what));
    }
}

pub(super) fn change_hidden(key: &impl Debug) {
    record(|heard| &mut heard.hidden, || format!("{key:?}"));
}

/// Returns `true` if a simulation will call `terminate` in place of sending SIGTERM.
#[cfg(all(feature = "manager", feature = "kube-testing"))]
pub(crate) fn listen_for_signals(terminate: impl Fn() + 'static) -> bool {
    with(|hooks| hooks.heard.terminate = Some(Box::new(terminate))).is_some()
}

pub(crate) fn is_lull() -> bool {
    with(|hooks| hooks.lull.0) == Some(true)
}

/// Begins or ends a lull, in which all elections behave as if their renewals went on, but send none.
pub(crate) fn set_lull(is_lull: bool) {
    let waiting = with(|hooks| std::mem::replace(&mut hooks.lull, (is_lull, Vec::new())).1);
    waiting.into_iter().flatten().for_each(Waker::wake);
}

/// Waits until a lull has begun or ended. Outside a simulation it never returns.
#[cfg(feature = "manager")]
pub(crate) async fn lull(is_lull: bool) {
    use std::task::Poll;

    std::future::poll_fn(|task| {
        let is_due = with(|Hooks { lull: (now, waiting), .. }| {
            if !waiting.iter().any(|waker| waker.will_wake(task.waker())) {
                waiting.push(task.waker().clone());
            }
            *now == is_lull
        });
        if is_due == Some(true) { Poll::Ready(()) } else { Poll::Pending }
    })
    .await;
}

/// A key's report, with what only a simulation needs to know.
pub(crate) struct KeyStatus {
    pub(crate) key: String,
    pub(crate) report: KeyReport,
    /// Whether its last run failed, or was not ready.
    pub(crate) is_in_trouble: bool,
    /// The time since its last run, if that run asked for another and nothing has triggered it since.
    pub(crate) requeued_for: Option<Duration>,
}

/// A [`Handle`] of any key type.
pub(crate) trait AnyHandle {
    fn pause(&self);
    fn cancel_running(&self);
    fn resume(&self);
    /// Describes the key that has run most often, and returns its runs a minute.
    fn hottest(&self) -> Option<(String, f32)>;
    fn keys(&self) -> Vec<KeyStatus>;
    /// Returns, for each shard, whether the controller works on it. It is empty if the controller needs none.
    fn shards(&self) -> Vec<bool>;
    /// Describes each store that has not synced.
    fn unsynced(&self) -> Vec<String>;
    /// Describes each object that a store has refused.
    fn refusals(&self) -> Vec<String>;
    /// Says why it would have no key, if nothing stands in its way.
    fn why_idle(&self) -> String;
}

impl<K: Key> AnyHandle for Handle<K> {
    fn pause(&self) {
        self.pause();
    }

    fn cancel_running(&self) {
        self.cancel_running();
    }

    fn resume(&self) {
        self.resume();
    }

    fn hottest(&self) -> Option<(String, f32)> {
        let hot = self.hottest(1).pop()?;
        let text =
            format!("{:?} runs again and again, last because of this: {}", hot.key, hot.reason);
        Some((text, hot.runs_per_minute))
    }

    fn keys(&self) -> Vec<KeyStatus> {
        let records: Vec<_> = self.shared.apply(|machine, now| {
            machine
                .records()
                .map(|(key, it)| (key.clone(), it.is_in_trouble(), it.requeued_for(now)))
                .collect()
        });
        let status = |(key, is_in_trouble, requeued_for): (K, _, _)| KeyStatus {
            key: format!("{key:?}"),
            report: self.explain(&key),
            is_in_trouble,
            requeued_for,
        };
        records.into_iter().map(status).collect()
    }

    fn shards(&self) -> Vec<bool> {
        let rests = self.shared.declared().iter().any(|store| store.sources.is_not_installed());
        if rests { Vec::new() } else { self.shards() }
    }

    fn unsynced(&self) -> Vec<String> {
        let mut stores = self.shared.stores();
        stores.retain(|store| !store.sources.is_not_installed());
        stores.retain(|store| store.sources.counts().synced < store.sources.counts().all);
        let describe =
            |name: &str, health| format!("the {name} store has not synced: it is {health}");
        stores.iter().map(|store| describe(store.name(), store.sources.health())).collect()
    }

    fn refusals(&self) -> Vec<String> {
        let stores = self.shared.stores();
        let all = stores
            .iter()
            .flat_map(|store| store.sources.refusals().into_iter().map(|it| (store.name(), it)));
        all.map(|(name, refusal)| format!("the {name} store has refused {refusal}")).collect()
    }

    fn why_idle(&self) -> String {
        let (stores, shards) = (self.shared.stores(), self.shards());
        let name = stores.first().map_or("primary", |store| store.name());
        if !shards.is_empty() && !shards.contains(&true) {
            format!("the controller {} works on no shard", self.shared.name())
        } else if stores.first().is_some_and(|store| store.sources.counts().all == 0) {
            format!(
                "the {name} store watches no namespace, and a sharded cache follows only the Namespace objects that exist"
            )
        } else {
            format!("the {name} store never had an object")
        }
    }
}
