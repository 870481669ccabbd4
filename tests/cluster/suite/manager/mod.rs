//! The manager, as real processes that get real signals.
//!
//! The elections are quicker than by default. `FULL_LENGTH=1` runs them with the default times.

mod election;
mod endpoints;
mod life_cycle;
mod rollouts;
mod shards;

use std::time::{Duration, Instant};

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use serde_json::{Value, json};

use crate::harness::*;

/// The Lease's duration, the renew deadline and the retry period, in seconds.
fn timing() -> [u64; 3] {
    if std::env::var_os("FULL_LENGTH").is_some() { [15, 10, 2] } else { [6, 5, 1] }
}

/// One election on a cluster that others share.
struct Site<'a> {
    cluster: &'a Cluster,
    name: &'static str,
    maps: Api<ConfigMap>,
    leases: Api<Lease>,
    files: Scratch,
}

impl<'a> Site<'a> {
    async fn new(cluster: &'a Cluster, name: &'static str) -> Self {
        let leases = Api::default_namespaced(cluster.admin().await);
        Self { cluster, name, maps: cluster.config_maps().await, leases, files: Scratch::new() }
    }

    fn start(&self, settings: &str) -> Replica {
        self.start_as(User::Admin, settings)
    }

    fn start_as(&self, user: User, settings: &str) -> Replica {
        Replica::ours(self.cluster, user, &self.settings(settings))
    }

    fn settings(&self, more: &str) -> String {
        let ([lease, renew, retry], name) = (timing(), self.name);
        format!("name={name} lease={lease} renew={renew} retry={retry} {more}")
    }

    /// Returns a leader, and a standby that has synced.
    async fn pair(&self) -> (Replica, Replica) {
        let leader = self.start("");
        leader.says("start", "lead").await;
        let standby = self.start("");
        standby.says("ready", "-").await;
        (leader, standby)
    }

    /// Adds a ConfigMap that tells the handler what to do.
    async fn add(&self, name: &str, data: Value) {
        create(
            &self.maps,
            name,
            json!({"metadata": {"labels": {"test": self.name}}, "data": data}),
        )
        .await;
    }

    /// The file that a handler can wait for.
    fn file(&self) -> String {
        self.files.path().join("go-on").to_str().unwrap().to_owned()
    }

    fn let_handlers_go_on(&self) {
        std::fs::write(self.file(), "").unwrap();
    }

    async fn lease(&self) -> LeaseSpec {
        self.leases.get(self.name).await.unwrap().spec.unwrap()
    }

    /// Waits until the holder has renewed the Lease for this many of its durations.
    async fn renewed_for(&self, durations: u64) {
        let (first, [lease, ..]) = (self.lease().await, timing());
        eventually("the Lease is renewed", async || {
            let now = self.lease().await;
            assert_eq!(now.lease_transitions, first.lease_transitions);
            let [now, first] =
                [&now, &first].map(|it| it.renew_time.as_ref().unwrap().0.as_second());
            if now.abs_diff(first) > durations * lease { Ok(()) } else { Err(now) }
        })
        .await;
    }
}

/// Waits until a fault that began at `start` has lasted this many durations of the Lease.
async fn outlast(start: Instant, durations: u64) {
    tokio::time::sleep_until((start + Duration::from_secs(durations * timing()[0])).into()).await;
}

/// Replaces the replicas one by one, as a Deployment does. Returns those that have exited.
async fn roll(live: &mut [Replica], start: impl Fn() -> Replica) -> Vec<Replica> {
    let mut gone = Vec::new();
    for replica in live {
        let new = start();
        new.says("ready", "-").await;
        let is_ready =
            async || Some(new.get("/readyz").await).filter(|it| it.0 == "200 OK").ok_or(());
        eventually("it is ready", is_ready).await;
        replica.program.terminate();
        replica.program.exits_with(0).await;
        gone.push(std::mem::replace(replica, new));
    }
    gone
}
