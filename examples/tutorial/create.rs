//! Step 2: create the children.

use deltafifo::controller::{Action, Controller};
use deltafifo::kube::Cache;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{Api, PostParams};

use super::app::App;

pub async fn run(client: kube::Client) -> anyhow::Result<()> {
    let cache = Cache::new(client.clone()).namespaces([client.default_namespace()]);
    let (apps, maps) = (cache.reader::<App>(), cache.reader::<ConfigMap>());
    let api = Api::<ConfigMap>::default_namespaced(client);

    Controller::new(&apps)
        .owns(&maps)
        .on_failure(|key, failure| eprintln!("{key}: {}", failure.message()))
        .run_async(async move |key, cx| {
            let Some(app) = cx.object() else { return Ok(Action::Done) };
            let Some(config) = cx.get(&maps, &app.config_key())? else {
                println!("{key} is waiting for the ConfigMap {}", app.spec.config);
                return Ok(Action::Done);
            };
            for _ in cx.owned(&maps)?.len()..app.spec.children {
                let child = app.new_child(&config);
                cx.write(&maps, api.create(&PostParams::default(), &child)).await?;
                println!("{key} has a new child");
            }
            Ok(Action::Done)
        })
        .await?;
    Ok(())
}
