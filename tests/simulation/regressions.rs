//! What the simulation has found in the library itself.

use deltafifo::controller::{Action, Controller, Failure};
use deltafifo::testing::simulation::Simulation;

use crate::bugs::{Other, Parent, Twin, item, status_loop};
use crate::mechanics::with_handler;
use crate::replicas::{Writes, simulation};
use crate::variations::Variation::Plain;

#[test]
fn a_key_runs_again_if_a_relist_hides_both_the_creation_and_the_deletion_of_its_child() {
    simulation(Writes::ThroughTheContext, 5).replay("w0 l1 e2 e3 w2").unwrap();
}

#[test]
fn a_write_that_only_the_selector_hides_brings_no_further_run() {
    let simulation = Simulation::with_outside(0, |process| {
        let (parents, client) = (process.reader::<Parent>(), process.client());
        let selected = process.select("selected", |other: &Other| other.spec == 1);
        process.run(Controller::new(&parents), async move |_, cx| {
            client.outside("count the run", |runs| *runs += 1).await?;
            client.create(item(&client.generate_name("x"), 0)).through(&cx, &selected).await?;
            Ok(Action::Done)
        });
    });
    let simulation = simulation.setup(|world| drop(world.create::<Parent>(item("a", 0))));
    simulation.settled("it ran once", |world| world.outside == 1).replay("w3").unwrap();
}

#[test]
fn a_backoff_that_faults_drove_past_the_time_for_settling_is_waited_for() {
    let line = "q0 q0 q0 q0 q0 q0 q0 q0 q0 q0 f0 f0 f0 f0 q0 q0 q0 e2 w3 w3 w3 e0";
    status_loop(Twin::Corrected, Plain).replay(line).unwrap();

    let hopeless = with_handler(async |_, _| Err(Failure::from(std::fmt::Error)));
    let story = hopeless.replay("w3 w3").unwrap_err();
    assert!(story.violation().to_string().contains("keeps failing"), "{story}");
}
