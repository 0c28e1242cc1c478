//! `mcastperf watch`: the figures of whatever is being sent to a group.

use super::endpoint::Endpoint;
use super::host_drops::{HostDrops, HostWatch, why_nothing_came};
use super::intake::{BUFFER_BYTES, Intake, Listening};
use crate::clock::StepWatch;
use crate::output::{Printer, Warning};
use crate::payload::{FlowId, Flows, Hints, Payload, Place, Report};
use anyhow::bail;
use clap::value_parser;
use mcastsys::events::{Stop, readable};
use mcastsys::{sockets, units};
use serde::Serialize;
use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

/// A flood must not keep it from ending.
const LAST_BATCHES: usize = 1024;

#[derive(clap::Args)]
pub struct Options {
    /// The group to join, or a local address to listen on
    #[arg(value_name = "GROUP:PORT", value_parser = units::endpoint)]
    address: SocketAddr,
    /// End after this time [default: at Ctrl-C]
    #[arg(long, value_name = "TIME", value_parser = units::duration)]
    duration: Option<Duration>,
    /// Join for this source only
    #[arg(long, value_name = "ADDRESS")]
    source: Option<IpAddr>,
    /// Join on this interface, whatever the routes say
    #[arg(long, value_name = "NAME")]
    interface: Option<String>,
    /// The socket's receive buffer
    #[arg(long, value_name = "BYTES", default_value_t = BUFFER_BYTES, value_parser = value_parser!(u32).range(1..=1 << 29))]
    buffer: u32,
    #[command(flatten)]
    hints: Hints,
}

#[derive(Serialize)]
struct Watched {
    #[serde(flatten)]
    report: Report,
    host_drops: Option<HostDrops>,
}

impl fmt::Display for Watched {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.report.fmt(f)?;
        let drops = self.host_drops.as_ref().filter(|drops| !drops.is_empty());
        drops.map_or(Ok(()), |drops| writeln!(f, "this host   {drops}"))
    }
}

/// Takes a batch of what is waiting, and says whether that was all.
fn take_batch(intake: &mut Intake, flows: &mut Flows, to: SocketAddr) -> anyhow::Result<bool> {
    intake.drain(|arrival| {
        let Some(source) = arrival.from.ip() else { return Ok(()) };
        let (at_ns, bytes) = (arrival.at_ns, arrival.bytes);
        let id = FlowId { source, destination: to, place: Place::default() };
        flows.take(id, Payload { at_ns, bytes, length: bytes.len() })
    })
}

pub fn run(options: &Options, printer: &Printer) -> anyhow::Result<()> {
    let (stop, address) = (Stop::catch()?, options.address);
    let listening = Listening {
        at: Endpoint::Ip(address),
        groups: 1,
        source: options.source,
        interface: options.interface.as_deref().map_or(Ok(0), sockets::interface_index)?,
        buffer: options.buffer,
        gro: false,
    };
    let mut intake = Intake::open(&listening)?;
    let host = HostWatch::start(&listening);
    let (mut flows, mut clock) = (Flows::new(options.hints), StepWatch::start());
    let end = options.duration.map(|duration| Instant::now() + duration);
    let until = if end.is_some() { "" } else { " until Ctrl-C" };
    printer.progress(format!("watching {address}{until}"))?;
    loop {
        let left = end.map(|end| end.saturating_duration_since(Instant::now()));
        let [is_stopped, _] = readable([Some(stop.as_fd()), Some(intake.as_fd())], left)?;
        flows.clock_was_set |= clock.has_stepped();
        if is_stopped || left == Some(Duration::ZERO) {
            break;
        }
        take_batch(&mut intake, &mut flows, address)?;
    }
    for _ in 0..LAST_BATCHES {
        if take_batch(&mut intake, &mut flows, address)? {
            break;
        }
    }
    let take_more = |intake: &mut Intake| take_batch(intake, &mut flows, address).map(|_| true);
    let host_drops = host.map(|mut host| host.drops(&mut intake, take_more)).transpose()?;
    let drops = intake.discards()?.overflows;
    let message = format!(
        "Its own socket dropped {drops} packets, which count as lost though the network did not lose them."
    );
    let report = flows
        .report((drops > 0).then(|| Warning::new("receiver_drops", message)).into_iter().collect());
    if report.flows.is_empty() {
        bail!("nothing arrived on {address}. {}", why_nothing_came(host_drops.as_ref()));
    }
    printer.print(&Watched { report, host_drops })
}
