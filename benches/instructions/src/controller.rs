//! The way of an edit from the store to a controller's handler.

use std::cell::Cell;
use std::pin::pin;
use std::time::Duration;

use deltafifo::controller::{Action, Controller};

use crate::polling::settle;
use crate::workloads::{PAGE, Source, measure, store_builder};

/// Edits each key of a settled controller once, and runs the keys after each page of edits.
pub fn edits(keys: usize) -> Duration {
    let (store, mut source, runs) = (store_builder().build(), Source::new(keys), Cell::new(0));
    assert!(store.replace((0..keys).map(|index| source.write(index))).is_ok());
    let mut controller = pin!(Controller::new(&store).run_async(async |_, cx| {
        runs.set(runs.get() + usize::from(cx.object().is_some()));
        Ok(Action::Done)
    }));
    assert!(settle(controller.as_mut()).is_pending());
    let mut elapsed = Duration::ZERO;
    for first in (0..keys).step_by(PAGE) {
        let page: Vec<_> = (first..keys.min(first + PAGE)).map(|at| source.write(at)).collect();
        elapsed += measure(|| {
            page.into_iter().for_each(|object| assert!(store.update(object).is_ok()));
            assert!(settle(controller.as_mut()).is_pending());
        });
    }
    assert_eq!(runs.get(), 2 * keys);
    elapsed
}
