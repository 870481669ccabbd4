//! A list that the server refuses is retried ever more slowly, and health says why.

use std::time::Duration;

use deltafifo::informer::InformerOptions;
use deltafifo::kube::KubeSource;
use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::api::flowcontrol::v1::{FlowSchema, PriorityLevelConfiguration};
use kube::api::ListParams;
use kube::client::Body;
use kube::{Api, Client};
use serde_json::json;

use crate::harness::*;

const FIRST: Duration = Duration::from_millis(100);

#[tokio::test(flavor = "multi_thread")]
async fn a_forbidden_list_backs_off_until_it_is_allowed() {
    let cluster = Cluster::start().await;
    let maps = cluster.config_maps().await;
    create(&maps, "it", json!({})).await;
    let tap = Tap::default();
    let mut consumer = start(tap.client(cluster.client(User::Guest).await), options());

    backs_off(&tap, 403).await;
    let why = consumer.complains_of("403 Forbidden").await;
    assert!(why.contains(r#"User "guest" cannot list resource "configmaps""#), "{why}");
    assert!(!consumer.store.has_synced());

    grant(&cluster.admin().await, &["list", "watch"], &["configmaps"]).await;
    consumer.agrees_with(&maps).await;
    assert_eq!(consumer.store.health().last_error, None);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_throttled_list_backs_off_until_there_is_room() {
    let cluster = Cluster::start_with("--request-timeout=10m").await;
    let (admin, maps) = (cluster.admin().await, cluster.config_maps().await);
    create(&maps, "it", json!({})).await;
    grant(&admin, &["list", "watch", "create"], &["configmaps"]).await;
    let mut config = cluster.config(User::Guest).await;
    config.default_retry = false;
    let direct = Client::try_from(config).unwrap();
    let schemas = leave_the_guest_no_share(&admin).await;
    let probe = Api::<ConfigMap>::default_namespaced(direct.clone());
    eventually("the guest is throttled", async || {
        take_a_seat(&admin, &direct).await;
        probe.list(&ListParams::default()).await.err().ok_or("it was served")
    })
    .await;

    // The server does the counting, since the tap cannot see a retry inside kube's client.
    let rejected = async || {
        cluster.metric("apiserver_flowcontrol_rejected_requests_total", r#"schema="guest""#).await
    };
    let (tap, before) = (Tap::default(), rejected().await);
    let mut told = start(tap.client(cluster.client(User::Guest).await), options());
    backs_off(&tap, 429).await;
    let why = told.complains_of("429").await;
    assert_eq!(why, "429: Too many requests, please try again later.");
    assert!(told.store.health().to_string().contains("throttled"));

    // The latest call may still be on its way, so wait for the one after it.
    let sent = tap.seen("").len();
    tap.hold("");
    until("a call is held", || tap.seen(""), |calls| calls.len() > sent).await;
    let (calls, count) = (tap.seen(""), rejected().await - before);
    println!("{count} requests in {:.1?}", calls[0].asked.elapsed());
    assert_eq!(count, calls.len() - 1, "each call is one request");
    let heeds_retry_after = |pair: &[Exchange]| (pair[1].asked - pair[0].asked).as_secs() >= 1;
    assert!(calls.windows(2).all(heeds_retry_after), "{calls:?}");

    delete(&schemas, "guest").await;
    tap.release();
    told.agrees_with(&maps).await;
}

fn options() -> InformerOptions {
    InformerOptions::new().backoff(FIRST, Duration::from_secs(4))
}

fn start(client: Client, options: InformerOptions) -> Consumer<ConfigMap> {
    Consumer::start(KubeSource::new(Api::default_namespaced(client)).paged_lists().options(options))
}

/// Jitter takes up to half off each wait, and a slow machine only adds to it.
async fn backs_off(tap: &Tap, status: u16) {
    let calls = until("six lists are tried", || tap.seen(""), |calls| calls.len() >= 6).await;
    for (pair, doublings) in calls.windows(2).zip(0..5) {
        assert_eq!(pair[0].status, Some(status));
        assert!(pair[1].asked - pair[0].asked >= FIRST * (1 << doublings) / 2, "{calls:?}");
    }
}

async fn leave_the_guest_no_share(admin: &Client) -> Api<FlowSchema> {
    let level = json!({"spec": {"type": "Limited", "limited": {
        "nominalConcurrencyShares": 0,
        "borrowingLimitPercent": 0,
        "limitResponse": {"type": "Reject"},
    }}});
    create(&Api::<PriorityLevelConfiguration>::all(admin.clone()), "none", level).await;
    let schema = json!({"spec": {
        "matchingPrecedence": 100,
        "priorityLevelConfiguration": {"name": "none"},
        "rules": [{
            "subjects": [{"kind": "User", "user": {"name": "guest"}}],
            "resourceRules": [
                {"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"], "namespaces": ["*"]},
            ],
        }],
    }});
    let schemas = Api::all(admin.clone());
    create(&schemas, "guest", schema).await;
    schemas
}

/// Even with no share, one request at a time is let in. An upload that never ends stays that one;
/// its body is a watch of nothing, as kube has no other way to make an endless one.
async fn take_a_seat(admin: &Client, guest: &Client) {
    let nothing = http::Request::get("/api/v1/nodes?watch=true&resourceVersion=0")
        .body(Body::empty())
        .unwrap();
    let endless = admin.send(nothing).await.unwrap().into_body();
    let upload = http::Request::post("/api/v1/namespaces/default/configmaps")
        .header("content-type", "application/json")
        .body(endless)
        .unwrap();
    let guest = guest.clone();
    tokio::spawn(async move { guest.send(upload).await });
}
