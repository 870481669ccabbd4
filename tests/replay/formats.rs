//! The forms in which servers, kubectl and shells write the same stream.

use serde_json::{Value, json};

use crate::support::*;

fn outage_values() -> impl Iterator<Item = Value> {
    OUTAGE.lines().map(|line| serde_json::from_str(line).unwrap())
}

fn utf16(text: &str, order: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(order).collect()
}

#[test]
fn layout_and_encoding_do_not_matter() {
    let crlf = OUTAGE.replace('\n', "\r\n");
    let pretty: String = outage_values().map(|value| format!("{value:#}\n")).collect();
    let expected = json_lines(OUTAGE).clean();
    for (form, input) in [
        ("pretty", pretty.into_bytes()),
        ("an array", Value::from_iter(outage_values()).to_string().into()),
        ("one line", OUTAGE.replace('\n', "").into()),
        ("blank lines", OUTAGE.replace('\n', "\n\n \t\n").into()),
        ("BOM", format!("\u{feff}{OUTAGE}").into()),
        ("joined files with BOMs", OUTAGE.replace('\n', "\n\u{feff}").into()),
        ("UTF-16 LE", utf16(&crlf, u16::to_le_bytes)),
        ("UTF-16 BE", utf16(&crlf, u16::to_be_bytes)),
        ("CRLF", crlf.into()),
    ] {
        assert_eq!(json_lines(input), expected, "{form}");
    }
}

#[test]
fn utf16_keeps_names_and_lines() {
    let input = stream([object("準備🦀", 1), json!({})]);
    let run = json_lines(utf16(&input, u16::to_le_bytes));
    assert_eq!(run.deltas(), ["added 準備🦀"]);
    assert_eq!(run.stderr, "replay: line 2: skipped: the object has no name\n");
}

#[test]
fn empty_input_is_no_error() {
    for input in [&b""[..], b" \r\n", b"\xef\xbb\xbf", b"\xff\xfe"] {
        assert_eq!(json_lines(input).clean().stdout, "");
    }
}

#[test]
fn kubectls_list_is_complete() {
    assert_eq!(json_lines(KUBECTL_GET).clean().state(), final_state());
    let after_a_stale_object = format!("{}{KUBECTL_GET}", object("stale", 1));
    assert_eq!(json_lines(after_a_stale_object).clean().state(), final_state());
}

#[test]
fn kubectls_watch_events_need_no_list() {
    let events = [("ADDED", 1), ("MODIFIED", 2), ("BOOKMARK", 3), ("DELETED", 4), ("DELETED", 4)];
    let input: String =
        events.map(|(kind, version)| format!("{:#}\n", event(kind, object("a", version)))).concat();
    assert_eq!(json_lines(input).clean().deltas(), ["added a", "updated a", "deleted a"]);
}

#[test]
fn a_bare_object_is_an_update() {
    let secret = json!({"type": "Opaque", "metadata": {"name": "a", "resourceVersion": "2"}});
    let input = stream([object("a", 1), object("a", 1), secret]);
    assert_eq!(json_lines(input).clean().deltas(), ["added a", "updated a"]);
}

#[test]
fn only_the_name_is_required() {
    let input = stream([
        json!({"metadata": {"name": "a", "namespace": "", "uid": null}}),
        json!({"metadata": {"name": "a", "namespace": "n"}}),
    ]);
    let unknown = json!({"uid": null, "resourceVersion": null});
    assert_eq!(json_lines(input).clean().state(), json!({"a": unknown, "n/a": unknown}));
}

#[test]
fn yaml_and_tables_get_a_hint() {
    for input in [
        "apiVersion: v1\nitems: []\n",
        "---\nkind: Pod\n",
        "- name: a\n",
        "# pods\n",
        "NAME    READY   STATUS\nweb-1   1/1     Running\n",
        "3scale   1/1     Running\n",
        "nullmailer   1/1     Running\n",
    ] {
        let run = run(&["-"], input);
        assert_eq!((run.status, &*run.stdout), (1, ""));
        assert!(run.stderr.starts_with("replay: line 1: "), "{run:?}");
        assert!(run.stderr.ends_with("use `-o json`\n"), "{run:?}");
    }
}
