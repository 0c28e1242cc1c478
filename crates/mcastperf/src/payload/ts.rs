//! MPEG-TS: continuity by PID, and RFC 4445's media delivery index.

use super::rates::{DelayFactor, PerSecond};
use super::{CLEAR_SHARE, Payload, seconds, to_thousandths};
use serde::Serialize;
use std::collections::BTreeMap;

const PACKET_BYTES: usize = 188;
const SYNC: u8 = 0x47;
const STUFFING_PID: u16 = 0x1fff;
/// A repeated packet may differ in its clock reference, which ends here.
const AFTER_PCR: usize = 12;
/// A flow with no MPEG-TS in this many first datagrams is not searched any further.
const SEARCHED: u64 = 256;

#[derive(Serialize, Clone, Copy, Default, PartialEq, Debug)]
pub struct PidFigures {
    pub pid: u16,
    pub packets: u64,
    pub continuity_errors: u64,
}

#[derive(Serialize)]
pub struct Figures {
    pub continuity_errors: Option<u64>,
    pub transport_errors: Option<u64>,
    pub pids: Option<Vec<PidFigures>>,
    pub delay_factor_ms: Option<f64>,
    pub media_loss_rate: Option<f64>,
    pub media_loss_rate_max: Option<f64>,
}

fn has_sync_from(bytes: &[u8], start: usize) -> bool {
    bytes.iter().skip(start).step_by(PACKET_BYTES).all(|byte| *byte == SYNC)
}

/// Says whether it is a whole number of packets, as far as it can be seen.
pub fn is_aligned(payload: &Payload) -> bool {
    !payload.bytes.is_empty()
        && payload.length % PACKET_BYTES == 0
        && has_sync_from(payload.bytes, 0)
}

#[derive(Default)]
struct Pid {
    figures: PidFigures,
    counter: u8,
    content: Vec<u8>,
    was_repeated: bool,
}

#[derive(Default)]
struct Continuity {
    pids: BTreeMap<u16, Pid>,
    transport_errors: u64,
    /// All but stuffing.
    media_packets: u64,
}

impl Continuity {
    /// Returns how many packets the counter has skipped, which it knows only modulo 16.
    fn take(&mut self, packet: &[u8]) -> u64 {
        let &[_, high, low, control, adaptation_bytes, flags, ..] = packet else { return 0 };
        let (has_adaptation, has_payload) = (control & 0x20 != 0, control & 0x10 != 0);
        if high & 0x80 != 0 {
            self.transport_errors += 1;
            return 0;
        } else if !(has_adaptation || has_payload) {
            return 0;
        }
        let number = u16::from_be_bytes([high & 0x1f, low]);
        let pid = self.pids.entry(number).or_default();
        pid.figures.pid = number;
        pid.figures.packets += 1;
        if number == STUFFING_PID {
            return 0;
        }
        self.media_packets += 1;
        let counter = control & 0x0f;
        let content = &packet[AFTER_PCR..];
        let is_repeated = has_payload && counter == pid.counter && content == pid.content;
        let skipped = counter.wrapping_sub(pid.counter + u8::from(has_payload)) & 0x0f;
        let is_announced = has_adaptation && adaptation_bytes > 0 && flags & 0x80 != 0;
        // The standard lets a packet be sent twice, and not three times.
        let is_error = pid.figures.packets > 1
            && !is_announced
            && if is_repeated { pid.was_repeated } else { skipped != 0 };
        (pid.counter, pid.was_repeated) = (counter, is_repeated);
        if has_payload {
            content.clone_into(&mut pid.content);
        }
        pid.figures.continuity_errors += u64::from(is_error);
        if is_error && !is_repeated { skipped.into() } else { 0 }
    }
}

pub struct Analysis {
    datagrams: u64,
    in_sync: u64,
    cut: u64,
    first_ns: i64,
    last_ns: i64,
    /// The start of a packet that goes on in the next datagram, as ffmpeg sends them by default.
    unfinished: Vec<u8>,
    continuity: Continuity,
    delay_factor: DelayFactor,
    loss: PerSecond,
}

impl Analysis {
    pub fn new(media_rate_bps: Option<f64>) -> Self {
        let (datagrams, in_sync, cut, first_ns, last_ns, unfinished, continuity, loss) =
            Default::default();
        let delay_factor = DelayFactor::new(media_rate_bps);
        Self {
            datagrams,
            in_sync,
            cut,
            first_ns,
            last_ns,
            unfinished,
            continuity,
            delay_factor,
            loss,
        }
    }

    /// Returns where the first new packet begins, and drops an unfinished one that does not go on.
    fn find_start(&mut self, payload: &Payload) -> Option<usize> {
        let (bytes, rest) = (payload.bytes, PACKET_BYTES - self.unfinished.len());
        if !self.unfinished.is_empty() && has_sync_from(bytes, rest) {
            return Some(rest.min(bytes.len()));
        }
        self.unfinished.clear();
        if is_aligned(payload) {
            return Some(0);
        }
        // One sync byte alone could be any byte.
        let starts = 0..PACKET_BYTES.min(bytes.len().saturating_sub(PACKET_BYTES));
        starts.into_iter().find(|start| has_sync_from(bytes, *start))
    }

    fn take_packets(&mut self, bytes: &[u8], start: usize) -> u64 {
        let mut skipped = 0;
        if !self.unfinished.is_empty() {
            self.unfinished.extend(&bytes[..start]);
            if self.unfinished.len() < PACKET_BYTES {
                return 0;
            }
            skipped += self.continuity.take(&self.unfinished);
            self.unfinished.clear();
        }
        let packets = bytes[start..].chunks_exact(PACKET_BYTES);
        self.unfinished.extend(packets.remainder());
        skipped + packets.map(|packet| self.continuity.take(packet)).sum::<u64>()
    }

    /// `missed` are the datagrams just before this one, where RTP tells.
    pub fn take(&mut self, payload: Payload, missed: Option<u64>) {
        self.datagrams += 1;
        if self.in_sync == 0 && self.datagrams > SEARCHED {
            return;
        }
        let Some(start) = self.find_start(&payload) else { return };
        if self.in_sync == 0 {
            self.first_ns = payload.at_ns;
        }
        self.in_sync += 1;
        self.last_ns = payload.at_ns;
        self.delay_factor.take(payload.at_ns, payload.length);
        if !payload.is_whole() {
            self.cut += 1;
            self.unfinished.clear();
            return;
        }
        let skipped = self.take_packets(payload.bytes, start);
        let in_each = self.continuity.media_packets as f64 / self.in_sync as f64;
        let lost = missed.map_or(skipped as f64, |missed| missed as f64 * in_each);
        self.loss.add(payload.at_ns - self.first_ns, lost);
    }

    /// Returns `None` unless the flow is MPEG-TS.
    pub fn figures(self) -> Option<Figures> {
        let pids: Vec<_> = self.continuity.pids.values().map(|pid| pid.figures).collect();
        let evidence = self.cut + pids.iter().map(|pid| pid.packets).sum::<u64>();
        if evidence < 2 || (self.in_sync as f64) < CLEAR_SHARE * self.datagrams as f64 {
            return None;
        }
        let (is_whole, span_s) = (self.cut == 0, seconds(self.last_ns - self.first_ns));
        let has_a_rate = is_whole && span_s >= 1.0;
        Some(Figures {
            continuity_errors: is_whole.then(|| pids.iter().map(|pid| pid.continuity_errors).sum()),
            transport_errors: is_whole.then_some(self.continuity.transport_errors),
            pids: is_whole.then_some(pids),
            delay_factor_ms: self.delay_factor.longest_s.map(|time_s| to_thousandths(time_s * 1e3)),
            media_loss_rate: has_a_rate.then(|| to_thousandths(self.loss.total / span_s)),
            media_loss_rate_max: has_a_rate.then(|| self.loss.most.round()),
        })
    }
}
