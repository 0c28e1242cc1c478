//! Per-packet records: spooled to disk as they come, and written out as CSV.

use crate::clock;
use crate::output::Table;
use crate::stats::SeqSet;
use anyhow::Context;
use std::fs::File;
use std::io::{BufReader, BufWriter, Read, Seek, Write};
use std::time::Duration;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

pub const COLUMNS: [&str; 4] = ["seq", "sent_ns", "received_ns", "bytes"];
/// A further column, in a file whose two times are from clocks with an unknown offset.
pub const TWO_CLOCKS: &str = "two_clocks";
/// A further column, in a watched flow's file: 1 where a packet may be another with the same bytes.
const AMBIGUOUS: &str = "ambiguous";
const BUFFER: usize = 1 << 16;

/// One intact packet. Neither time is negative, so their difference cannot overflow.
#[derive(Debug, Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Record {
    pub sent_ns: i64,
    pub received_ns: i64,
    pub seq: u32,
    pub bytes: u32,
}

impl Record {
    pub fn latency_ns(&self) -> i64 {
        self.received_ns - self.sent_ns
    }
}

/// The longest latency that is in time, in nanoseconds. A slower packet is late, and counts as lost.
#[derive(Clone, Copy)]
pub struct LatencyLimit(i64);

impl LatencyLimit {
    pub fn admits(self, record: &Record) -> bool {
        record.latency_ns() <= self.0
    }
}

/// Records in order of arrival, in a file without a name, which no crash can leave behind.
pub struct Spool {
    file: BufWriter<File>,
    pub length: u64,
    least_latency_ns: i64,
    /// The number and the time of sending of the newest packet.
    newest: (u32, i64),
    /// Times from before and after that moment cannot be compared.
    pub clock_was_set: bool,
}

impl Spool {
    pub fn new() -> anyhow::Result<Self> {
        // /tmp is often memory, which is what spooling is meant to spare.
        let folder = std::env::var_os("TMPDIR").unwrap_or("/var/tmp".into());
        let file =
            tempfile::tempfile_in(folder).or_else(|_| tempfile::tempfile_in("/tmp")).context(
                "cannot make a temporary file for the records; set TMPDIR to a writable folder",
            )?;
        Ok(Self {
            file: BufWriter::with_capacity(BUFFER, file),
            length: 0,
            least_latency_ns: i64::MAX,
            newest: (0, 0),
            clock_was_set: false,
        })
    }

    pub fn push(&mut self, record: &Record) -> anyhow::Result<()> {
        self.length += 1;
        self.clock_was_set |= record.seq > self.newest.0 && record.sent_ns < self.newest.1;
        self.newest = self.newest.max((record.seq, record.sent_ns));
        self.least_latency_ns = self.least_latency_ns.min(record.latency_ns());
        self.file.write_all(record.as_bytes()).context("cannot spool the records to disk")
    }

    /// Returns the limit that allows `wait` beyond the fastest packet so far.
    ///
    /// Counted from that packet, it is immune to a constant offset between clocks. Once a clock
    /// has been set, no packet is late.
    pub fn latency_limit(&self, wait: Duration) -> LatencyLimit {
        if self.clock_was_set {
            return LatencyLimit(i64::MAX);
        }
        LatencyLimit(self.least_latency_ns.saturating_add(wait.as_nanos() as i64))
    }

    pub fn replay(
        &mut self,
        mut visit: impl FnMut(&Record) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        self.file.rewind()?;
        let mut reader = BufReader::with_capacity(BUFFER, self.file.get_ref());
        let mut record = Record::new_zeroed();
        for _ in 0..self.length {
            reader.read_exact(record.as_mut_bytes())?;
            visit(&record)?;
        }
        Ok(())
    }

    /// Writes the records as CSV, with `offset_ns` taken off each time of arrival.
    pub fn write(&mut self, table: Table, offset_ns: Option<i64>) -> anyhow::Result<()> {
        self.write_marking(table, offset_ns, &SeqSet::default())
    }

    pub fn write_marking(
        &mut self,
        mut table: Table,
        offset_ns: Option<i64>,
        ambiguous: &SeqSet,
    ) -> anyhow::Result<()> {
        let marks = [
            (TWO_CLOCKS, offset_ns.is_none()),
            (clock::STEP, self.clock_was_set),
            (AMBIGUOUS, ambiguous.len() > 0),
        ];
        let marks: Vec<_> =
            marks.iter().filter(|(_, applies)| *applies).map(|(column, _)| *column).collect();
        table.row([&COLUMNS[..], &marks].concat())?;
        let (offset_ns, mut flags) = (offset_ns.unwrap_or(0), vec![1; marks.len()]);
        self.replay(|record| {
            if let Some(flag) = flags.last_mut().filter(|_| ambiguous.len() > 0) {
                *flag = u8::from(ambiguous.contains(record.seq));
            }
            let received_ns = record.received_ns.saturating_sub(offset_ns);
            table.row((record.seq, record.sent_ns, received_ns, record.bytes, &flags))
        })?;
        table.flush()
    }
}
