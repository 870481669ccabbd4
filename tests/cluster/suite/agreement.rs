//! Sends one seeded script to the real server and to the simulated cluster, and compares the status
//! codes, the objects and the watch events. `AGREEMENT_REQUESTS` sets how many requests each kind gets.

use std::collections::{BTreeMap, HashMap};
use std::pin::pin;

use fastrand::Rng;
use futures_util::{AsyncBufReadExt, StreamExt};
use http::Method;
use http_body_util::BodyExt;
use kube::Client;
use kube::client::Body;
use serde_json::{Value, json};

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
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec: &fields
              type: object
              properties:
                a: {type: string}
                b: {type: string}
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

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    ConfigMap,
    Gadget,
}

#[derive(Debug)]
struct Call {
    method: Method,
    /// What follows the collection's path.
    rest: String,
    content_type: &'static str,
    /// It names versions and uids by their aliases, such as `"@u1"`.
    body: Value,
}

/// One server, and the names that it has given to versions and uids.
struct Side {
    client: Client,
    aliases: HashMap<String, String>,
}

impl Side {
    async fn send(&mut self, collection: &str, call: &Call) -> (u16, Value) {
        let mut body = if call.body.is_null() { String::new() } else { call.body.to_string() };
        for (value, alias) in &self.aliases {
            body = body.replace(&json!(alias).to_string(), &json!(value).to_string());
        }
        let request =
            http::Request::builder().method(&call.method).uri(format!("{collection}{}", call.rest));
        let request =
            request.header("content-type", call.content_type).body(Body::from(body.into_bytes()));
        let (head, body) = self.client.send(request.unwrap()).await.unwrap().into_parts();
        (
            head.status.as_u16(),
            serde_json::from_slice(&body.collect().await.unwrap().to_bytes()).unwrap(),
        )
    }

    /// Returns what the two servers must agree on.
    fn essence(&mut self, answer: &Value) -> Value {
        if answer["kind"] == "Status" {
            return json!([answer["status"], answer["reason"]]);
        } else if let Some(items) = answer["items"].as_array() {
            let has_more = answer["metadata"]["continue"].as_str().is_some_and(|it| !it.is_empty());
            return json!([has_more, Vec::from_iter(items.iter().map(|item| self.essence(item)))]);
        }
        let mut object = answer.clone();
        object.as_object_mut().unwrap().retain(|name, _| name != "kind" && name != "apiVersion");
        let metadata = object["metadata"].as_object_mut().unwrap();
        metadata.remove("managedFields");
        for (name, value) in metadata {
            match name.as_str() {
                "creationTimestamp" | "deletionTimestamp" => *value = "a time".into(),
                "uid" | "resourceVersion" => {
                    let next = format!("@{}{}", &name[..1], self.aliases.len());
                    *value = self
                        .aliases
                        .entry(value.as_str().unwrap().to_owned())
                        .or_insert(next)
                        .as_str()
                        .into();
                }
                "finalizers" => value.as_array_mut().unwrap().sort_by_key(Value::to_string),
                _ => {}
            }
        }
        for top in ["spec", "status"] {
            if let Some(parts) =
                object.pointer_mut(&format!("/{top}/parts")).and_then(Value::as_array_mut)
            {
                parts.sort_by_key(|part| part["name"].to_string());
            }
        }
        object
    }

    /// Returns the events after `version`, up to the one for the object `end`.
    async fn events(&mut self, collection: &str, version: &str, selector: &str) -> Vec<Value> {
        let uri =
            format!("{collection}?watch=true&resourceVersion={version}&labelSelector={selector}");
        let body =
            self.client.request_stream(http::Request::get(uri).body(Vec::new()).unwrap()).await;
        let (mut lines, mut events) = (pin!(body.unwrap().lines()), Vec::new());
        loop {
            let event: Value =
                serde_json::from_str(&within("an event", lines.next()).await.unwrap().unwrap())
                    .unwrap();
            if event["object"]["metadata"]["name"] == "end" {
                return events;
            }
            events.push(json!([event["type"], self.essence(&event["object"])]));
        }
    }
}

struct Script {
    rng: Rng,
    kind: Kind,
    /// The states that answers have shown, the latest last.
    seen: Vec<Value>,
}

impl Script {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    fn members(&mut self, names: &[&str], may_remove: bool) -> Value {
        let values = [json!("x"), json!("y"), Value::Null];
        let mut members = json!({});
        for name in names {
            if self.rng.bool() {
                members[name] = values[self.rng.usize(..2 + usize::from(may_remove))].clone();
            }
        }
        members
    }

    fn content(&mut self, may_remove: bool) -> Value {
        let mut fields = self.members(&["b"], may_remove);
        fields["a"] = self.pick(&["x", "y"]).into();
        if self.kind == Kind::Gadget && self.rng.bool() {
            fields["whole"] = self.pick(&[&["p"][..], &["p", "q"]]).into();
        }
        if self.kind == Kind::Gadget && self.rng.bool() {
            let names = self.pick(&[&["m"][..], &["n"], &["m", "n"]]);
            fields["parts"] =
                names.iter().map(|name| json!({"name": name, "size": self.rng.u8(..2)})).collect();
        }
        fields
    }

    fn object(&mut self, name: &str, may_remove: bool) -> Value {
        let (version, kind, top) = match self.kind {
            Kind::ConfigMap => ("v1", "ConfigMap", "data"),
            Kind::Gadget => ("example.com/v1", "Gadget", "spec"),
        };
        let mut object = json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}, top: self.content(may_remove)});
        if self.kind == Kind::Gadget {
            object["status"] = self.content(may_remove);
        }
        let labels = self.members(&["tier", "team"], may_remove);
        if labels != json!({}) {
            object["metadata"]["labels"] = labels;
        }
        if self.rng.u8(..4) == 0 {
            object["metadata"]["finalizers"] =
                self.pick(&[&["a.io/f"][..], &["a.io/f", "a.io/g"]]).into();
        }
        object
    }

    /// Returns a field of the object's latest known state, or now and then of an earlier one.
    fn known(&mut self, name: &str, field: &str) -> Value {
        let back = self.pick(&[0, 0, 0, 1, 3]);
        let mut states = self.seen.iter().rev().filter(|it| it["metadata"]["name"] == name);
        states.nth(back).map(|it| it["metadata"][field].clone()).unwrap_or_default()
    }

    fn next(&mut self) -> Call {
        const JSON: &str = "application/json";
        let (name, manager) = (self.pick(&["a", "b", "c"]), self.pick(&["one", "two"]));
        let (is_dry, is_status) =
            (self.rng.u8(..12) == 0, self.kind == Kind::Gadget && self.rng.u8(..4) == 0);
        let query = format!("?fieldManager={manager}{}", if is_dry { "&dryRun=All" } else { "" });
        let item = format!("/{name}{}{query}", if is_status { "/status" } else { "" });
        let call = |method, rest: &str, content_type, body| Call {
            method,
            rest: rest.to_owned(),
            content_type,
            body,
        };
        let choice = self.rng.u8(..20);
        let mut object = self.object(name, (8..11).contains(&choice));
        if choice >= 5 && self.rng.u8(..if choice < 8 { 1 } else { 4 }) == 0 && self.rng.u8(..8) > 0
        {
            object["metadata"]["resourceVersion"] = self.known(name, "resourceVersion");
            object["metadata"].as_object_mut().unwrap().retain(|_, value| !value.is_null());
        }
        match choice {
            0 => call(Method::GET, &format!("/{name}"), JSON, Value::Null),
            1 => {
                let selectors = [
                    "",
                    "labelSelector=tier%3Dx",
                    "labelSelector=!team,tier+notin+(y)",
                    "fieldSelector=metadata.name!%3Da",
                    "limit=2",
                    "labelSelector=a+b",
                ];
                call(Method::GET, &format!("?{}", self.pick(&selectors)), JSON, Value::Null)
            }
            2..5 => call(Method::POST, &query, JSON, object),
            5..8 => call(Method::PUT, &item, JSON, object),
            8..10 => call(Method::PATCH, &item, "application/merge-patch+json", object),
            10 => call(Method::PATCH, &item, "application/strategic-merge-patch+json", object),
            11..15 => {
                let force = self.pick(&["", "&force=true"]);
                call(
                    Method::PATCH,
                    &format!("{item}{force}"),
                    "application/apply-patch+yaml",
                    object,
                )
            }
            15..17 => {
                let path = "/metadata/finalizers";
                let add = json!([{"op": "test", "path": path, "value": null}, {"op": "add", "path": path, "value": ["a.io/f"]}]);
                let patch = if self.rng.u8(..3) == 0 {
                    add
                } else {
                    json!([{"op": "remove", "path": path}])
                };
                call(
                    Method::PATCH,
                    &format!("/{name}{query}"),
                    "application/json-patch+json",
                    patch,
                )
            }
            _ => {
                let field = self.pick(&["uid", "resourceVersion", "none"]);
                let preconditions = json!({field: self.known(name, field)});
                let options =
                    json!({"preconditions": preconditions, "dryRun": is_dry.then_some(["All"])});
                call(Method::DELETE, &format!("/{name}"), JSON, options)
            }
        }
    }
}

/// Returns the status codes, or the script so far and the two results if they differ.
async fn compare(clients: &[Client; 2], kind: Kind, seed: u64) -> Result<Vec<u16>, String> {
    let namespace = format!("script-{seed}");
    let collection = match kind {
        Kind::ConfigMap => format!("/api/v1/namespaces/{namespace}/configmaps"),
        Kind::Gadget => format!("/apis/example.com/v1/namespaces/{namespace}/gadgets"),
    };
    let mut sides = clients.clone().map(|client| Side { client, aliases: HashMap::new() });
    let (mut script, mut story) =
        (Script { rng: Rng::with_seed(seed), kind, seen: Vec::new() }, String::new());
    let post = |body| Call {
        method: Method::POST,
        rest: String::new(),
        content_type: "application/json",
        body,
    };
    let (mut first, mut last) = (script.object("start", false), script.object("end", false));
    (first["metadata"]["labels"], last["metadata"]["labels"]) = (json!({}), json!({"tier": "x"}));
    let mut versions = Vec::new();
    for side in &mut sides {
        side.send("/api/v1/namespaces", &post(json!({"metadata": {"name": namespace}}))).await;
        let (_, first) = side.send(&collection, &post(first.clone())).await;
        versions.push(first["metadata"]["resourceVersion"].as_str().unwrap().to_owned());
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
        } else if real.1.is_object() && !call.rest.contains("dryRun") {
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
    let mut admin = Side { client: real.admin().await, aliases: HashMap::new() };
    let call = Call {
        method: Method::POST,
        rest: String::new(),
        content_type: "application/json",
        body: serde_saphyr::from_str(CRD).unwrap(),
    };
    assert_eq!(
        admin.send("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", &call).await.0,
        201
    );
    let gadgets = http::Request::get("/apis/example.com/v1/gadgets").body(Vec::new()).unwrap();
    eventually("gadgets are served", async || admin.client.request_text(gadgets.clone()).await)
        .await;

    let requests = std::env::var("AGREEMENT_REQUESTS").map_or(500, |count| count.parse().unwrap());
    let (mut failures, mut codes) = (Vec::new(), BTreeMap::<u16, usize>::new());
    for seed in 0..(requests / SCRIPT) as u64 {
        for kind in [Kind::ConfigMap, Kind::Gadget] {
            match compare(&clients, kind, seed).await {
                Ok(agreed) => {
                    agreed.into_iter().for_each(|code| *codes.entry(code).or_default() += 1)
                }
                Err(story) => failures.push(format!("seed {seed}:\n{story}")),
            }
        }
    }
    failures.sort_by_key(String::len);
    assert!(
        failures.is_empty(),
        "{} scripts differ. The shortest:\n\n{}",
        failures.len(),
        failures[..failures.len().min(20)].join("\n\n")
    );
    println!("the status codes of the requests: {codes:?}");
    assert_eq!(Vec::from_iter(codes.into_keys()), [200, 201, 400, 404, 409, 415, 422]);
}
