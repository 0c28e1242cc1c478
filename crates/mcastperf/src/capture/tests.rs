//! Unusual and damaged files. tests/lab/test_payloads.py has real ones, beside tshark.

use super::*;
use etherparse::PacketBuilder;

fn frames() -> Vec<Vec<u8>> {
    (0..12_u8)
        .map(|number| {
            let payload = [
                &[0x80, 33, 0, number, 0, 0, 0, number, 0, 0, 0, 1, 0x47, 1, 0, 0x10 | number],
                &[0; 184][..],
            ]
            .concat();
            let (link, mut frame) = (PacketBuilder::ethernet2([2; 6], [1; 6]), Vec::new());
            let network = if number % 2 == 0 {
                link.ipv4([10; 4], [239; 4], 9)
            } else {
                link.ipv6([2; 16], [255; 16], 9)
            };
            network.udp(1, 2).write(&mut frame, &payload).unwrap();
            frame
        })
        .collect()
}

pub fn words(values: &[u32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

/// Each frame has its time in microseconds.
pub fn pcap_of(link_type: u32, frames: Vec<(u32, Vec<u8>)>) -> Vec<u8> {
    let records = frames.into_iter().flat_map(|(at_us, frame)| {
        [words(&[1, at_us, frame.len() as u32, frame.len() as u32]), frame].concat()
    });
    words(&[0xa1b2_c3d4, 0x4_0002, 0, 0, 65_535, link_type]).into_iter().chain(records).collect()
}

fn pcap(frames: Vec<Vec<u8>>) -> Vec<u8> {
    pcap_of(1, frames.into_iter().map(|frame| (0, frame)).collect())
}

pub fn block(kind: u32, mut body: Vec<u8>) -> Vec<u8> {
    body.resize(body.len().next_multiple_of(4), 0);
    let length = body.len() as u32 + 12;
    [words(&[kind, length]), body, words(&[length])].concat()
}

fn pcapng() -> Vec<u8> {
    let mut blocks = vec![
        block(0x0a0d_0d0a, words(&[0x1a2b_3c4d, 1, u32::MAX, u32::MAX])),
        block(1, words(&[1, 65_535, 0x1_0009, 9, 0])),
    ];
    blocks.extend(frames().into_iter().map(|frame| {
        block(6, [words(&[0, 1, 0, frame.len() as u32, frame.len() as u32]), frame].concat())
    }));
    blocks.push(block(5, words(&[0, 1, 0, 0x8_0005, 3, 0, 0])));
    blocks.concat()
}

fn text(file: &[u8]) -> anyhow::Result<String> {
    inspect(file, None, Hints::default()).map(|report| report.to_string())
}

#[test]
fn a_packet_under_other_tags_is_no_duplicate() {
    let tagged = |frame: &[u8], (outer, inner)| {
        [&frame[..12], &[0x88, 0xa8, 0, outer, 0x81, 0, 0, inner], &frame[12..]].concat()
    };
    let tags = [(1, 10), (1, 20), (2, 10)];
    let all = frames().into_iter().flat_map(|frame| tags.map(|each| tagged(&frame, each)));
    let found = text(&pcap(all.collect())).unwrap();
    for (outer, inner) in tags {
        let words = format!("VLAN {outer}, VLAN {inner}\npackets     6,");
        assert_eq!(found.matches(&words).count(), 2, "{found}");
    }
}

#[test]
fn what_a_capture_dropped_itself_is_named() {
    assert!(text(&pcapng()).unwrap().contains("The capture itself dropped 3 packets"));
}

#[test]
fn damage_gives_figures_or_a_refusal() {
    let mut random = fastrand::Rng::with_seed(1);
    for sound in [pcap(frames()), pcapng()] {
        assert_eq!(text(&sound).unwrap().matches("packets     6,").count(), 2);
        for _ in 0..1500 {
            let mut file = sound.clone();
            for _ in 0..random.usize(1..30) {
                let (place, any) = (random.usize(..file.len()), random.u8(..));
                file[place] = [0, 0x20, 44, 0xff, any][random.usize(..5)];
            }
            file.truncate(random.usize(..3 * file.len()));
            if let Err(error) = text(&file) {
                assert!(error.is::<mcastsys::BadInput>(), "{error}");
            }
        }
    }
}
