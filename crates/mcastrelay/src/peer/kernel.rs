//! What the kernel must know to copy a peer's packets.

use super::Peer;
use crate::membership::{Filter, packets};
use crate::tables::Side;
use crate::tunnel::link::Link;
use crate::tunnel::wire::SessionId;
use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum KernelPort {
    /// The device on which programs send and join.
    Device,
    /// All links whose packets the daemon carries.
    Daemon,
    /// The tunnel with this VNI.
    Tunnel(u32),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct KernelTunnel {
    pub vni: u32,
    pub local: IpAddr,
    pub remote: SocketAddr,
}

fn vni_of([a, b, c, ..]: SessionId) -> u32 {
    u32::from_be_bytes([0, a, b, c])
}

impl Peer {
    /// Returns a number that changes whenever what the kernel must know may have.
    pub fn kernel_revision(&self) -> u64 {
        self.tables.group_changes + self.stability.changes() + self.lan.role_changes()
    }

    /// Says whether a new link may have that id. Among many, two would else come to share a VNI.
    pub(super) fn is_free(&self, id: SessionId) -> bool {
        self.links.iter().all(|link| vni_of(link.id()) != vni_of(id))
    }

    fn kernel_tunnel(&self, link: &Link) -> Option<KernelTunnel> {
        let (path, vni) = (link.params().path, vni_of(link.id()));
        let mut remote = path.remote;
        remote.set_port(link.kernel_port()?);
        Some(KernelTunnel { vni, local: self.local_address(path).ip(), remote })
    }

    fn kernel_port_of(&self, side: Side) -> KernelPort {
        let (Side::Above(id) | Side::Below(id)) = side else { return KernelPort::Device };
        let tunnel = self.links.get(id).and_then(|link| self.kernel_tunnel(link));
        tunnel.map_or(KernelPort::Daemon, |tunnel| KernelPort::Tunnel(tunnel.vni))
    }

    pub fn kernel_tunnels(&self) -> impl Iterator<Item = KernelTunnel> {
        self.links.confirmed().filter_map(|link| self.kernel_tunnel(link))
    }

    /// A packet that enters by one port leaves by each other whose filter for its group allows it.
    pub fn kernel_members(&self) -> impl Iterator<Item = (IpAddr, KernelPort, Filter)> {
        let rows = self.tables.groups.rows.iter();
        rows.filter(|(group, _)| !packets::is_link_scope(**group)).flat_map(|(group, row)| {
            let mut by_port: BTreeMap<_, Vec<_>> = BTreeMap::new();
            for (side, filter) in row {
                by_port.entry(self.kernel_port_of(*side)).or_default().push(filter);
            }
            by_port
                .into_iter()
                .filter_map(|(port, filters)| Some((*group, port, Filter::union(filters)?)))
        })
    }

    /// Says whether the kernel is to take packets from the device. Else another relay does.
    pub fn is_forwarder(&self) -> bool {
        self.lan.is_forwarder()
    }
}
