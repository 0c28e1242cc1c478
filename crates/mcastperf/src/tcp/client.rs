//! `mcastperf tcp`

use super::ledger::{Connection, Entry, Files, Interval, Ledger, Rates};
use super::outcome::{Outcome, Path};
use super::transfer::{Failure, Phase, TransferEvent, transfer};
use super::{GRACE, MAX_BLOCK_BYTES, MAX_WINDOW_BYTES, Pattern, Terms};
use crate::control::{self, Accepted, ConnectOptions, Proposal, Reply};
use crate::output::{Printer, Warning};
use crate::rounds::{Round, Rounds};
use crate::stats::Latency;
use anyhow::bail;
use clap::value_parser;
use mcastsys::events::Stop;
use mcastsys::{raw, refuse, sockets, units};
use socket2::SockRef;
use std::cell::RefCell;
use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpSocket, TcpStream};
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior, interval_at, sleep, sleep_until, timeout};

const DEFAULT_DURATION: Duration = Duration::from_secs(10);
const DEFAULT_BLOCK: u64 = 128 << 10;
/// The result lists no more streams than this. The files have all.
const MAX_STREAMS: u32 = 128;
const MAX_LISTED: usize = 20_000;
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(50);

#[derive(clap::ValueEnum, Clone, Copy, PartialEq)]
enum Shutdown {
    /// With FIN
    Graceful,
    /// With RST, which leaves no port in TIME-WAIT
    Rude,
}

fn block_range(text: &str) -> Result<(u64, u64), String> {
    let (least, most) = text.split_once("..").unwrap_or((text, text));
    match (units::bytes(least)?, units::bytes(most)?) {
        (least, most) if least <= most && most <= MAX_BLOCK_BYTES => Ok((least, most)),
        _ => Err("expected a size of up to 64MiB, or a range such as 1KiB..1MiB".into()),
    }
}

#[derive(clap::Args)]
pub struct Options {
    /// The servers, which connections go to in turn
    #[arg(required = true, value_name = "HOST")]
    hosts: Vec<String>,
    /// Connections at once
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=1_000_000))]
    connections: u32,
    /// How long to go on [default: 10s, unless --transfer is given]
    #[arg(long, value_name = "TIME", value_parser = units::duration)]
    duration: Option<Duration>,
    /// End each connection after this many bytes in each direction used, such as 1GiB
    #[arg(long, value_name = "BYTES", value_parser = units::bytes)]
    transfer: Option<u64>,
    /// Make --connections times this many in all [default: 1, or until --duration is over]
    #[arg(long, value_name = "N", requires = "transfer", value_parser = value_parser!(u32).range(1..))]
    iterations: Option<u32>,
    #[arg(long, default_value = "push")]
    pattern: Pattern,
    /// Bytes in each write, or a range such as 1KiB..1MiB that each connection draws from
    /// [default: 128KiB, or 10 ms of --rate]
    #[arg(long, value_name = "BYTES", value_parser = block_range)]
    block: Option<(u64, u64)>,
    /// Socket buffers at both ends [default: the kernel tunes them]
    #[arg(long, value_name = "BYTES", value_parser = units::bytes)]
    window: Option<u64>,
    /// The most that a connection sends in each direction, such as 25mbit
    #[arg(long, value_parser = units::bits_per_second)]
    rate: Option<f64>,
    /// The last round's rate. The rounds between go in equal steps
    #[arg(long, value_name = "RATE", requires = "rate", value_parser = units::bits_per_second)]
    ramp_to: Option<f64>,
    /// Count the bytes, but do not compare them
    #[arg(long)]
    no_verify: bool,
    #[arg(long, default_value = "graceful")]
    shutdown: Shutdown,
    /// The most connections that may be opening at once
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = value_parser!(u32).range(1..))]
    throttle: u32,
    #[command(flatten)]
    connect_options: ConnectOptions,
    #[command(flatten)]
    files: Files,
    #[command(flatten)]
    rounds: Rounds,
}

#[derive(Default)]
struct Observations {
    begun: u64,
    trips_ns: Vec<i64>,
    connections: Vec<Connection>,
    path: Option<Path>,
    retransmits: u64,
    /// The first network error.
    network_error: Option<String>,
    /// The first data error.
    data_error: Option<String>,
}

struct Test {
    servers: Vec<SocketAddr>,
    connect_options: ConnectOptions,
    terms: Terms,
    shutdown: Shutdown,
    most_connections: u64,
    throttle: Semaphore,
    phase: watch::Sender<Phase>,
    ledger: RefCell<Ledger>,
    observations: RefCell<Observations>,
}

impl Test {
    async fn dial(&self, entry: &mut Entry, number: u64) -> io::Result<(TcpStream, Vec<u8>)> {
        let _turn = self.throttle.acquire().await;
        let connecting = async {
            let socket =
                self.connect_options.socket(entry.remote, number / self.servers.len() as u64)?;
            self.terms.set_window(SockRef::from(&socket))?;
            socket.set_nonblocking(true)?;
            let mut stream =
                TcpSocket::from_std_stream(socket.into()).connect(entry.remote).await?;
            entry.local = stream.local_addr().ok();
            stream.write_all(&control::opening(&Proposal::Tcp(self.terms.clone()))).await?;
            super::read_line(&mut stream).await.map(|line| (stream, line))
        };
        timeout(self.terms.timeout, connecting).await.unwrap_or(Err(io::ErrorKind::TimedOut.into()))
    }

    async fn run_transfer(
        &self,
        mut stream: TcpStream,
        accepted: &Accepted,
        entry: &mut Entry,
    ) -> Result<(), Failure> {
        entry.id = Some(accepted.id);
        self.ledger.borrow_mut().begin(entry);
        let report = |event: TransferEvent| {
            if let TransferEvent::RoundTrip(time) = event {
                self.observations.borrow_mut().trips_ns.push(time.as_nanos() as i64);
            }
            self.ledger.borrow_mut().note(entry, &event);
        };
        let outcome =
            transfer(&stream, &self.terms, accepted.id, true, self.phase.subscribe(), report).await;
        if let Ok(info) = raw::tcp_info(&stream) {
            let (mut observations, local_window_bytes) =
                (self.observations.borrow_mut(), SockRef::from(&stream).send_buffer_size()?);
            observations.retransmits += u64::from(info.tcpi_total_retrans);
            let remote_window_bytes = accepted.window_bytes;
            observations.path.get_or_insert(Path {
                mtu: info.tcpi_pmtu,
                mss: info.tcpi_snd_mss,
                local_window_bytes,
                remote_window_bytes,
            });
        }
        if outcome.is_ok() && self.shutdown == Shutdown::Graceful {
            stream.shutdown().await?;
            super::await_close(&mut stream, self.terms.timeout).await;
        } else {
            SockRef::from(&stream).set_linger(Some(Duration::ZERO))?;
        }
        outcome
    }

    /// Runs one of the parallel connections, and those that follow it.
    async fn run_slot(self: Rc<Self>, slot: usize) -> anyhow::Result<()> {
        let mut phase = self.phase.subscribe();
        while *phase.borrow() == Phase::Running
            && self.observations.borrow().begun < self.most_connections
        {
            let number = self.observations.borrow().begun;
            self.observations.borrow_mut().begun += 1;
            let mut entry = Entry::new(self.servers[number as usize % self.servers.len()], slot);
            let dialled = tokio::select! {
                dialled = self.dial(&mut entry, number) => dialled.map_err(Failure::from),
                _ = phase.wait_for(|phase| *phase == Phase::Quitting) => Err(Failure::Abandoned),
            };
            let outcome = match dialled {
                Ok((stream, line)) => match control::parse_reply(&line) {
                    Ok(Reply::Accepted(accepted)) => {
                        self.run_transfer(stream, &accepted, &mut entry).await
                    }
                    Err(refusal) if refusal.is::<mcastsys::BadInput>() => return Err(refusal),
                    other => Err(Failure::Network(
                        other.err().map_or(control::OUT_OF_TURN.into(), |error| error.to_string()),
                    )),
                },
                Err(failure) => Err(failure),
            };
            self.record(entry, &outcome)?;
            if outcome.is_err() {
                sleep(PAUSE_AFTER_FAILURE).await;
            }
            if self.terms.transfer.is_none() {
                break;
            }
        }
        Ok(())
    }

    fn record(&self, entry: Entry, outcome: &Result<(), Failure>) -> anyhow::Result<()> {
        let (connection, mut observations) =
            (self.ledger.borrow_mut().end(entry, outcome)?, self.observations.borrow_mut());
        match outcome {
            Err(Failure::Network(what)) => {
                _ = observations
                    .network_error
                    .get_or_insert(format!("{}: {what}", connection.remote))
            }
            Err(Failure::Data(what)) => {
                _ = observations.data_error.get_or_insert(format!("{}: {what}", connection.remote))
            }
            _ => {}
        }
        if observations.connections.len() < MAX_LISTED {
            observations.connections.push(connection);
        }
        Ok(())
    }

    async fn supervise(
        self: &Rc<Self>,
        options: &Options,
        stop: &Stop,
        printer: &Printer,
    ) -> anyhow::Result<Vec<Interval>> {
        let (mut slots, mut intervals, start) = (JoinSet::new(), Vec::new(), Instant::now());
        (0..options.connections as usize)
            .for_each(|slot| _ = slots.spawn_local(self.clone().run_slot(slot)));
        let mut ticks = interval_at(start + options.files.interval, options.files.interval);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        let mut next_phase = self.terms.duration.map(|duration| (start + duration, Phase::Ending));
        let (mut interrupt, mut is_interrupted) = (std::pin::pin!(super::stopped(stop)), false);
        loop {
            tokio::select! {
                ended = slots.join_next() => match ended {
                    Some(outcome) => outcome??,
                    None => break,
                },
                at = ticks.tick() => {
                    // The end itself closes the last interval.
                    if self.terms.duration.is_some_and(|duration| at == start + duration) {
                        continue;
                    }
                    let interval = self.ledger.borrow_mut().tick()?;
                    printer.progress(&interval)?;
                    intervals.extend((intervals.len() < MAX_LISTED).then_some(interval));
                }
                () = sleep_until(next_phase.map_or(start, |(at, _)| at)), if next_phase.is_some() => {
                    self.phase.send_replace(next_phase.take().map_or(Phase::Ending, |(_, phase)| phase));
                }
                _ = &mut interrupt, if !is_interrupted => {
                    self.phase.send_replace(Phase::Ending);
                    (is_interrupted, next_phase) = (true, Some((Instant::now() + GRACE, Phase::Quitting)));
                }
            }
        }
        intervals.push(self.ledger.borrow_mut().tick()?);
        Ok(intervals)
    }
}

fn prepare(options: &Options, round: Round) -> anyhow::Result<Test> {
    options.rounds.check_ramp(options.ramp_to.is_some())?;
    let descriptors = u64::from(options.connections) + 64;
    if sockets::raise_descriptor_limit(descriptors) < descriptors {
        refuse!(
            "{} connections are more than this user's limit on open files (ulimit -n)",
            options.connections
        );
    } else if options.window.is_some_and(|bytes| bytes > MAX_WINDOW_BYTES) {
        refuse!("--window is at most 1GiB");
    }
    let rate_bps = options.rate.map(|first| round.ramp(first, options.ramp_to));
    let block =
        rate_bps.map_or(DEFAULT_BLOCK, |bps| ((bps / 800.0) as u64).clamp(1, DEFAULT_BLOCK));
    let iterations = options
        .iterations
        .or((options.duration.is_none() || options.transfer.is_none()).then_some(1));
    let timeout = options.connect_options.timeout;
    Ok(Test {
        servers: options
            .hosts
            .iter()
            .map(|host| options.connect_options.resolve(host))
            .collect::<Result<_, _>>()?,
        connect_options: options.connect_options.clone(),
        terms: Terms {
            pattern: options.pattern,
            transfer: options.transfer,
            block: options.block.unwrap_or((block, block)),
            verify: !options.no_verify,
            rate_bps,
            window: options.window,
            duration: options.duration.or(options.transfer.is_none().then_some(DEFAULT_DURATION)),
            timeout,
            // At most 5,000 pings a second in all.
            gap: (Duration::from_micros(200) * options.connections)
                .max(Duration::from_millis(5))
                .min(timeout / 4),
        },
        shutdown: options.shutdown,
        most_connections: iterations
            .map_or(u64::MAX, |count| u64::from(count) * u64::from(options.connections)),
        throttle: Semaphore::new(options.throttle as usize),
        phase: watch::Sender::new(Phase::Running),
        ledger: Ledger::new(
            &options.files,
            round.number,
            options.connections as usize * usize::from(options.connections <= MAX_STREAMS),
        )?
        .into(),
        observations: RefCell::default(),
    })
}

fn run_round(
    options: &Options,
    round: Round,
    stop: &Stop,
    printer: &Printer,
) -> anyhow::Result<Outcome> {
    let (test, cpu_before) = (Rc::new(prepare(options, round)?), crate::clock::cpu_time()?);
    let intervals = super::block_on(test.supervise(options, stop, printer))?;
    let (ledger, observations) = (test.ledger.borrow(), test.observations.take());
    let Some((from, to)) = ledger.span else {
        bail!("no connection was made. {}", observations.network_error.unwrap_or_default());
    };
    let Rates { send_bps, receive_bps, .. } = ledger.total.over(to - from);
    let errors =
        [("network_errors", observations.network_error), ("data_errors", observations.data_error)];
    let warning = |(code, first): (&str, Option<String>)| {
        Some(Warning::new(
            code,
            format!("The first of the {}: {}.", code.replace('_', " "), first?),
        ))
    };
    printer.note_errors(ledger.counts.network_errors + ledger.counts.data_errors);
    Ok(Outcome {
        pattern: options.pattern,
        verified: test.terms.verify,
        rate_bps: test.terms.rate_bps,
        block_bytes: test.terms.block,
        path: observations.path,
        duration_s: (to - from).as_secs_f64(),
        goodput_bps: send_bps + receive_bps,
        send_bps,
        receive_bps,
        sent_bytes: ledger.total.sent,
        received_bytes: ledger.total.received,
        retransmits: observations.retransmits,
        rtt_us: Latency::of(observations.trips_ns),
        most_in_flight: ledger.most_in_flight,
        counts: ledger.counts,
        cpu_share: (crate::clock::cpu_time()? - cpu_before)
            .div_duration_f64(ledger.start.elapsed()),
        intervals,
        connections: observations.connections,
        warnings: errors.into_iter().filter_map(warning).collect(),
    })
}

pub fn run(options: &Options, printer: &Printer) -> anyhow::Result<()> {
    options.rounds.run(|round, stop| printer.print(&run_round(options, round, stop, printer)?))
}
