//! RTP's loss, order and jitter (RFC 3550).

use super::rtp_sequence::{Order, Packet, Sequence, ticks_between};
use super::{CLEAR_SHARE, Payload, seconds, to_thousandths, ts};
use crate::output::Warning;
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};

const MAX_SOURCES: usize = 256;
/// No other payload counts up by chance for this many packets.
const CERTAIN_AFTER: u64 = 16;

#[derive(Serialize)]
pub struct Figures {
    pub packets: u64,
    pub lost: Option<u64>,
    pub duplicates: u64,
    pub reordered: u64,
    pub restarts: u64,
    pub strays: u64,
    /// The one with the most packets is first, and the jitter is that one's.
    pub ssrcs: Vec<u32>,
    pub payload_types: BTreeSet<u8>,
    pub clock_rate: Option<u32>,
    pub jitter_us: Option<f64>,
    pub jitter_mean_us: Option<f64>,
    pub jitter_max_us: Option<f64>,
}

/// RFC 3551's static payload types.
fn clock_rate_of(payload_type: u8) -> Option<u32> {
    match payload_type {
        0 | 3..=5 | 7..=9 | 12 | 13 | 15 | 18 => Some(8000),
        6 => Some(16_000),
        10 | 11 => Some(44_100),
        16 => Some(11_025),
        17 => Some(22_050),
        14 | 25 | 26 | 28 | 31..=34 => Some(90_000),
        _ => None,
    }
}

/// Returns what follows the header, without padding.
fn content<'a>(whole: Payload<'a>, flags: u8) -> Payload<'a> {
    let Payload { at_ns, bytes, mut length } = whole;
    let mut start = 12 + 4 * usize::from(flags & 0x0f);
    if flags & 0x10 != 0 {
        start += match bytes.get(start..) {
            Some(&[_, _, high, low, ..]) => 4 + 4 * usize::from(u16::from_be_bytes([high, low])),
            _ => 4,
        };
    }
    if flags & 0x20 != 0 && whole.is_whole() {
        length = length.saturating_sub(bytes[length - 1].into());
    }
    let bytes = bytes.get(start..length.min(bytes.len())).unwrap_or_default();
    Payload { at_ns, bytes, length: length.saturating_sub(start) }
}

#[derive(Default)]
struct Jitter {
    previous: Option<Packet>,
    clock_rate: Option<u32>,
    estimate_s: f64,
    highest_s: f64,
    sum_s: f64,
    pairs: u64,
}

impl Jitter {
    fn take(&mut self, packet: Packet) {
        let Some(rate) = packet.clock_rate else { return };
        let previous = self.previous.replace(packet);
        let Some(previous) = previous.filter(|other| other.clock_rate == Some(rate)) else {
            return;
        };
        let sent_s =
            f64::from(ticks_between(previous.timestamp, packet.timestamp)) / f64::from(rate);
        let difference_s = (seconds(packet.at_ns - previous.at_ns) - sent_s).abs();
        self.estimate_s += (difference_s - self.estimate_s) / 16.0;
        self.highest_s = self.highest_s.max(self.estimate_s);
        self.sum_s += difference_s;
        self.pairs += 1;
        self.clock_rate = Some(rate);
    }

    fn microseconds(&self, time_s: f64) -> Option<f64> {
        (self.pairs > 0).then(|| to_thousandths(time_s * 1e6))
    }
}

struct Source {
    packets: u64,
    sequence: Sequence,
    jitter: Jitter,
}

#[derive(Default)]
pub struct Analysis {
    clock_rate: Option<u32>,
    sources: BTreeMap<u32, Source>,
    payload_types: BTreeSet<u8>,
    /// All but RTCP, which may share the port.
    datagrams: u64,
    in_step: u64,
    after_a_gap: u64,
    duplicates: u64,
    reordered: u64,
    of_further_sources: u64,
}

impl Analysis {
    pub fn new(clock_rate: Option<u32>) -> Self {
        Self { clock_rate, ..Self::default() }
    }

    pub fn is_certain(&self) -> bool {
        self.in_step >= CERTAIN_AFTER
    }

    /// Returns what the packet carries, and how many are missing just before it.
    pub fn take<'a>(&mut self, whole: Payload<'a>) -> Option<(Payload<'a>, u64)> {
        if let [0x80..=0xbf, 192..=223, ..] = whole.bytes {
            return None;
        }
        self.datagrams += 1;
        let [flags @ 0x80..=0xbf, kind, s0, s1, t0, t1, t2, t3, ssrc @ ..] =
            *whole.bytes.first_chunk::<12>()?
        else {
            return None;
        };
        let (ssrc, payload_type) = (u32::from_be_bytes(ssrc), kind & 0x7f);
        if self.sources.len() == MAX_SOURCES && !self.sources.contains_key(&ssrc) {
            self.of_further_sources += 1;
            return None;
        }
        let inner = content(whole, flags);
        let of_its_type = clock_rate_of(payload_type).or(ts::is_aligned(&inner).then_some(90_000));
        let packet = Packet {
            seq: u16::from_be_bytes([s0, s1]),
            timestamp: u32::from_be_bytes([t0, t1, t2, t3]),
            at_ns: whole.at_ns,
            clock_rate: self.clock_rate.or(of_its_type),
        };
        self.payload_types.insert(payload_type);
        let source = self.sources.entry(ssrc).or_insert_with(|| Source {
            packets: 0,
            sequence: Sequence::new(packet),
            jitter: Jitter::default(),
        });
        let order = if source.packets == 0 { Order::Anew } else { source.sequence.take(packet) };
        source.packets += 1;
        match order {
            Order::Ahead(0) => self.in_step += 1,
            Order::Ahead(_) => self.after_a_gap += 1,
            Order::Late => self.reordered += 1,
            Order::Duplicate => self.duplicates += 1,
            Order::Anew => source.jitter.previous = None,
            Order::Stray => return Some((inner, 0)),
        }
        source.jitter.take(packet);
        Some((inner, if let Order::Ahead(missed) = order { missed } else { 0 }))
    }

    /// Returns `None` unless the flow is RTP.
    pub fn figures(self, warnings: &mut Vec<Warning>) -> Option<Figures> {
        let mut sources: Vec<_> = self.sources.iter().collect();
        sources.sort_by_key(|(_, source)| std::cmp::Reverse(source.packets));
        let sum = |count: fn(&Source) -> u64| sources.iter().map(|(_, each)| count(each)).sum();
        let tracked: u64 = sum(|source| source.packets);
        let packets = tracked + self.of_further_sources;
        let has_a_place = self.in_step + self.after_a_gap + self.reordered + self.duplicates;
        if self.in_step == 0
            || (packets as f64) < CLEAR_SHARE * self.datagrams as f64
            || 2 * has_a_place < tracked
        {
            return None;
        }
        let gaps: u64 = sum(|source| source.sequence.uncountable_gaps);
        if gaps > 0 {
            let message = format!(
                "RTP's loss is unknown: its numbers may have wrapped in {gaps} of its outages."
            );
            warnings.push(Warning::new("rtp_wrap", message));
        }
        if self.of_further_sources > 0 {
            let message = format!("RTP's loss is unknown: it has over {MAX_SOURCES} sources.");
            warnings.push(Warning::new("rtp_sources", message));
        }
        let jitter = &sources.first()?.1.jitter;
        if jitter.clock_rate.is_none() {
            let message = "RTP's jitter is unknown: this payload type needs --clock-rate.";
            warnings.push(Warning::new("rtp_clock", message));
        }
        Some(Figures {
            packets,
            lost: (gaps + self.of_further_sources == 0)
                .then(|| sum(|source| source.sequence.missing())),
            duplicates: self.duplicates,
            reordered: self.reordered,
            restarts: sum(|source| source.sequence.restarts),
            strays: sum(|source| source.sequence.strays),
            ssrcs: sources.iter().map(|(ssrc, _)| **ssrc).collect(),
            payload_types: self.payload_types,
            clock_rate: jitter.clock_rate,
            jitter_us: jitter.microseconds(jitter.estimate_s),
            jitter_mean_us: jitter.microseconds(jitter.sum_s / jitter.pairs as f64),
            jitter_max_us: jitter.microseconds(jitter.highest_s),
        })
    }
}
