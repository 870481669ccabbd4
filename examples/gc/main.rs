//! Finds the objects of a resource whose owners are all gone. It is a dry run unless told otherwise.
//!
//! ```text
//! cargo run --features kube-examples --example gc -- configmaps [--delete]
//! ```

mod collector;
mod connect;

use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use collector::{Collector, Object, Verdict};
use deltafifo::Mode;
use kube::discovery::ApiResource;

const USAGE: &str = "usage: gc RESOURCE [--delete]";

#[tokio::main]
async fn main() -> ExitCode {
    let Err(error) = collect().await else { return ExitCode::SUCCESS };
    eprintln!("gc: {error:#}");
    ExitCode::FAILURE
}

async fn collect() -> Result<()> {
    let (mut name, mut delete) = (None, false);
    for arg in std::env::args().skip(1) {
        match arg.as_str() {
            "--delete" => delete = true,
            _ if name.is_none() && !arg.starts_with('-') => name = Some(arg),
            _ => bail!(USAGE),
        }
    }
    let name = name.context(USAGE)?;

    let (client, discovery) = connect::connect().await?;
    let (resource, _) = connect::find(&discovery, &name)?;
    let mut collector = Collector::new(client, discovery);
    let children =
        collector.store(&resource).await.with_context(|| format!("cannot list {name}"))?;

    // A new queue starts with the store's contents, and a closed queue accepts no more changes. So
    // this makes exactly one pass.
    let fifo = children.subscribe(Mode::Coalesce);
    fifo.close();
    let mut failed = 0;
    while let Ok(changes) = fifo.pop_async().await {
        let Some(child) = changes.current() else { continue };
        match handle(&mut collector, &resource, child, delete).await {
            Ok(Some(outcome)) => println!("{} {outcome}", changes.key()),
            Ok(None) => {}
            Err(error) => {
                eprintln!("gc: cannot collect {}: {error:#}", changes.key());
                failed += 1;
            }
        }
    }
    ensure!(failed == 0, "{failed} of the {name} could not be collected");
    Ok(())
}

async fn handle(
    collector: &mut Collector,
    resource: &ApiResource,
    child: &Object,
    delete: bool,
) -> Result<Option<String>> {
    let verdict = collector.judge(child).await?;
    Ok(Some(match verdict {
        Verdict::Unowned => return Ok(None),
        Verdict::Orphan if !delete => format!("would be deleted: {verdict}"),
        Verdict::Orphan if collector.delete(resource, child).await? => {
            format!("deleted: {verdict}")
        }
        Verdict::Orphan => "skipped: it has changed since it was judged".to_owned(),
        _ => format!("kept: {verdict}"),
    }))
}
