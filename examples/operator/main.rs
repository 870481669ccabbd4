//! An operator that keeps, for each `App`, a number of copies of the ConfigMap that it names.
//!
//! It works in the namespace of the current kubeconfig context. Start reading at `reconcile.rs`. Its
//! one argument is the address of its probes and metrics. Run several, and they share the work.
//!
//! ```text
//! kubectl apply -f examples/operator/crd.yaml
//! cargo run --features kube-examples --example operator -- 127.0.0.1:8081
//! kubectl apply -f examples/operator/sample.yaml
//! ```

mod app;
mod backup;
mod controllers;
mod preflight;
mod reconcile;

use deltafifo::kube::manager::{Manager, Shards};

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt().init();
    let config = preflight::checked_config().await?;
    let mut manager = Manager::connect(config, "app-operator").await?.shards(Shards::by_name(6));
    if let Some(address) = std::env::args().nth(1) {
        manager = manager.serve(address);
    }
    controllers::add_to(&mut manager);
    Ok(manager.run().await?)
}
