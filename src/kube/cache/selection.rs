//! A request for a store with selectors or transforms.

use std::any::TypeId;
use std::fmt;
use std::sync::Arc;

use kube::Resource;
use serde::de::DeserializeOwned;

use super::Cache;
use super::registry::{Query, StoreKey};
use super::watched::Watched;
use crate::kube::ObjectKey;
use crate::kube::key::NamespacedApi;
use crate::store::{Reader, Store, StoreBuilder};
use crate::type_name::short_type_name;

/// Says which objects of a type a [`Cache`] is to hold, and in what form. It comes from
/// [`Cache::select`] or [`Cache::select_dynamic`].
///
/// Requests share a store if their types, the text of their selectors and their transforms are
/// the same.
///
/// ```no_run
/// use deltafifo::kube::Cache;
/// use k8s_openapi::api::core::v1::Pod;
///
/// fn drop_status(pod: &mut Pod) {
///     pod.status = None;
/// }
///
/// # fn example(cache: Cache) {
/// let web = cache.select::<Pod>().labels("app=web").transform(drop_status).reader();
/// # }
/// ```
#[must_use = "call `reader` to get the store"]
pub struct Selection<'a, T: Resource> {
    cache: &'a Cache,
    dyntype: T::DynamicType,
    /// `None` for a cluster-scoped type.
    namespaced_api: Option<NamespacedApi<T>>,
    query: Query,
    builder: StoreBuilder<ObjectKey, T>,
    transforms: Vec<Transform>,
}

struct Transform {
    name: String,
    /// `None` if it holds data, since two of one type can then differ.
    id: Option<TypeId>,
}

impl<'a, T> Selection<'a, T>
where
    T: Resource<DynamicType: Send + Sync> + DeserializeOwned + Send + Sync + 'static,
{
    pub(super) fn new(
        cache: &'a Cache,
        dyntype: T::DynamicType,
        namespaced_api: Option<NamespacedApi<T>>,
    ) -> Self {
        let query = Query {
            path: T::url_path(&dyntype, None),
            namespaces: namespaced_api.and(cache.namespaces.clone()),
            labels: None,
            fields: None,
        };
        let builder = Store::for_resource();
        Self { cache, dyntype, namespaced_api, query, builder, transforms: Vec::new() }
    }

    /// Only objects that match a label selector, such as `app=web,tier!=db`. An object that stops
    /// matching leaves the store.
    pub fn labels(mut self, selector: impl Into<String>) -> Self {
        self.query.labels = Some(selector.into()).filter(|selector| !selector.is_empty());
        self
    }

    /// Only objects that match a field selector, such as `spec.nodeName=n1`. An object that stops
    /// matching leaves the store.
    pub fn fields(mut self, selector: impl Into<String>) -> Self {
        self.query.fields = Some(selector.into()).filter(|selector| !selector.is_empty());
        self
    }

    /// Edits each object before it is stored, as [`StoreBuilder::transform`] does.
    ///
    /// You always get objects in the form that you asked for. So a request with other transforms,
    /// or with none, gets another store and another watch, and the cache logs a warning.
    ///
    /// To share a store, pass the same function by name. A closure that captures something, or a
    /// function pointer, cannot be compared and gets a new store each time: ask once, and clone the
    /// reader.
    pub fn transform<F: Fn(&mut T) + Send + Sync + 'static>(mut self, transform: F) -> Self {
        let id = (size_of::<F>() == 0).then(TypeId::of::<F>);
        self.transforms.push(Transform { name: short_type_name::<F>(), id });
        self.builder = self.builder.transform(transform);
        self
    }

    /// The shared store of this selection. See [`Cache::reader`].
    #[must_use]
    pub fn reader(self) -> Reader<ObjectKey, T> {
        let name = self.name();
        let Self { cache, dyntype, namespaced_api, query, builder, transforms } = self;
        let key = StoreKey {
            object_type: TypeId::of::<T>(),
            query: query.clone(),
            managed_fields: cache.settings.managed_fields,
            transforms: transforms.iter().map(|transform| transform.id).collect(),
        };
        let (builder, settings) = (builder.name(name), cache.settings.clone());
        let new = Arc::new(Watched::new(builder, settings, dyntype, namespaced_api, query));
        let watched = cache.registry.share(key, &new);
        watched.reader().keeping_alive(Arc::clone(&watched))
    }
}

impl<T: Resource> Selection<'_, T> {
    /// For example `Deployment.apps [metadata only; labels app=web]`.
    fn name(&self) -> String {
        let (kind, group) = (T::kind(&self.dyntype), T::group(&self.dyntype));
        let kind = if group.is_empty() { kind.into_owned() } else { format!("{kind}.{group}") };
        let details: Vec<String> = (T::metadata_api().then(|| "metadata only".to_owned()))
            .into_iter()
            .chain(self.query.labels.iter().map(|labels| format!("labels {labels}")))
            .chain(self.query.fields.iter().map(|fields| format!("fields {fields}")))
            .chain(self.transforms.iter().map(|it| format!("transform {}", it.name)))
            .collect();
        if details.is_empty() { kind } else { format!("{kind} [{}]", details.join("; ")) }
    }
}

impl<T: Resource> fmt::Debug for Selection<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Selection").field("name", &self.name()).finish_non_exhaustive()
    }
}
