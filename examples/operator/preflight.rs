//! Finds the cluster and checks that the operator can work there, or says in plain words why not.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec,
};
use kube::api::{ListParams, PostParams};
use kube::{Api, Client, Config};

use super::app::App;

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

async fn check(client: &Client, url: &str) -> Result<()> {
    let missing = missing_permissions(client).await.map_err(|error| explain(error, url))?;
    ensure!(
        missing.is_empty(),
        "no permission in the namespace {} to {}; deploy.yaml has the Role to bind",
        client.default_namespace(),
        missing.join(", "),
    );
    let apps = Api::<App>::default_namespaced(client.clone());
    match apps.list_metadata(&ListParams::default().limit(1)).await {
        Ok(_) => Ok(()),
        Err(kube::Error::Api(status)) if status.code == 404 => {
            bail!("the cluster has no App resource; install it with `kubectl apply -f crd.yaml`")
        }
        Err(error) => Err(explain(error, url)),
    }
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
