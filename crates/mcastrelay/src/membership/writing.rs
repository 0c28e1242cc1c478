//! Writes the frames that a relay sends in its own name: IGMP, MLD, and those of its election.

use super::messages::{IGMP_QUERY, MLD_QUERY, Query, checksum};
use super::packets::{ALL_NODES, ethernet_header, octets};
use super::{Filter, ROBUSTNESS};
use crate::{Outbox, PeerId, Time};
use etherparse::{IpNumber, Ipv4Header, Ipv6Header};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// With its headers, a report of this many bytes of records fits IPv6's least MTU.
const MAX_RECORD_BYTES: usize = 1220;

/// A record's type in a report of version 3.
#[derive(Clone, Copy)]
enum RecordKind {
    IsInclude = 1,
    IsExclude = 2,
    ToInclude = 3,
    ToExclude = 4,
    Block = 6,
}

fn encode_record(kind: RecordKind, group: IpAddr, filter: Option<&Filter>) -> Vec<u8> {
    // A neighbour may send any filter.
    let sources = filter.iter().flat_map(|filter| &filter.sources);
    let sources: Vec<_> = sources.filter(|it| it.is_ipv4() == group.is_ipv4()).collect();
    let mut bytes = [[kind as u8, 0], (sources.len() as u16).to_be_bytes()].concat();
    bytes.extend([&group].into_iter().chain(sources).copied().flat_map(octets));
    bytes
}

/// What a report says of one group: its filter, or `None` for a leave.
pub struct Record {
    pub group: IpAddr,
    pub filter: Option<Filter>,
    /// As opposed to an answer to a query.
    pub is_change: bool,
}

impl Record {
    fn encode(&self) -> Vec<u8> {
        let excludes = self.filter.as_ref().is_some_and(|filter| filter.excludes);
        let kind = match (self.is_change, excludes) {
            (false, false) => RecordKind::IsInclude,
            (false, true) => RecordKind::IsExclude,
            (true, false) => RecordKind::ToInclude,
            (true, true) => RecordKind::ToExclude,
        };
        encode_record(kind, self.group, self.filter.as_ref())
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

fn whole_seconds(time: Time) -> u64 {
    time.as_millis().div_ceil(1000) as u64
}

/// A relay as the sender of frames from one address, whose family is that of all it writes.
#[derive(Clone, Copy)]
pub struct Speaker {
    pub id: PeerId,
    pub source: IpAddr,
}

impl Speaker {
    /// Returns the group of link scope that ends in one of these, as the family has it.
    fn link_group(&self, ipv4_ending: u8, ipv6_ending: u16) -> IpAddr {
        match self.source {
            IpAddr::V4(_) => Ipv4Addr::new(224, 0, 0, ipv4_ending).into(),
            IpAddr::V6(_) => Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, ipv6_ending).into(),
        }
    }

    /// Sends a packet that no router passes on. IGMP and MLD get the router alert.
    pub fn send_packet(&self, to: IpAddr, protocol: IpNumber, payload: &[u8], out: &mut Outbox) {
        let headers = match (self.source, to) {
            (IpAddr::V4(source), IpAddr::V4(to)) => {
                let mut header = Ipv4Header {
                    time_to_live: 1,
                    protocol,
                    source: source.octets(),
                    destination: to.octets(),
                    ..Default::default()
                };
                if protocol == IpNumber::IGMP {
                    header.options = [0x94, 4, 0, 0].into();
                }
                header.total_len = (header.header_len() + payload.len()) as u16;
                header.header_checksum = header.calc_header_checksum();
                header.to_bytes().to_vec()
            }
            (IpAddr::V6(source), IpAddr::V6(to)) => {
                let router_alert = [protocol.0, 0, 5, 2, 0, 0, 1, 0];
                let header = Ipv6Header {
                    payload_length: (router_alert.len() + payload.len()) as u16,
                    next_header: IpNumber::IPV6_HEADER_HOP_BY_HOP,
                    hop_limit: 1,
                    source: source.octets(),
                    destination: to.octets(),
                    ..Default::default()
                };
                [&header.to_bytes()[..], &router_alert].concat()
            }
            _ => return,
        };
        out.frames.push((), |frame| {
            frame.extend(ethernet_header(to, self.id).iter().chain(&headers).chain(payload));
        });
    }

    /// Sends an IGMP or MLD message, whose checksum it fills in.
    fn send(&self, to: IpAddr, mut message: Vec<u8>, out: &mut Outbox) {
        let sum = checksum(self.source, to, &message);
        message[2..4].copy_from_slice(&sum);
        let protocol = if to.is_ipv4() { IpNumber::IGMP } else { IpNumber::IPV6_ICMP };
        self.send_packet(to, protocol, &message, out);
    }

    pub fn send_query(&self, query: &Query, out: &mut Outbox) {
        let answer_ms = query.answer_in.as_millis().clamp(100, 10_000) as u16;
        let (all, mut message) = match query.group {
            IpAddr::V4(_) => {
                let tenths = if query.version == 1 { 0 } else { (answer_ms / 100) as u8 };
                (Ipv4Addr::new(224, 0, 0, 1).into(), vec![IGMP_QUERY, tenths, 0, 0])
            }
            IpAddr::V6(_) => {
                let [high, low] = answer_ms.to_be_bytes();
                (ALL_NODES.into(), vec![MLD_QUERY, 0, 0, 0, high, low, 0, 0])
            }
        };
        message.extend(octets(query.group));
        if query.version == 3 {
            let flags = (u8::from(query.is_unofficial) << 3) | query.robustness.unwrap_or(0) as u8;
            message.extend([flags, short_code(query.interval.map_or(0, whole_seconds)), 0, 0]);
        }
        self.send(if query.is_general() { all } else { query.group }, message, out);
    }

    /// Tells snooping switches that this port wants all reports and all groups (RFC 4286).
    pub fn send_advertisement(&self, gap: Time, query_interval: Time, out: &mut Outbox) {
        let kind = if self.source.is_ipv4() { 0x30 } else { 151 };
        let mut message = vec![kind, gap.as_secs() as u8, 0, 0];
        message.extend((whole_seconds(query_interval) as u16).to_be_bytes());
        message.extend((ROBUSTNESS as u16).to_be_bytes());
        self.send(self.link_group(106, 0x6a), message, out);
    }

    fn send_old_report(&self, version: u8, record: &Record, out: &mut Outbox) {
        let (to, start) = match (record.group, record.filter.is_some(), version) {
            (IpAddr::V4(_), true, 1) => (record.group, vec![0x12, 0, 0, 0]),
            (IpAddr::V4(_), false, 1) => return,
            (IpAddr::V4(_), true, _) => (record.group, vec![0x16, 0, 0, 0]),
            (IpAddr::V4(_), false, _) => (self.link_group(2, 2), vec![0x17, 0, 0, 0]),
            (IpAddr::V6(_), true, _) => (record.group, vec![131, 0, 0, 0, 0, 0, 0, 0]),
            (IpAddr::V6(_), false, _) => (self.link_group(2, 2), vec![132, 0, 0, 0, 0, 0, 0, 0]),
        };
        self.send(to, [start, octets(record.group)].concat(), out);
    }

    /// Reports as a host of that version does.
    pub fn send_reports(&self, version: u8, records: &[Record], out: &mut Outbox) {
        if version < 3 {
            return records.iter().for_each(|record| self.send_old_report(version, record, out));
        }
        let mut encoded = records.iter().map(Record::encode).peekable();
        while let Some(first) = encoded.next() {
            let (mut count, mut bytes) = (1u16, first);
            while let Some(next) = encoded.next_if(|it| bytes.len() + it.len() <= MAX_RECORD_BYTES)
            {
                count += 1;
                bytes.extend(next);
            }
            self.send_records(count, &bytes, out);
        }
    }

    /// Gives up the sources that a filter has included, as a host of version 3 does.
    pub fn send_block(&self, group: IpAddr, filter: &Filter, out: &mut Outbox) {
        self.send_records(1, &encode_record(RecordKind::Block, group, Some(filter)), out);
    }

    fn send_records(&self, count: u16, records: &[u8], out: &mut Outbox) {
        let kind = if self.source.is_ipv4() { 0x22 } else { 143 };
        let message = [&[kind, 0, 0, 0, 0, 0][..], &count.to_be_bytes(), records].concat();
        self.send(self.link_group(22, 0x16), message, out);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_intervals_take_the_floating_point_form() {
        assert_eq!([125, 128, 300, 3600, 99_999].map(short_code), [125, 0x80, 0x92, 0xcc, 0xff]);
    }
}
