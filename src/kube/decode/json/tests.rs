//! Compares the skipping and the deserializer with serde_json, on random documents.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};

use super::deserializer::Deserializer;
use super::*;

const SEEDS: u64 = 500;

/// Its characters are those that could be mistaken for structure.
fn string(rng: &mut Rng) -> String {
    let (length, characters) =
        (rng.usize(..40), ['"', '\\', '\\', '{', '}', '[', ']', ',', 'é', '\n']);
    let plain = rng.bool();
    (0..length).map(|_| if plain { 'a' } else { rng.choice(characters).unwrap() }).collect()
}

fn value(rng: &mut Rng, depth: usize) -> Value {
    match rng.usize(..if depth == 0 { 5 } else { 11 }) {
        0 => Value::Null,
        1 => rng.bool().into(),
        2 => rng.i64(..).into(),
        3 => (f64::from(rng.i16(..)) / 4.0).into(),
        4 => string(rng).into(),
        5..8 => (0..rng.usize(..5)).map(|_| value(rng, depth - 1)).collect(),
        _ => (0..rng.usize(..5)).map(|_| (string(rng), value(rng, depth - 1))).collect(),
    }
}

fn documents() -> impl Iterator<Item = (Value, String)> {
    (0..SEEDS).map(|seed| {
        let document = json!([value(&mut Rng::with_seed(seed), 3)]);
        let text = if seed % 2 == 0 { format!("{document}") } else { format!("{document:#}") };
        (document, text)
    })
}

/// Decodes without falling back on serde_json.
fn decode<T: DeserializeOwned>(json: &str) -> Result<T, Malformed> {
    let mut cursor = Cursor::new(json);
    let value = T::deserialize(Deserializer { cursor: &mut cursor }).or(Err(Malformed))?;
    assert_eq!(cursor.unfinished, 0);
    cursor.end().map(|()| value)
}

#[test]
fn a_value_is_skipped_to_its_very_end() {
    for (document, _) in documents() {
        let text = document[0].to_string();
        assert_eq!(Cursor::new(&format!(r#" {text},"]}}\"#)).skip_value(), Ok(&*text));
    }
}

#[test]
fn an_escape_holds_across_the_edge_of_a_block() {
    for (padding, backslashes) in (55..70).flat_map(|padding| (0..5).map(move |n| (padding, n))) {
        let text = json!([" ".repeat(padding) + &"\\".repeat(backslashes), "\"]"]).to_string();
        assert_eq!(Cursor::new(&format!("{text}]")).skip_value(), Ok(&*text));
    }
}

#[test]
fn a_document_that_is_cut_short_is_neither_skipped_nor_decoded() {
    for (_, text) in documents().take(12) {
        for cut in text.char_indices().map(|(end, _)| &text[..end]) {
            assert_eq!(Cursor::new(cut).skip_value(), Err(Malformed), "{cut}");
            assert_eq!(decode::<Value>(cut), Err(Malformed), "{cut}");
        }
    }
}

#[test]
fn a_document_decodes_as_it_does_with_serde_json() {
    for (document, text) in documents() {
        assert_eq!(decode(&text), Ok(document));
        assert!(decode::<Vec<IgnoredAny>>(&text).is_ok());
    }
}

#[test]
fn a_damaged_document_decodes_only_to_what_serde_json_reads() {
    let mut rng = Rng::with_seed(0);
    for (_, text) in documents().step_by(2) {
        let mut characters: Vec<char> = text.chars().collect();
        let position = rng.usize(..characters.len());
        characters[position] = rng.choice(['"', '\\', '{', '}', '[', ']', ',', ':', '1']).unwrap();
        let text = String::from_iter(characters);
        let ours = decode::<Value>(&text).ok();
        assert_eq!(ours, serde_json::from_str(&text).ok(), "{text}");
    }
}

#[test]
fn typed_values_decode_as_they_do_with_serde_json() {
    #[derive(Debug, PartialEq, Deserialize)]
    enum Kind {
        Unit,
        Pair(u8, Option<String>),
    }
    #[derive(Debug, PartialEq, Deserialize)]
    struct Name(String);
    #[derive(Debug, PartialEq, Deserialize)]
    struct Typed {
        kinds: Vec<Kind>,
        name: Option<Name>,
        ratio: (f64, bool),
        #[serde(flatten)]
        others: BTreeMap<String, u64>,
    }

    for (text, is_valid) in [
        (r#"{"kinds": ["Unit", {"Pair": [1, null]}], "name": "\u00e9", "ratio": [1, true]}"#, true),
        (r#"{"kinds": [], "name": null, "ratio": [0.5, false], "a\tb": 7 }"#, true),
        (r#"{"kinds": [{"Pair": [256, null]}], "ratio": [1, true]}"#, false),
        (r#"{"kinds": [], "ratio": [1, true, 2]}"#, false),
        (r#"{"kinds": {}, "ratio": [1, true]}"#, false),
        (r#"{"kinds": [], "name": 7, "ratio": [1, true]}"#, false),
    ] {
        let expected = serde_json::from_str::<Typed>(text).ok();
        assert_eq!(expected.is_some(), is_valid, "{text}");
        assert_eq!(decode(text).ok(), expected, "{text}");
    }
}

#[test]
fn only_the_managed_fields_of_the_objects_own_metadata_are_skipped() {
    let inner = json!({"managedFields": 1, "metadata": {"managedFields": 2}});
    let object = json!({"managedFields": 3, "metadata": inner, "spec": inner});
    let mut skipped = object.clone();
    skipped["metadata"].as_object_mut().unwrap().remove("managedFields");
    let parse = |text: String| serde_json::from_str::<Value>(&text).unwrap();
    for text in [format!("{object}"), format!("{object:#}")] {
        assert_eq!(edit::without_managed_fields(&text).map(parse).as_ref(), Some(&skipped));
    }
    for (members, left) in [
        (r#""managedFields":[]"#, Some("")),
        (r#""a":1,"managedFields":[]"#, Some(r#""a":1"#)),
        (r#""a":1 , "managedFields":null,"b":2"#, Some(r#""a":1 ,"b":2"#)),
        (r#""a":{"managedFields":[]}"#, None),
    ] {
        let object = |members| format!(r#"{{"metadata":{{{members}}}}}"#);
        assert_eq!(edit::without_managed_fields(&object(members)), left.map(object));
    }
}

#[test]
fn a_member_is_added_only_if_it_is_missing() {
    let with_kind = |json| edit::with_member(json, "kind", "A\"");
    assert_eq!(with_kind(r#"{"a":{"kind":1}}"#).unwrap(), r#"{"kind":"A\"","a":{"kind":1}}"#);
    assert_eq!(with_kind("{ }").unwrap(), r#"{"kind":"A\"" }"#);
    assert_eq!([r#"{"a":1,"kind":"B"}"#, "7"].map(with_kind), [None, None]);
}

#[test]
fn an_array_is_decoded_with_no_spare_room() {
    let text = r#"[["a,]"], [], [ "b", "c", "d", "e", "f" ]]"#;
    let arrays: Vec<Vec<String>> = decode(text).unwrap();
    assert_eq!(arrays.capacity(), 3);
    assert_eq!(Vec::from_iter(arrays.iter().map(Vec::capacity)), [1, 0, 5]);
}

#[test]
fn deep_nesting_is_an_error_to_decode_and_no_trouble_to_skip() {
    let text = "[".repeat(100_000) + &"]".repeat(100_000);
    assert_eq!(decode::<Value>(&text), Err(Malformed));
    assert_eq!(Cursor::new(&text).skip_value(), Ok(&*text));
}

/// Decodes the first element of an array, and checks that the cursor is then at the second.
fn first_of<T: DeserializeOwned>(json: &str) -> Result<T, String> {
    let text = format!("[{json},7]");
    let mut cursor = Cursor::new(&text);
    cursor.enter("[").and_then(|()| cursor.has_next("]")).unwrap();
    let object = cursor.object().unwrap();
    assert_eq!(cursor.rest(), ",7]");
    object
}

#[test]
fn a_type_that_reads_nothing_is_refused_alone() {
    #[derive(Debug)]
    struct Unread;
    impl<'de> Deserialize<'de> for Unread {
        fn deserialize<D: serde::Deserializer<'de>>(_: D) -> Result<Self, D::Error> {
            Ok(Self)
        }
    }

    assert_eq!(first_of::<Unread>(" {}").unwrap_err(), "its `Deserialize` did not read all of it");
    assert!(first_of::<BTreeMap<String, Unread>>(r#"{"a":{"b":1}}"#).is_err());
}

#[test]
fn a_type_that_goes_on_after_errors_ends_even_where_the_text_is_cut_short() {
    #[derive(Debug, PartialEq)]
    struct Strings(Vec<String>);
    impl<'de> Deserialize<'de> for Strings {
        fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
            deserializer.deserialize_seq(Self(Vec::new()))
        }
    }
    impl<'de> serde::de::Visitor<'de> for Strings {
        type Value = Self;

        fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("an array")
        }

        fn visit_seq<A: serde::de::SeqAccess<'de>>(self, mut all: A) -> Result<Self, A::Error> {
            Ok(Self(std::iter::from_fn(|| all.next_element().transpose()).flatten().collect()))
        }
    }

    assert_eq!(first_of(r#"["a",1,"b"]"#), Ok(Strings(vec!["a".into(), "b".into()])));
    assert_eq!(Cursor::new(r#"["a",1,"b"#).object::<Strings>(), Err(Malformed));
}

#[test]
fn any_bytes_come_back_from_text_as_they_were() {
    for bytes in [&b"caf\xE9"[..], b"\xFF\xC3\xA9\xC3", b"\x1Aa\x1A", b"\x1A\xE9", b""] {
        assert_eq!(utf8::to_bytes(&utf8::to_text(bytes)), bytes);
    }
}

#[test]
fn an_error_names_the_path_of_the_value_whatever_is_around_it() {
    #[derive(Debug, Deserialize)]
    #[expect(dead_code, reason = "only its errors are looked at")]
    struct Port {
        number: u16,
    }

    for (wrong, error) in [
        (json!({"number": "é"}), "the value at `b[1].number` does not fit"),
        (json!({"number": 70_000}), "the value at `b[1].number` does not fit"),
        (json!({"number": {"a": 1}}), "the value at `b[1].number` does not fit"),
        (json!({"number": [1]}), "the value at `b[1].number` does not fit"),
        (json!({"other": {"number": 1}}), "`b[1].number` is missing"),
        (json!({}), "`b[1].number` is missing"),
        (json!(null), "the value at `b[1]` does not fit"),
    ] {
        for (noise, _) in documents().take(20) {
            let port = json!({"a": noise, "number": 1});
            let object = json!({"a": [port], "b": [port, wrong, port], "c": []});
            for text in [format!("{object}"), format!("{object:#}")] {
                assert_eq!(first_of::<BTreeMap<String, Vec<Port>>>(&text).unwrap_err(), error);
            }
        }
    }
    assert_eq!(first_of::<Port>("{}").unwrap_err(), "`number` is missing");
}
