//! Tunnels over UDP. Each neighbour has a socket of its own on the same port, so that a slow one
//! can fill only its own buffer.

use super::poller::{Owner, Poller};
use super::port::Port;
use super::{STANDING_BATCHES, Tunnels};
use crate::options::MAX_MTU;
use mcastrelay::{Class, Outbox, Path, Peer, Reason, Sending, Time};
use mcastsys::sockets;
use nix::libc::in6_pktinfo;
use nix::sys::socket::{
    ControlMessage, ControlMessageOwned, MsgFlags, MultiHeaders, RecvMsg, SockaddrStorage,
    recvmmsg, sendmmsg,
};
use nix::sys::time::TimeSpec;
use std::collections::BTreeMap;
use std::io::{self, IoSlice, IoSliceMut};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsRawFd, RawFd};
use std::time::UNIX_EPOCH;

const BATCH: usize = 32;
const SLOT_BYTES: usize = MAX_MTU as usize;
/// Up to this many datagrams are not worth sorting into batches.
const MAX_UNBATCHED: usize = 3;

pub struct Udp {
    listen: SocketAddr,
    queue_limit: Time,
    /// Whether datagrams may leave as one batch, which a queue may then drop as one.
    batches: bool,
    shared: RawFd,
    ports: BTreeMap<RawFd, Port>,
    connected: BTreeMap<Path, RawFd>,
    slots: Box<[[u8; SLOT_BYTES]]>,
    receiving: MultiHeaders<SockaddrStorage>,
    sending: MultiHeaders<()>,
}

/// Returns a datagram's path, and when it came, as a time since 1970.
fn arrival(message: &RecvMsg<SockaddrStorage>) -> Option<(Path, Time)> {
    let mut path = Path::from(sockets::to_socket_addr(message.address.as_ref()?)?);
    let mut came_at = Time::MAX;
    for note in message.cmsgs().into_iter().flatten() {
        match note {
            ControlMessageOwned::ScmTimestampns(time) => came_at = time.into(),
            ControlMessageOwned::Ipv4PacketInfo(info) => {
                path.local = Some(IpAddr::from(info.ipi_spec_dst.s_addr.to_ne_bytes()));
            }
            ControlMessageOwned::Ipv6PacketInfo(info) => {
                path.local = Some(IpAddr::from(info.ipi6_addr.s6_addr));
            }
            _ => {}
        }
    }
    Some((path, came_at))
}

impl Udp {
    pub fn new(
        listen: SocketAddr,
        queue_limit: Time,
        batches: bool,
        poller: &Poller,
    ) -> io::Result<Self> {
        let mut udp = Self {
            listen,
            queue_limit,
            batches,
            shared: -1,
            ports: BTreeMap::new(),
            connected: BTreeMap::new(),
            slots: vec![[0; SLOT_BYTES]; BATCH].into(),
            receiving: MultiHeaders::preallocate(
                BATCH,
                Some(nix::cmsg_space!(TimeSpec, in6_pktinfo)),
            ),
            sending: MultiHeaders::preallocate(BATCH, None),
        };
        udp.shared = udp.open(None, poller)?;
        Ok(udp)
    }

    fn open(&mut self, path: Option<Path>, poller: &Poller) -> io::Result<RawFd> {
        let port = Port::open(self.listen, path)?;
        poller.watch(&port.socket, Owner::Tunnels)?;
        let fd = port.socket.as_raw_fd();
        self.ports.insert(fd, port);
        Ok(fd)
    }

    /// Sends datagrams that go the same way, and returns how many could not be sent.
    fn send_all(&mut self, sending: Sending, mut datagrams: &[IoSlice], now: Time) -> u64 {
        let own = self.connected.get(&sending.path).filter(|_| sending.class != Class::Opening);
        let fd = *own.unwrap_or(&self.shared);
        let Some(port) = self.ports.get_mut(&fd) else { return datagrams.len() as u64 };
        let (mut failed, is_busy) = (0, port.load.add(datagrams.len(), now));
        while let [first, rest @ ..] = datagrams {
            let mut sent = 0;
            if fd != self.shared && sending.class == Class::Data && !rest.is_empty() {
                port.mark(sending.dscp);
                if self.batches && is_busy {
                    sent = port.send_batch(datagrams);
                }
                if sent == 0 {
                    let each: Vec<_> = datagrams.iter().take(BATCH).map(|one| [*one]).collect();
                    let nothing: [ControlMessage; 0] = [];
                    sent = sendmmsg(
                        fd,
                        &mut self.sending,
                        &each,
                        [None; BATCH],
                        nothing,
                        MsgFlags::empty(),
                    )
                    .map_or(0, Iterator::count);
                }
            }
            failed += u64::from(sent == 0 && !port.send(sending, first));
            datagrams = &datagrams[sent.max(1)..];
        }
        failed
    }
}

impl Tunnels for Udp {
    fn read(
        &mut self,
        fd: RawFd,
        _: &Poller,
        is_idle: bool,
        take: &mut dyn FnMut(Path, &mut [u8], bool),
    ) {
        let Some(port) = self.ports.get_mut(&fd) else { return };
        if let Some(Path { local, .. }) = port.path.filter(|_| is_idle) {
            if let Ok((length, remote)) = port.socket.recv_from(&mut self.slots[0]) {
                take(Path { remote, local }, &mut self.slots[0][..length], false);
            }
            return;
        }
        let mut arrived = [(None, 0); BATCH];
        let mut slots = self.slots.iter_mut().map(|slot| [IoSliceMut::new(slot)]);
        let mut slots: [_; BATCH] = std::array::from_fn(|_| slots.next().expect("one for each"));
        // An ICMP error says no more than the silence that follows it.
        let Ok(messages) = recvmmsg(fd, &mut self.receiving, &mut slots, MsgFlags::empty(), None)
        else {
            return;
        };
        let oldest = (port.full_batches >= STANDING_BATCHES)
            .then(|| UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(self.queue_limit));
        let mut count = 0;
        for (entry, message) in arrived.iter_mut().zip(messages) {
            *entry = (arrival(&message), message.bytes);
            count += 1;
        }
        port.full_batches = if count == BATCH { port.full_batches.saturating_add(1) } else { 0 };
        for (slot, (arrival, length)) in self.slots.iter_mut().zip(&arrived[..count]) {
            if let Some((path, came_at)) = *arrival {
                take(path, &mut slot[..*length], oldest.is_some_and(|oldest| came_at < oldest));
            }
        }
    }

    fn send(&mut self, out: &mut Outbox, _: &Poller, now: Time) {
        let mut failed = 0;
        if out.datagrams.iter().len() <= MAX_UNBATCHED {
            for (sending, bytes) in out.datagrams.iter() {
                failed += self.send_all(sending, &[IoSlice::new(bytes)], now);
            }
        } else {
            let mut datagrams: Vec<_> = out.datagrams.iter().collect();
            datagrams.sort_by_key(|(sending, _)| sending.path.remote);
            for run in datagrams.chunk_by(|one, other| one.0 == other.0) {
                let slices: Vec<_> = run.iter().map(|(_, bytes)| IoSlice::new(bytes)).collect();
                failed += self.send_all(run[0].0, &slices, now);
            }
        }
        out.counters.count(Reason::SendFailed, failed);
    }

    fn sync_with_links(&mut self, peer: &mut Peer, poller: &Poller, _: Time) {
        if peer.out.events.is_empty() {
            return;
        }
        let mut unwanted = std::mem::take(&mut self.connected);
        for path in peer.neighbours() {
            if !self.connected.contains_key(&path) {
                // Without one, as when there is no route just now, the shared socket serves.
                let fd = unwanted.remove(&path).or_else(|| self.open(Some(path), poller).ok());
                self.connected.extend(fd.map(|fd| (path, fd)));
            }
        }
        for mut port in unwanted.values().filter_map(|fd| self.ports.remove(fd)) {
            port.count_drops(&mut peer.out);
        }
    }

    fn count_drops(&mut self, out: &mut Outbox) {
        self.ports.values_mut().for_each(|port| port.count_drops(out));
    }
}
