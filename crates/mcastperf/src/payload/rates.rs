//! How bursty a flow is. Times never go back here.

use super::{SECOND_NS, seconds};
use std::collections::VecDeque;

/// The most bytes in any window of one length, wherever it begins.
#[derive(Clone)]
pub struct Peak {
    window_ns: i64,
    inside: VecDeque<(i64, usize)>,
    bytes: usize,
    most_bytes: usize,
}

impl Peak {
    pub fn new(window_ns: i64) -> Self {
        Self { window_ns, inside: VecDeque::new(), bytes: 0, most_bytes: 0 }
    }

    pub fn take(&mut self, at_ns: i64, length: usize) {
        while let Some(&(_, gone)) =
            self.inside.front().filter(|(then_ns, _)| at_ns - then_ns >= self.window_ns)
        {
            self.bytes -= gone;
            self.inside.pop_front();
        }
        self.inside.push_back((at_ns, length));
        self.bytes += length;
        self.most_bytes = self.most_bytes.max(self.bytes);
    }

    pub fn bps(&self) -> f64 {
        (8 * self.most_bytes as i64 * (SECOND_NS / self.window_ns)) as f64
    }
}

/// RFC 4445's delay factor: the span of a buffer that arrivals fill and the media's rate drains.
#[derive(Clone, Default)]
pub struct DelayFactor {
    nominal_bps: Option<f64>,
    /// An interval begins just after the last packet of the one before.
    start_ns: Option<i64>,
    arrivals: Vec<(i64, usize)>,
    pub longest_s: Option<f64>,
}

impl DelayFactor {
    pub fn new(nominal_bps: Option<f64>) -> Self {
        Self { nominal_bps, start_ns: None, arrivals: Vec::new(), longest_s: None }
    }

    /// Drops the interval that has begun, so that the silence after it is not taken for a delay.
    pub fn interrupt(&mut self) {
        self.start_ns = None;
        self.arrivals.clear();
    }

    pub fn take(&mut self, at_ns: i64, length: usize) {
        let Some(start_ns) = self.start_ns else {
            self.start_ns = Some(at_ns);
            return;
        };
        self.arrivals.push((at_ns - start_ns, length));
        if at_ns - start_ns < SECOND_NS {
            return;
        }
        let total: usize = self.arrivals.iter().map(|(_, length)| length).sum();
        let drain =
            self.nominal_bps.map_or(total as f64 / seconds(at_ns - start_ns), |bps| bps / 8.0);
        let (mut arrived, mut lowest, mut highest) = (0.0, 0.0_f64, 0.0_f64);
        for (after_ns, length) in self.arrivals.drain(..) {
            let before = arrived - drain * seconds(after_ns);
            (lowest, highest) = (lowest.min(before), highest.max(before + length as f64));
            arrived += length as f64;
        }
        self.start_ns = Some(at_ns);
        if drain > 0.0 {
            self.longest_s = Some(self.longest_s.unwrap_or(0.0).max((highest - lowest) / drain));
        }
    }
}

/// A count in all, and in its worst whole second from the start.
#[derive(Clone, Copy, Default)]
pub struct PerSecond {
    second: i64,
    current: f64,
    pub most: f64,
    pub total: f64,
}

impl PerSecond {
    /// Adds up the totals. The worst second is that of any one of them.
    pub fn of_all<'a>(counts: impl Iterator<Item = &'a Self>) -> Self {
        counts.fold(Self::default(), |all, count| Self {
            most: all.most.max(count.most),
            total: all.total + count.total,
            ..all
        })
    }

    pub fn times(self, factor: f64) -> Self {
        Self { most: self.most * factor, total: self.total * factor, ..self }
    }

    pub fn add(&mut self, since_start_ns: i64, count: f64) {
        if since_start_ns / SECOND_NS != self.second {
            (self.second, self.current) = (since_start_ns / SECOND_NS, 0.0);
        }
        self.current += count;
        self.most = self.most.max(self.current);
        self.total += count;
    }
}
