//! A Kubernetes API server in memory.

mod access;
mod collector;
mod constraints;
mod deletion;
mod discovery;
mod fields;
mod json;
mod kinds;
mod manifest;
mod merge;
pub(super) mod objects;
mod quantity;
pub(super) mod request;
mod resource;
mod scale;
mod schema;
mod selector;
pub(super) mod server;
pub(super) mod status;
pub(super) mod transport;
mod validation;
pub(super) mod watch;
mod writes;

use std::fmt::{self, Display};
use std::sync::Arc;

pub use access::{Access, Permissions};
use futures_util::stream;
use http::Method;
use json::{MANAGED_FIELDS, NAME, NAMESPACE, SET_BY_SERVER, STATUS, at, put, text};
use k8s_openapi::jiff::Timestamp;
use kube::{Client, Resource};
use objects::{Stored, key};
use request::Request;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use server::{Answer, ApiServer};
use status::Status;
use tokio::time::{Instant, timeout_at};
use watch::{Next, Watch};

use crate::kube::ObjectKey;
use crate::kube::decode_or_explain;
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
/// It answers as kube-apiserver 1.34 does, with its garbage collector and its namespace controller. It has
/// no admission and no other controllers, and few of the built-in kinds' defaults. It answers a request that
/// it does not model with status 501, and says what it lacks. `docs/simulation.md` lists each known
/// difference.
///
/// A custom resource is served once you have loaded or created its CustomResourceDefinition. A key is
/// an [`ObjectKey`] or its text, and a namespaced object without a namespace is in `default`.
#[derive(Clone)]
pub struct Cluster(Arc<Shared>);

struct Shared {
    server: OsMutex<ApiServer>,
    changed: tokio::sync::Notify,
    rule: OsMutex<Option<Rule>>,
}

type Rule = Arc<OsMutex<dyn FnMut(&Access) -> Option<RequestFault> + Send>>;

/// How [`Cluster::fail_requests`] makes a request fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RequestFault {
    /// The server answers with this status code, and does nothing else.
    Status(u16),
    /// The connection fails before the server has the request.
    RequestLost,
    /// The server serves the request, and then the connection fails.
    AnswerLost,
}

impl Default for Cluster {
    fn default() -> Self {
        Self::new()
    }
}

impl Cluster {
    /// Creates a cluster that has no objects.
    #[must_use]
    pub fn new() -> Self {
        Self::around(ApiServer::new(Some(Timestamp::now())))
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
            let call = cluster.with(|server| server.receive(&request));
            let rule = cluster.0.rule.lock().clone();
            let fault = rule.and_then(|rule| rule.lock()(&call.access));
            let answer = match fault {
                Some(RequestFault::Status(code)) => {
                    Some(Err(Status::with_code(code, "the test refuses it")))
                }
                Some(RequestFault::RequestLost) => None,
                _ => Some(cluster.change(|server| {
                    server.now = server.now.max(start.elapsed());
                    server.answer(&call)
                })),
            };
            let answer = answer.filter(|_| fault != Some(RequestFault::AnswerLost));
            std::future::ready(answer.ok_or_else(transport::no_answer).map(|answer| {
                transport::response(answer, |watch| cluster.clone().follow(watch, start))
            }))
        })
    }

    /// Asks `rule` about each request that a [client](Self::client) sends from now on, and fails those for
    /// which it returns a fault. It takes the place of an earlier rule. A simulation does not use it.
    ///
    /// ```
    /// # use deltafifo::testing::{Cluster, RequestFault};
    /// # let cluster = Cluster::new();
    /// let mut faults = [RequestFault::Status(403), RequestFault::AnswerLost].into_iter();
    /// cluster.fail_requests(move |access| {
    ///     (access.verb == "create" && access.resource == "secrets").then(|| faults.next()).flatten()
    /// });
    /// ```
    pub fn fail_requests(
        &self,
        rule: impl FnMut(&Access) -> Option<RequestFault> + Send + 'static,
    ) {
        *self.0.rule.lock() = Some(Arc::new(OsMutex::new(rule)));
    }

    /// Returns the permissions that the requests of its clients have needed so far.
    #[must_use]
    pub fn permissions(&self) -> Permissions {
        self.with(|server| server.permissions.clone())
    }

    /// Returns what it has accepted with a warning, such as a CRD with CEL rules or an object with an unknown
    /// field. Each is also printed once.
    #[must_use]
    pub fn warnings(&self) -> Vec<String> {
        self.with(|server| server.warnings.iter().cloned().collect())
    }

    /// Applies the objects in YAML or JSON text, as `kubectl apply --server-side --force-conflicts`
    /// would. The text can have several documents, or a `List`. An object also gets the status that it
    /// has in the text, but not the metadata that only a server sets.
    ///
    /// # Errors
    ///
    /// Returns an error that names the line if the text is not YAML, or if the server refuses an object. The
    /// objects before that one have then been applied. A text of more than 64 MiB is refused.
    pub fn load(&self, yaml: &str) -> kube::Result<()> {
        for (line, object) in manifest::objects(yaml)? {
            self.apply(object).map_err(|status| Status {
                message: format!("in the document at line {line}: {}", status.message),
                ..status
            })?;
        }
        Ok(())
    }

    /// Returns the object under `key`, if there is one.
    ///
    /// # Panics
    ///
    /// Fails the test if `key` is not valid, or the object does not decode as `T`. The message names the
    /// object and the field.
    #[must_use]
    pub fn get<T>(&self, key: impl Display) -> Option<Arc<T>>
    where
        T: Resource<DynamicType = ()> + DeserializeOwned + Send + Sync + 'static,
    {
        let stored = self
            .request::<T>(Method::GET, key)
            .and_then(|it| self.with(|server| server.stored(&it)));
        match stored {
            Ok(stored) => Some(self.decode(&stored)),
            Err(status) if status.code == 404 => None,
            Err(status) => self.fail_test(status.message),
        }
    }

    /// Returns all objects of one kind, in the order of their keys.
    ///
    /// # Panics
    ///
    /// Like [`get`](Self::get), it fails the test if an object does not decode as `T`.
    #[must_use]
    pub fn list<T>(&self) -> Vec<Arc<T>>
    where
        T: Resource<DynamicType = ()> + DeserializeOwned + Send + Sync + 'static,
    {
        let resource = match self.resource::<T>() {
            Ok(resource) => resource,
            Err(status) if status.code == 404 => return Vec::new(),
            Err(status) => self.fail_test(status.message),
        };
        let all: Vec<Arc<Stored>> = self.with(|ApiServer { objects, .. }| {
            objects.at(&key(&resource, "", ""), objects.version()).into_values().cloned().collect()
        });
        all.iter().map(|object| self.decode(&object.in_version(&resource))).collect()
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
        serde_json::from_str(&self.send(&request)?).map_err(kube::Error::SerdeError)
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
        request.subresource = "status".to_owned();
        if request.resource.has_status() && request.body.get("status").is_some() {
            self.send(&request)?;
        }
        Ok(())
    }

    /// Deletes an object, or begins to if it has finalizers. As with kubectl, its dependents are collected
    /// once it is gone, also those of a Job.
    ///
    /// # Errors
    ///
    /// Returns the server's refusal, for example if there is no such object.
    pub fn delete<T: Resource<DynamicType = ()>>(&self, key: impl Display) -> kube::Result<()> {
        Ok(self.delete_in_background(self.request::<T>(Method::DELETE, key)?)?)
    }

    /// Forgets the history of changes, as etcd's compaction does. Each watch and each list in pages
    /// that is open now gets a 410, so its client has to list again.
    pub fn expire_watches(&self) {
        self.change(|server| server.objects.expire());
    }

    pub(super) fn with<R>(&self, read: impl FnOnce(&mut ApiServer) -> R) -> R {
        read(&mut self.0.server.lock())
    }

    /// Returns a cluster for a simulation, whose time only that simulation moves.
    pub(super) fn simulated() -> Self {
        Self::around(ApiServer::new(None))
    }

    /// Returns another cluster in the same state.
    pub(super) fn fork(&self) -> Self {
        Self::around(self.with(|server| server.clone()))
    }

    /// Deletes an object if it still exists.
    pub(super) fn delete_again(&self, object: &Stored) {
        let (namespace, name) = (text(&object.json, NAMESPACE), text(&object.json, NAME));
        let _ = self.delete_in_background(Request::new(
            Method::DELETE,
            Arc::clone(&object.resource),
            namespace,
            name,
        ));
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

    fn around(server: ApiServer) -> Self {
        let (changed, rule) = Default::default();
        Self(Arc::new(Shared { server: OsMutex::new(server), changed, rule }))
    }

    /// Returns the body of the answer.
    fn send(&self, request: &Request) -> Result<String, Status> {
        let answer = self.change(|server| server.handle(request))?;
        Ok(if let Answer::Whole(_, body) = answer { body } else { String::new() })
    }

    fn delete_in_background(&self, request: Request) -> Result<(), Status> {
        self.send(&Request { body: json!({"propagationPolicy": "Background"}), ..request })
            .map(drop)
    }

    fn apply(&self, mut object: Value) -> Result<(), Status> {
        SET_BY_SERVER
            .into_iter()
            .chain([MANAGED_FIELDS])
            .for_each(|path| put(&mut object, path, Value::Null));
        let has_name = !text(&object, NAME).is_empty();
        let mut request =
            self.request_for(if has_name { Method::PATCH } else { Method::POST }, object)?;
        request.content_type = writes::APPLY_PATCH.to_owned();
        let query = [("fieldManager", "kubectl"), ("force", "true")];
        request.query.extend(query.map(|(name, value)| (name.into(), value.into())));
        self.send(&request)?;
        request.subresource = "status".to_owned();
        let has_status = request.resource.has_status() && request.resource.built_in() != kinds::CRD;
        if has_name && has_status && !at(&request.body, STATUS).is_null() {
            self.send(&request)?;
        }
        Ok(())
    }

    fn resource<T: Resource<DynamicType = ()>>(&self) -> Result<Arc<resource::Resource>, Status> {
        self.with(|server| {
            let resource = server.resources.by_plural(&T::api_version(&()), &T::plural(&()));
            resource.map_err(|status| server.noted(status))
        })
    }

    fn request<T: Resource<DynamicType = ()>>(
        &self,
        method: Method,
        key: impl Display,
    ) -> Result<Request, Status> {
        let key: ObjectKey = key.to_string().parse().map_err(Status::bad_request)?;
        Ok(Request::new(
            method,
            self.resource::<T>()?,
            key.namespace().unwrap_or("default"),
            key.name(),
        ))
    }

    fn request_for(&self, method: Method, object: Value) -> Result<Request, Status> {
        let (api_version, kind) = (text(&object, &["apiVersion"]), text(&object, &["kind"]));
        if api_version.is_empty() || kind.is_empty() {
            return Err(Status::bad_request("each object must have an apiVersion and a kind"));
        }
        let resource = self.with(|server| server.resources.by_kind(api_version, kind))?;
        let namespace =
            Some(text(&object, NAMESPACE)).filter(|name| !name.is_empty()).unwrap_or("default");
        let request = Request::new(method, resource, namespace, text(&object, NAME));
        Ok(Request { body: object, ..request })
    }

    fn decode<T: DeserializeOwned + Send + Sync + 'static>(&self, object: &Stored) -> Arc<T> {
        let known = object.decoded.get().and_then(|decoded| Arc::clone(decoded).downcast().ok());
        known.unwrap_or_else(|| {
            let decoded = Arc::new(T::deserialize(&object.json).unwrap_or_else(|error| {
                let place = decode_or_explain::<T>(object.json.to_string().as_bytes()).err();
                let (object, place) = (object.describe(), place.unwrap_or_default());
                self.fail_test(format!("the test cannot decode {object}: {place} ({error})"))
            }));
            let _ = object.decoded.set(Arc::clone(&decoded) as _);
            decoded
        })
    }

    /// `None` or a shorter list would let an assertion pass that should fail.
    #[expect(clippy::panic, reason = "it is an assertion in the user's test")]
    fn fail_test(&self, why: String) -> ! {
        self.with(|server| _ = server.not_modelled.get_or_insert(why.clone()));
        panic!("{why}")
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
