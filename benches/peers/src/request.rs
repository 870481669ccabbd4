//! The command line of the programs that take one measurement each.

use anyhow::{Result, bail};

use crate::workloads::Size;

/// Reads `PEER WORKLOAD KEYS EVENTS`, has `measure` do it, and prints the figure and the digest.
pub fn serve(measure: impl FnOnce(&str, &str, Size) -> Option<(f64, u64)>) -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [peer, workload, keys, events] = arguments.as_slice() else {
        bail!("expected PEER WORKLOAD KEYS EVENTS");
    };
    let size = Size { keys: keys.parse()?, events: events.parse()? };
    let Some((figure, digest)) = measure(peer, workload, size) else {
        bail!("{peer} has no workload called {workload}");
    };
    println!("{figure} {digest}");
    Ok(())
}
