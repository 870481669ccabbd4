//! Owners, generations and the answers of an API server, on stores that the test fills.

use std::future::ready;

use deltafifo::Store;
use deltafifo::kube::{
    ClusterKey, InCluster, ObjectKey, Slim, SlimFields, annotations, generation, labels,
};
use deltafifo::testing::ManualClock;
use either::Either;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::*;

type Pods = Store<ObjectKey, Pod>;

impl Shown for Pod {
    fn shown(&self) -> String {
        self.uid().unwrap()
    }
}

impl Shown for InCluster<Pod> {
    fn shown(&self) -> String {
        self.cluster().to_owned()
    }
}

/// `a'2` is in the namespace `shop` at generation 1, with the name `a`, the uid `a'` and version 2.
/// The fields of `metadata` replace those.
pub fn pod(text: &str, metadata: Value) -> Pod {
    let text = obj(text);
    let mut all = json!({
        "namespace": "shop", "name": text.key(), "uid": text.identity(),
        "resourceVersion": text.version(), "generation": 1,
    });
    all.as_object_mut().unwrap().extend(metadata.as_object().cloned().unwrap_or_default());
    serde_json::from_value(json!({ "metadata": all })).unwrap()
}

pub fn plain(text: &str) -> Pod {
    pod(text, Value::Null)
}

pub fn child(text: &str, owner: &str) -> Pod {
    let name = obj(owner).key();
    let owner =
        json!({"apiVersion": "v1", "kind": "Pod", "name": name, "uid": owner, "controller": true});
    pod(text, json!({ "ownerReferences": [owner] }))
}

pub fn pods<const N: usize>(objects: [Pod; N], clock: &ManualClock) -> Pods {
    let store = Store::for_resource().clock(clock).build();
    assert!(store.replace(objects).is_ok());
    store
}

pub fn write(store: &Pods, object: Pod) {
    assert!(store.update(object).is_ok());
}

pub fn state(rig: &Rig<'_, ObjectKey>) -> KeyState {
    rig.handle.explain(&ObjectKey::namespaced("shop", "a")).state
}

pub fn api_error(code: u16) -> kube::Error {
    kube::Error::Api(serde_json::from_value(json!({ "code": code })).unwrap())
}

#[test]
fn a_timestamp_in_the_status_loops_unless_the_generation_filter_hides_it() {
    for (is_filtered, runs) in [(true, 1), (false, 50)] {
        let apps = pods([plain("a1"), plain("b1")], &ManualClock::new());
        let controller = Controller::new(&apps);
        let controller = if is_filtered { controller.filter(generation) } else { controller };
        let mut rig = Rig::new(controller, async |cx| {
            let version: u32 = cx.object().unwrap().resource_version().unwrap().parse()?;
            if cx.key().name() == "b" && version < 50 {
                write(&apps, plain(&format!("b{}", version + 1)));
            }
            DONE
        });
        assert_eq!(rig.runs().iter().filter(|run| *run == "b").count(), runs);
        let hottest = rig.handle.hottest(1).remove(0);
        assert_eq!(hottest.runs_per_minute, runs as f32);
        assert!(is_filtered || (hottest.key.name(), hottest.reason) == ("b", Reason::Updated));
    }
}

#[test]
fn an_object_that_is_recreated_at_the_same_generation_is_cleaned_up_and_then_runs() {
    let apps = pods([plain("a1")], &ManualClock::new());
    let mut rig = Rig::idle(Controller::new(&apps).filter(generation)).after(["a"]);
    assert!(apps.delete(plain("a2")).is_ok());
    write(&apps, plain("a'3"));
    assert_eq!(rig.runs(), ["deleted a", "a'"]);
    assert!(apps.replace([plain("a''4")]).is_ok());
    assert_eq!(rig.runs(), ["tombstone a'", "a''"]);
}

#[test]
fn each_filter_lets_its_own_field_and_the_start_of_a_deletion_through() {
    let changes = [
        (json!({}), [0, 0, 0]),
        (json!({"generation": 2}), [1, 0, 0]),
        (json!({"labels": {"tier": "web"}}), [0, 1, 0]),
        (json!({"annotations": {"note": "hello"}}), [0, 0, 1]),
        (json!({"finalizers": ["example.com/rows"]}), [1, 1, 1]),
        (json!({"deletionTimestamp": "2030-01-01T00:00:00Z"}), [1, 1, 1]),
    ];
    for (change, runs) in changes {
        let apps = pods([plain("a1")], &ManualClock::new());
        let new = || Controller::new(&apps);
        let controllers =
            [new().filter(generation), new().filter(labels), new().filter(annotations)];
        let rigs = controllers.map(|controller| Rig::idle(controller).after(["a"]));
        write(&apps, pod("a2", change.clone()));
        assert_eq!(rigs.map(|mut rig| rig.runs().len()), runs, "{change}");
    }
}

#[test]
fn no_filter_hides_the_start_of_a_deletion_in_a_store_of_several_clusters() {
    let apps = Store::for_clusters().build_partitioned(ClusterKey::cluster);
    let east = apps.add("east");
    assert!(east.replace([InCluster::new("east", plain("a1"))]).is_ok());
    let mut rig = Rig::idle(Controller::new(&apps).filter(|_| ())).after(["east"]);
    let deleting = pod("a2", json!({"deletionTimestamp": "2030-01-01T00:00:00Z"}));
    assert!(east.update(InCluster::new("east", deleting)).is_ok());
    assert_eq!(rig.runs(), ["east"]);
}

#[test]
fn a_key_parses_from_its_own_text_and_from_nothing_else() {
    for key in [ObjectKey::namespaced("shop", "web"), ObjectKey::cluster("system:node")] {
        assert_eq!(key.to_string().parse(), Ok(key));
    }
    for text in ["", "/", "shop/", "/web", "shop/web/1"] {
        let error = text.parse::<ObjectKey>().unwrap_err().to_string();
        assert!(error.starts_with(&format!("{text:?} is not")), "{error}");
    }
}

#[test]
fn the_generation_filter_hides_nothing_of_a_type_that_has_none() {
    let apps = pods([pod("a1", json!({"generation": null}))], &ManualClock::new());
    let mut rig = Rig::idle(Controller::new(&apps).filter(generation)).after(["a"]);
    write(&apps, pod("a2", json!({"generation": null})));
    assert_eq!(rig.runs(), ["a"]);
}

#[test]
fn a_child_that_moves_runs_both_owners() {
    let clock = ManualClock::new();
    let cluster_wide = pod("b1", json!({"namespace": null}));
    let (apps, children) = (pods([plain("a1"), cluster_wide], &clock), pods([], &clock));
    let mut rig = Rig::idle(Controller::new(&apps).owns(&children)).after(["a", "b"]);
    write(&children, child("p1", "a"));
    assert_eq!(rig.runs(), ["a"]);
    write(&children, child("p2", "b"));
    assert_eq!(rig.runs(), ["a", "b"]);
}

#[test]
fn a_child_has_the_owners_uid_and_namespace_in_its_controller_reference() {
    let clock = ManualClock::new();
    let (apps, children) = (pods([plain("a1")], &clock), pods([], &clock));
    let owned = RefCell::new(Vec::new());
    let mut rig = Rig::new(Controller::new(&apps).owns(&children), async |cx| {
        owned.replace(cx.owned(&children)?.iter().map(|child| child.shown()).collect());
        DONE
    })
    .after(["a"]);
    let (mut shared, mut abroad) = (child("q1", "a"), child("r1", "a"));
    shared.owner_references_mut()[0].controller = None;
    abroad.metadata.namespace = Some("other".to_owned());
    write(&children, child("p1", "a'"));
    write(&children, shared);
    assert_eq!(rig.runs(), NOTHING);

    write(&children, abroad);
    write(&children, child("s1", "a"));
    assert_eq!((rig.runs().len(), owned.take()), (1, vec!["s".to_owned()]));
    assert!(apps.delete(plain("a2")).is_ok());
    assert_eq!(rig.runs(), ["deleted a"]);
    assert_eq!(owned.take(), ["s"]);
}

#[test]
fn an_owners_children_are_known_as_soon_as_its_own_namespace_has_synced() {
    let clock = ManualClock::new();
    let apps = pods([plain("a1")], &clock);
    let children = Store::<_, Pod>::for_resource().clock(&clock).build_by_namespace();
    let (shop, _forbidden) = (children.add("shop"), children.add("other"));
    let mut rig = Rig::new(Controller::new(&apps), async |cx| cx.owned(&children).map(|_| DONE)?)
        .after(["a"]);
    assert_eq!(state(&rig), KeyState::WaitingForStore);
    assert!(shop.replace([]).is_ok());
    assert_eq!((rig.runs().len(), state(&rig)), (1, KeyState::Idle));
}

#[test]
fn parents_that_scale_up_while_the_watch_is_away_make_no_surplus_child() {
    let clock = ManualClock::new();
    let (apps, children, server) = (pods([], &clock), pods([], &clock), RefCell::new(Vec::new()));
    let (wanted, calls_left) = (Cell::new(3), Cell::new(usize::MAX));
    let create = async |owner: &str| {
        calls_left.set(calls_left.get().checked_sub(1).ok_or_else(|| api_error(429))?);
        let text = format!("p{0}p{0}", server.borrow().len() + 1);
        server.borrow_mut().push(child(&text, owner));
        Ok(child(&text, owner))
    };
    let mut rig = Rig::new(Controller::new(&apps).owns(&children), async |cx| {
        for _ in cx.owned(&children)?.len()..wanted.get() {
            cx.write(&children, create(cx.key().name())).await?;
        }
        DONE
    });
    let mut go_on = |seconds| {
        for _ in 0..seconds {
            rig.runs();
            clock.advance(SECOND);
        }
        server.borrow().len()
    };
    let edit = |version| (0..50).for_each(|n| write(&apps, plain(&format!("a{n}a{version}"))));
    let catch_up = || assert!(children.replace(server.borrow().clone()).is_ok());
    edit(1);
    assert_eq!(go_on(1), 150);
    catch_up();

    wanted.set(10);
    calls_left.set(60);
    edit(2);
    assert_eq!(go_on(15), 210);
    calls_left.set(usize::MAX);
    edit(3);
    go_on(60);
    catch_up();
    assert_eq!(go_on(60), 500);
}

#[test]
fn only_a_definite_refusal_spares_the_catch_up() {
    for (code, expected) in [
        (409, KeyState::BackingOff),
        (422, KeyState::BackingOff),
        (408, KeyState::WaitingForWrite),
        (504, KeyState::WaitingForWrite),
    ] {
        let clock = ManualClock::new();
        let (apps, children) = (pods([plain("a1")], &clock), pods([], &clock));
        let source = deltafifo::testing::FakeSource::new();
        source.disconnect();
        let _informer = deltafifo::informer::Informer::spawn(children.clone(), source).unwrap();
        let rig = Rig::new(Controller::new(&apps), async |cx| {
            cx.write(&children, ready(Err::<Pod, _>(api_error(code)))).await?;
            DONE
        })
        .after(["a"]);
        assert_eq!(state(&rig), expected, "{code}");
    }
}

#[test]
fn a_delete_waits_until_the_object_is_gone_or_its_deletion_has_begun() {
    let lingering = || pod("p2", json!({"finalizers": ["example.com/rows"]}));
    let answers = [
        (Ok(Either::Left(lingering())), true),
        (Ok(Either::Left(plain("p2"))), false),
        (Ok(Either::Right(Default::default())), false),
        (Err(api_error(404)), false),
    ];
    for (answer, lingers) in answers {
        let (clock, answer) = (ManualClock::new(), Cell::new(Some(answer)));
        let (apps, children) = (pods([plain("a1")], &clock), pods([plain("p1")], &clock));
        let rig = Rig::new(Controller::new(&apps), async |cx| {
            cx.delete(&children, &plain("p1"), ready(answer.take().unwrap())).await?;
            DONE
        })
        .after(["a"]);
        assert_eq!(state(&rig), KeyState::WaitingForWrite);
        write(&children, lingering());
        assert_eq!(state(&rig) == KeyState::Idle, lingers);
        assert!(children.delete(plain("p3")).is_ok());
        assert_eq!(state(&rig), KeyState::Idle);
    }
}

#[derive(serde::Deserialize)]
struct NoFields {}

impl SlimFields for NoFields {
    type Resource = Pod;
    const LABELS: bool = false;
    const ANNOTATIONS: bool = false;
}

impl Shown for Slim<NoFields> {
    fn shown(&self) -> String {
        self.uid().unwrap()
    }
}

#[test]
fn a_controller_of_slim_objects_finds_its_children_and_waits_for_a_write_of_a_whole_one() {
    let slim = |pod: Pod| serde_json::from_value::<Slim<NoFields>>(json!(pod)).unwrap();
    let clock = ManualClock::new();
    let [apps, children] = [(); 2].map(|()| Store::for_resource().clock(&clock).build());
    assert!(apps.replace([slim(plain("a1"))]).is_ok() && children.replace([]).is_ok());
    let created = RefCell::new(0);
    let mut rig = Rig::new(Controller::new(&apps).owns(&children), async |cx| {
        if cx.owned(&children)?.is_empty() {
            *created.borrow_mut() += 1;
            cx.write(&children, ready(Ok(child("p2", "a")))).await?;
        }
        DONE
    })
    .after(["a"]);
    assert_eq!(state(&rig), KeyState::WaitingForWrite);
    assert!(children.update(slim(child("p2", "a"))).is_ok());
    assert_eq!((rig.runs().len(), state(&rig), created.take()), (1, KeyState::Idle, 1));
}
