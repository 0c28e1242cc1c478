//! The result of `mcastperf stream`, as JSON and as text.

use super::playout::Frames;
use crate::output::{Warning, write_warnings};
use crate::pacer::PacingError;
use crate::stats::Latency;
use serde::Serialize;
use std::fmt;
use std::net::SocketAddr;
use uuid::Uuid;

#[derive(Serialize)]
pub struct Interval {
    pub start_s: f64,
    pub end_s: f64,
    pub bps: Option<f64>,
    pub streams: u32,
    #[serde(flatten)]
    pub frames: Frames,
}

#[derive(Serialize, Default)]
pub struct Connection {
    pub id: Option<Uuid>,
    pub local: Option<SocketAddr>,
    pub remote: Option<SocketAddr>,
    pub goodput_bps: f64,
    #[serde(flatten)]
    pub frames: Frames,
    /// Frames that the server did not send. They are not counted as dropped.
    pub unsent_frames: u32,
    pub receiver_drops: u64,
    /// Each datagram's time in flight above the shortest.
    pub pdv_us: Latency,
    pub pacing_error_us: Option<PacingError>,
    pub result: String,
}

#[derive(Serialize, Default)]
pub struct Outcome {
    pub rate_bps: f64,
    pub frame_rate: f64,
    pub buffer_depth_s: f64,
    pub frame_bytes: u32,
    pub frames_per_stream: u32,
    pub bytes_per_stream: u64,
    #[serde(flatten)]
    pub frames: Frames,
    /// The mean of the streams that were played.
    pub goodput_bps: Option<f64>,
    pub successful_connections: u32,
    pub network_errors: u32,
    pub intervals: Vec<Interval>,
    pub connections: Vec<Connection>,
    pub warnings: Vec<Warning>,
}

impl Outcome {
    pub fn warn(&mut self, code: &str, message: String) {
        if self.warnings.iter().all(|warning| warning.code != code) {
            self.warnings.push(Warning::new(code, message));
        }
    }
}

impl fmt::Display for Frames {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { completed, dropped, repeated, errors, .. } = self;
        write!(f, "{completed} completed, {dropped} dropped, {repeated} repeated, {errors} errors")
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self {
            frames_per_stream,
            frame_bytes,
            bytes_per_stream,
            successful_connections,
            network_errors,
            ..
        } = self;
        writeln!(
            f,
            "each stream {frames_per_stream} frames of {frame_bytes} B, {bytes_per_stream} B in all"
        )?;
        writeln!(f, "frames      {}; {} B received", self.frames, self.frames.received_bytes)?;
        writeln!(
            f,
            "streams     {successful_connections} played, {network_errors} network errors"
        )?;
        write_warnings(f, &self.warnings)
    }
}
