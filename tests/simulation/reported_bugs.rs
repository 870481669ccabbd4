//! Eight bugs from public reports, each rebuilt as a small operator with the bug and without it.
//!
//! Each operator serves `App`s. Its ConfigMaps stand for the objects in the report, and their labels
//! for the fields that matter.

use std::sync::Arc;
use std::time::Duration;

use deltafifo::Reader;
use deltafifo::controller::{Action, Context, Controller};
use deltafifo::kube::ObjectKey;
use deltafifo::kube::manager::{Manager, Shards};
use deltafifo::testing::simulation::{Perturbation, Simulation, World};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{DeleteParams, Patch, Preconditions};
use kube::{Api, Resource, ResourceExt};
use serde_json::json;

use crate::copier::app::App;
use crate::variations::{self, SECOND, Variation, found_in_each};

/// What a handler works with.
#[derive(Clone)]
struct Kit {
    cx: Context<ObjectKey, App>,
    app: Arc<App>,
    apps: Api<App>,
    api: Api<ConfigMap>,
    maps: Reader<ObjectKey, ConfigMap>,
    has_bug: bool,
    variation: Variation,
}

impl Kit {
    fn size(&self) -> String {
        self.app.spec.children.to_string()
    }

    /// Returns a child of the app. A name that ends in a dash is a prefix for a generated one.
    fn child(&self, name: &str) -> ConfigMap {
        let mut child = ConfigMap::default();
        let field = if name.ends_with('-') {
            &mut child.metadata.generate_name
        } else {
            &mut child.metadata.name
        };
        *field = Some(name.to_owned());
        child.labels_mut().insert("size".to_owned(), self.size());
        child.owner_references_mut().extend(self.app.controller_owner_ref(&()));
        child
    }

    async fn create(&self, name: &str) -> kube::Result<ConfigMap> {
        let created = self
            .cx
            .write(&self.maps, self.api.create(&Default::default(), &self.child(name)))
            .await;
        self.variation.sleep(Variation::SleepBetween, &self.cx).await;
        created
    }

    async fn ensure(&self, name: &str) -> anyhow::Result<()> {
        if self.cached(name)?.is_none() {
            self.create(name).await?;
        }
        Ok(())
    }

    async fn delete(&self, map: &ConfigMap) -> kube::Result<()> {
        let params = DeleteParams::default()
            .preconditions(Preconditions { uid: map.uid(), resource_version: None });
        let deleted =
            self.cx.delete(&self.maps, map, self.api.delete(&map.name_any(), &params)).await;
        self.variation.sleep(Variation::SleepBetween, &self.cx).await;
        deleted
    }

    fn cached(&self, name: &str) -> anyhow::Result<Option<Arc<ConfigMap>>> {
        Ok(self.cx.get(&self.maps, &ObjectKey::namespaced("default", name))?)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Runs {
    Elected,
    Everywhere,
}

/// Simulates an operator in a cluster that starts without an app.
fn operator<R>(
    has_bug: bool,
    variation: Variation,
    runs: Runs,
    handler: impl Fn(Kit) -> R + Copy + Send + Sync + 'static,
) -> Simulation
where
    R: Future<Output = anyhow::Result<()>> + Send + 'static,
{
    Simulation::operator(async move |client| {
        let manager = Manager::new(client.clone(), "bug");
        let mut manager = match variation {
            Variation::SlowElection => {
                manager.election(|it| it.timing(60 * SECOND, 40 * SECOND, 8 * SECOND))
            }
            Variation::Shards => manager.shards(Shards::by_name(4)),
            Variation::ShardedCache => manager.shards(Shards::by_namespace(2)),
            _ => manager,
        };
        // A controller that runs everywhere has no shard for its cache to follow.
        let is_sharded = variation == Variation::ShardedCache && runs == Runs::Elected;
        let cache = if is_sharded { manager.sharded_cache() } else { manager.cache() };
        let maps = cache.reader();
        let controller = variation.controller(Controller::new(&cache.reader()).owns(&maps));
        let (apps, api) =
            (Api::default_namespaced(client.clone()), Api::default_namespaced(client));
        let reconcile = move |_, cx: Context<ObjectKey, App>| {
            let (apps, api, maps) = (apps.clone(), api.clone(), maps.clone());
            async move {
                let Some(app) = cx.object() else { return anyhow::Ok(Action::Done) };
                variation.sleep(Variation::SleepBefore, &cx).await;
                let run = handler(Kit { cx, app, apps, api, maps, has_bug, variation });
                if variation == Variation::Spawned {
                    tokio::task::JoinSet::from_iter([run]).join_next().await.unwrap()??;
                } else {
                    run.await?;
                }
                Ok(variation.action(true))
            }
        };
        match runs {
            Runs::Elected => manager.add(controller, reconcile),
            Runs::Everywhere => manager.add_everywhere(controller, reconcile),
        }
        manager.run().await
    })
    .setup(|world| world.cluster().load(include_str!("../copier/crd.yaml")).unwrap())
    .setup(|world| {
        world
            .cluster()
            .load("{apiVersion: v1, kind: Namespace, metadata: {name: default}}")
            .unwrap()
    })
    .edit("create the app, or set its size to 2", |world, _| set_size(world, 2))
}

fn set_size(world: &World, size: usize) {
    let spec = json!({"config": "-", "children": size});
    let app = json!({"apiVersion": "example.com/v1", "kind": "App", "metadata": {"name": "db"}, "spec": spec});
    world.cluster().load(&app.to_string()).unwrap();
}

fn size(world: &World) -> Option<usize> {
    Some(world.cluster().get::<App>("db")?.spec.children)
}

fn count(world: &World, prefix: &str) -> usize {
    world
        .cluster()
        .list::<ConfigMap>()
        .iter()
        .filter(|map| map.name_any().starts_with(prefix))
        .count()
}

/// rabbitmq/cluster-operator 782: only a StatefulSet of the wrong size makes it resize the volume, and
/// it deletes that StatefulSet first.
fn a_resize_is_forgotten_in_a_crash(has_bug: bool, variation: Variation) -> Simulation {
    operator(has_bug, variation, Runs::Elected, async |kit: Kit| {
        let has_wrong_size = |map: &Arc<ConfigMap>| map.labels()["size"] != kit.size();
        let outdated_set = kit.cached("set")?.filter(has_wrong_size);
        if let Some(set) = &outdated_set {
            kit.delete(set).await?;
        }
        if kit.cached("volume")?.filter(has_wrong_size).is_some()
            && (outdated_set.is_some() || !kit.has_bug)
        {
            let patch = Patch::Merge(json!({"metadata": {"labels": {"size": kit.size()}}}));
            kit.cx.write(&kit.maps, kit.api.patch("volume", &Default::default(), &patch)).await?;
        }
        kit.ensure("volume").await?;
        kit.ensure("set").await
    })
    .edit("grow the volume", |world, _| set_size(world, 3))
    .settled("the volume has the app's size", |world| {
        world.cluster().get::<ConfigMap>("volume").map(|it| it.labels()["size"].parse().unwrap())
            == size(world)
    })
}

/// percona/percona-xtradb-cluster-operator 1043: it creates two Secrets if the first is missing.
fn the_second_of_two_secrets_is_never_made(has_bug: bool, variation: Variation) -> Simulation {
    operator(has_bug, variation, Runs::Elected, async |kit: Kit| {
        if kit.has_bug && kit.cached("tls")?.is_some() {
            return Ok(());
        }
        kit.ensure("tls").await?;
        kit.ensure("tls-internal").await
    })
    .settled("an app has both", |world| count(world, "tls") == size(world).map_or(0, |_| 2))
}

/// instaclustr/cassandra-operator 398: it deletes a volume only while it can see the Pod terminate.
fn a_volume_leaks_if_its_pod_is_not_seen_to_terminate(
    has_bug: bool,
    variation: Variation,
) -> Simulation {
    operator(has_bug, variation, Runs::Elected, async |kit: Kit| {
        let pod = kit.cached("pod")?;
        if kit.app.spec.children > 1 {
            if pod.is_none() {
                let mut pod = kit.child("pod");
                pod.finalizers_mut().push("example.com/kubelet".to_owned());
                kit.cx.write(&kit.maps, kit.api.create(&Default::default(), &pod)).await?;
            }
            return kit.ensure("volume").await;
        }
        let is_terminating =
            pod.as_ref().is_some_and(|pod| pod.metadata.deletion_timestamp.is_some());
        if let Some(pod) = pod.as_ref().filter(|_| !is_terminating) {
            kit.delete(pod).await?;
        } else if let Some(volume) =
            kit.cached("volume")?.filter(|_| is_terminating || !kit.has_bug)
        {
            kit.delete(&volume).await?;
        }
        Ok(())
    })
    .without(Perturbation::LateWrite)
    .edit("scale down", |world, _| set_size(world, 1))
    .edit("the kubelet ends a terminating Pod", |world, _| {
        if world
            .cluster()
            .get::<ConfigMap>("pod")
            .is_some_and(|it| it.metadata.deletion_timestamp.is_some())
        {
            world
                .cluster()
                .patch::<ConfigMap>("pod", json!({"metadata": {"finalizers": null}}))
                .unwrap();
        }
    })
    .settled("an app that was scaled down has no volume", |world| {
        size(world) != Some(1) || count(world, "volume") == 0
    })
}

/// cryostatio/cryostat-operator 163: it looks for an object with a generated name in a stale cache.
fn a_stale_cache_leads_to_a_second_link(has_bug: bool, variation: Variation) -> Simulation {
    operator(has_bug, variation, Runs::Elected, async |kit: Kit| {
        if !kit.has_bug {
            return kit.ensure("link").await;
        } else if kit.cx.owned(&kit.maps)?.is_empty() {
            kit.api.create(&Default::default(), &kit.child("link-")).await?;
        }
        Ok(())
    })
    .edit("change the app", |world, _| set_size(world, 3))
    .invariant("there is at most one link", |world| count(world, "link") <= 1)
}

/// aws-controllers-k8s/community 2062: only the status remembers which network it has created.
fn an_interrupted_run_creates_a_second_network(has_bug: bool, variation: Variation) -> Simulation {
    operator(has_bug, variation, Runs::Elected, async |kit: Kit| {
        if kit.apps.get("db").await?.status.ready == 0 {
            // The fix gives the request a token, with which the cloud refuses a repetition.
            match kit.create(if kit.has_bug { "network-" } else { "network" }).await {
                Err(kube::Error::Api(status)) if status.code == 409 => {}
                created => drop(created?),
            }
            let patch = Patch::Merge(json!({"status": {"ready": 1}}));
            kit.apps.patch_status("db", &Default::default(), &patch).await?;
        }
        Ok(())
    })
    .invariant("there is at most one network", |world| count(world, "network") <= 1)
}

/// kubernetes/kubernetes 67662: it takes a create that timed out for one that will succeed.
fn a_create_that_timed_out_is_not_retried(has_bug: bool, variation: Variation) -> Simulation {
    operator(has_bug, variation, Runs::Elected, async |kit: Kit| match kit.ensure("pod").await {
        Err(error)
            if kit.has_bug && matches!(error.downcast_ref(), Some(kube::Error::Service(_))) =>
        {
            Ok(())
        }
        result => result,
    })
    .settled("an app has its Pod", |world| count(world, "pod") == size(world).map_or(0, |_| 1))
}

/// passmower/passmower 236: each replica runs the operator, and each creates a Job.
fn replicas_without_an_election_each_start_a_job(
    has_bug: bool,
    variation: Variation,
) -> Simulation {
    operator(
        has_bug,
        variation,
        if has_bug { Runs::Everywhere } else { Runs::Elected },
        async |kit: Kit| {
            if kit.cx.owned(&kit.maps)?.is_empty() {
                kit.create("job-").await?;
            }
            Ok(())
        },
    )
    .replicas(2)
    .without(Perturbation::LateWrite)
    .invariant("there is at most one Job", |world| count(world, "job") <= 1)
}

/// rabbitmq/cluster-operator 648: it deletes a StatefulSet by its name alone, and hits a successor. In
/// the report a stale server made the delete late. Here the request itself lands late.
fn a_late_delete_hits_the_successor(has_bug: bool, variation: Variation) -> Simulation {
    operator(has_bug, variation, Runs::Elected, async |kit: Kit| match kit.cached("set")? {
        _ if kit.app.spec.children > 0 => kit.ensure("set").await,
        Some(set) if kit.has_bug => {
            Ok(kit.cx.delete(&kit.maps, &*set, kit.api.delete("set", &Default::default())).await?)
        }
        // The app in the store may be older than the StatefulSet.
        Some(set) if kit.apps.get("db").await?.spec.children == 0 => Ok(kit.delete(&set).await?),
        _ => Ok(()),
    })
    .edit("stop the app, wait for that, and start it with another size", |world, _| {
        set_size(world, 0)
    })
    // The user starts the app again once its StatefulSet is gone.
    .rule(|world| {
        if size(world) == Some(0) && count(world, "set") == 0 {
            set_size(world, 7);
            let seen = json!({"metadata": {"annotations": {"set": null}}});
            world.cluster().patch::<App>("db", seen).unwrap();
        }
        if let Some(set) =
            world.cluster().get::<ConfigMap>("set").filter(|set| set.labels()["size"] == "7")
        {
            let app = world.cluster().get::<App>("db").unwrap();
            if !app.annotations().contains_key("set") {
                world
                    .cluster()
                    .patch::<App>("db", json!({"metadata": {"annotations": {"set": set.uid()}}}))
                    .unwrap();
            }
        }
    })
    .invariant("the restarted app keeps its StatefulSet", |world| {
        let first = world
            .cluster()
            .get::<App>("db")
            .filter(|app| app.spec.children == 7)
            .and_then(|app| app.annotations().get("set").cloned());
        first.is_none()
            || first == world.cluster().get::<ConfigMap>("set").and_then(|set| set.uid())
    })
}

fn is_found_and_its_fix_passes(name: &str, simulation: fn(bool, Variation) -> Simulation) {
    found_in_each(name, &variations::ALL, simulation);
    let [faulty, fixed] = [true, false].map(|has_bug| simulation(has_bug, Variation::Plain));
    let story = faulty.check(0..5000).expect_err("no seed found it");
    println!("{story}\nseed {}", story.seed().unwrap());
    assert_eq!(faulty.replay(story.replay_line()).unwrap_err().to_string(), story.to_string());
    assert!(fixed.explore(1, Duration::MAX).unwrap().is_complete);
    fixed.check(crate::seeds_from("OPERATOR_SEEDS", "0..20")).unwrap();
}

macro_rules! tests {
    ($($bug:ident)*) => {$(
        #[test]
        fn $bug() {
            super::is_found_and_its_fix_passes(stringify!($bug), super::$bug);
        }
    )*};
}

mod found {
    tests! {
        a_resize_is_forgotten_in_a_crash
        the_second_of_two_secrets_is_never_made
        a_volume_leaks_if_its_pod_is_not_seen_to_terminate
        a_stale_cache_leads_to_a_second_link
        an_interrupted_run_creates_a_second_network
        a_create_that_timed_out_is_not_retried
        replicas_without_an_election_each_start_a_job
        a_late_delete_hits_the_successor
    }
}
