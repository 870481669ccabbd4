//! Pages, and the rule that only a complete list deletes.

use serde_json::{Value, json};

use crate::support::*;

/// `values`, after an object that none of their lists holds.
fn after_old(values: impl IntoIterator<Item = Value>) -> String {
    stream([object("old", 1)]) + &stream(values)
}

#[test]
fn the_last_page_deletes_what_no_page_held() {
    let input = after_old([page("5", "more", &["a"]), page("5", "", &["b"])]);
    assert_eq!(
        json_lines(input).clean().deltas(),
        ["added old", "added a", "added b", "tombstone old"]
    );
}

#[test]
fn null_items_are_an_empty_list() {
    let input = after_old([json!({"items": null})]);
    assert_eq!(json_lines(input).clean().deltas(), ["added old", "tombstone old"]);
}

#[test]
fn an_abandoned_list_keeps_its_items_and_deletes_nothing() {
    for (next, why) in [
        (Some(event("BOOKMARK", json!({}))), "a watch event came"),
        (Some(page("6", "more", &[])), "a page of another version came"),
        (None, "the input ended"),
    ] {
        let input = after_old([page("5", "more", &["a"])]) + &stream(next);
        assert_eq!(json_lines(&input).clean().deltas(), ["added old", "added a"]);
        let timeline = run(&["-"], &input).clean().stdout;
        assert!(timeline.contains(&format!("list abandoned after page 1: {why}")), "{timeline}");
    }
}

#[test]
fn a_new_list_does_not_count_the_abandoned_ones_items() {
    let input = stream([page("5", "more", &["a"]), page("6", "", &["b"])]);
    assert_eq!(json_lines(input).clean().deltas(), ["added a", "added b", "tombstone a"]);
}

#[test]
fn a_recording_that_starts_in_mid_list_keeps_what_the_missing_pages_held() {
    let known = || stream(["a", "x"].map(|name| event("MODIFIED", object(name, 1))));
    let tail = known() + &stream([page("5", "more", &["m"]), page("5", "", &["n"])]);
    let first = ["added a", "added x", "added m", "added n", "tombstone x"];
    assert_eq!(json_lines(&tail).clean().deltas(), first);
    assert!(run(&["-"], &tail).clean().stdout.contains("keeps 1 known object before its first"));

    let relisted = json_lines(tail + &stream([page("6", "", &["m", "n"])])).clean().deltas();
    assert_eq!(relisted[first.len()..], ["tombstone a"]);
    let expired = known() + &stream([event("ERROR", json!({"code": 410})), page("5", "", &["x"])]);
    assert_eq!(json_lines(expired).clean().deltas(), ["added a", "added x", "tombstone a"]);
}

#[test]
fn the_rest_of_an_abandoned_list_deletes_nothing_but_its_repetition_does() {
    let bookmark = || event("BOOKMARK", json!({}));
    let abandoned = || after_old([page("5", "more", &["a"]), bookmark()]);
    let rest = stream([page("5", "more", &["b"]), bookmark(), page("5", "", &["c"])]);
    let deltas = json_lines(abandoned() + &rest).clean().deltas();
    assert_eq!(deltas, ["added old", "added a", "added b", "added c"]);

    let again = abandoned() + &stream([page("5", "", &["a"])]);
    assert_eq!(json_lines(again).clean().deltas(), ["added old", "added a", "tombstone old"]);
}

#[test]
fn a_retried_page_or_a_bare_object_leaves_the_list_open() {
    let throttled = json!({"kind": "Status", "code": 429});
    let input =
        after_old([page("5", "more", &["a"]), throttled, object("b", 1), page("5", "", &[])]);
    assert_eq!(json_lines(input).deltas(), ["added old", "added a", "added b", "tombstone old"]);
}

#[test]
fn a_list_with_an_unreadable_part_deletes_nothing() {
    for flawed in [
        json!({"metadata": {"resourceVersion": "5", "continue": "more"}, "items": [{}]}),
        json!({"metadata": {"resourceVersion": "5", "continue": "more"}, "items": {}}),
        json!({"metadata": {"resourceVersion": "5", "continue": true}, "items": []}),
    ] {
        let run = json_lines(after_old([flawed, page("5", "", &["a"])]));
        assert_eq!(run.status, 0);
        assert_eq!(run.deltas(), ["added old", "added a"]);
        assert!(run.stderr.starts_with("replay: line 2: skipped: "), "{run:?}");
        assert!(run.stderr.contains("replay: line 3: nothing deleted"), "{run:?}");
    }
}

#[test]
fn an_unreadable_item_with_a_key_keeps_its_last_state() {
    let list = json!({"items": [{"metadata": {"name": "a", "uid": 7}}]});
    let run = json_lines(after_old([object("a", 1), list]));
    assert_eq!(run.deltas(), ["added old", "added a", "tombstone old"]);
    assert_eq!(run.stderr, "replay: line 3: skipped a: `uid` is a number, not a string\n");
}

#[test]
fn an_item_of_a_pretty_list_is_reported_with_its_own_line() {
    let input = "\n{\n \"items\": [\n  {\"metadata\": {\"name\": \"a\"}},\n  {\n  },\n  7\n ]\n}\n";
    let run = json_lines(input);
    assert_eq!(run.deltas(), ["added a"]);
    assert_eq!(
        run.stderr.lines().take(2).collect::<Vec<_>>(),
        [
            "replay: line 5: skipped: the object has no name",
            "replay: line 7: skipped: the value is a number, not an object",
        ]
    );
}
