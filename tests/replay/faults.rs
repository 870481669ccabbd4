//! Input that is wrong, broken or hostile.

use serde_json::json;

use crate::support::*;

/// `middle` on line 2, between two good objects.
fn between(middle: impl AsRef<[u8]>) -> Vec<u8> {
    let (first, last) = (stream([object("a", 1)]), stream([object("z", 1)]));
    [first.as_bytes(), middle.as_ref(), b"\n", last.as_bytes()].concat()
}

fn nested(depth: usize) -> String {
    let (open, close) = ("[".repeat(depth - 1), "]".repeat(depth - 1));
    format!(r#"{{"metadata": {{"name": "deep"}}, "spec": {open}{close}}}"#)
}

#[test]
fn valid_json_that_makes_no_sense_is_reported_and_skipped() {
    for (value, problem) in [
        (json!({"metadata": {"name": ""}}), "the object has no name"),
        (event("MODIFIED", json!({})), "the object has no name"),
        (event("DELETED", json!({})), "the object has no name"),
        (event("ADDED", json!(null)), "the value is null, not an object"),
        (event("PATCHED", object("b", 1)), "unknown event type `PATCHED`"),
        (json!({"type": 1, "object": {}}), "the event's `type` is a number, not a string"),
        (json!({"metadata": []}), "`metadata` is an array, not an object"),
        (json!({"metadata": {"name": 1}}), "`name` is a number, not a string"),
        (json!({"metadata": {"name": "b", "namespace": {}}}), "`namespace` is an object"),
        (json!([[object("b", 1)]]), "the value is an array"),
        (json!("b"), "the value is a string"),
        (json!(-1.5), "the value is a number"),
        (json!(true), "the value is a boolean"),
        (json!(null), "the value is null"),
        (
            json!({"kind": "Status", "code": 403, "reason": "Forbidden", "message": "no"}),
            "a Status from the server: 403 Forbidden: no",
        ),
    ] {
        let run = json_lines(between(value.to_string()));
        assert_eq!(run.deltas(), ["added a", "added z"]);
        assert_eq!((run.status, run.stderr.lines().count()), (0, 1), "{run:?}");
        assert!(run.stderr.starts_with("replay: line 2: skipped"), "{run:?}");
        assert!(run.stderr.contains(problem), "{run:?}");
    }
}

#[test]
fn a_number_does_not_swallow_the_start_of_the_next_value() {
    assert_eq!(json_lines(format!("1{}", object("a", 1))).deltas(), ["added a"]);
}

#[test]
fn an_unreadable_deletion_with_a_key_is_a_tombstone() {
    let deletion = event("DELETED", json!({"metadata": {"name": "a", "resourceVersion": 2}}));
    let run = json_lines(between(deletion.to_string()));
    assert_eq!(run.deltas(), ["added a", "tombstone a", "added z"]);
    assert!(run.stderr.contains("line 2: deleting a by its key alone"), "{run:?}");
}

#[test]
fn only_a_410_is_an_expired_watch() {
    let error = event("ERROR", json!({"code": 500, "reason": "InternalError"}));
    let timeline = run(&["-"], stream([error])).clean().stdout;
    assert!(timeline.contains("watch failed: 500 InternalError\n"), "{timeline}");
}

#[test]
fn broken_json_delivers_what_came_before_and_names_its_line() {
    for (middle, message) in [
        (&br#"{"a": 1,}"#[..], "at line 2 column 9"),
        (br#"{"a": [[{"b": ?}]]}"#, "expected value at line 2 column 15"),
        (br#"{"a": "cut"#, "control character"),
        (br#"{"a": 1"#, "expected `,` or `}` at line 3 column 1"),
        (b"{\"a\": \"r\xe9gl\xe9\"}", "not valid JSON in UTF-8: invalid unicode"),
        (b"\xff", "line 2: this is not JSON"),
        (b"\xef\xbf\xbb", "line 2: this is not JSON"),
    ] {
        for drain in DRAINS {
            let run = run(&["-", "--json", "--drain", drain], between(middle));
            assert_eq!(run.status, 1);
            assert_eq!(run.deltas(), ["added a"]);
            assert!(run.stderr.contains("line 2") && run.stderr.contains(message), "{run:?}");
        }
    }
}

#[test]
fn no_depth_is_too_much() {
    assert_eq!(json_lines(nested(100_000)).clean().deltas(), ["added deep"]);
}

#[test]
fn a_name_with_half_a_character_is_skipped_on_its_own_line() {
    let run = json_lines(between("{\"items\": [\n{\"metadata\": {\n\"name\": \"\\ud800\"}}]}"));
    assert_eq!(run.deltas(), ["added a", "added z"]);
    assert!(run.stderr.contains("line 4: skipped: `name` has half of a surrogate pair"), "{run:?}");
}

#[test]
fn a_page_that_is_cut_off_applies_nothing() {
    let run = json_lines(stream([object("a", 1)]) + r#"{"items": [{"metadata": {"name": "b"}}]"#);
    assert_eq!(run.status, 1);
    assert_eq!(run.deltas(), ["added a"]);
    assert!(run.stderr.starts_with("replay: line 2: ") && run.stderr.contains("EOF"), "{run:?}");
}

#[test]
fn no_echoed_text_carries_a_control_code() {
    const HOSTILE: &str = "\x1b[2J\r\n\x07\x7f\u{9b}\u{202e}\u{2066}\u{200b}\u{2028}\u{e0001}";
    let metadata = json!({"name": HOSTILE, "uid": HOSTILE, "resourceVersion": HOSTILE});
    let status = json!({"kind": "Status", "reason": HOSTILE, "message": HOSTILE});
    let input = stream([
        page(HOSTILE, "", &[]),
        json!({"metadata": metadata}),
        json!({"metadata": {"name": HOSTILE, "uid": 1}}),
        event("BOOKMARK", json!({"metadata": metadata})),
        event(HOSTILE, json!({})),
        event("ERROR", status.clone()),
        status,
    ]);

    let json = json_lines(&input);
    assert_eq!(json.state(), json!({HOSTILE: {"uid": HOSTILE, "resourceVersion": HOSTILE}}));
    for Run { stdout, stderr, .. } in [json, run(&["-"], &input)] {
        assert_eq!(stderr.lines().count(), 3, "{stderr}");
        let output = stdout + &stderr;
        assert!(output.chars().all(|c| matches!(c, ' '..='~' | '\n')), "{output:?}");
    }
}
