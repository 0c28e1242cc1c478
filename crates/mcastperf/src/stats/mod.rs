//! A receiver's statistics, exact, from its records. docs/metrics.md defines each figure.

mod intervals;
mod latency;
mod sequence;
#[cfg(test)]
mod tests;
mod text;
mod timeline;

pub use latency::{Histogram, Latency};
pub use sequence::SeqSet;

use crate::clock::{self, Offset};
use crate::datagram::host_drops::HostDrops;
use crate::datagram::records::{Record, Spool};
use crate::output::Warning;
use anyhow::{Context, ensure};
use intervals::{Interval, Intervals};
use latency::{Ipdv, Jitter, LatencyWithLoss};
use mcastsys::units;
use sequence::Reordering;
use serde::{Deserialize, Serialize};
use std::ops::{Range, RangeInclusive};
use std::time::Duration;
use timeline::{Bins, Timeline};

pub const INTERVALS: RangeInclusive<Duration> =
    Duration::from_millis(1)..=Duration::from_secs(86_400);
const MISSING: i64 = i64::MIN;

#[derive(clap::Args, Serialize, Deserialize, Clone, Copy)]
pub struct Reading {
    /// A packet this much slower than the fastest is late, and counts as lost
    #[arg(long, value_name = "TIME", default_value = "2s", value_parser = units::duration)]
    pub wait: Duration,
    /// Also give bandwidth, density and smoothed delay for each interval of this length
    #[arg(long, value_name = "TIME", value_parser = units::time_in(INTERVALS))]
    pub interval: Option<Duration>,
}

#[derive(Serialize, Deserialize, Clone, Copy)]
pub struct Analysis {
    pub reading: Reading,
    /// Packets went to this many groups in turn.
    pub groups: u32,
}

/// What records cannot tell is `None` until the receiver fills it in.
#[derive(Serialize, Deserialize, Debug, Default)]
pub struct Receiver {
    pub name: Option<String>,
    pub hops: Option<u32>,
    pub sent: u32,
    pub received: u32,
    pub lost: u32,
    pub late: u32,
    pub duplicates: u64,
    pub replicated: u32,
    pub reordered: u32,
    pub reorder_extent: u32,
    pub reorder_late_us: Option<f64>,
    pub corrupt: Option<u64>,
    pub foreign: Option<u64>,
    pub receiver_drops: Option<u64>,
    pub checksum_errors: Option<u64>,
    /// Only `recv` has it, and not with `--control`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host_drops: Option<HostDrops>,
    pub loss_periods: u32,
    pub longest_loss_period: u32,
    pub loss_period_distance: Option<f64>,
    /// Empty for a single group.
    pub lost_per_group: Vec<u32>,
    pub goodput_bps: Option<f64>,
    pub jitter_us: Option<f64>,
    pub jitter_mean_us: Option<f64>,
    /// What has been taken off each latency. `None` if that is unknown, and latency with it.
    pub clock: Option<Offset>,
    pub latency_us: Latency,
    pub latency_with_loss_us: LatencyWithLoss,
    pub pdv_us: Latency,
    pub ipdv_us: Ipdv,
    pub wait_s: f64,
    pub histogram: Histogram,
    pub bins: Bins,
    pub intervals: Vec<Interval>,
    pub warnings: Vec<Warning>,
}

/// Summarises the records of a receiver that should have had the packets numbered `expected`.
pub fn summarise(
    spool: &mut Spool,
    expected: Range<u32>,
    clock: Option<Offset>,
    analysis: &Analysis,
) -> anyhow::Result<Receiver> {
    let (limit, offset_ns) =
        (spool.latency_limit(analysis.reading.wait), clock.map_or(0, |offset| offset.ns()));
    let [mut arrived, mut in_time, mut replicated] = <[SeqSet; 3]>::default();
    let (mut duplicates, mut strays, mut latencies) = (0, 0u64, Vec::new());
    let (mut jitter, mut reordering) = (Jitter::default(), Reordering::default());
    let interval = analysis.reading.interval.filter(|_| !spool.clock_was_set);
    let (mut timeline, mut intervals) =
        (Timeline::new(expected.clone()), interval.map(Intervals::new));
    let count = |record: &Record| {
        if !expected.contains(&record.seq) {
            strays += 1;
        } else if !arrived.insert(record.seq) {
            duplicates += 1;
            replicated.insert(record.seq);
        } else if limit.admits(record) {
            let latency_ns = record.latency_ns().saturating_sub(offset_ns).max(MISSING + 1);
            let place = (record.seq - expected.start) as usize;
            latencies.resize(latencies.len().max(place + 1), MISSING);
            latencies[place] = latency_ns;
            in_time.insert(record.seq);
            reordering.add(record.seq, record.received_ns);
            jitter.add(latency_ns);
            timeline.add(record, latency_ns);
            intervals
                .iter_mut()
                .for_each(|intervals| intervals.add(record.received_ns, record.bytes, latency_ns));
        }
        Ok(())
    };
    spool.replay(count).context("cannot read the spooled records back")?;
    ensure!(strays == 0, "{strays} packets bear numbers that the sender is said not to have sent");

    let (sent, pattern) = (expected.len() as u32, in_time.loss_pattern(expected.clone()));
    let mut receiver = Receiver {
        sent,
        received: in_time.len(),
        lost: sent - in_time.len(),
        late: arrived.len() - in_time.len(),
        duplicates,
        replicated: replicated.len(),
        reordered: reordering.count,
        reorder_extent: reordering.extent,
        loss_periods: pattern.periods,
        longest_loss_period: pattern.longest,
        loss_period_distance: pattern.mean_distance,
        clock,
        wait_s: analysis.reading.wait.as_secs_f64(),
        bins: timeline.bins(clock.is_some() && !spool.clock_was_set),
        ..Receiver::default()
    };
    if analysis.groups > 1 {
        receiver.lost_per_group = vec![0; analysis.groups as usize];
        for seq in expected.filter(|seq| !in_time.contains(*seq)) {
            receiver.lost_per_group[(seq % analysis.groups) as usize] += 1;
        }
    }
    if spool.clock_was_set {
        receiver.warnings.push(clock::step_warning());
        return Ok(receiver);
    }
    receiver.reorder_late_us = Some(micros(reordering.late_ns as f64));
    receiver.goodput_bps = timeline.goodput_bps();
    (receiver.jitter_us, receiver.jitter_mean_us) = (jitter.last_us(), jitter.mean_us());
    receiver.intervals =
        intervals.map(|intervals| intervals.finish(clock.is_some())).unwrap_or_default();
    receiver.add_latency(latencies);
    Ok(receiver)
}

impl Receiver {
    fn add_latency(&mut self, mut latencies: Vec<i64>) {
        self.ipdv_us = Ipdv::of(latencies.iter().map(|ns| Some(*ns).filter(|ns| *ns != MISSING)));
        latencies.retain(|ns| *ns != MISSING);
        latencies.sort_unstable();
        let Some(&least) = latencies.first() else { return };
        if self.clock.is_some() {
            self.latency_us = Latency::of_sorted(&latencies);
            self.latency_with_loss_us = LatencyWithLoss::of_sorted(&latencies, self.sent as usize);
            self.histogram = Histogram::of_sorted(&latencies);
        }
        latencies.iter_mut().for_each(|ns| *ns = ns.saturating_sub(least));
        self.pdv_us = Latency::of_sorted(&latencies);
        self.warnings.extend(match self.clock.map(|offset| offset.error_bound_us()) {
            None => Some(Warning::new(
                "two_clocks",
                "The sender has another clock, so only the variation of latency is known. \
                 Use mcastperf udp, --acks or --clock-offset.",
            )),
            Some(error) if micros(least as f64) < -error => Some(Warning::new(
                "clock_offset",
                "Packets arrived before they were sent: the two clocks differ, so latency is wrong.",
            )),
            Some(error) if error > 0.0 && 2.0 * error > self.latency_us.p50.unwrap_or(0.0) => Some(Warning::new(
                "clock_error",
                format!("Latency takes both directions to be equally fast. If not, it is off by up to {error:.0} µs."),
            )),
            Some(_) => None,
        });
    }
}

/// Converts nanoseconds to microseconds, without digits finer than the clock's.
pub fn micros(nanoseconds: f64) -> f64 {
    nanoseconds.round() / 1e3
}
