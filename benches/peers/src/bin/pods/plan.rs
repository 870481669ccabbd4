//! Who is measured, in what set-up, and on what.

use std::fmt;

use anyhow::{Context, Result};

/// A choice that has a name on the command line.
pub trait Named: Copy + PartialEq + 'static {
    const NAMES: &[(Self, &str)];

    fn all() -> Vec<Self> {
        Self::NAMES.iter().map(|&(choice, _)| choice).collect()
    }

    fn name(self) -> &'static str {
        Self::NAMES.iter().find(|(choice, _)| *choice == self).expect("each has a name").1
    }

    fn named(name: &str) -> Result<Self> {
        let found = Self::NAMES.iter().find(|(_, known)| *known == name);
        found.map(|&(choice, _)| choice).with_context(|| {
            let names: Vec<_> = Self::NAMES.iter().map(|&(_, name)| name).collect();
            format!("{name:?} is none of {}", names.join(", "))
        })
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Client {
    Ours,
    KubeRuntime,
    GoJson,
    GoProtobuf,
    Floor,
}

impl Named for Client {
    const NAMES: &[(Self, &str)] = &[
        (Self::Ours, "deltafifo"),
        (Self::KubeRuntime, "kube-runtime"),
        (Self::GoJson, "client-go-json"),
        (Self::GoProtobuf, "client-go-protobuf"),
        (Self::Floor, "floor"),
    ];
}

impl Client {
    pub fn is_go(self) -> bool {
        matches!(self, Self::GoJson | Self::GoProtobuf)
    }
}

/// How much of each Pod a client keeps.
#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    Whole,
    /// All but `managedFields`.
    Trimmed,
    /// What names the Pod, and what the handler reads.
    Slim,
    /// All of it, compressed, with its metadata, its labels and what the handler reads at hand.
    Packed,
    /// Like `Packed`, but the handler unpacks each Pod to read it.
    Unpacking,
}

impl Named for Form {
    const NAMES: &[(Self, &str)] = &[
        (Self::Whole, "whole"),
        (Self::Trimmed, "trimmed"),
        (Self::Slim, "slim"),
        (Self::Packed, "packed"),
        (Self::Unpacking, "unpacking"),
    ];
}

impl Form {
    pub fn is_offered_by(self, client: Client) -> bool {
        match self {
            Self::Whole | Self::Trimmed | Self::Slim => client != Client::Floor,
            Self::Packed => matches!(client, Client::Ours | Client::GoProtobuf | Client::Floor),
            Self::Unpacking => client == Client::Ours,
        }
    }
}

/// Which Pods the server has.
#[derive(Clone, Copy, PartialEq)]
pub enum Cluster {
    /// Many workloads of different shapes and sizes.
    Mixed,
    /// Each Pod has its own owner, and random content.
    Random,
}

impl Named for Cluster {
    const NAMES: &[(Self, &str)] = &[(Self::Mixed, "mixed"), (Self::Random, "random")];
}

#[derive(Clone, Copy, PartialEq)]
pub enum Lists {
    Paged,
    Streamed,
}

impl Named for Lists {
    const NAMES: &[(Self, &str)] = &[(Self::Paged, "paged"), (Self::Streamed, "streamed")];
}

#[derive(Clone, Copy, PartialEq)]
pub struct SetUp {
    pub client: Client,
    pub form: Form,
    pub lists: Lists,
}

impl fmt::Display for SetUp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {}", self.client.name(), self.form.name(), self.lists.name())
    }
}

/// One process goes through the phases in this order.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Phase {
    Sync,
    Updates,
    Relist,
}

impl Named for Phase {
    const NAMES: &[(Self, &str)] =
        &[(Self::Sync, "sync"), (Self::Updates, "updates"), (Self::Relist, "relist")];
}

#[derive(Clone, Copy)]
pub struct Size {
    pub pods: usize,
    pub updates: usize,
    /// If this is not zero, the updates are replaced by this many rollouts of every workload.
    pub rollouts: usize,
    pub cluster: Cluster,
}

impl Size {
    /// How many Pods the relist finds changed. It finds as many gone.
    pub fn changed(self) -> usize {
        self.pods / 100
    }

    /// How many changes a handler is due in the phase.
    pub fn changes(self, phase: Phase) -> usize {
        match phase {
            Phase::Sync => self.pods,
            Phase::Updates if self.rollouts > 0 => 2 * self.rollouts * self.pods,
            Phase::Updates => self.updates,
            Phase::Relist => 2 * self.changed(),
        }
    }
}
