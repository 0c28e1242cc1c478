//! `mcastperf stream`

use super::outcome::{Connection, Interval, Outcome};
use super::playout::{Frames, Playout};
use super::{Shape, Streamed, Terms, source};
use crate::clock::{self, StepWatch};
use crate::control::{Channel, ConnectOptions, OUT_OF_TURN, Proposal, Reply};
use crate::datagram::intake::{BUFFER_BYTES, Intake, SocketIntake};
use crate::datagram::packet::{self, Kind, Verdict};
use crate::output::{Printer, Table};
use crate::stats::Latency;
use crate::tcp::ledger::Files;
use anyhow::bail;
use clap::value_parser;
use mcastsys::events::{Stop, readable};
use mcastsys::{BadInput, refuse, units};
use std::net::{SocketAddr, UdpSocket};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

const COLUMNS: [&str; 2] = [
    "TimeSlice,Bits/Sec,Streams,Completed,Dropped,Repeated,Errors",
    "TimeSlice,LocalAddress,RemoteAddress,Bits/Sec,Completed,Dropped,Repeated,Errors,Result,ConnectionId",
];
const JITTER_COLUMNS: &str = "SequenceNumber,SenderQpc,SenderQpf,ReceiverQpc,ReceiverQpf,RelativeInFlightTimeMs,PrevToCurrentInFlightTimeJitter";
const NS_PER_S: u32 = 1_000_000_000;
const POLL_DELAY: Duration = Duration::from_millis(5);
const ASK_EVERY: Duration = Duration::from_millis(100);
const MAX_LISTED: usize = 20_000;

#[derive(clap::Args)]
pub struct Options {
    /// The servers, which streams are asked of in turn
    #[arg(required = true, value_name = "HOST")]
    hosts: Vec<String>,
    /// The stream's payload rate
    #[arg(long, default_value = "5mbit", value_parser = units::bits_per_second)]
    rate: f64,
    /// Frames per second
    #[arg(long, value_name = "N", default_value_t = 30.0)]
    frame_rate: f64,
    /// How long after the first frame has come the playing starts
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = units::time_in(Duration::from_millis(1)..=Duration::from_secs(600)))]
    buffer_depth: Duration,
    /// The length of each stream
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = units::duration)]
    duration: Duration,
    /// The longest datagram. A longer frame is split evenly
    #[arg(long, value_name = "BYTES", default_value_t = 1400)]
    payload: u32,
    /// Streams at once
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=400))]
    connections: u32,
    /// Each is followed by another, until there have been this many
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..))]
    iterations: u32,
    #[command(flatten)]
    connect_options: ConnectOptions,
    #[command(flatten)]
    files: Files,
    /// Write a row per datagram of the first stream to this new file
    #[arg(long, value_name = "FILE.csv")]
    jitter_file: Option<PathBuf>,
}

/// What the streams' threads share.
struct SharedState {
    outcome: Outcome,
    slice: Frames,
    streaming: u32,
    connection_table: Option<Table>,
}

struct Test<'a> {
    options: &'a Options,
    servers: Vec<SocketAddr>,
    terms: Terms,
    shape: Shape,
    start: Instant,
    stop: Stop,
    shared: Mutex<SharedState>,
}

impl Test<'_> {
    fn shared(&self) -> MutexGuard<'_, SharedState> {
        self.shared.lock().expect("a panic ends the program")
    }

    /// Shows the server where to send, until it says that it has heard.
    fn ask(&self, number: u64, connection: &mut Connection) -> anyhow::Result<(Channel, Intake)> {
        let (mut server, turn) = (
            self.servers[number as usize % self.servers.len()],
            number / self.servers.len() as u64,
        );
        connection.remote = Some(server);
        let mut channel = self.options.connect_options.open(server, turn)?;
        let (accepted, mut local) = (channel.propose(&Proposal::Media(self.terms))?, channel.local);
        local.set_port(0);
        server.set_port(accepted.udp_port);
        let socket = UdpSocket::bind(local)?;
        socket.connect(server)?;
        (connection.id, connection.local, connection.remote) =
            (Some(accepted.id), Some(socket.local_addr()?), Some(server));
        let (intake, start) = (SocketIntake::of(socket.into(), BUFFER_BYTES)?, Instant::now());
        while start.elapsed() < channel.timeout && !self.stop.wait(Duration::ZERO)? {
            intake.socket.send(accepted.id.as_bytes())?;
            if readable([Some(channel.as_fd())], Some(ASK_EVERY))?[0] {
                let Reply::Probed = channel.reply(Duration::ZERO)? else { bail!(OUT_OF_TURN) };
                return Ok((channel, Intake::Socket(intake)));
            }
        }
        bail!("no UDP packet has reached {server}")
    }

    fn watch(
        &self,
        mut channel: Channel,
        intake: &mut Intake,
        connection: &mut Connection,
        jitter: &mut Option<Table>,
    ) -> anyhow::Result<Option<Streamed>> {
        let (stream, count) =
            (connection.id.map(source::stream_of), self.shape.frames * self.shape.pieces);
        let (mut playout, mut flights, start) = (
            Playout::new(self.shape, self.options.buffer_depth),
            Vec::<i64>::new(),
            Instant::now(),
        );
        let (mut is_empty, mut watch, mut senders_clock_was_set) =
            (false, StepWatch::start(), false);
        while !playout.is_over()
            && !self.stop.wait(if is_empty { POLL_DELAY } else { Duration::ZERO })?
        {
            let now_ns = watch.steady_ns();
            is_empty = intake.drain(|arrival| {
                match packet::inspect(arrival.bytes, stream) {
                    Verdict::Intact(stamp) if stamp.kind == Kind::Test && stamp.seq < count => {
                        senders_clock_was_set |= stamp.clock_was_set;
                        let at_ns = if watch.has_stepped() { now_ns } else { arrival.at_ns };
                        if !playout.take(stamp.seq, arrival.bytes.len(), at_ns) {
                            return Ok(());
                        }
                        let flight = arrival.at_ns - stamp.sent_ns;
                        let [relative, change] = [flights.first(), flights.last()].map(|earlier| {
                            earlier.map_or(0, |earlier| flight.saturating_sub(*earlier)) as f64
                                / 1e6
                        });
                        flights.push(flight);
                        jitter.iter_mut().try_for_each(|table| {
                            table.row((
                                stamp.seq,
                                stamp.sent_ns,
                                NS_PER_S,
                                arrival.at_ns,
                                NS_PER_S,
                                relative,
                                change.abs(),
                            ))
                        })?;
                    }
                    Verdict::Corrupt => playout.frames.errors += 1,
                    _ => {}
                }
                Ok(())
            })?;
            if start.elapsed() > self.options.duration + self.options.buffer_depth + channel.timeout
            {
                playout.give_up();
            }
            // What is still in the socket may have come in time.
            playout.play(if is_empty { now_ns } else { now_ns - i64::from(NS_PER_S) * 10 });
            connection.frames += playout.frames;
            self.shared().slice += std::mem::take(&mut playout.frames);
        }
        if watch.has_stepped() || senders_clock_was_set {
            flights.clear();
            let message = "A clock was set during a stream, so its variation of delay is unknown.";
            self.shared().outcome.warn(clock::STEP, message.into());
        }
        let fastest = flights.iter().copied().min().unwrap_or(0);
        connection.pdv_us =
            Latency::of(flights.into_iter().map(|flight| flight.saturating_sub(fastest)).collect());
        connection.receiver_drops = intake.discards()?.overflows;
        if !playout.is_over() {
            connection.goodput_bps = (8.0 * connection.frames.received_bytes as f64
                / start.elapsed().min(self.options.duration).as_secs_f64())
            .round();
            return Ok(None);
        }
        connection.goodput_bps = (8.0 * connection.frames.received_bytes as f64
            / self.shape.time_of(self.shape.frames).as_secs_f64())
        .round();
        match channel.reply(Duration::ZERO)? {
            Reply::Streamed(streamed) => Ok(Some(streamed)),
            _ => bail!(OUT_OF_TURN),
        }
    }

    fn run_stream(&self, number: u64, jitter: &mut Option<Table>) -> anyhow::Result<()> {
        let mut connection = Connection::default();
        let outcome = self.ask(number, &mut connection).and_then(|(channel, mut intake)| {
            self.shared().streaming += 1;
            let outcome = self.watch(channel, &mut intake, &mut connection, jitter);
            self.shared().streaming -= 1;
            outcome
        });
        let SharedState { outcome: all, connection_table, .. } = &mut *self.shared();
        match outcome {
            Err(refusal) if refusal.is::<BadInput>() => return Err(refusal),
            Err(error) => {
                (connection.result, all.network_errors) =
                    (format!("network error: {error:#}"), all.network_errors + 1);
                all.warn("network_errors", format!("The first of the network errors: {error:#}."));
            }
            Ok(None) => connection.result = "interrupted".into(),
            Ok(Some(Streamed { unsent_frames, is_short, pacing_error_us, .. })) => {
                connection.frames.dropped =
                    connection.frames.dropped.saturating_sub(unsent_frames.into());
                (connection.unsent_frames, connection.pacing_error_us) =
                    (unsent_frames, Some(pacing_error_us));
                (connection.result, all.successful_connections) =
                    ("Succeeded".into(), all.successful_connections + 1);
                let mean = all.goodput_bps.unwrap_or(0.0);
                all.goodput_bps = Some(
                    mean + (connection.goodput_bps - mean) / f64::from(all.successful_connections),
                );
                if unsent_frames > 0 {
                    all.warn("failed_sends", format!("The server could not send {unsent_frames} frames. Only the intervals count them as dropped."));
                } else if is_short {
                    all.warn("sender_short", "The server could not keep to the frame rate.".into());
                }
            }
        }
        if connection.receiver_drops > 0 {
            all.warn(
                "receiver_drops",
                format!("The client's own socket dropped {} datagrams.", connection.receiver_drops),
            );
        }
        all.frames += connection.frames;
        let Connection { id, local, remote, goodput_bps, frames, ref result, .. } = connection;
        let (at, id) = (self.start.elapsed().as_millis() as f64 / 1e3, id.map(|id| id.to_string()));
        let row = (
            at,
            local,
            remote,
            goodput_bps as u64,
            frames.completed,
            frames.dropped,
            frames.repeated,
            frames.errors,
            result,
            id,
        );
        connection_table.iter_mut().try_for_each(|table| table.row(&row).and(table.flush()))?;
        all.connections.extend((all.connections.len() < MAX_LISTED).then_some(connection));
        Ok(())
    }

    fn run_slot(&self, slot: u32, mut jitter: Option<Table>) -> anyhow::Result<()> {
        for iteration in 0..u64::from(self.options.iterations) {
            if iteration > 0 && self.stop.wait(Duration::ZERO)? {
                break;
            }
            self.run_stream(
                iteration * u64::from(self.options.connections) + u64::from(slot),
                &mut jitter,
            )?;
            jitter.take().iter_mut().try_for_each(Table::flush)?;
        }
        Ok(())
    }

    fn end_interval(
        &self,
        start_s: f64,
        table: &mut Option<Table>,
        printer: &Printer,
    ) -> anyhow::Result<f64> {
        let SharedState { outcome, slice, streaming, .. } = &mut *self.shared();
        let (end_s, frames) =
            (self.start.elapsed().as_micros() as f64 / 1e6, std::mem::take(slice));
        let has_rate = end_s - start_s >= self.options.files.shortest_interval().as_secs_f64();
        let bps =
            has_rate.then(|| (8.0 * frames.received_bytes as f64 / (end_s - start_s)).round());
        let row = (
            end_s,
            bps.map(|bps| bps as u64),
            *streaming,
            frames.completed,
            frames.dropped,
            frames.repeated,
            frames.errors,
        );
        table.iter_mut().try_for_each(|table| table.row(row).and(table.flush()))?;
        if let Some(bps) = bps {
            printer.progress(format_args!("{end_s:9.3} s {:10.3} Mbit/s   {frames}", bps / 1e6))?;
        }
        let interval = Interval { start_s, end_s, bps, streams: *streaming, frames };
        outcome.intervals.extend((outcome.intervals.len() < MAX_LISTED).then_some(interval));
        Ok(end_s)
    }
}

pub fn run(options: &Options, printer: &Printer) -> anyhow::Result<()> {
    let frames = (options.duration.as_secs_f64() * options.frame_rate).round() as u32;
    let terms = Terms {
        bit_rate: options.rate,
        frame_rate: options.frame_rate,
        frames,
        datagram_bytes: options.payload,
    };
    let shape = match terms.shape() {
        Ok(shape) => shape,
        Err(problem) => refuse!("{problem}"),
    };
    let servers = options
        .hosts
        .iter()
        .map(|host| options.connect_options.resolve(host))
        .collect::<Result<_, _>>()?;
    let [mut status_table, connection_table] = options.files.create(None, COLUMNS)?;
    let mut jitter = Table::optional(options.jitter_file.as_deref(), JITTER_COLUMNS)?;
    let outcome = Outcome {
        rate_bps: options.rate,
        frame_rate: options.frame_rate,
        buffer_depth_s: options.buffer_depth.as_secs_f64(),
        frame_bytes: shape.frame_bytes,
        frames_per_stream: frames,
        bytes_per_stream: u64::from(frames) * u64::from(shape.frame_bytes),
        ..Outcome::default()
    };
    let shared =
        SharedState { outcome, slice: Frames::default(), streaming: 0, connection_table }.into();
    let test = &Test {
        options,
        servers,
        terms,
        shape,
        start: Instant::now(),
        stop: Stop::catch()?,
        shared,
    };
    std::thread::scope(|scope| {
        let spawn = |slot| {
            let jitter = jitter.take();
            scope.spawn(move || test.run_slot(slot, jitter))
        };
        let (slots, mut start_s): (Vec<_>, _) =
            ((0..options.connections).map(spawn).collect(), 0.0);
        let mut due = options.files.interval;
        while !slots.iter().all(|slot| slot.is_finished()) {
            std::thread::sleep(due.saturating_sub(test.start.elapsed()).min(4 * POLL_DELAY));
            if test.start.elapsed() >= due {
                (start_s, due) = (
                    test.end_interval(start_s, &mut status_table, printer)?,
                    due + options.files.interval,
                );
            }
        }
        test.end_interval(start_s, &mut status_table, printer)?;
        slots.into_iter().try_for_each(|slot| slot.join().expect("a panic ends the program"))
    })?;
    let outcome = &test.shared().outcome;
    if outcome.connections.iter().all(|connection| connection.id.is_none()) {
        bail!(
            "no stream began: {}",
            outcome.connections.first().map_or("", |connection| &connection.result)
        );
    }
    printer.note_errors(outcome.network_errors.into());
    printer.print(outcome)
}
