use super::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use std::collections::BTreeSet;

const MS: i64 = 1_000_000;
type Sent = (i64, Vec<u8>);

fn with_hints(hints: Hints, datagrams: impl IntoIterator<Item = Sent>) -> FlowFigures {
    let (mut flows, address) = (Flows::new(hints), "239.1.1.1:5000".parse().unwrap());
    let id = FlowId { source: address, destination: address, place: Place::default() };
    for (at_ns, bytes) in datagrams {
        flows.take(id, Payload { at_ns, bytes: &bytes, length: bytes.len() }).unwrap();
    }
    flows.report(Vec::new()).flows.remove(0)
}

fn of(datagrams: impl IntoIterator<Item = Sent>) -> FlowFigures {
    with_hints(Hints::default(), datagrams)
}

fn rtp_packet(payload_type: u8, seq: i64, timestamp: i64, content: &[u8]) -> Vec<u8> {
    let (seq, timestamp) = ((seq as u16).to_be_bytes(), (timestamp as u32).to_be_bytes());
    [&[0x80, payload_type], &seq[..], &timestamp, b"ssrc", content].concat()
}

/// The packet of that number in a stream of 1,000 a second, whose numbers and timestamps soon wrap.
fn paced(number: i64) -> Sent {
    (number * MS, rtp_packet(0, 65_000 + number, 8 * number - 4000, b""))
}

fn counts(flow: &FlowFigures) -> (Option<u64>, u64, u64, u64) {
    let rtp = flow.rtp.as_ref().unwrap();
    (rtp.lost, rtp.duplicates, rtp.reordered, rtp.restarts)
}

fn codes(flow: &FlowFigures) -> Vec<&str> {
    flow.warnings.iter().map(|warning| warning.code.as_str()).collect()
}

fn ts_packet(pid: u16, number: u32) -> Vec<u8> {
    let head = [0x47, (pid >> 8) as u8, pid as u8, 0x10 | (number & 15) as u8];
    [&head[..], &number.to_le_bytes().repeat(46)].concat()
}

/// Datagrams of that size, a millisecond apart, of packets that alternate between two PIDs.
fn ts_datagrams(count: usize, size: usize) -> Vec<Sent> {
    let stream: Vec<_> =
        (0..).flat_map(|n| ts_packet(256 + (n % 2) as u16, n / 2)).take(count * size).collect();
    (0..).zip(stream.chunks(size)).map(|(n, bytes)| (n * MS, bytes.to_vec())).collect()
}

#[test]
fn a_long_outage_is_loss_and_not_a_restart() {
    let flow = of((0..2000).chain(22_000..23_000).map(paced));
    assert_eq!(counts(&flow), (Some(20_000), 0, 0, 0));
    assert_eq!(flow.rtp.unwrap().jitter_max_us, Some(0.0));
}

#[test]
fn an_outage_that_wraps_the_numbers_is_counted_by_the_rate() {
    for back in [42_000, 2000 + 65_536 + 5, 2000 + 65_536 - 50, 2000 + 3 * 65_536] {
        let flow = of((0..2000).chain(back..back + 100).map(paced));
        assert_eq!((counts(&flow), codes(&flow)), ((Some(back as u64 - 2000), 0, 0, 0), vec![]));
    }
}

#[test]
fn a_long_outage_of_an_uneven_stream_has_no_count() {
    let uneven = |n: i64| {
        let ms = n + (n % 1000).min(1000 - n % 1000) / 2;
        (ms * MS, rtp_packet(0, n, 8 * ms, b""))
    };
    let flow = of((0..2000).chain(70_000..70_100).map(uneven));
    assert_eq!((counts(&flow), codes(&flow)), ((None, 0, 0, 0), vec!["rtp_wrap"]));
}

#[test]
fn a_jump_that_the_silence_could_hold_and_does_not_fill_has_no_count() {
    let later = (12_000..12_100).map(|n| (n * MS, rtp_packet(0, 60_000 + n, 8 * n - 4000, b"")));
    let flow = of((0..2000).map(paced).chain(later));
    assert_eq!((counts(&flow), codes(&flow)), ((None, 0, 0, 0), vec!["rtp_jump"]));
}

#[test]
fn missing_frames_of_uncompressed_video_are_loss() {
    // The second outage wraps the numbers, and only their upper half in the payload tells.
    for (missing, frames) in [(3..4, 6), (17..47, 48)] {
        let came = (0..frames * 4320).filter(|n| !missing.contains(&(n / 4320)));
        let flow = of(came.map(|n| {
            (n * SECOND_NS / 216_000, rtp_packet(96, n, 1800 * (n / 4320), &[0, (n >> 16) as u8]))
        }));
        assert_eq!(counts(&flow), (Some(4320 * missing.count() as u64), 0, 0, 0));
    }
}

#[test]
fn a_pause_loses_nothing() {
    let later = (2000..2100).map(|n| (n * MS + 100 * SECOND_NS, paced(n).1));
    assert_eq!(counts(&of((0..2000).map(paced).chain(later))), (Some(0), 0, 0, 0));
}

#[test]
fn a_restart_is_no_loss_and_no_jitter_wherever_its_numbers_begin() {
    for first in [0, 1000, 1440, 2000, 20_000, 40_000, 64_990, 65_000] {
        let again = (0..500)
            .filter(|n| *n != 7)
            .map(|n| ((2500 + n) * MS, rtp_packet(0, first + n, 1_000_000_000 + 8 * n, b"")));
        let flow = of((0..2000).filter(|n| *n != 1536).map(paced).chain(again));
        assert_eq!(counts(&flow), (Some(2), 0, 0, 1), "from {first}");
        assert_eq!(flow.rtp.unwrap().jitter_max_us, Some(0.0));
    }
}

#[test]
fn jitter_is_that_of_rfc_3550_and_needs_a_clock() {
    let arrivals = |kind| {
        [(0, 0), (1, 36), (2, 40)].map(|(n, ms)| (ms * MS, rtp_packet(kind, n, 160 * n, b"")))
    };
    let rtp = of(arrivals(0)).rtp.unwrap();
    assert_eq!((rtp.jitter_us, rtp.jitter_mean_us), (Some(1937.5), Some(16_000.0)));
    let unknown = of(arrivals(96));
    assert_eq!(codes(&unknown), ["rtp_clock"]);
    assert_eq!(unknown.rtp.unwrap().jitter_us, None);
    let told = with_hints(Hints { clock_rate: Some(8000), media_rate: None }, arrivals(96));
    assert_eq!(told.rtp.unwrap().jitter_us, Some(1937.5));
}

#[test]
fn other_payloads_are_neither() {
    let mut random = fastrand::Rng::with_seed(1);
    let noise: Vec<_> = (0..500).map(|n| (n, (0..376).map(|_| random.u8(..)).collect())).collect();
    let same = |byte| (0..500).map(|n| (n, vec![byte; 1316])).collect();
    for flow in [noise, same(0x80), same(0x47), same(0), vec![(0, vec![])]].map(of) {
        assert!(flow.rtp.is_none() && flow.ts.is_none());
    }
}

#[test]
fn peaks_are_of_the_fullest_window_wherever_it_lies() {
    let times_us = [0, 900, 1100, 1899, 1900, 60_000, 100_000, 1_000_000];
    let flow = of(times_us.map(|us| (us * 1000, vec![0; 125])));
    let rates = (flow.mean_bps, flow.peak_1ms_bps, flow.peak_100ms_bps);
    assert_eq!(rates, (Some(7000.0), Some(3e6), Some(6e4)));
}

#[test]
fn times_that_go_back_leave_only_the_counts() {
    let flow = of((0..100).map(paced).map(|(at_ns, bytes)| (at_ns % (50 * MS), bytes)));
    assert_eq!(
        (counts(&flow).0, flow.peak_1ms_bps, codes(&flow)),
        (Some(0), None, vec!["clock_step"])
    );
}

#[test]
fn a_lost_datagram_breaks_each_pid_once_whether_or_not_packets_span_datagrams() {
    for size in [1316, 1472, 600] {
        let mut datagrams = ts_datagrams(2001, size);
        assert_eq!(of(datagrams.clone()).ts.unwrap().continuity_errors, Some(0));
        datagrams.remove(1500);
        let flow = of(datagrams.into_iter().skip(1));
        let errors =
            flow.ts.unwrap().pids.unwrap().into_iter().map(|pid| (pid.pid, pid.continuity_errors));
        assert_eq!((flow.rtp.is_none(), errors.collect()), (true, vec![(256, 1), (257, 1)]));
    }
}

#[test]
fn packets_of_192_and_204_bytes_are_read_whether_or_not_they_span_datagrams() {
    for (before, after) in [(4, 0), (0, 16)] {
        let packet = |n| [vec![9; before], ts_packet(256, n), vec![9; after]].concat();
        let (stream, bytes) = ((0..700).flat_map(packet).collect::<Vec<_>>(), packet(0).len());
        for size in [7 * bytes, 1472] {
            let datagrams = (0..).zip(stream.chunks(size)).filter(|(n, _)| *n != 50);
            let ts = of(datagrams.map(|(n, bytes)| (n * MS, bytes.to_vec()))).ts.unwrap();
            assert_eq!(
                (ts.packet_bytes, ts.continuity_errors, ts.sync_errors),
                (bytes, Some(1), Some(0))
            );
        }
    }
}

#[test]
fn mpeg_ts_that_is_cut_off_behind_the_rtp_header_is_told_of() {
    let (mut flows, address) = (Flows::new(Hints::default()), "239.1.1.1:5000".parse().unwrap());
    let id = FlowId { source: address, destination: address, place: Place::default() };
    for n in 0..100 {
        let bytes = rtp_packet(33, n, 90 * n, b"");
        flows.take(id, Payload { at_ns: n * MS, bytes: &bytes, length: 1328 }).unwrap();
    }
    let flow = flows.report(Vec::new()).flows.remove(0);
    assert_eq!((counts(&flow).0, codes(&flow)), (Some(0), vec!["snap_length"]));
}

#[test]
fn a_short_outage_of_speech_may_end_in_a_suppressed_silence() {
    let speech = |n: i64, frame: i64| (20 * frame * MS, rtp_packet(0, n, 160 * frame, b""));
    let flow = of((0..60).map(|n| speech(n, n)).chain((210..270).map(|n| speech(n, n + 250))));
    assert_eq!(counts(&flow), (Some(150), 0, 0, 0));
}

#[test]
fn a_tone_in_packets_of_192_bytes_is_no_transport_stream() {
    let tone = [vec![0; 4], vec![0x47], vec![1; 187]].concat();
    let flow = of((0..100).map(|n| (n * MS, rtp_packet(96, n, 48 * n, &tone))));
    assert!(flow.ts.is_none() && flow.rtp.unwrap().clock_rate.is_none());
}

#[test]
fn a_wrong_sync_byte_spoils_one_packet() {
    for size in [188, 376, 1316, 1472] {
        let mut datagrams = ts_datagrams(2001, size);
        for packet in [14, 700, 703, 1000] {
            datagrams[188 * packet / size].1[188 * packet % size] = 0x77;
        }
        let ts = of(datagrams).ts.unwrap();
        let read: u64 = ts.pids.unwrap().iter().map(|pid| pid.packets).sum();
        let counts = (ts.sync_errors, ts.media_loss_rate, read);
        assert_eq!(counts, (Some(4), Some(2.0), 2001 * size as u64 / 188 - 4), "{size}");
    }
}

#[test]
fn parity_is_no_transport_stream_on_its_own_port_and_no_fault_on_the_streams() {
    let media = ts_datagrams(1200, 1316);
    // The headers of SMPTE 2022-1 and 2022-5, and of RFC 5109, for rows and for columns.
    for (header_bytes, count, stride) in [(16, 5, 1), (16, 4, 1), (16, 5, 8), (14, 3, 1)] {
        let parity = (0..200).map(|number| {
            let first = 5 * number;
            let mut content =
                [&(first as u16).to_be_bytes()[..], &vec![0; header_bytes - 2 + 1316]].concat();
            for (_, bytes) in media[first..].iter().step_by(stride).take(count) {
                content[header_bytes..].iter_mut().zip(bytes).for_each(|(sum, byte)| *sum ^= byte);
            }
            let mut packet = rtp_packet(96, number as i64, 90 * first as i64, &content);
            packet[8..12].fill(0);
            (media[first + count * stride].0, packet)
        });
        let alone = of(parity.clone());
        assert_eq!((counts(&alone), alone.ts.is_none()), ((Some(0), 0, 0, 0), true));
        let carried = (0..).zip(&media).filter(|(n, _)| *n != 500);
        let carried = carried.map(|(n, (at_ns, bytes))| (*at_ns, rtp_packet(33, n, 90 * n, bytes)));
        let mut both: Vec<_> = carried.chain(parity).collect();
        both.sort_by_key(|(at_ns, _)| *at_ns);
        let flow = of(both);
        assert_eq!(
            (counts(&flow), flow.ts.unwrap().continuity_errors),
            ((Some(1), 0, 0, 0), Some(2))
        );
    }
}

#[test]
fn a_resend_repairs_the_loss_and_adds_no_continuity_error() {
    let mut datagrams: Vec<_> = (0..)
        .zip(ts_datagrams(2001, 1316))
        .map(|(n, (at_ns, bytes))| {
            let mut packet = rtp_packet(33, n, 90 * n, &bytes);
            packet[11] = (n == 500).into();
            (at_ns + if n == 500 { 20 * MS } else { 0 }, packet)
        })
        .collect();
    datagrams.push((700 * MS, b"\x80\xc8\0\x06a report of RTCP's".to_vec()));
    datagrams.sort_by_key(|(at_ns, _)| *at_ns);
    let flow = of(datagrams);
    let (rtp, ts) = (flow.rtp.unwrap(), flow.ts.unwrap());
    assert_eq!((rtp.packets, rtp.expected, rtp.lost, rtp.repaired), (2001, Some(2001), Some(0), 1));
    assert_eq!((ts.continuity_errors, ts.media_loss_rate), (Some(2), Some(3.5)));
}

#[test]
fn the_gaps_between_resends_to_another_address_are_no_loss() {
    let (mut flows, source) = (Flows::new(Hints::default()), "10.0.0.1:5000".parse().unwrap());
    let is_dropped = |number: &i64| (40..42).contains(&(number % 100));
    for number in 0..2000 {
        let ((at_ns, mut bytes), is_resent) = (paced(number), is_dropped(&number));
        bytes[11] = is_resent.into();
        let destination =
            if is_resent { "10.0.0.2:5000" } else { "239.1.1.1:5000" }.parse().unwrap();
        let id = FlowId { source, destination, place: Place::default() };
        flows.take(id, Payload { at_ns, bytes: &bytes, length: bytes.len() }).unwrap();
    }
    let flows = flows.report(Vec::new()).flows;
    let found: Vec<_> = flows.iter().map(|flow| (counts(flow).0, codes(flow))).collect();
    assert_eq!(found, [(Some(40), vec![]), (None, vec!["rtp_resends"])]);
}

#[test]
fn a_transport_stream_that_cannot_be_read_is_named() {
    let flow = of((0..100).map(|n| (n * MS, rtp_packet(33, n, 90 * n, &[0; 1344]))));
    assert_eq!((flow.ts.is_none(), codes(&flow)), (true, vec!["ts_unread"]));
}

#[test]
fn continuity_has_the_standards_exceptions() {
    let errors =
        |packets: &[Vec<u8>]| of([(0, packets.concat())]).ts.unwrap().continuity_errors.unwrap();
    let packet = |number| ts_packet(256, number);
    let with_adaptation = |control: u8, flags| {
        let mut made = packet(0);
        made[3..6].copy_from_slice(&[control, 1, flags]);
        made
    };
    assert_eq!(errors(&[packet(1), packet(1), packet(2)]), 0);
    assert_eq!(errors(&[packet(1), packet(1), packet(1)]), 1);
    assert_eq!(errors(&[packet(1), packet(17)]), 1);
    assert_eq!(errors(&[packet(1), with_adaptation(0x21, 0), packet(2)]), 0);
    assert_eq!(errors(&[packet(1), with_adaptation(0x39, 0x80), packet(10)]), 0);
    assert_eq!(errors(&[packet(1), with_adaptation(0x39, 0), packet(10)]), 1);
    assert_eq!(errors(&[ts_packet(0x1fff, 3), ts_packet(0x1fff, 9)]), 0);
}

#[test]
fn the_delay_factor_is_one_gap_for_an_even_stream_and_grows_by_a_stall() {
    let even = ts_datagrams(2001, 1316);
    assert_eq!(of(even.clone()).ts.unwrap().delay_factor_ms, Some(1.0));
    let stalled = even.iter().cloned().map(|(at_ns, bytes)| {
        (if (1200 * MS..1230 * MS).contains(&at_ns) { 1230 * MS } else { at_ns }, bytes)
    });
    assert_eq!(of(stalled).ts.unwrap().delay_factor_ms, Some(31.0));
    // At half its nominal rate, the buffer runs half a second short in each.
    let hints = Hints { clock_rate: None, media_rate: Some(2.0 * 1316.0 * 8000.0) };
    assert_eq!(with_hints(hints, even).ts.unwrap().delay_factor_ms, Some(500.5));
}

#[test]
fn in_rtp_the_media_loss_rate_counts_more_than_the_counters_can() {
    let carried = (0..).zip(ts_datagrams(2001, 1316)).filter(|(n, _)| !(1100..1200).contains(n));
    let flow = of(carried.map(|(n, (at_ns, bytes))| (at_ns, rtp_packet(96, n, 90 * n, &bytes))));
    assert_eq!(flow.rtp.unwrap().clock_rate, Some(90_000));
    let ts = flow.ts.unwrap();
    assert_eq!((ts.media_loss_rate, ts.media_loss_rate_max), (Some(350.0), Some(700.0)));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn counts_are_those_of_what_was_done_to_the_stream(
        delays_ms in prop::collection::vec(prop::collection::vec(prop_oneof![9 => Just(0), 1 => 0..400_i64], 0..3), 1000),
    ) {
        let mut arrivals = vec![(0, 0), (1, 1)];
        for (number, copies) in (2..).zip(&delays_ms) {
            arrivals.extend(copies.iter().map(|delay| (number + delay, number)));
        }
        arrivals.sort();
        let (mut seen, mut reordered) = (BTreeSet::new(), 0);
        for (_, number) in &arrivals {
            reordered += u64::from(seen.insert(*number) && seen.last() != Some(number));
        }
        let lost = *seen.last().unwrap() as u64 + 1 - seen.len() as u64;
        let flow = of(arrivals.iter().map(|(ms, number)| (ms * MS, paced(*number).1)));
        prop_assert_eq!(counts(&flow), (Some(lost), (arrivals.len() - seen.len()) as u64, reordered, 0));
    }

    #[test]
    fn no_numbers_and_times_make_rtps_counts_disagree(
        packets in prop::collection::vec((0..4_u8, 0..8_u8, any::<u16>(), any::<u32>(), 0..62_u32), 2..600),
    ) {
        let (mut at_ns, mut seq, mut timestamp) = (0_i64, 0, 0);
        let flow = of(packets.into_iter().map(|(source, kind, step, ticks, silence)| {
            let (step, ticks) = (i64::from(step), i64::from(ticks));
            let (step, ticks, gap_ns) = match kind {
                0 => (step, ticks, 1 << silence),
                1 => (step % 40 - 20, 8 * (step % 40 - 20), 0),
                2 => (step, 8 * step, step * MS),
                _ => (1, 8, MS),
            };
            (at_ns, seq, timestamp) = ((at_ns + gap_ns).min(1 << 62), seq + step, timestamp + ticks);
            let mut packet = rtp_packet(96 + u8::from(source == 3), seq, timestamp, &(seq as u16).to_be_bytes());
            packet[11] = source.saturating_sub(1);
            (at_ns, packet)
        }));
        if let Some(rtp::Figures { packets, expected: Some(expected), lost: Some(lost), duplicates, strays, .. }) = flow.rtp {
            prop_assert!(expected - lost + duplicates + strays <= packets);
        }
    }

    #[test]
    fn no_payload_makes_it_panic(
        heads in prop::collection::vec((0..3 * SECOND_NS, any::<[u8; 8]>(), 0..400_usize, 0..400_usize, 0..3), 1..200),
    ) {
        let (mut flows, address) = (Flows::new(Hints::default()), "239.1.1.1:5000".parse().unwrap());
        let (id, mut at_ns) = (FlowId { source: address, destination: address, place: Place::default() }, 0);
        for (gap_ns, mut head, length, captured, kind) in heads {
            head[0] = [0x80 | head[0] & 0x3f, 0x47, head[0]][kind as usize];
            at_ns += gap_ns;
            let bytes = [&head[..], b"ssrc", &[0x47; 400]].concat();
            flows.take(id, Payload { at_ns, bytes: &bytes[..length.min(2 * captured)], length }).unwrap();
        }
        prop_assert!(flows.report(Vec::new()).to_string().contains("packets"));
    }
}
