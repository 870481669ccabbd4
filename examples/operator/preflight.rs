//! Finds the cluster and checks that the operator can work there, or says in plain words why not.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec,
};
use kube::api::PostParams;
use kube::{Api, Client, Config, Resource};

use super::app::App;
use super::backup::Backup;

/// The group, resource and verbs of each rule in `deploy.yaml`.
const PERMISSIONS: [(&str, &str, &[&str]); 5] = [
    ("example.com", "apps", &["list", "watch", "patch"]),
    ("example.com", "apps/status", &["patch"]),
    ("example.com", "backups", &["list", "watch"]),
    ("", "configmaps", &["list", "watch", "create", "update", "delete"]),
    ("coordination.k8s.io", "leases", &["list", "watch", "create", "patch"]),
];

/// Returns the current kubeconfig context, or the configuration of the cluster that this program
/// runs in.
pub async fn checked_config() -> Result<Config> {
    let Ok(config) = Config::infer().await else {
        bail!("no cluster: there is no usable kubeconfig (set KUBECONFIG), and this is not a pod");
    };
    let url = config.cluster_url.to_string();
    let client = Client::try_from(config.clone()).context("the kubeconfig cannot be used")?;
    let checked = tokio::time::timeout(Duration::from_secs(30), check(&client, &url)).await;
    checked.ok().with_context(|| format!("the cluster at {url} does not answer"))??;
    Ok(config)
}

/// Checks the permissions, and asks discovery for the custom resources.
pub async fn check(client: &Client, url: &str) -> Result<()> {
    let missing = missing_permissions(client).await.map_err(|error| explain(error, url))?;
    ensure!(
        missing.is_empty(),
        "no permission in the namespace {} to {}; deploy.yaml has the Role to bind",
        client.default_namespace(),
        missing.join(", "),
    );
    let served = match kube::discovery::group(client, &App::group(&())).await {
        Ok(group) => group.versioned_resources(&App::version(&())),
        Err(kube::Error::Discovery(_)) => Vec::new(),
        Err(error) => return Err(explain(error, url)),
    };
    for kind in [App::kind(&()), Backup::kind(&())] {
        ensure!(
            served.iter().any(|(resource, _)| resource.kind == kind),
            "the cluster has no {kind} resource; install it with `kubectl apply -f crd.yaml`",
        );
    }
    Ok(())
}

async fn missing_permissions(client: &Client) -> kube::Result<Vec<String>> {
    let reviews = Api::<SelfSubjectAccessReview>::all(client.clone());
    let mut missing = Vec::new();
    for (group, path, verbs) in PERMISSIONS {
        let (resource, subresource) = path.split_once('/').unwrap_or((path, ""));
        for &verb in verbs {
            let resource_attributes = Some(ResourceAttributes {
                namespace: Some(client.default_namespace().into()),
                group: Some(group.into()),
                resource: Some(resource.into()),
                subresource: Some(subresource.into()),
                verb: Some(verb.into()),
                ..Default::default()
            });
            let spec = SelfSubjectAccessReviewSpec { resource_attributes, ..Default::default() };
            let review = SelfSubjectAccessReview { spec, ..Default::default() };
            let answer = reviews.create(&PostParams::default(), &review).await?;
            if !answer.status.is_some_and(|status| status.allowed) {
                missing.push(format!("{verb} {path}"));
            }
        }
    }
    Ok(missing)
}

fn explain(error: kube::Error, url: &str) -> anyhow::Error {
    if let kube::Error::Api(status) = error {
        return anyhow::anyhow!("the cluster at {url} refuses: {}", status.message);
    }
    anyhow::anyhow!("cannot reach the cluster at {url}: {}", anyhow::Error::new(error).root_cause())
}
