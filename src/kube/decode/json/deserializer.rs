//! A serde deserializer that spends almost no time on the fields that a type does not read.
//!
//! It only walks objects, arrays and plain strings, and hands every other value to serde_json. It
//! does not try to fail as serde_json would. Instead the cursor counts each read that has begun and
//! not succeeded, so the caller knows of a failure even if the type swallowed it, and decodes the
//! whole object again with serde_json. That also covers the rare types that it cannot read, such as
//! maps with numbers for keys.

use std::borrow::Cow;

use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde_json::de::StrRead;
use serde_json::{Error, Result};

use super::with_text::{WITH_TEXT, WithText};
use super::{Cursor, Malformed, utf8};

/// Deeper nesting could overflow the stack. serde_json has the same limit.
const MAX_DEPTH: u32 = 127;

/// Reads the value at a cursor.
pub(super) struct Deserializer<'c, 'de> {
    pub(super) cursor: &'c mut Cursor<'de>,
}

impl<'de> Deserializer<'_, 'de> {
    /// Reads an object or an array, which `visit` must read to its end.
    #[inline]
    fn container<R>(
        self,
        [open, close]: [&str; 2],
        visit: impl FnOnce(&mut Contents<'_, 'de>) -> Result<R>,
    ) -> Result<R> {
        self.cursor.counted(|cursor| {
            let depth = cursor.unfinished;
            if depth > MAX_DEPTH {
                return Err(Malformed.into());
            }
            cursor.enter(open)?;
            let mut contents = Contents { cursor, depth, has_ended: false };
            let value = visit(&mut contents);
            if value.is_ok() && contents.has_next(close)? { Err(Malformed.into()) } else { value }
        })
    }

    #[inline]
    fn with_serde_json<R>(
        self,
        read: impl FnOnce(&mut serde_json::Deserializer<StrRead<'de>>) -> Result<R>,
    ) -> Result<R> {
        self.cursor.counted(|cursor| {
            let mut json = serde_json::Deserializer::from_str(utf8::intact(cursor.skip_value()?)?);
            read(&mut json).and_then(|value| json.end().map(|()| value))
        })
    }
}

impl Cursor<'_> {
    /// Returns `true` if a type has begun to read at `start`, and each read has gone to the end of its value.
    #[inline]
    pub(super) fn has_read_whole(&self, start: &Self) -> bool {
        self.unfinished == start.unfinished && self.rest.len() < start.rest.len()
    }

    /// Runs a read, which counts as unfinished for ever if it fails or panics.
    #[inline]
    fn counted<R>(&mut self, read: impl FnOnce(&mut Self) -> Result<R>) -> Result<R> {
        self.unfinished += 1;
        let result = read(self);
        self.unfinished -= u32::from(result.is_ok());
        result
    }
}

impl From<Malformed> for Error {
    #[cold]
    fn from(malformed: Malformed) -> Self {
        de::Error::custom(malformed)
    }
}

macro_rules! hand_to_serde_json {
    ($($method:ident($($argument:ident: $type:ty),*))*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, $($argument: $type,)* visitor: V) -> Result<V::Value> {
            self.with_serde_json(|json| json.$method($($argument,)* visitor))
        }
    )*};
}

impl<'de> de::Deserializer<'de> for Deserializer<'_, 'de> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.cursor.peek() {
            Some(b'{') => self.deserialize_map(visitor),
            Some(b'[') => self.deserialize_seq(visitor),
            Some(b'"') => self.deserialize_str(visitor),
            _ => self.with_serde_json(|json| json.deserialize_any(visitor)),
        }
    }

    #[inline]
    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.cursor.counted(|cursor| Ok(cursor.skip_value()?))?;
        visitor.visit_unit()
    }

    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        if self.cursor.skip("null") { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    #[inline]
    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.cursor.counted(|cursor| match cursor.string()? {
            Cow::Borrowed(string) => visitor.visit_borrowed_str(string),
            Cow::Owned(string) => visitor.visit_str(&string),
        })
    }

    #[inline]
    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.deserialize_str(visitor)
    }

    #[inline]
    fn deserialize_identifier<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.deserialize_str(visitor)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.container(["[", "]"], |elements| visitor.visit_seq(elements))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.container(["{", "}"], |members| visitor.visit_map(members))
    }

    #[inline]
    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        self.deserialize_map(visitor)
    }

    /// serde_json's `RawValue` asks for its text under a name that no type can have.
    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value> {
        if name == WITH_TEXT {
            return self.cursor.counted(|cursor| visitor.visit_seq(WithText::new(cursor)));
        } else if name.starts_with('$') {
            return self.with_serde_json(|json| json.deserialize_newtype_struct(name, visitor));
        }
        visitor.visit_newtype_struct(self)
    }

    hand_to_serde_json! {
        deserialize_bool() deserialize_char() deserialize_f32() deserialize_f64()
        deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64() deserialize_i128()
        deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64() deserialize_u128()
        deserialize_bytes() deserialize_byte_buf() deserialize_unit()
        deserialize_unit_struct(name: &'static str)
        deserialize_tuple(len: usize)
        deserialize_tuple_struct(name: &'static str, len: usize)
        deserialize_enum(name: &'static str, variants: &'static [&'static str])
    }
}

/// The members of an object, or the elements of an array.
struct Contents<'c, 'de> {
    cursor: &'c mut Cursor<'de>,
    /// The number of unfinished reads between two of the contents, as long as none has failed.
    depth: u32,
    has_ended: bool,
}

impl Contents<'_, '_> {
    /// After a failure there is nothing more, so a type that goes on after errors cannot loop.
    #[inline]
    fn has_next(&mut self, bracket: &str) -> Result<bool> {
        self.has_ended = self.has_ended
            || self.cursor.unfinished != self.depth
            || !self.cursor.counted(|cursor| Ok(cursor.has_next(bracket)?))?;
        Ok(!self.has_ended)
    }

    /// This is not generic, so that each of a type's many structs does not get a copy of it.
    fn has_next_member(&mut self) -> Result<bool> {
        self.has_next("}")
    }
}

impl<'de> MapAccess<'de> for Contents<'_, 'de> {
    type Error = Error;

    #[inline]
    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        if !self.has_next_member()? {
            return Ok(None);
        }
        seed.deserialize(Deserializer { cursor: self.cursor }).map(Some)
    }

    #[inline]
    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value> {
        self.cursor.counted(|cursor| Ok(cursor.expect(":")?))?;
        seed.deserialize(Deserializer { cursor: self.cursor })
    }
}

impl<'de> SeqAccess<'de> for Contents<'_, 'de> {
    type Error = Error;

    #[inline]
    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        if !self.has_next("]")? {
            return Ok(None);
        }
        seed.deserialize(Deserializer { cursor: self.cursor }).map(Some)
    }

    /// Counts the elements that are left. Without that, a `Vec` starts with room for four, and the
    /// spare room for containers, volumes and the like would be a large part of a Pod's memory.
    fn size_hint(&self) -> Option<usize> {
        let (mut cursor, mut count) = (self.cursor.clone(), 0);
        while !self.has_ended && cursor.has_next("]").ok()? {
            cursor.skip_value().ok()?;
            count += 1;
        }
        Some(count)
    }
}
