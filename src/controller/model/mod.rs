//! Compares one replica with a reference, while its shards come and go and its objects are recreated.
//!
//! It is part of the crate because it plays the election, through the gate. Any bytes are a script.
#![allow(clippy::indexing_slicing, clippy::unwrap_used, clippy::panic, reason = "it is a test")]

mod reference;

use std::cell::RefCell;
use std::future::poll_fn;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use reference::{CleanUps, Job, KEYS, Key, Reference, SHARDS, TTL, Tenure, Told, Uid, shard_of};

use super::gate::{Gate, Previous};
use super::mail::{Keys, Mail};
use super::{Action, Context, Controller, Follower, Handle, Sharding};
use crate::informer::InformerOptions;
use crate::store::{Metadata, Store};
use crate::testing::{FakeSource, ManualClock, ManualInformer};
use crate::time::Time;

const NAME: &str = "model";
const STEP: Duration = Duration::from_secs(1);

#[derive(Clone)]
struct Object {
    key: Key,
    uid: String,
}

/// The job of each key that is running, and how it is to end once the script has said so.
type Runs = Rc<RefCell<[Option<(Job, Option<bool>)>; KEYS as usize]>>;

struct Running(Runs, usize);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.borrow_mut()[self.1] = None;
    }
}

async fn handle(runs: Runs, cx: Context<Key, Object>) -> Result<Action, super::Failure> {
    let (key, uid) = (usize::from(*cx.key()), |object: &Object| object.uid.parse().unwrap());
    let job = match (cx.object(), cx.deleted()) {
        (Some(object), _) => Job::Handle(uid(&object)),
        (None, Some(deleted)) => Job::CleanUp(uid(deleted.last_known())),
        (None, None) => Job::Absent,
    };
    assert_eq!(runs.borrow_mut()[key].replace((job, None)), None, "{key} runs twice at once");
    let running = Running(runs, key);
    let ending = || running.0.borrow()[key].and_then(|(_, ending)| ending);
    let succeeds = poll_fn(|task| {
        task.waker().wake_by_ref();
        ending().map_or(Poll::Pending, Poll::Ready)
    });
    if succeeds.await { Ok(Action::Done) } else { Err("it fails".into()) }
}

struct Comparison {
    reference: Reference,
    clock: ManualClock,
    source: FakeSource<Key, Object>,
    informer: ManualInformer<Key, Object>,
    gate: Arc<Gate>,
    follower: Box<dyn Follower>,
    handle: Handle<Key>,
    controller: LocalBoxFuture<'static, ()>,
    runs: Runs,
    /// The last uid or term that was given out, and this replica's last term in each shard.
    issued: Uid,
    terms: [Option<u64>; SHARDS],
}

impl Comparison {
    fn new() -> Self {
        let (clock, source, runs) = (ManualClock::new(), FakeSource::new(), Runs::default());
        let store = Store::keyed_by(|object: &Object| object.key)
            .identity(|object| object.uid.clone())
            .metadata(|object| Metadata { uid: Some(&object.uid), ..Metadata::default() })
            .clock(&clock)
            .build();
        let options = InformerOptions::new().ordered_versions();
        let mut informer = ManualInformer::new(store.clone(), source.clone(), options).unwrap();
        while informer.step() {}
        let gate = Gate::new(store.clock().clone(), SHARDS as u16);
        let controller = Controller::new(&store)
            .name(NAME)
            .deletion_ttl_while_paused(TTL * STEP)
            .workers(usize::from(KEYS) + 1)
            .queue(|queue| {
                queue.backoff(Duration::ZERO, Duration::ZERO).backoff_floor(Duration::ZERO)
            });
        let handle = controller.handle();
        let launch = controller.start(Some(Sharding::by_parity(&gate)));
        let (follower, for_handler) = (launch.follower(), Rc::clone(&runs));
        let controller = launch.run_async(move |_, cx| self::handle(Rc::clone(&for_handler), cx));
        Self {
            reference: Reference::default(),
            controller: controller.map(drop).boxed_local(),
            issued: 0,
            terms: [None; SHARDS],
            clock,
            source,
            informer,
            gate,
            follower,
            handle,
            runs,
        }
    }

    fn issue(&mut self) -> Uid {
        self.issued += 1;
        self.issued
    }

    /// Applies the operation that two bytes stand for, if it can happen now.
    fn apply(&mut self, operation: u8, detail: u8) {
        let (key, detail) = (detail % KEYS, detail / KEYS);
        let (shard, is_set) = (shard_of(key), detail % 2 == 1);
        let (object, tenure) =
            (self.reference.keys[usize::from(key)].object, self.reference.shards[shard].tenure);
        match operation % 16 {
            0 | 1 => {
                let uid = self.issue();
                self.write(key, Some(object.filter(|_| is_set).unwrap_or(uid)));
            }
            2 => self.write(key, None),
            3 | 15 => self.catch_up(),
            4 => {
                self.handle.trigger(key);
                self.reference.trigger(key);
            }
            5..=9 => {
                let has_succeeded = detail % 4 > 0;
                let mut runs = self.runs.borrow_mut();
                runs[usize::from(key)].iter_mut().for_each(|run| run.1 = Some(has_succeeded));
                self.reference.finish(key, has_succeeded);
            }
            10 | 11 if tenure == Tenure::None => self.take_over(key, detail),
            10 if is_set => {
                self.gate.close(shard as u16);
                self.reference.lose(shard);
            }
            10 | 11 => {
                self.gate.drain(shard as u16, Time::NEVER);
                self.reference.shards[shard].tenure = Tenure::Draining;
            }
            12 if detail % 4 == 0 => {
                self.handle.pause();
                self.reference.is_paused = true;
            }
            12 | 13 => {
                self.handle.resume();
                self.reference.resume();
            }
            14 => {
                self.reference.shards[shard].is_owned_elsewhere = is_set;
                let owned = self.reference.shards.iter().map(|shard| shard.is_owned_elsewhere);
                self.gate.note_owners(Time::START, owned.collect());
            }
            _ => {}
        }
    }

    fn write(&mut self, key: Key, uid: Option<Uid>) {
        match uid {
            Some(uid) => self.source.update(key, Object { key, uid: uid.to_string() }),
            None => _ = self.source.delete_key(&key),
        }
        self.reference.write(key, uid);
        self.catch_up();
    }

    fn catch_up(&mut self) {
        while self.informer.step() {}
        self.reference.catch_up();
    }

    /// The previous owner is this replica, or names nothing, `key` alone, or one of its objects.
    fn take_over(&mut self, key: Key, detail: u8) {
        let (shard, term, unseen) = (shard_of(key), u64::from(self.issue()), self.issue());
        let own_term = self.terms[shard].replace(term).filter(|_| detail.is_multiple_of(4));
        let remembered = self.reference.remembered(key);
        let named = match detail % 4 {
            2 => CleanUps::from([(key, Vec::new())]),
            3 => [(key, vec![*remembered.get(usize::from(detail / 4) % 3).unwrap_or(&unseen)])]
                .into(),
            _ => CleanUps::new(),
        };
        self.reference.take_over(shard, own_term.is_some(), &named);
        let texts = |uids: Vec<Uid>| uids.iter().map(Uid::to_string).collect();
        let clean_ups =
            named.into_iter().map(|(key, uids)| (key.to_string(), texts(uids))).collect();
        let mail = Mail([(NAME.to_owned(), Keys { clean_ups, ..Keys::default() })].into());
        let previous = Previous { own_term, ..Previous::default() };
        self.gate.open(shard as u16, term, Time::NEVER, previous, mail);
    }

    /// Lets the replica do all that it can, and returns what it has told the others.
    fn settle(&mut self) -> Told {
        for _ in 0..3 {
            self.follower.follow(&self.gate.take_news(), true);
            (0..4).for_each(|_| assert!((&mut self.controller).now_or_never().is_none()));
        }
        let clean_ups = |mail: &Mail| {
            let named = mail.0.values().flat_map(|keys| &keys.clean_ups);
            let numbers = |uids: &[String]| uids.iter().map(|uid| uid.parse().unwrap()).collect();
            CleanUps::from_iter(named.map(|(key, uids)| (key.parse().unwrap(), numbers(uids))))
        };
        let outbox = self.gate.take_outbox();
        let triggers = outbox.values().flat_map(|mail| mail.0.values()).flat_map(|it| &it.triggers);
        Told {
            handed_over: std::array::from_fn(|shard| {
                self.gate.close_if_drained(shard as u16).map(|handover| clean_ups(&handover.mail))
            }),
            clean_ups: outbox.values().flat_map(clean_ups).collect(),
            triggers: triggers.map(|key| key.parse().unwrap()).collect(),
        }
    }
}

/// Runs a script, and returns how many clean-ups were spared because of a successor, and how many were
/// handed over as owed.
///
/// # Panics
///
/// Panics at the first step in which the replica and the reference differ.
pub fn compare(script: &[u8]) -> (usize, usize) {
    let (mut comparison, mut handed_over) = (Comparison::new(), 0);
    for (step, &[operation, detail]) in script.as_chunks().0.iter().enumerate() {
        comparison.apply(operation, detail);
        comparison.reference.settle();
        let (told, expected) =
            (comparison.settle(), std::mem::take(&mut comparison.reference.told));
        let jobs = comparison.runs.borrow().map(|run| run.map(|(job, _)| job));
        let due = comparison.reference.keys.each_ref().map(|key| key.running.map(|(job, _)| job));
        assert_eq!((jobs, &told), (due, &expected), "after {:?}", &script[..step * 2 + 2]);
        comparison.clock.advance(STEP);
        comparison.reference.tick();
        handed_over +=
            told.handed_over.iter().flatten().flat_map(CleanUps::values).flatten().count();
    }
    (comparison.reference.spared, handed_over)
}

#[test]
fn a_replica_agrees_with_the_reference() {
    let (mut spared, mut handed_over) = (0, 0);
    for seed in 0..150 {
        let mut script = [0; 300];
        fastrand::Rng::with_seed(seed).fill(&mut script);
        let counts = compare(&script);
        (spared, handed_over) = (spared + counts.0, handed_over + counts.1);
    }
    assert!(spared > 100 && handed_over > 100, "{spared} spared, {handed_over} handed over");
}
