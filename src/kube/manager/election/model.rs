//! A seeded model of several electors, a server, and a network between them that misbehaves.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fastrand::Rng;

use super::elector::{Answer, Command, Elector, Membership, Write};
use super::lease::{LeaseId, Purpose, Timing};
use super::record::Record;
use crate::time::Time;

const SECOND: u64 = 1000;
const TICK: u64 = 100;
const TIMING: Timing = Timing {
    lease: Duration::from_secs(15),
    renew_deadline: Duration::from_secs(10),
    retry: Duration::from_secs(2),
};

#[derive(Default)]
struct Server {
    leases: BTreeMap<LeaseId, Record>,
    history: Vec<(LeaseId, Option<Record>)>,
    is_down: bool,
}

impl Server {
    fn set(&mut self, id: LeaseId, record: Option<Record>) -> Option<Record> {
        let version = (self.history.len() + 1).to_string();
        let record = record.map(|record| Record { version, ..record });
        self.leases.remove(&id);
        self.leases.extend(record.clone().map(|record| (id, record)));
        self.history.push((id, record.clone()));
        record
    }

    fn write(&mut self, write: &Write) -> Answer {
        let version = |record: Option<&Record>| record.map(|record| record.version.clone());
        if self.is_down {
            return Answer::Failed;
        } else if version(self.leases.get(&write.lease)) != version(write.base.as_ref()) {
            return Answer::Conflict;
        }
        let mut record = write.next.clone();
        if !matches!(write.purpose, Purpose::Post | Purpose::Collect) {
            record.renewed = self.history.len().to_string();
        }
        Answer::Written(self.set(write.lease, Some(record)).unwrap().into())
    }
}

struct Gate {
    until: Time,
    drained_at: Option<u64>,
    predecessor_ended: Option<Time>,
}

struct Replica {
    elector: Elector,
    shards: u16,
    /// Its clock's rate, in thousandths.
    rate: u64,
    frozen_until: u64,
    /// How much of the history its watch has shown, or `None` if it has to list.
    watched: Option<usize>,
    watch_stalls_until: u64,
    answers: Vec<(u64, LeaseId, Answer)>,
    gates: BTreeMap<u16, Gate>,
    opened: usize,
}

impl Replica {
    fn clock(&self, now: u64) -> Time {
        Time::START + Duration::from_micros(now * self.rate)
    }
}

struct World {
    rng: Rng,
    now: u64,
    server: Server,
    replicas: BTreeMap<usize, Replica>,
    started: usize,
    /// When each request arrives, and the replica that still waits for its answer.
    requests: Vec<(u64, Write, Option<usize>)>,
    has_faults: bool,
    /// The planted bug: a holder claims the Lease's whole duration, counted from the answer.
    claims_whole_lease: bool,
}

impl World {
    fn new(seed: u64) -> Self {
        let (server, replicas, requests, now, started, has_faults, claims_whole_lease) =
            Default::default();
        Self {
            rng: Rng::with_seed(seed),
            now,
            server,
            replicas,
            started,
            requests,
            has_faults,
            claims_whole_lease,
        }
    }

    fn start(&mut self, shards: u16) -> usize {
        self.started += 1;
        let layout = if shards == 1 { String::new() } else { format!("#{shards} shards") };
        let mut elector = Elector::new(format!("r{}{layout}", self.started), shards, TIMING);
        elector.advance_to(Membership::Joined);
        let (frozen_until, watched, watch_stalls_until, answers, gates, opened) =
            Default::default();
        let rate = self.rng.u64(900..=1100);
        let replica = Replica {
            elector,
            shards,
            rate,
            frozen_until,
            watched,
            watch_stalls_until,
            answers,
            gates,
            opened,
        };
        self.replicas.insert(self.started, replica);
        self.started
    }

    fn delay(&mut self) -> u64 {
        if self.has_faults && self.rng.u8(..10) == 0 { self.rng.u64(..9 * SECOND) } else { 0 }
    }

    fn run(&mut self, seconds: u64) -> Result<(), String> {
        for _ in 0..seconds * SECOND / TICK {
            self.now += TICK;
            let now = self.now;
            let due: Vec<_> = self.requests.extract_if(.., |(time, ..)| *time <= now).collect();
            for (_, write, sender) in due {
                let (answer, arrives) = (self.server.write(&write), now + self.delay());
                if let Some(replica) = sender.and_then(|id| self.replicas.get_mut(&id)) {
                    replica.answers.push((arrives, write.lease, answer));
                }
            }
            for id in Vec::from_iter(self.replicas.keys().copied()) {
                let mut replica = self.replicas.remove(&id).unwrap();
                if now >= replica.frozen_until {
                    self.step(id, &mut replica);
                }
                if !replica.elector.has_left() {
                    self.replicas.insert(id, replica);
                }
            }
            self.check_owners()?;
        }
        Ok(())
    }

    fn step(&mut self, id: usize, replica: &mut Replica) {
        let (now, time) = (self.now, replica.clock(self.now));
        let Replica { elector, watched, answers, gates, .. } = replica;
        let mut commands = Vec::new();
        for (_, lease, answer) in answers.extract_if(.., |(arrives, ..)| *arrives <= now) {
            commands.extend(elector.answered(lease, answer, time));
        }
        match watched {
            _ if self.server.is_down => {
                *watched = None;
                elector.watch_ended();
                elector.list_failed();
            }
            Some(_) if now < replica.watch_stalls_until => {}
            Some(shown) => {
                for (lease, record) in &self.server.history[*shown..] {
                    elector.observed(*lease, record.clone(), time);
                }
                *shown = self.server.history.len();
            }
            None => {
                elector.listed(self.server.leases.clone(), time);
                *watched = Some(self.server.history.len());
            }
        }
        for (shard, _) in
            gates.extract_if(.., |_, gate| gate.drained_at.is_some_and(|at| at <= now))
        {
            elector.drained(shard, Default::default());
        }
        commands.extend(elector.step(time, |_| false));
        for command in commands {
            match command {
                Command::Write(write) => self.send(id, *write, answers),
                Command::List => *watched = None,
                Command::Open { shard, until, previous, .. } => {
                    replica.opened += 1;
                    gates.insert(
                        shard,
                        Gate { until, drained_at: None, predecessor_ended: previous.ended },
                    );
                }
                Command::Extend { shard, until } => {
                    let until = if self.claims_whole_lease { time + TIMING.lease } else { until };
                    gates.entry(shard).and_modify(|gate| gate.until = until);
                }
                Command::Deliver(..) => {}
                Command::Drain { shard, cancels_work: true } => {
                    gates
                        .entry(shard)
                        .and_modify(|gate| (gate.until, gate.drained_at) = (time, Some(now)));
                }
                Command::Drain { shard, .. } => {
                    gates.get_mut(&shard).unwrap().drained_at =
                        Some(now + self.rng.u64(..3 * SECOND));
                }
                Command::Close(shard) => drop(gates.remove(&shard)),
            }
        }
    }

    fn send(&mut self, id: usize, write: Write, answers: &mut Vec<(u64, LeaseId, Answer)>) {
        let (arrives, much_later) =
            (self.now + self.delay(), self.now + self.rng.u64(..40 * SECOND));
        let time_out = (self.now + 5 * SECOND, write.lease, Answer::Failed);
        match if self.has_faults { self.rng.u8(..20) } else { u8::MAX } {
            0 => answers.push(time_out),
            1 => {
                answers.push(time_out);
                self.requests.push((much_later, write, None));
            }
            2 => self.requests.extend([(arrives, write.clone(), None), (arrives, write, Some(id))]),
            _ => self.requests.push((arrives, write, Some(id))),
        }
    }

    /// A frozen replica counts too, since it can thaw at any moment.
    fn owned(&self, replica: &Replica) -> Vec<u16> {
        let valid = replica.gates.iter().filter(|(_, gate)| replica.clock(self.now) < gate.until);
        valid.map(|(&shard, _)| shard).collect()
    }

    fn check_owners(&self) -> Result<(), String> {
        let (mut shards, mut layouts) = (BTreeSet::new(), BTreeSet::new());
        for replica in self.replicas.values() {
            for shard in self.owned(replica) {
                layouts.insert(replica.shards);
                if !shards.insert(shard) || layouts.len() > 1 {
                    return Err(format!(
                        "two replicas own keys of shard {shard} at {} ms",
                        self.now
                    ));
                }
            }
        }
        Ok(())
    }

    /// Returns how many shards each replica owns, the fewest first.
    fn shares(&self) -> Vec<usize> {
        let mut shares: Vec<_> =
            self.replicas.values().map(|replica| self.owned(replica).len()).collect();
        shares.sort_unstable();
        shares
    }

    fn opened(&self) -> usize {
        self.replicas.values().map(|replica| replica.opened).sum()
    }

    fn inject_fault(&mut self, layouts: &[u16]) {
        let id = self.rng.choice(Vec::from_iter(self.replicas.keys().copied())).unwrap_or(0);
        let until = self.now + self.rng.u64(..30 * SECOND);
        self.server.is_down = false;
        match (self.rng.u8(..8), self.replicas.get_mut(&id)) {
            (0, Some(replica)) => replica.frozen_until = until,
            (1, Some(replica)) => replica.watch_stalls_until = until,
            (2, Some(replica)) => replica.elector.advance_to(Membership::Leaving),
            (3, _) => drop(self.replicas.remove(&id)),
            (4, _) => self.server.is_down = true,
            // A deletion also erases the holder's layout, so that case is not promised.
            (5, _) if layouts.len() == 1 => drop(self.server.set(LeaseId::Shard(0), None)),
            _ => {
                let shards = *self.rng.choice(layouts).unwrap();
                self.start(shards);
            }
        }
    }
}

fn run_with_faults(seed: u64, claims_whole_lease: bool) -> Result<(), String> {
    let layouts = [&[1][..], &[5], &[5], &[1, 3, 4]][seed as usize % 4];
    let mut world = World { has_faults: true, claims_whole_lease, ..World::new(seed) };
    for &shards in layouts.iter().cycle().take(3) {
        world.start(shards);
    }
    for _ in 0..20 {
        let seconds = world.rng.u64(1..12);
        world.run(seconds)?;
        world.inject_fault(layouts);
    }
    (world.has_faults, world.server.is_down) = (false, false);
    world.start(layouts[0]);
    // Late requests take up to 40 s, a Lease that one creates 15 s, and its first holder's 15 s more.
    world.run(80)?;

    let working = world
        .replicas
        .values()
        .find(|replica| !world.owned(replica).is_empty())
        .ok_or("none works")?;
    let peers = world.replicas.values().filter(|replica| replica.shards == working.shards);
    let shares: Vec<usize> = peers.map(|replica| world.owned(replica).len()).collect();
    let is_even = shares.iter().max().unwrap() - shares.iter().min().unwrap() <= 1;
    let is_whole = shares.iter().sum::<usize>() == usize::from(working.shards);
    if is_even && is_whole { Ok(()) } else { Err(format!("the shares are {shares:?}")) }
}

fn seeds() -> std::ops::Range<u64> {
    0..40 * std::env::var("MODEL_SCALE").map_or(1, |scale| scale.parse().unwrap())
}

/// Returns a world in which this many replicas have shared the shards.
fn settled(replicas: usize, shards: u16) -> World {
    let mut world = World::new(1);
    (0..replicas).for_each(|_| _ = world.start(shards));
    world.run(40).unwrap();
    world
}

#[test]
fn a_shard_never_has_two_owners_and_has_one_soon_after_the_faults_end() {
    for seed in seeds() {
        assert_eq!(run_with_faults(seed, false), Ok(()), "seed {seed}");
    }
}

#[test]
fn the_model_finds_a_holder_that_claims_too_long_a_right() {
    let has_two_owners =
        |seed| run_with_faults(seed, true).is_err_and(|error| error.starts_with("two"));
    assert!((0..40).any(has_two_owners));
}

#[test]
fn only_the_shards_that_must_move_do() {
    for (shards, moves, shares) in [(12, 4, [4, 4, 4]), (13, 4, [4, 4, 5]), (2, 0, [0, 1, 1])] {
        let mut world = settled(2, shards);
        let opened = world.opened();
        let third = world.start(shards);
        world.run(10).unwrap();
        assert_eq!((world.opened() - opened, world.shares()), (moves, shares.to_vec()));

        world.replicas.get_mut(&third).unwrap().elector.advance_to(Membership::Leaving);
        world.run(4).unwrap();
        assert_eq!(world.opened() - opened, moves);
        assert_eq!(world.shares().iter().sum::<usize>(), usize::from(shards));
    }
}

#[test]
fn each_replica_keeps_its_shards_through_an_outage() {
    let mut world = settled(3, 12);
    let owned =
        |world: &World| Vec::from_iter(world.replicas.values().map(|replica| world.owned(replica)));
    let before = owned(&world);
    world.server.is_down = true;
    world.run(60).unwrap();
    assert_eq!(world.shares(), [0, 0, 0]);
    world.server.is_down = false;
    world.replicas.get_mut(&2).unwrap().frozen_until = world.now + 2 * SECOND;
    world.run(6).unwrap();
    assert_eq!(owned(&world), before);
}

#[test]
fn a_lease_without_a_duration_lasts_as_long_as_ours() {
    let mut world = World::new(1);
    world
        .server
        .set(LeaseId::Shard(0), Some(Record { holder: "other".to_owned(), ..Record::default() }));
    world.start(1);
    world.run(13).unwrap();
    assert_eq!(world.shares(), [0]);
    world.run(5).unwrap();
    assert_eq!(world.shares(), [1]);
}

#[test]
fn a_standby_learns_of_a_lapse_once_a_dead_holder_has_lost_its_right() {
    let mut world = settled(2, 1);
    world.replicas.retain(|_, replica| replica.gates.is_empty());
    let lapse = |world: &World| {
        let standby = world.replicas.values().next().unwrap();
        standby.elector.latest_lapse(standby.clock(world.now))
    };
    world.run(6).unwrap();
    assert_eq!(lapse(&world), None);
    world.run(5).unwrap();
    let ended = lapse(&world).unwrap();
    assert_eq!(world.shares(), [0]);
    world.run(7).unwrap();
    let standby = world.replicas.values().next().unwrap();
    assert_eq!((standby.gates[&0].predecessor_ended, lapse(&world)), (Some(ended), None));
}

#[test]
fn a_later_replica_with_other_shards_waits_and_says_why() {
    let mut world = settled(1, 4);
    let later = world.start(8);
    world.run(60).unwrap();
    let replica = &world.replicas[&later];
    let why = replica.elector.obstacle(replica.clock(world.now)).unwrap();
    assert!(
        why.message
            .starts_with("waiting until no replica works with 4 shards, as this one has 8 shards;")
    );
    assert_eq!(world.shares(), [0, 4]);

    world.replicas.get_mut(&1).unwrap().elector.advance_to(Membership::Leaving);
    world.run(25).unwrap();
    assert_eq!(world.shares(), [8]);
}

#[test]
fn fifty_replicas_share_256_shards_and_write_once_a_period_for_each_lease() {
    let mut world = settled(50, 256);
    let (opened, writes) = (world.opened(), world.server.history.len());
    world.run(10).unwrap();
    assert_eq!(world.shares(), [vec![5; 44], vec![6; 6]].concat());
    assert_eq!(world.opened(), opened);
    assert!((1300..=1650).contains(&(world.server.history.len() - writes)));
}
