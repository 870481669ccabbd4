//! Sends the same seeded scripts to the real server and to the simulated cluster, and compares the status
//! codes, the objects and the watch events. `AGREEMENT_REQUESTS` sets how many requests each kind gets.

mod garbage;
mod script;
mod side;

use std::collections::BTreeMap;

use fastrand::Rng;
use futures_util::{StreamExt, stream};
use http::Method;
use kube::Client;
use script::{Call, KINDS, Kind, Script};
use serde_json::json;
use side::Side;

use crate::harness::*;

const CRD: &str = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: gadgets.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Gadget, plural: gadgets}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}, scale: {specReplicasPath: .spec.count, statusReplicasPath: .status.count}}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec: &fields
              type: object
              properties:
                a: {type: string}
                b: {type: string}
                mode: {type: string, enum: [fast, safe], default: safe}
                count: {type: integer, default: 1}
                inner: {type: object, properties: {deep: {type: string, default: d}}}
                whole: {type: array, items: {type: string}}
                parts:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [name]
                  items: {type: object, required: [name], properties: {name: {type: string}, size: {type: integer}}}
            status: *fields
";

/// How many requests go to one namespace. Each script starts afresh, so a failure is short.
const SCRIPT: usize = 50;

/// Returns the status codes, or the script so far and the two results if they differ.
async fn compare(clients: &[Client; 2], kind: Kind, seed: u64) -> Result<Vec<u16>, String> {
    let namespace = format!("{kind:?}-{seed}").to_lowercase();
    let (collection, mut sides) = (kind.collection(&namespace), clients.clone().map(Side::new));
    let (rng, mut story) = (Rng::with_seed(seed), String::new());
    let mut script = Script { rng, kind, namespace: namespace.clone(), seen: Vec::new() };
    let post = |body| Call::new(Method::POST, "", body);
    let [first, last] = [("start", "y"), ("end", "x")].map(|(name, tier)| {
        let mut object = kind.object(&mut Rng::with_seed(0), &script.name(name), false);
        if kind == Kind::Gadget {
            (object["spec"], object["status"]) = (json!({}), json!({}));
        }
        object["metadata"]["labels"] = json!({"tier": tier});
        object
    });
    let mut versions = Vec::new();
    for side in &mut sides {
        side.send("/api/v1/namespaces", &post(json!({"metadata": {"name": namespace}}))).await;
        let (_, first) = side.send(&collection, &post(first.clone())).await;
        versions
            .push(first["metadata"]["resourceVersion"].as_str().expect("it is valid").to_owned());
    }
    let mut codes = Vec::new();
    for _ in 0..SCRIPT {
        let (call, mut answers) = (script.next(), Vec::new());
        for side in &mut sides {
            let (code, answer) = side.send(&collection, &call).await;
            answers.push((code, side.essence(&answer), answer["message"].clone()));
        }
        let [real, ours] = answers.try_into().unwrap();
        codes.push(real.0);
        story += &format!(
            "{} {} {} {}\n  {} {}\n",
            call.method, call.rest, call.content_type, call.body, real.0, real.1
        );
        if (real.0, &real.1) != (ours.0, &ours.1) {
            return Err(format!(
                "{story}  {}\nbut the simulated cluster says\n  {} {} {}",
                real.2, ours.0, ours.1, ours.2
            ));
        } else if real.1.get("metadata").is_some() && !call.rest.contains("dryRun") {
            script.seen.push(real.1);
        }
    }
    let mut events = Vec::new();
    for (side, version) in sides.iter_mut().zip(versions) {
        side.send(&collection, &post(last.clone())).await;
        events.push(
            [
                side.events(&collection, &version, "").await,
                side.events(&collection, &version, "tier%3Dx").await,
            ]
            .concat(),
        );
    }
    let differs = |at: &usize| events[0].get(*at) != events[1].get(*at);
    match (0..events[0].len().max(events[1].len())).find(differs) {
        Some(at) => Err(format!(
            "{story}event {at} is\n  {}\nbut the simulated cluster sends\n  {}",
            json!(events[0].get(at)),
            json!(events[1].get(at))
        )),
        None => Ok(codes),
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_simulated_cluster_answers_as_the_real_server_does() {
    let (real, simulated) = (Cluster::start().await, deltafifo::testing::Cluster::new());
    let mut config = real.config(User::Admin).await;
    config.default_retry = false;
    let clients = [config.try_into().unwrap(), simulated.client()];
    simulated.load(CRD).unwrap();
    let mut admin = Side::new(real.admin().await);
    let call = Call::new(Method::POST, "", serde_saphyr::from_str(CRD).unwrap());
    assert_eq!(
        admin.send("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", &call).await.0,
        201
    );
    let (client, gadgets) = (
        real.admin().await,
        http::Request::get("/apis/example.com/v1/gadgets").body(Vec::new()).unwrap(),
    );
    eventually("gadgets are served", async || client.request_text(gadgets.clone()).await).await;
    real.start_controllers();

    let requests = std::env::var("AGREEMENT_REQUESTS").map_or(150, |count| count.parse().unwrap());
    let (seeds, mut failures, mut codes) =
        (0..(requests / SCRIPT) as u64, Vec::new(), BTreeMap::<u16, usize>::new());
    for (seed, kind) in seeds.clone().flat_map(|seed| KINDS.map(|kind| (seed, kind))) {
        match compare(&clients, kind, seed).await {
            Ok(agreed) => agreed.into_iter().for_each(|code| *codes.entry(code).or_default() += 1),
            Err(story) => failures.push(format!("=== {kind:?}, seed {seed}:\n{story}")),
        }
    }
    let graphs = stream::iter(seeds).map(|seed| garbage::compare(&clients, seed)).buffered(12);
    let mut with_garbage = 0;
    for outcome in graphs.collect::<Vec<Result<usize, String>>>().await {
        with_garbage +=
            outcome.map_err(|story| failures.push(format!("=== garbage:\n{story}"))).unwrap_or(0);
    }
    failures.sort_by_key(String::len);
    println!("the status codes of the requests: {codes:?}, and {with_garbage} more with garbage");
    assert!(failures.is_empty(), "{} scripts differ:\n\n{}", failures.len(), failures.join("\n\n"));
    assert!([200, 201, 400, 404, 409, 415, 422].iter().all(|code| codes.contains_key(code)));
}
