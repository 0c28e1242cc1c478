//! A LAN without snooping, with relays on it and a member that answers as a host does.

use crate::world::{GROUP, Input, World, ms};
use etherparse::checksum::Sum16BitWords;
use etherparse::{IpNumber, PacketBuilder};
use mcastrelay::{Time, Wiring};
use std::collections::BTreeMap;
use std::net::Ipv4Addr;

const DELAY: Time = Time::from_micros(200);
pub const QUERY: u8 = 0x11;
pub const OLD_REPORT: u8 = 0x16;
pub const LEAVE: u8 = 0x17;
pub const REPORT: u8 = 0x22;

/// An IGMP message that a relay has sent.
pub struct Igmp {
    pub at: Time,
    pub source: Ipv4Addr,
    pub message: Vec<u8>,
}

impl Igmp {
    pub fn is_general_query(&self) -> bool {
        self.message[0] == QUERY && self.message[4..8] == [0; 4]
    }

    pub fn names_the_group(&self) -> bool {
        self.message[4..].chunks(4).any(|word| word == GROUP)
    }
}

#[derive(Default)]
pub struct Lan {
    pub has_member: bool,
    /// How often relays have put each packet here.
    pub copies: BTreeMap<u32, u32>,
    pub igmp: Vec<Igmp>,
    /// If set, keeps every frame.
    pub tape: Option<Vec<Vec<u8>>>,
}

/// Returns a host's frame with that IGMP message, whose checksum it fills in.
pub fn igmp_frame(source: [u8; 4], to: [u8; 4], message: &[u8]) -> Vec<u8> {
    let (mut frame, mut message) = (Vec::new(), message.to_vec());
    let sum = Sum16BitWords::new().add_slice(&message).ones_complement();
    message[2..4].copy_from_slice(&sum.to_ne_bytes());
    let packet = PacketBuilder::ethernet2([2; 6], [1; 6]).ipv4(source, to, 1);
    packet.write(&mut frame, IpNumber::IGMP, &message).unwrap();
    frame
}

fn members_frame(kind: u8) -> Vec<u8> {
    igmp_frame([10, 9, 9, 8], GROUP, &[[kind, 0, 0, 0], GROUP].concat())
}

impl World {
    /// Makes a world whose hosts are on these LANs, each of which has a member. No peer runs yet.
    pub fn with_lans(seed: u64, lans: &[usize]) -> Self {
        let mut world = Self::new(seed, lans.len());
        world.query_interval = Time::from_secs(125);
        let with_member = || Lan { has_member: true, ..Lan::default() };
        world.lans.resize_with(lans.iter().max().unwrap() + 1, with_member);
        world.hosts.iter_mut().zip(lans).for_each(|(host, lan)| host.lan = Some(*lan));
        world
    }

    /// Puts a host's cable into a LAN, or pulls it. Its TAP stays in its bridge.
    pub fn plug(&mut self, host: usize, lan: Option<usize>) {
        self.hosts[host].lan = lan;
        let ways = [1].into_iter().chain(lan.map(|_| 2)).collect();
        self.act(host, |peer, now| {
            peer.set_wiring(Wiring { bridge: Some(1), ways, address: None }, now)
        });
    }

    /// Puts a frame on a LAN, from a relay or else from a host.
    pub fn broadcast(&mut self, number: usize, from: Option<usize>, frame: Vec<u8>) {
        for host in 0..self.hosts.len() {
            if self.hosts[host].lan == Some(number) && from != Some(host) {
                self.schedule(self.now + DELAY, host, Input::Frame(frame.clone()));
            }
        }
        let lan = &mut self.lans[number];
        lan.tape.iter_mut().for_each(|tape| tape.push(frame.clone()));
        let payload = frame.get(14 + 4 * usize::from(frame[14] & 15)..).unwrap_or_default();
        match (frame[12], IpNumber(frame[23]), from) {
            (8, IpNumber::UDP, Some(_)) => {
                *lan.copies.entry(u32::from_be_bytes(*frame.last_chunk().unwrap())).or_default() +=
                    1;
            }
            (8, IpNumber::IGMP, _) if payload.len() >= 8 => {
                let source = Ipv4Addr::from(*frame[26..].first_chunk::<4>().unwrap());
                let igmp = Igmp { at: self.now, source, message: payload.into() };
                let is_asked =
                    igmp.is_general_query() || (payload[0] == QUERY && igmp.names_the_group());
                lan.igmp.extend(from.map(|_| igmp));
                if is_asked && lan.has_member {
                    self.broadcast(number, None, members_frame(OLD_REPORT));
                }
            }
            _ => {}
        }
    }

    pub fn set_member(&mut self, lan: usize, is_member: bool) {
        self.lans[lan].has_member = is_member;
        self.broadcast(lan, None, members_frame(if is_member { OLD_REPORT } else { LEAVE }));
    }

    /// Has a host on a LAN send to a group, and returns the packet's number.
    pub fn send_on(&mut self, lan: usize, group: [u8; 4]) -> u32 {
        let (packet, frame) = self.packet(group, 32);
        self.broadcast(lan, None, frame);
        packet
    }

    /// Returns how often one packet from a LAN is put on each LAN within a second.
    pub fn copies_from(&mut self, lan: usize, group: [u8; 4]) -> Vec<u32> {
        let packet = self.send_on(lan, group);
        self.run(ms(1000));
        self.lans.iter().map(|lan| lan.copies.get(&packet).copied().unwrap_or(0)).collect()
    }
}
