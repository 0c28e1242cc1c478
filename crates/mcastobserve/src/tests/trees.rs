//! Sends flows down simulated trees of routers, and compares the reports with what happened.

use super::frames::Frame;
use super::network::{
    Link, LinkCounts, Network, START_NS, address, group, reported_links, wire_bytes,
};
use super::{
    final_report, for_seeds, integer, list, random_bytes, report_at_once, report_in_windows,
};
use crate::analysis::Analysis;
use crate::layout::{Guide, NodeId, Session, Tester};
use crate::sighting::{Kind, NO_SIDE};
use fastrand::Rng;
use flate2::read::GzDecoder;
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};

const STREAM: u32 = 77;
const FIRST_PORT: u16 = 5000;
/// Longer than any simulated packet is under way.
const HOLD_S: f64 = 0.04;

#[derive(Clone, Copy, PartialEq)]
enum Payload {
    /// A tester's, with the packet's number.
    Numbered,
    Random,
    /// The same in all packets, as are their IP ids.
    Constant,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Debug, Default)]
struct Stop {
    node: NodeId,
    towards: Option<NodeId>,
    is_on_link: bool,
    has_arrived: bool,
    reasons: Vec<u16>,
}

impl Stop {
    fn read(stop: &Value) -> Self {
        assert_eq!((&stop["is_astray"], &stop["tunnel"]), (&json!(false), &Value::Null));
        Self {
            node: integer(&stop["node"]),
            towards: stop["towards"].as_u64().map(|node| node as NodeId),
            is_on_link: stop["is_on_link"] == true,
            has_arrived: stop["has_arrived"] == true,
            reasons: list(&stop["reasons"]).iter().map(integer).collect(),
        }
    }
}

/// A whole packet at a port.
struct Passing {
    number: u32,
    node: NodeId,
    neighbour: NodeId,
    kind: Kind,
    at_ns: i64,
}

/// What has happened to a flow's packets.
#[derive(Default)]
struct Truth {
    packets: u64,
    links: LinkCounts,
    /// By receiver, and by the packet's number.
    stops: BTreeMap<NodeId, BTreeMap<u32, Stop>>,
    arrived: BTreeMap<NodeId, u64>,
    passings: Vec<Passing>,
    /// By link: each packet's times in the link's source, on the link, and since the sender.
    times_ns: BTreeMap<Link, [Vec<i64>; 3]>,
}

struct Flow {
    sender: NodeId,
    port: u16,
    payload: Payload,
    /// By receiver.
    paths: BTreeMap<NodeId, Vec<Link>>,
    truth: Truth,
}

/// A packet at one place.
#[derive(Clone)]
struct Transit {
    number: u32,
    born_ns: i64,
    at_ns: i64,
    frames: Vec<Frame>,
    /// Where it has lost a fragment. The other fragments go on.
    stop: Option<Stop>,
}

pub struct Simulation {
    pub network: Network,
    flows: Vec<Flow>,
    rng: Rng,
    loss: f64,
    /// Up to this much is added to each delay, so that packets overtake each other.
    jitter_ns: i64,
    mtus: BTreeMap<Link, usize>,
}

impl Simulation {
    pub fn random(rng: &mut Rng, packets: u32) -> Self {
        Self::of(rng, packets, &[Payload::Numbered, Payload::Random])
    }

    fn of(rng: &mut Rng, packets: u32, payloads: &[Payload]) -> Self {
        let (routers, hosts) = (rng.u16(1..6), rng.u16(2..6));
        let network = Network::random(rng, routers, hosts);
        let mtu = |link: &Link| (*link, [1500, 1500, 1280, 576][rng.usize(..4)]);
        let mut simulation = Self {
            mtus: network.delays_ns.keys().map(mtu).collect(),
            network,
            flows: Vec::new(),
            loss: [0.0, 0.02, 0.1, 0.4][rng.usize(..4)],
            jitter_ns: if payloads.contains(&Payload::Constant) { 0 } else { 1_000_000 },
            rng: rng.fork(),
        };
        for _ in 0..rng.u8(1..4) {
            simulation.send_flow(packets, *rng.choice(payloads).unwrap());
        }
        simulation
    }

    fn send_flow(&mut self, packets: u32, payload: Payload) {
        let (mut rng, index) = (self.rng.fork(), self.flows.len() as u16);
        let mut receivers = self.network.hosts.clone();
        let sender = receivers.swap_remove(rng.usize(..receivers.len()));
        let (is_ipv6, mut destination) = (rng.bool(), None);
        if payload == Payload::Numbered && rng.u8(..3) == 0 {
            receivers.truncate(1);
            destination = Some(address(receivers[0], is_ipv6));
        }
        let addresses = (address(sender, is_ipv6), destination.unwrap_or(group(index, is_ipv6)));
        let paths =
            receivers.iter().map(|node| (*node, self.network.path(sender, *node))).collect();
        let port = FIRST_PORT + index;
        let mut flow = Flow { sender, port, payload, paths, truth: Truth::default() };
        let lengths = match payload {
            Payload::Constant => 100..101,
            _ => 8..[100, 1400, 4000][rng.usize(..3)],
        };
        let (mut at_ns, gap_ns) = (START_NS, [200_000, 5_000_000][rng.usize(..2)]);
        for number in 0..packets {
            at_ns += rng.i64(gap_ns / 2..gap_ns);
            let length = rng.usize(lengths.clone());
            let (mut bytes, mut id) = (random_bytes(&mut rng, length), 0xfff0 + number);
            match payload {
                Payload::Numbered => bytes[..8]
                    .copy_from_slice([STREAM, number].map(u32::to_be_bytes).as_flattened()),
                Payload::Random => {}
                Payload::Constant => (bytes, id) = (vec![0; length], 0),
            }
            let frames = Frame::udp(addresses, (40_000, port), &bytes).with_id(id).cut(1500);
            let packet = Transit { number, born_ns: at_ns, at_ns, frames, stop: None };
            let link = flow.paths.values().next().unwrap()[0];
            // Only the number of a later packet tells of one that never left its sender.
            if payload == Payload::Numbered && number + 1 < packets && rng.f64() < self.loss {
                let stop = Stop { node: sender, towards: Some(link.1), ..Stop::default() };
                self.cross(&mut flow, link, Transit { frames: vec![], stop: Some(stop), ..packet });
            } else {
                flow.truth.packets += 1;
                self.cross(&mut flow, link, packet);
            }
        }
        self.flows.push(flow);
    }

    /// Now and then drops one of a whole packet's frames, which the kernel may or may not tell of.
    fn may_drop(&mut self, packet: &mut Transit, place: (NodeId, u16), mut stop: Stop) {
        if packet.stop.is_some() || self.rng.f64() >= self.loss {
            return;
        }
        let frame = packet.frames.remove(self.rng.usize(..packet.frames.len()));
        if stop.has_arrived || self.rng.bool() {
            stop.reasons.push(self.rng.u16(..3));
            self.network.see_drop(packet.at_ns, place, stop.reasons[0], &frame);
        }
        packet.stop = Some(stop);
    }

    fn pass(&mut self, truth: &mut Truth, packet: &Transit, port: (NodeId, NodeId), kind: Kind) {
        let (&Transit { number, at_ns, .. }, (node, neighbour)) = (packet, port);
        packet.frames.iter().for_each(|frame| self.network.see(at_ns, port, kind, frame));
        if packet.stop.is_none() {
            truth.passings.push(Passing { number, node, neighbour, kind, at_ns });
        }
    }

    /// Takes a packet from a link's source over that link, and on to all receivers behind it.
    fn cross(&mut self, flow: &mut Flow, link: Link, mut packet: Transit) {
        let ((source, target), truth, came_ns) = (link, &mut flow.truth, packet.at_ns);
        let stop = Stop { node: source, towards: Some(target), ..Stop::default() };
        if source != flow.sender {
            packet.at_ns += 10_000 + self.rng.i64(0..=self.jitter_ns);
            packet.frames.iter_mut().for_each(|frame| frame.ttl -= 1);
            self.may_drop(&mut packet, link, stop.clone());
        }
        if packet.frames.iter().all(|frame| frame.source.is_ipv4()) {
            let mtu = self.mtus[&link];
            packet.frames = packet.frames.iter().flat_map(|frame| frame.cut(mtu)).collect();
        }
        self.pass(truth, &packet, link, Kind::Left);
        let (left_ns, has_entered) = (packet.at_ns, packet.stop.is_none());
        let count = truth.links.entry(link).or_default();
        count.bytes += packet.frames.iter().map(wire_bytes).sum::<u64>();
        self.may_drop(&mut packet, link, Stop { is_on_link: true, ..stop });
        count.packets += u64::from(has_entered);
        count.lost += u64::from(has_entered && packet.stop.is_some());
        packet.at_ns += self.network.delays_ns[&link] + self.rng.i64(0..=self.jitter_ns);
        self.pass(truth, &packet, (target, source), Kind::Arrived);
        if packet.stop.is_none() {
            let [in_node, on_link, so_far] = truth.times_ns.entry(link).or_default();
            in_node.extend((source != flow.sender).then_some(left_ns - came_ns));
            on_link.push(packet.at_ns - left_ns);
            so_far.push(packet.at_ns - packet.born_ns);
        }
        if flow.paths.contains_key(&target) {
            *truth.arrived.entry(target).or_default() += u64::from(packet.stop.is_none());
            if flow.payload != Payload::Constant {
                let stop = Stop { node: target, has_arrived: true, ..Stop::default() };
                self.may_drop(&mut packet, (target, NO_SIDE), stop);
            }
            let stop = packet.stop.map(|stop| (packet.number, stop));
            return truth.stops.entry(target).or_default().extend(stop);
        }
        let links = flow.paths.values().flatten().copied();
        for next in BTreeSet::from_iter(links.filter(|next| next.0 == target)) {
            self.cross(flow, next, packet.clone());
        }
    }

    pub fn session(&self) -> Session {
        let (hosts, mut guides) = (&self.network.hosts, Vec::new());
        for &sender in hosts {
            for &receiver in hosts.iter().filter(|receiver| **receiver != sender) {
                let steps = self.network.steps(sender, receiver, None);
                let takes_from = steps.last().map(|step| step.source);
                guides.push(Guide { sender, receiver, steps, is_binding: true, takes_from });
            }
        }
        let numbered = self.flows.iter().filter(|flow| flow.payload == Payload::Numbered);
        Session {
            guides,
            testers: numbered.map(|flow| Tester { port: flow.port, stream: STREAM }).collect(),
            hold_s: HOLD_S,
            times_hops: true,
            ..Session::default()
        }
    }

    fn analysis(&self) -> Analysis {
        self.network.analysis(self.session())
    }

    /// Pairs each flow with its part of a report.
    fn beside<'a>(&'a self, report: &'a Value) -> impl Iterator<Item = (&'a Flow, &'a Value)> {
        let reported = list(&report["flows"]);
        assert_eq!(reported.len(), self.flows.len());
        self.flows
            .iter()
            .map(|flow| (flow, reported.iter().find(|own| own["port"] == flow.port).unwrap()))
    }
}

fn assert_links(flow: &Flow, reported: &Value) {
    let mut links = flow.truth.links.clone();
    links.retain(|_, count| count.packets > 0);
    assert_eq!(reported_links(reported), links);
    assert_eq!(reported["sender"], flow.sender);
    assert_eq!(reported["packets"], flow.truth.packets);
    assert_eq!((&reported["has_gaps"], &reported["unexplained_at"]), (&json!(false), &json!([])));
}

/// Returns the links of a way that a flow's report has.
fn way_links(reported: &Value, mut id: usize) -> Vec<Link> {
    let mut links = Vec::new();
    while id > 0 {
        let way = &reported["ways"][id - 1];
        links.insert(0, (integer(&way["source"]), integer(&way["target"])));
        id = integer(&way["before"]);
    }
    links
}

fn assert_receivers(flow: &Flow, reported: &Value) {
    assert_eq!(list(&reported["receivers"]).len(), flow.paths.len());
    for receiver in list(&reported["receivers"]) {
        let node = integer(&receiver["node"]);
        let arrived = flow.truth.arrived[&node];
        assert_eq!(receiver["arrived"], arrived);
        let way =
            |way: &Value| (way_links(reported, integer(&way["way"])), integer(&way["packets"]));
        assert_eq!(
            Vec::from_iter(list(&receiver["ways"]).iter().map(way)),
            Vec::from_iter((arrived > 0).then(|| (flow.paths[&node].clone(), arrived)))
        );
        let [mut found, mut expected] = [(); 2].map(|()| BTreeMap::<Stop, u64>::new());
        for stop in list(&receiver["stops"]) {
            *found.entry(Stop::read(stop)).or_default() += integer::<u64>(&stop["packets"]);
        }
        for stop in flow.truth.stops[&node].values() {
            *expected.entry(stop.clone()).or_default() += 1;
        }
        assert_eq!(found, expected, "the stops of receiver {node}");
    }
}

/// Returns each receiver's stops by the packets' numbers.
fn stops_in_runs(
    analysis: &mut Analysis,
    reported: &Value,
) -> BTreeMap<NodeId, BTreeMap<u32, Stop>> {
    let runs = analysis.runs(&[integer(&reported["flow"])]).unwrap();
    let read = |receiver: &Value| {
        let mut stops = BTreeMap::new();
        for [_, stop, first, count] in runs.iter().filter(|run| receiver["node"] == run[0]) {
            for number in *first..first + count {
                let earlier = stops.insert(number, Stop::read(&receiver["stops"][*stop as usize]));
                assert_eq!(earlier, None, "packet {number} is in two runs");
            }
        }
        (integer(&receiver["node"]), stops)
    };
    list(&reported["receivers"]).iter().map(read).collect()
}

#[test]
fn links_ways_and_stops_are_those_of_the_simulation() {
    for_seeds(60, |rng| {
        let simulation = Simulation::random(rng, 40);
        let mut analysis = simulation.analysis();
        let report = report_at_once(&mut analysis, &simulation.network.sightings());
        for (flow, reported) in simulation.beside(&report) {
            assert_links(flow, reported);
            assert_receivers(flow, reported);
            assert_eq!(stops_in_runs(&mut analysis, reported), flow.truth.stops);
        }
    });
}

#[test]
fn packets_with_the_same_bytes_are_counted_right() {
    for_seeds(30, |rng| {
        let simulation = Simulation::of(rng, 40, &[Payload::Constant]);
        let report = report_at_once(&mut simulation.analysis(), &simulation.network.sightings());
        for (flow, reported) in simulation.beside(&report) {
            assert_links(flow, reported);
            assert_receivers(flow, reported);
        }
    });
}

#[test]
fn adding_up_in_windows_gives_the_same_as_adding_up_once() {
    for_seeds(20, |rng| {
        let simulation = Simulation::random(rng, 60);
        let sightings = simulation.network.sightings();
        let mut analysis = simulation.analysis();
        let report = report_in_windows(&mut analysis, &sightings, rng.usize(1..100));
        assert_eq!(report, report_at_once(&mut simulation.analysis(), &sightings));
        for (flow, reported) in simulation.beside(&report) {
            assert_eq!(stops_in_runs(&mut analysis, reported), flow.truth.stops);
        }
    });
}

#[test]
fn a_departure_that_was_missed_is_reported_as_a_gap() {
    let mut missed = 0;
    for_seeds(30, |rng| {
        let simulation = Simulation::random(rng, 10);
        let (flow, mut sightings) = (&simulation.flows[0], simulation.network.sightings());
        let is_at_receiver = |passing: &&Passing| flow.paths.contains_key(&passing.node);
        let Some(arrival) = flow.truth.passings.iter().find(is_at_receiver) else { return };
        let is_before = |passing: &&Passing| {
            passing.number == arrival.number && passing.neighbour == arrival.node
        };
        let departure = flow.truth.passings.iter().find(is_before).unwrap();
        sightings.retain(|sighting| sighting.at_ns != departure.at_ns);
        missed += 1;
        let report = report_at_once(&mut simulation.analysis(), &sightings);
        for (other, reported) in simulation.beside(&report) {
            assert_eq!(reported["has_gaps"], other.port == flow.port);
        }
    });
    assert!(missed > 15, "only {missed} cases had a packet that arrived");
}

fn assert_spread(spread: &Value, times_ns: &[i64]) {
    let mut times_us = Vec::from_iter(times_ns.iter().map(|time_ns| *time_ns as f64 / 1e3));
    times_us.sort_by(f64::total_cmp);
    let count = times_us.len();
    if count == 0 {
        return assert_eq!(*spread, Value::Null);
    }
    assert_eq!(spread["count"], count);
    assert_eq!(
        (&spread["min"], &spread["max"]),
        (&json!(times_us[0]), &json!(times_us[count - 1]))
    );
    let mean_us = times_us.iter().sum::<f64>() / count as f64;
    assert!((spread["mean"].as_f64().unwrap() - mean_us).abs() < 0.002, "{spread}: {mean_us}");
    for percent in [50, 90, 99] {
        let exact_us = times_us[(count * percent).div_ceil(100) - 1];
        let error = spread[format!("p{percent}")].as_f64().unwrap() / exact_us - 1.0;
        assert!(error.abs() <= 0.01, "{spread}: p{percent} is {exact_us}");
    }
}

#[test]
fn each_hop_has_the_simulated_times() {
    for_seeds(15, |rng| {
        let simulation = Simulation::random(rng, 40);
        let report = report_at_once(&mut simulation.analysis(), &simulation.network.sightings());
        for (flow, reported) in simulation.beside(&report) {
            assert_eq!(list(&reported["ways"]).len(), flow.truth.times_ns.len());
            for way in list(&reported["ways"]) {
                let times =
                    &flow.truth.times_ns[&(integer(&way["source"]), integer(&way["target"]))];
                for (key, times_ns) in ["in_node_us", "on_link_us", "so_far_us"].iter().zip(times) {
                    assert_spread(&way[key], times_ns);
                }
            }
        }
    });
}

#[test]
fn hop_records_have_each_whole_packet_at_each_port() {
    let folder = tempfile::tempdir().unwrap();
    let path_of = |flow: &Flow| folder.path().join(flow.port.to_string());
    for_seeds(10, |rng| {
        let simulation = Simulation::random(rng, 20);
        let network = &simulation.network;
        let mut analysis = network.analysis(Session { keeps_hops: true, ..simulation.session() });
        let report = report_in_windows(&mut analysis, &network.sightings(), 50);
        // The trial leaves out the first two packets.
        let files = simulation.beside(&report).map(|(flow, reported)| {
            let file =
                json!({"path": path_of(flow), "flows": [reported["flow"]], "first_number": -2});
            serde_json::from_value(file).unwrap()
        });
        analysis.hop_records.write(&Vec::from_iter(files), &network.layout()).unwrap();
        for flow in &simulation.flows {
            let file = GzDecoder::new(std::fs::File::open(path_of(flow)).unwrap());
            let text = std::io::read_to_string(file).unwrap();
            let (header, rows) = text.split_once('\n').unwrap();
            assert_eq!(header, "seq,node,direction,neighbour,time_ns,tunnel_from,tunnel_to");
            let row = |Passing { number, node, neighbour, kind, at_ns }: &Passing| {
                let direction = if *kind == Kind::Left { "out" } else { "in" };
                let seq = number.checked_sub(2)?;
                Some(format!("{seq},n{node},{direction},n{neighbour},{at_ns},,"))
            };
            let mut expected = Vec::from_iter(flow.truth.passings.iter().filter_map(row));
            let mut rows = Vec::from_iter(rows.lines());
            expected.sort();
            rows.sort();
            assert_eq!(rows, expected);
        }
    });
}

#[test]
fn what_is_held_does_not_grow_with_a_stream() {
    const PACKETS: u32 = 66_000;
    const BATCH: u32 = 1000;
    let (rng, mut held) = (&mut Rng::with_seed(0), Vec::new());
    let session = Session { hold_s: HOLD_S, ..Session::default() };
    let mut analysis = Network::random(rng, 1, 1).analysis(session);
    let time_ns = |number| START_NS + i64::from(number) * 100_000;
    for first in (0..PACKETS).step_by(BATCH as usize) {
        let mut network = Network::random(rng, 1, 1);
        for number in first..first + BATCH {
            // Each packet has a socket of its own, and every tenth is cut.
            let payload = &[0; 100][..if number % 10 == 0 { 100 } else { 8 }];
            let addresses = (address(1, false), group(1, false));
            let packet = Frame::udp(addresses, (number as u16, FIRST_PORT), payload);
            for frame in packet.with_id(number).cut(100) {
                network.see(time_ns(number), (1, 0), Kind::Left, &frame);
            }
        }
        analysis.take(&network.sightings(), time_ns(first + BATCH)).unwrap();
        held.push(analysis.held_entries());
    }
    let [early, late] = [&held[..22], &held[44..]].map(|held| *held.iter().max().unwrap());
    assert!(late <= early + early / 20, "{held:?}");
    assert_eq!(final_report(&mut analysis)["flows"][0]["links"][0]["packets"], PACKETS);
    assert!(analysis.held_entries() <= 1024, "{} entries are left", analysis.held_entries());
}
