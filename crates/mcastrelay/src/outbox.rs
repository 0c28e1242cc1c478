//! What a peer wants done, and what it has counted.

use crate::{Event, Message};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::ops::Range;

/// Why something was not passed on. docs/relay-operations.md explains each.
#[derive(Serialize, Deserialize, Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    WrongVersion,
    Malformed,
    Forged,
    Replayed,
    TooOld,
    Unsolicited,
    Incomplete,
    Duplicate,
    NotMulticast,
    NoMembers,
    NoListener,
    SlowListener,
    UnknownAddress,
    TableFull,
    QueueLimit,
    AtSocket,
    TapOverflow,
    SlowPeer,
    SendFailed,
    TapFailed,
    Unrecovered,
    LinkLocal,
    Relayed,
    Standby,
    Denied,
    OverLimit,
}

impl Reason {
    const ALL: [Self; 26] = {
        use Reason::*;
        [
            WrongVersion,
            Malformed,
            Forged,
            Replayed,
            TooOld,
            Unsolicited,
            Incomplete,
            Duplicate,
            NotMulticast,
            NoMembers,
            NoListener,
            SlowListener,
            UnknownAddress,
            TableFull,
            QueueLimit,
            AtSocket,
            TapOverflow,
            SlowPeer,
            SendFailed,
            TapFailed,
            Unrecovered,
            LinkLocal,
            Relayed,
            Standby,
            Denied,
            OverLimit,
        ]
    };
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

/// Datagrams, and their UDP payload.
#[derive(Serialize, Deserialize, Debug, Default, Clone, Copy)]
pub struct Volume {
    pub datagrams: u64,
    pub bytes: u64,
}

impl Volume {
    pub(crate) fn add(&mut self, bytes: usize) {
        self.datagrams += 1;
        self.bytes += bytes as u64;
    }
}

#[derive(Serialize, Deserialize, Debug, Default, Clone)]
pub struct Counters {
    /// Packets and messages that entered the overlay here, and that left it here.
    pub originated: u64,
    pub delivered: u64,
    /// Copies put into tunnels.
    pub forwarded: u64,
    pub data_sent: Volume,
    pub control_sent: Volume,
    /// The part of `data_sent` that was sent before.
    pub resent: Volume,
    /// Datagrams that came only when they were resent.
    pub recovered: u64,
    /// Requests for a datagram that the share of resending had no room for.
    pub resends_refused: u64,
    #[serde(skip)]
    drops: [u64; Reason::ALL.len()],
}

impl Counters {
    pub fn count(&mut self, reason: Reason, how_many: u64) {
        self.drops[reason as usize] += how_many;
    }

    pub fn drops(&self) -> BTreeMap<Reason, u64> {
        Reason::ALL.into_iter().zip(self.drops).collect()
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Class {
    /// A child's word before it has a link. It takes the way that the routes choose now, and a
    /// connection may be made for it.
    Opening,
    Control,
    /// It must not be fragmented, and may well be too long to send.
    MtuProbe,
    Data,
}

/// The two ends of a datagram's way.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Path {
    pub remote: SocketAddr,
    /// Which of its addresses a peer uses, if it listens on all. Through NAT no other will do.
    pub local: Option<IpAddr>,
}

impl From<SocketAddr> for Path {
    fn from(remote: SocketAddr) -> Self {
        Self { remote, local: None }
    }
}

impl Path {
    /// Returns the length of the IP and UDP headers.
    pub(crate) fn header_bytes(&self) -> usize {
        if self.remote.is_ipv4() { 20 + 8 } else { 40 + 8 }
    }
}

/// How a datagram is to be sent.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Sending {
    pub path: Path,
    pub class: Class,
    pub dscp: u8,
}

/// Byte strings in one buffer, which is used again and again.
pub struct Batch<Label> {
    bytes: Vec<u8>,
    items: Vec<(Label, Range<usize>)>,
}

impl<Label> Default for Batch<Label> {
    fn default() -> Self {
        Self { bytes: Vec::new(), items: Vec::new() }
    }
}

impl<Label: Copy> Batch<Label> {
    /// Adds the item that `write` appends to the buffer, and returns its length.
    pub fn push(&mut self, label: Label, write: impl FnOnce(&mut Vec<u8>)) -> usize {
        let start = self.bytes.len();
        write(&mut self.bytes);
        self.items.push((label, start..self.bytes.len()));
        self.bytes.len() - start
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (Label, &[u8])> {
        self.items.iter().map(|(label, range)| (*label, &self.bytes[range.clone()]))
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.items.clear();
    }
}

#[derive(Default)]
pub struct Outbox {
    pub datagrams: Batch<Sending>,
    /// Ethernet frames for the TAP.
    pub frames: Batch<()>,
    pub messages: Vec<Message>,
    pub events: Vec<Event>,
    /// Lines for the log.
    pub notes: Vec<String>,
    pub counters: Counters,
}

impl Outbox {
    pub(crate) fn note(&mut self, line: impl Into<String>) {
        self.notes.push(line.into());
    }

    /// Adds the datagram that `write` appends, and returns its length.
    pub(crate) fn send(&mut self, sending: Sending, write: impl FnOnce(&mut Vec<u8>)) -> usize {
        let Counters { data_sent, control_sent, .. } = &mut self.counters;
        let volume = if sending.class == Class::Data { data_sent } else { control_sent };
        let bytes = self.datagrams.push(sending, write);
        volume.add(bytes);
        bytes
    }
}
