//! Builds and runs the programs that measure. Each measurement gets a process, and so a heap, of
//! its own.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use peers::workloads::Size;

use crate::rows::{Kind, Peer, Row, Side};

pub struct Programs {
    time: PathBuf,
    memory: PathBuf,
    go: PathBuf,
}

impl Programs {
    pub fn build() -> Result<Self> {
        // `cargo run` builds only the program that it runs.
        let bins = ["--bin", "measure-time", "--bin", "measure-memory"];
        let features = ["--features", if cfg!(feature = "mimalloc") { "mimalloc" } else { "" }];
        run(cargo().args(["build", "--release", "-p", "peers"]).args(bins).args(features))?;
        let this = std::env::current_exe()?;
        let directory = this.parent().context("this program is in no directory")?;
        Ok(Self {
            time: directory.join("measure-time"),
            memory: directory.join("measure-memory"),
            go: peers::go::build("bench", directory)?,
        })
    }

    /// Returns the figure and the digest of the final store.
    pub fn measure(&self, row: &Row, peer: Peer, size: Size) -> Result<(f64, u64)> {
        let program = match (peer.side, row.kind) {
            (Side::ClientGo, _) => &self.go,
            (_, Kind::Time) => &self.time,
            (_, Kind::Memory) => &self.memory,
        };
        let output = Command::new(program)
            .args([peer.name, row.workload, &size.keys.to_string(), &size.events.to_string()])
            .env_remove("GOGC")
            .env_remove("GOMEMLIMIT")
            .env_remove("GOMAXPROCS")
            .stderr(Stdio::inherit())
            .output()
            .with_context(|| format!("could not run {}", program.display()))?;
        ensure!(output.status.success(), "{} failed row {}: {}", peer.name, row.id, output.status);
        let line = String::from_utf8(output.stdout)?;
        let (figure, digest) = line.trim().split_once(' ').context("expected two numbers")?;
        Ok((figure.parse()?, digest.parse()?))
    }
}

pub fn criterion(smoke: bool) -> Result<()> {
    let mut command = cargo();
    command.args(["bench", "-p", "deltafifo", "--bench", "queue"]);
    if smoke {
        command.args(["--", "--test"]);
    }
    run(&mut command)
}

fn cargo() -> Command {
    let mut command = Command::new(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    command.current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("../.."));
    command
}

/// Keeps standard output for the report.
fn run(command: &mut Command) -> Result<()> {
    let status = command.stdout(std::io::stderr()).status().context("could not run cargo")?;
    ensure!(status.success(), "{command:?} failed: {status}");
    Ok(())
}
