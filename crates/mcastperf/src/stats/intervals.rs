//! A stream's arrivals in slices of time.

use super::micros;
use serde::{Deserialize, Serialize};
use std::time::Duration;

const MAX_INTERVALS: usize = 100_000;

#[derive(Serialize, Deserialize, Debug)]
pub struct Interval {
    /// Seconds from the first arrival.
    pub start_s: f64,
    pub goodput_bps: f64,
    /// Distinct packets that arrived, per second.
    pub density_pps: f64,
    /// The mean latency of the packets that arrived.
    pub smoothed_delay_us: Option<f64>,
}

pub struct Intervals {
    length: Duration,
    first_ns: Option<i64>,
    /// Packets, bytes, and the sum of their latencies.
    slices: Vec<(u32, u64, i128)>,
}

impl Intervals {
    pub fn new(length: Duration) -> Self {
        Self { length, first_ns: None, slices: Vec::new() }
    }

    pub fn add(&mut self, received_ns: i64, bytes: u32, latency_ns: i64) {
        let since_ns = received_ns.saturating_sub(*self.first_ns.get_or_insert(received_ns)).max(0);
        let index = ((since_ns as u128 / self.length.as_nanos()) as usize).min(MAX_INTERVALS);
        if index >= self.slices.len() {
            self.slices.resize(index + 1, (0, 0, 0));
        }
        let (packets, total, sum_ns) = self.slices[index];
        self.slices[index] =
            (packets + 1, total + u64::from(bytes), sum_ns + i128::from(latency_ns));
    }

    /// Returns all intervals but the last, in which the stream ended and whose rates are too low.
    pub fn finish(self, has_latency: bool) -> Vec<Interval> {
        let (seconds, whole) = (self.length.as_secs_f64(), self.slices.len().saturating_sub(1));
        let interval = |(index, &(packets, bytes, sum_ns)): (u32, &(u32, u64, i128))| Interval {
            start_s: (self.length * index).as_secs_f64(),
            goodput_bps: (8.0 * bytes as f64 / seconds).round(),
            density_pps: f64::from(packets) / seconds,
            smoothed_delay_us: (has_latency && packets > 0)
                .then(|| micros(sum_ns as f64 / f64::from(packets))),
        };
        (0..).zip(&self.slices[..whole]).map(interval).collect()
    }
}
