//! An object leaves a selected store, and the server cannot say whether it still exists.

use deltafifo::controller::{Controller, Handle, KeyState};
use deltafifo::kube::{Cache, KnownScope, ObjectKey};
use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::api::rbac::v1::ClusterRoleBinding;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::ListParams;
use kube::{Api, Client, Resource};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::harness::*;

/// The part of a URI that marks the check.
const CHECK: &str = "leaves";

/// Starting a server takes longer than these checks do, so they share one.
#[tokio::test(flavor = "multi_thread")]
async fn the_key_ends_and_nothing_is_kept_for_it() {
    let cluster = Cluster::start().await;
    let admin = cluster.admin().await;
    when_its_definition_is_gone(&admin).await;
    when_the_check_is_forbidden(&admin, cluster.client(User::Guest).await).await;
    when_its_namespace_is_no_longer_watched(&admin).await;
}

async fn when_its_definition_is_gone(admin: &Client) {
    let widgets = Widget::install(admin).await;
    create(&widgets, "leaves", labelled(Widget::sized(1), "web")).await;
    let selected = Selected::start::<Widget>(admin.clone()).await;
    selected.tap.hold(CHECK);
    edit(&widgets, "leaves", labelled(json!({}), "db")).await;
    selected.tap.holding(CHECK).await;
    delete(&Api::<CustomResourceDefinition>::all(admin.clone()), "widgets.example.com").await;
    is_refused_with(404, &widgets).await;
    selected.tap.release();
    assert_eq!(selected.ends().await, ["leaves exists", "leaves was deleted"]);
}

async fn when_the_check_is_forbidden(admin: &Client, guest: Client) {
    let maps = Api::<ConfigMap>::default_namespaced(admin.clone());
    create(&maps, "leaves", labelled(json!({}), "web")).await;
    grant(admin, &["list", "watch"], &["configmaps"]).await;
    let selected = Selected::start::<ConfigMap>(guest.clone()).await;
    // A watch that is open outlives its permission.
    delete(&Api::<ClusterRoleBinding>::all(admin.clone()), "list-watch-configmaps").await;
    is_refused_with(403, &Api::<ConfigMap>::default_namespaced(guest)).await;
    edit(&maps, "leaves", labelled(json!({}), "db")).await;
    assert_eq!(selected.ends().await, ["leaves exists"]);
}

async fn when_its_namespace_is_no_longer_watched(admin: &Client) {
    let maps = Api::<ConfigMap>::default_namespaced(admin.clone());
    edit(&maps, "leaves", labelled(json!({}), "web")).await;
    let selected = Selected::start::<ConfigMap>(admin.clone()).await;
    selected.tap.hold(CHECK);
    edit(&maps, "leaves", labelled(json!({}), "db")).await;
    selected.tap.holding(CHECK).await;
    selected.cache.set_namespaces(["kube-public"]).unwrap();
    assert_eq!(selected.ends().await, ["leaves exists"]);
}

/// A controller of the objects that have the label `app=web`.
struct Selected {
    cache: Cache,
    tap: Tap,
    log: Log,
    handle: Handle<ObjectKey>,
}

impl Selected {
    async fn start<T>(client: Client) -> Self
    where
        T: Resource<DynamicType = (), Scope: KnownScope> + DeserializeOwned + Send + Sync + 'static,
    {
        let (tap, log) = (Tap::default(), Log::default());
        let cache = Cache::new(tap.client(client)).namespaces(["default"]);
        let controller = Controller::new(&cache.select::<T>().labels("app=web").reader());
        let (handle, handler_log) = (controller.handle(), log.clone());
        tokio::spawn(controller.run_async(async move |_, cx| handler_log.note_fate(&cx)));
        log.says("leaves exists").await;
        tap.watching().await;
        Self { cache, tap, log, handle }
    }

    /// Waits until the controller has checked once and forgotten the key. Returns what its handler
    /// was told.
    async fn ends(self) -> Vec<String> {
        let report = || self.handle.explain(&key("leaves"));
        until("it is forgotten", report, |it| it.state == KeyState::Idle && it.reason.is_none())
            .await;
        assert_eq!(self.tap.seen(CHECK).len(), 1);
        let stopped = self.handle.stop_async(PATIENCE).await;
        assert_eq!((stopped.pending, stopped.parked), (0, 0));
        self.log.lines()
    }
}

fn labelled(mut object: Value, app: &str) -> Value {
    object["metadata"] = json!({"labels": {"app": app}});
    object
}

async fn is_refused_with<T: Clone + DeserializeOwned + std::fmt::Debug>(code: u16, api: &Api<T>) {
    eventually("lists are refused", async || match api.list(&ListParams::default()).await {
        Err(kube::Error::Api(status)) if status.code == code => Ok(()),
        other => Err(other),
    })
    .await;
}
