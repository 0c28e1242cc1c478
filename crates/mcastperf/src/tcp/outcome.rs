//! The result of `mcastperf tcp`, as JSON and as text.

use super::Pattern;
use super::ledger::{Connection, Counts, Interval};
use crate::output::{Warning, write_warnings};
use crate::stats::Latency;
use serde::Serialize;
use std::fmt;

/// The first connection's path figures: as at its end, except for the server's window.
#[derive(Serialize)]
pub struct Path {
    pub mtu: u32,
    pub mss: u32,
    pub local_window_bytes: usize,
    pub remote_window_bytes: usize,
}

#[derive(Serialize)]
pub struct Outcome {
    pub pattern: Pattern,
    pub verified: bool,
    pub rate_bps: Option<f64>,
    pub block_bytes: (u64, u64),
    pub path: Option<Path>,
    pub duration_s: f64,
    /// The goodput of both directions together.
    pub goodput_bps: f64,
    pub send_bps: f64,
    pub receive_bps: f64,
    pub sent_bytes: u64,
    pub received_bytes: u64,
    /// Segments that this end sent again.
    pub retransmits: u64,
    pub rtt_us: Latency,
    pub most_in_flight: u32,
    #[serde(flatten)]
    pub counts: Counts,
    /// The share of one CPU that the client used.
    pub cpu_share: f64,
    pub intervals: Vec<Interval>,
    pub connections: Vec<Connection>,
    pub warnings: Vec<Warning>,
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { sent_bytes, received_bytes, duration_s, retransmits, .. } = self;
        let Counts { completed, network_errors, data_errors, interrupted } = self.counts;
        let check = if self.verified { "verified" } else { "not verified" };
        writeln!(f, "goodput     {:.3} Mbit/s, {check}", self.goodput_bps / 1e6)?;
        writeln!(
            f,
            "bytes       {sent_bytes} sent, {received_bytes} received in {duration_s:.3} s; {retransmits} segments sent again"
        )?;
        writeln!(f, "RTT µs      {} under load", self.rtt_us)?;
        writeln!(
            f,
            "connections {completed} completed, {network_errors} network errors, {data_errors} data errors, {interrupted} interrupted"
        )?;
        if let Some(Path { mtu, mss, local_window_bytes, remote_window_bytes }) = self.path {
            let (least, most) = self.block_bytes;
            let block =
                if least == most { least.to_string() } else { format!("{least} to {most}") };
            writeln!(
                f,
                "path        MTU {mtu}, MSS {mss}, block {block} B, window {local_window_bytes} B here and {remote_window_bytes} B there"
            )?;
        }
        write_warnings(f, &self.warnings)
    }
}
