//! Incident 3: a server is killed in the middle of a list and of a run, and comes back.

use std::sync::Arc;
use std::time::Duration;

use deltafifo::informer::InformerOptions;
use deltafifo::kube::{KubeSource, ObjectKey};
use deltafifo::{Changes, Lookup, Mode, Phase, QueueOptions};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{ListParams, Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde_json::json;
use tokio::sync::Semaphore;

use crate::harness::*;

const OBJECTS: usize = 100;
const CALL: Duration = Duration::from_secs(3);

#[tokio::test(flavor = "multi_thread")]
async fn work_pauses_and_resumes_when_the_api_server_and_then_etcd_is_killed() {
    let cluster = Cluster::start().await;
    let maps = cluster.config_maps().await;
    create_many(&maps, OBJECTS).await;
    let tap = Tap::default();
    let tapped = Api::<ConfigMap>::default_namespaced(tap.client(cluster.admin().await));
    let (first, cap) = (Duration::from_millis(100), Duration::from_secs(1));
    let options = InformerOptions::new().page_size(30).call_timeout(CALL).backoff(first, cap);
    let mut consumer = Consumer::start(KubeSource::new(tapped).paged_lists().options(options));
    consumer.agrees_with(&maps).await;

    for (server, step) in [(Server::Api, "first-step"), (Server::Etcd, "second-step")] {
        let labelled = ListParams::default().labels(step);
        let fifo =
            consumer.store.subscribe_with(Mode::Coalesce, QueueOptions::new().backoff(first, cap));
        let turns = Arc::new(Semaphore::new(OBJECTS / 2));
        let job = tokio::spawn({
            let (fifo, maps, turns) = (fifo.clone(), maps.clone(), Arc::clone(&turns));
            let handler = move |changes| label(maps.clone(), changes, step, Arc::clone(&turns));
            async move { fifo.run_async(4, handler).await }
        });
        eventually("half of the work is done", async || {
            let done = server_state(&maps, &labelled).await.len();
            if done >= OBJECTS / 2 { Ok(()) } else { Err(done) }
        })
        .await;
        tap.hold("continue=");
        consumer.store.request_relist();
        tap.holding("continue=").await;

        cluster.kill(server);
        tap.release();
        turns.close();
        // One waiter has no work to wait for, so only the outage can hold it back.
        let (store, queue) = (consumer.store.clone(), fifo.clone());
        let caught_up = tokio::spawn(async move { store.wait_caught_up_async(PATIENCE).await });
        let idle = tokio::spawn(async move { queue.wait_caught_up_async(PATIENCE).await });
        consumer.health("the source fails", |health| health.failures >= 2).await;
        until("the work fails", || fifo.stats(), |stats| stats.retries > 0).await;
        assert!(!caught_up.is_finished() && !idle.is_finished(), "{server:?} is still down");
        assert_eq!(consumer.store.len(), OBJECTS, "half a list deletes nothing");
        assert_eq!(consumer.store.lookup(&key("missing")), Lookup::Unknown);

        cluster.revive(server);
        caught_up.await.unwrap().unwrap();
        idle.await.unwrap().unwrap();
        assert_eq!(consumer.store.health().phase, Phase::Watching);
        assert_eq!(server_state(&maps, &labelled).await.len(), OBJECTS);
        fifo.close();
        within("the job ends", job).await.unwrap();
        consumer.agrees_with(&maps).await;
    }
    assert_eq!(consumer.store.stats().tombstones, 0);
}

/// Each write takes one of `turns` until they are closed, so that the job stops half-way.
async fn label(
    maps: Api<ConfigMap>,
    changes: Changes<ObjectKey, ConfigMap>,
    step: &'static str,
    turns: Arc<Semaphore>,
) -> anyhow::Result<()> {
    if changes.current().is_none_or(|object| object.labels().contains_key(step)) {
        return Ok(());
    }
    let turn = turns.acquire().await;
    let patch = Patch::Merge(json!({"metadata": {"labels": {step: "done"}}}));
    let params = PatchParams::default();
    tokio::time::timeout(CALL, maps.patch(changes.key().name(), &params, &patch)).await??;
    if let Ok(turn) = turn {
        turn.forget();
    }
    Ok(())
}
