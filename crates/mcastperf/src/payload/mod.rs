//! What any program's UDP flow shows by itself: its rates, and its RTP and MPEG-TS figures.

mod continuity;
mod rates;
mod rtp;
pub mod spells;
#[cfg(test)]
mod tests;
mod text;
mod ts;

use crate::output::Warning;
use clap::value_parser;
use mcastsys::{refuse, units};
use rates::Peak;
use serde::Serialize;
use std::collections::BTreeMap;
use std::net::SocketAddr;

pub const MAX_FLOWS: usize = 100_000;
pub const SECOND_NS: i64 = 1_000_000_000;
/// A flow is RTP or MPEG-TS if this share of its datagrams are.
const CLEAR_SHARE: f64 = 0.9;
const MP2T_PAYLOAD_TYPE: u8 = 33;
/// Captures on several CPUs are out of order by less than this.
const DISORDER_NS: i64 = 1_000_000;

/// What a stream does not say of itself.
#[derive(clap::Args, Clone, Copy, Default)]
pub struct Hints {
    /// RTP's timestamp rate, for jitter [default: that of a static payload type, or of MPEG-TS]
    #[arg(long, value_name = "HZ", value_parser = value_parser!(u32).range(1..))]
    clock_rate: Option<u32>,
    /// The nominal rate of MPEG-TS, for its delay factor [default: each second's own mean]
    #[arg(long, value_name = "RATE", value_parser = units::bits_per_second)]
    media_rate: Option<f64>,
}

/// Where a capture saw a packet. One that a router passes on is seen twice, and is no duplicate.
#[derive(Serialize, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place {
    pub interface: Option<u32>,
    pub outgoing: Option<bool>,
    /// The innermost.
    pub vlan: Option<u16>,
    /// Stands for all its tags and tunnels, within one capture.
    #[serde(skip)]
    pub network: u32,
    /// Whether `interface` is the kernel's number for it, and not the file's.
    #[serde(skip)]
    pub is_kernels_interface: bool,
}

#[derive(Serialize, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct FlowId {
    pub source: SocketAddr,
    pub destination: SocketAddr,
    #[serde(flatten)]
    pub place: Place,
}

/// A payload, of which a capture may hold only the first bytes.
#[derive(Clone, Copy)]
pub struct Payload<'a> {
    pub at_ns: i64,
    pub bytes: &'a [u8],
    pub length: usize,
}

impl Payload<'_> {
    fn is_whole(&self) -> bool {
        self.bytes.len() == self.length
    }

    /// Returns a quick hash of its length and, if it is whole, of a few of its bytes.
    pub fn digest(&self) -> u32 {
        let mut mixed = self.length as u64;
        if self.is_whole() {
            let last = self.length.saturating_sub(8);
            for start in [0, last / 2, last] {
                let word = match self.bytes[start..].first_chunk() {
                    Some(word) => u64::from_le_bytes(*word),
                    None => self.bytes.iter().fold(0, |word, byte| word << 8 | u64::from(*byte)),
                };
                mixed = (mixed ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29);
            }
        }
        (mixed ^ mixed >> 32) as u32
    }
}

#[derive(Serialize)]
pub struct FlowFigures {
    #[serde(flatten)]
    id: FlowId,
    /// What its packets were inside, the outermost first, and what else sets it apart from a copy.
    pub via: Vec<String>,
    packets: u64,
    bytes: u64,
    duration_s: f64,
    mean_bps: Option<f64>,
    peak_1ms_bps: Option<f64>,
    peak_100ms_bps: Option<f64>,
    rtp: Option<rtp::Figures>,
    ts: Option<ts::Figures>,
    pub warnings: Vec<Warning>,
}

#[derive(Clone)]
pub struct Flow {
    packets: u64,
    bytes: u64,
    cut: u64,
    first_bytes: u64,
    first_ns: i64,
    last_ns: i64,
    has_gone_back: bool,
    peaks: [Peak; 2],
    rtp: rtp::Analysis,
    // Until the end it is open whether there is RTP: bare MPEG-TS can begin with any byte.
    bare_ts: ts::Analysis,
    /// By payload type, since FEC and resends may share the port.
    ts_in_rtp: Vec<(u8, ts::Analysis)>,
    media_rate: Option<f64>,
}

impl Flow {
    pub fn new(first: &Payload, hints: Hints) -> Self {
        Self {
            packets: 0,
            bytes: 0,
            cut: 0,
            first_bytes: first.length as u64,
            first_ns: first.at_ns,
            last_ns: first.at_ns,
            has_gone_back: false,
            peaks: [Peak::new(SECOND_NS / 1000), Peak::new(SECOND_NS / 10)],
            rtp: rtp::Analysis::new(hints.clock_rate, first.at_ns),
            bare_ts: ts::Analysis::new(hints.media_rate),
            ts_in_rtp: Vec::new(),
            media_rate: hints.media_rate,
        }
    }

    pub fn take(&mut self, mut payload: Payload) {
        self.has_gone_back |= payload.at_ns < self.last_ns - DISORDER_NS;
        payload.at_ns = payload.at_ns.max(self.last_ns);
        self.last_ns = payload.at_ns;
        self.packets += 1;
        self.bytes += payload.length as u64;
        self.cut += u64::from(!payload.is_whole());
        self.peaks.iter_mut().for_each(|peak| peak.take(payload.at_ns, payload.length));
        if let Some(rtp::Carried { payload_type, content }) = self.rtp.take(payload) {
            let known = self.ts_in_rtp.iter().position(|(own, _)| *own == payload_type);
            let place = known.unwrap_or_else(|| {
                self.ts_in_rtp.push((payload_type, ts::Analysis::new(self.media_rate)));
                self.ts_in_rtp.len() - 1
            });
            self.ts_in_rtp[place].1.take(content);
        }
        if !self.rtp.is_certain() {
            self.bare_ts.take(payload);
        }
    }

    /// Ends a spell of listening. What is sent until the next packet is neither lost nor delayed.
    pub fn interrupt(&mut self) {
        self.rtp.interrupt();
        self.bare_ts.interrupt();
        self.ts_in_rtp.iter_mut().for_each(|(_, ts)| ts.interrupt());
    }

    pub fn figures(self, id: FlowId, has_true_times: bool) -> FlowFigures {
        let mut warnings = Vec::new();
        let rtp = self.rtp.figures(&mut warnings);
        let mut ts = match &rtp {
            Some(rtp) => {
                let mut by_type = self.ts_in_rtp;
                by_type.sort_by_key(|(_, ts)| std::cmp::Reverse(ts.datagrams_in_sync()));
                by_type.into_iter().find_map(|(_, ts)| ts.figures(Some(rtp.skipped)))
            }
            None => self.bare_ts.figures(None),
        };
        let claims_ts =
            rtp.as_ref().is_some_and(|rtp| rtp.payload_types.contains(&MP2T_PAYLOAD_TYPE));
        if claims_ts && ts.is_none() && self.cut == 0 {
            let message = "Its payload type is MPEG-TS, but it does not hold packets of 188, 192 or 204 bytes.";
            warnings.push(Warning::new("ts_unread", message));
        }
        if let (Some(ts), Some(rtp::Figures { lost: None, .. })) = (&mut ts, &rtp) {
            (ts.media_loss_rate, ts.media_loss_rate_max) = (None, None);
        }
        if self.cut > 0
            && ts.as_ref().map_or(rtp.is_none() || claims_ts, |ts| ts.continuity_errors.is_none())
        {
            let message = "The snap length has cut its packets short, and some figures need more.";
            warnings.push(Warning::new("snap_length", message));
        }
        let span_ns = self.last_ns - self.first_ns;
        let [peak_1ms_bps, peak_100ms_bps] = self.peaks.map(|peak| Some(peak.bps()));
        let mut figures = FlowFigures {
            id,
            via: Vec::new(),
            packets: self.packets,
            bytes: self.bytes,
            duration_s: seconds(span_ns),
            mean_bps: (span_ns > 0)
                .then(|| (8.0 * (self.bytes - self.first_bytes) as f64 / seconds(span_ns)).round()),
            peak_1ms_bps,
            peak_100ms_bps,
            rtp,
            ts,
            warnings,
        };
        if self.has_gone_back || !has_true_times {
            figures.forget_times();
        }
        figures
    }
}

impl FlowFigures {
    /// RIST may resend to another address. The numbers between its resends were never owed there.
    fn forget_loss_of_resends(&mut self) {
        if let Some(rtp) = &mut self.rtp {
            (rtp.expected, rtp.lost) = (None, None);
        }
        self.ts = None;
        let message =
            "RTP's loss is unknown: by its SSRC, it holds RIST's resends for another flow.";
        self.warnings.push(Warning::new("rtp_resends", message));
    }

    fn forget_times(&mut self) {
        (self.mean_bps, self.peak_1ms_bps, self.peak_100ms_bps) = (None, None, None);
        if let Some(rtp) = &mut self.rtp {
            (rtp.jitter_us, rtp.jitter_mean_us, rtp.jitter_max_us) = (None, None, None);
        }
        if let Some(ts) = &mut self.ts {
            (ts.delay_factor_ms, ts.media_loss_rate, ts.media_loss_rate_max) = (None, None, None);
        }
        let message = "A clock was set, or packets are not in the order of their times. \
            Only the counts are known.";
        self.warnings.push(Warning::new("clock_step", message));
    }
}

#[derive(Serialize)]
pub struct Report {
    /// The one with the most packets is first.
    pub flows: Vec<FlowFigures>,
    pub warnings: Vec<Warning>,
}

impl Report {
    pub fn new(mut flows: Vec<FlowFigures>, warnings: Vec<Warning>) -> Self {
        flows.sort_by_key(|flow| std::cmp::Reverse(flow.packets));
        // The largest flow with each sender's address and SSRC.
        let mut originals = BTreeMap::new();
        for flow in &mut flows {
            let Some(rtp) = &flow.rtp else { continue };
            let (sender, ssrc, packets) = (flow.id.source.ip(), rtp.ssrcs[0], rtp.packets);
            originals.entry((sender, ssrc)).or_insert(packets);
            let is_sparse = rtp.lost.is_none_or(|lost| lost > packets);
            if ssrc & 1 == 1
                && is_sparse
                && originals.get(&(sender, ssrc - 1)).is_some_and(|all| *all > 2 * packets)
            {
                flow.forget_loss_of_resends();
            }
        }
        Self { flows, warnings }
    }
}

/// One analysis for each flow, up to the limit.
pub struct ByFlow<T>(BTreeMap<FlowId, Box<T>>);

impl<T> Default for ByFlow<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T> ByFlow<T> {
    /// `begin` makes a new flow's, and gets a number that no other flow has.
    pub fn entry(&mut self, id: FlowId, begin: impl FnOnce(usize) -> T) -> anyhow::Result<&mut T> {
        let count = self.0.len();
        if count == MAX_FLOWS && !self.0.contains_key(&id) {
            refuse!("there are more flows than the limit of {MAX_FLOWS}");
        }
        Ok(self.0.entry(id).or_insert_with(|| Box::new(begin(count))))
    }

    pub fn into_flows(self) -> impl Iterator<Item = (FlowId, T)> {
        self.0.into_iter().map(|(id, analysis)| (id, *analysis))
    }
}

/// The flows that reach one socket.
pub struct Flows {
    hints: Hints,
    flows: ByFlow<Flow>,
    pub clock_was_set: bool,
}

impl Flows {
    pub fn new(hints: Hints) -> Self {
        Self { hints, flows: ByFlow::default(), clock_was_set: false }
    }

    pub fn take(&mut self, id: FlowId, payload: Payload) -> anyhow::Result<()> {
        self.flows.entry(id, |_| Flow::new(&payload, self.hints))?.take(payload);
        Ok(())
    }

    pub fn report(self, warnings: Vec<Warning>) -> Report {
        let flows = self.flows.into_flows().map(|(id, flow)| flow.figures(id, !self.clock_was_set));
        Report::new(flows.collect(), warnings)
    }
}

fn seconds(time_ns: i64) -> f64 {
    time_ns as f64 / SECOND_NS as f64
}

fn to_thousandths(value: f64) -> f64 {
    (value * 1e3).round() / 1e3
}
