//! The part of the world that is a Kubernetes cluster.

use std::sync::Arc;
use std::time::Duration;

use super::world::{Actor, Recreation, World};
use crate::testing::Cluster;
use crate::testing::cluster::objects::Stored;
use crate::time::Time;

/// What the world has learned from the cluster's history.
#[derive(Clone, Default)]
pub(super) struct Followed {
    pub(super) is_operator: bool,
    version: u64,
    /// The objects that the workload created and that still exist, as they first were.
    originals: Vec<Arc<Stored>>,
    /// The objects to create again once their finalizers have let them go.
    to_recreate: Vec<Arc<Stored>>,
    /// The states that the program has written, in a run that is told.
    pub(super) written: Vec<Arc<Stored>>,
    /// The longest duration of a Lease, and when one last changed hands.
    leases: (Duration, Time),
}

impl<S: 'static> World<S> {
    /// Returns the cluster that an [operator](super::Simulation::operator) works in. It starts empty
    /// in each run.
    #[must_use]
    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    /// An operator cannot change the world's own objects, so a condition on them would check nothing.
    pub(super) fn refuse_for_operator(&self) {
        const HINT: &str =
            "an operator's objects are in `world.cluster()`, and not in the world itself";
        if self.followed.is_operator {
            self.cluster.with(|cluster| _ = cluster.not_modelled.get_or_insert(HINT.to_owned()));
        }
    }

    pub(super) fn set_time(&self, now: Time) {
        self.cluster.with(|cluster| cluster.now = now - Time::START);
    }

    pub(super) fn not_modelled(&self) -> Option<String> {
        self.cluster.with(|cluster| cluster.not_modelled.clone())
    }

    pub(super) fn leases(&self) -> (Duration, Time) {
        self.followed.leases
    }

    pub(super) fn count_in_cluster(&self) -> usize {
        self.cluster.with(|cluster| cluster.count_objects())
    }

    pub(super) fn cluster_version(&self) -> u64 {
        self.cluster.with(|cluster| cluster.version())
    }

    /// Puts the latest changes in the journal, and completes the recreations that can be.
    pub(super) fn follow_cluster(&mut self) {
        self.read_history(self.actor);
        self.followed.to_recreate.retain(|object| !self.cluster.create_again(object));
        self.read_history(Actor::Workload);
    }

    pub(super) fn cluster_recreations(&self) -> Vec<Recreation<S>> {
        let recreation = |original: Arc<Stored>| -> Recreation<S> {
            Box::new(move |world| {
                world.cluster.delete_again(&original);
                world.followed.to_recreate.retain(|other| other.key != original.key);
                world.followed.to_recreate.push(original);
            })
        };
        self.followed.originals.iter().cloned().map(recreation).collect()
    }

    pub(super) fn read_history(&mut self, actor: Actor) {
        let Self { cluster, journal, changes, followed, .. } = self;
        let Followed { version, originals, written, leases: (longest, handover), .. } = followed;
        cluster.with(|cluster| {
            for change in cluster.changes_after(std::mem::replace(version, cluster.version())) {
                let (new, kind) = (&change.new, change.new.resource.built_in());
                if kind == "Lease" {
                    let ((holder, seconds), old) = (new.tenure(), change.old.as_ref());
                    *longest = Duration::from_secs(seconds).max(*longest);
                    if change.is_deletion || old.is_none_or(|old| old.tenure().0 != holder) {
                        *handover = Time::START + cluster.now;
                    }
                    continue;
                }
                *changes += u64::from(kind != "Event");
                if change.is_deletion {
                    originals.retain(|original| original.key != new.key);
                } else if change.old.is_none()
                    && actor == Actor::Workload
                    && !["Namespace", "CustomResourceDefinition"].contains(&kind)
                {
                    originals.push(Arc::clone(new));
                } else if actor == Actor::Program && journal.is_recording() {
                    written.push(Arc::clone(new));
                }
                match change.is_by_collector {
                    true => journal.note(|| format!("the garbage collector {}", change.describe())),
                    false => journal.act(actor, || change.describe()),
                }
            }
        });
    }
}
