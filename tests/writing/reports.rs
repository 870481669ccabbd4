//! What a user is told about a write or an error.

use std::io;
use std::sync::{Arc, Mutex};

use deltafifo::controller::{Action, Controller, Failure, KeyState, Unknown};
use deltafifo::kube::ObjectKey;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Resource};
use serde_json::json;

use crate::cases::rig::*;

#[derive(Clone, Default)]
struct Printed(Arc<Mutex<Vec<u8>>>);

impl io::Write for Printed {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[tokio::test]
async fn a_child_that_its_selector_hides_gets_one_warning_and_no_wait() {
    let (site, printed) = (crate::site("hidden").await, Printed::default());
    let writer = printed.clone();
    let _log = tracing::subscriber::set_default(
        tracing_subscriber::fmt().with_writer(move || writer.clone()).finish(),
    );
    site.create::<Owner>("a", json!({})).await;
    let replica = site.replica();
    let children = replica.cache.select::<ConfigMap>().labels("tier=web").reader();
    let (controller, api) = (
        Controller::new(&replica.cache.reader()).owns(&children),
        Api::default_namespaced(replica.manager.client()),
    );
    let running = replica.run(controller, move |cx: Cx| {
        let (api, owner) = (api.clone(), cx.object().unwrap().controller_owner_ref(&()));
        let child = serde_json::from_value(
            json!({"metadata": {"generateName": "m-", "ownerReferences": [owner]}}),
        );
        async move {
            Ok(api.create(&Default::default(), &child?).await.map(|_: ConfigMap| Action::Done)?)
        }
    });
    running.reaches(&site.key("a"), KeyState::Idle).await;
    running.wire.hold("");
    running.rerun(&site.key("a")).await;

    let printed = String::from_utf8(printed.0.lock().unwrap().clone()).unwrap();
    let warnings = Vec::from_iter(printed.lines().filter(|line| line.contains("WARN")));
    let names_all = |line: &str| {
        [r#""hidden/a""#, "hidden/m-", "labels tier=web"].iter().all(|it| line.contains(it))
    };
    assert!(warnings.len() == 1 && names_all(warnings[0]), "{printed}");
}

#[derive(Debug, thiserror::Error)]
enum Own {
    #[error("cannot reach the database")]
    Database(#[source] io::Error),
    #[error("cannot read the config")]
    Config(#[from] Unknown),
}

#[test]
fn a_failure_keeps_the_sources_of_its_error() {
    let error = || Own::Database(io::Error::other("no route"));
    for failure in [error().into(), Failure::permanent(error()), anyhow::Error::new(error()).into()]
    {
        assert_eq!(failure.message(), "cannot reach the database: no route");
    }
}

#[tokio::test]
async fn one_call_tells_a_wait_from_a_failure() {
    let site = crate::site("unknown").await;
    site.create::<Owner>("a", json!({})).await;
    let replica = site.replica();
    let (controller, maps) =
        (Controller::new(&replica.cache.reader()), replica.cache.reader::<ConfigMap>());
    let running = replica.run(controller, move |cx: Cx| {
        let unknown = cx.get(&maps, &ObjectKey::namespaced("unwatched", "m")).unwrap_err();
        let (wrapped, other) = (Own::from(unknown.clone()), Failure::from("no route"));
        assert!(cx.is_unknown(&wrapped.into()) && !cx.is_unknown(&other));
        std::future::ready(Err(Own::from(unknown).into()))
    });
    running.reaches(&site.key("a"), KeyState::WaitingForStore).await;
    assert_eq!(running.handle.explain(&site.key("a")).attempts, 0);
}

#[tokio::test]
async fn the_names_on_a_child_stay_the_same_in_every_version() {
    let site = crate::site("names").await;
    site.create::<Owner>("a", json!({})).await;
    let replica = site.replica();
    let controller = Controller::new(&replica.cache.reader()).name("Packed<Owner>");
    let running = replica
        .run(controller, async |cx: Cx| Ok(cx.apply(map("m")).await.map(|_| Action::Done)?));
    running.rerun(&site.key("a")).await;
    let labels = site.sees::<ConfigMap>("m", |_| true).await["metadata"]["labels"].clone();
    let manager = running.wire.take_writes()[0].rsplit_once("fieldManager=").unwrap().1.to_owned();
    let wanted = json!({"deltafifo/operator": "names", "deltafifo/controller": "PackedOwner8765c1ced403a600"});
    assert_eq!((labels, manager.as_str()), (wanted, "names%2F670c56d794a17fba"));
}
