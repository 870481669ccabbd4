//! The answers to probes, scrapes and questions about keys. All of them are plain text.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use axum::Router;
use axum::extract::{Query, State};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use http::StatusCode;
use http::header::X_CONTENT_TYPE_OPTIONS;
use serde::Deserialize;

use super::election::Cause;
use super::handles::AnyController;
use super::recorder;
use super::replica::Replica;
use crate::controller::{self, KeyReport};
use crate::kube::Cache;
use crate::store::AnyStore;
use crate::util::sync::OsMutex;
use crate::util::unwind::catch;

/// How long cancelled work may go on before the process counts as stuck.
const STUCK: Duration = Duration::from_secs(60);

/// How often in a row the server has to refuse a store before the replica is not ready. An API server that is
/// starting refuses for a moment.
const DENIALS: u32 = 3;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Probe {
    Health,
    Ready,
}

type Check = Arc<dyn Fn() -> Result<(), String> + Send + Sync>;

/// What the endpoints report on. A router can exist before its manager runs, and after.
pub(super) struct Reports {
    cache: Cache,
    checks: OsMutex<Vec<(Probe, String, Check)>>,
    replica: OnceLock<Weak<Replica>>,
    is_stopping: AtomicBool,
    has_synced: AtomicBool,
}

impl Reports {
    pub(super) fn new(cache: Cache) -> Arc<Self> {
        let (checks, replica, is_stopping, has_synced) = Default::default();
        Arc::new(Self { cache, checks, replica, is_stopping, has_synced })
    }

    pub(super) fn add_check(
        &self,
        probe: Probe,
        name: &str,
        check: impl Fn() -> Result<(), String> + Send + Sync + 'static,
    ) {
        self.checks.lock().push((probe, name.to_owned(), Arc::new(check)));
    }

    pub(super) fn set_replica(&self, replica: &Arc<Replica>) {
        self.replica.get_or_init(|| Arc::downgrade(replica));
    }

    pub(super) fn set_stopping(&self) {
        self.is_stopping.store(true, Relaxed);
    }

    fn replica(&self) -> Option<Arc<Replica>> {
        self.replica.get()?.upgrade()
    }

    fn failed_checks(&self, probe: Probe) -> Vec<String> {
        let checks = self.checks.lock().clone();
        let failure = |(_, name, check): (Probe, String, Check)| {
            let result = catch(|| check()).unwrap_or_else(|panic| Err(panic.to_string()));
            Some(format!("{name}: {}", result.err()?))
        };
        checks.into_iter().filter(|(kind, ..)| *kind == probe).filter_map(failure).collect()
    }

    fn health(&self) -> Response {
        let mut faults = self.failed_checks(Probe::Health);
        let stuck = self.replica().map(|replica| replica.overdue(STUCK)).unwrap_or_default();
        faults.extend(stuck.iter().map(|(shard, task)| {
            let work = task
                .as_ref()
                .map_or(format!("work in shard {shard}"), |it| format!("the task {it}"));
            format!("{work} still runs {STUCK:?} after it was cancelled")
        }));
        verdict(faults, None)
    }

    fn readiness(&self) -> Response {
        let Some(replica) = self.replica().filter(|_| !self.is_stopping.load(Relaxed)) else {
            return verdict(vec!["the manager is not running".to_owned()], None);
        };
        let mut faults = self.failed_checks(Probe::Ready);
        let mut stores = if replica.has_tasks { self.cache.stores() } else { Vec::new() };
        stores.retain(|store| !store.is_not_installed());
        for controller in replica.controllers(None).iter().filter(|it| !it.is_optional()) {
            if let Err(error @ controller::Error::SourceStopped(_)) = controller.ready() {
                faults.push(format!("{}: {error}", controller.label()));
            }
            stores.extend(controller.declared());
        }
        stores.sort_by_key(|store| store.id());
        stores.dedup_by_key(|store| store.id());
        // Namespaces and controllers that come later must not take a replica out of service while they sync.
        let starting = stores
            .iter()
            .filter(|store| !self.has_synced.load(Relaxed) && holds_up_start(&***store));
        let behind = Vec::from_iter(starting.flat_map(|store| controller::behind(&**store)));
        self.has_synced.fetch_or(behind.is_empty(), Relaxed);
        faults.extend(behind.iter().map(|store| format!("not synced: {store}")));
        let denied =
            stores.iter().filter(|store| behind.is_empty() && store.denial(DENIALS).is_some());
        faults.extend(
            denied.map(|store| {
                format!("refused by the server: {} is {}", store.name(), store.health())
            }),
        );

        let trouble = replica.candidate.as_ref().and_then(|candidate| candidate.trouble());
        let mut remark = trouble.as_ref().map(|trouble| format!("election: {}", trouble.message));
        faults.extend(remark.take_if(|_| trouble.is_some_and(|it| it.cause == Cause::Permission)));
        verdict(faults, remark)
    }

    /// Answers with the lines of each controller, each after the controller's name.
    fn of_each(&self, lines: impl Fn(&dyn AnyController) -> Vec<String>) -> Vec<String> {
        let controllers =
            self.replica().map(|replica| replica.controllers(None)).unwrap_or_default();
        let named = controllers.iter().flat_map(|controller| {
            lines(&**controller).into_iter().map(|line| format!("{}: {line}", controller.label()))
        });
        named.collect()
    }
}

/// Among namespaces that the cluster chooses, one that fails holds up only its own keys.
fn holds_up_start(store: &dyn AnyStore) -> bool {
    let is_listing = |it: &crate::PartitionStatus| !it.synced && it.health.last_error.is_none();
    !store.counts().may_be_empty || store.partitions().iter().any(is_listing)
}

pub(super) fn probes(reports: &Arc<Reports>) -> Router {
    let recorder = recorder::installed();
    let metrics = async move || match recorder {
        Some(recorder) => {
            crate::store::metrics::publish();
            text(StatusCode::OK, recorder.render().unwrap_or_default())
        }
        None => {
            lines(StatusCode::NOT_FOUND, ["the program has its own metrics recorder".to_owned()])
        }
    };
    Router::new()
        .route("/healthz", get(async |State(reports): State<Arc<Reports>>| reports.health()))
        .route("/readyz", get(async |State(reports): State<Arc<Reports>>| reports.readiness()))
        .route("/metrics", get(metrics))
        .with_state(Arc::clone(reports))
}

pub(super) fn debug(reports: &Arc<Reports>) -> Router {
    #[derive(Deserialize)]
    struct Question {
        key: String,
    }

    let explain = async |State(reports): State<Arc<Reports>>, Query(Question { key })| match reports
        .of_each(|controller| controller.explain(&key).map(describe).unwrap_or_default())
    {
        found if found.is_empty() => {
            lines(StatusCode::NOT_FOUND, [format!("no controller knows {key:?}")])
        }
        found => lines(StatusCode::OK, found),
    };
    let page = |list: fn(&dyn AnyController) -> Vec<String>| {
        get(async move |State(reports): State<Arc<Reports>>| {
            lines(StatusCode::OK, reports.of_each(list))
        })
    };
    Router::new()
        .route("/debug/explain", get(explain))
        .route("/debug/parked", page(|controller| controller.parked()))
        .route("/debug/hottest", page(|controller| controller.hottest()))
        .with_state(Arc::clone(reports))
}

fn describe(report: KeyReport) -> Vec<String> {
    let KeyReport { state, reason, attempts, last_error, next_run, dependencies, waiting } = report;
    let mut lines = vec![format!("its state is {state:?}")];
    lines.extend(reason.map(|reason| format!("the reason for its latest run: {reason}")));
    lines.extend(next_run.map(|delay| format!("it runs in {delay:.1?}")));
    lines.extend(last_error.map(|error| format!("attempt {attempts} failed: {error}")));
    lines.extend(waiting.map(|wait| format!("it {wait}")));
    lines.extend(dependencies.iter().map(|read| format!("it read {read}")));
    lines
}

fn verdict(faults: Vec<String>, remark: Option<String>) -> Response {
    if faults.is_empty() {
        lines(StatusCode::OK, ["ok".to_owned()].into_iter().chain(remark))
    } else {
        lines(StatusCode::SERVICE_UNAVAILABLE, faults.into_iter().chain(remark))
    }
}

/// Control characters are escaped, so that a name or an error can neither pose as another line nor
/// steer a terminal.
fn lines(status: StatusCode, lines: impl IntoIterator<Item = String>) -> Response {
    let mut body = String::new();
    for line in lines {
        for character in line.chars() {
            match character.is_control() {
                true => body.extend(character.escape_default()),
                false => body.push(character),
            }
        }
        body.push('\n');
    }
    text(status, body)
}

fn text(status: StatusCode, body: String) -> Response {
    (status, [(X_CONTENT_TYPE_OPTIONS, "nosniff")], body).into_response()
}
