//! Seeded requests for one kind, as operators send them.

use fastrand::Rng;
use http::Method;
use serde_json::{Value, json};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    ConfigMap,
    Gadget,
    Deployment,
    StatefulSet,
    Service,
    Secret,
    Job,
    Pod,
    Role,
    ClusterRole,
    Namespace,
    Event,
}

use Kind::*;

pub const KINDS: [Kind; 11] =
    [ConfigMap, Gadget, Deployment, StatefulSet, Service, Secret, Job, Pod, Role, Namespace, Event];

fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())].clone()
}

/// Returns `rare` now and then.
fn mostly(rng: &mut Rng, usual: impl Into<Value>, rare: impl Into<Value>) -> Value {
    if rng.u8(..8) == 0 { rare.into() } else { usual.into() }
}

fn members(rng: &mut Rng, names: &[&str], may_remove: bool) -> Value {
    let values = [json!("eA=="), json!("eQ=="), Value::Null].map(|it| {
        if names[0] == "tier" {
            json!(it.as_str().map(|it| if it == "eA==" { "x" } else { "y" }))
        } else {
            it
        }
    });
    let mut members = json!({});
    for name in names {
        if rng.bool() {
            members[name] = pick(rng, &values[..2 + usize::from(may_remove)]);
        }
    }
    members
}

fn gadget(rng: &mut Rng, may_remove: bool) -> Value {
    let mut fields = members(rng, &["a", "b"], may_remove);
    if rng.bool() {
        fields["whole"] = pick(rng, &[&["p"][..], &["p", "q"], &[]]).into();
    }
    if rng.bool() {
        let names = pick(rng, &[&["m"][..], &["n"], &["m", "n"], &["n", "m"]]);
        fields["parts"] =
            names.iter().map(|name| json!({"name": name, "size": rng.u8(..2)})).collect();
    }
    if rng.u8(..3) == 0 {
        let (name, value) = pick(
            rng,
            &[
                ("mode", json!("fast")),
                ("mode", json!("slow")),
                ("count", json!(2)),
                ("count", json!("2")),
                ("typo", json!(1)),
                ("inner", json!({})),
            ],
        );
        fields[name] = value;
    }
    fields
}

/// The spec of a Pod. If it is `fixed`, it rarely differs from the last.
fn pod(rng: &mut Rng, is_fixed: bool) -> Value {
    let mut main = json!({"name": "main", "image": mostly(rng, "a", "b"), "args": []});
    let mut containers = Vec::new();
    if rng.u8(..if is_fixed { 12 } else { 2 }) == 0 {
        main["env"] = pick(rng, &[&["A"][..], &["B", "A"], &["B"]])
            .iter()
            .map(|name| json!({"name": name, "value": pick(rng, &["x", "y"])}))
            .collect();
        main["ports"] = json!([{"containerPort": 80}]);
        containers.extend(rng.bool().then(|| json!({"name": "side", "image": "a"})));
    }
    let cpu = pick(rng, &["0.5", "500m"]);
    main["resources"] = json!({"requests": {"cpu": cpu, "memory": pick(rng, &["1024Mi", "1Gi"])}});
    containers.insert(0, main);
    json!({"containers": containers})
}

impl Kind {
    fn api_version(self) -> &'static str {
        match self {
            Gadget => "example.com/v1",
            Deployment | StatefulSet => "apps/v1",
            Job => "batch/v1",
            Role | ClusterRole => "rbac.authorization.k8s.io/v1",
            Event => "events.k8s.io/v1",
            ConfigMap | Service | Secret | Pod | Namespace => "v1",
        }
    }

    pub fn collection(self, namespace: &str) -> String {
        let root = if self.api_version() == "v1" { "api" } else { "apis" };
        let scope = if matches!(self, Namespace | ClusterRole) {
            String::new()
        } else {
            format!("/namespaces/{namespace}")
        };
        format!("/{root}/{}{scope}/{}s", self.api_version(), format!("{self:?}").to_lowercase())
    }

    pub fn object(self, rng: &mut Rng, name: &str, may_remove: bool) -> Value {
        let selector = json!({"matchLabels": mostly(rng, json!({"app": "a"}), json!({"app": "a", "part": "b"}))});
        let mut template = json!({"metadata": {"labels": {"app": "a", "part": "b"}}, "spec": pod(rng, matches!(self, Job | Pod))});
        let (replicas, status) = (rng.u8(1..3), json!({"observedGeneration": rng.u8(1..3)}));
        let mut object = match self {
            ConfigMap => json!({"data": members(rng, &["a", "b"], may_remove)}),
            Gadget => json!({"spec": gadget(rng, may_remove), "status": gadget(rng, may_remove)}),
            Deployment => {
                let mut spec = json!({"selector": selector, "template": template});
                if replicas > 1 {
                    spec["replicas"] = replicas.into();
                }
                json!({"spec": spec, "status": status})
            }
            StatefulSet => {
                let service = mostly(rng, "a", "b");
                json!({"spec": {"replicas": replicas, "selector": selector, "template": template, "serviceName": service}, "status": status})
            }
            Service => {
                let protocols = pick(rng, &[&["TCP"][..], &["UDP"], &["TCP", "UDP"]]).iter();
                let ports = Value::from_iter(
                    protocols
                        .map(|it| json!({"name": it.to_lowercase(), "port": 53, "protocol": it})),
                );
                json!({"spec": {"type": "ClusterIP", "clusterIP": "None", "ports": ports, "selector": {pick(rng, &["app", "part"]): "a"}}})
            }
            Secret => {
                json!({"type": mostly(rng, "Opaque", "other"), pick(rng, &["data", "stringData"]): members(rng, &["a", "b"], false)})
            }
            Job => {
                template["spec"]["restartPolicy"] = "Never".into();
                json!({"spec": {"parallelism": replicas, "manualSelector": true, "selector": selector, "template": template}})
            }
            Pod => json!({"spec": template["spec"]}),
            Role | ClusterRole => {
                json!({"rules": [{"apiGroups": [""], "resources": ["pods"], "verbs": [pick(rng, &["get", "list"])]}]})
            }
            Namespace => json!({}),
            Event => json!({
                "eventTime": "2026-01-01T00:00:00.000000Z", "action": "Act", "reason": "Why", "type": "Normal",
                "reportingController": "a.io/b", "reportingInstance": "c", "note": mostly(rng, "a", "b"),
                "regarding": {"kind": "Pod", "name": "a", "namespace": name.split_once('.').map(|it| it.0)},
            }),
        };
        (object["apiVersion"], object["kind"]) =
            (self.api_version().into(), format!("{self:?}").into());
        object["metadata"] =
            json!({"name": name, "labels": members(rng, &["tier", "team"], may_remove)});
        object
    }
}

#[derive(Debug)]
pub struct Call {
    pub method: Method,
    /// What follows the collection's path.
    pub rest: String,
    /// What follows `application/`.
    pub content_type: &'static str,
    /// It names versions and uids by their aliases, such as `"@u1"`.
    pub body: Value,
}

impl Call {
    pub fn new(method: Method, rest: &str, body: Value) -> Self {
        Self { method, rest: rest.to_owned(), content_type: "json", body }
    }

    pub fn patch(content_type: &'static str, rest: &str, body: Value) -> Self {
        Self { content_type, ..Self::new(Method::PATCH, rest, body) }
    }
}

pub struct Script {
    pub rng: Rng,
    pub kind: Kind,
    pub namespace: String,
    /// The states that answers have shown, the latest last.
    pub seen: Vec<Value>,
}

impl Script {
    /// An Event has to be in the namespace of what it is about, which its name tells.
    pub fn name(&self, suffix: &str) -> String {
        format!("{}{}{suffix}", self.namespace, if self.kind == Event { '.' } else { '-' })
    }

    /// Returns a field of the object's latest known state, or now and then of an earlier one.
    fn known(&mut self, name: &str, field: &str) -> Value {
        let back = pick(&mut self.rng, &[0, 0, 0, 1, 3]);
        let mut states = self.seen.iter().rev().filter(|it| it["metadata"]["name"] == name);
        states.nth(back).map(|it| it["metadata"][field].clone()).unwrap_or_default()
    }

    pub fn next(&mut self) -> Call {
        let (kind, mut rng) = (self.kind, self.rng.fork());
        let rng = &mut rng;
        let (name, manager, choice) =
            (self.name(pick(rng, &["a", "b", "c"])), pick(rng, &["one", "two"]), rng.u8(..21));
        // What follows the deletion of a Namespace takes time.
        let is_dry = rng.u8(..12) == 0 || (kind == Namespace && choice >= 18);
        let is_scalable = matches!(kind, Gadget | Deployment | StatefulSet);
        let query = format!("?fieldManager={manager}{}", if is_dry { "&dryRun=All" } else { "" });
        let item = format!(
            "/{name}{}{query}",
            if is_scalable && rng.u8(..4) == 0 { "/status" } else { "" }
        );
        let mut object = kind.object(rng, &name, (8..11).contains(&choice));
        match rng.u8(..24) {
            0..6 => {
                object["metadata"]["finalizers"] =
                    pick(rng, &[&["a.io/f"][..], &["a.io/f", "a.io/g"]]).into()
            }
            6 => object["metadata"]["finalizers"] = json!(["cleanup.example.com"]),
            7 => object["metadata"]["labels"]["team"] = "a/b".into(),
            8 => object["metadata"]["annotations"] = members(rng, &["a"], false),
            9 if matches!(kind, ConfigMap | Secret) => object["immutable"] = true.into(),
            _ => {}
        }
        if choice >= 5 && rng.u8(..if choice < 8 { 1 } else { 4 }) == 0 && rng.u8(..8) > 0 {
            object["metadata"]["resourceVersion"] = self.known(&name, "resourceVersion");
            object["metadata"].as_object_mut().unwrap().retain(|_, value| !value.is_null());
        }
        match choice {
            1 if kind != Namespace => {
                let selectors = [
                    "",
                    "labelSelector=tier%3Dx",
                    "labelSelector=!team,tier+notin+(y)",
                    "fieldSelector=metadata.name!%3Da",
                    "limit=2",
                    "labelSelector=a+b",
                ];
                Call::new(Method::GET, &format!("?{}", pick(rng, &selectors)), Value::Null)
            }
            // The real server can make a new version for a scale that changes nothing.
            17 if is_scalable => Call::patch(
                "merge-patch+json",
                &format!("/{name}/scale{query}"),
                json!({"spec": {"replicas": 3 + self.seen.len()}}),
            ),
            0 | 1 | 17 => Call::new(Method::GET, &format!("/{name}"), Value::Null),
            2..5 => Call::new(Method::POST, &query, object),
            5..8 => Call::new(Method::PUT, &item, object),
            // A strategic patch takes a Service's two ports of one number for the same.
            10 if kind != Service => Call::patch("strategic-merge-patch+json", &item, object),
            8..11 => Call::patch("merge-patch+json", &item, object),
            11..15 => Call::patch(
                "apply-patch+yaml",
                &format!("{item}{}", pick(rng, &["", "&force=true"])),
                object,
            ),
            15..17 => {
                let path = "/metadata/finalizers";
                let add = json!([{"op": "test", "path": path, "value": null}, {"op": "add", "path": path, "value": ["a.io/f"]}]);
                let patch =
                    if rng.u8(..3) == 0 { add } else { json!([{"op": "remove", "path": path}]) };
                Call::patch("json-patch+json", &format!("/{name}{query}"), patch)
            }
            _ => {
                let field = pick(rng, &["uid", "resourceVersion", "none"]);
                let (preconditions, dry_run) =
                    (json!({field: self.known(&name, field)}), is_dry.then_some(["All"]));
                let options = json!({"preconditions": preconditions, "dryRun": dry_run, "propagationPolicy": "Background"});
                Call::new(Method::DELETE, &format!("/{name}"), options)
            }
        }
    }
}
