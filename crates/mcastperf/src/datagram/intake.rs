//! Where packets come in: in batches, each with its time of arrival.

use super::endpoint::{self, Endpoint};
use super::outlet::BATCH as SEGMENTS;
use crate::clock;
use anyhow::Context;
use mcastrelay::Reason;
use mcastrelay::client::{Client, Reply, Request};
use mcastsys::events::readable;
use mcastsys::{proc_net, raw, refuse, sockets};
use nix::errno::Errno;
use nix::libc;
use nix::sys::socket::{
    ControlMessageOwned, MsgFlags, MultiHeaders, SockaddrStorage, recvmmsg, setsockopt, sockopt,
};
use nix::sys::time::{TimeSpec, TimeValLike};
use socket2::Socket;
use std::io::IoSliceMut;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::time::Duration;

const BATCH: usize = 64;
const SLOT_BYTES: usize = 1 << 16;
pub const BUFFER_BYTES: u32 = 32 << 20;
/// Linux's default for net.ipv4.igmp_max_memberships.
const GROUPS_PER_SOCKET: u32 = 20;

pub struct Arrival<'a> {
    pub bytes: &'a [u8],
    pub at_ns: i64,
    pub from: &'a Endpoint,
    /// The address of ours that it was sent to, if the intake was asked to note that.
    pub to: Option<IpAddr>,
}

/// What was thrown away on this host, since the intake was opened.
#[derive(Clone, Copy, Default)]
pub struct Discards {
    pub overflows: u64,
    pub checksum_errors: Option<u64>,
}

pub struct Listening {
    pub at: Endpoint,
    pub groups: u32,
    pub source: Option<IpAddr>,
    pub interface: u32,
    pub buffer: u32,
    /// Whether to take a sender's GSO batches whole.
    pub gro: bool,
}

pub enum Intake {
    Socket(SocketIntake),
    Overlay { relay: Client, port: u16, dropped_before: u64 },
}

pub struct SocketIntake {
    pub socket: Socket,
    memberships: Vec<Socket>,
    slots: Vec<u8>,
    headers: MultiHeaders<SockaddrStorage>,
    counters_at_start: Option<UdpErrors>,
    is_ipv4: bool,
    gro: bool,
    pub buffer_bytes: usize,
    taken: u64,
}

fn headers() -> MultiHeaders<SockaddrStorage> {
    MultiHeaders::preallocate(BATCH, Some(nix::cmsg_space!(TimeSpec, i32, libc::in6_pktinfo)))
}

impl SocketIntake {
    /// Makes an intake of a socket that is bound already.
    pub fn of(socket: Socket, buffer: u32) -> anyhow::Result<Self> {
        setsockopt(&socket, sockopt::ReceiveTimestampns, &true)?;
        let is_ipv4 = socket.local_addr()?.is_ipv4();
        Ok(Self {
            buffer_bytes: sockets::grow_receive_buffer(&socket, buffer as usize)?,
            socket,
            memberships: Vec::new(),
            slots: vec![0; BATCH * SLOT_BYTES],
            headers: headers(),
            counters_at_start: UdpErrors::read(is_ipv4),
            is_ipv4,
            gro: false,
            taken: 0,
        })
    }

    fn open(address: SocketAddr, wanted: &Listening) -> anyhow::Result<Self> {
        let socket = sockets::udp(address).context("cannot open a UDP socket")?;
        // Group members share a port. Two unicast receivers would steal each other's packets.
        socket.set_reuse_address(address.ip().is_multicast())?;
        let mut bound = address;
        if wanted.groups > 1 {
            bound.set_ip(endpoint::any_like(address));
        } else if let SocketAddr::V6(bound) = &mut bound {
            bound.set_scope_id(bound.scope_id().max(wanted.interface));
        } else {
            // Without this, another socket's join on another interface would deliver here too.
            socket.set_multicast_all_v4(false)?;
        }
        socket.bind(&bound.into()).with_context(|| format!("cannot listen on {address}"))?;
        let mut intake = Self::of(socket, wanted.buffer)?;
        if wanted.gro {
            setsockopt(&intake.socket, sockopt::UdpGroSegment, &true)
                .context("this kernel has no UDP GRO")?;
            intake.gro = true;
        }
        for _ in 1..wanted.groups.div_ceil(GROUPS_PER_SOCKET) {
            intake.memberships.push(sockets::udp(address)?);
        }
        intake.set_membership(wanted, true)?;
        Ok(intake)
    }

    pub fn note_destinations(&mut self) -> nix::Result<()> {
        match self.is_ipv4 {
            true => setsockopt(&self.socket, sockopt::Ipv4PacketInfo, &true),
            false => setsockopt(&self.socket, sockopt::Ipv6RecvPacketInfo, &true),
        }
    }

    pub fn set_membership(&self, wanted: &Listening, is_member: bool) -> anyhow::Result<()> {
        let Some(first) = wanted.at.group() else { return Ok(()) };
        let verb = if is_member { "join" } else { "leave" };
        for index in 0..wanted.groups {
            let member = match index / GROUPS_PER_SOCKET {
                0 => &self.socket,
                number => &self.memberships[number as usize - 1],
            };
            let group = endpoint::nth(first, index);
            raw::set_membership(member, is_member, group, wanted.source, wanted.interface)
                .with_context(|| {
                    format!("cannot {verb} {group} (without a route for it, name an --interface)")
                })?;
        }
        Ok(())
    }

    fn drain(
        &mut self,
        mut take: impl FnMut(Arrival) -> anyhow::Result<()>,
    ) -> anyhow::Result<bool> {
        let mut slots: Vec<_> =
            self.slots.chunks_mut(SLOT_BYTES).map(|slot| [IoSliceMut::new(slot)]).collect();
        let fd = self.socket.as_raw_fd();
        let messages =
            match recvmmsg(fd, &mut self.headers, &mut slots, MsgFlags::MSG_DONTWAIT, None) {
                Err(Errno::EAGAIN | Errno::EINTR | Errno::ECONNREFUSED | Errno::EHOSTUNREACH) => {
                    return Ok(true);
                }
                other => other.context("cannot receive")?,
            };
        let (mut taken, mut needs_room) = (0, false);
        for message in messages {
            let (mut at_ns, mut segment, mut to) = (None, None, None);
            for note in message.cmsgs()? {
                match note {
                    ControlMessageOwned::ScmTimestampns(time) => {
                        at_ns = Some(clock::of_kernel(time.num_nanoseconds()))
                    }
                    ControlMessageOwned::UdpGroSegments(bytes) => segment = Some(bytes as usize),
                    ControlMessageOwned::Ipv4PacketInfo(info) => {
                        to = Some(IpAddr::from(info.ipi_spec_dst.s_addr.to_ne_bytes()))
                    }
                    ControlMessageOwned::Ipv6PacketInfo(info) => {
                        to = Some(IpAddr::from(info.ipi6_addr.s6_addr))
                    }
                    _ => {}
                }
            }
            needs_room |= self.gro && segment.is_none();
            let at_ns = at_ns.context("the kernel gave no time of arrival")?;
            let from = message
                .address
                .as_ref()
                .and_then(sockets::to_socket_addr)
                .context("a packet has no source")?;
            let (from, whole) = (&Endpoint::Ip(from), message.iovs().next().unwrap_or_default());
            match segment {
                Some(length) => whole
                    .chunks(length.max(1))
                    .try_for_each(|bytes| take(Arrival { bytes, at_ns, from, to }))?,
                None => take(Arrival { bytes: whole, at_ns, from, to })?,
            }
            taken += 1;
        }
        // The kernel shrinks a header's room for notes to what it has used.
        if needs_room {
            self.headers = headers();
        }
        self.taken += taken as u64;
        Ok(taken < BATCH)
    }

    /// Returns what this host has thrown away since the intake was opened.
    ///
    /// The socket counts overflows and bad checksums as one; the namespace's counters part them.
    fn discards(&self) -> anyhow::Result<Discards> {
        let drops = raw::socket_drops(&self.socket).context("cannot read the socket's drops")?;
        let packets_in_each = if self.gro { SEGMENTS as u64 } else { 1 };
        Ok(match self.counters_at_start.zip(UdpErrors::read(self.is_ipv4)) {
            Some((before, after)) => Discards {
                overflows: drops.min(after.overflows.saturating_sub(before.overflows))
                    * packets_in_each,
                checksum_errors: Some(after.checksums.saturating_sub(before.checksums)),
            },
            None => Discards { overflows: drops * packets_in_each, checksum_errors: None },
        })
    }
}

fn unread_messages(relay: &mut Client) -> anyhow::Result<u64> {
    Ok(relay.status(true)?.drops.get(&Reason::SlowListener).copied().unwrap_or(0))
}

impl Intake {
    pub fn open(wanted: &Listening) -> anyhow::Result<Self> {
        wanted.at.check_groups(wanted.groups)?;
        if wanted.source.is_some_and(|source| {
            wanted.at.group().is_none_or(|group| source.is_ipv4() != group.is_ipv4())
        }) {
            refuse!("--source needs a multicast group of its own address family");
        }
        match wanted.at {
            Endpoint::Ip(address) => SocketIntake::open(address, wanted).map(Self::Socket),
            Endpoint::Overlay(_, port) => Self::of_overlay(port),
        }
    }

    pub fn of_overlay(port: u16) -> anyhow::Result<Self> {
        let mut relay = Client::connect(None)?;
        relay.ask(&Request::Listen { port }, &[])?;
        Ok(Self::Overlay { dropped_before: unread_messages(&mut relay)?, relay, port })
    }

    /// Hands over up to a batch of what is waiting, and says whether that was all.
    pub fn drain(
        &mut self,
        mut take: impl FnMut(Arrival) -> anyhow::Result<()>,
    ) -> anyhow::Result<bool> {
        let (relay, port) = match self {
            Self::Socket(intake) => return intake.drain(take),
            Self::Overlay { relay, port, .. } => (relay, *port),
        };
        for _ in 0..BATCH {
            if readable([Some(relay.as_fd())], Some(Duration::ZERO))? == [false] {
                return Ok(true);
            }
            if let (Reply::Message { from }, bytes) = relay.reply()? {
                let from = &Endpoint::Overlay(Some(from), port);
                take(Arrival { bytes: &bytes, at_ns: clock::wall_ns(), from, to: None })?;
            }
        }
        Ok(false)
    }

    /// Returns how many datagrams, or batches of GRO, have been read from its socket.
    pub fn taken(&self) -> u64 {
        if let Self::Socket(intake) = self { intake.taken } else { 0 }
    }

    pub fn discards(&self) -> anyhow::Result<Discards> {
        match self {
            Self::Socket(intake) => intake.discards(),
            Self::Overlay { dropped_before, .. } => {
                let overflows =
                    unread_messages(&mut Client::connect(None)?)?.saturating_sub(*dropped_before);
                Ok(Discards { overflows, checksum_errors: None })
            }
        }
    }
}

impl AsFd for Intake {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match self {
            Self::Socket(intake) => intake.socket.as_fd(),
            Self::Overlay { relay, .. } => relay.as_fd(),
        }
    }
}

#[derive(Clone, Copy)]
struct UdpErrors {
    overflows: u64,
    checksums: u64,
}

impl UdpErrors {
    fn read(ipv4: bool) -> Option<Self> {
        let (counters, udp) = (proc_net::counters().ok()?, if ipv4 { "Udp" } else { "Udp6" });
        let counter = |name: &str| counters.get(&format!("{udp}{name}")).copied();
        let overflows = counter("RcvbufErrors")? + counter("MemErrors").unwrap_or(0);
        Some(Self { overflows, checksums: counter("InCsumErrors")? })
    }
}
