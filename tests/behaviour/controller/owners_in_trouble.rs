//! Kubernetes objects that are refused, no longer watched, or slow to go.

use std::future::ready;

use deltafifo::Store;
use deltafifo::informer::{
    Informer, ListRequest, ListWatch, Page, Sink, SourceError, WatchRequest,
};
use deltafifo::kube::ObjectKey;
use deltafifo::testing::ManualClock;
use either::Either;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::kubernetes::{child, plain, pod, pods, state, write};
use super::*;

const SOME_TIME: &str = "2030-01-01T00:00:00Z";

/// A store that refuses each Pod that has an annotation.
fn choosy(clock: &ManualClock) -> Store<ObjectKey, Pod> {
    let check = |pod: &mut Pod| if pod.annotations().is_empty() { Ok(()) } else { Err("no") };
    let store = Store::for_resource().try_transform(check).clock(clock).build();
    assert!(store.replace([]).is_ok());
    store
}

fn refuse(store: &Store<ObjectKey, Pod>, mut pod: Pod) {
    pod.annotations_mut().insert("bad".to_owned(), String::new());
    assert!(store.update(pod).is_err());
}

fn is_waiting(rig: &Rig<'_, ObjectKey>, namespace: &str, name: &str) -> bool {
    let report = rig.handle.explain(&ObjectKey::namespaced(namespace, name));
    report.state == KeyState::WaitingForStore
}

#[test]
fn a_refused_child_holds_up_only_its_owner_and_the_owner_that_it_had() {
    let clock = ManualClock::new();
    let (apps, children) = (pods(["a1", "b1", "c1"].map(plain), &clock), choosy(&clock));
    write(&children, child("p1", "a"));
    refuse(&children, child("p2", "b"));
    refuse(&children, plain("orphan1"));
    let mut rig = Rig::new(Controller::new(&apps), async |cx| cx.owned(&children).map(|_| DONE)?)
        .after(["a", "b", "c"]);
    let waiting = |rig: &Rig<'_, _>| ["a", "b", "c"].map(|name| is_waiting(rig, "shop", name));
    assert_eq!(waiting(&rig), [true, true, false]);
    write(&children, child("p3", "b"));
    assert_eq!((rig.runs().len(), waiting(&rig)), (2, [false; 3]));
}

#[test]
fn a_refused_object_holds_up_reads_of_an_index_only_in_its_own_namespace() {
    let clock = ManualClock::new();
    let apps = pods([plain("a1"), pod("b1", json!({"namespace": "other"}))], &clock);
    let (children, found) = (choosy(&clock), RefCell::new(Vec::new()));
    let all = children.add_index(|_| [()]);
    write(&children, plain("p1"));
    write(&children, pod("q1", json!({"namespace": "other"})));
    refuse(&children, plain("r1"));
    let rig = Rig::new(Controller::new(&apps), async |cx| {
        let near = cx.indexed_in(&all, cx.key().namespace().unwrap(), &())?;
        found.borrow_mut().extend(near.iter().map(|pod| pod.shown()));
        DONE
    })
    .after(["a", "b"]);
    assert_eq!((is_waiting(&rig, "shop", "a"), found.take()), (true, vec!["q".to_owned()]));
}

#[test]
fn a_namespace_that_is_removed_from_the_children_is_unknown_to_owners_in_a_whole_store() {
    for read in ["owned", "indexed", "list"] {
        let clock = ManualClock::new();
        let apps = pods([plain("a1")], &clock);
        let children = Store::<_, Pod>::for_resource().clock(&clock).build_by_namespace();
        assert!(children.add("shop").replace([child("p1", "a")]).is_ok());
        assert!(children.add("other").replace([]).is_ok());
        let all = children.add_index(|_| [()]);
        let mut rig = Rig::new(Controller::new(&apps), async |cx| {
            match read {
                "owned" => _ = cx.owned(&children)?,
                "indexed" => _ = cx.indexed(&all, &())?,
                _ => _ = cx.list(&children)?,
            }
            DONE
        })
        .after(["a"]);
        children.remove("shop");
        assert_eq!((rig.runs().len(), state(&rig)), (1, KeyState::WaitingForStore), "{read}");
    }
}

#[test]
fn removing_the_last_finalizer_holds_the_key_until_the_deletion_shows() {
    let deleting = |finalizers: Value| {
        pod("a2", json!({"deletionTimestamp": SOME_TIME, "finalizers": finalizers}))
    };
    let apps = pods([deleting(json!(["example.com/rows"]))], &ManualClock::new());
    let mut rig = Rig::new(Controller::new(&apps), async |cx| {
        if cx.object().is_some() {
            cx.write(&apps, ready(Ok(deleting(Value::Null)))).await?;
        }
        DONE
    })
    .after(["a"]);
    rig.handle.trigger_all();
    assert_eq!((rig.runs(), state(&rig)), (vec![], KeyState::WaitingForWrite));
    assert!(apps.delete(plain("a3")).is_ok());
    assert_eq!(rig.runs(), ["deleted a"]);
}

#[test]
fn deleting_a_namespace_or_evicting_a_pod_waits_only_until_the_deletion_has_begun() {
    let terminating = || pod("p2", json!({"deletionTimestamp": SOME_TIME}));
    for answer in [Either::Left(terminating()), Either::Right(Default::default())] {
        let clock = ManualClock::new();
        let (apps, children) = (pods([plain("a1")], &clock), pods([plain("p1")], &clock));
        let rig = Rig::new(Controller::new(&apps), async |cx| {
            cx.delete(&children, &plain("p1"), ready(Ok(answer.clone()))).await?;
            DONE
        })
        .after(["a"]);
        assert_eq!(state(&rig), KeyState::WaitingForWrite);
        write(&children, terminating());
        assert_eq!(state(&rig), KeyState::Idle);
    }
}

#[test]
fn a_dry_run_needs_no_wait() {
    let clock = ManualClock::new();
    let (apps, children) = (pods([plain("a1")], &clock), pods([], &clock));
    let source = deltafifo::testing::FakeSource::new();
    let _never_lists =
        deltafifo::testing::ManualInformer::new(children.clone(), source, Default::default());
    let rig = Rig::new(Controller::new(&apps), async |cx| {
        cx.write(&children, ready(Ok(pod("p1", json!({"resourceVersion": null}))))).await?;
        DONE
    })
    .after(["a"]);
    assert_eq!(state(&rig), KeyState::Idle);
}

#[test]
fn an_answer_without_a_version_from_a_server_that_has_none_is_no_dry_run() {
    struct Polled;

    impl ListWatch<ObjectKey, Pod> for Polled {
        fn list(&self, _: ListRequest) -> Result<Page<ObjectKey, Pod>, SourceError> {
            Ok(Page::new([], ""))
        }

        fn watch(&self, _: WatchRequest, _: &Sink<ObjectKey, Pod>) -> Result<(), SourceError> {
            Err(SourceError::unwatchable("it has no versions"))
        }
    }

    let clock = ManualClock::new();
    let (apps, children) = (pods([plain("a1")], &clock), pods([], &clock));
    let _informer = Informer::spawn(children.clone(), Polled).unwrap();
    until("it is polled", || children.health().phase == deltafifo::Phase::Polling);
    let rig = Rig::new(Controller::new(&apps), async |cx| {
        cx.write(&children, ready(Ok(pod("p1", json!({"resourceVersion": null}))))).await?;
        DONE
    })
    .after(["a"]);
    assert_eq!(state(&rig), KeyState::WaitingForWrite);
}
