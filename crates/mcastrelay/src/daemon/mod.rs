//! The daemon: one thread that carries bytes between the kernel and a [`Peer`].

mod follower;
mod framed;
mod host;
mod kernel;
pub mod log;
mod metrics;
mod poller;
mod port;
mod programs;
mod resolver;
mod routes;
mod supervisor;
mod tap;
mod tcp;
mod udp;
mod wiring;

use crate::key_files::{KeyFiles, random_bytes};
use crate::options::{Options, Transport};
use anyhow::Context;
use log::{Warnings, log};
use mcastrelay::{MAX_CHILDREN, Outbox, Path, Peer, Status, Time};
use mcastsys::events::Stop;
use mcastsys::{refuse, sockets};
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
    key_files: KeyFiles,
    /// Why the key files could not be read at the last SIGHUP.
    key_warning: Option<String>,
    warnings: Warnings,
    timeout: Time,
    /// Datagrams and frames read since the last wait.
    taken: usize,
}

/// Returns a peer's status, with what the kernel has counted for it.
fn status_of(
    peer: &mut Peer,
    tap: &mut Tap,
    tunnels: &mut dyn Tunnels,
    key_warning: &Option<String>,
    is_brief: bool,
) -> Status {
    tap.count_drops(&mut peer.out);
    tunnels.count_drops(&mut peer.out);
    let mut status = peer.status(is_brief);
    status.problem = status.problem.or_else(|| tap.wiring.problem(peer));
    status.warnings.extend(key_warning.clone());
    tap.complete(&mut status);
    status
}

impl Daemon {
    fn start(options: &Options) -> anyhow::Result<Self> {
        options.check()?;
        let mut key_files = KeyFiles::new(&options.key_file)?;
        let config = match key_files.read() {
            Ok(keys) => options.config(keys)?,
            Err(problem) => refuse!("{problem}. To make a key: mcastrelay keygen FILE"),
        };
        let seed = random_bytes()?;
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
        let mut daemon = Self {
            tunnels: tunnels.with_context(|| format!("cannot listen on {listen}"))?,
            tap: Tap::open(options, &config.policy, &poller)?,
            programs: Programs::new(&options.tap, &poller)
                .context("cannot open the socket for programs")?,
            peer: Peer::new(config, &seed, started_ms),
            resolver: Resolver::start(options, &poller)?,
            poller,
            hangup,
            key_files,
            key_warning: None,
            warnings: Warnings::default(),
            timeout,
            taken: 0,
        };
        // Before the first frame or query, which depend on whether the TAP is on a LAN.
        daemon.tap.wiring.read(&mut daemon.peer, daemon.poller.now());
        Ok(daemon)
    }

    fn read_tunnels(&mut self, fd: RawFd, is_idle: bool, now: Time) {
        self.tunnels.read(fd, &self.poller, is_idle, &mut |from, datagram, is_overdue| {
            self.taken += 1;
            if let Some(reason) = self.peer.receive(from, datagram, is_overdue, now) {
                self.warnings.note_drop(reason, from.remote, datagram, now);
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
        self.peer.out.notes.drain(..).for_each(log);
        if has_timers {
            self.warnings.note_activity();
        }
        if now >= self.warnings.review_at() {
            self.review(now);
        }
        Ok(())
    }

    /// Logs what is amiss, and looks the names up again if their peers are missing.
    fn review(&mut self, now: Time) {
        let peer = &self.peer;
        let problem = peer.problem().or_else(|| self.tap.wiring.problem(peer));
        self.warnings.review(problem, peer.warnings(), self.timeout, now);
        if let Some(resolver) =
            self.resolver.as_mut().filter(|_| peer.lacks_parent() || peer.is_astray())
        {
            resolver.ask(now);
        }
    }

    /// Reads the keys again, logs the status and looks the names up again.
    fn handle_hangup(&mut self, now: Time) {
        let _ = self.hangup.read_signal();
        let outcome = self.key_files.read().map(|keys| self.peer.set_keys(keys, now));
        self.key_warning =
            outcome.err().map(|problem| format!("the keys have not changed: {problem}"));
        let status =
            status_of(&mut self.peer, &mut self.tap, &mut *self.tunnels, &self.key_warning, false);
        status.to_string().lines().filter(|line| !line.is_empty()).for_each(log);
        self.resolver.iter_mut().for_each(|resolver| resolver.ask(now));
    }

    fn serve(&mut self) -> anyhow::Result<()> {
        let mut ready = Vec::new();
        loop {
            let began = self.poller.now();
            self.poller.wait(self.peer.due().min(self.warnings.review_at()), began, &mut ready)?;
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
                            status_of(
                                peer,
                                &mut self.tap,
                                &mut *self.tunnels,
                                &self.key_warning,
                                is_brief,
                            )
                        },
                    ),
                    Owner::Resolver => {
                        self.resolver.iter_mut().for_each(|names| names.read(&mut self.peer, now));
                    }
                    Owner::Hangup => self.handle_hangup(now),
                    Owner::Wiring => self.tap.wiring.read(&mut self.peer, now),
                }
            }
            self.act(now)?;
        }
    }
}

pub fn run(options: &Options) -> anyhow::Result<()> {
    mcastsys::raw::return_large_blocks();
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
    daemon.tap.write(&mut daemon.peer.out);
    outcome
}
