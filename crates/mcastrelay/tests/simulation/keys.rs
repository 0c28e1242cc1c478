//! Keys that are renewed and changed while packets flow.

use crate::recovery::RECOVERY;
use crate::seeds;
use crate::world::{World, address, keys, ms};
use mcastrelay::{KeyLife, Placement, Reason, Time};

/// Sends from two peers every 20 ms for that long, and returns the packets.
fn stream(world: &mut World, senders: [usize; 2], time: Time) -> Vec<u32> {
    let (end, mut sent) = (world.now + time, Vec::new());
    while world.now < end {
        sent.extend(senders.map(|sender| world.send(sender, 32)));
        world.run(ms(20));
    }
    sent
}

fn unreadable(world: &World) -> u64 {
    let drops = world.peers().map(|peer| peer.out.counters.drops());
    drops.map(|drops| drops[&Reason::Forged] + drops[&Reason::TooOld]).sum()
}

fn chain(seed: u64, life: KeyLife) -> World {
    let mut world = World::new(seed, 3);
    (world.key_life, world.recovery) = (life, RECOVERY.filter(|_| seed % 2 == 1));
    world.start(0, Placement::Root);
    (1..3).for_each(|host| world.start(host, Placement::Parent(vec![address(host - 1)])));
    world.settle();
    world
}

#[test]
fn keys_are_renewed_by_time_and_by_count_and_no_datagram_is_lost_by_it() {
    let by_time = KeyLife { time: ms(3000), datagrams: u64::MAX };
    let by_count = KeyLife { time: Time::from_secs(3600), datagrams: 165 };
    for (seed, life) in seeds(4).flat_map(|seed| [(seed, by_time), (seed, by_count)]) {
        let mut world = chain(seed, life);
        // Datagrams of both epochs overtake each other.
        world.jitter = ms(100);
        let sent = stream(&mut world, [0, 2], ms(30_000));
        world.run(ms(1000));
        assert!(sent.iter().all(|packet| world.have_all(*packet)));
        let renewals = world.status(1).neighbours().map(|it| it.key_renewals).collect::<Vec<_>>();
        assert!(renewals.iter().all(|count| (8..=16).contains(count)), "{renewals:?}");

        world.loss = 0.3;
        stream(&mut world, [0, 2], ms(30_000));
        let status = world.status(1);
        assert!(status.parent.unwrap().key_renewals >= renewals[0] + 5);
        assert_eq!((status.changes, unreadable(&world)), (2, 0));
    }
}

#[test]
fn a_recording_cannot_be_read_with_the_shared_key_and_a_session_of_its_own() {
    // Two worlds with one seed differ only in the ephemeral keys, which come from the kernel.
    let tapes = [(); 2].map(|()| {
        let mut world = World::chain(1, &[None; 2]);
        world.tape = Some(Vec::new());
        world.send(0, 32);
        (world.tape.take().unwrap().pop().unwrap().2, world)
    });
    let [(mut recorded, _), (own, mut world)] = tapes;
    assert_eq!(recorded[..16], own[..16]);
    world.act(1, |peer, now| {
        assert_eq!(
            peer.receive(address(0).into(), &mut recorded, false, now),
            Some(Reason::Forged)
        );
    });
}

/// Gives these peers new keys one by one, while packets flow. Returns the packets.
fn roll_out(world: &mut World, hosts: &[usize], numbers: &[u64], senders: [usize; 2]) -> Vec<u32> {
    let (mut hosts, mut sent) = (hosts.to_vec(), Vec::new());
    world.random.shuffle(&mut hosts);
    for host in hosts {
        world.act(host, |peer, now| peer.set_keys(keys(numbers), now));
        let pause = world.random.choice([0, 0, 20, 100, 2000]).unwrap();
        sent.extend(stream(world, senders, ms(pause)));
    }
    sent
}

#[test]
fn a_key_is_changed_in_any_order_with_no_packet_lost_and_no_link_remade() {
    for seed in seeds(4) {
        let mut world = World::settled(seed, 16);
        world.run(ms(10_000));
        let changes = |world: &World| (0..16).map(|host| world.status(host).changes).sum::<u64>();
        let (before, all) = (changes(&world), world.alive());
        // Sites need not agree on which is the newer.
        let mut sent = roll_out(&mut world, &all[..8], &[1, 2], [0, 15]);
        sent.extend(roll_out(&mut world, &all[8..], &[2, 1], [0, 15]));
        sent.extend(roll_out(&mut world, &all, &[2], [0, 15]));
        sent.extend(stream(&mut world, [0, 15], ms(6000)));
        world.run(ms(1000));
        assert!(sent.iter().all(|packet| world.have_all(*packet)));
        assert_eq!((changes(&world), unreadable(&world)), (before, 0));
        for status in world.peers().map(|peer| peer.status(true)) {
            assert!(status.neighbours().all(|tunnel| tunnel.key.as_ref() == Some(&status.keys[0])));
        }
    }
}

#[test]
fn a_site_is_removed_with_no_packet_lost_even_if_it_is_the_parent_of_others() {
    for seed in seeds(8) {
        let mut world = World::settled(seed, 16);
        world.run(ms(10_000));
        let children = |host: &usize| world.hosts[*host].children.len();
        let removed =
            if seed % 4 == 0 { (1..16).min_by_key(children) } else { (1..16).max_by_key(children) };
        let removed = removed.unwrap();
        let staying: Vec<_> = (0..16).filter(|host| *host != removed).collect();
        let senders = [0, *world.hosts[removed].children.first().unwrap_or(&staying[1])];
        let mut sent = roll_out(&mut world, &staying, &[1, 2], senders);
        sent.extend(roll_out(&mut world, &staying, &[2], senders));
        sent.extend(stream(&mut world, senders, ms(4500)));
        let later = stream(&mut world, senders, ms(3000));
        world.run(ms(1000));
        assert!(later.iter().all(|packet| !world.hosts[removed].packets.contains(packet)));
        assert!(world.status(removed).problem.is_some());
        world.crash(removed);
        assert!(sent.iter().chain(&later).all(|packet| world.have_all(*packet)));
    }
}

#[test]
fn a_leaf_without_a_valid_key_is_shut_out_within_two_round_trips() {
    let mut world = World::chain(1, &[None; 2]);
    world.act(0, |peer, now| peer.set_keys(keys(&[2]), now));
    world.run(ms(20));
    assert!(world.status(0).children.is_empty());
}

#[test]
fn a_removed_site_cannot_stay_longer_by_its_own_timeout() {
    let mut world = World::new(1, 3);
    world.start(0, Placement::Root);
    world.timeout = Time::from_secs(60);
    (1..3).for_each(|host| world.start(host, Placement::Parent(vec![address(host - 1)])));
    world.run(ms(3000));
    world.act(0, |peer, now| peer.set_keys(keys(&[2]), now));
    world.run(ms(1000));
    assert!(world.status(0).warnings[0].contains("no key in common"));
    world.run(ms(3600));
    assert!(world.status(0).children.is_empty());
}

#[test]
fn a_new_peer_joins_with_either_of_two_keys_and_takes_the_newer() {
    for (parents, childs, used) in [
        (&[1, 2][..], &[1][..], 1),
        (&[2], &[1, 2], 2),
        (&[1, 2], &[1, 2], 2),
        (&[1, 2], &[2, 3], 2),
    ] {
        let mut world = World::new(1, 2);
        for (host, numbers, placement) in
            [(0, parents, Placement::Root), (1, childs, crate::join(0))]
        {
            world.keys = keys(numbers);
            world.start(host, placement);
        }
        world.settle();
        let expected = keys(&[used]).fingerprints()[0].to_string();
        assert_eq!(world.status(1).parent.unwrap().key, Some(expected));
    }
}
