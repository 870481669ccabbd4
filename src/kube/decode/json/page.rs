//! Reads a page of a list while it arrives, and holds only a small part of it at a time.

use std::io;

use futures_util::{AsyncBufRead, AsyncBufReadExt};
use serde::Deserialize;

use super::{Cursor, Malformed, utf8};
use crate::wait::yield_now;

/// The least that is read ahead of a step.
const MIN_LOOKAHEAD: usize = 16 * 1024;

/// The window is filled to this many times the lookahead. Other tasks get a turn each time.
const FILL_FACTOR: usize = 4;

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct PageMetadata {
    pub(crate) resource_version: Option<String>,
    #[serde(rename = "continue")]
    pub(crate) continue_token: Option<String>,
}

/// A window that moves over the body of a page.
pub(crate) struct PageReader<B> {
    body: B,
    /// Whether all of the body has been in the window.
    has_ended: bool,
    text: String,
    /// How much of `text` has been parsed.
    parsed: usize,
    /// The parser's state at that point.
    cursor: Cursor<'static>,
    /// Twice the longest step so far, so that few steps run out of text and have to start again.
    pub(crate) lookahead: usize,
}

impl<B: AsyncBufRead + Unpin> PageReader<B> {
    pub(crate) fn new(body: B) -> Self {
        let (text, cursor) = (String::new(), Cursor::new(""));
        Self { body, has_ended: false, text, parsed: 0, cursor, lookahead: MIN_LOOKAHEAD }
    }

    /// Calls `read_item` with a cursor at each item, which it must move past. If it fails, it is
    /// called for that item again with more text.
    ///
    /// The members may come in any order: for a custom resource, `metadata` follows `items`.
    pub(crate) async fn read(
        mut self,
        mut read_item: impl FnMut(&mut Cursor<'_>) -> Result<(), Malformed>,
    ) -> io::Result<PageMetadata> {
        let (mut metadata, mut has_items, mut is_in_items) = (None, false, false);
        let mut step = |cursor: &mut Cursor<'_>| {
            if is_in_items {
                is_in_items = cursor.has_next("]")?;
                return if is_in_items { read_item(cursor).map(|()| true) } else { Ok(true) };
            }
            match cursor.next_member()?.as_deref() {
                Some("items") if cursor.skip("null") => has_items = true,
                Some("items") => {
                    (has_items, is_in_items) = cursor.enter("[").map(|()| (true, true))?
                }
                Some("metadata") => metadata = Some(cursor.value()?),
                Some(_) => _ = cursor.skip_value()?,
                None => return Ok(false),
            }
            Ok(true)
        };
        self.parse(|cursor| cursor.enter("{")).await?;
        while self.parse(&mut step).await? {}
        while self.unparsed().trim_ascii().is_empty() && !self.has_ended {
            self.parsed = self.text.len();
            self.fill(self.lookahead).await?;
        }
        // Taking an answer without `items` for an empty list would delete everything.
        let is_list = has_items && self.unparsed().trim_ascii().is_empty();
        if is_list { Ok(metadata.unwrap_or_default()) } else { Err(not_a_list()) }
    }

    /// Returns a member of the page that is a string, before the page is read. All that comes before
    /// that member has to be held meanwhile.
    pub(crate) async fn peek(&mut self, name: &str) -> io::Result<Option<String>> {
        self.parse(|cursor| match cursor.clone().member(name) {
            Ok(mut value) => value.value(),
            Err(Malformed) => cursor.clone().skip_value().map(|_| None),
        })
        .await
    }

    /// Runs one step of a parser. If that fails, it is run again with more text while there is any.
    async fn parse<R>(
        &mut self,
        mut step: impl FnMut(&mut Cursor<'_>) -> Result<R, Malformed>,
    ) -> io::Result<R> {
        let mut wanted = self.lookahead;
        loop {
            if self.unparsed().len() < wanted && !self.has_ended {
                self.fill(wanted.saturating_mul(FILL_FACTOR)).await?;
            }
            let mut cursor = Cursor { rest: self.unparsed(), ..self.cursor };
            match step(&mut cursor) {
                Ok(value) => {
                    let length = self.unparsed().len() - cursor.rest.len();
                    self.cursor = Cursor { rest: "", ..cursor };
                    self.parsed += length;
                    self.lookahead = self.lookahead.max(2 * length);
                    return Ok(value);
                }
                Err(Malformed) if self.has_ended => return Err(not_a_list()),
                Err(Malformed) => wanted = self.unparsed().len() + 1,
            }
        }
    }

    fn unparsed(&self) -> &str {
        self.text.get(self.parsed..).unwrap_or_default()
    }

    /// Drops what has been parsed, and reads until the window holds `length` bytes. It stops only
    /// after an ASCII character, so as not to cut another in two.
    async fn fill(&mut self, length: usize) -> io::Result<()> {
        yield_now().await;
        let mut bytes = std::mem::take(&mut self.text).into_bytes();
        bytes.drain(..std::mem::take(&mut self.parsed));
        while !self.has_ended && (bytes.len() < length || !bytes.last().is_some_and(u8::is_ascii)) {
            let (chunk, room) = (self.body.fill_buf().await?, length.saturating_sub(bytes.len()));
            let (taken, _) = chunk.split_at(room.max(1).min(chunk.len()));
            bytes.extend_from_slice(taken);
            self.has_ended = taken.is_empty();
            let count = taken.len();
            self.body.consume_unpin(count);
        }
        self.text = String::from_utf8(bytes)
            .unwrap_or_else(|error| utf8::to_text(error.as_bytes()).into_owned());
        Ok(())
    }
}

fn not_a_list() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "the server's answer is not a list")
}
