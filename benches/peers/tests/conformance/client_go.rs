//! Runs scripts on the real client-go.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::thread;

use crate::rules::Pairing;
use crate::script::Script;
use crate::trace::Trace;

static REPLAY: LazyLock<Result<PathBuf, String>> = LazyLock::new(|| {
    peers::go::build("replay", Path::new(env!("CARGO_TARGET_TMPDIR")))
        .map_err(|error| format!("{error:#}"))
});

/// Returns one trace for each script.
pub fn run(pairing: Pairing, scripts: &[Script]) -> Vec<Trace> {
    let mut replay = Command::new(REPLAY.as_ref().unwrap_or_else(|error| panic!("{error}")))
        .arg(pairing.client_go())
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let input: String = scripts.iter().map(|script| format!("{script}\n")).collect();
    let mut stdin = replay.stdin.take().unwrap();
    // Both pipes are finite, so writing and reading must overlap.
    let writer = thread::spawn(move || stdin.write_all(input.as_bytes()));
    let output = replay.wait_with_output().unwrap();
    assert!(output.status.success(), "the Go program failed: {}", output.status);
    writer.join().unwrap().unwrap();

    let parse = |line| Trace::parse(line).unwrap_or_else(|| panic!("not a trace: {line}"));
    let traces: Vec<_> = str::from_utf8(&output.stdout).unwrap().lines().map(parse).collect();
    assert_eq!(traces.len(), scripts.len());
    traces
}
