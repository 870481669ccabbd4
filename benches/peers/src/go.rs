//! Builds the Go programs that drive the Go peers.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

/// Builds `go/cmd/<name>` into `directory`, and returns the program's path.
pub fn build(name: &str, directory: &Path) -> Result<PathBuf> {
    let program = directory.join(format!("go-{name}{}", std::env::consts::EXE_SUFFIX));
    let status = Command::new("go")
        .current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("go"))
        .args(["build", "-buildvcs=false", "-o"])
        .arg(&program)
        .arg(format!("./cmd/{name}"))
        .status()
        .context("could not run `go`; the comparison with client-go needs Go 1.26 or later")?;
    ensure!(status.success(), "`go build ./cmd/{name}` failed: {status}");
    Ok(program)
}
