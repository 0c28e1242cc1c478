//! Relays that share a LAN, and what may cross at a site.

use crate::attacks::mangle;
use crate::lan::{QUERY, igmp_frame};
use crate::world::{GROUP, World, address, ms};
use crate::{join, seeds};
use etherparse::checksum::Sum16BitWords;
use mcastrelay::{Limit, Placement, Policy, Reason, Time, prometheus};

const MDNS: [u8; 4] = [224, 0, 0, 251];

fn below_root(is_fixed: bool) -> Placement {
    if is_fixed { Placement::Parent(vec![address(0)]) } else { join(0) }
}

/// A root on LAN 0, three relays on LAN 1 and two on LAN 2, which start at once.
fn three_sites(seed: u64, is_fixed: bool) -> World {
    let mut world = World::with_lans(seed, &[0, 1, 1, 1, 2, 2]);
    world.start(0, Placement::Root);
    (1..6).for_each(|host| world.start(host, below_root(is_fixed)));
    world.settle();
    world
}

fn forwarders(world: &World, lan: usize) -> Vec<usize> {
    let mut found = world.alive();
    found.retain(|host| world.hosts[*host].lan == Some(lan));
    found.retain(|host| world.status(*host).lan.unwrap().is_forwarder);
    found
}

/// What became of packets that LANs 0 and 1 sent to each other, one each 20 ms for 5 s.
#[derive(Debug, PartialEq, Default)]
struct Outcome {
    last_loss: Time,
    duplicates: u32,
}

fn stream(world: &mut World) -> Outcome {
    let (start, mut sent) = (world.now, Vec::new());
    while world.now < start + ms(5000) {
        for (lan, group) in [(0, GROUP), (1, GROUP), (0, MDNS), (1, MDNS)] {
            sent.push((world.send_on(lan, group), lan, world.now + ms(20) - start));
        }
        world.run(ms(20));
    }
    world.run(ms(500));
    let mut outcome = Outcome::default();
    for (packet, lan, at) in sent {
        let [own, other] =
            [lan, 1 - lan].map(|it| *world.lans[it].copies.get(&packet).unwrap_or(&0));
        outcome.duplicates += own + other.saturating_sub(1);
        outcome.last_loss = if other == 0 { at } else { outcome.last_loss };
    }
    outcome
}

#[test]
fn relays_of_one_tree_elect_one_forwarder_for_each_lan() {
    for seed in seeds(10) {
        let mut world = three_sites(seed, seed % 2 == 0);
        assert_eq!([0, 1, 2].map(|lan| forwarders(&world, lan).len()), [1; 3]);
        for group in [GROUP, MDNS] {
            assert_eq!(world.copies_from(0, group), [0, 1, 1]);
            assert_eq!(world.copies_from(1, group), [1, 0, 1]);
        }
        // A relay that stands by asks the tree for nothing.
        let asking = |host: &usize| world.status(*host).members.iter().any(|it| it.via.is_none());
        assert_eq!((1..4).filter(asking).collect::<Vec<_>>(), forwarders(&world, 1));
    }
}

#[test]
fn another_takes_over_within_three_seconds_and_a_return_disturbs_nothing() {
    type Change = fn(&mut World, usize, bool);
    let restart: Change = |world, host, is_fixed| world.start(host, below_root(is_fixed));
    let cases: [(&str, Change, Change, u64); 4] = [
        ("a clean exit", |world, host, _| world.stop(host), restart, 1500),
        ("a crash", |world, host, _| world.crash(host), restart, 3000),
        (
            "the LAN",
            |world, host, _| world.plug(host, None),
            |world, host, _| world.plug(host, Some(1)),
            3000,
        ),
        (
            "the WAN",
            |world, host, _| world.hosts[host].island = 1,
            |world, host, _| world.hosts[host].island = 0,
            3000,
        ),
    ];
    for (seed, is_fixed) in seeds(3).flat_map(|seed| [(seed, false), (seed, true)]) {
        for (name, fail, mend, limit_ms) in cases {
            let mut world = three_sites(seed, is_fixed);
            let [forwarder] = forwarders(&world, 1)[..] else { panic!("not one forwarder") };
            fail(&mut world, forwarder, is_fixed);
            let failed = stream(&mut world);
            println!("{name}, fixed {is_fixed}: {failed:?}");
            assert!(failed.last_loss < ms(limit_ms), "{name}: {failed:?}");
            // While a tree repairs itself, its parts each serve the LAN.
            assert!(failed.duplicates <= if is_fixed { 0 } else { 20 }, "{name}: {failed:?}");
            mend(&mut world, forwarder, is_fixed);
            assert_eq!(stream(&mut world), Outcome::default(), "{name}");
            assert!(matches!(forwarders(&world, 1)[..], [other] if other != forwarder), "{name}");
        }
    }
}

#[test]
fn a_relay_whose_switch_port_opens_late_unseats_nobody() {
    for seed in seeds(10) {
        let mut world = World::with_lans(seed, &[0, 1, 1]);
        world.start(0, Placement::Root);
        world.start(1, join(0));
        world.settle();
        world.start(2, join(0));
        world.hosts[2].lan = None;
        world.run(ms(30_000));
        world.hosts[2].lan = Some(1);
        assert_eq!(stream(&mut world).last_loss, Time::ZERO);
        assert_eq!(forwarders(&world, 1), [1]);
    }
}

#[test]
fn two_lans_that_are_joined_elect_one_forwarder_within_their_greetings_gap() {
    for seed in seeds(5) {
        let mut world = World::with_lans(seed, &[0, 1, 2]);
        world.start(0, Placement::Root);
        (1..3).for_each(|host| world.start(host, join(0)));
        world.lans[1].has_member = seed % 2 == 0;
        world.lans[2].has_member = seed % 2 == 1;
        world.run(ms(70_000));
        world.lans[1].has_member = true;
        // Between two switches, where no relay sees the cable.
        world.hosts[2].lan = Some(1);
        world.run(ms(2200));
        assert_eq!(stream(&mut world), Outcome::default());
    }
}

#[test]
fn two_trees_between_the_same_lans_make_no_loop_and_keep_no_member_alive() {
    for seed in seeds(5) {
        let mut world = World::with_lans(seed, &[0, 1, 0, 1]);
        for root in [0, 2] {
            world.start(root, Placement::Root);
            world.start(root + 1, join(root));
        }
        world.settle();
        assert_eq!([GROUP, MDNS].map(|group| world.copies_from(0, group)), [[0, 2]; 2]);
        assert_eq!(world.status(1).drops[&Reason::Relayed], 2);
        (0..2).for_each(|lan| world.set_member(lan, false));
        world.run(ms(2000));
        assert!((0..4).all(|host| world.status(host).members.is_empty()));
    }
}

#[test]
fn a_site_neither_asks_for_nor_reports_what_it_denies_but_passes_it_on() {
    let mut world = World::with_lans(1, &[0, 1, 2]);
    world.start(0, Placement::Root);
    world.start(2, Placement::Parent(vec![address(1)]));
    world.policy = Policy::new(&["239.9.0.0/16".parse().unwrap()], &[], &[]).unwrap();
    world.start(1, Placement::Parent(vec![address(0)]));
    world.settle();
    for group in [GROUP, MDNS] {
        assert_eq!(world.copies_from(0, group), [0, 0, 1]);
        assert_eq!(world.copies_from(1, group), [0, 0, 0]);
    }
    assert_eq!(world.status(1).drops[&Reason::Denied], 3);
    assert!(!world.lans[1].igmp.iter().any(|igmp| igmp.names_the_group()));
    world.set_member(2, false);
    world.run(ms(2000));
    assert!(world.status(0).members.iter().all(|member| member.via.is_none()));
}

#[test]
fn a_limit_is_spent_only_on_what_another_site_wants() {
    let mut world = World::with_lans(1, &[0, 1]);
    world.start(1, join(0));
    // Ten packets of 60 bytes a second.
    let limit = Limit { prefix: "239.0.0.0/8".parse().unwrap(), bits_per_second: 4800 };
    world.policy = Policy::new(&[], &[], &[limit]).unwrap();
    world.start(0, Placement::Root);
    world.settle();
    for _ in 0..1000 {
        world.send_on(0, [239, 7, 7, 7]);
        world.send_on(0, GROUP);
        world.run(ms(10));
    }
    world.run(ms(500));
    let (status, arrived) = (world.status(0), world.lans[1].copies.len() as u64);
    assert!((100..=111).contains(&arrived), "{arrived}");
    let (passed, dropped) = (status.limits[0].passed.packets, status.limits[0].dropped.packets);
    assert_eq!(
        [passed, dropped, status.drops[&Reason::OverLimit]],
        [arrived, 1000 - arrived, dropped]
    );
}

/// Makes the length and the checksums of an IP packet fit its bytes again.
fn mend(frame: &mut [u8], payload_at: usize) {
    let (is_ipv4, length) = (frame[12] == 8, frame.len() - payload_at);
    let mut sum = Sum16BitWords::new();
    let (length_at, counted_from) = if is_ipv4 { (16, 14) } else { (18, 54) };
    let stated = (frame.len() - counted_from) as u16;
    frame[length_at..length_at + 2].copy_from_slice(&stated.to_be_bytes());
    if !is_ipv4 {
        sum = sum
            .add_slice(&frame[22..54])
            .add_2bytes((length as u16).to_be_bytes())
            .add_2bytes([0, 58]);
    }
    if length >= 4 && (!is_ipv4 || frame[23] == 2) {
        frame[payload_at + 2..payload_at + 4].fill(0);
        let sum = sum.add_slice(&frame[payload_at..]).ones_complement();
        frame[payload_at + 2..payload_at + 4].copy_from_slice(&sum.to_ne_bytes());
    }
}

/// Any host of a LAN can send greetings, queries and reports.
#[test]
fn fuzzed_frames_on_a_lan_upset_no_peer_and_none_of_it_lasts_in_the_election() {
    let (mut refused, mut sent) = (0, 0);
    for seed in seeds(10) {
        let mut world = World::with_lans(seed, &[0, 1, 1]);
        (world.tape, world.lans[1].tape) = (Some(Vec::new()), Some(Vec::new()));
        world.start(0, Placement::Root);
        (1..3).for_each(|host| world.start(host, join(0)));
        world.run(ms(2000));
        let mut tape = world.lans[1].tape.take().unwrap();
        tape.push(igmp_frame([10, 0, 0, 1], GROUP, &[[QUERY, 10, 0, 0], GROUP].concat()));
        for serial in 0..5000 {
            let mut frame = world.random.choice(&tape).unwrap().clone();
            let payload_at = if frame[12] == 8 { 14 + 4 * usize::from(frame[14] & 15) } else { 62 };
            // From a host or a relay, and from an address that may win the querier election.
            (frame[6], frame[26]) = (world.random.u8(6..8), world.random.u8(..2) * frame[26]);
            mangle(&mut world.random, &mut frame, payload_at);
            mend(&mut frame, payload_at);
            world.broadcast(1, None, frame);
            world.run(ms(1));
            sent += 2;
            if serial % 200 == 0 {
                let status = world.status(1);
                assert!(
                    status.to_string().contains("site")
                        && !prometheus::exposition(&status).is_empty()
                );
            }
        }
        refused += (1..3).map(|host| world.status(host).drops[&Reason::Malformed]).sum::<u64>();
        world.run(ms(2000));
        assert_eq!(world.copies_from(0, MDNS), [0, 1]);
    }
    assert!(refused > sent / 20 && refused < sent * 3 / 4, "{refused} of {sent}");
}
