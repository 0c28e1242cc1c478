//! All tunnels at one time: the datagrams of each, and the frames that each peer had to send.

use super::fitting::{Cargo, Offer, Sent};
use super::frames::Frames;
use super::{Tunnels, arrival_ns};
use crate::layout::{Ends, NodeId};
use crate::passes::put_together;
use crate::store::Serial;
use rustc_hash::FxHashMap;

/// A tunnel with less than this share of the busiest one's bytes may carry only a peer's own messages.
pub const LEAST_SHARE: usize = 20;

/// One tunnel's datagrams that are not yet settled.
#[derive(Default)]
pub struct Course {
    pub ends: Ends,
    pub serials: Vec<Serial>,
    pub sent: Vec<Sent>,
    pub is_heavy: bool,
    /// The frames that settled datagrams have carried, with their arrival.
    settled: FxHashMap<usize, Option<i64>>,
    /// The frames that it has brought to its far end, and when.
    pub brought: FxHashMap<usize, i64>,
}

pub struct Mesh {
    pub frames: Frames,
    /// By tunnel.
    pub courses: Vec<Course>,
}

/// When a frame first reached a peer, and from which other one.
type Reached = (i64, NodeId);

/// Returns the frames that some datagrams have brought whole, and when.
pub fn brought_by(offers: &[Offer], sent: &[Sent], cargo: &Cargo) -> FxHashMap<usize, i64> {
    // By offer: its pieces that have arrived, and when the last did.
    let mut came = vec![(Vec::new(), 0); offers.len()];
    let mut brought = FxHashMap::default();
    for (datagram, parts) in sent.iter().zip(cargo) {
        let Some(arrival_ns) = datagram.arrival_ns else { continue };
        for part in parts {
            let (Offer { frame, length, .. }, (pieces, last_ns)) =
                (offers[part.offer], &mut came[part.offer]);
            let is_whole = part.to - part.from == length;
            if !is_whole && !pieces.contains(part) {
                pieces.push(*part);
            }
            *last_ns = arrival_ns.max(*last_ns);
            let bytes: u32 = pieces.iter().map(|piece| u32::from(piece.to - piece.from)).sum();
            if is_whole || bytes == u32::from(length) {
                brought.entry(frame).or_insert(*last_ns);
            }
        }
    }
    brought
}

impl Mesh {
    pub fn new(frames: Frames, tunnels: &Tunnels) -> Self {
        let ends = tunnels.known.all.iter().map(|tunnel| tunnel.ends);
        let mut courses = Vec::from_iter(ends.map(|ends| Course { ends, ..Course::default() }));
        let mut marks = Vec::new();
        for (serial, datagram) in tunnels.datagrams.iter() {
            let (role, course) = (&datagram.role, &mut courses[usize::from(datagram.role.tunnel)]);
            marks.clone_from(&datagram.marks);
            put_together(&mut marks, datagram.total);
            let arrival_ns = arrival_ns(&marks, course.ends.1);
            if role.is_settled {
                for frame in role.loads.iter().filter_map(|load| frames.holding(load)) {
                    let known = course.settled.entry(frame).or_default();
                    *known = known.or(arrival_ns);
                }
            } else {
                let length = datagram.total.saturating_sub(role.header_bytes);
                course.serials.push(serial);
                course.sent.push(Sent { at_ns: datagram.born_ns(), length, arrival_ns });
            }
        }
        let bytes = |course: &Course| course.sent.iter().map(|own| usize::from(own.length)).sum();
        let most: usize = courses.iter().map(bytes).max().unwrap_or(0);
        for course in &mut courses {
            course.is_heavy = bytes(course) * LEAST_SHARE >= most.max(1);
        }
        Self { frames, courses }
    }

    /// Returns a tunnel's far end, and the peers that this feeds in turn.
    fn beyond(&self, (near, far): Ends) -> Vec<NodeId> {
        let (mut beyond, mut next) = (vec![far], 0);
        while let Some(&peer) = beyond.get(next) {
            for Course { ends, .. } in self.courses.iter().filter(|course| course.is_heavy) {
                if ends.0 == peer && ends.1 != near && !beyond.contains(&ends.1) {
                    beyond.push(ends.1);
                }
            }
            next += 1;
        }
        beyond
    }

    /// Returns, by frame, how it first reached a peer by any tunnel but the `excepted` one.
    fn brought_to(&self, peer: NodeId, excepted: Option<usize>) -> Vec<Option<Reached>> {
        let mut reached: Vec<Option<Reached>> = vec![None; self.frames.all.len()];
        let inward = self.courses.iter().enumerate().filter(|(_, course)| course.ends.1 == peer);
        for (tunnel, course) in inward {
            let settled =
                course.settled.iter().filter_map(|(frame, at_ns)| Some((frame, at_ns.as_ref()?)));
            let brought = course.brought.iter().filter(|_| Some(tunnel) != excepted);
            for (frame, at_ns) in brought.chain(settled) {
                if reached[*frame].is_none_or(|(known_ns, _)| *at_ns < known_ns) {
                    reached[*frame] = Some((*at_ns, course.ends.0));
                }
            }
        }
        reached
    }

    /// Returns what a tunnel's first peer had to send, in the order in which it came.
    pub fn offers(&self, tunnel: usize) -> Vec<Offer> {
        let (course, count) = (&self.courses[tunnel], self.frames.all.len());
        let (near, far) = course.ends;
        let (mut came_out, mut entered_beyond) = (vec![false; count], vec![false; count]);
        for (frame, seen) in
            self.beyond(course.ends).into_iter().flat_map(|peer| self.frames.at(peer))
        {
            came_out[frame] |= seen.came_out;
            entered_beyond[frame] |= !seen.came_out;
        }
        // By frame: since when the peer has had it, and whether it came from the far side.
        let reached = self.brought_to(near, None).into_iter();
        let mut had =
            Vec::from_iter(reached.map(|way| way.map(|(at_ns, from)| (at_ns, from == far))));
        for (frame, seen) in self.frames.at(near) {
            // A peer may pass a frame on before it writes it out.
            if !seen.came_out || had[frame].is_none_or(|(at_ns, _)| seen.at_ns < at_ns) {
                had[frame] = Some((seen.at_ns, seen.came_out && entered_beyond[frame]));
            }
        }
        let mut is_owed =
            Vec::from_iter(self.brought_to(far, Some(tunnel)).iter().map(Option::is_none));
        self.frames.at(far).for_each(|(frame, seen)| is_owed[frame] &= seen.came_out);
        let offer = |frame: usize| {
            let (at_ns, is_back) = had[frame].filter(|_| !course.settled.contains_key(&frame))?;
            let own = &self.frames.all[frame];
            Some(Offer {
                frame,
                at_ns,
                length: own.length,
                flow: own.member.flow,
                is_reported: own.member.is_reported,
                is_back,
                came_out: came_out[frame],
                is_owed: is_owed[frame],
            })
        };
        let mut offers = Vec::from_iter((0..count).filter_map(offer));
        offers.sort_by_key(|offer| offer.at_ns);
        offers
    }

    /// Whether some frames came out at a peer to which no tunnel has brought them.
    pub fn has_unexplained(&self) -> bool {
        self.frames.seen.iter().any(|(peer, frames)| {
            let brought = self.brought_to(*peer, None);
            frames.iter().any(|(frame, seen)| seen.came_out && brought[*frame].is_none())
        })
    }
}
