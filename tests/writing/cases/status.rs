//! `apply_status`, conditions and Events.

use deltafifo::controller::{Action, Context, Controller, KeyState, Reason};
use deltafifo::kube::{ObjectKey, Packed};
use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::api::events::v1::Event;
use kube::api::{DeleteParams, Patch};
use kube::runtime::events::EventType;
use serde_json::{Value, json};

use super::rig::*;

/// Gives the owner its `wanted` as a status, with a condition that follows its `ready`.
async fn report(cx: Context<ObjectKey, Packed<Owner>>) -> anyhow::Result<Action> {
    let Some(owner) = cx.object().map(|it| it.unpack()).transpose()? else {
        return Ok(Action::Done);
    };
    let mut conditions =
        serde_json::from_value(owner.get("status")["conditions"].clone()).unwrap_or_default();
    cx.set_condition(
        &mut conditions,
        "Ready",
        owner.get("ready").as_bool(),
        "Checked",
        "so it says",
    );
    let mut status = owner.get("wanted");
    status["conditions"] = json!(conditions);
    cx.apply_status(status).await?;
    Ok(Action::Done)
}

fn start(site: &Site) -> Running {
    let replica = site.replica();
    let controller = Controller::new(&replica.cache.reader());
    replica.run(controller, report)
}

pub async fn a_status_is_written_only_if_it_differs(site: Site) {
    site.create::<Owner>("a", json!({"wanted": {"colour": "green", "size": 1}})).await;
    let (running, key) = (start(&site), site.key("a"));
    let condition = |owner: &Value| owner["status"]["conditions"][0].clone();
    running.rerun(&key).await;
    assert_eq!(running.wire.take_writes().len(), 1);
    running.stop().await;

    let running = start(&site);
    running.rerun(&key).await;
    assert_eq!(running.wire.take_writes().len(), 0);
    let mut old = condition(&site.sees::<Owner>("a", |_| true).await);
    assert_eq!((&old["status"], &old["observedGeneration"]), (&json!("Unknown"), &json!(1)));
    old["lastTransitionTime"] = json!("2020-01-01T00:00:00Z");
    let patch = Patch::Merge(json!({"status": {"foreign": true, "conditions": [old]}}));
    site.api::<Owner>().patch_status("a", &Default::default(), &patch).await.unwrap();

    site.edit::<Owner>("a", json!({"wanted": {"size": null}})).await;
    let owner = site.sees::<Owner>("a", |owner| condition(owner)["observedGeneration"] == 2).await;
    assert_eq!(condition(&owner)["lastTransitionTime"], old["lastTransitionTime"]);
    assert_eq!(
        owner["status"],
        json!({"colour": "green", "foreign": true, "conditions": [condition(&owner)]})
    );
    site.edit::<Owner>("a", json!({"ready": true})).await;
    let owner = site.sees::<Owner>("a", |owner| condition(owner)["status"] == "True").await;
    assert_ne!(condition(&owner)["lastTransitionTime"], old["lastTransitionTime"]);
    running.rerun(&key).await;
    running.wire.take_writes();
    running.rerun(&key).await;
    assert_eq!(running.wire.take_writes().len(), 0);
}

pub async fn a_status_outlasts_an_edit_and_never_reaches_a_successor(site: Site) {
    site.create::<Owner>("a", json!({})).await;
    let stale = async |cx: Cx| {
        if *cx.reason() == Reason::Triggered {
            cx.apply_status(json!({"stale": true})).await?;
        }
        Ok(Action::Done)
    };
    let (running, key) = (site.run(stale), site.key("a"));
    running.reaches(&key, KeyState::Idle).await;
    running.wire.hold("");
    site.edit::<Owner>("a", json!({"unseen": true})).await;
    running.handle.trigger(key.clone());
    site.sees::<Owner>("a", |owner| owner["status"]["stale"] == true).await;
    let patch = Patch::Merge(json!({"status": null}));
    site.api::<Owner>().patch_status("a", &Default::default(), &patch).await.unwrap();
    assert_eq!((running.wire.take_writes().len(), running.handle.explain(&key).attempts), (2, 0));
    running.stop().await;

    let running = site.run(stale);
    running.reaches(&key, KeyState::Idle).await;
    running.wire.hold("");
    site.delete::<Owner>("a", DeleteParams::default()).await;
    running.rerun(&key).await;
    site.sees::<Owner>("a", Value::is_null).await;
    let successor = json!(site.create::<Owner>("a", json!({})).await);
    running.rerun(&key).await;
    assert_eq!(running.wire.take_writes().len(), 2);
    assert_eq!(site.sees::<Owner>("a", |_| true).await, successor);
}

pub async fn a_resource_without_a_status_is_an_error(site: Site) {
    site.create::<ConfigMap>("a", json!({})).await;
    let replica = site.replica();
    let controller = Controller::new(&replica.cache.reader::<ConfigMap>());
    let running = replica
        .run(controller, async |cx| Ok(cx.apply_status(json!({})).await.map(|()| Action::Done)?));
    running.fails_with(&site.key("a"), "cannot patch configmaps/status").await;
}

pub async fn events_are_recorded_and_their_failure_fails_no_run(site: Site) {
    let owner = site.create::<Owner>("a", json!({})).await;
    let running = site.run(async |cx| {
        cx.event(EventType::Warning, "Long", "é".repeat(600)).await;
        Ok(Action::Done)
    });
    running.rerun(&site.key("a")).await;
    let events = json!(site.api::<Event>().list(&Default::default()).await.unwrap().items);
    let ([event], uid) = (events.as_array().unwrap().as_slice(), json!(owner.metadata.uid)) else {
        panic!("{events}")
    };
    assert_eq!((&event["regarding"]["uid"], &event["series"]["count"]), (&uid, &json!(2)));
    assert_eq!((&event["type"], &event["note"]), (&json!("Warning"), &json!("é".repeat(512))));

    *running.wire.forbidden.lock().unwrap() = Some("/events/");
    running.rerun(&site.key("a")).await;
    assert_eq!(
        (running.wire.take_writes().len(), running.handle.explain(&site.key("a")).attempts),
        (3, 0)
    );
}
