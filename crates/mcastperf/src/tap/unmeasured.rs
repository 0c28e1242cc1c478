//! Counts what leaves a host and that a watch cannot measure: unicast, and multicast that is not UDP.

use super::rtps::{self, Writer};
use etherparse::{IpNumber, LaxNetSlice, LaxSlicedPacket, TcpHeaderSlice, UdpHeader};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

const MAX_ENTRIES: usize = 1 << 16;
/// The types of ICMPv6 from here on are MLD, neighbour discovery and their like.
const FIRST_CONTROL_TYPE: u8 = 130;

/// The unicast that counts.
#[derive(Clone, Default, Deserialize)]
pub struct UnicastOrder {
    pub devices: Vec<String>,
    /// The host that has each address.
    hosts: BTreeMap<IpAddr, String>,
    /// Those of the lab's own tunnels and background traffic.
    ignored_ports: BTreeSet<u16>,
}

/// What went to one host.
#[derive(Default, Serialize)]
struct Unicast {
    /// Neither has DDS's packets.
    packets: u64,
    payload_bytes: u64,
    /// For each writer of DDS: its packets with samples to this host, and to watched groups.
    samples: Vec<[u64; 2]>,
}

#[derive(Serialize)]
pub struct Report {
    unicast: BTreeMap<String, Unicast>,
    multicast_samples: u64,
    /// Whether any of DDS's packets went to a watched group.
    has_dds: bool,
    /// The group, IP's protocol number, and the packets.
    not_udp: Vec<(IpAddr, u8, u64)>,
}

#[derive(Default)]
pub struct Unmeasured {
    order: UnicastOrder,
    unicast: BTreeMap<IpAddr, Unicast>,
    unicast_samples: BTreeMap<(IpAddr, Writer), u64>,
    multicast_samples: BTreeMap<Writer, u64>,
    has_dds: bool,
    not_udp: BTreeMap<(IpAddr, u8), u64>,
}

/// An IP packet that is whole, or the first of its fragments.
struct Packet<'a> {
    destination: IpAddr,
    protocol: IpNumber,
    /// As far as it was captured, and its length on the wire.
    payload: &'a [u8],
    length: usize,
}

/// What a program gave a packet to carry.
struct Content<'a> {
    ports: Option<[u16; 2]>,
    start: &'a [u8],
    length: usize,
}

impl<'a> Packet<'a> {
    fn of(frame: &'a [u8]) -> Option<Self> {
        let (destination, payload, length) = match LaxSlicedPacket::from_ethernet(frame).ok()?.net?
        {
            LaxNetSlice::Ipv4(packet) if packet.header().fragments_offset().value() == 0 => {
                let (header, payload) = (packet.header(), packet.payload().clone());
                (header.destination_addr().into(), payload, header.payload_len().ok()?)
            }
            LaxNetSlice::Ipv6(packet) if !is_later_fragment(packet.extensions()) => {
                let (header, payload) = (packet.header(), packet.payload().clone());
                (header.destination_addr().into(), payload, header.payload_length())
            }
            _ => return None,
        };
        let (protocol, length) = (payload.ip_number, length.into());
        Some(Self { destination, protocol, payload: payload.payload, length })
    }

    fn content(&self) -> Option<Content<'a>> {
        let (ports, start, length): (_, &[u8], _) = match self.protocol {
            IpNumber::UDP => {
                let (header, rest) = UdpHeader::from_slice(self.payload).ok()?;
                let length = usize::from(header.length).checked_sub(UdpHeader::LEN)?;
                (Some([header.source_port, header.destination_port]), rest, length)
            }
            IpNumber::TCP => {
                let header = TcpHeaderSlice::from_slice(self.payload).ok()?;
                let length = self.length.checked_sub(header.slice().len())?;
                (Some([header.source_port(), header.destination_port()]), &[], length)
            }
            IpNumber::ICMP | IpNumber::IPV6_ICMP => return None,
            _ => (None, &[], self.length),
        };
        Some(Content { ports, start, length })
    }

    fn is_control(&self) -> bool {
        let is_mld = || self.payload.first().is_some_and(|kind| *kind >= FIRST_CONTROL_TYPE);
        self.protocol == IpNumber::IGMP || (self.protocol == IpNumber::IPV6_ICMP && is_mld())
    }
}

fn is_later_fragment(extensions: &etherparse::Ipv6ExtensionsSlice) -> bool {
    extensions.clone().into_iter().any(|extension| {
        matches!(extension, etherparse::Ipv6ExtensionSlice::Fragment(part) if part.fragment_offset().value() > 0)
    })
}

fn count<Key: Ord>(counts: &mut BTreeMap<Key, u64>, key: Key) {
    if counts.len() < MAX_ENTRIES || counts.contains_key(&key) {
        *counts.entry(key).or_default() += 1;
    }
}

impl Unmeasured {
    pub fn new(order: UnicastOrder) -> Self {
        Self { order, ..Self::default() }
    }

    /// Takes the UDP payload of a datagram to a watched group.
    pub fn take_watched(&mut self, payload: &[u8]) {
        self.has_dds |= rtps::is_rtps(payload);
        if let Some(writer) = rtps::writer_of_sample(payload) {
            count(&mut self.multicast_samples, writer);
        }
    }

    /// Takes a multicast frame that has completed no UDP datagram.
    pub fn take_other_multicast(&mut self, frame: &[u8]) {
        let is_other = |packet: &Packet| packet.protocol != IpNumber::UDP && !packet.is_control();
        if let Some(packet) = Packet::of(frame).filter(is_other) {
            count(&mut self.not_udp, (packet.destination, packet.protocol.0));
        }
    }

    /// Takes the start of a unicast frame.
    pub fn take_unicast(&mut self, frame: &[u8]) {
        let is_wanted = |packet: &Packet| self.order.hosts.contains_key(&packet.destination);
        let Some(packet) = Packet::of(frame).filter(is_wanted) else { return };
        let Some(Content { ports, start, length }) = packet.content() else { return };
        if ports.iter().flatten().any(|port| self.order.ignored_ports.contains(port)) {
            return;
        }
        if let Some(writer) = rtps::writer_of_sample(start) {
            count(&mut self.unicast_samples, (packet.destination, writer));
        } else if length > 0 && !rtps::is_rtps(start) {
            let sum = self.unicast.entry(packet.destination).or_default();
            sum.packets += 1;
            sum.payload_bytes += length as u64;
        }
    }

    pub fn report(self) -> Report {
        let mut by_host = BTreeMap::<String, Unicast>::new();
        for (address, part) in self.unicast {
            let sum = by_host.entry(self.order.hosts[&address].clone()).or_default();
            sum.packets += part.packets;
            sum.payload_bytes += part.payload_bytes;
        }
        for ((address, writer), packets) in self.unicast_samples {
            let by_multicast = self.multicast_samples.get(&writer).copied().unwrap_or(0);
            let sum = by_host.entry(self.order.hosts[&address].clone()).or_default();
            sum.samples.push([packets, by_multicast]);
        }
        let not_udp = self.not_udp.into_iter();
        Report {
            unicast: by_host,
            multicast_samples: self.multicast_samples.values().sum(),
            has_dds: self.has_dds,
            not_udp: not_udp
                .map(|((group, protocol), packets)| (group, protocol, packets))
                .collect(),
        }
    }
}
