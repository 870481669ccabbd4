//! Turns bytes into JSON values, each as soon as its last byte has arrived.

use std::cell::Cell;
use std::io::{self, BufReader, Read};
use std::rc::Rc;

use anyhow::{Result, anyhow};
use encoding_rs_io::DecodeReaderBytesBuilder;
use serde_json::Deserializer;
use serde_json::value::RawValue;

use crate::node::Document;

const MARK: &[u8] = "\u{feff}".as_bytes();

/// The line on which a value starts, and its first byte. It is `None` between two values.
type Start = Rc<Cell<Option<(u64, u8)>>>;

/// Reads UTF-8, or UTF-16 that has a byte order mark. An error is final.
pub fn documents(input: impl Read) -> impl Iterator<Item = Result<Document>> {
    let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input);
    let start = Start::default();
    let lines =
        LineCounter { text: BufReader::new(text), line: 1, mark: 0, start: Rc::clone(&start) };
    Deserializer::from_reader(lines).into_iter::<Box<RawValue>>().map(move |value| {
        let (line, first) = start.take().unwrap_or((1, b' '));
        value.map(|json| Document::new(json, line)).map_err(|error| match first {
            _ if error.is_io() => anyhow!("line {line}: cannot read on: {error}"),
            b'{' | b'[' | b'"' => {
                anyhow!("line {line}: this value is not valid JSON in UTF-8: {error}")
            }
            _ => anyhow!(
                "line {line}: this is not JSON; if it is YAML or a kubectl table, use `-o json`"
            ),
        })
    })
}

/// Notes where each value starts, which serde_json does not tell. That reads one byte at a time.
struct LineCounter<R> {
    text: R,
    line: u64,
    /// How many bytes of a byte order mark have just been read.
    mark: usize,
    start: Start,
}

impl<R: Read> Read for LineCounter<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.text.read(buffer)?;
        for byte in &mut buffer[..length] {
            match *byte {
                // `cat` leaves the byte order mark of each later file between two values.
                next if self.start.get().is_none() && next == MARK[self.mark] => {
                    (*byte, self.mark) = (b' ', (self.mark + 1) % MARK.len());
                }
                // It was another character, which no JSON value starts with.
                _ if self.mark > 0 => {
                    (*byte, self.mark) = (MARK[0], 0);
                    self.start.set(Some((self.line, *byte)));
                }
                b'\n' => self.line += 1,
                _ if self.start.get().is_some() || byte.is_ascii_whitespace() => {}
                first => self.start.set(Some((self.line, first))),
            }
        }
        Ok(length)
    }
}
