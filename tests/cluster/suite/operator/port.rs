//! The operator's `reconcile`, step for step, on kube-runtime's `Controller`.

use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{DeleteParams, ListParams, Patch, PatchParams, PostParams};
use kube::runtime::controller::{self, Action};
use kube::runtime::reflector::{self, ObjectRef, Store};
use kube::runtime::{Controller, WatchStreamExt, watcher};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};

use super::app::{App, CHILD_LABEL};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Port {
    /// Each read of a store becomes a read of a reflector's store.
    Direct,
    /// It also maps each ConfigMap to its apps, and asks the server before it changes how many
    /// children there are.
    Guarded,
}

struct State {
    port: Port,
    apps: Api<App>,
    maps: Api<ConfigMap>,
    configs: Store<ConfigMap>,
    children: Store<ConfigMap>,
}

pub async fn run(client: Client, port: Port) {
    let (apps, maps) = (Api::default_namespaced(client.clone()), Api::default_namespaced(client));
    let reflect = |labels: &str| {
        let (store, writer) = reflector::store::<ConfigMap>();
        let events = watcher(maps.clone(), watcher::Config::default().labels(labels));
        (store, events.default_backoff().reflect(writer).touched_objects())
    };
    let (configs, config_changes) = reflect(&format!("!{CHILD_LABEL}"));
    let (children, child_changes) = reflect(CHILD_LABEL);

    let controller = Controller::<App>::new(apps.clone(), watcher::Config::default())
        .with_config(controller::Config::default().concurrency(8))
        .owns_stream(child_changes);
    let known = controller.store();
    // With no mapping, the stream only keeps the store of ConfigMaps up to date.
    let controller = controller.watches_stream(config_changes, move |config| match port {
        Port::Direct => Vec::new(),
        Port::Guarded => {
            let users = known.state_filter(|app| app.spec.config == config.name_any());
            users.iter().map(|app| ObjectRef::from_obj(&**app)).collect()
        }
    });
    let state = Arc::new(State { port, apps, maps, configs, children });
    let retry = |_, _: &_, _| Action::requeue(Duration::from_secs(2));
    controller.run(reconcile, retry, state).for_each(|_| ready(())).await;
}

async fn reconcile(app: Arc<App>, state: Arc<State>) -> kube::Result<Action> {
    state.children.wait_until_ready().await.unwrap();
    state.configs.wait_until_ready().await.unwrap();
    let (maps, post) = (&state.maps, PostParams::default());
    let mut children = state.children_of(&app).await?;

    if app.metadata.deletion_timestamp.is_some() {
        for child in &children {
            state.delete(child).await?;
        }
        if children.is_empty() && app.has_finalizer() {
            state.set_finalizers(&app, app.other_finalizers()).await?;
        }
        return Ok(Action::await_change());
    }
    if !app.has_finalizer() {
        state.set_finalizers(&app, app.finalizers_with_ours()).await?;
        return Ok(Action::await_change());
    }

    children.sort_by_key(|child| child.name_any());
    for surplus in children.split_off(app.spec.children.min(children.len())) {
        state.delete(&surplus).await?;
    }
    let config = state.configs.get(&app.config_key().to_object_ref(()));
    if let Some(config) = &config {
        for stale in children.iter().filter(|child| child.data != config.data) {
            let child = ConfigMap { data: config.data.clone(), ..ConfigMap::clone(stale) };
            maps.replace(&child.name_any(), &post, &child).await?;
        }
        for _ in children.len()..app.spec.children {
            maps.create(&post, &app.new_child(config)).await?;
        }
    }

    let status = app.status_of(&children, config.as_deref());
    if status != app.status {
        let patch = if_unchanged(&app, json!({"status": status}));
        state.apps.patch_status(&app.name_any(), &PatchParams::default(), &patch).await?;
    }
    Ok(Action::await_change())
}

impl State {
    async fn children_of(&self, app: &App) -> kube::Result<Vec<Arc<ConfigMap>>> {
        let uid = app.uid().unwrap();
        let cached = self.children.state_filter(|child| child.labels()[CHILD_LABEL] == uid);
        if self.port == Port::Direct || cached.len() == app.spec.children {
            return Ok(cached);
        }
        let params = ListParams::default().labels(&format!("{CHILD_LABEL}={uid}"));
        Ok(self.maps.list(&params).await?.into_iter().map(Arc::new).collect())
    }

    async fn delete(&self, child: &ConfigMap) -> kube::Result<()> {
        match self.maps.delete(&child.name_any(), &DeleteParams::default()).await {
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
            answer => answer.map(drop),
        }
    }

    async fn set_finalizers(&self, app: &App, names: Vec<String>) -> kube::Result<App> {
        let patch = if_unchanged(app, json!({"metadata": {"finalizers": names}}));
        self.apps.patch(&app.name_any(), &PatchParams::default(), &patch).await
    }
}

fn if_unchanged(app: &App, mut patch: Value) -> Patch<Value> {
    patch["metadata"]["resourceVersion"] = app.resource_version().into();
    Patch::Merge(patch)
}
