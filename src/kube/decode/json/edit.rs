//! Edits an object's JSON before it is decoded, so that the edit holds for every type.

use super::Cursor;

/// Returns the object without its `metadata.managedFields`, if it has them.
pub(crate) fn without_managed_fields(json: &str) -> Option<String> {
    let mut cursor = Cursor::new(json).member("metadata").ok()?;
    cursor.enter("{").ok()?;
    loop {
        let (before, is_first) = (json.get(..json.len() - cursor.rest.len())?, cursor.at_start);
        let name = cursor.next_member().ok()??;
        cursor.skip_value().ok()?;
        if name == "managedFields" {
            // Any other member takes the comma before it along.
            _ = is_first && cursor.skip(",");
            return Some([before, cursor.rest].concat());
        }
    }
}

/// Returns the object with a further member at its front, if it has none of that name.
pub(crate) fn with_member(json: &str, name: &str, value: &str) -> Option<String> {
    let members = json.strip_prefix('{').filter(|_| Cursor::new(json).member(name).is_err())?;
    let comma = if members.trim_ascii_start().starts_with('}') { "" } else { "," };
    Some(format!(r#"{{"{name}":{}{comma}{members}"#, serde_json::json!(value)))
}
