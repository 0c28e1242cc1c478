//! From captured frames to UDP payloads.

use super::file::Frame;
use super::fragments::{DatagramId, Fragment, Reassembly};
use crate::output::Warning;
use crate::payload::{FlowId, Payload, Place};
use etherparse::{
    EtherType, IpNumber, Ipv6ExtensionSlice, LaxNetSlice, LaxSlicedPacket, UdpHeader,
};
use mcastsys::refuse;
use pcap_parser::Linktype;
use std::net::{IpAddr, SocketAddr};

const OUTGOING: u8 = 4;
const ETHERNET_MTU: usize = 1500;

/// What a datagram's headers hold beyond its addresses.
#[derive(Clone, Copy)]
pub struct Headers {
    /// IP's identification. IPv6 has one only in fragments.
    pub number: u32,
    pub ttl: u8,
    pub checksum: u16,
}

#[derive(Default)]
pub struct Unpacker {
    reassembly: Reassembly,
    has_known_frames: bool,
    unknown: Option<(Linktype, u64)>,
    without_headers: u64,
    oversized: u64,
}

/// Returns `None` for a frame that ends within its link header, and the link type if it is unknown.
fn slice<'a>(
    frame: &Frame<'a>,
    place: &mut Place,
) -> Result<Option<LaxSlicedPacket<'a>>, Linktype> {
    let bytes = frame.bytes;
    let by_type = |high, low, rest| {
        LaxSlicedPacket::from_ether_type(EtherType(u16::from_be_bytes([high, low])), rest)
    };
    Ok(match frame.link_type {
        Linktype::ETHERNET => LaxSlicedPacket::from_ethernet(bytes).ok(),
        Linktype::LINUX_SLL => bytes.split_first_chunk::<16>().map(|(header, rest)| {
            place.outgoing = Some(header[1] == OUTGOING);
            by_type(header[14], header[15], rest)
        }),
        Linktype::LINUX_SLL2 => bytes.split_first_chunk::<20>().map(|(header, rest)| {
            place.interface =
                Some(u32::from_be_bytes([header[4], header[5], header[6], header[7]]));
            place.outgoing = Some(header[10] == OUTGOING);
            by_type(header[0], header[1], rest)
        }),
        Linktype::RAW | Linktype::IPV4 | Linktype::IPV6 => LaxSlicedPacket::from_ip(bytes).ok(),
        Linktype::NULL | Linktype::LOOP => {
            bytes.get(4..).and_then(|rest| LaxSlicedPacket::from_ip(rest).ok())
        }
        other => return Err(other),
    })
}

/// What IP's headers say of a UDP datagram, or of a part of one.
struct Carrier {
    source: IpAddr,
    destination: IpAddr,
    length: usize,
    number: u32,
    ttl: u8,
    /// Its offset, and whether it is the last.
    fragment: Option<(usize, bool)>,
}

fn carrier(net: &LaxNetSlice) -> Option<Carrier> {
    match net {
        LaxNetSlice::Ipv4(packet) => {
            let header = packet.header();
            let offset = header.fragments_offset().byte_offset().into();
            Some(Carrier {
                source: header.source_addr().into(),
                destination: header.destination_addr().into(),
                length: header.payload_len().map_or(usize::MAX, usize::from),
                number: header.identification().into(),
                ttl: header.ttl(),
                fragment: header
                    .is_fragmenting_payload()
                    .then(|| (offset, !header.more_fragments())),
            })
        }
        LaxNetSlice::Ipv6(packet) => {
            let (header, extensions) = (packet.header(), packet.extensions());
            let fragment = extensions.clone().into_iter().find_map(|extension| match extension {
                Ipv6ExtensionSlice::Fragment(part) if part.is_fragmenting_payload() => {
                    let offset = part.fragment_offset().byte_offset().into();
                    Some((part.identification(), offset, !part.more_fragments()))
                }
                _ => None,
            });
            Some(Carrier {
                source: header.source_addr().into(),
                destination: header.destination_addr().into(),
                length: usize::from(header.payload_length())
                    .checked_sub(extensions.slice().len())?,
                number: fragment.map_or(0, |(number, ..)| number),
                ttl: header.hop_limit(),
                fragment: fragment.map(|(_, offset, is_last)| (offset, is_last)),
            })
        }
        LaxNetSlice::Arp(_) => None,
    }
}

/// `room` is the length that IP gives for the datagram, of which `bytes` were captured.
fn udp(at_ns: i64, bytes: &[u8], room: usize) -> Option<(UdpHeader, Payload<'_>)> {
    let (header, rest) = UdpHeader::from_slice(bytes).ok()?;
    let whole = Some(usize::from(header.length)).filter(|whole| *whole <= room)?;
    let length = whole.checked_sub(UdpHeader::LEN)?;
    Some((header, Payload { at_ns, bytes: &rest[..length.min(rest.len())], length }))
}

impl Unpacker {
    /// Hands over the datagram that the frame holds or completes, if there is one.
    pub fn unpack(
        &mut self,
        frame: Frame,
        take: impl FnOnce(FlowId, Payload, Headers) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let mut place = Place { interface: frame.interface, ..Place::default() };
        let sliced = match slice(&frame, &mut place) {
            Ok(sliced) => sliced,
            Err(link_type) => {
                self.unknown.get_or_insert((link_type, 0)).1 += 1;
                return Ok(());
            }
        };
        self.has_known_frames = true;
        let Some(sliced) = sliced.filter(|each| each.net.is_some() || each.stop_err.is_none())
        else {
            self.without_headers += 1;
            return Ok(());
        };
        let inner = sliced.ip_payload().filter(|inner| inner.ip_number == IpNumber::UDP);
        let Some((inner, carrier)) = inner.zip(sliced.net.as_ref().and_then(carrier)) else {
            return Ok(());
        };
        place.vlan = sliced.vlan_ids().last().map(|id| id.value());
        let Carrier { source, destination, length, number, ttl, fragment } = carrier;
        let reassembled;
        let (bytes, length) = if let Some((offset, is_last)) = fragment {
            let id = DatagramId { source, destination, number, place };
            let part = Fragment { offset, length, is_last, bytes: inner.payload.to_vec() };
            let Some(whole) = self.reassembly.take(id, frame.at_ns, part) else { return Ok(()) };
            reassembled = whole;
            (&reassembled.0[..], reassembled.1)
        } else {
            self.oversized += u64::from(length > ETHERNET_MTU);
            (inner.payload, length)
        };
        let Some((header, payload)) = udp(frame.at_ns, bytes, length) else {
            self.without_headers += 1;
            return Ok(());
        };
        let id = FlowId {
            source: SocketAddr::new(source, header.source_port),
            destination: SocketAddr::new(destination, header.destination_port),
            place,
        };
        take(id, payload, Headers { number, ttl, checksum: header.checksum })
    }

    /// Returns what was left out. Refuses a capture of which nothing could be read.
    pub fn finish(self) -> anyhow::Result<Vec<Warning>> {
        let (link_type, unknown) = self.unknown.unwrap_or((Linktype::NULL, 0));
        if unknown > 0 && !self.has_known_frames {
            refuse!(
                "its link type is {link_type}, and not Ethernet, Linux cooked, raw IP or loopback"
            );
        }
        let of_type = format!("packets have a link type such as {link_type}, and are left out");
        let counts = [
            (unknown, "link_type", of_type.as_str()),
            (
                self.without_headers,
                "headers",
                "packets have headers that are cut short or wrong, and are left out",
            ),
            (
                self.reassembly.incomplete(),
                "fragments",
                "datagrams lack a fragment, and are left out",
            ),
            (
                self.oversized,
                "oversized",
                "datagrams of over 1,500 bytes came whole. Unless the MTU is that large, each is a batch of GSO or GRO, and counts are wrong",
            ),
        ];
        let found = counts.into_iter().filter(|(count, ..)| *count > 0);
        Ok(found
            .map(|(count, code, words)| Warning::new(code, format!("{count} {words}.")))
            .collect())
    }
}
