//! The report, in Markdown.

use peers::figures::{rounded, table};

use crate::options::Options;
use crate::results::Results;
use crate::rows::{self, GROUPS, Group, Row};
use crate::sides::Side;
use crate::targets::judge;

pub fn render(results: &Results, options: &Options) -> String {
    let caveat = if options.smoke { "Smoke run: the figures mean nothing.\n\n" } else { "" };
    format!(
        "{caveat}Rounds: {}. A timing is the median, with the range of the rounds in brackets. \
         Memory is measured once. Lower figures are better.\n\n\
         ## Each side at its best\n\n\
         × is that side's figure ÷ deltafifo's, round by round: above 1, deltafifo is ahead.\n\n\
         {}## Targets\n\n{}\n## Every set-up\n\n{}",
        options.rounds,
        GROUPS.iter().filter_map(|group| comparison(group, results)).collect::<String>(),
        targets(results),
        set_ups(results),
    )
}

/// The table of a group that has figures, with a column for each side that has some.
fn comparison(group: &Group, results: &Results) -> Option<String> {
    let rows: Vec<_> = group.rows.iter().filter(|row| results.row(row.id).count() > 0).collect();
    let ran = |side: &Side| rows.iter().any(|row| results.best(row.id, *side).is_some());
    let sides: Vec<_> = Side::ALL.into_iter().filter(ran).collect();
    let cell = |row: &Row, side: Side| {
        let (peer, series) = results.best(row.id, side)?;
        let mut cell = rounded(series.median());
        if row.peers().filter(|peer| peer.side == side).count() > 1 {
            cell += &format!(" {}", peer.name);
        }
        if let Some(ratio) = results.ratio(row.id, side, Side::Ours).filter(|_| side != Side::Ours)
        {
            cell += &format!(", ×{ratio}");
        }
        Some(cell)
    };
    let head = ["row", "workload", "unit"].into_iter().chain(sides.iter().map(|side| side.title()));
    let body = rows.iter().map(|row| {
        let cells = sides.iter().map(|&side| cell(row, side).unwrap_or_default());
        [row.id, row.title, row.unit].map(str::to_owned).into_iter().chain(cells).collect()
    });
    let table = table(&head.collect::<Vec<_>>(), body);
    (!rows.is_empty()).then(|| format!("### {}\n\n{table}\n", group.title))
}

fn targets(results: &Results) -> String {
    let body = judge(results).into_iter().map(|target| {
        let verdict = if target.is_met() { "met" } else { "**missed**" };
        let (bound, measured) = (target.bound.to_string(), target.measured.to_string());
        vec![target.row.into(), target.what.into(), bound, measured, verdict.into()]
    });
    table(&["row", "figure", "target", "measured", "verdict"], body)
}

fn set_ups(results: &Results) -> String {
    let body = rows::all().filter(|row| results.row(row.id).count() > 0).map(|row| {
        let figures: Vec<_> =
            results.row(row.id).map(|(peer, series)| format!("{peer} {series}")).collect();
        vec![row.id.into(), row.unit.into(), figures.join("; ")]
    });
    table(&["row", "unit", "figures"], body)
}
