//! A Kubernetes API server in memory.

mod deletion;
mod fields;
mod json;
pub(super) mod objects;
pub(super) mod request;
mod resource;
mod selector;
pub(super) mod server;
pub(super) mod status;
pub(super) mod transport;
pub(super) mod watch;
mod writes;

use std::fmt::{self, Display};
use std::sync::Arc;

use futures_util::stream;
use http::Method;
use json::{MANAGED_FIELDS, NAME, NAMESPACE, SET_BY_SERVER, STATUS, at, elements, put, text};
use kube::{Client, Resource};
use objects::{Stored, key};
use request::Request;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use server::{Answer, ApiServer};
use status::Refusal;
use tokio::time::{Instant, timeout_at};
use watch::{Next, Watch};

use crate::kube::ObjectKey;
use crate::util::sync::OsMutex;

/// A Kubernetes API server in memory, for tests. It needs the `kube-testing` feature.
///
/// Its [`client`](Self::client) is an ordinary `kube::Client`, so your code runs against it unchanged.
/// Its other methods read and write objects directly. Clones share one server. A
/// [simulation](super::simulation::Simulation::operator) has one too.
///
/// ```
/// use deltafifo::testing::Cluster;
/// use k8s_openapi::api::core::v1::ConfigMap;
/// use kube::Api;
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> kube::Result<()> {
/// let cluster = Cluster::new();
/// cluster.load("{apiVersion: v1, kind: ConfigMap, metadata: {name: theme, finalizers: [a/b]}}")?;
///
/// let maps = Api::<ConfigMap>::default_namespaced(cluster.client());
/// maps.delete("theme", &Default::default()).await?;
/// let theme = cluster.get::<ConfigMap>("default/theme").expect("its finalizer keeps it");
/// assert!(theme.metadata.deletion_timestamp.is_some());
/// # Ok(())
/// # }
/// ```
///
/// It has versions, conflicts, generations, status subresources, finalizers, garbage collection,
/// selectors, pages, watches, dry runs, and every kind of patch, including server-side apply. It has no
/// defaults, validation, admission or built-in controllers. It answers a request that it does not model
/// with status 501, and says what it lacks. `docs/simulation.md` lists each known difference.
///
/// A custom resource is served once you have loaded or created its CustomResourceDefinition. A key is
/// an [`ObjectKey`] or its text, and a namespaced object without a namespace is in `default`.
#[derive(Clone, Default)]
pub struct Cluster(Arc<Shared>);

#[derive(Default)]
struct Shared {
    server: OsMutex<ApiServer>,
    changed: tokio::sync::Notify,
}

impl Cluster {
    /// Creates a cluster that has no objects.
    #[must_use]
    pub fn new() -> Self {
        Self::default()
    }

    /// Returns a client whose default namespace is `default`. Its watches keep tokio's time. A
    /// cache, a controller and a manager keep real time, except in a simulation.
    ///
    /// # Panics
    ///
    /// Like every kube client, it must be made inside a tokio runtime.
    #[must_use]
    pub fn client(&self) -> Client {
        let (cluster, age) = (self.clone(), self.with(|server| server.now));
        let start = Instant::now().checked_sub(age).unwrap_or_else(Instant::now);
        transport::client(move |request| {
            let answer = cluster.change(|server| {
                server.now = server.now.max(start.elapsed());
                server.parse(&request).and_then(|request| server.handle(&request))
            });
            std::future::ready(Ok(match answer {
                Ok(Answer::Whole(code, body)) => transport::whole(code, body),
                Ok(Answer::Watch(watch)) => cluster.clone().follow(watch, start),
                Err(refusal) => transport::refused(&refusal),
            }))
        })
    }

    /// Applies the objects in YAML or JSON text, as `kubectl apply --server-side --force-conflicts`
    /// would. The text can have several documents, or a `List`. An object also gets the status that it
    /// has in the text, but not the metadata that only a server sets.
    ///
    /// # Errors
    ///
    /// Returns an error that names the line if the text is not YAML, or the server's refusal of an
    /// object. The objects before that one have then been applied.
    pub fn load(&self, yaml: &str) -> kube::Result<()> {
        let documents: Vec<Value> =
            serde_saphyr::from_multiple(yaml).map_err(Refusal::bad_request)?;
        let objects = documents.iter().flat_map(|document| match text(document, &["kind"]) {
            kind if kind.ends_with("List") && document.get("items").is_some() => {
                elements(document, &["items"])
            }
            _ => std::slice::from_ref(document),
        });
        for mut object in objects.filter(|object| !object.is_null()).cloned() {
            SET_BY_SERVER
                .into_iter()
                .chain([MANAGED_FIELDS])
                .for_each(|path| put(&mut object, path, Value::Null));
            let has_name = !text(&object, NAME).is_empty();
            let mut request =
                self.request_for(if has_name { Method::PATCH } else { Method::POST }, object)?;
            request.content_type = writes::APPLY_PATCH.to_owned();
            request.query.extend(
                [("fieldManager", "kubectl"), ("force", "true")]
                    .map(|(name, value)| (name.into(), value.into())),
            );
            self.send(&request)?;
            request.is_status = true;
            if has_name && request.resource.has_status && !at(&request.body, STATUS).is_null() {
                self.send(&request)?;
            }
        }
        Ok(())
    }

    /// Returns the object under `key`, if there is one and it decodes as `T`. If it does not decode,
    /// a simulation fails.
    #[must_use]
    pub fn get<T>(&self, key: impl Display) -> Option<Arc<T>>
    where
        T: Resource<DynamicType = ()> + DeserializeOwned + Send + Sync + 'static,
    {
        let request = self.request::<T>(Method::GET, key).ok()?;
        self.decode(&*self.with(|server| server.stored(&request)).ok()?)
    }

    /// Returns all objects of one kind that decode as `T`, in the order of their keys. If one does not
    /// decode, a simulation fails.
    #[must_use]
    pub fn list<T>(&self) -> Vec<Arc<T>>
    where
        T: Resource<DynamicType = ()> + DeserializeOwned + Send + Sync + 'static,
    {
        let Ok(resource) = self.resource::<T>() else { return Vec::new() };
        let all: Vec<Arc<Stored>> = self.with(|ApiServer { objects, .. }| {
            objects.at(&key(&resource, "", ""), objects.version()).into_values().cloned().collect()
        });
        all.iter().filter_map(|object| self.decode(object)).collect()
    }

    /// Creates an object, and returns it as it is stored.
    ///
    /// # Errors
    ///
    /// Returns the server's refusal, for example if the name is taken.
    pub fn create<T>(&self, object: &T) -> kube::Result<T>
    where
        T: Resource<DynamicType = ()> + Serialize + DeserializeOwned,
    {
        let mut object = serde_json::to_value(object).map_err(kube::Error::SerdeError)?;
        put(&mut object, &["apiVersion"], T::api_version(&()));
        put(&mut object, &["kind"], T::kind(&()));
        let request = Request { name: String::new(), ..self.request_for(Method::POST, object)? };
        let (_, created) = self.change(|server| {
            let created = server.create(&request, request.body.clone(), None);
            server.collect_garbage();
            created.inspect_err(|refusal| server.note(refusal))
        })?;
        T::deserialize(&created.json).map_err(kube::Error::SerdeError)
    }

    /// Changes an object with a JSON merge patch. A `status` in the patch goes to the status
    /// subresource.
    ///
    /// # Errors
    ///
    /// Returns the server's refusal, for example if there is no such object.
    pub fn patch<T: Resource<DynamicType = ()>>(
        &self,
        key: impl Display,
        patch: Value,
    ) -> kube::Result<()> {
        let content_type = writes::MERGE_PATCH.to_owned();
        let mut request =
            Request { content_type, body: patch, ..self.request::<T>(Method::PATCH, key)? };
        self.send(&request)?;
        request.is_status = true;
        if request.resource.has_status && request.body.get("status").is_some() {
            self.send(&request)?;
        }
        Ok(())
    }

    /// Deletes an object, or begins to if it has finalizers. Its dependents are collected once it is
    /// gone.
    ///
    /// # Errors
    ///
    /// Returns the server's refusal, for example if there is no such object.
    pub fn delete<T: Resource<DynamicType = ()>>(&self, key: impl Display) -> kube::Result<()> {
        self.send(&self.request::<T>(Method::DELETE, key)?)
    }

    /// Forgets the history of changes, as etcd's compaction does. Each watch and each list in pages
    /// that is open now gets a 410, so its client has to list again.
    pub fn expire_watches(&self) {
        self.change(|server| server.objects.expire());
    }

    pub(super) fn with<R>(&self, read: impl FnOnce(&mut ApiServer) -> R) -> R {
        read(&mut self.0.server.lock())
    }

    /// Deletes an object if it still exists.
    pub(super) fn delete_again(&self, object: &Stored) {
        let (namespace, name) = (text(&object.json, NAMESPACE), text(&object.json, NAME));
        let _ =
            self.send(&Request::new(Method::DELETE, Arc::clone(&object.resource), namespace, name));
    }

    /// Creates an object as it once was. Returns `false` if its name is still taken.
    pub(super) fn create_again(&self, object: &Stored) -> bool {
        let mut request = Request::new(
            Method::POST,
            Arc::clone(&object.resource),
            text(&object.json, NAMESPACE),
            "",
        );
        request.body = object.json.clone();
        put(&mut request.body, json::VERSION, Value::Null);
        self.send(&request).is_ok()
    }

    fn change<R>(&self, change: impl FnOnce(&mut ApiServer) -> R) -> R {
        let result = self.with(change);
        self.0.changed.notify_waiters();
        result
    }

    fn send(&self, request: &Request) -> kube::Result<()> {
        Ok(self.change(|server| server.handle(request)).map(drop)?)
    }

    fn resource<T: Resource<DynamicType = ()>>(&self) -> Result<Arc<resource::Resource>, Refusal> {
        self.with(|server| {
            server
                .resources
                .by_plural(&T::api_version(&()), &T::plural(&()))
                .inspect_err(|refusal| server.note(refusal))
        })
    }

    fn request<T: Resource<DynamicType = ()>>(
        &self,
        method: Method,
        key: impl Display,
    ) -> Result<Request, Refusal> {
        let key: ObjectKey = key.to_string().parse().map_err(Refusal::bad_request)?;
        Ok(Request::new(
            method,
            self.resource::<T>()?,
            key.namespace().unwrap_or("default"),
            key.name(),
        ))
    }

    fn request_for(&self, method: Method, object: Value) -> Result<Request, Refusal> {
        let (api_version, kind) = (text(&object, &["apiVersion"]), text(&object, &["kind"]));
        if api_version.is_empty() || kind.is_empty() {
            return Err(Refusal::bad_request("each object must have an apiVersion and a kind"));
        }
        let resource = self.with(|server| server.resources.by_kind(api_version, kind))?;
        let namespace =
            Some(text(&object, NAMESPACE)).filter(|name| !name.is_empty()).unwrap_or("default");
        let request = Request::new(method, resource, namespace, text(&object, NAME));
        Ok(Request { body: object, ..request })
    }

    fn decode<T: DeserializeOwned + Send + Sync + 'static>(
        &self,
        object: &Stored,
    ) -> Option<Arc<T>> {
        if let Some(decoded) =
            object.decoded.get().and_then(|decoded| Arc::clone(decoded).downcast().ok())
        {
            return Some(decoded);
        }
        let decoded = T::deserialize(&object.json).map(Arc::new).inspect_err(|error| {
            let why = format!("the test cannot decode {}: {error}", object.describe());
            self.with(|server| _ = server.not_modelled.get_or_insert(why));
        });
        decoded.inspect(|decoded| _ = object.decoded.set(Arc::clone(decoded) as _)).ok()
    }

    fn follow(self, watch: Box<Watch>, start: Instant) -> transport::Response {
        transport::streamed(stream::unfold(
            (self, Some(watch)),
            move |(cluster, watch)| async move {
                let mut watch = watch?;
                loop {
                    let changed = cluster.0.changed.notified();
                    let next = cluster.with(|server| {
                        server.now = server.now.max(start.elapsed());
                        watch.next(server)
                    });
                    match next {
                        Some(Next::Event(line)) => {
                            break Some((Ok(line), (cluster.clone(), Some(watch))));
                        }
                        Some(Next::End(line)) => break Some((Ok(line), (cluster.clone(), None))),
                        None => match start.checked_add(watch.deadline()) {
                            Some(deadline) => _ = timeout_at(deadline, changed).await,
                            None => changed.await,
                        },
                    }
                }
            },
        ))
    }
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cluster")
            .field("version", &self.with(|server| server.version()))
            .finish_non_exhaustive()
    }
}
