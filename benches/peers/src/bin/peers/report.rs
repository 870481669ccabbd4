//! The report, in Markdown.

use crate::options::Options;
use crate::results::{Results, rounded};
use crate::rows::{Row, Side};
use crate::targets::judge;

pub fn render(rows: &[&Row], results: &Results, options: &Options) -> String {
    let caveat = if options.smoke { "Smoke run: the figures mean nothing.\n\n" } else { "" };
    format!(
        "{caveat}Rounds: {}. A timing is the median, with the range of the rounds in brackets. \
         Memory is measured once. Lower figures are better.\n\n\
         ## Each side at its best\n\n\
         × is that side's figure ÷ deltafifo's, round by round: above 1, deltafifo is ahead.\n\n\
         {}\n## Targets\n\n{}\n## Every set-up\n\n{}",
        options.rounds,
        comparison(rows, results),
        targets(results),
        set_ups(rows, results),
    )
}

fn comparison(rows: &[&Row], results: &Results) -> String {
    let cell = |row: &Row, side: Side| {
        let (peer, series) = results.best(row.id, side)?;
        let mut cell = rounded(series.median());
        if side.peers(row).count() > 1 {
            cell += &format!(" {}", peer.name);
        }
        if side != Side::Ours {
            cell += &format!(", ×{}", results.ratio(row.id, side, Side::Ours)?);
        }
        Some(cell)
    };
    let head = ["row", "workload", "unit"].into_iter().chain(Side::ALL.map(Side::title));
    let body = rows.iter().map(|row| {
        let sides = Side::ALL.map(|side| cell(row, side).unwrap_or_default());
        [row.id, row.title, row.unit].map(str::to_owned).into_iter().chain(sides).collect()
    });
    table(&head.collect::<Vec<_>>(), body)
}

fn targets(results: &Results) -> String {
    let body = judge(results).into_iter().map(|target| {
        let verdict = if target.is_met() { "met" } else { "**missed**" };
        let (bound, measured) = (target.bound.to_string(), target.measured.to_string());
        vec![target.row.into(), target.what.into(), bound, measured, verdict.into()]
    });
    table(&["row", "figure", "target", "measured", "verdict"], body)
}

fn set_ups(rows: &[&Row], results: &Results) -> String {
    let body = rows.iter().map(|row| {
        let figures: Vec<_> =
            results.row(row.id).map(|(peer, series)| format!("{} {series}", peer.name)).collect();
        vec![row.id.into(), row.unit.into(), figures.join("; ")]
    });
    table(&["row", "unit", "figures"], body)
}

fn table(head: &[&str], body: impl Iterator<Item = Vec<String>>) -> String {
    let body: String = body.map(|cells| format!("| {} |\n", cells.join(" | "))).collect();
    format!("| {} |\n|{}\n{body}", head.join(" | "), "---|".repeat(head.len()))
}
