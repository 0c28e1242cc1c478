//! Reads IGMP and MLD. MLD's versions 1 and 2 count as 2 and 3, whose twins they are.

use super::packets::{ETHERNET_BYTES, Packet, is_from_relay};
use crate::{Reason, Time};
use etherparse::IpNumber;
use etherparse::checksum::Sum16BitWords;
use std::net::{IpAddr, Ipv4Addr};

pub const IGMP_QUERY: u8 = 0x11;
pub const MLD_QUERY: u8 = 130;
/// Hosts of version 1 take this long, whatever the query says.
pub const VERSION_1_ANSWER_TIME: Time = Time::from_secs(10);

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
    pub version: u8,
}

impl Report {
    /// Returns the reports in a frame, unless a relay has sent them for members at other sites.
    pub fn of_hosts_in(frame: &[u8]) -> Vec<Self> {
        match Message::in_frame(frame) {
            Some(Message::Reports(reports)) if !is_from_relay(frame) => reports,
            _ => Vec::new(),
        }
    }

    /// Says whether it is a report before version 3, which other hosts hear too.
    pub fn is_old_join(&self) -> bool {
        self.version < 3 && self.verb == Verb::IsExclude
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Query {
    /// Unspecified in a general query. Sources are left out: an answer for the group covers them.
    pub group: IpAddr,
    pub version: u8,
    pub answer_in: Time,
    /// These two are known only in version 3.
    pub interval: Option<Time>,
    pub robustness: Option<u32>,
    /// Other routers are to leave their timers alone.
    pub is_unofficial: bool,
}

impl Query {
    pub fn in_frame(frame: &[u8]) -> Option<Self> {
        if let Message::Query(query) = Message::in_frame(frame)? { Some(query) } else { None }
    }

    pub fn is_general(&self) -> bool {
        self.group.is_unspecified()
    }
}

#[derive(Debug, PartialEq)]
pub enum Message {
    Query(Query),
    /// Empty for a message of any other type.
    Reports(Vec<Report>),
}

impl Message {
    fn in_frame(frame: &[u8]) -> Option<Self> {
        let packet = Packet::parse(frame.get(ETHERNET_BYTES..)?).ok();
        Self::parse(&packet.filter(Packet::is_membership)?).ok()
    }

    /// Reads a packet that [`Packet::is_membership`].
    pub fn parse(packet: &Packet) -> Result<Self, Reason> {
        let &Packet { source, group, payload, .. } = packet;
        let message = match (group, payload.first()) {
            (IpAddr::V4(_), Some(&IGMP_QUERY)) => parse_igmp_query(payload).map(Self::Query),
            (IpAddr::V6(_), Some(&MLD_QUERY)) => parse_mld_query(payload).map(Self::Query),
            (IpAddr::V4(_), _) => parse_igmp(payload).map(Self::Reports),
            (IpAddr::V6(_), _) => parse_mld(payload).map(Self::Reports),
        };
        let is_intact = checksum(source, group, payload) == [0, 0];
        message.filter(|_| is_intact).ok_or(Reason::Malformed)
    }
}

pub fn checksum(source: IpAddr, to: IpAddr, message: &[u8]) -> [u8; 2] {
    let mut sum = Sum16BitWords::new();
    if let (IpAddr::V6(source), IpAddr::V6(to)) = (source, to) {
        sum = sum.add_16bytes(source.octets()).add_16bytes(to.octets());
        sum = sum.add_4bytes((message.len() as u32).to_be_bytes());
        sum = sum.add_2bytes([0, IpNumber::IPV6_ICMP.0]);
    }
    sum.add_slice(message).ones_complement().to_ne_bytes()
}

/// Decodes the floating-point form of RFC 3376 and RFC 3810, which has three bits of exponent.
fn decode_time(code: u16, mantissa_bits: u32) -> u64 {
    let (code, one) = (u64::from(code), 1 << mantissa_bits);
    if code < 8 * one {
        return code;
    }
    (one + code % one) << ((code >> mantissa_bits) % 8 + 3)
}

/// `ending` is what follows the group, which only version 3 has.
fn query(group: IpAddr, old_answer_in: Time, answer_in: Time, ending: &[u8]) -> Option<Query> {
    let (version, interval, robustness, is_unofficial) = (2, None, None, false);
    let old =
        Query { group, version, answer_in: old_answer_in, interval, robustness, is_unofficial };
    match *ending {
        [] => Some(old),
        [flags, interval, _, _, ..] => Some(Query {
            version: 3,
            answer_in,
            interval: (interval > 0).then(|| Time::from_secs(decode_time(interval.into(), 4))),
            robustness: (flags & 7 > 0).then_some((flags & 7).into()),
            is_unofficial: flags & 8 != 0,
            ..old
        }),
        _ => None,
    }
}

fn parse_igmp_query(mut message: &[u8]) -> Option<Query> {
    let [_, code, _, _, group @ ..] = take::<8>(&mut message)?;
    let tenths = |count: u64| Time::from_millis(100 * count);
    let found =
        query(group.into(), tenths(code.into()), tenths(decode_time(code.into(), 4)), message)?;
    if found.version == 2 && code == 0 {
        let group = Ipv4Addr::UNSPECIFIED.into();
        return Some(Query { group, version: 1, answer_in: VERSION_1_ANSWER_TIME, ..found });
    }
    Some(found)
}

fn parse_mld_query(mut message: &[u8]) -> Option<Query> {
    let [_, _, _, _, high, low, _, _] = take::<8>(&mut message)?;
    let (code, group) = (u16::from_be_bytes([high, low]), take::<16>(&mut message)?);
    let [old_answer_in, answer_in] = [code.into(), decode_time(code, 12)].map(Time::from_millis);
    query(group.into(), old_answer_in, answer_in, message)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_times_are_read_in_the_floating_point_form() {
        let seconds = [125, 0x80, 0x92, 0xcc, 0xff].map(|code| decode_time(code, 4));
        assert_eq!(seconds, [125, 128, 288, 3584, 31_744]);
        let milliseconds = [32_767, 0x8000, 0xffff].map(|code| decode_time(code, 12));
        assert_eq!(milliseconds, [32_767, 32_768, 8_387_584]);
    }

    #[test]
    fn a_querys_length_and_code_give_its_version() {
        let version = |message: &[u8]| parse_igmp_query(message).map(|query| query.version);
        let query = [IGMP_QUERY, 100, 0, 0, 0, 0, 0, 0, 2, 125, 0, 0];
        let found = [8, 10, 12].map(|length| version(&query[..length]));
        assert_eq!(found, [Some(2), None, Some(3)]);
        assert_eq!(version(&[IGMP_QUERY, 0, 0, 0, 0, 0, 0, 0]), Some(1));
    }

    #[test]
    fn no_garbage_with_a_good_checksum_upsets_the_parsers() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut reports, mut queries) = (0, 0);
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
            message.truncate(random.usize(..40));
            queries += [parse_igmp_query, parse_mld_query]
                .iter()
                .flat_map(|parse| parse(&message))
                .count();
        }
        assert!(reports > 10_000 && queries > 10_000);
    }
}
