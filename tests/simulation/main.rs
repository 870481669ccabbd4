//! The deterministic simulation finds realistic bugs, and passes their corrected twins.
//!
//! `SIMULATION_SEEDS=0..10000` chooses the seeds that each corrected controller must pass, and
//! `OPERATOR_SEEDS` those of each operator, whose runs take longer.

mod budget;
mod bugs;
#[cfg(feature = "kube-examples")]
mod cluster_answers;
#[cfg(feature = "kube-examples")]
mod copier;
#[cfg(feature = "kube-examples")]
mod fake_cluster;
#[cfg(feature = "kube-examples")]
mod fleet;
mod manual_informer;
mod mechanics;
#[cfg(feature = "kube-examples")]
mod operator;
#[cfg(feature = "kube-examples")]
mod programs;
mod regressions;
#[path = "../../examples/simulate/replicas.rs"]
mod replicas;
#[cfg(feature = "kube-examples")]
mod reported_bugs;
#[cfg(feature = "kube-examples")]
mod scrapes;
mod settling;
#[cfg(feature = "kube-examples")]
mod speed;
#[cfg(feature = "kube-examples")]
mod tutorial;
mod twins;
mod variations;
#[cfg(feature = "kube-examples")]
mod verdicts;

use std::ops::Range;
use std::time::Duration;

use deltafifo::testing::simulation::{Simulation, Story};

/// The requests that a correct controller may make. It leaves room for the burst with which one
/// replaces the children of a deleted owner, until the simulation ends its store's lag.
const BUDGET: (u32, Duration) = (500, Duration::from_secs(60));

fn seeds() -> Range<u64> {
    seeds_from("SIMULATION_SEEDS", "0..200")
}

fn seeds_from(variable: &str, default: &str) -> Range<u64> {
    let seeds = std::env::var(variable).unwrap_or_else(|_| default.to_owned());
    let (first, end) = seeds.split_once("..").expect("a range of seeds looks like 0..1000");
    first.parse().unwrap()..end.parse().unwrap()
}

/// Checks that default settings find the bug and shrink it, and that its line replays it.
fn find<S: Clone + Send + 'static>(simulation: &Simulation<S>) -> Story {
    let story = simulation.check(0..1000).expect_err("the bug was not found");
    println!("seed {}, {} steps\n{story}\n", story.seed().unwrap(), story.steps());
    assert!(story.steps() <= 10);
    assert_eq!(simulation.replay(story.replay_line()).unwrap_err().to_string(), story.to_string());
    story
}

/// Panics without filling the test's output.
fn quiet_panic() -> ! {
    std::panic::resume_unwind(Box::new("boom"))
}
