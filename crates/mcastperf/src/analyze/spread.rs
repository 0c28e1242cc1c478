//! `mcastperf spread`: how long after the first receiver the last one got each packet.

use super::{Options, read};
use crate::datagram::records::Spool;
use crate::output::line;
use crate::stats::{Latency, Reading, SeqSet};
use anyhow::Context;
use mcastsys::units;
use std::path::PathBuf;
use std::time::Duration;

#[derive(clap::Args)]
pub struct Files {
    /// Each receiver's records of one stream, with all times on one clock
    #[arg(required = true)]
    files: Vec<PathBuf>,
    /// Packets that were sent
    #[arg(long)]
    sent: u32,
    /// For each file: a packet this much slower than the fastest has not arrived
    #[arg(long, required = true, value_parser = units::duration)]
    wait: Vec<Duration>,
}

/// Prints the distribution over the packets that all have, in microseconds.
pub fn run(options: &Files) -> anyhow::Result<()> {
    // For each packet: its first and last arrival, and at how many receivers.
    let mut packets = vec![(i64::MAX, i64::MIN, 0); options.sent as usize];
    for (file, &wait) in options.files.iter().zip(&options.wait) {
        let (file, sent, reading) = (file.clone(), options.sent, Reading { wait, interval: None });
        let one = Options { file, sent, reading, clock_offset: None, receiver: None };
        let (mut spool, mut arrived) = (Spool::new()?, SeqSet::default());
        read(&one, &mut spool).with_context(|| one.file.display().to_string())?;
        let limit = spool.latency_limit(wait);
        spool.replay(|record| {
            if arrived.insert(record.seq) && limit.admits(record) {
                let ((first, last, count), at) = (packets[record.seq as usize], record.received_ns);
                packets[record.seq as usize] = (first.min(at), last.max(at), count + 1);
            }
            Ok(())
        })?;
    }
    let everywhere = packets.iter().filter(|(.., count)| *count == options.files.len());
    let mut spreads_ns: Vec<_> = everywhere.map(|(first, last, _)| last - first).collect();
    spreads_ns.sort_unstable();
    let mut figures = serde_json::Value::Null;
    if !spreads_ns.is_empty() {
        figures = serde_json::to_value(Latency::of_sorted(&spreads_ns))?;
        figures["count"] = spreads_ns.len().into();
    }
    line(&figures.to_string())
}
