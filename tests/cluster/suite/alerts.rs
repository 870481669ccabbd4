//! States in which work is not done. The example's rules judge the metrics that each one really causes.

use std::fs::{self, File};
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use deltafifo::controller::{Controller, Failure};
use deltafifo::informer::InformerOptions;
use deltafifo::kube::manager::Manager;
use http_body_util::BodyExt;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::Api;
use serde_json::json;
use tower::ServiceExt;

use crate::harness::*;

#[tokio::test(flavor = "multi_thread")]
async fn each_trouble_of_a_store_or_a_controller_raises_its_alert_and_is_logged() {
    let scratch = Scratch::new();
    let path = scratch.path().join("log");
    tracing_subscriber::fmt().with_writer(Arc::new(File::create(&path).unwrap())).init();
    let logs = async |part: &str| {
        let is_it = |line: &str| line.contains("alerted") && line.contains(part);
        until(part, || fs::read_to_string(&path).unwrap(), |log| log.lines().any(is_it)).await;
    };

    let cluster = Cluster::start().await;
    let admin = cluster.admin().await;
    let widgets = Widget::install(&admin).await;
    let add = async |name| {
        let mut widget = Widget::sized(1);
        widget["metadata"] = json!({"labels": {"test": "alerted"}});
        create(&widgets, name, widget).await;
    };
    let config = cluster.config(User::Admin).await;
    let mut manager = Manager::connect(config, "alerted").await.unwrap().without_election();
    let [first, cap] = [50, 200].map(Duration::from_millis);
    let cache = manager.cache().options(InformerOptions::new().backoff(first, cap));
    let store = cache.select::<Widget>().labels("test=alerted").reader();
    let (runs, router) = (Log::default(), manager.router());
    let log = runs.clone();
    manager.add(Controller::new(&store).name("alerted").workers(2), move |key, cx| {
        let result = log.note_fate(&cx);
        async move {
            match (key.name(), cx.object().map(|widget| widget.size)) {
                ("hung", _) => pending().await,
                (_, Some(0)) => Err(Failure::permanent("it has no size")),
                ("stubborn", None) => Err(Failure::permanent("it will not go")),
                _ => result,
            }
        }
    });
    tokio::spawn(manager.run_until(pending::<()>()));

    let get = async |path: &str| {
        let request = http::Request::get(path).body(String::new()).unwrap();
        let (head, body) = router.clone().oneshot(request).await.unwrap().into_parts();
        let body = body.collect().await.unwrap().to_bytes();
        (head.status.as_u16(), String::from_utf8(body.to_vec()).unwrap())
    };
    // Other tests of this process publish their metrics on the same page.
    let scrape = async || {
        let (_, page) = get("/metrics").await;
        Vec::from_iter(page.lines().filter(|line| line.contains("alerted"))).join("\n")
    };
    let readiness_becomes = async |status: u16| {
        let probe = async || Some(get("/readyz").await).filter(|it| it.0 == status).ok_or(status);
        eventually("readiness changes", probe).await.1
    };
    add("sound").await;
    runs.says("sound exists").await;
    alerts_become(&[], scrape).await;

    edit(&widgets, "sound", Widget::sized("large")).await;
    alerts_become(&["ObjectRefused"], scrape).await;
    logs("refused the object with key").await;

    edit(&widgets, "sound", Widget::sized(0)).await;
    alerts_become(&["KeyParked"], scrape).await;
    logs("it has no size; it is not retried").await;
    edit(&widgets, "sound", Widget::sized(1)).await;
    alerts_become(&[], scrape).await;

    add("stubborn").await;
    runs.says("stubborn exists").await;
    delete(&widgets, "stubborn").await;
    logs("it will not go").await;
    add("stubborn").await;
    alerts_become(&["CleanUpLost"], scrape).await;
    logs("gets no clean-up").await;

    let definitions = Api::<CustomResourceDefinition>::all(admin.clone());
    let serve = async |is_served: bool| {
        let mut versions =
            json!(definitions.get("widgets.example.com").await.unwrap().spec.versions);
        versions[0]["served"] = is_served.into();
        edit(&definitions, "widgets.example.com", json!({"spec": {"versions": versions}})).await;
    };
    let earlier = runs.lines().len();
    serve(false).await;
    alerts_become(&["CleanUpLost", "WatchFailing"], scrape).await;
    logs("install its CRD, and have that serve this version").await;
    let complaint = readiness_becomes(503).await;
    assert!(complaint.contains("refused by the server: Widget.example.com"), "{complaint}");
    serve(true).await;
    readiness_becomes(200).await;
    eventually("widgets are served", async || widgets.get("sound").await).await;
    add("later").await;
    runs.says("later exists").await;
    let since = runs.lines().split_off(earlier);
    assert!(since.iter().all(|line| line.ends_with(" exists")), "{since:?}");

    // The alert and the log take minutes, so this checks only that the alert's series rises.
    let metric = metric_of("HandlerHung");
    let age_is = async |wanted: fn(f64) -> bool| {
        let look = async || sum(&scrape().await, &metric).filter(|&age| wanted(age)).ok_or(());
        eventually(&metric, look).await;
    };
    age_is(|age| age == 0.0).await;
    add("hung").await;
    age_is(|age| age > 1.0).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn each_trouble_of_an_election_raises_its_alert_and_is_logged() {
    let cluster = Cluster::start().await;
    let admin = cluster.admin().await;
    let start = |user, more: &str| {
        Replica::ours(&cluster, user, &format!("name=alerted lease=4 renew=3 retry=1 {more}"))
    };
    let raises = async |replica: &Replica, alerts: &[&str]| {
        alerts_become(alerts, async || replica.get("/metrics").await.1).await;
    };
    let mut leader = start(User::Admin, "");
    grant_in(&admin, "coordination.k8s.io", &["list", "watch", "create"], &["leases"]).await;
    create(
        &cluster.config_maps().await,
        "web",
        json!({"metadata": {"labels": {"test": "alerted"}}}),
    )
    .await;
    leader.says("end", "web").await;
    raises(&leader, &[]).await;
    let (_, metrics) = leader.get("/metrics").await;
    assert_eq!(lint_metrics(&metrics), Ok(()));
    for series in [
        "rest_client_requests_total{code=\"200\"",
        "rest_client_request_duration_seconds_count",
        "process_resident_memory_bytes",
        "process_start_time_seconds",
    ] {
        assert!(sum(&metrics, series) > Some(0.0), "{series} in {metrics}");
    }

    let newer = start(User::Admin, "shards=2");
    newer.program.logs("finish the rollout, or undo it").await;
    raises(&newer, &["WaitingForAnotherLayout"]).await;
    drop(newer);

    let blind = start(User::Guest, "");
    blind.program.logs("grant `list` and `watch` on it").await;
    raises(&blind, &["WatchFailing", "RequestsForbidden", "ElectionForbidden"]).await;
    drop(blind);

    grant(&admin, &["list", "watch"], &["configmaps"]).await;
    let standby = start(User::Guest, "");
    standby.program.logs("grant `patch` in its Role").await;
    raises(&standby, &["ElectionForbidden"]).await;
    let (status, complaint) = standby.get("/readyz").await;
    assert_eq!(status, "503 Service Unavailable");
    assert!(complaint.contains("cannot patch leases.coordination.k8s.io"), "{complaint}");

    leader.halt("KILL");
    raises(&standby, &["ElectionForbidden", "ShardWithoutOwner"]).await;
}
