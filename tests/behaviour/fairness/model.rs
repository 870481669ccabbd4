//! Compares a fair work queue with a naive model, after each of many seeded operations.

use std::hash::{Hash, Hasher};
use std::time::Duration;

use deltafifo::testing::ManualClock;
use deltafifo::{Fairness, Lease, Priority, QueueOptions, WorkQueue};

use crate::support::SECOND;

const PRIORITIES: [Priority; 3] = [Priority::High, Priority::Normal, Priority::Low];
const BACKOFF: u32 = 2;

/// Keys of different tenants share a hash, as those of a careless `Hash` would.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Job {
    tenant: u8,
    number: u8,
}

impl Hash for Job {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.number.hash(state);
    }
}

#[derive(Clone, Copy)]
struct Entry {
    job: Job,
    priority: Priority,
    /// When it became ready, or when its backoff ends.
    time: u32,
}

#[derive(Default)]
struct Model {
    now: u32,
    max_workers: usize,
    aging: Option<u32>,
    passed_over: bool,
    ready: Vec<Entry>,
    backing_off: Vec<Entry>,
    leased: Vec<Entry>,
    /// The tenants that have a ready key of a priority, in the order of their turns.
    turns: Vec<(Priority, u8)>,
    /// How often a tenant at its limit was passed over, and how often an aged key went first.
    skips: u32,
    aged: u32,
}

fn take(entries: &mut Vec<Entry>, job: Job) -> Option<Entry> {
    entries.extract_if(.., |entry| entry.job == job).next()
}

impl Model {
    fn update_turns(&mut self) {
        let wanted: Vec<_> =
            self.ready.iter().map(|entry| (entry.priority, entry.job.tenant)).collect();
        self.turns.retain(|turn| wanted.contains(turn));
        for turn in wanted {
            if !self.turns.contains(&turn) {
                self.turns.push(turn);
            }
        }
    }

    fn add(&mut self, job: Job, priority: Priority) {
        if self.ready.iter().any(|entry| entry.job == job && entry.priority >= priority) {
            return;
        }
        let old = take(&mut self.ready, job).or(take(&mut self.backing_off, job));
        let priority = old.map_or(priority, |old| old.priority.max(priority));
        self.ready.push(Entry { job, priority, time: self.now });
    }

    fn cancel(&mut self, job: Job) -> bool {
        take(&mut self.ready, job).or(take(&mut self.backing_off, job)).is_some()
    }

    fn tick(&mut self) {
        self.now += 1;
        self.ready.extend(self.backing_off.extract_if(.., |entry| entry.time <= self.now));
    }

    /// The first tenant in turn at this priority that is below its limit.
    fn next_tenant(&self, priority: Priority) -> Option<u8> {
        let workers = |tenant| self.leased.iter().filter(|held| held.job.tenant == tenant).count();
        let mut turns = self.turns.iter().filter(|turn| turn.0 == priority).map(|turn| turn.1);
        turns.find(|&tenant| workers(tenant) < self.max_workers)
    }

    fn lease(&mut self) -> Option<Job> {
        let open: Vec<_> =
            PRIORITIES.into_iter().filter(|&lane| self.next_tenant(lane).is_some()).collect();
        let (&highest, lower) = open.split_first()?;
        let oldest =
            |lane: &Priority| self.ready.iter().find(|entry| entry.priority == *lane).unwrap().time;
        let aged = lower.iter().copied().min_by_key(oldest);
        let aged = aged.filter(|lane| self.aging.is_some_and(|age| self.now - oldest(lane) >= age));
        self.passed_over = aged.is_some() && !self.passed_over;
        let priority = aged.filter(|_| !self.passed_over).unwrap_or(highest);
        let turn = (priority, self.next_tenant(priority).unwrap());
        self.aged += u32::from(priority != highest);
        self.skips += u32::from(self.turns.iter().find(|other| other.0 == priority) != Some(&turn));

        let is_next = |entry: &Entry| (entry.priority, entry.job.tenant) == turn;
        let entry = self.ready.remove(self.ready.iter().position(is_next).unwrap());
        self.turns.retain(|&other| other != turn);
        self.leased.push(entry);
        Some(entry.job)
    }

    fn end(&mut self, job: Job, failed: bool) {
        let entry = take(&mut self.leased, job).unwrap();
        if failed {
            self.backing_off.push(Entry { time: self.now + BACKOFF, ..entry });
        }
    }
}

fn compare(seed: u64) -> Model {
    let (mut rng, clock) = (fastrand::Rng::with_seed(seed), ManualClock::new());
    let max_workers = [1, 2, usize::MAX][rng.usize(..3)];
    let mut model = Model { max_workers, aging: rng.bool().then_some(3), ..Model::default() };
    let options = QueueOptions::new().clock(&clock).backoff(BACKOFF * SECOND, BACKOFF * SECOND);
    let options = options.priority_aging(model.aging.map_or(Duration::MAX, |age| age * SECOND));
    let fairness = Fairness::by(|job: &Job| job.tenant).max_workers(max_workers);
    let work = WorkQueue::with_fairness(options, fairness);
    let (tenants, mut leases) = (rng.u8(1..8), Vec::<Lease<Job>>::new());

    for step in 0..400 {
        let job = Job { tenant: rng.u8(..tenants), number: rng.u8(..5) };
        let is_leased = leases.iter().any(|lease| **lease == job);
        match rng.u8(..12) {
            0..5 if !is_leased => {
                let priority = PRIORITIES[rng.usize(..3)];
                work.add_with(job, Duration::ZERO, priority).unwrap();
                model.add(job, priority);
            }
            5 if !is_leased => assert_eq!(work.cancel(&job), model.cancel(job)),
            6 => {
                clock.advance(SECOND);
                model.tick();
                model.update_turns();
                // A key whose backoff has ended joins its tenant's line at the next hand-out.
                leases.extend(work.try_lease());
                let expected = model.lease();
                assert!(
                    expected.is_none_or(|job| job == **leases.last().unwrap()),
                    "{seed}/{step}"
                );
            }
            7..9 if !leases.is_empty() => {
                let (lease, failed) = (leases.swap_remove(rng.usize(..leases.len())), rng.bool());
                model.end(*lease, failed);
                lease.finish(if failed { Err("no") } else { Ok(()) });
            }
            _ => {
                let lease = work.try_lease().ok();
                assert_eq!(lease.as_deref().copied(), model.lease(), "seed {seed}, step {step}");
                leases.extend(lease);
            }
        }
        model.update_turns();
        let stats = work.stats();
        let expected = (model.ready.len(), model.backing_off.len(), model.leased.len());
        assert_eq!((stats.depth, stats.waiting, stats.in_flight), expected, "{seed}/{step}");
    }
    model
}

#[test]
fn a_fair_queue_hands_out_what_a_naive_model_does() {
    let models: Vec<Model> = (0..200).map(compare).collect();
    assert!(models.iter().map(|model| model.skips).sum::<u32>() > 100);
    assert!(models.iter().map(|model| model.aged).sum::<u32>() > 100);
}
