//! Which datagrams the host's own IP stack accepts.
//!
//! A raw UDP socket gets a copy of each, after rp_filter, reassembly, the check of the membership
//! and the firewall's input chain. It takes nothing away from other sockets.

use super::Order;
use crate::clock;
use anyhow::Context;
use etherparse::UdpHeader;
use mcastsys::{raw, sockets};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{
    ControlMessageOwned, MsgFlags, MultiHeaders, SockaddrStorage, recvmmsg, setsockopt, sockopt,
};
use nix::sys::time::{TimeSpec, TimeValLike};
use socket2::{Domain, Protocol, Socket, Type};
use std::io::IoSliceMut;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use xxhash_rust::xxh3::xxh3_64_with_seed;

const BATCH: usize = 64;
/// A flood must not keep the tap from its other work.
const MOST_BATCHES: usize = 4096;
const COMPARED_BYTES: usize = 64;
/// The longest IPv4 header, UDP's, and what is compared of the payload.
const SLOT_BYTES: usize = 60 + UdpHeader::LEN + COMPARED_BYTES;
/// A small buffer is emptied as often as an eighth of it would fill at 200,000 packets/s.
const BUFFER_BYTES_PER_SECOND: f64 = 8.0 * 200_000.0 * 2304.0;

/// A datagram that the stack has accepted. Its time is that of its frame at the port.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Accepted {
    pub fingerprint: u64,
    pub at_ns: i64,
}

/// Returns a hash of what both a frame and its copy show. `device` is a place among the ports.
pub fn fingerprint(device: usize, from: SocketAddr, to: SocketAddr, payload: &[u8]) -> u64 {
    let bits = |address: SocketAddr| match address.ip() {
        IpAddr::V4(ip) => u128::from(ip.to_bits()),
        IpAddr::V6(ip) => ip.to_bits(),
    };
    let ports = (device as u64) << 32 | u64::from(from.port()) << 16 | u64::from(to.port());
    let addresses = [bits(from), bits(to)].map(u128::to_ne_bytes);
    let flow = xxh3_64_with_seed(addresses.as_flattened(), ports);
    xxh3_64_with_seed(&payload[..payload.len().min(COMPARED_BYTES)], flow)
}

/// The raw socket of one group on one port.
struct Listener {
    socket: Socket,
    device: usize,
    group: IpAddr,
}

impl Listener {
    fn open(device: usize, name: &str, group: IpAddr) -> std::io::Result<Self> {
        let address = SocketAddr::new(group, 0);
        let socket = Socket::new(Domain::for_address(address), Type::RAW, Some(Protocol::UDP))?;
        socket.bind_device(Some(name.as_bytes()))?;
        socket.bind(&address.into())?;
        setsockopt(&socket, sockopt::ReceiveTimestampns, &true)?;
        Ok(Self { socket, device, group })
    }

    fn fingerprint_of(&self, source: IpAddr, packet: &[u8]) -> Option<u64> {
        // Only IPv4's raw sockets hand over the IP header.
        let start = if source.is_ipv4() { 4 * usize::from(packet.first()? & 0x0f) } else { 0 };
        let (header, rest) = UdpHeader::from_slice(packet.get(start..)?).ok()?;
        let length = usize::from(header.length).checked_sub(UdpHeader::LEN)?.min(rest.len());
        let from = SocketAddr::new(source, header.source_port);
        let to = SocketAddr::new(self.group, header.destination_port);
        Some(fingerprint(self.device, from, to, &rest[..length]))
    }

    fn drain(&self, accepted: &mut Vec<Accepted>) -> nix::Result<()> {
        let notes = Some(nix::cmsg_space!(TimeSpec));
        let mut headers = MultiHeaders::<SockaddrStorage>::preallocate(BATCH, notes);
        let (mut slots, fd) = ([[0; SLOT_BYTES]; BATCH], self.socket.as_raw_fd());
        for _ in 0..MOST_BATCHES {
            let mut slots = slots.each_mut().map(|slot| [IoSliceMut::new(slot)]);
            let flags = MsgFlags::MSG_DONTWAIT;
            let messages = match recvmmsg(fd, &mut headers, &mut slots, flags, None) {
                Err(Errno::EAGAIN) => break,
                other => other?,
            };
            let mut count = 0;
            for message in messages {
                count += 1;
                let source = message.address.as_ref().and_then(sockets::to_socket_addr);
                let packet = message.iovs().next().unwrap_or_default();
                let fingerprint = source.and_then(|from| self.fingerprint_of(from.ip(), packet));
                if let (Some(fingerprint), Some(ControlMessageOwned::ScmTimestampns(time))) =
                    (fingerprint, message.cmsgs()?.next())
                {
                    let at_ns = clock::of_kernel(time.num_nanoseconds());
                    accepted.push(Accepted { fingerprint, at_ns });
                }
            }
            if count < BATCH {
                break;
            }
        }
        Ok(())
    }
}

pub struct Copies {
    listeners: Vec<Listener>,
    accepted: Mutex<Vec<Accepted>>,
}

impl Copies {
    pub fn open(order: &Order) -> anyhow::Result<Arc<Self>> {
        let (mut listeners, mut small_buffer) = (Vec::new(), None);
        for (device, port) in order.ports.iter().enumerate().filter(|(_, port)| !port.outgoing) {
            for group in order.groups.keys() {
                let listener = Listener::open(device, &port.name, *group)
                    .with_context(|| format!("cannot open a raw socket on {}", port.name))?;
                // The kernel charges a socket more for a packet than it takes in a ring.
                let wanted = 4 * port.ring_bytes;
                let granted = sockets::grow_receive_buffer(&listener.socket, wanted)?;
                small_buffer = small_buffer.or((granted < wanted).then_some(granted));
                listeners.push(listener);
            }
        }
        let copies = Arc::new(Self { listeners, accepted: Mutex::default() });
        if let Some(bytes) = small_buffer {
            let rest = Duration::from_secs_f64(bytes as f64 / BUFFER_BYTES_PER_SECOND);
            let copies = Arc::clone(&copies);
            // If this fails, the sockets overflow, and the tap tells of that.
            std::thread::spawn(move || -> nix::Result<()> {
                loop {
                    copies.drain(PollTimeout::NONE)?;
                    std::thread::sleep(rest);
                }
            });
        }
        Ok(copies)
    }

    fn drain(&self, timeout: PollTimeout) -> nix::Result<()> {
        let sockets = self.listeners.iter().map(|listener| listener.socket.as_fd());
        let mut polled: Vec<_> = sockets.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        while poll(&mut polled, timeout) == Err(Errno::EINTR) {}
        let mut accepted = self.accepted.lock().expect("a panic ends the program");
        let mut ready = self.listeners.iter().zip(&polled).filter(|(_, fd)| fd.any() == Some(true));
        ready.try_for_each(|(listener, _)| listener.drain(&mut accepted))
    }

    /// Returns the copies since the last call, and how many have ever found no room.
    pub fn take(&self) -> anyhow::Result<(Vec<Accepted>, u64)> {
        self.drain(PollTimeout::ZERO).context("cannot read a raw socket")?;
        let accepted =
            std::mem::take(&mut *self.accepted.lock().expect("a panic ends the program"));
        let drops = self.listeners.iter().map(|listener| raw::socket_drops(&listener.socket));
        Ok((accepted, drops.sum::<Result<_, _>>()?))
    }
}
