//! Works out which packets each datagram between two peers carries, without reading it.
//!
//! A peer can only send what has reached it, and a datagram's length says how much it has sent. So
//! each tunnel's datagrams are laid beside the frames that its first peer had. Where the packets
//! come out again checks the result. docs/observing.md explains the method and its limits.

mod assigning;
mod doubts;
mod fitting;
mod frames;
mod framing;
mod loading;
mod mesh;
mod pouring;
mod repeats;
mod stowing;
mod streaming;

use crate::headers::{Headers, TCP};
use crate::layout::{Ends, NodeId};
use crate::passes::put_together;
use crate::sighting::Kind;
use crate::sorting::Member;
use crate::store::{Mark, Serial, Store};
use doubts::Doubt;
use framing::Framing;
use rustc_hash::FxHashMap;
use serde::Serialize;
use std::collections::BTreeSet;

/// No peer is taken to hold a frame for longer.
const HOLD_NS: i64 = 5_000_000_000;

pub struct Tunnel {
    pub ends: Ends,
    pub is_tcp: bool,
    framing: Option<Framing>,
    /// By a TCP connection's ports: the number after the last byte that it has sent.
    next_bytes: FxHashMap<(u16, u16), u32>,
}

#[derive(Default)]
pub struct KnownTunnels {
    pub all: Vec<Tunnel>,
    numbers: FxHashMap<(Ends, bool), u16>,
}

/// A part of a packet's IP payload that a datagram carries.
#[derive(Clone, Copy, Debug)]
pub struct Load {
    packet: Serial,
    offset: u16,
    length: u16,
}

pub struct Datagram {
    tunnel: u16,
    header_bytes: u16,
    /// Only for TCP.
    sequence: Option<streaming::Sequence>,
    loads: Vec<Load>,
    doubt: Option<Doubt>,
    /// Whether its loads are final.
    is_settled: bool,
}

impl Datagram {
    /// Makes the datagram for a frame, or for the segment that comes `later` in its batch.
    pub fn new(
        known: &mut KnownTunnels,
        ends: Ends,
        headers: &Headers,
        later: u16,
        segment_bytes: u16,
    ) -> Option<Self> {
        let (is_tcp, header_bytes) = (headers.protocol == TCP, headers.transport_header_bytes());
        let next =
            u16::try_from(known.all.len()).ok().filter(|next| *next < crate::store::PLAIN)?;
        let tunnel = *known.numbers.entry((ends, is_tcp)).or_insert(next);
        if tunnel == next {
            known.all.push(Tunnel {
                ends,
                is_tcp,
                framing: None,
                next_bytes: FxHashMap::default(),
            });
        }
        let sequence = headers.tcp_sequence().zip(headers.ports()).map(|(first, ports)| {
            let start = first.wrapping_add(u32::from(later) * u32::from(segment_bytes));
            let next_byte = known.all[usize::from(tunnel)].next_bytes.entry(ports).or_insert(start);
            let is_again = (start.wrapping_sub(*next_byte) as i32) < 0;
            if !is_again {
                *next_byte = start.wrapping_add(1);
            }
            (start, is_again)
        });
        Some(Self {
            tunnel,
            header_bytes,
            sequence,
            loads: Vec::new(),
            doubt: None,
            is_settled: false,
        })
    }
}

/// The payload of all datagrams between peers.
#[derive(Serialize, Default)]
pub struct Traffic {
    data_bytes: u64,
    data_datagrams: u64,
    /// The packets and fragments in those.
    carried: f64,
    control_bytes: u64,
    control_datagrams: u64,
    /// Whether TCP carried packets. A peer's own messages may then share their segments.
    has_streams: bool,
    /// The peers that sent what may as well be packets as their own messages.
    puzzling: BTreeSet<NodeId>,
    /// Those that sent further copies which may be of other packets.
    mixing: BTreeSet<NodeId>,
}

#[derive(Default)]
pub struct Tunnels {
    pub known: KnownTunnels,
    pub datagrams: Store<Datagram>,
    pub traffic: Traffic,
    /// The latest that has fitted any tunnel.
    framing: Option<Framing>,
    /// Whether some tunnel has carried mostly what its far peer had anyway.
    floods: bool,
    /// Whether packets came out that had been sent before the session began.
    pub began_amid_traffic: bool,
}

/// Returns when a datagram came whole to its target, unless the kernel there dropped it.
fn arrival_ns(marks: &[Mark], target: u16) -> Option<i64> {
    let at_target = || marks.iter().filter(|mark| mark.place.node == target);
    let arrived = at_target().find(|mark| mark.place.kind == Kind::Arrived && mark.length > 0)?;
    let count = |kind| at_target().filter(|mark| mark.place.kind == kind).count();
    (count(Kind::Arrived) > count(Kind::Dropped)).then_some(arrived.at_ns)
}

impl Tunnels {
    /// Returns the birth of the oldest packet in a datagram that may still be under way.
    fn oldest_under_way_ns(&self, packets: &Store<Member>, ripe_ns: i64) -> Option<i64> {
        let young = self.datagrams.iter().filter(|(_, datagram)| datagram.born_ns() >= ripe_ns);
        let under_way = young.filter(|(_, datagram)| {
            let far = self.known.all[usize::from(datagram.role.tunnel)].ends.1;
            !datagram.role.is_settled && arrival_ns(&datagram.marks, far).is_none()
        });
        let loads = under_way.flat_map(|(_, datagram)| &datagram.role.loads);
        loads.filter_map(|load| Some(packets.get(load.packet)?.born_ns())).min()
    }

    /// Adds, to each packet that was born before some time, the marks of the datagrams that carried it.
    ///
    /// Returns that time. It is `ripe_ns`, unless a copy of an older packet is still under way.
    pub fn settle(&mut self, packets: &mut Store<Member>, ripe_ns: i64) -> i64 {
        if self.datagrams.len() == 0 {
            return ripe_ns;
        }
        loading::load(self, packets, ripe_ns);
        let before_ns = self.oldest_under_way_ns(packets, ripe_ns).unwrap_or(ripe_ns).min(ripe_ns);
        let first_left = packets
            .iter()
            .find(|(_, packet)| packet.born_ns() >= before_ns)
            .map(|(serial, _)| serial);
        let is_due = |load: &Load| first_left.is_none_or(|first| load.packet < first);
        let (first, mut marks) = (self.datagrams.first_serial(), Vec::new());
        for serial in first..first + self.datagrams.len() as u64 {
            let Some(datagram) = self.datagrams.get_mut(serial) else { break };
            if datagram.born_ns() >= before_ns && !datagram.role.loads.iter().any(is_due) {
                continue;
            }
            marks.clone_from(&datagram.marks);
            put_together(&mut marks, datagram.total);
            let role = &mut datagram.role;
            if !std::mem::replace(&mut role.is_settled, true) {
                let bytes = datagram.total.saturating_sub(role.header_bytes);
                self.traffic.add(bytes.into(), &role.loads, packets);
                self.traffic.has_streams |= role.sequence.is_some() && !role.loads.is_empty();
                let near = self.known.all[usize::from(role.tunnel)].ends.0;
                match role.doubt {
                    Some(Doubt::Purpose) => self.traffic.puzzling.extend([near]),
                    Some(Doubt::Copies) => self.traffic.mixing.extend([near]),
                    None => {}
                }
                hand_marks_on(&marks, role, packets);
            }
            role.loads.retain(|load| !is_due(load));
        }
        while self
            .datagrams
            .retire_if(|datagram| datagram.role.is_settled && datagram.role.loads.is_empty())
            .is_some()
        {}
        before_ns
    }
}

impl Traffic {
    fn add(&mut self, bytes: u64, loads: &[Load], packets: &Store<Member>) {
        if loads.is_empty() {
            self.control_bytes += bytes;
            self.control_datagrams += 1;
        } else {
            self.data_bytes += bytes;
            self.data_datagrams += 1;
        }
        let totals = loads
            .iter()
            .filter_map(|load| Some((load.length, packets.get(load.packet)?.total.max(1))));
        self.carried +=
            totals.map(|(length, total)| f64::from(length) / f64::from(total)).sum::<f64>();
    }
}

/// Gives each of a datagram's packets its marks, with a share of its bytes.
fn hand_marks_on(marks: &[Mark], datagram: &Datagram, packets: &mut Store<Member>) {
    let all: u64 = datagram.loads.iter().map(|load| u64::from(load.length) + 1).sum();
    let mut before = 0;
    for load in &datagram.loads {
        let after = before + u64::from(load.length) + 1;
        let share =
            |bytes: u32| (u64::from(bytes) * after / all - u64::from(bytes) * before / all) as u32;
        if let Some(packet) = packets.get_mut(load.packet) {
            packet.marks.extend(marks.iter().map(|mark| Mark {
                tunnel: datagram.tunnel,
                offset: load.offset,
                length: if mark.length > 0 { load.length } else { 0 },
                wire_bytes: share(mark.wire_bytes),
                ..*mark
            }));
        }
        before = after;
    }
}
