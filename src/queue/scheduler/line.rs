//! A doubly linked list through some of the keys in the lanes, such as those of one tenant.
//!
//! It allocates nothing and holds no key, and any key leaves it in constant time.

use std::num::NonZeroU64;

use super::lanes::Lanes;
use super::rotation::TenantId;
use crate::queue::options::Priority;
use crate::util::hash::Hashed;

/// Identifies a key for as long as it stays in one lane.
#[derive(Clone, Copy)]
pub(crate) struct Ticket {
    pub(super) hash: u64,
    pub(super) priority: Priority,
    /// Rises with each key that enters any lane.
    pub(super) serial: NonZeroU64,
}

/// A key's place in its line.
pub(super) struct Node {
    pub(super) ticket: Ticket,
    /// `None` until the key is classified.
    pub(super) tenant: Option<TenantId>,
    pub(super) links: Links,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Links {
    previous: Option<Ticket>,
    pub(super) next: Option<Ticket>,
}

impl<K, P> Lanes<K, P, Node> {
    pub(super) fn find(&mut self, ticket: Ticket) -> Option<(&Hashed<K>, &mut Node)> {
        let lane = self.lane(ticket.priority);
        let found = lane.find_mut(ticket.hash, |(_, node)| node.ticket.serial == ticket.serial);
        found.map(|(key, (_, node))| (key, node))
    }

    fn links(&mut self, ticket: Option<Ticket>) -> Option<&mut Links> {
        self.find(ticket?).map(|(_, node)| &mut node.links)
    }
}

#[derive(Default)]
pub(super) struct Line {
    pub(super) first: Option<Ticket>,
    pub(super) last: Option<Ticket>,
}

impl Line {
    pub(super) fn is_empty(&self) -> bool {
        self.first.is_none()
    }

    /// Appends a key that is in the lanes, and in no line.
    pub(super) fn push<K, P>(&mut self, lanes: &mut Lanes<K, P, Node>, ticket: Ticket) {
        let previous = self.last.replace(ticket);
        match lanes.links(previous) {
            Some(links) => links.next = Some(ticket),
            None => self.first = Some(ticket),
        }
        if let Some(links) = lanes.links(Some(ticket)) {
            *links = Links { previous, next: None };
        }
    }

    /// Removes the key that has these links.
    pub(super) fn unlink<K, P>(&mut self, lanes: &mut Lanes<K, P, Node>, removed: Links) {
        match lanes.links(removed.previous) {
            Some(links) => links.next = removed.next,
            None => self.first = removed.next,
        }
        match lanes.links(removed.next) {
            Some(links) => links.previous = removed.previous,
            None => self.last = removed.previous,
        }
    }
}
