//! An operator that keeps, for each `App`, a number of copies of the ConfigMap that it names.
//!
//! It works in the namespace of the current kubeconfig context. Start reading at `reconcile.rs`.
//!
//! ```text
//! kubectl apply -f examples/operator/crd.yaml
//! cargo run --features kube-examples --example operator
//! kubectl apply -f examples/operator/sample.yaml
//! ```

mod app;
mod election;
mod preflight;
mod reconcile;
mod replica;
mod server;

use std::process::ExitCode;

use replica::Replica;
use tokio::signal::unix::{SignalKind, signal};

#[tokio::main]
async fn main() -> ExitCode {
    if let Err(error) = operate().await {
        eprintln!("operator: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

async fn operate() -> anyhow::Result<()> {
    let client = preflight::connect().await?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let shutdown = async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    };

    println!("watching the namespace {}, and waiting to lead", client.default_namespace());
    let stopped = Replica::new(client).run(shutdown).await?;
    println!("stopped, with {} runs cut short", stopped.unfinished.len());
    Ok(())
}
