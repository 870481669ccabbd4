//! Reads a page of a list while it arrives, and holds only a small part of it at a time.

use bytes::Bytes;
use futures_util::{TryStream, TryStreamExt};
use serde::Deserialize;

use super::{Cursor, Malformed, utf8};
use crate::wait::yield_now;

/// The window is filled to this many times the lookahead. Other tasks get a turn each time.
const FILL_FACTOR: usize = 4;

#[derive(Debug, thiserror::Error)]
#[error("the server's answer is not a list")]
pub(in crate::kube) struct NotAList;

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(in crate::kube) struct PageMetadata {
    pub(in crate::kube) resource_version: Option<String>,
    #[serde(rename = "continue")]
    pub(in crate::kube) continue_token: Option<String>,
}

/// A window that moves over the body of a page.
pub(in crate::kube) struct PageReader<S> {
    /// `None` once all of them have been in the window.
    chunks: Option<S>,
    /// What is left of the latest chunk.
    chunk: Bytes,
    text: String,
    /// How much of `text` has been parsed.
    parsed: usize,
    /// The parser's state at that point.
    cursor: Cursor<'static>,
    /// Twice the longest step so far, so that few steps run out of text and have to start again.
    lookahead: usize,
}

impl<S: TryStream<Ok = Bytes, Error: From<NotAList>> + Unpin> PageReader<S> {
    /// `lookahead` is the least that is read ahead of a step.
    pub(in crate::kube) fn new(chunks: S, lookahead: usize) -> Self {
        let (chunk, text, cursor) = (Bytes::new(), String::new(), Cursor::new(""));
        Self { chunks: Some(chunks), chunk, text, parsed: 0, cursor, lookahead }
    }

    /// Calls `read_item` with a cursor at each item, which it must move past. If it fails, it is
    /// called for that item again with more text.
    ///
    /// The members may come in any order: for a custom resource, `metadata` follows `items`.
    pub(in crate::kube) async fn read(
        mut self,
        mut read_item: impl FnMut(&mut Cursor<'_>) -> Result<(), Malformed>,
    ) -> Result<PageMetadata, S::Error> {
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
        while self.unparsed().trim_ascii().is_empty() && self.chunks.is_some() {
            self.parsed = self.text.len();
            self.fill(self.lookahead).await?;
        }
        // Taking an answer without `items` for an empty list would delete everything.
        let is_list = has_items && self.unparsed().trim_ascii().is_empty();
        if is_list { Ok(metadata.unwrap_or_default()) } else { Err(NotAList.into()) }
    }

    /// Returns a member of the page that is a string, before the page is read. All that comes before
    /// that member has to be held meanwhile.
    pub(in crate::kube) async fn peek(&mut self, name: &str) -> Result<Option<String>, S::Error> {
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
    ) -> Result<R, S::Error> {
        let mut wanted = self.lookahead;
        loop {
            if self.unparsed().len() < wanted && self.chunks.is_some() {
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
                Err(Malformed) if self.chunks.is_none() => return Err(NotAList.into()),
                Err(Malformed) => wanted = self.unparsed().len() + 1,
            }
        }
    }

    fn unparsed(&self) -> &str {
        self.text.get(self.parsed..).unwrap_or_default()
    }

    /// Drops what has been parsed, and reads until the window holds `length` bytes. It stops only
    /// after an ASCII character, so as not to cut another in two.
    async fn fill(&mut self, length: usize) -> Result<(), S::Error> {
        yield_now().await;
        let mut bytes = std::mem::take(&mut self.text).into_bytes();
        bytes.drain(..std::mem::take(&mut self.parsed));
        while let Some(chunks) = &mut self.chunks
            && (bytes.len() < length || !bytes.last().is_some_and(u8::is_ascii))
        {
            if self.chunk.is_empty() {
                match chunks.try_next().await? {
                    Some(chunk) => self.chunk = chunk,
                    None => self.chunks = None,
                }
            }
            let room = length.saturating_sub(bytes.len()).max(1);
            bytes.extend_from_slice(&self.chunk.split_to(room.min(self.chunk.len())));
        }
        self.text = String::from_utf8(bytes)
            .unwrap_or_else(|error| utf8::to_text(error.as_bytes()).into_owned());
        Ok(())
    }
}
