//! Finds a duplicate-child bug in a small controller, prints the steps that cause it, and checks
//! the corrected controller.
//!
//! ```sh
//! cargo run --example simulate                  # find the bug, then check the corrected controller
//! cargo run --example simulate -- "w0 l1 e2 e2" # replay a line against the faulty one
//! ```

mod replicas;

use std::time::Instant;

use anyhow::Context;
use replicas::{Writes, simulation};

const SEEDS: u64 = 1000;

fn main() -> anyhow::Result<()> {
    let faulty = simulation(Writes::Unannounced, 1);
    if let Some(line) = std::env::args().nth(1) {
        match faulty.replay(&line) {
            Ok(()) => println!("This run passes."),
            Err(story) => println!("{story}"),
        }
        return Ok(());
    }

    println!("The first controller creates its pods without telling its context.\n");
    let story = faulty.check(0..SEEDS).err().context("the simulation did not find the bug")?;
    println!("Seed {} fails:\n\n{story}\n", story.seed().unwrap_or_default());

    println!("The second makes the same writes through its context.\n");
    simulation(Writes::ThroughTheContext, 1).replay(story.replay_line())?;
    println!("It passes that run.");
    let began = Instant::now();
    simulation(Writes::ThroughTheContext, 5).check(0..SEEDS)?;
    let rate = SEEDS as f64 / began.elapsed().as_secs_f64();
    println!("With five apps and their pods, it passes {SEEDS} seeds ({rate:.0} a second).");
    Ok(())
}
