//! What a tap makes of frames: a file of datagrams, and a table of flows and membership reports.

use super::Order;
use super::unmeasured::{self, Unmeasured};
use crate::capture::{self, Headers, Unpacker};
use crate::clock;
use crate::payload::spells::{Change, Memberships, Viewer};
use crate::payload::{FlowFigures, FlowId, Payload};
use anyhow::Context;
use etherparse::{Ipv4HeaderSlice, UdpHeader};
use mcastrelay::Verb;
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
const MAX_CHANGES: usize = 100_000;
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
    pub flow: u32,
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
    number: u32,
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
    memberships: Memberships,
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
    fn take(
        &mut self,
        (device, phase, outgoing, is_trusted): (usize, u8, bool, bool),
        id: FlowId,
        payload: Payload,
        headers: Headers,
    ) -> anyhow::Result<()> {
        let (group, port) = (id.destination.ip(), id.destination.port());
        let key = Key { device, source: id.source.ip(), group, port };
        let (number, is_watched) = (self.tallies.len(), self.groups.contains(&group));
        // Other groups leave half of the table to those that are watched.
        let is_full = number >= MAX_FLOWS / if is_watched { 1 } else { 2 };
        if (is_full && !self.tallies.contains_key(&key)) || (is_watched && self.room == 0) {
            self.over_limit += u64::from(is_watched);
            return Ok(());
        }
        let tally = self.tallies.entry(key).or_insert_with(|| Tally {
            key,
            number: number as u32,
            packets: 0,
            checksum_errors: 0,
            is_clipped: false,
            content: None,
            viewer: None,
        });
        tally.is_clipped |= phase != DURING;
        if !(outgoing || is_trusted || has_right_checksum(&id, headers.checksum, payload.bytes)) {
            tally.checksum_errors += u64::from(phase == DURING);
            return Ok(());
        }
        tally.packets += u64::from(phase == DURING);
        if !is_watched {
            return Ok(());
        }
        if phase == DURING {
            let viewer =
                tally.viewer.get_or_insert_with(|| Box::new(Viewer::new(id, &self.memberships)));
            if outgoing {
                viewer.take_anyway(payload)
            } else {
                viewer.take(payload, &self.memberships)
            }
        }
        let seed = u64::from(headers.number) << 16 | u64::from(id.source.port());
        let sighting = Sighting {
            at_ns: payload.at_ns,
            identity: xxh3_64_with_seed(payload.bytes, seed),
            flow: tally.number,
            bytes: payload.length as u16,
            phase,
            ttl: headers.way.ttl,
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
                memberships: Memberships::default(),
            },
            unmeasured: Unmeasured::new(order.unicast.clone()),
        })
    }

    /// Begins or ends the watch at that time, which it returns.
    pub fn next_phase(&mut self, at_ns: i64) -> i64 {
        self.phases_ns.push(at_ns);
        at_ns
    }

    pub fn memberships(&mut self) -> &mut Memberships {
        &mut self.log.memberships
    }

    /// Notes that every report up to that time has been taken. With `is_all`, none is left to read.
    pub fn know_reports_until(&mut self, until_ns: i64, is_all: bool) {
        self.log.memberships.reports_known_until_ns = until_ns;
        for viewer in self.log.tallies.values_mut().filter_map(|tally| tally.viewer.as_mut()) {
            viewer.catch_up(if is_all { i64::MAX } else { until_ns }, &self.log.memberships);
        }
    }

    fn note_reports(&mut self, at_ns: i64, frame: &[u8]) {
        let reports = mcastrelay::Report::of_hosts_in(frame);
        for report in reports.iter().filter(|report| self.log.groups.contains(&report.group)) {
            // The sources that it lists are the ones that it wants, or those that it does not.
            let (all, listed) = match report.verb {
                Verb::IsExclude | Verb::ToExclude => (Some(true), false),
                Verb::ToInclude => (Some(false), true),
                Verb::Allow => (None, true),
                Verb::Block => (None, false),
            };
            let change = |source, joins| Change { at_ns, group: report.group, source, joins };
            let changes = &mut self.log.memberships.reported;
            if changes.len() >= MAX_CHANGES {
                self.log.over_limit += 1;
                return;
            }
            changes.extend(all.map(|joins| change(None, joins)));
            changes.extend(report.sources.iter().map(|source| change(Some(*source), listed)));
        }
    }

    pub fn take(&mut self, device: usize, frame: Frame) -> anyhow::Result<()> {
        let (at_ns, port) = (clock::of_kernel(frame.at_ns), &mut self.ports[device]);
        while self.phases_ns.get(port.phase).is_some_and(|from_ns| at_ns >= *from_ns) {
            port.phase += 1;
        }
        if !port.outgoing && has_damaged_header(frame.bytes) {
            return Ok(());
        }
        let circumstances = (device, port.phase as u8, port.outgoing, frame.is_trusted);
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
            if is_departure && self.log.groups.contains(&id.destination.ip()) {
                self.unmeasured.take_watched(payload.bytes);
            }
            self.log.take(circumstances, id, payload, headers)
        })?;
        if port.outgoing && !is_udp {
            self.note_reports(at_ns, bytes);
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
            tally.content = tally
                .viewer
                .take()
                .and_then(|viewer| viewer.figures(&self.log.memberships, !clock_was_set));
        }
        let (changes, over_limit, clock) =
            (self.log.memberships.reported, self.log.over_limit, clock::identity());
        let unmeasured = self.unmeasured.report();
        Ok(Report { flows, changes, unmeasured, dropped, over_limit, clock_was_set, clock })
    }
}
