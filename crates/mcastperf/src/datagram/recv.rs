//! `mcastperf recv`: receives one stream and ends by itself after it, or keeps receiving.

use super::acks::Acknowledger;
use super::endpoint::{Endpoint, MAX_GROUPS};
use super::host_drops::{HostWatch, why_nothing_came};
use super::intake::{BUFFER_BYTES, Intake, Listening};
use super::packet::MAX_COUNT;
use super::reception::{End, EndTimeouts, Reception, Strays, Wanted};
use crate::clock::{self, Offset};
use crate::output::{self, Printer, Table, numbered};
use crate::stats::{Analysis, Reading};
use anyhow::bail;
use clap::value_parser;
use mcastsys::events::Stop;
use mcastsys::{refuse, sockets, units};
use std::net::IpAddr;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::time::{Duration, Instant};

const MAX_COMMAND_BYTES: usize = 4096;

#[derive(clap::Args)]
pub struct Options {
    /// The group to join, a local address to listen on, or overlay for this host's relay
    #[arg(value_name = "GROUP:PORT")]
    address: Endpoint,
    /// Write a row per intact packet to this new file, compressed if its name ends in .gz
    #[arg(long, value_name = "FILE.csv")]
    records: Option<PathBuf>,
    /// Join this many consecutive groups
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=MAX_GROUPS as i64))]
    groups: u32,
    /// Join for this source only
    #[arg(long, value_name = "ADDRESS")]
    source: Option<IpAddr>,
    /// Join on this interface, whatever the routes say
    #[arg(long, value_name = "NAME")]
    interface: Option<String>,
    /// Measure the stream with this id [default: the first to arrive]
    #[arg(long, value_name = "ID")]
    stream: Option<u32>,
    /// Keep receiving until stopped, with a result and a numbered records file for each stream
    #[arg(long, conflicts_with_all = ["stream", "timeout"])]
    monitor: bool,
    /// Acknowledge the packets of any sender that asks for it
    #[arg(long)]
    acks: bool,
    /// Take a sender's --gso batches whole
    #[arg(long)]
    gro: bool,
    #[command(flatten)]
    reading: Reading,
    /// How far this clock is ahead of the sender's, such as 0s under PTP. Latency between two hosts
    /// is unknown without it
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, value_parser = units::offset_ns)]
    clock_offset: Option<i64>,
    /// Once every packet is in, listen this long for duplicates
    #[arg(long, value_name = "TIME", default_value = "100ms", value_parser = units::duration)]
    linger: Duration,
    /// Give up if no stream begins within this time
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = units::duration)]
    timeout: Duration,
    /// The socket's receive buffer
    #[arg(long, value_name = "BYTES", default_value_t = BUFFER_BYTES, value_parser = value_parser!(u32).range(1..=1 << 29))]
    buffer: u32,
    /// Be driven by a program: print "ready", and "receiving" once each group has brought a packet.
    /// Read "leave", "join", "records FILE", "timing WAIT LISTEN LINGER", and at last the number
    /// sent, from standard input. Print the time of each leave and join before the result
    #[arg(long, requires = "stream")]
    control: bool,
}

/// Reads a line of standard input, or returns `None` at its end.
///
/// Unbuffered, or a second line could wait where no poll sees it.
fn read_command() -> anyhow::Result<Option<String>> {
    let (mut line, mut byte) = (String::new(), [0]);
    while nix::unistd::read(std::io::stdin(), &mut byte)? == 1 {
        if byte == *b"\n" || line.len() > MAX_COMMAND_BYTES {
            return Ok(Some(line));
        }
        line.push(byte[0].into());
    }
    Ok((!line.is_empty()).then_some(line))
}

/// Does what the controlling program says, and returns the end of the stream if it tells of that.
fn handle_command(
    reception: &mut Reception,
    listening: &Listening,
    records: &mut Option<Table>,
    changes_ns: &mut Vec<i64>,
) -> anyhow::Result<Option<End>> {
    let Some(command) = read_command()? else { return Ok(Some(End::Interrupted)) };
    let (word, rest) = command.trim().split_once(' ').unwrap_or((command.trim(), ""));
    let times: Vec<_> = rest.split(' ').map(units::duration).collect();
    match (word, word.parse(), &reception.intake, &times[..]) {
        (_, Ok(sent), ..) if sent <= MAX_COUNT => return Ok(Some(End::Told(sent, Instant::now()))),
        ("join" | "leave", _, Intake::Socket(intake), _) => {
            changes_ns.push(clock::wall_ns());
            intake.set_membership(listening, word == "join")?;
        }
        ("records", ..) => *records = Some(Table::create(rest.as_ref())?),
        ("timing", _, _, &[Ok(wait), Ok(listen), Ok(linger)]) => {
            reception.set_timing(wait, EndTimeouts { listen, linger });
        }
        _ => refuse!("standard input has {command:?}, which is no order that --control takes"),
    }
    Ok(None)
}

fn run_controlled(
    reception: &mut Reception,
    listening: &Listening,
    records: &mut Option<Table>,
    stream: u32,
    stop: &Stop,
) -> anyhow::Result<End> {
    output::line("ready")?;
    let (stdin, mut told, mut is_receiving) = (std::io::stdin(), None, false);
    let mut changes_ns = Vec::new();
    loop {
        let deadline = |reception: &Reception| told.and_then(|end| reception.deadline(stream, end));
        let [is_stopped, has_input] =
            reception.step(stop, told.is_none().then(|| stdin.as_fd()), deadline(reception))?;
        if !is_receiving && reception.groups_heard(stream) == listening.groups {
            is_receiving = true;
            output::line("receiving")?;
        }
        match told {
            _ if is_stopped => return Ok(End::Interrupted),
            Some(end @ End::Told(..)) if reception.has_passed(deadline(reception)) => {
                if !changes_ns.is_empty() {
                    output::line(&format!("changed {changes_ns:?}"))?;
                }
                return Ok(end);
            }
            _ if has_input => {
                told = handle_command(reception, listening, records, &mut changes_ns)?;
            }
            _ => {}
        }
        if let Some(End::Interrupted) = told {
            return Ok(End::Interrupted);
        }
    }
}

pub fn run(options: &Options, printer: &Printer) -> anyhow::Result<()> {
    let stop = Stop::catch()?;
    let table = |number| {
        options.records.as_ref().map(|path| Table::create(&numbered(path, number))).transpose()
    };
    let mut next_table = table(options.monitor.then_some(1))?;
    let listening = Listening {
        at: options.address.clone(),
        groups: options.groups,
        source: options.source,
        interface: options.interface.as_deref().map_or(Ok(0), sockets::interface_index)?,
        buffer: options.buffer,
        gro: options.gro,
    };
    let wanted = match options.stream {
        Some(id) => Wanted::This(id, MAX_COUNT),
        None if options.monitor => Wanted::Every,
        None => Wanted::First,
    };
    let analysis = Analysis { reading: options.reading, groups: options.groups };
    let (joined, mut intake) = (Instant::now(), Intake::open(&listening)?);
    // The program that drives it has better means, and wants no packet slowed.
    let mut host = (!options.control).then(|| HostWatch::start(&listening)).flatten();
    let acknowledger =
        options.acks.then(|| Acknowledger::new(&mut intake, &options.address, None)).transpose()?;
    let mut reception =
        Reception::new(intake, joined, acknowledger, wanted, analysis, options.linger);
    let controlled = options.stream.filter(|_| options.control).map(|stream| {
        run_controlled(&mut reception, &listening, &mut next_table, stream, &stop)
            .map(|end| (stream, end))
    });

    let mut concluded = 0;
    let mut conclude = |reception: &mut Reception, stream, end, host_drops| {
        let (mut receiver, mut spool) =
            reception.conclude(stream, end, options.clock_offset.map(Offset::given))?;
        receiver.host_drops = host_drops;
        concluded += 1;
        let table = if concluded == 1 { next_table.take() } else { table(Some(concluded))? };
        table
            .map_or(Ok(()), |table| spool.write(table, receiver.clock.map(|offset| offset.ns())))?;
        printer.print(&receiver)
    };
    if let Some((stream, end)) = controlled.transpose()? {
        return conclude(&mut reception, stream, end, None);
    }
    let mut host_drops = |reception: &mut Reception| {
        host.as_mut().map(|host| host.drops(&mut reception.intake, |_| Ok(false))).transpose()
    };
    let give_up_at = (!options.monitor).then(|| Instant::now() + options.timeout);
    loop {
        let next = reception
            .streams()
            .into_iter()
            .filter_map(|stream| reception.deadline(stream, End::Over))
            .min();
        let [is_stopped, _] = reception.step(&stop, None, next.or(give_up_at))?;
        let streams = reception.streams();
        if streams.is_empty()
            && !options.monitor
            && (is_stopped || reception.has_passed(give_up_at))
        {
            let Strays { foreign, corrupt, .. } = reception.strays;
            bail!(
                "no stream arrived on {} ({foreign} foreign and {corrupt} corrupt packets did). {}",
                options.address,
                why_nothing_came(host_drops(&mut reception)?.as_ref())
            );
        }
        for stream in streams {
            if is_stopped || reception.has_passed(reception.deadline(stream, End::Over)) {
                let end = if is_stopped { End::Interrupted } else { End::Over };
                let drops = host_drops(&mut reception)?;
                conclude(&mut reception, stream, end, drops)?;
                if !options.monitor {
                    return Ok(());
                }
            }
        }
        if is_stopped {
            return Ok(());
        }
    }
}
