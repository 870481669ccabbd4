//! Draws a fleet, its faults and its workload at random, and keeps a ledger of what the replicas did.
//!
//! `FLEET_SEEDS=0..10000` chooses the seeds. With `FLEET_TRACE=1`, each prints all that happens.

use std::collections::BTreeSet;

use deltafifo::Reader;
use deltafifo::kube::manager::Term;
use fastrand::Rng;
use kube::Api;
use kube::api::{Patch, PatchParams};

use super::*;

const OBJECTS: usize = 8;
const STEPS: usize = 40;
const MAX_REPLICAS: usize = 4;
const LAYOUTS: [u16; 4] = [1, 2, 3, 5];
/// How long the work may take once a replica is healthy. A store can be in a backoff of 30 s, and
/// a replica that cannot work lets go after another 30 s.
const SOON: Duration = Duration::from_secs(150);

/// Seeds that always run. In them two layouts race, an object goes while its shard is vacant, a trigger
/// crosses layouts, its shard has no Lease, and its sender's watch of the Leases lags.
const RARE: [u64; 5] = [42, 482, 1450, 5050, 9180];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Broken {
    LiveRowRemoved,
    CleanUpLost,
    TriggerLost,
    Overlap,
    StaleCache,
    TermFell,
    TooManyLeases,
    WorkNotDone,
}

/// What a seed draws once.
#[derive(Clone, Copy, Debug)]
struct Setup {
    /// If not, the test is the election, and calls `pause` and `resume`.
    has_election: bool,
    has_sharded_cache: bool,
    has_known_keys: bool,
    has_crashes: bool,
}

#[derive(Default)]
struct Entries {
    broken: BTreeMap<Broken, String>,
    /// The uid of the object that each row was made for.
    rows: BTreeMap<ObjectKey, String>,
    running: BTreeSet<ObjectKey>,
    terms: BTreeMap<ObjectKey, u64>,
    /// The version of the latest write to each Secret that the server has confirmed.
    written: BTreeMap<ObjectKey, u64>,
    /// The keys that have not begun a run since they were triggered.
    triggered: BTreeSet<ObjectKey>,
    /// The keys that were deleted while no replica could see it, as if the program had been down.
    unseen: BTreeSet<ObjectKey>,
    clean_up_time: Duration,
    clean_ups_fail_until: Option<Instant>,
    runs: usize,
}

#[derive(Clone)]
struct Ledger {
    fleet: Fleet,
    entries: Arc<Mutex<Entries>>,
    /// When the seed began, if it is traced.
    traced_since: Option<Instant>,
}

/// One run of a key or of the task.
struct Work<'a>(&'a Ledger, ObjectKey);

impl Drop for Work<'_> {
    fn drop(&mut self) {
        self.0.entries.lock().running.remove(&self.1);
    }
}

/// What one replica's handler and task use.
#[derive(Clone)]
struct Process {
    number: usize,
    ledger: Ledger,
    link: Link,
    client: kube::Client,
}

impl Ledger {
    fn trace(&self, what: impl FnOnce() -> String) {
        self.traced_since
            .inspect(|start| println!("{:8.3} {}", start.elapsed().as_secs_f64(), what()));
    }

    fn check(&self, holds: bool, promise: Broken, what: impl std::fmt::Debug) {
        if !holds {
            self.trace(|| format!("{promise:?}: {what:?}"));
            self.entries.lock().broken.entry(promise).or_insert_with(|| format!("{what:?}"));
        }
    }

    fn begin(&self, key: &ObjectKey, term: Option<u64>) -> Work<'_> {
        let mut entries = self.entries.lock();
        entries.runs += 1;
        entries.triggered.remove(key);
        let is_alone = entries.running.insert(key.clone());
        let before = term.and_then(|term| entries.terms.insert(key.clone(), term));
        drop(entries);
        self.check(is_alone, Broken::Overlap, key);
        self.check(before <= term, Broken::TermFell, (key, before, term));
        Work(self, key.clone())
    }

    fn check_is_fresh(&self, key: &ObjectKey, seen: Option<Arc<Secret>>) {
        let written = self.entries.lock().written.get(key).copied();
        self.check(seen.map(|seen| version(&seen)) >= written, Broken::StaleCache, key);
    }
}

fn version(secret: &Secret) -> u64 {
    secret.metadata.resource_version.as_ref().unwrap().parse().unwrap()
}

fn object_key(n: usize) -> ObjectKey {
    ObjectKey::namespaced(&format!("team-{n}"), "db")
}

fn task_key() -> ObjectKey {
    key("task")
}

impl Process {
    /// Changes the Secret that has this key.
    async fn write(&self, key: &ObjectKey) -> kube::Result<Secret> {
        let runs = self.ledger.entries.lock().runs.to_string();
        let patch = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": key.name(), "labels": {"run": runs}}});
        let api = Api::<Secret>::namespaced(self.client.clone(), key.namespace().unwrap());
        let secret = api.patch(key.name(), &PatchParams::apply(NAME), &Patch::Apply(patch)).await?;
        self.ledger.entries.lock().written.insert(key.clone(), version(&secret));
        Ok(secret)
    }

    /// The manual's handler, which also records each new row in a Secret.
    async fn handle(self, cx: Cx, secrets: Reader<ObjectKey, Secret>) -> anyhow::Result<Action> {
        let (ledger, key) = (&self.ledger, cx.key());
        let uid = cx.object().and_then(|object| object.metadata.uid.clone());
        ledger.trace(|| format!("  {} runs {key} for {uid:?}: {}", self.number, cx.reason()));
        let _work = ledger.begin(key, cx.term());
        ledger.check_is_fresh(key, cx.get(&secrets, key)?);
        let time = if uid.is_some() { SECOND / 10 } else { ledger.entries.lock().clean_up_time };
        sleep(time).await;
        self.link.unblocked().await;
        if let Some(uid) = uid {
            ledger
                .entries
                .lock()
                .unseen
                .retain(|unseen| unseen != key || ledger.fleet.uid(key).as_ref() != Some(&uid));
            if ledger.entries.lock().rows.insert(key.clone(), uid.clone()) != Some(uid) {
                cx.write_to(&secrets, key, self.write(key)).await?;
            }
            return Ok(Action::Done);
        }
        anyhow::ensure!(
            ledger.entries.lock().clean_ups_fail_until < Some(Instant::now()),
            "it is down"
        );
        let removed = ledger.entries.lock().rows.remove(key);
        ledger.check(
            removed.is_none() || removed != ledger.fleet.uid(key),
            Broken::LiveRowRemoved,
            key,
        );
        Ok(Action::Done)
    }

    /// Writes at the end of its term, where the next leader is least likely to have seen it.
    async fn lead(self, term: Term, secrets: Reader<ObjectKey, Secret>) -> anyhow::Result<()> {
        self.ledger.trace(|| format!("  {} leads in term {}", self.number, term.number()));
        let _work = self.ledger.begin(&task_key(), Some(term.number()));
        self.ledger.check_is_fresh(&task_key(), secrets.get(&task_key()));
        term.ending().await;
        self.write(&task_key()).await.map(drop).or(Ok(()))
    }
}

struct Member {
    number: usize,
    replica: Replica,
    handle: Handle<ObjectKey>,
    shards: u16,
    /// Whether it is frozen or lacks a permission.
    is_cut_off: bool,
}

struct Run {
    rng: Rng,
    setup: Setup,
    ledger: Ledger,
    members: Vec<Member>,
    started: usize,
    shards: u16,
    has_crashed: bool,
}

impl Run {
    fn start(&mut self) {
        self.started += 1;
        let (setup, link, mut handle) = (self.setup, Link::default(), None);
        self.ledger.trace(|| format!("{} starts with {} shards", self.started, self.shards));
        let shards = Shards::by_namespace(self.shards);
        let replica = self.ledger.fleet.start(link.clone(), shards, |mut manager| {
            let (ledger, client) = (self.ledger.clone(), manager.client());
            let process = Process { number: self.started, ledger, link, client };
            if setup.has_election {
                let (leader, secrets) = (process.clone(), manager.cache().reader());
                manager.add_task("lead", move |term| leader.clone().lead(term, secrets.clone()));
            }
            let cache =
                if setup.has_sharded_cache { manager.sharded_cache() } else { manager.cache() };
            let secrets = cache.reader();
            let mut controller = Controller::new(&cache.reader()).reads(&secrets).workers(2);
            if setup.has_known_keys {
                let entries = Arc::clone(&self.ledger.entries);
                controller = controller.known_keys_with(move || {
                    std::future::ready(anyhow::Ok(Vec::from_iter(
                        entries.lock().rows.keys().cloned(),
                    )))
                });
            }
            handle = Some(controller.handle());
            manager.add(controller.sync_timeout(Duration::MAX), move |_, cx| {
                process.clone().handle(cx, secrets.clone())
            });
            if setup.has_election { manager } else { manager.without_election() }
        });
        let handle = handle.unwrap();
        if !setup.has_election {
            handle.pause();
        }
        let (number, shards) = (self.started, self.shards);
        self.members.push(Member { number, replica, handle, shards, is_cut_off: false });
    }

    /// Makes one replica the leader, as another election would.
    async fn elect(&self, leader: usize) {
        if !self.setup.has_election {
            self.ledger.trace(|| format!("{} is elected", self.members[leader].number));
            for member in &self.members {
                member.handle.pause();
                member.handle.cancel_running();
            }
            sleep(SECOND / 100).await;
            self.members[leader].handle.resume();
        }
    }

    /// A replica that is cut off can hand nothing over, so it is healed first unless the seed has
    /// crashes.
    async fn terminate(&mut self, position: usize) {
        let member = self.members.remove(position);
        self.has_crashed |= member.is_cut_off && self.setup.has_crashes;
        if member.is_cut_off && !self.setup.has_crashes {
            member.replica.link.heal();
            member.replica.link.block(false);
            sleep(40 * SECOND).await;
        }
        self.ledger.trace(|| format!("{} gets SIGTERM", member.number));
        let result = member.replica.terminate().await;
        self.ledger.trace(|| format!("{} exits with {result:?}", member.number));
        assert!(result.is_ok() || self.has_crashed, "{result:?}");
    }

    async fn disturb(&mut self) {
        let (position, others) = (self.rng.usize(..self.members.len()), self.members.len() - 1);
        let (member, ledger) = (&mut self.members[position], self.ledger.clone());
        let (link, number) = (member.replica.link.clone(), member.number);
        let resource = self.rng.choice(["configmaps", "secrets", "leases"]).unwrap();
        match self.rng.u8(..12) {
            0..=2 if others + 1 < MAX_REPLICAS => self.start(),
            3 if others + 1 < MAX_REPLICAS => {
                self.shards = self.rng.choice(LAYOUTS).unwrap();
                self.start();
            }
            0..=5 if others > 0 => self.terminate(position).await,
            6 if self.setup.has_crashes => {
                ledger.trace(|| format!("{number} crashes"));
                self.members.remove(position).replica.crash();
                self.has_crashed = true;
                self.start();
            }
            7 => {
                ledger.trace(|| format!("{number} freezes"));
                member.is_cut_off = true;
                link.block(true);
            }
            8 => {
                let lag = Duration::from_millis(self.rng.u64(..4000));
                ledger.trace(|| format!("{number} gets {resource} {lag:?} late"));
                link.heal();
                let _ = link.with("watch", resource, Fault::Lag(lag));
            }
            9 if resource != "leases" => {
                ledger.trace(|| format!("{number} may no longer read {resource}"));
                member.is_cut_off = true;
                let _ = link.with("list watch", resource, Fault::Forbidden);
            }
            _ => {
                ledger.trace(|| format!("{number} is healed"));
                link.heal();
                link.block(false);
            }
        }
        let leader = self.rng.usize(..self.members.len());
        self.elect(leader).await;
    }

    fn work(&mut self) {
        let (key, Ledger { fleet, entries, .. }) =
            (object_key(self.rng.usize(..OBJECTS)), &self.ledger);
        let (name, exists) = (key.to_string(), fleet.uid(&key).is_some());
        // Another election leaves it to the program to tell each replica.
        let one = self.rng.usize(..self.members.len());
        let told =
            if self.setup.has_election { &self.members[one..=one] } else { &self.members[..] };
        match self.rng.u8(..10) {
            0..=5 => {
                if exists {
                    fleet.delete(&name);
                    entries.lock().triggered.remove(&key);
                    if !self.members.iter().any(|member| member.replica.link.shows("configmaps")) {
                        entries.lock().unseen.insert(key.clone());
                    }
                }
                if !exists || self.rng.bool() {
                    fleet.create(&name);
                }
                self.ledger.trace(|| format!("{key} is now {:?}", fleet.uid(&key)));
            }
            6 | 7 if exists => {
                self.ledger.trace(|| format!("{} triggers {key}", told[0].number));
                entries.lock().triggered.insert(key.clone());
                told.iter().for_each(|member| member.handle.trigger(key.clone()));
            }
            8 => {
                self.ledger.trace(|| format!("{} triggers all", told[0].number));
                let rows = entries.lock().rows.clone().into_iter();
                let live =
                    Vec::from_iter(rows.filter(|(key, uid)| fleet.uid(key).as_ref() == Some(uid)));
                entries.lock().triggered.extend(live.into_iter().map(|(key, _)| key));
                told.iter().for_each(|member| member.handle.trigger_all());
            }
            _ => {
                let mut entries = entries.lock();
                entries.clean_up_time = Duration::from_millis(self.rng.u64(..3000));
                let has_failed = entries.clean_ups_fail_until >= Some(Instant::now());
                let span = self.rng.u32(..30) * SECOND;
                entries.clean_ups_fail_until = (!has_failed).then(|| Instant::now() + span);
            }
        }
    }

    /// Lets time pass until `is_done`, or for [`SOON`].
    async fn settle(&self, is_done: impl Fn() -> bool) {
        let start = Instant::now();
        while !is_done() && start.elapsed() < SOON {
            sleep(SECOND).await;
        }
    }

    async fn finish(mut self) -> Entries {
        let (ledger, healthy) = (self.ledger.clone(), self.members.len() - 1);
        ledger.trace(|| "the last replica is healed, and its layout is the only one".to_owned());
        self.members[healthy].replica.link.heal();
        self.members[healthy].replica.link.block(false);
        while let Some(old) =
            self.members.iter().position(|it| it.shards != self.members.last().unwrap().shards)
        {
            self.terminate(old).await;
        }
        self.elect(self.members.len() - 1).await;
        let keys = || (0..OBJECTS).map(object_key);
        let row = |key: &ObjectKey| ledger.entries.lock().rows.get(key).cloned();
        let unmade =
            || keys().find(|key| ledger.fleet.uid(key).is_some_and(|uid| row(key) != Some(uid)));
        self.settle(|| unmade().is_none()).await;
        ledger.check(unmade().is_none(), Broken::WorkNotDone, unmade());

        ledger.trace(|| "all are healed".to_owned());
        for member in &self.members {
            member.replica.link.heal();
            member.replica.link.block(false);
        }
        let is_covered = |key: &ObjectKey| {
            self.setup.has_known_keys
                || !(self.has_crashed || ledger.entries.lock().unseen.contains(key))
        };
        let left = || {
            keys().find(|key| {
                is_covered(key) && row(key).is_some() && ledger.fleet.uid(key).is_none()
            })
        };
        let lost =
            || ledger.entries.lock().triggered.first().cloned().filter(|_| !self.has_crashed);
        sleep(5 * SECOND).await;
        self.settle(|| left().or_else(lost).is_none()).await;
        ledger.check(left().is_none(), Broken::CleanUpLost, left());
        ledger.check(lost().is_none(), Broken::TriggerLost, lost());

        // A replica that has crashed or frozen cannot be told from a live one for a while.
        let (leases, limit) = (ledger.fleet.leases().len(), 5 + MAX_REPLICAS + 1);
        ledger.check(leases <= limit, Broken::TooManyLeases, leases);
        std::mem::take(&mut *ledger.entries.lock())
    }
}

fn run(seed: u64) -> Entries {
    scenario(async move |fleet| {
        let mut rng = Rng::with_seed(seed);
        let has_election = rng.u8(..5) > 0;
        let has_sharded_cache = has_election && rng.u8(..4) == 0;
        // The manual asks for these where a replica cannot see or name what another one owes.
        let has_known_keys = !has_election || has_sharded_cache || rng.u8(..4) == 0;
        let setup =
            Setup { has_election, has_sharded_cache, has_known_keys, has_crashes: rng.bool() };
        let traced_since = std::env::var_os("FLEET_TRACE").map(|_| Instant::now());
        let ledger = Ledger { fleet, entries: Arc::default(), traced_since };
        ledger.trace(|| format!("seed {seed}: {setup:?}"));
        for key in (0..OBJECTS).map(object_key) {
            ledger.fleet.create_namespace(key.namespace().unwrap());
            ledger.fleet.create(&key.to_string());
        }
        let shards = rng.choice(LAYOUTS).unwrap();
        let mut run =
            Run { rng, setup, ledger, members: Vec::new(), started: 0, shards, has_crashed: false };
        run.start();
        run.elect(0).await;
        sleep(20 * SECOND).await;
        for _ in 0..STEPS {
            if run.rng.bool() {
                run.work()
            } else {
                run.disturb().await
            }
            let longest = run.rng.choice([10, 1000, 12_000]).unwrap();
            sleep(Duration::from_millis(run.rng.u64(1..longest))).await;
        }
        run.finish().await
    })
}

#[test]
fn a_fleet_keeps_its_promises_whatever_happens_to_its_replicas() {
    let (mut runs, mut broken) = (0, BTreeMap::<Broken, Vec<(u64, String)>>::new());
    for seed in crate::seeds_from("FLEET_SEEDS", "0..20").chain(RARE) {
        let entries = run(seed);
        runs += entries.runs;
        for (promise, what) in entries.broken {
            broken.entry(promise).or_default().push((seed, what));
        }
    }
    for (promise, seeds) in &broken {
        println!(
            "{promise:?} in {} seeds, such as {:?}",
            seeds.len(),
            &seeds[..seeds.len().min(5)]
        );
    }
    println!("{runs} runs");
    assert!(broken.is_empty() && runs > 0);
}
