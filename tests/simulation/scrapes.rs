//! What a manager serves at `/metrics`. The recorder is the whole process's, so each test has its own names.

use std::future::{pending, ready};
use std::time::{Duration, Instant};

use deltafifo::Store;
use deltafifo::controller::{Action, Controller, Failure};
use deltafifo::kube::manager::{Manager, install_recorder};
use deltafifo::testing::{Cluster, RequestFault};
use k8s_openapi::api::core::v1::{ConfigMap, Secret, Service};

use crate::copier::app::App;
use crate::fleet::page_of;

/// Waits until the page has each of these lines, and returns it.
async fn shows(router: &axum::Router, lines: &[&str]) -> String {
    let deadline = Instant::now() + Duration::from_secs(60);
    loop {
        let (_, page) = page_of(router, "/metrics").await;
        match lines.iter().find(|line| !page.lines().any(|it| it == **line)) {
            None => return page,
            Some(line) => assert!(Instant::now() < deadline, "{line} is not in:\n{page}"),
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

fn manager(cluster: &Cluster) -> (Manager, axum::Router) {
    let manager = Manager::new(cluster.client(), "scraped").without_election();
    let router = manager.router();
    (manager, router)
}

#[tokio::test]
async fn each_state_of_a_store_moves_its_own_series_and_all_have_help() {
    let cluster = Cluster::new();
    cluster
        .load(&include_str!("../copier/crd.yaml").replace("[config, children]", "[children]"))
        .unwrap();
    cluster.load("{apiVersion: example.com/v1, kind: App, metadata: {name: bad, labels: {a: b}}, spec: {children: 1}}").unwrap();
    cluster
        .load("{apiVersion: v1, kind: ConfigMap, metadata: {name: good, labels: {a: b}}}")
        .unwrap();
    cluster.fail_requests(|access| match &*access.resource {
        "secrets" => Some(RequestFault::Status(403)),
        "services" => Some(RequestFault::Status(404)),
        _ => None,
    });
    let (mut manager, router) = manager(&cluster);
    let cache = manager.cache();
    let _stores =
        (cache.select::<App>().labels("a").reader(), cache.select::<Secret>().labels("a").reader());
    let done = |_, _| ready(anyhow::Ok(Action::Done));
    manager.add(Controller::new(&cache.select::<Service>().labels("a").reader()).optional(), done);
    let maps = Controller::new(&cache.select::<ConfigMap>().labels("a").reader()).name("parks");
    manager.add(maps, |_, _| ready(Err::<Action, _>(Failure::permanent("no"))));
    tokio::spawn(manager.run_until(pending::<()>()));

    let page = shows(
        &router,
        &[
            r#"deltafifo_store_objects{store="ConfigMap [labels a]"} 1"#,
            r#"deltafifo_store_writes_total{store="ConfigMap [labels a]"} 1"#,
            r#"deltafifo_store_disconnected_sources{store="ConfigMap [labels a]"} 0"#,
            r#"deltafifo_store_refused_objects{store="App.example.com [labels a]"} 1"#,
            r#"deltafifo_store_disconnected_sources{store="Secret [labels a]"} 1"#,
            r#"deltafifo_store_unsynced_sources{store="Secret [labels a]"} 1"#,
            r#"deltafifo_store_absent_sources{store="Service [labels a]"} 1"#,
            r#"deltafifo_store_disconnected_sources{store="Service [labels a]"} 0"#,
            r#"deltafifo_parked{name="parks",controller="parks"} 1"#,
        ],
    )
    .await;
    let value =
        |series: &str| page.lines().find_map(|line| line.strip_prefix(series)?.parse::<f64>().ok());
    assert!(
        value(r#"deltafifo_store_consecutive_failures{store="Secret [labels a]"} "#) >= Some(1.0)
    );
    assert!(
        value(r#"deltafifo_store_last_contact_age_seconds{store="Secret [labels a]"} "#)
            > Some(0.0)
    );
    assert!(value(r#"rest_client_requests_total{code="403",method="GET",host=""} "#) >= Some(1.0));
    assert!(cfg!(not(target_os = "linux")) || value("process_resident_memory_bytes ") > Some(0.0));
    let manual = include_str!("../../docs/observability.md");
    for metric in page.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()) {
        let is_users = metric.starts_with("own_");
        assert!(is_users || page.contains(&format!("# HELP {metric} ")), "{metric} has no help");
        assert!(
            is_users || metric.starts_with("process_") || manual.contains(&format!("`{metric}`")),
            "{metric} is not in the manual"
        );
    }

    cluster.patch::<App>("bad", serde_json::json!({"spec": {"config": "a"}})).unwrap();
    shows(&router, &[r#"deltafifo_store_refused_objects{store="App.example.com [labels a]"} 0"#])
        .await;
}

#[tokio::test]
async fn two_unnamed_controllers_of_one_type_have_a_series_each() {
    struct Twin;

    let ((mut manager, router), store) =
        (manager(&Cluster::new()), Store::keyed_by(|_: &Twin| 0).build());
    for workers in [2, 5] {
        manager
            .add(Controller::new(&store).workers(workers), |_, _| ready(anyhow::Ok(Action::Done)));
    }
    tokio::spawn(manager.run_until(pending::<()>()));
    shows(
        &router,
        &[
            r#"controller_runtime_max_concurrent_reconciles{controller="twin"} 2"#,
            r#"controller_runtime_max_concurrent_reconciles{controller="twin-2"} 5"#,
        ],
    )
    .await;
}

#[tokio::test]
async fn the_programs_own_metrics_are_served_and_their_text_stays_text() {
    assert!(install_recorder());
    let early = metrics::counter!("own_early_total");
    let (_manager, router) = manager(&Cluster::new());
    early.increment(2);
    metrics::gauge!("own_odd.name", "1 key" => "a\"b\\\nc").set(0.5);
    [0.25, 100.0].into_iter().for_each(|value| metrics::histogram!("own_seconds").record(value));
    shows(
        &router,
        &[
            "own_early_total 2",
            r#"own_odd_name{_1_key="a\"b\\\nc"} 0.5"#,
            r#"own_seconds_bucket{le="0.2"} 0"#,
            r#"own_seconds_bucket{le="0.25"} 1"#,
            r#"own_seconds_bucket{le="+Inf"} 2"#,
            "own_seconds_sum 100.25",
            "own_seconds_count 2",
        ],
    )
    .await;
}

#[tokio::test]
async fn five_thousand_namespaces_add_no_series() {
    let (manager, router) = manager(&Cluster::new());
    let cache = manager.cache().namespaces((0..5000).map(|n| format!("team-{n}")));
    let _maps = cache.select::<ConfigMap>().labels("many").reader();
    cache.wait_synced_async(Duration::from_secs(120)).await.unwrap();
    let began = Instant::now();
    let page =
        shows(&router, &[r#"deltafifo_store_sources{store="ConfigMap [labels many]"} 5000"#]).await;
    println!("the scrape took {:?}, and has {} bytes", began.elapsed(), page.len());
    assert_eq!((page.matches("[labels many]").count(), page.contains("team-")), (10, false));
}
