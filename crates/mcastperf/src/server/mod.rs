//! `mcastperf server`: the far end of tcp, udp, rtt and stream.

mod limits;
mod sessions;

use crate::clock;
use crate::control::{self, Accepted, Channel, DEFAULT_PORT, GREETING, Proposal, Reply, VERSION};
use crate::output::{Printer, printable};
use crate::tcp::ledger::{Entry, Files, Ledger};
use crate::tcp::transfer::{Phase, transfer};
use crate::tcp::{self, GRACE};
use anyhow::Context;
use limits::Limits;
use mcastsys::events::Stop;
use mcastsys::{log, sockets};
use socket2::{Domain, SockRef, Socket, Type};
use std::cell::{Cell, RefCell};
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{oneshot, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior, interval_at, sleep, timeout};
use uuid::Uuid;

/// How long a new connection may take to say what it wants, and an echo may stay silent.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Options {
    /// The TCP port. UDP tests take the first that is free from this one up
    #[arg(long, value_name = "N", default_value_t = DEFAULT_PORT, value_parser = clap::value_parser!(u16).range(1..))]
    port: u16,
    /// Listen on this address only [default: all, IPv4 and IPv6]
    #[arg(long, value_name = "ADDRESS")]
    bind: Option<IpAddr>,
    /// Join groups on this interface, whatever the routes say
    #[arg(long, value_name = "NAME")]
    interface: Option<String>,
    /// End after this many tests. Each connection of a TCP test is one
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    exit_after: Option<u64>,
    #[command(flatten)]
    limits: Limits,
    #[command(flatten)]
    files: Files,
}

struct Server {
    settings: sessions::Settings,
    limits: Limits,
    printer: &'static Printer,
    stop: Arc<Stop>,
    ledger: RefCell<Ledger>,
    tests_left: Cell<u64>,

    sessions: Cell<u32>,
    /// The clients of the echo tests that are running.
    echoing: RefCell<Vec<SocketAddr>>,
    phase: watch::Sender<Phase>,
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
    socket.set_reuse_address(true)?;
    socket.set_tcp_nodelay(true)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.bind(&address.into())?;
    socket.listen(i32::MAX)?;
    TcpListener::from_std(socket.into())
}

async fn answer(stream: &mut TcpStream, reply: &Reply) -> io::Result<()> {
    stream.write_all(&control::as_line(reply)).await
}

async fn echo(stream: &mut TcpStream) -> io::Result<()> {
    let mut buffer = vec![0; 16 << 10];
    loop {
        match timeout(IDLE_TIMEOUT, stream.read(&mut buffer)).await?? {
            0 => return Ok(()),
            length => timeout(IDLE_TIMEOUT, stream.write_all(&buffer[..length])).await??,
        }
    }
}

async fn read_proposal(stream: &mut TcpStream) -> io::Result<Result<Proposal, String>> {
    let greeting = tcp::read_line(stream).await?;
    let version = greeting
        .strip_prefix(GREETING.as_bytes())
        .ok_or(io::Error::other("that is no mcastperf client"))?;
    if version.trim_ascii() != VERSION.to_string().as_bytes() {
        let theirs = String::from_utf8_lossy(version.trim_ascii());
        return Ok(Err(format!(
            "it speaks version {VERSION}, and the client {}. Upgrade the older one",
            printable(&theirs)
        )));
    }
    let line = tcp::read_line(stream).await?;
    Ok(serde_json::from_slice(&line)
        .map_err(|error| format!("it cannot read the proposal: {error}")))
}

impl Server {
    fn admit(
        &self,
        proposal: Proposal,
        client: IpAddr,
        connections: usize,
    ) -> Result<Proposal, String> {
        self.limits.check(&proposal, client, connections, self.sessions.get())?;
        let left = self.tests_left.get().checked_sub(1).ok_or("it has served its last test")?;
        self.tests_left.set(left);

        Ok(proposal)
    }

    async fn serve(
        &self,
        mut stream: TcpStream,
        client: SocketAddr,
        connections: usize,
    ) -> anyhow::Result<()> {
        let mut first = [0];
        timeout(IDLE_TIMEOUT, stream.peek(&mut first)).await??;
        // An echo comes without a word, so that its time and its bytes are its own.
        if first[0] != GREETING.as_bytes()[0]
            && self.echoing.borrow().iter().any(|known| known.ip() == client.ip())
        {
            return Ok(timeout(self.limits.max_duration, echo(&mut stream)).await??);
        }
        let proposal = timeout(IDLE_TIMEOUT, read_proposal(&mut stream)).await??;
        match proposal.and_then(|proposal| self.admit(proposal, client.ip(), connections)) {
            Ok(Proposal::Tcp(terms)) => self.serve_tcp(stream, client, &terms).await,
            Ok(proposal) => self.serve_session(stream, client, proposal).await,
            Err(reason) => {
                log(format_args!("{client}: refused: {}", printable(&reason)));
                answer(&mut stream, &Reply::Refused(reason)).await?;
                tcp::await_close(&mut stream, GRACE).await;
                Ok(())
            }
        }
    }

    async fn serve_tcp(
        &self,
        mut stream: TcpStream,
        client: SocketAddr,
        terms: &tcp::Terms,
    ) -> anyhow::Result<()> {
        terms.set_window(SockRef::from(&stream))?;
        let (id, window_bytes) = (Uuid::new_v4(), SockRef::from(&stream).recv_buffer_size()?);
        answer(
            &mut stream,
            &Reply::Accepted(Accepted {
                id,
                clock: clock::identity(),
                window_bytes,
                ..Accepted::default()
            }),
        )
        .await?;
        let mut entry = Entry::new(client, usize::MAX);
        (entry.id, entry.local) = (Some(id), stream.local_addr().ok().map(control::canonical));
        self.ledger.borrow_mut().begin(&mut entry);
        let report = |event| self.ledger.borrow_mut().note(&mut entry, &event);
        let running = transfer(&stream, terms, id, false, self.phase.subscribe(), report);
        let outcome = timeout(self.limits.max_duration + terms.timeout, running).await;
        let outcome =
            outcome.unwrap_or(Err(io::Error::other("it has run past --max-duration").into()));
        let connection = self.ledger.borrow_mut().end(entry, &outcome)?;
        self.printer.print(&connection)?;
        // The client closes first, so that TIME-WAIT is on its side.
        tcp::await_close(&mut stream, if outcome.is_ok() { terms.timeout } else { GRACE / 2 })
            .await;
        Ok(())
    }

    /// Serves a test of datagrams on a thread of its own, because it needs exact timing.
    async fn serve_session(
        &self,
        stream: TcpStream,
        client: SocketAddr,
        proposal: Proposal,
    ) -> anyhow::Result<()> {
        let (channel, (done, finished)) =
            (Channel::new(stream.into_std()?, IDLE_TIMEOUT)?, oneshot::channel());
        let (settings, stop, is_echo) =
            (self.settings, self.stop.clone(), matches!(proposal, Proposal::Echo));
        std::thread::Builder::new()
            .spawn(move || done.send(sessions::serve(channel, &proposal, settings, &stop)))?;
        self.sessions.set(self.sessions.get() + 1);
        self.echoing.borrow_mut().extend(is_echo.then_some(client));
        let outcome = finished.await;
        self.sessions.set(self.sessions.get() - 1);
        self.echoing.borrow_mut().retain(|known| *known != client);
        self.printer.print(&outcome??)
    }

    async fn accept_all(
        self: &Rc<Self>,
        listener: TcpListener,
        options: &Options,
    ) -> anyhow::Result<()> {
        let (mut tasks, mut interrupt) = (JoinSet::new(), std::pin::pin!(tcp::stopped(&self.stop)));
        let mut ticks =
            interval_at(Instant::now() + options.files.interval, options.files.interval);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        // Beyond the limit there is room to say so.
        let most_tasks = self.limits.max_connections as usize + 256;
        while self.tests_left.get() > 0 || !tasks.is_empty() {
            tokio::select! {
                accepted = listener.accept(), if tasks.len() < most_tasks => match accepted {
                    Ok((stream, client)) => {
                        let (server, client, connections) = (self.clone(), control::canonical(client), tasks.len());
                        tasks.spawn_local(async move {
                            if let Err(error) = server.serve(stream, client, connections).await {
                                log(format_args!("{client}: {}", printable(&format!("{error:#}"))));
                            }
                        });
                    }
                    // Out of descriptors, most likely.
                    Err(_) => sleep(Duration::from_millis(10)).await,
                },
                Some(_) = tasks.join_next() => {}
                _ = ticks.tick() => { self.ledger.borrow_mut().tick()?; }
                _ = &mut interrupt => break,
            }
        }
        drop(listener);
        for phase in [Phase::Ending, Phase::Quitting] {
            self.phase.send_replace(phase);
            let _ = timeout(GRACE / 2, async { while tasks.join_next().await.is_some() {} }).await;
        }
        self.ledger.borrow_mut().tick().map(drop)
    }
}

pub fn run(options: &Options, printer: &'static Printer) -> anyhow::Result<()> {
    let mut limits = options.limits.clone();
    let descriptors = sockets::raise_descriptor_limit(u64::from(limits.max_connections) + 2048);
    limits.max_connections = limits
        .max_connections
        .min(descriptors.saturating_sub(512).max(64).min(u32::MAX.into()) as u32);
    let interface = options.interface.as_deref().map_or(Ok(0), sockets::interface_index)?;
    let server = Rc::new(Server {
        settings: sessions::Settings {
            port: options.port,
            interface,
            longest: limits.max_duration,
        },
        limits,
        printer,
        stop: Stop::catch()?.into(),
        ledger: Ledger::new(&options.files, None, 0)?.into(),
        tests_left: options.exit_after.unwrap_or(u64::MAX).into(),
        sessions: Cell::new(0),
        echoing: RefCell::default(),
        phase: watch::Sender::new(Phase::Running),
    });
    tcp::block_on(async {
        let on = |ip: IpAddr| listen((ip, options.port).into());
        let listener = match options.bind {
            Some(ip) => on(ip),
            // A kernel may have no IPv6.
            None => on(Ipv6Addr::UNSPECIFIED.into()).or_else(|_| on(Ipv4Addr::UNSPECIFIED.into())),
        };
        let listener =
            listener.with_context(|| format!("cannot listen on port {}", options.port))?;
        log(format_args!("listening on {}", listener.local_addr()?));
        server.accept_all(listener, options).await
    })
}
