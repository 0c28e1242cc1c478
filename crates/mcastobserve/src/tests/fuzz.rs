//! Feeds the analysis sightings that no network would give.

use super::frames::Frame;
use super::network::{Network, START_NS, address, group};
use super::overlays::{Habits, Overlay};
use super::trees::Simulation;
use super::{for_seeds, integer, list, random_bytes, report_in_windows};
use crate::layout::{NodeId, Session, Tester};
use crate::sighting::{HEAD_BYTES, Kind, NO_SIDE, Place, Sighting};
use fastrand::Rng;
use serde_json::Value;
use std::io::ErrorKind;

const KINDS: [Kind; 5] =
    [Kind::Left, Kind::Arrived, Kind::HandedIn, Kind::HandedOut, Kind::Dropped];

fn random_place(rng: &mut Rng, nodes: NodeId) -> Place {
    Place { node: rng.u16(..nodes), side: rng.u16(..nodes), kind: KINDS[rng.usize(..KINDS.len())] }
}

fn damage(rng: &mut Rng, sightings: &mut Vec<Sighting>, nodes: NodeId) {
    let (index, other) = (rng.usize(..sightings.len()), rng.usize(..sightings.len()));
    let sighting = &mut sightings[index];
    match rng.u8(..10) {
        0 => sighting.place = random_place(rng, nodes),
        1 => sighting.place = Place { node: sighting.place.node, ..random_place(rng, nodes) },
        2 => sighting.at_ns = [0, 2 * START_NS, START_NS + rng.i64(0..1 << 34)][rng.usize(..3)],
        3 => sighting.head_bytes = rng.u8(..),
        4 => sighting.segment_bytes = [rng.u16(50..200), u16::MAX][rng.usize(..2)],
        // The lengths, and the fields of a fragment.
        5 => sighting.head[rng.usize(2..8)] = [0, 0xff, rng.u8(..)][rng.usize(..3)],
        6 => sighting.head[rng.usize(..HEAD_BYTES)] = rng.u8(..),
        7 => sightings.insert(other, sightings[index]),
        8 => sightings.swap(index, other),
        _ => drop(sightings.remove(index)),
    }
}

/// Checks what holds of a report whatever the sightings were, and returns its number of packets.
fn check_soundness(report: &Value, nodes: NodeId) -> u64 {
    let count = |value: &Value| integer::<u64>(value);
    for flow in list(&report["flows"]) {
        for link in list(&flow["links"]) {
            assert!(count(&link["lost"]) <= count(&link["packets"]), "{link}");
            assert!(count(&link["source"]).max(count(&link["target"])) < nodes.into(), "{link}");
        }
        for (way, id) in list(&flow["ways"]).iter().zip(1..) {
            assert!(count(&way["before"]) < id, "way {id} does not lead back to the sender");
        }
        for receiver in list(&flow["receivers"]) {
            let sum = |key| list(&receiver[key]).iter().map(|own| count(&own["packets"])).sum();
            let (on_ways, stopped): (u64, u64) = (sum("ways"), sum("stops"));
            let (arrived, packets) = (count(&receiver["arrived"]), count(&flow["packets"]));
            assert!(on_ways <= arrived && arrived <= packets, "{receiver}");
            assert!(arrived + stopped >= packets, "some packet has no fate: {receiver}");
        }
    }
    list(&report["flows"]).iter().map(|flow| count(&flow["packets"])).sum()
}

fn check_damaged(rng: &mut Rng, network: &Network, session: Session) -> u64 {
    let (mut sightings, nodes) = (network.sightings(), network.layout().nodes.len() as NodeId);
    for _ in 0..rng.usize(..=sightings.len() / 2) {
        damage(rng, &mut sightings, nodes);
    }
    let session = Session { times_hops: true, keeps_hops: rng.u8(..8) == 0, ..session };
    let window = rng.usize(sightings.len() / 4..=sightings.len()) + 1;
    check_soundness(&report_in_windows(&mut network.analysis(session), &sightings, window), nodes)
}

#[test]
fn damaged_sightings_of_a_tree_give_a_sound_report() {
    let mut packets = 0;
    for_seeds(100, |rng| {
        let simulation = Simulation::random(rng, 10);
        packets += check_damaged(rng, &simulation.network, simulation.session());
    });
    assert!(packets > 1000, "only {packets} packets were followed");
}

#[test]
fn damaged_sightings_of_an_overlay_give_a_sound_report() {
    let mut packets = 0;
    for_seeds(60, |rng| {
        let [packs, floods, resends, sends_keepalives, varies_lengths] =
            [(); 5].map(|()| rng.bool());
        let (loss, flows) = (0.05, rng.u16(1..3));
        let habits =
            Habits { packs, floods, resends, sends_keepalives, loss, flows, varies_lengths };
        let overlay = Overlay::random(rng, habits, 10);
        packets += check_damaged(rng, &overlay.network, overlay.session());
    });
    assert!(packets > 500, "only {packets} packets were followed");
}

/// Returns a frame of a flow or of a tunnel. It has few forms, so that many are taken for each other.
fn arbitrary_frame(rng: &mut Rng, source: NodeId, nodes: NodeId) -> Frame {
    let is_ipv6 = rng.u8(..4) == 0;
    let destination =
        if rng.bool() { group(1, is_ipv6) } else { address(rng.u16(..nodes), is_ipv6) };
    let (addresses, ports) = ((address(source, is_ipv6), destination), (1, rng.u16(2..4)));
    let mut payload = vec![0; [0, 8, 300, 340, 1400, 3000, 65_000][rng.usize(..7)]];
    if let Some(number) = payload.get_mut(4..8) {
        number.copy_from_slice(&[0, 1, u32::MAX, rng.u32(..)][rng.usize(..4)].to_be_bytes());
    }
    let frame = match rng.u8(..6) {
        0 => Frame { protocol: 47, ..Frame::udp(addresses, ports, &random_bytes(rng, 320)) },
        1 | 2 => {
            Frame::tcp(addresses, ports, rng.u32(..8).wrapping_sub(4).wrapping_mul(300), &payload)
        }
        _ => Frame::udp(addresses, ports, &payload),
    };
    let mtu = if payload.len() <= 3000 && rng.bool() { 1280 } else { usize::MAX };
    let fragments = frame.with_id(rng.u32(..3)).cut(mtu);
    rng.choice(fragments).unwrap()
}

#[test]
fn arbitrary_sightings_give_a_sound_report() {
    let mut packets = 0;
    for_seeds(100, |rng| {
        let overlay = Overlay::random(rng, Habits::default(), 0);
        let session = Session {
            testers: vec![Tester { port: 3, stream: 0 }],
            tunnel_ports: Some(vec![2]),
            ..overlay.session()
        };
        let (mut network, mut at_ns) = (overlay.network, START_NS);
        let nodes = network.layout().nodes.len() as NodeId;
        for _ in 0..40 {
            let source = rng.u16(nodes - 2..nodes);
            let frame = arbitrary_frame(rng, source, nodes);
            let first_kind = [Kind::Left, Kind::HandedIn][rng.usize(..2)];
            network.see(at_ns, (source, 0), first_kind, &frame);
            for _ in 0..rng.u8(..6) {
                at_ns += rng.i64(0..1_000_000);
                let Place { node, side, kind } = random_place(rng, nodes);
                network.see(at_ns, (node, side), kind, &frame);
            }
        }
        packets += check_damaged(rng, &network, session);
    });
    assert!(packets > 300, "only {packets} packets were followed");
}

#[test]
fn a_sighting_outside_the_layout_or_the_clock_is_refused() {
    let network = Network::random(&mut Rng::with_seed(0), 1, 1);
    let packet = Frame::udp((address(1, false), group(1, false)), (1, 2), b"payload").bytes();
    let sent = Sighting::new(START_NS, Place { node: 1, side: 0, kind: Kind::Left }, &packet);
    for (at_ns, node, side, kind, is_sound) in [
        (START_NS, 0, 1, Kind::Arrived, true),
        (START_NS, 0, NO_SIDE, Kind::Dropped, true),
        (START_NS, 0, 500, Kind::HandedIn, true),
        (START_NS, 2, 1, Kind::Arrived, false),
        (START_NS, 2, NO_SIDE, Kind::Dropped, false),
        (START_NS, 0, 2, Kind::Arrived, false),
        (START_NS, 0, NO_SIDE, Kind::Left, false),
        (i64::MIN, 0, 1, Kind::Arrived, false),
        (i64::MAX, 0, 1, Kind::Arrived, false),
    ] {
        let place = Place { node, side, kind };
        let sightings = [sent, Sighting::new(at_ns, place, &packet)];
        let outcome = network.analysis(Session::default()).take(&sightings, START_NS);
        let expected = if is_sound { Ok(()) } else { Err(ErrorKind::InvalidData) };
        assert_eq!(outcome.map_err(|error| error.kind()), expected, "{place:?} at {at_ns}");
    }
}
