//! New addresses, NAT, narrow paths, spare parents, and what a peer says of its tunnels.

use crate::recovery::RECOVERY;
use crate::world::{FANOUT, World, address, ms};
use crate::{join, repair_time, seeds};
use mcastrelay::{KernelPort, Placement, Reason, Time};
use std::collections::BTreeSet;

#[test]
fn a_new_mapping_costs_under_three_seconds_and_leaves_no_old_link() {
    for seed in seeds(5) {
        let mut joined = World::new(seed, 2);
        joined.start(0, Placement::Root);
        joined.start(1, join(0));
        joined.settle();
        for mut world in [World::chain(seed, &[RECOVERY; 3]), joined] {
            world.hosts[1].port += 1;
            // Its child finds it at the new address, as it would through a host name.
            if world.hosts.len() > 2 {
                let moved = (address(1).ip(), world.hosts[1].port).into();
                world.act(2, |peer, now| peer.set_contacts(vec![moved], now));
            }
            let took = repair_time(&mut world);
            assert!(Time::ZERO < took && took < ms(3000), "{took:?}");
            assert_eq!(world.status(0).children.len(), 1);
        }
    }
}

#[test]
fn a_silent_parent_is_a_problem_and_its_return_needs_no_new_link() {
    let mut world = World::chain(1, &[None; 2]);
    world.hosts[1].island = 1;
    world.run(ms(5000));
    let status = world.status(1);
    assert!(!status.stable && status.problem.unwrap().contains("is silent"));
    world.hosts[1].island = 0;
    world.run(ms(2000));
    let status = world.status(1);
    assert_eq!((status.stable, status.problem, status.changes), (true, None, 1));
}

#[test]
fn the_first_parent_is_preferred_and_the_next_takes_over_within_three_seconds() {
    for seed in seeds(10) {
        let mut world = World::new(seed, 4);
        // The one that is preferred is the farther.
        world.hosts[3].place = world.hosts[2].place;
        world.start(0, Placement::Root);
        (1..3).for_each(|host| world.start(host, Placement::Parent(vec![address(0)])));
        world.start(3, Placement::Parent(vec![address(1), address(2)]));
        world.settle();
        assert_eq!(world.parent_of(3), Some(1));
        world.crash(1);
        assert!(repair_time(&mut world) < ms(3000));
        assert_eq!(world.parent_of(3), Some(2));
    }
}

#[test]
fn two_that_are_each_others_spare_parent_go_back_to_the_root() {
    for seed in seeds(10) {
        let mut world = World::new(seed, 3);
        world.hosts[2].place = world.hosts[1].place;
        world.start(0, Placement::Root);
        (1..3).for_each(|host| {
            world.start(host, Placement::Parent(vec![address(0), address(3 - host)]))
        });
        world.settle();
        world.crash(0);
        world.run(ms(20_000));
        world.start(0, Placement::Root);
        assert!(repair_time(&mut world) < ms(3000));
    }
}

#[test]
fn peers_behind_nat_all_find_a_parent_even_beyond_its_fan_out() {
    for (seed, public) in seeds(4).zip([1, 3].into_iter().cycle()) {
        let mut world = World::new(seed, 20);
        world.start(0, Placement::Root);
        for host in (1..20).rev() {
            // Those behind NAT come first, and take the root's places.
            world.hosts[host].nat = (host >= public).then(BTreeSet::new);
            world.start(host, join(0));
            world.run(ms(50));
        }
        world.settle();
        let packet = world.send(19, 32);
        world.run(ms(1000));
        assert!(world.have_all(packet) && world.status(0).children.len() > FANOUT.into());
    }
}

#[test]
fn a_part_rejoins_through_any_peer_that_can_reach_the_rest() {
    for seed in seeds(10) {
        let mut world = World::new(seed, 4);
        world.hosts.iter_mut().for_each(|host| host.place = (0.0, 0.0));
        for (host, contact) in [(1, 0), (2, 0), (3, 2)] {
            world.start(host, join(contact));
        }
        world.start(0, Placement::Root);
        world.settle();
        // 2 reaches only 3, which reaches 1 but not the founder.
        for (one, other) in [(0, 2), (1, 2), (0, 3)] {
            world.silent.extend([(one, other), (other, one)]);
        }
        world.run(ms(10_000));
        assert_eq!([1, 2, 3].map(|host| world.parent_of(host)), [Some(0), Some(3), Some(1)]);
    }
}

#[test]
fn a_path_that_narrows_is_found_and_long_packets_go_in_pieces() {
    for recovery in [None, RECOVERY] {
        let mut world = World::chain(1, &[recovery; 2]);
        assert_eq!(world.status(1).parent.unwrap().mtu, Some(1500));
        world.mtu = 1400;
        let mut last_lost = world.now;
        let start = world.now;
        for _ in 0..100 {
            let packet = world.send(0, 1328);
            world.run(ms(50));
            last_lost = if world.have_all(packet) { last_lost } else { world.now };
        }
        assert!(last_lost > start && last_lost < start + ms(3000), "{:?}", last_lost - start);
        assert_eq!(world.status(0).children[0].mtu, Some(1400));
    }
}

#[test]
fn both_ends_know_a_tunnels_loss_and_lost_pieces_are_counted() {
    let mut world = World::chain(1, &[None; 2]);
    (world.loss, world.burst) = (0.04, Some(1.0));
    for _ in 0..2000 {
        world.send(0, 2000);
        world.run(ms(2));
    }
    world.loss = 0.0;
    world.run(ms(2500));
    let (parent, child) = (world.status(0), world.status(1));
    let (sending, receiving) = (&parent.children[0], child.parent.as_ref().unwrap());
    let lost = receiving.inbound.lost;
    assert!((100..230).contains(&lost) && sending.outbound.unwrap().lost == lost);
    assert!((0.02..0.06).contains(&receiving.inbound.recent.unwrap()));
    assert!(receiving.round_trip_us.abs_diff(10_000) < 10);
    assert_eq!(sending.mtu, Some(1500));
    // A packet that lost both its pieces has left no trace.
    let (missing, incomplete) = (2000 - child.counters.delivered, child.drops[&Reason::Incomplete]);
    assert!(incomplete <= missing && incomplete + 15 > missing, "{incomplete} of {missing}");
    assert_eq!((parent.groups[0].packets, parent.groups[0].bytes), (2000, 2000 * 2028));
}

#[test]
fn a_link_is_the_kernels_only_between_two_kernels_with_no_nat() {
    let mut world = World::new(1, 4);
    world.hosts[3].port += 1;
    for host in 0..4 {
        world.kernel_port = (host != 2).then_some(4789);
        world.start(
            host,
            if host == 0 { Placement::Root } else { Placement::Parent(vec![address(0)]) },
        );
    }
    world.settle();
    let tunnels: Vec<_> =
        world.peers().map(|peer| peer.kernel_tunnels().collect::<Vec<_>>()).collect();
    let ([down], [up]) = (&tunnels[0][..], &tunnels[1][..]) else { panic!("{tunnels:?}") };
    assert_eq!((down.vni, down.remote), (up.vni, (up.local, 4789).into()));
    assert!(tunnels[2].is_empty() && tunnels[3].is_empty());
    let ports: Vec<_> =
        world.peers().next().unwrap().kernel_members().map(|(_, port, _)| port).collect();
    assert_eq!(ports, [KernelPort::Device, KernelPort::Daemon, KernelPort::Tunnel(up.vni)]);
}
