//! The operators that are compared, and the process of one.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use tokio::time::sleep;

use crate::harness::Program;

/// Far longer than the slowest phase takes.
pub const PATIENCE: Duration = Duration::from_secs(900);

static GO: LazyLock<&str> = LazyLock::new(|| {
    let program = concat!(env!("CARGO_TARGET_TMPDIR"), "/shops-controller-runtime");
    let mut go = Command::new("go");
    go.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../benches/peers/go"));
    let built = go.args(["build", "-o", program, "./cmd/operator"]).status();
    assert!(built.expect("controller-runtime needs Go").success());
    program
});

pub const SIDES: [&str; 5] =
    ["deltafifo", "controller-runtime", "controller-runtime-tuned", "kube-runtime", "floor"];

#[derive(Clone, Copy)]
pub struct Side {
    program: &'static str,
    variant: Option<&'static str>,
}

impl Side {
    /// Builds its program, if cargo has not.
    pub fn named(name: &str) -> Self {
        let (program, variant) = match name {
            "deltafifo" => (env!("CARGO_BIN_EXE_shops-deltafifo"), None),
            "controller-runtime" => (*GO, None),
            "controller-runtime-tuned" => (*GO, Some("tuned")),
            "kube-runtime" => (env!("CARGO_BIN_EXE_shops-kube-runtime"), None),
            "floor" => (env!("CARGO_BIN_EXE_shops-floor"), None),
            _ => unreachable!("the options are checked"),
        };
        Self { program, variant }
    }

    /// The floor cannot tell what is there already, so it has no restart and no requeues.
    pub fn is_floor(self) -> bool {
        self.program == env!("CARGO_BIN_EXE_shops-floor")
    }

    pub fn start(self, kubeconfig: &Path, shops: usize, period: Duration) -> Operator {
        let (shops, period) = (shops.to_string(), period.as_millis().to_string());
        let arguments = Vec::from_iter([&*shops, &*period].into_iter().chain(self.variant));
        Operator { program: Program::run(self.program, kubeconfig, &arguments), signals: 0 }
    }
}

/// `programs/tally.rs` describes what it prints. Dropping it kills it.
pub struct Operator {
    program: Program,
    signals: usize,
}

impl Operator {
    /// Waits until every shop has run so often in the present count.
    pub async fn has_run_all(&self, times: usize) {
        let line = format!("count {}: all ran {times} times\n", self.signals);
        let deadline = Instant::now() + PATIENCE;
        while !self.program.output().contains(&line) {
            let has_ended = self.proc("status").contains("(zombie)");
            assert!(!has_ended && Instant::now() < deadline, "no {line:?}: {}", self.program.log());
            sleep(Duration::from_millis(20)).await;
        }
    }

    /// Returns the runs of the present count, and begins the next.
    pub async fn take_runs(&mut self) -> usize {
        let start = format!("count {}: total ", self.signals);
        self.program.signal("USR1");
        self.signals += 1;
        let output = self.program.prints(&start).await;
        output.lines().find_map(|line| line.strip_prefix(&start)).unwrap().parse().unwrap()
    }

    /// User and system time, which Linux gives in hundredths of a second.
    pub fn cpu(&self) -> Duration {
        let stat = self.proc("stat");
        let times = stat.rsplit_once(") ").unwrap().1.split(' ').skip(11).take(2);
        times.map(|ticks| Duration::from_millis(10) * ticks.parse().unwrap()).sum()
    }

    /// A figure of `/proc/PID/status`, such as `VmRSS`.
    pub fn mebibytes(&self, name: &str) -> f64 {
        let status = self.proc("status");
        let line = status.lines().find(|line| line.starts_with(name)).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap() / 1024.0
    }

    fn proc(&self, file: &str) -> String {
        fs::read_to_string(format!("/proc/{}/{file}", self.program.id())).unwrap()
    }
}
