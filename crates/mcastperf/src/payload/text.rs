//! Flows' figures as text.

use super::continuity::PidFigures;
use super::{FlowFigures, Place, Report, rtp, ts};
use crate::output::{or_unknown, write_warnings};
use std::fmt;

const MOST_SHOWN: usize = 20;

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.flows.iter().take(MOST_SHOWN).try_for_each(|flow| writeln!(f, "{flow}"))?;
        match self.flows.len() {
            0 => writeln!(f, "no UDP flows")?,
            1..=MOST_SHOWN => {}
            all => writeln!(f, "and {} smaller flows, which --json has", all - MOST_SHOWN)?,
        }
        write_warnings(f, &self.warnings)
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if let Some(interface) = self.interface {
            write!(f, ", interface {interface}")?;
        }

        if self.outgoing == Some(true) { write!(f, ", outgoing") } else { Ok(()) }
    }
}

impl fmt::Display for FlowFigures {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { id, packets, bytes, duration_s, .. } = self;
        let [mean, short, long] = [self.mean_bps, self.peak_1ms_bps, self.peak_100ms_bps]
            .map(|rate| or_unknown(rate.map(|bps| bps / 1e6), 3));
        write!(f, "{} → {}{}", id.source, id.destination, id.place)?;
        self.via.iter().try_for_each(|layer| write!(f, ", {layer}"))?;
        writeln!(f)?;
        writeln!(f, "packets     {packets}, with {bytes} bytes in {duration_s:.3} s")?;
        writeln!(f, "Mbit/s      mean {mean}, peak {short} in 1 ms and {long} in 100 ms")?;
        self.rtp.iter().try_for_each(|rtp| rtp.fmt(f))?;
        self.ts.iter().try_for_each(|ts| ts.fmt(f))?;
        write_warnings(f, &self.warnings)
    }
}

impl fmt::Display for rtp::Figures {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { repaired, duplicates, reordered, restarts, strays, .. } = self;
        let (mut lost, sources) = (or_unknown(self.lost, 0), self.ssrcs.len());
        if let Some(expected) = self.expected {
            lost += &format!(" of {expected}");
        }
        if *repaired > 0 {
            lost += &format!(", repaired {repaired}");
        }
        let [last, mean, most] = [self.jitter_us, self.jitter_mean_us, self.jitter_max_us]
            .map(|jitter| or_unknown(jitter, 1));
        writeln!(
            f,
            "RTP         lost {lost}, duplicates {duplicates}, reordered {reordered}, \
            restarts {restarts}, strays {strays}, sources {sources}"
        )?;
        writeln!(f, "jitter µs   mean {mean}, at most {most}, at the end {last}")
    }
}

impl fmt::Display for ts::Figures {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let [continuity, transport, sync] =
            [self.continuity_errors, self.transport_errors, self.sync_errors]
                .map(|count| or_unknown(count, 0));
        writeln!(
            f,
            "MPEG-TS     continuity errors {continuity}, transport errors {transport}, sync errors {sync}"
        )?;
        for pid in self.pids.iter().flatten().filter(|pid| pid.continuity_errors > 0) {
            let PidFigures { pid, packets, continuity_errors } = pid;
            writeln!(f, "  PID {pid:<5} {continuity_errors} in {packets} packets")?;
        }
        writeln!(
            f,
            "MDI         delay factor {} ms, media loss rate {}/s, {} in the worst second",
            or_unknown(self.delay_factor_ms, 1),
            or_unknown(self.media_loss_rate, 3),
            or_unknown(self.media_loss_rate_max, 0)
        )
    }
}
