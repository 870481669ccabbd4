//! What the packed objects of one source share.

use std::cell::RefCell;
use std::sync::Arc;

use super::compressed::Compressed;
use super::interner::{Interned, Interner};
use super::metadata::Common;
use super::packer::Packer;
use crate::token::{Token, TokenBits};

thread_local! {
    /// `Deserialize` takes no arguments, so a source lends itself to the thread while it decodes.
    static CURRENT: RefCell<Option<Box<Source>>> = const { RefCell::new(None) };
}

pub(super) type SharedMeta = Arc<Interned<TokenBits, Common>>;

pub(crate) struct Source {
    packer: Packer,
    /// By the digest of its JSON.
    metadata: Interner<TokenBits, Common>,
}

impl Source {
    pub(crate) fn new(is_secret: bool) -> Box<Self> {
        Box::new(Self { packer: Packer::new(is_secret), metadata: Interner::default() })
    }

    /// Runs `decode`, which must not panic, with the source in `slot` as the thread's current one.
    pub(crate) fn lend<R>(slot: &mut Option<Box<Self>>, decode: impl FnOnce() -> R) -> R {
        let outer = CURRENT.replace(slot.take());
        let result = decode();
        *slot = CURRENT.replace(outer);
        result
    }

    /// Compresses an object, with no dictionary if no source is decoding it.
    pub(super) fn compress(json: &str, owner: Option<&str>) -> Compressed {
        CURRENT.with_borrow_mut(|source| match source {
            Some(source) => source.packer.pack(json.as_bytes(), owner),
            None => Compressed::alone(json.as_bytes()),
        })
    }

    /// Returns the metadata that has this JSON, and decodes it only if no other object has it.
    pub(super) fn common_metadata<E>(
        json: &str,
        decode: impl FnOnce() -> Result<Common, E>,
    ) -> Result<SharedMeta, E> {
        let digest = Token::from(json).bits();
        if let Some(known) = CURRENT.with_borrow(|source| source.as_ref()?.metadata.get(digest)) {
            return Ok(known);
        }
        let new = decode()?;
        Ok(CURRENT.with_borrow(|source| match source {
            Some(source) => source.metadata.insert(digest, new),
            None => Interned::alone(new),
        }))
    }
}
