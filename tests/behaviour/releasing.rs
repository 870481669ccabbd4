//! A store keeps nothing for an index or a wait that is gone.

use std::sync::Arc;
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use crate::support::*;

#[test]
fn the_values_of_a_late_index_are_dropped_with_its_last_handle() {
    let (store, value) = (store(), Arc::new(0));
    put(&store, "a1");
    let captured = Arc::clone(&value);
    let index = store.add_index(move |_| [Arc::clone(&captured)]);
    assert_eq!(index.keys(&value), ["a"]);
    drop(index);
    assert_eq!(Arc::strong_count(&value), 1);
}

struct Task;

impl Wake for Task {
    fn wake(self: Arc<Self>) {
        panic!("nothing has happened");
    }
}

#[test]
fn a_wait_for_a_write_that_is_cancelled_lets_go_of_its_task() {
    let ((store, _), key, task) = (timed_store(), "a".to_owned(), Arc::new(Task));
    let mut wait = Box::pin(store.wait_for_version_async(&key, "1", Duration::MAX));
    let waker = Waker::from(Arc::clone(&task));
    assert!(wait.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
    drop((wait, waker));
    assert_eq!(Arc::strong_count(&task), 1);
}
