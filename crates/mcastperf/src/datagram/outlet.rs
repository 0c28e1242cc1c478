//! Where packets go out. A failed send uses no sequence number, so it cannot pass for loss.

use super::endpoint::{self, Endpoint};
use super::intake::{BUFFER_BYTES, Intake, SocketIntake};
use super::packet::{self, HEADER_BYTES, Kind, MAX_BYTES, Stamp};
use super::traffic::Traffic;
use crate::clock::{StepWatch, wall_ns};
use anyhow::{Context, bail};
use mcastrelay::MAX_MESSAGE_BYTES;
use mcastrelay::client::{Client, Request};
use mcastsys::{refuse, sockets};
use nix::sys::socket::{
    ControlMessage, MsgFlags, MultiHeaders, SockaddrStorage, sendmmsg, setsockopt, sockopt,
};
use socket2::Socket;
use std::io::IoSlice;
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::time::Duration;

/// Also the most segments that every kernel with GSO takes.
pub const BATCH: usize = 64;
const END_NOTICES: usize = 3;
const SEND_BUFFER: usize = 4 << 20;

pub enum Port {
    Socket(Socket),
    Overlay(Client),
}

impl Port {
    pub fn send(&mut self, to: &Endpoint, bytes: &[u8]) -> anyhow::Result<()> {
        match (self, to) {
            (Self::Socket(socket), Endpoint::Ip(to)) => _ = socket.send_to(bytes, &(*to).into())?,
            (Self::Overlay(relay), Endpoint::Overlay(to, port)) => {
                relay.ask(&Request::Send { to: to.clone(), port: *port }, bytes)?;
            }
            _ => bail!("{to} cannot be reached this way"),
        }
        Ok(())
    }
}

pub struct Target {
    pub address: Endpoint,
    pub sent: u32,
    pub failed: u32,
    /// The stream's length according to the last packet that left.
    announced: u32,
}

pub struct Outlet {
    port: Port,
    pub targets: Vec<Target>,
    pub template: Stamp,
    groups: u32,
    gso: bool,
    payload: usize,
    packets: Vec<u8>,
    headers: MultiHeaders<SockaddrStorage>,
    clock: StepWatch,
    pub last_error: Option<anyhow::Error>,
}

fn open_socket(targets: &[SocketAddr], traffic: &Traffic) -> anyhow::Result<Socket> {
    let first = targets[0];
    let socket = sockets::udp(first).context("cannot open a UDP socket")?;
    sockets::grow_send_buffer(&socket, SEND_BUFFER)?;
    socket.set_write_timeout(Some(Duration::from_secs(1)))?;
    // Without RECVERR the kernel reports success for a packet that its own queue refused. With it,
    // an ICMP error fails the next send, so it suits multicast only, which provokes none.
    let refusals =
        !traffic.queue_is_link && targets.iter().all(|target| target.ip().is_multicast());
    if first.is_ipv4() {
        socket.set_multicast_ttl_v4(traffic.ttl.into())?;
        socket.set_ttl_v4(traffic.ttl.into())?;
        setsockopt(&socket, sockopt::Ipv4RecvErr, &refusals)?;
    } else {
        socket.set_multicast_hops_v6(traffic.ttl.into())?;
        socket.set_unicast_hops_v6(traffic.ttl.into())?;
        setsockopt(&socket, sockopt::Ipv6RecvErr, &refusals)?;
    }
    if let Some(name) = &traffic.interface {
        sockets::interface_index(name)?;
        socket.bind_device(Some(name.as_bytes())).with_context(|| format!("cannot use {name}"))?;
    }
    if traffic.gso {
        setsockopt(&socket, sockopt::UdpGsoSegment, &(traffic.payload as i32))
            .context("this kernel has no UDP GSO")?;
    }
    socket.bind(&SocketAddr::new(endpoint::any_like(first), 0).into())?;
    Ok(socket)
}

fn open_overlay(targets: &[Endpoint], traffic: &Traffic) -> anyhow::Result<Client> {
    if traffic.payload as usize > MAX_MESSAGE_BYTES || traffic.gso {
        refuse!("the overlay takes messages of up to {MAX_MESSAGE_BYTES} bytes, and no --gso");
    }
    let mut relay = Client::connect(None)?;
    let peers = relay.status(false)?.tree;
    for target in targets {
        if matches!(target, Endpoint::Overlay(Some(name), _) if peers.iter().all(|peer| peer.name != *name))
        {
            bail!("no peer in this tree has the address {target}");
        }
    }
    Ok(relay)
}

impl Outlet {
    pub fn open(targets: &[Endpoint], traffic: &Traffic, template: Stamp) -> anyhow::Result<Self> {
        let family = |target: &Endpoint| target.ip().map(|address| address.is_ipv4());
        if targets.iter().any(|target| family(target) != family(&targets[0])) {
            refuse!("the addresses must be all IPv4, all IPv6, or all in the overlay");
        }
        targets.iter().try_for_each(|target| target.check_groups(traffic.groups))?;
        let port = match targets.iter().map(Endpoint::ip).collect::<Option<Vec<_>>>() {
            Some(addresses) => Port::Socket(open_socket(&addresses, traffic)?),
            None => Port::Overlay(open_overlay(targets, traffic)?),
        };
        let target = |address: &Endpoint| Target {
            address: address.clone(),
            sent: 0,
            failed: 0,
            announced: 0,
        };
        Ok(Self {
            port,
            targets: targets.iter().map(target).collect(),
            template,
            groups: traffic.groups,
            gso: traffic.gso,
            payload: traffic.payload as usize,
            packets: Vec::new(),
            headers: MultiHeaders::preallocate(BATCH, None),
            clock: StepWatch::start(),
            last_error: None,
        })
    }

    /// Opens the way for acknowledgements, in the thread that is to read them.
    pub fn ack_intake_opener(&self) -> impl FnOnce() -> anyhow::Result<Intake> + Send + use<> {
        let socket =
            if let Port::Socket(socket) = &self.port { Some(socket.try_clone()) } else { None };
        let port = super::acks::port_for(&self.targets[0].address);
        move || match socket {
            Some(socket) => SocketIntake::of(socket?, BUFFER_BYTES).map(Intake::Socket),
            None => Intake::of_overlay(port),
        }
    }

    /// Returns the most packets that one call of `send` takes.
    pub fn longest_batch(&self) -> u32 {
        let is_socket = matches!(self.port, Port::Socket(_));
        (MAX_BYTES / self.payload).min(if is_socket { BATCH } else { 1 }) as u32
    }

    /// Makes the next packets ahead of their time, so that it does not count as latency.
    pub fn prepare(&mut self, slot: u32, count: u32) {
        self.packets.resize(count as usize * self.payload, 0);
        (slot..)
            .zip(self.packets.chunks_mut(self.payload))
            .for_each(|(slot, packet)| packet::fill(packet, slot));
    }

    fn address(target: &Target, groups: u32, seq: u32) -> Endpoint {
        match target.address {
            Endpoint::Ip(mut address) if groups > 1 => {
                address.set_ip(endpoint::nth(address.ip(), seq % groups));
                Endpoint::Ip(address)
            }
            _ => target.address.clone(),
        }
    }

    /// Sends what has been prepared to every target.
    pub fn send(&mut self) {
        self.template.clock_was_set = self.clock.has_stepped();
        // Copies share a time: waiting behind the others is part of what unicast costs.
        let sent_ns = wall_ns();
        for target in &mut self.targets {
            let mut unsent = &mut self.packets[..];
            while !unsent.is_empty() {
                let count = self.template.count - target.failed;
                for (seq, packet) in (target.sent..).zip(unsent.chunks_mut(self.payload)) {
                    packet::sign(packet, &Stamp { seq, count, sent_ns, ..self.template });
                }
                let (waiting, address) =
                    (unsent.len() / self.payload, |seq| Self::address(target, self.groups, seq));
                let outcome = match &self.port {
                    Port::Socket(socket) if waiting > 1 && !self.gso => {
                        let slices: Vec<_> = unsent
                            .chunks(self.payload)
                            .map(|packet| [IoSlice::new(packet)])
                            .collect();
                        let to: Vec<_> = (target.sent..)
                            .take(waiting)
                            .map(|seq| address(seq).ip().map(Into::into))
                            .collect();
                        let nothing: [ControlMessage; 0] = [];
                        let sent = sendmmsg(
                            socket.as_raw_fd(),
                            &mut self.headers,
                            &slices,
                            to,
                            nothing,
                            MsgFlags::empty(),
                        );
                        sent.map(Iterator::count)
                            .map_err(|error| (1, std::io::Error::from(error).into()))
                    }
                    _ => self
                        .port
                        .send(&address(target.sent), unsent)
                        .map(|()| waiting)
                        .map_err(|error| (waiting, error)),
                };
                let done = match outcome {
                    Ok(sent) => {
                        (target.sent, target.announced) = (target.sent + sent as u32, count);
                        sent
                    }
                    Err((failed, error)) => {
                        target.failed += failed as u32;
                        self.last_error = Some(error);
                        failed
                    }
                };
                unsent = &mut unsent[done * self.payload..];
            }
        }
    }

    /// Sends a packet that is not measured to one of the groups, at every target.
    pub fn probe(&mut self, group: u32) -> anyhow::Result<()> {
        let mut probe = [0; HEADER_BYTES];
        packet::sign(&mut probe, &Stamp { kind: Kind::Probe, seq: group, ..self.template });
        self.targets.iter().try_for_each(|target| {
            let to = Self::address(target, self.groups, group);
            self.port.send(&to, &probe).with_context(|| format!("cannot send to {to}"))
        })
    }

    /// Tells receivers not to count as lost what was announced and then never sent.
    pub fn correct_announcements(&mut self) {
        let mut notice = [0; HEADER_BYTES];
        for target in self.targets.iter().filter(|target| target.announced > target.sent) {
            packet::sign(
                &mut notice,
                &Stamp { count: target.sent, kind: Kind::End, ..self.template },
            );
            for _ in 0..END_NOTICES {
                let _ = self.port.send(&target.address, &notice);
            }
        }
    }
}
