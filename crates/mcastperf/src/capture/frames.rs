//! From captured frames to UDP payloads.

use super::file::Frame;
use super::fragments::{DatagramId, Fragment, Reassembly};
use super::layers::{self, ETHERNET, IP, Layer, Path, Skip, Unread};
use super::routes::Routes;
use super::sides::Way;
use super::tunnels::{self, MirrorLoss, Opened, UDP};
use crate::output::Warning;
use crate::payload::{FlowId, Payload, Place};
use etherparse::{Ipv6ExtensionSlice, LaxIpSlice, UdpHeader};
use mcastsys::refuse;
use pcap_parser::Linktype;
use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

const OUTGOING: u8 = 4;
const ETHERNET_MTU: usize = 1500;
const MOST_KINDS_NAMED: usize = 5;

/// What a datagram's headers hold beyond its addresses.
#[derive(Clone, Copy)]
pub struct Headers {
    /// IP's identification. IPv6 has one only in fragments.
    pub number: u32,
    pub checksum: u16,
    pub way: Way,
    /// Whether the capture is of several interfaces, and does not say which.
    pub lacks_interface: bool,
}

/// By default it takes frames as a receiving host does: it opens no tunnel, and drops a fragment
/// that it has already.
#[derive(Default)]
pub struct Unpacker {
    is_of_a_capture: bool,
    /// What is sent there is taken as it is, even if it is a tunnel.
    wanted: Option<SocketAddr>,
    path: Path,
    pub routes: Routes,
    reassembly: Reassembly,
    mirror_loss: MirrorLoss,
    has_known_frames: bool,
    unknown: Option<(Linktype, u64)>,
    without_headers: u64,
    unread: BTreeMap<Unread, u64>,
    oversized: u64,
}

/// When and where a frame was captured.
#[derive(Clone, Copy)]
struct Sighting {
    at_ns: i64,
    place: Place,
    lacks_interface: bool,
}

enum Stop {
    Skip(Skip),
    Fail(anyhow::Error),
}

impl From<Skip> for Stop {
    fn from(skip: Skip) -> Self {
        Self::Skip(skip)
    }
}

/// Returns what follows the capture's own header, and its EtherType. `None` is an unknown link type.
fn open_link<'a>(
    frame: &Frame<'a>,
    place: &mut Place,
    path: &mut Path,
) -> Result<Option<(u16, &'a [u8])>, Skip> {
    let bytes = frame.bytes;
    Ok(Some(match frame.link_type {
        Linktype::ETHERNET => (ETHERNET, bytes),
        Linktype::LINUX_SLL => {
            let (header, rest) = layers::split::<16>(bytes)?;
            place.outgoing = Some(header[1] == OUTGOING);
            path.note_sender(&header[6..]);
            (u16::from_be_bytes([header[14], header[15]]), rest)
        }
        Linktype::LINUX_SLL2 => {
            let (header, rest) = layers::split::<20>(bytes)?;
            let interface = u32::from_be_bytes([header[4], header[5], header[6], header[7]]);
            if let Some(of_the_file) = place.interface.replace(interface) {
                path.enter(Layer::Capture(of_the_file), 0)?;
            }
            place.is_kernels_interface = true;
            place.outgoing = Some(header[10] == OUTGOING);
            path.note_sender(&header[12..]);
            (u16::from_be_bytes([header[0], header[1]]), rest)
        }
        Linktype::RAW | Linktype::IPV4 | Linktype::IPV6 => (IP, bytes),
        Linktype::NULL | Linktype::LOOP => (IP, layers::after(4, bytes)?),
        _ => return Ok(None),
    }))
}

/// What IP's headers say of a datagram, or of a part of one.
struct Carrier {
    source: IpAddr,
    destination: IpAddr,
    length: usize,
    number: u32,
    ttl: u8,
    /// Its offset, and whether it is the last.
    fragment: Option<(usize, bool)>,
}

fn carrier(net: &LaxIpSlice) -> Option<Carrier> {
    match net {
        LaxIpSlice::Ipv4(packet) => {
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
        LaxIpSlice::Ipv6(packet) => {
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
    pub fn of_a_capture(wanted: Option<SocketAddr>) -> Self {
        Self {
            is_of_a_capture: true,
            wanted,
            reassembly: Reassembly::with_copies(),
            ..Self::default()
        }
    }

    /// Hands over the datagram that the frame holds or completes, if there is one.
    pub fn unpack(
        &mut self,
        frame: Frame,
        take: impl FnOnce(FlowId, Payload, Headers) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        self.path.clear();
        let mut place =
            Place { interface: frame.interface, outgoing: frame.outgoing, ..Place::default() };
        let Some(link) = open_link(&frame, &mut place, &mut self.path).transpose() else {
            self.unknown.get_or_insert((frame.link_type, 0)).1 += 1;
            return Ok(());
        };
        self.has_known_frames = true;
        let lacks_interface = frame.link_type == Linktype::LINUX_SLL;
        let sighting = Sighting { at_ns: frame.at_ns, place, lacks_interface };
        match link
            .map_err(Stop::Skip)
            .and_then(|(kind, bytes)| self.open(kind, bytes, &sighting, take))
        {
            Ok(()) | Err(Stop::Skip(Skip::NoUdp)) => {}
            Err(Stop::Skip(Skip::BadHeaders)) => self.without_headers += 1,
            Err(Stop::Skip(Skip::Unread(kind))) => *self.unread.entry(kind).or_default() += 1,
            Err(Stop::Fail(error)) => return Err(error),
        }
        Ok(())
    }

    /// Goes on from a header of that EtherType, through any tunnels, to a UDP datagram.
    fn open(
        &mut self,
        kind: u16,
        bytes: &[u8],
        sighting: &Sighting,
        take: impl FnOnce(FlowId, Payload, Headers) -> anyhow::Result<()>,
    ) -> Result<(), Stop> {
        let Ok((packet, None)) = LaxIpSlice::from_slice(self.path.reach_ip(kind, bytes)?) else {
            return Err(Skip::BadHeaders.into());
        };
        let (protocol, captured) = (packet.payload_ip_number().0, packet.payload().payload);
        if protocol != UDP && !self.is_of_a_capture {
            return Ok(());
        }
        tunnels::check_protocol(protocol)?;
        let Carrier { source, destination, length, number, ttl, fragment } =
            carrier(&packet).ok_or(Skip::BadHeaders)?;
        let reassembled;
        let (bytes, length) = if let Some((offset, is_last)) = fragment {
            let id = DatagramId {
                source,
                destination,
                protocol,
                number,
                place: self.place(sighting)?.0,
            };
            let part = Fragment { offset, length, is_last, bytes: captured.to_vec() };
            let Some(whole) = self.reassembly.take(id, sighting.at_ns, part) else { return Ok(()) };
            reassembled = whole;
            (&reassembled.0[..], reassembled.1)
        } else {
            (captured, length)
        };
        let opened = if protocol == UDP {
            let (header, payload) = udp(sighting.at_ns, bytes, length).ok_or(Skip::BadHeaders)?;
            let to = SocketAddr::new(destination, header.destination_port);
            let Some(opened) = self.open_udp(to, payload.bytes) else {
                self.oversized += u64::from(fragment.is_none() && length > ETHERNET_MTU);
                let (place, route) = self.place(sighting)?;
                let id = FlowId {
                    source: SocketAddr::new(source, header.source_port),
                    destination: to,
                    place,
                };
                let way =
                    Way { route, ttl, outer_ttl: self.path.outer_ttl, sender: self.path.sender };
                let headers = Headers {
                    number,
                    checksum: header.checksum,
                    way,
                    lacks_interface: sighting.lacks_interface,
                };
                return take(id, payload, headers).map_err(Stop::Fail);
            };
            opened
        } else {
            tunnels::open_ip(protocol, bytes)?
        };
        self.mirror_loss.take((source, destination), &opened);
        self.path.enter(Layer::Tunnel { kind: opened.tunnel, source, destination }, ttl)?;
        self.open(opened.kind, opened.bytes, sighting, take)
    }

    fn open_udp<'a>(&self, to: SocketAddr, payload: &'a [u8]) -> Option<Opened<'a>> {
        tunnels::open_udp(to.port(), payload)
            .filter(|_| self.is_of_a_capture && self.wanted != Some(to))
    }

    /// Returns the place of what is inside the layers so far, and the number of its route.
    fn place(&mut self, sighting: &Sighting) -> Result<(Place, u32), Stop> {
        let route = self.routes.find(&self.path.layers).map_err(Stop::Fail)?;
        let vlan = self.path.layers.iter().rev().find_map(|layer| match layer {
            Layer::Vlan(number) => Some(*number),
            _ => None,
        });
        Ok((Place { vlan, network: route.network, ..sighting.place }, route.number))
    }

    /// Names the kinds that the most packets were left out in.
    fn name_unread(&self) -> String {
        let mut kinds: Vec<_> = self.unread.iter().collect();
        kinds.sort_by_key(|(_, count)| std::cmp::Reverse(**count));
        let named =
            kinds.iter().take(MOST_KINDS_NAMED).map(|(kind, count)| format!("{count} in {kind}"));
        named.collect::<Vec<_>>().join(", ")
    }

    /// Returns what was left out. Refuses a capture of which nothing could be read.
    pub fn finish(&self) -> anyhow::Result<Vec<Warning>> {
        let (link_type, unknown) = self.unknown.unwrap_or((Linktype::NULL, 0));
        if unknown > 0 && !self.has_known_frames {
            refuse!(
                "its link type is {link_type}, and not Ethernet, Linux cooked, raw IP or loopback"
            );
        }
        let of_type = format!("packets have a link type such as {link_type}, and are left out");
        let of_layers = format!(
            "packets are in something that cannot be read, and are left out: {}",
            self.name_unread()
        );
        let counts = [
            (self.unread.values().sum(), "encapsulation", of_layers.as_str()),
            (
                self.mirror_loss.missing,
                "mirror_drops",
                "frames that ERSPAN sent did not reach the capture. They count as lost",
            ),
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
