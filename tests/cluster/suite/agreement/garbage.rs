//! Seeded graphs of owners, and deletions in them. The real controllers take their time, so after each
//! request the real server has to reach the state that the simulated one has at once.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use fastrand::Rng;
use http::Method;
use kube::Client;
use serde_json::{Value, json};

use super::script::{Call, Kind};
use super::side::Side;

const REQUESTS: usize = 25;

/// Returns each object's owners and finalizers, and whether it is being deleted.
async fn state(side: &mut Side, paths: &[String]) -> BTreeMap<String, Value> {
    let mut state = BTreeMap::new();
    for path in paths {
        let (code, object) = side.send(path, &Call::new(Method::GET, "", Value::Null)).await;
        let metadata = &side.essence(&object)["metadata"];
        // Which references a dying object still has depends on the order of the collector's work.
        let owners = metadata["ownerReferences"]
            .as_array()
            .filter(|_| metadata["deletionTimestamp"].is_null())
            .map(|all| Vec::from_iter(all.iter().map(|it| &it["name"])));
        state.extend((code == 200).then(|| {
            (path.clone(), json!([owners, metadata["finalizers"], metadata["deletionTimestamp"]]))
        }));
    }
    state
}

async fn agree([real, ours]: &mut [Side; 2], paths: &[String], story: &str) -> Result<(), String> {
    let (expected, deadline) = (state(ours, paths).await, Instant::now() + Duration::from_secs(30));
    loop {
        match state(real, paths).await {
            found if found == expected => return Ok(()),
            found if Instant::now() > deadline => {
                return Err(format!(
                    "{story}the real state is\n  {}\nbut the simulated one is\n  {}",
                    json!(found),
                    json!(expected)
                ));
            }
            _ => tokio::time::sleep(Duration::from_millis(20)).await,
        }
    }
}

/// Returns how many requests it has sent.
pub async fn compare(clients: &[Client; 2], seed: u64) -> Result<usize, String> {
    let (namespace, mut rng) = (format!("garbage-{seed}"), Rng::with_seed(seed));
    let mut sides = clients.clone().map(Side::new);
    let (mut paths, mut story, mut owners) =
        (vec![format!("/api/v1/namespaces/{namespace}")], String::new(), Vec::<[Value; 2]>::new());
    for side in &mut sides {
        side.send(
            "/api/v1/namespaces",
            &Call::new(Method::POST, "", json!({"metadata": {"name": namespace}})),
        )
        .await;
    }
    for number in 0..REQUESTS {
        let (path, calls) = match rng.choice(&paths[1..]).filter(|_| rng.u8(..5) < 2) {
            _ if number == REQUESTS - 1 => {
                (paths[0].clone(), [(); 2].map(|()| Call::new(Method::DELETE, "", Value::Null)))
            }
            Some(path) => {
                let policy = rng
                    .choice(["", "", "Background", "Foreground", "Orphan"])
                    .filter(|it| !it.is_empty());
                let releases = rng.u8(..3) == 0;
                let remove = json!([{"op": "test", "path": "/metadata/finalizers/0", "value": "a.io/f"}, {"op": "remove", "path": "/metadata/finalizers/0"}]);
                (
                    path.clone(),
                    [(); 2].map(|()| {
                        if releases {
                            Call::patch("json-patch+json", "", remove.clone())
                        } else {
                            Call::new(Method::DELETE, "", json!({"propagationPolicy": policy}))
                        }
                    }),
                )
            }
            None => {
                let kind = rng
                    .choice([
                        Kind::ConfigMap,
                        Kind::Gadget,
                        Kind::Job,
                        Kind::Pod,
                        Kind::ClusterRole,
                    ])
                    .unwrap();
                let mut object = kind.object(&mut rng, &format!("{namespace}-{number}"), false);
                object["metadata"]["finalizers"] = json!((rng.u8(..4) == 0).then_some(["a.io/f"]));
                let count = rng.usize(..3);
                // The real collector can mistake a cluster-scoped object's namespaced owner for absent.
                let chosen = rng.choose_multiple(
                    owners
                        .iter()
                        .filter(|it| kind != Kind::ClusterRole || it[0]["kind"] == "ClusterRole"),
                    count,
                );
                let calls = [0, 1].map(|side| {
                    let reference = |owner: &&[Value; 2]| {
                        let (owner, metadata) = (&owner[side], &owner[side]["metadata"]);
                        json!({"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": metadata["name"], "uid": metadata["uid"], "blockOwnerDeletion": true})
                    };
                    let mut object = object.clone();
                    object["metadata"]["ownerReferences"] = chosen.iter().map(reference).collect();
                    Call::new(Method::POST, "", object)
                });
                paths.push(format!("{}/{namespace}-{number}", kind.collection(&namespace)));
                (kind.collection(&namespace), calls)
            }
        };
        let [real, ours] =
            [sides[0].send(&path, &calls[0]).await, sides[1].send(&path, &calls[1]).await];
        story += &format!(
            "{} {path} {} {}\n",
            calls[0].method, calls[0].body["metadata"], calls[0].body["propagationPolicy"]
        );
        if real.0 != ours.0 {
            return Err(format!(
                "{story}the real server says {real:?}, and the simulated one {ours:?}"
            ));
        }
        owners.extend((real.0 == 201).then_some([real.1, ours.1]));
        agree(&mut sides, &paths, &story).await?;
        // The collector has to have seen this request before the next, and works through its events in order.
        let stray =
            json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": "none", "uid": "none"}]);
        let (maps, name) = (Kind::ConfigMap.collection("default"), format!("{namespace}-{number}"));
        sides[0]
            .send(
                &maps,
                &Call::new(
                    Method::POST,
                    "",
                    json!({"metadata": {"name": name, "ownerReferences": stray}}),
                ),
            )
            .await;
        agree(&mut sides, &[format!("{maps}/{name}")], &story).await?;
    }
    agree(&mut sides, &paths, &story).await.map(|()| REQUESTS)
}
