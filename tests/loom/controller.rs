//! A controller's runs against commits, and against its handle.
//!
//! Each handler stops the controller once it has seen the last change, so a trigger that is lost
//! shows as a deadlock. A handler's panic would be contained, so it only notes what it saw.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use deltafifo::Store;
use deltafifo::controller::{Action, Context, Controller, Failure, Unknown};
use deltafifo::informer::InformerOptions;
use deltafifo::testing::{FakeSource, ManualClock, ManualInformer};
use futures_util::FutureExt;
use loom::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crate::support::{FOREVER, Obj, start, store};

type Cx = Context<u8, Obj>;

fn model(model: impl Fn() + Copy + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = builder.preemption_bound.or(Some(2));
    builder.max_branches = 10_000;
    builder.check(move || start(model).join().unwrap());
}

fn listed(objects: &[Obj]) -> Store<u8, Obj> {
    let store = store();
    assert!(store.replace(objects.iter().copied()).is_ok());
    store
}

/// Runs until `is_last` says so. `rival` gets its own thread as the first run begins.
fn race(
    controller: Controller<u8, Obj>,
    rival: impl FnOnce() + Send + 'static,
    is_last: impl Fn(&Cx) -> Result<bool, Unknown> + Sync,
) {
    let (handle, rival, thread) = (controller.handle(), Mutex::new(Some(rival)), Mutex::new(None));
    let result = controller.run(|_, cx| {
        if let Some(rival) = rival.lock()?.take() {
            *thread.lock()? = Some(start(rival));
        }
        if is_last(&cx)? {
            handle.stop(Duration::ZERO);
        }
        Ok(Action::Done)
    });
    assert_eq!(result, Ok(()));
    thread.into_inner().unwrap().unwrap().join().unwrap();
}

fn update(store: &Store<u8, Obj>, object: Obj) -> impl FnOnce() + Send + 'static {
    let store = store.clone();
    move || assert!(store.update(object).is_ok())
}

#[test]
fn a_commit_is_seen_by_a_read_or_runs_the_key_again() {
    for is_declared in [true, false] {
        model(move || {
            let (apps, configs) = (listed(&[(1, 1, 1)]), listed(&[]));
            let controller = Controller::new(&apps);
            let controller = if is_declared { controller.reads(&configs) } else { controller };
            race(controller, update(&configs, (7, 1, 1)), |cx| Ok(cx.get(&configs, &7)?.is_some()));
        });
    }
}

#[test]
fn an_object_that_enters_an_index_value_is_seen_or_runs_the_key_again() {
    model(|| {
        let mut builder = Store::keyed_by(|o: &Obj| o.0);
        let index = builder.index(|o| [o.2]);
        let (apps, pods) = (listed(&[(1, 1, 1)]), builder.build());
        assert!(pods.replace([(7, 1, 1)]).is_ok());
        let sees_it = |cx: &Cx| Ok(!cx.indexed(&index, &2)?.is_empty());
        race(Controller::new(&apps), update(&pods, (7, 1, 2)), sees_it);
    });
}

#[test]
fn a_read_that_is_unknown_does_not_miss_the_sync() {
    model(|| {
        let (apps, configs) = (listed(&[(1, 1, 1)]), store());
        let source = configs.clone();
        let sync = move || assert!(source.replace([]).is_ok());
        race(Controller::new(&apps), sync, |cx| Ok(cx.get(&configs, &7)?.is_none()));
    });
}

#[test]
fn the_run_after_a_write_sees_it() {
    model(|| {
        let (apps, pods, created) = (listed(&[(1, 1, 1)]), listed(&[]), Mutex::new(0));
        let controller = Controller::new(&apps);
        let handle = controller.handle();
        race(controller, update(&pods, (7, 1, 5)), |cx| {
            let exists = cx.get(&pods, &7)?.is_some();
            if !exists {
                *created.lock().unwrap() += 1;
                cx.begin_write(&pods).committed(&7, "5");
                handle.trigger(1);
            }
            Ok(exists)
        });
        assert!(created.into_inner().unwrap() <= 1);
    });
}

#[test]
fn a_deletion_is_cleaned_up_once_and_before_the_successor_runs() {
    model(|| {
        let (apps, seen) = (listed(&[(1, 1, 1)]), Mutex::new(Vec::new()));
        let (controller, source) = (Controller::new(&apps), apps.clone());
        let handle = controller.handle();
        let recreate = move || {
            // This makes a run begin while the deletion is on its way.
            handle.trigger(1);
            assert!(source.delete((1, 1, 2)).is_ok() && source.update((1, 2, 3)).is_ok());
        };
        race(controller, recreate, |cx| {
            let (object, gone) =
                (cx.object().map(|it| *it), cx.deleted().map(|it| **it.last_known()));
            seen.lock().unwrap().push((object, gone));
            Ok(object == Some((1, 2, 3)))
        });
        let mut seen = seen.into_inner().unwrap();
        seen.dedup_by(|later, earlier| later == earlier && later.1.is_none());
        // After the clean-up, the key may well run with no object.
        if seen.get(2) == Some(&(None, None)) {
            seen.remove(2);
        }
        assert_eq!(
            seen,
            [(Some((1, 1, 1)), None), (None, Some((1, 1, 2))), (Some((1, 2, 3)), None)]
        );
    });
}

#[test]
fn between_a_pause_with_cancellation_and_the_resume_no_run_is_live() {
    model(|| {
        let (apps, overlapped) = (listed(&[(1, 1, 1), (2, 1, 1)]), Mutex::new(false));
        let (controller, is_follower) = (Controller::new(&apps), Arc::new(AtomicBool::new(false)));
        let (handle, follower) = (controller.handle(), Arc::clone(&is_follower));
        let lose_the_lead = move || {
            handle.pause();
            handle.cancel_running();
            follower.store(true, SeqCst);
            handle.trigger(3);
            follower.store(false, SeqCst);
            handle.resume();
        };
        race(controller, lose_the_lead, |cx| {
            let overlaps = is_follower.load(SeqCst) && !cx.is_cancelled();
            *overlapped.lock().unwrap() |= overlaps;
            Ok(*cx.key() == 3)
        });
        assert!(!overlapped.into_inner().unwrap());
    });
}

#[test]
fn no_handler_runs_after_a_stop_even_if_that_races_with_the_start_and_a_resume() {
    model(|| {
        let (apps, late) = (listed(&[(1, 1, 1)]), Mutex::new(false));
        let (controller, has_stopped) = (Controller::new(&apps), Arc::new(AtomicBool::new(false)));
        let (handle, stopped) = (controller.handle(), Arc::clone(&has_stopped));
        handle.pause();
        let rival = start(move || {
            handle.resume();
            assert_eq!(handle.stop(FOREVER).unfinished, []);
            stopped.store(true, SeqCst);
        });
        let result = controller.run(|_, _| {
            let is_late = has_stopped.load(SeqCst);
            *late.lock()? |= is_late;
            Ok::<_, Failure>(Action::Done)
        });
        rival.join().unwrap();
        assert_eq!((result, late.into_inner().unwrap()), (Ok(()), false));
    });
}

#[test]
fn a_resume_that_races_with_the_start_is_not_lost() {
    model(|| {
        let apps = listed(&[(1, 1, 1)]);
        let controller = Controller::new(&apps);
        let handle = controller.handle();
        handle.pause();
        let rival = start(move || handle.resume());
        race(controller, || (), |_| Ok(true));
        rival.join().unwrap();
    });
}

/// An empty store that has synced, and a source that answers only when it is stepped.
fn with_source() -> (Store<u8, u8>, ManualInformer<u8, u8>) {
    let store = Store::keyed_by(|n: &u8| *n).clock(&ManualClock::new()).build();
    let mut informer =
        ManualInformer::new(store.clone(), FakeSource::new(), InformerOptions::new()).unwrap();
    while informer.step() {}
    (store, informer)
}

#[test]
fn a_store_that_is_first_read_during_a_resume_has_to_catch_up_too() {
    model(|| {
        let (apps, (pods, _informer)) = (listed(&[(1, 1, 1)]), with_source());
        let (controller, was_answered) = (Controller::new(&apps), Mutex::new(false));
        let handle = controller.handle();
        let lead_again = move || {
            handle.pause();
            handle.resume();
            handle.trigger(2);
        };
        race(controller, lead_again, |cx| {
            let is_answered = cx.get(&pods, &7).is_ok();
            *was_answered.lock().unwrap() = is_answered;
            Ok(*cx.key() == 2)
        });
        assert!(!was_answered.into_inner().unwrap());
    });
}

#[test]
fn the_catch_up_of_one_resume_does_not_count_for_the_next() {
    model(|| {
        let (apps, (pods, mut informer)) = (listed(&[(1, 1, 1)]), with_source());
        let controller = Controller::new(&apps).reads(&pods);
        let handle = controller.handle();
        handle.pause();
        let mut running = Box::pin(controller.run_async(async |_, _| Ok(Action::Done)));
        assert_eq!(running.as_mut().now_or_never(), None);
        handle.resume();
        // This asks for the list, which the next step receives.
        informer.step();
        let rival = handle.clone();
        let rival = start(move || {
            rival.pause();
            rival.resume();
        });
        informer.step();
        rival.join().unwrap();
        assert!(handle.explain(&1).waiting.is_some());
    });
}

#[test]
fn a_refusal_that_ends_while_its_writer_begins_to_wait_runs_the_writer() {
    model(|| {
        let check = |object: &mut Obj| if object.2 == 5 { Err("no") } else { Ok(()) };
        let pods = Store::keyed_by(|o: &Obj| o.0).version(|o| o.2).try_transform(check).build();
        assert!(pods.replace([(7, 1, 5)]).is_ok());
        let (apps, source) = (listed(&[(1, 1, 1)]), pods.clone());
        let rival = Mutex::new(None);
        let controller = Controller::new(&apps);
        let handle = controller.handle();
        let result = controller.run(|_, cx| {
            if rival.lock()?.is_none() {
                cx.begin_write(&pods).committed(&7, "5");
                let source = source.clone();
                let thread = start(move || assert!(source.replace([]).is_ok()));
                *rival.lock()? = Some(thread);
            } else {
                handle.stop(Duration::ZERO);
            }
            Ok(Action::Done)
        });
        assert_eq!(result, Ok(()));
        rival.into_inner().unwrap().unwrap().join().unwrap();
    });
}
