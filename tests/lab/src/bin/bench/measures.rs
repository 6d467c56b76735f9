//! One measure a file.

mod budget;
mod clouds;
mod controller;
mod drain;
mod estate;
mod evict;
mod exports;
mod fence;
mod frozen;
mod handover;
mod idle;
mod lock;
mod mark;
mod memory;
mod outcomes;
mod replace;
mod traffic;

use std::path::{Path, PathBuf};

use clap::ValueEnum;

use crate::figures::Figures;
use crate::node::RealNode;

#[derive(clap::Args)]
pub struct Binaries {
    #[arg(long, env = "BENCH_BINARY", hide = true)]
    binary: PathBuf,
    #[arg(long, env = "BENCH_CARGO_BINARY", hide = true)]
    cargo_binary: PathBuf,
}

/// Those in the VM come last, since they share one and it is never idle.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Measure {
    /// How long Services are dark, and how soon their workloads are whole again
    Estate,
    /// From the loss of a VM until its StatefulSet's pod is Ready elsewhere
    Fence,
    /// An idle agent's CPU time and requests
    Idle,
    /// From the mark to a replacement, and from its readiness to the old pod's eviction
    Replace,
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
    /// The same, for the binary of `cargo build --release`
    CargoMemory,
    /// The agent's peak memory and open files while etcd is frozen
    Frozen,
    /// On AWS and Google Cloud: the time to the mark, idle CPU and peak memory
    Clouds,
    /// The controller in a large cluster
    Controller,
    /// `plan` and `check` on exports of a large cluster
    Exports,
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
            Self::Timeline => 1,
            Self::Evict => 9,
            Self::Budget | Self::Replace => 7,
            _ => 5,
        }
    }

    /// These take minutes and little CPU time, so they run side by side.
    pub fn mostly_waits(self) -> bool {
        matches!(self, Self::Estate | Self::Fence | Self::Idle)
    }

    pub async fn run(
        self,
        binaries: &Binaries,
        repeats: usize,
        node: &mut Option<RealNode>,
    ) -> Figures {
        let binary = &binaries.binary;
        match self {
            Self::Estate => estate::run(binary, repeats).await,
            Self::Mark => mark::run(binary, repeats).await,
            Self::Lock => lock::run(binary, repeats).await,
            Self::Evict => evict::run(binary, repeats).await,
            Self::Budget => budget::run(binary, repeats).await,
            Self::Memory => memory::run(binary, "static", repeats).await,
            Self::CargoMemory => {
                memory::run(&binaries.cargo_binary, "`cargo build --release`", repeats).await
            }
            Self::Replace => replace::run(binary, repeats).await,
            Self::Exports => exports::run(binary, repeats),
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
