//! Waits for an instant more exactly than a sleep can.

use hdrhistogram::Histogram;
use mcastsys::events::{Stop, sharpen_timers};
use serde::{Deserialize, Serialize};
use std::time::{Duration, Instant};
use std::{fmt, io};

/// A shorter sleep would end too late to be worth it, unless there is to be next to no spinning.
const MIN_SLEEP: Duration = Duration::from_micros(25);
const STOP_CHECK: Duration = Duration::from_millis(20);

pub struct Pacer<'a> {
    stop: &'a Stop,
    /// A sleep ends late, so this much of each gap is spent spinning.
    spin: Duration,
    checked: Instant,
    lateness_ns: Histogram<u64>,
}

/// How long after their scheduled times packets left.
#[derive(Serialize, Deserialize, Clone, Copy)]
pub struct PacingError {
    pub p50: f64,
    pub p99: f64,
    pub max: f64,
}

impl fmt::Display for PacingError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "p50 {:.1}, p99 {:.1}, max {:.1} late", self.p50, self.p99, self.max)
    }
}

impl<'a> Pacer<'a> {
    pub fn new(stop: &'a Stop, spin: Duration) -> anyhow::Result<Self> {
        sharpen_timers();
        Ok(Self {
            stop,
            spin,
            checked: Instant::now(),
            lateness_ns: Histogram::new_with_max(u64::MAX, 3)?,
        })
    }

    pub fn error(&self) -> PacingError {
        let micros = |quantile| self.lateness_ns.value_at_quantile(quantile) as f64 / 1e3;
        PacingError { p50: micros(0.5), p99: micros(0.99), max: micros(1.0) }
    }

    /// Returns the time once `due` has come, or `None` if asked to stop.
    pub fn wait_until(&mut self, due: Instant) -> io::Result<Option<Instant>> {
        loop {
            let now = Instant::now();
            if now - self.checked >= STOP_CHECK {
                self.checked = now;
                if self.stop.wait(Duration::ZERO)? {
                    return Ok(None);
                }
            }
            let left = due.saturating_duration_since(now);
            if left <= self.spin.min(STOP_CHECK) + self.spin.min(MIN_SLEEP) {
                // Nothing else is done from here on, or it could fall on the very moment.
                return Ok(std::iter::repeat_with(Instant::now).find(|now| *now >= due));
            }
            // Not poll(): its slack is a thousandth of the timeout, whatever the process asks for.
            std::thread::sleep((left - self.spin.min(STOP_CHECK)).min(STOP_CHECK));
        }
    }

    pub fn note_lateness(&mut self, lateness: Duration) {
        self.lateness_ns.saturating_record(lateness.as_nanos() as u64);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sleeps_so_far() -> u64 {
        let status = std::fs::read_to_string("/proc/thread-self/status").unwrap();
        let count = status.lines().find_map(|line| line.strip_prefix("voluntary_ctxt_switches:"));
        count.unwrap().trim().parse().unwrap()
    }

    #[test]
    fn without_spin_even_short_gaps_are_slept_through() {
        let stop = Stop::catch().unwrap();
        let mut pacer = Pacer::new(&stop, Duration::ZERO).unwrap();
        let before = sleeps_so_far();
        for _ in 0..500 {
            let due = Instant::now() + MIN_SLEEP;
            assert!(pacer.wait_until(due).unwrap().unwrap() >= due);
        }
        assert!(sleeps_so_far() - before > 50);
    }
}
