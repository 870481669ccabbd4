//! Prints the typed deltas of any Kubernetes resource. It holds the objects packed, so it can watch
//! all Pods of a large cluster. With `--json`, it also unpacks and prints each one.
//!
//! ```text
//! cargo run --features kube-examples --example watch -- deployments.apps -n shop -l app=web
//! ```

#[path = "gc/connect.rs"]
mod connect;

use std::io::{Write, stdout};
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use deltafifo::kube::{KubeSource, Packed};
use deltafifo::{Delta, Ordered, Store};
use kube::Api;
use kube::api::DynamicObject;
use kube::discovery::Scope;

const USAGE: &str = "usage: watch RESOURCE [-n NAMESPACE] [-l SELECTOR] [--json]";

type Object = Packed<DynamicObject>;

#[tokio::main]
async fn main() -> ExitCode {
    let Err(error) = watch().await else { return ExitCode::SUCCESS };
    eprintln!("watch: {error:#}");
    ExitCode::FAILURE
}

async fn watch() -> Result<()> {
    let (mut name, mut namespace, mut selector) = (None, None, String::new());
    let mut prints_json = false;
    let mut args = std::env::args().skip(1);
    while let Some(arg) = args.next() {
        match arg.as_str() {
            "-n" => namespace = Some(args.next().context(USAGE)?),
            "-l" => selector = args.next().context(USAGE)?,
            "--json" => prints_json = true,
            _ if name.is_none() && !arg.starts_with('-') => name = Some(arg),
            _ => bail!(USAGE),
        }
    }
    let name = name.context(USAGE)?;

    let (client, discovery) = connect::connect().await?;
    let (resource, scope) = connect::find(&discovery, &name)?;
    let api: Api<DynamicObject> = match (namespace, scope) {
        (Some(namespace), Scope::Namespaced) => Api::namespaced_with(client, &namespace, &resource),
        _ => Api::all_with(client, &resource),
    };

    let store = Store::<_, Object>::for_resource().build();
    let fifo = store.subscribe(Ordered);
    tokio::spawn(
        KubeSource::new(api)
            .labels(selector)
            .skip_managed_fields()
            .packed()
            .attach(store.clone())?,
    );
    connect::started(&store).await.with_context(|| format!("cannot watch {name}"))?;

    while let Ok(changes) = fifo.pop_async().await {
        for delta in &changes {
            writeln!(stdout(), "{} {}", changes.key(), describe(delta))?;
            if prints_json {
                writeln!(stdout(), "{}", serde_json::to_string(&delta.object().unpack()?)?)?;
            }
        }
    }
    Ok(())
}

fn describe(delta: &Delta<Object>) -> String {
    let version = |object: &Object| object.resource_version().unwrap_or_default().to_owned();
    match delta {
        Delta::Added(object) => format!("added at version {}", version(object)),
        Delta::Updated { old, new } => format!("updated from {} to {}", version(old), version(new)),
        Delta::Deleted(gone) => match gone.final_state() {
            Ok(object) => format!("deleted at version {}", version(object)),
            Err(_) => format!("vanished, last seen at version {}", version(gone.last_known())),
        },
        Delta::Sync(object) => format!("still at version {}", version(object)),
    }
}
