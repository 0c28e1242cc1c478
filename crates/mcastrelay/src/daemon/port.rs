//! One UDP socket on the relay's port: the shared one, or a neighbour's own.

use mcastrelay::{Class, Outbox, Path, Reason, Sending, Time};
use mcastsys::{raw, sockets};
use nix::errno::Errno;
use nix::libc::{in_addr, in_pktinfo, in6_addr, in6_pktinfo};
use nix::sys::socket::{ControlMessage, MsgFlags, SockaddrStorage, sendmsg, setsockopt, sockopt};
use std::io::{self, ErrorKind, IoSlice};
use std::net::{IpAddr, SocketAddr, SocketAddrV6, UdpSocket};
use std::os::fd::AsRawFd;

const BUFFER_BYTES: usize = 4 << 20;
/// The kernel's limits on one batch.
const MAX_SEGMENTS: usize = 64;
const MAX_BATCH_BYTES: usize = 65_000;
/// Filters, queues and captures take a batch for one packet, so only a busy tunnel makes any.
const BUSY_DATAGRAMS: usize = 500;
const BUSY_PERIOD: Time = Time::from_millis(50);

/// How many datagrams a socket has sent in this period, and in the one before.
#[derive(Default)]
pub struct Load {
    period_ends_at: Time,
    counts: [usize; 2],
}

impl Load {
    /// Counts datagrams, and says whether batches are worth it.
    pub fn add(&mut self, datagrams: usize, now: Time) -> bool {
        if now >= self.period_ends_at {
            let is_next = now < self.period_ends_at + BUSY_PERIOD;
            self.counts = [0, if is_next { self.counts[0] } else { 0 }];
            self.period_ends_at = now + BUSY_PERIOD;
        }
        self.counts[0] += datagrams;
        self.counts[1] >= BUSY_DATAGRAMS
    }
}

pub struct Port {
    pub socket: UdpSocket,
    /// `None` for the shared socket.
    pub path: Option<Path>,
    pub full_batches: u32,
    pub load: Load,
    is_ipv4: bool,
    dscp: u8,
    /// The route has refused a batch of datagrams of this length, as some devices do with all.
    refused_segment_bytes: usize,
    drops_counted: u64,
}

fn own_end(listen: SocketAddr, path: Option<Path>) -> SocketAddr {
    match path {
        Some(Path { local: Some(IpAddr::V6(ip)), remote: SocketAddr::V6(remote) }) => {
            SocketAddrV6::new(ip, listen.port(), 0, remote.scope_id()).into()
        }
        Some(Path { local: Some(ip), .. }) => SocketAddr::new(ip, listen.port()),
        _ => listen,
    }
}

impl Port {
    pub fn open(listen: SocketAddr, path: Option<Path>) -> io::Result<Self> {
        let (socket, is_ipv4) = (sockets::udp(listen)?, listen.is_ipv4());
        if !is_ipv4 {
            socket.set_only_v6(true)?;
        }
        raw::allow_fragments(&socket, is_ipv4, true)?;
        match (listen.ip().is_unspecified(), is_ipv4) {
            (false, _) => {}
            (true, true) => setsockopt(&socket, sockopt::Ipv4PacketInfo, &true)?,
            (true, false) => setsockopt(&socket, sockopt::Ipv6RecvPacketInfo, &true)?,
        }
        sockets::grow_receive_buffer(&socket, BUFFER_BYTES)?;
        sockets::grow_send_buffer(&socket, BUFFER_BYTES)?;
        setsockopt(&socket, sockopt::ReceiveTimestampns, &true)?;
        socket.set_nonblocking(true)?;
        // The first socket shares its port only once it has it, so that a second relay fails.
        socket.set_reuse_port(path.is_some())?;
        socket.bind(&own_end(listen, path).into())?;
        socket.set_reuse_port(true)?;
        path.map_or(Ok(()), |path| socket.connect(&path.remote.into()))?;
        Ok(Self {
            socket: socket.into(),
            path,
            full_batches: 0,
            load: Load::default(),
            is_ipv4,
            dscp: 0,
            refused_segment_bytes: usize::MAX,
            drops_counted: 0,
        })
    }

    /// Marks what is sent from now on. Most streams have one DSCP, so this is seldom a system call.
    pub fn mark(&mut self, dscp: u8) {
        if dscp != self.dscp {
            let field = i32::from(dscp << 2);
            let _ = match self.is_ipv4 {
                true => setsockopt(&self.socket, sockopt::Ipv4Tos, &field),
                false => setsockopt(&self.socket, sockopt::Ipv6TClass, &field),
            };
            self.dscp = dscp;
        }
    }

    fn send_by(&self, path: Path, datagram: &[u8]) -> io::Result<usize> {
        let send_with = |source: ControlMessage| {
            let (to, parts) = (SockaddrStorage::from(path.remote), [IoSlice::new(datagram)]);
            Ok(sendmsg(self.socket.as_raw_fd(), &parts, &[source], MsgFlags::empty(), Some(&to))?)
        };
        match path.local {
            _ if self.path.is_some() => self.socket.send(datagram),
            None => self.socket.send_to(datagram, path.remote),
            Some(IpAddr::V4(ip)) => send_with(ControlMessage::Ipv4PacketInfo(&in_pktinfo {
                ipi_ifindex: 0,
                ipi_spec_dst: in_addr { s_addr: ip.to_bits().to_be() },
                ipi_addr: in_addr { s_addr: 0 },
            })),
            Some(IpAddr::V6(ip)) => send_with(ControlMessage::Ipv6PacketInfo(&in6_pktinfo {
                ipi6_addr: in6_addr { s6_addr: ip.octets() },
                ipi6_ifindex: 0,
            })),
        }
    }

    /// Sends a datagram, and says whether that went as it should.
    pub fn send(&mut self, sending: Sending, datagram: &[u8]) -> bool {
        let is_probe = sending.class == Class::MtuProbe;
        self.mark(sending.dscp);
        if is_probe && raw::allow_fragments(&self.socket, self.is_ipv4, false).is_err() {
            return false;
        }
        let outcome = match self.send_by(sending.path, datagram) {
            // The error may be that of an earlier datagram, which ICMP has brought since.
            Err(error) if error.kind() != ErrorKind::WouldBlock => {
                self.send_by(sending.path, datagram)
            }
            outcome => outcome,
        };
        match is_probe {
            true => raw::allow_fragments(&self.socket, self.is_ipv4, true).is_ok(),
            false => outcome.is_ok(),
        }
    }

    /// Sends the first datagrams as one batch (GSO), which passes the kernel's stack once.
    ///
    /// All but the last of a batch must be equally long. Returns how many it has sent.
    pub fn send_batch(&mut self, datagrams: &[IoSlice]) -> usize {
        let bytes = datagrams[0].len();
        let most = datagrams.len().min(MAX_SEGMENTS).min(MAX_BATCH_BYTES / bytes);
        let equal = datagrams[..most].iter().take_while(|next| next.len() == bytes).count();
        let count = equal + usize::from(equal < most && datagrams[equal].len() < bytes);
        if count < 2 || bytes >= self.refused_segment_bytes {
            return 0;
        }
        let segment_bytes = bytes as u16;
        let (fd, size) =
            (self.socket.as_raw_fd(), [ControlMessage::UdpGsoSegments(&segment_bytes)]);
        match sendmsg::<()>(fd, &datagrams[..count], &size, MsgFlags::empty(), None) {
            Ok(_) => return count,
            Err(Errno::EIO | Errno::EINVAL | Errno::EMSGSIZE) => self.refused_segment_bytes = bytes,
            Err(_) => {}
        }
        0
    }

    pub fn count_drops(&mut self, out: &mut Outbox) {
        let drops = raw::socket_drops(&self.socket).unwrap_or(self.drops_counted);
        out.counters.count(Reason::AtSocket, drops.saturating_sub(self.drops_counted));
        self.drops_counted = drops;
    }
}
