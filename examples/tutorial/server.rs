//! Step 3: the operator's writes, on a real API server.

use deltafifo::controller::Failure;
use deltafifo::kube::Cache;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{Api, DeleteParams, Patch, PatchParams, PostParams, ResourceExt};

use super::app::{App, AppStatus};
use super::reconcile::{Cx, Stores, Writer, controller, reconcile};

struct Server {
    stores: Stores,
    apps: Api<App>,
    maps: Api<ConfigMap>,
}

impl Writer for Server {
    fn stores(&self) -> &Stores {
        &self.stores
    }

    async fn create(&self, cx: &Cx, child: ConfigMap) -> Result<(), Failure> {
        cx.write(&self.stores.maps, self.maps.create(&PostParams::default(), &child)).await?;
        Ok(())
    }

    async fn delete(&self, cx: &Cx, child: &ConfigMap) -> Result<(), Failure> {
        let (name, params) = (child.name_any(), DeleteParams::default());
        Ok(cx.delete(&self.stores.maps, child, self.maps.delete(&name, &params)).await?)
    }

    async fn set_status(&self, cx: &Cx, app: &App, status: AppStatus) -> Result<(), Failure> {
        let (name, params) = (app.name_any(), PatchParams::default());
        let patch = Patch::Merge(serde_json::json!({ "status": status }));
        cx.write(&self.stores.apps, self.apps.patch_status(&name, &params, &patch)).await?;
        Ok(())
    }
}

pub async fn run(client: kube::Client) -> anyhow::Result<()> {
    let cache = Cache::new(client.clone()).namespaces([client.default_namespace()]);
    let server = Server {
        stores: Stores { apps: cache.reader(), maps: cache.reader() },
        apps: Api::default_namespaced(client.clone()),
        maps: Api::default_namespaced(client),
    };
    controller(&server.stores)
        .on_failure(|key, failure| eprintln!("{key}: {}", failure.message()))
        .run_async(async |_key, cx| reconcile(&cx, &server).await)
        .await?;
    Ok(())
}
