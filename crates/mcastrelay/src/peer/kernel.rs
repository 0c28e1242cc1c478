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

/// A packet that enters by one port leaves by each other whose filter for its group allows it.
#[derive(Debug, Default, Clone, PartialEq)]
pub struct KernelView {
    pub tunnels: Vec<KernelTunnel>,
    pub members: Vec<(IpAddr, KernelPort, Filter)>,
    /// Another relay forwards for the LAN, so nothing is taken from the device.
    pub stands_by: bool,
}

fn vni_of([a, b, c, ..]: SessionId) -> u32 {
    u32::from_be_bytes([0, a, b, c])
}

impl Peer {
    /// Returns a number that changes whenever the view may have.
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

    pub fn kernel_view(&self) -> KernelView {
        let mut members = Vec::new();
        let rows = self.tables.groups.rows.iter();
        for (group, row) in rows.filter(|(group, _)| !packets::is_link_scope(**group)) {
            let mut by_port: BTreeMap<_, Vec<_>> = BTreeMap::new();
            for (side, filter) in row {
                by_port.entry(self.kernel_port_of(*side)).or_default().push(filter);
            }
            let sums = by_port.into_iter().map(|(port, filters)| (port, Filter::union(filters)));
            members.extend(sums.filter_map(|(port, sum)| Some((*group, port, sum?))));
        }
        let tunnels = self.links.confirmed().filter_map(|link| self.kernel_tunnel(link)).collect();
        KernelView { tunnels, members, stands_by: !self.lan.is_forwarder() }
    }
}
