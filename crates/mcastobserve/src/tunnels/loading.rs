//! Follows frames from peer to peer, and gives each datagram that is not yet settled its loads.

use super::fitting::{Cargo, Offer, Sent, fit};
use super::framing::{self, Fit};
use super::{HOLD_NS, Load, Tunnels, arrival_ns, assigning, pouring, repeats, streaming};
use crate::layout::NodeId;
use crate::passes::put_together;
use crate::sighting::Kind;
use crate::sorting::Member;
use crate::store::{PLAIN, Serial, Store};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::VecDeque;

/// A tunnel with less than this share of the busiest one's bytes may carry only a peer's own messages.
const LEAST_SHARE: u64 = 20;
/// In a mesh, what reaches a peer depends on what that peer has sent. A few rounds settle it.
const MOST_VISITS: u8 = 8;
const MOST_LESSONS: usize = 8;
const FITS: [Fit; 2] = [Fit::Exact, Fit::Near];

/// A packet or a fragment, as it was handed to an overlay.
struct Frame {
    load: Load,
    length: u16,
    flow: usize,
}

/// A frame at a peer: since when, and from which other peer.
type Reached = (i64, Option<NodeId>);

#[derive(Default)]
struct Course {
    ends: (NodeId, NodeId),
    serials: Vec<Serial>,
    sent: Vec<Sent>,
    arrivals_ns: Vec<Option<i64>>,
    bytes: u64,
    /// The frames that settled datagrams have carried, with their arrival.
    settled: FxHashMap<usize, Option<i64>>,
    /// The frames that it has brought to its far end, and when.
    brought: FxHashMap<usize, i64>,
    is_puzzling: bool,
}

#[derive(Default)]
struct Loader {
    frames: Vec<Frame>,
    /// By packet: its frames' numbers.
    frames_of: FxHashMap<Serial, std::ops::Range<usize>>,
    /// By node: the frames that were seen there outside a tunnel, and whether each came out of one.
    seen: FxHashMap<NodeId, FxHashMap<usize, (i64, bool)>>,
    courses: Vec<Course>,
    is_heavy: Vec<bool>,
    lessons: usize,
    /// Until when no packet can have been under way.
    quiet_until_ns: i64,
}

impl Loader {
    fn add_frames(&mut self, packets: &Store<Member>) {
        for (serial, packet) in packets.iter() {
            let first = self.frames.len();
            let inside = |kind| matches!(kind, Kind::HandedIn | Kind::HandedOut);
            let plain = || packet.marks.iter().filter(|mark| mark.tunnel == PLAIN);
            for mark in plain().filter(|mark| inside(mark.place.kind)) {
                let known =
                    self.frames[first..].iter().position(|frame| frame.load.offset == mark.offset);
                let frame = first + known.unwrap_or(self.frames.len() - first);
                if known.is_none() {
                    let load = Load { packet: serial, offset: mark.offset, length: mark.length };
                    self.frames.push(Frame { load, length: mark.longest, flow: packet.role.flow });
                }
                let node = mark.place.node;
                self.seen.entry(node).or_default().entry(frame).or_insert_with(|| {
                    let mut earlier = plain().take_while(|other| other.at_ns < mark.at_ns);
                    let came_plain = earlier
                        .any(|other| other.place.node == node && other.place.kind == Kind::Arrived);
                    (mark.at_ns, node != packet.origin && !came_plain)
                });
            }
            self.frames_of.insert(serial, first..self.frames.len());
        }
    }

    fn frame_of(&self, load: &Load) -> Option<usize> {
        let holds = |frame: &usize| {
            let whole = self.frames[*frame].load;
            (whole.offset..whole.offset + whole.length).contains(&load.offset)
        };
        self.frames_of.get(&load.packet)?.clone().find(holds)
    }

    fn add_courses(&mut self, tunnels: &Tunnels) {
        self.courses = tunnels
            .known
            .all
            .iter()
            .map(|tunnel| Course { ends: tunnel.ends, ..Course::default() })
            .collect();
        let mut marks = Vec::new();
        for (serial, datagram) in tunnels.datagrams.iter() {
            let (role, tunnel) = (&datagram.role, usize::from(datagram.role.tunnel));
            marks.clone_from(&datagram.marks);
            put_together(&mut marks, datagram.total);
            let arrival_ns = arrival_ns(&marks, self.courses[tunnel].ends.1);
            let frames: Vec<usize> = role
                .loads
                .iter()
                .filter(|_| role.is_settled)
                .filter_map(|load| self.frame_of(load))
                .collect();
            let course = &mut self.courses[tunnel];
            for frame in frames {
                let known = course.settled.entry(frame).or_default();
                *known = known.or(arrival_ns);
            }
            if !role.is_settled {
                let length = datagram.total.saturating_sub(role.header_bytes);
                course.serials.push(serial);
                course.sent.push(Sent {
                    at_ns: datagram.born_ns(),
                    length,
                    has_arrived: arrival_ns.is_some(),
                });
                course.arrivals_ns.push(arrival_ns);
                course.bytes += u64::from(length);
            }
        }
        let most = self.courses.iter().map(|course| course.bytes).max().unwrap_or(0);
        self.is_heavy =
            self.courses.iter().map(|course| course.bytes * LEAST_SHARE >= most.max(1)).collect();
    }

    /// Returns the frames that came out at a tunnel's far end, or at a peer that this feeds in turn.
    fn came_out_beyond(&self, tunnel: usize) -> Vec<bool> {
        let (near, far) = self.courses[tunnel].ends;
        let (mut beyond, mut next) = (vec![far], 0);
        while let Some(&peer) = beyond.get(next) {
            for (course, _) in
                self.courses.iter().zip(&self.is_heavy).filter(|(_, is_heavy)| **is_heavy)
            {
                if course.ends.0 == peer
                    && course.ends.1 != near
                    && !beyond.contains(&course.ends.1)
                {
                    beyond.push(course.ends.1);
                }
            }
            next += 1;
        }
        let mut came_out = vec![false; self.frames.len()];
        for (frame, (_, is_out)) in beyond.iter().filter_map(|peer| self.seen.get(peer)).flatten() {
            came_out[*frame] |= is_out;
        }
        came_out
    }

    /// Returns, by frame, when and from where it first reached a peer by a tunnel but the `excepted` one.
    fn brought_to(&self, peer: NodeId, excepted: Option<usize>) -> Vec<Option<Reached>> {
        let mut reached: Vec<Option<Reached>> = vec![None; self.frames.len()];
        for (tunnel, course) in
            self.courses.iter().enumerate().filter(|(_, course)| course.ends.1 == peer)
        {
            let settled =
                course.settled.iter().filter_map(|(frame, at_ns)| Some((frame, at_ns.as_ref()?)));
            for (frame, at_ns) in
                course.brought.iter().filter(|_| Some(tunnel) != excepted).chain(settled)
            {
                if reached[*frame].is_none_or(|(known_ns, _)| *at_ns < known_ns) {
                    reached[*frame] = Some((*at_ns, Some(course.ends.0)));
                }
            }
        }
        reached
    }

    /// Returns what a tunnel's first peer had to send, in order, each with whether the other had sent it.
    fn offers(&self, tunnel: usize) -> Vec<(Offer, bool)> {
        let (course, came_out) = (&self.courses[tunnel], self.came_out_beyond(tunnel));
        let mut reached = self.brought_to(course.ends.0, None);
        for (frame, (at_ns, is_out)) in self.seen.get(&course.ends.0).into_iter().flatten() {
            // A peer may pass a frame on before it writes it out.
            if !is_out || reached[*frame].is_none() {
                reached[*frame] = Some((*at_ns, None));
            }
        }
        let fresh = reached
            .into_iter()
            .enumerate()
            .filter(|(frame, _)| !course.settled.contains_key(frame));
        let mut offers = Vec::from_iter(fresh.filter_map(|(frame, reached)| {
            let ((at_ns, from), Frame { length, flow, .. }) = (reached?, &self.frames[frame]);
            let offer =
                Offer { frame, at_ns, length: *length, flow: *flow, came_out: came_out[frame] };
            Some((offer, from == Some(course.ends.1)))
        }));
        offers.sort_by_key(|(offer, _)| offer.at_ns);
        offers
    }

    /// Fits offers by the tunnel's framing, which it learns anew where frames that came out are left over.
    fn fit_exactly(&mut self, tunnel: usize, offers: &[Offer], tunnels: &mut Tunnels) -> Cargo {
        let sent = &self.courses[tunnel].sent;
        let known = tunnels.known.all[tunnel].framing.or(tunnels.framing);
        let by = |framing: Option<_>| {
            framing
                .map_or(vec![Vec::new(); sent.len()], |framing| fit(offers, sent, framing, &FITS))
        };
        let frames_in = |cargo: &Cargo| cargo.iter().map(Vec::len).sum::<usize>();
        let explained = |cargo: &Cargo| {
            frames_in(cargo) + cargo.iter().filter(|parts| !parts.is_empty()).count()
        };
        let cargo = by(known);
        let elsewhere = self.brought_to(self.courses[tunnel].ends.1, Some(tunnel));
        let owed = offers
            .iter()
            .filter(|offer| offer.came_out && elsewhere[offer.frame].is_none())
            .count();
        let is_short = if known.is_none() { !offers.is_empty() } else { frames_in(&cargo) < owed };
        let longest_spare = (0..sent.len())
            .rev()
            .filter(|index| cargo[*index].is_empty())
            .max_by_key(|index| sent[*index].length);
        let Some(from) = longest_spare
            .filter(|_| is_short && self.is_heavy[tunnel] && self.lessons < MOST_LESSONS)
        else {
            return cargo;
        };
        self.lessons += 1;
        let learnt = [from, sent.len() / 2].map(|from| framing::learn(offers, sent, from, known));
        let fitted = learnt
            .into_iter()
            .flatten()
            .filter(|framing| Some(*framing) != known)
            .map(|framing| (framing, by(Some(framing))));
        match fitted
            .max_by_key(|(_, cargo)| explained(cargo))
            .filter(|(_, better)| explained(better) > explained(&cargo))
        {
            Some((framing, better)) => {
                (tunnels.known.all[tunnel].framing, tunnels.framing) =
                    (Some(framing), Some(framing));
                better
            }
            None => cargo,
        }
    }

    /// Returns the offers that a tunnel is there for, and those of other flows if it carries them too.
    fn wanted(&self, tunnel: usize, all: &[(Offer, bool)], tunnels: &Tunnels) -> Vec<Offer> {
        let flows: FxHashSet<usize> = all
            .iter()
            .filter(|(offer, is_back)| offer.came_out && !is_back)
            .map(|(offer, _)| offer.flow)
            .collect();
        let is_wanted = |(offer, is_back): &(Offer, bool)| {
            !is_back && (flows.is_empty() || flows.contains(&offer.flow))
        };
        let framing = tunnels.known.all[tunnel].framing.or(tunnels.framing);
        let mut flooded = FxHashMap::<(usize, bool), (usize, usize)>::default();
        if let Some(framing) = framing.filter(|_| !all.iter().all(is_wanted)) {
            let offers = Vec::from_iter(all.iter().map(|(offer, _)| *offer));
            let kind = |offer: usize| (all[offer].0.flow, all[offer].1);
            let mut cargo = fit(&offers, &self.courses[tunnel].sent, framing, &FITS);
            assigning::put_in_order(&offers, &self.courses[tunnel].sent, &mut cargo);
            (0..all.len()).for_each(|offer| flooded.entry(kind(offer)).or_default().0 += 1);
            cargo
                .iter()
                .flatten()
                .for_each(|part| flooded.entry(kind(part.offer)).or_default().1 += 1);
        }
        let is_flooded = |(offer, is_back): &(Offer, bool)| {
            flooded.get(&(offer.flow, *is_back)).is_some_and(|(offered, carried)| {
                5 * carried >= if *is_back { 1 } else { 4 } * offered
            })
        };
        all.iter()
            .filter(|offer| is_wanted(offer) || is_flooded(offer))
            .map(|(offer, _)| *offer)
            .collect()
    }

    fn cargo(
        &mut self,
        tunnel: usize,
        offers: &[Offer],
        tunnels: &mut Tunnels,
        may_pour: bool,
    ) -> Cargo {
        let (is_heavy, Course { ends, sent, serials, .. }) =
            (self.is_heavy[tunnel], &self.courses[tunnel]);
        let elsewhere = self.brought_to(ends.1, Some(tunnel));
        let is_owed = |offer: &usize| elsewhere[offers[*offer].frame].is_none();
        let longest = sent.iter().map(|datagram| datagram.length).max().unwrap_or(0);
        let too_long = offers.iter().filter(|offer| offer.length >= longest).count();
        let mut cargo = vec![Vec::new(); sent.len()];
        if tunnels.known.all[tunnel].is_tcp {
            let sequence = |serial: &Serial| tunnels.datagrams.get(*serial)?.role.sequence;
            let sequences =
                Vec::from_iter(serials.iter().map(|serial| sequence(serial).unwrap_or_default()));
            let owed = Vec::from_iter((0..offers.len()).filter(is_owed));
            return if is_heavy { streaming::fill(offers, &owed, sent, &sequences) } else { cargo };
        }
        if is_heavy
            && too_long > 0
            && sent.len() >= 2 * too_long
            && longest >= pouring::LEAST_FULL_PIECE
            && may_pour
        {
            pouring::pour(offers, &Vec::from_iter(0..offers.len()), sent, &mut cargo, HOLD_NS);
        } else {
            cargo = self.fit_exactly(tunnel, offers, tunnels);
            let sent = &self.courses[tunnel].sent;
            assigning::put_in_order(offers, sent, &mut cargo);
            let mut is_carried = vec![false; offers.len()];
            cargo.iter().flatten().for_each(|part| is_carried[part.offer] = true);
            if may_pour && (is_heavy || is_carried.contains(&true)) {
                let fitting: FxHashSet<u16> = cargo.iter().flatten().map(|part| part.to).collect();
                // Of a length that does fit, a frame that never came out was not sent.
                let is_left = |offer: &usize| {
                    !is_carried[*offer]
                        && (offers[*offer].came_out || !fitting.contains(&offers[*offer].length))
                };
                let left = Vec::from_iter((0..offers.len()).filter(is_left).filter(is_owed));
                pouring::pour(offers, &left, sent, &mut cargo, HOLD_NS / 10);
            }
            pouring::add_last_pieces(sent, &mut cargo);
        }
        let framing = tunnels.known.all[tunnel].framing.or(tunnels.framing);
        repeats::add(offers, &self.courses[tunnel].sent, &mut cargo, framing);
        cargo
    }

    /// Whether a tunnel has only a few frames that its far peer had anyway, as its own messages would.
    fn fits_by_chance(&self, tunnel: usize, offers: &[Offer], cargo: &Cargo) -> bool {
        let carried = || cargo.iter().flatten();
        !self.is_heavy[tunnel] && carried().count() * (LEAST_SHARE as usize) < offers.len() && {
            let elsewhere = self.brought_to(self.courses[tunnel].ends.1, Some(tunnel));
            carried().all(|part| elsewhere[offers[part.offer].frame].is_some() || !offers[part.offer].came_out)
        }
    }

    /// Whether a tunnel has datagrams of which it cannot be told whether they carry packets.
    fn is_puzzling(
        &self,
        tunnel: usize,
        offered: &[(Offer, bool)],
        cargo: &Cargo,
        tunnels: &Tunnels,
    ) -> bool {
        let datagrams = || self.courses[tunnel].sent.iter().zip(cargo);
        let spare =
            || datagrams().filter(|(_, parts)| parts.is_empty()).map(|(datagram, _)| datagram);
        let Some((usual, _)) = offered.get(offered.len() / 2) else { return false };
        let roomy = spare()
            .filter(|datagram| {
                datagram.length > usual.length && datagram.at_ns > offered[0].0.at_ns
            })
            .count();
        // Before any packet was sent, a peer can only have sent messages of its own.
        let early: FxHashSet<u16> = spare()
            .filter(|datagram| datagram.at_ns < self.quiet_until_ns)
            .map(|datagram| datagram.length)
            .collect();
        let is_mistakable = datagrams()
            .any(|(datagram, parts)| !parts.is_empty() && early.contains(&datagram.length));
        !tunnels.known.all[tunnel].is_tcp
            && (is_mistakable || (roomy >= 10 && 5 * roomy >= offered.len()))
    }

    /// Loads one tunnel, and says whether it now brings other frames, or at other times.
    fn visit(&mut self, tunnel: usize, tunnels: &mut Tunnels, may_pour: bool) -> bool {
        let had_framing = tunnels.framing.is_some();
        let all = self.offers(tunnel);
        let mut offers = self.wanted(tunnel, &all, tunnels);
        let mut cargo = self.cargo(tunnel, &offers, tunnels, may_pour);
        if !had_framing && tunnels.framing.is_some() && offers.len() < all.len() {
            offers = self.wanted(tunnel, &all, tunnels);
            cargo = self.cargo(tunnel, &offers, tunnels, may_pour);
        }
        if self.fits_by_chance(tunnel, &offers, &cargo) {
            cargo.iter_mut().for_each(Vec::clear);
        }
        self.courses[tunnel].is_puzzling = self.is_puzzling(tunnel, &all, &cargo, tunnels);
        let course = &mut self.courses[tunnel];
        // By offer: its pieces that have arrived, and when the last did.
        let mut came = vec![(Vec::new(), 0); offers.len()];
        let mut brought = FxHashMap::default();
        for ((serial, parts), arrival_ns) in
            course.serials.iter().zip(&cargo).zip(&course.arrivals_ns)
        {
            let Some(datagram) = tunnels.datagrams.get_mut(*serial) else { continue };
            datagram.role.loads.clear();
            for part in parts {
                let Offer { frame, length, .. } = offers[part.offer];
                let whole = self.frames[frame].load;
                let [from, to] = [part.from, part.to].map(|bytes| {
                    (u32::from(bytes) * u32::from(whole.length) / u32::from(length)) as u16
                });
                datagram.role.loads.push(Load {
                    offset: whole.offset + from,
                    length: to - from,
                    ..whole
                });
                let (Some(arrival_ns), (pieces, last_ns)) = (arrival_ns, &mut came[part.offer])
                else {
                    continue;
                };
                if part.to - part.from < length && !pieces.contains(part) {
                    pieces.push(*part);
                }
                *last_ns = (*last_ns).max(*arrival_ns);
                if part.to - part.from == length
                    || pieces.iter().map(|piece| piece.to - piece.from).sum::<u16>() == length
                {
                    brought.entry(frame).or_insert(*last_ns);
                }
            }
        }
        std::mem::replace(&mut course.brought, brought) != course.brought
    }

    fn visit_all(&mut self, tunnels: &mut Tunnels, may_pour: bool) {
        let mut order = Vec::from_iter(
            (0..self.courses.len()).filter(|tunnel| !self.courses[*tunnel].sent.is_empty()),
        );
        // TCP comes last, as it takes only what no other tunnel has brought.
        order.sort_by_key(|tunnel| {
            (
                tunnels.known.all[*tunnel].is_tcp,
                !self.is_heavy[*tunnel],
                self.courses[*tunnel].sent[0].at_ns,
            )
        });
        let (mut queue, mut visits) = (VecDeque::from(order.clone()), vec![0; self.courses.len()]);
        while let Some(tunnel) = queue.pop_front() {
            if !self.visit(tunnel, tunnels, may_pour) {
                continue;
            }
            let far = self.courses[tunnel].ends.1;
            for next in order.iter().filter(|next| self.courses[**next].ends.0 == far) {
                if !queue.contains(next) && visits[*next] < MOST_VISITS {
                    visits[*next] += 1;
                    queue.push_front(*next);
                }
            }
        }
    }

    /// Whether some frames came out at a peer to which no tunnel has brought as many.
    fn has_unexplained(&self) -> bool {
        self.seen.iter().any(|(peer, frames)| {
            let brought = self.brought_to(*peer, None);
            frames.iter().any(|(frame, (_, is_out))| *is_out && brought[*frame].is_none())
        })
    }
}

pub fn load(tunnels: &mut Tunnels, packets: &Store<Member>) {
    let mut loader = Loader::default();
    if let Some((0, first)) = packets.iter().next().filter(|_| !tunnels.began_amid_traffic) {
        loader.quiet_until_ns = first.born_ns();
    }
    loader.add_frames(packets);
    loader.add_courses(tunnels);
    loader.visit_all(tunnels, false);
    if loader.has_unexplained() {
        loader.visit_all(tunnels, true);
    }
    let puzzling = loader.courses.iter().filter(|course| course.is_puzzling);
    tunnels.traffic.puzzling.extend(puzzling.map(|course| course.ends.0));
}
