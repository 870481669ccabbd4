//! The code of `docs/tutorial.md`. The argument is the number of the step to run.
//!
//! ```text
//! cargo run --features kube-examples --example tutorial -- 1    # steps 1 to 3 need a cluster
//! cargo test --features kube-examples --example tutorial        # step 4 does not
//! ```

#[path = "../operator/app.rs"]
#[expect(dead_code, reason = "the tutorial's operator has no finalizer")]
mod app;
mod create;
mod operator;
#[cfg(test)]
mod simulation;
mod watch;

use deltafifo::kube::manager::Manager;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt().init();
    let manager = Manager::connect(kube::Config::infer().await?, "app-operator").await?;
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["1"] => watch::run(manager.client()).await,
        ["2"] => create::run(manager.client()).await,
        ["3"] => operator::run(manager).await,
        ["3", address] => operator::run(manager.serve(address)).await,
        _ => anyhow::bail!("say which step to run: 1, 2 or 3"),
    }
}
