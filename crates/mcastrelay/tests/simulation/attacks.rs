//! Forged, replayed and mangled datagrams.

use crate::recovery::RECOVERY;
use crate::world::{World, address, keys, ms};
use crate::{join, seeds};
use mcastrelay::{KeyLife, Keys, Placement, Reason, Time, prometheus};
use ring::hmac;
use std::collections::BTreeSet;

/// The first byte of that handshake.
const ATTACH: u8 = 2;

/// Runs a small overlay, and keeps a tape of every kind of datagram.
fn recorded(seed: u64, keys: Keys) -> (World, Vec<(usize, usize, Vec<u8>)>) {
    let mut world = World::new(seed, 8);
    (world.tape, world.keys) = (Some(Vec::new()), keys);
    world.key_life = KeyLife { time: ms(3000), ..world.key_life };
    world.recovery = RECOVERY;
    // The root asks nobody, but the others find each other first, and so send invitations.
    for host in 1..7 {
        world.start(host, Placement::Join(vec![address(0), address(host % 6 + 1)]));
        // Some links recover, some are the kernel's, and the rest are plain.
        (world.recovery, world.kernel_port) =
            if host < 4 { (RECOVERY, None) } else { (None, Some(7703)) };
    }
    world.run(ms(500));
    world.tape.iter_mut().for_each(|tape| tape.retain(|(_, to, _)| *to != 0));
    world.recovery = RECOVERY;
    world.start(0, Placement::Root);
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
    // What is still under way would be new to its receiver.
    world.run(ms(100));
    world.tape = Some(Vec::new());
    (world, tape)
}

fn delivered(world: &World) -> u64 {
    world.peers().map(|peer| peer.out.counters.delivered).sum()
}

#[test]
fn with_a_key_nothing_replayed_or_changed_is_taken() {
    let (mut world, tape) = recorded(1, keys(&[1]));
    let before = delivered(&world);
    assert!(before >= 7 * 6 && world.peers().any(|peer| peer.out.counters.recovered > 0));
    for (from, to, datagram) in tape {
        let mut changed = datagram.clone();
        // One of a handshake's two tags is enough.
        let covered = datagram.len() - if datagram[1] == 0 { 32 } else { 0 };
        changed[world.random.usize(8..covered)] ^= 1;
        for (mut datagram, reason) in [(datagram, Reason::Replayed), (changed, Reason::Forged)] {
            world.act(to, |peer, now| {
                let found = peer.receive(address(from).into(), &mut datagram, false, now);
                // The other two are for links and for keys that have ended since.
                let reasons = [reason, Reason::Unsolicited, Reason::TooOld];
                assert!(found.is_some_and(|found| reasons.contains(&found)), "{found:?}");
            });
        }
    }
    assert_eq!(delivered(&world), before);
}

#[test]
fn a_peer_with_another_key_or_none_gets_no_answer() {
    for others in [Keys::none(), keys(&[2]), keys(&[2, 3])] {
        let (mut world, _) = recorded(1, keys(&[1]));
        world.keys = others;
        world.start(7, join(0));
        world.run(ms(3000));
        assert!(world.tape.as_ref().unwrap().iter().all(|(_, to, _)| *to != 7));
        assert!(world.peers().next().unwrap().out.counters.drops()[&Reason::Forged] > 3);
    }
}

#[test]
fn an_address_that_never_asked_gets_no_more_than_was_sent_in_its_name() {
    let (_, tape) = recorded(1, Keys::none());
    // The same peers in a new life, which have not seen the tape's handshakes.
    let (mut world, _) = recorded(2, Keys::none());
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

#[test]
fn an_address_without_its_cookie_gets_no_key_exchange_and_no_link() {
    let mut world = World::new(1, 3);
    world.tape = Some(Vec::new());
    world.start(0, Placement::Root);
    world.start(1, join(0));
    let attach = loop {
        world.run(Time::from_micros(100));
        let mut sent = world.tape.iter().flatten().map(|(_, _, datagram)| datagram);
        if let Some(attach) = sent.find(|datagram| datagram[16] == ATTACH) {
            break attach.clone();
        }
    };
    // It is genuine and new, but overtakes the real one from another address.
    world.act(0, |peer, now| {
        let outcome = peer.receive(address(2).into(), &mut attach.clone(), false, now);
        assert_eq!((outcome, peer.out.datagrams.iter().len()), (Some(Reason::Unsolicited), 0));
    });
    world.settle();
    assert!(world.tape.iter().flatten().all(|(_, to, _)| *to != 2));
    assert_eq!(world.status(0).children.len(), 1);
}

pub fn mangle(random: &mut fastrand::Rng, bytes: &mut Vec<u8>, from: usize) {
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
    let secret = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, b""), b"mcastrelay signing");
    let everybodys = hmac::Key::new(hmac::HMAC_SHA256, secret.as_ref());
    let (mut taken, mut refused, mut handshakes) = (0, 0, BTreeSet::new());
    for seed in seeds(40) {
        let (mut world, mut tape) = recorded(seed, Keys::none());
        for serial in 0..4000u64 {
            let (from, to, mut datagram) = world.random.choice(&tape).unwrap().clone();
            let is_handshake = datagram[1] == 0;
            datagram[8..16].copy_from_slice(&(1000 + serial).to_be_bytes());
            datagram.truncate(datagram.len() - if is_handshake { 32 } else { 0 });
            mangle(&mut world.random, &mut datagram, if serial % 20 == 0 { 0 } else { 16 });
            if is_handshake {
                datagram.extend(hmac::sign(&everybodys, &datagram).as_ref()[..16].repeat(2));
            }
            // A record's header is as long as Ethernet's.
            let mut frame = datagram.get(16..).unwrap_or_default().to_vec();
            if let Some(ether_type) = frame.get_mut(12..14) {
                ether_type.copy_from_slice(&[8, 0]);
            }
            world.act(to, |peer, now| {
                match peer.receive(address(from).into(), &mut datagram, false, now) {
                    Some(Reason::Malformed) => refused += 1,
                    None if is_handshake => _ = handshakes.insert(datagram[16]),
                    outcome => taken += u32::from(outcome.is_none()),
                }
                peer.send_frame(&mut frame, false, now);
                if serial % 100 == 0 {
                    assert!(peer.status(false).to_string().contains("drops"));
                    assert!(prometheus::exposition(&peer.status(true)).contains("drops"));
                    assert!(peer.kernel_tunnels().count() <= peer.neighbours().count());
                    assert!(peer.kernel_members().count() <= peer.status(true).members.len());
                }
            });
            world.run(ms(1));
            tape.append(world.tape.as_mut().unwrap());
        }
    }
    assert!(taken > 1000 && refused > 1000, "{taken} and {refused}");
    assert!((0..6).all(|kind| handshakes.contains(&kind)), "{handshakes:?}");
}
