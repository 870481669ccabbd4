//! The simulated cluster gives the answers of kube-apiserver 1.34 and its controllers.

use deltafifo::testing::{Cluster, RequestFault};
use http_body_util::BodyExt;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ConfigMap, Event, Pod};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use k8s_openapi::jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use kube::discovery::Discovery;
use kube::runtime::wait::{await_condition, conditions};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};

const CRD: &str = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: shops.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Shop, plural: shops}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {scale: {specReplicasPath: .spec.size, statusReplicasPath: .status.size}}
      schema: &schema
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              required: [mode]
              x-kubernetes-validations: [{rule: self.size < 9}]
              properties:
                size: {type: integer, default: 1, minimum: 0}
                mode: {type: string, enum: [fast, safe]}
                host: {type: string, pattern: '^[a-z]+$', maxLength: 5}
                extra: {type: object, x-kubernetes-preserve-unknown-fields: true}
    - {name: v1beta1, served: true, storage: false, schema: *schema}
    - {name: v1alpha1, served: false, storage: false, schema: *schema}
";

const MAPS: &str = "/api/v1/namespaces/default/configmaps";
const PODS: &str = "/api/v1/namespaces/default/pods";
const SECRETS: &str = "/api/v1/namespaces/default/secrets";
const SERVICES: &str = "/api/v1/namespaces/default/services";
const JOBS: &str = "/apis/batch/v1/namespaces/default/jobs";
const APPS: &str = "/apis/apps/v1/namespaces/default";
const SHOPS: &str = "/apis/example.com/v1/namespaces/default/shops";
const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1";

/// `verb` is a method, or a kind of patch. `body` is YAML.
async fn send(cluster: &Cluster, verb: &str, path: &str, body: &str) -> (u16, Value) {
    let (method, content_type, query) = match verb {
        "apply" => ("PATCH", "apply-patch+yaml", "?fieldManager=test"),
        "merge" => ("PATCH", "merge-patch+json", ""),
        "strategic" => ("PATCH", "strategic-merge-patch+json", ""),
        method => (method, "json", ""),
    };
    let body = if body.is_empty() {
        Vec::new()
    } else {
        serde_saphyr::from_str::<Value>(body).unwrap().to_string().into()
    };
    let request = http::Request::builder().method(method).uri(format!("{path}{query}"));
    let request =
        request.header("content-type", format!("application/{content_type}")).body(body.into());
    let (head, body) = cluster.client().send(request.unwrap()).await.unwrap().into_parts();
    (
        head.status.as_u16(),
        serde_json::from_slice(&body.collect().await.unwrap().to_bytes()).unwrap(),
    )
}

async fn ok(cluster: &Cluster, verb: &str, path: &str, body: &str) -> Value {
    let (code, answer) = send(cluster, verb, path, body).await;
    assert!(code < 300, "{verb} {path}: {answer}");
    answer
}

async fn exists(cluster: &Cluster, path: &str) -> bool {
    send(cluster, "GET", path, "").await.0 == 200
}

fn owned(name: &str, owner: &Value) -> String {
    let (name_of_owner, uid) = (&owner["metadata"]["name"], &owner["metadata"]["uid"]);
    let reference = json!({"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name_of_owner, "uid": uid});
    json!({"metadata": {"name": name, "ownerReferences": [reference]}}).to_string()
}

#[tokio::test]
async fn discovery_the_version_and_waiting_for_a_crd_work() {
    let (cluster, name) = (Cluster::new(), "shops.example.com");
    assert_eq!(cluster.client().apiserver_version().await.unwrap().minor, "34");
    let crds = Api::<CustomResourceDefinition>::all(cluster.client());
    crds.create(&Default::default(), &serde_saphyr::from_str(CRD).unwrap()).await.unwrap();
    await_condition(crds.clone(), name, conditions::is_crd_established()).await.unwrap();
    let discovery = || Discovery::new(cluster.client());
    for found in [discovery().run().await.unwrap(), discovery().run_aggregated().await.unwrap()] {
        assert_eq!(Vec::from_iter(found.get("example.com").unwrap().versions()), ["v1", "v1beta1"]);
        assert_eq!(
            found.get("apps").unwrap().recommended_kind("Deployment").unwrap().0.plural,
            "deployments"
        );
    }

    ok(
        &cluster,
        "POST",
        SHOPS,
        "{apiVersion: example.com/v1, kind: Shop, metadata: {name: a, finalizers: [a/b]}}",
    )
    .await;
    crds.delete(name, &Default::default()).await.unwrap();
    assert_eq!(
        send(
            &cluster,
            "POST",
            SHOPS,
            "{apiVersion: example.com/v1, kind: Shop, metadata: {name: b}}"
        )
        .await
        .0,
        403
    );
    ok(&cluster, "merge", &format!("{SHOPS}/a"), "{metadata: {finalizers: null}}").await;
    assert!(
        !exists(&cluster, SHOPS).await
            && !discovery().run().await.unwrap().has_group("example.com")
    );
}

#[tokio::test]
async fn a_crds_schema_and_versions_are_applied() {
    let cluster = Cluster::new();
    cluster.load(CRD).unwrap();
    assert_eq!(cluster.warnings(), ["the CEL rules of shops.example.com are not evaluated"]);
    let shop = |spec: &str| {
        format!("{{apiVersion: example.com/v1, kind: Shop, metadata: {{name: a}}, spec: {spec}}}")
    };
    for spec in [
        "{}",
        "{mode: slow}",
        "{mode: fast, size: a}",
        "{mode: fast, size: -1}",
        "{mode: fast, host: A}",
        "{mode: fast, host: abcdef}",
    ] {
        assert_eq!(send(&cluster, "POST", SHOPS, &shop(spec)).await.0, 422, "{spec}");
    }
    let made = ok(
        &cluster,
        "POST",
        SHOPS,
        &shop("{mode: fast, typo: 1, host: null, extra: {a: [], b: null}}"),
    )
    .await;
    assert_eq!(made["spec"], json!({"mode": "fast", "size": 1, "extra": {"a": [], "b": null}}));
    assert_eq!(
        send(&cluster, "apply", &format!("{SHOPS}/a"), &shop("{mode: fast, typo: 1}")).await.0,
        500
    );

    assert_eq!(
        send(&cluster, "apply", &format!("{SHOPS}/a"), &shop("{mode: fast, host: null}")).await.0,
        422
    );

    ok(&cluster, "merge", &format!("{SHOPS}/a/scale"), "{spec: {replicas: 4}}").await;
    let older = ok(&cluster, "GET", &format!("{}/a", SHOPS.replace("v1", "v1beta1")), "").await;
    assert_eq!(
        [&older["apiVersion"], &older["spec"]["size"]],
        [&json!("example.com/v1beta1"), &json!(4)]
    );
    assert!(!exists(&cluster, &SHOPS.replace("v1", "v1alpha1")).await);

    cluster.load(&CRD.replace("maxLength: 5", "default: web")).unwrap();
    assert_eq!(ok(&cluster, "GET", &format!("{SHOPS}/a"), "").await["spec"]["host"], "web");
}

#[tokio::test]
async fn garbage_is_collected_only_where_a_real_cluster_would() {
    let cluster = Cluster::new();
    for (query, body, is_left) in [
        ("", "{}", true),
        ("", "{propagationPolicy: Background}", false),
        ("?propagationPolicy=Background", "", false),
    ] {
        let job = ok(&cluster, "POST", JOBS, "{metadata: {name: job}}").await;
        ok(&cluster, "POST", PODS, &owned("pod", &job)).await;
        ok(&cluster, "DELETE", &format!("{JOBS}/job{query}"), body).await;
        assert_eq!(
            send(&cluster, "DELETE", &format!("{PODS}/pod"), "").await.0 == 200,
            is_left,
            "{query} {body}"
        );
    }
    let owner = ok(&cluster, "POST", MAPS, "{metadata: {name: owner}}").await;
    ok(&cluster, "POST", SECRETS, &owned("child", &owner)).await;
    ok(&cluster, "DELETE", &format!("{MAPS}/owner?propagationPolicy=Orphan"), "").await;
    assert!(exists(&cluster, &format!("{SECRETS}/child")).await);

    let owner = ok(&cluster, "POST", MAPS, "{metadata: {name: owner}}").await;
    let role = ok(&cluster, "POST", &format!("{RBAC}/clusterroles"), &owned("role", &owner)).await;
    let elsewhere = MAPS.replace("default", "team");
    ok(&cluster, "POST", &elsewhere, &owned("stray", &owner)).await;
    assert!(!exists(&cluster, &format!("{elsewhere}/stray")).await);
    ok(&cluster, "DELETE", &format!("{MAPS}/owner"), "").await;
    assert!(exists(&cluster, &format!("{RBAC}/clusterroles/role")).await);

    ok(&cluster, "POST", "/api/v1/namespaces", &owned("team", &role)).await;
    ok(&cluster, "POST", &elsewhere, "{metadata: {name: plain}}").await;
    ok(&cluster, "POST", &elsewhere, "{metadata: {name: slow, finalizers: [a/b]}}").await;
    ok(&cluster, "DELETE", &format!("{RBAC}/clusterroles/role"), "").await;
    assert_eq!(
        ok(&cluster, "GET", "/api/v1/namespaces/team", "").await["status"]["phase"],
        "Terminating"
    );
    assert_eq!(send(&cluster, "POST", &elsewhere, "{metadata: {name: late}}").await.0, 403);
    assert!(!exists(&cluster, &format!("{elsewhere}/plain")).await);
    ok(&cluster, "merge", &format!("{elsewhere}/slow"), "{metadata: {finalizers: null}}").await;
    assert!(!exists(&cluster, "/api/v1/namespaces/team").await);
    assert_eq!(send(&cluster, "POST", &elsewhere, "{metadata: {name: late}}").await.0, 404);
}

#[tokio::test]
async fn objects_are_merged_and_stored_as_their_kinds_say() {
    let cluster = Cluster::new();
    let secret = format!("{SECRETS}/a");
    ok(&cluster, "apply", &secret, "{apiVersion: v1, kind: Secret, stringData: {a: x, b: x}}")
        .await;
    let applied =
        ok(&cluster, "apply", &secret, "{apiVersion: v1, kind: Secret, stringData: {a: x}}").await;
    assert_eq!(applied["data"], json!({"a": "eA==", "b": "eA=="}));

    let ports = json!([{"name": "tcp", "port": 53, "protocol": "TCP"}, {"name": "udp", "port": 53, "protocol": "UDP"}]);
    for label in ["a", "b"] {
        let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"labels": {label: ""}}, "spec": {"ports": ports}});
        assert_eq!(
            ok(&cluster, "apply", &format!("{SERVICES}/dns"), &service.to_string()).await["spec"]["ports"],
            ports
        );
    }
    for (path, code) in [
        (format!("{RBAC}/namespaces/default/roles"), 201),
        (SERVICES.into(), 201),
        (MAPS.into(), 404),
    ] {
        assert_eq!(
            send(&cluster, "PUT", &format!("{path}/new"), "{metadata: {name: new}}").await.0,
            code
        );
    }

    let limits = "{cpu: '0.5', memory: 1024Mi, a: 1.5Gi, b: 2000, c: '1e3', d: 0.1Ki, e: '12e6', f: 0.0001m, g: 0Gi}";
    let pod = format!(
        "{{metadata: {{name: a}}, spec: {{containers: [{{name: a, args: [], resources: {{limits: {limits}}}}}]}}}}"
    );
    let limits = json!({"cpu": "500m", "memory": "1Gi", "a": "1536Mi", "b": "2k", "c": "1e3", "d": "102400m", "e": "12e6", "f": "100n", "g": "0"});
    assert_eq!(
        ok(&cluster, "POST", PODS, &pod).await["spec"]["containers"],
        json!([{"name": "a", "resources": {"limits": limits}}])
    );
    assert_eq!(send(&cluster, "POST", PODS, &pod.replace("1024Mi", "1GB")).await.0, 400);

    ok(&cluster, "POST", MAPS, "{metadata: {name: a}}").await;
    let patched =
        ok(&cluster, "strategic", &format!("{MAPS}/a"), "{data: {listen: $(POD_IP)}}").await;
    assert_eq!(patched["data"]["listen"], "$(POD_IP)");

    ok(
        &cluster,
        "POST",
        "/apis/events.k8s.io/v1/namespaces/default/events",
        "{metadata: {name: a}, note: hello}",
    )
    .await;
    assert_eq!(cluster.get::<Event>("a").unwrap().message.as_deref(), Some("hello"));

    cluster
        .load("{apiVersion: apps/v1, kind: Deployment, metadata: {name: a}, spec: {replicas: 1}}")
        .unwrap();
    let (api, three) =
        (Api::<Deployment>::default_namespaced(cluster.client()), json!({"spec": {"replicas": 3}}));
    api.patch_scale("a", &PatchParams::default(), &Patch::Merge(three)).await.unwrap();
    let scaled = api.get("a").await.unwrap();
    assert_eq!((scaled.spec.replicas, scaled.metadata.generation), (Some(3), Some(2)));
}

#[tokio::test]
async fn what_a_real_server_finds_invalid_is_refused() {
    let (cluster, text) = (Cluster::new(), |length| "x".repeat(length));
    let owner = |uid| json!({"apiVersion": "v1", "kind": "Pod", "name": "a", "uid": uid, "controller": true});
    for (path, mut object, field) in [
        (MAPS, json!({"metadata": {"labels": {"a": text(64)}}}), "metadata.labels"),
        (MAPS, json!({"metadata": {"labels": {"a": "b/c"}}}), "metadata.labels"),
        (MAPS, json!({"metadata": {"annotations": {"a": text(300_000)}}}), "metadata.annotations"),
        (MAPS, json!({"data": {"a": text(2 << 20)}}), "data"),
        (MAPS, json!({"data": {"a/b": ""}}), "data"),
        (MAPS, json!({"metadata": {"finalizers": ["cleanup.example.com"]}}), "metadata.finalizers"),
        (
            MAPS,
            json!({"metadata": {"ownerReferences": [owner("1"), owner("2")]}}),
            "metadata.ownerReferences",
        ),
        (SERVICES, json!({}), "metadata.name"),
        (
            JOBS,
            json!({"metadata": {"labels": {"a": "b"}}, "spec": {"template": {"metadata": {"labels": {"a": "-"}}}}}),
            "spec.template.metadata.labels",
        ),
    ] {
        object["metadata"]["name"] = "a.b".into();
        let (code, status) = send(&cluster, "POST", path, &object.to_string()).await;
        assert!(
            code == 422 && status["message"].as_str().unwrap().starts_with(field),
            "{field}: {code}"
        );
    }
    let containers = |image| format!("{{containers: [{{name: a, image: {image}}}]}}");
    for (path, object, change) in [
        (MAPS.to_owned(), "immutable: true".to_owned(), "{data: {a: b}}".to_owned()),
        (SECRETS.into(), "type: Opaque".into(), "{type: other}".into()),
        (
            format!("{APPS}/deployments"),
            "spec: {}".into(),
            "{spec: {selector: {matchExpressions: [{key: a, operator: Exists}]}}}".into(),
        ),
        (
            format!("{APPS}/statefulsets"),
            "spec: {}".into(),
            "{spec: {volumeClaimTemplates: [{metadata: {name: a}}]}}".into(),
        ),
        (
            JOBS.into(),
            format!("spec: {{template: {{spec: {}}}}}", containers("a")),
            format!("{{spec: {{template: {{spec: {}}}}}}}", containers("b")),
        ),
        (PODS.into(), format!("spec: {}", containers("a")), "{spec: {hostname: b}}".into()),
    ] {
        ok(&cluster, "POST", &path, &format!("{{metadata: {{name: a}}, {object}}}")).await;
        ok(&cluster, "merge", &format!("{path}/a"), "{metadata: {labels: {a: b}}}").await;
        let (code, status) = send(&cluster, "merge", &format!("{path}/a"), &change).await;
        assert!(
            code == 422 && status["message"].as_str().unwrap().contains("immutable"),
            "{change}: {status}"
        );
    }
    ok(&cluster, "merge", &format!("{PODS}/a"), &format!("{{spec: {}}}", containers("b"))).await;
    cluster.patch::<Pod>("a", json!({"spec": {"nodeName": "node"}})).unwrap();
}

#[tokio::test]
async fn generated_names_are_in_no_order_and_a_new_object_is_young() {
    let (cluster, mut map) = (Cluster::new(), ConfigMap::default());
    map.metadata.generate_name = Some("a-".into());
    let made = Vec::from_iter((0..20).map(|_| cluster.create(&map).unwrap()));
    assert!(!made.is_sorted_by_key(ConfigMap::name_any) && !made.is_sorted_by_key(ConfigMap::uid));
    let age = Timestamp::now().duration_since(made[0].creation_timestamp().unwrap().0);
    assert!((0..600).contains(&age.as_secs()), "{age}");
}

#[tokio::test]
async fn a_plain_test_can_fail_chosen_requests_and_hold_a_role_against_the_rest() {
    let cluster = Cluster::new();
    let mut faults =
        [RequestFault::Status(403), RequestFault::RequestLost, RequestFault::AnswerLost]
            .into_iter();
    cluster.fail_requests(move |access| (access.verb == "patch").then(|| faults.next()).flatten());
    let (api, patch) = (
        Api::<ConfigMap>::default_namespaced(cluster.client()),
        Patch::Apply(ConfigMap::default()),
    );
    for (is_answered, is_made) in [(true, false), (false, false), (false, true)] {
        let error = api.patch("a", &PatchParams::apply("test"), &patch).await.unwrap_err();
        assert_eq!(
            matches!(error, kube::Error::Api(status) if status.reason == "Forbidden"),
            is_answered
        );
        assert_eq!(api.get_opt("a").await.unwrap().is_some(), is_made);
    }
    cluster.client().apiserver_version().await.unwrap();

    let needed = cluster.permissions();
    assert_eq!(needed.to_string(), "create configmaps\nget configmaps\npatch configmaps");
    let missing = |namespace: &str, rule: &str| {
        let role = format!(
            "{{kind: Role, metadata: {{name: a, namespace: {namespace}}}, rules: [{{apiGroups: [''], resources: [configmaps], {rule}}}]}}"
        );
        let binding = format!(
            "{{kind: RoleBinding, metadata: {{namespace: {namespace}}}, roleRef: {{kind: Role, name: a}}, subjects: [{{}}]}}"
        );
        assert_eq!(needed.missing_from(&role).unwrap(), needed);
        needed.missing_from(&format!("{role}\n---\n{binding}")).unwrap()
    };
    assert!(missing("default", "verbs: ['*']").is_empty());
    assert_eq!(missing("default", "verbs: [get, patch]").to_string(), "create configmaps");
    assert_eq!(missing("other", "verbs: ['*']"), needed);
    assert_eq!(missing("default", "verbs: ['*'], resourceNames: [b]"), needed);
}

#[test]
fn a_manifest_loads_as_kubectl_reads_it() {
    let cluster = Cluster::new();
    let volumes = "volumes: [{name: a, secret: {defaultMode: 0644, optional: yes}}]";
    cluster
        .load(&format!(
            "apiVersion: v1\nkind: Pod\nmetadata:\n  name: a\n  labels:\nspec:\n  {volumes}"
        ))
        .unwrap();
    let volume = cluster
        .get::<Pod>("a")
        .unwrap()
        .spec
        .clone()
        .unwrap()
        .volumes
        .unwrap()
        .remove(0)
        .secret
        .unwrap();
    assert_eq!((volume.default_mode, volume.optional), (Some(420), Some(true)));

    for (version, kind) in [
        ("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration"),
        ("apiregistration.k8s.io/v1", "APIService"),
        ("v1", "ReplicationController"),
    ] {
        cluster
            .load(&format!("{{apiVersion: {version}, kind: {kind}, metadata: {{name: a}}}}"))
            .unwrap();
    }
    let aliased = String::from_iter(
        (0..150).map(|n| format!("- {{metadata: {{name: b{n}, labels: *labels}}}}\n")),
    );
    cluster.load(&format!("apiVersion: v1\nkind: ConfigMapList\nitems:\n- metadata: {{name: b, labels: &labels {{a: b}}}}\n{aliased}")).unwrap();
    cluster
        .load(&String::from_iter(
            (0..1100).map(|n| {
                format!("---\napiVersion: v1\nkind: ConfigMap\nmetadata: {{name: c{n}}}\n")
            }),
        ))
        .unwrap();
    assert_eq!(cluster.list::<ConfigMap>().len(), 1251);

    cluster.load("{apiVersion: v1, kind: ConfigMap, metadata: {name: keys}, data: {on: a, 'off': b, 80: c}}").unwrap();
    assert_eq!(
        json!(cluster.get::<ConfigMap>("keys").unwrap().data),
        json!({"true": "a", "off": "b", "80": "c"})
    );
    cluster
        .load("{apiVersion: apps/v1, kind: Deployment, metadata: {name: a}, spec: {replicas: 2.0}}")
        .unwrap();
    assert_eq!(cluster.get::<Deployment>("a").unwrap().spec.replicas, Some(2));

    let error = |yaml: &str| cluster.load(yaml).unwrap_err().to_string();
    let second = error(
        "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\n---\napiVersion: v1\nkind: ConfigMap\nmetadata: {name: b}\ndata: {port: 80}",
    );
    assert!(
        second.contains("at line 5") && second.contains("data.port: must be of type string"),
        "{second}"
    );
    assert!(error(&" ".repeat(65 << 20)).contains("the limit is"));
    let doubled =
        String::from_iter((1..40).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1)));
    assert!(error(&format!("a0: &a0 [x]\n{doubled}")).contains("line"));
}

#[test]
#[should_panic(expected = "the test cannot decode App \"default/a\": `spec.config` is missing")]
fn a_typed_get_of_an_object_that_does_not_decode_says_so() {
    let cluster = Cluster::new();
    cluster
        .load(&include_str!("../copier/crd.yaml").replace("[config, children]", "[children]"))
        .unwrap();
    cluster
        .load("{apiVersion: example.com/v1, kind: App, metadata: {name: a}, spec: {children: 1}}")
        .unwrap();
    let _ = cluster.get::<crate::copier::app::App>("a");
}

#[tokio::test]
async fn a_workload_that_names_no_replicas_has_one_and_keeps_what_a_scale_gave_it() {
    let cluster = Cluster::new();
    for kind in ["Deployment", "ReplicaSet", "StatefulSet"] {
        let path = format!("{APPS}/{}s/web", kind.to_lowercase());
        let spec = "{selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}}}";
        let wanted =
            format!("{{apiVersion: apps/v1, kind: {kind}, metadata: {{name: web}}, spec: {spec}}}");
        assert_eq!(ok(&cluster, "apply", &path, &wanted).await["spec"]["replicas"], 1);
        ok(&cluster, "merge", &format!("{path}/scale"), "spec: {replicas: 0}").await;
        assert_eq!(ok(&cluster, "apply", &path, &wanted).await["spec"]["replicas"], 0);
    }
}
