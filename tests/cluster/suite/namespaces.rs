//! Several namespaces in one store, for a user who has only a Role in each.

use std::time::Duration;

use deltafifo::informer::InformerOptions;
use deltafifo::kube::{Cache, ObjectKey};
use deltafifo::{Delta, DeltaFifo, Lookup, Mode, Phase, WaitError};
use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
use k8s_openapi::api::rbac::v1::{Role, RoleBinding};
use kube::api::ListParams;
use kube::{Api, Client};
use serde_json::json;

use crate::harness::*;

#[tokio::test(flavor = "multi_thread")]
async fn each_namespace_syncs_fails_leaves_and_relists_by_itself() {
    let cluster = Cluster::start().await;
    let (admin, guest) = (cluster.admin().await, cluster.client(User::Guest).await);
    let maps = |namespace| Api::<ConfigMap>::namespaced(admin.clone(), namespace);
    for namespace in ["a", "b", "c"] {
        create(&Api::<Namespace>::all(admin.clone()), namespace, json!({})).await;
        create(&maps(namespace), "one", json!({})).await;
    }
    grant_role(&admin, &guest, "a").await;
    grant_role(&admin, &guest, "c").await;

    let tap = Tap::default();
    let options = InformerOptions::new()
        .backoff(Duration::from_millis(50), Duration::from_millis(500))
        .write_patience(Duration::from_millis(100));
    let cache = Cache::new(tap.client(guest.clone())).namespaces(["a", "b", "c"]).options(options);
    let store = cache.reader::<ConfigMap>();
    let fifo = store.subscribe(Mode::History);
    let lookup = |namespace, name| store.lookup(&ObjectKey::namespaced(namespace, name));

    // b is forbidden.
    let health = until(
        "a and c are served",
        || cache.health(),
        |health| {
            let [a, b, c] = &health.sources[..] else { panic!("{health}") };
            let is_watching = [a, c].iter().all(|it| it.health.phase == Phase::Watching);
            is_watching && b.health.last_error.is_some()
        },
    )
    .await;
    assert!(!health.is_healthy() && !store.has_synced());
    assert!(store.health().last_error.unwrap().starts_with("b: 403 Forbidden"));
    let error = cache.wait_synced_async(Duration::ZERO).await.unwrap_err();
    assert_eq!((error.kind, error.behind.len()), (WaitError::TimedOut, 1));
    assert!(error.to_string().contains("ConfigMap in b (403 Forbidden"), "{error}");
    assert_eq!(news(&fifo), ["added a/one", "added c/one"]);
    assert_eq!(lookup("a", "missing"), Lookup::Absent);
    assert_eq!(lookup("b", "one"), Lookup::Unknown);
    assert_eq!(lookup("default", "missing"), Lookup::Unknown);

    grant_role(&admin, &guest, "b").await;
    cache.wait_synced_async(PATIENCE).await.unwrap();
    assert!(store.has_synced());
    assert_eq!(news(&fifo), ["added b/one"]);
    until("all is well", || cache.health().is_healthy(), |is_healthy| *is_healthy).await;
    let calls_for_a = tap.seen("/namespaces/a/").len();

    // c is removed, and added back.
    cache.set_namespaces(["a", "b"]).unwrap();
    assert_eq!(news(&fifo), ["unwatched c/one"]);
    assert_eq!(lookup("c", "one"), Lookup::Unknown);
    assert_eq!(cache.health().sources.len(), 2);
    create(&maps("c"), "two", json!({})).await;
    tap.hold("/namespaces/c/");
    cache.set_namespaces(["a", "b", "c"]).unwrap();
    assert_eq!(lookup("c", "one"), Lookup::Unknown);
    let error = cache.wait_synced_async(Duration::ZERO).await.unwrap_err();
    assert_eq!(error.to_string(), "the wait timed out; not synced: ConfigMap in c");
    tap.release();
    cache.wait_synced_async(PATIENCE).await.unwrap();
    assert_eq!(news(&fifo), ["added c/one", "added c/two"]);

    // A wait for a version that never comes makes b, and only b, catch up.
    tap.hold("/namespaces/b/");
    let never = ObjectKey::namespaced("b", "never");
    let (caught_up, ()) =
        tokio::join!(store.wait_for_version_async(&never, "999999999", PATIENCE), async {
            tap.holding("/namespaces/b/").await;
            delete(&maps("b"), "one").await;
            create(&maps("a"), "two", json!({})).await;
            until(
                "a is still served",
                || store.get(&ObjectKey::namespaced("a", "two")),
                Option::is_some,
            )
            .await;
            tap.release();
        });
    caught_up.unwrap();
    assert_eq!(news(&fifo), ["added a/two", "deleted b/one"]);
    assert_eq!(store.len(), 4);
    assert_eq!(tap.seen("/namespaces/a/").len(), calls_for_a);
}

async fn grant_role(admin: &Client, guest: &Client, namespace: &str) {
    let rule = json!({"apiGroups": [""], "resources": ["configmaps"], "verbs": ["list", "watch"]});
    let roles = Api::<Role>::namespaced(admin.clone(), namespace);
    create(&roles, "reader", json!({"rules": [rule]})).await;
    let binding = json!({
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "reader"},
        "subjects": [{"kind": "User", "name": "guest"}],
    });
    create(&Api::<RoleBinding>::namespaced(admin.clone(), namespace), "reader", binding).await;
    let maps = Api::<ConfigMap>::namespaced(guest.clone(), namespace);
    eventually("the role is in force", async || maps.list(&ListParams::default()).await).await;
}

/// The deltas since the last call, sorted.
fn news(fifo: &DeltaFifo<ObjectKey, ConfigMap>) -> Vec<String> {
    let mut news = Vec::new();
    while let Ok(changes) = fifo.try_pop() {
        for delta in &changes {
            let word = match delta {
                Delta::Added(_) => "added",
                Delta::Deleted(gone) if gone.is_unwatched() => "unwatched",
                Delta::Deleted(_) => "deleted",
                other => panic!("unexpected: {other:?}"),
            };
            news.push(format!("{word} {}", changes.key()));
        }
    }
    news.sort();
    news
}
