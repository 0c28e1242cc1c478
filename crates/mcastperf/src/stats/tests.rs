use super::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use std::collections::BTreeSet;

const MS: i64 = 1_000_000;

/// Summarises arrivals, given as (seq, latency), of 125-byte packets sent a millisecond apart.
fn with_offset(sent: u32, arrivals: &[(u32, i64)], offset: Option<Offset>) -> Receiver {
    let mut spool = Spool::new().unwrap();
    for &(seq, latency_ns) in arrivals {
        let sent_ns = 100_000 * MS + i64::from(seq) * MS;
        spool
            .push(&Record { seq, sent_ns, received_ns: sent_ns + latency_ns, bytes: 125 })
            .unwrap();
    }
    let reading =
        Reading { wait: Duration::from_secs(2), interval: Some(Duration::from_millis(10)) };
    summarise(&mut spool, 0..sent, offset, &Analysis { reading, groups: 2 }).unwrap()
}

fn of(sent: u32, arrivals: &[(u32, i64)]) -> Receiver {
    with_offset(sent, arrivals, Some(Offset::NONE))
}

/// Delays in order of sending. 0 is a lost packet.
fn of_delays(delays_ms: &[i64]) -> Receiver {
    let arrivals: Vec<_> =
        (0..).zip(delays_ms).filter(|(_, ms)| **ms > 0).map(|(seq, ms)| (seq, ms * MS)).collect();
    of(delays_ms.len() as u32, &arrivals)
}

fn of_seqs(sent: u32, seqs: &[u32]) -> Receiver {
    of(sent, &seqs.iter().map(|&seq| (seq, MS)).collect::<Vec<_>>())
}

#[test]
fn lost_ends_count_and_a_duplicate_cancels_no_loss() {
    let receiver = of_seqs(6, &[1, 2, 2, 2, 4]);
    assert_eq!(
        (
            receiver.received,
            receiver.lost,
            receiver.duplicates,
            receiver.reordered,
            receiver.loss_periods
        ),
        (3, 3, 2, 0, 3)
    );
}

#[test]
fn an_outage_has_no_latency_and_no_nan() {
    let receiver = of(5, &[]);
    assert_eq!((receiver.lost, receiver.loss_periods, receiver.longest_loss_period), (5, 1, 5));
    assert_eq!(
        (receiver.goodput_bps, receiver.jitter_us, receiver.latency_us),
        (Some(0.0), None, Latency::default())
    );
}

#[test]
fn percentiles_follow_rfc_2330() {
    let sorted = [-5, -2, 2, 7, 7, 18];
    let found = [150, 250, 500, 1000].map(|per_mille| latency::percentile(&sorted, per_mille));
    assert_eq!(found, [Some(-5), Some(-2), Some(2), Some(18)]);
}

#[test]
fn reordering_follows_rfc_4737() {
    // Its table 1, in which packets leave 20 ms apart and not 1.
    let arrivals = [0, 1, 2, 4, 5, 6, 7, 3, 8, 9]
        .map(|seq| (seq, (19 * i64::from(seq) + if seq == 3 { 150 } else { 68 }) * MS));
    let receiver = of(10, &arrivals);
    assert_eq!(
        (receiver.reordered, receiver.reorder_extent, receiver.reorder_late_us),
        (1, 4, Some(62_000.0))
    );
    let receiver = of_seqs(10, &[0, 1, 2, 3, 6, 4, 5, 7, 8, 9]);
    assert_eq!((receiver.reordered, receiver.reorder_extent), (2, 2));
}

#[test]
fn loss_periods_follow_rfc_3357() {
    let receiver = of_delays(&[1, 0, 1, 1, 0, 1, 0, 1, 0, 0]);
    assert_eq!(
        (receiver.loss_periods, receiver.longest_loss_period, receiver.loss_period_distance),
        (4, 2, Some(7.0 / 3.0))
    );
}

#[test]
fn duplication_follows_rfc_5560() {
    let cases: [&[u32]; 4] = [
        &[0, 1, 2, 3],
        &[0, 1, 2, 3, 3, 2, 1, 0],
        &[0, 0, 0, 1, 1, 1, 2, 2, 2, 3, 3, 3],
        &[0, 0, 0, 1, 2, 2, 2, 3],
    ];
    let found = cases
        .map(|seqs| of_seqs(4, seqs))
        .map(|receiver| (receiver.duplicates, receiver.replicated));
    assert_eq!(found, [(0, 0), (4, 4), (8, 4), (4, 2)]);
}

#[test]
fn delay_and_loss_follow_rfc_7679_and_rfc_7680() {
    let receiver = of_delays(&[100, 110, 0, 90, 500]);
    assert_eq!((receiver.sent, receiver.lost, receiver.latency_us.min), (5, 1, Some(90e3)));
    assert_eq!(
        receiver.latency_with_loss_us,
        LatencyWithLoss { p50: Some(110e3), p90: None, p99: None }
    );
}

#[test]
fn delay_variation_follows_rfc_5481() {
    let figures = |delays: &[i64]| {
        let Receiver { ipdv_us, pdv_us, .. } = of_delays(delays);
        [ipdv_us.min, ipdv_us.max, ipdv_us.mean_absolute, pdv_us.p50, pdv_us.max]
            .map(|us| us.unwrap() / 1e3)
    };
    assert_eq!(figures(&[20, 10, 20, 25, 20]), [-10.0, 10.0, 7.5, 10.0, 15.0]);
    assert_eq!(
        figures(&[100, 110, 120, 130, 140, 150, 140, 130, 120, 110, 100]),
        [-10.0, 10.0, 10.0, 20.0, 50.0]
    );
    // The RFC misprints the sixth packet's -20 as -10.
    assert_eq!(
        figures(&[100, 110, 150, 0, 120, 100, 110, 150, 130, 120, 100]),
        [-20.0, 40.0, 21.25, 10.0, 50.0]
    );
}

#[test]
fn an_offset_between_clocks_is_shown_neither_as_latency_nor_as_its_variation() {
    let arrivals = [(0, 60_001 * MS), (1, 60_002 * MS), (20, 60_001 * MS)];
    let [known, unknown] = [Some(Offset::between(59_999 * MS, 60_001 * MS)), None]
        .map(|offset| with_offset(21, &arrivals, offset));
    assert_eq!((known.latency_us.min, known.clock.unwrap().error_us), (Some(1000.0), Some(1000.0)));
    assert_eq!((&known.pdv_us, known.jitter_us), (&unknown.pdv_us, unknown.jitter_us));
    assert_eq!(
        [&known, &unknown].map(|receiver| receiver.warnings[0].code.as_str()),
        ["clock_error", "two_clocks"]
    );
    assert_eq!((unknown.latency_us, unknown.pdv_us.max), (Latency::default(), Some(1000.0)));
    assert!(
        unknown.bins.max_latency_us == [None; 21]
            && unknown.intervals[0].smoothed_delay_us.is_none()
    );
}

#[test]
fn intervals_show_an_outage_and_groups_their_own_loss() {
    let arrivals: Vec<_> = (0..10).chain((20..39).step_by(2)).map(|seq| (seq, MS)).collect();
    let receiver = of(40, &arrivals);
    let rows: Vec<_> = receiver
        .intervals
        .iter()
        .map(|interval| (interval.density_pps, interval.goodput_bps, interval.smoothed_delay_us))
        .collect();
    assert_eq!(rows, [(1000.0, 1e6, Some(1000.0)), (0.0, 0.0, None), (500.0, 5e5, Some(1000.0))]);
    assert_eq!(receiver.lost_per_group, [5, 15]);
}

#[test]
fn jitter_follows_rfc_3550() {
    let receiver = of(3, &[(0, 0), (1, 16_000), (2, 0)]);
    assert_eq!((receiver.jitter_us, receiver.jitter_mean_us), (Some(1.938), Some(16.0)));
}

#[test]
fn the_trimmed_mean_drops_the_largest_twentieth() {
    let arrivals: Vec<_> =
        (0..20).map(|seq| (seq, if seq == 7 { 21_000 } else { 1_000 })).collect();
    let latency = of(20, &arrivals).latency_us;
    assert_eq!((latency.mean, latency.trimmed_mean), (Some(2.0), Some(1.0)));
}

#[test]
fn a_late_packet_is_lost_whatever_the_clocks_offset() {
    for offset in [0, 60_000 * MS, -60_000 * MS] {
        let receiver = of(3, &[(0, offset), (2, offset + 2000 * MS), (1, offset + 2001 * MS)]);
        assert_eq!(
            (receiver.received, receiver.lost, receiver.late, receiver.reordered),
            (2, 1, 1, 0)
        );
        assert_eq!(receiver.warnings.len(), usize::from(offset < 0));
    }
}

#[test]
fn goodput_is_inflated_neither_by_a_lost_tail_nor_by_a_queue() {
    assert_eq!(of_seqs(4, &[0, 1, 2, 3]).goodput_bps, Some(1e6));
    assert_eq!(of_seqs(4, &[0, 1]).goodput_bps, Some(0.5e6));
    assert_eq!(of(4, &[(0, 0), (1, MS), (2, 2 * MS), (3, 4 * MS)]).goodput_bps, Some(0.5e6));
    assert_eq!(of_seqs(4, &[2]).goodput_bps, None);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(200) })]

    #[test]
    fn counts_agree_with_a_plain_model(arrivals in prop::collection::vec((0..130u32, 0..1000 * MS), 0..300)) {
        let receiver = of(130, &arrivals);
        let distinct: BTreeSet<u32> = arrivals.iter().map(|arrival| arrival.0).collect();
        let begins_a_gap = |seq: &u32| !distinct.contains(seq) && (*seq == 0 || distinct.contains(&(seq - 1)));
        prop_assert_eq!(receiver.received as usize, distinct.len());
        prop_assert_eq!(receiver.received + receiver.lost, 130);
        prop_assert_eq!(receiver.duplicates as usize, arrivals.len() - distinct.len());
        prop_assert_eq!(receiver.loss_periods as usize, (0..130).filter(begins_a_gap).count());
        prop_assert_eq!(receiver.histogram.counts.iter().sum::<u32>(), receiver.received);
        prop_assert_eq!(receiver.bins.received.iter().sum::<u32>(), receiver.received);
        prop_assert_eq!(receiver.bins.sent.iter().sum::<u32>(), 130);
    }
}
