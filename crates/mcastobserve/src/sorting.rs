//! Says of each sighting whether it is of a flow's packet, of a tunnel's datagram, or of neither.

use crate::headers::{Headers, TCP, UDP};
use crate::layout::{Layout, NodeId, Session};
use crate::sighting::{Kind, Sighting};
use crate::store::{Birth, Store};
use crate::tunnels::{Datagram, Tunnels};
use rustc_hash::FxHashMap;
use std::net::{IpAddr, Ipv4Addr};

/// Takes a UDP payload's start, and returns the stream and the number of a tester's packet.
pub type NumberOf = fn(&[u8]) -> Option<(u32, u32)>;
/// A piece of a long packet is at least this long.
const LEAST_FULL_LENGTH: u16 = 512;
const MOST_FLOWS: usize = 4096;
/// Besides TCP and UDP: IP in IP, IPv6 in IP, GRE, ESP, Ethernet in IP, PIM's registers and L2TP.
const TUNNEL_PROTOCOLS: [u8; 7] = [4, 41, 47, 50, 97, 103, 115];

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct FlowKey {
    pub sender: NodeId,
    pub source: IpAddr,
    /// Unspecified for a tester's multicast, which may go to many groups in turn.
    pub destination: IpAddr,
    pub port: u16,
    /// For a stream by unicast: its only receiver.
    pub receiver: Option<NodeId>,
}

/// What a packet is to its flow. One of no flow that is reported still takes up room in tunnels.
#[derive(Clone, Copy)]
pub struct Member {
    pub flow: usize,
    pub is_reported: bool,
    /// A tester's own number for it.
    pub number: Option<u32>,
}

pub struct Sorter {
    owners: FxHashMap<IpAddr, NodeId>,
    end_hosts: Vec<bool>,
    number_of: NumberOf,
    flow_numbers: FxHashMap<FlowKey, usize>,
    pub flows: Vec<FlowKey>,
    /// By node: when a packet, or a datagram with room for one, was last seen there.
    pub last_seen_ns: Vec<i64>,
    latest_length: u16,
    pub packets: Store<Member>,
    pub tunnels: Tunnels,
}

fn is_routable(group: IpAddr) -> bool {
    match group {
        IpAddr::V4(group) => group.octets()[..3] != [224, 0, 0],
        IpAddr::V6(group) => group.octets()[1] & 0xf > 2,
    }
}

impl Sorter {
    pub fn new(layout: &Layout, number_of: NumberOf) -> Self {
        Self {
            owners: layout.owners(),
            end_hosts: layout.nodes.iter().map(|node| node.is_end_host).collect(),
            number_of,
            flow_numbers: FxHashMap::default(),
            flows: Vec::new(),
            last_seen_ns: vec![i64::MIN; layout.nodes.len()],
            latest_length: u16::MAX,
            packets: Store::default(),
            tunnels: Tunnels::default(),
        }
    }

    pub fn take(&mut self, sighting: &Sighting, session: &Session) {
        let Some(headers) = Headers::parse(sighting.head()) else { return };
        let (node, destination) = (sighting.place.node, headers.destination);
        let is_at_origin = match self.owners.get(&headers.source) {
            Some(owner) => *owner == node,
            // A program may send from an address that it has added itself.
            None => self.end_hosts.get(usize::from(node)) == Some(&true),
        };
        let ports = headers.ports();
        let port = ports.filter(|_| headers.protocol == UDP).map(|(_, port)| port);
        let tester = session.testers.iter().find(|tester| Some(tester.port) == port);
        if destination.is_multicast() || tester.is_some() || headers.offset > 0 {
            let birth = |_| {
                let stamp = tester.and_then(|tester| {
                    (self.number_of)(headers.udp_payload())
                        .filter(|(stream, _)| *stream == tester.stream)
                });
                let number = stamp.map(|(_, number)| number);
                let is_named = match &session.groups {
                    Some(groups) => groups.contains(&destination),
                    None => destination.is_multicast() && is_routable(destination),
                };
                let is_to_many = number.is_some() && destination.is_multicast();
                let key = FlowKey {
                    sender: node,
                    source: headers.source,
                    destination: if is_to_many {
                        Ipv4Addr::UNSPECIFIED.into()
                    } else {
                        destination
                    },
                    port: port.unwrap_or(0),
                    receiver: self.owners.get(&destination).copied(),
                };
                let known = self.flow_numbers.get(&key).copied();
                let flow = known.or_else(|| {
                    (self.flows.len() < MOST_FLOWS).then(|| {
                        self.flows.push(key);
                        *self.flow_numbers.entry(key).or_insert(self.flows.len() - 1)
                    })
                });
                let is_reported =
                    flow.is_some() && (number.is_some() || (is_named && port.is_some()));
                let role = Member { flow: flow.unwrap_or(MOST_FLOWS), is_reported, number };
                Some(Birth { role, is_unique: number.is_some() })
            };
            let is_known = self.packets.take(sighting, &headers, is_at_origin, birth);
            let is_of_a_stream = tester.is_some() || (port.is_some() && is_routable(destination));
            if is_known && is_of_a_stream {
                self.last_seen_ns[usize::from(node)] = sighting.at_ns;
                self.latest_length = headers.length.min(LEAST_FULL_LENGTH);
            }
            self.tunnels.began_amid_traffic |=
                is_of_a_stream && !is_known && sighting.place.kind != Kind::Dropped;
            if is_known || destination.is_multicast() {
                return;
            }
        }
        let Some(tunnel_ports) = &session.tunnel_ports else { return };
        let is_of_a_tunnel = match ports {
            Some((one, other)) => tunnel_ports.contains(&one) || tunnel_ports.contains(&other),
            None => headers.offset > 0 || TUNNEL_PROTOCOLS.contains(&headers.protocol),
        };
        let is_bare_acknowledgement =
            headers.protocol == TCP && headers.length <= headers.transport_header_bytes();
        // Inside a node, a tunnel's datagram may be the cargo of another.
        let is_inside = matches!(sighting.place.kind, Kind::HandedIn | Kind::HandedOut);
        let target = self
            .owners
            .get(&destination)
            .filter(|_| is_of_a_tunnel && !is_bare_acknowledgement && !is_inside);
        if let Some(&target) = target {
            let Tunnels { datagrams, known, .. } = &mut self.tunnels;
            let birth = |later| {
                let role =
                    Datagram::new(known, (node, target), &headers, later, sighting.segment_bytes)?;
                Some(Birth { role, is_unique: headers.protocol == TCP })
            };
            if datagrams.take(sighting, &headers, is_at_origin, birth)
                && headers.length > self.latest_length
            {
                self.last_seen_ns[usize::from(node)] = sighting.at_ns;
            }
        }
    }
}
