//! Decides whether the rules account for all that differs between two traces.

use crate::model::predict;
use crate::rules::{Pairing, Rule};
use crate::script::Script;
use crate::trace::Trace;

/// With no rule the model must give client-go's trace exactly, and with all of them ours.
/// Returns the rules without which it would not, or says where it went wrong.
pub fn judge(
    pairing: Pairing,
    script: &Script,
    ours: &Trace,
    theirs: &Trace,
) -> Result<Vec<Rule>, String> {
    let rules = pairing.rules();
    for (who, trace, rules) in [(pairing.client_go(), theirs, &[][..]), ("deltafifo", ours, rules)]
    {
        if let Some(difference) = first_difference(trace, &predict(pairing, rules, script)) {
            return Err(format!(
                "{pairing:?}, seed {}: {who}'s {difference}\n{script}",
                script.seed
            ));
        }
    }
    let is_needed = |rule: &Rule| {
        let others: Vec<_> = rules.iter().copied().filter(|other| other != rule).collect();
        ours != theirs && predict(pairing, &others, script) != *ours
    };
    Ok(rules.iter().copied().filter(is_needed).collect())
}

fn first_difference(found: &Trace, expected: &Trace) -> Option<String> {
    let pops = found.pops.len().max(expected.pops.len());
    if let Some(at) = (0..pops).find(|&at| found.pops.get(at) != expected.pops.get(at)) {
        let (found, expected) = (found.pops.get(at), expected.pops.get(at));
        return Some(format!("pop {at} is {found:?}, not {expected:?}"));
    }
    (found.store != expected.store)
        .then(|| format!("final store is {:?}, not {:?}", found.store, expected.store))
}
