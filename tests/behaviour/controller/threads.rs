//! Handlers on threads, which cannot be dropped and so are told through their context.

use std::sync::Barrier;
use std::thread;

use crossbeam_channel::{Receiver, unbounded};

use super::*;

struct Running {
    handle: Handle<String>,
    runs: Receiver<String>,
    thread: thread::JoinHandle<Result<(), Error>>,
}

impl Running {
    fn new(
        controller: Controller<String, Obj>,
        handler: impl Fn(&Cx) -> Result<Action, Failure> + Send + Sync + 'static,
    ) -> Self {
        let (handle, (log, runs)) = (controller.handle(), unbounded());
        let thread = thread::spawn(move || {
            controller.run(|_, cx| {
                log.send(describe_run(&cx))?;
                handler(&cx)
            })
        });
        Self { handle, runs, thread }
    }

    fn next(&self) -> String {
        self.runs.recv_timeout(PATIENCE).expect("nothing ran")
    }

    fn reach(&self, key: &str, state: KeyState) -> KeyReport {
        until(&format!("{state:?}"), || self.handle.explain(&key.to_owned()).state == state);
        self.handle.explain(&key.to_owned())
    }

    fn finish(self) {
        self.handle.stop(Duration::ZERO);
        assert_eq!(self.thread.join().unwrap(), Ok(()));
        assert_eq!(self.runs.try_iter().collect::<Vec<_>>(), NOTHING);
    }
}

#[test]
fn workers_run_at_once_and_outlive_a_panic() {
    let ((apps, _), barrier) = (listed("a1 b1"), Barrier::new(2));
    let running = Running::new(Controller::new(&apps).workers(2), move |_| {
        barrier.wait();
        quiet_panic("no")
    });
    for key in ["a", "b"] {
        let report = running.reach(key, KeyState::BackingOff);
        assert_eq!(report.last_error.as_deref(), Some("panicked: no"));
    }
    put(&apps, "c1 d1");
    let mut runs = [(); 4].map(|()| running.next());
    runs.sort();
    assert_eq!(runs, ["a1", "b1", "c1", "d1"]);
    running.finish();
}

#[test]
fn a_thread_is_told_of_its_time_out_and_what_it_returns_then_is_ignored() {
    let (apps, clock) = listed("a1");
    let running = Running::new(Controller::new(&apps).timeout(SECOND), |cx| {
        assert!(cx.wait_cancelled(DAY) && cx.is_cancelled());
        assert_eq!(cx.time_left(), Some(Duration::ZERO));
        DONE
    });
    assert_eq!(running.next(), "a1");
    clock.advance(SECOND);
    let report = running.reach("a", KeyState::BackingOff);
    assert_eq!(report.last_error.as_deref(), Some("timed out after 1s"));
    running.finish();
}

#[test]
fn a_thread_that_is_cancelled_runs_its_key_again_after_the_resume() {
    let (apps, _) = listed("a1");
    let running = Running::new(Controller::new(&apps), |cx| {
        let _ = cx.wait_cancelled(DAY);
        Err("it was cut short".into())
    });
    assert_eq!(running.next(), "a1");
    running.handle.pause();
    running.handle.cancel_running();
    assert_eq!(running.reach("a", KeyState::Queued).attempts, 0);
    put(&apps, "a2");
    running.handle.resume();
    assert_eq!(running.next(), "a2");
    running.finish();
}

#[test]
fn a_stop_returns_at_its_deadline_though_a_thread_hangs() {
    let ((apps, clock), (thaw, frozen)) = (listed("a1 b1"), unbounded::<()>());
    let running = Running::new(Controller::new(&apps), move |_| frozen.recv().map(|()| DONE)?);
    assert_eq!(running.next(), "a1");
    let handle = running.handle.clone();
    let stopping = thread::spawn(move || handle.stop(30 * SECOND));
    until("the stop has returned", || {
        clock.advance(SECOND);
        stopping.is_finished()
    });
    let Stopped { unfinished, pending, .. } = stopping.join().unwrap();
    assert_eq!((unfinished, pending), (vec!["a".to_owned()], 1));
    assert!(clock.elapsed() >= 30 * SECOND && !running.thread.is_finished());
    drop(thaw);
    running.finish();
}
