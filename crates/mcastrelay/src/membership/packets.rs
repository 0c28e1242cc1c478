//! IP multicast packets as the overlay sees them, and IGMP and MLD on the wire.

pub use super::on_link::is_link_scope;

use super::on_link::needs_unicast;
use crate::{PeerId, Reason, Time};
use etherparse::checksum::Sum16BitWords;
use etherparse::{IpNumber, IpSlice, Ipv4Header, Ipv6Header};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

pub const ETHERNET_BYTES: usize = 14;
/// How many queries or reports in a row may be lost.
pub const ROBUSTNESS: u32 = 2;
const ALL_NODES: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 1);
const IGMP_QUERY: u8 = 0x11;
const MLD_QUERY: u8 = 130;

/// Says whether a group reaches every peer, because hosts do not report it (RFC 4541).
pub fn is_flooded(group: IpAddr) -> bool {
    match group {
        IpAddr::V4(group) => matches!(group.octets(), [224, 0, 0, _]),
        IpAddr::V6(group) => group == ALL_NODES,
    }
}

pub struct Packet<'a> {
    pub source: IpAddr,
    pub group: IpAddr,
    /// Without the padding of a short Ethernet frame.
    pub length: usize,
    pub dscp: u8,
    /// It would mislead hosts that cannot reach its sender by unicast.
    pub needs_unicast: bool,
    /// Its IGMP or MLD message, if it is one.
    membership: Option<&'a [u8]>,
}

/// A group record's type in IGMPv3 and MLDv2. Older reports and leaves map to these.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Verb {
    IsExclude,
    ToInclude,
    ToExclude,
    /// Also stands for MODE_IS_INCLUDE, to which a router does the same.
    Allow,
    Block,
}

#[derive(Debug, PartialEq)]
pub struct Report {
    pub group: IpAddr,
    pub verb: Verb,
    pub sources: Vec<IpAddr>,
    /// The IGMP version. MLD's versions 1 and 2 count as 2 and 3.
    pub version: u8,
}

impl<'a> Packet<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Reason> {
        let ip = IpSlice::from_slice(bytes).or(Err(Reason::Malformed))?;
        let (source, group, payload) = (ip.source_addr(), ip.destination_addr(), ip.payload());
        if !group.is_multicast() {
            return Err(Reason::NotMulticast);
        }
        let is_membership = match group {
            _ if payload.fragmented => false,
            IpAddr::V4(_) => payload.ip_number == IpNumber::IGMP,
            IpAddr::V6(_) => {
                payload.ip_number == IpNumber::IPV6_ICMP
                    && matches!(payload.payload.first(), Some(MLD_QUERY..=132 | 143))
            }
        };
        let length = payload.payload.as_ptr_range().end.addr() - bytes.as_ptr().addr();
        let dscp = match group {
            IpAddr::V4(_) => bytes[1] >> 2,
            IpAddr::V6(_) => (bytes[0] & 0x0f) << 2 | bytes[1] >> 6,
        };
        // A fragment's bytes may look like any header.
        let transport = if payload.fragmented { &[] } else { payload.payload };
        let needs_unicast = needs_unicast(group, payload.ip_number, transport);
        let membership = is_membership.then_some(payload.payload);
        Ok(Self { source, group, length, dscp, needs_unicast, membership })
    }

    /// Returns the membership reports in the packet, or `None` for a packet to pass on.
    ///
    /// Another querier's query holds no report.
    pub fn reports(&self) -> Option<Result<Vec<Report>, Reason>> {
        let message = self.membership?;
        let is_intact = checksum(self.source, self.group, message) == [0, 0];
        let reports = match self.group {
            IpAddr::V4(_) => parse_igmp(message),
            IpAddr::V6(_) => parse_mld(message),
        };
        Some(reports.filter(|_| is_intact).ok_or(Reason::Malformed))
    }
}

fn checksum(source: IpAddr, to: IpAddr, message: &[u8]) -> [u8; 2] {
    let mut sum = Sum16BitWords::new();
    if let (IpAddr::V6(source), IpAddr::V6(to)) = (source, to) {
        sum = sum.add_16bytes(source.octets()).add_16bytes(to.octets());
        sum = sum.add_4bytes((message.len() as u32).to_be_bytes());
        sum = sum.add_2bytes([0, IpNumber::IPV6_ICMP.0]);
    }
    sum.add_slice(message).ones_complement().to_ne_bytes()
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    let (first, rest) = bytes.split_first_chunk()?;
    *bytes = rest;
    Some(*first)
}

fn old_report(group: IpAddr, verb: Verb, version: u8) -> Option<Vec<Report>> {
    Some(vec![Report { group, verb, sources: Vec::new(), version }])
}

fn parse_igmp(mut message: &[u8]) -> Option<Vec<Report>> {
    let [kind, _, _, _, last @ ..] = take::<8>(&mut message)?;
    match kind {
        0x12 => old_report(last.into(), Verb::IsExclude, 1),
        0x16 => old_report(last.into(), Verb::IsExclude, 2),
        0x17 => old_report(last.into(), Verb::ToInclude, 2),
        0x22 => parse_records::<4>([last[2], last[3]], message),
        _ => Some(Vec::new()),
    }
}

fn parse_mld(mut message: &[u8]) -> Option<Vec<Report>> {
    let [kind, .., high, low] = take::<8>(&mut message)?;
    match kind {
        131 => old_report(take::<16>(&mut message)?.into(), Verb::IsExclude, 2),
        132 => old_report(take::<16>(&mut message)?.into(), Verb::ToInclude, 2),
        143 => parse_records::<16>([high, low], message),
        _ => Some(Vec::new()),
    }
}

fn parse_records<const N: usize>(count: [u8; 2], mut records: &[u8]) -> Option<Vec<Report>>
where
    IpAddr: From<[u8; N]>,
{
    let mut reports = Vec::new();
    for _ in 0..u16::from_be_bytes(count) {
        let [kind, extra_words, count @ ..] = take::<4>(&mut records)?;
        let mut address = || take::<N>(&mut records).map(IpAddr::from);
        let group = address()?;
        let sources = (0..u16::from_be_bytes(count)).map(|_| address()).collect::<Option<_>>()?;
        records = records.get(4 * usize::from(extra_words)..)?;
        let verb = match kind {
            1 | 5 => Verb::Allow,
            2 => Verb::IsExclude,
            3 => Verb::ToInclude,
            4 => Verb::ToExclude,
            6 => Verb::Block,
            _ => continue,
        };
        reports.push(Report { group, verb, sources, version: 3 });
    }
    Some(reports)
}

/// Returns a new Ethernet header, as a router would, whose source names the first peer.
pub fn ethernet_header(group: IpAddr, origin: PeerId) -> [u8; ETHERNET_BYTES] {
    let [.., v, w, x, y, z] = origin.0.to_be_bytes();
    match group {
        IpAddr::V4(group) => {
            let [_, b, c, d] = group.octets();
            [0x01, 0x00, 0x5e, b & 0x7f, c, d, 0x06, v, w, x, y, z, 0x08, 0x00]
        }
        IpAddr::V6(group) => {
            let [.., a, b, c, d] = group.octets();
            [0x33, 0x33, a, b, c, d, 0x06, v, w, x, y, z, 0x86, 0xdd]
        }
    }
}

/// Encodes a value in the one-byte floating-point form of RFC 3376, rounded down.
fn short_code(value: u64) -> u8 {
    match value.min(31_744) {
        value @ ..128 => value as u8,
        value => {
            let shift = value.ilog2() - 4;
            0x80 | ((shift - 3) << 4) as u8 | (value >> shift) as u8 & 0x0f
        }
    }
}

/// Appends a query of the newest version, which older hosts answer too. An unspecified `group`
/// asks for all of its family. MLD's source is made from `id`.
pub fn write_query(
    group: IpAddr,
    igmp_source: Ipv4Addr,
    answer_in: Time,
    interval: Time,
    id: PeerId,
    frame: &mut Vec<u8>,
) {
    let ending = [ROBUSTNESS as u8, short_code(interval.as_secs()), 0, 0];
    let answer_ms = answer_in.as_millis().clamp(100, 10_000) as u16;
    let (source, to, headers, mut message): (IpAddr, IpAddr, _, _) = match group {
        IpAddr::V4(group) => {
            let to = if group.is_unspecified() { Ipv4Addr::new(224, 0, 0, 1) } else { group };
            let start = [IGMP_QUERY, (answer_ms / 100) as u8, 0, 0];
            let mut header = Ipv4Header {
                total_len: 36,
                time_to_live: 1,
                protocol: IpNumber::IGMP,
                source: igmp_source.octets(),
                destination: to.octets(),
                // Router alert.
                options: [0x94, 4, 0, 0].into(),
                ..Default::default()
            };
            header.header_checksum = header.calc_header_checksum();
            let message = [start, group.octets(), ending].concat();
            (igmp_source.into(), to.into(), header.to_bytes().to_vec(), message)
        }
        IpAddr::V6(group) => {
            let source = Ipv6Addr::from_bits(0xfe80 << 112 | u128::from(id.0));
            let to = if group.is_unspecified() { ALL_NODES } else { group };
            let [high, low] = answer_ms.to_be_bytes();
            let header = Ipv6Header {
                payload_length: 36,
                next_header: IpNumber::IPV6_HEADER_HOP_BY_HOP,
                hop_limit: 1,
                source: source.octets(),
                destination: to.octets(),
                ..Default::default()
            };
            let router_alert = [IpNumber::IPV6_ICMP.0, 0, 5, 2, 0, 0, 1, 0];
            let message =
                [&[MLD_QUERY, 0, 0, 0, high, low, 0, 0][..], &group.octets(), &ending].concat();
            (source.into(), to.into(), [&header.to_bytes()[..], &router_alert].concat(), message)
        }
    };
    let sum = checksum(source, to, &message);
    message[2..4].copy_from_slice(&sum);
    frame.extend(ethernet_header(to, id).into_iter().chain(headers).chain(message));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_intervals_take_the_floating_point_form() {
        assert_eq!([125, 128, 300, 3600, 99_999].map(short_code), [125, 0x80, 0x92, 0xcc, 0xff]);
    }

    #[test]
    fn no_garbage_with_a_good_checksum_upsets_the_parsers() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut reports = 0;
        for _ in 0..200_000 {
            // Mostly small values, so that counts and lengths are often plausible.
            let mut byte = || {
                if random.u8(..8) == 0 {
                    random.u8(..)
                } else {
                    random.u8(..7) / 2 * random.u8(..2)
                }
            };
            let mut message: Vec<u8> = (0..byte() % 8 * 24 + 1).map(|_| byte()).collect();
            message[0] = random.choice([0x11, 0x12, 0x16, 0x17, 0x22, 131, 132, 143]).unwrap();
            reports +=
                [parse_igmp, parse_mld].iter().flat_map(|parse| parse(&message)).flatten().count();
        }
        assert!(reports > 10_000);
    }
}
