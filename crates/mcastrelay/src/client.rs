//! How programs talk to the relay in their network namespace.
//!
//! Each frame on its socket is a length of four bytes, a line of JSON, and the bytes of a message if
//! it has one.

pub mod socket;

use crate::{Event, Name, Status};
use anyhow::{Context, bail};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

const IO_TIMEOUT: Duration = Duration::from_secs(10);
pub const MAX_REPLY_BYTES: usize = 64 << 20;

#[derive(Serialize, Deserialize, Debug)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    Status {
        brief: bool,
    },
    /// The present situation, and every event from now on.
    Events,
    /// Every message for that port from now on.
    Listen {
        port: u16,
    },
    /// To all other peers, if to none. Only a failure is answered.
    Send {
        to: Option<Name>,
        port: u16,
    },
}

#[derive(Serialize, Deserialize, Debug)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    Status(Box<Status>),
    Event(Event),
    Message { from: Name },
    Error(String),
}

/// Returns a frame's content: `head` as a line of JSON, then `bytes`.
pub fn join(head: &impl Serialize, bytes: &[u8]) -> Vec<u8> {
    let mut content = serde_json::to_vec(head).expect("our maps have text for keys");
    content.push(b'\n');
    content.extend_from_slice(bytes);
    content
}

pub fn split<T: DeserializeOwned>(content: &[u8]) -> serde_json::Result<(T, &[u8])> {
    let mut parts = content.splitn(2, |byte| *byte == b'\n');
    Ok((
        serde_json::from_slice(parts.next().unwrap_or_default())?,
        parts.next().unwrap_or_default(),
    ))
}

pub struct Client(UnixStream);

impl Client {
    /// Connects to the relay on that TAP, or to the only one there is.
    pub fn connect(tap: Option<&str>) -> anyhow::Result<Self> {
        let stream = socket::connect(tap, IO_TIMEOUT)?;
        stream.set_read_timeout(Some(IO_TIMEOUT))?;
        stream.set_write_timeout(Some(IO_TIMEOUT))?;
        Ok(Self(stream))
    }

    pub fn ask(&mut self, request: &Request, bytes: &[u8]) -> anyhow::Result<()> {
        let content = join(request, bytes);
        let frame = [&(content.len() as u32).to_be_bytes()[..], &content].concat();
        let Err(error) = self.0.write_all(&frame) else { return Ok(()) };
        // A relay that refuses us says why, and may have hung up before we asked.
        if error.kind() == io::ErrorKind::BrokenPipe {
            self.reply()?;
        }
        Err(error).context("the relay takes no request")
    }

    /// Reads the next reply, which must come soon: poll the client to wait for longer.
    pub fn reply(&mut self) -> anyhow::Result<(Reply, Vec<u8>)> {
        let mut read = |buffer: &mut [u8]| match self.0.read_exact(buffer) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                bail!("the relay does not answer")
            }
            other => other.ok().context("the relay has ended"),
        };
        let mut length = [0; 4];
        read(&mut length)?;
        let mut content = vec![0; (u32::from_be_bytes(length) as usize).min(MAX_REPLY_BYTES)];
        read(&mut content)?;
        match split(&content)
            .context("the relay's answer makes no sense. After an upgrade, restart it")?
        {
            (Reply::Error(message), _) => bail!(message),
            (reply, bytes) => Ok((reply, bytes.into())),
        }
    }

    /// Asks for the relay's status.
    ///
    /// Requests are served in order, so this also shows that the earlier ones have been.
    pub fn status(&mut self, brief: bool) -> anyhow::Result<Status> {
        self.ask(&Request::Status { brief }, &[])?;
        loop {
            if let (Reply::Status(status), _) = self.reply()? {
                return Ok(*status);
            }
        }
    }
}

impl AsFd for Client {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
