//! Compares the kube driver's JSON reader with serde_json, on pages and on events. Each object must
//! get the value that serde_json gives for it alone, or be refused alone if serde_json refuses it.
#![no_main]

mod compare;
mod documents;
#[expect(dead_code, unused_imports, reason = "the driver reads more with it than objects")]
#[path = "../../../src/kube/decode/json/mod.rs"]
mod json;
mod types;

#[path = "../../../src/util"]
mod util {
    #[expect(dead_code, reason = "the reader needs only a part of it")]
    pub(crate) mod unwind;
}

mod wait {
    /// There is no other task to give a turn to.
    pub(crate) async fn yield_now() {}
}

use arbitrary::Unstructured;
use compare::Comparison;
use serde_json::Value;
use types::{Flattened, Lenient, Persistent, Plain, StopsEarly, Untagged};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [form, object_type, chunk, bytes @ ..] = input else { return };
    let compare = match object_type % 7 {
        0 => Comparison::run::<Value>,
        1 => Comparison::run::<Plain>,
        2 => Comparison::run::<Lenient>,
        3 => Comparison::run::<StopsEarly>,
        4 => Comparison::run::<Persistent>,
        5 => Comparison::run::<Flattened>,
        _ => Comparison::run::<Untagged>,
    };
    let comparison = Comparison { chunk: usize::from(*chunk) + 1 };
    if form & 1 == 0 {
        compare(&comparison, bytes);
    } else {
        compare(&comparison, &documents::lines(&mut Unstructured::new(bytes)));
    }
});
