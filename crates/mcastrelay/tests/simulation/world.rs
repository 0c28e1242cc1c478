//! Peers on a map, joined by a network that delays, loses, reorders and duplicates.
//!
//! Whatever a test does, the world checks that the tree never has a cycle, and that no packet
//! passes a peer twice. Peers may share a LAN, whose copies `lan` counts.

use crate::lan::Lan;
use etherparse::PacketBuilder;
use mcastrelay::{
    Config, Event, Key, KeyLife, Keys, Peer, Placement, Policy, Querying, Recovery, Status, Time,
};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
use std::net::{IpAddr, SocketAddr};

pub const GROUP: [u8; 4] = [239, 1, 2, 3];
pub const FANOUT: u16 = 4;
/// An IGMPv2 report for the group, behind its Ethernet header.
const REPORT: [u8; 42] = [
    1, 0, 0x5e, 1, 2, 3, 2, 0, 0, 0, 0, 1, 8, 0, 0x45, 0, 0, 28, 0, 0, 0, 0, 1, 2, 0, 0, 0, 0, 0,
    0, 239, 1, 2, 3, 0x16, 0, 0xf8, 0xfa, 239, 1, 2, 3,
];

pub fn ms(milliseconds: u64) -> Time {
    Time::from_millis(milliseconds)
}

/// Returns the keys with these numbers.
pub fn keys(numbers: &[u64]) -> Keys {
    let text = |number: &u64| {
        let mut random = fastrand::Rng::with_seed(*number);
        Key::text_of(&std::array::from_fn(|_| random.u8(..))) + "\n"
    };
    Keys::new(Key::all_in(numbers.iter().map(text).collect::<String>().as_bytes()).unwrap())
        .unwrap()
}

pub fn address(host: usize) -> SocketAddr {
    ([10, 0, (host >> 8) as u8, host as u8], 7702).into()
}

fn host_of(address: SocketAddr) -> usize {
    match address.ip() {
        IpAddr::V4(ip) => usize::from(ip.to_bits() as u16),
        IpAddr::V6(_) => usize::MAX,
    }
}

pub struct Host {
    pub peer: Option<Peer>,
    /// In milliseconds of delay.
    pub place: (f64, f64),
    /// Only hosts on the same island hear each other.
    pub island: u8,
    pub parent: Option<usize>,
    pub children: Vec<usize>,
    pub packets: BTreeSet<u32>,
    /// The packets that came from other peers, in their order and with their times.
    pub arrivals: Vec<(u32, Time)>,
    /// The port that others see. A change stands for a new address or a new mapping.
    pub port: u16,
    /// If set, only these hosts can reach it: those that it has sent to.
    pub nat: Option<BTreeSet<usize>>,
    /// The LAN that its TAP leads to now. Without one, the TAP has a member and sender of its own.
    pub lan: Option<usize>,
    started: Time,
    wakes_at: Time,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Input {
    Timer,
    Datagram(SocketAddr, Vec<u8>),
    Frame(Vec<u8>),
}

/// When, in which order, to whom and what.
type Scheduled = Reverse<(Time, u64, usize, Input)>;

pub struct World {
    pub now: Time,
    pub random: fastrand::Rng,
    pub hosts: Vec<Host>,
    pub lans: Vec<Lan>,
    /// The settings of peers that start from now on.
    pub keys: Keys,
    pub key_life: KeyLife,
    pub policy: Policy,
    pub query_interval: Time,
    pub timeout: Time,
    pub recovery: Option<Recovery>,
    pub kernel_port: Option<u16>,
    pub loss: f64,
    /// If set, this many datagrams in a row are lost on average, and none is duplicated.
    pub burst: Option<f64>,
    /// Directions that are in a burst.
    losing: BTreeSet<(usize, usize)>,
    /// Longer IP packets vanish.
    pub mtu: usize,
    pub jitter: Time,
    /// Directions in which nothing passes.
    pub silent: BTreeSet<(usize, usize)>,
    /// If set, keeps every datagram with its sender and receiver.
    pub tape: Option<Vec<(usize, usize, Vec<u8>)>>,
    queue: BinaryHeap<Scheduled>,
    serial: u64,
    packets: u32,
}

impl World {
    /// Places hosts in five towns, up to 50 ms apart.
    pub fn new(seed: u64, hosts: usize) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let towns = [(); 5].map(|()| (random.f64() * 35.0, random.f64() * 35.0));
        let host = |number: usize| Host {
            peer: None,
            place: (
                towns[number % 5].0 + random.f64() * 2.0,
                towns[number % 5].1 + random.f64() * 2.0,
            ),
            island: 0,
            parent: None,
            children: Vec::new(),
            packets: BTreeSet::new(),
            arrivals: Vec::new(),
            port: address(number).port(),
            nat: None,
            lan: None,
            started: Time::ZERO,
            wakes_at: Time::MAX,
        };
        Self {
            hosts: (0..hosts).map(host).collect(),
            now: Time::ZERO,
            random,
            lans: Vec::new(),
            keys: keys(&[1]),
            key_life: KeyLife { time: Time::from_secs(120), datagrams: 1 << 23 },
            policy: Policy::default(),
            query_interval: Time::from_secs(3600),
            timeout: ms(1500),
            recovery: None,
            kernel_port: None,
            loss: 0.0,
            burst: None,
            losing: BTreeSet::new(),
            mtu: 1500,
            jitter: Time::ZERO,
            silent: BTreeSet::new(),
            tape: None,
            queue: BinaryHeap::new(),
            serial: 0,
            packets: 0,
        }
    }

    /// Starts a founder and peers that join through any earlier one, and runs until all are stable.
    pub fn settled(seed: u64, hosts: usize) -> Self {
        let mut world = Self::new(seed, hosts);
        world.start(0, Placement::Root);
        for host in 1..hosts {
            let contact = world.random.usize(..host);
            world.start(host, Placement::Join(vec![address(contact)]));
            world.run(ms(5));
        }
        world.settle();
        world
    }

    /// Starts a fixed chain whose links take 5 ms, and runs until it is stable.
    pub fn chain(seed: u64, recovery: &[Option<Recovery>]) -> Self {
        let mut world = Self::new(seed, recovery.len());
        for (host, recovery) in recovery.iter().enumerate() {
            (world.hosts[host].place, world.recovery) = ((4.9 * host as f64, 0.0), *recovery);
            let above = host.checked_sub(1).map(|parent| Placement::Parent(vec![address(parent)]));
            world.start(host, above.unwrap_or(Placement::Root));
        }
        world.settle();
        world
    }

    pub fn status(&self, host: usize) -> Status {
        self.hosts[host].peer.as_ref().unwrap().status(true)
    }

    pub fn settle(&mut self) {
        for _ in 0..240 {
            self.run(ms(250));
            if self.peers().all(|peer| peer.status(true).stable) {
                return;
            }
        }
        panic!("the tree does not come to rest");
    }

    pub fn alive(&self) -> Vec<usize> {
        (0..self.hosts.len()).filter(|host| self.hosts[*host].peer.is_some()).collect()
    }

    pub fn peers(&self) -> impl Iterator<Item = &Peer> {
        self.hosts.iter().filter_map(|host| host.peer.as_ref())
    }

    pub fn delay(&self, one: usize, other: usize) -> Time {
        let (one, other) = (self.hosts[one].place, self.hosts[other].place);
        Time::from_secs_f64((one.0 - other.0).hypot(one.1 - other.1) / 1e3 + 1e-4)
    }

    /// Starts a peer, with its LAN or else a member of the group on its TAP.
    pub fn start(&mut self, host: usize, placement: Placement) {
        let config = Config {
            name: Some(host.to_string().parse().unwrap()),
            listen: address(host),
            placement,
            keys: self.keys.clone(),
            key_life: self.key_life,
            policy: self.policy.clone(),
            fanout: FANOUT,
            timeout: self.timeout,
            querying: Querying { interval: self.query_interval, source: None, fast_leave: false },
            mtu: 1500,
            probes_mtu: true,
            packs: true,
            recovery: self.recovery,
            kernel_port: self.kernel_port,
        };
        let seed = std::array::from_fn(|_| self.random.u8(..));
        self.crash(host);
        self.hosts[host].peer = Some(Peer::new(config, &seed, self.now.as_millis() as u64));
        (self.hosts[host].started, self.hosts[host].wakes_at) = (self.now, Time::MAX);
        match self.hosts[host].lan {
            Some(lan) => self.plug(host, Some(lan)),
            None => self.act(host, |peer, now| peer.send_frame(&mut { REPORT }, false, now)),
        }
    }

    pub fn crash(&mut self, host: usize) {
        let host = &mut self.hosts[host];
        (host.peer, host.parent, host.children) = (None, None, Vec::new());
        host.packets.clear();
    }

    pub fn stop(&mut self, host: usize) {
        self.act(host, |peer, now| peer.leave(now));
        self.crash(host);
    }

    /// Returns the number and the frame of a new packet.
    pub fn packet(&mut self, group: [u8; 4], payload_bytes: usize) -> (u32, Vec<u8>) {
        self.packets += 1;
        let (mut frame, payload) =
            (Vec::new(), self.packets.to_be_bytes().repeat(payload_bytes / 4));
        let packet =
            PacketBuilder::ethernet2([2; 6], [1; 6]).ipv4([10, 9, 9, 9], group, 1).udp(1, 1);
        packet.write(&mut frame, &payload).unwrap();
        (self.packets, frame)
    }

    /// Sends to the group, and returns the packet's number.
    pub fn send(&mut self, host: usize, payload_bytes: usize) -> u32 {
        let (packet, mut frame) = self.packet(GROUP, payload_bytes);
        self.hosts[host].packets.insert(packet);
        self.act(host, |peer, now| peer.send_frame(&mut frame, false, now));
        packet
    }

    pub fn have_all(&self, packet: u32) -> bool {
        self.hosts.iter().all(|host| host.peer.is_none() || host.packets.contains(&packet))
    }

    /// Lets a peer do something, and carries out what it decides.
    pub fn act(&mut self, number: usize, action: impl FnOnce(&mut Peer, Time)) {
        let host = &mut self.hosts[number];
        let Some(peer) = &mut host.peer else { return };
        action(peer, self.now - host.started);
        peer.advance(self.now - host.started);
        for ((), frame) in peer.out.frames.iter().filter(|((), frame)| frame.get(23) == Some(&17)) {
            let packet = u32::from_be_bytes(*frame.last_chunk().unwrap());
            assert!(
                self.tape.is_some() || host.packets.insert(packet) || host.lan.is_some(),
                "packet {packet} passed {number} twice"
            );
            host.arrivals.push((packet, self.now));
        }
        let events = std::mem::take(&mut peer.out.events);
        let datagrams: Vec<_> = peer
            .out
            .datagrams
            .iter()
            .map(|(sending, bytes)| (sending.path.remote, bytes.to_vec()))
            .collect();
        let on_lan = |(_, frame): (_, &[u8])| Some((host.lan?, frame.to_vec()));
        let frames: Vec<_> = peer.out.frames.iter().filter_map(on_lan).collect();
        peer.out.frames.clear();
        peer.out.notes.clear();
        peer.out.datagrams.clear();
        let due = peer.due().saturating_add(host.started).max(self.now + Time::from_micros(1));
        if due < host.wakes_at || host.wakes_at <= self.now {
            host.wakes_at = due;
            self.schedule(due, number, Input::Timer);
        }
        for (lan, frame) in frames {
            self.broadcast(lan, Some(number), frame);
        }
        for (to, datagram) in datagrams {
            self.transmit(number, to, datagram);
        }
        for event in events.into_iter().filter(|_| self.tape.is_none()).collect::<Vec<_>>() {
            self.note(number, event);
        }
    }

    pub fn schedule(&mut self, at: Time, host: usize, input: Input) {
        self.serial += 1;
        self.queue.push(Reverse((at, self.serial, host, input)));
    }

    fn copies(&mut self, direction: (usize, usize)) -> usize {
        let Some(burst) = self.burst else {
            return usize::from(self.random.f64() >= self.loss)
                + usize::from(self.random.f64() < self.loss / 5.0);
        };
        let chance = match self.losing.remove(&direction) {
            true if burst > 1.0 => 1.0 - 1.0 / burst,
            _ => self.loss / burst,
        };
        usize::from(!(self.random.f64() < chance && self.losing.insert(direction)))
    }

    fn transmit(&mut self, from: usize, target: SocketAddr, datagram: Vec<u8>) {
        let to = host_of(target);
        self.hosts[from].nat.iter_mut().for_each(|opened| _ = opened.insert(to));
        let is_reachable = self.hosts.get(to).is_some_and(|receiver| {
            receiver.island == self.hosts[from].island
                && receiver.port == target.port()
                && receiver.nat.as_ref().is_none_or(|opened| opened.contains(&from))
        });
        if !is_reachable || self.silent.contains(&(from, to)) || datagram.len() + 28 > self.mtu {
            return;
        }
        if let Some(tape) = &mut self.tape {
            tape.push((from, to, datagram.clone()));
        }
        let source = SocketAddr::new(address(from).ip(), self.hosts[from].port);
        for _ in 0..self.copies((from, to)) {
            let at = self.now + self.delay(from, to) + self.jitter.mul_f64(self.random.f64());
            self.schedule(at, to, Input::Datagram(source, datagram.clone()));
        }
    }

    fn note(&mut self, host: usize, event: Event) {
        let Event::NeighbourhoodChanged { parent, children } = event else { return };
        let number = |name: &mcastrelay::Name| name.to_string().parse::<usize>().unwrap();
        self.hosts[host].parent = parent.as_ref().map(number);
        self.hosts[host].children = children.iter().map(number).collect();
        let way_up =
            std::iter::successors(self.parent_of(host), |ancestor| self.parent_of(*ancestor));
        assert!(
            way_up.take(self.hosts.len()).all(|ancestor| ancestor != host),
            "{host} is its own ancestor"
        );
    }

    /// Returns a host's parent, if both ends have that edge.
    pub fn parent_of(&self, host: usize) -> Option<usize> {
        self.hosts[host].parent.filter(|parent| self.hosts[*parent].children.contains(&host))
    }

    pub fn run(&mut self, duration: Time) {
        let end = self.now + duration;
        while self.queue.peek().is_some_and(|next| next.0.0 <= end) {
            let Reverse((at, _, host, input)) = self.queue.pop().unwrap();
            self.now = at;
            match input {
                Input::Datagram(from, mut datagram) => self.act(host, |peer, now| {
                    peer.receive(from.into(), &mut datagram, false, now);
                }),
                Input::Frame(mut frame) => {
                    self.act(host, |peer, now| peer.send_frame(&mut frame, false, now))
                }
                Input::Timer if at == self.hosts[host].wakes_at => self.act(host, |_, _| {}),
                Input::Timer => {}
            }
        }
        self.now = end;
    }

    /// Asserts one tree within its fan-out, which every peer knows, with one copy per edge.
    pub fn assert_one_tree(&mut self) {
        let alive = self.alive();
        let name = |host: usize| host.to_string();
        let tree: BTreeMap<_, _> =
            alive.iter().map(|host| (name(*host), self.parent_of(*host).map(name))).collect();
        assert_eq!(tree.values().filter(|parent| parent.is_none()).count(), 1, "roots");
        for status in self.peers().map(|peer| peer.status(false)) {
            let nodes = status.tree.iter();
            let known = nodes
                .map(|node| (node.name.to_string(), node.parent.as_ref().map(ToString::to_string)));
            assert!(
                known.collect::<Vec<_>>() == Vec::from_iter(tree.clone()),
                "{} is mistaken",
                status.name
            );
            assert!(status.children.len() <= FANOUT.into());
        }
        let copies =
            |world: &Self| world.peers().map(|peer| peer.out.counters.forwarded).sum::<u64>();
        let (before, sender) = (copies(self), self.random.choice(&alive).unwrap());
        let packet = self.send(*sender, 32);
        self.run(ms(1000));
        assert!(self.have_all(packet));
        assert_eq!(copies(self) - before, alive.len() as u64 - 1);
    }
}
