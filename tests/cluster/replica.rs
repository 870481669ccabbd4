//! One replica of a manager, as a process that tests can signal. It has one thread for all but the
//! election, so a handler that blocks holds everything else up.
//!
//! Its arguments are `setting=value`. It prints a line for each thing that it does: a verb, a key, and
//! the microseconds since 1970. Its log goes to stderr.

#[path = "../copier/app.rs"]
mod app;
#[path = "../copier/reconcile.rs"]
mod reconcile;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use deltafifo::Reader;
use deltafifo::controller::{Action, Context, Controller};
use deltafifo::kube::ObjectKey;
use deltafifo::kube::manager::{Manager, Shards};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{Patch, PatchParams};
use kube::{Api, Config};
use serde_json::json;

fn say(verb: &str, key: &str) {
    println!("{verb} {key} {}", SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros());
}

/// Says when some work starts, and when it ends or is cancelled.
struct Work(String);

impl Work {
    fn start(key: &str) -> Self {
        say("start", key);
        Self(key.to_owned())
    }
}

impl Drop for Work {
    fn drop(&mut self) {
        say("end", &self.0);
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let arguments: Vec<String> = std::env::args().collect();
    let settings: HashMap<&str, &str> =
        arguments.iter().filter_map(|it| it.split_once('=')).collect();
    let setting =
        |name: &str, default: &'static str| settings.get(name).copied().unwrap_or(default);
    let seconds =
        |name: &str, default: &'static str| setting(name, default).parse().map(Duration::from_secs);
    let (lease, renew, retry) =
        (seconds("lease", "15")?, seconds("renew", "10")?, seconds("retry", "2")?);
    let (name, count) = (setting("name", "test"), setting("shards", "1").parse()?);
    let is_divided = setting("cache", "whole") == "sharded";

    let mut manager = Manager::connect(Config::infer().await?, name)
        .await?
        .shards(if is_divided { Shards::by_namespace(count) } else { Shards::by_name(count) })
        .election(|election| election.timing(lease, renew, retry))
        .serve("127.0.0.1:0");
    let cache = if is_divided { manager.sharded_cache() } else { manager.cache() };
    if setting("objects", "maps") == "apps" {
        let apps = reconcile::Apps::new(&cache);
        manager.add(apps.controller().workers(4), move |key, cx| {
            let run = Arc::clone(&apps).reconcile(cx);
            async move {
                let _work = Work::start(key.name());
                run.await
            }
        });
    } else if let Some(rows) = settings.get("rows").map(PathBuf::from) {
        let maps = cache.select::<ConfigMap>().labels(format!("test={name}")).reader();
        manager.add(Controller::new(&maps).workers(2), move |_, cx| mirror(cx, rows.clone()));
    } else {
        let maps = cache.select::<ConfigMap>().labels(format!("test={name}")).reader();
        let api = Api::default_namespaced(manager.client());
        let controller = Controller::new(&maps).workers(8);
        manager.add(controller, move |_, cx| obey(cx, maps.clone(), api.clone()));
    }
    manager.add_task("lead", async |term| {
        let _work = Work::start("lead");
        term.ending().await;
        anyhow::Ok(())
    });
    manager.add_task_everywhere("ready", async move |_| {
        cache.wait_synced_async(Duration::MAX).await.map(|()| say("ready", "-"))
    });
    Ok(manager.run().await?)
}

/// The manual's handler. A row is a file that holds the uid of its object, and is slow to remove.
async fn mirror(cx: Context<ObjectKey, ConfigMap>, rows: PathBuf) -> anyhow::Result<Action> {
    let (_work, row) = (Work::start(cx.key().name()), rows.join(cx.key().name()));
    if let Some(map) = cx.object() {
        std::fs::write(row, map.metadata.uid.as_deref().unwrap_or_default())?;
    } else if let Ok(uid) = std::fs::read_to_string(&row) {
        tokio::time::sleep(Duration::from_millis(300)).await;
        std::fs::remove_file(row)?;
        say("removed", &uid);
    }
    Ok(Action::Done)
}

/// Does what the ConfigMap's data says.
async fn obey(
    cx: Context<ObjectKey, ConfigMap>,
    maps: Reader<ObjectKey, ConfigMap>,
    api: Api<ConfigMap>,
) -> anyhow::Result<Action> {
    const POLL: Duration = Duration::from_millis(10);

    let name = cx.key().name();
    let _work = Work::start(name);
    let Some(data) = cx.object().map(|map| map.data.clone().unwrap_or_default()) else {
        say("clean", name);
        return Ok(Action::Done);
    };
    let is_missing = |order: &str| data.get(order).is_some_and(|file| !Path::new(file).exists());
    while is_missing("block-until") {
        std::thread::sleep(POLL);
    }
    while is_missing("wait-until") {
        tokio::time::sleep(POLL).await;
    }
    if data.contains_key("count") {
        say("holds", &maps.len().to_string());
    }
    if data.contains_key("sign") {
        let patch = Patch::Merge(
            json!({"data": {format!("signed-in-term-{}", cx.term().unwrap_or(0)): ""}}),
        );
        let signed =
            cx.write_to(&maps, cx.key(), api.patch(name, &PatchParams::default(), &patch)).await;
        say(if signed.is_ok() { "signed" } else { "refused" }, name);
    }
    let Some(millis) = data.get("repeat-for-ms") else { return Ok(Action::Done) };
    tokio::time::sleep(Duration::from_millis(millis.parse()?)).await;
    Ok(Action::RequeueAfter(Duration::ZERO))
}
