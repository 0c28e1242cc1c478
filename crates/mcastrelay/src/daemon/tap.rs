//! The TAP: frames from the applications, and to them.

use super::STANDING_BATCHES;
use super::follower::Follower;
use super::kernel::Kernel;
use super::poller::{Owner, Poller};
use super::routes::Routes;
use super::supervisor;
use super::wiring::WiringWatch;
use crate::options::Options;
use anyhow::Context;
use mcastrelay::{Datapath, Outbox, Peer, Policy, Reason, Status, Time};
use mcastsys::tap::MAX_FRAME;
use std::fs::File;
use std::io::{ErrorKind, Read, Write};

const BATCH: usize = 64;

pub struct Tap {
    name: String,
    /// These two come before the device, so that they are dropped while it is still there.
    _routes: Option<Follower<Routes>>,
    pub wiring: WiringWatch,
    /// With the kernel path, the daemon's port of the kernel's switch stands in for the TAP.
    device: File,
    kernel: Option<Kernel>,
    frame: Vec<u8>,
    queue_limit: Time,
    /// Frames bear no time, but none in the queue is older than this.
    empty_at: Time,
    full_batches: u32,
    drops_counted: u64,
}

impl Tap {
    pub fn open(options: &Options, policy: &Policy, poller: &Poller) -> anyhow::Result<Self> {
        let (name, queue_limit) = (options.tap.as_str(), options.queue_limit);
        let (device, frame) = (supervisor::open_tap(name)?, vec![0; MAX_FRAME]);
        let (kernel, device) = match options.datapath {
            Datapath::User => (None, device),
            Datapath::Kernel => {
                let (kernel, port) =
                    Kernel::open(options, policy, device, poller).context("--datapath kernel")?;
                (Some(kernel), port)
            }
        };
        let routes = (!options.route.is_empty()).then(|| Routes::keep(options)).transpose()?;
        poller.watch(&device, Owner::Tap)?;
        let drops_counted = kernel_drops(name).unwrap_or(0);
        Ok(Self {
            name: name.into(),
            _routes: routes,
            wiring: WiringWatch::start(options, poller)?,
            device,
            kernel,
            frame,
            queue_limit,
            empty_at: Time::ZERO,
            full_batches: 0,
            drops_counted,
        })
    }

    fn read_up_to(
        &mut self,
        most: usize,
        peer: &mut Peer,
        is_overdue: bool,
        now: Time,
    ) -> anyhow::Result<usize> {
        for count in 0..most {
            match self.device.read(&mut self.frame) {
                Ok(length) => peer.send_frame(&mut self.frame[..length], is_overdue, now),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(count),
                Err(error) => {
                    return Err(error).with_context(|| format!("{} has been removed", self.name));
                }
            }
        }
        Ok(most)
    }

    /// Returns how many frames it has passed on.
    pub fn read(
        &mut self,
        peer: &mut Peer,
        poller: &Poller,
        is_idle: bool,
        now: Time,
    ) -> anyhow::Result<usize> {
        if let Some(kernel) = &mut self.kernel {
            kernel.serve(&self.name, peer, now)?;
        }
        if self.full_batches == 0 || is_idle {
            self.empty_at = now;
        }
        if self.full_batches >= STANDING_BATCHES && now > self.empty_at + self.queue_limit {
            let give_up_at = now + self.queue_limit / 4;
            while self.read_up_to(BATCH, peer, true, now)? == BATCH && poller.now() < give_up_at {}
            self.empty_at = now;
        }
        let count = self.read_up_to(if is_idle { 1 } else { BATCH }, peer, false, now)?;
        self.full_batches = if count == BATCH { self.full_batches.saturating_add(1) } else { 0 };
        Ok(count)
    }

    pub fn write(&mut self, out: &mut Outbox) {
        let failed = out.frames.iter().filter(|((), frame)| (&self.device).write(frame).is_err());
        out.counters.count(Reason::TapFailed, failed.count() as u64);
        out.frames.clear();
    }

    /// Keeps the kernel in step with the peer.
    pub fn follow(&mut self, peer: &Peer) -> anyhow::Result<()> {
        self.kernel.as_mut().map_or(Ok(()), |kernel| kernel.follow(peer))
    }

    /// Adds what the kernel has counted.
    pub fn complete(&mut self, status: &mut Status) {
        if let Some(kernel) = &mut self.kernel {
            kernel.complete(status);
        }
    }

    pub fn count_drops(&mut self, out: &mut Outbox) {
        // What the TAP itself drops has then been copied already.
        if self.kernel.is_some() {
            return;
        }
        let drops = kernel_drops(&self.name).unwrap_or(self.drops_counted);
        out.counters.count(Reason::TapOverflow, drops.saturating_sub(self.drops_counted));
        self.drops_counted = drops;
    }
}

/// Returns how many frames the kernel has dropped on their way out of that interface.
///
/// Unlike /sys, /proc/net/dev is always that of our own network namespace.
fn kernel_drops(name: &str) -> Option<u64> {
    let table = std::fs::read_to_string("/proc/net/dev").ok()?;
    let row = table.lines().find_map(|row| row.trim().strip_prefix(name)?.strip_prefix(':'))?;
    row.split_whitespace().nth(11)?.parse().ok()
}
