//! The documents that tell a client what the server serves.

use std::sync::Arc;

use serde_json::{Value, json};

use super::json::{at, put};
use super::resource::{Resource, Resources, server_version};

type Served<'a> = [&'a Arc<Resource>];

/// Returns the document at a path that names no resource, if there is one.
pub(super) fn document(resources: &Resources, path: &str, is_aggregated: bool) -> Option<String> {
    let parts: Vec<&str> = path.split('/').filter(|part| !part.is_empty()).collect();
    let served = |is_wanted: &dyn Fn(&Resource) -> bool| {
        Some(Vec::from_iter(resources.all().filter(|it| is_wanted(it))))
            .filter(|all| !all.is_empty())
    };
    let groups = |describe: fn(&Served<'_>) -> Value| {
        let all = served(&|it| it.group().is_empty() == (parts == ["api"])).unwrap_or_default();
        Vec::from_iter(all.chunk_by(|left, right| left.group() == right.group()).map(describe))
    };
    let (kind, mut document) = match parts.as_slice() {
        ["healthz" | "livez" | "readyz"] => return Some("ok".to_owned()),
        ["version"] => return Some(server_version().to_string()),
        ["api" | "apis"] if is_aggregated => (
            "APIGroupDiscoveryList",
            json!({"apiVersion": "apidiscovery.k8s.io/v2", "metadata": {}, "items": groups(aggregated)}),
        ),
        ["api"] => ("APIVersions", json!({"versions": ["v1"], "serverAddressByClientCIDRs": []})),
        ["apis"] => ("APIGroupList", json!({"apiVersion": "v1", "groups": groups(group)})),
        ["apis", name] => ("APIGroup", group(&served(&|it| it.group() == *name)?)),
        [_, api_version @ ..] => {
            let api_version = api_version.join("/");
            let all = served(&|it| it.api_version == api_version)?;
            let entries = Vec::from_iter(all.iter().flat_map(|resource| entries(resource)));
            (
                "APIResourceList",
                json!({"apiVersion": "v1", "groupVersion": api_version, "resources": entries}),
            )
        }
        [] => return None,
    };
    put(&mut document, &["kind"], kind);
    Some(document.to_string())
}

/// Returns each version's name and resources.
fn versions<'a>(
    group: &'a Served<'a>,
) -> impl Iterator<Item = (&'a Resource, &'a str, &'a Served<'a>)> {
    group.chunk_by(|left, right| left.api_version == right.api_version).filter_map(|all| {
        let first: &Resource = all.first()?;
        Some((first, first.api_version.rsplit('/').next()?, all))
    })
}

fn group(all: &Served<'_>) -> Value {
    let version = |(first, name, _): (&Resource, &str, _)| json!({"groupVersion": first.api_version, "version": name});
    let (name, versions) =
        (all.first().map(|it| it.group()), Vec::from_iter(versions(all).map(version)));
    json!({"name": name, "preferredVersion": versions.first(), "versions": versions})
}

fn entries(resource: &Resource) -> impl Iterator<Item = Value> {
    let own = json!({
        "name": resource.plural, "singularName": resource.singular_name, "namespaced": resource.is_namespaced,
        "kind": resource.kind, "verbs": resource.verbs, "shortNames": resource.short_names,
        "categories": resource.categories,
    });
    [own].into_iter().chain(resource.subresources.iter().map(|(name, entry)| {
        let mut entry = entry.clone();
        put(&mut entry, &["name"], format!("{}/{name}", resource.plural));
        put(&mut entry, &["singularName"], "");
        put(&mut entry, &["namespaced"], resource.is_namespaced);
        entry
    }))
}

fn aggregated(group: &Served<'_>) -> Value {
    let kind = |entry: &Value| {
        let part = |name: &str| at(entry, &[name]).as_str().unwrap_or_default().to_owned();
        json!({"group": part("group"), "version": part("version"), "kind": part("kind")})
    };
    let resource = |resource: &&Arc<Resource>| {
        let subresources = resource.subresources.iter().map(|(name, entry)| {
            json!({"subresource": name, "responseKind": kind(entry), "verbs": at(entry, &["verbs"])})
        });
        json!({
            "resource": resource.plural, "responseKind": kind(&json!({"kind": resource.kind})),
            "scope": if resource.is_namespaced { "Namespaced" } else { "Cluster" },
            "singularResource": resource.singular_name, "verbs": resource.verbs,
            "shortNames": resource.short_names, "categories": resource.categories,
            "subresources": Vec::from_iter(subresources),
        })
    };
    let versions = versions(group).map(|(_, name, all)| {
        json!({"version": name, "resources": Vec::from_iter(all.iter().map(resource)), "freshness": "Current"})
    });
    json!({"metadata": {"name": group.first().map(|it| it.group())}, "versions": Vec::from_iter(versions)})
}
