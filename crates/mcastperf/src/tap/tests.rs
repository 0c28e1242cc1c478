use super::pairing::{Bounds, Departures, Pairing};
use super::sightings::{DURING, Sighting};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const MS: i64 = 1_000_000;
const ORDERLY: Bounds = Bounds {
    least_ns: 10 * MS,
    likely_ns: 60 * MS,
    most_ns: 1000 * MS,
    keeps_order: true,
    duplicates: false,
};

fn sighting(at_ns: i64, identity: u64) -> Sighting {
    Sighting { at_ns, identity, flow: 0, fate: 0, bytes: 100, phase: DURING, ttl: 9 }
}

fn stream(gap_ns: i64, identities: impl IntoIterator<Item = u64>) -> Vec<Sighting> {
    (0..).zip(identities).map(|(number, identity)| sighting(number * gap_ns, identity)).collect()
}

fn delivered(sent: &[Sighting], numbers: &[usize]) -> Vec<Sighting> {
    let arrival = |each: Sighting| Sighting { at_ns: each.at_ns + 12 * MS, ..each };
    numbers.iter().map(|number| arrival(sent[*number])).collect()
}

fn certain(pairing: &Pairing) -> Vec<u32> {
    pairing.pairs.iter().filter(|pair| pair.is_certain).map(|pair| pair.departure).collect()
}

#[test]
fn heartbeats_are_told_apart_by_their_times() {
    let sent = stream(100 * MS, [7; 6]);
    let pairing = Departures::new(&sent).pair(&delivered(&sent, &[0, 2, 5]), ORDERLY);
    assert_eq!(certain(&pairing), [0, 2, 5]);
}

#[test]
fn a_heartbeat_that_the_machine_held_up_is_no_duplicate_of_the_next() {
    let sent = stream(100 * MS, [7; 3]);
    let arrivals = [12, 215, 216].map(|ms| sighting(ms * MS, 7));
    assert_eq!(certain(&Departures::new(&sent).pair(&arrivals, ORDERLY)), [0, 1, 2]);
}

#[test]
fn stuffing_is_certain_between_its_neighbours_unless_some_of_it_is_lost() {
    let sent = stream(MS / 10, [1, 0, 0, 0, 2, 0, 0, 0, 3]);
    let pairing =
        Departures::new(&sent).pair(&delivered(&sent, &[0, 1, 2, 3, 4, 5, 7, 8]), ORDERLY);
    assert_eq!(certain(&pairing), [0, 1, 2, 3, 4, 8]);
    assert_eq!((pairing.pairs.len(), pairing.uncountable.len()), (8, 0));
}

#[test]
fn equal_packets_cannot_be_counted_on_a_path_that_duplicates() {
    let sent = stream(MS / 10, [1, 0, 0, 0, 2]);
    let bounds = Bounds { duplicates: true, ..ORDERLY };
    let pairing = Departures::new(&sent).pair(&delivered(&sent, &[0, 0, 1, 1, 3, 4]), bounds);
    assert_eq!(certain(&pairing), [0, 0, 4]);
    assert_eq!(Vec::from_iter(pairing.uncountable), [1, 2, 3]);
}

#[test]
fn equal_packets_cannot_be_counted_if_the_lost_one_may_have_left_after_the_watch() {
    let mut sent = stream(MS / 10, [1, 0, 0, 0, 2]);
    sent[3..].iter_mut().for_each(|each| each.phase += 1);
    let pairing = Departures::new(&sent).pair(&delivered(&sent, &[0, 1, 2, 4]), ORDERLY);
    assert_eq!(Vec::from_iter(pairing.uncountable), [1, 2]);
}

#[test]
fn what_nobody_sent_is_a_stranger() {
    let sent = stream(MS, [1, 2]);
    let pairing = Departures::new(&sent).pair(&[sighting(20 * MS, 3)], ORDERLY);
    assert_eq!((pairing.pairs.len(), pairing.strangers), (0, 1));
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    /// Each packet has an identity, a gap before it, a number of copies, and a latency.
    #[test]
    fn what_is_certain_is_true_and_what_is_counted_is_right(
        packets in prop::collection::vec((0..6u64, 0..40 * MS, 0..3usize, 0..30 * MS), 1..40),
        (keeps_order, duplicates) in any::<(bool, bool)>(),
        (before, after) in (0..5usize, 0..5usize),
    ) {
        let (mut sent, mut arrivals, mut now_ns, mut last_ns) = (Vec::new(), Vec::new(), 0, 0);
        for (number, &(kind, gap_ns, copies, extra_ns)) in packets.iter().enumerate() {
            now_ns += gap_ns + 1;
            let identity = if kind < 4 { kind / 3 } else { 100 + number as u64 };
            let phase = u8::from(number >= before) + u8::from(number >= before.max(packets.len().saturating_sub(after)));
            sent.push(Sighting { phase, ..sighting(now_ns, identity) });
            last_ns = (now_ns + 10 * MS + extra_ns).max(if keeps_order { last_ns + 1 } else { 0 });
            for _ in 0..copies.min(1 + usize::from(duplicates)) {
                arrivals.push((sighting(last_ns, identity), number as u32));
            }
        }
        arrivals.sort_by_key(|(each, _)| each.at_ns);
        let (arrivals, truth): (Vec<_>, Vec<_>) = arrivals.into_iter().unzip();
        let departures = Departures::new(&sent);
        let pairing = departures.pair(&arrivals, Bounds { keeps_order, duplicates, ..ORDERLY });
        for pair in pairing.pairs.iter().filter(|pair| pair.is_certain) {
            prop_assert_eq!(pair.departure, truth[pair.arrival]);
        }
        let is_counted = |number: &&u32| departures.counted.contains(number) && !pairing.uncountable.contains(number);
        let distinct = |numbers: Vec<u32>| std::collections::BTreeSet::from_iter(numbers).len();
        let really: Vec<_> = truth.iter().filter(is_counted).copied().collect();
        prop_assert_eq!(pairing.pairs.len(), really.len());
        prop_assert_eq!(distinct(pairing.pairs.iter().map(|pair| pair.departure).collect()), distinct(really));
    }
}
