//! `mcastperf send`: one paced stream.

use super::acks::{self, Acknowledged};
use super::endpoint::Endpoint;
use super::outlet::Outlet;
use super::packet::Stamp;
use super::traffic::{Pace, Traffic};
use crate::clock::{cpu_time, wall_ns};
use crate::output::{self, Printer, Table, Warning, numbered, or_unknown, write_warnings};
use crate::pacer::{Pacer, PacingError};
use crate::rounds::Round;
use anyhow::bail;
use mcastsys::events::{Stop, sharpen_timers};
use mcastsys::refuse;
use serde::Serialize;
use std::fmt;
use std::sync::{Barrier, OnceLock};
use std::time::{Duration, Instant};

/// A sender this far below its rate has not run the test that was asked for.
pub const SHORTFALL: f64 = 0.02;
/// A busy machine may hold any packet back for this long, and so the last one too.
const SCHEDULING_SLACK: Duration = Duration::from_millis(20);
/// Reading the CPU clock is a system call, so only one send in this many is timed.
const TIMED_EVERY: u32 = 13;
const LONGEST_WAIT: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Options {
    /// Where to send: ADDRESS:PORT, overlay:NAME, or overlay for all its peers. Several each get a
    /// copy of every packet
    #[arg(required = true, value_name = "GROUP:PORT")]
    targets: Vec<Endpoint>,
    /// The stream's id [default: random]
    #[arg(long, value_name = "ID", conflicts_with = "repeat")]
    stream: Option<u32>,
    /// Be started by a program, in step with other senders: print "ready", and read from standard
    /// input when to begin, in nanoseconds since 1970
    #[arg(long, conflicts_with = "repeat")]
    control: bool,
    #[command(flatten)]
    traffic: Traffic,
}

#[derive(Serialize)]
pub struct Sent {
    stream: u32,
    payload_bytes: u32,
    intended_pps: Option<f64>,
    offered_pps: Option<f64>,
    poisson: bool,
    gso: bool,
    /// Packets that the kernel took, for the target that got the most.
    sent: u32,
    pub sent_per_target: Vec<u32>,
    failed_sends: u64,
    duration_s: f64,
    pacing_error_us: Option<PacingError>,
    /// Mean CPU time to send a packet to all targets, with whatever the kernel forwards meanwhile.
    send_cpu_us: Option<f64>,
    acknowledgements: Vec<Acknowledged>,
    warnings: Vec<Warning>,
}

/// When each packet is due, counted from the first.
struct Schedule {
    pps: f64,
    random: Option<fastrand::Rng>,
    /// The time from the first packet, in mean gaps.
    position: f64,
}

impl Schedule {
    fn due(&self) -> Duration {
        Duration::from_secs_f64(self.position / self.pps)
    }

    fn step(&mut self) {
        self.position += self.random.as_mut().map_or(1.0, |random| -(1.0 - random.f64()).ln());
    }
}

/// How the sending went.
#[derive(Default)]
struct SendProgress {
    slots: u32,
    /// When the last packet left, and when it should have.
    span: Duration,
    planned_span: Duration,
    pacing_error: Option<PacingError>,
    timed_packets: u32,
    timed_cpu: Duration,
}

impl SendProgress {
    fn fell_short(&self) -> bool {
        // A sender that cannot keep up falls ever further behind, which its middle packet shows.
        let on_time_us = self.planned_span.as_secs_f64() * 1e6 * SHORTFALL / 4.0;
        let kept_up = self.pacing_error.is_some_and(|error| error.p50 < on_time_us);
        let only_ended_late = kept_up && self.span < self.planned_span + SCHEDULING_SLACK;
        self.span.mul_f64(1.0 - SHORTFALL) > self.planned_span && !only_ended_late
    }
}

fn cost_of_cpu_time() -> std::io::Result<Duration> {
    // The first reading warms the caches.
    let [_, one, other] = [cpu_time()?, cpu_time()?, cpu_time()?];
    Ok(other - one)
}

fn emit(
    outlet: &mut Outlet,
    traffic: &Traffic,
    pace: Pace,
    stop: &Stop,
) -> anyhow::Result<SendProgress> {
    let random = traffic.poisson.then(fastrand::Rng::new);
    let mut schedule = Schedule { pps: pace.pps.unwrap_or(f64::INFINITY), random, position: 0.0 };
    // Packets in a batch share one time of sending, so paced ones go alone unless asked.
    let longest = if traffic.gso || pace.pps.is_none() { outlet.longest_batch() } else { 1 };
    let (mut progress, mut pacer, start) =
        (SendProgress::default(), Pacer::new(stop, traffic.spin)?, Instant::now());
    for call in 1.. {
        outlet.prepare(progress.slots, 1);
        let due = start + schedule.due();
        // What a reading of the CPU clock takes must neither count nor make the packet late.
        let reading = (call % TIMED_EVERY == 0).then(cost_of_cpu_time).transpose()?;
        let Some(now) = pacer.wait_until(due - reading.unwrap_or_default())? else { break };
        let now = now.max(due);
        if traffic.time_limit.is_some_and(|limit| now - start > limit) {
            break;
        }
        let (mut batch, most) = (0, longest.min(pace.count - progress.slots));
        while batch == 0 || (batch < most && start + schedule.due() <= now) {
            progress.planned_span = schedule.due();
            schedule.step();
            batch += 1;
        }
        if batch > 1 {
            outlet.prepare(progress.slots, batch);
        }
        if let Some(reading) = reading {
            let before = cpu_time()?;
            outlet.send();
            progress.timed_cpu += (cpu_time()? - before).saturating_sub(reading);
            progress.timed_packets += batch;
        } else {
            outlet.send();
        }
        pacer.note_lateness(now - due);
        (progress.slots, progress.span) =
            (progress.slots + batch, if batch > 1 { start.elapsed() } else { now - start });
        if progress.slots == pace.count {
            break;
        }
    }
    outlet.correct_announcements();
    progress.pacing_error = pace.pps.map(|_| pacer.error());
    Ok(progress)
}

pub fn template(stream: Option<u32>, traffic: &Traffic, pace: Pace) -> Stamp {
    let stamp = Stamp::new(
        stream.unwrap_or_else(|| fastrand::u32(1..)),
        pace.count,
        pace.pps.unwrap_or(f64::INFINITY),
    );
    Stamp { is_poisson: traffic.poisson, wants_ack: traffic.wants_acks(), ..stamp }
}

pub fn ack_table(traffic: &Traffic, round: Round) -> anyhow::Result<Option<Table>> {
    Table::optional(
        traffic.ack_file.as_ref().map(|path| numbered(path, round.number)).as_deref(),
        acks::COLUMNS,
    )
}

pub fn send(
    mut outlet: Outlet,
    traffic: &Traffic,
    pace: Pace,
    ack_table: Option<Table>,
    stop: &Stop,
) -> anyhow::Result<Sent> {
    if !traffic.wants_acks() {
        let progress = emit(&mut outlet, traffic, pace, stop)?;
        return summarise(&outlet, traffic, pace, &progress);
    }
    let (ack_intake_opener, template, sent_at) =
        (outlet.ack_intake_opener(), outlet.template, &OnceLock::new());
    let ready = &Barrier::new(2);
    std::thread::scope(|scope| {
        let sender = &mut outlet;
        let collector = scope.spawn(move || {
            let intake = ack_intake_opener();
            ready.wait();
            acks::collect(intake?, template, traffic.payload, ack_table, sent_at)
        });
        ready.wait();
        let progress = emit(sender, traffic, pace, stop);
        sent_at.get_or_init(Instant::now);
        let (acknowledgements, warnings) = collector.join().expect("a panic ends the program")?;
        let mut sent = summarise(sender, traffic, pace, &progress?)?;
        sent.warnings.extend(warnings);
        Ok(Sent { acknowledgements, ..sent })
    })
}

/// Sleeps until the time that the controlling program names.
fn await_start() -> anyhow::Result<()> {
    output::line("ready")?;
    let mut order = String::new();
    std::io::stdin().read_line(&mut order)?;
    let Ok(start_ns) = order.trim().parse::<i64>() else {
        refuse!("standard input has {order:?}, which is no time in nanoseconds");
    };
    let wait = Duration::from_nanos(start_ns.saturating_sub(wall_ns()).max(0) as u64);
    if wait > LONGEST_WAIT {
        refuse!("the start is over {LONGEST_WAIT:?} away");
    }
    sharpen_timers();
    std::thread::sleep(wait);
    Ok(())
}

pub fn run(options: &Options, printer: &Printer) -> anyhow::Result<()> {
    let traffic = &options.traffic;
    traffic.rounds.run(|round, stop| {
        let pace = traffic.pace(round)?;
        let outlet =
            Outlet::open(&options.targets, traffic, template(options.stream, traffic, pace))?;
        if options.control {
            await_start()?;
        }
        printer.print(&send(outlet, traffic, pace, ack_table(traffic, round)?, stop)?)
    })
}

fn summarise(
    outlet: &Outlet,
    traffic: &Traffic,
    pace: Pace,
    progress: &SendProgress,
) -> anyhow::Result<Sent> {
    let sent_per_target: Vec<u32> = outlet.targets.iter().map(|target| target.sent).collect();
    let sent = sent_per_target.iter().copied().max().unwrap_or(0);
    let failed_sends = outlet.targets.iter().map(|target| u64::from(target.failed)).sum();
    let offered_pps = (sent > 1).then(|| f64::from(sent - 1) / progress.span.as_secs_f64());

    let mut warnings = Vec::new();
    let mut warn = |code, message| warnings.push(Warning::new(code, message));
    if let Some(error) = &outlet.last_error {
        let hint = if traffic.gso { " (with --gso a packet must fit the MTU)" } else { "" };
        if sent == 0 {
            bail!("could not send any packet to {}: {error}{hint}", outlet.targets[0].address);
        }
        warn(
            "failed_sends",
            format!("{failed_sends} sends failed and are not counted as sent: {error}."),
        );
    }
    if let Some((offered, intended)) = offered_pps.zip(pace.pps) {
        if progress.fell_short() {
            warn(
                "sender_short",
                format!(
                    "The sender offered {offered:.0} of the {intended:.0} packets/s asked for."
                ),
            );
        }
    }
    if progress.slots < pace.count {
        warn(
            "sender_stopped",
            format!("The sender was stopped after {} of {} packets.", progress.slots, pace.count),
        );
    }
    Ok(Sent {
        stream: outlet.template.stream,
        payload_bytes: traffic.payload,
        intended_pps: pace.pps,
        offered_pps,
        poisson: traffic.poisson,
        gso: traffic.gso,
        sent,
        sent_per_target,
        failed_sends,
        duration_s: progress.span.as_secs_f64(),
        pacing_error_us: progress.pacing_error,
        send_cpu_us: progress
            .timed_cpu
            .checked_div(progress.timed_packets)
            .map(|cpu| cpu.as_nanos() as f64 / 1e3),
        acknowledgements: Vec::new(),
        warnings,
    })
}

impl fmt::Display for Sent {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { sent, payload_bytes, failed_sends, duration_s, .. } = self;
        writeln!(
            f,
            "sent        {sent} packets of {payload_bytes} B in {duration_s:.3} s, {failed_sends} failed"
        )?;
        let intended = self.intended_pps.map(|pps| format!(" of {pps:.1}")).unwrap_or_default();
        writeln!(f, "rate        {}{intended} packets/s", or_unknown(self.offered_pps, 1))?;
        if let Some(error) = self.pacing_error_us {
            writeln!(f, "pacing µs   {error}")?;
        }
        for Acknowledged { receiver, acknowledged, rtt_us } in &self.acknowledgements {
            writeln!(f, "acked       {acknowledged} by {receiver}; round trip µs {rtt_us}")?;
        }
        write_warnings(f, &self.warnings)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fell_short(planned_ms: u64, took_ms: u64, median_late_us: f64) -> bool {
        let max = (took_ms - planned_ms) as f64 * 1e3;
        SendProgress {
            planned_span: Duration::from_millis(planned_ms),
            span: Duration::from_millis(took_ms),
            pacing_error: Some(PacingError { p50: median_late_us, p99: max, max }),
            ..SendProgress::default()
        }
        .fell_short()
    }

    #[test]
    fn a_late_last_packet_is_no_shortfall() {
        assert!(!fell_short(100, 105, 30.0));
        assert!(!fell_short(1000, 1015, 7500.0));
    }

    #[test]
    fn falling_behind_is_one_however_short_the_stream() {
        assert!(fell_short(100, 105, 2500.0));
        assert!(fell_short(1, 10, 4500.0));
        assert!(fell_short(100, 150, 30.0));
    }
}
