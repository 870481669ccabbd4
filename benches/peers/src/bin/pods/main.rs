//! Measures informers from the socket to the handler, on realistic Pods.

mod client;
mod measure;
mod options;
mod plan;
mod process;
mod report;
mod server;

use std::path::Path;

use anyhow::{Context, Result};

use crate::options::{Options, USAGE};
use crate::report::Results;
use crate::server::Server;

#[cfg(feature = "mimalloc")]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    if let [first, rest @ ..] = &arguments[..]
        && first == "client"
    {
        return client::run(rest);
    }
    let Some(options) = Options::parse(arguments.into_iter())? else {
        print!("{USAGE}");
        return Ok(());
    };

    let this = std::env::current_exe()?;
    let directory: &Path = this.parent().context("this program is in no directory")?;
    let go = peers::go::build("pods", directory)?;
    let mut server = if options.real_server {
        Server::real(&go, &directory.join("pods-cluster"), options.size)?
    } else {
        Server::replay(&go, options.size)?
    };

    let (mut results, mut set_ups) = (Results::default(), options.set_ups());
    for round in 1..=options.rounds {
        for &set_up in &set_ups {
            eprintln!("round {round} of {}: {set_up}", options.rounds);
            let program = if set_up.client.is_go() { &go } else { &this };
            let figures = measure::run(program, set_up, &mut server, &options);
            results.record(set_up, figures.with_context(|| format!("{set_up} failed"))?);
        }
        set_ups.reverse();
    }
    print!("{}", results.render(&options));
    Ok(())
}
