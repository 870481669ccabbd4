//! Write, wait, read: the store shows the write, although the watch lags.

use std::time::Duration;

use deltafifo::informer::InformerOptions;
use deltafifo::kube::{Cache, ObjectKey};
use deltafifo::{Phase, Reader, WaitError};
use futures_util::future::{join, join_all};
use futures_util::{FutureExt, StreamExt, TryStreamExt};
use http::{Request, Response};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::client::Body;
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};

use crate::harness::*;

const LAG: Duration = Duration::from_millis(30);
/// They write side by side, each to one key.
const WRITERS: usize = 14;
/// Each cycle has six rounds, which makes 1,008 in all.
const CYCLES: usize = 12;

#[tokio::test(flavor = "multi_thread")]
async fn a_read_after_the_wait_is_never_stale() {
    let cluster = Cluster::start().await;
    let tap = Tap::default();
    let options = InformerOptions::new().write_patience(Duration::from_millis(300));
    let cache = Cache::new(lagging(tap.client(cluster.admin().await))).namespaces(["default"]);
    let cache = cache.options(options);
    let store = cache.select::<ConfigMap>().labels("shown=yes").reader();
    cache.wait_synced_async(PATIENCE).await.unwrap();
    let writer = Writer { api: cluster.config_maps().await, store, reads: Reads::AfterWaiting };
    cluster.back_up_etcd();

    let hasty = Writer { reads: Reads::AtOnce, ..writer.clone() };
    let stale = hasty.rounds("hasty", 2).await;
    println!("{stale} of {} reads are stale without the wait", WRITERS * 2 * 6);
    assert!(stale > 0, "the watch does not lag");
    assert_eq!(writer.rounds("before", CYCLES).await, 0);

    // No event follows this write. The wait ends with a bookmark or a list, whichever comes first.
    let hidden = create(&writer.api, "hidden", labelled("no", 0)).await;
    assert!(writer.sees(&hidden).await);

    // The watch ends without an error and its renewal hangs, as it can behind a proxy.
    until("it watches", || writer.store.health(), |health| health.phase == Phase::Watching).await;
    tap.cut();
    cluster.restore_etcd();
    let writer = Writer { api: cluster.config_maps().await, ..writer };
    let rewound = create(&writer.api, "rewound", labelled("yes", 0)).await;
    let number = |object: &ConfigMap| object.resource_version().unwrap().parse::<u64>().unwrap();
    assert!(number(&rewound) < number(&hidden));
    assert_eq!(writer.wait(&rewound, Duration::ZERO).await, Err(WaitError::TimedOut));

    let (is_fresh, ()) = join(writer.sees(&rewound), async { tap.release() }).await;
    assert!(is_fresh);
    assert_eq!(writer.rounds("after", CYCLES).await, 0);
}

#[derive(Clone, Copy, PartialEq)]
enum Reads {
    AtOnce,
    AfterWaiting,
}

#[derive(Clone)]
struct Writer {
    api: Api<ConfigMap>,
    store: Reader<ObjectKey, ConfigMap>,
    reads: Reads,
}

impl Writer {
    /// Returns how many reads were stale.
    async fn rounds(&self, prefix: &str, cycles: usize) -> usize {
        let one_key = async |number| {
            let mut stale = 0;
            for _ in 0..cycles {
                stale += self.cycle(&format!("{prefix}-{number}")).await;
            }
            stale
        };
        join_all((0..WRITERS).map(one_key)).await.into_iter().sum()
    }

    /// The object is created, changed, hidden, changed while hidden, shown again and deleted.
    async fn cycle(&self, name: &str) -> usize {
        let created = create(&self.api, name, labelled("yes", 0)).await;
        let mut fresh = vec![self.sees(&created).await];
        for (round, shown) in (1..).zip(["yes", "no", "no", "yes"]) {
            fresh.push(self.sees(&edit(&self.api, name, labelled(shown, round)).await).await);
        }
        delete(&self.api, name).await;
        if self.reads == Reads::AfterWaiting {
            let uid = &created.metadata.uid;
            self.store.wait_for_deletion_async(&key(name), uid, PATIENCE).await.unwrap();
        }
        fresh.push(self.store.get(&key(name)).is_none());
        fresh.into_iter().filter(|is_fresh| !is_fresh).count()
    }

    /// Whether the store has `written`, or lacks it if the selector hides it.
    async fn sees(&self, written: &ConfigMap) -> bool {
        if self.reads == Reads::AfterWaiting {
            self.wait(written, PATIENCE).await.unwrap();
        }
        let expected = Some(written).filter(|written| written.labels()["shown"] == "yes");
        self.store.get(&key(&written.name_any())).as_deref() == expected
    }

    async fn wait(&self, written: &ConfigMap, timeout: Duration) -> Result<(), WaitError> {
        let (key, version) = (key(&written.name_any()), written.resource_version().unwrap());
        self.store.wait_for_version_async(&key, &version, timeout).await
    }
}

fn labelled(shown: &str, round: usize) -> Value {
    json!({"metadata": {"labels": {"shown": shown}}, "data": {"round": round.to_string()}})
}

/// Each piece of each answer arrives `LAG` late.
fn lagging(inner: Client) -> Client {
    let service = tower::service_fn(move |request: Request<Body>| {
        let inner = inner.clone();
        async move {
            let (head, body) = inner.send(request).await?.into_parts();
            let late = body.into_data_stream().map(|it| tokio::time::sleep(LAG).map(|()| it));
            let frames = late.buffered(1024).map_ok(Frame::data);
            Ok::<_, kube::Error>(Response::from_parts(head, StreamBody::new(frames)))
        }
    });
    Client::new(service, "default")
}
