//! The accounts of TCP connections: by interval, by connection, and in CSV files.

use super::transfer::{Failure, TransferEvent};
use crate::output::{Table, or_unknown};
use crate::stats::micros;
use serde::Serialize;
use std::fmt;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::{Duration, Instant};
use uuid::Uuid;

const STATUS_COLUMNS: &str = "TimeSlice,SendBps,RecvBps,In-Flight,Completed,NetError,DataError";
const CONNECTION_COLUMNS: &str = "TimeSlice,LocalAddress,RemoteAddress,SendBytes,SendBps,RecvBytes,RecvBps,TimeMs,Result,ConnectionId";

#[derive(clap::Args)]
#[command(next_help_heading = "Files")]
pub struct Files {
    /// The length of an interval
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = mcastsys::units::time_in(Duration::from_millis(10)..=Duration::from_secs(86_400)))]
    pub interval: Duration,
    /// Write a row per interval to this new file
    #[arg(long, value_name = "FILE.csv")]
    status_file: Option<PathBuf>,
    /// Write a row per connection to this new file
    #[arg(long, value_name = "FILE.csv")]
    connection_file: Option<PathBuf>,
}

impl Files {
    /// Returns the shortest interval that is given a rate.
    ///
    /// Bytes are counted in lumps, which a sliver of time would turn into absurd rates.
    pub fn shortest_interval(&self) -> Duration {
        (self.interval / 4).min(Duration::from_millis(250))
    }

    /// Creates the tables of intervals and of connections.
    pub fn create(
        &self,
        round: Option<usize>,
        columns: [&str; 2],
    ) -> anyhow::Result<[Option<Table>; 2]> {
        let table = |path: &Option<PathBuf>, columns| {
            Table::optional(
                path.as_ref().map(|path| crate::output::numbered(path, round)).as_deref(),
                columns,
            )
        };
        Ok([table(&self.status_file, columns[0])?, table(&self.connection_file, columns[1])?])
    }
}

#[derive(Default, Clone)]
pub struct Tally {
    pub sent: u64,
    pub received: u64,
    trips: u32,
    trip_sum: Duration,
    trip_range: Option<(Duration, Duration)>,
}

#[derive(Serialize, Clone)]
pub struct RoundTrips {
    min: Option<f64>,
    mean: Option<f64>,
    max: Option<f64>,
}

#[derive(Serialize, Clone)]
pub struct Rates {
    pub send_bps: f64,
    pub receive_bps: f64,
    rtt_us: RoundTrips,
}

impl Tally {
    pub fn add(&mut self, event: &TransferEvent) {
        match *event {
            TransferEvent::Sent(bytes) => self.sent += bytes,
            TransferEvent::Received(bytes) => self.received += bytes,
            TransferEvent::RoundTrip(time) => {
                (self.trips, self.trip_sum) = (self.trips + 1, self.trip_sum + time);
                self.trip_range = Some(
                    self.trip_range
                        .map_or((time, time), |(least, most)| (time.min(least), time.max(most))),
                );
            }
        }
    }

    pub fn over(&self, time: Duration) -> Rates {
        let rate = |bytes| {
            if bytes == 0 {
                0.0
            } else {
                (8.0 * bytes as f64 / time.as_secs_f64().max(1e-9)).round()
            }
        };
        let trips = [
            self.trip_range.map(|(least, _)| least),
            self.trip_sum.checked_div(self.trips),
            self.trip_range.map(|(_, most)| most),
        ];
        let [min, mean, max] = trips.map(|trip| trip.map(|time| micros(time.as_nanos() as f64)));
        Rates {
            send_bps: rate(self.sent),
            receive_bps: rate(self.received),
            rtt_us: RoundTrips { min, mean, max },
        }
    }
}

impl fmt::Display for Rates {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:10.2} Mbit/s out {:10.2} in", self.send_bps / 1e6, self.receive_bps / 1e6)?;
        let trips = [self.rtt_us.min, self.rtt_us.mean, self.rtt_us.max]
            .map(|trip| or_unknown(trip.map(|us| us / 1e3), 3));
        self.rtt_us.min.map_or(Ok(()), |_| write!(f, "   round trip ms {}", trips.join(" / ")))
    }
}

#[derive(Serialize, Default, Clone, Copy)]
pub struct Counts {
    pub completed: u64,
    pub network_errors: u64,
    pub data_errors: u64,
    pub interrupted: u64,
}

#[derive(Serialize)]
pub struct Interval {
    start_s: f64,
    end_s: f64,
    /// Left out of a last interval that is too short to have any.
    #[serde(flatten)]
    rates: Option<Rates>,
    in_flight: u32,
    #[serde(flatten)]
    counts: Counts,
    /// Each of the connections that run side by side, unless there are very many.
    streams: Vec<Rates>,
}

impl fmt::Display for Interval {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for (number, rates) in
            (1..).zip(&self.streams).filter(|_| (2..=8).contains(&self.streams.len()))
        {
            writeln!(f, "{number:>10}) {rates}")?;
        }
        self.rates.iter().try_for_each(|rates| write!(f, "{:9.3} s {rates}", self.end_s))
    }
}

#[derive(Serialize)]
pub struct Connection {
    pub id: Option<Uuid>,
    pub local: Option<SocketAddr>,
    pub remote: SocketAddr,
    pub sent_bytes: u64,
    pub received_bytes: u64,
    pub duration_s: f64,
    #[serde(flatten)]
    pub rates: Rates,
    pub result: String,
}

impl fmt::Display for Connection {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { remote, sent_bytes, received_bytes, duration_s, result, .. } = self;
        write!(
            f,
            "tcp {remote}: {sent_bytes} B sent, {received_bytes} B received in {duration_s:.3} s, {result}"
        )
    }
}

/// A connection that has not ended yet.
pub struct Entry {
    pub id: Option<Uuid>,
    pub local: Option<SocketAddr>,
    pub remote: SocketAddr,
    slot: usize,
    tally: Tally,
    /// When its transfer began, and when its last byte of data arrived.
    span: Option<(Instant, Instant)>,
}

impl Entry {
    pub fn new(remote: SocketAddr, slot: usize) -> Self {
        Self { id: None, local: None, remote, slot, tally: Tally::default(), span: None }
    }
}

pub struct Ledger {
    pub start: Instant,
    pub total: Tally,
    /// From the first transfer's start to the arrival of the last byte of data.
    pub span: Option<(Instant, Instant)>,
    pub counts: Counts,
    pub most_in_flight: u32,
    in_flight: u32,
    shortest: Duration,
    slice_start: Instant,
    slice: Tally,
    slots: Vec<Tally>,
    status_table: Option<Table>,
    connection_table: Option<Table>,
}

fn seconds(time: Duration) -> f64 {
    time.as_micros() as f64 / 1e6
}

impl Ledger {
    pub fn new(files: &Files, round: Option<usize>, slots: usize) -> anyhow::Result<Self> {
        let [status_table, connection_table] =
            files.create(round, [STATUS_COLUMNS, CONNECTION_COLUMNS])?;
        let (start, (total, slice, counts)) = (Instant::now(), Default::default());
        let slots = vec![Tally::default(); slots];
        Ok(Self {
            start,
            total,
            span: None,
            counts,
            most_in_flight: 0,
            in_flight: 0,
            shortest: files.shortest_interval(),
            slice_start: start,
            slice,
            slots,
            status_table,
            connection_table,
        })
    }

    pub fn begin(&mut self, entry: &mut Entry) {
        let now = Instant::now();
        (entry.span, self.span) = (Some((now, now)), self.span.or(Some((now, now))));
        self.in_flight += 1;
        self.most_in_flight = self.most_in_flight.max(self.in_flight);
    }

    pub fn note(&mut self, entry: &mut Entry, event: &TransferEvent) {
        let tallies = [&mut entry.tally, &mut self.total, &mut self.slice].into_iter();
        tallies.chain(self.slots.get_mut(entry.slot)).for_each(|tally| tally.add(event));
        if matches!(event, TransferEvent::Sent(1..) | TransferEvent::Received(1..)) {
            let now = Instant::now();
            [&mut entry.span, &mut self.span].into_iter().flatten().for_each(|span| span.1 = now);
        }
    }

    pub fn end(
        &mut self,
        entry: Entry,
        outcome: &Result<(), Failure>,
    ) -> anyhow::Result<Connection> {
        self.in_flight -= u32::from(entry.span.is_some());
        *match outcome {
            Ok(()) => &mut self.counts.completed,
            Err(Failure::Network(_)) => &mut self.counts.network_errors,
            Err(Failure::Data(_)) => &mut self.counts.data_errors,
            Err(Failure::Abandoned) => &mut self.counts.interrupted,
        } += 1;
        let time = entry.span.map_or(Duration::ZERO, |(from, to)| to - from);
        let Entry { id, local, remote, tally: Tally { sent, received, .. }, .. } = entry;
        let (rates, result) = (
            entry.tally.over(time),
            outcome.as_ref().map_or_else(Failure::to_string, |()| "Succeeded".into()),
        );
        if let Some(table) = &mut self.connection_table {
            let [out, back] = [rates.send_bps, rates.receive_bps].map(|bps| (bps / 8.0) as u64);
            let (at, id) = (seconds(self.start.elapsed()), id.map(|id| id.to_string()));
            table.row((
                at,
                local,
                remote,
                sent,
                out,
                received,
                back,
                time.as_micros() as f64 / 1e3,
                &result,
                id,
            ))?;
        }
        Ok(Connection {
            id,
            local,
            remote,
            sent_bytes: sent,
            received_bytes: received,
            duration_s: seconds(time),
            rates,
            result,
        })
    }

    /// Ends an interval, and flushes the files.
    pub fn tick(&mut self) -> anyhow::Result<Interval> {
        let now = Instant::now();
        let began = std::mem::replace(&mut self.slice_start, now);
        let has_rates = now - began >= self.shortest;
        let rates =
            |tally: &mut Tally| has_rates.then_some(std::mem::take(tally).over(now - began));
        let interval = Interval {
            start_s: seconds(began - self.start),
            end_s: seconds(now - self.start),
            rates: rates(&mut self.slice),
            in_flight: self.in_flight,
            counts: self.counts,
            streams: self.slots.iter_mut().filter_map(rates).collect(),
        };
        if let Some(table) = &mut self.status_table {
            let (out, back) = interval
                .rates
                .as_ref()
                .map(|rates| ((rates.send_bps / 8.0) as u64, (rates.receive_bps / 8.0) as u64))
                .unzip();
            let Counts { completed, network_errors, data_errors, .. } = self.counts;
            table.row((
                interval.end_s,
                out,
                back,
                self.in_flight,
                completed,
                network_errors,
                data_errors,
            ))?;
        }
        self.status_table
            .iter_mut()
            .chain(&mut self.connection_table)
            .try_for_each(Table::flush)?;
        Ok(interval)
    }
}
