//! Finds out the tenants of a fair queue's ready keys, with no lock held.

use std::sync::Arc;

use super::fairness::Fairness;
use super::storage::QueueStorage;
use crate::time::clock::Clock;
use crate::util::hash::Key;
use crate::wait::Monitor;

/// How many keys are copied, or classified, while the queue is locked once.
const STEP: usize = 256;

/// Whoever adds a key classifies it, so that hand-outs stay short. Whoever takes a key first
/// classifies what is left, such as keys whose delay has ended, and so never waits for a writer.
pub(crate) struct Classifier<S: QueueStorage> {
    fairness: Fairness<S::Key>,
    monitor: Arc<Monitor<S>>,
    clock: Clock,
    name: Arc<str>,
}

impl<S: QueueStorage<Key: Key>> Classifier<S> {
    pub(crate) fn new(
        fairness: Fairness<S::Key>,
        monitor: &Arc<Monitor<S>>,
        clock: &Clock,
        name: Arc<str>,
    ) -> Arc<Self> {
        Arc::new(Self { fairness, monitor: Arc::clone(monitor), clock: clock.clone(), name })
    }

    /// Classifies every key that was ready when this call began. Call it with no lock held.
    #[inline(never)]
    pub(crate) fn classify(&self) {
        let mut newest = None;
        loop {
            let keys = self.monitor.write(|storage| {
                let scheduler = storage.scheduler()?;
                if scheduler.is_timed() {
                    scheduler.advance(self.clock.now());
                }
                let lanes = scheduler.fair_lanes()?;
                newest = newest.or(lanes.newest_unclassified());
                Some(lanes.unclassified(newest?, STEP))
            });
            let Some(keys) = keys else { return };
            let tenants: Vec<_> = keys
                .into_iter()
                .map(|(ticket, key)| (ticket, self.fairness.tenant(&key, &self.name)))
                .collect();
            self.monitor.write(|storage| {
                if let Some(lanes) = storage.scheduler().and_then(|queue| queue.fair_lanes()) {
                    tenants.iter().for_each(|&(ticket, tenant)| lanes.classify(ticket, tenant));
                }
            });
            if tenants.len() < STEP {
                return;
            }
        }
    }
}
