//! The controller's helpers for Kubernetes objects: owners, and the common filters.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::fmt::Debug;
use std::hash::Hash;
use std::sync::Arc;

use super::ObjectKey;
use super::storable::{KnownMetadata, Storable, require_annotations, require_labels, view};
use crate::controller::{Context, Controller, Unknown};
use crate::store::{Index, Reader, Scope};
use crate::token::Token;
use crate::util::hash::Key;

/// A [filter](Controller::filter) that runs a key when `metadata.generation` changes. It hides
/// changes to the status and the metadata.
///
/// For a type that has no `metadata.generation`, such as a ConfigMap, it hides nothing.
pub fn generation<T: Storable>(object: &T) -> Token {
    let view = view(object);
    view.generation.map_or_else(|| Token::from(view.version), Token::from)
}

/// A [filter](Controller::filter) that runs a key when the object's labels change. It does not build for
/// a slim or packed object whose [`SlimFields`](super::SlimFields) leave the labels out:
///
/// ```compile_fail,E0080
/// use deltafifo::kube::{Slim, SlimFields, labels};
///
/// #[derive(serde::Deserialize)]
/// struct Bare {}
///
/// impl SlimFields for Bare {
///     type Resource = k8s_openapi::api::core::v1::Pod;
///     const LABELS: bool = false;
///     const ANNOTATIONS: bool = true;
/// }
///
/// labels(&Slim::new(Default::default(), Bare {}));
/// ```
pub fn labels<T: KnownMetadata>(object: &T) -> BTreeMap<String, String> {
    const { require_labels::<T>() };
    view(object).labels.cloned().unwrap_or_default()
}

/// A [filter](Controller::filter) that runs a key when the object's annotations change. Like [`labels`],
/// it does not build for a form that leaves them out.
pub fn annotations<T: KnownMetadata>(object: &T) -> BTreeMap<String, String> {
    const { require_annotations::<T>() };
    view(object).annotations.cloned().unwrap_or_default()
}

/// The uid in a child's controller reference.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct ControlledBy(String);

impl<T: Storable + Send + Sync + 'static> Controller<ObjectKey, T> {
    /// Runs an object's key when one of its children in `store` changes. If a child moves from one
    /// owner to another, both owners run.
    ///
    /// A child is an object whose controller reference has the owner's name and uid. If the owner
    /// is namespaced, the child must be in the same namespace. So the children of an earlier owner
    /// with the same name trigger nothing. The match uses no type information, so it also works for
    /// dynamic types.
    pub fn owns<U: Storable + Send + Sync + 'static>(self, store: &Reader<ObjectKey, U>) -> Self {
        let owners = self.primary().clone();
        self.watches(store, move |key, child| {
            let owner = view(child).controller()?;
            let is_owner = |key: &ObjectKey| {
                owners.get(key).is_some_and(|stored| view(&*stored).uid == Some(&owner.uid))
            };
            // An owner that the store does not have yet runs anyway when it arrives.
            let namespaces = key.namespace().into_iter().chain([""]);
            namespaces.map(|namespace| ObjectKey::namespaced(namespace, &owner.name)).find(is_owner)
        })
    }
}

impl<T: Storable> Context<ObjectKey, T> {
    /// Returns the children in `store` of this run's object, as [`owns`](Controller::owns) defines
    /// them. This is a tracked read. During the clean-up of a deleted object, it returns that
    /// object's children.
    ///
    /// # Errors
    ///
    /// Returns [`Unknown`] if the source that would list the children has not synced, is
    /// disconnected or is no longer watched, or if the store has refused an object that may be one of
    /// them.
    pub fn owned<U: Storable + Send + Sync + 'static>(
        &self,
        store: &Reader<ObjectKey, U>,
    ) -> Result<Vec<Arc<U>>, Unknown> {
        let Some(uid) = self.last_known().and_then(|owner| view(&**owner).uid.map(str::to_owned))
        else {
            return Ok(Vec::new());
        };
        let by_owner =
            |child: &U| view(child).controller().map(|owner| ControlledBy(owner.uid.clone()));
        let index = self.own_index(store, || store.add_index(by_owner));
        let namespace = self.key().namespace();
        let scope = Scope {
            near: namespace.map(|_| self.key()),
            owner: Some(Token::from(&uid)),
            includes: &|key: &ObjectKey| namespace.is_none() || key.namespace() == namespace,
            ..Scope::everything()
        };
        self.indexed_within(&index, &ControlledBy(uid), scope)
    }
}

impl<K: Key, T> Context<K, T> {
    /// Like [`indexed`](Self::indexed), but returns only the objects in `namespace`. So a refused
    /// object or a failing watch in another namespace does not hold this key up.
    ///
    /// # Errors
    ///
    /// Returns [`Unknown`] if the source of that namespace has not synced, is disconnected or is not
    /// watched, or if the store has refused an object in it.
    pub fn indexed_in<U, V, Q>(
        &self,
        index: &Index<ObjectKey, U, V>,
        namespace: &str,
        value: &Q,
    ) -> Result<Vec<Arc<U>>, Unknown>
    where
        U: Send + Sync + 'static,
        V: Key + Borrow<Q>,
        Q: Hash + Eq + Debug + ?Sized,
    {
        let near = ObjectKey::namespaced(namespace, "");
        let includes = &|key: &ObjectKey| key.namespace() == near.namespace();
        self.indexed_within(
            index,
            value,
            Scope { near: Some(&near), includes, ..Scope::everything() },
        )
    }
}
