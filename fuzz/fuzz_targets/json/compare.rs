//! Gives the same text to the reader and to serde_json.

use std::fmt::Debug;

use futures_util::{FutureExt, io::BufReader};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::json::{Cursor, Malformed, PageReader, edit, read_event};

pub(crate) struct Comparison {
    /// The size of the chunks in which a page arrives.
    pub(crate) chunk: usize,
}

#[derive(Deserialize)]
struct Page<'a> {
    #[serde(borrow)]
    items: Vec<&'a RawValue>,
    #[serde(rename = "metadata", default)]
    _metadata: Metadata,
}

#[derive(Default, Deserialize)]
struct Metadata {
    #[serde(rename = "resourceVersion")]
    _version: Option<String>,
    #[serde(rename = "continue")]
    _token: Option<String>,
}

impl Comparison {
    /// Takes `text` for a whole page, then for a whole event, and then for one object on each line.
    pub(crate) fn run<T: DeserializeOwned + PartialEq + Debug>(&self, text: &[u8]) {
        // The reader may accept more than serde_json does, since it does not check what it skips.
        let items = self.page::<T>(text);
        if text.starts_with(b"{")
            && let Ok(page) = serde_json::from_slice::<Page<'_>>(text)
        {
            self.check(items, &Vec::from_iter(page.items.iter().map(|item| item.get().as_bytes())));
        }
        _ = self.event::<T>(text);

        let is_json = |line: &&[u8]| serde_json::from_slice::<IgnoredAny>(line).is_ok();
        let objects: Vec<_> = text.split(|&byte| byte == b'\n').filter(is_json).collect();
        let page = [br#"{"items":["#, &*objects.join(&b','), br#"],"metadata":{}}"#].concat();
        self.check(self.page::<T>(&page), &objects);
        for object in objects {
            check_edits(object);
            for line in [
                [br#"{"type":"ADDED","object":"#, object, b"}"].concat(),
                [br#"{"object":"#, object, br#","type":"ADDED"}"#].concat(),
            ] {
                self.check(self.event::<T>(&line).map(|object| vec![object]), &[object]);
            }
        }
    }

    fn check<T: DeserializeOwned + PartialEq + Debug>(
        &self,
        read: Option<Vec<Option<T>>>,
        objects: &[&[u8]],
    ) {
        let read = read.expect("one object has failed the others");
        assert_eq!(read.len(), objects.len());
        for (read, json) in read.into_iter().zip(objects) {
            let text = String::from_utf8_lossy(json);
            // Inside a tuple or an enum, the reader allows deeper nesting than serde_json does.
            if text.matches(['[', '{']).count() <= 127 {
                assert_eq!(read, serde_json::from_slice(json).ok(), "{text}");
            }
        }
    }

    fn page<T: DeserializeOwned>(&self, text: &[u8]) -> Option<Vec<Option<T>>> {
        let mut reader = PageReader::new(BufReader::with_capacity(self.chunk, text));
        // These pages are short, and must still outgrow the window.
        reader.lookahead = 1;
        let mut items = Vec::new();
        let read = reader.read(|cursor| self.object(cursor).map(|item| items.push(item)));
        read.now_or_never().expect("every chunk is ready").ok()?;
        Some(items)
    }

    fn event<T: DeserializeOwned>(&self, line: &[u8]) -> Option<Option<T>> {
        read_event(line, |_, cursor| self.object(cursor)).ok()
    }

    fn object<T: DeserializeOwned>(&self, cursor: &mut Cursor<'_>) -> Result<Option<T>, Malformed> {
        cursor.object().map(Result::ok)
    }
}

/// An edit of an object's text must equal the same edit of its value.
fn check_edits(json: &[u8]) {
    let Ok(mut object @ Value::Object(_)) = serde_json::from_slice(json) else { return };
    let parse = |text: Option<String>, unedited: &Value| {
        text.map_or(unedited.clone(), |text| serde_json::from_str(&text).expect("it stays JSON"))
    };
    // This has no member twice, of which the reader would see the first and serde_json the last.
    let text = format!("{object:#}");
    let trimmed = parse(edit::without_managed_fields(&text), &object);
    let typed = parse(edit::with_member(&text, "kind", "A"), &object);
    assert_eq!(typed["kind"], *object.get("kind").unwrap_or(&"A".into()));
    if let Some(Value::Object(metadata)) = object.get_mut("metadata") {
        metadata.remove("managedFields");
    }
    assert_eq!(trimmed, object);
}
