//! Tunnels over TCP: the same datagrams, on one connection for each address.

use super::Tunnels;
use super::framed::Framed;
use super::poller::{Owner, Poller};
use crate::options::MAX_MTU;
use mcastrelay::{Class, Outbox, Path, Peer, Reason, Sending, Time};
use socket2::{Domain, Socket, Type};
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsRawFd, RawFd};

/// The limit on connections that carry no link. The oldest makes way.
const MAX_UNLINKED: usize = 256;
/// What waits in the kernel is beyond the queue limit's reach.
const UNSENT_BYTES: u32 = 16 << 10;

struct Connection {
    framed: Framed,
    address: SocketAddr,
    heard_at: Option<Time>,
    /// When it was made, or last carried a link.
    wanted_at: Time,
}

pub struct Tcp {
    listener: Socket,
    listen: SocketAddr,
    queue_limit: Time,
    timeout: Time,
    connections: BTreeMap<RawFd, Connection>,
    by_address: BTreeMap<SocketAddr, RawFd>,
    ended: Vec<SocketAddr>,
    dropped: u64,
    tended_at: Time,
}

impl Tcp {
    pub fn new(
        listen: SocketAddr,
        queue_limit: Time,
        timeout: Time,
        poller: &Poller,
    ) -> io::Result<Self> {
        let listener = Socket::new(Domain::for_address(listen), Type::STREAM.nonblocking(), None)?;
        listener.set_reuse_address(true)?;
        if listen.is_ipv6() {
            listener.set_only_v6(true)?;
        }
        listener.bind(&listen.into())?;
        listener.listen(1024)?;
        poller.watch(&listener, Owner::Tunnels)?;
        let (connections, by_address, ended) = Default::default();
        Ok(Self {
            listener,
            listen,
            queue_limit,
            timeout,
            connections,
            by_address,
            ended,
            dropped: 0,
            tended_at: Time::ZERO,
        })
    }

    fn add(
        &mut self,
        socket: Socket,
        address: SocketAddr,
        poller: &Poller,
        now: Time,
    ) -> io::Result<()> {
        socket.set_tcp_nodelay(true)?;
        socket.set_tcp_notsent_lowat(UNSENT_BYTES)?;
        let (fd, framed) =
            (socket.as_raw_fd(), Framed::new(socket, MAX_MTU.into(), Owner::Tunnels, poller)?);
        if let Some(&older) = self.by_address.get(&address) {
            self.end(older);
        }
        self.by_address.insert(address, fd);
        self.connections.insert(fd, Connection { framed, address, heard_at: None, wanted_at: now });
        Ok(())
    }

    fn dial(&mut self, address: SocketAddr, poller: &Poller, now: Time) -> io::Result<()> {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
        socket.bind(&SocketAddr::new(self.listen.ip(), 0).into())?;
        match socket.connect(&address.into()) {
            Err(error) if error.raw_os_error() != Some(nix::libc::EINPROGRESS) => Err(error),
            _ => self.add(socket, address, poller, now),
        }
    }

    /// Ends a link's connection that has fallen silent. After a change of address TCP would go on
    /// trying for minutes, and the probes for the parent would wait in it.
    fn end_if_stuck(&mut self, address: SocketAddr, now: Time) {
        let Some(&fd) = self.by_address.get(&address) else { return };
        let Connection { heard_at, wanted_at, .. } = self.connections[&fd];
        // A little early, so that the first probe is not the one that waits.
        let silent_at = heard_at.map_or(Time::MAX, |at| at + self.timeout * 9 / 10);
        if wanted_at == self.tended_at && now >= silent_at {
            self.end(fd);
        }
    }

    fn end(&mut self, fd: RawFd) {
        if let Some(connection) = self.connections.remove(&fd) {
            self.by_address.remove(&connection.address);
            self.ended.push(connection.address);
            self.dropped += connection.framed.dropped;
        }
    }
}

impl Tunnels for Tcp {
    fn read(
        &mut self,
        fd: RawFd,
        poller: &Poller,
        _: bool,
        take: &mut dyn FnMut(Path, &mut [u8], bool),
    ) {
        if fd == self.listener.as_raw_fd() {
            if let Ok((socket, Some(address))) =
                self.listener.accept().map(|(socket, from)| (socket, from.as_socket()))
            {
                let _ = self.add(socket, address, poller, poller.now());
            }
        } else if let Some(Connection { framed, address, heard_at, .. }) =
            self.connections.get_mut(&fd)
        {
            let now = poller.now();
            let outcome = framed.read(|datagram| {
                *heard_at = Some(now);
                take((*address).into(), datagram, false);
            });
            if outcome.is_err() {
                self.end(fd);
            }
        }
    }

    fn send(&mut self, out: &mut Outbox, poller: &Poller, now: Time) {
        for (Sending { path: Path { remote: to, .. }, class, .. }, datagram) in out.datagrams.iter()
        {
            if class == Class::Opening {
                self.end_if_stuck(to, now);
            }
            if class == Class::Opening && !self.by_address.contains_key(&to) {
                let _ = self.dial(to, poller, now);
            }
            let expires_at = (class == Class::Data).then(|| now + self.queue_limit);
            match self.by_address.get(&to).and_then(|fd| self.connections.get_mut(fd)) {
                Some(connection) => connection.framed.push(datagram, expires_at),
                None => out.counters.count(Reason::SendFailed, 1),
            }
        }
        let flushed = self
            .connections
            .iter_mut()
            .map(|(fd, connection)| (*fd, connection.framed.flush(poller, now)));
        let broken: Vec<_> = flushed.filter(|(_, outcome)| outcome.is_err()).collect();
        broken.into_iter().for_each(|(fd, _)| self.end(fd));
    }

    fn sync_with_links(&mut self, peer: &mut Peer, _: &Poller, now: Time) {
        if now > self.tended_at + self.timeout / 8
            || self.connections.len() > MAX_UNLINKED + peer.neighbours().count()
        {
            self.tended_at = now;
            let neighbours: BTreeSet<_> = peer.neighbours().map(|path| path.remote).collect();
            let mut unlinked = Vec::new();
            for (fd, connection) in &mut self.connections {
                if neighbours.contains(&connection.address) {
                    connection.wanted_at = now;
                } else {
                    // A new try finds a healed path sooner than TCP's own retries would.
                    let idle_timeout =
                        self.timeout * if connection.heard_at.is_some() { 8 } else { 1 };
                    unlinked.push((connection.wanted_at + idle_timeout, *fd));
                }
            }
            unlinked.sort_unstable_by(|one, other| other.cmp(one));
            for (place, (ends_at, fd)) in unlinked.into_iter().enumerate() {
                if place >= MAX_UNLINKED || ends_at < now {
                    self.end(fd);
                }
            }
        }
        self.ended.drain(..).for_each(|address| peer.disconnect(address, now));
    }

    fn count_drops(&mut self, out: &mut Outbox) {
        let counts = self.connections.values_mut().map(|connection| &mut connection.framed.dropped);
        out.counters
            .count(Reason::SlowPeer, counts.chain([&mut self.dropped]).map(std::mem::take).sum());
    }
}
