//! Decodes one object to what serde_json would give for it alone.

use serde::de::DeserializeOwned;

use super::deserializer::Deserializer;
use super::{Cursor, Malformed, utf8};
use crate::util::unwind::{catch, discard};

/// The start of an error from one of this crate's own types, whose message holds no value.
pub(crate) const SAFE_TO_SHOW: &str = "it cannot be packed: ";

impl Cursor<'_> {
    /// Decodes the next value, or says why it does not decode. Either way the cursor ends up just
    /// after it, whatever `T` does.
    #[inline]
    pub(crate) fn object<T: DeserializeOwned>(&mut self) -> Result<Result<T, String>, Malformed> {
        self.peek();
        let mut end = self.clone();
        match catch(|| T::deserialize(Deserializer { cursor: &mut end })) {
            Ok(Ok(object)) if end.has_read_whole(self) => {
                *self = end;
                return Ok(Ok(object));
            }
            Ok(Err(error)) if error.to_string().starts_with(SAFE_TO_SHOW) => {
                return self.skip_value().map(|_| Err(error.to_string()));
            }
            doubtful => discard(doubtful),
        }
        Ok(decode_or_explain(&utf8::to_bytes(self.skip_value()?)))
    }
}

/// Decodes a whole text, or says why it does not decode.
pub(crate) fn decode<T: DeserializeOwned>(json: &str) -> Result<T, String> {
    Cursor::new(json).object().unwrap_or_else(|malformed| Err(malformed.to_string()))
}

/// Decodes with serde_json, which has the last word. An error says where decoding fails, but not on
/// what, since the value may be a secret.
#[inline(never)]
pub(crate) fn decode_or_explain<T: DeserializeOwned>(json: &[u8]) -> Result<T, String> {
    let decode = || {
        let mut reader = serde_json::Deserializer::from_slice(json);
        let object = T::deserialize(&mut reader).map_err(|error| explain(json, &error))?;
        reader.end().map_err(|_| "its `Deserialize` did not read all of it")?;
        Ok(object)
    };
    catch(decode).unwrap_or_else(|_| Err("its `Deserialize` panicked".to_owned()))
}

#[cold]
fn explain(json: &[u8], error: &serde_json::Error) -> String {
    let lines = json.split_inclusive(|&byte| byte == b'\n').take(error.line().saturating_sub(1));
    let read = json.get(..lines.map(<[u8]>::len).sum::<usize>() + error.column()).unwrap_or(json);
    let (text, read) = (String::from_utf8_lossy(json), String::from_utf8_lossy(read).len());
    let mut path = String::new();
    _ = descend(Cursor::new(&text), text.len().saturating_sub(read), &mut path);
    // serde tells which field is missing only in its message. The name comes from the type.
    let (path, message) = (path.trim_start_matches('.'), error.to_string());
    match (message.strip_prefix("missing field `").and_then(|rest| rest.split_once('`')), path) {
        (Some((field, _)), "") => format!("`{field}` is missing"),
        (Some((field, _)), _) => format!("`{path}.{field}` is missing"),
        (None, "") => "the value at `.` does not fit".to_owned(),
        (None, _) => format!("the value at `{path}` does not fit"),
    }
}

/// Writes the path of the innermost value that a reader has entered, if it has `unread` bytes left.
fn descend(mut cursor: Cursor<'_>, unread: usize, path: &mut String) -> Result<(), Malformed> {
    while cursor.peek().is_some() && cursor.rest.len() > unread {
        let is_object = cursor.enter("{").is_ok();
        if !is_object {
            cursor.enter("[")?;
        }
        for index in 0.. {
            let step = match is_object {
                true => cursor.next_member()?.map(|name| format!(".{name}")),
                false => cursor.has_next("]")?.then(|| format!("[{index}]")),
            };
            let (step, start) = (step.ok_or(Malformed)?, cursor.clone());
            if cursor.skip_value().is_err() || cursor.rest.len() <= unread {
                (cursor, *path) = (start, std::mem::take(path) + &step);
                break;
            }
        }
    }
    Ok(())
}
