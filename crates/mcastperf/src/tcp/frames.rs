//! What a TCP test's bytes are: frames, and in the data frames a pattern that both ends know.

use std::sync::LazyLock;
use xxhash_rust::xxh3::xxh3_64;

pub const HEADER_BYTES: usize = 16;
/// The most that is written or compared at once.
pub const MAX_SLICE_BYTES: usize = 1 << 20;
/// A prime, so that no shift by a segment, a page or a block goes unseen.
const PERIOD: usize = 65_521;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Frame {
    /// That many bytes of the pattern follow.
    Data(u64),
    /// Asks for a pong with the same value.
    Ping(u64),
    Pong(u64),
    /// Bytes of data received so far. Also a sign of life.
    Progress(u64),
    /// Asks for an end.
    Stop,
    /// Bytes of data sent in all.
    End(u64),
    /// All was as it should be.
    Good,
    /// What came was wrong, from about this byte of data on.
    Bad(u64),
}

impl Frame {
    pub fn encode(self) -> [u8; HEADER_BYTES] {
        let (kind, value) = match self {
            Self::Data(length) => (1, length),
            Self::Ping(token) => (2, token),
            Self::Pong(token) => (3, token),
            Self::Progress(total) => (4, total),
            Self::Stop => (5, 0),
            Self::End(total) => (6, total),
            Self::Good => (7, 0),
            Self::Bad(offset) => (8, offset),
        };
        let mut header = [kind; HEADER_BYTES];
        header[1..9].copy_from_slice(&value.to_be_bytes());
        let check = xxh3_64(&header[..9]).to_be_bytes();
        header[9..].copy_from_slice(&check[..7]);
        header
    }

    fn decode(header: &[u8; HEADER_BYTES]) -> Option<Self> {
        let value = u64::from_be_bytes(*header[1..].first_chunk()?);
        let all = [
            Self::Data(value),
            Self::Ping(value),
            Self::Pong(value),
            Self::Progress(value),
            Self::Stop,
            Self::End(value),
            Self::Good,
            Self::Bad(value),
        ];
        all.get(usize::from(header[0]).checked_sub(1)?)
            .copied()
            .filter(|frame| frame.encode() == *header)
    }
}

/// Returns up to `MAX_SLICE_BYTES` bytes of the endless pattern, from that position.
pub fn pattern(position: u64, length: usize) -> &'static [u8] {
    static PATTERN: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let period: Vec<_> =
            (0..PERIOD as u64).map(|index| xxh3_64(&index.to_be_bytes()) as u8).collect();
        period.repeat(MAX_SLICE_BYTES / PERIOD + 2)
    });
    &PATTERN[(position % PERIOD as u64) as usize..][..length.min(MAX_SLICE_BYTES)]
}

pub struct Decoder {
    /// Bytes of data so far. After an error, those before it.
    pub received: u64,
    /// Where in the pattern the data begins, if it is to be verified.
    start: Option<u64>,
    header: Vec<u8>,
    data_left: u64,
}

impl Decoder {
    pub fn new(start: Option<u64>) -> Self {
        Self { received: 0, start, header: Vec::new(), data_left: 0 }
    }

    /// Hands over the frames in the next bytes, and says whether those were as they should be.
    pub fn feed(&mut self, mut bytes: &[u8], frames: &mut Vec<Frame>) -> bool {
        while !bytes.is_empty() {
            let wanted = if self.data_left > 0 {
                self.data_left.min(PERIOD as u64) as usize
            } else {
                HEADER_BYTES - self.header.len()
            };
            let (next, rest) = bytes.split_at(wanted.min(bytes.len()));
            bytes = rest;
            if self.data_left > 0 {
                let expected = self.start.map(|start| pattern(start + self.received, next.len()));
                if let Some(expected) = expected.filter(|expected| *expected != next) {
                    self.received +=
                        expected.iter().zip(next).take_while(|(one, other)| one == other).count()
                            as u64;
                    return false;
                }
                (self.received, self.data_left) =
                    (self.received + next.len() as u64, self.data_left - next.len() as u64);
                continue;
            }
            self.header.extend_from_slice(next);
            if let Some(header) = self.header.first_chunk() {
                match Frame::decode(header) {
                    Some(Frame::Data(length)) => self.data_left = length,
                    Some(frame) => frames.push(frame),
                    None => return false,
                }
                self.header.clear();
            }
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Feeds in pieces of any size, and returns the frames and the count of data unless it fails.
    fn decode(random: &mut fastrand::Rng, mut bytes: &[u8]) -> Option<(Vec<Frame>, u64)> {
        let (mut decoder, mut frames) = (Decoder::new(Some(7)), Vec::new());
        while !bytes.is_empty() {
            let (piece, rest) = bytes.split_at(random.usize(1..=bytes.len()));
            bytes = decoder.feed(piece, &mut frames).then_some(rest)?;
        }
        Some((frames, decoder.received))
    }

    #[test]
    fn any_cut_gives_the_same_frames_and_any_damage_is_seen() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..3000 {
            let (mut bytes, mut sent) = (Vec::new(), 0);
            for _ in 0..3 {
                let length = random.usize(1..2 << random.clone().u8(..17));
                bytes.extend(
                    [&Frame::Data(length as u64).encode(), pattern(7 + sent, length)].concat(),
                );
                sent += length as u64;
            }
            let last = [Frame::Ping(9), Frame::End(sent)];
            bytes.extend(last.iter().flat_map(|frame| frame.encode()));
            let whole = Some((last.to_vec(), sent));
            assert_eq!(decode(&mut random, &bytes), whole);
            let at = random.usize(..bytes.len() - 1);
            match random.u8(..3) {
                0 => bytes[at] ^= 1 << random.u8(..8),
                1 => _ = bytes.remove(at),
                _ => bytes.insert(at, !bytes[at]),
            }
            assert_ne!(decode(&mut random, &bytes), whole);
        }
    }
}
