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
mod reconcile;
mod server;
#[cfg(test)]
mod simulation;
mod watch;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let mut config = kube::Config::infer().await?;
    // kube would repeat a create that timed out, although it may have made an object.
    config.default_retry = false;
    let client = kube::Client::try_from(config)?;

    match std::env::args().nth(1).as_deref() {
        Some("1") => watch::run(client).await,
        Some("2") => create::run(client).await,
        Some("3") => server::run(client).await,
        _ => anyhow::bail!("say which step to run: 1, 2 or 3"),
    }
}
