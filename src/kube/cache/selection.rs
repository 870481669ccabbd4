//! A request for a store with selectors or transforms.

use std::any::TypeId;
use std::fmt;
use std::sync::Arc;

use kube::Resource;
use kube::api::{ApiResource, ListParams};
use kube::discovery::Scope;
use serde::de::DeserializeOwned;

use super::namespaces::ChosenBy;
use super::registry::Query;
use super::watched::{Layout, Watched};
use super::{Cache, spawner};
use crate::kube::client::Selected;
use crate::kube::{KubeSource, ObjectKey, Storable};
use crate::store::{Reader, Store, StoreBuilder};
use crate::type_name::short_type_name;

/// A request to a [`Cache`] that says which objects of a type to store, and in what form. Create
/// one with [`Cache::select`] or [`Cache::select_dynamic`].
///
/// Two requests share a store if they have the same type, the same selector text and the same
/// transforms.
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
pub struct Selection<'a, T: Storable> {
    cache: &'a Cache,
    dyntype: <T::Resource as Resource>::DynamicType,
    scope: Scope,
    selectors: ListParams,
    builder: StoreBuilder<ObjectKey, T>,
    transforms: Vec<Transform>,
    /// What the store's name says of its type, in place of that type's own name.
    pub(in crate::kube) form: Option<&'static str>,
}

struct Transform {
    name: String,
    /// It is `None` if the transform captures data, because two values of its type can then differ.
    id: Option<TypeId>,
}

impl<'a, T> Selection<'a, T>
where
    T: Storable<Resource: Resource<DynamicType: Send + Sync>>
        + DeserializeOwned
        + Send
        + Sync
        + 'static,
{
    pub(super) fn new(
        cache: &'a Cache,
        dyntype: <T::Resource as Resource>::DynamicType,
        scope: Scope,
    ) -> Self {
        let (selectors, builder) = (ListParams::default(), Store::for_resource());
        Self { cache, dyntype, scope, selectors, builder, transforms: Vec::new(), form: None }
    }

    /// Keeps only the objects that match a label selector, such as `app=web,tier!=db`. An object
    /// that stops matching leaves the store.
    pub fn labels(mut self, selector: impl Into<String>) -> Self {
        self.selectors.label_selector =
            Some(selector.into()).filter(|selector| !selector.is_empty());
        self
    }

    /// Keeps only the objects that match a field selector, such as `spec.nodeName=n1`. An object
    /// that stops matching leaves the store.
    pub fn fields(mut self, selector: impl Into<String>) -> Self {
        self.selectors.field_selector =
            Some(selector.into()).filter(|selector| !selector.is_empty());
        self
    }

    /// Edits each object before it is stored, as [`StoreBuilder::transform`] does.
    ///
    /// A request never receives objects that another request's transform has changed. So a request
    /// with different transforms, or with none, gets a separate store and watch, and the cache logs
    /// a warning.
    ///
    /// To share a store, pass the same function by name. A function pointer, or a closure that
    /// captures something, cannot be compared and gets a new store each time. In that case request
    /// the reader once and clone it.
    pub fn transform<F: Fn(&mut T) + Send + Sync + 'static>(mut self, transform: F) -> Self {
        let id = (size_of::<F>() == 0).then(TypeId::of::<F>);
        self.transforms.push(Transform { name: short_type_name::<F>(), id });
        self.builder = self.builder.transform(transform);
        self
    }

    /// Returns a reader of the shared store for this selection. See [`Cache::reader`].
    #[must_use]
    pub fn reader(self) -> Reader<ObjectKey, T> {
        let name = self.name();
        let Self { cache, dyntype, scope, selectors, builder, transforms, .. } = self;
        let Cache { registry, connection, runtime, settings, namespaces, .. } = cache.clone();
        let resource = ApiResource::erase::<T::Resource>(&dyntype);
        let query = Query {
            object_type: TypeId::of::<T>(),
            path: T::Resource::url_path(&dyntype, None),
            namespaces: namespaces.filter(|_| scope == Scope::Namespaced),
            selectors: selectors.clone(),
        };
        let selected = Arc::new(Selected::new(&query.path, &selectors));
        let transforms = transforms.iter().map(|transform| transform.id).collect();
        let form = Some(settings.skip_managed_fields).zip(transforms);
        let layout = match query.namespaces.clone() {
            Some(set) => {
                let store = builder.name(name).build_by_namespace();
                if set.chosen_by != ChosenBy::Program {
                    store.allow_none();
                }
                Layout::ByNamespace(store, set)
            }
            None => Layout::Whole(builder.name(name).build()),
        };
        let start_source = Box::new(move |namespace: Option<&str>, store| {
            let path = T::Resource::url_path(&dyntype, namespace);
            let mut source =
                KubeSource::at(connection.clone(), path, namespace.map(Box::from), &scope);
            (source.collection.selectors, source.settings) = (selectors.clone(), settings.clone());
            spawner::start(source, store, runtime.as_ref());
        });
        let new = Arc::new(Watched { layout, start_source, selected, has_started: false.into() });
        let watched = registry.share(query, form, &new);
        let mut reader = watched.reader().clone();
        reader.owner = Some(Arc::new(cache.origin_of(watched, resource)));
        reader
    }
}

impl<T: Storable> Selection<'_, T> {
    /// Returns the store's name, such as `Deployment.apps [metadata only; labels app=web]`.
    fn name(&self) -> String {
        let (kind, group) = (T::Resource::kind(&self.dyntype), T::Resource::group(&self.dyntype));
        let kind = if group.is_empty() { kind.into_owned() } else { format!("{kind}.{group}") };
        let form = match short_type_name::<T>() {
            _ if self.form.is_some() => self.form.map(str::to_owned),
            _ if T::Resource::metadata_api() => Some("metadata only".to_owned()),
            name if name == T::Resource::kind(&self.dyntype) => None,
            name => Some(format!("as {}", without_default_fields(&name))),
        };
        let is_trimmed = self.cache.settings.skip_managed_fields;
        let details: Vec<String> = (form.into_iter())
            .chain(is_trimmed.then(|| "no managed fields".to_owned()))
            .chain(self.selectors.label_selector.iter().map(|labels| format!("labels {labels}")))
            .chain(self.selectors.field_selector.iter().map(|fields| format!("fields {fields}")))
            .chain(self.transforms.iter().map(|transform| format!("transform {}", transform.name)))
            .collect();
        if details.is_empty() { kind } else { format!("{kind} [{}]", details.join("; ")) }
    }
}

/// The compiler names a default type argument too, which the user has not written.
fn without_default_fields(name: &str) -> String {
    name.split_once(", MetadataFields<").map_or(name.to_owned(), |(start, _)| format!("{start}>"))
}

impl<T: Storable> fmt::Debug for Selection<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Selection").field("name", &self.name()).finish_non_exhaustive()
    }
}
