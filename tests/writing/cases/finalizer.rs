//! `Controller::finalizer`.

use std::sync::{Arc, Mutex};

use deltafifo::controller::{Action, Controller, KeyState};
use deltafifo::kube::generation;
use kube::ResourceExt;
use kube::api::DeleteParams;
use serde_json::{Value, json};

use super::rig::*;

const NAME: &str = "example.com/row";

type Log = Arc<Mutex<Vec<&'static str>>>;

/// An owner's `cleanUp` says how its clean-up ends.
fn start(site: &Site, log: &Log) -> Running {
    let (replica, log) = (site.replica(), Arc::clone(log));
    let controller = Controller::new(&replica.cache.reader()).filter(generation).finalizer(NAME);
    replica.run(controller, move |cx: Cx| {
        let (entry, result) =
            match (cx.object(), cx.deleted().map(|it| it.last_known().get("cleanUp"))) {
                (Some(owner), _) if owner.finalizers().iter().any(|it| it == NAME) => {
                    ("handled", Ok(Action::Done))
                }
                (None, Some(how)) if how == "fails" => {
                    ("failed", Err(anyhow::anyhow!("the database is down")))
                }
                (None, Some(how)) if how == "waits" => ("waited", Ok(Action::NotReady)),
                (None, Some(_)) => ("cleaned up", Ok(Action::Done)),
                _ => ("unprotected", Ok(Action::Done)),
            };
        log.lock().unwrap().push(entry);
        std::future::ready(result)
    })
}

fn finalizers(owner: &Value) -> &Value {
    &owner["metadata"]["finalizers"]
}

async fn forgets(running: &Running, site: &Site) {
    until(async || running.handle.explain(&site.key("a")), |it| it.reason.is_none()).await;
}

pub async fn it_comes_before_the_first_run_and_goes_after_one_clean_up(site: Site) {
    let log = Log::default();
    let running = start(&site, &log);
    for others in [json!(null), json!(["example.com/other"])] {
        site.create::<Owner>("a", json!({"metadata": {"finalizers": others}})).await;
        until(async || log.lock().unwrap().clone(), |log| log.contains(&"handled")).await;
        site.delete::<Owner>("a", DeleteParams::default()).await;
        if !site.sees::<Owner>("a", |owner| *finalizers(owner) == others).await.is_null() {
            site.edit::<Owner>("a", json!({"metadata": {"finalizers": null}})).await;
        }
        forgets(&running, &site).await;
        assert_eq!(std::mem::take(&mut *log.lock().unwrap()), ["handled", "cleaned up"]);
        assert_eq!(running.wire.take_writes().len(), 2);
    }
}

pub async fn it_stays_until_the_clean_up_succeeds_and_survives_a_restart(site: Site) {
    let (log, key) = (Log::default(), site.key("a"));
    site.create::<Owner>("a", json!({"cleanUp": "fails"})).await;
    let running = start(&site, &log);
    running.reaches(&key, KeyState::Idle).await;
    running.stop().await;
    site.delete::<Owner>("a", DeleteParams::default()).await;

    let running = start(&site, &log);
    running.fails_with(&key, "the database is down").await;
    site.edit::<Owner>("a", json!({"cleanUp": "waits"})).await;
    running.reaches(&key, KeyState::Delayed).await;
    *running.wire.forbidden.lock().unwrap() = Some("owners");
    assert_eq!(running.wire.take_writes().len(), 0);
    site.edit::<Owner>("a", json!({"cleanUp": null})).await;
    running.fails_with(&key, "cannot patch owners.example.com").await;
    site.sees::<Owner>("a", |owner| *finalizers(owner) == json!([NAME])).await;
    *running.wire.forbidden.lock().unwrap() = None;
    forgets(&running, &site).await;
    site.sees::<Owner>("a", Value::is_null).await;
    assert_eq!(log.lock().unwrap().iter().filter(|it| **it == "cleaned up").count(), 1);
}

pub async fn a_clean_up_still_runs_if_someone_else_removed_it(site: Site) {
    let log = Log::default();
    site.create::<Owner>("a", json!({})).await;
    let running = start(&site, &log);
    running.reaches(&site.key("a"), KeyState::Idle).await;
    running.handle.pause();
    site.edit::<Owner>("a", json!({"metadata": {"finalizers": null}})).await;
    running.wire.hold("");
    site.delete::<Owner>("a", DeleteParams::default()).await;
    running.handle.resume();
    running.wire.release();
    forgets(&running, &site).await;
    assert_eq!(log.lock().unwrap().last(), Some(&"cleaned up"));
}
