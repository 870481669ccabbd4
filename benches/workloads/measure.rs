//! Marks the code that is measured. `benches/instructions/run` finds these functions by name.

use std::time::{Duration, Instant};

/// Returns how long `work` takes. Instructions are counted only inside it.
pub fn measure(work: impl FnOnce()) -> Duration {
    let start = Instant::now();
    counted_by_callgrind(work);
    start.elapsed()
}

#[inline(never)]
fn counted_by_callgrind(work: impl FnOnce()) {
    work();
    // Without this, the call above could become a jump out of this function.
    std::hint::black_box(());
}

/// Discards the instructions that have been counted so far.
#[inline(never)]
pub fn end_set_up() {
    std::hint::black_box("end_set_up");
}
