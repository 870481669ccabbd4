//! A serde deserializer that spends almost no time on the fields that a type does not read.
//!
//! It only walks objects, arrays and plain strings, and hands every other value to serde_json. Its
//! errors say nothing, because the caller then decodes the whole object again with serde_json. That
//! also covers the rare types that it cannot read, such as maps with numbers for keys.

use std::borrow::Cow;
use std::fmt::Display;

use serde::de::{self, DeserializeSeed, IntoDeserializer, MapAccess, SeqAccess, Visitor};

use super::{Cursor, Malformed};

/// Deeper nesting could overflow the stack. serde_json has the same limit.
const MAX_DEPTH: u8 = 127;

/// What becomes of an object's `metadata.managedFields`.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::kube) enum ManagedFields {
    Keep,
    Skip,
}

/// Where a value lies on the path to the `managedFields` that are to be skipped.
#[derive(Clone, Copy)]
enum Place {
    Object,
    Metadata,
    Elsewhere,
}

/// Reads the value at a cursor.
pub(in crate::kube) struct Deserializer<'c, 'de> {
    cursor: &'c mut Cursor<'de>,
    depth: u8,
    place: Place,
}

impl<'c, 'de> Deserializer<'c, 'de> {
    pub(in crate::kube) fn new(cursor: &'c mut Cursor<'de>, managed_fields: ManagedFields) -> Self {
        let place = match managed_fields {
            ManagedFields::Keep => Place::Elsewhere,
            ManagedFields::Skip => Place::Object,
        };
        Self { cursor, depth: 0, place }
    }

    #[inline]
    fn enter(self, bracket: &str) -> Result<Contents<'c, 'de>, Malformed> {
        if self.depth == MAX_DEPTH {
            return Err(Malformed);
        }
        self.cursor.enter(bracket)?;
        Ok(Contents { container: self, next: Place::Elsewhere, has_ended: false })
    }

    #[inline]
    fn with_serde_json<R>(
        self,
        read: impl FnOnce(
            &mut serde_json::Deserializer<serde_json::de::StrRead<'de>>,
        ) -> serde_json::Result<R>,
    ) -> Result<R, Malformed> {
        let mut json = serde_json::Deserializer::from_str(self.cursor.skip_value()?);
        read(&mut json).and_then(|value| json.end().map(|()| value)).map_err(|_| Malformed)
    }
}

impl de::Error for Malformed {
    fn custom<T: Display>(_: T) -> Self {
        Self
    }
}

macro_rules! hand_to_serde_json {
    ($($method:ident($($argument:ident: $type:ty),*))*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(
            self,
            $($argument: $type,)*
            visitor: V,
        ) -> Result<V::Value, Malformed> {
            self.with_serde_json(|json| json.$method($($argument,)* visitor))
        }
    )*};
}

impl<'de> de::Deserializer<'de> for Deserializer<'_, 'de> {
    type Error = Malformed;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Malformed> {
        match self.cursor.peek() {
            Some(b'{') => self.deserialize_map(visitor),
            Some(b'[') => self.deserialize_seq(visitor),
            Some(b'"') => self.deserialize_str(visitor),
            _ => self.with_serde_json(|json| json.deserialize_any(visitor)),
        }
    }

    #[inline]
    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Malformed> {
        self.cursor.skip_value()?;
        visitor.visit_unit()
    }

    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Malformed> {
        if self.cursor.skip("null") { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    #[inline]
    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Malformed> {
        match self.cursor.string()? {
            Cow::Borrowed(string) => visitor.visit_borrowed_str(string),
            Cow::Owned(string) => visitor.visit_str(&string),
        }
    }

    #[inline]
    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Malformed> {
        self.deserialize_str(visitor)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Malformed> {
        let mut elements = self.enter("[")?;
        let value = visitor.visit_seq(&mut elements);
        if value.is_ok() && elements.has_next("]")? { Err(Malformed) } else { value }
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Malformed> {
        let mut members = self.enter("{")?;
        let value = visitor.visit_map(&mut members);
        if value.is_ok() && members.has_next("}")? { Err(Malformed) } else { value }
    }

    #[inline]
    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Malformed> {
        self.deserialize_map(visitor)
    }

    hand_to_serde_json! {
        deserialize_bool() deserialize_char() deserialize_f32() deserialize_f64()
        deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64() deserialize_i128()
        deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64() deserialize_u128()
        deserialize_bytes() deserialize_byte_buf() deserialize_identifier() deserialize_unit()
        deserialize_unit_struct(name: &'static str)
        deserialize_newtype_struct(name: &'static str)
        deserialize_tuple(len: usize)
        deserialize_tuple_struct(name: &'static str, len: usize)
        deserialize_enum(name: &'static str, variants: &'static [&'static str])
    }
}

/// The members of an object, or the elements of an array.
struct Contents<'c, 'de> {
    container: Deserializer<'c, 'de>,
    /// The place of the value that comes next.
    next: Place,
    has_ended: bool,
}

impl<'de> Contents<'_, 'de> {
    #[inline]
    fn has_next(&mut self, bracket: &str) -> Result<bool, Malformed> {
        self.has_ended = self.has_ended || !self.container.cursor.has_next(bracket)?;
        Ok(!self.has_ended)
    }

    /// This is not generic, so that each of a type's many structs does not get a copy of it.
    fn next_name(&mut self) -> Result<Option<Cow<'de, str>>, Malformed> {
        while self.has_next("}")? {
            let cursor = &mut *self.container.cursor;
            let name = cursor.string()?;
            cursor.expect(":")?;
            self.next = match (self.container.place, &*name) {
                (Place::Object, "metadata") => Place::Metadata,
                (Place::Metadata, "managedFields") => {
                    cursor.skip_value()?;
                    continue;
                }
                _ => Place::Elsewhere,
            };
            return Ok(Some(name));
        }
        Ok(None)
    }

    #[inline]
    fn next_value(&mut self) -> Deserializer<'_, 'de> {
        let Deserializer { cursor, depth, .. } = &mut self.container;
        Deserializer { cursor, depth: *depth + 1, place: self.next }
    }
}

impl<'de> MapAccess<'de> for Contents<'_, 'de> {
    type Error = Malformed;

    #[inline]
    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Malformed> {
        self.next_name()?.map(|name| seed.deserialize(name.into_deserializer())).transpose()
    }

    #[inline]
    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Malformed> {
        seed.deserialize(Contents::next_value(self))
    }
}

impl<'de> SeqAccess<'de> for Contents<'_, 'de> {
    type Error = Malformed;

    #[inline]
    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Malformed> {
        if !self.has_next("]")? {
            return Ok(None);
        }
        seed.deserialize(Contents::next_value(self)).map(Some)
    }

    /// Counts the elements that are left. Without that, a `Vec` starts with room for four, and the
    /// spare room for containers, volumes and the like would be a large part of a Pod's memory.
    fn size_hint(&self) -> Option<usize> {
        let (mut cursor, mut count) = (self.container.cursor.clone(), 0);
        while !self.has_ended && cursor.has_next("]").ok()? {
            cursor.skip_value().ok()?;
            count += 1;
        }
        Some(count)
    }
}
