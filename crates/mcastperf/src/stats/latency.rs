//! Latency and its variation.

use super::micros;
use crate::output::or_unknown;
use serde::{Deserialize, Serialize};
use std::fmt;

/// In microseconds. Every figure is `None` when nothing was received.
#[derive(Serialize, Deserialize, Debug, Default, PartialEq)]
pub struct Latency {
    pub min: Option<f64>,
    pub p50: Option<f64>,
    pub mean: Option<f64>,
    pub p90: Option<f64>,
    pub p99: Option<f64>,
    pub p999: Option<f64>,
    pub max: Option<f64>,
    /// The mean without the largest 5 %.
    pub trimmed_mean: Option<f64>,
}

/// Returns the smallest value that at least that share of the sample does not exceed (RFC 2330).
pub fn percentile(sorted: &[i64], per_mille: usize) -> Option<i64> {
    sorted.get(rank(sorted.len(), per_mille)).copied()
}

fn rank(count: usize, per_mille: usize) -> usize {
    (count * per_mille).div_ceil(1000).saturating_sub(1)
}

fn mean(values: &[i64]) -> Option<f64> {
    let sum: i128 = values.iter().map(|&value| i128::from(value)).sum();
    (!values.is_empty()).then(|| micros(sum as f64 / values.len() as f64))
}

impl fmt::Display for Latency {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let [min, p50, mean, p99, max] =
            [self.min, self.p50, self.mean, self.p99, self.max].map(|figure| or_unknown(figure, 1));
        write!(f, "min {min}, p50 {p50}, mean {mean}, p99 {p99}, max {max}")
    }
}

/// Percentiles of all packets sent, a lost one being infinitely slow (RFC 7679). That is `None`.
#[derive(Serialize, Deserialize, Debug, Default, PartialEq)]
pub struct LatencyWithLoss {
    pub p50: Option<f64>,
    pub p90: Option<f64>,
    pub p99: Option<f64>,
}

impl LatencyWithLoss {
    pub fn of_sorted(sorted_ns: &[i64], sent: usize) -> Self {
        let at = |per_mille| sorted_ns.get(rank(sent, per_mille)).map(|ns| micros(*ns as f64));
        Self { p50: at(500), p90: at(900), p99: at(990) }
    }
}

/// A packet's latency less that of the one sent before it, where both arrived (RFC 5481).
#[derive(Serialize, Deserialize, Debug, Default, PartialEq)]
pub struct Ipdv {
    pub min: Option<f64>,
    pub max: Option<f64>,
    pub mean_absolute: Option<f64>,
}

impl Ipdv {
    pub fn of(in_order_sent: impl Iterator<Item = Option<i64>>) -> Self {
        let (mut least, mut most, mut sum, mut count, mut previous) =
            (i64::MAX, i64::MIN, 0.0, 0u32, None::<i64>);
        for latency in in_order_sent {
            if let Some((before, now)) = std::mem::replace(&mut previous, latency).zip(latency) {
                let change = now.saturating_sub(before);
                (least, most) = (least.min(change), most.max(change));
                (sum, count) = (sum + (change as f64).abs(), count + 1);
            }
        }
        let [min, max, mean_absolute] = [least as f64, most as f64, sum / f64::from(count)]
            .map(|ns| (count > 0).then(|| micros(ns)));
        Self { min, max, mean_absolute }
    }
}

impl Latency {
    pub fn of(mut values_ns: Vec<i64>) -> Self {
        values_ns.sort_unstable();
        Self::of_sorted(&values_ns)
    }

    pub fn of_sorted(sorted_ns: &[i64]) -> Self {
        let at = |per_mille| percentile(sorted_ns, per_mille).map(|ns| micros(ns as f64));
        Self {
            min: at(0),
            p50: at(500),
            mean: mean(sorted_ns),
            p90: at(900),
            p99: at(990),
            p999: at(999),
            max: at(1000),
            trimmed_mean: mean(&sorted_ns[..sorted_ns.len() - sorted_ns.len() / 20]),
        }
    }
}

/// Buckets 12 % wide that hold a packet. Each is named by the largest latency in it.
#[derive(Serialize, Deserialize, Debug, Default)]
pub struct Histogram {
    pub upper_us: Vec<f64>,
    pub counts: Vec<u32>,
}

impl Histogram {
    pub fn of_sorted(sorted_ns: &[i64]) -> Self {
        const BUCKETS_PER_DECADE: f64 = 20.0;
        let bucket = |ns: i64| ((ns.max(1) as f64).log10() * BUCKETS_PER_DECADE) as u32;
        let (mut histogram, mut rest) = (Self::default(), sorted_ns);
        while let Some(&least) = rest.first() {
            let count = rest.partition_point(|&ns| bucket(ns) == bucket(least));
            histogram.upper_us.push(micros(rest[count - 1] as f64));
            histogram.counts.push(count as u32);
            rest = &rest[count..];
        }
        histogram
    }
}

/// RFC 3550's interarrival jitter, over packets in order of arrival.
#[derive(Default)]
pub struct Jitter {
    previous_ns: Option<i64>,
    estimate_ns: f64,
    sum_ns: f64,
    pairs: u32,
}

impl Jitter {
    pub fn add(&mut self, latency_ns: i64) {
        if let Some(previous) = self.previous_ns.replace(latency_ns) {
            let difference = latency_ns.abs_diff(previous) as f64;
            self.estimate_ns += (difference - self.estimate_ns) / 16.0;
            self.sum_ns += difference;
            self.pairs += 1;
        }
    }

    /// Returns RFC 3550's running estimate at the end, which mostly reflects the last 16 packets.
    pub fn last_us(&self) -> Option<f64> {
        (self.pairs > 0).then(|| micros(self.estimate_ns))
    }

    /// Returns the mean difference in latency between successive arrivals, over the whole stream.
    pub fn mean_us(&self) -> Option<f64> {
        (self.pairs > 0).then(|| micros(self.sum_ns / f64::from(self.pairs)))
    }
}
