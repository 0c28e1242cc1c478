//! The packets and fragments that were handed to an overlay, and the peers at which each was seen.

use super::Load;
use crate::layout::NodeId;
use crate::sighting::Kind;
use crate::sorting::Member;
use crate::store::{PLAIN, Serial, Store};
use rustc_hash::FxHashMap;
use std::ops::Range;

pub struct Frame {
    pub load: Load,
    /// With its IP header.
    pub length: u16,
    pub member: Member,
}

/// A frame at a peer, outside any tunnel.
#[derive(Clone, Copy)]
pub struct Seen {
    pub at_ns: i64,
    /// Whether it came out of a tunnel there. Or else it entered the overlay.
    pub came_out: bool,
}

#[derive(Default)]
pub struct Frames {
    pub all: Vec<Frame>,
    /// By node, and then by frame.
    pub seen: FxHashMap<NodeId, FxHashMap<usize, Seen>>,
    of_packet: FxHashMap<Serial, Range<usize>>,
}

impl Frames {
    pub fn of(packets: &Store<Member>) -> Self {
        let mut frames = Self::default();
        for (serial, packet) in packets.iter() {
            let first = frames.all.len();
            let is_inside = |kind| matches!(kind, Kind::HandedIn | Kind::HandedOut);
            let plain = || packet.marks.iter().filter(|mark| mark.tunnel == PLAIN);
            for mark in plain().filter(|mark| is_inside(mark.place.kind)) {
                let own = &frames.all[first..];
                let known = own.iter().position(|frame| frame.load.offset == mark.offset);
                let frame = first + known.unwrap_or(own.len());
                if known.is_none() {
                    let load = Load { packet: serial, offset: mark.offset, length: mark.length };
                    frames.all.push(Frame { load, length: mark.longest, member: packet.role });
                }
                let node = mark.place.node;
                frames.seen.entry(node).or_default().entry(frame).or_insert_with(|| {
                    let came_plain = plain()
                        .take_while(|other| other.at_ns < mark.at_ns)
                        .any(|other| other.place.node == node && other.place.kind == Kind::Arrived);
                    Seen { at_ns: mark.at_ns, came_out: node != packet.origin && !came_plain }
                });
            }
            frames.of_packet.insert(serial, first..frames.all.len());
        }
        frames
    }

    /// Returns the frame of which a load is a part.
    pub fn holding(&self, load: &Load) -> Option<usize> {
        let holds = |frame: &usize| {
            let whole = self.all[*frame].load;
            (whole.offset..whole.offset + whole.length).contains(&load.offset)
        };
        self.of_packet.get(&load.packet)?.clone().find(holds)
    }

    pub fn at(&self, peer: NodeId) -> impl Iterator<Item = (usize, Seen)> {
        self.seen.get(&peer).into_iter().flatten().map(|(frame, seen)| (*frame, *seen))
    }
}
