//! Waiting for descriptors, and for the request to stop.

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

/// Ctrl-C and SIGTERM as a descriptor that becomes readable, so that no wait can miss them.
pub struct Stop(SignalFd);

impl Stop {
    /// Blocks the stop signals, and catches them on a descriptor.
    ///
    /// Call this before starting threads, which inherit the blocked signals.
    pub fn catch() -> io::Result<Self> {
        let signals = SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM]);
        signals.thread_block()?;
        Ok(Self(SignalFd::with_flags(&signals, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?))
    }

    /// Sleeps for at most that long, and says whether a stop was asked for.
    pub fn wait(&self, timeout: Duration) -> io::Result<bool> {
        Ok(readable([Some(self.as_fd())], Some(timeout))?[0])
    }
}

impl AsFd for Stop {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Waits until a descriptor can be read or has failed, and says which. `None` is left out.
pub fn readable<const N: usize>(
    descriptors: [Option<BorrowedFd>; N],
    timeout: Option<Duration>,
) -> io::Result<[bool; N]> {
    let mut polled: Vec<_> =
        descriptors.iter().flatten().map(|fd| PollFd::new(*fd, PollFlags::POLLIN)).collect();
    match ppoll(&mut polled, timeout.map(Into::into), None) {
        Ok(_) | Err(Errno::EINTR) => {}
        Err(error) => return Err(error.into()),
    }
    let mut answers = polled.iter().map(|fd| fd.any().unwrap_or(true));
    Ok(descriptors.map(|fd| fd.is_some() && answers.next() == Some(true)))
}

/// Makes this thread's timers as exact as Linux allows.
///
/// Linux lets timers run 50 µs late by default, which is a whole gap at 20,000 packets/s.
pub fn sharpen_timers() {
    let _ = nix::sys::prctl::set_timerslack(1);
}
