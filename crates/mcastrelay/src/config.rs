//! The settings that a peer is started with.

use crate::{Keys, Name, Policy, Time};
use std::net::{Ipv4Addr, SocketAddr};
use std::ops::RangeInclusive;

pub const TIMEOUTS: RangeInclusive<Time> = Time::from_millis(100)..=Time::from_secs(600);
pub const RECOVERY_TIMES: RangeInclusive<Time> = Time::from_millis(10)..=Time::from_secs(10);

#[derive(Clone)]
pub enum Placement {
    Root,
    /// Below the first of these that answers.
    Parent(Vec<SocketAddr>),
    Join(Vec<SocketAddr>),
}

impl Placement {
    pub fn addresses(&self) -> &[SocketAddr] {
        match self {
            Self::Root => &[],
            Self::Parent(addresses) | Self::Join(addresses) => addresses,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Recovery {
    /// The most that resending may delay a packet, on its whole way.
    pub time: Time,
    /// The most bytes to resend for each hundred that are sent for the first time.
    pub share_percent: u16,
}

/// A link's keys are renewed when either of these is reached.
#[derive(Clone, Copy)]
pub struct KeyLife {
    pub time: Time,
    /// In one direction.
    pub datagrams: u64,
}

#[derive(Clone, Copy)]
pub struct Querying {
    pub interval: Time,
    /// The source of IGMP queries, if not an address that loses the querier election.
    pub source: Option<Ipv4Addr>,
    pub fast_leave: bool,
}

#[derive(Clone)]
pub struct Config {
    pub name: Option<Name>,
    pub listen: SocketAddr,
    pub placement: Placement,
    pub keys: Keys,
    pub key_life: KeyLife,
    pub fanout: u16,
    pub timeout: Time,
    pub querying: Querying,
    pub policy: Policy,
    pub mtu: u16,
    /// Off where the transport cuts datagrams to size by itself.
    pub probes_mtu: bool,
    pub packs: bool,
    pub recovery: Option<Recovery>,
    /// The port of this peer's VXLAN tunnels, if the kernel copies its packets.
    pub kernel_port: Option<u16>,
}
