//! Tunnels that resend what they lose.

use crate::seeds;
use crate::world::{World, ms};
use mcastrelay::{Reason, Recovery, Time};

pub const RECOVERY: Option<Recovery> =
    Some(Recovery { time: Time::from_millis(250), share_percent: 25 });

struct Outcome {
    lost: usize,
    /// The most by which a packet came later than the links' delays explain.
    longest_wait: Time,
    /// All datagrams' bytes, with IP and UDP headers.
    bytes: u64,
}

fn sent_bytes(world: &World) -> u64 {
    let counters = world.peers().map(|peer| &peer.out.counters);
    let volumes = counters.flat_map(|counters| [counters.data_sent, counters.control_sent]);
    volumes.map(|volume| volume.bytes + 28 * volume.datagrams).sum()
}

/// Streams from a chain's first peer, and asserts that the last gets what it gets in order.
fn stream(world: &mut World, count: u32, payload_bytes: usize, gap: Time) -> Outcome {
    let (last, start, before) = (world.hosts.len() - 1, world.now, sent_bytes(world));
    world.hosts[last].arrivals.clear();
    let first = world.send(0, payload_bytes);
    for _ in 1..count {
        world.run(gap);
        world.send(0, payload_bytes);
    }
    world.run(ms(400));
    let arrivals = &world.hosts[last].arrivals;
    assert!(arrivals.is_sorted_by(|one, next| one.0 < next.0));
    let way: Time = (0..last).map(|host| world.delay(host, host + 1)).sum();
    let waits = arrivals.iter().map(|(packet, at)| *at - (start + gap * (packet - first) + way));
    Outcome {
        lost: count as usize - arrivals.len(),
        longest_wait: waits.max().unwrap_or_default(),
        bytes: sent_bytes(world) - before,
    }
}

fn lossy_chain(seed: u64, recovery: &[Option<Recovery>], loss: f64, burst: f64) -> World {
    let mut world = World::chain(seed, recovery);
    (world.loss, world.burst) = (loss, Some(burst));
    world
}

#[test]
fn six_lossy_links_lose_nothing_for_under_a_tenth_more_traffic() {
    let clean = stream(&mut World::chain(0, &[None; 7]), 10_000, 1316, ms(1));
    for seed in seeds(1) {
        for burst in [1.0, 5.0] {
            let plain = stream(&mut lossy_chain(seed, &[None; 7], 0.02, burst), 5000, 32, ms(1));
            let mut world = lossy_chain(seed, &[RECOVERY; 7], 0.02, burst);
            let found = stream(&mut world, 10_000, 1316, ms(1));
            assert!((350..800).contains(&plain.lost) && found.lost <= 1);
            assert!(found.bytes < clean.bytes * 106 / 100);
        }
    }
}

#[test]
fn without_loss_nothing_waits_and_nothing_is_resent() {
    let mut world = World::chain(1, &[RECOVERY; 4]);
    for gap in [ms(1), ms(100)] {
        let found = stream(&mut world, 200, 1316, gap);
        assert_eq!((found.lost, found.longest_wait), (0, Time::ZERO));
    }
    assert!(world.peers().all(|peer| peer.out.counters.resent.datagrams == 0));
}

#[test]
fn the_loss_of_a_last_packet_is_noticed_without_another() {
    let mut world = World::chain(1, &[RECOVERY; 2]);
    world.silent.insert((0, 1));
    let packet = world.send(0, 4000);
    world.silent.clear();
    world.run(ms(45));
    assert!(world.have_all(packet));
}

#[test]
fn the_time_is_spent_once_on_the_whole_way_and_what_is_given_up_is_counted() {
    let short = RECOVERY.map(|recovery| Recovery { time: ms(40), ..recovery });
    for seed in seeds(3) {
        let mut world = lossy_chain(seed, &[short; 7], 0.1, 3.0);
        let found = stream(&mut world, 3000, 1000, ms(1));
        (world.loss, world.burst) = (0.0, None);
        // A loss at the very end is counted when the next packet shows it.
        stream(&mut world, 1, 32, ms(1));
        let given_up: u64 = (0..7).map(|host| world.status(host).drops[&Reason::Unrecovered]).sum();
        assert!(found.longest_wait <= ms(41), "{:?}", found.longest_wait);
        assert!(found.lost > 0 && given_up > 0 && given_up <= found.lost as u64);
    }
}

#[test]
fn a_link_that_loses_half_gets_no_more_than_the_share() {
    let mut world = lossy_chain(1, &[RECOVERY; 2], 0.5, 2.0);
    stream(&mut world, 5000, 1316, ms(1));
    let counters = world.status(0).counters;
    let (resent, fresh) = (counters.resent.datagrams, counters.forwarded);
    assert!(
        counters.resends_refused > 0 && (fresh / 5..fresh / 4 + 50).contains(&resent),
        "{resent}"
    );
}

#[test]
fn datagrams_that_are_only_overtaken_are_put_in_order_and_seldom_resent() {
    let mut world = World::chain(1, &[RECOVERY; 3]);
    world.jitter = ms(10);
    assert_eq!(stream(&mut world, 3000, 2000, ms(1)).lost, 0);
    let counters = world.status(0).counters;
    assert!(counters.resent.datagrams < counters.data_sent.datagrams / 50, "{counters:?}");
}

#[test]
fn a_link_recovers_only_if_both_ends_want_it_and_for_the_shorter_time() {
    let short = RECOVERY.map(|recovery| Recovery { time: ms(100), ..recovery });
    let mut world = World::chain(1, &[RECOVERY, short, None, RECOVERY]);
    let agreed = [1, 2, 3].map(|host| world.status(host).parent.unwrap().recover_ms);
    assert_eq!(agreed, [Some(100), None, None]);
    assert_eq!(stream(&mut world, 100, 3000, ms(1)).lost, 0);
}
