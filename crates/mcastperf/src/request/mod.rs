//! Tests that ask and wait for the answer, one request at a time.

pub mod echo;
pub mod http;

use crate::output::{Printer, Warning, or_unknown, write_warnings};
use crate::stats::{Histogram, Latency};
use anyhow::bail;
use mcastsys::events::Stop;
use mcastsys::units;
use serde::Serialize;
use std::fmt;
use std::time::Duration;

/// After this many failures in a row, and no success at all, a case is given up.
const MAX_INITIAL_FAILURES: u32 = 10;
const MAX_REQUESTS: u64 = 20_000_000;

#[derive(clap::Args)]
pub struct RequestOptions {
    /// Make a new connection or socket for each request, and count its set-up
    #[arg(long)]
    reconnect: bool,
    /// Requests of each kind that go first and are not counted
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u32).range(..=100_000))]
    warm_up: u32,
    /// Between two requests
    #[arg(long, value_name = "TIME", default_value = "0s", value_parser = units::duration)]
    pause: Duration,
    /// For the shuffled order [default: random]
    #[arg(long, value_name = "N")]
    seed: Option<u32>,
}

pub enum Answer {
    /// The time until its first byte, and until its last.
    Came(Duration, Duration),
    Lost,
    NetworkError(String),
    DataError(String),
}

#[derive(Serialize, Default)]
pub struct Case {
    protocol: &'static str,
    /// The length of the echo, or of the last body.
    bytes: Option<u64>,
    url: Option<String>,
    sent: u32,
    answered: u32,
    lost: u32,
    network_errors: u32,
    data_errors: u32,
    rtt_us: Latency,
    first_byte_us: Latency,
    histogram: Histogram,
    #[serde(skip)]
    times_ns: [Vec<i64>; 2],
}

#[derive(Serialize)]
struct Outcome {
    reconnect: bool,
    seed: u32,
    cases: Vec<Case>,
    warnings: Vec<Warning>,
}

impl RequestOptions {
    /// Makes the requests in shuffled order, so that any drift hits every case alike.
    fn run(
        &self,
        mut cases: Vec<Case>,
        count: u32,
        printer: &Printer,
        mut ask: impl FnMut(usize, &mut Case) -> Answer,
    ) -> anyhow::Result<()> {
        if cases.len() as u64 * u64::from(count) > MAX_REQUESTS {
            mcastsys::refuse!("that is more than the limit of {MAX_REQUESTS} requests");
        }
        let (stop, seed) = (Stop::catch()?, self.seed.unwrap_or_else(|| fastrand::u32(..)));
        let mut order: Vec<_> =
            (0..cases.len()).cycle().take(cases.len() * (self.warm_up + count) as usize).collect();
        let warm_ups = cases.len() * self.warm_up as usize;
        fastrand::Rng::with_seed(seed.into()).shuffle(&mut order[warm_ups..]);
        let mut warnings = Vec::<Warning>::new();
        let mut warn = |code, message: String| {
            warnings.extend(
                warnings
                    .iter()
                    .all(|warning| warning.code != code)
                    .then(|| Warning::new(code, message)),
            );
        };
        for (place, index) in order.into_iter().enumerate() {
            let case = &mut cases[index];
            if case.answered == 0 && case.sent >= MAX_INITIAL_FAILURES {
                warn(
                    "given_up",
                    format!(
                        "What had no answer to its first {MAX_INITIAL_FAILURES} requests was asked no more."
                    ),
                );
                continue;
            } else if stop.wait(self.pause)? {
                break;
            }
            let answer = ask(index, case);
            if place < warm_ups {
                continue;
            }
            case.sent += 1;
            match answer {
                Answer::Came(first, last) => {
                    case.answered += 1;
                    case.times_ns
                        .iter_mut()
                        .zip([first, last])
                        .for_each(|(times, time)| times.push(time.as_nanos() as i64));
                }
                Answer::Lost => case.lost += 1,
                Answer::NetworkError(what) => {
                    case.network_errors += 1;
                    warn("network_errors", format!("The first of the network errors: {what}."));
                }
                Answer::DataError(what) => {
                    case.data_errors += 1;
                    warn("data_errors", format!("The first of the data errors: {what}."));
                }
            }
        }
        if cases.iter().all(|case| case.answered == 0) {
            bail!(
                "no request was answered. {}",
                warnings.first().map_or("", |warning| &warning.message)
            );
        }
        for case in &mut cases {
            let [first, mut last] = std::mem::take(&mut case.times_ns);
            last.sort_unstable();
            (case.first_byte_us, case.rtt_us, case.histogram) =
                (Latency::of(first), Latency::of_sorted(&last), Histogram::of_sorted(&last));
            printer.note_errors((case.network_errors + case.data_errors).into());
        }
        printer.print(&Outcome { reconnect: self.reconnect, seed, cases, warnings })
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(
            f,
            "         bytes answered   lost errors     min µs        p50       mean        p90        p99        max"
        )?;
        for case in &self.cases {
            let (Case { protocol, answered, lost, rtt_us, .. }, errors) =
                (case, case.network_errors + case.data_errors);
            let times = [rtt_us.min, rtt_us.p50, rtt_us.mean, rtt_us.p90, rtt_us.p99, rtt_us.max]
                .map(|time| format!("{:>10}", or_unknown(time, 1)));
            let url = case.url.as_deref().map(|url| format!(" {url}")).unwrap_or_default();
            writeln!(
                f,
                "{protocol:4} {:>9} {answered:8} {lost:6} {errors:6} {}{url}",
                or_unknown(case.bytes, 0),
                times.join(" ")
            )?;
        }
        write_warnings(f, &self.warnings)
    }
}
