//! Replicas that come and go in good order, while the objects do too.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use kube::ResourceExt;
use kube::api::ListParams;
use serde_json::json;

use super::shards::shares;
use super::{Site, roll};
use crate::harness::*;

/// The controller has no `known_keys`, so the replicas have to tell each other of every clean-up.
#[tokio::test(flavor = "multi_thread")]
async fn no_live_row_is_touched_and_no_dead_one_is_left() {
    let cluster = Cluster::start_reporting_progress().await;
    let (site, is_over) = (Site::new(&cluster, "rows").await, Cell::new(false));
    let start =
        |shards| site.start(&format!("shards={shards} rows={}", site.files.path().display()));
    let objects = async || {
        let maps = site.maps.list(&ListParams::default().labels("test=rows")).await.unwrap();
        BTreeMap::from_iter(maps.iter().map(|map| (map.name_any(), map.uid().unwrap())))
    };
    let rows = || {
        let row = |path: std::path::PathBuf| {
            Some((path.file_name()?.to_str()?.to_owned(), std::fs::read_to_string(path).ok()?))
        };
        let files = std::fs::read_dir(site.files.path()).unwrap();
        BTreeMap::from_iter(files.filter_map(|file| row(file.unwrap().path())))
    };
    let rows_agree = async || {
        let objects = objects().await;
        until("each object has its row, and there is no other", rows, |rows| *rows == objects).await
    };
    let names = Vec::from_iter((0..60).map(|n| format!("db-{n}")));
    join_all(names.iter().map(|name| site.add(name, json!({})))).await;
    let mut live = vec![start(6)];
    rows_agree().await;

    let churn = async {
        let (mut rng, mut deleted_at) = (fastrand::Rng::with_seed(0), BTreeMap::new());
        let mut pace = tokio::time::interval(Duration::from_millis(100));
        while !is_over.get() {
            pace.tick().await;
            let name = rng.choice(&names).unwrap();
            let old = site.maps.get_opt(name).await.unwrap();
            if let Some(old) = &old {
                deleted_at.insert(old.uid().unwrap(), micros());
                delete(&site.maps, name).await;
            }
            if old.is_none() || rng.bool() {
                site.add(name, json!({})).await;
            }
        }
        deleted_at
    };
    let rollouts = async {
        live.extend([start(6), start(6)]);
        shares(&Vec::from_iter(&live), 6).await;
        let mut gone = Vec::new();
        for _change_of_layout_and_then_restart in 0..2 {
            gone.extend(roll(&mut live, || start(9)).await);
            shares(&Vec::from_iter(&live), 9).await;
        }
        is_over.set(true);
        gone
    };
    let (deleted_at, gone) = tokio::join!(churn, rollouts);

    rows_agree().await;
    let removed = Vec::from_iter(live.iter().chain(&gone).flat_map(|it| it.said("removed")));
    for (uid, time) in &removed {
        assert!(deleted_at.get(uid).is_some_and(|deleted| deleted < time), "{uid} was alive");
    }
    let runs = assert_no_overlap(live.iter().chain(&gone));
    println!("{} deletions, {} rows removed, {runs} runs", deleted_at.len(), removed.len());
    assert!(removed.len() >= 20);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the last release's `replica` program in LAST_RELEASE"]
async fn a_rollout_from_the_last_release_and_back_never_overlaps() {
    let program = std::env::var("LAST_RELEASE").unwrap();
    let cluster = Cluster::start_reporting_progress().await;
    for (name, settings) in [("plain", ""), ("sharded", "shards=6")] {
        let site = Site::new(&cluster, name).await;
        let names = Vec::from_iter((0..12).map(|n| format!("{name}-{n}")));
        join_all(names.iter().map(|name| site.add(name, json!({"repeat-for-ms": "20"})))).await;
        let old = || Replica::run(&program, &cluster, User::Admin, &site.settings(settings));
        let all_run = async |live: &[Replica]| {
            let since = micros();
            let ends = || Vec::from_iter(live.iter().flat_map(|replica| replica.said("end")));
            let has_run = |name: &String| ends().iter().any(|(key, at)| key == name && *at > since);
            until("every key runs", || names.iter().all(has_run), |all| *all).await;
        };
        let (mut live, mut gone) = ([old(), old(), old()], Vec::new());
        for start in [&(|| site.start(settings)) as &dyn Fn() -> Replica, &old] {
            for position in 0..live.len() {
                all_run(&live).await;
                gone.extend(roll(&mut live[position..=position], start).await);
            }
        }
        all_run(&live).await;
        println!("{name}: {} runs", assert_no_overlap(live.iter().chain(&gone)));
    }
}
