//! Feeds a recorded Kubernetes list/watch stream through a queue, and shows what a controller
//! would be handed.
//!
//! ```text
//! cargo run --example replay -- [FILE|-] [--mode history|coalesce|ordered] [--drain each|end] [--json]
//! ```
//!
//! Start with `feed.rs`, which is the part that uses the library. Bytes get there through
//! `reader.rs`, `node.rs` and `message.rs`, and deltas leave through `report.rs` and `console.rs`.

mod args;
mod console;
mod feed;
mod message;
mod node;
mod reader;
mod report;

use std::fs::File;
use std::io::{self, BufWriter, ErrorKind, Read};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result};

use args::{Command, Input};
use console::Console;

/// What a client received from kube-apiserver 1.34 across a restart of the server.
const OUTAGE: &[u8] = include_bytes!("outage.jsonl");

fn main() -> ExitCode {
    let (mut out, mut err) = (BufWriter::new(io::stdout().lock()), io::stderr().lock());
    let mut console = Console::new(&mut out, &mut err);

    let command = match args::parse(std::env::args_os().skip(1)) {
        Ok(command) => command,
        Err(error) => {
            console.warn(format_args!("{error}; see --help"));
            return ExitCode::from(2);
        }
    };
    match run(command, &mut console) {
        Ok(()) => ExitCode::SUCCESS,
        // The reader has all that it wants, as with `| head`.
        Err(error) if is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            console.warn(format_args!("{error:#}"));
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command, console: &mut Console) -> Result<()> {
    let Command::Replay(input, options) = command else {
        args::HELP.lines().try_for_each(|line| console.print(line))?;
        return console.flush();
    };
    let input: Box<dyn Read> = match input {
        Input::BuiltIn => Box::new(OUTAGE),
        Input::Stdin => Box::new(io::stdin().lock()),
        Input::File(path) => {
            Box::new(open(&path).with_context(|| format!("cannot read {}", path.display()))?)
        }
    };
    feed::replay(input, options, console)
}

fn open(path: &Path) -> io::Result<File> {
    // Unix opens a directory, and would fail only at the first read.
    if path.is_dir() { Err(ErrorKind::IsADirectory.into()) } else { File::open(path) }
}

fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
}
