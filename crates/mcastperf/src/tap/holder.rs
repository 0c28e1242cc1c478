//! Holds groups for a host by speaking IGMP and MLD on one of its ports.
//!
//! A join on a socket would make the host's stack a member, and Linux would then give the group to
//! programs that have not joined it.

use super::host::read_filters;
use anyhow::Context;
use mcastrelay::packets::{ETHERNET_BYTES, ethernet_header};
use mcastrelay::{Filter, Outbox, PeerId, Proxy, Query, Report, Speaker, Time, Verb};
use mcastsys::events::readable;
use mcastsys::socket_filter::{Field, Test};
use mcastsys::{proc_net, raw, sockets};
use nix::libc;
use nix::net::if_::InterfaceFlags;
use socket2::{Socket, Type};
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

/// Pads each frame, so that the tap can tell these reports from those of the host's own stack.
const TRAILER: &[u8] = b"mcastlab";
const NEWEST_VERSION: u8 = 3;
/// How long a query of an older version sets the version, by the defaults of RFC 3376.
const OLDER_QUERIER_PRESENT: Duration = Duration::from_secs(260);
const LONGEST_SLEEP: Duration = Duration::from_millis(250);
const WHILE_DOWN_EVERY: Duration = Duration::from_millis(10);
const LONGEST_FRAME: usize = 1 << 16;

/// Says whether a holder has sent that frame.
pub fn has_sent(frame: &[u8]) -> bool {
    frame.ends_with(TRAILER)
}

#[derive(Default)]
struct Link {
    mac: [u8; 6],
    ipv4: Option<Ipv4Addr>,
    is_running: bool,
}

impl Link {
    fn read(device: &str) -> io::Result<Self> {
        let mut link = Self::default();
        for entry in nix::ifaddrs::getifaddrs()?.filter(|entry| entry.interface_name == device) {
            link.is_running = entry.flags.contains(InterfaceFlags::IFF_RUNNING);
            let Some(address) = entry.address else { continue };
            link.mac = address.as_link_addr().and_then(|link| link.addr()).unwrap_or(link.mac);
            link.ipv4 = link.ipv4.or(address.as_sockaddr_in().map(|address| address.ip()));
        }
        Ok(link)
    }
}

/// One source address from which reports are sent.
///
/// A switch with fast leave knows hosts by their addresses. To go on forwarding when a program
/// leaves, it must have heard from another address than the host's. IPv4 has only 0.0.0.0 for that,
/// which some routers ignore, so there the host's own address reports too.
struct Voice {
    source: IpAddr,
    is_the_hosts: bool,
    proxy: Proxy,
}

fn voices(link: &Link) -> Vec<Voice> {
    let [a, b, c, d, e, f] = link.mac;
    let link_local = Ipv6Addr::from([0xfe, 0x80, 0, 0, 0, 0, 0, 0, 0x6d, 0x63, a, b, c, d, e, f]);
    let others = [Ipv4Addr::UNSPECIFIED.into(), link_local.into()].map(|source| (source, false));
    let sources = link.ipv4.map(|source| (source.into(), true)).into_iter().chain(others);
    sources
        .map(|(source, is_the_hosts)| Voice { source, is_the_hosts, proxy: Proxy::default() })
        .collect()
}

struct State {
    link: Link,
    voices: Vec<Voice>,
    held: BTreeMap<IpAddr, Filter>,
    /// The groups whose frames the network card has been asked for.
    accepted: BTreeSet<IpAddr>,
    /// When a query of MLD's first version came last. The kernel shows this only for IGMP.
    old_mld_query_at: Option<Instant>,
}

impl State {
    fn proxies(&mut self, group: IpAddr) -> impl Iterator<Item = &mut Proxy> {
        let voices = self.voices.iter_mut();
        let of_family = voices.filter(move |voice| voice.source.is_ipv4() == group.is_ipv4());
        of_family.map(|voice| &mut voice.proxy)
    }

    fn report(&mut self, group: IpAddr, now: Time) {
        self.proxies(group).for_each(|proxy| proxy.note_change(group, now));
    }

    fn answer(&mut self, query: &Query, now: Time) {
        if query.group.is_ipv6() && query.version < NEWEST_VERSION {
            self.old_mld_query_at = Some(Instant::now());
        }
        let is_asked = |group: &IpAddr| {
            *group == query.group
                || (query.is_general() && group.is_ipv4() == query.group.is_ipv4())
        };
        let groups: Vec<_> = self.held.keys().copied().filter(is_asked).collect();
        let due = now + query.answer_in.mul_f64(fastrand::f64() / 4.0);
        self.proxies(query.group).for_each(|proxy| proxy.answer(groups.iter().copied(), due));
    }

    fn take(&mut self, frame: &[u8], now: Time) {
        if let Some(query) = Query::in_frame(frame) {
            self.answer(&query, now);
        } else if frame.get(6..12) == Some(&self.link.mac) && !has_sent(frame) {
            // What a program on this host gives up, the lab asks for again at once.
            for Report { group, verb, sources, .. } in Report::of_hosts_in(frame) {
                let narrows = match verb {
                    Verb::ToInclude | Verb::Block => true,
                    Verb::ToExclude | Verb::IsExclude => !sources.is_empty(),
                    Verb::Allow => false,
                };
                if narrows && self.held.contains_key(&group) {
                    self.report(group, now);
                }
            }
        }
    }
}

pub struct Holder {
    device: String,
    interface: u32,
    socket: Socket,
    start: Instant,
    state: Mutex<State>,
}

impl Holder {
    /// Starts to answer queries on a device, for as long as the program runs.
    pub fn start(device: &str) -> anyhow::Result<Arc<Self>> {
        let (interface, link) = (sockets::interface_index(device)?, Link::read(device)?);
        let carrying = |ether_type: i32, offset: usize, protocol: i32| {
            vec![
                Test::Is(Field::Half(12), ether_type as u32),
                Test::Is(Field::Byte((ETHERNET_BYTES + offset) as u32), protocol as u32),
            ]
        };
        // MLD comes behind a header of hop-by-hop options.
        let filter = [
            carrying(libc::ETH_P_IP, 9, libc::IPPROTO_IGMP),
            carrying(libc::ETH_P_IPV6, 6, libc::IPPROTO_HOPOPTS),
        ];
        let socket = raw::packet_socket(Type::RAW, interface, &filter)
            .with_context(|| format!("cannot speak IGMP or MLD on {device}"))?;
        let (voices, (held, accepted)) = (voices(&link), Default::default());
        let state = Mutex::new(State { link, voices, held, accepted, old_mld_query_at: None });
        let holder = Arc::new(Self {
            device: device.into(),
            interface,
            socket,
            start: Instant::now(),
            state,
        });
        let serving = Arc::clone(&holder);
        std::thread::spawn(move || {
            // Were the tap to go on without answers, the lab itself would cause loss.
            let Err(error) = serving.serve();
            mcastsys::log(format_args!("cannot hold groups on {}: {error}", serving.device));
            std::process::exit(3);
        });
        Ok(holder)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("a panic ends the program")
    }

    /// Joins a group with that filter, or leaves it.
    pub fn set(&self, group: IpAddr, filter: Option<Filter>) -> io::Result<()> {
        let mut state = self.state();
        if state.accepted.insert(group) {
            let [a, b, c, d, e, f, ..] = ethernet_header(group, PeerId(0));
            raw::accept_link_address(&self.socket, self.interface, [a, b, c, d, e, f])?;
        }
        match filter {
            Some(filter) => _ = state.held.insert(group, filter),
            None => self.give_up(&mut state, group),
        }
        state.report(group, self.start.elapsed());
        self.send_what_is_due(&mut state);
        Ok(())
    }

    /// Forgets a group, and blocks its sources by name: pimd heeds no other leave of those.
    fn give_up(&self, state: &mut State, group: IpAddr) {
        let Some(filter) = state.held.remove(&group).filter(|filter| !filter.excludes) else {
            return;
        };
        let is_wanted = read_filters(&[group]).is_ok_and(|of_programs| !of_programs.is_empty());
        if is_wanted || self.version(group.is_ipv4(), state.old_mld_query_at) < NEWEST_VERSION {
            return;
        }
        let mut out = Outbox::default();
        for voice in state.voices.iter().filter(|voice| voice.source.is_ipv4() == group.is_ipv4()) {
            Speaker { id: PeerId(0), source: voice.source }.send_block(group, &filter, &mut out);
        }
        self.send(&out, &mut state.link);
    }

    fn send(&self, out: &Outbox, link: &mut Link) {
        for ((), frame) in out.frames.iter() {
            let frame = [&frame[..6], &link.mac, &frame[12..], TRAILER].concat();
            // A link may lose any report, and one that is down takes none.
            if self.socket.send(&frame).is_err_and(|error| is_down(&error)) {
                link.is_running = false;
            }
        }
    }

    pub fn leave_all(&self) {
        let mut state = self.state();
        let groups = Vec::from_iter(state.held.keys().copied());
        groups.iter().for_each(|group| self.give_up(&mut state, *group));
        // The program is about to end, so it cannot wait to repeat its leaves.
        for _ in 0..2 {
            groups.iter().for_each(|group| state.report(*group, self.start.elapsed()));
            // It sends in batches, with a rest after a full one.
            while self.send_what_is_due(&mut state) < LONGEST_SLEEP {
                std::thread::sleep(WHILE_DOWN_EVERY);
            }
        }
    }

    /// Returns the version that the host's own stack would speak. MLD's are counted from 2.
    fn version(&self, is_ipv4: bool, old_mld_query_at: Option<Instant>) -> u8 {
        if is_ipv4 {
            return proc_net::igmp_version(self.interface).unwrap_or(NEWEST_VERSION);
        }
        let forced = |device| proc_net::setting(&format!("ipv6/conf/{device}/force_mld_version"));
        match forced("all").filter(|version| *version > 0).or_else(|| forced(&self.device)) {
            Some(1) => 2,
            _ if old_mld_query_at.is_some_and(|at| at.elapsed() < OLDER_QUERIER_PRESENT) => 2,
            _ => NEWEST_VERSION,
        }
    }

    /// Sends the reports that are due, and returns how long it is until the next.
    fn send_what_is_due(&self, state: &mut State) -> Duration {
        let State { link, voices, held, old_mld_query_at, .. } = state;
        let (now, mut next, mut out) = (self.start.elapsed(), Time::MAX, Outbox::default());
        for Voice { source, is_the_hosts, proxy } in voices {
            if proxy.due() <= now {
                let version = self.version(source.is_ipv4(), *old_mld_query_at);
                let is_old = version < NEWEST_VERSION;
                // Where the network cannot tell the lab from the host, one speaks for both.
                let wanted = |group| {
                    let of_programs = (*is_the_hosts || is_old).then(|| read_filters(&[group]));
                    let of_programs = of_programs.and_then(Result::ok).unwrap_or_default();
                    Filter::union(held.get(&group).into_iter().chain(of_programs.values()))
                };
                let is_needless = is_old && source.is_unspecified() && link.ipv4.is_some();
                let out = if is_needless { &mut Outbox::default() } else { &mut out };
                proxy.advance(
                    Speaker { id: PeerId(0), source: *source },
                    version,
                    wanted,
                    now,
                    out,
                );
            }
            next = next.min(proxy.due());
        }
        self.send(&out, link);
        next.saturating_sub(now)
    }

    fn serve(&self) -> io::Result<std::convert::Infallible> {
        let (mut frame, mut sleep) = (vec![0; LONGEST_FRAME], Duration::ZERO);
        loop {
            readable([Some(self.socket.as_fd())], Some(sleep))?;
            let (mut state, now) = (self.state(), self.start.elapsed());
            match (&self.socket).read(&mut frame) {
                Ok(length) => state.take(&frame[..length], now),
                Err(error) if is_down(&error) => state.link.is_running = false,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                Err(error) => return Err(error),
            }
            if !state.link.is_running && Link::read(&self.device)?.is_running {
                // Linux too reports its groups when an interface comes up.
                state.link.is_running = true;
                for group in Vec::from_iter(state.held.keys().copied()) {
                    state.report(group, now);
                }
            }
            let longest = if state.link.is_running { LONGEST_SLEEP } else { WHILE_DOWN_EVERY };
            sleep = self.send_what_is_due(&mut state).min(longest);
        }
    }
}

fn is_down(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::NetworkDown
}
