//! Changes to related objects are mapped into a work queue's keys.

use deltafifo::{Mode, QueueOptions, WorkQueue};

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
    work.follow(store.subscribe(Mode::Coalesce), |key, o| [format!("{key}/{}", o.version())]);
    assert_eq!(keys(&work), ["a/1"]);
    put(&store, "a2");
    assert_eq!(keys(&work), ["a/1", "a/2"]);
    list(&store, "");
    assert_eq!(keys(&work), ["a/2"]);
}

#[test]
fn a_panicking_mapper_loses_no_other_object_and_shows_in_the_queue() {
    let (store, work) = (store(), WorkQueue::new());
    let changes = store.subscribe_with(Mode::Coalesce, QueueOptions::new().max_attempts(1));
    work.follow(changes.clone(), |_, o| o.check("map").ok().map(|()| o.0.clone()));
    put(&store, "a1 a2?map b1");
    assert_eq!(keys(&work), ["a1", "b1"]);
    assert_eq!(changes.parked()[0].error, "panicked: map blew up");
    put(&store, "a3");
    assert_eq!((keys(&work), changes.parked()), (vec!["a1".into(), "a3".into()], vec![]));
}

#[test]
fn a_mapper_may_write_to_the_store_that_it_follows() {
    let (store, work) = (store(), WorkQueue::new());
    let writer = store.clone();
    work.follow(store.subscribe(Mode::History), move |key, _| {
        put(&writer, "echo1");
        [key.clone()]
    });
    put(&store, "a1");
    assert_eq!(keys(&work), ["a", "echo"]);
}

#[test]
fn the_subscription_ends_with_the_work_queue() {
    let endings: [fn(WorkQueue<u8>) -> Option<WorkQueue<u8>>; 2] = [
        |_| None,
        |work| {
            work.close();
            Some(work)
        },
    ];
    for end in endings {
        let (store, work) = (store(), WorkQueue::new());
        work.follow(store.subscribe(Mode::History), |_, _| [0]);
        let _kept = end(work);
        put(&store, "a1 b1");
        assert_eq!(store.stats().enqueued, 0);
    }
}
