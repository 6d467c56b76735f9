//! One measure a file.

mod budget;
mod clouds;
mod controller;
mod drain;
mod estate;
mod evict;
mod fence;
mod frozen;
mod handover;
mod idle;
mod lock;
mod mark;
mod memory;
mod outcomes;
mod traffic;

use std::path::Path;

use clap::ValueEnum;

use crate::figures::Figures;
use crate::node::RealNode;

/// Those in the VM come last, since they share one and it is never idle.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Measure {
    /// How long Services are dark, and how soon their workloads are whole again
    Estate,
    /// From an event in IMDS to the mark on the Node
    Mark,
    /// From logind's signal to the first request, and from the ack to the lock's release
    Lock,
    /// The last eviction of a full node
    Evict,
    /// The last eviction under one budget
    Budget,
    /// The agent's peak memory
    Memory,
    /// The agent's peak memory and open files while etcd is frozen
    Frozen,
    /// An idle agent's CPU time and requests
    Idle,
    /// On AWS and Google Cloud: the time to the mark, idle CPU and peak memory
    Clouds,
    /// The controller in a large cluster
    Controller,
    /// From the loss of a VM until its StatefulSet's pod is Ready elsewhere
    Fence,
    /// In the VM: from one phase's last exit to the next one's SIGTERM
    Handover,
    /// In the VM: pods that exit cleanly, and in order, on 30 s of notice
    Outcomes,
    /// In the VM: the same on 10 s of notice
    ShortNotice,
    /// In the VM: failed requests through HAProxy
    Traffic,
    /// In the VM: one drain, for its picture
    Timeline,
}

impl Measure {
    pub fn name(self) -> String {
        self.to_possible_value().unwrap().get_name().into()
    }

    pub fn repeats(self) -> usize {
        match self {
            Self::Outcomes | Self::ShortNotice | Self::Traffic | Self::Timeline => 1,
            Self::Evict | Self::Budget => 7,
            Self::Estate => 5,
            Self::Handover => 4,
            _ => 3,
        }
    }

    pub async fn run(self, binary: &Path, repeats: usize, node: &mut Option<RealNode>) -> Figures {
        match self {
            Self::Estate => estate::run(binary, repeats).await,
            Self::Mark => mark::run(binary, repeats).await,
            Self::Lock => lock::run(binary, repeats).await,
            Self::Evict => evict::run(binary, repeats).await,
            Self::Budget => budget::run(binary, repeats).await,
            Self::Memory => memory::run(binary, repeats).await,
            Self::Frozen => frozen::run(binary, repeats).await,
            Self::Idle => idle::run(binary, repeats).await,
            Self::Clouds => clouds::run(binary, repeats).await,
            Self::Controller => controller::run(binary, repeats).await,
            Self::Fence => fence::run(binary, repeats).await,
            Self::Handover => handover::run(booted(node, binary).await, repeats).await,
            Self::Outcomes => outcomes::run(booted(node, binary).await, 30, repeats).await,
            Self::ShortNotice => outcomes::run(booted(node, binary).await, 10, repeats).await,
            Self::Traffic => traffic::run(booted(node, binary).await, repeats).await,
            Self::Timeline => drain::run(booted(node, binary).await).await,
        }
    }
}

async fn booted<'a>(node: &'a mut Option<RealNode>, binary: &Path) -> &'a mut RealNode {
    match node {
        Some(node) => node,
        None => node.insert(RealNode::start(binary).await),
    }
}
