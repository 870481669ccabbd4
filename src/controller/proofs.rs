//! Obtains the proofs that a store shows what a run wrote.
//!
//! Each is one step. What it finds goes to the machine as an event, which may name the next step. A
//! version or a deletion that is late makes the source catch up, which also ends the wait. So a wait
//! lasts only while its source is failing, and a store without a source has a time limit.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};
use std::task::{Wake, Waker};
use std::time::Duration;

use super::barrier::CatchUpId;
use super::caller::Caller;
use super::machine::{Finding, Proof, Prover};
use super::report::Dependency;
use crate::store::expectation::{Expectation, Unmet};
use crate::store::live_read::{LiveRead, ReadError};
use crate::store::{DoubtCause, Expected, Metadata, Reader, key_text};
use crate::time::Time;
use crate::time::clock::Alarm;
use crate::token::Token;
use crate::util::hash::Key;
use crate::util::sync::OsMutex;
use crate::util::unwind::catch;

/// How long a store without a source has to show a write. There is no source to ask for a proof.
const LIMIT_WITHOUT_SOURCE: Duration = Duration::from_secs(300);

pub(super) fn new_proof_id() -> u64 {
    static ISSUED: AtomicU64 = AtomicU64::new(0);
    ISSUED.fetch_add(1, Relaxed)
}

/// A deletion that the store has to show.
#[derive(Clone, Copy)]
pub(crate) struct Deletion {
    pub(crate) identity: Token,
    /// Accepts a state of the object that shows enough, though the object is still there.
    pub(crate) or_state: fn(Metadata<'_>) -> bool,
}

impl Deletion {
    pub(crate) fn of(identity: Token) -> Self {
        Self { identity, or_state: |_| false }
    }

    /// Returns a deletion that a finalizer or a grace period may delay.
    #[cfg(feature = "kube")]
    pub(crate) fn begun(identity: Token) -> Self {
        Self { identity, or_state: |meta| meta.deletion.is_some() }
    }
}

#[derive(Clone)]
pub(super) enum Step<J> {
    /// The store accepts, refuses or passes this version of the object.
    Version(J, String),
    Deletion(J, Deletion),
    /// The store has an object that the key has written, or it is known why not.
    Appearance(J),
    /// The answer to a write to this object was lost, so one live read says what to wait for.
    Lookup(J),
    /// That read has failed, so the object's partition catches up.
    CatchUpOf(J),
    /// The answer to some write was lost, so the sources catch up. One that is failing holds the key
    /// only if it is a likely place for a write from the key's own partition, which is named.
    CatchUp(CatchUpId, Option<String>),
    /// The write cannot have brought the object into the store, so the step is needed only if it is there.
    IfStored(J, Box<Self>),
}

/// A step, with its expectation if that has already begun.
type FirstStep<J, U> = (Step<J>, Option<Expectation<J, U>>);

/// A key that has written to the source of a store.
pub(super) struct Writer<J, U> {
    pub(super) caller: Caller,
    pub(super) store: Reader<J, U>,
}

impl<J: Key, U: Send + Sync + 'static> Writer<J, U> {
    /// Returns the finding that `object`, or any object, now needs these steps.
    pub(super) fn needs(
        self: &Arc<Self>,
        object: Option<&J>,
        first: Option<FirstStep<J, U>>,
        last: Option<Step<J>>,
    ) -> Finding {
        let hash = object.map_or(0, |object| self.store.hasher().hash(object).hash);
        let proof = |(step, begun): FirstStep<J, U>| {
            let (id, what) = (new_proof_id(), self.describe(&step).into());
            let (awaited, alarm) = (OnceLock::new(), OsMutex::default());
            let prover = StepProver {
                writer: Arc::clone(self),
                id,
                step,
                begun: OsMutex::new(begun),
                awaited,
                alarm,
            };
            Proof { id, what, prover: Some(Arc::new(prover)) }
        };
        Finding::Written(
            (self.store.id(), hash),
            first.map(proof),
            last.map(|step| proof((step, None))),
        )
    }

    fn describe(&self, step: &Step<J>) -> String {
        let store = self.store.name();
        let name = |object: &J| format!("{} in {store}", key_text(object));
        match step {
            Step::Version(object, _) => {
                format!("the store has not shown its write to {}", name(object))
            }
            Step::Deletion(object, _) => {
                format!("the store has not shown its deletion of {}", name(object))
            }
            Step::Appearance(object) => {
                format!("the source has not said whether {} exists", name(object))
            }
            Step::Lookup(object) | Step::CatchUpOf(object) => {
                format!("the answer to its write to {} was lost", name(object))
            }
            Step::CatchUp(..) => {
                format!("the answer to a write was lost, and {store} has not caught up")
            }
            Step::IfStored(_, step) => self.describe(step),
        }
    }
}

struct StepProver<J: Key, U> {
    writer: Arc<Writer<J, U>>,
    id: u64,
    step: Step<J>,
    begun: OsMutex<Option<Expectation<J, U>>>,
    awaited: OnceLock<Awaited<J, U>>,
    alarm: OsMutex<Option<Alarm>>,
}

struct Awaited<J: Key, U> {
    expectation: Expectation<J, U>,
    /// Whether the wait goes on while the source is failing.
    outlasts_failures: bool,
    limit_without_source: Time,
}

/// Checks a proof whenever its store has news for it, unless the machine has dropped the proof.
struct Recheck<J: Key, U>(Weak<StepProver<J, U>>);

impl<J: Key, U: Send + Sync + 'static> Wake for Recheck<J, U> {
    fn wake(self: Arc<Self>) {
        self.0.upgrade().inspect(StepProver::check);
    }
}

impl<J: Key, U: Send + Sync + 'static> Prover for StepProver<J, U> {
    fn begin(self: Arc<Self>) {
        let (store, begun) = (&self.writer.store, self.begun.lock().take());
        let expect = |object: &J, expected: Expected| Some((store.expect(object, expected), true));
        let awaited = match &self.step {
            Step::Version(object, version) => begun
                .map(|begun| (begun, true))
                .or_else(|| expect(object, Expected::Version(version.as_str().into()))),
            Step::Deletion(object, deletion) => {
                expect(object, Expected::Deletion(deletion.identity))
            }
            Step::CatchUpOf(object) => store.expect_catch_up_of(object).zip(Some(true)),
            Step::CatchUp(catch_up, home) => {
                match store.expect_next_answer(*catch_up, home.as_deref()) {
                    None if !store.has_answered(*catch_up) => {
                        return self.report(Finding::Behind(store.id(), *catch_up));
                    }
                    next => next,
                }
            }
            Step::Lookup(object) => return self.look_up(object),
            Step::Appearance(object) => return self.account_for(object),
            Step::IfStored(object, step) => {
                let step = store.get(object).map(|_| (Step::clone(step), None));
                return self.report(self.writer.needs(Some(object), step, None));
            }
        };
        let Some((expectation, outlasts_failures)) = awaited else {
            return self.report(Finding::Nothing);
        };
        let limit_without_source = store.clock().after(LIMIT_WITHOUT_SOURCE);
        self.awaited.get_or_init(|| Awaited {
            expectation,
            outlasts_failures,
            limit_without_source,
        });
        self.check();
    }
}

impl<J: Key, U: Send + Sync + 'static> StepProver<J, U> {
    /// Reports the proof if it is in. Several threads may call this at once.
    fn check(self: &Arc<Self>) {
        let Some(awaited) = self.awaited.get() else { return };
        let (Writer { caller, store }, waker) =
            (&*self.writer, Waker::from(Arc::new(Recheck(Arc::downgrade(self)))));
        let checked = awaited.expectation.check(Some(&waker), true);
        if let Ok(Some(Unmet { until, is_cut_off, has_source })) = checked {
            let limit = if has_source { Time::NEVER } else { awaited.limit_without_source };
            if store.clock().has_reached(limit) {
                caller.warn(format_args!(
                    "may run again, though {}",
                    self.writer.describe(&self.step)
                ));
            } else if !self.shows_enough() && (awaited.outlasts_failures || !is_cut_off) {
                let alarm = store.clock().call_at(until.min(limit), move || waker.wake_by_ref());
                let _earlier = Alarm::keep_later(&mut self.alarm.lock(), alarm);
                return;
            }
        }
        self.report(match &self.step {
            Step::Version(object, _) if checked.is_err() => {
                let (name, store) = (key_text(object), store.name());
                caller.warn(format_args!("wrote {name} in {store}, which is not watched"));
                self.writer.needs(Some(object), None, None)
            }
            Step::CatchUp(catch_up, home) if !store.is_closed() => {
                self.writer.needs(None, Some((Step::CatchUp(*catch_up, home.clone()), None)), None)
            }
            _ => Finding::Nothing,
        });
    }

    fn shows_enough(&self) -> bool {
        let store = &self.writer.store;
        match &self.step {
            Step::Version(object, version) => store.has_refused(object, version),
            Step::Deletion(object, deletion) => {
                let shows = |stored: Arc<U>| store.metadata(&stored).is_some_and(deletion.or_state);
                catch(|| store.get(object).is_some_and(shows)).unwrap_or(false)
            }
            _ => false,
        }
    }

    fn look_up(self: &Arc<Self>, object: &J) {
        let store = &self.writer.store;
        let stored = store.read_key(store.hasher().hash(object), 0).0.map(|stored| stored.identity);
        self.read_live(object, move |writer, object, live| {
            let step = match live {
                Ok(Some(live)) if !live.version.is_empty() => {
                    Some(Step::Version(object.clone(), live.version))
                }
                Ok(None) => {
                    stored.map(|identity| Step::Deletion(object.clone(), Deletion::of(identity)))
                }
                _ => Some(Step::CatchUpOf(object.clone())),
            };
            writer.needs(Some(&object), step.map(|step| (step, None)), None)
        });
    }

    /// Finds out why the store lacks an object that the key has written, if it does.
    ///
    /// A relist can hide both the creation and the deletion of an object, and the handler would go
    /// on believing that it exists, so the key runs again. It must not if the object exists, since
    /// it would create another.
    fn account_for(self: &Arc<Self>, object: &J) {
        let Writer { caller, store } = &*self.writer;
        // A controller that neither reads nor watches the store would not have run for the events.
        let Some(watched) = caller.watched(store.id()) else {
            return self.report(Finding::Nothing);
        };
        let read = || store.read_key(store.hasher().hash(object), 0);
        let vanished = Finding::Vanished(Dependency::on_object(store.name(), object));
        self.report(match read() {
            (Some(_), _) => Finding::Nothing,
            (None, Some(refusal))
                if matches!(refusal.cause, DoubtCause::Refused(_) | DoubtCause::Unkeyable) =>
            {
                let why = format!("it wrote to {}, and {refusal}", store.name());
                watched.note_reader();
                caller.0.block(watched.end_of(&refusal, false), why);
                // If the refusal has just ended, it may have found no key to trigger.
                if read().1 == Some(refusal) { Finding::Nothing } else { vanished }
            }
            _ if store.has_selector(object) => {
                let exists =
                    |live: &LiveRead| matches!(live, Ok(Some(_)) | Err(ReadError::Impossible(_)));
                return self.read_live(object, move |_, _, live| {
                    if exists(&live) { Finding::Nothing } else { vanished }
                });
            }
            _ => vanished,
        });
    }

    fn read_live(
        self: &Arc<Self>,
        object: &J,
        judge: impl FnOnce(&Arc<Writer<J, U>>, J, LiveRead) -> Finding + Send + 'static,
    ) {
        let (prover, key) = (Arc::downgrade(self), object.clone());
        let receive = move |live| {
            _ = prover.upgrade().map(|prover| prover.report(judge(&prover.writer, key, live)))
        };
        self.writer.store.read_live(object, receive);
    }

    fn report(&self, finding: Finding) {
        self.writer.caller.0.found(self.id, finding);
    }
}
