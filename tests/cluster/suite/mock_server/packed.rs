//! Objects that are kept compressed.

use deltafifo::Reader;
use deltafifo::kube::{Packed, SlimFields};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::{ApiResource, DynamicObject};
use kube::discovery::Scope;
use serde::Deserialize;

use super::*;

fn cache(items: &[Value]) -> Cache {
    let list =
        r#"{"kind":"ConfigMapList","apiVersion":"v1","metadata":{"resourceVersion":"1"},"items":"#;
    cache_of(format!("{list}{}}}", json!(items)))
}

fn map(name: &str, data: Value) -> Value {
    let mut map = object(name, "1");
    map["metadata"]["labels"] = json!({"app": "web"});
    map["metadata"]["annotations"] = json!({"note": "\"}é"});
    map["metadata"]["managedFields"] = json!([{"manager": "m"}]);
    map["data"] = data;
    map
}

async fn synced<T: Send + Sync>(store: Reader<ObjectKey, T>) -> Reader<ObjectKey, T> {
    store.wait_synced_async(PATIENCE).await.unwrap();
    store
}

#[tokio::test]
async fn none_one_large_and_random_objects_unpack_to_what_decoding_gives() {
    let noise = |length: u64| -> String {
        let mix = |n: u64| (n.wrapping_mul(0x9e37_79b9_7f4a_7c15).wrapping_pow(3) >> 57) as u8;
        (0..length).map(|n| char::from(mix(n))).collect()
    };
    let several = [0, 10, 5000, 1_500_000]
        .map(|length| map(&format!("m{length}"), json!({"text": noise(length)})));
    for items in [&several[..0], &several[..1], &several] {
        for cache in [cache(items), cache(items).skip_managed_fields()] {
            let (packed, whole) = (
                synced(cache.reader::<Packed<ConfigMap>>()).await,
                synced(cache.reader::<ConfigMap>()).await,
            );
            assert_eq!((packed.len(), whole.len()), (items.len(), items.len()));
            for key in whole.keys() {
                let (packed, whole) = (packed.get(&key).unwrap(), whole.get(&key).unwrap());
                assert!(packed.unpack().unwrap() == *whole, "{key}");
                assert_eq!(packed.labels(), whole.labels());
            }
        }
    }
}

#[tokio::test]
async fn a_dynamic_object_gets_the_type_of_its_page() {
    let (cache, resource) = (cache(&[map("a", json!({}))]), ApiResource::erase::<ConfigMap>(&()));
    let packed = cache.select_dynamic::<Packed<DynamicObject>>(&resource, &Scope::Namespaced);
    let whole = cache.select_dynamic::<DynamicObject>(&resource, &Scope::Namespaced);
    let unpacked = synced(packed.reader()).await.list()[0].unpack().unwrap();
    assert_eq!(unpacked, *synced(whole.reader()).await.list()[0]);
    assert_eq!(unpacked.types.unwrap().kind, "ConfigMap");
}

#[derive(Debug, Deserialize)]
struct Colour {
    data: Data,
}

#[derive(Debug, Deserialize)]
struct Data {
    colour: String,
}

impl SlimFields for Colour {
    type Resource = ConfigMap;
    const LABELS: bool = false;
    const ANNOTATIONS: bool = true;
}

#[tokio::test]
async fn a_bad_field_fails_whoever_needs_it_and_is_named_without_its_value() {
    let cache = cache(&[
        map("good", json!({"colour": "green"})),
        map("bad-inside", json!({"colour": "green", "size": ["secret"]})),
        map("bad-at-hand", json!({"colour": ["secret"]})),
        map("too-large", json!({"colour": "green", "text": "x".repeat(16 << 20)})),
    ]);
    let maps = synced(cache.reader::<Packed<ConfigMap, Colour>>()).await;
    let get = |name| maps.get(&key(name)).unwrap();
    assert_eq!(
        (maps.len(), &*get("good").data.colour, get("good").annotations().len()),
        (2, "green", 1)
    );
    let error = get("bad-inside").unpack().unwrap_err().to_string();
    assert_eq!(
        error,
        "cannot unpack \"default/bad-inside\": the value at `data.size` does not fit"
    );
    let refusals = format!("{:?}", maps.refusals());
    assert!(
        refusals.contains("`data.colour`") && refusals.contains("the limit is 16777216"),
        "{refusals}"
    );
    assert!(!refusals.contains("secret"), "{refusals}");
}

#[tokio::test]
async fn each_form_of_a_type_has_its_own_name() {
    let cache = cache(&[]);
    let _ = (cache.reader::<Pod>(), cache.reader::<Packed<Pod>>());
    let _ = cache.clone().skip_managed_fields().reader::<Pod>();
    let _ = cache.reader::<deltafifo::kube::Slim<Colour>>();
    let names = Vec::from_iter(cache.health().sources.into_iter().map(|source| source.store));
    assert_eq!(
        names,
        ["Pod", "Pod [as Packed<Pod>]", "Pod [no managed fields]", "ConfigMap [as Slim<Colour>]"]
    );
}

#[test]
fn one_can_be_made_from_a_value_and_its_debug_form_shows_no_data() {
    let json = map("a", json!({"password": "secret"}));
    let packed: Packed<ConfigMap> = serde_json::from_value(json.clone()).unwrap();
    assert_eq!(packed.unpack().unwrap(), serde_json::from_value(json).unwrap());
    assert!(!format!("{packed:?}").contains("secret"));
}
