//! Takes one operator through the phases on a new cluster, and measures each.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use tokio::time::sleep;

use crate::audit::{Audit, Requests};
use crate::harness::{Cluster, User};
use crate::link::LAG;
use crate::options::Options;
use crate::proxy::Proxy;
use crate::report::Figures;
use crate::shops::Shops;
use crate::side::{Operator, PATIENCE, Side};
use crate::verify::verify;

pub const PHASES: [&str; 5] = ["cold", "edit", "restart", "requeues", "late"];

/// No requeue comes due with this period.
const LONG_PERIOD: Duration = Duration::from_secs(3600);
const SHORT_PERIOD: Duration = Duration::from_secs(1);
/// How long an operator must be idle to count as quiet.
const QUIET: Duration = Duration::from_secs(2);

pub type Rows = Vec<(&'static str, Figures)>;

/// The cold start runs even if it is not wanted, since the other phases need its children.
pub async fn with_prompt_watches(side: Side, options: &Options) -> Rows {
    let (cluster, audit) = Audit::start_cluster().await;
    let mut trial = Trial::new(side, &cluster, audit, options.shops).await;
    let (mut operator, cold) = trial.start().await;
    let mut rows = Vec::from_iter(options.wants("cold").then_some(("cold", cold)));
    if options.wants("edit") {
        rows.push(("edit", trial.edit(&mut operator).await));
    }
    drop(operator);
    if side.is_floor() {
        return rows;
    }
    if options.wants("restart") {
        rows.push(("restart", trial.start().await.1));
    }
    if options.wants("requeues") {
        rows.push(("requeues", trial.requeues().await));
    }
    rows
}

pub async fn with_late_watches(side: Side, options: &Options) -> Rows {
    let (cluster, audit) = Audit::start_cluster().await;
    let proxy = Proxy::start(&cluster).await;
    let trial = Trial::new(side, &cluster, audit, options.late_shops).await;
    let mut trial = Trial { kubeconfig: proxy.kubeconfig(), quiet: QUIET + 2 * LAG, ..trial };
    let (mut operator, cold) = trial.start().await;
    vec![("late cold", cold), ("late edit", trial.edit(&mut operator).await)]
}

struct Trial {
    side: Side,
    shops: Shops,
    audit: Audit,
    kubeconfig: PathBuf,
    quiet: Duration,
}

/// The start of a phase.
struct Mark {
    time: Instant,
    cpu: Duration,
}

impl Trial {
    async fn new(side: Side, cluster: &Cluster, audit: Audit, count: usize) -> Self {
        let shops = Shops::create(cluster, count).await;
        Self { side, shops, audit, kubeconfig: cluster.kubeconfig(User::Guest), quiet: QUIET }
    }

    async fn start(&mut self) -> (Operator, Figures) {
        let mark = self.mark(Duration::ZERO);
        let mut operator = self.side.start(&self.kubeconfig, self.shops.count, LONG_PERIOD);
        operator.has_run_all(1).await;
        let figures = self.finish(&mut operator, mark).await;
        (operator, figures)
    }

    async fn edit(&mut self, operator: &mut Operator) -> Figures {
        let mark = self.mark(operator.cpu());
        self.shops.edit_all().await;
        operator.has_run_all(1).await;
        self.finish(operator, mark).await
    }

    /// Ten runs of each shop, in a new process that has left its start behind.
    async fn requeues(&mut self) -> Figures {
        let mut operator = self.side.start(&self.kubeconfig, self.shops.count, SHORT_PERIOD);
        operator.has_run_all(2).await;
        // The mark comes first, so that no run of the new count goes unmeasured.
        let mark = self.mark(operator.cpu());
        operator.take_runs().await;
        operator.has_run_all(10).await;
        self.finish(&mut operator, mark).await
    }

    fn mark(&mut self, cpu: Duration) -> Mark {
        self.audit.add_new(&mut Requests::default());
        Mark { time: Instant::now(), cpu }
    }

    /// Waits until the operator sends no requests and uses next to no CPU, and then checks its work.
    async fn finish(&mut self, operator: &mut Operator, mark: Mark) -> Figures {
        let (mut requests, mut last_busy) = (Requests::default(), Instant::now());
        self.audit.add_new(&mut requests);
        while last_busy.elapsed() < self.quiet {
            assert!(mark.time.elapsed() < PATIENCE, "the operator never comes to rest");
            let (requests_before, cpu_before) = (requests, operator.cpu());
            sleep(Duration::from_millis(100)).await;
            self.audit.add_new(&mut requests);
            let has_computed = operator.cpu() - cpu_before > Duration::from_millis(20);
            if requests != requests_before || has_computed {
                last_busy = Instant::now();
            }
        }
        Figures {
            requests,
            cpu: operator.cpu() - mark.cpu,
            wall: last_busy - mark.time,
            resident: operator.mebibytes("VmRSS"),
            anonymous: operator.mebibytes("RssAnon"),
            peak: operator.mebibytes("VmHWM"),
            runs: operator.take_runs().await,
            duplicates: verify(&self.shops).await,
        }
    }
}
