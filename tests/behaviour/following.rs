//! Changes to related objects are mapped into a work queue's keys.

use std::time::Duration;

use deltafifo::{TimedOut, WorkQueue};

use crate::support::*;

fn keys(work: &WorkQueue<String>) -> Vec<String> {
    let leases: Vec<_> = std::iter::from_fn(|| work.try_lease().ok()).collect();
    let keys = leases.iter().map(|lease| String::clone(lease)).collect();
    leases.into_iter().for_each(deltafifo::Lease::done);
    keys
}

#[test]
fn the_old_the_new_and_the_deleted_state_are_all_mapped() {
    let (store, work) = (store(), WorkQueue::new());
    put(&store, "a1");
    work.follow(&store, |key, o| [format!("{key}/{}", o.version())]);
    assert_eq!(keys(&work), ["a/1"]);
    put(&store, "a2");
    assert_eq!(keys(&work), ["a/1", "a/2"]);
    list(&store, "");
    assert_eq!(keys(&work), ["a/2"]);
}

#[test]
fn a_panicking_mapper_loses_no_other_object_and_shows_as_parked() {
    let (store, work) = (store(), WorkQueue::new());
    let follower = work.follow(&store, |_, o| o.check("map").ok().map(|()| o.0.clone()));
    put(&store, "a1 a2?map b1");
    assert_eq!(keys(&work), ["a1", "b1"]);
    assert_eq!(follower.parked()[0].error, "panicked: map blew up");
    put(&store, "a3");
    assert_eq!((keys(&work), follower.parked()), (vec!["a1".into(), "a3".into()], vec![]));
}

#[test]
fn a_mapper_may_write_to_the_store_that_it_follows() {
    let (store, work) = (store(), WorkQueue::new());
    let writer = store.clone();
    work.follow(&store, move |key, _| {
        put(&writer, "echo1");
        [key.clone()]
    });
    put(&store, "a1");
    assert_eq!(keys(&work), ["a", "echo"]);
}

#[test]
fn a_state_that_came_and_went_while_the_mapper_was_busy_is_mapped_too() {
    let (store, work) = (store(), WorkQueue::new());
    let writer = store.clone();
    work.follow(&store, move |key, o| {
        if key == "busy" {
            put(&writer, "a1 a2 a3");
        }
        [o.0.clone()]
    });
    put(&store, "busy1");
    assert_eq!(keys(&work), ["busy1", "a1", "a2", "a3"]);
}

#[test]
fn a_follower_is_not_idle_until_another_writers_change_is_mapped() {
    let (store, work) = (store(), WorkQueue::new());
    let (release, released) = std::sync::mpsc::channel();
    let follower = work.follow(&store, move |key, _| released.recv().map(|()| key.clone()));
    std::thread::scope(|scope| {
        scope.spawn(|| put(&store, "a1"));
        until("it is stored", || store.get("a").is_some());
        let early = follower.wait_idle(Duration::ZERO);
        release.send(()).unwrap();
        assert_eq!(early, Err(TimedOut));
        futures_executor::block_on(follower.wait_idle_async(PATIENCE)).unwrap();
        assert_eq!(keys(&work), ["a"]);
    });
}

#[test]
fn the_subscription_ends_with_the_work_queue() {
    type Ending = fn(WorkQueue<u8>) -> Option<WorkQueue<u8>>;
    let endings: [Ending; 2] = [
        |_| None,
        |work| {
            work.close();
            Some(work)
        },
    ];
    for end in endings {
        let (store, work) = (store(), WorkQueue::new());
        let follower = work.follow(&store, |_, _| [0]);
        let _kept = end(work);
        put(&store, "a1 b1");
        assert_eq!((store.stats().depth, follower.wait_idle(Duration::ZERO)), (0, Ok(())));
        drop(follower);
        assert_eq!(store.stats().enqueued, 0);
    }
}
