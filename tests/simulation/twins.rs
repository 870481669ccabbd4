//! Each bug is found with default settings, and its corrected twin passes.

use deltafifo::testing::simulation::{Simulation, Violation};

use crate::bugs::*;
use crate::replicas::{self, Writes};
use crate::variations::{self, Variation, found_in_each};
use crate::{BUDGET, find, seeds};

/// Returns what the faulty twin violates.
fn compare<S: Clone + Send + 'static>(
    simulation: impl Fn(Twin, Variation) -> Simulation<S>,
) -> Violation {
    let story = find(&simulation(Twin::Faulty, Variation::Plain));
    let corrected = simulation(Twin::Corrected, Variation::Plain).max_requests(BUDGET.0, BUDGET.1);
    corrected.replay(story.replay_line()).unwrap();
    corrected.check(seeds()).unwrap();
    story.violation().clone()
}

#[test]
fn a_duplicate_child_from_a_lagging_store() {
    let violation = compare(|twin, _| match twin {
        Twin::Faulty => replicas::simulation(Writes::Unannounced, 2),
        Twin::Corrected => replicas::simulation(Writes::ThroughTheContext, 2),
    });
    assert_eq!(violation, Violation::Invariant("no app has too many pods".into()));
}

#[test]
fn a_clean_up_by_name_that_hits_the_successor() {
    assert_eq!(
        compare(clean_up_by_name),
        Violation::Invariant("each parent has its volume".into())
    );
}

#[test]
fn a_clean_up_that_relies_on_seeing_an_intermediate_state() {
    assert!(matches!(compare(clean_up_on_an_intermediate_state), Violation::Settled(_)));
}

#[test]
fn a_leak_between_two_writes() {
    assert!(matches!(compare(leak_between_two_writes), Violation::Settled(_)));
}

#[test]
fn a_missed_dependency() {
    assert!(matches!(compare(missed_dependency), Violation::Settled(_)));
}

#[test]
fn a_status_loop() {
    assert!(
        matches!(compare(status_loop), Violation::NeverSettles(why) if why.contains("again and again"))
    );
}

#[test]
fn each_is_found_and_each_twin_passes_however_the_controller_is_written() {
    fn vary<S: Clone + Send + 'static>(
        name: &str,
        simulation: fn(Twin, Variation) -> Simulation<S>,
    ) {
        found_in_each(name, &variations::ALL[..5], |has_bug, variation| {
            simulation(if has_bug { Twin::Faulty } else { Twin::Corrected }, variation)
        });
    }
    vary("a duplicate child from a lagging store", duplicate_child);
    vary("a clean-up by name that hits the successor", clean_up_by_name);
    vary(
        "a clean-up that relies on seeing an intermediate state",
        clean_up_on_an_intermediate_state,
    );
    vary("a leak between two writes", leak_between_two_writes);
    vary("a missed dependency", missed_dependency);
    vary("a status loop", status_loop);
}
