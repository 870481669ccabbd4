//! Runs correct controllers in the simulation, so any failure is one of the library's own.
#![no_main]

#[path = "../../tests/simulation/bugs.rs"]
mod bugs;
#[expect(dead_code, reason = "the faulty twin fails on purpose")]
#[path = "../../examples/simulate/replicas.rs"]
mod replicas;
#[expect(dead_code, reason = "the table is for the tests")]
#[path = "../../tests/simulation/variations.rs"]
mod variations;

use bugs::Twin::Corrected;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((controller, bytes)) = input.split_first() else { return };
    let variation = variations::ALL[usize::from(controller / 7 % 5)];
    let result = match controller % 7 {
        0 => replicas::simulation(replicas::Writes::ThroughTheContext, 2).check_bytes(bytes),
        1 => bugs::clean_up_by_name(Corrected, variation).check_bytes(bytes),
        2 => bugs::clean_up_on_an_intermediate_state(Corrected, variation).check_bytes(bytes),
        3 => bugs::leak_between_two_writes(Corrected, variation).check_bytes(bytes),
        4 => bugs::missed_dependency(Corrected, variation).check_bytes(bytes),
        5 => bugs::duplicate_child(Corrected, variation).check_bytes(bytes),
        _ => bugs::status_loop(Corrected, variation).check_bytes(bytes),
    };
    result.unwrap();
});
