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
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use serde::Deserialize;

use super::handles::AnyController;
use super::run::Replica;
use crate::controller::{self, KeyReport};
use crate::kube::Cache;
use crate::util::sync::OsMutex;
use crate::util::unwind::catch;

/// How long cancelled work may go on before the process counts as stuck.
const STUCK: Duration = Duration::from_secs(60);

/// The upper bounds of each histogram's buckets, in seconds.
const BUCKETS: [f64; 14] =
    [0.0001, 0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 60.0];

/// It holds `None` if the program had a recorder of its own.
static RECORDER: OnceLock<Option<PrometheusHandle>> = OnceLock::new();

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
    serves_metrics: AtomicBool,
}

impl Reports {
    pub(super) fn new(cache: Cache) -> Arc<Self> {
        let (checks, replica, is_stopping, serves_metrics) = Default::default();
        Arc::new(Self { cache, checks, replica, is_stopping, serves_metrics })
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

    /// Returns a task that puts recorded values in their buckets. Without it they would pile up for
    /// as long as nobody scrapes them.
    pub(super) fn metrics_upkeep(&self) -> Option<impl Future<Output = ()> + use<>> {
        let recorder = RECORDER.get()?.as_ref().filter(|_| self.serves_metrics.load(Relaxed))?;
        Some(async move {
            loop {
                tokio::time::sleep(Duration::from_secs(5)).await;
                recorder.run_upkeep();
            }
        })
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
        let mut behind = self.cache.health().behind();
        let mut faults = self.failed_checks(Probe::Ready);
        for (_, controller) in &replica.controllers {
            match controller.ready() {
                Ok(()) => {}
                Err(controller::Error::NotSynced(stores)) => {
                    for store in stores {
                        if behind.iter().all(|known| known.name != store.name) {
                            behind.push(store);
                        }
                    }
                }
                Err(error) => faults.push(format!("{}: {error}", controller.name())),
            }
        }
        faults.extend(behind.iter().map(|store| format!("not synced: {store}")));
        let trouble = replica.candidate.as_ref().and_then(|candidate| candidate.trouble());
        verdict(faults, trouble.map(|trouble| format!("election: {trouble}")))
    }

    /// Answers with the lines of each controller, each after the controller's name.
    fn of_each(&self, lines: impl Fn(&dyn AnyController) -> Vec<String>) -> Vec<String> {
        let controllers =
            self.replica().map(|replica| replica.controllers.clone()).unwrap_or_default();
        let named = controllers.iter().flat_map(|(_, controller)| {
            lines(&**controller).into_iter().map(|line| format!("{}: {line}", controller.name()))
        });
        named.collect()
    }
}

pub(super) fn probes(reports: &Arc<Reports>) -> Router {
    reports.serves_metrics.store(true, Relaxed);
    let recorder = RECORDER.get_or_init(|| {
        PrometheusBuilder::new().set_buckets(&BUCKETS).ok()?.install_recorder().ok()
    });
    let metrics = async move || match recorder {
        Some(recorder) => text(StatusCode::OK, recorder.render()),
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
