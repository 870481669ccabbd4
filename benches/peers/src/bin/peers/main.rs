//! Runs the criterion benches, then every peer on every row, and prints the comparison.

mod options;
mod programs;
mod report;
mod results;
mod rows;
mod targets;

use std::thread;

use anyhow::{Result, ensure};

use crate::options::{Options, USAGE};
use crate::programs::Programs;
use crate::results::Results;
use crate::rows::{Kind, ROWS, Row};

fn main() -> Result<()> {
    let Some(options) = Options::parse(std::env::args().skip(1))? else {
        print!("{USAGE}");
        return Ok(());
    };
    ensure!(!cfg!(debug_assertions), "timings need an optimised build: add --release");
    let programs = Programs::build()?;
    if options.criterion {
        programs::criterion(options.smoke)?;
    }

    let rows: Vec<_> = ROWS.iter().filter(|row| options.selects(row)).collect();
    let mut results = Results::default();
    for round in 0..options.rounds {
        // Live bytes do not depend on what else the machine is doing.
        for row in rows.iter().filter(|row| row.kind == Kind::Time || round == 0) {
            eprintln!("round {} of {}: {} {}", round + 1, options.rounds, row.id, row.title);
            measure_row(&programs, row, round, options.smoke, &mut results)?;
        }
    }
    print!("{}", report::render(&rows, &results, &options));
    Ok(())
}

/// Times the peers back to back, starting with another one in each round. Memory needs no quiet
/// machine, so there they run at once.
fn measure_row(
    programs: &Programs,
    row: &Row,
    round: usize,
    smoke: bool,
    results: &mut Results,
) -> Result<()> {
    let mut peers: Vec<_> = row.sides.iter().flat_map(|side| side.peers(row)).collect();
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
            "on row {}, {} ended with other objects than the peers before it",
            row.id,
            peer.name
        );
        results.record(row.id, peer, figure);
    }
    Ok(())
}
