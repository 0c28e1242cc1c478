//! IP multicast packets as the overlay sees them, and the frames that it puts them in.

pub use super::on_link::is_link_scope;

use super::on_link::stays_on_link;
use crate::{PeerId, Reason};
use etherparse::{IpNumber, IpSlice, Ipv6ExtensionSlice};
use std::net::{IpAddr, Ipv6Addr};

pub const ETHERNET_BYTES: usize = 14;
/// Begins the source of every frame that a relay writes. It is locally administered.
pub const RELAY_MAC_PREFIX: [u8; 4] = [0x06, 0x6d, 0x63, 0x72];
pub(super) const ALL_NODES: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 1);

/// Says whether a group reaches every peer, because hosts do not report it (RFC 4541).
pub fn is_flooded(group: IpAddr) -> bool {
    match group {
        IpAddr::V4(group) => matches!(group.octets(), [224, 0, 0, _]),
        IpAddr::V6(group) => group == ALL_NODES,
    }
}

pub fn octets(address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(address) => address.octets().into(),
        IpAddr::V6(address) => address.octets().into(),
    }
}

pub struct Packet<'a> {
    pub source: IpAddr,
    pub group: IpAddr,
    /// Without the padding of a short Ethernet frame.
    pub length: usize,
    pub dscp: u8,
    /// It would mislead hosts at another site.
    pub stays_on_link: bool,
    /// It is a fragment, and not the first of its datagram.
    pub(crate) is_continuation: bool,
    pub(crate) protocol: IpNumber,
    /// What follows the IP headers. Empty in a fragment.
    pub(crate) payload: &'a [u8],
}

fn is_first_fragment(ip: &IpSlice) -> bool {
    match ip {
        IpSlice::Ipv4(ip) => ip.header().fragments_offset().value() == 0,
        IpSlice::Ipv6(ip) => ip.extensions().clone().into_iter().all(|extension| match extension {
            Ipv6ExtensionSlice::Fragment(header) => header.fragment_offset().value() == 0,
            _ => true,
        }),
    }
}

impl<'a> Packet<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Reason> {
        let ip = IpSlice::from_slice(bytes).or(Err(Reason::Malformed))?;
        let (source, group, payload) = (ip.source_addr(), ip.destination_addr(), ip.payload());
        if !group.is_multicast() {
            return Err(Reason::NotMulticast);
        }
        let length = payload.payload.as_ptr_range().end.addr() - bytes.as_ptr().addr();
        let dscp = match group {
            IpAddr::V4(_) => bytes[1] >> 2,
            IpAddr::V6(_) => (bytes[0] & 0x0f) << 2 | bytes[1] >> 6,
        };
        let protocol = payload.ip_number;
        let is_continuation = payload.fragmented && !is_first_fragment(&ip);
        // Its bytes may look like any header.
        let start = if is_continuation { &[] } else { payload.payload };
        let stays_on_link = stays_on_link(group, protocol, start);
        let payload = if payload.fragmented { &[] } else { payload.payload };
        Ok(Self { source, group, length, dscp, stays_on_link, is_continuation, protocol, payload })
    }

    /// Says whether it is IGMP or MLD.
    pub(crate) fn is_membership(&self) -> bool {
        match (self.group, self.protocol) {
            (IpAddr::V4(_), IpNumber::IGMP) => !self.payload.is_empty(),
            (IpAddr::V6(_), IpNumber::IPV6_ICMP) => {
                matches!(self.payload.first(), Some(130..=132 | 143))
            }
            _ => false,
        }
    }
}

/// Says whether a relay, of any tree, has put this frame on the LAN.
pub fn is_from_relay(frame: &[u8]) -> bool {
    frame.get(6..10) == Some(&RELAY_MAC_PREFIX)
}

/// Returns a new Ethernet header, as a router would, whose source marks the frame as relayed.
pub fn ethernet_header(group: IpAddr, origin: PeerId) -> [u8; ETHERNET_BYTES] {
    let ([u, v, w, x], [.., y, z]) = (RELAY_MAC_PREFIX, origin.0.to_be_bytes());
    match group {
        IpAddr::V4(group) => {
            let [_, b, c, d] = group.octets();
            [0x01, 0x00, 0x5e, b & 0x7f, c, d, u, v, w, x, y, z, 0x08, 0x00]
        }
        IpAddr::V6(group) => {
            let [.., a, b, c, d] = group.octets();
            [0x33, 0x33, a, b, c, d, u, v, w, x, y, z, 0x86, 0xdd]
        }
    }
}
