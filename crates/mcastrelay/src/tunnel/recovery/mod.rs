//! Resends what one tunnel has lost, and hands its datagrams on in order.
//!
//! Each datagram says how long recovery has delayed its packets so far, at earlier hops too. So the
//! time allowed is spent once on the whole way, however many tunnels that has.

mod reorderer;
mod resender;

pub use reorderer::Reorderer;
pub use resender::Resender;

use crate::Time;

/// The limit on what either end holds for one direction of a tunnel.
const MAX_BUFFER_BYTES: usize = 16 << 20;
/// What holding a datagram costs beyond its bytes.
const BOOKKEEPING_BYTES: usize = 128;

/// The body of a data datagram, with what travels beside it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Payload<Bytes> {
    pub bytes: Bytes,
    pub is_piece: bool,
    /// How long recovery has delayed it so far.
    pub spent: Time,
}

impl<Bytes: AsRef<[u8]>> Payload<Bytes> {
    pub fn borrowed(&self) -> Payload<&[u8]> {
        Payload { bytes: self.bytes.as_ref(), is_piece: self.is_piece, spent: self.spent }
    }

    fn copied(&self) -> Payload<Box<[u8]>> {
        Payload { bytes: self.bytes.as_ref().into(), is_piece: self.is_piece, spent: self.spent }
    }

    fn held_bytes(&self) -> usize {
        self.bytes.as_ref().len() + BOOKKEEPING_BYTES
    }
}

/// Returns how long to wait for an answer before asking again.
///
/// One slow round trip must not use up all the time, unless the path itself is that long.
pub fn retry_gap(allowed: Time, least_round_trip: Time, round_trip: Time) -> Time {
    let believed = round_trip.min(allowed / 5).max(least_round_trip);
    (believed * 5 / 4 + Time::from_millis(2)).max(allowed / 50)
}
