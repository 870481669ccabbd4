//! Raw bytes into the `replay` example's reader, and on through the queue in every mode.
#![no_main]

#[path = "../../examples/replay/console.rs"]
mod console;
#[path = "../../examples/replay/feed.rs"]
mod feed;
#[path = "../../examples/replay/message.rs"]
mod message;
#[path = "../../examples/replay/node.rs"]
mod node;
#[path = "../../examples/replay/reader.rs"]
mod reader;
#[path = "../../examples/replay/report.rs"]
mod report;

use std::collections::BTreeMap;
use std::io::{self, Read};

use serde::de::IgnoredAny;
use serde_json::Value;

use console::Console;
use feed::{Drain, Options, QueueMode};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let timeline = Options { mode: QueueMode::History, drain: Drain::Each, json: false };
    let told = Run::of(input, timeline);
    assert_eq!(Run::of(Trickle(input), timeline), told, "the size of reads matters");

    // The UTF-16 decoder drops a second leading mark, which in UTF-8 takes up a column.
    if let Some(text) = str::from_utf8(input).ok().filter(|text| !text.starts_with('\u{feff}')) {
        let utf16: Vec<_> =
            format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(Run::of(Trickle(&utf16), timeline), told, "the encoding matters");

        let valid =
            serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>().all(|v| v.is_ok());
        assert!(valid || told.failed || text.contains('\u{feff}'), "broken JSON was accepted");
    }

    let mut expected = None;
    for mode in [QueueMode::History, QueueMode::Coalesce, QueueMode::Ordered] {
        for drain in [Drain::Each, Drain::End] {
            let run = Run::of(input, Options { mode, drain, json: true });
            assert_eq!((run.failed, &run.stderr), (told.failed, &told.stderr));
            let state = run.state();
            assert_eq!(*expected.get_or_insert_with(|| state.clone()), state, "the modes disagree");
        }
    }
});

#[derive(Debug, PartialEq)]
struct Run {
    failed: bool,
    stdout: String,
    stderr: String,
}

impl Run {
    /// Replays `input`, and checks that the output is safe for a terminal.
    fn of(input: impl Read, options: Options) -> Self {
        let (mut out, mut err) = (Vec::new(), Vec::new());
        let mut console = Console::new(&mut out, &mut err);
        let failed = feed::replay(input, options, &mut console)
            .inspect_err(|error| console.warn(error))
            .is_err();

        let [stdout, stderr] = [out, err].map(|bytes| String::from_utf8(bytes).unwrap());
        assert_eq!(stdout.chars().chain(stderr.chars()).find(|c| is_hostile(*c)), None);
        assert!(stderr.lines().all(|line| line.starts_with("replay: line ")), "{stderr}");
        Self { failed, stdout, stderr }
    }

    /// Applies the JSON lines to an empty map of versions, and fails on an impossible step.
    ///
    /// Uids are left out: a copy that only gains or loses one is stored but queues nothing.
    fn state(&self) -> BTreeMap<String, Value> {
        let mut state = BTreeMap::new();
        for line in self.stdout.lines() {
            let mut delta: Value = serde_json::from_str(line).unwrap();
            let key = delta["key"].as_str().unwrap().to_owned();
            let version = delta["resourceVersion"].take();
            let possible = match delta["delta"].as_str().unwrap() {
                "added" => state.insert(key, version).is_none(),
                "updated" => state.insert(key, version).is_some(),
                "deleted" | "tombstone" => state.remove(&key).is_some(),
                _ => false,
            };
            assert!(possible, "impossible step: {line}");
        }
        state
    }
}

/// Control codes, bidirectional controls, zero-width characters and Unicode's line breaks.
fn is_hostile(c: char) -> bool {
    (c.is_control() && c != '\n')
        || matches!(c, '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}')
        || matches!(c, '\u{2066}'..='\u{2069}' | '\u{feff}')
}

/// A pipe that delivers one to three bytes at a time.
struct Trickle<'a>(&'a [u8]);

impl Read for Trickle<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let most = self.0.first().map_or(0, |byte| u64::from(byte % 3) + 1);
        (&mut self.0).take(most).read(buffer)
    }
}
