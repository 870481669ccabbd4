//! The same seeded scripts on this crate and on the real client-go. See `docs/conformance.md`.

mod client_go;
mod generate;
mod judge;
mod model;
mod ours;
mod rules;
mod script;
mod trace;

use std::collections::BTreeMap;
use std::process::Command;

use deltafifo::Mode;

use crate::judge::judge;
use crate::rules::{Pairing, Rule};
use crate::script::Script;
use crate::trace::{Call, Trace};

const SCRIPTS: u64 = 10_000;

#[test]
fn history_differs_from_delta_fifo_only_by_the_rules() {
    differs_only_by_the_rules(Pairing::History);
}

#[test]
fn ordered_differs_from_real_fifo_only_by_the_rules() {
    differs_only_by_the_rules(Pairing::Ordered);
}

#[test]
fn ordered_differs_from_atomic_real_fifo_only_by_the_rules() {
    differs_only_by_the_rules(Pairing::Atomic);
}

#[test]
fn history_equals_delta_fifo_where_no_rule_applies() {
    equal_where_no_rule_applies(Pairing::History);
}

#[test]
fn ordered_equals_real_fifo_where_no_rule_applies() {
    equal_where_no_rule_applies(Pairing::Ordered);
}

#[test]
fn ordered_equals_atomic_real_fifo_where_no_rule_applies() {
    equal_where_no_rule_applies(Pairing::Atomic);
}

fn differs_only_by_the_rules(pairing: Pairing) {
    let scripts: Vec<_> = (0..SCRIPTS).map(generate::any).collect();
    let mut counts = BTreeMap::<Rule, usize>::new();
    for (script, theirs) in scripts.iter().zip(client_go::run(pairing, &scripts)) {
        let ours = ours::run(pairing, script);
        let rules = judge(pairing, script, &ours, &theirs).unwrap_or_else(|why| panic!("{why}"));
        rules.into_iter().for_each(|rule| *counts.entry(rule).or_default() += 1);
    }
    println!("{pairing:?}: of {SCRIPTS} scripts, each rule is needed by {counts:#?}");
    assert_eq!(counts.into_keys().collect::<Vec<_>>(), pairing.rules());
}

fn equal_where_no_rule_applies(pairing: Pairing) {
    let scripts: Vec<_> = (0..SCRIPTS).map(|seed| generate::ruleless(pairing, seed)).collect();
    let mut counts = BTreeMap::<&str, u64>::new();
    for (script, theirs) in scripts.iter().zip(client_go::run(pairing, &scripts)) {
        assert_eq!(ours::run(pairing, script), theirs, "{script}");
        for call in theirs.pops.iter().flatten() {
            let kind = match call {
                Call::Add(_) => "add",
                Call::Update(old, new) if old == new => "sync",
                Call::Update(..) => "update",
                Call::Delete(_) => "delete",
                Call::Tombstone(_) => "tombstone",
            };
            *counts.entry(kind).or_default() += 1;
        }
    }
    println!("{pairing:?}: {SCRIPTS} scripts agree exactly, in these calls: {counts:#?}");
    // Avoiding the rules must not have left the scripts trivial.
    assert_eq!(counts.values().filter(|&&count| count >= SCRIPTS / 2).count(), 5);
}

/// Each makes one small change to a trace, if the trace has a place for it.
const PLANTS: [fn(&mut Trace) -> Option<()>; 6] = [
    |trace| trace.pops.iter_mut().find_map(Vec::pop).map(drop),
    |trace| trace.store.pop().map(drop),
    |trace| {
        let at = trace.pops.windows(2).position(|pair| pair[0] != pair[1])?;
        trace.pops.swap(at, at + 1);
        Some(())
    },
    |trace| {
        change_a_call(trace, |call| match call {
            Call::Tombstone(last) => Some(Call::Delete(last)),
            _ => None,
        })
    },
    |trace| {
        change_a_call(trace, |call| match call {
            Call::Update(old, new) if old != new => Some(Call::Update(new, new)),
            _ => None,
        })
    },
    |trace| {
        change_a_call(trace, |call| match call {
            Call::Update(_, new) => Some(Call::Add(new)),
            _ => None,
        })
    },
];

fn change_a_call(trace: &mut Trace, change: fn(Call) -> Option<Call>) -> Option<()> {
    trace.pops.iter_mut().flatten().find_map(|call| change(*call).map(|changed| *call = changed))
}

#[test]
fn a_difference_planted_on_either_side_is_caught() {
    let scripts: Vec<_> = (0..100).map(generate::any).collect();
    for pairing in Pairing::ALL {
        let mut caught = [0; PLANTS.len()];
        for (script, theirs) in scripts.iter().zip(client_go::run(pairing, &scripts)) {
            let sound = [ours::run(pairing, script), theirs];
            assert!(judge(pairing, script, &sound[0], &sound[1]).is_ok());
            for (plant, caught) in PLANTS.iter().zip(&mut caught) {
                for side in 0..sound.len() {
                    let mut traces = sound.clone();
                    if plant(&mut traces[side]).is_some() {
                        assert!(judge(pairing, script, &traces[0], &traces[1]).is_err());
                        *caught += 1;
                    }
                }
            }
        }
        assert!(!caught.contains(&0), "{caught:?}");
    }
}

#[test]
fn a_queue_in_the_wrong_mode_is_caught() {
    let scripts: Vec<_> = (0..100).map(generate::any).collect();
    let is_caught = |(script, theirs): (&Script, Trace)| {
        judge(Pairing::History, script, &ours::run_in(Mode::Coalesce, 1, script), &theirs).is_err()
    };
    assert!(scripts.iter().zip(client_go::run(Pairing::History, &scripts)).any(is_caught));
}

#[test]
fn the_dispatch_on_the_go_side_agrees_with_a_real_informer() {
    let status = Command::new("go")
        .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/go"))
        .args(["test", "./informer"])
        .status()
        .expect("this test needs Go 1.26 or later");
    assert!(status.success());
}

#[test]
fn the_docs_list_every_rule() {
    let docs = include_str!("../../../../docs/conformance.md");
    for rule in Pairing::ALL.into_iter().flat_map(Pairing::rules) {
        assert!(docs.contains(&format!("| `{rule:?}` |")), "{rule:?}");
    }
}
