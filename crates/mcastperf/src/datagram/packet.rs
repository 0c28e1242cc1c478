//! The test packet: a 32-byte header, filler, and a signature over both.

use crate::clock;
use std::mem::offset_of;
use xxhash_rust::xxh3::xxh3_64;
use zerocopy::network_endian::{I64, U16, U32};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout};

pub const HEADER_BYTES: usize = size_of::<Header>();
/// The largest UDP payload over IPv4.
pub const MAX_BYTES: usize = 65_507;
pub const MAX_COUNT: u32 = 100_000_000;
pub const PPS_RANGE: std::ops::RangeInclusive<f64> = 0.01..=10_000_000.0;

const MAGIC: [u8; 3] = *b"MP\x01";
const SIGNATURE_BYTES: usize = 4;

#[derive(FromBytes, IntoBytes, KnownLayout, Immutable)]
#[repr(C)]
struct Header {
    signature: U32,
    magic: [u8; 3],
    kind: u8,
    stream: U32,
    seq: U32,
    count: U32,
    sent_ns: I64,
    /// The upper half of an f32, which is exact to 1 %.
    pps: U16,
    clock: U16,
}

/// What a packet says. Each one describes its stream, so that any may be lost.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Stamp {
    pub stream: u32,
    pub seq: u32,
    /// How many packets the stream will have had, as far as the sender knows by now.
    pub count: u32,
    pub sent_ns: i64,
    pub pps: f32,
    pub kind: Kind,
    pub is_poisson: bool,
    pub wants_ack: bool,
    /// The sender's clock has been set since the stream began.
    pub clock_was_set: bool,
    /// Tells the sender's clock from most others.
    pub clock: u16,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    Test,
    /// The stream has ended short of an earlier `count`.
    End,
    /// Sent until the way is open. `seq` numbers the group.
    Probe,
    /// Answers the packet of that `seq` and `sent_ns`. `count` is the microseconds that it took to.
    Ack,
}

const KINDS: [Kind; 4] = [Kind::Test, Kind::End, Kind::Probe, Kind::Ack];
const POISSON: u8 = 4;
const WANTS_ACK: u8 = 8;
const CLOCK_WAS_SET: u8 = 16;

impl Stamp {
    /// Makes the stamp for a stream from this host.
    pub fn new(stream: u32, count: u32, pps: f64) -> Self {
        let (pps, clock) =
            (pps.clamp(*PPS_RANGE.start(), *PPS_RANGE.end()) as f32, clock::identity() as u16);
        Self {
            stream,
            seq: 0,
            count,
            sent_ns: 0,
            pps,
            kind: Kind::Test,
            is_poisson: false,
            wants_ack: false,
            clock_was_set: false,
            clock,
        }
    }
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Intact(Stamp),
    Corrupt,
    Foreign,
}

/// Makes the filler differ from packet to packet, so that a mix of two cannot verify.
pub fn fill(packet: &mut [u8], seq: u32) {
    fastrand::Rng::with_seed(seq.into()).fill(&mut packet[HEADER_BYTES..]);
}

/// Writes the header, and signs it together with the filler.
pub fn sign(packet: &mut [u8], stamp: &Stamp) {
    let header = Header {
        signature: 0.into(),
        magic: MAGIC,
        kind: stamp.kind as u8
            | (POISSON * u8::from(stamp.is_poisson))
            | (WANTS_ACK * u8::from(stamp.wants_ack))
            | (CLOCK_WAS_SET * u8::from(stamp.clock_was_set)),
        stream: stamp.stream.into(),
        seq: stamp.seq.into(),
        count: stamp.count.into(),
        sent_ns: stamp.sent_ns.into(),
        pps: ((stamp.pps.to_bits() >> 16) as u16).into(),
        clock: stamp.clock.into(),
    };
    packet[..HEADER_BYTES].copy_from_slice(header.as_bytes());
    let signature = signature(packet);
    packet[..SIGNATURE_BYTES].copy_from_slice(&signature.to_be_bytes());
}

fn signature(packet: &[u8]) -> u32 {
    xxh3_64(&packet[SIGNATURE_BYTES..]) as u32
}

/// Returns the stream and the number of a test packet, of which only the start is there.
pub fn number_of(start: &[u8]) -> Option<(u32, u32)> {
    let mut header = Header::new_zeroed();
    let known = offset_of!(Header, count);
    header.as_mut_bytes()[..known].copy_from_slice(start.get(..known)?);
    let is_test =
        header.magic == MAGIC && KINDS[usize::from(header.kind) % KINDS.len()] == Kind::Test;
    is_test.then(|| (header.stream.get(), header.seq.get()))
}

/// Judges a datagram for the receiver of `stream`, or of whichever stream comes first.
pub fn inspect(packet: &[u8], stream: Option<u32>) -> Verdict {
    let Ok((header, _)) = Header::ref_from_prefix(packet) else {
        let cut_short = packet.get(SIGNATURE_BYTES..SIGNATURE_BYTES + MAGIC.len()) == Some(&MAGIC);
        return if cut_short { Verdict::Corrupt } else { Verdict::Foreign };
    };
    let names_our_stream = stream == Some(header.stream.get());
    if header.signature != signature(packet) {
        // Damage may have hit either mark, but hardly both.
        let ours = header.magic == MAGIC || names_our_stream;
        return if ours { Verdict::Corrupt } else { Verdict::Foreign };
    }
    let stamp = Stamp {
        stream: header.stream.get(),
        seq: header.seq.get(),
        count: header.count.get(),
        sent_ns: header.sent_ns.get(),
        pps: f32::from_bits(u32::from(header.pps.get()) << 16),
        kind: KINDS[usize::from(header.kind) % KINDS.len()],
        is_poisson: header.kind & POISSON != 0,
        wants_ack: header.kind & WANTS_ACK != 0,
        clock_was_set: header.kind & CLOCK_WAS_SET != 0,
        clock: header.clock.get(),
    };
    let plausible = header.magic == MAGIC
        && stamp.count <= MAX_COUNT
        && (stamp.seq < if stamp.kind == Kind::Test { stamp.count } else { MAX_COUNT })
        && stamp.sent_ns >= 0
        && (*PPS_RANGE.start() as f32 * 0.99..=*PPS_RANGE.end() as f32).contains(&stamp.pps);
    if plausible && (stream.is_none() || names_our_stream) {
        Verdict::Intact(stamp)
    } else {
        Verdict::Foreign
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STAMP: Stamp = Stamp {
        stream: 7,
        seq: 3,
        count: 9,
        sent_ns: 1,
        pps: 50.0,
        kind: Kind::Test,
        is_poisson: true,
        wants_ack: false,
        clock_was_set: true,
        clock: 5,
    };

    fn signed(bytes: usize, stamp: Stamp) -> Vec<u8> {
        let mut packet = vec![0; bytes];
        fill(&mut packet, stamp.seq);
        sign(&mut packet, &stamp);
        packet
    }

    #[test]
    fn the_header_fits_the_smallest_payload() {
        assert_eq!(inspect(&signed(32, STAMP), Some(7)), Verdict::Intact(STAMP));
    }

    #[test]
    fn every_flipped_bit_and_every_cut_is_corruption() {
        let packet = signed(100, STAMP);
        for bit in 0..800 {
            let mut damaged = packet.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert_eq!(inspect(&damaged, Some(7)), Verdict::Corrupt, "bit {bit}");
        }
        for length in 7..100 {
            assert_eq!(inspect(&packet[..length], Some(7)), Verdict::Corrupt, "length {length}");
        }
    }

    #[test]
    fn other_streams_and_other_programs_are_foreign() {
        assert_eq!(inspect(&signed(64, STAMP), Some(8)), Verdict::Foreign);
        let mut random = fastrand::Rng::with_seed(1);
        for length in 0..2000 {
            let noise: Vec<u8> = (0..length).map(|_| random.u8(..)).collect();
            assert_eq!(inspect(&noise, Some(7)), Verdict::Foreign);
        }
    }

    #[test]
    fn a_signed_packet_with_impossible_fields_is_foreign() {
        for stamp in [
            Stamp { seq: 9, ..STAMP },
            Stamp { count: u32::MAX, ..STAMP },
            Stamp { pps: f32::NAN, ..STAMP },
            Stamp { pps: 0.0, ..STAMP },
            Stamp { sent_ns: i64::MIN, ..STAMP },
        ] {
            assert_eq!(inspect(&signed(32, stamp), None), Verdict::Foreign, "{stamp:?}");
        }
    }
}
