//! The talk between a client and a server: a greeting with the version, then lines of JSON.

use crate::clock::Offset;
use crate::media::{self, Streamed};
use crate::output::printable;
use crate::stats::{Analysis, Receiver};
use crate::tcp;
use anyhow::{Context, bail};
use mcastrelay::Name;
use mcastsys::refuse;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use socket2::{Domain, SockRef, Socket, TcpKeepalive, Type};
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpStream, ToSocketAddrs};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};
use uuid::Uuid;

pub const VERSION: u32 = 1;
pub const GREETING: &str = "mcastperf ";
pub const DEFAULT_PORT: u16 = 7703;
pub const MAX_REQUEST_BYTES: u64 = 4096;
const MAX_REPLY_BYTES: u64 = 64 << 20;
/// A host that has vanished is given up after about three times this.
const KEEPALIVE: Duration = Duration::from_secs(10);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Proposal {
    Tcp(tcp::Terms),
    Udp(UdpTerms),
    /// While this connection lasts, the server echoes what comes from the same address.
    Echo,
    Media(media::Terms),
}

#[derive(Serialize, Deserialize)]
pub struct UdpTerms {
    pub stream: u32,
    pub count: u32,
    pub duration_s: f64,
    pub way: Way,
    pub analysis: Analysis,
    pub acks: bool,
    pub gro: bool,
}

#[derive(Serialize, Deserialize, Clone, Copy)]
#[serde(rename_all = "snake_case")]
pub enum Way {
    Unicast,
    Group { first: SocketAddr, source: Option<IpAddr> },
    Overlay { port: u16 },
}

#[derive(Serialize, Deserialize, Default)]
pub struct Accepted {
    /// Names the test at both ends. Nobody else can know it.
    pub id: Uuid,
    pub clock: u64,
    pub udp_port: u16,
    pub overlay_name: Option<Name>,
    pub window_bytes: usize,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    Time,
    Finish { sent: u32, offset: Offset, wants_records: bool },
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    Accepted(Accepted),
    /// Past a limit, or otherwise not to be had by asking again.
    Refused(String),
    Failed(String),
    Time(i64),
    /// A probe has come on every group.
    Probed,
    /// That many records follow, in binary.
    Received(Box<Receiver>, u64),
    Streamed(Streamed),
}

pub fn as_line(message: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(message).expect("our messages have no maps");
    line.push(b'\n');
    line
}

pub fn opening(proposal: &Proposal) -> Vec<u8> {
    [format!("{GREETING}{VERSION}\n").into_bytes(), as_line(proposal)].concat()
}

/// Turns the server's refusals and failures into ours.
pub fn parse_reply(line: &[u8]) -> anyhow::Result<Reply> {
    match serde_json::from_slice(line) {
        Ok(Reply::Refused(reason)) => refuse!("the server refuses: {}", printable(&reason)),
        Ok(Reply::Failed(reason)) => bail!("the server has failed: {}", printable(&reason)),
        Ok(reply) => Ok(reply),
        Err(_) => bail!("what answers is not a mcastperf server"),
    }
}

/// How to reach servers.
#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Server")]
pub struct ConnectOptions {
    /// The server's port, unless HOST names one
    #[arg(long, value_name = "N", default_value_t = DEFAULT_PORT, value_parser = clap::value_parser!(u16).range(1..))]
    port: u16,
    /// Connect from this address. Several are used in turn
    #[arg(long, value_name = "ADDRESS")]
    bind: Vec<IpAddr>,
    /// Use IPv4 addresses only
    #[arg(short = '4', conflicts_with = "ipv6")]
    ipv4: bool,
    /// Use IPv6 addresses only
    #[arg(short = '6')]
    ipv6: bool,
    /// Give up on a server that is silent for this long
    #[arg(long, value_name = "TIME", default_value = "20s", value_parser = mcastsys::units::time_in(TIMEOUTS))]
    pub timeout: Duration,
}

pub const TIMEOUTS: std::ops::RangeInclusive<Duration> =
    Duration::from_millis(100)..=Duration::from_secs(600);

impl ConnectOptions {
    /// Returns the first address that the flags allow.
    pub fn resolve(&self, host: &str) -> anyhow::Result<SocketAddr> {
        let bare = host.trim_start_matches('[').trim_end_matches(']');
        let has_port = host.contains(':')
            && bare.split('%').next().is_some_and(|address| address.parse::<IpAddr>().is_err());
        let found =
            if has_port { host.to_socket_addrs() } else { (bare, self.port).to_socket_addrs() };
        let Ok(mut found) = found else { refuse!("no address is known for {host:?}") };
        let can_bind = |to: &SocketAddr| {
            self.bind.is_empty() || self.bind.iter().any(|local| local.is_ipv4() == to.is_ipv4())
        };
        match found.find(|address| {
            !(if address.is_ipv4() { self.ipv6 } else { self.ipv4 }) && can_bind(address)
        }) {
            Some(address) if address.ip().is_multicast() => {
                refuse!("{host} is a group, not a server. See --group, or send")
            }
            Some(address) => Ok(address),
            None => refuse!("{host} has no address of the family that -4, -6 or --bind ask for"),
        }
    }

    /// Makes the socket for the connection with that number to that server.
    pub fn socket(&self, to: SocketAddr, number: u64) -> io::Result<Socket> {
        let socket = Socket::new(Domain::for_address(to), Type::STREAM, None)?;
        socket.set_tcp_nodelay(true)?;
        let own: Vec<_> =
            self.bind.iter().filter(|local| local.is_ipv4() == to.is_ipv4()).collect();
        if let Some(turn) = (number as usize).checked_rem(own.len()) {
            socket.bind(&SocketAddr::new(*own[turn], 0).into())?;
        }
        Ok(socket)
    }

    pub fn connect(&self, to: SocketAddr, number: u64) -> io::Result<TcpStream> {
        let socket = self.socket(to, number)?;
        socket.connect_timeout(&to.into(), self.timeout)?;
        Ok(socket.into())
    }

    pub fn open(&self, to: SocketAddr, number: u64) -> anyhow::Result<Channel> {
        let stream = self
            .connect(to, number)
            .with_context(|| format!("no mcastperf server answers at {to}"))?;
        Ok(Channel::new(stream, self.timeout)?)
    }
}

/// A connection on which every wait has a deadline.
pub struct Channel {
    pub reader: BufReader<TcpStream>,
    pub local: SocketAddr,
    pub peer: SocketAddr,
    pub timeout: Duration,
}

/// Returns the address with an IPv4-mapped IPv6 address as plain IPv4.
pub fn canonical(mut address: SocketAddr) -> SocketAddr {
    address.set_ip(address.ip().to_canonical());
    address
}

impl Channel {
    pub fn new(stream: TcpStream, timeout: Duration) -> io::Result<Self> {
        stream.set_nonblocking(false)?;
        stream.set_nodelay(true)?;
        stream.set_write_timeout(Some(timeout))?;
        let keepalive =
            TcpKeepalive::new().with_time(KEEPALIVE).with_interval(KEEPALIVE / 5).with_retries(10);
        SockRef::from(&stream).set_tcp_keepalive(&keepalive)?;
        let (local, peer) = (canonical(stream.local_addr()?), canonical(stream.peer_addr()?));
        Ok(Self { reader: BufReader::new(stream), local, peer, timeout })
    }

    pub fn write(&mut self, bytes: &[u8]) -> anyhow::Result<()> {
        self.reader
            .get_mut()
            .write_all(bytes)
            .with_context(|| format!("the connection to {} has failed", self.peer))
    }

    pub fn say(&mut self, message: &impl Serialize) -> anyhow::Result<()> {
        self.write(&as_line(message))
    }

    /// Reads a line, or returns `None` if the other end has hung up.
    fn line(&mut self, longest: u64, timeout: Duration) -> anyhow::Result<Option<Vec<u8>>> {
        let (mut line, deadline) = (Vec::new(), Instant::now() + timeout);
        while line.last() != Some(&b'\n') {
            let left = deadline.saturating_duration_since(Instant::now());
            self.reader.get_ref().set_read_timeout(Some(left.max(Duration::from_millis(1))))?;
            let waiting = match self.reader.fill_buf() {
                Ok([]) => return Ok(None),
                Ok(waiting) if !left.is_zero() => waiting.len() as u64,
                Err(error) if error.kind() != ErrorKind::WouldBlock => {
                    return Err(error)
                        .with_context(|| format!("the connection to {} has failed", self.peer));
                }
                _ => bail!("{} has not answered in {timeout:.0?}", self.peer),
            };
            (&mut self.reader).take(waiting).read_until(b'\n', &mut line)?;
            if line.len() as u64 > longest {
                bail!("{} has sent a line that is too long", self.peer);
            }
        }
        Ok(Some(line))
    }

    pub fn request<T: DeserializeOwned>(&mut self) -> anyhow::Result<Option<T>> {
        let line = self.line(MAX_REQUEST_BYTES, self.timeout)?;
        line.map(|line| serde_json::from_slice(&line).context("a request makes no sense"))
            .transpose()
    }

    /// Reads the next reply, waiting `more` beyond the usual timeout.
    pub fn reply(&mut self, more: Duration) -> anyhow::Result<Reply> {
        let line = self.line(MAX_REPLY_BYTES, self.timeout + more)?;
        parse_reply(&line.with_context(|| format!("{} has hung up", self.peer))?)
    }

    pub fn propose(&mut self, proposal: &Proposal) -> anyhow::Result<Accepted> {
        self.write(&opening(proposal))?;
        match self.reply(Duration::ZERO)? {
            Reply::Accepted(accepted) => Ok(accepted),
            _ => bail!(OUT_OF_TURN),
        }
    }

    /// Says whether input is buffered, which polling the socket does not show.
    pub fn has_read_ahead(&self) -> bool {
        !self.reader.buffer().is_empty()
    }
}

pub const OUT_OF_TURN: &str = "the server has answered out of turn";

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.reader.get_ref().as_fd()
    }
}
