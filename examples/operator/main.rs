//! The operator that `docs/tutorial.md` builds. It runs a web server for each `Shop`.
//!
//! It works in each namespace that has the label below. Start reading at `operator.rs`. Its
//! one argument is the address of its probes and metrics. Run several, and they share the work.
//!
//! ```text
//! kubectl apply -f examples/operator/crd.yaml
//! kubectl label namespace default example.com/shops=true
//! cargo run --features kube-examples --example operator -- 127.0.0.1:8081
//! kubectl apply -f examples/operator/sample.yaml
//! ```

mod children;
mod database;
mod operator;
mod shop;
#[cfg(test)]
mod simulation;

use anyhow::{Context, ensure};
use deltafifo::kube::manager::Manager;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt().init();
    let config = kube::Config::infer().await.context("no usable kubeconfig, and not in a Pod")?;
    let unreachable = format!("cannot reach the cluster at {}", config.cluster_url);
    let mut manager = Manager::connect(config, "shop-operator").await?;

    let served = match manager.client().list_api_group_resources("example.com/v1").await {
        Err(kube::Error::Api(status)) if status.code == 404 => Vec::new(),
        answer => answer.context(unreachable)?.resources,
    };
    ensure!(
        served.iter().any(|resource| resource.kind == "Shop"),
        "the cluster has no Shop resource; install it with `kubectl apply -f crd.yaml`",
    );

    if let Some(address) = std::env::args().nth(1) {
        manager = manager.serve(address);
    }
    operator::run(manager, database::StandIn).await
}
