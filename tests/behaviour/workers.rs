//! The ready worker loops run N at a time, survive their handlers and shut down cleanly.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Barrier, Mutex};
use std::thread;
use std::time::Duration;

use deltafifo::{Mode, QueueOptions, WorkQueue};
use futures_executor::block_on;

use crate::support::*;

fn closed_queue(keys: std::ops::Range<u32>) -> WorkQueue<u32> {
    let work = WorkQueue::new();
    keys.for_each(|key| work.add(key).unwrap());
    work.close();
    work
}

fn errors(work: &WorkQueue<u32>) -> Vec<(u32, String)> {
    let mut parked: Vec<_> =
        work.parked().into_iter().map(|parked| (parked.work, parked.error)).collect();
    parked.sort();
    parked
}

#[test]
fn one_bad_object_is_parked_and_start_up_completes() {
    let store = store();
    let fifo = store.subscribe_with(Mode::History, QueueOptions::new().max_attempts(1));
    let handled = Mutex::new(Vec::new());
    thread::scope(|scope| {
        scope.spawn(|| {
            fifo.run(2, |changes| {
                changes.iter().try_for_each(|delta| delta.object().check("handler"))?;
                handled.lock().unwrap().extend(show(&changes));
                Ok::<(), String>(())
            });
        });
        list(&store, "a1?handler b1 c1?transform");
        fifo.wait_synced(PATIENCE).unwrap();
        assert_eq!(fifo.parked()[0].error, "panicked: handler blew up");
        put(&store, "a2");
        fifo.drain(PATIENCE).unwrap();
    });
    assert_eq!(*handled.lock().unwrap(), ["add b1", "add a2"]);
}

#[test]
fn threads_run_side_by_side_and_zero_means_one() {
    let (barrier, threads) = (Barrier::new(3), Mutex::new(std::collections::HashSet::new()));
    closed_queue(0..9).run(3, |_| {
        barrier.wait();
        threads.lock().unwrap().insert(thread::current().id());
        Ok::<(), String>(())
    });
    assert_eq!(threads.lock().unwrap().len(), 3);

    let work = closed_queue(0..1);
    work.run(0, |_| Err("no"));
    assert_eq!(errors(&work), [(0, "no".into())]);
}

#[test]
fn every_worker_retrying_under_a_full_backlog_does_not_deadlock() {
    let work = WorkQueue::with_options(QueueOptions::new().backoff(Duration::ZERO, Duration::ZERO));
    let attempts: Vec<AtomicUsize> = (0..2000).map(|_| AtomicUsize::new(0)).collect();
    (0..2000).for_each(|key| work.add(key).unwrap());
    thread::scope(|scope| {
        scope.spawn(|| {
            work.run(8, |key: usize| match attempts[key].fetch_add(1, SeqCst) {
                0 => Err("again"),
                1 => work.add(key).map_err(|_| "closed"),
                _ => Ok(()),
            });
        });
        work.wait_idle(PATIENCE).unwrap();
        work.close();
    });
    assert!(attempts.iter().all(|count| count.load(SeqCst) == 3));
}

#[test]
fn futures_survive_errors_and_panics_without_a_runtime() {
    let work = closed_queue(0..4);
    block_on(work.run_async(0, |key| {
        if key == 0 {
            quiet_panic("before");
        }
        async move {
            match key {
                1 => quiet_panic("inside"),
                2 => Err(anyhow::anyhow!("cause").context("error")),
                _ => Ok(()),
            }
        }
    }));
    assert_eq!(
        errors(&work),
        [
            (0, "panicked: before".into()),
            (1, "panicked: inside".into()),
            (2, "error: cause".into())
        ]
    );
}

#[tokio::test]
async fn no_more_leases_are_taken_than_there_are_workers_and_cancelling_returns_them() {
    let work = WorkQueue::new();
    (0..10).for_each(|key| work.add(key).unwrap());
    let (started, mut starts) = tokio::sync::mpsc::unbounded_channel();
    let workers = tokio::spawn({
        let work = work.clone();
        async move {
            let handler = |key: u32| {
                started.send(key).unwrap();
                std::future::pending::<Result<(), String>>()
            };
            work.run_async(3, handler).await;
        }
    });
    for key in 0..3 {
        assert_eq!(starts.recv().await, Some(key));
    }
    tokio::task::yield_now().await;
    assert_eq!(work.stats().in_flight, 3);

    workers.abort();
    assert!(workers.await.unwrap_err().is_cancelled());
    let stats = work.stats();
    assert_eq!((stats.in_flight, stats.depth + stats.waiting), (0, 10));
}

#[tokio::test]
async fn workers_that_are_never_short_of_work_let_other_tasks_run() {
    let work = WorkQueue::new();
    work.add(0).unwrap();
    let closer = work.clone();
    tokio::spawn(async move { closer.close() });
    work.run_async(4, |key| std::future::ready(work.add(key))).await;
    assert_eq!(errors(&work), [(0, deltafifo::Closed.to_string())]);
}
