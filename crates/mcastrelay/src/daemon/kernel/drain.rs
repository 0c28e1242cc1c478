//! Empties the TAP, whose frames the kernel has already copied.
//!
//! A queue that nobody reads would count each frame as dropped. Waking for each would cost what the
//! kernel path is meant to save, so a thread comes by now and then.

use mcastsys::events::readable;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

/// A tenth of a TAP's usual queue.
const MANY_FRAMES: usize = 100;
const SHORT_PAUSE: Duration = Duration::from_millis(1);
const LONG_PAUSE: Duration = Duration::from_millis(16);

/// Returns only if the TAP is removed.
fn keep_empty(mut tap: &File) -> io::Result<()> {
    let mut pause = SHORT_PAUSE;
    loop {
        readable([Some(tap.as_fd())], None)?;
        let mut frames = 0;
        loop {
            match tap.read(&mut [0]) {
                Ok(_) => frames += 1,
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) => return Err(error),
            }
        }
        pause = if frames > MANY_FRAMES { pause / 2 } else { pause * 2 };
        pause = pause.clamp(SHORT_PAUSE, LONG_PAUSE);
        std::thread::sleep(pause);
    }
}

/// As a descriptor, it becomes readable when the TAP has been removed.
pub struct Drain(UnixStream);

impl Drain {
    pub fn start(tap: File) -> io::Result<Self> {
        let (ours, threads) = UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        std::thread::Builder::new().name("drain".into()).spawn(move || {
            let _ = keep_empty(&tap);
            drop(threads);
        })?;
        Ok(Self(ours))
    }

    pub fn has_ended(&self) -> bool {
        (&self.0).read(&mut [0]).is_ok()
    }
}

impl AsFd for Drain {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
