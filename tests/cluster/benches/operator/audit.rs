//! Counts the operator's requests in the server's audit log, which holds no one else's.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};

use serde::Deserialize;

use crate::harness::Cluster;

const LOG: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/operator-audit.log");
const FLAGS: &str = concat!(
    "--service-cluster-ip-range=10.0.0.0/16 --audit-log-maxsize=100000 --audit-log-path=",
    env!("CARGO_TARGET_TMPDIR"),
    "/operator-audit.log --audit-policy-file=",
    env!("CARGO_MANIFEST_DIR"),
    "/benches/operator/audit-policy.yaml",
);

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Requests {
    /// Gets, lists, watches and discovery.
    pub reads: usize,
    pub writes: usize,
    /// Answers with status 409, which is both `Conflict` and `AlreadyExists`.
    pub conflicts: usize,
}

pub struct Audit {
    log: BufReader<File>,
    /// The start of a line that the server is still writing.
    line: Vec<u8>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Event<'a> {
    stage: &'a str,
    verb: &'a str,
    response_status: Option<Status>,
}

#[derive(Deserialize)]
struct Status {
    code: u16,
}

impl Audit {
    /// Starts a server that keeps the log, and has an address for each shop's Service.
    pub async fn start_cluster() -> (Cluster, Self) {
        let cluster = Cluster::start_with(FLAGS).await;
        let mut audit = Self { log: BufReader::new(File::open(LOG).unwrap()), line: Vec::new() };
        // A run that was killed leaves its log behind.
        audit.add_new(&mut Requests::default());
        (cluster, audit)
    }

    /// Adds the requests since the last call.
    pub fn add_new(&mut self, requests: &mut Requests) {
        while self.log.read_until(b'\n', &mut self.line).unwrap() > 0 && self.line.ends_with(b"\n")
        {
            let event: Event = serde_json::from_slice(&self.line).unwrap();
            match (event.verb, event.stage) {
                // A watch is logged when it starts, and again when it ends.
                ("watch", "ResponseComplete") => {}
                ("get" | "list" | "watch", _) => requests.reads += 1,
                _ => requests.writes += 1,
            }
            let is_conflict = event.response_status.is_some_and(|status| status.code == 409);
            requests.conflicts += usize::from(is_conflict);
            self.line.clear();
        }
    }
}

impl Drop for Audit {
    fn drop(&mut self) {
        let _ = fs::remove_file(LOG);
    }
}
