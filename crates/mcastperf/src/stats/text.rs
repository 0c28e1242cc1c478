//! A receiver's statistics as text.

use super::Receiver;
use super::intervals::Interval;
use crate::output::{or_unknown, printable, write_warnings};
use std::fmt;

impl fmt::Display for Receiver {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { sent, received, lost, late, loss_periods, duplicates, reordered, .. } = self;
        let [corrupt, foreign, drops, checksums] =
            [self.corrupt, self.foreign, self.receiver_drops, self.checksum_errors]
                .map(|count| or_unknown(count, 0));
        if let Some(name) = &self.name {
            writeln!(f, "\n{}", printable(name))?;
        }
        for Interval { start_s, goodput_bps, density_pps, smoothed_delay_us } in &self.intervals {
            let (mbps, delay) = (goodput_bps / 1e6, or_unknown(*smoothed_delay_us, 1));
            writeln!(
                f,
                "{start_s:9.3} s {mbps:10.3} Mbit/s {density_pps:10.1} packets/s {delay:>10} µs"
            )?;
        }
        writeln!(f, "received    {received} of {sent}")?;
        writeln!(
            f,
            "lost        {lost} in {loss_periods} periods (late {late}, dropped by own socket {drops})"
        )?;
        if let Some(drops) = self.host_drops.as_ref().filter(|drops| !drops.is_empty()) {
            writeln!(f, "this host   {drops}")?;
        }
        if let Some(most) = self.lost_per_group.iter().max().filter(|most| **most > 0) {
            let hit = self.lost_per_group.iter().filter(|lost| **lost > 0).count();
            writeln!(
                f,
                "groups      {hit} of {} lost packets, one of them {most}",
                self.lost_per_group.len()
            )?;
        }
        writeln!(
            f,
            "also        duplicates {duplicates}, reordered {reordered}, corrupt {corrupt}, bad checksums {checksums}, foreign {foreign}"
        )?;
        writeln!(f, "goodput     {} Mbit/s", or_unknown(self.goodput_bps.map(|bps| bps / 1e6), 3))?;
        match self.clock.map(|offset| offset.error_bound_us()) {
            None => writeln!(f, "latency µs  unknown")?,
            Some(error) if error > 0.0 => {
                writeln!(f, "latency µs  {}, each ± {error:.1}", self.latency_us)?
            }
            Some(_) => writeln!(f, "latency µs  {}", self.latency_us)?,
        }
        writeln!(
            f,
            "jitter µs   {}; p99 above the fastest {}",
            or_unknown(self.jitter_mean_us, 1),
            or_unknown(self.pdv_us.p99, 1)
        )?;
        write_warnings(f, &self.warnings)
    }
}
