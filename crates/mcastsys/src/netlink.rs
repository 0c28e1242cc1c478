//! A blocking netlink socket, and messages for which no crate has a type.

use crate::events::readable;
use crate::{raw, sockets};
use netlink_packet_core::{
    DefaultNla, Emitable, NLA_F_NESTED, NLM_F_ACK, NLM_F_ACK_TLVS, NLM_F_REQUEST, NLMSG_DONE,
    NLMSG_ERROR, NetlinkBuffer, NetlinkHeader, NetlinkMessage, NetlinkPayload, NetlinkSerializable,
    NlasIterator,
};
use nix::errno::Errno;
use nix::libc;
use nix::sys::socket::{MsgFlags, NetlinkAddr, bind, recv};
use socket2::{Socket, Type};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::time::Duration;

/// The kernel puts at most this much of a dump into one datagram.
const DATAGRAM_BYTES: usize = 32 << 10;
const HEADER_BYTES: usize = 16;
/// An error's code, and the header of the request that caused it.
const ERROR_BYTES: usize = 20;
const ERROR_TEXT: u16 = 1;

pub type Attribute = DefaultNla;

pub fn bytes(kind: u16, value: impl AsRef<[u8]>) -> Attribute {
    Attribute::new(kind, value.as_ref().into())
}

pub fn text(kind: u16, value: &str) -> Attribute {
    bytes(kind, [value.as_bytes(), &[0]].concat())
}

pub fn nested(kind: u16, children: &[Attribute]) -> Attribute {
    let mut value = vec![0; children.buffer_len()];
    children.emit(&mut value);
    Attribute::new(kind | NLA_F_NESTED, value)
}

/// Returns the value of one attribute of many. Unlike a full parser, it minds no other's form.
pub fn find(attributes: &[u8], kind: u16) -> Option<&[u8]> {
    let found =
        NlasIterator::new(attributes).map_while(Result::ok).find(|nla| nla.kind() == kind)?;
    let length = usize::from(found.length());
    found.into_inner().get(4..length)
}

pub struct Message {
    pub kind: u16,
    pub header: Vec<u8>,
    pub attributes: Vec<Attribute>,
}

impl NetlinkSerializable for Message {
    fn message_type(&self) -> u16 {
        self.kind
    }

    fn buffer_len(&self) -> usize {
        self.header.len() + self.attributes.as_slice().buffer_len()
    }

    fn serialize(&self, buffer: &mut [u8]) {
        let (header, rest) = buffer.split_at_mut(self.header.len());
        header.copy_from_slice(&self.header);
        self.attributes.as_slice().emit(rest);
    }
}

/// Appends a request to those that are to be sent together.
pub fn append(requests: &mut Vec<u8>, message: impl NetlinkSerializable, flags: u16) {
    let mut header = NetlinkHeader::default();
    header.flags = NLM_F_REQUEST | flags;
    let mut message = NetlinkMessage::new(header, NetlinkPayload::InnerMessage(message));
    message.finalize();
    let start = requests.len();
    requests.resize(start + message.buffer_len().next_multiple_of(4), 0);
    message.serialize(&mut requests[start..]);
}

/// The kernel's refusal of a request, with its own explanation if it gave one.
#[derive(Debug)]
pub struct Error {
    pub errno: Errno,
    explanation: Option<String>,
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl std::error::Error for Error {}

impl std::fmt::Display for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.explanation.as_deref().unwrap_or(self.errno.desc()))
    }
}

impl From<Errno> for Error {
    fn from(errno: Errno) -> Self {
        Self { errno, explanation: None }
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Errno::from_raw(error.raw_os_error().unwrap_or(libc::EIO)).into()
    }
}

fn outcome(reply: &NetlinkBuffer<&[u8]>) -> Result<()> {
    let code = reply.payload().first_chunk().map_or(0, |code| i32::from_ne_bytes(*code));
    if code == 0 {
        return Ok(());
    }
    let details =
        reply.payload().get(ERROR_BYTES..).filter(|_| reply.flags() & NLM_F_ACK_TLVS != 0);
    let explanation = details
        .and_then(|details| find(details, ERROR_TEXT))
        .map(|text| String::from_utf8_lossy(text).trim_end_matches('\0').into());
    Err(Error { errno: Errno::from_raw(-code), explanation })
}

/// It stays in the network namespace of the thread that has opened it.
pub struct Netlink(Socket);

impl AsFd for Netlink {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Netlink {
    fn open(protocol: i32) -> io::Result<Self> {
        let socket = Socket::new(libc::AF_NETLINK.into(), Type::DGRAM, Some(protocol.into()))?;
        for option in [libc::NETLINK_CAP_ACK, libc::NETLINK_EXT_ACK] {
            raw::set_option(&socket, libc::SOL_NETLINK, option, &1)?;
        }
        Ok(Self(socket))
    }

    /// Opens a socket for devices, addresses, routes and tc.
    pub fn routing() -> io::Result<Self> {
        Self::open(libc::NETLINK_ROUTE)
    }

    pub fn netfilter() -> io::Result<Self> {
        Self::open(libc::NETLINK_NETFILTER)
    }

    /// Asks for the notices of some `RTNLGRP_` groups. The socket then serves for nothing else.
    pub fn subscribe(&self, groups: &[u32]) -> Result<()> {
        let mask = groups.iter().map(|group| 1 << (group - 1)).sum();
        Ok(bind(self.0.as_raw_fd(), &NetlinkAddr::new(0, mask))?)
    }

    /// Waits for a notice that `matters`, by its type and body, and discards all that have come.
    ///
    /// It also returns when `timeout` has passed without any notice, or when some were lost.
    pub fn await_notice(
        &self,
        timeout: Option<Duration>,
        matters: impl Fn(u16, &[u8]) -> bool,
    ) -> Result<()> {
        // Only the first message of a datagram is looked at, and its start says enough.
        let (mut start, mut has_come) = ([0; 512], false);
        loop {
            match recv(self.0.as_raw_fd(), &mut start, MsgFlags::MSG_DONTWAIT) {
                Ok(length) => {
                    let kind = u16::from_ne_bytes([start[4], start[5]]);
                    has_come |= matters(kind, start.get(HEADER_BYTES..length).unwrap_or_default());
                }
                Err(Errno::ENOBUFS | Errno::EINTR) => has_come = true,
                Err(Errno::EAGAIN) if has_come => return Ok(()),
                Err(Errno::EAGAIN) => {
                    has_come = readable([Some(self.as_fd())], timeout)? == [false]
                }
                Err(errno) => return Err(errno.into()),
            }
        }
    }

    pub fn request(&self, message: impl NetlinkSerializable, flags: u16) -> Result<()> {
        self.ask(message, flags, |_| {})
    }

    /// Gives `take` the body of each answer, so that a dump of any length needs no memory.
    pub fn ask(
        &self,
        message: impl NetlinkSerializable,
        flags: u16,
        take: impl FnMut(&[u8]),
    ) -> Result<()> {
        let mut request = Vec::new();
        append(&mut request, message, flags | NLM_F_ACK);
        self.exchange(&request, take)
    }

    /// Sends requests in one datagram, and returns the first refusal.
    ///
    /// The kernel answers within `send`, and continues a dump within `recv`. So an empty queue means
    /// that it has no more to say.
    pub fn exchange(&self, requests: &[u8], mut take: impl FnMut(&[u8])) -> Result<()> {
        if requests.len() > DATAGRAM_BYTES {
            sockets::grow_send_buffer(&self.0, requests.len())?;
        }
        self.0.send(requests)?;
        let (mut datagram, mut first) = (vec![0; DATAGRAM_BYTES], Ok(()));
        loop {
            let mut rest = match recv(self.0.as_raw_fd(), &mut datagram, MsgFlags::MSG_DONTWAIT) {
                Ok(length) => &datagram[..length],
                Err(Errno::EAGAIN) => return first,
                Err(Errno::ENOBUFS) => {
                    first = first.and(Err(Errno::ENOBUFS.into()));
                    continue;
                }
                Err(errno) => return Err(errno.into()),
            };
            while let Ok(reply) = NetlinkBuffer::new_checked(rest) {
                match reply.message_type() {
                    NLMSG_ERROR | NLMSG_DONE => first = first.and(outcome(&reply)),
                    _ => take(reply.payload()),
                }
                rest =
                    rest.get((reply.length() as usize).next_multiple_of(4)..).unwrap_or_default();
            }
        }
    }
}
