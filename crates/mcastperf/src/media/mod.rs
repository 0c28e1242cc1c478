//! A media stream: frames at a fixed rate from the server, which the client plays from a buffer.

pub mod client;
mod outcome;
mod playout;
pub mod source;

use crate::datagram::packet::{HEADER_BYTES, MAX_BYTES, MAX_COUNT};
use crate::pacer::PacingError;
use serde::{Deserialize, Serialize};
use std::time::Duration;

#[derive(Serialize, Deserialize, Clone, Copy)]
pub struct Terms {
    pub bit_rate: f64,
    pub frame_rate: f64,
    pub frames: u32,
    pub datagram_bytes: u32,
}

/// Each frame is `pieces` datagrams of nearly the same length, numbered through the stream.
#[derive(Clone, Copy)]
pub struct Shape {
    pub frames: u32,
    pub frame_bytes: u32,
    pub pieces: u32,
    frame_rate: f64,
}

impl Terms {
    pub fn shape(&self) -> Result<Shape, String> {
        let (frame_bytes, least) =
            ((self.bit_rate / 8.0 / self.frame_rate).floor(), HEADER_BYTES as u32);
        if !(0.1..=10_000.0).contains(&self.frame_rate) {
            return Err("the frame rate must be from 0.1 to 10,000".into());
        } else if !(f64::from(least)..=16e6).contains(&frame_bytes) {
            return Err(format!(
                "that makes frames of {frame_bytes} bytes, and they must have {least} to 16,000,000"
            ));
        } else if !(2 * least..=MAX_BYTES as u32).contains(&self.datagram_bytes) {
            return Err(format!("a datagram has {} to {MAX_BYTES} bytes", 2 * least));
        }
        let (frame_bytes, pieces) =
            (frame_bytes as u32, (frame_bytes as u32).div_ceil(self.datagram_bytes));
        match self.frames.checked_mul(pieces) {
            Some(1..=MAX_COUNT) => {
                Ok(Shape { frames: self.frames, frame_bytes, pieces, frame_rate: self.frame_rate })
            }
            _ => Err(format!("a stream has at least one frame, and at most {MAX_COUNT} datagrams")),
        }
    }
}

impl Shape {
    /// Returns when a frame is sent, counted from the first.
    pub fn time_of(&self, frame: u32) -> Duration {
        Duration::from_secs_f64(f64::from(frame) / self.frame_rate)
    }

    pub fn piece_bytes(&self, piece: u32) -> usize {
        (self.frame_bytes / self.pieces + u32::from(piece < self.frame_bytes % self.pieces))
            as usize
    }
}

/// What the server did.
#[derive(Serialize, Deserialize)]
pub struct Streamed {
    pub packets: u32,
    /// Frames that the server did not send whole.
    pub unsent_frames: u32,
    pub is_short: bool,
    pub pacing_error_us: PacingError,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_arithmetic_is_that_of_ctstraffic() {
        let shape = Terms { bit_rate: 25e6, frame_rate: 60.0, frames: 3600, datagram_bytes: 1400 }
            .shape()
            .unwrap();
        let frame: usize = (0..shape.pieces).map(|piece| shape.piece_bytes(piece)).sum();
        assert_eq!((shape.frame_bytes, frame * 3600, shape.pieces), (52_083, 187_498_800, 38));
    }
}
