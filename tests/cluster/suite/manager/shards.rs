//! Several replicas that share the keys.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use deltafifo::kube::ObjectKey;
use deltafifo::kube::manager::Shards;
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use serde_json::json;

use super::{Site, outlast, roll};
use crate::harness::*;
use crate::operator::app::{App, CHILD_LABEL};
use crate::operator::{install_crd, raw_apps};

#[tokio::test(flavor = "multi_thread")]
async fn replicas_share_the_shards() {
    let cluster = Cluster::start_reporting_progress().await;
    let site = async |name| Site::new(&cluster, name).await;
    tokio::join!(
        Box::pin(a_third_replica_moves_four_of_twelve_shards(site("third").await)),
        Box::pin(a_deletion_during_a_handover_is_cleaned_up(site("handover").await)),
        Box::pin(a_replica_with_other_shards_waits_and_says_why(site("layouts").await)),
        Box::pin(each_replica_caches_only_its_namespaces(site("divided").await)),
    );
}

/// Waits until the replicas have equal shares of all shards, and returns those.
pub async fn shares(replicas: &[&Replica], count: usize) -> Vec<BTreeSet<u16>> {
    eventually("the shards are shared", async || {
        let shares = join_all(replicas.iter().map(|replica| replica.shards())).await;
        let is_even = shares.iter().all(|share| share.len() == count / replicas.len());
        if is_even { Ok(shares) } else { Err(shares) }
    })
    .await
}

async fn a_third_replica_moves_four_of_twelve_shards(site: Site<'_>) {
    let names = Vec::from_iter((0..48).map(|n| format!("third-{n}")));
    join_all(names.iter().map(|name| site.add(name, json!({})))).await;
    let [first, second] = ["shards=12"; 2].map(|settings| site.start(settings));
    let before = shares(&[&first, &second], 12).await;
    let has_run = |name: &String| first.has_said("end", name) || second.has_said("end", name);
    until("all have run", || names.iter().all(has_run), |all| *all).await;
    let history = || {
        [&first, &second]
            .map(|it| (it.said("start").len(), it.program.log().matches("no longer").count()))
    };
    let settled = history();

    let third = site.start("shards=12");
    let after = shares(&[&first, &second, &third], 12).await;
    assert!(after[0].is_subset(&before[0]) && after[1].is_subset(&before[1]));
    let is_moved = |name: &&String| after[2].contains(&Shards::by_name(12).of(&key(name)));
    for name in names.iter().filter(is_moved) {
        third.says("end", name).await;
    }
    assert_eq!(third.said("start").len(), names.iter().filter(is_moved).count());
    assert_eq!(history(), settled.map(|(runs, given_up)| (runs, given_up + 2)));
}

async fn a_deletion_during_a_handover_is_cleaned_up(site: Site<'_>) {
    let in_second_shard = |name: &String| Shards::by_name(2).of(&key(name)) == 1;
    let mut names = (0..).map(|n| format!("handover-{n}")).filter(in_second_shard);
    let (slow, doomed) = (names.next().unwrap(), names.next().unwrap());
    site.add(&slow, json!({"wait-until": site.file()})).await;
    site.add(&doomed, json!({})).await;
    let first = site.start("shards=2");
    first.says("start", &slow).await;
    first.says("end", &doomed).await;

    // The slow handler holds the handover open.
    let second = site.start("shards=2");
    until(
        "the shard is being given up",
        || first.program.log(),
        |log| log.contains("gives up shard 1"),
    )
    .await;
    delete(&site.maps, &doomed).await;
    site.let_handlers_go_on();
    second.says("clean", &doomed).await;
    assert_eq!(first.said("clean"), []);
    assert_no_overlap([&first, &second]);
}

async fn a_replica_with_other_shards_waits_and_says_why(site: Site<'_>) {
    site.add("either", json!({})).await;
    let old = site.start("");
    old.says("end", "either").await;
    let new = site.start("shards=4");
    new.says("ready", "-").await;
    site.renewed_for(2).await;
    let why = "waiting until no replica works with no shards, as this one has 4 shards by name; \
               finish the rollout, or undo it";
    assert_eq!(new.get("/readyz").await, ("200 OK".to_owned(), format!("ok\nelection: {why}\n")));
    assert!(new.program.log().contains(why) && new.said("start").is_empty());

    old.program.terminate();
    new.says("end", "either").await;
    assert_no_overlap([&old, &new]);
}

async fn each_replica_caches_only_its_namespaces(site: Site<'_>) {
    let admin = site.cluster.admin().await;
    let add = async |n| {
        let name = format!("team-{n}");
        create(&Api::<Namespace>::all(admin.clone()), &name, json!({})).await;
        let labels = json!({"metadata": {"labels": {"test": site.name}}});
        create(&Api::<ConfigMap>::namespaced(admin.clone(), &name), &name, labels).await;
        name
    };
    let mut names = join_all((0..7).map(add)).await;
    let replicas = ["shards=4 cache=sharded"; 2].map(|settings| site.start(settings));
    let owned = shares(&replicas.each_ref(), 4).await;
    names.push(add(7).await);
    for (replica, owned) in replicas.iter().zip(owned) {
        let is_owned =
            |name: &&String| owned.contains(&Shards::by_namespace(4).of(&ObjectKey::cluster(name)));
        let count = join_all(names.iter().filter(is_owned).map(|name| replica.says("end", name)))
            .await
            .len();
        assert!((1..8).contains(&count));
        let name = names.iter().find(is_owned).unwrap();
        let maps = Api::<ConfigMap>::namespaced(admin.clone(), name);
        edit(&maps, name, json!({"data": {"count": ""}})).await;
        replica.says("holds", &count.to_string()).await;
    }
    replicas[0].program.terminate();
    join_all(names.iter().map(|name| replicas[1].says("end", name))).await;
    assert!(replicas.iter().all(|replica| replica.said("clean").is_empty()));
}

const APPS: usize = 1000;

#[tokio::test(flavor = "multi_thread")]
async fn a_thousand_apps_converge_through_a_kill_a_freeze_a_rolling_restart_and_an_outage() {
    let cluster = Cluster::start_reporting_progress().await;
    let (site, admin) = (Site::new(&cluster, "fleet").await, cluster.admin().await);
    install_crd(&admin).await;
    create(&site.maps, "theme", json!({"data": {"colour": "green"}})).await;
    let (raw, apps) = (raw_apps(&admin, "default"), Api::<App>::default_namespaced(admin));
    // Each step adds a quarter of the apps, and deletes a tenth of those that the last one added.
    let change = async |step: usize| {
        let spec = json!({"config": "theme", "children": 1});
        let app = json!({"apiVersion": "example.com/v1", "kind": "App", "spec": spec});
        let one = async |n: usize| {
            create(&raw, &format!("app-{n}"), app.clone()).await;
            if step > 0 && n.is_multiple_of(10) {
                delete(&raw, &format!("app-{}", n - APPS / 4)).await;
            }
        };
        stream::iter(step * APPS / 4..(step + 1) * APPS / 4).for_each_concurrent(2, one).await;
    };
    let start = || site.start("shards=12 objects=apps");
    let is_busy = async |replica: &Replica| {
        let runs = replica.said("start").len();
        until("it works", || replica.said("start").len(), |now| *now > runs + 20).await;
    };
    let (mut live, mut gone) = (vec![start(), start(), start()], Vec::new());
    shares(&Vec::from_iter(&live), 12).await;

    let kill = async {
        is_busy(&live[0]).await;
        live[0].halt("KILL");
        gone.push(std::mem::replace(&mut live[0], start()));
    };
    tokio::join!(change(0), kill);
    shares(&Vec::from_iter(&live), 12).await;

    let freeze = async {
        is_busy(&live[1]).await;
        live[1].halt("STOP");
        shares(&[&live[0], &live[2]], 12).await;
        live[1].program.signal("CONT");
    };
    tokio::join!(change(1), freeze);
    shares(&Vec::from_iter(&live), 12).await;

    let ((), replaced) = tokio::join!(change(2), roll(&mut live, start));
    gone.extend(replaced);

    change(3).await;
    let outage = Instant::now();
    cluster.kill(Server::Api);
    outlast(outage, if std::env::var_os("FULL_LENGTH").is_some() { 4 } else { 2 }).await;
    for replica in &live {
        assert_eq!(replica.get("/healthz").await, ("200 OK".to_owned(), "ok\n".to_owned()));
        assert_eq!(replica.shards().await, [].into());
    }
    cluster.revive(Server::Api);
    shares(&Vec::from_iter(&live), 12).await;

    eventually("each app has one child, and there is no other", async || {
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        let mut children = BTreeMap::<String, usize>::new();
        for child in site.maps.list(&ListParams::default().labels(CHILD_LABEL)).await? {
            *children.entry(child.labels()[CHILD_LABEL].clone()).or_default() += 1;
        }
        let apps = apps.list(&ListParams::default()).await?.items;
        anyhow::ensure!(apps.len() == APPS - 3 * APPS / 40, "{} apps", apps.len());
        for app in apps {
            let count = children.remove(&app.uid().unwrap());
            anyhow::ensure!(count == Some(1) && app.status.ready == 1, "{count:?} for {app:?}");
        }
        anyhow::ensure!(children.is_empty(), "orphans: {children:?}");
        Ok(())
    })
    .await;
    let runs = assert_no_overlap(live.iter().chain(&gone));
    println!("{runs} runs on {} processes", live.len() + gone.len());
    assert!(runs >= 3 * APPS);
}
