//! Sets the released commit up to run today's workloads.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::programs::{PACKAGE, run};

/// Exports a commit, by default the latest release, into the target directory. Returns the manifest
/// of a package that builds this package's sources against it.
pub fn export(commit: Option<&str>, target: &Path) -> Result<PathBuf> {
    let root = Path::new(PACKAGE).join("../..");
    let latest = fs::read_to_string(root.join(".ci/released")).context("no release is named")?;
    let commit = commit.unwrap_or(latest.trim());
    let directory = target.join("released").join(commit);
    let [archive, source, package] = ["source.tar", "source", "peers"].map(|n| directory.join(n));
    fs::create_dir_all(&source)?;
    fs::create_dir_all(&package)?;

    // The files get the time of the commit, so exporting them again rebuilds nothing.
    let mut git = Command::new("git");
    run(git.current_dir(&root).args(["archive", commit, "--output"]).arg(&archive))?;
    run(Command::new("tar").arg("-xf").arg(&archive).arg("-C").arg(&source))?;

    // With the same lock file, both sides use the same builds of their dependencies.
    fs::copy(root.join("Cargo.lock"), package.join("Cargo.lock"))?;
    let manifest = package.join("Cargo.toml");
    fs::write(&manifest, include_str!("../../../released.toml").replace("$PACKAGE", PACKAGE))?;
    Ok(manifest)
}
