//! Forged, replayed and mangled datagrams.

use crate::recovery::RECOVERY;
use crate::world::{World, address, ms};
use crate::{join, seeds};
use mcastrelay::{Key, Placement, Reason, prometheus};

/// Runs a small overlay, and keeps a tape of every kind of datagram.
fn recorded(seed: u64, key: Option<Key>) -> (World, Vec<(usize, usize, Vec<u8>)>) {
    let mut world = World::new(seed, 8);
    (world.tape, world.key) = (Some(Vec::new()), key.unwrap_or(world.key));
    world.recovery = RECOVERY;
    world.start(0, Placement::Root);
    for host in 1..7 {
        world.start(host, join(0));
        // Some links recover, some are the kernel's, and the rest are plain.
        (world.recovery, world.kernel_port) =
            if host < 4 { (RECOVERY, None) } else { (None, Some(7703)) };
    }
    world.run(ms(4000));
    // So that something is asked for, and resent.
    world.silent.extend((1..7).map(|host| (0, host)));
    world.send(0, 32);
    world.silent.clear();
    for host in 0..7 {
        world.send(host, 64 << host);
        world.act(host, |peer, now| peer.send_message(None, 1, b"text", now).unwrap());
    }
    world.run(ms(500));
    let tape = world.tape.replace(Vec::new()).unwrap();
    (world, tape)
}

fn delivered(world: &World) -> u64 {
    world.peers().map(|peer| peer.out.counters.delivered).sum()
}

#[test]
fn with_a_key_nothing_replayed_or_changed_is_taken() {
    let (mut world, tape) = recorded(1, None);
    let before = delivered(&world);
    assert!(before >= 7 * 6 && world.peers().any(|peer| peer.out.counters.recovered > 0));
    for (from, to, datagram) in tape {
        let mut changed = datagram.clone();
        changed[world.random.usize(8..datagram.len())] ^= 1;
        for (mut datagram, reason) in [(datagram, Reason::Replayed), (changed, Reason::Forged)] {
            world.act(to, |peer, now| {
                let found = peer.receive(address(from).into(), &mut datagram, false, now);
                // `Unsolicited` is for links that have ended since.
                assert!([Some(reason), Some(Reason::Unsolicited)].contains(&found), "{found:?}");
            });
        }
    }
    assert_eq!(delivered(&world), before);
}

#[test]
fn a_peer_with_another_key_or_none_gets_no_answer() {
    for key in [Key::none(), Key::of_file(b"some other secret").unwrap()] {
        let (mut world, _) = recorded(1, None);
        world.key = key;
        world.start(7, join(0));
        world.run(ms(3000));
        assert!(world.tape.as_ref().unwrap().iter().all(|(_, to, _)| *to != 7));
        assert!(world.peers().next().unwrap().out.counters.drops()[&Reason::Forged] > 3);
    }
}

#[test]
fn an_address_that_never_asked_gets_no_more_than_was_sent_in_its_name() {
    let (_, tape) = recorded(1, Some(Key::none()));
    // The same peers in a new life, which have not seen the tape's handshakes.
    let (mut world, _) = recorded(2, Some(Key::none()));
    let mut spoofed = 0;
    for (_, to, mut datagram) in tape.into_iter().filter(|(_, _, datagram)| datagram[1] == 0) {
        spoofed += datagram.len();
        world.act(to, |peer, now| _ = peer.receive(address(7).into(), &mut datagram, false, now));
    }
    for _ in 0..100 {
        world.send(0, 1000);
        world.run(ms(10));
    }
    let reflected: Vec<_> = world.tape.unwrap().into_iter().filter(|(_, to, _)| *to == 7).collect();
    assert!(!reflected.is_empty() && reflected.iter().all(|(_, _, datagram)| datagram[1] == 0));
    assert!(reflected.iter().map(|(_, _, datagram)| datagram.len()).sum::<usize>() < spoofed);
}

fn mangle(random: &mut fastrand::Rng, bytes: &mut Vec<u8>, from: usize) {
    for _ in 0..random.usize(1..5) {
        let at = random.usize(from..=bytes.len().min(from + (4 << random.clone().u8(..9))));
        match random.u8(..6) {
            0 => bytes.truncate(at),
            1 => drop(
                bytes.splice(at..at, [0xff; 9].into_iter().chain([1]).skip(random.usize(..10))),
            ),
            _ if at == bytes.len() => bytes.push(random.u8(..)),
            2 => bytes[at] = random.choice([0, 1, 0x7f, 0x80, 0xff]).unwrap(),
            3 => _ = bytes.remove(at),
            _ => bytes[at] ^= 1 << random.u8(..8),
        }
    }
}

/// Without a key anybody can sign, so mangled datagrams reach every parser and every handler.
#[test]
fn fuzzed_datagrams_and_frames_upset_no_peer() {
    let everybodys = ring::hmac::Key::new(ring::hmac::HMAC_SHA256, b"");
    let (mut taken, mut refused) = (0, 0);
    for seed in seeds(40) {
        let (mut world, mut tape) = recorded(seed, Some(Key::none()));
        for serial in 0..4000u64 {
            let (from, to, mut datagram) = world.random.choice(&tape).unwrap().clone();
            let is_handshake = datagram[1] == 0;
            datagram[8..16].copy_from_slice(&(1000 + serial).to_be_bytes());
            datagram.truncate(datagram.len() - if is_handshake { 32 } else { 0 });
            mangle(&mut world.random, &mut datagram, if serial % 20 == 0 { 0 } else { 16 });
            if is_handshake {
                datagram.extend(ring::hmac::sign(&everybodys, &datagram).as_ref());
            }
            // A record's header is as long as Ethernet's.
            let mut frame = datagram.get(16..).unwrap_or_default().to_vec();
            if let Some(ether_type) = frame.get_mut(12..14) {
                ether_type.copy_from_slice(&[8, 0]);
            }
            world.act(to, |peer, now| {
                match peer.receive(address(from).into(), &mut datagram, false, now) {
                    Some(Reason::Malformed) => refused += 1,
                    outcome => taken += u32::from(outcome.is_none()),
                }
                peer.send_frame(&mut frame, false, now);
                if serial % 100 == 0 {
                    assert!(peer.status(false).to_string().contains("drops"));
                    assert!(prometheus::exposition(&peer.status(true)).contains("drops"));
                    assert!(peer.kernel_view().tunnels.len() <= peer.neighbours().count());
                }
            });
            world.run(ms(1));
            tape.append(world.tape.as_mut().unwrap());
        }
    }
    assert!(taken > 1000 && refused > 1000, "{taken} and {refused}");
}
