//! A controller behind a gate that the test moves. Odd keys are in shard 1, and even ones in shard 0.

use std::sync::Arc;

use super::builder::Launch;
use super::gate::{Gate, Previous};
use super::mail::Mail;
use crate::controller::{Action, Controller, Sharding};
use crate::store::Store;
use crate::time::Time;

fn sharded(store: &Store<u8, u8>) -> (Launch<u8, u8>, Arc<Gate>) {
    let gate = Gate::new(store.clock().clone(), 2);
    (Controller::new(store).workers(2).start(Some(Sharding::by_parity(&gate))), gate)
}

#[cfg(not(deltafifo_loom))]
mod steps {
    use std::cell::RefCell;
    use std::rc::Rc;
    use std::time::Duration;

    use futures_util::FutureExt;
    use futures_util::future::LocalBoxFuture;

    use super::*;
    use crate::controller::barrier::Barrier;
    use crate::controller::gate::{Handover, Versions};
    use crate::controller::{Context, Follower, Handle, KeyState};
    use crate::informer::InformerOptions;
    use crate::store::source::Attachment;
    use crate::testing::{FakeSource, ManualClock, ManualInformer};

    const SECOND: Duration = Duration::from_secs(1);
    /// The handler of this key takes five seconds.
    const SLOW: u8 = 9;
    /// The handler of this key reports that it wrote version 100.
    const WRITER: u8 = 7;
    /// The handler of this key reads a store whose source answers nothing after its first list.
    const READER: u8 = 5;

    struct Rig {
        clock: ManualClock,
        source: FakeSource<u8, u8>,
        informer: ManualInformer<u8, u8>,
        gate: Arc<Gate>,
        follower: Box<dyn Follower>,
        handle: Handle<u8>,
        running: LocalBoxFuture<'static, ()>,
        log: Rc<RefCell<Vec<String>>>,
    }

    impl Rig {
        fn new(keys: &[u8]) -> Self {
            let (clock, source, log) =
                (ManualClock::new(), FakeSource::new(), Rc::<RefCell<Vec<_>>>::default());
            keys.iter().for_each(|&key| source.update(key, key));
            let store = Store::keyed_by(|key: &u8| *key).name("keys").clock(&clock).build();
            let options = InformerOptions::new().ordered_versions();
            let informer = ManualInformer::new(store.clone(), source.clone(), options).unwrap();
            let ((launch, gate), runs) = (sharded(&store), Rc::clone(&log));
            let (handle, other) = (
                Handle { shared: Arc::clone(&launch.stop.0) },
                Store::keyed_by(|key: &u8| *key).build(),
            );
            let silent = Attachment::new(other.clone(), Default::default()).unwrap();
            assert!(other.replace([]).is_ok());
            let handler = async move |key: u8, cx: Context<u8, u8>| {
                let fate = if cx.object().is_some() { "" } else { "-" };
                runs.borrow_mut().push(format!("{fate}{key}@{}", cx.term().unwrap()));
                match key {
                    SLOW => _ = cx.wait_cancelled_async(5 * SECOND).await,
                    WRITER => cx.begin_write(&store).committed(&key, "100"),
                    READER => _ = cx.get(&silent.store, &0)?,
                    _ => {}
                }
                Ok(Action::Done)
            };
            let follower = launch.follower();
            let running = launch.run_async(handler).map(drop).boxed_local();
            let mut rig = Self { clock, source, informer, gate, follower, handle, running, log };
            assert_eq!(rig.runs(), "");
            rig
        }

        /// Returns the runs that begin while the source stands still.
        fn poll(&mut self) -> String {
            self.follower.follow(&self.gate.take_news(), true);
            (0..10).for_each(|_| assert!((&mut self.running).now_or_never().is_none()));
            self.log.take().join(" ")
        }

        fn runs(&mut self) -> String {
            let before = self.poll();
            while self.informer.step() {}
            format!("{before} {}", self.poll()).trim().to_owned()
        }

        fn after(&mut self, span: Duration) -> String {
            self.clock.advance(span);
            self.runs()
        }

        fn open(&self, shard: u16, term: u64) {
            self.open_after(shard, term, Previous::default());
        }

        fn open_after(&self, shard: u16, term: u64, previous: Previous) {
            self.gate.open(shard, term, Time::NEVER, previous, Mail::default());
        }

        /// Drains the first term of shard 1, and lets `meanwhile` act while it waits for its writes.
        fn hand_over(&mut self, meanwhile: impl FnOnce(&mut Self)) -> Option<Handover> {
            self.open(1, 1);
            self.runs();
            self.gate.drain(1, Time::NEVER);
            self.poll();
            meanwhile(self);
            self.gate.close_if_drained(1)
        }
    }

    #[test]
    fn a_shard_runs_once_the_stores_have_caught_up_and_the_other_goes_on_meanwhile() {
        let mut rig = Rig::new(&[1, 2, 3]);
        rig.open(0, 5);
        assert_eq!(rig.poll(), "");
        let wait = rig.handle.explain(&2).waiting.unwrap().to_string();
        assert_eq!(wait, "has waited 0s: keys has not caught up since its shard came here");
        assert_eq!((rig.runs(), rig.handle.shards()), ("2@5".into(), vec![true, false]));
        assert_eq!(rig.handle.explain(&1).state, KeyState::Elsewhere);
        rig.source.delete_key(&3);
        assert_eq!(rig.runs(), "");

        rig.open(1, 8);
        [1, 2].into_iter().for_each(|key| rig.handle.trigger(key));
        assert_eq!((rig.poll(), rig.runs()), ("2@5".into(), "1@8 -3@8".into()));
    }

    #[test]
    fn a_key_that_is_triggered_during_a_takeover_waits_for_the_store() {
        let mut rig = Rig::new(&[1]);
        assert!(rig.gate.is_closed());
        rig.open(1, 1);
        assert_eq!((rig.poll(), rig.gate.is_closed()), (String::new(), false));
        assert_eq!(rig.handle.explain(&1).state, KeyState::WaitingForStore);
    }

    #[test]
    fn a_barrier_that_has_been_replaced_opens_no_shard() {
        let mut rig = Rig::new(&[1]);
        rig.open(1, 1);
        rig.poll();
        rig.handle.shared.apply(|machine, now| machine.open(1, &Barrier::NONE, now));
        assert_eq!((rig.handle.shards(), rig.runs()), (vec![false; 2], "1@1".into()));
    }

    #[test]
    fn a_lost_shard_is_let_go_at_once_even_with_a_write_that_is_not_shown() {
        let mut rig = Rig::new(&[WRITER]);
        rig.open(1, 1);
        assert_eq!(rig.runs(), "7@1");
        rig.gate.close(1);
        rig.poll();
        assert_eq!(rig.handle.explain(&WRITER).state, KeyState::Elsewhere);
    }

    #[test]
    fn the_gate_counts_each_clean_up_that_it_has_no_room_for() {
        let gate = Gate::new(Default::default(), 1);
        gate.post(0, Mail::owing(0..10_000));
        let lost = gate.lost_clean_ups();
        assert_eq!(lost + gate.take_outbox()[&0].count_clean_ups(), 10_000);

        gate.open(0, 1, Time::NEVER, Previous::default(), Mail::default());
        let handover = Handover { versions: None, mail: Mail::owing(0..10_000) };
        gate.enter(0, "task").unwrap().hand_over(handover);
        gate.drain(0, Time::NEVER);
        let kept = gate.close_if_drained(0).unwrap().mail.count_clean_ups();
        assert_eq!(gate.lost_clean_ups() + kept, lost + 10_000);
    }

    #[test]
    fn a_drain_starts_nothing_and_waits_for_the_runs_up_to_its_limit() {
        for (limit, ends) in [(60, 5), (2, 2)] {
            let mut rig = Rig::new(&[SLOW]);
            rig.open(1, 1);
            assert_eq!(rig.runs(), "9@1");
            rig.gate.drain(1, rig.gate.clock.after(limit * SECOND));
            rig.source.update(1, 1);
            assert_eq!(
                (rig.after((ends - 1) * SECOND), rig.gate.close_if_drained(1)),
                (String::new(), None)
            );
            assert_eq!(
                (rig.after(SECOND), rig.gate.close_if_drained(1).is_some()),
                (String::new(), true)
            );
            rig.open(1, 2);
            assert_eq!(rig.runs(), "9@2 1@2");
        }
    }

    #[test]
    fn a_right_ends_by_the_clock_and_a_late_extension_loses_no_key() {
        let mut rig = Rig::new(&[SLOW]);
        rig.gate.open(1, 1, rig.gate.clock.after(SECOND), Previous::default(), Mail::default());
        assert_eq!(rig.runs(), "9@1");
        rig.source.update(1, 1);
        assert_eq!(rig.after(SECOND), "");
        let revision = rig.gate.revision();
        rig.gate.extend(1, Time::NEVER);
        assert_eq!((rig.gate.revision() > revision, rig.runs()), (true, "1@1".into()));
    }

    #[test]
    fn a_lost_shard_cancels_its_runs_and_work_that_goes_on_is_overdue() {
        let mut rig = Rig::new(&[SLOW]);
        rig.open(1, 1);
        assert_eq!(rig.runs(), "9@1");
        rig.gate.close(1);
        rig.clock.advance(SECOND);
        assert_eq!(
            [rig.gate.overdue(SECOND), rig.gate.overdue(2 * SECOND)],
            [vec![(1, None)], vec![]]
        );
        assert_eq!((rig.runs(), rig.gate.overdue(SECOND)), (String::new(), vec![]));
    }

    #[test]
    fn the_next_owner_skips_its_catch_up_only_if_it_has_all_that_the_last_one_had() {
        let versions = Rig::new(&[1, 2]).hand_over(|_| ()).unwrap().versions.unwrap();
        for (keys, at_once) in [(&[1, 2][..], "1@2"), (&[1], "")] {
            let mut new = Rig::new(keys);
            new.open_after(1, 2, Previous { versions: versions.clone(), ..Previous::default() });
            assert_eq!(new.poll(), at_once);
        }
    }

    #[test]
    fn a_catch_up_that_something_else_has_asked_for_does_not_slow_a_handover() {
        let mut rig = Rig::new(&[1, 2]);
        [0, 1].into_iter().for_each(|shard| rig.open(shard, 1));
        rig.runs();
        // Letting go of the first asks for a catch-up, which the source has no time to answer.
        for shard in [0, 1] {
            rig.gate.drain(shard, Time::NEVER);
            rig.poll();
            assert!(rig.gate.close_if_drained(shard).unwrap().versions.is_some());
        }
    }

    #[test]
    fn a_catch_up_from_a_lapse_counts_only_if_the_previous_owner_had_ended_by_then() {
        for (ended, at_once) in [(10, "1@2"), (11, "")] {
            let mut rig = Rig::new(&[1]);
            rig.after(10 * SECOND);
            rig.gate.note_owners(rig.gate.clock.now(), Vec::new());
            assert_eq!([rig.poll(), rig.runs(), rig.after(5 * SECOND)], ["", "", ""]);
            rig.open_after(
                1,
                2,
                Previous { ended: Some(Time::START + ended * SECOND), ..Previous::default() },
            );
            assert_eq!(rig.poll(), at_once);
            assert_eq!(rig.runs() + at_once, "1@2");
        }
    }

    #[test]
    fn a_drained_shard_waits_briefly_for_its_writes_and_names_versions_only_if_they_were_shown() {
        let versions =
            |meanwhile: fn(&mut Rig)| Some(Rig::new(&[WRITER]).hand_over(meanwhile)?.versions);
        assert_eq!(versions(|_| ()), None);
        assert_eq!(versions(|rig| rig.clock.advance(SECOND)), Some(None));
        let shown = versions(|rig| {
            (1..100).for_each(|_| rig.source.update(2, 2));
            while rig.informer.step() {}
        });
        assert_eq!(shown, Some(Some(Versions::from([("keys".to_owned(), "100".to_owned())]))));
    }

    #[test]
    fn an_owner_that_never_began_to_work_names_no_versions_and_passes_its_mail_on() {
        let keys = crate::controller::mail::Keys {
            clean_ups: [("3".into(), vec!["uid".into()])].into(),
            ..Default::default()
        };
        for is_told in [false, true] {
            let (mut rig, mail) = (Rig::new(&[1]), Mail([("u8".to_owned(), keys.clone())].into()));
            rig.gate.open(1, 1, Time::NEVER, Previous::default(), mail.clone());
            rig.gate.drain(1, Time::NEVER);
            is_told.then(|| rig.poll());
            let versions = is_told.then(Default::default);
            assert_eq!(rig.gate.close_if_drained(1), Some(Handover { versions, mail }));
        }
    }

    #[test]
    fn a_key_that_was_queued_in_an_earlier_term_waits_for_the_new_catch_up() {
        let mut rig = Rig::new(&[1]);
        rig.open(1, 1);
        assert_eq!(rig.runs(), "1@1");
        rig.gate.close(1);
        rig.open(1, 2);
        rig.handle.trigger(1);
        assert_eq!([rig.poll(), rig.runs()], ["", "1@2"]);
    }

    #[test]
    fn a_replica_that_caches_no_namespace_yet_has_synced() {
        let partitions = Store::keyed_by(|key: &u8| *key).build_partitioned(|_| "all");
        partitions.allow_none();
        let controller = Controller::new(&partitions.reader());
        let (handle, _launch) = (controller.handle(), controller.start(None));
        assert!(handle.synced().now_or_never().is_some());
    }

    #[test]
    fn a_shard_that_is_given_up_drops_its_reads_and_a_store_read_later_catches_up() {
        let mut rig = Rig::new(&[READER]);
        rig.open(1, 1);
        assert_eq!(rig.runs(), "5@1");
        assert_eq!(rig.handle.explain(&READER).state, KeyState::WaitingForStore);
        rig.gate.close(1);
        rig.poll();
        let report = rig.handle.explain(&READER);
        assert_eq!((report.dependencies, report.waiting), (vec![], None));
    }

    #[test]
    fn a_trigger_of_a_key_that_is_elsewhere_is_posted_and_not_kept() {
        let rig = Rig::new(&[]);
        rig.handle.trigger(1);
        assert_eq!(rig.gate.take_outbox()[&1].0["u8"].triggers, ["1".to_owned()].into());
        assert_eq!(rig.handle.keys().len(), 0);
    }

    #[test]
    fn a_controller_has_synced_once_its_stores_have() {
        let store = Store::keyed_by(|key: &u8| *key).build();
        let (launch, _gate) = sharded(&store);
        let has_synced =
            || Handle { shared: Arc::clone(&launch.stop.0) }.synced().now_or_never().is_some();
        assert!(!has_synced());
        assert!(store.replace([]).is_ok() && has_synced());
    }

    #[test]
    fn a_deletion_is_forgotten_only_while_another_replica_owns_its_shard() {
        let mut rig = Rig::new(&[1, 2, 3]);
        rig.gate.note_owners(Time::START, vec![false, true]);
        [1, 2].iter().for_each(|key| _ = rig.source.delete_key(key));
        rig.runs();
        (0..3).for_each(|_| _ = rig.after(600 * SECOND));
        assert_eq!(rig.handle.keys(), [2, 3]);
        [0, 1].into_iter().for_each(|shard| rig.open(shard, 1));
        assert_eq!(rig.after(60 * SECOND), "-2@1 3@1");
    }
}

#[cfg(deltafifo_loom)]
mod races {
    use std::sync::Mutex;
    use std::time::Duration;

    use loom::sync::atomic::{AtomicBool, Ordering::SeqCst};
    use loom::thread;

    use super::*;
    use crate::controller::Handle;
    use crate::wait::Progress;

    /// A run needs more stack than loom gives a thread by default.
    fn spawn(work: impl FnOnce() + Send + 'static) -> thread::JoinHandle<()> {
        thread::Builder::new().stack_size(1 << 17).spawn(work).unwrap()
    }

    fn model(race: fn()) {
        let mut model = loom::model::Builder::new();
        (model.preemption_bound, model.max_branches) = (model.preemption_bound.or(Some(2)), 10_000);
        model.check(move || spawn(race).join().unwrap());
    }

    /// One key runs against a thread that takes its shard away and gives it back. A key that is lost
    /// shows as a deadlock, since only its run in the second term stops the controller.
    #[test]
    fn no_run_outlasts_a_drain_and_no_key_is_lost_in_a_handover() {
        model(|| {
            let store = Store::keyed_by(|key: &u8| *key).build();
            assert!(store.replace([1]).is_ok());
            let ((launch, gate), is_released) = (sharded(&store), Arc::new(AtomicBool::new(false)));
            let (handle, mut follower) =
                (Handle { shared: Arc::clone(&launch.stop.0) }, launch.follower());
            let release = Arc::clone(&is_released);
            gate.open(1, 1, Time::NEVER, Previous::default(), Mail::default());
            follower.follow(&gate.take_news(), true);
            let election = spawn(move || {
                gate.drain(1, Time::NEVER);
                follower.follow(&gate.take_news(), true);
                let drained = || {
                    gate.close_if_drained(1).map_or(Progress::Until(Time::NEVER), Progress::Done)
                };
                loom::future::block_on(gate.wait(drained));
                release.store(true, SeqCst);
                gate.open(1, 2, Time::NEVER, Previous::default(), Mail::default());
                follower.follow(&gate.take_news(), true);
            });
            let ran_too_late = AtomicBool::new(false);
            let result = Launch { workers: 1, ..launch }.run(|_, cx| {
                match cx.term() {
                    Some(1) => _ = ran_too_late.fetch_or(is_released.load(SeqCst), SeqCst),
                    _ => _ = handle.stop(Duration::ZERO),
                }
                Ok(Action::Done)
            });
            election.join().unwrap();
            assert_eq!((result, ran_too_late.load(SeqCst)), (Ok(()), false));
        });
    }

    /// The store already shows the successor when the shard comes, but the writer may not have told the
    /// controller of the deletion yet.
    #[test]
    fn a_deletion_that_a_takeover_overtakes_is_not_cleaned_up_under_the_successor() {
        model(|| {
            let store = Store::keyed_by(|_: &u8| 1).identity(|object| *object).build();
            assert!(store.replace([1]).is_ok());
            let ((launch, gate), source) = (sharded(&store), store.clone());
            let (handle, seen) = (Handle { shared: Arc::clone(&launch.stop.0) }, Mutex::new(None));
            let writer = spawn(move || assert!(source.update(2).is_ok()));
            if store.get(&1).is_some_and(|object| *object == 2) {
                gate.open(1, 1, Time::NEVER, Previous::default(), Mail::default());
                launch.follower().follow(&gate.take_news(), true);
                let result = Launch { workers: 1, ..launch }.run(|_, cx| {
                    *seen.lock()? = cx.object();
                    handle.stop(Duration::ZERO);
                    Ok(Action::Done)
                });
                assert_eq!((result, seen.into_inner().unwrap()), (Ok(()), Some(Arc::new(2))));
            }
            writer.join().unwrap();
        });
    }
}
