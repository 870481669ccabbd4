//! Step 3: what the operator decides, apart from how it writes.

use deltafifo::Reader;
use deltafifo::controller::{Action, Context, Controller, Failure};
use deltafifo::kube::{ObjectKey, generation};
use k8s_openapi::api::core::v1::ConfigMap;

use super::app::{App, AppStatus};

pub type Cx = Context<ObjectKey, App>;

pub struct Stores {
    pub apps: Reader<ObjectKey, App>,
    pub maps: Reader<ObjectKey, ConfigMap>,
}

pub trait Writer {
    fn stores(&self) -> &Stores;
    async fn create(&self, cx: &Cx, child: ConfigMap) -> Result<(), Failure>;
    async fn delete(&self, cx: &Cx, child: &ConfigMap) -> Result<(), Failure>;
    async fn set_status(&self, cx: &Cx, app: &App, status: AppStatus) -> Result<(), Failure>;
}

pub fn controller(stores: &Stores) -> Controller<ObjectKey, App> {
    Controller::new(&stores.apps).owns(&stores.maps).filter(generation).workers(4)
}

pub async fn reconcile(cx: &Cx, writer: &impl Writer) -> Result<Action, Failure> {
    let maps = &writer.stores().maps;
    let Some(app) = cx.object() else { return Ok(Action::Done) };
    let (config, children) = (cx.get(maps, &app.config_key())?, cx.owned(maps)?);

    if let Some(config) = &config {
        let mut kept = 0;
        for child in &children {
            if child.data == config.data && kept < app.spec.children {
                kept += 1;
            } else {
                writer.delete(cx, child).await?;
            }
        }
        for _ in kept..app.spec.children {
            writer.create(cx, app.new_child(config)).await?;
        }
    }

    let status = app.status_of(&children, config.as_deref());
    if status != app.status {
        writer.set_status(cx, &app, status).await?;
    }
    Ok(Action::Done)
}
