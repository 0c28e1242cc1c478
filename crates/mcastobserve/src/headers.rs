//! Reads the IP and transport headers at the start of a packet, which may be cut short.

use crate::sighting::HEAD_BYTES;
use etherparse::{IpNumber, Ipv4HeaderSlice, Ipv6FragmentHeaderSlice, Ipv6HeaderSlice};
use std::net::IpAddr;
use xxhash_rust::xxh3::xxh3_64_with_seed;
use zerocopy::IntoBytes;

pub const TCP: u8 = 6;
pub const UDP: u8 = 17;
const UDP_HEADER: usize = 8;
const IPV6_FRAGMENT_HEADERS: usize = 48;

#[derive(Debug)]
pub struct Headers<'a> {
    pub source: IpAddr,
    pub destination: IpAddr,
    pub protocol: u8,
    pub ttl: u8,
    id: u32,
    /// The length of the IP header, with that of a fragment.
    pub header_bytes: u16,
    /// The part of the packet's IP payload that this frame has.
    pub offset: u16,
    pub length: u16,
    pub has_more: bool,
    /// What was captured of that part.
    transport: &'a [u8],
}

fn word(bytes: &[u8], at: usize) -> Option<u16> {
    Some(u16::from_be_bytes(*bytes.get(at..)?.first_chunk()?))
}

impl<'a> Headers<'a> {
    pub fn parse(packet: &'a [u8]) -> Option<Self> {
        let mut headers =
            if packet.first()? >> 4 == 4 { Self::of_ipv4(packet) } else { Self::of_ipv6(packet) }?;
        headers.offset.checked_add(headers.length)?;
        // A short frame has padding, or whatever followed it in memory.
        headers.transport =
            headers.transport.get(..headers.length.into()).unwrap_or(headers.transport);
        Some(headers)
    }

    fn of_ipv4(packet: &'a [u8]) -> Option<Self> {
        let ip = Ipv4HeaderSlice::from_slice(packet).ok()?;
        Some(Self {
            source: ip.source_addr().into(),
            destination: ip.destination_addr().into(),
            protocol: ip.protocol().0,
            ttl: ip.ttl(),
            id: ip.identification().into(),
            header_bytes: ip.slice().len() as u16,
            offset: ip.fragments_offset().value() * 8,
            length: ip.payload_len().ok()?,
            has_more: ip.more_fragments(),
            transport: &packet[ip.slice().len()..],
        })
    }

    fn of_ipv6(packet: &'a [u8]) -> Option<Self> {
        let ip = Ipv6HeaderSlice::from_slice(packet).ok()?;
        let mut headers = Self {
            source: ip.source_addr().into(),
            destination: ip.destination_addr().into(),
            protocol: ip.next_header().0,
            ttl: ip.hop_limit(),
            id: 0,
            header_bytes: ip.slice().len() as u16,
            offset: 0,
            length: ip.payload_length(),
            has_more: false,
            transport: &packet[ip.slice().len()..],
        };
        if ip.next_header() == IpNumber::IPV6_FRAGMENTATION_HEADER {
            let fragment = Ipv6FragmentHeaderSlice::from_slice(headers.transport).ok()?;
            headers.protocol = fragment.next_header().0;
            headers.id = fragment.identification();
            headers.offset = fragment.fragment_offset().value() * 8;
            headers.has_more = fragment.more_fragments();
            headers.header_bytes += 8;
            headers.length = headers.length.checked_sub(8)?;
            headers.transport = &headers.transport[8..];
        }
        Some(headers)
    }

    pub fn is_fragment(&self) -> bool {
        self.has_more || self.offset > 0
    }

    /// Returns the source's and the destination's port.
    pub fn ports(&self) -> Option<(u16, u16)> {
        let has_ports = self.offset == 0 && matches!(self.protocol, TCP | UDP);
        has_ports.then(|| word(self.transport, 0).zip(word(self.transport, 2)))?
    }

    pub fn transport_header_bytes(&self) -> u16 {
        match self.protocol {
            UDP => UDP_HEADER as u16,
            TCP => self.transport.get(12).map_or(20, |byte| u16::from(byte >> 4) * 4),
            _ => 0,
        }
    }

    pub fn udp_payload(&self) -> &'a [u8] {
        self.transport.get(UDP_HEADER..).unwrap_or_default()
    }

    pub fn tcp_sequence(&self) -> Option<u32> {
        (self.protocol == TCP)
            .then(|| Some(u32::from_be_bytes(*self.transport.get(4..)?.first_chunk()?)))?
    }

    /// Returns the length of its IP payload, or of the first segment's if it is a batch.
    pub fn first_length(&self, segment_bytes: u16) -> u16 {
        match segment_bytes {
            0 => self.length,
            _ => self.length.min(segment_bytes.saturating_add(self.transport_header_bytes())),
        }
    }

    /// Returns the length of the whole packet's IP payload, if this frame tells it.
    pub fn total(&self, segment_bytes: u16) -> Option<u16> {
        match (self.has_more, self.offset) {
            (false, _) => Some(self.offset + self.first_length(segment_bytes)),
            (true, 0) if self.protocol == UDP => word(self.transport, 4),
            (true, _) => None,
        }
    }

    fn key(&self, id: u32) -> u64 {
        let bits = |address| match address {
            IpAddr::V4(address) => u128::from(address.to_bits()),
            IpAddr::V6(address) => address.to_bits(),
        };
        let addresses = [bits(self.source), bits(self.destination)];
        xxh3_64_with_seed(addresses.as_bytes(), u64::from(id) << 8 | u64::from(self.protocol))
    }

    /// Returns what all fragments of a packet have in common. `later` counts segments of a batch.
    pub fn fragments_key(&self, later: u16) -> u64 {
        self.key(if later > 0 { u32::from((self.id as u16).wrapping_add(later)) } else { self.id })
    }

    /// Returns what tells a UDP packet from most others, if this frame has its start.
    ///
    /// That is the same whether or not it is cut, and leaves out the TTL and the checksums.
    pub fn content_key(&self, segment_bytes: u16) -> Option<u64> {
        let (source, destination) = self.ports().filter(|_| self.protocol == UDP)?;
        let length = self.total(segment_bytes)?;
        let (id, longest_header) = match self.source {
            IpAddr::V4(_) => (self.id, self.header_bytes.into()),
            IpAddr::V6(_) => (0, IPV6_FRAGMENT_HEADERS),
        };
        let wanted = usize::from(length).min(HEAD_BYTES - longest_header);
        let seed = u64::from(source) << 32 | u64::from(destination) << 16 | u64::from(length);
        Some(xxh3_64_with_seed(self.transport.get(UDP_HEADER..wanted)?, seed ^ self.key(id)))
    }
}

/// Hands over the start of each datagram that a batch of UDP segments becomes on a wire.
pub fn cut_batch(batch: &[u8], segment_bytes: u16, mut take: impl FnMut(&[u8])) {
    let is_batch = |headers: &Headers| {
        // A fragment header that cuts nothing is in no batch either.
        let is_plain =
            headers.source.is_ipv4() || headers.header_bytes < IPV6_FRAGMENT_HEADERS as u16;
        headers.protocol == UDP && is_plain && !headers.is_fragment() && segment_bytes > 0
    };
    let Some(headers) = Headers::parse(batch).filter(is_batch) else { return };
    let (ip_bytes, payload) = (usize::from(headers.header_bytes), headers.udp_payload());
    let Some(start) = batch.get(..ip_bytes + UDP_HEADER) else { return };
    let (total, mut segment) =
        (usize::from(headers.length).saturating_sub(UDP_HEADER), start.to_vec());
    for (offset, number) in (0..total).step_by(segment_bytes.into()).zip(0u16..) {
        let length = (total - offset).min(segment_bytes.into());
        let mut put = |at: usize, value: usize| {
            segment[at..at + 2].copy_from_slice(&(value as u16).to_be_bytes())
        };
        if headers.source.is_ipv4() {
            put(2, ip_bytes + UDP_HEADER + length);
            put(4, headers.id as usize + usize::from(number));
        } else {
            put(4, UDP_HEADER + length);
        }
        segment.truncate(start.len());
        segment.extend(payload.iter().skip(offset).take(length.min(HEAD_BYTES)));
        take(&segment);
    }
}
