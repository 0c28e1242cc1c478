//! The server's side of the tests that use datagrams. Each lasts as long as its connection.

use crate::clock::{self, wall_ns};
use crate::control::{Accepted, Channel, Proposal, Reply, Request, UdpTerms, Way};
use crate::datagram::acks::Acknowledger;
use crate::datagram::endpoint::Endpoint;
use crate::datagram::intake::{BUFFER_BYTES, Intake, Listening};
use crate::datagram::reception::{End, Reception, Wanted};
use crate::media;
use anyhow::{Context, bail};
use mcastsys::events::{Stop, readable};
use serde::Serialize;
use std::fmt;
use std::io::{BufWriter, ErrorKind, Write};
use std::net::{SocketAddr, UdpSocket};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};
use uuid::Uuid;
use zerocopy::IntoBytes;

const UDP_PORTS: usize = 4096;
const LINGER: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
pub struct Settings {
    pub port: u16,
    pub interface: u32,
    pub longest: Duration,
}

#[derive(Serialize)]
pub struct Served {
    test: &'static str,
    id: Uuid,
    remote: SocketAddr,
    packets: u64,
}

impl fmt::Display for Served {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {}: {} packets", self.test, self.remote, self.packets)
    }
}

struct Session<'a> {
    channel: &'a mut Channel,
    settings: Settings,
    stop: &'a Stop,
    id: Uuid,
    ends_at: Instant,
}

impl Session<'_> {
    /// Binds the first free port, and returns the result with that port.
    ///
    /// It uses the address that the client has connected to, so that answers come from it too.
    fn on_free_port<T>(
        &self,
        bind: impl Fn(SocketAddr) -> anyhow::Result<T>,
    ) -> anyhow::Result<(T, u16)> {
        let mut address = self.channel.local;
        for port in (self.settings.port..=u16::MAX).take(UDP_PORTS) {
            address.set_port(port);
            match bind(address) {
                Err(error)
                    if error.downcast_ref().is_some_and(|error: &std::io::Error| {
                        error.kind() == ErrorKind::AddrInUse
                    }) => {}
                other => return Ok((other?, port)),
            }
        }
        bail!("no UDP port is free")
    }

    fn accept(&mut self, accepted: Accepted) -> anyhow::Result<()> {
        self.channel.say(&Reply::Accepted(Accepted {
            id: self.id,
            clock: clock::identity(),
            ..accepted
        }))
    }

    fn open_socket(&mut self) -> anyhow::Result<UdpSocket> {
        let (socket, udp_port) = self.on_free_port(|address| Ok(UdpSocket::bind(address)?))?;
        socket.set_nonblocking(true)?;
        self.accept(Accepted { udp_port, ..Accepted::default() })?;
        Ok(socket)
    }

    /// Returns the next datagram from the client's address, or `None` once it has hung up.
    fn next_datagram(
        &self,
        socket: &UdpSocket,
        buffer: &mut [u8],
    ) -> anyhow::Result<Option<(usize, SocketAddr)>> {
        loop {
            let left = self
                .ends_at
                .checked_duration_since(Instant::now())
                .context("it has run past --max-duration")?;
            match readable(
                [self.stop.as_fd(), self.channel.as_fd(), socket.as_fd()].map(Some),
                Some(left),
            )? {
                [true, _, _] | [_, true, _] => return Ok(None),
                _ => match socket.recv_from(buffer) {
                    Ok((length, from)) if from.ip() == self.channel.peer.ip() => {
                        return Ok(Some((length, from)));
                    }
                    _ => {}
                },
            }
        }
    }

    fn echo(&mut self) -> anyhow::Result<u64> {
        let (socket, mut buffer, mut echoed) = (self.open_socket()?, vec![0; 1 << 16], 0);
        while let Some((length, from)) = self.next_datagram(&socket, &mut buffer)? {
            echoed += u64::from(socket.send_to(&buffer[..length], from).is_ok());
        }
        Ok(echoed)
    }

    /// Sends a media stream, only to where a datagram with the test's id has come from.
    fn stream(&mut self, terms: &media::Terms) -> anyhow::Result<u64> {
        let (socket, mut buffer) = (self.open_socket()?, [0; 17]);
        while let Some((length, from)) = self.next_datagram(&socket, &mut buffer)? {
            if buffer[..length] == *self.id.as_bytes() {
                socket.connect(from)?;
                self.channel.say(&Reply::Probed)?;
                let streamed =
                    media::source::send(socket, terms, self.id, self.channel.as_fd(), self.stop)?;
                let packets = streamed.packets.into();
                // The client may have hung up to end it.
                let _ = self.channel.say(&Reply::Streamed(streamed));
                return Ok(packets);
            }
        }
        Ok(0)
    }

    fn open_reception(&mut self, terms: &UdpTerms) -> anyhow::Result<Reception> {
        let open = |at: Endpoint, source| {
            let (groups, interface) = (terms.analysis.groups, self.settings.interface);
            let mut intake = Intake::open(&Listening {
                at: at.clone(),
                groups,
                source,
                interface,
                buffer: BUFFER_BYTES,
                gro: terms.gro,
            })?;
            let acknowledger = terms
                .acks
                .then(|| Acknowledger::new(&mut intake, &at, Some(self.channel.peer.ip())))
                .transpose()?;
            anyhow::Ok((intake, acknowledger))
        };
        let ((mut intake, acknowledger), udp_port) = match terms.way {
            Way::Unicast => self.on_free_port(|address| open(Endpoint::Ip(address), None))?,
            Way::Group { first, source } => (open(Endpoint::Ip(first), source)?, 0),
            Way::Overlay { port } => (open(Endpoint::Overlay(None, port), None)?, 0),
        };
        let overlay_name = match &mut intake {
            Intake::Overlay { relay, .. } => Some(relay.status(true)?.name),
            Intake::Socket(_) => None,
        };
        self.accept(Accepted { udp_port, overlay_name, ..Accepted::default() })?;
        Ok(Reception::new(
            intake,
            Instant::now(),
            acknowledger,
            Wanted::This(terms.stream, terms.count),
            terms.analysis,
            LINGER,
        ))
    }

    fn receive(&mut self, terms: &UdpTerms) -> anyhow::Result<u64> {
        let (mut reception, mut is_probed) = (self.open_reception(terms)?, false);
        let (end, offset, wants_records) = loop {
            let until = if self.channel.has_read_ahead() { Instant::now() } else { self.ends_at };
            let [is_stopped, has_request] =
                reception.step(self.stop, Some(self.channel.as_fd()), Some(until))?;
            if is_stopped || Instant::now() > self.ends_at {
                bail!(if is_stopped {
                    "it is shutting down"
                } else {
                    "it has run past --max-duration"
                });
            }
            if !is_probed && reception.probed.len() == terms.analysis.groups {
                is_probed = true;
                self.channel.say(&Reply::Probed)?;
            }
            if has_request || self.channel.has_read_ahead() {
                match self.channel.request()?.context("the client has hung up")? {
                    Request::Time => self.channel.say(&Reply::Time(wall_ns()))?,
                    Request::Finish { sent, offset, wants_records } => {
                        break (
                            End::Told(sent.min(terms.count), Instant::now()),
                            offset,
                            wants_records,
                        );
                    }
                }
            }
        };
        let deadline = |reception: &Reception| {
            reception.deadline(terms.stream, end).map(|deadline| deadline.min(self.ends_at))
        };
        while !reception.has_passed(deadline(&reception)) {
            if reception.step(self.stop, None, deadline(&reception))?[0] {
                bail!("it is shutting down");
            }
        }
        let (receiver, mut spool) = reception.conclude(terms.stream, end, Some(offset))?;
        let received = receiver.received.into();
        self.channel
            .say(&Reply::Received(receiver.into(), if wants_records { spool.length } else { 0 }))?;
        if wants_records {
            let mut writer = BufWriter::new(self.channel.reader.get_mut());
            spool.replay(|record| Ok(writer.write_all(record.as_bytes())?))?;
            writer.flush()?;
        }
        Ok(received)
    }
}

pub fn serve(
    mut channel: Channel,
    proposal: &Proposal,
    settings: Settings,
    stop: &Stop,
) -> anyhow::Result<Served> {
    let (id, remote) = (Uuid::new_v4(), channel.peer);
    let ends_at = Instant::now() + settings.longest + channel.timeout;
    let mut session = Session { channel: &mut channel, settings, stop, id, ends_at };
    let (test, outcome) = match proposal {
        Proposal::Udp(terms) => ("udp", session.receive(terms)),
        Proposal::Media(terms) => ("stream", session.stream(terms)),
        Proposal::Echo | Proposal::Tcp(_) => ("rtt", session.echo()),
    };
    let packets =
        outcome.inspect_err(|error| _ = channel.say(&Reply::Failed(format!("{error:#}"))))?;
    Ok(Served { test, id, remote, packets })
}
