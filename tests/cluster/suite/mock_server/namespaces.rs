//! How a cache starts the sources of its namespaces.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, mpsc};

use deltafifo::controller::{Action, Controller};
use k8s_openapi::api::core::v1::Secret;

use super::*;

#[tokio::test]
async fn a_handler_that_asks_for_a_reader_does_not_spin_on_an_invalid_namespace() {
    let cache = Cache::new(client_of(|_| None)).namespaces(["Shop"]);
    let (owners, runs) = (Store::keyed_by(|name: &&str| *name).build(), AtomicUsize::new(0));
    assert!(owners.replace(["a"]).unwrap().refused.is_empty());
    let controller = Controller::new(&owners).run_async(async |_, cx| {
        runs.fetch_add(1, Relaxed);
        tokio::task::yield_now().await;
        cx.list(&cache.reader::<ConfigMap>())?;
        Ok(Action::Done)
    });
    // The runtime has one thread, so the controller gets a turn each time that the test yields.
    let turns = async {
        until("the handler runs", || runs.load(Relaxed), |runs| *runs > 0).await;
        for _ in 0..1000 {
            drop(cache.reader::<ConfigMap>());
            tokio::task::yield_now().await;
        }
    };
    tokio::select! {
        result = controller => panic!("the controller has ended: {result:?}"),
        () = turns => assert_eq!(runs.load(Relaxed), 1),
    }
    assert_eq!(
        cache.health().to_string(),
        r#"ConfigMap in Shop: not synced, stopped (failure 1: "Shop" is not a valid namespace name)"#
    );
}

#[tokio::test]
async fn every_store_has_its_new_partitions_before_any_store_changes_otherwise() {
    let page = json!({"items": [object("a", "1")], "metadata": {"resourceVersion": "1"}});
    let cache = cache_of(page.to_string()).namespaces(["default"]);
    let (maps, secrets) = (cache.reader::<ConfigMap>(), cache.reader::<Secret>());
    cache.wait_synced_async(PATIENCE).await.unwrap();

    // The first store's removal runs this mapper, just before that store's new source starts.
    let (work, seen) = (deltafifo::WorkQueue::<()>::new(), Arc::new(Mutex::new(Vec::new())));
    let record = Arc::clone(&seen);
    work.follow(&maps, move |_, _| {
        let names = secrets.partitions().into_iter().map(|partition| partition.name);
        *record.lock().unwrap() = names.collect();
        None
    });
    cache.set_namespaces(["shop"]).unwrap();
    assert_eq!(*seen.lock().unwrap(), ["default", "shop"]);
}

#[tokio::test]
async fn waiting_for_many_namespaces_ends_when_the_last_has_synced_or_is_removed() {
    let (asked, requests) = mpsc::channel();
    let client = client_of(move |uri| {
        asked.send(uri.to_owned()).ok()?;
        let is_answered = !uri.contains("watch=true") && !uri.contains("/n7/");
        is_answered.then(|| br#"{"items": [], "metadata": {"resourceVersion": "1"}}"#.to_vec())
    });
    let names = || (0..300).map(|n| format!("n{n}"));
    let cache = Cache::new(client).paged_lists().namespaces(names());
    let maps = cache.reader::<ConfigMap>();
    let remove_the_last = async {
        let behind = || maps.partitions().iter().filter(|partition| !partition.synced).count();
        until("one is left", behind, |behind| *behind == 1).await;
        assert!(cache.wait_synced(Duration::ZERO).is_err());
        cache.set_namespaces(names().filter(|name| name != "n7")).unwrap();
    };
    tokio::join!(biased; cache.wait_synced_async(PATIENCE), remove_the_last).0.unwrap();
    assert_eq!(requests.try_iter().filter(|uri| !uri.contains("watch=true")).count(), 300);
}

#[tokio::test]
async fn an_empty_namespace_name_is_invalid_and_does_not_mean_all_namespaces() {
    let cache = Cache::new(client_of(|_| None)).namespaces([""]);
    let health = cache.reader::<ConfigMap>().health();
    assert_eq!(health.phase, Phase::Stopped);
    assert!(health.last_error.unwrap().ends_with(r#""" is not a valid namespace name"#));
}
