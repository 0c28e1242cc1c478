//! RTP's loss, order and jitter (RFC 3550), over all the sources of one flow.

mod frames;
mod jitter;
mod lookahead;
mod pace;
mod packet;
mod resends;
mod rounds;
mod run;
mod sequence;
#[cfg(test)]
mod simulation;
mod timeline;
mod trains;
mod trend;

use super::rates::PerSecond;
use super::{CLEAR_SHARE, Payload, ts};
use crate::output::Warning;
use packet::Parsed;
use resends::Tally;
use sequence::{Counts, Sequence};
use serde::Serialize;
use std::collections::BTreeSet;

const MAX_SOURCES: usize = 256;
/// No other payload counts up by chance for this many packets.
const CERTAIN_AFTER: u64 = 16;
/// RFC 4588's resends are looked for among this many first sources, until so many have not fitted.
const SOURCES_SEARCHED: usize = 16;
const MISFITS_TRIED: u64 = 64;

#[derive(Serialize)]
pub struct Figures {
    pub packets: u64,
    pub expected: Option<u64>,
    pub lost: Option<u64>,
    pub repaired: u64,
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
    /// Packets that were lost, late or resent: missing when their turn came.
    #[serde(skip)]
    pub skipped: PerSecond,
}

/// What a packet carries for the first time.
pub struct Carried<'a> {
    pub payload_type: u8,
    pub content: Payload<'a>,
}

#[derive(Clone)]
struct Source {
    ssrc: u32,
    /// That of its latest packet.
    payload_type: u8,
    carries_ts: bool,
    packets: u64,
    /// Packets of padding alone, with which some senders probe the path.
    empty: u64,
    sequence: Sequence,
}

impl Source {
    fn tally_of(&self, ssrc: u32) -> Tally {
        self.sequence.resends.by_ssrc.get(&ssrc).copied().unwrap_or_default()
    }

    /// Returns what it has resent of the other, if that is what it is for.
    fn resends_of(&self, other: &Self) -> Option<Tally> {
        let tally = other.tally_of(self.ssrc);
        let mostly_fits = tally.fitting > 0 && 2 * tally.fitting >= self.packets - self.empty;
        // A stream that repeats most of another is a second leg, with losses of its own.
        (mostly_fits && 2 * tally.duplicates < other.packets).then_some(tally)
    }
}

#[derive(Clone, Default)]
pub struct Analysis {
    clock_rate: Option<u32>,
    start_ns: i64,
    sources: Vec<Source>,
    payload_types: BTreeSet<u8>,
    /// All but RTCP, which may share the port.
    datagrams: u64,
    of_further_sources: u64,
    is_certain: bool,
}

impl Analysis {
    pub fn new(clock_rate: Option<u32>, start_ns: i64) -> Self {
        Self { clock_rate, start_ns, ..Self::default() }
    }

    pub fn is_certain(&self) -> bool {
        self.is_certain
    }

    /// Returns `None` for a resend, and for what is not RTP.
    pub fn take<'a>(&mut self, whole: Payload<'a>) -> Option<Carried<'a>> {
        if packet::is_rtcp(whole.bytes) {
            return None;
        }
        self.datagrams += 1;
        let parsed = Parsed::new(whole, self.clock_rate)?;
        let Some(place) = self.place_of(&parsed) else {
            self.of_further_sources += 1;
            return None;
        };
        let source = &mut self.sources[place];
        if source.packets == 0 || source.payload_type != parsed.payload_type {
            source.payload_type = parsed.payload_type;
            self.payload_types.insert(parsed.payload_type);
        }
        source.packets += 1;
        source.empty += u64::from(parsed.content.length == 0);
        source.sequence.take(&parsed.packet, None);
        self.is_certain |= source.sequence.counts.in_step >= CERTAIN_AFTER;
        let is_resend = self.sources.len() > 1 && self.offer_as_resend(place, &parsed);
        (!is_resend)
            .then_some(Carried { payload_type: parsed.payload_type, content: parsed.content })
    }

    fn place_of(&mut self, parsed: &Parsed) -> Option<usize> {
        let known = self.sources.iter().position(|source| source.ssrc == parsed.ssrc);
        if known.is_some() || self.sources.len() == MAX_SOURCES {
            return known;
        }
        self.sources.push(Source {
            ssrc: parsed.ssrc,
            payload_type: parsed.payload_type,
            carries_ts: ts::is_aligned(&parsed.content),
            packets: 0,
            empty: 0,
            sequence: Sequence::new(self.start_ns),
        });
        Some(self.sources.len() - 1)
    }

    /// Shows the packet to each source of which it could be a resend. Says whether it seems to be
    /// one with the payload type of its original.
    fn offer_as_resend(&mut self, place: usize, parsed: &Parsed) -> bool {
        let ssrc = parsed.ssrc;
        let is_worth_trying = |original: &Source| {
            let tally = original.tally_of(ssrc);
            parsed.content.length >= 2 && tally.misfits <= MISFITS_TRIED + tally.fitting
        };
        let mut is_resend = false;
        for (other, original) in self.sources.iter_mut().enumerate() {
            let is_same_type = original.payload_type == parsed.payload_type;
            // RIST resends a packet as it was, but for the last bit of its SSRC.
            if is_same_type && ssrc & 1 == 1 && original.ssrc == ssrc - 1 {
                original.sequence.take(&parsed.packet, Some(ssrc));
                let Tally { fitting, misfits, .. } = original.tally_of(ssrc);
                is_resend = misfits <= fitting
                    && (fitting > 0 || original.sequence.is_behind(&parsed.packet));
            } else if !is_same_type
                && place.max(other) < SOURCES_SEARCHED
                && is_worth_trying(original)
            {
                // FEC also begins with a sequence number, but holds no MPEG-TS right after it.
                let fits =
                    |(_, content): &(_, Payload)| !original.carries_ts || ts::is_aligned(content);
                if let Some((packet, _)) = parsed.unwrapped().filter(fits) {
                    original.sequence.take(&packet, Some(ssrc));
                }
            }
        }
        is_resend
    }

    /// Notes that nobody listens for a while, so that what is sent meanwhile is not lost.
    pub fn interrupt(&mut self) {
        self.sources.iter_mut().for_each(|source| source.sequence.interrupt());
    }

    /// Returns `None` unless the flow is RTP.
    pub fn figures(mut self, warnings: &mut Vec<Warning>) -> Option<Figures> {
        self.sources.iter_mut().for_each(|source| source.sequence.finish());
        self.sources.sort_by_key(|source| std::cmp::Reverse(source.packets));
        let (mut streams, mut resent) = (Vec::new(), Vec::new());
        for source in &self.sources {
            match self
                .sources
                .iter()
                .find_map(|other| Some((other.ssrc, source.resends_of(other)?)))
            {
                Some(found) => resent.push(found),
                None => streams.push(source),
            }
        }
        resent.retain(|(of, _)| streams.iter().any(|stream| stream.ssrc == *of));
        let sum = |count: fn(&Counts) -> u64| -> u64 {
            streams.iter().map(|source| count(&source.sequence.counts)).sum()
        };
        let tracked: u64 = self.sources.iter().map(|source| source.packets).sum();
        let packets = tracked + self.of_further_sources;
        let without_a_place = streams.len() as u64
            + sum(|counts| {
                counts.strays + counts.restarts + counts.possible_restarts + counts.possible_wraps
            });
        if sum(|counts| counts.in_step) == 0
            || (packets as f64) < CLEAR_SHARE * self.datagrams as f64
            || 2 * without_a_place > tracked
        {
            return None;
        }
        let doubts = doubts(
            sum(|counts| counts.possible_wraps),
            sum(|counts| counts.possible_restarts),
            self.of_further_sources,
        );
        let is_known = doubts.is_empty();
        warnings.extend(doubts);
        let jitter = &streams.first()?.sequence.jitter;
        if jitter.clock_rate.is_none() {
            let message = "RTP's jitter is unknown: this payload type needs --clock-rate.";
            warnings.push(Warning::new("rtp_clock", message));
        }
        let [jitter_us, jitter_mean_us, jitter_max_us] = jitter.microseconds();
        let repaired = resent.iter().map(|(_, tally)| tally.repaired).sum();
        let resent_twice: u64 = resent.iter().map(|(_, tally)| tally.duplicates).sum();
        Some(Figures {
            packets,
            expected: is_known.then(|| sum(|counts| counts.distinct + counts.missing)),
            lost: is_known.then(|| sum(|counts| counts.missing) - repaired),
            repaired,
            duplicates: sum(|counts| counts.duplicates) + resent_twice,
            reordered: sum(|counts| counts.reordered),
            restarts: sum(|counts| counts.restarts),
            strays: sum(|counts| counts.strays),
            ssrcs: self.sources.iter().map(|source| source.ssrc).collect(),
            payload_types: self.payload_types,
            clock_rate: jitter.clock_rate,
            jitter_us,
            jitter_mean_us,
            jitter_max_us,
            skipped: PerSecond::of_all(
                streams.iter().map(|source| &source.sequence.counts.skipped),
            ),
        })
    }
}

/// Returns the reasons why the loss cannot be told.
fn doubts(possible_wraps: u64, possible_restarts: u64, of_further_sources: u64) -> Vec<Warning> {
    let reasons = [
        (
            possible_wraps,
            "rtp_wrap",
            format!("its numbers may have wrapped in {possible_wraps} of its outages"),
        ),
        (
            possible_restarts,
            "rtp_jump",
            format!(
                "{possible_restarts} of the jumps in its numbers fit neither its rate nor a restart for certain"
            ),
        ),
        (of_further_sources, "rtp_sources", format!("it has over {MAX_SOURCES} sources")),
    ];
    let found = reasons.into_iter().filter(|(count, ..)| *count > 0);
    found
        .map(|(_, code, why)| Warning::new(code, format!("RTP's loss is unknown: {why}.")))
        .collect()
}
