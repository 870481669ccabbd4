//! While a webhook is down, every write gets a 500 and may or may not have happened. Three
//! controllers go through that side by side, and their traffic is counted.

use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use deltafifo::controller::{Action, Controller};
use deltafifo::kube::Cache;
use futures_util::StreamExt;
use http::Method;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::api::{ListParams, ObjectMeta, PostParams};
use kube::runtime::{self, WatchStreamExt, reflector, watcher};
use kube::{Api, Client, Resource, ResourceExt};
use serde_json::json;

use crate::harness::*;

/// Each controller has this many Secrets, and gives each one a ConfigMap.
const OWNERS: usize = 50;
/// One of the ConfigMaps that have no owner.
const BYSTANDER: &str = "item-0000";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Build {
    /// The server names each child, and the write goes through `cx.write`.
    GeneratedNames,
    /// Each child has its owner's name, and the write goes through `cx.write_to`.
    KnownNames,
    /// Each child has its owner's name. A failed key is retried after five seconds.
    KubeRuntime,
}

const BUILDS: [Build; 3] = [Build::GeneratedNames, Build::KnownNames, Build::KubeRuntime];

#[tokio::test(flavor = "multi_thread")]
async fn writes_that_all_fail_cause_no_list_and_no_duplicate() {
    let cluster = Cluster::start_reporting_progress().await;
    let three_tries_each = async |taps: &[Tap]| {
        for tap in taps {
            until("the writes are retried", || Traffic::of(tap).writes, |n| *n >= 3 * OWNERS).await;
        }
    };
    let traffic = outage(&cluster, 100, three_tries_each).await;
    assert_eq!(traffic.map(|it| it.lists), [0; 3], "{traffic:?}");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "a measurement, which takes over two minutes"]
async fn two_minutes_with_progress_reports() {
    let traffic = two_minutes(Cluster::start_reporting_progress().await).await;
    assert_eq!(traffic.map(|it| it.lists), [0; 3]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "a measurement, which takes over two minutes"]
async fn two_minutes_without_progress_reports() {
    let [generated_names, known_names, _] = two_minutes(Cluster::start().await).await;
    // A failing list is tried at most 14 times in two minutes.
    assert!(generated_names.lists <= 14 && known_names.lists == 0);
}

async fn two_minutes(cluster: Cluster) -> [Traffic; 3] {
    outage(&cluster, 3000, async |_| tokio::time::sleep(Duration::from_secs(120)).await).await
}

/// Returns the traffic of each build from the first failing write until `lasts` returns. Then it
/// ends the outage, and checks that each owner gets exactly one child.
async fn outage(
    cluster: &Cluster,
    objects: usize,
    lasts: impl AsyncFnOnce(&[Tap]),
) -> [Traffic; 3] {
    let (admin, maps) = (cluster.admin().await, cluster.config_maps().await);
    create_many(&maps, objects).await;
    let webhook = DeadWebhook::install(&admin).await;
    let taps = BUILDS.map(|_| Tap::default());
    for (build, tap) in BUILDS.into_iter().zip(&taps) {
        build.start(tap.client(admin.clone())).await;
    }
    let first_lists = taps.each_ref().map(Traffic::of);
    assert_eq!(first_lists.map(|it| it.lists), [1; 3]);

    let secrets = Api::<Secret>::default_namespaced(admin);
    for n in 0..OWNERS {
        for build in BUILDS {
            let labels = json!({"metadata": {"labels": {"build": format!("{build:?}")}}});
            create(&secrets, &format!("{build:?}-{n}").to_lowercase(), labels).await;
        }
    }
    lasts(&taps).await;
    let traffic = std::array::from_fn(|n| Traffic::of(&taps[n]).since(first_lists[n]));
    for (n, build) in BUILDS.iter().enumerate() {
        println!("{build:?}: {:?}, after a start of {} bytes", traffic[n], first_lists[n].bytes);
    }

    webhook.remove().await;
    let children = eventually("each owner has a child", async || {
        let children = maps.list(&ListParams::default().labels("child")).await.unwrap().items;
        let mut owners: Vec<_> = children.iter().map(|it| &it.owner_references()[0].uid).collect();
        owners.sort();
        owners.dedup();
        if owners.len() == BUILDS.len() * OWNERS { Ok(children.len()) } else { Err(owners.len()) }
    });
    assert_eq!(children.await, BUILDS.len() * OWNERS);
    traffic
}

#[derive(Clone, Copy, Debug)]
struct Traffic {
    /// Full lists of the ConfigMaps.
    lists: usize,
    /// All reading requests, watches and pages included.
    reads: usize,
    writes: usize,
    /// The bodies of all responses.
    bytes: usize,
}

impl Traffic {
    fn of(tap: &Tap) -> Self {
        let exchanges = tap.seen("");
        let reads = exchanges.iter().filter(|it| it.method == Method::GET).count();
        let bytes = exchanges.iter().map(|it| it.body.len()).sum();
        Self { lists: tap.deliveries_of(BYSTANDER), reads, writes: exchanges.len() - reads, bytes }
    }

    fn since(self, earlier: Self) -> Self {
        Self {
            lists: self.lists - earlier.lists,
            reads: self.reads - earlier.reads,
            writes: self.writes - earlier.writes,
            bytes: self.bytes - earlier.bytes,
        }
    }
}

impl Build {
    /// Returns once its cache of ConfigMaps has synced.
    async fn start(self, client: Client) {
        match self {
            Self::KubeRuntime => self.start_kube_runtime(client).await,
            _ => self.start_deltafifo(client).await,
        }
    }

    async fn start_deltafifo(self, client: Client) {
        let cache = Cache::new(client.clone()).namespaces(["default"]);
        let owners = cache.select::<Secret>().labels(self.selector()).reader();
        let (children, api) = (cache.reader::<ConfigMap>(), Api::default_namespaced(client));
        let controller = Controller::new(&owners).owns(&children).workers(8);
        tokio::spawn(controller.run_async(async move |key, cx| {
            let Some(owner) = cx.object() else { return Ok(Action::Done) };
            if cx.owned(&children)?.is_empty() {
                let (params, child) = (PostParams::default(), self.child_of(&owner));
                let request = api.create(&params, &child);
                match self {
                    Self::KnownNames => cx.write_to(&children, &key, request).await?,
                    _ => cx.write(&children, request).await?,
                };
            }
            Ok(Action::Done)
        }));
        cache.wait_synced_async(PATIENCE).await.unwrap();
    }

    async fn start_kube_runtime(self, client: Client) {
        use runtime::controller::{Action, Config};

        let api = Api::<ConfigMap>::default_namespaced(client.clone());
        let (children, writer) = reflector::store();
        let changes = watcher(api.clone(), watcher::Config::default()).default_backoff();
        let selection = watcher::Config::default().labels(&self.selector());
        let controller = runtime::Controller::new(Api::default_namespaced(client), selection)
            .with_config(Config::default().concurrency(8))
            .owns_stream(changes.reflect(writer).touched_objects());
        let reconcile = move |owner: Arc<Secret>, children: Arc<reflector::Store<ConfigMap>>| {
            let api = api.clone();
            async move {
                let child = self.child_of(&owner);
                if children.get(&reflector::ObjectRef::from_obj(&child)).is_none() {
                    api.create(&PostParams::default(), &child).await?;
                }
                Ok::<_, kube::Error>(Action::await_change())
            }
        };
        let retry = |_, _: &_, _| Action::requeue(Duration::from_secs(5));
        let runs = controller.run(reconcile, retry, Arc::new(children.clone()));
        tokio::spawn(runs.for_each(|_| ready(())));
        within("the reflector syncs", children.wait_until_ready()).await.unwrap();
    }

    fn selector(self) -> String {
        format!("build={self:?}")
    }

    fn child_of(self, owner: &Secret) -> ConfigMap {
        let is_generated = self == Self::GeneratedNames;
        let metadata = ObjectMeta {
            name: (!is_generated).then(|| owner.name_any()),
            generate_name: is_generated.then(|| format!("{}-", owner.name_any())),
            namespace: owner.namespace(),
            labels: Some([("child".to_owned(), String::new())].into()),
            owner_references: owner.controller_owner_ref(&()).map(|it| vec![it]),
            ..ObjectMeta::default()
        };
        ConfigMap { metadata, ..ConfigMap::default() }
    }
}
