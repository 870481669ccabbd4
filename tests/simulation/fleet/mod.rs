//! Several managers in one simulated process, with the default times of the election.

mod clean_ups;
mod ledger;
mod link;
mod operating;
mod replicas;
mod stored;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use deltafifo::controller::{Action, Context, Controller, Handle};
use deltafifo::kube::ObjectKey;
use deltafifo::kube::manager::{Error, Manager, Shards};
use deltafifo::testing::Cluster;
use deltafifo::testing::simulation::Simulation;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use link::{Fault, Link};
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};

const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);
/// The name of the election.
const NAME: &str = "op";

type Cx = Context<ObjectKey, ConfigMap>;

/// Runs `script` on simulated time, with an empty cluster.
fn scenario<R: Send + 'static>(script: impl AsyncFnOnce(Fleet) -> R + Send + 'static) -> R {
    let (script, result) = (Mutex::new(Some(script)), Arc::new(Mutex::new(None)));
    let slot = Arc::clone(&result);
    let main = async move |_| {
        let script = script.lock().take();
        if let Some(script) = script {
            let result = script(Fleet { cluster: Cluster::new() }).await;
            *slot.lock() = Some(result);
        }
        anyhow::Ok(())
    };
    let simulation = Simulation::operator(main).settle_time(Duration::MAX);
    let story = simulation.settled("the script has ended", |_| false).replay("").unwrap_err();
    result.lock().take().unwrap_or_else(|| panic!("{story}"))
}

/// Waits until `holds`, and returns how long that took.
async fn within(limit: Duration, what: &str, holds: impl Fn() -> bool) -> Duration {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < limit, "not within {limit:?}: {what}");
        sleep(SECOND / 10).await;
    }
    start.elapsed()
}

fn key(name: &str) -> ObjectKey {
    name.parse()
        .map(|key: ObjectKey| {
            ObjectKey::namespaced(key.namespace().unwrap_or("default"), key.name())
        })
        .unwrap()
}

fn names(count: usize) -> impl Iterator<Item = String> {
    (0..count).map(|n| format!("app-{n}"))
}

#[derive(Clone)]
struct Fleet {
    cluster: Cluster,
}

impl Fleet {
    fn create(&self, name: &str) {
        let metadata = json!({"namespace": key(name).namespace(), "name": key(name).name()});
        let map: ConfigMap = serde_json::from_value(json!({"metadata": metadata})).unwrap();
        self.cluster.create(&map).unwrap();
    }

    fn create_namespace(&self, name: &str) {
        let namespace =
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
        self.cluster.load(&namespace.to_string()).unwrap();
    }

    fn delete(&self, name: &str) {
        self.cluster.delete::<ConfigMap>(key(name)).unwrap();
    }

    fn uid(&self, key: &ObjectKey) -> Option<String> {
        self.cluster.get::<ConfigMap>(key)?.metadata.uid.clone()
    }

    /// The holder of each Lease.
    fn leases(&self) -> BTreeMap<String, String> {
        let holder = |lease: Arc<Lease>| {
            let holder = lease.spec.as_ref().and_then(|spec| spec.holder_identity.clone());
            (lease.metadata.name.clone().unwrap(), holder.unwrap_or_default())
        };
        self.cluster.list::<Lease>().into_iter().map(holder).collect()
    }

    /// Starts a replica. `build` adds its controllers and tasks.
    fn start(&self, link: Link, shards: Shards, build: impl FnOnce(Manager) -> Manager) -> Replica {
        let manager = build(Manager::new(link.client(self.cluster.client()), NAME).shards(shards));
        let ((signal, signalled), probes) = (oneshot::channel(), manager.router());
        Replica {
            link,
            probes,
            signal: Some(signal),
            run: tokio::spawn(manager.run_until(signalled)),
        }
    }

    /// Starts a replica whose one controller keeps `rows`.
    fn keeper(&self, link: Link, shards: u16, rows: &Rows) -> (Replica, Handle<ObjectKey>) {
        let mut handle = None;
        let replica = self.start(link, Shards::by_name(shards), |mut manager| {
            let controller = Controller::new(&manager.cache().reader());
            handle = Some(controller.handle());
            rows.keep(&mut manager, controller);
            manager
        });
        (replica, handle.unwrap())
    }
}

struct Replica {
    link: Link,
    probes: axum::Router,
    signal: Option<oneshot::Sender<()>>,
    run: JoinHandle<Result<(), Error>>,
}

impl Replica {
    fn signal(&mut self) {
        self.signal.take();
    }

    async fn terminate(mut self) -> Result<(), Error> {
        self.signal();
        self.run.await.unwrap()
    }

    fn crash(self) {
        self.link.block(true);
        self.run.abort();
    }

    async fn passes(&self, probe: &str) -> bool {
        page_of(&self.probes, probe).await.0
    }

    async fn page(&self, path: &str) -> String {
        page_of(&self.probes, path).await.1
    }
}

/// Returns whether the answer is a success, and its text.
pub async fn page_of(router: &axum::Router, path: &str) -> (bool, String) {
    let request = http::Request::get(path).body(axum::body::Body::empty()).unwrap();
    let (head, body) =
        tower::ServiceExt::oneshot(router.clone(), request).await.unwrap().into_parts();
    let text = axum::body::to_bytes(body, usize::MAX).await.unwrap();
    (head.status.is_success(), String::from_utf8(text.into()).unwrap())
}

/// The manual's table, which has a row for each object.
#[derive(Clone, Default)]
struct Rows(Arc<Mutex<Table>>);

#[derive(Default)]
struct Table {
    /// The uid of the object that each row was made for.
    rows: BTreeMap<ObjectKey, String>,
    /// The key and the uid of each row that was removed.
    removed: Vec<(ObjectKey, String)>,
    /// The key and the term of each run.
    runs: Vec<(ObjectKey, u64)>,
    /// How many clean-ups were given no last state.
    stateless: usize,
    clean_up_time: Duration,
    clean_ups_fail: bool,
}

impl Rows {
    fn keep(&self, manager: &mut Manager, controller: Controller<ObjectKey, ConfigMap>) {
        let rows = self.clone();
        manager.add(controller, move |key, cx| rows.clone().handle(key, cx));
    }

    async fn handle(self, key: ObjectKey, cx: Cx) -> anyhow::Result<Action> {
        self.0.lock().runs.push((key.clone(), cx.term().unwrap_or(0)));
        if let Some(object) = cx.object() {
            self.0.lock().rows.insert(key, object.metadata.uid.clone().unwrap());
            return Ok(Action::Done);
        }
        let time = self.0.lock().clean_up_time;
        sleep(time).await;
        let mut table = self.0.lock();
        anyhow::ensure!(!table.clean_ups_fail, "the database is down");
        table.stateless += usize::from(cx.deleted().is_none());
        let removed = table.rows.remove_entry(&key);
        table.removed.extend(removed);
        Ok(Action::Done)
    }

    fn len(&self) -> usize {
        self.0.lock().rows.len()
    }

    async fn reach(&self, count: usize) -> Duration {
        within(2 * MINUTE, &format!("there are {count} rows"), || self.len() == count).await
    }

    /// Returns the term of the latest run of each key that has run since the last call.
    fn take_runs(&self) -> BTreeMap<ObjectKey, u64> {
        std::mem::take(&mut self.0.lock().runs).into_iter().collect()
    }
}
