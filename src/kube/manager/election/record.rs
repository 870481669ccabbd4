//! One state of a Lease, with what this crate keeps in its annotations.

use std::cmp::Ordering;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::controller::gate::Versions;
use crate::controller::mail::Mail;
use crate::store::compare_versions;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Record {
    pub(super) version: String,
    /// It is empty if the Lease is free.
    pub(super) holder: String,
    /// It is zero if the Lease has none.
    pub(super) duration: Duration,
    pub(super) term: u64,
    /// The holder's own time of its latest renewal. It is never compared with a clock.
    pub(super) renewed: String,
    pub(super) note: Option<Note>,
    pub(super) mailbox: Option<Mailbox>,
}

/// What the holder of a shard says about its term. Another program keeps the note when it takes the
/// Lease, but raises the term, which makes the note void.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Note {
    pub(super) term: u64,
    pub(super) layout: String,
    /// The last term in which a *stranger* held this Lease: another program, or another layout.
    pub(super) last_stranger: u64,
    /// A hash of the last stranger of every shard. While it stays the same, no stranger has worked, so
    /// this shard's last holder is the last that has worked on its keys.
    pub(super) epoch: Option<u64>,
    /// How long the holder works after sending a renewal.
    pub(super) right_ms: u64,
    /// Whether the holder cannot work, and would yield to a replica that can.
    pub(super) is_stalled: bool,
    /// Whether the holder has let go in good order, so that the mailbox has all that it owed.
    pub(super) is_released: bool,
    /// What a store must have reached to show all that the holder wrote, if it can say.
    pub(super) versions: Option<Versions>,
}

/// What other replicas have left for the holder, who removes it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Mailbox {
    /// The version of the Lease before the latest addition, which tells that from all others.
    pub(super) id: String,
    pub(super) mail: Mail,
    /// Whether a replica that can work offers to take over from a holder that is stalled.
    pub(super) has_offer: bool,
}

impl Record {
    /// Returns how the holder divides the keys. It is empty in a plain election.
    pub(super) fn layout(&self) -> &str {
        layout_of(&self.holder)
    }

    /// Returns the note, unless the last holder was a stranger to `layout`.
    pub(super) fn note_for(&self, layout: &str) -> Option<&Note> {
        self.note.as_ref().filter(|note| note.term == self.term && note.layout == layout)
    }

    pub(super) fn last_stranger(&self, layout: &str) -> u64 {
        self.note_for(layout).map_or(self.term, |note| note.last_stranger)
    }

    /// Returns `true` if a change from `other` to this was made by a holder or a candidate.
    pub(super) fn renews(&self, other: &Self) -> bool {
        (&self.holder, self.duration, self.term, &self.renewed)
            != (&other.holder, other.duration, other.term, &other.renewed)
    }

    pub(super) fn is_older_than(&self, other: &Self) -> bool {
        compare_versions(&self.version, &other.version) == Some(Ordering::Less)
    }
}

/// A holder's identity ends with `#` and its layout, so that the two always change together.
pub(super) fn layout_of(identity: &str) -> &str {
    identity.split_once('#').map_or("", |(_, layout)| layout)
}
