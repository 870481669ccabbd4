//! Each bug is found with default settings, and its corrected twin passes.

use deltafifo::testing::simulation::{Simulation, Violation};

use crate::bugs::*;
use crate::replicas::{self, Writes};
use crate::{BUDGET, find, seeds};

/// Returns what the faulty twin violates.
fn compare<S: Clone + Send + 'static>(simulation: impl Fn(Twin) -> Simulation<S>) -> Violation {
    let story = find(&simulation(Twin::Faulty));
    let corrected = simulation(Twin::Corrected).max_requests(BUDGET.0, BUDGET.1);
    corrected.replay(story.replay_line()).unwrap();
    corrected.check(seeds()).unwrap();
    story.violation().clone()
}

#[test]
fn a_duplicate_child_from_a_lagging_store() {
    let violation = compare(|twin| match twin {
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
