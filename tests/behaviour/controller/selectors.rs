//! With a selector, one live read tells a deleted object from one that has only left the selection.

use std::convert::Infallible;
use std::time::Instant;

use crossbeam_channel::{Sender, unbounded};
use deltafifo::Store;
use deltafifo::kube::{KubeSource, ObjectKey};
use deltafifo::testing::ManualClock;
use k8s_openapi::api::core::v1::Pod;
use kube::client::Body;
use kube::{Api, Client};
use serde_json::json;

use super::kubernetes::{api_error, plain, pod, state};
use super::*;

/// A store with a selector that has listed `a1`, and the answers to its next live reads: the objects
/// that have the name, or the status of a failure. Its watch brings nothing.
async fn selecting(clock: &ManualClock) -> (Store<ObjectKey, Pod>, Sender<Result<Vec<Pod>, u16>>) {
    let (answer, answers) = unbounded::<Result<Vec<Pod>, u16>>();
    let server = tower::service_fn(move |request: http::Request<Body>| {
        let (answers, query) = (answers.clone(), request.uri().query().unwrap().to_owned());
        async move {
            let items = match (query.contains("watch=true"), query.contains("labelSelector")) {
                (true, _) => pending().await,
                (false, true) => Ok(vec![plain("a1")]),
                (false, false) => answers.try_recv().expect("no live read was due"),
            };
            let (status, items) = items.map_or_else(|code| (code, vec![]), |items| (200, items));
            let kind = if status == 200 { "PodList" } else { "Status" };
            let body = json!({"kind": kind, "metadata": {"resourceVersion": "1"}, "items": items})
                .to_string();
            let response =
                http::Response::builder().status(status).body(Body::from(body.into_bytes()));
            Ok::<_, Infallible>(response.unwrap())
        }
    });
    let store = Store::for_resource().clock(clock).build_by_namespace().add("shop");
    let source =
        KubeSource::new(Api::all(Client::new(server, "shop"))).paged_lists().labels("app=web");
    tokio::spawn(source.attach(store.clone()).unwrap());
    store.wait_synced_async(PATIENCE).await.unwrap();
    (store, answer)
}

/// The runs until no key is ready or waits for a live read.
async fn settle(rig: &mut Rig<'_, ObjectKey>) -> Vec<String> {
    let (mut runs, deadline) = (rig.runs(), Instant::now() + PATIENCE);
    while rig.handle.stats().in_flight > 0 {
        assert!(Instant::now() < deadline, "the live read never ends");
        tokio::task::yield_now().await;
        runs.extend(rig.runs());
    }
    runs
}

/// Checks the runs after `a` leaves the store and the live read finds `live`, and that the key ends.
async fn assert_runs_after_leaving(live: Vec<Pod>, runs: &[&str]) {
    let (pods, answer) = selecting(&ManualClock::new()).await;
    let mut rig = Rig::idle(Controller::new(&pods)).after(["a"]);
    answer.send(Ok(live)).unwrap();
    assert!(pods.delete(plain("a2")).is_ok());
    assert_eq!(settle(&mut rig).await, runs);
    assert_eq!(rig.handle.explain(&ObjectKey::namespaced("shop", "a")).reason, None);
}

#[tokio::test]
async fn an_object_that_loses_its_label_is_not_reported_as_deleted() {
    let answers: [(_, &[_]); 3] =
        [(vec![plain("a2")], &[]), (vec![], &["deleted a"]), (vec![plain("a'3")], &["deleted a"])];
    for (live, runs) in answers {
        assert_runs_after_leaving(live, runs).await;
    }
}

#[tokio::test]
async fn a_handler_that_asks_is_told_that_an_object_left_the_selection() {
    let ((pods, answer), left) = (selecting(&ManualClock::new()).await, RefCell::new(None));
    let mut rig = Rig::new(Controller::new(&pods).report_left_selection(), async |cx| {
        left.replace(cx.last_known().filter(|_| cx.has_left_selection()).map(|pod| pod.shown()));
        DONE
    })
    .after(["a"]);
    assert_eq!(left.take(), None);
    answer.send(Ok(vec![plain("a2")])).unwrap();
    assert!(pods.delete(plain("a2")).is_ok());
    assert_eq!(settle(&mut rig).await, ["absent shop/a"]);
    assert_eq!(left.take().as_deref(), Some("a"));
}

#[tokio::test]
async fn a_live_read_that_fails_is_retried_and_proves_no_deletion() {
    let clock = ManualClock::new();
    let (pods, answer) = selecting(&clock).await;
    let mut rig = Rig::idle(Controller::new(&pods)).after(["a"]);
    answer.send(Err(500)).unwrap();
    assert!(pods.delete(plain("a2")).is_ok());
    assert_eq!(settle(&mut rig).await, NOTHING);
    let report = rig.handle.explain(&ObjectKey::namespaced("shop", "a"));
    assert_eq!(report.state, KeyState::BackingOff);
    assert!(report.last_error.unwrap().starts_with("cannot tell whether it was deleted"));
    answer.send(Ok(vec![])).unwrap();
    clock.advance(SECOND);
    assert_eq!(settle(&mut rig).await, ["deleted a"]);
}

#[tokio::test]
async fn a_known_key_whose_object_is_outside_the_selection_is_not_cleaned_up() {
    let (pods, answer) = selecting(&ManualClock::new()).await;
    answer.send(Ok(vec![plain("outside1")])).unwrap();
    answer.send(Ok(vec![])).unwrap();
    let keys = ["outside", "gone"].map(|name| ObjectKey::namespaced("shop", name));
    let mut rig = Rig::idle(Controller::new(&pods).known_keys(keys));
    assert_eq!(settle(&mut rig).await, ["a", "absent shop/gone"]);
}

#[tokio::test]
async fn a_live_read_finds_its_object_by_name_though_the_server_ignores_the_selector() {
    let answers: [(_, &[_]); 2] = [
        (vec![plain("other1"), plain("a2")], &[]),
        (vec![pod("b1", json!({"uid": "a"}))], &["deleted a"]),
    ];
    for (live, runs) in answers {
        assert_runs_after_leaving(live, runs).await;
    }
}

#[tokio::test]
async fn a_key_ends_if_its_resource_is_gone_or_the_live_read_is_forbidden() {
    let terminating = || pod("a2", json!({"deletionTimestamp": "2030-01-01T00:00:00Z"}));
    let cases: [(_, _, &[_]); 3] = [
        (404, plain("a2"), &["deleted a"]),
        (403, plain("a2"), &[]),
        (403, terminating(), &["deleted a"]),
    ];
    for (status, last, runs) in cases {
        let (pods, answer) = selecting(&ManualClock::new()).await;
        let mut rig = Rig::idle(Controller::new(&pods).report_left_selection()).after(["a"]);
        answer.send(Err(status)).unwrap();
        assert!(pods.delete(last).is_ok());
        assert_eq!(settle(&mut rig).await, runs);
        assert_eq!(rig.handle.explain(&ObjectKey::namespaced("shop", "a")).reason, None);
    }
}

#[tokio::test]
async fn a_lost_write_to_a_named_object_costs_one_read_and_waits_for_what_that_finds() {
    let (pods, answer) = selecting(&ManualClock::new()).await;
    answer.send(Ok(vec![plain("p7")])).unwrap();
    let mut rig = Rig::new(Controller::new(&pods), async |cx| {
        let (child, lost) = (ObjectKey::namespaced("shop", "p"), Err::<Pod, _>(api_error(500)));
        let _ = cx.write_to(&pods, &child, std::future::ready(lost)).await;
        DONE
    })
    .after(["a"]);
    let wait = |rig: &Rig<'_, _>| rig.handle.explain(&ObjectKey::namespaced("shop", "a")).waiting;
    let deadline = Instant::now() + PATIENCE;
    while !wait(&rig).unwrap().to_string().contains("has not shown its write") {
        assert!(Instant::now() < deadline, "the live read never ends");
        tokio::task::yield_now().await;
    }
    rig.handle.pause();
    assert!(pods.update(plain("p7")).is_ok());
    assert_eq!((rig.runs(), state(&rig)), (vec![], KeyState::Idle));
}

#[tokio::test]
async fn a_key_ends_if_its_namespace_is_no_longer_watched_by_the_time_of_the_live_read() {
    let (pods, _answer) = selecting(&ManualClock::new()).await;
    let mut rig = Rig::idle(Controller::new(&pods)).after(["a"]);
    assert!(pods.delete(plain("a2")).is_ok());
    pods.close();
    assert_eq!(settle(&mut rig).await, NOTHING);
    assert_eq!(rig.handle.explain(&ObjectKey::namespaced("shop", "a")).reason, None);
}
