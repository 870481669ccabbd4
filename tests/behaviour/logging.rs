//! The `tracing` feature reports refusals, lists and failures by key, and never prints an object.

use std::cell::RefCell;
use std::sync::Once;

use deltafifo::{Mode, QueueOptions};
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};

use crate::support::*;

/// Installed for the whole process, since other tests reach the same call sites. It keeps only the
/// events of threads that are inside `logged`.
struct Lines;

thread_local!(static LINES: RefCell<Option<Vec<String>>> = const { RefCell::new(None) });

/// Returns what `work` logs on this thread.
pub fn logged(work: impl FnOnce()) -> Vec<String> {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| tracing::subscriber::set_global_default(Lines).unwrap());
    LINES.set(Some(Vec::new()));
    work();
    LINES.take().unwrap()
}

impl Subscriber for Lines {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn event(&self, event: &Event<'_>) {
        let mut line = event.metadata().level().to_string();
        event.record(&mut |_: &tracing::field::Field, value: &dyn std::fmt::Debug| {
            line += &format!(" {value:?}")
        });
        let _ = LINES.try_with(|lines| lines.borrow_mut().as_mut().map(|lines| lines.push(line)));
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

#[test]
fn events_name_the_store_the_key_and_the_error() {
    let store = builder().name("pods").build();
    let fifo = store.subscribe_with(Mode::Coalesce, QueueOptions::new().max_attempts(2));
    let lines = logged(|| {
        list(&store, "a1 b1!transform");
        fifo.lease().unwrap().fail("no");
        fifo.lease().unwrap().fail("never");
    });
    assert_eq!(
        lines,
        [
            r#"WARN refused the object with key Some("b"): the transform failed: transform said no; correct or delete it at the source "pods""#,
            r#"DEBUG a list is complete: 0 missing from the list and deleted "pods""#,
            r#"WARN attempt 1 at "a" failed: no "pods""#,
            r#"ERROR parked "a" after attempt 2: never; it is not retried until it changes or is triggered "pods""#,
        ]
    );
}
