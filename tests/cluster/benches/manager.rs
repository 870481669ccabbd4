//! Measures handovers, throughput, memory and requests, with real processes and the default times.
//!
//! `cargo bench -p cluster-tests --bench manager [-- sigterm sigkill throughput memory requests]`

#[path = "../suite/harness/mod.rs"]
#[expect(dead_code, unused_imports, reason = "the suite uses the rest")]
mod harness;

use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use harness::*;
use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
use kube::Api;
use serde_json::{Value, json};
use tokio::time::sleep;

#[tokio::main]
async fn main() {
    let rows: Vec<String> = std::env::args().skip(1).filter(|it| !it.starts_with('-')).collect();
    let wants = |row: &str| rows.is_empty() || rows.iter().any(|it| it == row);
    Replica::build_go();
    let cluster = Cluster::start_reporting_progress().await;
    if wants("sigterm") {
        handovers(&cluster, "TERM", 9).await;
    }
    if wants("sigkill") {
        handovers(&cluster, "KILL", 5).await;
    }
    if wants("requests") {
        requests(&cluster).await;
    }
    if wants("throughput") {
        throughput(&cluster).await;
    }
    if wants("memory") {
        memory(&cluster).await;
    }
}

async fn fill(api: &Api<ConfigMap>, test: &str, count: usize, data: Value) {
    let body = json!({"metadata": {"labels": {"test": test}}, "data": data});
    let one = async |n| drop(create(api, &format!("{test}-{n}"), body.clone()).await);
    stream::iter(0..count).for_each_concurrent(8, one).await;
}

async fn first_run(replica: &Replica) -> u128 {
    let first = || replica.said("start").into_iter().find(|(key, _)| key != "lead");
    until("a key runs", first, Option::is_some).await.unwrap().1
}

/// The time from the signal to the standby's first run. Both sides run at once, and are mostly idle.
async fn handovers(cluster: &Cluster, signal: &str, rounds: u64) {
    let name = signal.to_lowercase();
    fill(&cluster.config_maps().await, &name, 100, json!({})).await;
    let side = async |label: &str, start: &dyn Fn() -> Replica| {
        let (mut leader, mut seconds) = (start(), Vec::new());
        first_run(&leader).await;
        for round in 0..rounds {
            let standby = start();
            standby.says("ready", "-").await;
            // The signal comes at a different moment between two renewals each time.
            sleep(Duration::from_millis(3000 + 2000 * round / rounds)).await;
            let sent = micros();
            leader.program.signal(signal);
            seconds.push((first_run(&standby).await - sent) as f64 / 1e6);
            leader = standby;
        }
        seconds.sort_by(f64::total_cmp);
        println!(
            "SIG{signal}, {label}: median {:.3} s of {seconds:.3?}",
            seconds[seconds.len() / 2]
        );
    };
    let ours = || Replica::ours(cluster, User::Admin, &format!("name={name}"));
    let theirs = || Replica::go(cluster, &format!("controller-runtime go-{name} 15s 10s 2s"));
    tokio::join!(side("deltafifo", &ours), side("controller-runtime", &theirs));
}

async fn start_all(cluster: &Cluster, settings: &str, count: usize, shards: usize) -> Vec<Replica> {
    let settings = format!("{settings} shards={shards}");
    let replicas =
        Vec::from_iter((0..count).map(|_| Replica::ours(cluster, User::Admin, &settings)));
    for replica in &replicas {
        let has_share =
            async || Some(replica.shards().await).filter(|it| it.len() == shards / count).ok_or(());
        eventually("it has its share", has_share).await;
    }
    join_all(replicas.iter().map(first_run)).await;
    replicas
}

async fn stop_all(replicas: Vec<Replica>) {
    replicas.iter().for_each(|replica| replica.program.terminate());
    join_all(replicas.into_iter().map(|replica| replica.program.succeeds())).await;
}

/// What the server counts in 20 s without a change, and then while one of three replicas leaves.
async fn requests(cluster: &Cluster) {
    fill(&cluster.config_maps().await, "idle", 100, json!({})).await;
    let counts = async || {
        let mut counts = Vec::new();
        for resource in ["leases", "configmaps"] {
            for verb in ["PATCH", "LIST", "WATCH"] {
                let labels = format!(
                    "resource=\"{resource}\",scope=\"{}\",subresource=\"\",verb=\"{verb}\"",
                    if verb == "PATCH" {
                        "resource"
                    } else if resource == "leases" {
                        "namespace"
                    } else {
                        "cluster"
                    }
                );
                counts.push((
                    resource,
                    verb,
                    cluster.metric("apiserver_request_total", &labels).await,
                ));
            }
        }
        counts
    };
    let report = |what: &str, before: &[(&str, &str, usize)], after: &[(&str, &str, usize)]| {
        let rise = before
            .iter()
            .zip(after)
            .map(|(old, (resource, verb, new))| format!("{verb} {resource} {}", new - old.2));
        println!("{what}: {}", Vec::from_iter(rise).join(", "));
    };
    let mut replicas = start_all(cluster, "name=idle", 3, 12).await;
    sleep(Duration::from_secs(12)).await;
    let start = counts().await;
    sleep(Duration::from_secs(20)).await;
    let idle = counts().await;
    report("3 replicas and 12 shards, idle for 20 s", &start, &idle);
    stop_all(replicas.split_off(2)).await;
    sleep(Duration::from_secs(20)).await;
    report("the 20 s in which one leaves", &idle, &counts().await);
    stop_all(replicas).await;
}

/// Each replica has eight workers, and each of 1,200 keys asks to run again at once.
async fn throughput(cluster: &Cluster) {
    fill(&cluster.config_maps().await, "busy", 1200, json!({"repeat-for-ms": "20"})).await;
    for count in [1, 2, 4] {
        let replicas = start_all(cluster, "name=busy", count, 12).await;
        let window = micros() + 2_000_000..micros() + 12_000_000;
        sleep(Duration::from_secs(12)).await;
        let ends = replicas.iter().flat_map(|replica| replica.said("end"));
        let runs = ends.filter(|(_, time)| window.contains(time)).count();
        println!(
            "{count} replicas: {} runs a second, {} runs without overlap",
            runs / 10,
            assert_no_overlap_after(replicas).await
        );
    }
}

async fn assert_no_overlap_after(mut replicas: Vec<Replica>) -> usize {
    replicas.iter().for_each(|replica| replica.program.terminate());
    join_all(replicas.iter_mut().map(|replica| replica.program.exits_with(0))).await;
    assert_no_overlap(&replicas)
}

/// The resident memory of each replica, with 100 ConfigMaps of 20 KB in each of 96 namespaces.
async fn memory(cluster: &Cluster) {
    let admin = cluster.admin().await;
    for namespace in (0..96).map(|n| format!("team-{n}")) {
        create(&Api::<Namespace>::all(admin.clone()), &namespace, json!({})).await;
        let maps = Api::namespaced(admin.clone(), &namespace);
        fill(&maps, "large", 100, json!({"text": "x".repeat(20_000)})).await;
    }
    for count in [4, 1] {
        let replicas = start_all(cluster, "name=large cache=sharded", count, 12).await;
        let runs = || replicas.iter().map(|replica| replica.said("end").len()).sum::<usize>();
        until("all have run", runs, |runs| *runs >= 9600).await;
        let resident = replicas.iter().map(|replica| replica.program.resident_kib() / 1024);
        println!("{count} replicas: {:?} MiB", Vec::from_iter(resident));
        stop_all(replicas).await;
    }
}
