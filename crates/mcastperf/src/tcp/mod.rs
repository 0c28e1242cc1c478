//! TCP goodput, round trips under load, and the integrity of every byte.

pub mod client;
mod frames;
pub mod ledger;
mod outcome;
pub mod transfer;

use crate::control::{MAX_REQUEST_BYTES, TIMEOUTS};
use mcastsys::events::Stop;
use serde::{Deserialize, Serialize};
use socket2::SockRef;
use std::io;
use std::os::fd::AsFd;
use std::time::Duration;
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio::net::unix::pipe;
use uuid::Uuid;

pub const MAX_BLOCK_BYTES: u64 = 64 << 20;
pub const MAX_WINDOW_BYTES: u64 = 1 << 30;
/// After Ctrl-C, transfers have this long to end in good order.
pub const GRACE: Duration = Duration::from_secs(2);

#[derive(clap::ValueEnum, Serialize, Deserialize, Clone, Copy, PartialEq)]
#[serde(rename_all = "snake_case")]
pub enum Pattern {
    /// The client sends
    Push,
    /// The server sends
    Pull,
    /// Both send
    Duplex,
}

#[derive(Serialize, Deserialize, Clone)]
pub struct Terms {
    pub pattern: Pattern,
    /// Bytes in each direction that is used. Without it, until the client says stop.
    pub transfer: Option<u64>,
    /// The least and the most bytes in a write.
    pub block: (u64, u64),
    pub verify: bool,
    pub rate_bps: Option<f64>,
    pub window: Option<u64>,
    /// How long the client means to go on, if it knows.
    pub duration: Option<Duration>,
    pub timeout: Duration,
    /// The time between two pings, and between two reports of progress.
    pub gap: Duration,
}

impl Terms {
    pub fn is_sound(&self) -> bool {
        (1..=self.block.1).contains(&self.block.0)
            && self.block.1 <= MAX_BLOCK_BYTES
            && self.window.is_none_or(|bytes| bytes <= MAX_WINDOW_BYTES)
            && self.rate_bps.is_none_or(|bps| bps >= 8.0)
            && TIMEOUTS.contains(&self.timeout)
            && (Duration::from_millis(1)..=self.timeout).contains(&self.gap)
    }

    fn block_of(&self, id: Uuid) -> u64 {
        self.block.0 + id.as_u64_pair().1 % (self.block.1 - self.block.0 + 1)
    }

    /// Asks for the window, which the host's limits may cut.
    pub fn set_window(&self, socket: SockRef) -> io::Result<()> {
        self.window.map_or(Ok(()), |bytes| {
            socket
                .set_recv_buffer_size(bytes as usize)
                .and(socket.set_send_buffer_size(bytes as usize))
        })
    }
}

/// Runs tasks that share one thread, until `main` has ended.
pub fn block_on<T>(main: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    tokio::task::LocalSet::new().block_on(&runtime, main)
}

pub async fn stopped(stop: &Stop) -> io::Result<()> {
    // Nothing is read, so it need not be a pipe.
    pipe::Receiver::from_owned_fd_unchecked(stop.as_fd().try_clone_to_owned()?)?.readable().await
}

/// Takes nothing off the stream beyond the line's end.
pub async fn read_line(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let (mut line, mut ahead) = (Vec::new(), [0; 256]);
    while line.last() != Some(&b'\n') {
        let length = stream.peek(&mut ahead).await?;
        if length == 0 || line.len() as u64 > MAX_REQUEST_BYTES {
            return Err(io::Error::other("the other end has sent no line"));
        }
        let length =
            ahead[..length].iter().position(|byte| *byte == b'\n').map_or(length, |end| end + 1);
        stream.read_exact(&mut ahead[..length]).await?;
        line.extend(&ahead[..length]);
    }
    Ok(line)
}

/// Reads on until the other end has closed, in whichever way.
pub async fn await_close(stream: &mut TcpStream, timeout: Duration) {
    let draining =
        async { while stream.read(&mut [0; 256]).await.is_ok_and(|length| length > 0) {} };
    let _ = tokio::time::timeout(timeout, draining).await;
}
