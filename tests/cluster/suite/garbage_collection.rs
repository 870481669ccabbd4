//! Incident 4: the `gc` example's collector deletes the true orphans and nothing else.

use k8s_openapi::api::core::v1::{ConfigMap, Node, Secret, ServiceAccount};
use kube::api::{ApiResource, ListParams};
use kube::{Api, Client, Discovery, ResourceExt};
use serde_json::json;

use crate::collector::{Collector, Verdict};
use crate::harness::*;

#[tokio::test(flavor = "multi_thread")]
async fn a_restarted_collector_deletes_exactly_the_orphans() {
    let cluster = Cluster::start().await;
    let admin = cluster.admin().await;
    let verbs = ["list", "watch", "get", "delete"];
    grant(&admin, &verbs, &["configmaps", "nodes", "serviceaccounts"]).await;
    grant(&admin, &["get"], &["secrets"]).await;
    let maps = cluster.config_maps().await;
    let nodes = Api::<Node>::all(admin.clone());
    let accounts = Api::<ServiceAccount>::default_namespaced(admin.clone());
    let secrets = Api::<Secret>::default_namespaced(admin.clone());

    let node = create(&nodes, "node", json!({})).await;
    let old_node = create(&nodes, "old", json!({})).await;
    let account = create(&accounts, "account", json!({})).await;
    let old_account = create(&accounts, "old", json!({})).await;
    let namesake = create(&accounts, "namesake", json!({})).await;
    let secret = create(&secrets, "old", json!({})).await;
    let alien = json!({
        "apiVersion": "example.com/v1", "kind": "Alien", "metadata": {"name": "it", "uid": "1"},
    });
    create(&maps, "of-node", owned_by(&[&node])).await;
    create(&maps, "of-account", owned_by(&[&account])).await;
    create(&maps, "of-both", owned_by(&[&old_node, &account])).await;
    create(&maps, "of-old-node", owned_by(&[&old_node])).await;
    create(&maps, "of-old-account", owned_by(&[&old_account])).await;
    create(&maps, "of-namesake", owned_by(&[&namesake])).await;
    create(&maps, "of-secret", owned_by(&[&secret])).await;
    create(&maps, "of-alien", owned_by(&[&alien])).await;
    create(&maps, "of-nobody", json!({})).await;
    create(&nodes, "of-old-account", owned_by(&[&old_account])).await;

    let mut first = collector(cluster.client(User::Guest).await).await;
    let verdicts = collect(&mut first, &config_maps()).await;
    assert!(verdicts.iter().all(|(_, verdict)| *verdict != Verdict::Orphan), "{verdicts:?}");
    drop(first);

    delete(&nodes, "old").await;
    delete(&accounts, "old").await;
    delete(&secrets, "old").await;
    delete(&accounts, "namesake").await;
    create(&accounts, "namesake", json!({})).await;

    let mut second = collector(cluster.client(User::Guest).await).await;
    let expected = [
        ("of-account", Verdict::OwnerExists),
        ("of-alien", Verdict::UnknownType),
        ("of-both", Verdict::OwnerExists),
        ("of-namesake", Verdict::Orphan),
        ("of-nobody", Verdict::Unowned),
        ("of-node", Verdict::OwnerExists),
        ("of-old-account", Verdict::Orphan),
        ("of-old-node", Verdict::Orphan),
        ("of-secret", Verdict::NotSynced),
    ]
    .map(|(name, verdict)| (name.to_owned(), verdict));
    assert_eq!(collect(&mut second, &config_maps()).await, expected);
    let of_nodes = collect(&mut second, &ApiResource::erase::<Node>(&())).await;
    assert_eq!(of_nodes, [("of-old-account".to_owned(), Verdict::Unresolvable)]);

    let left = server_state(&maps, &ListParams::default()).await;
    let kept = expected.iter().filter(|(_, verdict)| *verdict != Verdict::Orphan);
    assert!(left.keys().cloned().eq(kept.map(|(name, _)| key(name))), "{left:?}");
    assert_eq!(server_state(&nodes, &ListParams::default()).await.len(), 2);
    let everywhere = server_state(&Api::<ConfigMap>::all(admin), &ListParams::default()).await;
    let store = second.store(&config_maps()).await.unwrap();
    until(
        "the collector has the server's keys",
        || store.keys(),
        |keys| {
            keys.len() == everywhere.len() && keys.iter().all(|key| everywhere.contains_key(key))
        },
    )
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cache_that_lags_deletes_nothing_that_is_alive() {
    let cluster = Cluster::start().await;
    let admin = cluster.admin().await;
    let (maps, nodes) = (cluster.config_maps().await, Api::<Node>::all(admin.clone()));
    let children = Api::default_namespaced_with(admin.clone(), &config_maps());
    let tap = Tap::default();
    let mut collector = collector(tap.client(admin)).await;
    let owners = collector.store(&ApiResource::erase::<Node>(&())).await.unwrap();
    // A watch that has lasted is renewed with no failure, so the store still trusts itself.
    let opened = tap.seen("watch=true").pop().unwrap().asked;
    until("the watch has lasted", || opened.elapsed().as_secs(), |&age| age >= 3).await;
    tap.cut();
    tap.hold("nodes?");

    let node = create(&nodes, "new", json!({})).await;
    create(&maps, "child", owned_by(&[&node])).await;
    let child = children.get("child").await.unwrap();
    assert!(owners.is_empty());
    assert_eq!(collector.judge(&child).await.unwrap(), Verdict::OwnerExists);

    delete(&nodes, "new").await;
    assert_eq!(collector.judge(&child).await.unwrap(), Verdict::Orphan);
    edit(&maps, "child", owned_by(&[&create(&nodes, "foster", json!({})).await])).await;
    assert!(!collector.delete(&config_maps(), &child).await.unwrap(), "it was adopted");

    delete(&maps, "child").await;
    let namesake = create(&maps, "child", json!({})).await;
    assert!(!collector.delete(&config_maps(), &child).await.unwrap(), "it is another object");
    assert_eq!(maps.get("child").await.unwrap().uid(), namesake.uid());
}

fn config_maps() -> ApiResource {
    ApiResource::erase::<ConfigMap>(&())
}

async fn collector(client: Client) -> Collector {
    let discovery = Discovery::new(client.clone()).run_aggregated().await.unwrap();
    Collector::new(client, discovery)
}

/// One pass over the test's own objects.
async fn collect(collector: &mut Collector, resource: &ApiResource) -> Vec<(String, Verdict)> {
    let mut verdicts = Vec::new();
    for child in collector.store(resource).await.unwrap().list() {
        let verdict = collector.judge(&child).await.unwrap();
        if verdict == Verdict::Orphan {
            assert!(collector.delete(resource, &child).await.unwrap());
        }
        verdicts.push((child.name_any(), verdict));
    }
    verdicts.retain(|(name, _)| name.starts_with("of-"));
    verdicts
}
