//! The course of a stream: goodput, and loss and latency in slices of it.

use super::micros;
use crate::datagram::records::Record;
use serde::{Deserialize, Serialize};
use std::ops::Range;

const MAX_BINS: u32 = 50;

/// Equal runs of sequence numbers, which are equal times when the sender kept its pace.
#[derive(Serialize, Deserialize, Debug, Default)]
pub struct Bins {
    pub sent: Vec<u32>,
    pub received: Vec<u32>,
    pub mean_latency_us: Vec<Option<f64>>,
    pub max_latency_us: Vec<Option<f64>>,
}

#[derive(Default, Clone)]
struct Bin {
    received: u32,
    sum_ns: i128,
    max_ns: Option<i64>,
}

/// The lowest and highest value seen.
#[derive(Clone, Copy)]
struct Span(i64, i64);

impl Span {
    const EMPTY: Self = Self(i64::MAX, i64::MIN);

    fn cover(&mut self, value: i64) {
        *self = Self(self.0.min(value), self.1.max(value));
    }

    fn length(self) -> f64 {
        self.1.abs_diff(self.0) as f64
    }
}

pub struct Timeline {
    expected: Range<u32>,
    width: u32,
    bins: Vec<Bin>,
    bytes: u64,
    seqs: Span,
    departures: Span,
    arrivals: Span,
}

impl Timeline {
    pub fn new(expected: Range<u32>) -> Self {
        let sent = expected.len() as u32;
        let width = sent.div_ceil(MAX_BINS).max(1);
        let bins = vec![Bin::default(); sent.div_ceil(width) as usize];
        Self {
            expected,
            width,
            bins,
            bytes: 0,
            seqs: Span::EMPTY,
            departures: Span::EMPTY,
            arrivals: Span::EMPTY,
        }
    }

    pub fn add(&mut self, record: &Record, latency_ns: i64) {
        let bin = &mut self.bins[((record.seq - self.expected.start) / self.width) as usize];
        bin.received += 1;
        bin.sum_ns += i128::from(latency_ns);
        bin.max_ns = bin.max_ns.max(Some(latency_ns));
        self.bytes += u64::from(record.bytes);
        self.seqs.cover(record.seq.into());
        self.departures.cover(record.sent_ns);
        self.arrivals.cover(record.received_ns);
    }

    /// Returns the payload received over the stream's duration.
    ///
    /// That is the time it took to send, or to arrive if that was longer, so neither a lost tail
    /// nor a draining queue can inflate the result.
    pub fn goodput_bps(&self) -> Option<f64> {
        if self.bytes == 0 {
            return (!self.expected.is_empty()).then_some(0.0);
        }
        let gap_ns = self.departures.length() / self.seqs.length();
        let duration_ns =
            (gap_ns * self.expected.len() as f64).max(self.arrivals.length() + gap_ns);
        (gap_ns.is_finite() && duration_ns > 0.0)
            .then(|| (self.bytes as f64 * 8e9 / duration_ns).round())
    }

    pub fn bins(&self, has_latency: bool) -> Bins {
        let mean = |bin: &Bin| {
            (has_latency && bin.received > 0)
                .then(|| micros(bin.sum_ns as f64 / f64::from(bin.received)))
        };
        let starts = self.expected.clone().step_by(self.width as usize);
        Bins {
            sent: starts.map(|start| self.width.min(self.expected.end - start)).collect(),
            received: self.bins.iter().map(|bin| bin.received).collect(),
            mean_latency_us: self.bins.iter().map(mean).collect(),
            max_latency_us: self
                .bins
                .iter()
                .map(|bin| bin.max_ns.filter(|_| has_latency).map(|ns| micros(ns as f64)))
                .collect(),
        }
    }
}
