//! The built-in recording, in every mode.

use crate::support::{DRAINS, MODES, OUTAGE, final_state, run};

#[test]
fn every_mode_and_drain_ends_in_the_servers_state() {
    for mode in MODES {
        for drain in DRAINS {
            let run = run(&["--json", "--mode", mode, "--drain", drain], "").clean();
            assert_eq!(run.state(), final_state(), "{mode}, {drain}");
        }
    }
}

#[test]
fn the_missed_deletions_are_three_tombstones() {
    let mut deltas = run(&["--json"], "").clean().deltas();
    deltas.retain(|delta| delta.starts_with("tombstone"));
    assert_eq!(deltas, ["tombstone shop/db-0", "tombstone shop/cache", "tombstone shop/web-2"]);
}

#[test]
fn a_json_line_has_the_four_fields() {
    assert_eq!(
        run(&["--json"], "").stdout.lines().next().unwrap(),
        r#"{"key":"billing/report","delta":"added","uid":"55dd919b-09b3-4df1-91e9-2fe867a39c24","resourceVersion":"210"}"#
    );
}

#[test]
fn the_modes_differ_when_the_controller_is_late() {
    let late = |mode| run(&["--json", "--drain=end", "--mode", mode], "").clean().deltas();
    let prompt = run(&["--json"], "").deltas();

    assert_eq!(late("ordered"), prompt);
    let history = late("history");
    assert_eq!(history.len(), prompt.len());
    assert_eq!(
        history[..3],
        ["added billing/report", "updated billing/report", "deleted billing/report"]
    );
    let coalesce = late("coalesce");
    assert_eq!(coalesce.len(), 5);
    assert!(coalesce.iter().all(|delta| delta.starts_with("added")), "{coalesce:?}");
}

#[test]
fn the_timeline_tells_the_story_in_order() {
    let timeline = run(&[], "").clean().stdout;
    let mut rest = &*timeline;
    for step in [
        "line 1    list at version 210, page 1: 4 items, more to come",
        "line 2    list at version 210, page 2: 3 items, complete",
        "line 4    watch: MODIFIED shop/web-1",
        "-> deleted    shop/job",
        "line 11   watch expired: 410 Expired: too old resource version",
        "line 12   relist at version 229",
        "-> tombstone  shop/db-0",
        "-> tombstone  shop/cache",
        "-> tombstone  shop/web-2",
        "16 JSON values gave 24 deltas: 11 added, 7 updated, 3 deleted, 3 tombstones",
        "the controller ends with 5 objects",
    ] {
        (_, rest) = rest.split_once(step).unwrap_or_else(|| panic!("no {step:?} in\n{timeline}"));
    }
}

#[test]
fn a_file_stdin_and_the_built_in_copy_agree() {
    let built_in = run(&[], "");
    assert_eq!(run(&["-", "--mode", "history", "--drain", "each"], OUTAGE), built_in);
    assert_eq!(run(&["--", "examples/replay/outage.jsonl"], ""), built_in);
}
