//! Packs a series of objects with one packer, so that its dictionaries change. Each must expand to
//! its text, whichever of the others have been dropped. The target `json` checks how that is decoded.
#![no_main]

#[path = "../../src/kube/decode/packed"]
mod packed {
    mod compressed;
    mod in_step;
    mod interner;
    mod packer;

    use arbitrary::Arbitrary;
    use packer::Packer;
    use serde_json::json;

    /// Pieces are repeated, so that a short input makes objects as large as the packer's limits.
    #[derive(Arbitrary, Debug)]
    pub struct Object {
        owner: Option<u8>,
        shared: Vec<(u8, u16)>,
        own: String,
        drops: Option<u8>,
    }

    pub fn check(objects: Vec<Object>) {
        let (mut packer, mut kept) = (Packer::new(false), Vec::new());
        for Object { owner, shared, own, drops } in objects.into_iter().take(40) {
            let piece = |&(seed, length): &(u8, u16)| {
                Vec::from_iter((0..u32::from(length) / 16).map(|n| n * n * u32::from(seed) % 9973))
            };
            let shared = Vec::from_iter(shared.iter().take(4).map(piece));
            let text = json!({"metadata": {"name": own}, "shared": shared}).to_string();
            let owner = owner.map(|owner| (owner % 4).to_string());
            kept.push((packer.pack(text.as_bytes(), owner.as_deref()), text));
            if let Some(position) = drops {
                kept.swap_remove(usize::from(position) % kept.len());
            }
        }
        drop(packer);
        let mut buffer = Vec::new();
        for (packed, text) in kept {
            assert_eq!(packed.expand(&mut buffer), text.as_bytes());
        }
    }
}

libfuzzer_sys::fuzz_target!(|objects: Vec<packed::Object>| packed::check(objects));
