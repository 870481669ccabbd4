//! The operator's reconcile logic. It does no I/O of its own, so a test can run it without a
//! server.

use deltafifo::Reader;
use deltafifo::controller::{Action, Context, Controller, Failure};
use deltafifo::kube::{ObjectKey, generation};
use k8s_openapi::api::core::v1::ConfigMap;

use super::app::{App, AppStatus};

pub type Cx = Context<ObjectKey, App>;

#[derive(Clone)]
pub struct Stores {
    pub apps: Reader<ObjectKey, App>,
    pub configs: Reader<ObjectKey, ConfigMap>,
    pub children: Reader<ObjectKey, ConfigMap>,
}

/// The operator's writes. Each goes through `cx`, so that the app's next run sees it.
pub trait Cluster {
    async fn create_child(&self, cx: &Cx, child: ConfigMap) -> Result<(), Failure>;
    /// Fails if the child has changed since it was read.
    async fn update_child(&self, cx: &Cx, child: ConfigMap) -> Result<(), Failure>;
    async fn delete_child(&self, cx: &Cx, child: &ConfigMap) -> Result<(), Failure>;
    /// Fails if the app has changed since it was read.
    async fn set_status(&self, cx: &Cx, app: &App, status: AppStatus) -> Result<(), Failure>;
    /// Fails if the app has changed since it was read.
    async fn set_finalizers(&self, cx: &Cx, app: &App, names: Vec<String>) -> Result<(), Failure>;
}

/// Declares the controller. It needs no mapping from a ConfigMap to the apps that name it, because
/// an app runs again when anything that it read changes.
pub fn controller(stores: &Stores) -> Controller<ObjectKey, App> {
    Controller::new(&stores.apps).filter(generation).owns(&stores.children).reads(&stores.configs)
}

pub async fn reconcile(
    cx: &Cx,
    stores: &Stores,
    cluster: &impl Cluster,
) -> Result<Action, Failure> {
    let Some(app) = cx.object() else { return Ok(Action::Done) };
    // These include every child that the last run created, however far the watch lags.
    let mut children = cx.owned(&stores.children)?;

    if app.metadata.deletion_timestamp.is_some() {
        for child in children.iter().filter(|it| it.metadata.deletion_timestamp.is_none()) {
            cluster.delete_child(cx, child).await?;
        }
        if children.is_empty() && app.has_finalizer() {
            cluster.set_finalizers(cx, &app, app.other_finalizers()).await?;
        }
        return Ok(Action::Done);
    }
    if !app.has_finalizer() {
        cluster.set_finalizers(cx, &app, app.finalizers_with_ours()).await?;
        return Ok(Action::Done); // That change brings the next run.
    }

    children.retain(|child| child.metadata.deletion_timestamp.is_none());
    children.sort_by(|left, right| left.metadata.name.cmp(&right.metadata.name));
    for surplus in children.split_off(app.spec.children.min(children.len())) {
        cluster.delete_child(cx, &surplus).await?;
    }
    let config = cx.get(&stores.configs, &app.config_key())?;
    if let Some(config) = &config {
        for stale in children.iter().filter(|child| child.data != config.data) {
            let child = ConfigMap { data: config.data.clone(), ..ConfigMap::clone(stale) };
            cluster.update_child(cx, child).await?;
        }
        for _ in children.len()..app.spec.children {
            cluster.create_child(cx, app.new_child(config)).await?;
        }
    }

    // Each write to a child triggers another run, which updates the status to include that write.
    let status = app.status_of(&children, config.as_deref());
    if status != app.status {
        cluster.set_status(cx, &app, status).await?;
    }
    Ok(Action::Done)
}
