//! What a packer does with its dictionaries. The public behaviour is tested with a server.

use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;
use kube::core::DynamicObject;
use serde_json::{Value, json};

use super::*;

type Any = Packed<DynamicObject>;

struct Source(Option<Box<super::Source>>);

impl Source {
    fn new(is_secret: bool) -> Self {
        Self(Some(super::Source::new(is_secret)))
    }

    fn pack(&mut self, object: &Value) -> Any {
        super::Source::lend(&mut self.0, || decode(&object.to_string())).unwrap()
    }
}

fn text(seed: u64, length: usize) -> String {
    let mut rng = Rng::with_seed(seed);
    (0..length).map(|_| rng.alphanumeric()).collect()
}

/// An object that has 2,000 bytes in common with its family, and 1,000 more with its siblings.
fn object(family: u64, owner: Option<u64>, own: u64) -> Value {
    let reference =
        |owner| json!([{"apiVersion": "v1", "kind": "X", "name": "x", "uid": text(owner, 8)}]);
    let metadata = json!({"name": text(own, 8), "ownerReferences": owner.map(reference)});
    let shared = [text(!family, 2000), owner.map(|owner| text(owner, 1000)).unwrap_or_default()];
    json!({"metadata": metadata, "shared": shared})
}

/// The bytes that these objects keep alive.
fn size(objects: &[Any]) -> usize {
    let dictionaries = objects.iter().flat_map(|object| object.json.dictionaries());
    let dictionaries: BTreeMap<_, _> =
        dictionaries.map(|shared| (Arc::as_ptr(shared), shared.size())).collect();
    objects.iter().map(|object| object.json.size()).chain(dictionaries.into_values()).sum()
}

#[test]
fn unpacking_equals_decoding_across_changes_of_dictionary() {
    for seed in 0..20 {
        let (mut rng, mut source, mut kept) =
            (Rng::with_seed(seed), Source::new(false), Vec::new());
        for n in 0..300 {
            let owner = rng.bool().then(|| rng.u64(..20));
            let mut object = object(n / 60, owner, n);
            let length = [0, 10, 3000, 70_000][rng.usize(..40).saturating_sub(36)];
            object["own"] = (0..length).map(|_| rng.char(..)).collect::<String>().into();
            kept.push((source.pack(&object), object));
            if rng.bool() {
                kept.swap_remove(rng.usize(..kept.len()));
            }
        }
        drop(source);
        for (packed, object) in kept {
            assert_eq!(
                packed.unpack().unwrap(),
                serde_json::from_value(object).unwrap(),
                "seed {seed}"
            );
            assert!(packed.json.dictionaries().count() <= 2);
        }
    }
}

#[test]
fn siblings_cost_only_what_sets_them_apart() {
    let mut source = Source::new(false);
    let objects = Vec::from_iter((0..1000).map(|n| source.pack(&object(0, Some(n % 10), n))));
    assert!(size(&objects) < 1000 * 100, "{}", size(&objects));
    assert_eq!(Arc::strong_count(&objects[0].metadata.common), 100);
}

#[test]
fn the_dictionary_follows_the_collection_and_is_freed_with_its_last_object() {
    let mut source = Source::new(false);
    let mut family =
        |family| Vec::from_iter((0..500).map(|n| source.pack(&object(family, None, n))));
    let (old, new) = (family(1), family(2));
    assert!(size(&old) < 500 * 100 && size(&new) < 500 * 150, "{} {}", size(&old), size(&new));

    let first_dictionary = Arc::downgrade(old[1].json.dictionaries().next().unwrap());
    drop(old);
    assert!(first_dictionary.upgrade().is_some(), "the first of the new family used it");
    drop(new);
    assert!(first_dictionary.upgrade().is_none());
}

#[test]
fn a_secret_neither_is_nor_has_a_dictionary() {
    let mut source = Source::new(true);
    let secrets = Vec::from_iter((0..20).map(|n| source.pack(&object(0, Some(1), n))));
    assert!(secrets.iter().all(|secret| secret.json.dictionaries().count() == 0));
}

#[test]
fn fields_are_read_in_the_pass_that_finds_the_text_and_their_faults_are_named() {
    #[derive(Debug, serde::Deserialize)]
    struct Ports {
        ports: BTreeMap<u16, bool>,
    }

    impl SlimFields for Ports {
        type Resource = DynamicObject;
        const LABELS: bool = false;
        const ANNOTATIONS: bool = false;
    }

    let pack = |ports: &str| {
        let object = format!(r#"{{"metadata": {{"name": "a"}}, "ports": {ports}, "more": [1]}}"#);
        let twice = decode::<Vec<Packed<DynamicObject, Ports>>>(&format!("[ {object} ,{object}]"));
        twice.inspect(|all| assert!(all.iter().all(|it| it.json() == object) && all.len() == 2))
    };
    assert!(pack("{}").unwrap()[1].ports.is_empty());
    // Only serde_json reads numbers as keys, so these take a second pass.
    assert_eq!(pack(r#"{"80": true}"#).unwrap()[1].ports, [(80, true)].into());
    assert!(pack("7").unwrap_err().contains("the value at `ports` does not fit"));
}
