//! Divides the shards evenly among the live replicas. Each replica works this out for itself from
//! the same Leases, so they agree without a coordinator.

/// The state of a shard.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Owner {
    Nobody,
    /// The live replica at this position.
    Replica(usize),
    /// A replica that is leaving, or has died.
    Other,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Share {
    /// How many shards the replica should have.
    pub(super) quota: usize,
    /// The free shards that it should take.
    pub(super) take: Vec<u16>,
}

/// Returns the share of the replica at the position `me`, out of `replicas`.
pub(super) fn share(shards: &[Owner], replicas: usize, me: usize) -> Share {
    let mut held = vec![0; replicas];
    for owner in shards {
        if let Owner::Replica(position) = owner
            && let Some(count) = held.get_mut(*position)
        {
            *count += 1;
        }
    }
    let (least, extra) = (shards.len() / replicas.max(1), shards.len() % replicas.max(1));
    // The extra shards stay with replicas that already have one, so that as few move as possible.
    let mut order: Vec<(usize, usize)> = held.into_iter().enumerate().collect();
    order.sort_by_key(|&(_, held)| held <= least);

    let mut free = (0..).zip(shards).filter(|(_, owner)| **owner == Owner::Nobody);
    for (rank, (position, held)) in order.into_iter().enumerate() {
        let quota = least + usize::from(rank < extra);
        let take = free.by_ref().take(quota.saturating_sub(held)).map(|(shard, _)| shard).collect();
        if position == me {
            return Share { quota, take };
        }
    }
    Share { quota: 0, take: Vec::new() }
}
