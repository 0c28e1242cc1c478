//! A stream's own rate and clock, and what they say about a jump in its sequence numbers.

use super::frames::{Frames, Opening};
use super::packet::{MAX_DROPOUT, NEAR_TICKS, Packet, SMALL_STEP};
use super::trend::{Estimate, Trend};
use crate::payload::{SECOND_NS, seconds};

/// How many sequence numbers there are.
const RANGE: i64 = 1 << 16;
const TIMESTAMP_RANGE: f64 = (1_u64 << 32) as f64;
const VIDEO_HZ: f64 = 90_000.0;
/// A silence is a pause, and no part of the stream's rate, if it is this long and unlike any before.
const PAUSE_NS: i64 = SECOND_NS / 2;
/// How much the network's delay may differ before and after an outage, where only time tells.
const DELAY_CHANGE_S: f64 = 0.02;
/// During an outage, a stream that is not steady may run this much faster or slower than before.
const RATE_CHANGE: f64 = 2.0;
/// Speech has no more packets in a second, and its sender may suppress silence.
const SPEECH_PPS: f64 = 110.0;
/// A change of scene may raise the rate of coded video this much.
const SURGE: f64 = 20.0;
/// A count that has wrapped is given only if the rate foretold it this closely. A restart picks
/// any number, and seldom one so near.
const WRAPPED_ERROR: f64 = 1000.0;
/// Even a steady stream may send a burst of this many packets.
const BURST: f64 = 1000.0;

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Jump {
    /// The numbers have really gone on by so many.
    Step(i64),
    Restart,
    /// An outage of unknown length, in which the numbers may have wrapped.
    MayHaveWrapped,
    LossOrRestart,
}

/// Whether the payload begins with the upper half of a 32-bit sequence number.
#[derive(Clone, Copy, Default, PartialEq)]
enum Extension {
    #[default]
    Possible,
    /// It has been seen to count a wrap.
    Proven,
    Absent,
}

#[derive(Clone, Default)]
pub struct Pace {
    by_time: Trend,
    /// Sampled where a frame begins. A frame is the packets that share a timestamp.
    by_ticks: Trend,
    frames: Frames,
    has_paused: bool,
    longest_gap_ns: i64,
    clock_jumps: i64,
    extension: Extension,
}

impl Pace {
    pub fn packets_per_second(&self) -> f64 {
        self.by_time.total.packets as f64 / seconds(self.by_time.total.distance.max(1))
    }

    /// Returns the ticks in a second. What was measured counts for more than a payload type.
    pub fn clock_rate(&self, packet: &Packet) -> Option<f64> {
        let (ticks, time) = (self.by_ticks.total, self.by_time.total);
        let measured = (ticks.distance > 0 && time.distance > 0).then(|| {
            ticks.distance as f64 * time.packets as f64 * SECOND_NS as f64
                / (ticks.packets as f64 * time.distance as f64)
        });
        if time.distance >= SECOND_NS {
            measured
        } else {
            packet.clock_rate.map(f64::from).or(measured)
        }
    }

    /// Returns how far the timestamps of neighbours may be out of order.
    pub fn tick_slack(&self, packet: &Packet) -> i64 {
        match self.clock_rate(packet) {
            _ if self.has_no_clock() => i64::from(u32::MAX),
            Some(rate) => rate.min(TIMESTAMP_RANGE) as i64,
            None => NEAR_TICKS,
        }
    }

    /// Says whether the timestamps jump about so often that they tell nothing.
    fn has_no_clock(&self) -> bool {
        self.clock_jumps >= 4 && 4 * self.clock_jumps > self.by_time.total.packets
    }

    /// Returns the ticks between two packets, unless the clock has jumped. A sender that restarts
    /// mostly draws a new timestamp.
    pub fn ticks_run(&self, last: &Packet, next: &Packet) -> Option<i64> {
        let (ticks, silence_s) = (next.ticks_from(last.timestamp), next.seconds_from(last));
        if ticks == 0 || self.has_no_clock() {
            return Some(0);
        }
        let seen_s = seconds(self.by_time.total.distance);
        let rate = match self.clock_rate(next) {
            // A first few frames say little about a clock.
            rate if seen_s < 1.0 && next.clock_rate.is_none() => {
                rate.unwrap_or(NEAR_TICKS as f64).max(VIDEO_HZ)
            }
            rate => rate?,
        };
        let (mut ticks, due) = (ticks as f64, rate * silence_s);
        if due > TIMESTAMP_RANGE / 2.0 {
            ticks += ((due - ticks) / TIMESTAMP_RANGE).round() * TIMESTAMP_RANGE;
        }
        let most = rate + due * if seen_s < 4.0 { 2.0 } else { 1.25 };
        (-rate..=most).contains(&ticks).then_some(ticks as i64)
    }

    /// Says whether a silence is so long that even a small step may hide a wrap.
    pub fn is_long_silence(&self, silence_ns: i64) -> bool {
        // The rate of a first burst is not carried far.
        let seen_ns = self.by_time.total.distance.max((silence_ns / 256).min(SECOND_NS));
        self.by_time.total.packets as f64 * silence_ns as f64 > (RANGE / 2) as f64 * seen_ns as f64
    }

    /// Learns from a step forward. `ticks` is what `ticks_run` gave for it.
    pub fn take(&mut self, last: &Packet, next: &Packet, step: i64, ticks: Option<i64>) {
        if next.extended_step_from(last) != step {
            self.extension = Extension::Absent;
        } else if next.seq < last.seq && self.extension == Extension::Possible {
            self.extension = Extension::Proven;
        }
        let silence_ns = next.at_ns - last.at_ns;
        if silence_ns > self.longest_gap_ns {
            let missing_s = (step - 1) as f64 / self.packets_per_second().max(1.0);
            let gap_ns = silence_ns - (missing_s * SECOND_NS as f64) as i64;
            let is_pause = gap_ns > PAUSE_NS && gap_ns / 4 > self.longest_gap_ns;
            if step <= SMALL_STEP {
                self.longest_gap_ns = self.longest_gap_ns.max(gap_ns);
            }
            if is_pause {
                self.has_paused |= step == 1;
                return self.frames.end(last.timestamp);
            }
        }
        self.by_time.advance(step, silence_ns);
        self.by_time.mark();
        let Some(ticks) = ticks else {
            self.clock_jumps += 1;
            return;
        };
        self.by_ticks.advance(step, ticks);
        if ticks == 0 {
            self.frames.extend(step);
        } else {
            self.frames.end(last.timestamp);
            if step == 1 || self.frames.in_largest == 0 {
                self.by_ticks.mark();
            }
        }
    }

    fn estimate_by_ticks(&self, ticks: i64) -> Option<Estimate> {
        let estimate = self.by_ticks.estimate(ticks as f64).filter(|_| !self.has_no_clock())?;
        Some(Estimate { error: estimate.error + self.frames.in_largest as f64, ..estimate })
    }

    fn estimate_by_time(&self, silence_ns: i64) -> Option<Estimate> {
        let estimate = self.by_time.estimate(silence_ns as f64)?;
        let error = estimate.error + self.packets_per_second() * DELAY_CHANGE_S;
        Some(Estimate { error, ..estimate })
    }

    /// Says what lies between the highest packet so far and one that does not simply follow it.
    pub fn judge(
        &self,
        last: &Packet,
        next: &Packet,
        later: impl Iterator<Item = Packet> + Clone,
    ) -> Jump {
        let step = i64::from(next.seq.wrapping_sub(last.seq).wrapping_sub(1)) + 1;
        let Some(ticks) = self.ticks_run(last, next) else {
            return self.judge_with_another_clock(last, next, step);
        };
        let silence_ns = next.at_ns - last.at_ns;
        if ticks < 0 && step > RANGE / 2 {
            return Jump::Restart;
        }
        let by_time = self.estimate_by_time(silence_ns);
        // The timestamps of a first few frames that are out of order make the rate seem too high.
        let is_credible = |by_ticks: &Estimate| {
            by_ticks.is_founded
                || by_time.is_none_or(|time| by_ticks.step <= RATE_CHANGE * time.step)
        };
        let estimate = self.estimate_by_ticks(ticks).filter(is_credible).or(by_time);
        match estimate {
            Some(estimate) if self.extension == Extension::Proven => {
                let step = next.extended_step_from(last);
                let most = RATE_CHANGE * estimate.step + estimate.error + SMALL_STEP as f64;
                if step > 0 && step as f64 <= most { Jump::Step(step) } else { Jump::Restart }
            }
            Some(estimate) => {
                let resumption = Resumption {
                    begins_at_zero: next.seq <= 1,
                    opening: self.frames.opening(next, later.clone()),
                    at_later_rate: match seconds(silence_ns) {
                        // Payloads that only look like RTP jump at each packet, and must stay cheap.
                        ..DELAY_CHANGE_S => 0.0,
                        silence_s => later_rate(next, later) * silence_s,
                    },
                    may_pause: self.has_paused || self.packets_per_second() <= SPEECH_PPS,
                };
                judge_by_rate(step, estimate, &resumption)
            }
            None if step < MAX_DROPOUT => Jump::Step(step),
            None if step > RANGE / 2 => Jump::Restart,
            None => Jump::LossOrRestart,
        }
    }

    fn judge_with_another_clock(&self, last: &Packet, next: &Packet, step: i64) -> Jump {
        // Where number and timestamp agree, it is the time of arrival that is off.
        let agreeing = self
            .estimate_by_ticks(next.ticks_from(last.timestamp))
            .filter(|estimate| estimate.covers(step) && estimate.error < estimate.step / 4.0);
        let in_time = self.packets_per_second() * next.seconds_from(last);
        let fits_the_time =
            (in_time / RATE_CHANGE..=in_time * RATE_CHANGE + 2.0).contains(&(step as f64));
        match agreeing {
            // A restart's random number and timestamp may agree with a loose estimate by chance.
            Some(estimate) if estimate.is_steady && estimate.error <= SMALL_STEP as f64 => {
                Jump::Step(step)
            }
            _ if step == 1 || (step <= SMALL_STEP && (fits_the_time || self.clock_jumps > 0)) => {
                Jump::Step(step)
            }
            Some(_) => Jump::LossOrRestart,
            None => Jump::Restart,
        }
    }
}

/// How a stream goes on after a jump.
struct Resumption {
    begins_at_zero: bool,
    opening: Opening,
    /// The packets that the gap would hold at the rate after it.
    at_later_rate: f64,
    /// Whether the sender may have fallen silent during the gap.
    may_pause: bool,
}

/// Returns the packets in a second, in the fuller of the first half second and the first second.
fn later_rate(first: &Packet, later: impl Iterator<Item = Packet> + Clone) -> f64 {
    let over = |span_s: f64| {
        let within = later.clone().take_while(|packet| packet.seconds_from(first) < span_s);
        within.filter(|packet| packet.timestamp != first.timestamp).count() as f64 / span_s
    };
    over(0.5).max(over(1.0))
}

/// Judges a step of 1 to 65,536 over which the clock has run on. That alone proves no loss: a
/// sender that takes its timestamps from a shared clock keeps them when it restarts.
fn judge_by_rate(step: i64, estimate: Estimate, resumption: &Resumption) -> Jump {
    let Resumption { begins_at_zero, opening, at_later_rate, may_pause } = *resumption;
    let Estimate { step: expected, error, is_founded, is_steady } = estimate;
    let wraps = ((expected - step as f64) / RANGE as f64).round().clamp(0.0, 1e9) as i64;
    let nearest = step + wraps * RANGE;
    let is_sharp =
        is_founded && error <= if begins_at_zero { SMALL_STEP as f64 } else { WRAPPED_ERROR };
    if is_sharp && estimate.covers(nearest) && opening != Opening::KeyOutOfTurn {
        return Jump::Step(nearest);
    }
    let change = if is_steady { 1.0 } else { RATE_CHANGE };
    let fastest = if is_steady { expected } else { expected.max(at_later_rate) };
    let least = if is_steady && !may_pause { expected - error } else { 0.0 };
    let most = fastest * change + error;
    let is_ruled_out = is_sharp && is_steady;
    let is_possible = (least..=most).contains(&(step as f64)) && opening != Opening::KeyOutOfTurn;
    let may_be_a_surge =
        opening == Opening::Ordinary && !begins_at_zero && step as f64 <= SURGE * expected;
    if step == 1 {
        let may_have_wrapped = wraps > 0 && (nearest as f64 - expected).abs() <= change * error;
        if may_have_wrapped && opening != Opening::KeyOutOfTurn {
            Jump::MayHaveWrapped
        } else {
            Jump::Step(1)
        }
    } else if begins_at_zero && step > SMALL_STEP && is_ruled_out {
        Jump::Restart
    } else if most >= (step + RANGE) as f64 && !is_ruled_out {
        Jump::MayHaveWrapped
    } else if step <= SMALL_STEP || (is_possible && !begins_at_zero) {
        Jump::Step(step)
    } else if !may_be_a_surge
        && step as f64 > (1.0 + change) * most + if begins_at_zero { 0.0 } else { BURST * change }
    {
        Jump::Restart
    } else {
        Jump::LossOrRestart
    }
}
