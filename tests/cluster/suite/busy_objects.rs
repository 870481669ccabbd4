//! Incident 2: a rate-limited job rewrites every object while some of them keep changing.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use deltafifo::kube::{KubeSource, ObjectKey};
use deltafifo::{Changes, Mode, QueueOptions};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{ListParams, PostParams};
use kube::{Api, ResourceExt};
use serde_json::json;
use tokio::sync::watch;

use crate::harness::*;

const OBJECTS: usize = 2000;
const INTERVAL: Duration = Duration::from_millis(4);
/// Another writer gets between the job's first read of this one and its write.
const CONTESTED: &str = "item-0007";

#[tokio::test(flavor = "multi_thread")]
async fn a_rate_limited_job_rewrites_every_object_and_retries_conflicts() {
    let cluster = Cluster::start().await;
    let maps = cluster.config_maps().await;
    create_many(&maps, OBJECTS).await;
    let mut consumer = Consumer::start(KubeSource::new(maps.clone()));
    consumer.agrees_with(&maps).await;

    let fifo =
        consumer.store.subscribe_with(Mode::Coalesce, QueueOptions::new().rate_limit(INTERVAL, 1));
    let (rewritten, mut progress) = watch::channel(0);
    let (conflicts, fresh) = (AtomicU64::new(0), AtomicU64::new(0));
    let contest = AtomicBool::new(true);
    let rewrite = async |changes: Changes<ObjectKey, ConfigMap>| {
        let Some(object) = changes.current().filter(|it| !it.labels().contains_key("rewritten"))
        else {
            return Ok(());
        };
        let (name, mut object) = (object.name_any(), ConfigMap::clone(object));
        if name == CONTESTED && contest.swap(false, SeqCst) {
            edit(&maps, &name, json!({"data": {"rival": "was here"}})).await;
        }
        fresh.fetch_add(object.annotations().contains_key("beat").into(), SeqCst);
        object.labels_mut().insert("rewritten".into(), "yes".into());
        let written = maps.replace(&name, &PostParams::default(), &object).await;
        match &written {
            Ok(_) => rewritten.send_modify(|count| *count += 1),
            Err(kube::Error::Api(status)) if status.is_conflict() => {
                conflicts.fetch_add(1, SeqCst);
            }
            Err(_) => {}
        }
        written.map(drop)
    };

    let began = Instant::now();
    let (stop, stopped) = watch::channel(false);
    let finish = async {
        progress.wait_for(|&count| count == OBJECTS).await.unwrap();
        stop.send_replace(true);
    };
    let job = async {
        tokio::select! {
            () = fifo.run_async(8, &rewrite) => unreachable!("the queue is open"),
            ((), ()) = async { tokio::join!(finish, keep_changing(&maps, stopped)) } => {}
        }
    };
    within("every object is rewritten", job).await;

    assert!(began.elapsed() >= INTERVAL * (OBJECTS as u32 - 1), "the rate limit held");
    assert!(conflicts.load(SeqCst) >= 1);
    assert!(fifo.stats().retries >= conflicts.load(SeqCst));
    assert!(
        fresh.load(SeqCst) >= 1,
        "work is handed out in its newest state, not as it was listed"
    );
    assert!(maps.get(CONTESTED).await.unwrap().data.unwrap().contains_key("rival"));
    let done = server_state(&maps, &ListParams::default().labels("rewritten")).await;
    assert_eq!(done.len(), OBJECTS);
    consumer.agrees_with(&maps).await;
}

/// Changes every 50th object every 2 s.
async fn keep_changing(maps: &Api<ConfigMap>, mut stopped: watch::Receiver<bool>) {
    let mut period = tokio::time::interval(Duration::from_secs(2));
    for beat in 0.. {
        tokio::select! {
            _ = period.tick() => {}
            _ = stopped.changed() => return,
        }
        for n in (0..OBJECTS).step_by(50) {
            let patch = json!({"metadata": {"annotations": {"beat": format!("{beat}")}}});
            edit(maps, &format!("item-{n:04}"), patch).await;
        }
    }
}
