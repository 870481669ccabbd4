//! Live input, closed output, and memory over a long stream.

use std::io::{self, BufRead, BufReader, PipeWriter, Write};
use std::process::{Child, ChildStdin};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use serde_json::json;

use crate::support::*;

/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(60);

/// The example, running, with its stdin held open.
struct Live {
    child: Child,
    stdin: ChildStdin,
    /// Stdout and stderr, as a terminal would show them.
    lines: Receiver<String>,
}

impl Live {
    fn start(args: &[&str]) -> Self {
        Self::start_with_stdout(args, None)
    }

    fn start_with_stdout(args: &[&str], stdout: Option<PipeWriter>) -> Self {
        let (reader, writer) = io::pipe().unwrap();
        let stdout = stdout.unwrap_or_else(|| writer.try_clone().unwrap());
        let mut child = command(args).stdout(stdout).stderr(writer).spawn().unwrap();
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || {
            BufReader::new(reader).lines().try_for_each(|line| sender.send(line.unwrap()))
        });
        Self { stdin: child.stdin.take().unwrap(), child, lines }
    }

    fn send(&mut self, input: impl AsRef<[u8]>) {
        self.stdin.write_all(input.as_ref()).unwrap();
    }

    #[track_caller]
    fn await_line_with(&self, text: &str) {
        while !self.lines.recv_timeout(PATIENCE).expect(text).contains(text) {}
    }

    /// The status, once it has ended by itself and with nothing more to say.
    #[track_caller]
    fn await_exit(&mut self) -> Option<i32> {
        assert_eq!(self.lines.recv_timeout(PATIENCE), Err(RecvTimeoutError::Disconnected));
        self.child.wait().unwrap().code()
    }
}

impl Drop for Live {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn closed_pipe() -> PipeWriter {
    let (reader, mut writer) = io::pipe().unwrap();
    drop(reader);
    // Another test's child can hold the reading end between its fork and its exec.
    while writer.write(&[0]).is_ok() {}
    writer
}

#[test]
fn a_value_is_handled_at_its_last_byte() {
    for args in [&["-"][..], &["-", "--json"]] {
        let mut live = Live::start(args);
        live.send(format!("{:#}", page("5", "more", &["first"])));
        live.await_line_with("first");
        live.send(format!("{}{{\"type\":", event("ADDED", object("second", 1))));
        live.await_line_with("second");
        live.send(format!("\"ADDED\",\"object\":{}}}", object("third", 1)));
        live.await_line_with("third");
    }
}

#[test]
fn utf16_is_live_too() {
    let mut live = Live::start(&["-", "--json"]);
    let text = format!("\u{feff}{}", object("first", 1));
    live.send(text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    live.await_line_with("first");
}

#[test]
fn broken_json_ends_it_without_waiting_for_more() {
    let mut live = Live::start(&["-"]);
    live.send("{\"items\": [{]");
    live.await_line_with("at line 1 column 13");
    assert_eq!(live.await_exit(), Some(1));
}

#[test]
fn a_closed_stdout_ends_it_quietly() {
    for args in [&["-"][..], &["-", "--json"]] {
        let mut live = Live::start_with_stdout(args, Some(closed_pipe()));
        live.send(stream([object("a", 1)]));
        assert_eq!(live.await_exit(), Some(0));
    }
    assert_eq!(Live::start_with_stdout(&["--help"], Some(closed_pipe())).await_exit(), Some(0));
}

#[test]
fn a_closed_stderr_changes_nothing_else() {
    let input = stream([json!({}), object("a", 1)]);
    for (input, status) in [(input.clone(), 0), (input + "{", 1)] {
        let run = Run::of(command(&["-", "--json"]).stderr(closed_pipe()), input.as_bytes());
        assert_eq!(run.status, status);
        assert_eq!(run.deltas(), ["added a"]);
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_disk_is_an_error() {
    let full = std::fs::File::options().write(true).open("/dev/full").unwrap();
    let run = Run::of(command(&[]).stdout(full), b"");
    assert_eq!(run.status, 1);
    assert!(run.stderr.starts_with("replay: cannot write to stdout: "), "{run:?}");
}

#[cfg(target_os = "linux")]
#[test]
fn memory_does_not_follow_the_length_of_the_stream() {
    fn peak_kib_after(live: &mut Live, input: String) -> u64 {
        live.send(input + &stream([event("CHECKPOINT", json!({}))]));
        live.await_line_with("CHECKPOINT");
        let status = std::fs::read_to_string(format!("/proc/{}/status", live.child.id())).unwrap();
        let (_, peak) = status.split_once("VmHWM:").unwrap();
        peak.split_whitespace().next().unwrap().parse().unwrap()
    }
    // Long names, so that keeping anything for each of them shows.
    let churn = |rounds| {
        stream((0..rounds).flat_map(|round| {
            let name = format!("{round:0>1000}");
            [page("1", "more", &[&name]), event("DELETED", object(&name, 2))]
        }))
    };
    let blank = " \n".repeat(1 << 20);

    for args in [["-", "--json", "--drain=each"], ["-", "--mode=coalesce", "--drain=end"]] {
        let mut live = Live::start(&args);
        let short = peak_kib_after(&mut live, churn(10));
        let long = peak_kib_after(&mut live, format!("{}{blank}{{}}", churn(2000)));
        assert!(long < short + 1024, "{args:?}: from {short} KiB to {long} KiB");
    }
}
