//! Waits for descriptors, and for a deadline.

use mcastrelay::Time;
use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};
use std::io;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::time::Instant;

/// Who looks after a descriptor.
#[derive(Clone, Copy)]
pub enum Owner {
    Timer,
    Stop,
    Tap,
    Tunnels,
    Programs,
    Resolver,
    Hangup,
    Wiring,
}

const OWNERS: [Owner; 8] = [
    Owner::Timer,
    Owner::Stop,
    Owner::Tap,
    Owner::Tunnels,
    Owner::Programs,
    Owner::Resolver,
    Owner::Hangup,
    Owner::Wiring,
];

pub struct Poller {
    epoll: Epoll,
    /// A timeout on each wait would have the kernel set a timer for each packet.
    timer: TimerFd,
    rings_at: Time,
    start: Instant,
}

fn interest(fd: impl AsFd, owner: Owner, flags: EpollFlags) -> EpollEvent {
    EpollEvent::new(
        flags | EpollFlags::EPOLLIN,
        (owner as u64) << 32 | fd.as_fd().as_raw_fd() as u64,
    )
}

impl Poller {
    pub fn new() -> io::Result<Self> {
        let poller = Self {
            epoll: Epoll::new(EpollCreateFlags::empty())?,
            timer: TimerFd::new(ClockId::CLOCK_MONOTONIC, TimerFlags::TFD_NONBLOCK)?,
            rings_at: Time::ZERO,
            start: Instant::now(),
        };
        poller.watch(&poller.timer, Owner::Timer)?;
        Ok(poller)
    }

    pub fn now(&self) -> Time {
        self.start.elapsed()
    }

    /// Watches a descriptor for input until it is closed.
    pub fn watch(&self, fd: impl AsFd, owner: Owner) -> io::Result<()> {
        Ok(self.epoll.add(&fd, interest(&fd, owner, EpollFlags::empty()))?)
    }

    pub fn watch_for_room(&self, fd: impl AsFd, owner: Owner, is_wanted: bool) -> io::Result<()> {
        let flags = if is_wanted { EpollFlags::EPOLLOUT } else { EpollFlags::empty() };
        Ok(self.epoll.modify(&fd, &mut interest(&fd, owner, flags))?)
    }

    pub fn wait(
        &mut self,
        due: Time,
        now: Time,
        ready: &mut Vec<(Owner, RawFd)>,
    ) -> io::Result<()> {
        if due < self.rings_at || self.rings_at <= now {
            let left = due.saturating_sub(now).clamp(Time::from_nanos(1), Time::from_secs(60));
            self.timer.set(Expiration::OneShot(left.into()), TimerSetTimeFlags::empty())?;
            self.rings_at = now + left;
        }
        let mut events = [EpollEvent::empty(); 32];
        let count = match self.epoll.wait(&mut events, EpollTimeout::NONE) {
            Err(Errno::EINTR) => 0,
            other => other?,
        };
        ready.clear();
        ready.extend(
            events[..count]
                .iter()
                .map(|event| (OWNERS[(event.data() >> 32) as usize], event.data() as RawFd)),
        );
        Ok(())
    }
}
