//! The controller of apps, whose children have generated names. It writes through plain `Api`s, so only
//! the client keeps it from making duplicates.

use std::sync::Arc;

use deltafifo::Reader;
use deltafifo::controller::{Action, Context, Controller, Failure};
use deltafifo::kube::{Cache, ObjectKey, generation};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions};
use kube::{Api, ResourceExt};
use serde_json::json;

use super::app::{App, CHILD_LABEL};

type Cx = Context<ObjectKey, App>;

/// The stores that the controller reads, and the APIs that it writes to in the client's namespace.
pub struct Apps {
    apps: Reader<ObjectKey, App>,
    pub configs: Reader<ObjectKey, ConfigMap>,
    children: Reader<ObjectKey, ConfigMap>,
    app_api: Api<App>,
    child_api: Api<ConfigMap>,
}

impl Apps {
    pub fn new(cache: &Cache) -> Arc<Self> {
        Arc::new(Self {
            apps: cache.reader(),
            configs: cache.select().labels(format!("!{CHILD_LABEL}")).reader(),
            children: cache.select().labels(CHILD_LABEL).reader(),
            app_api: Api::default_namespaced(cache.client()),
            child_api: Api::default_namespaced(cache.client()),
        })
    }

    /// Declares the controller. It needs no mapping from a ConfigMap to the apps that name it,
    /// because an app runs again when anything that it read changes.
    pub fn controller(&self) -> Controller<ObjectKey, App> {
        // A status that lands late may be out of date, so a change of status runs the app too.
        Controller::new(&self.apps)
            .filter(generation)
            .filter(|app| app.status.clone())
            .owns(&self.children)
            .reads(&self.configs)
    }

    pub async fn reconcile(self: Arc<Self>, cx: Cx) -> Result<Action, Failure> {
        let Some(app) = cx.object() else { return Ok(Action::Done) };
        // These include every child that the last run created, however far the watch lags.
        let mut children = cx.owned(&self.children)?;
        let has_children = !children.is_empty();
        children.retain(|child| child.metadata.deletion_timestamp.is_none());

        if app.metadata.deletion_timestamp.is_some() {
            for child in &children {
                self.delete_child(child).await?;
            }
            if !has_children && app.has_finalizer() {
                self.set_finalizers(&cx, &app, app.other_finalizers()).await?;
            }
            return Ok(Action::Done);
        }
        if !app.has_finalizer() {
            self.set_finalizers(&cx, &app, app.finalizers_with_ours()).await?;
            return Ok(Action::Done); // That change brings the next run.
        }

        children.sort_by(|left, right| left.metadata.name.cmp(&right.metadata.name));
        for surplus in children.split_off(app.spec.children.min(children.len())) {
            self.delete_child(&surplus).await?;
        }
        let (config, params) = (cx.get(&self.configs, &app.config_key())?, PostParams::default());
        if let Some(config) = &config {
            for stale in children.iter().filter(|child| child.data != config.data) {
                let child = ConfigMap { data: config.data.clone(), ..ConfigMap::clone(stale) };
                let key = ObjectKey::of(&child).ok_or("the child has no name")?;
                self.child_api.replace(key.name(), &params, &child).await?;
            }
            for _ in children.len()..app.spec.children {
                let child = app.new_child(config);
                self.child_api.create(&params, &child).await?;
            }
        }

        // Each write to a child triggers another run, which updates the status to include that write.
        let status = app.status_of(&children, config.as_deref());
        if status != app.status {
            let metadata = json!({"resourceVersion": app.resource_version()});
            let (patch, params) = (
                Patch::Merge(json!({"metadata": metadata, "status": status})),
                PatchParams::default(),
            );
            self.app_api.patch_status(cx.key().name(), &params, &patch).await?;
        }
        Ok(Action::Done)
    }

    async fn delete_child(&self, child: &ConfigMap) -> kube::Result<()> {
        let same_child = Preconditions { uid: child.uid(), resource_version: None };
        let (name, params) = (child.name_any(), DeleteParams::default().preconditions(same_child));
        match self.child_api.delete(&name, &params).await {
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
            answer => answer.map(drop),
        }
    }

    /// Fails if the app has changed since it was read.
    async fn set_finalizers(&self, cx: &Cx, app: &App, names: Vec<String>) -> kube::Result<App> {
        let metadata = json!({"resourceVersion": app.resource_version(), "finalizers": names});
        let (patch, params) = (Patch::Merge(json!({"metadata": metadata})), PatchParams::default());
        self.app_api.patch(cx.key().name(), &params, &patch).await
    }
}
