//! `mcastperf rtt`: round trips by size, over TCP and UDP.

use super::{Answer, Case, RequestOptions};
use crate::control::{ConnectOptions, Proposal, TIMEOUTS};
use crate::datagram::packet::MAX_BYTES;
use crate::output::Printer;
use clap::value_parser;
use mcastsys::units;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream, UdpSocket};
use std::time::{Duration, Instant};

#[derive(clap::ValueEnum, Clone, Copy, PartialEq)]
enum Protocol {
    Tcp,
    Udp,
}

#[derive(clap::Args)]
pub struct Options {
    host: String,
    #[arg(long, value_delimiter = ',', default_value = "tcp,udp")]
    protocol: Vec<Protocol>,
    /// The sizes to echo
    #[arg(long, value_name = "BYTES", value_delimiter = ',', default_value = "1,10,100,1000,10000", value_parser = value_parser!(u32).range(1..=MAX_BYTES as i64))]
    payload: Vec<u32>,
    /// Echoes of each size over each protocol
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = value_parser!(u32).range(1..))]
    count: u32,
    /// A UDP echo that takes longer counts as lost
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = units::time_in(TIMEOUTS))]
    wait: Duration,
    #[command(flatten)]
    requests: RequestOptions,
    #[command(flatten)]
    connect_options: ConnectOptions,
}

struct Echoes<'a> {
    options: &'a Options,
    local: SocketAddr,
    tcp_server: SocketAddr,
    udp_server: SocketAddr,
    stream: Option<TcpStream>,
    socket: Option<UdpSocket>,
    answer: Vec<u8>,
}

fn compare(request: &[u8], answer: &[u8], first: Duration, last: Duration) -> Answer {
    if request == answer {
        Answer::Came(first, last)
    } else {
        Answer::DataError("an echo differs from its request".into())
    }
}

impl Echoes<'_> {
    fn over_tcp(&mut self, request: &[u8]) -> io::Result<Answer> {
        let (mut start, timeout) = (Instant::now(), self.options.connect_options.timeout);
        let mut stream = match self.stream.take() {
            Some(stream) => stream,
            None => {
                let stream = self.options.connect_options.connect(self.tcp_server, 0)?;
                stream
                    .set_write_timeout(Some(timeout))
                    .and(stream.set_read_timeout(Some(timeout)))?;
                stream
            }
        };
        if !self.options.requests.reconnect {
            start = Instant::now();
        }
        stream.write_all(request)?;
        let answer = &mut self.answer[..request.len()];
        let (length, first) = (stream.read(answer)?, start.elapsed());
        stream.read_exact(&mut answer[length..])?;
        let last = start.elapsed();
        self.stream = (!self.options.requests.reconnect && request == answer).then_some(stream);
        Ok(compare(request, answer, first, last))
    }

    fn over_udp(&mut self, request: &[u8]) -> io::Result<Answer> {
        let mut start = Instant::now();
        let socket = match self.socket.take() {
            Some(socket) => socket,
            None => {
                let socket = UdpSocket::bind(self.local)?;
                socket
                    .connect(self.udp_server)
                    .and(socket.set_read_timeout(Some(self.options.wait)))?;
                socket
            }
        };
        if !self.options.requests.reconnect {
            start = Instant::now();
        }
        socket.send(request)?;
        loop {
            // After a loss the socket is not used again, so that a late echo cannot pass for the next.
            let length = match socket.recv(&mut self.answer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(Answer::Lost),
                other => other?,
            };
            let (took, answer) = (start.elapsed(), &self.answer[..length]);
            if took > self.options.wait {
                return Ok(Answer::Lost);
            }
            // Anything else is a duplicate of an earlier echo.
            if answer.len() == request.len() && answer[0] == request[0] {
                self.socket = (!self.options.requests.reconnect).then_some(socket);
                return Ok(compare(request, answer, took, took));
            }
        }
    }
}

pub fn run(options: &Options, printer: &Printer) -> anyhow::Result<()> {
    let tcp_server = options.connect_options.resolve(&options.host)?;
    let mut channel = options.connect_options.open(tcp_server, 0)?;
    let (mut udp_server, mut local) = (tcp_server, channel.local);
    udp_server.set_port(channel.propose(&Proposal::Echo)?.udp_port);
    local.set_port(0);
    let mut echoes = Echoes {
        options,
        local,
        tcp_server,
        udp_server,
        stream: None,
        socket: None,
        answer: vec![0; MAX_BYTES + 1],
    };
    let kinds: Vec<_> = options
        .protocol
        .iter()
        .flat_map(|protocol| options.payload.iter().map(move |size| (*protocol, *size)))
        .collect();
    let case = |&(protocol, size): &(Protocol, u32)| Case {
        protocol: if protocol == Protocol::Tcp { "tcp" } else { "udp" },
        bytes: Some(size.into()),
        ..Case::default()
    };
    let (mut request, mut serial) = (Vec::new(), 0u8);
    options.requests.run(kinds.iter().map(case).collect(), options.count, printer, |index, _| {
        let (protocol, size) = kinds[index];
        request.resize(size as usize, 0);
        fastrand::Rng::new().fill(&mut request);
        serial = serial.wrapping_add(u8::from(protocol == Protocol::Udp));
        // To the server, a connection that begins with a letter is no echo.
        request[0] = if protocol == Protocol::Tcp { 0 } else { serial };
        let answer = if protocol == Protocol::Tcp {
            echoes.over_tcp(&request)
        } else {
            echoes.over_udp(&request)
        };
        answer.unwrap_or_else(|error| match error.kind() {
            ErrorKind::WouldBlock => {
                Answer::NetworkError(format!("no echo in {:?}", options.connect_options.timeout))
            }
            _ => Answer::NetworkError(error.to_string()),
        })
    })
}
