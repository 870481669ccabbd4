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

/// Decodes with serde_json, which has the last word, and keeps track of the path meanwhile. An
/// error says where decoding fails, but not on what, since the value may be a secret.
#[cold]
fn decode_or_explain<T: DeserializeOwned>(json: &[u8]) -> Result<T, String> {
    let decode = || {
        let mut json = serde_json::Deserializer::from_slice(json);
        let object =
            serde_path_to_error::deserialize(&mut json).map_err(|error| explain(&error))?;
        json.end().map_err(|_| "its `Deserialize` did not read all of it")?;
        Ok(object)
    };
    catch(decode).unwrap_or_else(|_| Err("its `Deserialize` panicked".to_owned()))
}

fn explain(error: &serde_path_to_error::Error<serde_json::Error>) -> String {
    // serde tells which field is missing only in its message. The name comes from the type.
    let (path, message) = (error.path(), error.inner().to_string());
    match message.strip_prefix("missing field `").and_then(|rest| rest.split_once('`')) {
        Some((field, _)) if path.iter().len() == 0 => format!("`{field}` is missing"),
        Some((field, _)) => format!("`{path}.{field}` is missing"),
        None => format!("the value at `{path}` does not fit"),
    }
}
