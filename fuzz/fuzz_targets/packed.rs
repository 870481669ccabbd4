//! Packs a series of objects with one packer, so that its dictionaries change. Each must unpack to
//! what serde_json gives for its text, whichever of the others have been dropped.
#![no_main]

#[expect(dead_code, unused_imports, reason = "the driver reads more with it than objects")]
#[path = "../../src/kube/decode/json/mod.rs"]
mod json;

#[path = "../../src/kube/decode/packed"]
mod packed {
    mod compressed;
    mod packer;
    mod weak_map;

    use arbitrary::Arbitrary;
    use packer::Packer;
    use serde_json::{Value, json};

    use crate::json::{Cursor, ManagedFields};

    /// Pieces are repeated, so that a short input makes objects as large as the packer's limits.
    #[derive(Arbitrary, Debug)]
    pub struct Object {
        owner: Option<u8>,
        shared: Vec<(u8, u16)>,
        own: String,
        drops: Option<u8>,
    }

    pub fn check(skips_managed_fields: bool, objects: Vec<Object>) {
        let managed_fields =
            if skips_managed_fields { ManagedFields::Skip } else { ManagedFields::Keep };
        let (mut packer, mut kept) = (Packer::new(false, managed_fields), Vec::new());
        for Object { owner, shared, own, drops } in objects.into_iter().take(40) {
            let piece = |&(seed, length): &(u8, u16)| {
                Vec::from_iter((0..u32::from(length) / 16).map(|n| n * n * u32::from(seed) % 9973))
            };
            let shared = Vec::from_iter(shared.iter().take(4).map(piece));
            let mut object =
                json!({"metadata": {"managedFields": [own], "name": own}, "shared": shared});
            let (text, owner) = (object.to_string(), owner.map(|owner| (owner % 4).to_string()));
            let packed = packer.pack(&text, owner.as_deref());
            if skips_managed_fields {
                object["metadata"]["managedFields"] = Value::Null;
            }
            kept.push((packed, object));
            if let Some(position) = drops {
                kept.swap_remove(usize::from(position) % kept.len());
            }
        }
        drop(packer);
        for (packed, object) in kept {
            let mut buffer = Vec::new();
            let start = packed.expand_onto(&mut buffer);
            let text = String::from_utf8(buffer.split_off(start)).unwrap();
            assert_eq!(Cursor::new(&text).object(ManagedFields::Keep), Ok(Ok::<Value, _>(object)));
        }
    }
}

#[path = "../../src/util"]
mod util {
    #[expect(dead_code, reason = "the reader needs only a part of it")]
    pub(crate) mod unwind;
}

mod wait {
    /// There is no other task to give a turn to.
    pub(crate) async fn yield_now() {}
}

libfuzzer_sys::fuzz_target!(|input: (bool, Vec<packed::Object>)| packed::check(input.0, input.1));
