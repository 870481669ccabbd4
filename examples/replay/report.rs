//! Formats the events of a replay, as a timeline or as JSON lines.

use std::fmt::Display;

use anyhow::Result;
use deltafifo::{Changes, Delta};
use serde::Serialize;

use crate::console::Console;
use crate::message::{Flaw, Object};

const LEGEND: &str =
    "What the API server sent, by line, and (->) each pop that a controller gets from the queue.";

/// The width of the timeline's left column.
const MARGIN: usize = 9;

pub struct Report<'a, 'c> {
    console: &'a mut Console<'c>,
    json: bool,
    /// What the left column says beside the next step.
    label: String,
    values: u64,
    skipped: u64,
    /// Indexed by [`Kind`].
    deltas: [u64; Kind::ALL.len()],
}

#[derive(Clone, Copy)]
enum Kind {
    Added,
    Updated,
    Deleted,
    Tombstone,
    Sync,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct JsonLine<'a> {
    key: &'a str,
    delta: &'a str,
    uid: &'a Option<String>,
    resource_version: &'a Option<String>,
}

impl<'a, 'c> Report<'a, 'c> {
    pub fn new(console: &'a mut Console<'c>, json: bool) -> Self {
        let deltas = Default::default();
        Self { console, json, label: String::new(), values: 0, skipped: 0, deltas }
    }

    pub fn is_blank(&self) -> bool {
        self.values == 0
    }

    pub fn begin_value(&mut self, line: u64) -> Result<()> {
        if self.is_blank() {
            self.narrate(LEGEND)?;
            self.narrate("")?;
        }
        self.values += 1;
        self.label = format!("line {line}");
        Ok(())
    }

    pub fn begin_end(&mut self) {
        self.label = "end".to_owned();
    }

    /// Reports something that the source did, or a consequence of it.
    pub fn step(&mut self, text: impl Display) -> Result<()> {
        let label = std::mem::take(&mut self.label);
        self.narrate(format_args!("{label:MARGIN$} {text}"))
    }

    pub fn popped(&mut self, changes: &Changes<String, Object>) -> Result<()> {
        for (index, delta) in changes.iter().enumerate() {
            let kind = Kind::of(delta);
            self.deltas[kind as usize] += 1;

            let (name, Object { key, uid, version }) = (kind.name(), &**delta.object());
            let line = if self.json {
                serde_json::to_string(&JsonLine {
                    key,
                    delta: name,
                    uid,
                    resource_version: version,
                })?
            } else {
                let arrow = if index == 0 { "->" } else { "" };
                format!("{:MARGIN$} {arrow:>4} {name:9}  {key:24} {}", "", versions(delta))
            };
            self.console.print(line)?;
        }
        Ok(())
    }

    pub fn skipped(&mut self, flaw: &Flaw) {
        self.skipped += 1;
        let key = flaw.key.as_ref().map_or(String::new(), |key| format!(" {key}"));
        self.warn(flaw.line, format_args!("skipped{key}: {}", flaw.problem));
    }

    pub fn warn(&mut self, line: u64, text: impl Display) {
        self.console.warn(format_args!("line {line}: {text}"));
    }

    pub fn summary(&mut self, objects: usize) -> Result<()> {
        let Self { values, skipped, deltas, .. } = *self;
        let kinds: Vec<_> = Kind::ALL
            .into_iter()
            .zip(deltas)
            .filter(|(_, total)| *total > 0)
            .map(|(kind, total)| match kind {
                Kind::Tombstone => count(total, kind.name()),
                _ => format!("{total} {}", kind.name()),
            })
            .collect();
        let kinds =
            if kinds.is_empty() { String::new() } else { format!(": {}", kinds.join(", ")) };

        self.narrate("")?;
        self.label = "summary".to_owned();
        let total = count(deltas.iter().sum(), "delta");
        self.step(format_args!("{} gave {total}{kinds}", count(values, "JSON value")))?;
        if skipped > 0 {
            self.step(format_args!("{skipped} skipped; see stderr"))?;
        }
        self.step(format_args!("the controller ends with {}", count(objects as u64, "object")))?;
        if deltas[Kind::Tombstone as usize] > 0 {
            self.step("a tombstone stands for a deletion that was missed: the object is gone")?;
            self.step("from a complete list, or its name is back with another uid")?;
        }
        Ok(())
    }

    pub fn flush(&mut self) -> Result<()> {
        self.console.flush()
    }

    fn narrate(&mut self, line: impl Display) -> Result<()> {
        if self.json { Ok(()) } else { self.console.print(line) }
    }
}

impl Kind {
    const ALL: [Self; 5] = [Self::Added, Self::Updated, Self::Deleted, Self::Tombstone, Self::Sync];

    fn of(delta: &Delta<Object>) -> Self {
        match delta {
            Delta::Added(_) => Self::Added,
            Delta::Updated { .. } => Self::Updated,
            Delta::Deleted(gone) if gone.is_tombstone() => Self::Tombstone,
            Delta::Deleted(_) => Self::Deleted,
            Delta::Sync(_) => Self::Sync,
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Added => "added",
            Self::Updated => "updated",
            Self::Deleted => "deleted",
            Self::Tombstone => "tombstone",
            Self::Sync => "sync",
        }
    }
}

/// Formats a delta's versions. A shortened uid is added where it is needed to tell two objects with
/// the same name apart.
fn versions(delta: &Delta<Object>) -> String {
    let (uid, version) = (or_none(&delta.object().uid), or_none(&delta.object().version));
    match delta {
        Delta::Added(_) => format!("version {version}, uid {uid:.8}"),
        Delta::Updated { old, .. } => format!("version {} to {version}", or_none(&old.version)),
        Delta::Deleted(gone) if gone.is_tombstone() => {
            format!("last seen at version {version}, uid {uid:.8}")
        }
        Delta::Deleted(_) | Delta::Sync(_) => format!("version {version}"),
    }
}

pub fn or_none(text: &Option<String>) -> &str {
    text.as_deref().unwrap_or("(none)")
}

pub fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
