//! The key of a Kubernetes object, and the keys of its owners.

use std::any::TypeId;
use std::fmt;
use std::str::FromStr;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::Resource;
use kube::core::{ClusterResourceScope, NamespaceResourceScope};
use kube::discovery::Scope;
use kube::runtime::reflector::ObjectRef;

use super::storable::{Storable, view};

/// The key of a Kubernetes object: its name, and its namespace unless it is cluster-scoped.
///
/// It displays as `namespace/name`, or as `name`, and parses from the same text.
///
/// ```
/// use deltafifo::kube::ObjectKey;
///
/// assert_eq!("shop/web".parse(), Ok(ObjectKey::namespaced("shop", "web")));
/// ```
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectKey {
    /// It is empty for a cluster-scoped object.
    namespace: Box<str>,
    name: Box<str>,
}

impl ObjectKey {
    /// Creates the key of a namespaced object. As in Kubernetes, an empty namespace means no
    /// namespace.
    #[must_use]
    pub fn namespaced(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }

    /// Creates the key of a cluster-scoped object.
    #[must_use]
    pub fn cluster(name: &str) -> Self {
        Self::namespaced("", name)
    }

    /// Returns the key of `object`, or `None` if it has no name.
    #[must_use]
    pub fn of(object: &impl Storable) -> Option<Self> {
        Self::from_parts(view(object).namespace, view(object).name)
    }

    /// Returns the key of the object that the reference `owner` on `child` points to. `scope` is
    /// the scope of the owner's type.
    ///
    /// An `ownerReference` has no namespace: a namespaced owner is in the child's namespace, and a
    /// cluster-scoped owner has none. This returns `None` if the reference is invalid, because a
    /// cluster-scoped child cannot have a namespaced owner. `None` does not mean that the owner is
    /// gone.
    #[must_use]
    pub fn of_owner(child: &impl Storable, owner: &OwnerReference, scope: &Scope) -> Option<Self> {
        match scope {
            Scope::Cluster => Some(Self::cluster(&owner.name)),
            Scope::Namespaced => Self::from_parts(view(child).namespace, Some(&owner.name))
                .filter(|key| key.namespace().is_some()),
        }
    }

    /// Returns the keys of `child`'s owners of type `Owner`, in any version of that type's API
    /// group.
    ///
    /// ```
    /// use deltafifo::kube::ObjectKey;
    /// use k8s_openapi::api::core::v1::{Node, Pod};
    ///
    /// let pod: Pod = serde_json::from_str(
    ///     r#"{"metadata": {"namespace": "kube-system", "name": "etcd-n1", "ownerReferences":
    ///         [{"apiVersion": "v1", "kind": "Node", "name": "n1", "uid": "7"}]}}"#,
    /// )?;
    /// assert_eq!(ObjectKey::owners::<Node>(&pod), [ObjectKey::cluster("n1")]);
    /// # Ok::<(), serde_json::Error>(())
    /// ```
    #[must_use]
    pub fn owners<Owner>(child: &impl Storable) -> Vec<Self>
    where
        Owner: Resource<DynamicType = (), Scope: KnownScope>,
    {
        let is_it = |owner: &&OwnerReference| {
            let group = owner.api_version.split_once('/').map_or("", |(group, _)| group);
            owner.kind == Owner::kind(&()) && group == Owner::group(&())
        };
        let owners = view(child).owners.iter().filter(is_it);
        owners
            .filter_map(|owner| Self::of_owner(child, owner, &scope_of::<Owner::Scope>()))
            .collect()
    }

    /// Returns the namespace, or `None` for a cluster-scoped object.
    #[must_use]
    pub fn namespace(&self) -> Option<&str> {
        Some(&*self.namespace).filter(|namespace| !namespace.is_empty())
    }

    /// Returns the object's name.
    #[must_use]
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Converts the key to kube-runtime's `ObjectRef`. Pass `()` as `dyntype` for a static type.
    #[must_use]
    pub fn to_object_ref<T: Resource>(&self, dyntype: T::DynamicType) -> ObjectRef<T> {
        let mut reference = ObjectRef::new_with(&self.name, dyntype);
        reference.namespace = self.namespace().map(str::to_owned);
        reference
    }

    pub(super) fn from_parts(namespace: Option<&str>, name: Option<&str>) -> Option<Self> {
        Some(Self::namespaced(namespace.unwrap_or_default(), name.filter(|name| !name.is_empty())?))
    }
}

impl fmt::Display for ObjectKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace() {
            Some(namespace) => f.pad(&format!("{namespace}/{}", self.name)),
            None => f.pad(&self.name),
        }
    }
}

impl FromStr for ObjectKey {
    type Err = ParseKeyError;

    fn from_str(text: &str) -> Result<Self, ParseKeyError> {
        let is_valid = |part: &str| !part.is_empty() && !part.contains('/');
        match text.split_once('/') {
            None if is_valid(text) => Ok(Self::cluster(text)),
            Some((namespace, name)) if is_valid(namespace) && is_valid(name) => {
                Ok(Self::namespaced(namespace, name))
            }
            _ => Err(ParseKeyError(text.to_owned())),
        }
    }
}

/// The error from parsing an [`ObjectKey`] whose text is neither `namespace/name` nor `name`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not an object key of the form \"namespace/name\" or \"name\"")]
pub struct ParseKeyError(String);

impl fmt::Debug for ObjectKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.to_string(), f)
    }
}

/// A resource scope that is known at compile time. Dynamic types do not have one.
pub trait KnownScope: sealed::Known {}

impl KnownScope for ClusterResourceScope {}
impl KnownScope for NamespaceResourceScope {}

impl sealed::Known for ClusterResourceScope {}
impl sealed::Known for NamespaceResourceScope {}

#[expect(unnameable_types, reason = "it seals the trait")]
mod sealed {
    pub trait Known: 'static {}
}

/// A scope that is only known at run time counts as the cluster's.
pub(super) fn scope_of<S: 'static>() -> Scope {
    let is_namespaced = TypeId::of::<S>() == TypeId::of::<NamespaceResourceScope>();
    if is_namespaced { Scope::Namespaced } else { Scope::Cluster }
}
