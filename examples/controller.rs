//! A route agent: it keeps one route for each pod's address, and needs no cluster.
//!
//! It teaches two things:
//!
//! - **Start warm.** The routes from before a restart go into the store before the first list, so
//!   those whose pods went meanwhile come back as tombstones and are removed.
//! - **Reconcile by address, not by pod.** An address can pass to a new pod before the old pod's
//!   tombstone arrives. A handler that removed "the deleted pod's route" would cut off the new pod.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::sync::{Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use deltafifo::informer::{Informer, InformerOptions};
use deltafifo::testing::FakeSource;
use deltafifo::{Index, QueueOptions, Store, WorkQueue};

const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, PartialEq)]
struct Pod {
    name: &'static str,
    address: Ipv4Addr,
    node: &'static str,
}

fn pod(name: &'static str, host: u8, node: &'static str) -> Pod {
    Pod { name, address: Ipv4Addr::new(192, 0, 2, host), node }
}

/// Stands in for the kernel's routing table, which outlives the agent.
type Routes = BTreeMap<Ipv4Addr, Pod>;

/// Makes the route for one address match the store, regardless of which change triggered the call.
fn reconcile(
    address: Ipv4Addr,
    by_address: &Index<&'static str, Pod, Ipv4Addr>,
    routes: &Mutex<Routes>,
) -> Result<()> {
    let mut routes = routes.lock().unwrap_or_else(PoisonError::into_inner);
    // While two pods claim an address, the one that gained it last is the live one.
    match by_address.get(&address).pop() {
        Some(pod) if routes.get(&address) == Some(&pod) => {}
        Some(pod) => {
            ensure!(pod.node.starts_with("node-"), "{} is on an unknown node", pod.name);
            println!("  route  {address} to {} for {}", pod.node, pod.name);
            routes.insert(address, Pod::clone(&pod));
        }
        None => {
            if let Some(old) = routes.remove(&address) {
                println!("  remove {address}, as {} is gone", old.name);
            }
        }
    }
    Ok(())
}

fn main() -> Result<()> {
    let before_restart = [pod("web", 1, "node-a"), pod("retired", 2, "node-a")];
    let routes = Mutex::new(Routes::from(before_restart.clone().map(|pod| (pod.address, pod))));
    let cluster = FakeSource::new();
    let create = |pod: Pod| cluster.update(pod.name, pod);
    create(pod("web", 1, "node-a"));
    create(pod("db", 3, "node-b"));

    let mut builder = Store::keyed_by(|pod: &Pod| pod.name);
    let by_address = builder.index(|pod| [pod.address]);
    let pods = builder.build();
    for pod in before_restart {
        pods.update(pod)?;
    }

    let work = WorkQueue::with_options(QueueOptions::new().name("routes").max_attempts(3));
    work.follow(&pods, |_, pod| [pod.address]);
    let quickly = InformerOptions::new().backoff(Duration::from_millis(20), Duration::from_secs(1));
    let informer = Informer::spawn_with(pods.clone(), cluster.clone(), quickly)?;

    // The rest of this function scripts the changes that the agent sees. A real agent would wait
    // for a signal.
    let settle = || -> Result<()> {
        pods.wait_caught_up(PATIENCE)?;
        Ok(work.wait_idle(PATIENCE)?)
    };
    let story = || -> Result<()> {
        settle()?;

        println!("An outage: db goes, and cache gets its address. Its tombstone comes last.");
        cluster.disconnect();
        cluster.delete_key(&"db");
        create(pod("cache", 3, "node-c"));
        cluster.compact();
        ensure!(pods.wait_caught_up(Duration::from_millis(200)).is_err());
        println!("  source: {}", pods.health());
        cluster.heal();
        settle()?;

        println!("A poison pod holds up no other.");
        create(pod("poison", 4, "nowhere"));
        create(pod("api", 5, "node-a"));
        settle()?;
        for parked in work.parked() {
            println!(
                "  parked {} after {} attempts: {}",
                parked.work, parked.attempts, parked.error
            );
        }

        println!("It is corrected.");
        create(pod("poison", 4, "node-b"));
        settle()
    };

    println!("A warm start, with routes for web and retired.");
    // Before the first list, a pod that is missing from the store may still exist, so the workers
    // start after that list.
    pods.wait_synced(PATIENCE)?;
    thread::scope(|scope| {
        scope.spawn(|| work.run(4, |address| reconcile(address, &by_address, &routes)));
        let told = story();
        informer.stop();
        work.close();
        told
    })?;

    let routes = routes.into_inner().unwrap_or_else(PoisonError::into_inner);
    let wanted: Routes =
        cluster.objects().iter().map(|(_, pod)| (pod.address, Pod::clone(pod))).collect();
    ensure!(routes == wanted, "the routes differ from the cluster: {routes:?}");
    println!("All {} routes match the cluster.", routes.len());
    println!("pods:   {:?}\nroutes: {:?}", pods.stats(), work.stats());
    Ok(())
}
