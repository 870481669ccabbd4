//! Step 3: the whole logic, on a manager.

use deltafifo::Reader;
use deltafifo::controller::{Action, Context, Controller};
use deltafifo::kube::ObjectKey;
use deltafifo::kube::manager::{Manager, Shards};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{Api, DeleteParams, Patch, PatchParams, PostParams, ResourceExt};
use serde_json::json;

use super::app::App;

#[derive(Clone)]
struct State {
    apps: Reader<ObjectKey, App>,
    maps: Reader<ObjectKey, ConfigMap>,
    client: kube::Client,
}

pub async fn run(manager: Manager) -> anyhow::Result<()> {
    let (client, mut manager) = (manager.client(), manager.shards(Shards::by_name(3)));
    let cache = manager.cache().namespaces([client.default_namespace()]);
    let state = State { apps: cache.reader(), maps: cache.reader(), client };

    let controller = Controller::new(&state.apps).owns(&state.maps).workers(4);
    manager.add(controller, move |_key, cx| reconcile(cx, state.clone()));
    Ok(manager.run().await?)
}

async fn reconcile(cx: Context<ObjectKey, App>, state: State) -> anyhow::Result<Action> {
    let State { apps, maps, client } = state;
    let Some(app) = cx.object() else { return Ok(Action::Done) };
    let (config, children) = (cx.get(&maps, &app.config_key())?, cx.owned(&maps)?);

    if let Some(config) = &config {
        let (api, mut kept) = (Api::<ConfigMap>::default_namespaced(client.clone()), 0);
        for child in &children {
            if child.data == config.data && kept < app.spec.children {
                kept += 1;
            } else {
                let (name, params) = (child.name_any(), DeleteParams::default());
                cx.delete(&maps, child, api.delete(&name, &params)).await?;
            }
        }
        for _ in kept..app.spec.children {
            cx.write(&maps, api.create(&PostParams::default(), &app.new_child(config))).await?;
        }
    }

    let status = app.status_of(&children, config.as_deref());
    if status != app.status {
        let (api, params) = (Api::<App>::default_namespaced(client), PatchParams::default());
        let unless_changed = json!({"resourceVersion": app.resource_version()});
        let patch = Patch::Merge(json!({"metadata": unless_changed, "status": status}));
        cx.write_to(&apps, cx.key(), api.patch_status(cx.key().name(), &params, &patch)).await?;
    }
    Ok(Action::Done)
}
