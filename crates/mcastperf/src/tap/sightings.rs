//! What a tap makes of frames: a file of datagrams, and a table of flows and memberships.

use super::Order;
use super::copies::Accepted;
use super::delivery::{Datagram, Delivery, Fate};
use super::holder;
use super::host::Snapshot;
use super::unmeasured::{self, Unmeasured};
use crate::capture::{self, Headers, Unpacker};
use crate::clock;
use crate::payload::spells::{Change, Memberships, Viewer};
use crate::payload::{FlowFigures, FlowId, Payload};
use anyhow::Context;
use etherparse::{Ipv4HeaderSlice, UdpHeader};
use mcastrelay::packets::ETHERNET_BYTES;
use mcastsys::ring::Frame;
use pcap_parser::Linktype;
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{BufWriter, Write};
use std::net::IpAddr;
use xxhash_rust::xxh3::xxh3_64_with_seed;
use zerocopy::{FromBytes, Immutable, IntoBytes};

const MAX_FLOWS: usize = 4096;
const IPV4: [u8; 2] = [0x08, 0x00];
/// A sighting's phase is 0 before the watch, and 2 after it.
pub const DURING: u8 = 1;

/// One datagram at one port.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Sighting {
    pub at_ns: i64,
    /// A hash of what no router changes: the payload, the source's port and IP's number.
    pub identity: u64,
    pub flow: u16,
    /// A [`Fate`].
    pub fate: u16,
    pub bytes: u16,
    pub phase: u8,
    pub ttl: u8,
}

#[derive(Serialize, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    /// Its place among the order's ports.
    device: usize,
    source: IpAddr,
    group: IpAddr,
    port: u16,
}

/// The counts are of the watch itself.
#[derive(Serialize)]
struct Tally {
    #[serde(flatten)]
    key: Key,
    number: u16,
    packets: u64,
    checksum_errors: u64,
    /// Whether it also ran before or after the watch.
    is_clipped: bool,
    content: Option<FlowFigures>,
    #[serde(skip)]
    viewer: Option<Box<Viewer>>,
}

#[derive(Serialize)]
pub struct Report {
    flows: Vec<Tally>,
    changes: Vec<Change>,
    held: Vec<Change>,
    #[serde(flatten)]
    unmeasured: unmeasured::Report,
    dropped: u64,
    over_limit: u64,
    clock_was_set: bool,
    clock: u64,
}

struct Log {
    groups: BTreeSet<IpAddr>,
    file: BufWriter<File>,
    room: u64,
    over_limit: u64,
    tallies: BTreeMap<Key, Tally>,
}

struct Port {
    outgoing: bool,
    unpacker: Unpacker,
    /// It only ever grows, so that a clock that is set back changes none.
    phase: usize,
}

pub struct Sightings {
    ports: Vec<Port>,
    phases_ns: Vec<i64>,
    log: Log,
    delivery: Delivery,
    unmeasured: Unmeasured,
}

fn has_right_checksum(id: &FlowId, sum: u16, payload: &[u8]) -> bool {
    let header = UdpHeader {
        source_port: id.source.port(),
        destination_port: id.destination.port(),
        length: (UdpHeader::LEN + payload.len()) as u16,
        checksum: 0,
    };
    match (id.source.ip(), id.destination.ip()) {
        (IpAddr::V4(from), IpAddr::V4(to)) => {
            sum == 0
                || header.calc_checksum_ipv4_raw(from.octets(), to.octets(), payload) == Ok(sum)
        }
        (IpAddr::V6(from), IpAddr::V6(to)) => {
            header.calc_checksum_ipv6_raw(from.octets(), to.octets(), payload) == Ok(sum)
        }
        _ => false,
    }
}

fn has_damaged_header(frame: &[u8]) -> bool {
    frame.get(12..ETHERNET_BYTES) == Some(&IPV4)
        && !Ipv4HeaderSlice::from_slice(&frame[ETHERNET_BYTES..]).is_ok_and(|header| {
            header.to_header().calc_header_checksum() == header.header_checksum()
        })
}

impl Log {
    /// Returns the tally of a datagram's flow, unless a limit has been reached.
    fn tally(&mut self, datagram: &Datagram) -> Option<&mut Tally> {
        let Datagram { device, id, phase, .. } = *datagram;
        let (group, port) = (id.destination.ip(), id.destination.port());
        let key = Key { device, source: id.source.ip(), group, port };
        let (number, is_watched) = (self.tallies.len(), self.groups.contains(&group));
        // Other groups leave half of the table to those that are watched.
        let is_full = number >= MAX_FLOWS / if is_watched { 1 } else { 2 };
        if (is_full && !self.tallies.contains_key(&key)) || (is_watched && self.room == 0) {
            self.over_limit += u64::from(is_watched);
            return None;
        }
        let tally = self.tallies.entry(key).or_insert_with(|| Tally {
            key,
            number: number as u16,
            packets: 0,
            checksum_errors: 0,
            is_clipped: false,
            content: None,
            viewer: None,
        });
        tally.is_clipped |= phase != DURING;
        Some(tally)
    }

    /// Records an intact datagram of a watched group.
    fn record(
        &mut self,
        datagram: &Datagram,
        bytes: &[u8],
        fate: Fate,
        host: &Memberships,
    ) -> anyhow::Result<()> {
        let Datagram { id, at_ns, phase, length, number, ttl, .. } = *datagram;
        let Some(tally) = self.tally(datagram) else { return Ok(()) };
        tally.packets += u64::from(phase == DURING);
        if phase == DURING && fate != Fate::Dropped {
            let viewer = tally.viewer.get_or_insert_with(|| Box::new(Viewer::new(id, host)));
            let payload = Payload { at_ns, bytes, length };
            match fate {
                Fate::Sent => viewer.take_anyway(payload),
                _ => viewer.take_if_member(payload, host),
            }
        }
        let seed = u64::from(number) << 16 | u64::from(id.source.port());
        let sighting = Sighting {
            at_ns,
            identity: xxh3_64_with_seed(bytes, seed),
            flow: tally.number,
            fate: fate as u16,
            bytes: length as u16,
            phase,
            ttl,
        };
        self.room -= 1;
        self.file.write_all(sighting.as_bytes()).context("cannot write the watcher's records")
    }
}

impl Sightings {
    pub fn new(order: &Order) -> anyhow::Result<Self> {
        let file = File::create(&order.file).with_context(|| order.file.display().to_string())?;
        let port = |outgoing| Port { outgoing, unpacker: Unpacker::default(), phase: 0 };
        Ok(Self {
            ports: order.ports.iter().map(|each| port(each.outgoing)).collect(),
            phases_ns: Vec::new(),
            log: Log {
                groups: order.groups.keys().copied().collect(),
                file: BufWriter::with_capacity(1 << 16, file),
                room: order.most_packets,
                over_limit: 0,
                tallies: BTreeMap::new(),
            },
            delivery: Delivery::default(),
            unmeasured: Unmeasured::new(order.unicast.clone()),
        })
    }

    /// Begins or ends the watch at that time, which it returns.
    pub fn next_phase(&mut self, at_ns: i64) -> i64 {
        self.phases_ns.push(at_ns);
        at_ns
    }

    pub fn memberships(&mut self) -> &mut Memberships {
        &mut self.delivery.history.memberships
    }

    /// Records the arrivals whose fate is known by now.
    ///
    /// Frames and copies up to `known_until_ns` have all been handed over.
    pub fn settle(
        &mut self,
        snapshot: Snapshot,
        (copies, overflows): (Vec<Accepted>, u64),
        known_until_ns: i64,
    ) -> anyhow::Result<()> {
        self.delivery.take_copies(copies, overflows, snapshot.at_ns);
        self.delivery.history.take_snapshot(snapshot);
        self.delivery.settle(known_until_ns, |datagram, bytes, fate, host| {
            self.log.record(datagram, bytes, fate, host)
        })
    }

    pub fn take(&mut self, device: usize, frame: Frame) -> anyhow::Result<()> {
        let (at_ns, port) = (clock::of_kernel(frame.at_ns), &mut self.ports[device]);
        while self.phases_ns.get(port.phase).is_some_and(|from_ns| at_ns >= *from_ns) {
            port.phase += 1;
        }
        if !port.outgoing && has_damaged_header(frame.bytes) {
            return Ok(());
        }
        let (phase, outgoing) = (port.phase as u8, port.outgoing);
        let is_departure = port.outgoing && port.phase == usize::from(DURING);
        let (bytes, mut is_udp) = (frame.bytes, false);
        let whole = capture::Frame {
            at_ns,
            link_type: Linktype::ETHERNET,
            interface: None,
            outgoing: None,
            bytes,
        };
        port.unpacker.unpack(whole, |id, payload, headers| {
            is_udp = true;
            if !id.destination.ip().is_multicast() {
                return Ok(());
            }
            let (length, Headers { number, checksum, way, .. }) = (payload.length, headers);
            let datagram = Datagram { device, id, at_ns, phase, length, number, ttl: way.ttl };
            let is_watched = self.log.groups.contains(&id.destination.ip());
            let is_intact =
                outgoing || frame.is_trusted || has_right_checksum(&id, checksum, payload.bytes);
            if !(is_watched && is_intact) {
                if let Some(tally) = self.log.tally(&datagram).filter(|_| phase == DURING) {
                    *if is_intact { &mut tally.packets } else { &mut tally.checksum_errors } += 1;
                }
                return Ok(());
            }
            if !outgoing {
                self.delivery.take_arrival(datagram, payload.bytes);
                return Ok(());
            }
            if is_departure {
                self.unmeasured.take_watched(payload.bytes);
            }
            let host = &self.delivery.history.memberships;
            self.log.record(&datagram, payload.bytes, Fate::Sent, host)
        })?;
        if outgoing && !is_udp && !holder::has_sent(bytes) {
            let mut reports = mcastrelay::Report::of_hosts_in(bytes);
            reports.retain(|report| self.log.groups.contains(&report.group));
            self.delivery.history.take_reports(at_ns, reports);
        }
        if is_departure && !is_udp {
            self.unmeasured.take_other_multicast(bytes);
        }
        Ok(())
    }

    pub fn take_unicast(&mut self, frame: Frame) {
        let at_ns = clock::of_kernel(frame.at_ns);
        let phase = self.phases_ns.iter().filter(|from_ns| at_ns >= **from_ns).count();
        if phase == usize::from(DURING) {
            self.unmeasured.take_unicast(frame.bytes);
        }
    }

    pub fn report(mut self, dropped: u64, clock_was_set: bool) -> anyhow::Result<Report> {
        self.log.file.flush().context("cannot write the watcher's records")?;
        let mut flows: Vec<_> = self.log.tallies.into_values().collect();
        for tally in &mut flows {
            tally.content = tally.viewer.take().and_then(|viewer| viewer.figures(!clock_was_set));
        }
        let history = self.delivery.history;
        Ok(Report {
            flows,
            changes: history.memberships.own,
            held: history.memberships.held,
            unmeasured: self.unmeasured.report(),
            dropped: dropped + self.delivery.overflows,
            over_limit: self.log.over_limit + history.over_limit,
            clock_was_set,
            clock: clock::identity(),
        })
    }
}
