//! Carries the frames that are too long for a tunnel over IPv6.
//!
//! Linux fragments what a VXLAN device sends only over IPv4. Over IPv6 it does so for a socket, so
//! the daemon puts such frames into VXLAN itself. The neighbour's kernel takes them like any other.

use super::devices::Device;
use mcastrelay::packets::{self, ETHERNET_BYTES, Packet};
use mcastrelay::{KernelTunnel, PeerId};
use mcastsys::tap::MAX_FRAME;
use mcastsys::{mtu, sockets};
use socket2::Socket;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::net::SocketAddr;

pub const VXLAN_BYTES: usize = 8;
const IPV6_AND_UDP_BYTES: u32 = 48;
const MIN_MTU: u32 = 1280;
const BATCH: usize = 64;

pub struct Detour {
    pub device: Device,
    pub file: File,
    /// By VNI.
    sockets: BTreeMap<u32, Socket>,
    datagram: Vec<u8>,
    pub failures: u64,
}

/// Aims a socket along a tunnel, which makes the kernel choose its route anew.
fn aim(tunnel: &KernelTunnel) -> io::Result<Socket> {
    let socket = sockets::udp(tunnel.remote)?;
    socket.set_nonblocking(true)?;
    socket.bind(&SocketAddr::new(tunnel.local, 0).into())?;
    socket.connect(&tunnel.remote.into())?;
    Ok(socket)
}

impl Detour {
    pub fn new(device: Device, file: File) -> Self {
        let datagram = vec![0; VXLAN_BYTES + MAX_FRAME];
        Self { device, file, sockets: BTreeMap::new(), datagram, failures: 0 }
    }

    /// Looks at a tunnel's route, and returns the longest frame that the kernel can send on it.
    pub fn measure(&mut self, tunnel: &KernelTunnel) -> u32 {
        let socket = aim(tunnel);
        let mtu = socket.as_ref().ok().and_then(|socket| mtu::of_ipv6_route(socket).ok());
        self.sockets.extend(socket.map(|socket| (tunnel.vni, socket)));
        mtu.unwrap_or(MIN_MTU).max(MIN_MTU) - IPV6_AND_UDP_BYTES - VXLAN_BYTES as u32
    }

    pub fn forget(&mut self, vni: u32) {
        self.sockets.remove(&vni);
    }

    fn send(&mut self, length: usize) -> Option<usize> {
        let (header, frame) = self.datagram[..VXLAN_BYTES + length].split_at_mut(VXLAN_BYTES);
        let vni = u32::from_be_bytes(*frame.first_chunk()?);
        let packet = Packet::parse(frame.get(ETHERNET_BYTES..)?).ok()?;
        let (group, dscp) = (packet.group, packet.dscp);
        frame[..4].copy_from_slice(&packets::ethernet_header(group, PeerId(0))[..4]);
        header.copy_from_slice(&(0x08 << 56 | u64::from(vni) << 8).to_be_bytes());
        let socket = self.sockets.get(&vni)?;
        socket.set_tclass_v6(u32::from(dscp) << 2).ok()?;
        socket.send(&self.datagram[..VXLAN_BYTES + length]).ok()
    }

    /// Passes on a batch of what is waiting.
    pub fn serve(&mut self) {
        for _ in 0..BATCH {
            let Ok(length) = self.file.read(&mut self.datagram[VXLAN_BYTES..]) else { return };
            self.failures += u64::from(self.send(length).is_none());
        }
    }
}
