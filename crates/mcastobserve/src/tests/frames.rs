//! Writes IP packets and their fragments, independently of the code that reads them.

use crate::headers::{TCP, UDP};
use std::net::IpAddr;

/// An IP packet, or a fragment of one.
#[derive(Clone)]
pub struct Frame {
    pub source: IpAddr,
    pub destination: IpAddr,
    pub protocol: u8,
    pub ttl: u8,
    /// IPv4 has the low 16 bits, and IPv6 has it only in fragments.
    pub id: u32,
    /// Only for IPv4.
    pub options: Vec<u8>,
    pub offset: usize,
    pub has_more: bool,
    pub ip_payload: Vec<u8>,
}

fn word(value: usize) -> [u8; 2] {
    u16::try_from(value).unwrap().to_be_bytes()
}

impl Frame {
    fn new((source, destination): (IpAddr, IpAddr), protocol: u8, ip_payload: Vec<u8>) -> Self {
        let (id, options, offset, has_more) = Default::default();
        Self { source, destination, protocol, ttl: 64, id, options, offset, has_more, ip_payload }
    }

    pub fn udp(addresses: (IpAddr, IpAddr), ports: (u16, u16), payload: &[u8]) -> Self {
        let header =
            [ports.0.to_be_bytes(), ports.1.to_be_bytes(), word(8 + payload.len()), [0; 2]];
        Self::new(addresses, UDP, [header.as_flattened(), payload].concat())
    }

    /// Its TCP header has 32 bytes, as one with timestamps does.
    pub fn tcp(
        addresses: (IpAddr, IpAddr),
        ports: (u16, u16),
        sequence: u32,
        payload: &[u8],
    ) -> Self {
        let mut header = [0; 32];
        header[..4].copy_from_slice([ports.0, ports.1].map(u16::to_be_bytes).as_flattened());
        header[4..8].copy_from_slice(&sequence.to_be_bytes());
        header[12] = 8 << 4;
        Self::new(addresses, TCP, [&header, payload].concat())
    }

    pub fn with_id(self, id: u32) -> Self {
        Self { id, ..self }
    }

    fn is_fragment(&self) -> bool {
        self.has_more || self.offset > 0
    }

    fn header_bytes(&self, is_fragment: bool) -> usize {
        match self.source {
            IpAddr::V4(_) => 20 + self.options.len(),
            IpAddr::V6(_) => 40 + 8 * usize::from(is_fragment),
        }
    }

    pub fn ip_bytes(&self) -> usize {
        self.header_bytes(self.is_fragment()) + self.ip_payload.len()
    }

    pub fn bytes(&self) -> Vec<u8> {
        let (mut bytes, has_more) = (Vec::new(), usize::from(self.has_more));
        let mut put = |parts: &[&[u8]]| parts.iter().for_each(|part| bytes.extend_from_slice(part));
        match (self.source, self.destination) {
            (IpAddr::V4(source), IpAddr::V4(destination)) => put(&[
                &[0x45 + self.options.len() as u8 / 4, 0],
                &word(self.ip_bytes()),
                &(self.id as u16).to_be_bytes(),
                &word((has_more << 13) | (self.offset / 8)),
                // The checksum changes with the TTL.
                &[self.ttl, self.protocol, !self.ttl, 0],
                &source.octets(),
                &destination.octets(),
                &self.options,
            ]),
            (IpAddr::V6(source), IpAddr::V6(destination)) => {
                put(&[
                    &[0x60, 0, 0, 0],
                    &word(self.ip_bytes() - 40),
                    &[if self.is_fragment() { 44 } else { self.protocol }, self.ttl],
                    &source.octets(),
                    &destination.octets(),
                ]);
                if self.is_fragment() {
                    let place = word(self.offset | has_more);
                    put(&[&[self.protocol, 0], &place, &self.id.to_be_bytes()]);
                }
            }
            _ => panic!("the addresses are of two families"),
        }
        put(&[&self.ip_payload]);
        bytes
    }

    /// Cuts it into fragments, unless it fits the MTU.
    pub fn cut(&self, mtu: usize) -> Vec<Self> {
        if self.ip_bytes() <= mtu {
            return vec![self.clone()];
        }
        let room = (mtu - self.header_bytes(true)) / 8 * 8;
        let fragment = |(part, start): (&[u8], usize)| Self {
            offset: self.offset + start,
            has_more: self.has_more || start + room < self.ip_payload.len(),
            ip_payload: part.to_vec(),
            ..self.clone()
        };
        self.ip_payload.chunks(room).zip((0..).step_by(room)).map(fragment).collect()
    }
}
