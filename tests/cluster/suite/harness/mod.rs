//! What the tests share: the servers, a tap on their traffic, a consumer, and objects to write.

mod cluster;
mod consumer;
mod log;
mod manifests;
mod objects;
mod program;
mod promtool;
mod replicas;
mod tap;
mod webhook;
mod widget;

use std::fmt::Debug;
use std::time::{Duration, Instant};

pub use cluster::{Cluster, Scratch, Server, User};
pub use consumer::{Consumer, server_state};
pub use log::Log;
pub use manifests::{api_of, apply, example, operator_kubeconfig};
pub use objects::{create, create_many, delete, edit, grant, grant_in, key, owned_by};
pub use program::Program;
pub use promtool::{alerts_become, lint_metrics, metric_of, sum};
pub use replicas::{Replica, assert_no_overlap, micros};
pub use tap::{Exchange, Tap};
pub use webhook::{DeadWebhook, SlowWebhook};
pub use widget::Widget;

/// How long anything may take on a loaded machine. Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Polls until `probe` gives `Ok`. Its last `Err` explains a failure.
pub async fn eventually<R, E: Debug>(
    what: &str,
    mut probe: impl AsyncFnMut() -> Result<R, E>,
) -> R {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match within(what, probe()).await {
            Ok(result) => return result,
            Err(last) => assert!(Instant::now() < deadline, "never happened: {what}: {last:?}"),
        }
        tokio::time::sleep(Duration::from_millis(25)).await;
    }
}

/// Polls until what `look` sees is `wanted`, and returns that.
pub async fn until<S: Debug>(
    what: &str,
    mut look: impl FnMut() -> S,
    wanted: impl Fn(&S) -> bool,
) -> S {
    eventually(what, async || {
        let seen = look();
        if wanted(&seen) { Ok(seen) } else { Err(seen) }
    })
    .await
}

pub async fn within<R>(what: &str, future: impl Future<Output = R>) -> R {
    let result = tokio::time::timeout(PATIENCE, future).await;
    result.unwrap_or_else(|_| panic!("never happened: {what}"))
}
