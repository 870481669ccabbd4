//! Walks the JSON of lists and events, so that each object is decoded in place and fails no other.
//!
//! A derived `Deserialize` for the whole answer could neither go on after a bad object nor pause
//! between objects. kube's `DeserializeGuard` decodes each twice, and its errors quote values.

mod deserializer;
pub(crate) mod edit;
mod event;
mod object;
mod page;
mod skip;
#[cfg(test)]
mod tests;
mod utf8;
mod with_text;

use std::borrow::Cow;

pub(crate) use event::read_event;
pub(crate) use object::{SAFE_TO_SHOW, decode, decode_or_explain};
pub(crate) use page::PageReader;
use serde::Deserialize;
pub(crate) use with_text::WITH_TEXT;

/// The text is not JSON, or does not have the shape that is expected in its place.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("malformed JSON")]
pub(crate) struct Malformed;

/// A position in a JSON text. After an error, the position means nothing.
#[derive(Clone)]
pub(crate) struct Cursor<'a> {
    rest: &'a str,
    /// An object or array has just been entered, so no comma comes next.
    at_start: bool,
    /// How many of the deserializer's reads have begun and not succeeded.
    unfinished: u32,
}

impl<'a> Cursor<'a> {
    pub(crate) fn new(json: &'a str) -> Self {
        Self { rest: json, at_start: false, unfinished: 0 }
    }

    /// The text that has not been read.
    #[inline]
    pub(crate) fn rest(&self) -> &'a str {
        self.rest
    }

    /// Moves past `length` bytes, and returns them.
    #[inline]
    pub(crate) fn take(&mut self, length: usize) -> Result<&'a str, Malformed> {
        let (taken, rest) = self.rest.split_at_checked(length).ok_or(Malformed)?;
        self.rest = rest;
        Ok(taken)
    }

    /// Steps into an object or an array, given its opening bracket.
    #[inline]
    pub(crate) fn enter(&mut self, bracket: &str) -> Result<(), Malformed> {
        self.expect(bracket)?;
        self.at_start = true;
        Ok(())
    }

    /// Steps into an object, and moves to the value of its member `name`.
    #[inline]
    pub(crate) fn member(mut self, name: &str) -> Result<Self, Malformed> {
        self.enter("{")?;
        while self.next_member()?.ok_or(Malformed)? != name {
            self.skip_value()?;
        }
        Ok(self)
    }

    /// Moves to the value of the next member and returns its name, or moves out of the object.
    #[inline]
    pub(crate) fn next_member(&mut self) -> Result<Option<Cow<'a, str>>, Malformed> {
        if !self.has_next("}")? {
            return Ok(None);
        }
        let name = self.string()?;
        self.expect(":")?;
        Ok(Some(name))
    }

    /// Moves to the next element, or past the closing bracket.
    #[inline]
    pub(crate) fn has_next(&mut self, bracket: &str) -> Result<bool, Malformed> {
        let at_start = std::mem::take(&mut self.at_start);
        if self.skip(bracket) {
            return Ok(false);
        }
        if !at_start {
            self.expect(",")?;
        }
        Ok(true)
    }

    /// Moves past `token` if it comes next.
    #[inline]
    pub(crate) fn skip(&mut self, token: &str) -> bool {
        self.rest.trim_ascii_start().strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    /// Checks that nothing follows.
    pub(crate) fn end(mut self) -> Result<(), Malformed> {
        self.peek().is_none().then_some(()).ok_or(Malformed)
    }

    /// Reads a string. It is borrowed unless it has escapes.
    #[inline]
    pub(crate) fn string(&mut self) -> Result<Cow<'a, str>, Malformed> {
        let text = self.rest.trim_ascii_start().strip_prefix('"').ok_or(Malformed)?;
        let end = memchr::memchr3(b'"', b'\\', utf8::MARK as u8, text.as_bytes());
        let (string, rest) = text.split_at(end.ok_or(Malformed)?);
        let Some(rest) = rest.strip_prefix('"') else { return self.value().map(Cow::Owned) };
        self.rest = rest;
        Ok(Cow::Borrowed(string))
    }

    /// Decodes the next value with serde_json.
    pub(crate) fn value<V: Deserialize<'a>>(&mut self) -> Result<V, Malformed> {
        let mut values = serde_json::Deserializer::from_str(self.rest).into_iter();
        let Some(Ok(value)) = values.next() else { return Err(Malformed) };
        self.take(values.byte_offset())?;
        Ok(value)
    }

    /// Moves past the next value and returns its text. This only finds where the value ends, which
    /// is several times faster than checking it.
    #[inline]
    pub(crate) fn skip_value(&mut self) -> Result<&'a str, Malformed> {
        self.peek();
        self.take(skip::value_len(self.rest.as_bytes()).ok_or(Malformed)?)
    }

    /// Moves past white space, and returns the byte after it.
    #[inline]
    fn peek(&mut self) -> Option<u8> {
        self.rest = self.rest.trim_ascii_start();
        self.rest.bytes().next()
    }

    #[inline]
    fn expect(&mut self, token: &str) -> Result<(), Malformed> {
        self.skip(token).then_some(()).ok_or(Malformed)
    }
}
