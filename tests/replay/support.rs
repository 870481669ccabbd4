//! Builds the example, runs it, and writes input for it.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Output, Stdio};
use std::sync::LazyLock;
use std::thread;

use serde_json::{Value, json};

pub const OUTAGE: &str = include_str!("../../examples/replay/outage.jsonl");
pub const KUBECTL_GET: &str = include_str!("../data/kubectl-get.json");
pub const MODES: [&str; 3] = ["history", "coalesce", "ordered"];
pub const DRAINS: [&str; 2] = ["each", "end"];

/// `cargo test --test replay` builds no examples, and one that is lying around may be stale.
static BINARY: LazyLock<PathBuf> = LazyLock::new(|| {
    let build = Command::new(env!("CARGO"))
        .args(["build", "--example", "replay", "--message-format", "json-render-diagnostics"])
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .output()
        .unwrap();
    assert!(build.status.success(), "{}", String::from_utf8_lossy(&build.stderr));
    serde_json::Deserializer::from_slice(&build.stdout)
        .into_iter::<Value>()
        .find_map(|message| message.unwrap()["executable"].as_str().map(PathBuf::from))
        .expect("cargo names the executable")
});

/// The example, with all three streams piped.
pub fn command(args: &[&str]) -> Command {
    let mut command = Command::new(&*BINARY);
    command.args(args).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

pub fn run(args: &[&str], input: impl AsRef<[u8]>) -> Run {
    Run::of(&mut command(args), input.as_ref())
}

pub fn json_lines(input: impl AsRef<[u8]>) -> Run {
    run(&["-", "--json"], input)
}

#[derive(Debug, PartialEq)]
pub struct Run {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    pub fn of(command: &mut Command, input: &[u8]) -> Self {
        let mut child = command.spawn().unwrap();
        let mut stdin = child.stdin.take().unwrap();
        thread::scope(|scope| {
            // The write fails if the example stops early, which the caller sees in the status.
            scope.spawn(move || stdin.write_all(input));
            child.wait_with_output().unwrap().into()
        })
    }

    #[track_caller]
    pub fn clean(self) -> Self {
        assert_eq!((self.status, &*self.stderr), (0, ""));
        self
    }

    pub fn lines(&self) -> impl Iterator<Item = Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap())
    }

    /// The `--json` lines, each as "added a".
    pub fn deltas(&self) -> Vec<String> {
        self.lines()
            .map(|line| format!("{} {}", text(&line["delta"]), text(&line["key"])))
            .collect()
    }

    /// Applies the `--json` lines to an empty map, and fails on an impossible step.
    pub fn state(&self) -> Value {
        let mut state = BTreeMap::new();
        for line in self.lines() {
            let key = text(&line["key"]).to_owned();
            let object = json!({"uid": line["uid"], "resourceVersion": line["resourceVersion"]});
            let possible = match text(&line["delta"]) {
                "added" => state.insert(key, object).is_none(),
                "updated" => state.insert(key, object).is_some_and(|old| old["uid"] == line["uid"]),
                "deleted" | "tombstone" => {
                    state.remove(&key).is_some_and(|old| old["uid"] == line["uid"])
                }
                _ => false,
            };
            assert!(possible, "impossible step: {line}");
        }
        json!(state)
    }
}

impl From<Output> for Run {
    fn from(output: Output) -> Self {
        Self {
            status: output.status.code().expect("no signal ends the example"),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

/// The server's own state at the end of the outage.
pub fn final_state() -> Value {
    serde_json::from_str(include_str!("../data/outage.final.json")).unwrap()
}

pub fn object(name: &str, version: u32) -> Value {
    json!({"metadata": {"name": name, "uid": "u", "resourceVersion": version.to_string()}})
}

pub fn event(kind: &str, object: Value) -> Value {
    json!({"type": kind, "object": object})
}

pub fn page(version: &str, token: &str, names: &[&str]) -> Value {
    let items: Vec<_> = names.iter().map(|name| object(name, 1)).collect();
    json!({"metadata": {"resourceVersion": version, "continue": token}, "items": items})
}

/// One value a line.
pub fn stream(values: impl IntoIterator<Item = Value>) -> String {
    values.into_iter().map(|value| format!("{value}\n")).collect()
}
