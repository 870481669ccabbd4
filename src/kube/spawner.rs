//! Spawns drivers as tokio tasks, whether or not the caller is inside a runtime.

use std::sync::LazyLock;
use std::{future, io, thread};

use kube::Resource;
use serde::de::DeserializeOwned;
use tokio::runtime::{Builder, Handle};

use super::{KubeSource, ObjectKey};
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

/// Holds the runtime in which the spawner was created, if there was one.
#[derive(Clone)]
pub(super) struct Spawner(Option<Handle>);

impl Spawner {
    pub(super) fn current() -> Self {
        Self(Handle::try_current().ok())
    }

    /// Starts `source`, unless the store is closed or has a source already.
    pub(super) fn start<T>(&self, source: KubeSource<T>, store: Store<ObjectKey, T>)
    where
        T: Resource + DeserializeOwned + Send + Sync + 'static,
    {
        match self.0.as_ref().map_or_else(|| BACKGROUND.as_ref(), Ok) {
            Ok(runtime) => drop(source.attach(store).map(|driver| runtime.spawn(driver))),
            Err(error) => report_not_started(store, format!("cannot start a runtime: {error}")),
        }
    }
}

/// Records in the store's health why its source was not started.
pub(super) fn report_not_started<T>(store: Store<ObjectKey, T>, reason: String) {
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
