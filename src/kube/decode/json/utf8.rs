//! Carries bytes that are not UTF-8 through a `str`, so that they fail only the object that reads
//! them. A server sends such bytes in a field that it stores raw, such as a ControllerRevision's.

use std::borrow::Cow;

use super::Malformed;

/// Stands before each such byte, which becomes the character with the same number. JSON allows this
/// control character nowhere, so no string that holds it can be read.
pub(super) const MARK: char = '\x1A';

pub(super) fn to_text(bytes: &[u8]) -> Cow<'_, str> {
    str::from_utf8(bytes).map(Cow::Borrowed).unwrap_or_else(|_| {
        let mut text = String::new();
        for chunk in bytes.utf8_chunks() {
            text.push_str(chunk.valid());
            text.extend(chunk.invalid().iter().flat_map(|&byte| [MARK, byte.into()]));
        }
        Cow::Owned(text)
    })
}

/// Undoes [`to_text`].
pub(super) fn to_bytes(text: &str) -> Vec<u8> {
    let mut parts = text.split(MARK);
    let mut bytes = Vec::from(parts.next().unwrap_or_default());
    for part in parts {
        let mut rest = part.chars();
        match rest.next().map(u8::try_from) {
            Some(Ok(byte @ 0x80..)) => {
                bytes.extend([byte].into_iter().chain(rest.as_str().bytes()))
            }
            _ => bytes.extend([MARK as u8].into_iter().chain(part.bytes())),
        }
    }
    bytes
}

/// Checks that `text` is as the server sent it.
#[inline]
pub(super) fn intact(text: &str) -> Result<&str, Malformed> {
    if text.bytes().any(|byte| byte == MARK as u8) { Err(Malformed) } else { Ok(text) }
}
