//! The figures of a phase, as rows of a Markdown table.

use std::time::Duration;

use crate::audit::Requests;

pub struct Figures {
    pub requests: Requests,
    /// Those that succeeded.
    pub runs: usize,
    pub duplicates: usize,
    pub cpu: Duration,
    pub wall: Duration,
    /// In MiB, like the next two.
    pub resident: f64,
    /// The part of `resident` that no file backs, which leaves out the program's code.
    pub anonymous: f64,
    pub peak: f64,
}

/// A title, the number of decimal places, and the figure.
type Column = (&'static str, usize, fn(&Figures) -> f64);

const COLUMNS: [Column; 10] = [
    ("runs", 0, |it| it.runs as f64),
    ("reads", 0, |it| it.requests.reads as f64),
    ("writes", 0, |it| it.requests.writes as f64),
    ("409s", 0, |it| it.requests.conflicts as f64),
    ("duplicates", 0, |it| it.duplicates as f64),
    ("CPU, s", 2, |it| it.cpu.as_secs_f64()),
    ("wall, s", 1, |it| it.wall.as_secs_f64()),
    ("resident, MiB", 1, |it| it.resident),
    ("anonymous, MiB", 1, |it| it.anonymous),
    ("peak, MiB", 1, |it| it.peak),
];

pub fn header() -> String {
    let titles = COLUMNS.map(|(title, ..)| title).join(" | ");
    format!("| phase | side | {titles} |\n|---|---|{}", "--:|".repeat(COLUMNS.len()))
}

/// Each figure is the median of the rounds.
pub fn row(phase: &str, side: &str, rounds: &[Figures]) -> String {
    let cells = COLUMNS.map(|(_, places, figure)| {
        let mut values = Vec::from_iter(rounds.iter().map(figure));
        values.sort_by(f64::total_cmp);
        format!("{:.places$}", values[values.len() / 2])
    });
    format!("| {phase} | {side} | {} |", cells.join(" | "))
}
