//! Headers, batches and saved files: exact values, and damaged bytes.

use super::frames::Frame;
use super::{for_seeds, random_bytes};
use crate::capture::saved::{self, Saver};
use crate::headers::{Headers, TCP, UDP, cut_batch};
use crate::sighting::{HEAD_BYTES, Kind, Place, Reasons, Sighting};
use fastrand::Rng;
use flate2::{Compression, write::GzEncoder};
use serde_json::json;
use std::io::Write;
use std::net::IpAddr;
use std::path::Path;
use zerocopy::{IntoBytes, TryFromBytes};

const PORTS: (u16, u16) = (40_000, 5001);
const PLACE: Place = Place { node: 1, side: 2, kind: Kind::Left };

fn addresses(source: &str, destination: &str) -> (IpAddr, IpAddr) {
    (source.parse().unwrap(), destination.parse().unwrap())
}

fn both_families() -> [(IpAddr, IpAddr); 2] {
    [addresses("10.0.0.1", "239.1.2.3"), addresses("fd00::1", "ff3e::8000:1")]
}

fn counting_bytes(length: usize) -> Vec<u8> {
    (0..length).map(|index| (index % 251) as u8).collect()
}

fn content_key(frame: &Frame) -> Option<u64> {
    Headers::parse(Sighting::new(0, PLACE, &frame.bytes()).head()).unwrap().content_key(0)
}

fn fragments_key(frame: &Frame) -> u64 {
    Headers::parse(&frame.bytes()).unwrap().fragments_key(0)
}

#[test]
fn ipv4_is_read_past_its_options_and_without_its_padding() {
    let packet = [
        &[0x46, 0, 0, 35, 0x12, 0x34, 0x40, 0, 9, 17, 0, 0, 10, 0, 0, 1, 239, 1, 2, 3][..],
        &[0x94, 4, 0, 0],
        &[0x9c, 0x40, 0x13, 0x89, 0, 11, 0, 0],
        b"abc",
        &[0xee; 11],
    ]
    .concat();
    let headers = Headers::parse(&packet).unwrap();
    assert_eq!((headers.source, headers.destination), both_families()[0]);
    assert_eq!((headers.protocol, headers.ttl, headers.ports()), (UDP, 9, Some(PORTS)));
    assert_eq!((headers.header_bytes, headers.length, headers.total(0)), (24, 11, Some(11)));
    assert_eq!(headers.udp_payload(), b"abc");
    assert_eq!((headers.is_fragment(), headers.tcp_sequence()), (false, None));
}

#[test]
fn ipv6_that_is_cut_short_keeps_its_length() {
    let packet = Frame::udp(both_families()[1], PORTS, &counting_bytes(1000)).bytes();
    let headers = Headers::parse(&packet[..HEAD_BYTES]).unwrap();
    assert_eq!((headers.source, headers.destination), both_families()[1]);
    assert_eq!((headers.protocol, headers.ttl, headers.ports()), (UDP, 64, Some(PORTS)));
    assert_eq!((headers.header_bytes, headers.length, headers.total(0)), (40, 1008, Some(1008)));
    assert_eq!(headers.udp_payload(), counting_bytes(28));
}

#[test]
fn the_first_and_the_last_fragment_tell_the_whole_length() {
    for (addresses, header_bytes, room) in
        [(both_families()[0], 20, 1480), (both_families()[1], 48, 1448)]
    {
        let fragments = Frame::udp(addresses, PORTS, &counting_bytes(3000)).cut(1500);
        let read = |fragment: &Frame| {
            let bytes = fragment.bytes();
            let headers = Headers::parse(&bytes).unwrap();
            assert_eq!((headers.header_bytes, headers.protocol), (header_bytes, UDP));
            assert!(headers.is_fragment());
            (headers.offset, headers.length, headers.total(0), headers.ports())
        };
        let expected = [
            (0, room, Some(3008), Some(PORTS)),
            (room, room, None, None),
            (2 * room, 3008 - 2 * room, Some(3008), None),
        ];
        assert_eq!(Vec::from_iter(fragments.iter().map(read)), expected);
    }
}

#[test]
fn tcp_has_its_sequence_number_and_header_length() {
    for addresses in both_families() {
        let packet = Frame::tcp(addresses, PORTS, 0xfedc_ba98, &[7; 3000]).bytes();
        let headers = Headers::parse(&packet[..HEAD_BYTES]).unwrap();
        assert_eq!((headers.protocol, headers.ports()), (TCP, Some(PORTS)));
        assert_eq!(headers.tcp_sequence(), Some(0xfedc_ba98));
        assert_eq!((headers.transport_header_bytes(), headers.content_key(0)), (32, None));
        assert_eq!([0, 1400, 5000].map(|bytes| headers.first_length(bytes)), [3032, 1432, 3032]);
    }
}

#[test]
fn a_packet_keeps_its_keys_when_it_is_routed_and_cut() {
    for addresses in both_families() {
        let whole = Frame::udp(addresses, PORTS, &counting_bytes(3000)).with_id(7);
        let fragments = Frame { ttl: 3, ..whole.clone() }.cut(1280);
        let keys = Vec::from_iter(fragments.iter().map(content_key));
        assert_eq!(keys, [Some(content_key(&whole).unwrap()), None, None]);
        assert_eq!(fragments_key(&fragments[0]), fragments_key(&fragments[2]));
        assert_ne!(fragments_key(&fragments[0]), fragments_key(&fragments[0].clone().with_id(8)));
    }
}

#[test]
fn packets_that_differ_have_different_keys() {
    let [ipv4, ipv6] = both_families();
    let frames = [
        Frame::udp(ipv4, PORTS, &[0; 100]),
        Frame::udp(ipv4, PORTS, &[0; 100]).with_id(1),
        Frame::udp(ipv4, PORTS, &[0; 101]),
        Frame::udp(ipv4, PORTS, &[1; 100]),
        Frame::udp(ipv4, (PORTS.1, PORTS.0), &[0; 100]),
        Frame::udp((ipv4.1, ipv4.0), PORTS, &[0; 100]),
        Frame::udp(ipv6, PORTS, &[0; 100]),
        // The sources' subnets differ in the same bits as the groups do.
        Frame::udp(addresses("fd00:0:0:1::2", "ff3e::1"), PORTS, &[0; 100]),
        Frame::udp(addresses("fd00:0:0:2::2", "ff3e::2"), PORTS, &[0; 100]),
    ];
    let keys = frames.map(|frame| content_key(&frame).unwrap());
    for (index, key) in keys.iter().enumerate() {
        assert!(!keys[..index].contains(key), "packet {index} has an earlier one's key");
    }
}

#[test]
fn a_batch_is_seen_as_the_datagrams_that_it_becomes() {
    for addresses in both_families() {
        let payload = counting_bytes(2500);
        // The IPv4 ids wrap around within the batch.
        let batch = Frame::udp(addresses, PORTS, &payload).with_id(0xffff).bytes();
        let mut sightings = Vec::new();
        Sighting { reason: 3, segment_bytes: 1000, ..Sighting::new(5, PLACE, &batch) }
            .add_to(&mut sightings, &batch);
        let read = |sighting: &Sighting| {
            assert_eq!((sighting.at_ns, sighting.reason, sighting.segment_bytes), (5, 3, 0));
            let headers = Headers::parse(sighting.head()).unwrap();
            (headers.length, headers.content_key(0).unwrap())
        };
        let on_the_wire = payload.chunks(1000).zip(0xffff..).map(|(segment, id)| {
            let datagram = Frame::udp(addresses, PORTS, segment).with_id(id);
            (segment.len() as u16 + 8, content_key(&datagram).unwrap())
        });
        assert_eq!(Vec::from_iter(sightings.iter().map(read)), Vec::from_iter(on_the_wire));
    }
}

#[test]
fn a_batch_that_cannot_be_cut_stays_one_sighting() {
    let addresses = both_families()[0];
    let (tcp, udp) =
        (Frame::tcp(addresses, PORTS, 1, &[0; 2500]), Frame::udp(addresses, PORTS, &[0; 2500]));
    for captured in [&tcp.bytes()[..], &udp.bytes()[..HEAD_BYTES]] {
        let batch = Sighting { segment_bytes: 1000, ..Sighting::new(5, PLACE, captured) };
        let mut sightings = Vec::new();
        batch.add_to(&mut sightings, captured);
        assert_eq!(sightings.as_bytes(), batch.as_bytes());
    }
}

/// Returns a packet of any kind, in which some bytes of the headers are wrong or missing.
fn damaged_packet(rng: &mut Rng) -> Vec<u8> {
    let (addresses, payload) = (both_families()[rng.usize(..2)], vec![7; rng.usize(..600)]);
    let mut frame = match rng.u8(..3) {
        0 => Frame::tcp(addresses, PORTS, rng.u32(..), &payload),
        _ => Frame::udp(addresses, PORTS, &payload),
    };
    frame.options = vec![1; 4 * rng.usize(..=10)];
    let mut bytes = rng.choice(frame.cut(400)).unwrap().bytes();
    for _ in 0..rng.u8(..5) {
        let reach = if rng.bool() { 10 } else { bytes.len().min(HEAD_BYTES) };
        bytes[rng.usize(..reach)] = [0, 0xff, 44, rng.u8(..)][rng.usize(..4)];
    }
    if rng.bool() {
        bytes.truncate(rng.usize(..100));
    }
    bytes
}

#[test]
fn damaged_headers_are_refused_or_agree_with_themselves() {
    let (mut read, mut refused) = (0, 0);
    for_seeds(20_000, |rng| {
        let packet = damaged_packet(rng);
        let Some(headers) = Headers::parse(&packet) else { return refused += 1 };
        read += 1;
        let segment_bytes = [0, 1, u16::MAX, rng.u16(..)][rng.usize(..4)];
        assert!(usize::from(headers.header_bytes) <= packet.len());
        assert!(headers.offset.checked_add(headers.length).is_some());
        assert!(headers.udp_payload().len() <= headers.length.saturating_sub(8).into());
        assert!(headers.first_length(segment_bytes) <= headers.length);
        assert!(headers.has_more || headers.total(segment_bytes) >= Some(headers.offset));
        assert!(headers.content_key(segment_bytes).is_none() || headers.ports().is_some());
        assert!(headers.tcp_sequence().is_none() || headers.transport_header_bytes() <= 60);
        assert_ne!(headers.fragments_key(1), headers.fragments_key(u16::MAX));
    });
    assert!(read > 5000 && refused > 5000, "{read} were read and {refused} refused");
}

#[test]
fn the_segments_of_a_damaged_batch_add_up_to_it() {
    let mut cut = 0;
    for_seeds(3000, |rng| {
        let batch = damaged_packet(rng);
        let segment_bytes = [0, u16::MAX, rng.u16(1..100), rng.u16(100..500)][rng.usize(..4)];
        let mut lengths = Vec::new();
        cut_batch(&batch, segment_bytes, |segment| {
            lengths.push(Headers::parse(segment).unwrap().length - 8);
        });
        if !lengths.is_empty() {
            cut += 1;
            assert!(lengths.iter().all(|length| (1..=segment_bytes).contains(length)));
            assert_eq!(lengths.iter().sum::<u16>(), Headers::parse(&batch).unwrap().length - 8);
        }
    });
    assert!(cut > 300, "only {cut} were cut");
}

#[test]
fn any_bytes_are_a_sighting_if_their_kind_is_known() {
    let kind_at = std::mem::offset_of!(Sighting, place) + std::mem::offset_of!(Place, kind);
    for_seeds(1000, |rng| {
        let mut bytes = random_bytes(rng, size_of::<Sighting>());
        bytes[kind_at] %= 10;
        let sighting = Sighting::try_read_from_bytes(&bytes).ok();
        assert_eq!(sighting.is_some(), bytes[kind_at] <= Kind::Dropped as u8);
        if let Some(sighting) = sighting {
            assert_eq!(sighting.head().len(), HEAD_BYTES.min(sighting.head_bytes.into()));
        }
    });
}

fn drop_at(at_ns: i64, reason: u16) -> Sighting {
    Sighting { reason, ..Sighting::new(at_ns, Place { kind: Kind::Dropped, ..PLACE }, b"head") }
}

fn save(path: &Path, sightings: &[Sighting]) {
    let mut saver = Saver::create(path).unwrap();
    saver.add(sightings).unwrap();
    assert_eq!(saver.finish().unwrap(), 0);
}

fn load(path: &Path, offset_ns: i64) -> anyhow::Result<Vec<Sighting>> {
    let file = json!({"path": path, "offset_ns": offset_ns, "reasons": ["only"]});
    saved::load(&[serde_json::from_value(file).unwrap()], &mut Reasons::default())
}

#[test]
fn saved_files_are_merged_on_one_clock_and_one_list_of_reasons() {
    let folder = tempfile::tempdir().unwrap();
    let [one, other] = ["one", "other"].map(|name| folder.path().join(name));
    save(&one, &[drop_at(10, 0), drop_at(30, 1)]);
    save(&other, &[drop_at(1020, 0), Sighting::new(1040, PLACE, b"left")]);
    let files = json!([
        {"path": one, "offset_ns": 0, "reasons": ["queue", "filter"]},
        {"path": other, "offset_ns": 1000, "reasons": ["filter"]},
    ]);
    let mut reasons = Reasons(vec!["wire".into()]);
    let loaded = saved::load(&serde_json::from_value::<Vec<_>>(files).unwrap(), &mut reasons);
    let expected =
        [drop_at(10, 1), drop_at(20, 2), drop_at(30, 2), Sighting::new(40, PLACE, b"left")];
    assert_eq!(loaded.unwrap().as_bytes(), expected.as_bytes());
    assert_eq!(reasons.0, ["wire", "queue", "filter"]);
}

#[test]
fn a_file_that_is_cut_or_damaged_never_gives_other_sightings() {
    let folder = tempfile::tempdir().unwrap();
    let (path, sightings) = (folder.path().join("saved"), [1, 2, 3].map(|at| drop_at(at, 0)));
    save(&path, &sightings);
    let whole = std::fs::read(&path).unwrap();
    for index in 0..whole.len() {
        std::fs::write(&path, &whole[..index]).unwrap();
        assert!(load(&path, 0).is_err(), "the first {index} bytes passed for a file");
        let mut damaged = whole.clone();
        damaged[index] ^= 1 << (index % 8);
        std::fs::write(&path, damaged).unwrap();
        // Some bytes of gzip's header mean nothing.
        if let Ok(loaded) = load(&path, 0) {
            assert_eq!(loaded.as_bytes(), sightings.as_bytes(), "byte {index} was damaged");
        }
    }
}

#[test]
fn a_file_without_sound_records_is_refused_by_its_name() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("saved");
    let assert_refused = |what: &str| {
        let error = load(&path, 1).err().unwrap_or_else(|| panic!("{what} was loaded"));
        assert_eq!(error.to_string(), format!("cannot read {}", path.display()), "{what}");
    };
    assert_refused("a missing file");
    for (what, records) in [
        ("a part of a record", &drop_at(1, 0).as_bytes()[..50]),
        ("an unknown kind", &[9; size_of::<Sighting>()]),
        ("an unknown reason", drop_at(1, 1).as_bytes()),
        ("a time that overflows", drop_at(i64::MIN, 0).as_bytes()),
    ] {
        let mut file = GzEncoder::new(Vec::new(), Compression::fast());
        file.write_all(records).unwrap();
        std::fs::write(&path, file.finish().unwrap()).unwrap();
        assert_refused(what);
    }
}
