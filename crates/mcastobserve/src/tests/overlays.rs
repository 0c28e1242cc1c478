//! Sends flows through simulated overlays, whose datagrams show nothing of what they carry.

use super::frames::Frame;
use super::network::{LinkCounts, Network, START_NS, address, group, reported_links, wire_bytes};
use super::{for_seeds, integer, list, random_bytes, report_at_once, report_in_windows};
use crate::layout::{Ends, Guide, NodeId, Session};
use crate::sighting::Kind;
use fastrand::Rng;
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};

const TUNNEL_PORT: u16 = 655;
const FIRST_PORT: u16 = 5000;
/// The device by which packets enter and leave the overlay at each peer.
const TAP: u16 = 9;
const GAP_NS: i64 = 2_000_000;
const PACKING_NS: i64 = 3_000_000;
const RESEND_NS: i64 = 25_000_000;
const KEEPALIVE_NS: i64 = 20_000_000;
/// What each frame after the first adds to a datagram, besides its own bytes.
const FURTHER_OVERHEAD: usize = 4;

/// How an overlay behaves. By default it sends each frame once, by itself, down a tree of peers.
#[derive(Default, Clone, Copy, Debug)]
pub struct Habits {
    /// A peer waits a little, to send up to four frames in one datagram.
    pub packs: bool,
    /// A peer passes its first copy of a frame to all peers but the one that it came from.
    pub floods: bool,
    /// A peer sends a lost datagram's frames again, until they arrive.
    pub resends: bool,
    pub sends_keepalives: bool,
    /// The share of datagrams that each link loses.
    pub loss: f64,
    pub flows: u16,
    pub varies_lengths: bool,
}

struct Packet {
    flow: usize,
    frame: Frame,
}

enum Event {
    Reaches { peer: NodeId, packet: usize, from: Option<NodeId> },
    Flush(Ends),
    Send(Ends, Vec<usize>),
}

#[derive(Default)]
struct Truth {
    links: LinkCounts,
    arrived: BTreeMap<NodeId, u64>,
}

pub struct Overlay {
    pub network: Network,
    habits: Habits,
    rng: Rng,
    is_ipv6: bool,
    /// What a datagram adds to its first frame.
    overhead: usize,
    tunnels: Vec<Ends>,
    packets: Vec<Packet>,
    /// By time, and by the order in which they were planned.
    events: BTreeMap<(i64, usize), Event>,
    planned: usize,
    reached: BTreeSet<(NodeId, usize)>,
    waiting: BTreeMap<Ends, Vec<usize>>,
    datagrams: u32,
    /// By flow.
    truths: Vec<Truth>,
}

impl Overlay {
    pub fn random(rng: &mut Rng, habits: Habits, packets: usize) -> Self {
        let (routers, peers) = (rng.u16(1..4), rng.u16(2..5));
        let (network, mut tunnels) = (Network::random(rng, routers, peers), Vec::new());
        for (index, &peer) in network.hosts.iter().enumerate().skip(1) {
            let earlier = &network.hosts[..index];
            let others = if habits.floods { earlier } else { &earlier[rng.usize(..index)..][..1] };
            tunnels.extend(others.iter().flat_map(|&other| [(peer, other), (other, peer)]));
        }
        let mut overlay = Self {
            network,
            habits,
            is_ipv6: rng.bool(),
            overhead: rng.usize(16..80),
            rng: rng.fork(),
            tunnels,
            packets: Vec::new(),
            events: BTreeMap::new(),
            planned: 0,
            reached: BTreeSet::new(),
            waiting: BTreeMap::new(),
            datagrams: 0,
            truths: Vec::new(),
        };
        (0..habits.flows).for_each(|_| overlay.plan_flow(packets));
        if habits.sends_keepalives {
            overlay.plan_keepalives(START_NS + 3 * KEEPALIVE_NS + GAP_NS * packets as i64);
        }
        while let Some(((at_ns, _), event)) = overlay.events.pop_first() {
            match event {
                Event::Reaches { peer, packet, from } => overlay.take(at_ns, peer, packet, from),
                Event::Flush(ends) => overlay.flush(at_ns, ends),
                Event::Send(ends, packets) => overlay.send(at_ns, ends, packets),
            }
        }
        overlay
    }

    fn plan(&mut self, at_ns: i64, event: Event) {
        self.planned += 1;
        self.events.insert((at_ns, self.planned), event);
    }

    fn plan_flow(&mut self, packets: usize) {
        let (flow, mut rng) = (self.truths.len(), self.rng.fork());
        let peer = *rng.choice(&self.network.hosts).unwrap();
        let addresses = (address(peer, self.is_ipv6), group(flow as u16, self.is_ipv6));
        let (mut at_ns, usual_length) = (START_NS + 2 * KEEPALIVE_NS, rng.usize(100..300));
        for id in 0..packets as u32 {
            at_ns += rng.i64(GAP_NS / 10..2 * GAP_NS);
            let length =
                if self.habits.varies_lengths { rng.usize(100..300) } else { usual_length };
            let payload = random_bytes(&mut rng, length);
            let frame = Frame::udp(addresses, (40_000, FIRST_PORT + flow as u16), &payload);
            self.plan(at_ns, Event::Reaches { peer, packet: self.packets.len(), from: None });
            self.packets.push(Packet { flow, frame: frame.with_id(id) });
        }
        self.truths.push(Truth::default());
    }

    fn plan_keepalives(&mut self, until_ns: i64) {
        for ends in self.tunnels.clone() {
            let first_ns = START_NS + self.rng.i64(0..KEEPALIVE_NS);
            for at_ns in (first_ns..until_ns).step_by(KEEPALIVE_NS as usize) {
                self.plan(at_ns, Event::Send(ends, Vec::new()));
            }
        }
    }

    fn take(&mut self, at_ns: i64, peer: NodeId, packet: usize, from: Option<NodeId>) {
        if !self.reached.insert((peer, packet)) {
            return;
        }
        let Packet { flow, frame } = &self.packets[packet];
        if from.is_some() {
            self.network.see(at_ns + 5000, (peer, TAP), Kind::HandedOut, frame);
            *self.truths[*flow].arrived.entry(peer).or_default() += 1;
        } else {
            self.network.see(at_ns, (peer, TAP), Kind::HandedIn, frame);
        }
        let is_onward = |ends: &Ends| ends.0 == peer && Some(ends.1) != from;
        for ends in Vec::from_iter(self.tunnels.iter().copied().filter(is_onward)) {
            let waiting = self.waiting.entry(ends).or_default();
            waiting.push(packet);
            match waiting.len() {
                1 if self.habits.packs => self.plan(at_ns + PACKING_NS, Event::Flush(ends)),
                2 | 3 => {}
                _ => self.flush(at_ns, ends),
            }
        }
    }

    fn flush(&mut self, at_ns: i64, ends: Ends) {
        if let Some(packets) = self.waiting.remove(&ends) {
            self.plan(at_ns + 20_000, Event::Send(ends, packets));
        }
    }

    /// Sends one datagram through a tunnel. One without packets is a keepalive.
    fn send(&mut self, sent_ns: i64, (near, far): Ends, packets: Vec<usize>) {
        let frames = packets.iter().map(|packet| self.packets[*packet].frame.ip_bytes());
        let cargo_bytes = frames.reduce(|sum, bytes| sum + FURTHER_OVERHEAD + bytes).unwrap_or(0);
        let payload = random_bytes(&mut self.rng, self.overhead + cargo_bytes);
        let addresses = (address(near, self.is_ipv6), address(far, self.is_ipv6));
        self.datagrams += 1;
        let datagram =
            Frame::udp(addresses, (TUNNEL_PORT, TUNNEL_PORT), &payload).with_id(self.datagrams);
        let mut at_ns = sent_ns;
        for link in self.network.path(near, far) {
            self.network.see(at_ns, link, Kind::Left, &datagram);
            let is_lost = self.rng.f64() < self.habits.loss;
            for (index, packet) in packets.iter().enumerate() {
                let count = self.truths[self.packets[*packet].flow].links.entry(link).or_default();
                count.packets += 1;
                count.lost += u64::from(is_lost);
                count.bytes += if index == 0 { wire_bytes(&datagram) } else { 0 };
            }
            if is_lost {
                if self.habits.resends && !packets.is_empty() {
                    self.plan(sent_ns + RESEND_NS, Event::Send((near, far), packets));
                }
                return;
            }
            at_ns += self.network.delays_ns[&link];
            self.network.see(at_ns, (link.1, link.0), Kind::Arrived, &datagram);
            at_ns += 10_000;
        }
        for packet in packets {
            self.plan(at_ns, Event::Reaches { peer: far, packet, from: Some(near) });
        }
    }

    pub fn session(&self) -> Session {
        let (peers, mut guides) = (&self.network.hosts, Vec::new());
        for &sender in peers {
            for &receiver in peers.iter().filter(|receiver| **receiver != sender) {
                let steps = self.network.steps(sender, receiver, Some((sender, receiver)));
                guides.push(Guide { sender, receiver, steps, is_binding: false, takes_from: None });
            }
        }
        let hold_s = if self.habits.resends { 0.2 } else { 0.06 };
        Session { guides, tunnel_ports: Some(vec![TUNNEL_PORT]), hold_s, ..Session::default() }
    }

    /// Checks a report, and returns whether it claims to know the links of all flows.
    fn check(&self, report: &Value) -> bool {
        assert_eq!(list(&report["flows"]).len(), self.truths.len());
        let mut knows_all = true;
        for flow in list(&report["flows"]) {
            let truth = &self.truths[usize::from(integer::<u16>(&flow["port"]) - FIRST_PORT)];
            for receiver in list(&flow["receivers"]) {
                let arrived = truth.arrived.get(&integer(&receiver["node"]));
                assert_eq!(receiver["arrived"], *arrived.unwrap_or(&0));
            }
            let knows = list(&report["tunnels"]["puzzling"]).is_empty()
                && list(&report["tunnels"]["mixing"]).is_empty()
                && list(&flow["unexplained_at"]).is_empty()
                && flow["has_gaps"] == false;
            knows_all &= knows;
            if knows {
                let [mut found, mut expected] = [reported_links(flow), truth.links.clone()];
                // How flows share the bytes of one datagram is a convention. And in a flood, two
                // packets of nearly one length may have each other's datagrams.
                if (self.habits.packs || self.habits.floods) && self.truths.len() > 1 {
                    found.values_mut().chain(expected.values_mut()).for_each(|link| link.bytes = 0);
                }
                assert_eq!(found, expected, "flow {} of {:?}", flow["port"], self.habits);
            }
        }
        knows_all
    }
}

/// Returns in what share of some random overlays all links are known. None may be wrong.
fn share_known(habits: Habits) -> f64 {
    let (mut known, mut all) = (0, 0);
    for_seeds(16, |rng| {
        let [sends_keepalives, varies_lengths, is_in_windows] = [(); 3].map(|()| rng.bool());
        let overlay =
            Overlay::random(rng, Habits { sends_keepalives, varies_lengths, ..habits }, 100);
        let mut analysis = overlay.network.analysis(overlay.session());
        let sightings = overlay.network.sightings();
        let report = if is_in_windows {
            report_in_windows(&mut analysis, &sightings, sightings.len() / 4)
        } else {
            report_at_once(&mut analysis, &sightings)
        };
        known += u32::from(overlay.check(&report));
        all += 1;
    });
    f64::from(known) / f64::from(all)
}

fn habits(flows: u16, [packs, floods, resends]: [bool; 3]) -> Habits {
    Habits { packs, floods, resends, loss: 0.03, flows, ..Habits::default() }
}

#[test]
fn one_flow_has_its_links_whether_an_overlay_packs_floods_or_resends() {
    for bits in 0..7 {
        let habits = habits(1, [1, 2, 4].map(|bit| bits & bit > 0));
        assert!(share_known(habits) > 0.8, "{habits:?}");
    }
}

#[test]
fn two_flows_have_their_links_where_an_overlay_packs_or_floods() {
    for bits in 0..3 {
        let habits = habits(2, [1, 2, 4].map(|bit| bits & bit > 0));
        let loss = if habits.floods { 0.0 } else { habits.loss };
        assert!(share_known(Habits { loss, ..habits }) > 0.8, "{habits:?}");
    }
}

#[test]
fn copies_that_may_be_of_either_flow_give_no_links_or_the_right_ones() {
    for bits in 2..8 {
        let habits = habits(2, [1, 2, 4].map(|bit| bits & bit > 0));
        assert!(share_known(habits) < 1.0, "{habits:?}");
    }
}
