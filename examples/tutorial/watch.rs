//! Step 1: watch the apps.

use deltafifo::controller::{Action, Controller};
use deltafifo::kube::Cache;

use super::app::App;

pub async fn run(client: kube::Client) -> anyhow::Result<()> {
    let cache = Cache::new(client.clone()).namespaces([client.default_namespace()]);
    let apps = cache.reader::<App>();

    Controller::new(&apps)
        .run_async(async move |key, cx| {
            match cx.object() {
                Some(app) => println!("{key} wants {} children", app.spec.children),
                None => println!("{key} is gone"),
            }
            Ok(Action::Done)
        })
        .await?;
    Ok(())
}
