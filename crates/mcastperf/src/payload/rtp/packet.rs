//! An RTP packet's header, and what is kept of its payload.

use crate::payload::{Payload, seconds, ts};

/// A step in the sequence numbers of up to this size is ordinary loss or reordering.
pub const SMALL_STEP: i64 = 100;
/// RFC 3550's longest step that needs no other evidence.
pub const MAX_DROPOUT: i64 = 3000;
/// Without a clock rate, packets near each other have timestamps within this: 11 s of video.
pub const NEAR_TICKS: i64 = 1 << 20;

#[derive(Clone, Copy)]
pub struct Packet {
    pub seq: u16,
    /// The payload's first two bytes. In RFC 4175's video they extend `seq` to 32 bits.
    pub lead: u16,
    pub timestamp: u32,
    pub digest: u32,
    pub at_ns: i64,
    pub clock_rate: Option<u32>,
}

impl Packet {
    /// Returns how far its number is ahead of the other's, by the shorter way round.
    pub fn step_from(&self, other: &Self) -> i64 {
        (self.seq.wrapping_sub(other.seq) as i16).into()
    }

    pub fn extended_step_from(&self, other: &Self) -> i64 {
        let extended = |packet: &Self| u32::from(packet.lead) << 16 | u32::from(packet.seq);
        (extended(self).wrapping_sub(extended(other)) as i32).into()
    }

    pub fn ticks_from(&self, timestamp: u32) -> i64 {
        (self.timestamp.wrapping_sub(timestamp) as i32).into()
    }

    pub fn seconds_from(&self, other: &Self) -> f64 {
        seconds(self.at_ns - other.at_ns)
    }

    /// Says whether the two could be neighbours in one stream.
    pub fn is_near(&self, other: &Self) -> bool {
        match self.step_from(other).abs() {
            1 => true,
            2..=SMALL_STEP => self.ticks_from(other.timestamp).abs() < NEAR_TICKS,
            _ => false,
        }
    }
}

/// A datagram that has the form of RTP.
pub struct Parsed<'a> {
    pub ssrc: u32,
    pub payload_type: u8,
    pub packet: Packet,
    pub content: Payload<'a>,
}

pub fn is_rtcp(bytes: &[u8]) -> bool {
    matches!(bytes, [0x80..=0xbf, 192..=223, ..])
}

impl<'a> Parsed<'a> {
    pub fn new(whole: Payload<'a>, clock_rate: Option<u32>) -> Option<Self> {
        let [flags @ 0x80..=0xbf, kind, s0, s1, t0, t1, t2, t3, ssrc @ ..] =
            *whole.bytes.first_chunk::<12>()?
        else {
            return None;
        };
        let (payload_type, content) = (kind & 0x7f, content(whole, flags));
        let packet = Packet {
            seq: u16::from_be_bytes([s0, s1]),
            lead: content.bytes.first_chunk().copied().map_or(0, u16::from_be_bytes),
            timestamp: u32::from_be_bytes([t0, t1, t2, t3]),
            digest: content.digest(),
            at_ns: whole.at_ns,
            clock_rate: clock_rate
                .or(clock_rate_of(payload_type))
                .or_else(|| ts::is_aligned(&content).then_some(90_000)),
        };
        Some(Self { ssrc: u32::from_be_bytes(ssrc), payload_type, packet, content })
    }

    /// Returns the packet that this one holds and its content, if it is a resend by RFC 4588.
    pub fn unwrapped(&self) -> Option<(Packet, Payload<'a>)> {
        let Payload { at_ns, bytes, length } = self.content;
        let original = Payload { at_ns, bytes: bytes.get(2..)?, length: length - 2 };
        Some((Packet { seq: self.packet.lead, digest: original.digest(), ..self.packet }, original))
    }
}

/// RFC 3551's static payload types.
fn clock_rate_of(payload_type: u8) -> Option<u32> {
    match payload_type {
        0 | 3..=5 | 7..=9 | 12 | 13 | 15 | 18 => Some(8000),
        6 => Some(16_000),
        10 | 11 => Some(44_100),
        16 => Some(11_025),
        17 => Some(22_050),
        14 | 25 | 26 | 28 | 31..=34 => Some(90_000),
        _ => None,
    }
}

/// Returns what follows the header, without padding.
fn content<'a>(whole: Payload<'a>, flags: u8) -> Payload<'a> {
    let Payload { at_ns, bytes, mut length } = whole;
    let mut start = 12 + 4 * usize::from(flags & 0x0f);
    if flags & 0x10 != 0 {
        start += match bytes.get(start..) {
            Some(&[_, _, high, low, ..]) => 4 + 4 * usize::from(u16::from_be_bytes([high, low])),
            _ => 4,
        };
    }
    if flags & 0x20 != 0 && whole.is_whole() {
        length = length.saturating_sub(bytes[length - 1].into());
    }
    let bytes = bytes.get(start..length.min(bytes.len())).unwrap_or_default();
    Payload { at_ns, bytes, length: length.saturating_sub(start) }
}
