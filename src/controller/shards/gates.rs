//! One gate for each shard, between the election that owns the shard and the work that is done in it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crate::time::Time;
use crate::time::clock::Clock;
use crate::util::sync::Mutex;
use crate::wait::topic::{Readiness, Waitable};
use crate::wait::{Monitor, Progress, suspend};

/// How long a drained shard waits for the stores to show its last writes. If they do, the next owner
/// can start without asking the source how far it has got.
const WAIT_FOR_WRITES: Duration = Duration::from_millis(500);

/// The version of the latest change that each source has delivered, by the source's name.
pub(crate) type Versions = BTreeMap<String, String>;

/// Returns the names of some sources. Each has the version of its latest change, if that covers all
/// that this replica has written.
pub(crate) type VersionReader = Box<dyn Fn() -> Vec<(String, Option<String>)> + Send + Sync>;

pub(crate) struct Gates {
    pub(crate) clock: Clock,
    state: Monitor<State>,
    version_readers: Mutex<Vec<Arc<VersionReader>>>,
}

struct State {
    gates: Vec<Gate>,
    /// It rises with each change that someone may be waiting for.
    revision: u64,
    /// The latest time at which the right of an owner ended because it had not renewed it.
    latest_lapse: Time,
}

/// A waiter names the revision that it has seen.
impl Waitable for State {
    type Topic = u64;

    fn readiness(&self, seen: u64) -> Readiness {
        Readiness::when(self.revision != seen)
    }
}

#[derive(Default)]
struct Gate {
    grant: Option<Grant>,
    /// How many permits are in use.
    permits: usize,
    /// How many runs have ended with writes that the stores do not show yet.
    unshown: usize,
    /// Whether a run of this grant has stopped waiting for its writes.
    has_abandoned_writes: bool,
    /// When the latest grant was closed.
    closed_at: Time,
    is_owned_elsewhere: bool,
}

/// This replica's right to work in one shard.
#[derive(Clone)]
pub(crate) struct Grant {
    /// It tells this grant from all others of these gates.
    pub(crate) id: u64,
    pub(crate) term: u64,
    pub(crate) previous: Arc<Previous>,
    /// The end of the right, unless it is extended.
    until: Time,
    /// When the drain began, and when it cancels the work that is left.
    pub(crate) drain: Option<(Time, Time)>,
}

/// What is known of a shard's previous owner.
pub(crate) struct Previous {
    /// The time from which it has sent nothing new.
    pub(crate) ended: Time,
    /// What it had seen, if it has said so.
    pub(crate) versions: Versions,
}

impl Default for Previous {
    fn default() -> Self {
        Self { ended: Time::NEVER, versions: Versions::new() }
    }
}

impl Grant {
    pub(crate) fn deadline(&self) -> Time {
        self.drain.map_or(self.until, |(_, limit)| limit.min(self.until))
    }
}

/// The election's side.
impl Gates {
    pub(crate) fn new(clock: Clock, shards: u16) -> Arc<Self> {
        let gates = (0..shards).map(|_| Gate::default()).collect();
        let state = Monitor::new(State { gates, revision: 0, latest_lapse: Time::START });
        Arc::new(Self { clock, state, version_readers: Mutex::new(Vec::new()) })
    }

    pub(crate) fn open(&self, shard: u16, term: u64, until: Time, previous: Previous) {
        self.change(shard, |gate, id| {
            gate.grant = Some(Grant { id, term, previous: Arc::new(previous), until, drain: None });
            gate.has_abandoned_writes = false;
            true
        });
    }

    pub(crate) fn extend(&self, shard: u16, until: Time) {
        self.change(shard, |gate, id| {
            let Some(grant) = &mut gate.grant else { return false };
            // If the extension comes late, keys have been turned away, and all must run again.
            let is_late = self.clock.has_reached(std::mem::replace(&mut grant.until, until));
            if is_late {
                grant.id = id;
            }
            is_late
        });
    }

    /// Gives out no more permits, and ends those in use at `limit` or at an earlier limit.
    pub(crate) fn drain(&self, shard: u16, limit: Time) {
        let now = self.clock.now();
        self.change(shard, |gate, _| {
            let Some(grant) = &mut gate.grant else { return false };
            let (_, earliest) = grant.drain.get_or_insert((now, limit));
            *earliest = limit.min(*earliest);
            true
        });
    }

    /// Returns what to tell the next owner, once no work is left in a shard that is being drained.
    pub(crate) fn drained(&self, shard: u16) -> Progress<Versions> {
        let shows_all_writes = self.read(shard, |gate| {
            let (began, _) = gate.grant.as_ref()?.drain.filter(|_| gate.permits == 0)?;
            Some(match began + WAIT_FOR_WRITES {
                limit if gate.unshown > 0 && !self.clock.has_reached(limit) => {
                    Progress::Until(limit)
                }
                _ => Progress::Done(gate.unshown == 0 && !gate.has_abandoned_writes),
            })
        });
        let shows_all_writes = shows_all_writes.unwrap_or(Progress::Until(Time::NEVER));
        shows_all_writes.map(|shows_all| if shows_all { self.versions() } else { Versions::new() })
    }

    /// Ends the right to the shard at once. Returns `false` if there was none.
    pub(crate) fn close(&self, shard: u16) -> bool {
        let now = self.clock.now();
        self.change(shard, |gate, _| gate.grant.take().map(|_| gate.closed_at = now).is_some())
    }

    pub(crate) fn set_owned_elsewhere(&self, is_owned: impl Fn(u16) -> bool) {
        self.state.write(|state| {
            for (shard, gate) in (0..).zip(&mut state.gates) {
                gate.is_owned_elsewhere = is_owned(shard);
            }
        });
    }

    pub(crate) fn note_lapse(&self, time: Time) {
        self.state.write(|state| {
            state.revision += u64::from(time > state.latest_lapse);
            state.latest_lapse = time.max(state.latest_lapse);
        });
    }

    /// Returns a shard whose work is still going on `span` after it was cancelled.
    pub(crate) fn overdue(&self, span: Duration) -> Option<u16> {
        let is_overdue = |gate: &Gate| {
            let cancelled = gate.grant.as_ref().map_or(gate.closed_at, Grant::deadline);
            gate.permits > 0 && self.clock.has_reached(cancelled + span)
        };
        self.state.read(|state| {
            (0..).zip(&state.gates).find(|(_, gate)| is_overdue(gate)).map(|(shard, _)| shard)
        })
    }

    /// Two stores can have one name, so a name is left out unless all of them agree.
    fn versions(&self) -> Versions {
        let readers = self.version_readers.lock().clone();
        let mut agreed = BTreeMap::<String, Option<String>>::new();
        for (name, version) in readers.iter().flat_map(|read| read()) {
            let known = agreed.entry(name).or_insert_with(|| version.clone());
            known.take_if(|known| Some(&*known) != version.as_ref());
        }
        agreed.into_iter().filter_map(|(name, version)| Some((name, version?))).collect()
    }
}

/// The workers' side.
impl Gates {
    /// Returns a permit if work may start in the shard.
    pub(crate) fn enter(self: &Arc<Self>, shard: u16) -> Option<Permit> {
        let (grant, term) = self.state.write(|state| {
            let gate = state.gates.get_mut(usize::from(shard))?;
            let is_open =
                |grant: &&Grant| grant.drain.is_none() && !self.clock.has_reached(grant.until);
            let grant = gate.grant.as_ref().filter(is_open)?;
            gate.permits += 1;
            Some((grant.id, grant.term))
        })?;
        Some(Permit(Right { gates: Arc::clone(self), shard, grant, term }))
    }

    pub(crate) fn count(&self) -> u16 {
        self.state.read(|state| state.gates.len() as u16)
    }

    /// Returns the grant of each shard that has one.
    pub(crate) fn grants(&self) -> BTreeMap<u16, Grant> {
        self.state.read(|state| {
            let gates = (0..).zip(&state.gates);
            gates.filter_map(|(shard, gate)| Some((shard, gate.grant.clone()?))).collect()
        })
    }

    pub(crate) fn is_owned_elsewhere(&self, shard: u16) -> bool {
        self.read(shard, |gate| Some(gate.is_owned_elsewhere)) == Some(true)
    }

    pub(crate) fn latest_lapse(&self) -> Time {
        self.state.read(|state| state.latest_lapse)
    }

    pub(crate) fn add_version_reader(&self, reader: VersionReader) {
        self.version_readers.lock().push(Arc::new(reader));
    }

    pub(crate) fn revision(&self) -> u64 {
        self.state.read(|state| state.revision)
    }

    /// Waits until the revision is no longer `seen`, or until `deadline`.
    pub(crate) async fn changed(&self, seen: u64, deadline: Time) {
        let _ = suspend(&self.clock, deadline - self.clock.now(), self.state.signal(seen)).await;
    }

    /// Calls `check` after each change until it is done.
    pub(crate) async fn wait<R>(&self, mut check: impl FnMut() -> Progress<R>) -> R {
        loop {
            let seen = self.revision();
            match check() {
                Progress::Done(result) => return result,
                Progress::Until(time) => self.changed(seen, time).await,
            }
        }
    }

    fn read<R>(&self, shard: u16, read: impl FnOnce(&Gate) -> Option<R>) -> Option<R> {
        self.state.read(|state| read(state.gates.get(usize::from(shard))?))
    }

    /// `change` is given an unused id. It returns whether to wake the waiters, and so does this.
    fn change(&self, shard: u16, change: impl FnOnce(&mut Gate, u64) -> bool) -> bool {
        self.state.write(|State { gates, revision, .. }| {
            let wakes =
                gates.get_mut(usize::from(shard)).is_some_and(|gate| change(gate, *revision));
            *revision += u64::from(wakes);
            wakes
        })
    }
}

impl Gate {
    fn is_draining(&self) -> bool {
        self.grant.as_ref().is_some_and(|grant| grant.drain.is_some())
    }
}

/// The grant under which some work began.
#[derive(Clone)]
pub(crate) struct Right {
    pub(crate) gates: Arc<Gates>,
    pub(crate) shard: u16,
    pub(crate) grant: u64,
    pub(crate) term: u64,
}

impl Right {
    /// Returns the grant, unless it has ended. It reads the clock, so it is correct even in a process
    /// that was frozen and whose election has not run since.
    pub(crate) fn current(&self) -> Option<Grant> {
        let grant = self.gates.read(self.shard, |gate| gate.grant.clone())?;
        (grant.id == self.grant && !self.gates.clock.has_reached(grant.deadline())).then_some(grant)
    }
}

/// Keeps a shard from being handed over. Drop it with no lock held.
pub(crate) struct Permit(pub(crate) Right);

impl Permit {
    pub(crate) fn unshown_writes(&self) -> UnshownWrites {
        self.0.gates.change(self.0.shard, |gate, _| {
            gate.unshown += 1;
            false
        });
        UnshownWrites { right: self.0.clone(), are_shown: false }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.gates.change(self.0.shard, |gate, _| {
            gate.permits -= 1;
            gate.is_draining()
        });
    }
}

/// The writes of a run that has ended, until the stores show them.
pub(crate) struct UnshownWrites {
    right: Right,
    are_shown: bool,
}

impl UnshownWrites {
    pub(crate) fn shown(mut self) {
        self.are_shown = true;
    }
}

impl Drop for UnshownWrites {
    fn drop(&mut self) {
        self.right.gates.change(self.right.shard, |gate, _| {
            gate.unshown -= 1;
            gate.has_abandoned_writes |= !self.are_shown;
            gate.is_draining()
        });
    }
}
