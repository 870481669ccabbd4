//! Finds the cluster and its resources, or says in plain words why not. `watch` shares this file.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use deltafifo::kube::ObjectKey;
use deltafifo::{Phase, Reader};
use kube::discovery::{ApiGroup, ApiResource, Scope};
use kube::{Client, Config, Discovery};

/// Connects to the cluster of the current kubeconfig context, or to the cluster that this program
/// runs in.
pub async fn connect() -> Result<(Client, Discovery)> {
    let mut config = Config::infer().await.ok().context(
        "no cluster: found no usable kubeconfig (set KUBECONFIG), and this is not running in a pod",
    )?;
    // The driver does its own retries, and can report only the responses that the client passes on
    // to it.
    config.default_retry = false;
    let url = config.cluster_url.clone();
    let client = Client::try_from(config).context("the kubeconfig cannot be used")?;

    let discovery = Discovery::new(client.clone()).run_aggregated();
    match tokio::time::timeout(Duration::from_secs(30), discovery).await {
        Ok(Ok(discovery)) => Ok((client, discovery)),
        Ok(Err(kube::Error::Api(status))) => {
            bail!("the cluster at {url} refuses: {}", status.message)
        }
        Ok(Err(error)) => {
            bail!("cannot reach the cluster at {url}: {}", anyhow::Error::new(error).root_cause())
        }
        Err(_) => bail!("cannot reach the cluster at {url}: it does not answer"),
    }
}

/// Finds the resource for a name such as `pods` or `deployments.apps`.
pub fn find(discovery: &Discovery, name: &str) -> Result<(ApiResource, Scope)> {
    let groups = discovery.groups_alphabetical().into_iter();
    groups
        .flat_map(ApiGroup::resources_by_stability)
        .find(|(it, _)| name == it.plural || name == format!("{}.{}", it.plural, it.group))
        .map(|(resource, capabilities)| (resource, capabilities.scope))
        .with_context(|| format!("the cluster has no resource named {name}"))
}

/// Waits until `store` has synced and is watched or polled. The driver would retry for ever, so
/// this gives up after four failures.
pub async fn started<T>(store: &Reader<ObjectKey, T>) -> Result<()> {
    loop {
        let health = store.health();
        match health.last_error {
            Some(error) if health.failures >= 4 => bail!(error),
            _ if matches!(health.phase, Phase::Watching | Phase::Polling) => return Ok(()),
            _ => tokio::time::sleep(Duration::from_millis(20)).await,
        }
    }
}
