//! Runs the criterion benches, then every peer on every row, and prints the comparison.

mod options;
mod programs;
mod report;
mod results;
mod rows;
mod sides;
mod targets;

use std::thread;

use anyhow::{Result, ensure};

use crate::options::{Options, USAGE};
use crate::programs::Programs;
use crate::results::Results;
use crate::rows::{Kind, Row};
use crate::sides::Peer;

fn main() -> Result<()> {
    let Some(options) = Options::parse(std::env::args().skip(1))? else {
        print!("{USAGE}");
        return Ok(());
    };
    ensure!(!cfg!(debug_assertions), "timings need an optimised build: add --release");
    let plan = options.plan();
    let sides = plan.iter().flat_map(|(_, peers)| peers).map(|peer| peer.side);
    let programs = Programs::build(sides)?;
    if options.criterion {
        programs::criterion(options.smoke)?;
    }

    let mut results = Results::default();
    for round in 0..options.rounds {
        // Live bytes do not depend on what else the machine is doing.
        for (row, peers) in plan.iter().filter(|(row, _)| row.kind == Kind::Time || round == 0) {
            eprintln!("round {} of {}: {} {}", round + 1, options.rounds, row.id, row.title);
            measure_row(&programs, row, peers.clone(), round, options.smoke, &mut results)?;
        }
    }
    print!("{}", report::render(&results, &options));
    Ok(())
}

/// Times the peers back to back, starting with another one in each round. Memory needs no quiet
/// machine, so there they run at once.
fn measure_row(
    programs: &Programs,
    row: &Row,
    mut peers: Vec<Peer>,
    round: usize,
    smoke: bool,
    results: &mut Results,
) -> Result<()> {
    let first = round % peers.len();
    peers.rotate_left(first);
    let measure = |&peer| programs.measure(row, peer, row.size(smoke));
    let measured: Vec<_> = match row.kind {
        Kind::Time => peers.iter().map(measure).collect::<Result<_>>()?,
        Kind::Memory => thread::scope(|scope| {
            let runs: Vec<_> =
                peers.iter().map(|peer| scope.spawn(move || measure(peer))).collect();
            runs.into_iter().map(|run| run.join().expect("it only waits")).collect::<Result<_>>()
        })?,
    };
    for (&peer, &(figure, digest)) in peers.iter().zip(&measured) {
        ensure!(
            digest == measured[0].1,
            "on row {}, {peer} ended with other objects than the peers before it",
            row.id
        );
        results.record(row.id, peer, figure);
    }
    Ok(())
}
