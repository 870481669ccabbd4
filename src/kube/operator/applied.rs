//! The forms in which a child is stored, and is given to the handler.

use std::fmt;
use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use kube::Resource;
use kube::core::DynamicObject;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::kube::decode::json::{decode_or_explain, edit};
use crate::kube::{KnownScope, Packed, SlimFields};

/// A type that an owner can have as its child: any built-in or custom resource that is known at compile time.
pub trait Child:
    Resource<DynamicType = (), Scope: KnownScope> + Serialize + DeserializeOwned + Send + Sync + 'static
{
}

impl<U> Child for U where
    U: Resource<DynamicType = (), Scope: KnownScope>
        + Serialize
        + DeserializeOwned
        + Send
        + Sync
        + 'static
{
}

/// Children of all types are stored in one form, so that a program has the code of a store only once for them.
pub(super) type Stored = Packed<DynamicObject, ChildFields>;

/// A stored child has only its basic metadata at hand.
#[derive(Deserialize)]
pub(super) struct ChildFields {}

impl SlimFields for ChildFields {
    type Resource = DynamicObject;
    const LABELS: bool = false;
    const ANNOTATIONS: bool = false;
}

/// A child as the server has it, without its `managedFields`, from
/// [`Context::apply`](crate::controller::Context::apply). It dereferences to the object. One that has not
/// changed since the key's last run is decoded only if you look at it.
pub struct Applied<U> {
    /// The server's object, or else the one that was wanted.
    object: U,
    /// A stored state that has decoded before, and the result of decoding it again.
    later: Option<(Arc<Stored>, Decoded<U>)>,
}

type Decoded<U> = OnceLock<Option<Box<U>>>;

impl<U: Child> Applied<U> {
    /// The crate's own reader would be no faster for a whole object, and would be more code for each type.
    pub(super) fn decode(json: String) -> Result<Self, String> {
        let json = edit::without_managed_fields(&json).unwrap_or(json);
        Ok(Self { object: decode_or_explain(json.as_bytes())?, later: None })
    }

    pub(super) fn later(stored: Arc<Stored>, wanted: U) -> Self {
        Self { object: wanted, later: Some((stored, OnceLock::new())) }
    }

    /// Returns the object.
    pub fn into_inner(self) -> U {
        let _decoded: &U = &self;
        self.later.and_then(|(_, decoded)| decoded.into_inner()?).map_or(self.object, |it| *it)
    }
}

impl<U: Child> Deref for Applied<U> {
    type Target = U;

    fn deref(&self) -> &U {
        let Some((stored, decoded)) = &self.later else { return &self.object };
        let decode = || Self::decode(stored.json()).ok().map(|it| Box::new(it.object));
        decoded.get_or_init(decode).as_deref().unwrap_or(&self.object)
    }
}

impl<U: Child + fmt::Debug> fmt::Debug for Applied<U> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}
