//! Label and field selectors, and replicas that shard by them.

use deltafifo::kube::KubeSource;
use k8s_openapi::api::core::v1::Node;
use kube::Api;
use kube::api::ListParams;
use serde_json::json;

use crate::harness::*;

#[tokio::test(flavor = "multi_thread")]
async fn an_object_that_leaves_a_selector_looks_deleted_and_arrives_in_the_other_shard() {
    let cluster = Cluster::start().await;
    let maps = cluster.config_maps().await;
    let in_shard = |shard| json!({"metadata": {"labels": {"shard": shard}}});
    for (name, shard) in [("mover", "a"), ("stays-a", "a"), ("stays-b", "b")] {
        create(&maps, name, in_shard(shard)).await;
    }
    let mut replicas = ["shard=a", "shard=b"].map(|selector| {
        let source = KubeSource::new(maps.clone()).labels(selector);
        (Consumer::start(source), ListParams::default().labels(selector))
    });
    let mut news = async || {
        let mut news = Vec::new();
        for (replica, selection) in &mut replicas {
            replica.agrees_on(&maps, selection).await;
            news.push(replica.news());
        }
        news
    };
    assert_eq!(news().await, [vec!["added mover", "added stays-a"], vec!["added stays-b"]]);

    edit(&maps, "mover", in_shard("b")).await;
    assert_eq!(news().await, [["deleted mover"], ["added mover"]]);

    let nodes = Api::<Node>::all(cluster.admin().await);
    let cordon = json!({"spec": {"unschedulable": true}});
    create(&nodes, "open", json!({})).await;
    create(&nodes, "cordoned", cordon.clone()).await;
    let selector = "spec.unschedulable=false";
    let selection = ListParams::default().fields(selector);
    let mut consumer = Consumer::start(KubeSource::new(nodes.clone()).fields(selector));
    consumer.agrees_on(&nodes, &selection).await;
    edit(&nodes, "open", cordon).await;
    consumer.agrees_on(&nodes, &selection).await;
    assert_eq!(consumer.news(), ["added open", "deleted open"]);
}
