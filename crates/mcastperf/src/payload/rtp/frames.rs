//! The sizes of a stream's frames, which are the packets that share a timestamp. An encoder begins
//! with a key frame, so one that comes out of its turn may be a restart.

use super::packet::Packet;
use std::collections::VecDeque;

const REMEMBERED: usize = 512;
/// A key frame has this many times the mean frame's packets.
const KEY_RATIO: f64 = 2.5;
/// Smaller frames are not remembered.
const LEAST_KEY_PACKETS: i64 = 3;

/// The frame with which a stream goes on after a jump.
#[derive(Clone, Copy, PartialEq)]
pub enum Opening {
    /// The stream has shown no key frames.
    Unknown,
    Ordinary,
    Key,
    /// A key frame, where those before it came at a fixed interval that has none here.
    KeyOutOfTurn,
}

#[derive(Clone, Default)]
pub struct Frames {
    /// Packets after the first, in the present frame and in the largest.
    in_present: i64,
    pub in_largest: i64,
    ended: i64,
    packets: i64,
    /// The timestamps and sizes of the latest.
    large: VecDeque<(u32, i64)>,
}

impl Frames {
    pub fn extend(&mut self, step: i64) {
        self.in_present += step;
        self.in_largest = self.in_largest.max(self.in_present);
    }

    pub fn end(&mut self, timestamp: u32) {
        let size = std::mem::take(&mut self.in_present) + 1;
        self.ended += 1;
        self.packets += size;
        if size >= LEAST_KEY_PACKETS {
            if self.large.len() == REMEMBERED {
                self.large.pop_front();
            }
            self.large.push_back((timestamp, size));
        }
    }

    pub fn opening(&self, first: &Packet, later: impl Iterator<Item = Packet>) -> Opening {
        let least = KEY_RATIO * self.packets as f64 / self.ended as f64;
        let keys = self.large.iter().filter(|(_, size)| *size as f64 >= least);
        let keys: Vec<_> = keys.map(|(timestamp, _)| *timestamp).collect();
        let Some(&last_key) = keys.last() else { return Opening::Unknown };
        let in_frame = later.filter(|packet| packet.timestamp == first.timestamp);
        let size = 1 + in_frame.map(|packet| packet.step_from(first)).max().unwrap_or(0);
        if size < LEAST_KEY_PACKETS || (size as f64) < least {
            return Opening::Ordinary;
        }
        let mut intervals = keys.windows(2).map(|pair| i64::from(pair[1].wrapping_sub(pair[0])));
        // Timestamps are rounded to the clock's ticks, or to milliseconds.
        let is_multiple = |ticks: i64, of: i64| (ticks + of / 200).rem_euclid(of) <= of / 100;
        match intervals.clone().min().filter(|interval| *interval > 0) {
            Some(interval)
                if intervals.all(|ticks| is_multiple(ticks, interval))
                    && !is_multiple(first.ticks_from(last_key), interval) =>
            {
                Opening::KeyOutOfTurn
            }
            _ => Opening::Key,
        }
    }
}
