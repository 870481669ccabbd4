//! A namespace on any server, with operators whose watches can be held up.

use std::borrow::Cow;
use std::fmt::Debug;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use deltafifo::controller::{Action, Context, Controller, Handle, KeyState};
use deltafifo::kube::manager::Manager;
use deltafifo::kube::{Cache, ObjectKey, Storable};
use futures_util::{StreamExt, TryStreamExt};
use http_body_util::{BodyExt, StreamBody};
use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
use kube::api::{DeleteParams, Patch};
use kube::core::{NamespaceResourceScope, ObjectMeta};
use kube::{Api, Client, Resource};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::{oneshot, watch};

pub const CRD: &str = include_str!("crd.yaml");

pub type Cx = Context<ObjectKey, Owner>;

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Owner {
    pub metadata: ObjectMeta,
    #[serde(flatten)]
    pub rest: serde_json::Map<String, Value>,
}

impl Owner {
    pub fn get(&self, name: &str) -> Value {
        self.rest.get(name).cloned().unwrap_or_default()
    }
}

impl Resource for Owner {
    type DynamicType = ();
    type Scope = NamespaceResourceScope;

    fn kind((): &()) -> Cow<'_, str> {
        "Owner".into()
    }

    fn group((): &()) -> Cow<'_, str> {
        "example.com".into()
    }

    fn version((): &()) -> Cow<'_, str> {
        "v1".into()
    }

    fn plural((): &()) -> Cow<'_, str> {
        "owners".into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

/// Returns an object of any type with this name, and with the members of `rest`.
pub fn object<T: Resource<DynamicType = ()> + DeserializeOwned>(name: &str, mut rest: Value) -> T {
    rest["metadata"]["name"] = name.into();
    (rest["apiVersion"], rest["kind"]) = (T::api_version(&()).into(), T::kind(&()).into());
    serde_json::from_value(rest).unwrap()
}

pub fn map(name: &str) -> ConfigMap {
    object(name, json!({"data": {"colour": "green"}}))
}

pub fn deployment() -> Value {
    let (labels, env) =
        (json!({"app": "web"}), json!([{"name": "A", "value": "1"}, {"name": "B", "value": "2"}]));
    let container = json!({"name": "web", "image": "web:1", "env": env, "args": ["-v"], "ports": [{"containerPort": 80}]});
    let pod = json!({"containers": [container], "nodeSelector": {"disk": "ssd"}});
    let template = json!({"metadata": {"labels": labels}, "spec": pod});
    json!({"spec": {"replicas": 1, "selector": {"matchLabels": labels}, "template": template}})
}

/// Polls until `look` gives what is `wanted`.
pub async fn until<S: Debug>(mut look: impl AsyncFnMut() -> S, wanted: impl Fn(&S) -> bool) -> S {
    let deadline = Instant::now() + Duration::from_secs(60);
    loop {
        let seen = look().await;
        if wanted(&seen) {
            return seen;
        }
        assert!(Instant::now() < deadline, "it stays at {seen:#?}");
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

#[derive(Clone)]
pub struct Site {
    pub admin: Client,
    pub namespace: String,
    /// Whether the server keeps `managedFields`.
    pub has_managed_fields: bool,
}

impl Site {
    /// Makes a namespace for a case.
    pub async fn new(admin: Client, case: &str, has_managed_fields: bool) -> Self {
        let name = String::from_iter(case.chars().filter(char::is_ascii_alphabetic).take(50));
        let site = Self { admin, namespace: name, has_managed_fields };
        site.add_namespace("").await;
        site
    }

    pub async fn add_namespace(&self, suffix: &str) -> String {
        let name = format!("{}{suffix}", self.namespace);
        let namespaces = Api::<Namespace>::all(self.admin.clone());
        namespaces.create(&Default::default(), &object(&name, json!({}))).await.unwrap();
        name
    }

    pub fn api<T: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(&self) -> Api<T> {
        Api::namespaced(self.admin.clone(), &self.namespace)
    }

    pub fn key(&self, name: &str) -> ObjectKey {
        ObjectKey::namespaced(&self.namespace, name)
    }

    pub async fn create<T: Namespaced>(&self, name: &str, rest: Value) -> T {
        self.api().create(&Default::default(), &object(name, rest)).await.unwrap()
    }

    pub async fn edit<T: Namespaced>(&self, name: &str, patch: Value) -> T {
        self.api().patch(name, &Default::default(), &Patch::Merge(patch)).await.unwrap()
    }

    pub async fn delete<T: Namespaced>(&self, name: &str, params: DeleteParams) {
        self.api::<T>().delete(name, &params).await.unwrap();
    }

    /// Waits until the object's JSON, which is null if there is none, is as wanted.
    pub async fn sees<T: Namespaced>(&self, name: &str, wanted: impl Fn(&Value) -> bool) -> Value {
        until(async || json!(self.api::<T>().get_opt(name).await.unwrap()), wanted).await
    }

    pub async fn maps(&self) -> Vec<String> {
        let all = self.api::<ConfigMap>().list(&Default::default()).await.unwrap();
        all.into_iter().filter_map(|map| map.metadata.name).collect()
    }

    /// Returns a manager that is not running yet.
    pub fn replica(&self) -> Replica {
        let wire = Arc::new(Wire::default());
        let manager = Manager::new(wire.client(self), &self.namespace).without_election();
        Replica { cache: manager.cache().namespaces([&self.namespace]), manager, wire }
    }

    /// Runs a controller of owners.
    pub fn run<R>(&self, handler: impl Fn(Cx) -> R + Send + Sync + 'static) -> Running
    where
        R: Future<Output = anyhow::Result<Action>> + Send + 'static,
    {
        let replica = self.replica();
        let controller = Controller::new(&replica.cache.reader()).workers(2);
        replica.run(controller, handler)
    }
}

pub trait Namespaced:
    Resource<DynamicType = (), Scope = NamespaceResourceScope>
    + Clone
    + Debug
    + Serialize
    + DeserializeOwned
{
}

impl<T> Namespaced for T where
    T: Resource<DynamicType = (), Scope = NamespaceResourceScope>
        + Clone
        + Debug
        + Serialize
        + DeserializeOwned
{
}

#[derive(Default)]
pub struct Wire {
    /// The watches whose URIs contain this deliver nothing.
    held: watch::Sender<Option<&'static str>>,
    /// The method and the URI of each request.
    sent: Mutex<Vec<String>>,
    pub loses_next_answer: AtomicBool,
    /// Writes whose URIs contain this get status 403.
    pub forbidden: Mutex<Option<&'static str>>,
}

impl Wire {
    pub fn hold(&self, watches: &'static str) {
        self.held.send_replace(Some(watches));
    }

    pub fn release(&self) {
        self.held.send_replace(None);
    }

    pub fn take_requests(&self) -> Vec<String> {
        std::mem::take(&mut self.sent.lock().unwrap())
    }

    pub fn take_writes(&self) -> Vec<String> {
        self.take_requests().into_iter().filter(|request| !request.starts_with("GET")).collect()
    }

    fn client(self: &Arc<Self>, site: &Site) -> Client {
        let (wire, server) = (Arc::clone(self), site.admin.clone());
        let send = move |request: http::Request<kube::client::Body>| {
            let (wire, server) = (Arc::clone(&wire), server.clone());
            async move {
                let (uri, is_write) = (request.uri().to_string(), !request.method().is_safe());
                wire.sent.lock().unwrap().push(format!("{} {uri}", request.method()));
                let response = match *wire.forbidden.lock().unwrap() {
                    Some(part) if is_write && uri.contains(part) => Some(forbidden()),
                    _ => None,
                };
                let response = if let Some(refusal) = response {
                    refusal
                } else {
                    server.send(request).await?
                };
                if is_write && wire.loses_next_answer.swap(false, SeqCst) {
                    return Err(kube::Error::Service("the answer was lost".into()));
                }
                let gate = move |frame| {
                    let (mut held, uri) = (wire.held.subscribe(), uri.clone());
                    async move {
                        let is_held = |part: &str| uri.contains("watch=true") && uri.contains(part);
                        _ = held.wait_for(|part| !part.is_some_and(is_held)).await;
                        frame
                    }
                };
                Ok(response.map(|body| {
                    StreamBody::new(
                        body.into_data_stream().map_ok(http_body::Frame::data).then(gate),
                    )
                }))
            }
        };
        Client::new(tower::service_fn(send), &site.namespace)
    }
}

fn forbidden() -> http::Response<kube::client::Body> {
    let status = json!({"kind": "Status", "status": "Failure", "code": 403, "reason": "Forbidden", "message": "no"});
    http::Response::builder().status(403).body(status.to_string().into_bytes().into()).unwrap()
}

pub struct Replica {
    pub manager: Manager,
    pub cache: Cache,
    pub wire: Arc<Wire>,
}

impl Replica {
    pub fn run<T: Storable + Send + Sync + 'static, R>(
        mut self,
        controller: Controller<ObjectKey, T>,
        handler: impl Fn(Context<ObjectKey, T>) -> R + Send + Sync + 'static,
    ) -> Running
    where
        R: Future<Output = anyhow::Result<Action>> + Send + 'static,
    {
        let (handle, calls) = (controller.handle(), Arc::new(Mutex::new(Vec::new())));
        let ended = Arc::clone(&calls);
        self.manager.add(controller, move |key, cx| {
            let (run, ended) = (handler(cx), Arc::clone(&ended));
            async move {
                let result = run.await;
                ended.lock().unwrap().push(key);
                result
            }
        });
        let (_stop, stopped) = oneshot::channel();
        tokio::spawn(self.manager.run_until(stopped));
        Running { handle, wire: self.wire, calls, _stop }
    }
}

/// A manager, which stops when this is dropped.
pub struct Running {
    pub handle: Handle<ObjectKey>,
    pub wire: Arc<Wire>,
    calls: Arc<Mutex<Vec<ObjectKey>>>,
    _stop: oneshot::Sender<()>,
}

impl Running {
    pub fn calls(&self, key: &ObjectKey) -> usize {
        self.calls.lock().unwrap().iter().filter(|it| *it == key).count()
    }

    /// Waits until the handler has been called for the key, and the key has this state.
    pub async fn reaches(&self, key: &ObjectKey, state: KeyState) {
        let look = async || (self.calls(key), self.handle.explain(key));
        until(look, |(calls, report)| *calls > 0 && report.state == state).await;
    }

    /// Runs the key again, and waits until it is at rest.
    pub async fn rerun(&self, key: &ObjectKey) {
        self.reaches(key, KeyState::Idle).await;
        let before = self.calls(key);
        self.handle.trigger(key.clone());
        until(async || self.calls(key), |calls| *calls > before).await;
        self.reaches(key, KeyState::Idle).await;
    }

    pub async fn fails_with(&self, key: &ObjectKey, part: &str) {
        let look = async || self.handle.explain(key);
        until(look, |report| report.last_error.as_ref().is_some_and(|it| it.contains(part))).await;
    }

    pub async fn stop(self) {
        assert!(self.handle.stop_async(Duration::from_secs(60)).await.unfinished.is_empty());
    }
}
