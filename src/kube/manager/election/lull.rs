//! Lets a simulation skip the renewals of an election that nothing disturbs. They would be most of its work.

use tokio::sync::watch;

use super::driver::Intent;
use super::elector::Elector;
use crate::controller::gate::Gate;
use crate::controller::hooks;
use crate::time::Time;

/// Returns when the lull has ended, with all as it would be if no time had passed. Anything that the
/// election has to act on ends the lull, for every replica.
pub(super) async fn rest(
    elector: &mut Elector,
    gate: &Gate,
    shards: u16,
    intent: &mut watch::Receiver<Intent>,
) {
    let (began, seen) = (gate.clock.now(), gate.revision());
    let terms =
        Vec::from_iter((0..shards).filter_map(|shard| Some((shard, gate.term(shard)?.deadline()))));
    terms.iter().for_each(|&(shard, _)| gate.extend(shard, Time::NEVER));
    tokio::select! {
        biased;
        () = hooks::lull(false) => {}
        _ = intent.changed() => hooks::set_lull(false),
        () = gate.changed(seen, Time::NEVER) => hooks::set_lull(false),
    }
    let span = gate.clock.now() - began;
    terms.into_iter().for_each(|(shard, until)| gate.extend(shard, until + span));
    elector.skip(span);
}
