//! A controller behind gates that the test moves. Odd keys are in shard 1, and even ones in shard 0.

use std::sync::Arc;

use super::gates::{Gates, Previous};
use super::takeover::Sharding;
use crate::controller::{Action, Controller};
use crate::store::Store;
use crate::time::Time;
use crate::wait::Progress;

fn sharded(store: &Store<u8, u8>) -> (Controller<u8, u8>, Arc<Gates>) {
    let gates = Gates::new(store.clock().clone(), 2);
    let sharding =
        Sharding { gates: Arc::clone(&gates), shard_of: Box::new(|key: &u8| u16::from(*key % 2)) };
    (Controller::new(store).workers(2).sharded(sharding), gates)
}

fn is_drained(gates: &Gates, shard: u16) -> bool {
    matches!(gates.drained(shard), Progress::Done(_))
}

#[cfg(not(deltafifo_loom))]
mod steps {
    use std::cell::RefCell;
    use std::rc::Rc;
    use std::time::Duration;

    use futures_util::FutureExt;
    use futures_util::future::LocalBoxFuture;

    use super::*;
    use crate::controller::shards::gates::Versions;
    use crate::controller::{Context, Error, Handle, KeyState};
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
        gates: Arc<Gates>,
        handle: Handle<u8>,
        running: LocalBoxFuture<'static, Result<(), Error>>,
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
            let ((controller, gates), runs) = (sharded(&store), Rc::clone(&log));
            let (handle, other) = (controller.handle(), Store::keyed_by(|key: &u8| *key).build());
            let silent = Attachment::new(other.clone(), Default::default()).unwrap();
            assert!(other.replace([]).is_ok());
            let handler = async move |key: u8, cx: Context<u8, u8>| {
                let fate = if cx.object().is_some() { "" } else { "-" };
                runs.borrow_mut().push(format!("{fate}{key}@{}", cx.term().unwrap()));
                match key {
                    SLOW => _ = cx.wait_cancelled_async(5 * SECOND).await,
                    WRITER => cx.begin_write(&store).committed(&key, "100"),
                    READER => _ = cx.get(silent.reader(), &0)?,
                    _ => {}
                }
                Ok(Action::Done)
            };
            let running = controller.run_async(handler).boxed_local();
            let mut rig = Self { clock, source, informer, gates, handle, running, log };
            assert_eq!(rig.runs(), "");
            rig
        }

        /// Returns the runs that begin while the source stands still.
        fn poll(&mut self) -> String {
            (0..10).for_each(|_| assert!((&mut self.running).now_or_never().is_none()));
            self.log.take().join(" ")
        }

        fn runs(&mut self) -> String {
            while self.informer.step() {}
            self.poll()
        }

        fn after(&mut self, span: Duration) -> String {
            self.clock.advance(span);
            self.runs()
        }

        fn open(&self, shard: u16, term: u64) {
            self.gates.open(shard, term, Time::NEVER, Previous::default());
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
    fn a_drain_starts_nothing_and_waits_for_the_runs_up_to_its_limit() {
        for (limit, ends) in [(60, 5), (2, 2)] {
            let mut rig = Rig::new(&[SLOW]);
            rig.open(1, 1);
            assert_eq!(rig.runs(), "9@1");
            rig.gates.drain(1, rig.gates.clock.after(limit * SECOND));
            rig.source.update(1, 1);
            assert_eq!(
                (rig.after((ends - 1) * SECOND), is_drained(&rig.gates, 1)),
                (String::new(), false)
            );
            assert_eq!((rig.after(SECOND), is_drained(&rig.gates, 1)), (String::new(), true));
            rig.gates.close(1);
            rig.open(1, 2);
            assert_eq!(rig.runs(), "9@2 1@2");
        }
    }

    #[test]
    fn a_right_ends_by_the_clock_and_a_late_extension_loses_no_key() {
        let mut rig = Rig::new(&[SLOW]);
        rig.gates.open(1, 1, rig.gates.clock.after(SECOND), Previous::default());
        assert_eq!(rig.runs(), "9@1");
        rig.source.update(1, 1);
        assert_eq!(rig.after(SECOND), "");
        rig.gates.extend(1, Time::NEVER);
        assert_eq!(rig.runs(), "1@1 9@1");
    }

    #[test]
    fn a_lost_shard_cancels_its_runs_and_work_that_goes_on_is_overdue() {
        let mut rig = Rig::new(&[SLOW]);
        rig.open(1, 1);
        assert_eq!(rig.runs(), "9@1");
        rig.gates.close(1);
        rig.clock.advance(SECOND);
        assert_eq!([rig.gates.overdue(SECOND), rig.gates.overdue(2 * SECOND)], [Some(1), None]);
        assert_eq!((rig.runs(), rig.gates.overdue(SECOND)), (String::new(), None));
    }

    #[test]
    fn the_next_owner_skips_its_catch_up_only_if_it_has_all_that_the_last_one_had() {
        let versions = |keys: &[u8]| {
            let mut old = Rig::new(keys);
            old.open(1, 1);
            old.runs();
            old.gates.drain(1, Time::NEVER);
            old.after(SECOND);
            let Progress::Done(versions) = old.gates.drained(1) else {
                panic!("it is not drained")
            };
            versions
        };
        assert_eq!(versions(&[WRITER]), Versions::new(), "a write has not been shown");
        for (keys, at_once) in [(&[1, 2][..], "1@2"), (&[1], "")] {
            let mut new = Rig::new(keys);
            new.gates.open(
                1,
                2,
                Time::NEVER,
                Previous { versions: versions(&[1, 2]), ..Previous::default() },
            );
            assert_eq!(new.poll(), at_once);
        }
    }

    #[test]
    fn a_catch_up_from_a_lapse_counts_only_if_the_previous_owner_had_ended_by_then() {
        for (ended, at_once) in [(10, "1@2"), (11, "")] {
            let mut rig = Rig::new(&[1]);
            rig.after(10 * SECOND);
            rig.gates.note_lapse(rig.gates.clock.now());
            assert_eq!([rig.poll(), rig.runs(), rig.after(5 * SECOND)], ["", "", ""]);
            let previous = Previous { ended: Time::START + ended * SECOND, ..Previous::default() };
            rig.gates.open(1, 2, Time::NEVER, previous);
            assert_eq!(rig.poll(), at_once);
            assert_eq!(rig.runs() + at_once, "1@2");
        }
    }

    #[test]
    fn a_drained_shard_waits_briefly_for_its_writes_and_names_versions_only_if_they_were_shown() {
        for is_shown in [Some(true), Some(false), None] {
            let mut rig = Rig::new(&[1]);
            rig.open(1, 1);
            rig.runs();
            let writes = rig.gates.enter(1).unwrap().unshown_writes();
            rig.gates.drain(1, Time::NEVER);
            let revision = rig.gates.revision();
            assert!(!is_drained(&rig.gates, 1));
            match is_shown {
                Some(true) => writes.shown(),
                Some(false) => drop(writes),
                None => rig.clock.advance(SECOND),
            }
            assert_eq!(rig.gates.revision() > revision, is_shown.is_some());
            let Progress::Done(versions) = rig.gates.drained(1) else {
                panic!("it is not drained")
            };
            assert_eq!(!versions.is_empty(), is_shown == Some(true));
        }
    }

    #[test]
    fn a_right_ends_at_its_time_or_with_a_new_grant_and_only_news_wakes_anyone() {
        let rig = Rig::new(&[]);
        let open = || rig.gates.open(1, 1, rig.gates.clock.after(SECOND), Previous::default());
        let right = || rig.gates.enter(1).unwrap().0.clone();
        open();
        let (revision, first) = (rig.gates.revision(), right());
        rig.gates.note_lapse(Time::START);
        assert_eq!(rig.gates.revision(), revision);
        open();
        let second = right();
        assert!(first.current().is_none() && second.current().is_some());
        rig.clock.advance(SECOND);
        assert!(second.current().is_none());
    }

    #[test]
    fn a_key_that_was_queued_in_an_earlier_term_waits_for_the_new_catch_up() {
        let mut rig = Rig::new(&[1]);
        rig.open(1, 1);
        assert_eq!(rig.runs(), "1@1");
        rig.gates.close(1);
        rig.open(1, 2);
        rig.handle.trigger(1);
        assert_eq!([rig.poll(), rig.runs()], ["", "1@2"]);
    }

    #[test]
    fn a_worker_may_start_a_run_only_under_a_complete_takeover_of_its_own_grant() {
        let mut rig = Rig::new(&[1]);
        let right = |rig: &Rig| rig.gates.enter(1).unwrap().0.clone();
        let may_run =
            |rig: &Rig, right| rig.handle.shared.state.read(|it| it.takeover(right).is_some());
        rig.open(1, 1);
        let first = right(&rig);
        rig.gates.close(1);
        rig.open(1, 2);
        let second = right(&rig);
        assert!(!may_run(&rig, &second));
        rig.runs();
        assert!(may_run(&rig, &second) && !may_run(&rig, &first));
    }

    #[test]
    fn a_replica_that_caches_no_namespace_yet_has_synced() {
        let partitions = Store::keyed_by(|key: &u8| *key).build_partitioned(|_| "all");
        partitions.allow_none();
        let controller = Controller::new(&partitions.reader());
        let handle = controller.handle();
        let mut running = controller.run_async(async |_, _| Ok(Action::Done)).boxed_local();
        assert!((&mut running).now_or_never().is_none());
        assert!(handle.synced().now_or_never().is_some());
    }

    #[test]
    fn a_shard_that_is_given_up_drops_its_reads_and_a_store_read_later_catches_up() {
        let mut rig = Rig::new(&[READER]);
        rig.open(1, 1);
        assert_eq!(rig.runs(), "5@1");
        assert_eq!(rig.handle.explain(&READER).state, KeyState::WaitingForStore);
        rig.gates.close(1);
        let report = rig.handle.explain(&READER);
        assert_eq!((report.dependencies, report.waiting), (vec![], None));
    }

    #[test]
    fn a_key_without_an_object_is_kept_for_one_period_after_its_trigger() {
        let mut rig = Rig::new(&[]);
        rig.gates.set_owned_elsewhere(|_| true);
        rig.handle.trigger(1);
        let kept = [(); 2].map(|()| (rig.after(600 * SECOND), rig.handle.keys().len()).1);
        assert_eq!(kept, [1, 0]);
    }

    #[test]
    fn a_controller_has_synced_once_it_has_started_and_its_stores_have() {
        let store = Store::keyed_by(|key: &u8| *key).build();
        let (controller, _gates) = sharded(&store);
        let handle = controller.handle();
        let has_synced = || handle.synced().now_or_never().is_some();
        assert!(!has_synced());
        let mut running = controller.run_async(async |_, _| Ok(Action::Done)).boxed_local();
        assert!((&mut running).now_or_never().is_none() && !has_synced());
        assert!(store.replace([]).is_ok() && has_synced());
    }

    #[test]
    fn a_deletion_is_forgotten_only_while_another_replica_owns_its_shard() {
        let mut rig = Rig::new(&[1, 2, 3]);
        rig.gates.set_owned_elsewhere(|shard| shard == 1);
        [1, 2].iter().for_each(|key| _ = rig.source.delete_key(key));
        rig.runs();
        (0..3).for_each(|_| _ = rig.after(600 * SECOND));
        assert_eq!(rig.handle.keys(), [2, 3]);
        [0, 1].into_iter().for_each(|shard| rig.open(shard, 1));
        let runs = rig.after(60 * SECOND);
        assert!(["-2@1 3@1", "3@1 -2@1"].contains(&runs.as_str()), "{runs}");
    }
}

#[cfg(deltafifo_loom)]
mod races {
    use std::time::Duration;

    use loom::sync::atomic::{AtomicBool, Ordering::SeqCst};
    use loom::thread;

    use super::*;

    /// A run needs more stack than loom gives a thread by default.
    fn spawn(work: impl FnOnce() + Send + 'static) -> thread::JoinHandle<()> {
        thread::Builder::new().stack_size(1 << 17).spawn(work).unwrap()
    }

    /// One key runs against a thread that takes its shard away and gives it back. A key that is lost
    /// shows as a deadlock, since only its run in the second term stops the controller.
    #[test]
    fn no_run_outlasts_a_drain_and_no_key_is_lost_in_a_handover() {
        let mut model = loom::model::Builder::new();
        (model.preemption_bound, model.max_branches) = (model.preemption_bound.or(Some(2)), 10_000);
        let race = || {
            let store = Store::keyed_by(|key: &u8| *key).build();
            assert!(store.replace([1]).is_ok());
            let (controller, gates) = sharded(&store);
            let (handle, is_released) = (controller.handle(), Arc::new(AtomicBool::new(false)));
            gates.open(1, 1, Time::NEVER, Previous::default());
            let release = Arc::clone(&is_released);
            let election = spawn(move || {
                gates.drain(1, Time::NEVER);
                loom::future::block_on(gates.wait(|| gates.drained(1)));
                assert!(is_drained(&gates, 1));
                release.store(true, SeqCst);
                gates.close(1);
                gates.open(1, 2, Time::NEVER, Previous::default());
            });
            let ran_too_late = AtomicBool::new(false);
            let result = controller.workers(1).run(|_, cx| {
                match cx.term() {
                    Some(1) => _ = ran_too_late.fetch_or(is_released.load(SeqCst), SeqCst),
                    _ => _ = handle.stop(Duration::ZERO),
                }
                Ok(Action::Done)
            });
            election.join().unwrap();
            assert_eq!((result, ran_too_late.load(SeqCst)), (Ok(()), false));
        };
        model.check(move || spawn(race).join().unwrap());
    }
}
