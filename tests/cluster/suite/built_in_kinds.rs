//! Generates the simulated cluster's table of built-in kinds from the real server, and compares the two
//! servers' discovery. With `UPDATE_TABLE=1` it writes the table instead of checking it.

use std::collections::BTreeMap;

use kube::Client;
use kube::discovery::Discovery;
use serde_json::{Map, Value, json};

use crate::harness::*;

const TABLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../src/testing/cluster/built_in.json");

async fn get(client: &Client, path: &str) -> Value {
    client.request(http::Request::get(path).body(Vec::new()).unwrap()).await.unwrap()
}

fn only(value: &Value, names: &str) -> Map<String, Value> {
    let mut members = value.as_object().unwrap().clone();
    members.retain(|name, _| names.split(' ').any(|wanted| wanted == name));
    members
}

/// Turns `io.k8s.api.core.v1.Pod` into `core.v1.Pod`.
fn short(reference: &str) -> String {
    let parts = Vec::from_iter(reference.split('.'));
    parts[parts.len() - 3..].join(".")
}

/// Keeps what decoding and merging need. A default of zero says only that a field is no pointer.
fn essence(schema: &Value) -> Value {
    let mut kept = only(schema, "type format default");
    kept.retain(|_, value| ![json!(""), json!(0), json!(false), json!("int64")].contains(value));
    let merging = "list-type list-map-keys map-type patch-strategy patch-merge-key";
    kept.extend(only(
        schema,
        &Vec::from_iter(merging.split(' ').map(|it| format!("x-kubernetes-{it}"))).join(" "),
    ));
    kept.retain(|name, value| name != "x-kubernetes-list-type" || value != "atomic");
    if let Some(reference) = schema.pointer("/allOf/0/$ref").or(schema.get("$ref")) {
        kept.insert("$ref".into(), short(reference.as_str().unwrap()).into());
    } else if let Some(properties) = schema["properties"].as_object() {
        kept.insert(
            "properties".into(),
            properties.iter().map(|(name, it)| (name.clone(), essence(it))).collect(),
        );
    } else if schema["oneOf"][1]["type"] == "number" {
        kept.insert("format".into(), "quantity".into());
    } else if let Some((name, part)) = only(schema, "items additionalProperties").into_iter().next()
    {
        let mut part = essence(&part);
        part.as_object_mut().unwrap().remove("default");
        kept.insert(name, part);
    } else if schema.get("oneOf").is_none() && schema.get("type").is_none_or(|it| it == "object") {
        kept.insert("x-kubernetes-preserve-unknown-fields".into(), true.into());
    }
    kept.into()
}

async fn generate(client: &Client) -> String {
    let (groups, mut schemas, mut resources) =
        (get(client, "/apis").await, BTreeMap::new(), Vec::<Value>::new());
    let versions = groups["groups"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|it| it["versions"].as_array().unwrap());
    let paths =
        versions.map(|version| format!("/apis/{}", version["groupVersion"].as_str().unwrap()));
    for path in ["/api/v1".to_owned()].into_iter().chain(paths) {
        let (list, api) =
            (get(client, &path).await, get(client, &format!("/openapi/v3{path}")).await);
        let (entries, types) = (
            list["resources"].as_array().unwrap(),
            api["components"]["schemas"].as_object().unwrap(),
        );
        let group_version = list["groupVersion"].as_str().unwrap();
        let (group, version) = group_version.split_once('/').unwrap_or(("", group_version));
        schemas.extend(types.iter().map(|(name, schema)| (short(name), essence(schema))));
        for entry in entries.iter().filter(|entry| !entry["name"].as_str().unwrap().contains('/')) {
            let (plural, kind) = (
                entry["name"].as_str().unwrap(),
                json!({"group": group, "version": version, "kind": entry["kind"]}),
            );
            let is_it = |schema: &Value| {
                schema["x-kubernetes-group-version-kind"]
                    .as_array()
                    .is_some_and(|it| it.contains(&kind))
            };
            let (name, _) = types.iter().find(|(_, schema)| is_it(schema)).unwrap();
            let subresources = entries.iter().filter_map(|other| {
                let name = other["name"].as_str()?.strip_prefix(plural)?.strip_prefix('/')?;
                Some((name, Value::from(only(other, "group version kind verbs"))))
            });
            let scope = if entry["namespaced"] == true { "/namespaces/{namespace}" } else { "" };
            let deleted = &api["paths"][format!("{path}{scope}/{plural}/{{name}}")]["delete"]["responses"]
                ["200"];
            let deleted = deleted["content"]["application/json"]["schema"]["$ref"].as_str();
            let is_preferred = |it: &Value| {
                it["name"] == plural
                    && it["groupVersion"].as_str().unwrap().starts_with(&format!("{group}/"))
            };
            let mut resource = Value::from(only(
                entry,
                "name singularName kind namespaced verbs shortNames categories",
            ));
            resource["groupVersion"] = group_version.into();
            resource["schema"] = json!({"$ref": short(name)});
            resource["subresources"] = subresources.collect();
            resource["deleteReturnsObject"] =
                deleted.is_some_and(|it| it.ends_with(name.as_str())).into();
            resource["needsConversion"] = resources.iter().any(is_preferred).into();
            resources.push(resource);
        }
    }
    let mut version = get(client, "/version").await;
    for (name, value) in version.as_object_mut().unwrap() {
        if !["major", "minor"].contains(&name.as_str()) {
            *value = "".into();
        }
    }
    version["gitVersion"] =
        format!("v{}.{}.0", version["major"].as_str().unwrap(), version["minor"].as_str().unwrap())
            .into();
    let sorted = |mut value: Value| (value.sort_all_objects(), value.to_string()).1;
    let resources = Vec::from_iter(resources.into_iter().map(sorted)).join(",\n");
    let schemas =
        Vec::from_iter(schemas.into_iter().map(|(name, it)| format!("{name:?}:{}", sorted(it))))
            .join(",\n");
    let version = sorted(
        only(
            &version,
            "major minor gitVersion gitCommit gitTreeState buildDate goVersion compiler platform",
        )
        .into(),
    );
    format!(
        "{{\"version\":{version},\n\"resources\":[\n{resources}],\n\"schemas\":{{\n{schemas}}}}}\n"
    )
}

/// Returns each resource that kube discovers, with its capabilities and its subresources.
fn discovered(discovery: &Discovery) -> Vec<String> {
    let groups = discovery.groups_alphabetical().into_iter();
    let versions = groups.flat_map(|group| group.versions().map(move |version| (group, version)));
    let described = versions.flat_map(|(group, version)| {
        group
            .versioned_resources(version)
            .into_iter()
            .map(move |it| format!("{:?} {it:?}", group.preferred_version()))
    });
    let mut all = Vec::from_iter(described);
    all.sort();
    all
}

#[tokio::test(flavor = "multi_thread")]
async fn the_table_of_built_in_kinds_is_what_the_real_server_describes() {
    let real = Cluster::start().await;
    let client = real.admin().await;
    let generated = generate(&client).await;
    if std::env::var_os("UPDATE_TABLE").is_some() {
        return std::fs::write(TABLE, generated).unwrap();
    }
    let table = std::fs::read_to_string(TABLE).unwrap();
    generated.lines().zip(table.lines()).for_each(|(real, ours)| assert_eq!(real, ours));
    assert_eq!(generated.len(), table.len());

    let clients = [client, deltafifo::testing::Cluster::new().client()];
    let [real, ours] = clients.each_ref().map(|client| Discovery::new(client.clone()).run());
    assert_eq!(discovered(&real.await.unwrap()), discovered(&ours.await.unwrap()));
    let [real, ours] = clients.map(|client| Discovery::new(client).run_aggregated());
    assert_eq!(discovered(&real.await.unwrap()), discovered(&ours.await.unwrap()));
}
