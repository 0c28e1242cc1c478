//! What a peer tells programs about itself.

mod text;

use crate::outbox::Counters;
use crate::{Name, Reason};
use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};

#[derive(Serialize, Deserialize, Debug, Clone, PartialEq)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Event {
    NeighbourhoodChanged {
        parent: Option<Name>,
        children: Vec<Name>,
    },
    /// The neighbourhood has not changed for a timeout, and no change is in sight.
    Stable,
}

/// Who copies packets into a tunnel.
#[derive(Serialize, Deserialize, clap::ValueEnum, Debug, Default, Clone, Copy, PartialEq)]
#[serde(rename_all = "snake_case")]
pub enum Datapath {
    #[default]
    User,
    Kernel,
}

/// What one direction of a tunnel has done to the daemon's datagrams, before any were resent.
#[derive(Serialize, Deserialize, Debug, Clone, Copy)]
pub struct Loss {
    pub received: u64,
    pub lost: u64,
    /// The share that was lost in the last 5 to 10 s.
    pub recent: Option<f64>,
}

/// What has come to a peer for one group, from any side.
#[derive(Serialize, Deserialize, Debug, Clone, Copy)]
pub struct GroupTraffic {
    pub group: IpAddr,
    pub packets: u64,
    /// Of whole IP packets.
    pub bytes: u64,
}

#[derive(Serialize, Deserialize, Debug, Default, Clone, Copy)]
pub struct Tally {
    pub packets: u64,
    /// Of whole IP packets.
    pub bytes: u64,
}

/// What one `--limit` has done, in both directions together.
#[derive(Serialize, Deserialize, Debug, Default, Clone, Copy)]
pub struct LimitStatus {
    pub prefix: IpNet,
    pub bits_per_second: u64,
    pub passed: Tally,
    pub dropped: Tally,
}

/// The election among the relays on the TAP's LAN.
#[derive(Serialize, Deserialize, Debug)]
pub struct LanStatus {
    pub is_forwarder: bool,
    /// Unknown for the moment in which a relay is new to the LAN or to the tree.
    pub forwarder: Option<Name>,
    /// Of this tree and of others.
    pub other_relays: usize,
}

/// Who asks for the members of one family.
#[derive(Serialize, Deserialize, Debug, Clone, Copy, PartialEq)]
pub struct QuerierStatus {
    pub address: IpAddr,
    pub is_this_relay: bool,
    /// Of IGMP, or of MLD.
    pub version: u8,
}

/// A tunnel.
#[derive(Serialize, Deserialize, Debug)]
pub struct Neighbour {
    pub name: Name,
    pub address: SocketAddr,
    pub delay_us: u32,
    pub round_trip_us: u32,
    pub silent_ms: u64,
    /// Unknown over TCP, and until a probe has passed.
    pub mtu: Option<u16>,
    pub inbound: Loss,
    /// Unknown until the neighbour's first beat.
    pub outbound: Option<Loss>,
    pub recover_ms: Option<u32>,
    /// The fingerprint of the shared key that it rests on.
    pub key: Option<String>,
    pub key_renewals: u64,
    pub datapath: Datapath,
}

#[derive(Serialize, Deserialize, Debug)]
pub struct TreeNode {
    pub name: Name,
    pub address: SocketAddr,
    pub parent: Option<Name>,
    /// The parent's place in the list of nodes, since two may have one name.
    pub parent_index: Option<usize>,
    pub delay_us: Option<u32>,
}

#[derive(Serialize, Deserialize, Debug)]
pub struct Membership {
    pub group: IpAddr,
    /// The neighbour behind which the members are, or `None` for those on this peer's TAP.
    pub via: Option<Name>,
    /// Whether `sources` are the unwanted ones.
    pub excludes: bool,
    pub sources: BTreeSet<IpAddr>,
}

#[derive(Serialize, Deserialize, Debug)]
pub struct Status {
    pub name: Name,
    pub address: SocketAddr,
    pub wire_version: u8,
    pub authenticated: bool,
    /// The fingerprints of the valid keys, the newest last.
    pub keys: Vec<String>,
    pub packing: bool,
    pub stable: bool,
    /// Why the peer cannot do its job, if it cannot.
    pub problem: Option<String>,
    pub warnings: Vec<String>,
    /// Present if the TAP is a port of a bridge.
    pub lan: Option<LanStatus>,
    pub queriers: Vec<QuerierStatus>,
    pub parent: Option<Neighbour>,
    pub children: Vec<Neighbour>,
    /// How often a neighbour has come or gone.
    pub changes: u64,
    pub tree: Vec<TreeNode>,
    pub members: Vec<Membership>,
    pub groups: Vec<GroupTraffic>,
    pub limits: Vec<LimitStatus>,
    pub counters: Counters,
    pub drops: BTreeMap<Reason, u64>,
}

impl Status {
    /// Returns the parent, and then the children.
    pub fn neighbours(&self) -> impl Iterator<Item = &Neighbour> {
        self.parent.iter().chain(&self.children)
    }
}
