//! The operator's watches and writes, on a real API server.

use deltafifo::controller::Failure;
use deltafifo::kube::{Cache, ObjectKey};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions};
use kube::{Api, Client, ResourceExt};
use serde_json::json;

use super::app::{App, AppStatus, CHILD_LABEL};
use super::reconcile::{Cluster, Cx, Stores};

/// Works in the client's default namespace.
pub struct Server {
    pub stores: Stores,
    apps: Api<App>,
    children: Api<ConfigMap>,
}

impl Server {
    pub fn new(client: &Client, cache: &Cache) -> Self {
        let stores = Stores {
            apps: cache.reader(),
            configs: cache.select().labels(format!("!{CHILD_LABEL}")).reader(),
            children: cache.select().labels(CHILD_LABEL).reader(),
        };
        Self {
            stores,
            apps: Api::default_namespaced(client.clone()),
            children: Api::default_namespaced(client.clone()),
        }
    }
}

impl Cluster for Server {
    async fn create_child(&self, cx: &Cx, child: ConfigMap) -> Result<(), Failure> {
        let params = PostParams::default();
        cx.write(&self.stores.children, self.children.create(&params, &child)).await?;
        Ok(())
    }

    async fn update_child(&self, cx: &Cx, child: ConfigMap) -> Result<(), Failure> {
        let (name, params) = (child.name_any(), PostParams::default());
        let request = self.children.replace(&name, &params, &child);
        let key = ObjectKey::of(&child).ok_or("the child has no name")?;
        cx.write_to(&self.stores.children, &key, request).await?;
        Ok(())
    }

    async fn delete_child(&self, cx: &Cx, child: &ConfigMap) -> Result<(), Failure> {
        let same_child = Preconditions { uid: child.uid(), resource_version: None };
        let (name, params) = (child.name_any(), DeleteParams::default().preconditions(same_child));
        cx.delete(&self.stores.children, child, self.children.delete(&name, &params)).await?;
        Ok(())
    }

    async fn set_status(&self, cx: &Cx, app: &App, status: AppStatus) -> Result<(), Failure> {
        let metadata = json!({"resourceVersion": app.resource_version()});
        let patch = Patch::Merge(json!({"metadata": metadata, "status": status}));
        let (name, params) = (app.name_any(), PatchParams::default());
        let request = self.apps.patch_status(&name, &params, &patch);
        cx.write_to(&self.stores.apps, cx.key(), request).await?;
        Ok(())
    }

    async fn set_finalizers(&self, cx: &Cx, app: &App, names: Vec<String>) -> Result<(), Failure> {
        let metadata = json!({"resourceVersion": app.resource_version(), "finalizers": names});
        let patch = Patch::Merge(json!({"metadata": metadata}));
        let (name, params) = (app.name_any(), PatchParams::default());
        cx.write_to(&self.stores.apps, cx.key(), self.apps.patch(&name, &params, &patch)).await?;
        Ok(())
    }
}
