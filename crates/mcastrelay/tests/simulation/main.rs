//! The protocol among many peers, in simulated time. SEEDS=N tries more cases than the usual few.

mod attacks;
mod keys;
mod lan;
mod queriers;
mod recovery;
mod sites;
mod wan;
mod world;

use mcastrelay::{Placement, Time};
use world::{World, address, ms};

fn seeds(usual: u64) -> impl Iterator<Item = u64> {
    let count = std::env::var("SEEDS").map_or(usual, |text| text.parse().unwrap());
    (0..count).inspect(|seed| println!("seed {seed}"))
}

fn join(contact: usize) -> Placement {
    Placement::Join(vec![address(contact)])
}

#[test]
fn two_hundred_peers_end_in_one_tree_after_loss_churn_and_partitions() {
    for seed in seeds(1) {
        let mut world = World::settled(seed, 200);
        world.assert_one_tree();
        (world.loss, world.jitter) = (0.1, ms(10));
        // Those who joined through a peer that is gone for good could never find the others.
        let mut newcomers = Vec::new();
        for step in 0..300 {
            let [host, sender] = [(); 2].map(|()| world.random.usize(..200));
            let contact = world.random.choice(world.alive()).unwrap();
            match world.random.u8(..10) {
                _ if world.hosts[host].peer.is_none() => {
                    world.recovery = recovery::RECOVERY.filter(|_| host % 4 > 0);
                    world.start(host, join(contact));
                    newcomers.push(contact);
                }
                0 if !newcomers.contains(&host) => world.stop(host),
                1 if !newcomers.contains(&host) => world.crash(host),
                2 => _ = world.silent.insert((host, world.hosts[host].parent.unwrap_or(host))),
                _ => {}
            }
            if step % 50 == 0 {
                let islands = world.random.u8(1..4);
                (0..200).for_each(|host| world.hosts[host].island = world.random.u8(..islands));
            }
            if step == 150 && !newcomers.contains(&0) {
                world.crash(0);
            }
            world.send(sender, if step % 10 == 0 { 4000 } else { 32 });
            world.run(ms(100));
        }
        world.hosts.iter_mut().for_each(|host| host.island = 0);
        world.silent.clear();
        world.run(ms(5000));
        (world.loss, world.jitter) = (0.0, Time::ZERO);
        world.settle();
        world.assert_one_tree();
    }
}

/// Returns the time from which all that two peers send reaches every peer again.
fn repair_time(world: &mut World) -> Time {
    let (start, alive) = (world.now, world.alive());
    let mut sent = Vec::new();
    while world.now < start + ms(6000) {
        sent.extend(
            [alive[0], alive[alive.len() - 1]].map(|sender| (world.send(sender, 32), world.now)),
        );
        world.run(ms(50));
    }
    world.run(ms(1000));
    let last_loss = sent.iter().rfind(|(packet, _)| !world.have_all(*packet));
    last_loss.map_or(Time::ZERO, |(_, at)| *at + ms(50) - start)
}

#[test]
fn every_kind_of_failure_is_repaired_within_three_seconds() {
    type Failure = fn(&mut World, usize);
    let failures: [(&str, Failure, u64); 7] = [
        ("a clean exit", World::stop, 1500),
        ("a crash", World::crash, 3000),
        ("the root's crash", |world, _| world.crash(0), 3000),
        ("silence upwards", |world, inner| _ = world.silent.insert((inner, 0)), 3000),
        ("silence downwards", |world, inner| _ = world.silent.insert((0, inner)), 3000),
        ("silence both ways", |world, inner| world.silent.extend([(0, inner), (inner, 0)]), 3000),
        (
            "a healed partition",
            |world, _| {
                world.hosts.iter_mut().step_by(3).for_each(|host| host.island = 1);
                world.run(ms(30_000));
                world.hosts.iter_mut().for_each(|host| host.island = 0);
            },
            3000,
        ),
    ];
    for seed in seeds(3) {
        for (name, fail, limit_ms) in failures {
            let mut world = World::settled(seed, 60);
            let inner = world.hosts[0]
                .children
                .iter()
                .max_by_key(|child| world.hosts[**child].children.len());
            let inner = *inner.unwrap();
            fail(&mut world, inner);
            let took = repair_time(&mut world);
            println!("{name}: {took:?}");
            // A repair may fit between two packets.
            let has_hit = took > Time::ZERO || world.parent_of(inner) != Some(0);
            assert!(has_hit && took < ms(limit_ms), "{name} took {took:?}");
            world.settle();
            world.assert_one_tree();
        }
    }
}

#[test]
fn the_tree_follows_delay_and_moves_lose_nothing() {
    for seed in seeds(3) {
        let mut world = World::settled(seed, 60);
        let edges = |world: &World| {
            (1..60).map(|host| world.delay(host, world.parent_of(host).unwrap())).sum::<Time>()
        };
        let at_random: Time = (1..60).map(|host| world.delay(host, host / 2)).sum();
        assert!(edges(&world) < at_random / 3, "{:?} of {at_random:?}", edges(&world));

        let leaf = (1..60).find(|host| world.hosts[*host].children.is_empty()).unwrap();
        let parent = world.parent_of(leaf);
        let farthest = (1..60).max_by_key(|host| world.delay(leaf, *host)).unwrap();
        world.hosts[leaf].place = world.hosts[farthest].place;
        let stretched = edges(&world);
        for _ in 0..2 {
            assert_eq!(repair_time(&mut world), Time::ZERO);
        }
        assert!(world.parent_of(leaf) != parent && edges(&world) < stretched);
    }
}

#[test]
fn peers_find_each_other_in_any_order_and_without_a_founder() {
    for seed in seeds(20) {
        let mut world = World::new(seed, 8);
        let mut order: Vec<_> = (0..8).collect();
        world.random.shuffle(&mut order);
        for host in order {
            world.start(host, join((host + 1) % 8));
            world.run(ms(seed % 2 * 700));
        }
        world.run(ms(3000));
        world.settle();
        world.assert_one_tree();
    }
}

#[test]
fn a_fixed_tree_forms_in_any_order_and_again_after_a_restart() {
    let place = |host: usize| {
        if host == 0 { Placement::Root } else { Placement::Parent(vec![address((host - 1) / 2)]) }
    };
    for seed in seeds(10) {
        let mut world = World::new(seed, 31);
        let mut order: Vec<_> = (0..31).collect();
        world.random.shuffle(&mut order);
        for &host in &order {
            world.start(host, place(host));
            world.run(ms(100));
        }
        world.settle();
        for host in [0, order[0] / 2] {
            world.start(host, place(host));
            assert!(repair_time(&mut world) < ms(3000));
        }
        world.assert_one_tree();
        assert!((1..31).all(|host| world.parent_of(host) == Some((host - 1) / 2)));
    }
}

#[test]
fn parents_that_name_each_other_make_no_cycle() {
    for seed in seeds(10) {
        let mut world = World::new(seed, 3);
        (0..3).for_each(|host| world.start(host, Placement::Parent(vec![address((host + 1) % 3)])));
        world.run(ms(20_000));
        assert!((0..3).any(|host| world.parent_of(host).is_none()));
    }
}

#[test]
fn a_tree_that_holds_no_peer_of_join_has_a_problem_until_one_is_back() {
    for seed in seeds(5) {
        let mut world = World::new(seed, 6);
        // 1 is reached through a forwarded port, and so at another address than its profile's.
        world.hosts[1].port += 1;
        let forwarded = (address(1).ip(), world.hosts[1].port).into();
        world.start(0, Placement::Root);
        world.start(1, join(0));
        world.start(2, Placement::Join(vec![forwarded]));
        (3..6).for_each(|host| world.start(host, Placement::Join(vec![address(0), address(5)])));
        let troubled = |world: &mut World| {
            world.run(ms(5000));
            let mut alive = world.alive();
            alive.retain(|host| world.status(*host).problem.is_some());
            alive
        };
        assert_eq!(troubled(&mut world), [0; 0]);
        world.crash(0);
        assert_eq!(troubled(&mut world), [1]);
        assert!(world.status(3).warnings[0].starts_with("10.0.0.0:7702, of --join, is not in"));
        world.crash(5);
        assert_eq!(troubled(&mut world), [1, 3, 4]);
        world.start(0, Placement::Root);
        assert_eq!(troubled(&mut world), [0; 0]);
    }
}

#[test]
fn a_message_takes_only_the_way_to_its_address() {
    let mut world = World::settled(1, 30);
    let mut reached = |to: Option<&str>| {
        let to = to.map(|name| name.parse().unwrap());
        world.act(7, |peer, now| peer.send_message(to.as_ref(), 9, &[5; 60_000], now).unwrap());
        world.run(ms(1000));
        let inboxes = world
            .hosts
            .iter_mut()
            .map(|host| std::mem::take(&mut host.peer.as_mut().unwrap().out.messages));
        let all = inboxes
            .enumerate()
            .flat_map(|(host, inbox)| inbox.into_iter().map(move |message| (host, message)));
        all.map(|(host, message)| {
            assert!(
                (message.from.to_string(), message.port, message.bytes)
                    == ("7".into(), 9, vec![5; 60_000])
            );
            host
        })
        .collect::<Vec<_>>()
    };
    assert_eq!(reached(Some("23")), [23]);
    assert_eq!(reached(None), (0..30).filter(|host| *host != 7).collect::<Vec<_>>());
}
