//! One stream that a capture has more than once. tests/lab/test_wrapped.py has each tunnel, beside tshark.

use super::tests::{block, pcap_of, words};
use super::*;
use etherparse::{IpFragOffset, IpNumber, Ipv4Header};
use serde_json::{Value, json};

const ETHERNET: u32 = 1;
const RAW_IP: u32 = 101;
const COOKED_V1: u32 = 113;
const COOKED_V2: u32 = 276;
const PACKETS: u16 = 400;

/// A time in microseconds, and a frame.
type Timed = (u32, Vec<u8>);

fn udp(number: u16) -> Vec<u8> {
    let [seq, timestamp] = [number, 8 * number].map(u16::to_be_bytes);
    [&[0, 1, 0, 2, 0, 32, 0, 0, 0x80, 0][..], &seq, &[0, 0], &timestamp, b"ssrc", &[7; 12]].concat()
}

fn ip_header(number: u16, ttl: u8, length: usize) -> Ipv4Header {
    let header = Ipv4Header::new(length as u16, ttl, IpNumber::UDP, [10; 4], [239; 4]).unwrap();
    Ipv4Header { identification: number, ..header }
}

fn ip(number: u16, ttl: u8) -> Vec<u8> {
    [&ip_header(number, ttl, 32).to_bytes()[..], &udp(number)].concat()
}

fn ethernet(sender: u8, rest: &[u8]) -> Vec<u8> {
    [&[1; 6][..], &[sender; 6], rest].concat()
}

fn from(sender: u8, ttl: u8) -> impl Fn(u16) -> Vec<u8> {
    move |number| [ethernet(sender, &[8, 0]), ip(number, ttl)].concat()
}

fn labelled(label: u8) -> impl Fn(u16) -> Vec<u8> {
    move |number| [ethernet(2, &[0x88, 0x47, 0, label, 1, 9]), ip(number, 9)].concat()
}

/// Those packets of a stream of 1,000 a second, that much later.
fn seen(
    numbers: impl IntoIterator<Item = u16>,
    delay_us: u32,
    frame: impl Fn(u16) -> Vec<u8>,
) -> Vec<Timed> {
    numbers.into_iter().map(|number| (1000 * u32::from(number) + delay_us, frame(number))).collect()
}

fn all_but_ten() -> impl Iterator<Item = u16> {
    (0..PACKETS).filter(|number| number % 40 != 9)
}

/// Returns each flow's `via`, loss and duplicates.
fn flows_in(file: &[u8]) -> Value {
    let report = json!(inspect(file, None, Hints::default()).unwrap());
    assert_eq!(report["warnings"], json!([]));
    let flows = report["flows"].as_array().unwrap().iter();
    flows.map(|flow| json!([flow["via"], flow["rtp"]["lost"], flow["rtp"]["duplicates"]])).collect()
}

fn flows(link_type: u32, parts: &[Vec<Timed>]) -> Value {
    let mut frames = parts.concat();
    frames.sort_by_key(|(at_us, _)| *at_us);
    flows_in(&pcap_of(link_type, frames))
}

#[test]
fn each_side_of_a_router_has_its_own_loss_and_its_own_duplicates() {
    let parts = [
        seen(0..PACKETS, 0, from(2, 9)),
        seen(all_but_ten(), 30, from(3, 8)),
        seen([5, 99], 60, from(3, 8)),
    ];
    assert_eq!(flows(ETHERNET, &parts), json!([[["TTL 9"], 0, 0], [["TTL 8"], 10, 2]]));
    let parts = [seen(0..PACKETS, 0, |n| ip(n, 9)), seen(all_but_ten(), 50_000, |n| ip(n, 5))];
    assert_eq!(flows(RAW_IP, &parts), json!([[["TTL 9"], 0, 0], [["TTL 5"], 10, 0]]));
    let parts = [seen(0..PACKETS, 0, labelled(1)), seen(all_but_ten(), 30, labelled(2))];
    assert_eq!(
        flows(ETHERNET, &parts),
        json!([[["MPLS label 16"], 0, 0], [["MPLS label 32"], 10, 0]])
    );
}

#[test]
fn both_sides_keep_their_outage_when_the_route_before_them_changes() {
    let sides = |numbers: std::ops::Range<u16>, ttl| {
        [seen(numbers.clone(), 0, from(2, ttl)), seen(numbers, 30, from(3, ttl - 1))]
    };
    let parts = [sides(0..200, 9), sides(250..PACKETS, 8)].concat();
    assert_eq!(flows(ETHERNET, &parts), json!([[["TTL 8"], 50, 0], [["TTL 7"], 50, 0]]));
}

#[test]
fn a_failover_is_one_flow_with_its_outage_or_its_overlap() {
    for (second_from, lost, duplicates) in [(250, 50, 0), (190, 0, 10)] {
        let parts = [seen(0..200, 0, from(2, 9)), seen(second_from..PACKETS, 30, from(3, 8))];
        assert_eq!(flows(ETHERNET, &parts), json!([[[], lost, duplicates]]));
        let parts = [seen(0..200, 0, labelled(1)), seen(second_from..PACKETS, 30, labelled(2))];
        assert_eq!(flows(ETHERNET, &parts), json!([[["MPLS label 32"], lost, duplicates]]));
    }
}

#[test]
fn what_two_routers_send_onto_one_link_is_duplicated() {
    let first = seen(0..PACKETS, 0, from(2, 9));
    for (second, count) in
        [(seen(0..PACKETS, 30, from(3, 9)), PACKETS), (seen(100..150, 30, from(3, 6)), 50)]
    {
        assert_eq!(flows(ETHERNET, &[first.clone(), second]), json!([[[], 0, count]]));
    }
}

#[test]
fn packets_that_take_two_paths_in_turn_are_one_flow() {
    let parts = [
        seen((0..PACKETS).step_by(2), 0, from(2, 9)),
        seen((1..PACKETS).step_by(2), 0, from(3, 8)),
    ];
    assert_eq!(flows(ETHERNET, &parts), json!([[[], 0, 0]]));
}

#[test]
fn fragments_are_put_together_on_each_side() {
    let half = |sender, ttl, is_first: bool| {
        move |number| {
            let header = Ipv4Header {
                dont_fragment: false,
                more_fragments: is_first,
                fragment_offset: IpFragOffset::try_new(if is_first { 0 } else { 2 }).unwrap(),
                ..ip_header(number, ttl, 16)
            };
            [
                &ethernet(sender, &[8, 0]),
                &header.to_bytes()[..],
                &udp(number)[if is_first { 0..16 } else { 16..32 }],
            ]
            .concat()
        }
    };
    let parts = [
        seen(0..PACKETS, 0, half(2, 9, true)),
        seen(all_but_ten(), 1, half(3, 8, true)),
        seen(0..PACKETS, 2, half(2, 9, false)),
        seen(all_but_ten(), 3, half(3, 8, false)),
    ];
    assert_eq!(flows(ETHERNET, &parts), json!([[["TTL 9"], 0, 0], [["TTL 8"], 10, 0]]));
}

fn cooked_v1(number: u16) -> Vec<u8> {
    [&[0, 2, 0, 1, 0, 6, 2, 2, 2, 2, 2, 2, 0, 0, 8, 0][..], &ip(number, 9)].concat()
}

#[test]
fn cooked_v1_counts_a_packet_once_for_all_its_devices_and_keeps_true_duplicates() {
    for devices in 1..4 {
        let on_the_wire = || all_but_ten().chain([0, 70, 71, 72, PACKETS - 1]);
        let parts: Vec<_> =
            (0..devices).map(|device| seen(on_the_wire(), 2 * device, cooked_v1)).collect();
        assert_eq!(flows(COOKED_V1, &parts), json!([[[], 10, 5]]), "{devices} devices");
    }
    // The bridge gets the stream only once its host has joined.
    let parts = [seen(0..PACKETS, 0, cooked_v1), seen(100..300, 2, cooked_v1)];
    assert_eq!(flows(COOKED_V1, &parts), json!([[[], 0, 0]]));
    let parts = [seen(0..PACKETS, 0, cooked_v1), seen(0..PACKETS, 500, cooked_v1)];
    assert_eq!(flows(COOKED_V1, &parts), json!([[[], 0, PACKETS]]));
}

#[test]
fn pcapng_keeps_apart_its_interfaces_and_directions() {
    let cooked_v2 =
        |number| [&[8, 0, 0, 0, 0, 0, 0, 2, 0, 1, 2, 6][..], &[2; 8], &ip(number, 9)].concat();
    let mut blocks = vec![block(0x0a0d_0d0a, words(&[0x1a2b_3c4d, 1, u32::MAX, u32::MAX]))];
    blocks.extend(
        [COOKED_V2, COOKED_V2, RAW_IP].map(|link_type| block(1, words(&[link_type, 65_535]))),
    );
    for number in 0..PACKETS {
        let places = [
            (0, 0, cooked_v2(number)),
            (1, 0, cooked_v2(number)),
            (2, 1, ip(number, 9)),
            (2, 2, ip(number, 9)),
        ];
        // Each place lacks one packet more than the one before.
        for (_, (interface, direction, frame)) in
            (0..).zip(places).filter(|(lost, _)| !(9..9 + lost).contains(&number))
        {
            let (at_us, length) = (1000 * u32::from(number), frame.len() as u32);
            let options = words(&[0x4_0002, direction, 0]);
            blocks.push(block(
                6,
                [words(&[interface, 0, at_us, length, length]), frame, options].concat(),
            ));
        }
    }
    let expected = json!([[[], 0, 0], [["capture interface 1"], 1, 0], [[], 2, 0], [[], 3, 0]]);
    assert_eq!(flows_in(&blocks.concat()), expected);
}

#[test]
fn no_nesting_of_damaged_headers_makes_it_panic_or_count_a_frame_twice() {
    let in_ip = |protocol, header: &[u8], inner: Vec<u8>| {
        let outer = Ipv4Header {
            protocol: IpNumber(protocol),
            ..ip_header(0, 9, header.len() + inner.len())
        };
        [&[8, 0][..], &outer.to_bytes(), header, &inner].concat()
    };
    let in_udp = |port: u16, header: &[u8], inner: Vec<u8>| {
        let length = (8 + header.len() + inner.len()) as u16;
        in_ip(
            17,
            &[&[0, 1][..], &port.to_be_bytes(), &length.to_be_bytes(), &[0, 0], header].concat(),
            inner,
        )
    };
    let (mut random, mut frames) = (fastrand::Rng::with_seed(1), Vec::new());
    for number in 0..8000 {
        // It begins with its EtherType.
        let mut typed = [vec![8, 0], ip(number, 9)].concat();
        for _ in 0..if number % 100 == 0 { 40 } else { random.usize(..4) } {
            let (frame, bare) = (ethernet(2, &typed), typed[2..].to_vec());
            typed = match random.u8(..13) {
                0 => [vec![0x81, 0, 0, 5], typed].concat(),
                1 => [vec![0x88, 0x64, 0x11, 0, 0, 7, 0, 0, 0, 0x21], bare].concat(),
                2 => [vec![0x88, 0x47, 0, 0, 0x70, 9, 0, 1, 1, 9], bare].concat(),
                3 => [vec![0x88, 0x47, 0, 1, 1, 9, 0, 0, 0, 0], frame].concat(),
                4 => [vec![0x88, 0xe5, 0, 0, 0, 0, 0, 1], typed].concat(),
                5 => [vec![0x88, 0xe7, 0, 0, 0, 1], frame].concat(),
                6 => {
                    in_ip(47, &[0x10, 0, 0x88, 0xbe, 0, 0, 0, 1, 0x10, 0, 0, 1, 0, 0, 0, 0], frame)
                }
                7 => in_ip(47, &[0, 0, 0x22, 0xeb, 0x20, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0], frame),
                8 => in_ip(47, &[0x20, 0, typed[0], typed[1], 0, 0, 0, 1], bare),
                9 => in_ip(103, &[0x21, 0, 0, 0, 0, 0, 0, 0], bare),
                10 => in_ip(4, &[], bare),
                11 => in_udp(4789, &[8, 0, 0, 0, 0, 0, 1, 0], frame),
                _ => in_udp(6081, &[0, 0, 0x65, 0x58, 0, 0, 1, 0], frame),
            };
        }
        let mut frame = ethernet(2, &typed);
        for _ in 0..random.usize(..3) {
            let place = random.usize(..frame.len());
            frame[place] = [0, 0x20, 0xff, random.u8(..)][random.usize(..4)];
        }
        frame.truncate(random.usize(..4 * frame.len()).min(900));
        frames.push((u32::from(number), frame));
    }
    let as_cooked =
        frames.iter().map(|(at_us, frame)| (*at_us, [&[0, 0], &frame[..]].concat())).collect();
    for file in [pcap_of(COOKED_V1, as_cooked), pcap_of(ETHERNET, frames)] {
        let report = json!(inspect(&file[..], None, Hints::default()).unwrap());
        let packets = report["flows"]
            .as_array()
            .unwrap()
            .iter()
            .map(|flow| flow["packets"].as_u64().unwrap());
        assert!((2000..8000).contains(&packets.sum::<u64>()));
    }
}
