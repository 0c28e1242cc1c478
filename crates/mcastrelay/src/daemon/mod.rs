//! The daemon: one thread that carries bytes between the kernel and a [`Peer`].

mod framed;
mod kernel;
pub mod log;
mod metrics;
mod poller;
mod port;
mod programs;
mod resolver;
pub mod routes;
mod tap;
mod tcp;
mod udp;

use crate::options::{Options, Transport};
use anyhow::Context;
use log::{Warnings, log};
use mcastrelay::{MAX_CHILDREN, Outbox, Path, Peer, Status, Time};
use mcastsys::events::Stop;
use mcastsys::sockets;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use poller::{Owner, Poller};
use programs::Programs;
use resolver::Resolver;
use std::os::fd::RawFd;
use std::time::UNIX_EPOCH;
use tap::Tap;

/// This many full batches in a row mean a standing queue. A shorter queue, however old, shows only
/// that the machine has paused, and is worth passing on.
const STANDING_BATCHES: u32 = 8;
/// After this long without input, what comes is most likely alone. It is then passed on before
/// anything else is looked for, by the cheapest calls: caches are cold, and each line costs.
const IDLE_GAP: Time = Time::from_micros(100);

trait Tunnels {
    /// Gives `take` each datagram of a batch: its path, its bytes, and whether it is overdue.
    fn read(
        &mut self,
        fd: RawFd,
        poller: &Poller,
        is_idle: bool,
        take: &mut dyn FnMut(Path, &mut [u8], bool),
    );
    fn send(&mut self, out: &mut Outbox, poller: &Poller, now: Time);
    /// Keeps sockets and links in step.
    fn sync_with_links(&mut self, peer: &mut Peer, poller: &Poller, now: Time);
    fn count_drops(&mut self, out: &mut Outbox);
}

struct Daemon {
    peer: Peer,
    poller: Poller,
    tap: Tap,
    tunnels: Box<dyn Tunnels>,
    programs: Programs,
    resolver: Option<Resolver>,
    hangup: SignalFd,
    warnings: Warnings,
    timeout: Time,
    /// Datagrams and frames read since the last wait.
    taken: usize,
}

/// Returns a peer's status, with what the kernel has counted for it.
fn status_of(peer: &mut Peer, tap: &mut Tap, tunnels: &mut dyn Tunnels, is_brief: bool) -> Status {
    tap.count_drops(&mut peer.out);
    tunnels.count_drops(&mut peer.out);
    let mut status = peer.status(is_brief);
    tap.complete(&mut status);
    status
}

impl Daemon {
    fn start(options: &Options) -> anyhow::Result<Self> {
        let config = options.config()?;
        let seed = ring::rand::generate(&ring::rand::SystemRandom::new());
        let seed = seed.ok().context("the kernel gives no random numbers")?.expose();
        let started_ms = UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
        // Each neighbour takes a descriptor.
        sockets::raise_descriptor_limit(4 * MAX_CHILDREN as u64);

        let (poller, &Options { listen, queue_limit, timeout, .. }) = (Poller::new()?, options);
        // Before any thread starts, or the signal could end the process through that.
        let signals = SigSet::from(Signal::SIGHUP);
        signals.thread_block()?;
        let hangup = SignalFd::with_flags(&signals, SfdFlags::SFD_NONBLOCK)?;
        poller.watch(&hangup, Owner::Hangup)?;
        let tunnels: std::io::Result<Box<dyn Tunnels>> = match options.tunnel {
            Transport::Udp => udp::Udp::new(listen, queue_limit, config.packs, &poller)
                .map(|udp| Box::new(udp) as _),
            Transport::Tcp => {
                tcp::Tcp::new(listen, queue_limit, timeout, &poller).map(|tcp| Box::new(tcp) as _)
            }
        };
        Ok(Self {
            tunnels: tunnels.with_context(|| format!("cannot listen on {listen}"))?,
            tap: Tap::open(options, &poller)?,
            programs: Programs::new(&options.tap, &poller)
                .context("cannot open the socket for programs")?,
            peer: Peer::new(config, &seed, started_ms),
            resolver: Resolver::start(options.contacts(), listen, &poller)?,
            poller,
            hangup,
            warnings: Warnings::default(),
            timeout,
            taken: 0,
        })
    }

    fn read_tunnels(&mut self, fd: RawFd, is_idle: bool, now: Time) {
        self.tunnels.read(fd, &self.poller, is_idle, &mut |from, datagram, is_overdue| {
            self.taken += 1;
            if let Some(reason) = self.peer.receive(from, datagram, is_overdue, now) {
                self.warnings.note_drop(reason, from.remote, now);
            }
        });
    }

    /// Advances the peer, and carries out what it has decided.
    ///
    /// Tunnels come first, because more receivers wait behind them.
    fn act(&mut self, now: Time) -> anyhow::Result<()> {
        let has_timers = now >= self.peer.due();
        self.peer.advance(now);
        self.tunnels.send(&mut self.peer.out, &self.poller, now);
        self.peer.out.datagrams.clear();
        self.tap.write(&mut self.peer.out);
        self.tunnels.sync_with_links(&mut self.peer, &self.poller, now);
        // First, so that no status tells of a member to which the kernel does not copy yet.
        self.tap.follow(&self.peer)?;
        self.programs.send(&mut self.peer, &self.poller, now);
        if has_timers {
            self.warnings.review(&self.peer, self.timeout, now);
            if let Some(resolver) = self.resolver.as_mut().filter(|_| self.peer.lacks_parent()) {
                resolver.ask(now);
            }
        }
        Ok(())
    }

    /// Logs the status and looks the names up again. There is no file of settings to read anew.
    fn handle_hangup(&mut self, now: Time) {
        let _ = self.hangup.read_signal();
        let status = status_of(&mut self.peer, &mut self.tap, &mut *self.tunnels, false);
        status.to_string().lines().filter(|line| !line.is_empty()).for_each(log);
        self.resolver.iter_mut().for_each(|resolver| resolver.ask(now));
    }

    fn serve(&mut self) -> anyhow::Result<()> {
        let mut ready = Vec::new();
        loop {
            let began = self.poller.now();
            self.poller.wait(self.peer.due(), began, &mut ready)?;
            let now = self.poller.now();
            let is_idle = std::mem::take(&mut self.taken) <= 1 && now > began + IDLE_GAP;
            for &(owner, fd) in &ready {
                match owner {
                    Owner::Timer => {}
                    Owner::Stop => return Ok(()),
                    Owner::Tap => {
                        self.taken += self.tap.read(&mut self.peer, &self.poller, is_idle, now)?
                    }
                    Owner::Tunnels => self.read_tunnels(fd, is_idle, now),
                    Owner::Programs => self.programs.read(
                        fd,
                        &mut self.peer,
                        &self.poller,
                        now,
                        |peer, is_brief| {
                            status_of(peer, &mut self.tap, &mut *self.tunnels, is_brief)
                        },
                    ),
                    Owner::Resolver => {
                        self.resolver.iter_mut().for_each(|names| names.read(&mut self.peer, now));
                    }
                    Owner::Hangup => self.handle_hangup(now),
                }
            }
            self.act(now)?;
        }
    }
}

pub fn run(options: &Options) -> anyhow::Result<()> {
    let stop = Stop::catch()?;
    let mut daemon = Daemon::start(options)?;
    daemon.poller.watch(&stop, Owner::Stop)?;
    if let Some(address) = options.metrics {
        metrics::serve(address, &options.tap)
            .with_context(|| format!("cannot serve metrics on {address}"))?;
    }
    log(format_args!("{} is listening on {}", daemon.peer.status(true).name, options.listen));
    let outcome = daemon.serve();
    daemon.peer.leave(daemon.poller.now());
    daemon.tunnels.send(&mut daemon.peer.out, &daemon.poller, daemon.poller.now());
    outcome
}
