//! `mcastperf udp`: a stream to servers, which report what they got.

use super::endpoint::Endpoint;
use super::outlet::Outlet;
use super::records::{Record, Spool};
use super::send::{self, Sent};
use super::traffic::Traffic;
use crate::clock::{self, Offset, wall_ns};
use crate::control::{
    Accepted, Channel, ConnectOptions, OUT_OF_TURN, Proposal, Reply, Request, UdpTerms, Way,
};
use crate::output::{Printer, Table, numbered};
use crate::rounds::Round;
use crate::stats::{Analysis, Reading, Receiver};
use anyhow::{Context, bail};
use mcastsys::events::{Stop, readable};
use mcastsys::{refuse, sockets, units};
use serde::Serialize;
use std::fmt;
use std::io::Read;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::time::{Duration, Instant};
use zerocopy::{FromZeros, IntoBytes};

const CLOCK_READINGS: usize = 16;
const CLOCK_BUDGET: Duration = Duration::from_millis(500);
const PROBE_GAP: Duration = Duration::from_millis(20);
const ANALYSIS_PER_PACKET: Duration = Duration::from_micros(20);

#[derive(clap::ValueEnum, Clone, Copy, PartialEq)]
enum Overlay {
    /// A copy to each server's logical address
    Each,
    /// One copy, to all peers
    All,
}

#[derive(clap::Args)]
pub struct Options {
    /// The servers. Each is a receiver
    #[arg(required = true, value_name = "HOST")]
    hosts: Vec<String>,
    /// Send one copy to this group, which the servers join
    #[arg(long, value_name = "GROUP:PORT", value_parser = units::endpoint)]
    group: Option<SocketAddr>,
    /// They join for this host's packets only
    #[arg(long, requires = "group")]
    source_specific: bool,
    /// Send through the mcastrelay that runs on each host
    #[arg(long, conflicts_with = "group")]
    overlay: Option<Overlay>,
    /// Fetch each receiver's records into a new file, numbered if there are several
    #[arg(long, value_name = "FILE.csv")]
    records: Option<PathBuf>,
    #[command(flatten)]
    reading: Reading,
    #[command(flatten)]
    traffic: Traffic,
    #[command(flatten)]
    connect_options: ConnectOptions,
}

#[derive(Serialize)]
struct Outcome {
    #[serde(flatten)]
    sent: Sent,
    /// Until a probe had reached every server. The stream began after it.
    convergence_s: f64,
    receivers: Vec<Receiver>,
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.sent.fmt(f)?;
        self.receivers.iter().try_for_each(|receiver| receiver.fmt(f))
    }
}

struct Server {
    name: String,
    channel: Channel,
    accepted: Accepted,
    table: Option<Table>,
}

impl Server {
    /// Returns the least and the most that the server's clock can be ahead.
    ///
    /// The server reads its clock between two readings of ours.
    fn bound_offset(&mut self) -> anyhow::Result<(i64, i64)> {
        if self.accepted.clock == clock::identity() {
            return Ok((0, 0));
        }
        let (mut least, mut most, start) = (i64::MIN, i64::MAX, Instant::now());
        for _ in
            (0..CLOCK_READINGS).take_while(|reading| *reading < 3 || start.elapsed() < CLOCK_BUDGET)
        {
            let asked = wall_ns();
            self.channel.say(&Request::Time)?;
            let Reply::Time(theirs) = self.channel.reply(Duration::ZERO)? else {
                bail!(OUT_OF_TURN)
            };
            (least, most) = (
                least.max(theirs.saturating_sub(wall_ns())),
                most.min(theirs.saturating_sub(asked)),
            );
        }
        Ok((least.min(most), least.max(most)))
    }

    fn result(&mut self, extra_timeout: Duration) -> anyhow::Result<Receiver> {
        let Reply::Received(mut receiver, records) = self.channel.reply(extra_timeout)? else {
            bail!(OUT_OF_TURN)
        };
        if let Some(table) = self.table.take() {
            let (mut spool, mut record) = (Spool::new()?, Record::new_zeroed());
            spool.clock_was_set =
                receiver.warnings.iter().any(|warning| warning.code == clock::STEP);
            for _ in 0..records {
                self.channel
                    .reader
                    .read_exact(record.as_mut_bytes())
                    .context("the records are cut short")?;
                spool.push(&Record {
                    sent_ns: record.sent_ns.max(0),
                    received_ns: record.received_ns.max(0),
                    ..record
                })?;
            }
            spool.write(table, receiver.clock.map(|offset| offset.ns()))?;
        }
        receiver.name = Some(self.name.clone());
        Ok(*receiver)
    }
}

/// Sends probes until every server has had one.
///
/// Joins take a while to travel, and that must not count as loss.
fn probe(
    outlet: &mut Outlet,
    servers: &mut [Server],
    options: &Options,
    stop: &Stop,
) -> anyhow::Result<f64> {
    let (start, mut waiting) = (Instant::now(), Vec::from_iter(servers));
    let mut groups = (0..options.traffic.groups).cycle();
    while let Some(server) = waiting.first() {
        if start.elapsed() > options.connect_options.timeout {
            bail!(
                "no UDP packet has reached {} in {:.0?}",
                server.name,
                options.connect_options.timeout
            );
        }
        groups
            .by_ref()
            .take(options.traffic.groups.min(200) as usize)
            .try_for_each(|group| outlet.probe(group))?;
        if readable([Some(stop.as_fd()), Some(server.channel.as_fd())], Some(PROBE_GAP))?[0] {
            bail!("stopped before the stream began");
        }
        for index in (0..waiting.len()).rev() {
            let channel = &mut waiting[index].channel;
            if channel.has_read_ahead()
                || readable([Some(channel.as_fd())], Some(Duration::ZERO))?[0]
            {
                let Reply::Probed = channel.reply(Duration::ZERO)? else { bail!(OUT_OF_TURN) };
                waiting.remove(index);
            }
        }
    }
    Ok(start.elapsed().as_secs_f64())
}

/// Returns the address that the kernel will send to that group from.
fn source_for(group: SocketAddr, interface: Option<&str>) -> anyhow::Result<IpAddr> {
    let socket = sockets::udp(group)?;
    socket.bind_device(interface.map(str::as_bytes))?;
    socket.connect(&group.into()).with_context(|| format!("cannot send to {group}"))?;
    Ok(socket.local_addr()?.as_socket().context("a socket has no address")?.ip())
}

fn targets(options: &Options, way: Way, servers: &[Server]) -> Vec<Endpoint> {
    let each = |target: &dyn Fn(&Server) -> Endpoint| servers.iter().map(target).collect();
    match way {
        Way::Group { first, .. } => vec![Endpoint::Ip(first)],
        Way::Overlay { port } if options.overlay == Some(Overlay::All) => {
            vec![Endpoint::Overlay(None, port)]
        }
        Way::Overlay { port } => {
            each(&|server| Endpoint::Overlay(server.accepted.overlay_name.clone(), port))
        }
        Way::Unicast => each(&|server| {
            let mut address = server.channel.peer;
            address.set_port(server.accepted.udp_port);
            Endpoint::Ip(address)
        }),
    }
}

fn run_round(options: &Options, round: Round, stop: &Stop) -> anyhow::Result<Outcome> {
    let (traffic, pace) = (&options.traffic, options.traffic.pace(round)?);
    let (template, ack_table) =
        (send::template(None, traffic, pace), send::ack_table(traffic, round)?);
    let way = match (options.group, options.overlay) {
        (Some(first), _) if !first.ip().is_multicast() => {
            refuse!("{} is not a multicast group", first.ip())
        }
        (Some(first), _) => {
            let source =
                options.source_specific.then(|| source_for(first, traffic.interface.as_deref()));
            Way::Group { first, source: source.transpose()? }
        }
        (_, Some(_)) => Way::Overlay { port: 2 * fastrand::u16(16_384..32_768) },
        _ => Way::Unicast,
    };
    let proposal = Proposal::Udp(UdpTerms {
        stream: template.stream,
        count: pace.count,
        duration_s: pace.pps.map_or(0.0, |pps| f64::from(pace.count) / pps),
        way,
        analysis: Analysis { reading: options.reading, groups: traffic.groups },
        acks: traffic.wants_acks(),
        gro: traffic.gso,
    });
    let mut servers = Vec::new();
    for (index, name) in options.hosts.iter().enumerate() {
        let own_number = (options.hosts.len() > 1).then_some(index + 1);
        let path = options
            .records
            .as_ref()
            .map(|path| numbered(&numbered(path, round.number), own_number));
        let table = path.as_deref().map(Table::create).transpose()?;
        let mut channel =
            options.connect_options.open(options.connect_options.resolve(name)?, index as u64)?;
        servers.push(Server {
            name: name.clone(),
            accepted: channel.propose(&proposal)?,
            channel,
            table,
        });
    }
    let mut outlet = Outlet::open(&targets(options, way, &servers), traffic, template)?;
    let convergence_s = probe(&mut outlet, &mut servers, options, stop)?;
    let before = servers.iter_mut().map(Server::bound_offset).collect::<Result<Vec<_>, _>>()?;
    let sent = send::send(outlet, traffic, pace, ack_table, stop)?;
    for ((server, before), count) in
        servers.iter_mut().zip(before).zip(sent.sent_per_target.iter().cycle())
    {
        // Clocks drift, so the bounds must hold for both ends of the stream.
        let after = server.bound_offset()?;
        let offset = Offset::between(before.0.min(after.0), before.1.max(after.1));
        server.channel.say(&Request::Finish {
            sent: *count,
            offset,
            wants_records: server.table.is_some(),
        })?;
    }
    let extra_timeout = 2 * options.reading.wait + ANALYSIS_PER_PACKET * pace.count;
    let receivers =
        servers.iter_mut().map(|server| server.result(extra_timeout)).collect::<Result<_, _>>()?;
    Ok(Outcome { sent, convergence_s, receivers })
}

pub fn run(options: &Options, printer: &Printer) -> anyhow::Result<()> {
    options.traffic.rounds.run(|round, stop| printer.print(&run_round(options, round, stop)?))
}
