//! Where the Pods come from: the replay server, or a real one.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use crate::plan::{Form, Named, Phase, Size};
use crate::process::Process;

const LOCAL_APISERVER: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/cluster/local-apiserver");

pub struct Server {
    /// A URL, or the path of a kubeconfig.
    pub address: String,
    /// For each phase, the digest of the Pods in each form.
    digests: Vec<[u64; 3]>,
    kind: Kind,
}

enum Kind {
    Replay(Process),
    Real { _stops_it: Process },
}

impl Server {
    pub fn replay(go: &Path, size: Size) -> Result<Self> {
        let counts =
            [size.pods, size.updates, size.rollouts, size.changed()].map(|count| count.to_string());
        let mut process =
            Process::spawn(Command::new(go).args(["serve", size.cluster.name()]).args(counts))?;
        let address = process.expect("url")?;
        let digests = Phase::all().iter().map(|_| digests(&mut process)).collect::<Result<_>>()?;
        Ok(Self { address, digests, kind: Kind::Replay(process) })
    }

    /// Starts an empty one with its state in `directory`, and creates the Pods.
    pub fn real(go: &Path, directory: &Path, size: Size) -> Result<Self> {
        if directory.exists() {
            fs::remove_dir_all(directory)?;
        }
        let guard = Process::spawn(Command::new(LOCAL_APISERVER).arg("guard").arg(directory))?;
        let status = Command::new(LOCAL_APISERVER).arg("up").arg(directory).status()?;
        ensure!(status.success(), "kube-apiserver did not start");
        let address = directory.join("admin.kubeconfig").display().to_string();
        let mut load = Command::new(go);
        let mut load = Process::spawn(load.args([
            "load",
            &address,
            size.cluster.name(),
            &size.pods.to_string(),
        ]))?;
        let digests = vec![digests(&mut load)?];
        Ok(Self { address, digests, kind: Kind::Real { _stops_it: guard } })
    }

    /// Gets ready for a new client.
    pub fn rewind(&mut self) -> Result<()> {
        if let Kind::Replay(process) = &mut self.kind {
            process.tell("rewind")?;
            process.expect("rewound")?;
        }
        Ok(())
    }

    /// Does the server's part to begin a phase, and returns when the phase began. A relist begins
    /// with the client's request, since clients wait for different, random times after a 410.
    pub fn begin(&mut self, phase: Phase) -> Result<Instant> {
        match (&mut self.kind, phase) {
            (Kind::Real { .. }, _) | (_, Phase::Sync) => {}
            (Kind::Replay(process), Phase::Updates) => process.tell("update")?,
            (Kind::Replay(process), Phase::Relist) => {
                process.tell("expire")?;
                process.expect("relisting")?;
            }
        }
        Ok(Instant::now())
    }

    pub fn digest(&self, phase: Phase, form: Form) -> u64 {
        let [whole, trimmed, slim] = self.digests[phase as usize];
        match form {
            Form::Trimmed => trimmed,
            Form::Slim => slim,
            Form::Whole | Form::Packed | Form::Unpacking => whole,
        }
    }
}

fn digests(process: &mut Process) -> Result<[u64; 3]> {
    let line = process.expect("digests")?;
    let digests = line.split(' ').map(str::parse).collect::<Result<Vec<u64>, _>>()?;
    digests.try_into().ok().context("expected a digest for each form")
}
