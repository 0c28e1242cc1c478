//! MPEG-TS: finds its packets in datagrams, and gives RFC 4445's media delivery index.

use super::continuity::{Continuity, PACKET_BYTES, PidFigures, SYNC};
use super::rates::{DelayFactor, PerSecond};
use super::{CLEAR_SHARE, Payload, seconds, to_thousandths};
use serde::Serialize;

/// A packet behind 4 bytes with its time, as in M2TS and DLNA.
const STAMPED_BYTES: usize = PACKET_BYTES + 4;
/// Plain, with DVB's 16 bytes for Reed-Solomon, and stamped.
const SIZES: [usize; 3] = [PACKET_BYTES, PACKET_BYTES + 16, STAMPED_BYTES];
/// After this many datagrams, a flow is searched no further unless over one in `BY_CHANCE` had MPEG-TS.
const SEARCHED: u64 = 256;
const BY_CHANCE: u64 = 32;

#[derive(Serialize)]
pub struct Figures {
    pub packet_bytes: usize,
    pub continuity_errors: Option<u64>,
    pub transport_errors: Option<u64>,
    pub sync_errors: Option<u64>,
    pub pids: Option<Vec<PidFigures>>,
    pub delay_factor_ms: Option<f64>,
    pub media_loss_rate: Option<f64>,
    pub media_loss_rate_max: Option<f64>,
}

/// Returns where in a packet of that size its sync byte is.
fn sync_offset(size: usize) -> usize {
    if size == STAMPED_BYTES { STAMPED_BYTES - PACKET_BYTES } else { 0 }
}

/// Returns how many sync bytes are right and how many wrong, if packets begin at `start`.
fn count_syncs(bytes: &[u8], mut start: usize, size: usize) -> (usize, usize) {
    let (mut right, mut wrong) = (0, 0);
    while let Some(byte) = bytes.get(start + sync_offset(size)) {
        *if *byte == SYNC { &mut right } else { &mut wrong } += 1;
        start += size;
    }
    (right, wrong)
}

/// Returns the size of its packets, if it is a whole number of them and most begin as they should.
fn aligned_size(payload: &Payload, known: usize) -> Option<usize> {
    SIZES.into_iter().find(|size| {
        // A millisecond of stereo also has 192 bytes, and any of them may look like a sync byte.
        let is_telling = *size != STAMPED_BYTES || *size == known || payload.length > 2 * size;
        is_telling && payload.length % size == 0 && {
            let (right, wrong) = count_syncs(payload.bytes, 0, *size);
            right > wrong
        }
    })
}

pub fn is_aligned(payload: &Payload) -> bool {
    aligned_size(payload, 0).is_some()
}

/// Where the first new packet in a datagram begins.
enum Start {
    /// At its first byte, or where the packet from the datagram before ends.
    Expected(usize),
    /// After a loss, or after a header.
    Found(usize),
    /// Packets should begin at its first byte, and most have a wrong sync byte.
    Spoiled,
}

#[derive(Clone, Default)]
pub struct Analysis {
    datagrams: u64,
    /// Datagrams with MPEG-TS, and those of them that had it where it was expected.
    in_sync: u64,
    as_expected: u64,
    cut: u64,
    packet_bytes: usize,
    was_aligned: bool,
    /// How long the stream has been listened to, and the time of its latest datagram.
    span_ns: i64,
    last_ns: Option<i64>,
    /// The start of a packet that goes on in the next datagram, as ffmpeg sends them by default.
    unfinished: Vec<u8>,
    continuity: Continuity,
    delay_factor: DelayFactor,
    skipped_by_counters: PerSecond,
}

impl Analysis {
    pub fn new(media_rate_bps: Option<f64>) -> Self {
        Self { delay_factor: DelayFactor::new(media_rate_bps), ..Self::default() }
    }

    pub fn datagrams_in_sync(&self) -> u64 {
        self.in_sync
    }

    /// Also drops an unfinished packet that does not go on.
    fn find_start(&mut self, payload: &Payload) -> Option<Start> {
        let bytes = payload.bytes;
        if !self.unfinished.is_empty() {
            let rest = self.packet_bytes - self.unfinished.len();
            let (right, wrong) = count_syncs(bytes, rest, self.packet_bytes);
            if wrong == 0 || right > wrong {
                return Some(Start::Expected(rest.min(bytes.len())));
            }
            self.unfinished.clear();
        }
        let was_aligned = std::mem::replace(&mut self.was_aligned, true);
        if let Some(size) = aligned_size(payload, self.packet_bytes) {
            self.packet_bytes = size;
            return Some(Start::Expected(0));
        } else if was_aligned && payload.length % self.packet_bytes == 0 {
            return Some(Start::Spoiled);
        }
        self.was_aligned = false;
        let (size, start) = SIZES.into_iter().find_map(|size| {
            // One sync byte alone could be any byte.
            let needed = sync_offset(size) + if size == STAMPED_BYTES { 2 * size } else { size };
            let mut starts = 0..size.min(bytes.len().saturating_sub(needed));
            let is_start = |start: &usize| {
                bytes[start + sync_offset(size)] == SYNC && count_syncs(bytes, *start, size).1 == 0
            };
            Some((size, starts.find(is_start)?))
        })?;
        self.packet_bytes = size;
        Some(if start == 0 { Start::Expected(0) } else { Start::Found(start) })
    }

    fn take_packets(&mut self, bytes: &[u8], start: usize) -> u64 {
        let (mut skipped, sync) = (0, sync_offset(self.packet_bytes));
        if !self.unfinished.is_empty() {
            self.unfinished.extend(&bytes[..start]);
            if self.unfinished.len() < self.packet_bytes {
                return 0;
            }
            skipped += self.continuity.take(&self.unfinished[sync..]);
            self.unfinished.clear();
        }
        let packets = bytes[start..].chunks_exact(self.packet_bytes);
        self.unfinished.extend(packets.remainder());
        skipped + packets.map(|packet| self.continuity.take(&packet[sync..])).sum::<u64>()
    }

    pub fn take(&mut self, payload: Payload) {
        self.datagrams += 1;
        if self.datagrams > SEARCHED && self.datagrams > BY_CHANCE * self.in_sync {
            return;
        }
        let Some(start) = self.find_start(&payload) else { return };
        let (start, is_in_sync, is_expected) = match start {
            Start::Expected(start) => (start, true, true),
            Start::Found(start) => (start, true, false),
            Start::Spoiled => (0, false, false),
        };
        self.in_sync += u64::from(is_in_sync);
        self.as_expected += u64::from(is_expected);
        self.span_ns +=
            payload.at_ns - self.last_ns.replace(payload.at_ns).unwrap_or(payload.at_ns);
        self.delay_factor.take(payload.at_ns, payload.length);
        if !payload.is_whole() {
            self.cut += 1;
            self.unfinished.clear();
            return;
        }
        let skipped = self.take_packets(payload.bytes, start);
        if skipped > 0 {
            self.skipped_by_counters.add(self.span_ns, skipped as f64);
        }
    }

    /// Notes that nobody listens for a while, so that what is sent meanwhile is not missed.
    pub fn interrupt(&mut self) {
        self.last_ns = None;
        self.unfinished.clear();
        self.continuity.interrupt();
        self.delay_factor.interrupt();
    }

    /// Returns `None` unless the flow is MPEG-TS. In RTP, pass the datagrams that it has skipped.
    pub fn figures(self, skipped_by_rtp: Option<PerSecond>) -> Option<Figures> {
        let pids = self.continuity.by_pid();
        let evidence = self.cut + pids.iter().map(|pid| pid.packets).sum::<u64>();
        // FEC has a header of its own, and then the sync bytes of an odd number of packets.
        let is_parity = skipped_by_rtp.is_some() && 4 * self.as_expected < self.in_sync;
        if evidence < 2 || is_parity || (self.in_sync as f64) < CLEAR_SHARE * self.datagrams as f64
        {
            return None;
        }
        let in_each = self.continuity.media_packets as f64 / self.in_sync as f64;
        let loss =
            skipped_by_rtp.map_or(self.skipped_by_counters, |skipped| skipped.times(in_each));
        let (is_whole, span_s) = (self.cut == 0, seconds(self.span_ns));
        let has_a_rate = is_whole && span_s >= 1.0;
        Some(Figures {
            packet_bytes: self.packet_bytes,
            continuity_errors: is_whole.then(|| pids.iter().map(|pid| pid.continuity_errors).sum()),
            transport_errors: is_whole.then_some(self.continuity.transport_errors),
            sync_errors: is_whole.then_some(self.continuity.sync_errors),
            pids: is_whole.then_some(pids),
            delay_factor_ms: self.delay_factor.longest_s.map(|time_s| to_thousandths(time_s * 1e3)),
            media_loss_rate: has_a_rate.then(|| to_thousandths(loss.total / span_s)),
            media_loss_rate_max: has_a_rate.then(|| loss.most.round()),
        })
    }
}
