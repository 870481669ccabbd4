//! Spawns drivers as tokio tasks, whether or not the caller is inside a runtime.

use std::sync::LazyLock;
use std::{future, io, thread};

use serde::de::DeserializeOwned;
use tokio::runtime::{Builder, Handle};

use super::namespaces::is_namespace_name;
use crate::kube::{KubeSource, ObjectKey, Storable};
use crate::status::{Health, Phase};
use crate::store::source::Attachment;
use crate::store::{SourceTraits, Store};
use crate::util::log::log;

/// The runtime for callers that are outside any runtime. It never shuts down, because a client
/// keeps the connections that were opened on it and reuses them for the application's own requests.
static BACKGROUND: LazyLock<io::Result<Handle>> = LazyLock::new(|| {
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let handle = runtime.handle().clone();
    let thread = thread::Builder::new().name("deltafifo-kube".to_owned());
    thread.spawn(move || runtime.block_on(future::pending::<()>()))?;
    Ok(handle)
});

pub(super) fn or_background(runtime: Option<&Handle>) -> Result<&Handle, &io::Error> {
    runtime.map_or_else(|| BACKGROUND.as_ref(), Ok)
}

/// Starts `source` on `runtime`, or in the background if there is none. It does nothing if the store
/// is closed or has a source already. If the source cannot run, the store's health says why.
pub(super) fn start<T>(source: KubeSource<T>, store: Store<ObjectKey, T>, runtime: Option<&Handle>)
where
    T: Storable + DeserializeOwned + Send + Sync + 'static,
{
    let reason = match (&source.collection.namespace, or_background(runtime)) {
        (Some(name), _) if !is_namespace_name(name) => {
            format!("{name:?} is not a valid namespace name")
        }
        (_, Err(error)) => format!("cannot start a runtime: {error}"),
        (_, Ok(runtime)) => return drop(source.attach(store).map(|driver| runtime.spawn(driver))),
    };
    log!(WARN, store.name(), "the source was not started: {reason}");
    let health = Health {
        phase: Phase::Stopped,
        failures: 1,
        last_error: Some(reason),
        ..Health::default()
    };
    if let Ok(attachment) = Attachment::new(store, SourceTraits::default()) {
        attachment.update(|source| source.failed(health));
    }
}
