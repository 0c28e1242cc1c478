//! The wall clock, its steps, and its offset from another host's.

use crate::output::Warning;
use mcastsys::units;
use serde::{Deserialize, Serialize};
use std::io;
use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// Makes this process's clock wrong by that much, so that one host can stand for two in a test.
static SHIFT_NS: LazyLock<i64> = LazyLock::new(|| {
    std::env::var("MCASTPERF_CLOCK_SHIFT")
        .ok()
        .and_then(|text| units::offset_ns(&text).ok())
        .unwrap_or(0)
});

/// Returns nanoseconds since 1970, on the clock that the kernel stamps received packets with.
pub fn wall_ns() -> i64 {
    of_kernel(
        SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_nanos() as i64),
    )
}

pub fn of_kernel(timestamp_ns: i64) -> i64 {
    timestamp_ns + *SHIFT_NS
}

/// Notices that the wall clock has been set. Slewing moves the monotonic clock too, and is no step.
pub struct StepWatch {
    start: Instant,
    /// The least and the most that the wall clock showed at `start`.
    start_ns: (i64, i64),
    has_stepped: bool,
}

impl StepWatch {
    const MIN_STEP_NS: i64 = 100_000;

    pub fn start() -> Self {
        let start = Instant::now();
        Self { start, start_ns: Self::wall_at(start), has_stepped: false }
    }

    /// Returns bounds on what the wall clock showed at `start`.
    ///
    /// They differ because the thread may be held up between two readings.
    fn wall_at(start: Instant) -> (i64, i64) {
        let (before, wall, after) = (start.elapsed(), wall_ns(), start.elapsed());
        (wall - after.as_nanos() as i64, wall - before.as_nanos() as i64)
    }

    pub fn has_stepped(&mut self) -> bool {
        let (least, most) = Self::wall_at(self.start);
        self.has_stepped |=
            (least - self.start_ns.1).max(self.start_ns.0 - most) > Self::MIN_STEP_NS;
        self.has_stepped
    }

    /// Returns what the wall clock would show, had nobody set it.
    pub fn steady_ns(&self) -> i64 {
        self.start_ns.1 + self.start.elapsed().as_nanos() as i64
    }
}

pub const STEP: &str = "clock_step";

pub fn step_warning() -> Warning {
    Warning::new(
        STEP,
        "A clock was set during the stream, so no time is known and nothing is late.",
    )
}

/// Returns an id of the wall clock, which is equal for all processes on one kernel.
pub fn identity() -> u64 {
    static IDENTITY: LazyLock<u64> =
        LazyLock::new(|| match std::fs::read("/proc/sys/kernel/random/boot_id") {
            Ok(boot) => xxh3_64_with_seed(&boot, *SHIFT_NS as u64),
            Err(_) => fastrand::u64(..),
        });
    *IDENTITY
}

/// How far a receiver's clock is ahead of the sender's. The truth is within the error of it.
#[derive(Serialize, Deserialize, Debug, Clone, Copy, PartialEq)]
pub struct Offset {
    pub offset_us: f64,
    /// `None` if the user gave the offset.
    pub error_us: Option<f64>,
}

impl Offset {
    pub const NONE: Self = Self { offset_us: 0.0, error_us: Some(0.0) };

    pub fn given(offset_ns: i64) -> Self {
        Self { offset_us: offset_ns as f64 / 1e3, error_us: None }
    }

    /// Makes an offset from its lower and upper bounds.
    pub fn between(least_ns: i64, most_ns: i64) -> Self {
        let (least, most) = (least_ns as f64 / 1e3, most_ns as f64 / 1e3);
        Self { offset_us: (least + most) / 2.0, error_us: Some((most - least).abs() / 2.0) }
    }

    /// Returns the offset that was given or measured, else zero for one clock, else `None`.
    pub fn resolve(known: Option<Self>, is_one_clock: bool) -> Option<Self> {
        known.or(is_one_clock.then_some(Self::NONE))
    }

    /// Returns how far off a latency may be. An offset that the user gave counts as exact.
    pub fn error_bound_us(&self) -> f64 {
        self.error_us.unwrap_or(0.0)
    }

    pub fn ns(&self) -> i64 {
        (self.offset_us * 1e3) as i64
    }
}

/// Returns the time for which this thread has run.
pub fn cpu_time() -> io::Result<Duration> {
    Ok(nix::time::ClockId::CLOCK_THREAD_CPUTIME_ID.now()?.into())
}
