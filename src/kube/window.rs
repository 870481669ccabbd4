//! Parses a long JSON body while it arrives, and holds only a small part of it at a time.

use bytes::Bytes;
use http_body_util::BodyExt;
use kube::client::Body;

use super::json::{Cursor, Malformed};
use crate::informer::SourceError;
use crate::wait::yield_now;

/// The least that is read ahead of a step.
const MIN_LOOKAHEAD: usize = 16 * 1024;

/// The window is filled to this many times the lookahead. Other tasks get a turn each time.
const FILL_FACTOR: usize = 4;

/// The part of a body that is being parsed.
pub(super) struct Window {
    /// `None` once all of it has been in the window.
    body: Option<Body>,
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

impl Window {
    pub(super) fn new(body: Body) -> Self {
        Self {
            body: Some(body),
            chunk: Bytes::new(),
            text: String::new(),
            parsed: 0,
            cursor: Cursor::new(""),
            lookahead: MIN_LOOKAHEAD,
        }
    }

    /// Runs one step of a parser. If that fails, it is run again with more text while there is any.
    pub(super) async fn parse<R>(
        &mut self,
        mut step: impl FnMut(&mut Cursor<'_>) -> Result<R, Malformed>,
    ) -> Result<R, SourceError> {
        let mut wanted = self.lookahead;
        loop {
            if self.unparsed().len() < wanted && self.body.is_some() {
                self.fill(wanted.saturating_mul(FILL_FACTOR)).await?;
            }
            let mut cursor = self.cursor.continued_in(self.unparsed());
            match step(&mut cursor) {
                Ok(value) => {
                    let length = self.unparsed().len() - cursor.rest().len();
                    self.cursor = cursor.continued_in("");
                    self.parsed += length;
                    self.lookahead = self.lookahead.max(2 * length);
                    return Ok(value);
                }
                Err(Malformed) if self.body.is_none() => return Err(not_a_list()),
                Err(Malformed) => wanted = self.unparsed().len() + 1,
            }
        }
    }

    /// Checks that nothing but white space follows.
    pub(super) async fn end(mut self) -> Result<(), SourceError> {
        while self.unparsed().trim_ascii().is_empty() {
            if self.body.is_none() {
                return Ok(());
            }
            self.parsed = self.text.len();
            self.fill(MIN_LOOKAHEAD).await?;
        }
        Err(not_a_list())
    }

    fn unparsed(&self) -> &str {
        self.text.get(self.parsed..).unwrap_or_default()
    }

    /// Drops what has been parsed, and reads until the window holds `length` bytes. It stops only
    /// after an ASCII character, so as not to cut another in two.
    async fn fill(&mut self, length: usize) -> Result<(), SourceError> {
        yield_now().await;
        let mut bytes = std::mem::take(&mut self.text).into_bytes();
        bytes.drain(..std::mem::take(&mut self.parsed));
        while let Some(body) = &mut self.body
            && (bytes.len() < length || !bytes.last().is_some_and(u8::is_ascii))
        {
            if self.chunk.is_empty() {
                match body.frame().await {
                    Some(frame) => self.chunk = frame?.into_data().unwrap_or_default(),
                    None => self.body = None,
                }
            }
            let room = length.saturating_sub(bytes.len()).max(1);
            bytes.extend_from_slice(&self.chunk.split_to(room.min(self.chunk.len())));
        }
        self.text = String::from_utf8(bytes).map_err(|_| not_a_list())?;
        Ok(())
    }
}

pub(super) fn not_a_list() -> SourceError {
    SourceError::failed("the server's answer is not a list")
}
