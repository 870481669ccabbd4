//! No object, and no `Deserialize` of a user's, decides where the next object begins.

use std::fmt::Debug;

use deltafifo::Reader;
use deltafifo::kube::{Slim, SlimFields};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};

use super::*;

#[derive(Debug, Deserialize, PartialEq)]
#[serde(bound = "S: DeserializeOwned")]
struct Fields<S> {
    spec: S,
}

impl<S: DeserializeOwned> SlimFields for Fields<S> {
    type Resource = ConfigMap;
    const LABELS: bool = false;
    const ANNOTATIONS: bool = false;
}

fn with_spec(name: &str, spec: &[u8]) -> Vec<u8> {
    let metadata = &object(name, "1")["metadata"];
    [format!(r#"{{"metadata":{metadata},"spec":"#).as_bytes(), spec, b"}"].concat()
}

/// Lists the objects `odd` and `next`, and then watches `odd-event` and `next-event` arrive.
async fn list_and_watch<S>(odd: &[u8], next: &str) -> Reader<ObjectKey, Slim<Fields<S>>>
where
    S: DeserializeOwned + Send + Sync + 'static,
{
    let items = [with_spec("odd", odd), with_spec("next", next.as_bytes())].join(&b',');
    let page = [br#"{"items":["#, &*items, br#"],"metadata":{"resourceVersion":"1"}}"#].concat();
    let events = [with_spec("odd-event", odd), with_spec("next-event", next.as_bytes())]
        .map(|object| [br#"{"type":"ADDED","object":"#, &*object, b"}\n"].concat());
    let answers = std::sync::Mutex::new(vec![events.concat(), page]);
    let cache = Cache::new(client_of(move |_| answers.lock().unwrap().pop())).paged_lists();
    let store = cache.reader();
    let progress = || (store.get(&key("next-event")).is_some(), store.health().last_error);
    let (is_read, error) = until("all is read", progress, |seen| seen.0 || seen.1.is_some()).await;
    assert!(is_read && store.get(&key("next")).is_some(), "{error:?}");
    store
}

/// The odd objects get what serde_json gives them: the same value, or a refusal of their own.
/// Returns whether that is a value.
async fn agrees_with_serde_json<S>(odd: &[u8], next: &str) -> bool
where
    S: DeserializeOwned + Debug + PartialEq + Send + Sync + 'static,
{
    let store = list_and_watch::<S>(odd, next).await;
    let expected = serde_json::from_slice::<Fields<S>>(&with_spec("odd", odd)).ok();
    for name in ["odd", "odd-event"].map(key) {
        assert_eq!(store.get(&name).as_ref().map(|object| &***object), expected.as_ref());
        let is_refused = store.refusals().iter().any(|refusal| refusal.key.as_ref() == Some(&name));
        assert_eq!(is_refused, expected.is_none());
    }
    expected.is_some()
}

#[derive(Debug, Deserialize, PartialEq)]
struct Limits {
    max: u32,
}

fn or_none<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Limits>, D::Error> {
    Ok(Limits::deserialize(deserializer).ok())
}

#[derive(Debug, Deserialize, PartialEq)]
struct Lenient {
    #[serde(default, deserialize_with = "or_none")]
    limits: Option<Limits>,
    replicas: Option<u32>,
}

#[tokio::test]
async fn a_field_that_swallows_its_error_gets_what_serde_json_gives() {
    for (spec, decodes) in [
        (r#"{"limits":{"max":"many"},"replicas":3}"#, true),
        (r#"{"limits":{},"replicas":3}"#, true),
        (r#"{"limits":7,"replicas":3}"#, true),
        (r#"{"limits":{"max":{"a":1}},"replicas":3}"#, false),
    ] {
        assert_eq!(
            agrees_with_serde_json::<Lenient>(spec.as_bytes(), "{}").await,
            decodes,
            "{spec}"
        );
    }
}

#[derive(Debug, Deserialize, PartialEq)]
struct Note {
    text: Option<String>,
}

#[tokio::test]
async fn a_byte_that_is_not_utf_8_refuses_only_its_object_and_only_if_it_is_read() {
    assert!(!agrees_with_serde_json::<Note>(b"{\"text\":\"caf\xE9\"}", r#"{"text":"é"}"#).await);
    assert!(agrees_with_serde_json::<Note>(b"{\"unread\":\"caf\xE9\"}", "{}").await);
}

#[tokio::test]
async fn an_object_that_is_not_json_is_refused_alone_if_its_brackets_match() {
    for spec in [r#"{"text":NaN}"#, r#"{"text":"\x41"}"#, r#"{"text":"a",}"#] {
        assert!(!agrees_with_serde_json::<Note>(spec.as_bytes(), "{}").await, "{spec}");
    }
}
