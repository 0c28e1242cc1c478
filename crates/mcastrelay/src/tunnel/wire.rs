//! The wire format. A datagram is a header, a body, and a tag that covers both.

use super::recovery::Payload;
use crate::tables::Change;
use crate::{Name, PeerId, Reason, Time};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::net::SocketAddr;
use zerocopy::network_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, TryFromBytes};

pub const VERSION: u8 = 2;
pub const HEADER_BYTES: usize = size_of::<Header>();
pub const RECORD_HEADER_BYTES: usize = size_of::<RecordHeader>();
/// No shorter than the longest offer, so that a spoofed probe gains its sender nothing.
pub const PROBE_BYTES: usize = 160;
pub const MAX_HINTS: usize = 4;
/// No tunnel gets this far: it takes nine years at a million datagrams a second.
pub const MAX_NUMBER: u64 = 1 << 48;

pub type SessionId = [u8; 6];
pub type Nonce = [u8; 16];

#[derive(TryFromBytes, IntoBytes, Immutable, Debug, Clone, Copy, PartialEq)]
#[repr(u8)]
pub enum Kind {
    /// A [`Handshake`], which belongs to no session.
    Handshake,
    /// A [`Control`].
    Control,
    /// Whole records.
    Records,
    /// Its index, the number of pieces, and that piece of a record too long for one datagram.
    Piece,
    /// A [`NumberHeader`], and then records or a piece.
    Numbered,
}

#[derive(TryFromBytes, IntoBytes, Immutable, Clone, Copy)]
#[repr(C)]
pub struct Header {
    version: u8,
    pub kind: Kind,
    pub session: SessionId,
    /// One byte of epoch, and seven of counter.
    numbers: U64,
}

impl Header {
    const COUNTER_BITS: u32 = 56;
    const COUNTER_MASK: u64 = (1 << Self::COUNTER_BITS) - 1;

    pub fn new(kind: Kind, session: SessionId, epoch: u8, counter: u64) -> Self {
        let numbers = (u64::from(epoch) << Self::COUNTER_BITS) | (counter & Self::COUNTER_MASK);
        Self { version: VERSION, kind, session, numbers: numbers.into() }
    }

    /// Says which of the session's keys the datagram is sealed with.
    pub fn epoch(&self) -> u8 {
        (self.numbers.get() >> Self::COUNTER_BITS) as u8
    }

    /// Counts a session's datagrams in one direction. Random in a handshake.
    pub fn counter(&self) -> u64 {
        self.numbers.get() & Self::COUNTER_MASK
    }

    pub fn of(datagram: &[u8]) -> Result<Self, Reason> {
        if datagram.first().is_some_and(|version| *version != VERSION) {
            return Err(Reason::WrongVersion);
        }
        Self::try_read_from_prefix(datagram).map(|(header, _)| header).or(Err(Reason::Malformed))
    }
}

/// Returns the version of a datagram that could be a relay's, as the header's form shows.
pub fn version_of(datagram: &[u8]) -> Option<u8> {
    let [version @ 1..16, kind, ..] = *datagram.first_chunk::<HEADER_BYTES>()? else { return None };
    (kind <= Kind::Numbered as u8).then_some(version)
}

/// Begins the data of a tunnel that recovers losses.
#[derive(FromBytes, IntoBytes, KnownLayout, Immutable)]
#[repr(C)]
pub struct NumberHeader {
    /// Unlike the datagram's counter, it is the same when the data is resent.
    number: U64,
    spent_ms: U16,
    flags: u8,
}

impl NumberHeader {
    const PIECE: u8 = 1;
    const RESENT: u8 = 2;

    pub fn new(number: u64, payload: Payload<&[u8]>, is_resent: bool) -> Self {
        let spent_ms = u16::try_from(payload.spent.as_micros().div_ceil(1000)).unwrap_or(u16::MAX);
        let flags =
            (u8::from(payload.is_piece) * Self::PIECE) | (u8::from(is_resent) * Self::RESENT);
        Self { number: number.into(), spent_ms: spent_ms.into(), flags }
    }

    /// Returns a body's number, whether it is resent, and the rest of it.
    pub fn split(body: &[u8]) -> Result<(u64, bool, Payload<&[u8]>), Reason> {
        let (header, bytes) = Self::ref_from_prefix(body).or(Err(Reason::Malformed))?;
        let spent = Time::from_millis(header.spent_ms.get().into());
        let payload = Payload { bytes, is_piece: header.flags & Self::PIECE != 0, spent };
        match header.number.get() {
            MAX_NUMBER.. => Err(Reason::Malformed),
            number => Ok((number, header.flags & Self::RESENT != 0, payload)),
        }
    }
}

/// Precedes an IP packet or a message. It is as long as the Ethernet header that it replaces.
#[derive(FromBytes, IntoBytes, KnownLayout, Immutable)]
#[repr(C)]
pub struct RecordHeader {
    pub length: U16,
    pub origin: U64,
    pub seq: U32,
}

/// Takes the first record, header and all, off the front.
pub fn split_record<'a>(records: &mut &'a [u8]) -> Result<(&'a RecordHeader, &'a [u8]), Reason> {
    let (header, _) = RecordHeader::ref_from_prefix(records).or(Err(Reason::Malformed))?;
    let length = RECORD_HEADER_BYTES + usize::from(header.length.get());
    let (record, rest) = records.split_at_checked(length).ok_or(Reason::Malformed)?;
    *records = rest;
    Ok((header, record))
}

/// A peer's claim to be the root. When two trees meet, the one with the lower root stays put.
#[derive(Serialize, Deserialize, Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    pub standing: Standing,
    pub started_ms: u64,
    pub id: PeerId,
}

#[derive(Serialize, Deserialize, Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    Founder,
    Fixed,
    Joiner,
}

#[derive(Serialize, Deserialize, Debug)]
pub enum Handshake {
    Probe(Probe),
    Offer(Offer),
    Attach(Attach),
    Welcome(Welcome),
    Refusal(Refusal),
    Invitation(Invitation),
}

#[derive(Serialize, Deserialize, Debug)]
pub struct Probe {
    pub token: u64,
    pub id: PeerId,
}

#[derive(Serialize, Deserialize, Debug)]
pub struct Offer {
    pub token: u64,
    pub id: PeerId,
    pub root: Rank,
    pub has_room: bool,
    pub is_your_parent: bool,
    /// A link on its way to the root will soon end, for want of a shared key.
    pub is_doomed: bool,
    /// Echoed to show that the asker receives at the address that it sends from.
    pub cookie: u64,
    /// Without room: other peers that have some.
    pub hints: Vec<SocketAddr>,
}

/// Answers an offer from a tree with a worse root, whose peers may not know of the sender's.
#[derive(Serialize, Deserialize, Debug)]
pub struct Invitation {
    pub cookie: u64,
    pub root: Rank,
    pub listen_port: u16,
}

#[derive(Serialize, Deserialize, Debug)]
pub struct Attach {
    pub nonce: Nonce,
    pub cookie: u64,
    /// The least generation that its parent must have. It may rise while the child asks.
    pub needs: u64,
    /// Noise's first message, which holds the [`ChildTerms`].
    pub noise: Vec<u8>,
}

#[derive(Serialize, Deserialize, Debug)]
pub struct ChildTerms {
    pub id: PeerId,
    pub is_fixed: bool,
    /// The child can reach no peer that has room, and asks to be taken beyond the fan-out.
    pub insists: bool,
    pub timeout_ms: u32,
    pub delay_us: u32,
    pub terms: Terms,
}

#[derive(Serialize, Deserialize, Debug)]
pub struct Welcome {
    pub nonce: Nonce,
    pub generation: u64,
    pub root: Rank,
    /// Noise's second message, which holds the [`ParentTerms`].
    pub noise: Vec<u8>,
}

#[derive(Serialize, Deserialize, Debug)]
pub struct ParentTerms {
    pub session: SessionId,
    pub terms: Terms,
}

/// What either end says of itself. A link uses the abilities that both ends name.
#[derive(Serialize, Deserialize, Debug)]
pub struct Terms {
    pub name: Name,
    pub recovery_ms: Option<u32>,
    /// The port of the sender's VXLAN. A parent names its own only if the link is to use it.
    pub kernel_port: Option<u16>,
    /// Both addresses as the sender knows them, which shows whether a NAT lies between.
    pub i_am: SocketAddr,
    pub you_are: SocketAddr,
}

#[derive(Serialize, Deserialize, Debug)]
pub struct Refusal {
    pub nonce: Nonce,
    pub root: Rank,
    /// `false` means that the parent's generation is too low as yet.
    pub is_full: bool,
}

#[derive(Serialize, Deserialize, Debug)]
pub enum Control {
    Beat(Beat),
    Changes {
        number: u64,
        changes: Vec<Change>,
    },
    Bye,
    /// All numbers below `next` have been sent, and those below `oldest` will not be again.
    Sent {
        oldest: u64,
        next: u64,
    },
    /// Asks for these numbers again. The asker knows that all below `known` have been sent.
    Missing {
        known: u64,
        runs: Vec<Run>,
    },
    Renewal(Renewal),
}

#[derive(Serialize, Deserialize, Debug)]
pub enum Renewal {
    /// The parent wants the keys of this epoch replaced.
    Wanted { epoch: u64 },
    /// Noise's first message for a new epoch, once for each shared key that the child has.
    Request { epoch: u64, messages: Vec<Vec<u8>> },
    /// Noise's second message, or `None` if the parent has none of those keys.
    Answer { epoch: u64, message: Option<Vec<u8>> },
}

/// Consecutive numbers.
#[derive(Serialize, Deserialize, Debug, Clone, Copy)]
pub struct Run {
    pub first: u64,
    pub count: u64,
}

/// What has come of the neighbour's datagrams.
#[derive(Serialize, Deserialize, Debug, Clone, Copy)]
pub struct Arrivals {
    pub received: u64,
    pub lost: u64,
    /// The longest IP packet since the last beat.
    pub longest: u16,
}

#[derive(Serialize, Deserialize, Debug)]
pub struct Beat {
    pub sent_us: u64,
    /// The last `sent_us` heard, plus the time since.
    pub echo_us: Option<u64>,
    /// How many batches of changes have been applied.
    pub applied: u64,
    pub lineage: Lineage,
    pub arrivals: Arrivals,
}

#[derive(Serialize, Deserialize, Debug, Clone, Copy, PartialEq)]
pub enum Lineage {
    Down { root: Rank, generation: u64, way: WayUp },
    Up { needs: u64 },
}

/// The state of the links between a peer and its root.
#[derive(Serialize, Deserialize, Debug, Clone, Copy, PartialEq)]
pub struct WayUp {
    /// The highest peer that is heard: the root, or one whose fixed parent is silent.
    pub top: PeerId,
    /// A link will soon end, for want of a shared key.
    pub is_doomed: bool,
}

/// Compares addresses without an IPv6 scope, which is not sent.
pub fn is_same_address(one: SocketAddr, other: SocketAddr) -> bool {
    (one.ip(), one.port()) == (other.ip(), other.port())
}

pub fn encode(message: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(message).expect("our messages have known lengths")
}

/// Returns the message that a body begins with. A probe's padding follows it.
pub fn decode<Message: DeserializeOwned>(body: &[u8]) -> Result<Message, Reason> {
    postcard::from_bytes(body).or(Err(Reason::Malformed))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_offer_is_longer_than_a_probe() {
        let id = PeerId(u64::MAX);
        let offer = Offer {
            token: u64::MAX,
            id,
            root: Rank { standing: Standing::Joiner, started_ms: u64::MAX, id },
            has_room: false,
            is_your_parent: false,
            is_doomed: false,
            cookie: u64::MAX,
            hints: vec!["[fd00::1]:65535".parse().unwrap(); MAX_HINTS],
        };
        assert!(encode(&Handshake::Offer(offer)).len() <= PROBE_BYTES);
    }
}
