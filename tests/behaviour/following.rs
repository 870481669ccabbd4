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
fn a_panicking_mapper_loses_no_other_object() {
    let (store, work) = (store(), WorkQueue::new());
    work.follow(&store, |_, o| o.check("map").ok().map(|()| o.0.clone()));
    put(&store, "a1 a2?map b1");
    assert_eq!(keys(&work), ["a1", "b1"]);
    put(&store, "a3");
    assert_eq!(keys(&work), ["a3"]);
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
fn a_change_that_another_writer_has_stored_is_mapped_before_the_queue_is_idle_or_closed() {
    for closes in [false, true] {
        let (store, work) = (store(), WorkQueue::new());
        let (release, released) = std::sync::mpsc::channel();
        // An earlier mapper holds the writer up, after the change has become visible.
        let earlier = WorkQueue::new();
        earlier.follow(&store, move |_, _| released.recv());
        work.follow(&store, |key, _| [key.clone()]);
        std::thread::scope(|scope| {
            scope.spawn(|| put(&store, "a1"));
            until("it is stored", || store.get("a").is_some());
            let ended =
                if closes { work.drain(Duration::ZERO) } else { work.wait_idle(Duration::ZERO) };
            release.send(()).unwrap();
            assert_eq!((ended, keys(&work)), (Err(TimedOut), vec!["a".into()]));
        });
    }
}
