//! Gives a type both a decoded value and that value's JSON, in one pass over it.

use serde::de::value::BorrowedStrDeserializer;
use serde::de::{DeserializeSeed, SeqAccess};
use serde_json::{Error, Result};

use super::Cursor;
use super::deserializer::Deserializer;
use crate::util::unwind::{catch, discard};

/// The name of a newtype struct that asks to visit a sequence of two. The first is the value, or nothing if it
/// does not decode at once. The second is its JSON as a string, unchecked.
pub(crate) const WITH_TEXT: &str = "deltafifo::WithText";

pub(super) struct WithText<'c, 'de> {
    cursor: &'c mut Cursor<'de>,
    has_tried: bool,
    /// The length of the value, if it has decoded.
    length: Option<usize>,
}

impl<'c, 'de> WithText<'c, 'de> {
    pub(super) fn new(cursor: &'c mut Cursor<'de>) -> Self {
        cursor.peek();
        Self { cursor, has_tried: false, length: None }
    }
}

impl<'de> SeqAccess<'de> for WithText<'_, 'de> {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        if std::mem::replace(&mut self.has_tried, true) {
            let text = match self.length {
                Some(length) => self.cursor.take(length)?,
                None => self.cursor.skip_value()?,
            };
            return seed.deserialize(BorrowedStrDeserializer::new(text)).map(Some);
        }
        let mut end = self.cursor.clone();
        match catch(|| seed.deserialize(Deserializer { cursor: &mut end })) {
            Ok(Ok(value)) if end.has_read_whole(self.cursor) => {
                self.length = Some(self.cursor.rest.len() - end.rest.len());
                return Ok(Some(value));
            }
            doubtful => discard(doubtful),
        }
        Ok(None)
    }
}
