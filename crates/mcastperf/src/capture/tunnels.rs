//! The tunnels over IP that a capture may show a stream in.

use super::layers::{ETHERNET, IP, MPLS, Mirrored, Skip, Tunnel, Unread, after, split};
use std::collections::BTreeMap;
use std::net::IpAddr;

pub const UDP: u8 = 17;
const IPV4_IN_IP: u8 = 4;
const IPV6_IN_IP: u8 = 41;
const GRE: u8 = 47;
const PIM: u8 = 103;
const MPLS_IN_IP: u8 = 137;
/// ICMP, IGMP, TCP, RSVP, ICMPv6, no next header, EIGRP, OSPF, VRRP and SCTP.
const WITHOUT_UDP: [u8; 10] = [1, 2, 6, 46, 58, 59, 88, 89, 112, 132];
/// IANA's, and Linux's default.
const VXLAN_PORTS: [u16; 2] = [4789, 8472];
const GENEVE_PORT: u16 = 6081;
const ERSPAN_I_OR_II: u16 = 0x88be;
const ERSPAN_III: u16 = 0x22eb;
const MAX_SESSIONS: usize = 4096;
/// A larger step in a session's numbers is a switch that has begun anew.
const LONGEST_GAP: u32 = 1 << 16;

/// A tunnel's content, and the EtherType that names it.
pub struct Opened<'a> {
    pub tunnel: Tunnel,
    pub kind: u16,
    pub bytes: &'a [u8],
    /// GRE's sequence number.
    pub number: Option<u32>,
}

impl<'a> Opened<'a> {
    fn new(tunnel: Tunnel, kind: u16, bytes: &'a [u8]) -> Self {
        Self { tunnel, kind, bytes, number: None }
    }
}

/// Passes an IP protocol that is UDP, or that `open_ip` reads.
pub fn check_protocol(protocol: u8) -> Result<(), Skip> {
    match protocol {
        UDP | IPV4_IN_IP | IPV6_IN_IP | GRE | PIM | MPLS_IN_IP => Ok(()),
        _ if WITHOUT_UDP.contains(&protocol) => Err(Skip::NoUdp),
        _ => Err(Skip::Unread(Unread::IpProtocol(protocol))),
    }
}

pub fn open_ip(protocol: u8, bytes: &[u8]) -> Result<Opened<'_>, Skip> {
    match (protocol, bytes) {
        (GRE, _) => open_gre(bytes),
        (IPV4_IN_IP | IPV6_IN_IP, _) => Ok(Opened::new(Tunnel::Ip, IP, bytes)),
        (MPLS_IN_IP, _) => Ok(Opened::new(Tunnel::Ip, MPLS, bytes)),
        (PIM, [0x21, ..]) => Ok(Opened::new(Tunnel::PimRegister, IP, after(8, bytes)?)),
        _ => Err(Skip::NoUdp),
    }
}

/// Returns `None` for a datagram that is no tunnel's, even if it has a tunnel's port.
pub fn open_udp(port: u16, payload: &[u8]) -> Option<Opened<'_>> {
    let (&[first, _, high, low, n0, n1, n2, 0], rest) = payload.split_first_chunk()? else {
        return None;
    };
    let network = u32::from_be_bytes([0, n0, n1, n2]);
    if VXLAN_PORTS.contains(&port) && first & 0x7f == 0x08 {
        return Some(Opened::new(Tunnel::Vxlan(network), ETHERNET, rest));
    }
    let kind = u16::from_be_bytes([high, low]);
    if port != GENEVE_PORT || first >> 6 != 0 || ![ETHERNET, IP, 0x86dd].contains(&kind) {
        return None;
    }
    Some(Opened::new(Tunnel::Geneve(network), kind, rest.get(4 * usize::from(first)..)?))
}

fn open_gre(bytes: &[u8]) -> Result<Opened<'_>, Skip> {
    let (&[flags, version, high, low], mut rest) = split(bytes)?;
    if flags & 0x40 != 0 || version & 7 != 0 {
        return Err(Skip::Unread(Unread::Named("PPTP or GRE with routing")));
    }
    let mut field = |flag: u8| -> Result<Option<u32>, Skip> {
        if flags & flag == 0 {
            return Ok(None);
        }
        let word;
        (word, rest) = split(rest)?;
        Ok(Some(u32::from_be_bytes(*word)))
    };
    let (_checksum, key, number) = (field(0x80)?, field(0x20)?, field(0x10)?);
    let opened = match u16::from_be_bytes([high, low]) {
        ERSPAN_I_OR_II if number.is_none() => Opened::new(Tunnel::Erspan(None), ETHERNET, rest),
        ERSPAN_I_OR_II => {
            let (&[.., p0, p1, p2], frame) = split::<8>(rest)?;
            let port = u32::from_be_bytes([0, p0 & 0x0f, p1, p2]);
            Opened::new(Tunnel::Erspan(Some(Mirrored { port, ..mirrored(rest)? })), ETHERNET, frame)
        }
        ERSPAN_III => {
            let (&[.., frame_type, flags], frame) = split::<12>(rest)?;
            let kind = match frame_type >> 2 & 0x1f {
                0 => ETHERNET,
                2 => IP,
                _ => {
                    return Err(Skip::Unread(Unread::Named("ERSPAN with neither IP nor Ethernet")));
                }
            };
            let place = Mirrored { is_egress: flags & 0x08 != 0, ..mirrored(rest)? };
            let platform_bytes = if flags & 1 == 0 { 0 } else { 8 };
            Opened::new(Tunnel::Erspan(Some(place)), kind, after(platform_bytes, frame)?)
        }
        kind => Opened::new(Tunnel::Gre { key }, kind, rest),
    };
    Ok(Opened { number, ..opened })
}

/// Reads the word with which ERSPAN's types II and III both begin.
fn mirrored(header: &[u8]) -> Result<Mirrored, Skip> {
    let (&[v0, v1, s0, s1], _) = split(header)?;
    let (vlan, session) = (u16::from_be_bytes([v0 & 0x0f, v1]), u16::from_be_bytes([s0 & 3, s1]));
    Ok(Mirrored { session, vlan, port: 0, is_egress: false })
}

/// Counts the frames that ERSPAN lost on their way to the capture, which the network had not lost.
#[derive(Default)]
pub struct MirrorLoss {
    /// By the ends and the number of a session: its highest sequence number.
    highest: BTreeMap<(IpAddr, IpAddr, u16), u32>,
    pub missing: u64,
}

impl MirrorLoss {
    pub fn take(&mut self, (source, destination): (IpAddr, IpAddr), opened: &Opened) {
        let (Tunnel::Erspan(Some(place)), Some(number)) = (opened.tunnel, opened.number) else {
            return;
        };
        if self.highest.len() >= MAX_SESSIONS {
            self.highest.clear();
        }
        let highest = self.highest.entry((source, destination, place.session)).or_insert(number);
        if (1..LONGEST_GAP).contains(&highest.wrapping_sub(number)) {
            self.missing = self.missing.saturating_sub(1);
            return;
        }
        if let step @ 1..LONGEST_GAP = number.wrapping_sub(*highest) {
            self.missing += u64::from(step - 1);
        }
        *highest = number;
    }
}
