//! Processes that take part in an election, and what they say they did.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;
use std::time::SystemTime;

use super::{Cluster, Program, User, until};

static CONTENDER: LazyLock<PathBuf> = LazyLock::new(|| {
    let program = PathBuf::from(concat!(env!("CARGO_TARGET_TMPDIR"), "/contender"));
    let mut go = Command::new("go");
    go.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../benches/peers/go"));
    let built = go.arg("build").arg("-o").arg(&program).arg("./cmd/contender").status();
    assert!(built.expect("the contender needs Go").success());
    program
});

/// The microseconds since 1970.
pub fn micros() -> u128 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_micros()
}

pub struct Replica {
    pub program: Program,
    /// When it was killed or frozen, which ends the work that it had begun.
    halted: Vec<u128>,
}

impl Replica {
    /// `settings` are those of `replica.rs`, with spaces between them.
    pub fn ours(cluster: &Cluster, user: User, settings: &str) -> Self {
        Self::run(env!("CARGO_BIN_EXE_replica"), cluster, user, settings)
    }

    pub fn go(cluster: &Cluster, arguments: &str) -> Self {
        Self::run(CONTENDER.to_str().unwrap(), cluster, User::Admin, arguments)
    }

    /// Builds the Go program now, so that the build does not starve a running election.
    pub fn build_go() {
        LazyLock::force(&CONTENDER);
    }

    pub fn run(program: &str, cluster: &Cluster, user: User, arguments: &str) -> Self {
        let arguments: Vec<_> = arguments.split_whitespace().collect();
        Self {
            program: Program::run(program, &cluster.kubeconfig(user), &arguments),
            halted: Vec::new(),
        }
    }

    /// Sends it `KILL` or `STOP`.
    pub fn halt(&mut self, signal: &str) {
        self.program.signal(signal);
        self.halted.push(micros());
    }

    /// Returns the key and the time of each line with this verb.
    pub fn said(&self, verb: &str) -> Vec<(String, u128)> {
        self.lines()
            .into_iter()
            .filter(|line| line.0 == verb)
            .map(|line| (line.1, line.2))
            .collect()
    }

    pub fn has_said(&self, verb: &str, key: &str) -> bool {
        self.said(verb).iter().any(|(said, _)| said == key)
    }

    /// Waits for the first such line, and returns its time.
    pub async fn says(&self, verb: &str, key: &str) -> u128 {
        let find = || {
            self.said(verb)
                .into_iter()
                .find(|(said, _)| said == key)
                .ok_or_else(|| self.program.log())
        };
        until(&format!("{verb} {key}"), find, Result::is_ok).await.unwrap().1
    }

    /// Returns the status line and the body of one of its pages.
    pub async fn get(&self, path: &str) -> (String, String) {
        self.program.get(path).await
    }

    /// The shards that its metrics say it owns.
    pub async fn shards(&self) -> BTreeSet<u16> {
        let (_, metrics) = self.get("/metrics").await;
        let owned = metrics.lines().filter(|line| line.starts_with("deltafifo_shard_owned"));
        let shard = |line: &str| line.strip_suffix("\"} 1")?.rsplit('"').next()?.parse().ok();
        owned.filter_map(shard).collect()
    }

    fn lines(&self) -> Vec<(String, String, u128)> {
        let parse = |line: &str| match line.strip_suffix('\n')?.split(' ').collect::<Vec<_>>()[..] {
            [verb, key, time] => Some((verb.to_owned(), key.to_owned(), time.parse().ok()?)),
            _ => None,
        };
        self.program.output().split_inclusive('\n').filter_map(parse).collect()
    }
}

/// Checks that no key was worked on by two replicas at once, and returns how many runs there were.
pub fn assert_no_overlap<'a>(replicas: impl IntoIterator<Item = &'a Replica>) -> usize {
    let mut runs = BTreeMap::<String, Vec<(u128, u128)>>::new();
    for replica in replicas {
        let mut own = BTreeMap::<String, Vec<(u128, u128)>>::new();
        for (verb, key, time) in replica.lines() {
            let halted = replica.halted.iter().copied().find(|&halted| halted >= time);
            match (verb.as_str(), own.entry(key).or_default()) {
                ("start", runs) => runs.push((time, halted.unwrap_or(u128::MAX))),
                ("end", runs) => {
                    runs.last_mut().into_iter().for_each(|run| run.1 = run.1.min(time))
                }
                _ => {}
            }
        }
        own.into_iter().for_each(|(key, own)| runs.entry(key).or_default().extend(own));
    }
    for (key, runs) in &mut runs {
        runs.sort_unstable();
        let overlap = runs.windows(2).find(|pair| pair[0].1 > pair[1].0);
        assert_eq!(overlap, None, "two replicas worked on {key} at once");
    }
    runs.values().map(Vec::len).sum()
}
