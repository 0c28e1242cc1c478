//! The relay's side of its socket for programs.

use super::framed::Framed;
use super::log::log;
use super::poller::{Owner, Poller};
use mcastrelay::client::{self, Reply, Request};
use mcastrelay::{MAX_MESSAGE_BYTES, Peer, Reason, Status, Time};
use nix::sys::socket::{getsockopt, sockopt};
use nix::unistd::geteuid;
use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixListener;

const MAX_PROGRAMS: usize = 64;
const MAX_REQUEST_BYTES: usize = MAX_MESSAGE_BYTES + 1024;

struct Program {
    framed: Framed,
    wants_events: bool,
    port: Option<u16>,
}

pub struct Programs {
    listener: UnixListener,
    connected: BTreeMap<RawFd, Program>,
}

impl Program {
    fn tell(&mut self, reply: &Reply) {
        self.framed.push(client::join(reply, &[]), None);
    }

    fn serve(
        &mut self,
        request: &[u8],
        peer: &mut Peer,
        now: Time,
        status_of: &mut impl FnMut(&mut Peer, bool) -> Status,
    ) -> Result<(), String> {
        match client::split(request).map_err(|error| format!("bad request: {error}"))? {
            (Request::Status { brief }, _) => {
                self.tell(&Reply::Status(status_of(peer, brief).into()));
            }
            (Request::Events, _) => {
                self.wants_events = true;
                peer.initial_events().for_each(|event| self.tell(&Reply::Event(event)));
            }
            (Request::Listen { port }, _) => self.port = Some(port),
            (Request::Send { .. }, bytes) if bytes.len() > MAX_MESSAGE_BYTES => {
                return Err(format!("a message has at most {MAX_MESSAGE_BYTES} bytes"));
            }
            (Request::Send { to, port }, bytes) => {
                if let (Err(_), Some(to)) = (peer.send_message(to.as_ref(), port, bytes, now), &to)
                {
                    return Err(format!("no peer in this tree has the address {to}"));
                }
            }
        }
        Ok(())
    }
}

impl Programs {
    pub fn new(tap: &str, poller: &Poller) -> io::Result<Self> {
        let listener = client::socket::listen(tap)?;
        listener.set_nonblocking(true)?;
        poller.watch(&listener, Owner::Programs)?;
        Ok(Self { listener, connected: BTreeMap::new() })
    }

    fn accept(&mut self, poller: &Poller) -> io::Result<()> {
        let (stream, _) = self.listener.accept()?;
        // An abstract socket has no permissions of its own.
        let uid = getsockopt(&stream, sockopt::PeerCredentials)?.uid();
        let refusal = match uid == 0 || uid == geteuid().as_raw() {
            false => Some(client::socket::ONLY_ITS_USER.into()),
            true if self.connected.len() < MAX_PROGRAMS => None,
            true => Some(format!("the relay is serving its limit of {MAX_PROGRAMS} programs")),
        };
        let framed = Framed::new(stream.into(), MAX_REQUEST_BYTES, Owner::Programs, poller)?;
        let mut program = Program { framed, wants_events: false, port: None };
        if let Some(refusal) = refusal {
            program.tell(&Reply::Error(refusal));
            return program.framed.flush(poller, Time::ZERO);
        }
        self.connected.insert(program.framed.socket.as_raw_fd(), program);
        Ok(())
    }

    /// Accepts a program, or serves the requests of one.
    ///
    /// `status_of` returns the peer's status, brief or not, with what the kernel has counted.
    pub fn read(
        &mut self,
        fd: RawFd,
        peer: &mut Peer,
        poller: &Poller,
        now: Time,
        mut status_of: impl FnMut(&mut Peer, bool) -> Status,
    ) {
        let Some(program) = self.connected.get_mut(&fd) else {
            let _ = self.accept(poller);
            return;
        };
        let mut requests = Vec::new();
        let outcome = program.framed.read(|request| requests.push(request.to_vec()));
        for request in requests {
            if let Err(message) = program.serve(&request, peer, now, &mut status_of) {
                program.tell(&Reply::Error(message));
            }
        }
        if outcome.is_err() {
            self.connected.remove(&fd);
        }
    }

    /// Hands over the peer's events and messages.
    pub fn send(&mut self, peer: &mut Peer, poller: &Poller, now: Time) {
        for event in peer.out.events.drain(..) {
            log(&event);
            let reply = Reply::Event(event);
            self.connected
                .values_mut()
                .filter(|program| program.wants_events)
                .for_each(|program| program.tell(&reply));
        }
        for message in peer.out.messages.drain(..) {
            let frame = client::join(&Reply::Message { from: message.from }, &message.bytes);
            let listeners =
                self.connected.values_mut().filter(|program| program.port == Some(message.port));
            if listeners.map(|program| program.framed.push(&frame[..], Some(Time::MAX))).count()
                == 0
            {
                peer.out.counters.count(Reason::NoListener, 1);
            }
        }
        self.connected.retain(|_, program| {
            peer.out
                .counters
                .count(Reason::SlowListener, std::mem::take(&mut program.framed.dropped));
            program.framed.flush(poller, now).is_ok()
        });
    }
}
