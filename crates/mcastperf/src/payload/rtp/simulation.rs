//! Senders and networks that are drawn at random, against the truth of what was done to each packet.

use super::packet::SMALL_STEP;
use super::sequence::MAX_ROUNDS;
use super::{Analysis, Figures};
use crate::payload::{Payload, SECOND_NS};
use fastrand::Rng;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

const MS: i64 = 1_000_000;
/// The environment's `RTP_SEEDS` asks for more.
const SEEDS: u64 = 8;
/// Seeds whose stories of coded video are hard to count.
const HARD_SEEDS: [u64; 22] = [
    27, 28, 31, 36, 39, 46, 52, 55, 67, 80, 85, 91, 111, 132, 134, 139, 182, 184, 189, 195, 249,
    295,
];
const SSRC: u32 = 0x1000;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Medium {
    /// A packet each millisecond, all with the same payload.
    Silence,
    /// A constant rate, with timestamps from the moment of sending.
    Transport,
    /// Frames of equal size.
    RawVideo,
    /// Frames of all sizes, not in the order of their timestamps.
    CodedVideo,
    /// A constant rate, and a timestamp that is always 0.
    Parity,
}
use Medium::*;

const MEDIA: [Medium; 5] = [Silence, Transport, RawVideo, CodedVideo, Parity];

#[derive(Clone, Copy)]
struct Sent {
    at_ns: i64,
    /// Which start of the sender it is from, and its place among that start's packets.
    origin: (u32, i64),
    ssrc: u32,
    seq: u16,
    timestamp: u32,
    content: u64,
    /// The sequence number that it has in a stream of RFC 4588's resends.
    resent_as: Option<u16>,
}

impl Sent {
    fn bytes(&self) -> Vec<u8> {
        let (payload_type, seq) = self.resent_as.map_or((96, self.seq), |own| (97, own));
        let mut bytes = Vec::with_capacity(22);
        bytes.extend_from_slice(&[0x80, payload_type]);
        bytes.extend_from_slice(&seq.to_be_bytes());
        bytes.extend_from_slice(&self.timestamp.to_be_bytes());
        bytes.extend_from_slice(&self.ssrc.to_be_bytes());
        if self.resent_as.is_some() {
            bytes.extend_from_slice(&self.seq.to_be_bytes());
        }
        bytes.extend_from_slice(&self.content.to_be_bytes());
        bytes
    }
}

/// Returns so many packets, about a thousand a second from time 0, with numbers and timestamps from 0.
fn play(medium: Medium, count: usize, random: &mut Rng) -> Vec<Sent> {
    let (mut packets, mut frame) = (Vec::with_capacity(count), 0);
    while packets.len() < count {
        let (frame_ns, size) = match medium {
            Silence | Transport | Parity => (MS, 1),
            RawVideo => (40 * MS, 40),
            CodedVideo if frame % 25 == 0 => (40 * MS, random.i64(120..250)),
            CodedVideo => (40 * MS, random.i64(5..60)),
        };
        for place in 0..size {
            let at_ns = frame * frame_ns + place * frame_ns / size + random.i64(0..frame_ns / size);
            let timestamp = match medium {
                Silence => 48 * frame,
                Transport => at_ns * 9 / 100_000,
                RawVideo => 3600 * frame,
                CodedVideo if frame % 25 == 0 => 3600 * frame,
                CodedVideo => 3600 * (frame + [-1, 2, -1][frame as usize % 25 % 3]),
                Parity => 0,
            } as u32;
            let (number, content) =
                (packets.len() as i64, if medium == Silence { 0 } else { random.u64(..) });
            let (origin, seq) = ((0, number), number as u16);
            packets.push(Sent {
                at_ns,
                origin,
                ssrc: SSRC,
                seq,
                timestamp,
                content,
                resent_as: None,
            });
        }
        frame += 1;
    }
    packets.truncate(count);
    packets
}

fn renumbered(mut packets: Vec<Sent>, seq: u16, timestamp: u32) -> Vec<Sent> {
    for packet in &mut packets {
        packet.seq = packet.seq.wrapping_add(seq);
        packet.timestamp = packet.timestamp.wrapping_add(timestamp);
    }
    packets
}

fn stream(medium: Medium, count: usize, random: &mut Rng) -> Vec<Sent> {
    let timestamp = if medium == Parity { 0 } else { random.u32(..) };
    renumbered(play(medium, count, random), random.u16(..), timestamp)
}

/// Adds another start of the sender, whose time 0 comes that long after the last packet.
fn append(packets: &mut Vec<Sent>, pause_ns: i64, more: &[Sent]) {
    let last = packets[packets.len() - 1];
    packets.extend(more.iter().map(|packet| Sent {
        at_ns: packet.at_ns + last.at_ns + pause_ns,
        origin: (last.origin.0 + 1, packet.origin.1),
        ..*packet
    }));
}

/// Loses 2 % of the packets, delays 1 % and duplicates 1 %. It spares the first and the last ten.
fn across_a_bad_network(packets: &[Sent], random: &mut Rng) -> Vec<Sent> {
    let mut arrivals = Vec::with_capacity(packets.len());
    for (place, packet) in packets.iter().enumerate() {
        let late = Sent { at_ns: packet.at_ns + random.i64(0..8 * MS), ..*packet };
        match random.u8(..100) {
            _ if place < 10 || place + 10 >= packets.len() => arrivals.push(*packet),
            0 | 1 => {}
            2 => arrivals.push(late),
            3 => arrivals.extend([*packet, late]),
            _ => arrivals.push(*packet),
        }
    }
    arrivals
}

/// The same for each start of the sender by itself.
fn each_across_a_bad_network(packets: &[Sent], random: &mut Rng) -> Vec<Sent> {
    let starts = packets.chunk_by(|one, other| one.origin.0 == other.origin.0);
    starts.flat_map(|start| across_a_bad_network(start, random)).collect()
}

fn without(mut packets: Vec<Sent>, outage: Range<usize>) -> Vec<Sent> {
    packets.drain(outage);
    packets
}

/// What was sent, what of it came, and how often the sender began anew under one SSRC.
struct Story {
    sent: usize,
    arrivals: Vec<Sent>,
    restarts: u64,
}

fn analyse(arrivals: &mut [Sent]) -> (Figures, Vec<String>) {
    arrivals.sort_by_key(|packet| packet.at_ns);
    let (mut analysis, mut warnings) = (Analysis::new(None, 0), Vec::new());
    for packet in arrivals {
        let bytes = packet.bytes();
        analysis.take(Payload { at_ns: packet.at_ns, bytes: &bytes, length: bytes.len() });
    }
    let figures = analysis.figures(&mut warnings).expect("it is RTP");
    (figures, warnings.into_iter().map(|warning| warning.code).collect())
}

/// Checks that each count is the true one, or that the loss is unknown with a reason. That may be
/// so in at most `unknown_percent` of the stories of each medium, rounded up.
fn check(media: &[Medium], unknown_percent: usize, tell: impl Fn(Medium, &mut Rng) -> Story) {
    let mut faults = Vec::new();
    for &medium in media {
        let count = std::env::var("RTP_SEEDS").map_or(SEEDS, |count| count.parse().unwrap());
        let hard = HARD_SEEDS.into_iter().filter(|_| medium == CodedVideo);
        let seeds: BTreeSet<_> = (0..count).chain(hard).collect();
        let mut untold = 0;
        for &seed in &seeds {
            let Story { sent, mut arrivals, restarts } = tell(medium, &mut Rng::with_seed(seed));
            let (found, codes) = analyse(&mut arrivals);
            let Some(counts) = found.expected.zip(found.lost) else {
                assert!(codes.iter().any(|code| code == "rtp_wrap" || code == "rtp_jump"));
                untold += 1;
                continue;
            };
            let came: BTreeSet<_> = arrivals.iter().map(|packet| packet.origin).collect();
            let truth = (
                (sent as u64, (sent - came.len()) as u64),
                (arrivals.len() - came.len()) as u64,
                restarts,
            );
            let counted = (counts, found.duplicates, found.restarts);
            if counted != truth {
                faults.push(format!("{medium:?}, seed {seed}: {counted:?} for {truth:?}"));
            }
        }
        if untold > (unknown_percent * seeds.len()).div_ceil(100) {
            faults.push(format!("{medium:?}: unknown in {untold} of {}", seeds.len()));
        }
    }
    assert!(faults.is_empty(), "((expected, lost), duplicates, restarts)\n{}", faults.join("\n"));
}

fn outage(lengths: Range<usize>) -> impl Fn(Medium, &mut Rng) -> Story {
    move |medium, random| {
        let (start, length) = (random.usize(300..4000), random.usize(lengths.clone()));
        let packets = stream(medium, start + length + 500, random);
        let sent = packets.len();
        Story {
            sent,
            arrivals: across_a_bad_network(&without(packets, start..start + length), random),
            restarts: 0,
        }
    }
}

#[test]
fn an_outage_is_loss() {
    check(&MEDIA, 0, outage(1..5000));
}

#[test]
fn an_outage_that_wraps_the_numbers_is_counted_where_the_rate_is_constant() {
    check(&[Silence], 0, outage(30_000..140_000));
    check(&[Silence], 0, outage(65_536..65_537));
    check(&[Transport, RawVideo, CodedVideo, Parity], 100, outage(65_400..65_700));
    check(&[CodedVideo], 100, outage(65_536..65_537));
}

#[test]
fn a_pause_loses_nothing_whether_or_not_the_clock_runs_on() {
    check(&MEDIA, 10, |medium, random| {
        let (mut packets, pause_s) = (stream(medium, 3000, random), random.u32(1..50));
        let rate = if medium == Silence { 48_000 } else { 90_000 };
        let ticks = if medium != Parity && random.bool() { rate * pause_s } else { 0 };
        for packet in &mut packets[1500..] {
            packet.at_ns += i64::from(pause_s) * SECOND_NS;
            packet.timestamp = packet.timestamp.wrapping_add(ticks);
        }
        let halves = packets.chunks(1500).flat_map(|half| across_a_bad_network(half, random));
        Story { sent: 3000, arrivals: halves.collect(), restarts: 0 }
    });
}

#[test]
fn a_restart_with_a_new_clock_is_no_loss() {
    check(&MEDIA[..4], 1, |medium, random| {
        let mut packets = stream(medium, random.usize(100..3000), random);
        for _ in 0..2 {
            append(&mut packets, random.i64(MS..100 * SECOND_NS), &stream(medium, 1500, random));
        }
        Story {
            sent: packets.len(),
            arrivals: each_across_a_bad_network(&packets, random),
            restarts: 2,
        }
    });
}

#[test]
fn a_restart_from_zero_is_no_loss_and_no_duplicates() {
    check(&MEDIA[..4], 2, |medium, random| {
        let mut packets = play(medium, random.usize(200..3000), random);
        append(
            &mut packets,
            random.i64(MS..5 * SECOND_NS),
            &play(medium, random.usize(200..3000), random),
        );
        Story {
            sent: packets.len(),
            arrivals: each_across_a_bad_network(&packets, random),
            restarts: 1,
        }
    });
}

#[test]
fn a_restart_on_a_shared_clock_is_no_loss() {
    check(&MEDIA, 30, |medium, random| {
        loop {
            // The clock and its frames run on, and a new encoder begins with a key frame.
            let mut packets = stream(medium, 2500, random);
            let frame = packets[2499].at_ns / (40 * MS) + random.i64(1..50);
            let ticks_a_frame = match medium {
                Silence => 1920,
                Parity => 0,
                _ => 3600,
            };
            let clock = packets[0].timestamp.wrapping_add(ticks_a_frame * frame as u32);
            let first = if random.bool() { 0 } else { random.u16(..) };
            let pause_ns = frame * 40 * MS - packets[2499].at_ns;
            // These are, packet for packet, a pause with a little loss or an outage.
            let step = i64::from(first.wrapping_sub(packets[2499].seq));
            let is_in_turn = medium == CodedVideo && frame % 25 == 0 && step < 10_000;
            if step <= SMALL_STEP || (step - pause_ns / MS).abs() <= SMALL_STEP || is_in_turn {
                continue;
            }
            append(&mut packets, pause_ns, &renumbered(play(medium, 1500, random), first, clock));
            let arrivals = each_across_a_bad_network(&packets, random);
            break Story { sent: 4000, arrivals, restarts: 1 };
        }
    });
}

#[test]
fn a_new_ssrc_is_no_loss_even_if_it_is_the_next() {
    check(&MEDIA, 0, |medium, random| {
        let mut packets = play(medium, 1500, random);
        let again =
            if random.bool() { play(medium, 1000, random) } else { stream(medium, 1000, random) };
        let again: Vec<_> = again.iter().map(|packet| Sent { ssrc: SSRC + 1, ..*packet }).collect();
        append(&mut packets, random.i64(MS..SECOND_NS), &again);
        Story { sent: 2500, arrivals: each_across_a_bad_network(&packets, random), restarts: 0 }
    });
}

#[test]
fn two_streams_with_the_same_numbers_have_their_own_losses() {
    check(&MEDIA, 0, |medium, random| {
        let mut packets = play(medium, 1500, random);
        let second = play(medium, 1500, random).into_iter();
        packets.extend(second.map(|packet| Sent {
            ssrc: SSRC + 1,
            origin: (1, packet.origin.1),
            ..packet
        }));
        Story { sent: 3000, arrivals: each_across_a_bad_network(&packets, random), restarts: 0 }
    });
}

#[test]
fn a_looped_recording_begins_anew_and_may_lose_the_ends_of_a_round() {
    check(&MEDIA[..4], 0, |medium, random| {
        let length = random.usize(200..2000);
        let (recording, pause_ns) =
            (stream(medium, length, random), [MS, 300 * MS][random.usize(..2)]);
        let mut packets = recording.clone();
        (0..4).for_each(|_| append(&mut packets, pause_ns, &recording));
        let seam = length * random.usize(1..5);
        let packets = without(packets, seam - random.usize(..20)..seam + random.usize(..20));
        // The capture begins within the first round.
        let packets = &packets[random.usize(..length / 2)..];
        let sent = 5 * length - packets[0].origin.1 as usize;
        Story { sent, arrivals: each_across_a_bad_network(packets, random), restarts: 4 }
    });
}

#[test]
fn brief_runs_with_random_numbers_never_count_as_a_long_outage() {
    let random = &mut Rng::with_seed(1);
    for _ in 0..5000 {
        let mut packets = stream(Transport, 20, random);
        append(&mut packets, MS, &stream(Transport, 20, random));
        // A step that the time could have held is taken for loss.
        assert!(analyse(&mut packets).0.lost.is_none_or(|lost| lost <= 2));
    }
}

#[test]
fn loss_is_unknown_past_the_rounds_that_are_kept() {
    let random = &mut Rng::with_seed(1);
    let mut packets = play(Transport, 20, random);
    for round in 1..=MAX_ROUNDS {
        let (seq, timestamp) =
            ((round * 20_011) as u16, (round as u32).wrapping_mul(1_000_000_007));
        append(&mut packets, MS, &renumbered(play(Transport, 20, random), seq, timestamp));
    }
    assert_eq!(analyse(&mut packets[20..]).0.lost, Some(0));
    let (found, codes) = analyse(&mut packets);
    assert_eq!((found.lost, codes.contains(&"rtp_jump".into())), (None, true));
}

#[test]
fn an_outage_within_a_round_of_a_loop_is_loss() {
    check(&MEDIA[..4], 0, |medium, random| {
        let recording = stream(medium, 1500, random);
        let mut packets = recording.clone();
        (0..3).for_each(|_| append(&mut packets, MS, &recording));
        let start = 1500 * random.usize(0..4) + random.usize(300..500);
        Story {
            sent: 6000,
            arrivals: without(packets, start..start + random.usize(100..900)),
            restarts: 3,
        }
    });
}

#[test]
fn an_outage_that_outlasts_a_round_of_a_loop_is_counted_by_the_other_rounds() {
    check(&MEDIA[..4], 3, |medium, random| {
        let recording = stream(medium, 1000, random);
        let mut packets = recording.clone();
        (0..5).for_each(|_| append(&mut packets, MS, &recording));
        let start = random.usize(2200..2800);
        let arrivals = without(packets, start..start + random.usize(1010..1990));
        Story { sent: 6000, arrivals, restarts: 5 }
    });
}

#[test]
fn a_second_slower_path_brings_duplicates_and_no_restart() {
    check(&MEDIA, 0, |medium, random| {
        let (packets, delay_ns) = (stream(medium, 4000, random), random.i64(0..2500 * MS));
        let slow = packets.iter().map(|packet| Sent { at_ns: packet.at_ns + delay_ns, ..*packet });
        let paths = [packets.clone(), slow.collect()];
        let arrivals = paths.iter().flat_map(|path| across_a_bad_network(path, random)).collect();
        Story { sent: 4000, arrivals, restarts: 0 }
    });
}

#[test]
fn a_slower_path_is_no_restart_while_the_sender_is_silent() {
    check(&[Silence], 0, |medium, random| {
        let (mut packets, delay_ns) = (stream(medium, 6000, random), random.i64(0..2500 * MS));
        for packet in &mut packets {
            let silent_ms = 1800 * (packet.origin.1 / 1200).min(2);
            packet.at_ns += silent_ms * MS;
            packet.timestamp = packet.timestamp.wrapping_add(48 * silent_ms as u32);
        }
        let slow = packets.iter().map(|packet| Sent { at_ns: packet.at_ns + delay_ns, ..*packet });
        let arrivals = packets.iter().copied().chain(slow).collect();
        Story { sent: 6000, arrivals, restarts: 0 }
    });
}

#[test]
fn a_burst_of_old_packets_is_duplicates() {
    check(&MEDIA, 0, |medium, random| {
        let packets = stream(medium, 3000, random);
        let mut arrivals = across_a_bad_network(&packets, random);
        let (start, at_ns) = (random.usize(..1000), packets[random.usize(1500..3000)].at_ns);
        let again = &packets[start..start + random.usize(1..500)];
        arrivals.extend(again.iter().map(|packet| Sent { at_ns, ..*packet }));
        Story { sent: 3000, arrivals, restarts: 0 }
    });
}

#[test]
fn what_is_resent_under_another_ssrc_is_not_lost() {
    for is_rist in [true, false] {
        check(&MEDIA, 0, |medium, random| {
            let (packets, start) = (stream(medium, 3000, random), random.usize(500..2000));
            let mut arrivals =
                across_a_bad_network(&without(packets.clone(), start..start + 150), random);
            let came: BTreeSet<_> = arrivals.iter().map(|packet| packet.origin).collect();
            let (mut resends, round_trip_ns) = (BTreeMap::new(), random.i64(5 * MS..400 * MS));
            for packet in packets.iter().filter(|packet| !came.contains(&packet.origin)) {
                for attempt in 1..=random.i64(0..3) {
                    resends.insert(packet.at_ns + attempt * round_trip_ns, *packet);
                }
            }
            for (own, (at_ns, packet)) in (7..).zip(resends).filter(|_| random.u8(..10) > 0) {
                let (ssrc, resent_as) = if is_rist { (SSRC + 1, None) } else { (99, Some(own)) };
                arrivals.push(Sent { at_ns, ssrc, resent_as, ..packet });
            }
            Story { sent: 3000, arrivals, restarts: 0 }
        });
    }
}

#[test]
fn a_packet_with_a_damaged_number_is_a_stray() {
    for medium in MEDIA {
        let mut random = Rng::with_seed(1);
        let mut arrivals = stream(medium, 3000, &mut random);
        arrivals[1000].seq ^= 0x4000;
        arrivals[2000].seq ^= 0xc000;
        let (found, _) = analyse(&mut arrivals);
        assert_eq!((found.lost, found.strays, found.restarts), (Some(2), 2, 0), "{medium:?}");
    }
}
