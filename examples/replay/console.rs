//! All output goes through here and is escaped, so that no input can send a control code to the
//! terminal.

use std::fmt::Display;
use std::io::Write;

use anyhow::{Context, Result};

pub struct Console<'a> {
    out: &'a mut dyn Write,
    err: &'a mut dyn Write,
}

impl<'a> Console<'a> {
    pub fn new(out: &'a mut dyn Write, err: &'a mut dyn Write) -> Self {
        Self { out, err }
    }

    pub fn print(&mut self, line: impl Display) -> Result<()> {
        self.out.write_all(escaped(line).as_bytes()).context("cannot write to stdout")
    }

    pub fn flush(&mut self) -> Result<()> {
        self.out.flush().context("cannot write to stdout")
    }

    /// Writes a line to stderr, after all that was printed so far.
    pub fn warn(&mut self, line: impl Display) {
        // An error on stdout is reported at the next flush. An error on stderr cannot be reported.
        let _ = self.out.flush();
        let _ = self.err.write_all(escaped(format_args!("replay: {line}")).as_bytes());
    }
}

/// Returns the line with its control characters escaped. It uses JSON's escapes, so a line of JSON
/// keeps its meaning.
fn escaped(line: impl Display) -> String {
    let line = line.to_string();
    let mut safe = String::with_capacity(line.len() + 1);
    for c in line.chars() {
        if is_visible(c) {
            safe.push(c);
        } else {
            safe.extend(c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
        }
    }
    safe + "\n"
}

/// `is_control` would let bidirectional overrides and zero-width characters through.
fn is_visible(c: char) -> bool {
    c.is_ascii_graphic() || c.escape_debug().len() == 1
}
