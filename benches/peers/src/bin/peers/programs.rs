//! Builds and runs the programs that measure. Each measurement gets a process, and so a heap, of
//! its own.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use peers::workloads::Size;

use crate::rows::{Kind, Row};
use crate::sides::{Peer, Side};

const PACKAGE: &str = env!("CARGO_MANIFEST_DIR");

/// For each side, the program that times it and the one that measures its memory.
pub struct Programs(HashMap<Side, [PathBuf; 2]>);

impl Programs {
    /// Builds only what these sides need.
    pub fn build(sides: impl Iterator<Item = Side>) -> Result<Self> {
        let this = std::env::current_exe()?;
        let directory = this.parent().context("this program is in no directory")?;
        let target = directory.parent().context("there is no target directory")?;
        let go = |name| peers::go::build(name, directory).map(|both| [both.clone(), both]);
        let mut programs = HashMap::new();
        for side in sides.collect::<HashSet<_>>() {
            let built = match side {
                Side::ClientGo => go("bench")?,
                Side::StateDb => go("statedb")?,
                Side::ControllerRuntime => go("controller")?,
                Side::Ours | Side::Kube | Side::Floor => {
                    // `cargo run` builds only the program that it runs.
                    let names = ["measure-time", "measure-memory"];
                    build(names, target)?;
                    names.map(|name| directory.join(name))
                }
            };
            programs.insert(side, built);
        }
        Ok(Self(programs))
    }

    /// Returns the figure and the digest of the final store.
    pub fn measure(&self, row: &Row, peer: Peer, size: Size) -> Result<(f64, u64)> {
        let [time, memory] = &self.0[&peer.side];
        let program = match row.kind {
            Kind::Time => time,
            Kind::Memory => memory,
        };
        let output = Command::new(program)
            .args([peer.name, row.workload, &size.keys.to_string(), &size.events.to_string()])
            .env_remove("GOGC")
            .env_remove("GOMEMLIMIT")
            .env_remove("GOMAXPROCS")
            .stderr(Stdio::inherit())
            .output()
            .with_context(|| format!("could not run {}", program.display()))?;
        ensure!(output.status.success(), "{peer} failed row {}: {}", row.id, output.status);
        let line = String::from_utf8(output.stdout)?;
        let (figure, digest) = line.trim().split_once(' ').context("expected two numbers")?;
        Ok((figure.parse()?, digest.parse()?))
    }
}

fn build([time, memory]: [&str; 2], target: &Path) -> Result<()> {
    let features = if cfg!(feature = "mimalloc") { "mimalloc" } else { "" };
    let mut command = cargo();
    command.args(["build", "--release", "--bin", time, "--bin", memory, "--features", features]);
    run(command.args(["-p", "peers"]).arg("--target-dir").arg(target))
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
    command.current_dir(Path::new(PACKAGE).join("../.."));
    command
}

/// Keeps standard output for the report.
fn run(command: &mut Command) -> Result<()> {
    let status = command.stdout(std::io::stderr()).status();
    let status = status.with_context(|| format!("could not run {command:?}"))?;
    ensure!(status.success(), "{command:?} failed: {status}");
    Ok(())
}
