//! Finds the type and the object in one line of a watch.

use super::{Cursor, Malformed, utf8};

/// Calls `read` with the event's type and a cursor at its object, which `read` must move past. The
/// members may come in any order.
#[inline]
pub(crate) fn read_event<R>(
    line: &[u8],
    read: impl FnOnce(&str, &mut Cursor<'_>) -> Result<R, Malformed>,
) -> Result<R, Malformed> {
    let line = utf8::to_text(line);
    let event_type = Cursor::new(&line).member("type")?.string()?;
    let mut cursor = Cursor::new(&line).member("object")?;
    let event = read(&event_type, &mut cursor)?;
    while cursor.next_member()?.is_some() {
        cursor.skip_value()?;
    }
    cursor.end().map(|()| event)
}
