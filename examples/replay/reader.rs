//! Turns bytes into JSON values, each as soon as its last byte has arrived.

use std::io::{self, BufReader, Bytes, Read};
use std::iter::Peekable;

use anyhow::{Result, anyhow};
use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};
use serde::de::DeserializeSeed;

use crate::cursor::Cursor;
use crate::node::{Node, NodeSeed};

const BOM: &[u8] = "\u{feff}".as_bytes();

/// How much of a bare word is read to tell a number or `null` from text that is not JSON.
const LONGEST_WORD: usize = 256;

type Utf8<R> = Peekable<Bytes<BufReader<DecodeReaderBytes<R, Vec<u8>>>>>;

/// Reads JSON values one at a time. It keeps no raw input beyond a fixed buffer, so whitespace uses
/// no memory, and invalid JSON fails at its first bad byte.
pub struct Reader<R: Read> {
    bytes: Utf8<R>,
    cursor: Cursor,
}

impl<R: Read> Reader<R> {
    /// Reads UTF-8, or UTF-16 that has a byte order mark.
    pub fn new(input: R) -> Self {
        let utf8 = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input);
        Self { bytes: BufReader::new(utf8).bytes().peekable(), cursor: Cursor::default() }
    }

    /// The next value, or `None` at the end of the input. An error is final.
    pub fn next_value(&mut self) -> Result<Option<Node>> {
        loop {
            while self.take_if(is_space).is_some() {}
            match self.bytes.peek() {
                None => return Ok(None),
                Some(Ok(byte)) if !opens_value(*byte) => {}
                // The parser also reports a failed read.
                Some(_) => return self.delimited().map(Some),
            }
            if let Some(node) = self.word()? {
                return Ok(Some(node));
            }
        }
    }

    /// Parses an object, an array or a string. The parser reads nothing past the closing byte.
    fn delimited(&mut self) -> Result<Node> {
        let Self { bytes, cursor } = self;
        let first_line = cursor.next_line();
        let mut parser = serde_json::Deserializer::from_reader(Tracked { bytes, cursor });
        NodeSeed::new(cursor)
            .deserialize(&mut parser)
            .map_err(|error| explain(&error, first_line, cursor))
    }

    /// Parses any other value. Returns `None` for a byte order mark, which `cat` leaves between two
    /// files.
    fn word(&mut self) -> Result<Option<Node>> {
        let in_word = |byte| !is_space(byte) && !opens_value(byte);
        let word: Vec<u8> =
            std::iter::from_fn(|| self.take_if(in_word)).take(LONGEST_WORD).collect();
        let word = word.strip_prefix(BOM).unwrap_or(&word);
        if word.is_empty() {
            return Ok(None);
        }
        let line = self.cursor.line();
        let mut parser = serde_json::Deserializer::from_slice(word);
        let node = NodeSeed::new(&self.cursor).deserialize(&mut parser);
        node.and_then(|node| parser.end().map(|()| Some(node))).map_err(|_| {
            anyhow!(
                "line {line}: this is not JSON; if it is YAML or a kubectl table, use `-o json`"
            )
        })
    }

    fn take_if(&mut self, wanted: impl Fn(u8) -> bool) -> Option<u8> {
        let byte =
            self.bytes.next_if(|byte| byte.as_ref().is_ok_and(|byte| wanted(*byte)))?.ok()?;
        self.cursor.advance(byte);
        Some(byte)
    }
}

fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\r' | b'\n')
}

fn opens_value(byte: u8) -> bool {
    matches!(byte, b'{' | b'[' | b'"')
}

/// Restates the parser's error, whose position counts from the value and not from the input.
fn explain(error: &serde_json::Error, first_line: u64, at: &Cursor) -> anyhow::Error {
    let text = error.to_string();
    let cause = text.rsplit_once(" at line ").map_or(&*text, |(cause, _)| cause);
    let problem = match cause {
        _ if error.is_io() => return anyhow!("line {}: cannot read on: {cause}", at.next_line()),
        _ if error.is_eof() => "broken JSON: the input ends too soon",
        "recursion limit exceeded" => "the JSON is nested more than 127 levels deep",
        "invalid unicode code point" => {
            "broken JSON: a string is not UTF-8; save the file as UTF-8"
        }
        _ => &format!("broken JSON: {cause}"),
    };
    let (line, column) = (at.line(), at.column());
    if line == first_line {
        anyhow!("line {line}, column {column}: {problem}")
    } else {
        anyhow!("line {line}, column {column}: {problem} (the value starts on line {first_line})")
    }
}

/// Gives the parser one byte at a time, so that the cursor always matches the parser's position.
struct Tracked<'a, R: Read> {
    bytes: &'a mut Utf8<R>,
    cursor: &'a Cursor,
}

impl<R: Read> Read for Tracked<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(slot) = buffer.first_mut().filter(|_| !self.cursor.is_halted()) else {
            return Ok(0);
        };
        let Some(byte) = self.bytes.next().transpose()? else { return Ok(0) };
        *slot = byte;
        self.cursor.advance(byte);
        Ok(1)
    }
}
