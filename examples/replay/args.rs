//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};

use crate::feed::{Drain, Options, QueueMode};

pub const HELP: &str = "\
Feeds a recorded Kubernetes list/watch stream through a delta queue, and shows
what a controller would be handed.

Usage: replay [FILE|-] [--mode history|coalesce|ordered] [--drain each|end] [--json]

  FILE             JSON from the API server or `kubectl get -o json`; `-` is stdin
                   [default: a built-in recording of an API server outage]
  --mode history   a pop is one key with all its pending deltas [default]
  --mode coalesce  a pop is one key with its net change
  --mode ordered   a pop is one delta, in the order of writes
  --drain each     pop after every JSON value, as it arrives [default]
  --drain end      pop only at the end of the input
  --json           print one JSON line for each delta, and no timeline
  -h, --help       print this text

Example: kubectl get pods -A -w --output-watch-events -o json | replay -";

const MODES: &[(&str, QueueMode)] = &[
    ("history", QueueMode::History),
    ("coalesce", QueueMode::Coalesce),
    ("ordered", QueueMode::Ordered),
];
const DRAINS: &[(&str, Drain)] = &[("each", Drain::Each), ("end", Drain::End)];

pub enum Command {
    Help,
    Replay(Input, Options),
}

pub enum Input {
    BuiltIn,
    Stdin,
    File(PathBuf),
}

pub fn parse(mut args: impl Iterator<Item = OsString>) -> Result<Command> {
    let mut options = Options { mode: QueueMode::History, drain: Drain::Each, json: false };
    let mut files = Vec::new();

    while let Some(arg) = args.next() {
        let text = arg.to_string_lossy();
        let (flag, attached) = match text.split_once('=') {
            Some((flag, value)) => (flag, Some(OsString::from(value))),
            None => (&*text, None),
        };
        match (flag, attached) {
            ("-h" | "--help", None) => return Ok(Command::Help),
            ("--json", None) => options.json = true,
            ("--mode", value) => options.mode = choose(flag, value.or_else(|| args.next()), MODES)?,
            ("--drain", value) => {
                options.drain = choose(flag, value.or_else(|| args.next()), DRAINS)?;
            }
            ("--", None) => files.extend(&mut args),
            _ if text.starts_with('-') && text != "-" => bail!("unknown option `{text}`"),
            _ => files.push(arg),
        }
    }

    ensure!(files.len() <= 1, "expected one FILE, but got {}", files.len());
    let input = match files.pop() {
        None => Input::BuiltIn,
        Some(file) if file == "-" => Input::Stdin,
        Some(file) => Input::File(file.into()),
    };
    Ok(Command::Replay(input, options))
}

fn choose<T: Copy>(flag: &str, value: Option<OsString>, choices: &[(&str, T)]) -> Result<T> {
    let names = choices.iter().map(|(name, _)| *name).collect::<Vec<_>>().join("|");
    let value = value.with_context(|| format!("{flag} needs a value: {names}"))?;
    let chosen = choices.iter().find(|(name, _)| value == *name).map(|(_, choice)| *choice);
    chosen.with_context(|| format!("{flag} takes {names}, not `{}`", value.display()))
}
