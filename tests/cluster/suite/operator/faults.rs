//! Four builds of the operator go through the same faults together, each in its own namespace.

use std::time::{Duration, Instant};

use deltafifo::controller::Handle;
use deltafifo::kube::{Cache, ObjectKey};
use futures_util::future::join_all;
use kube::Client;
use tokio::task::JoinHandle;
use tokio::time::sleep;

use super::link::{LAG, Link};
use super::port::{self, Port};
use super::site::{Harm, RECONFIGURED, SCALED_IN_OUTAGE, SCALED_LATER, Site};
use super::{install_crd, reconcile, spawn_operator};
use crate::harness::*;

/// Long enough for the last requests of a killed process to end. No cache can know of those.
const RESTART: Duration = Duration::from_secs(2);
const OUTAGE: Duration = Duration::from_secs(15);
/// How long the server is back before the watches are.
const WATCHES_LATE_BY: Duration = Duration::from_secs(3);
/// Longer than a write takes to come back as an event.
const QUIET: Duration = LAG.saturating_add(Duration::from_secs(1));

#[derive(Clone, Copy)]
enum Build {
    /// The copier, as two replicas.
    Elected,
    /// Its controller with no election. Losing the lead is what keeps the copier idle in an
    /// outage, so only this build shows that the controller is safe by itself.
    Single,
    KubeRuntime(Port),
}

const BUILDS: [(&str, Build); 4] = [
    ("deltafifo-elected", Build::Elected),
    ("deltafifo-single", Build::Single),
    ("kube-runtime-direct", Build::KubeRuntime(Port::Direct)),
    ("kube-runtime-guarded", Build::KubeRuntime(Port::Guarded)),
];

#[tokio::test(flavor = "multi_thread")]
async fn lag_a_killed_leader_and_an_outage_cause_no_duplicate_and_no_missed_edit() {
    // With no watch cache, a watch can replay all that happened before the restart.
    let cluster = Cluster::start_streaming().await;
    let admin = cluster.admin().await;
    let mut config = cluster.config(User::Admin).await;
    config.default_retry = false;
    let client = Client::try_from(config).unwrap();
    install_crd(&admin).await;
    let started = Instant::now();
    let step = |what: &str| println!("{:>3} s: {what}", started.elapsed().as_secs());
    let sites = join_all(BUILDS.map(|(namespace, _)| Site::new(&admin, namespace))).await;
    let start = |(site, (_, build))| Side::start(site, build, client.clone());
    let mut sides: Vec<Side> = sites.into_iter().zip(BUILDS).map(start).collect();

    step("the process that works is killed, once it has made 100 of the first 300 children");
    join_all(sides.iter_mut().map(async |side| {
        side.reach_creates(100).await;
        side.kill_worker().await;
        side.link.allow_creates(usize::MAX);
        side.settle().await;
    }))
    .await;

    step("the server is killed, once each has made 100 of the next 350");
    join_all(sides.iter().map(|side| async {
        tokio::join!(side.reach_creates(100), side.site.scale_to_ten(SCALED_IN_OUTAGE))
    }))
    .await;
    for side in &sides {
        side.link.hold_watches();
        side.link.allow_creates(usize::MAX);
    }
    cluster.kill(Server::Api);
    sleep(OUTAGE).await;
    cluster.revive(Server::Api);
    sleep(WATCHES_LATE_BY).await;
    step("the server and the watches are back");
    sides.iter().for_each(|side| side.link.release_watches());
    join_all(sides.iter().map(Side::settle)).await;

    step("with lag alone, apps are scaled and deleted, and ConfigMaps are edited");
    join_all(sides.iter().map(async |side| {
        side.site.scale_to_ten(SCALED_LATER).await;
        side.site.edit_configs_and_delete_apps().await;
        side.settle().await;
    }))
    .await;

    step("all have settled");
    let handles = sides.iter().flat_map(|side| &side.processes).flat_map(|it| &it.handle);
    let stats = || handles.clone().map(Handle::stats).collect::<Vec<_>>();
    let settled = stats();
    let harm = within("the history is read", join_all(sides.iter().map(|it| it.site.harm())));
    let (harm, ()) = tokio::join!(harm, sleep(QUIET));
    sides.iter().zip(&harm).for_each(|(side, harm)| println!("{}: {harm:?}", side.site.namespace));

    assert_eq!(stats(), settled, "a key ran after all had settled");
    let keys_left: Vec<_> = settled.iter().map(|it| it.depth + it.in_flight + it.waiting).collect();
    assert_eq!(keys_left, [0, 0]);
    let [elected, single, direct, guarded] = harm.try_into().unwrap();
    assert_eq!(elected, Harm::default());
    assert_eq!(single, Harm::default());
    assert_eq!(guarded, Harm::default());
    // These also show that the faults were real, and that the counts can see them.
    assert!(direct.duplicates != [0; 3] && direct.deleted_from_live_apps > 0);
    assert_eq!(direct.missed_edits, RECONFIGURED.len());
}

/// One build, at work in its namespace.
struct Side {
    site: Site,
    build: Build,
    link: Link,
    client: Client,
    processes: Vec<Process>,
}

impl Side {
    fn start(site: Site, build: Build, client: Client) -> Self {
        let link = Link::new();
        let client = link.client(client, site.namespace);
        let replicas = if matches!(build, Build::Elected) { 2 } else { 1 };
        let processes = (0..replicas).map(|_| Process::start(build, client.clone())).collect();
        Self { site, build, link, client, processes }
    }

    /// Waits for this many more creates, and holds the later ones.
    async fn reach_creates(&self, count: usize) {
        self.link.allow_creates(count);
        until("the creates are made", || self.link.creates_left(), |left| *left == 0).await;
    }

    /// Kills the leader, or else restarts the only process.
    async fn kill_worker(&mut self) {
        let works =
            |it: &mut Process| it.handle.as_ref().is_none_or(|handle| handle.stats().runs > 0);
        let workers: Vec<Process> = self.processes.extract_if(.., works).collect();
        let [worker] = workers.try_into().ok().expect("exactly one process works");
        worker.task.abort();
        assert!(worker.task.await.unwrap_err().is_cancelled());
        if self.processes.is_empty() {
            sleep(RESTART).await;
            self.processes.push(Process::start(self.build, self.client.clone()));
        }
    }

    /// Ends a step, once all is as it should be and the last write has had time to come back.
    async fn settle(&self) {
        let is_quiet = || self.link.time_without_writes() >= QUIET;
        eventually(self.site.namespace, async || {
            // A check is two large lists, so it is made seldom.
            sleep(Duration::from_secs(1)).await;
            if is_quiet() {
                self.site.check().await?;
            }
            if is_quiet() { Ok(()) } else { Err("it is still writing".to_owned()) }
        })
        .await;
        self.site.end_step().await;
    }
}

/// A task with caches of its own. Aborting it says nothing to the server, as a kill would not.
struct Process {
    task: JoinHandle<()>,
    /// `None` for kube-runtime.
    handle: Option<Handle<ObjectKey>>,
}

impl Process {
    fn start(build: Build, client: Client) -> Self {
        match build {
            Build::Elected => {
                let (task, handle) = spawn_operator(client);
                Self { task, handle: Some(handle) }
            }
            Build::Single => {
                let cache = Cache::new(client.clone()).namespaces([client.default_namespace()]);
                let apps = reconcile::Apps::new(&cache);
                let controller = apps.controller().workers(8);
                let handle = Some(controller.handle());
                let run = controller.run_async(move |_, cx| apps.clone().reconcile(cx));
                Self { task: tokio::spawn(async { run.await.unwrap() }), handle }
            }
            Build::KubeRuntime(port) => {
                Self { task: tokio::spawn(port::run(client, port)), handle: None }
            }
        }
    }
}
