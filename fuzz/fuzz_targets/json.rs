//! Compares the kube driver's JSON reader with serde_json, on any text.
#![no_main]

#[path = "../../src/kube"]
mod kube {
    use serde::Deserialize;
    use serde::de::IgnoredAny;
    use serde_json::Value;

    #[expect(dead_code, reason = "the driver also reads lists and events with it")]
    mod json;
    use json::{Cursor, Deserializer, ManagedFields};

    /// The reader may accept more than serde_json does, since it does not check what it skips.
    pub(crate) fn check(text: &str) {
        let skipped = Cursor::new(text).skip_value();
        let mut cursor = Cursor::new(text);
        let decoded = Value::deserialize(Deserializer::new(&mut cursor, ManagedFields::Keep));
        let is_container = text.trim_ascii_start().starts_with(['{', '[']);
        if is_container && serde_json::from_str::<IgnoredAny>(text).is_ok() {
            assert_eq!(skipped, Ok(text.trim_ascii()));
        }
        if is_container && let Ok(expected) = serde_json::from_str::<Value>(text) {
            assert_eq!((decoded, cursor.end()), (Ok(expected), Ok(())));
        }
    }
}

libfuzzer_sys::fuzz_target!(|text: &str| kube::check(text));
