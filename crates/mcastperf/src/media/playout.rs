//! The client's buffer. A frame is completed if all of it is there at its time to be played.

use super::Shape;
use crate::stats::SeqSet;
use serde::Serialize;
use std::collections::BTreeMap;
use std::time::Duration;

#[derive(Serialize, Default, Clone, Copy, Debug, PartialEq)]
pub struct Frames {
    pub completed: u64,
    pub dropped: u64,
    /// Frames of which any part came twice.
    pub repeated: u64,
    /// Datagrams that failed their check. The frame of each is dropped too.
    pub errors: u64,
    /// Bytes of distinct, intact datagrams.
    pub received_bytes: u64,
}

impl std::ops::AddAssign for Frames {
    fn add_assign(&mut self, more: Self) {
        self.completed += more.completed;
        self.dropped += more.dropped;
        self.repeated += more.repeated;
        self.errors += more.errors;
        self.received_bytes += more.received_bytes;
    }
}

pub struct Playout {
    shape: Shape,
    depth_ns: i64,
    /// When frame 0 arrived, or would have, going by the first datagram.
    origin_ns: Option<i64>,
    pub played: u32,
    pieces_in_time: BTreeMap<u32, u32>,
    seen: SeqSet,
    repeated: SeqSet,
    /// The counts since the owner last took them.
    pub frames: Frames,
}

impl Playout {
    pub fn new(shape: Shape, depth: Duration) -> Self {
        let (pieces_in_time, seen, repeated, frames) = Default::default();
        Self {
            shape,
            depth_ns: depth.as_nanos() as i64,
            origin_ns: None,
            played: 0,
            pieces_in_time,
            seen,
            repeated,
            frames,
        }
    }

    fn due_ns(&self, frame: u32, origin_ns: i64) -> i64 {
        origin_ns + self.depth_ns + self.shape.time_of(frame).as_nanos() as i64
    }

    /// Says whether the datagram is new.
    pub fn take(&mut self, seq: u32, bytes: usize, at_ns: i64) -> bool {
        let frame = seq / self.shape.pieces;
        let origin_ns =
            *self.origin_ns.get_or_insert(at_ns - self.shape.time_of(frame).as_nanos() as i64);
        if !self.seen.insert(seq) {
            self.frames.repeated += u64::from(self.repeated.insert(frame));
            return false;
        }
        self.frames.received_bytes += bytes as u64;
        if frame >= self.played && at_ns <= self.due_ns(frame, origin_ns) {
            *self.pieces_in_time.entry(frame).or_default() += 1;
        }
        true
    }

    /// Plays what is due, given all that has arrived until then.
    pub fn play(&mut self, now_ns: i64) {
        while !self.is_over()
            && self.origin_ns.is_some_and(|origin_ns| self.due_ns(self.played, origin_ns) <= now_ns)
        {
            let is_whole = self.pieces_in_time.remove(&self.played) == Some(self.shape.pieces);
            *if is_whole { &mut self.frames.completed } else { &mut self.frames.dropped } += 1;
            self.played += 1;
        }
    }

    /// Ends a stream of which nothing has come and nothing will.
    pub fn give_up(&mut self) {
        self.origin_ns.get_or_insert(0);
    }

    pub fn is_over(&self) -> bool {
        self.played == self.shape.frames
    }
}

#[cfg(test)]
mod tests {
    use super::super::Terms;
    use super::*;

    #[test]
    fn lost_late_and_repeated_pieces_decide_a_frames_fate() {
        // Two pieces a frame, a frame every 100 ms, played 250 ms after the first has come.
        let shape = Terms { bit_rate: 16_000.0, frame_rate: 10.0, frames: 5, datagram_bytes: 100 }
            .shape()
            .unwrap();
        let mut playout = Playout::new(shape, Duration::from_millis(250));
        for (seq, at_ms) in [
            (1, 1000),
            (3, 1100),
            (4, 1200),
            (5, 1200),
            (5, 1201),
            (4, 1202),
            (6, 1300),
            (2, 1349),
            (7, 1551),
        ] {
            playout.take(seq, 100, at_ms * 1_000_000);
        }
        playout.play(1_649_000_000);
        assert!(!playout.is_over());
        playout.play(1_650_000_000);
        assert_eq!(
            playout.frames,
            Frames { completed: 2, dropped: 3, repeated: 1, errors: 0, received_bytes: 700 }
        );
    }
}
