//! Sorts the packets of one SSRC into runs, and counts what is lost, late and twice there.
//!
//! Nearly every packet plainly follows the last. Any other waits in a queue, with all after it,
//! until those show what it was.

use super::jitter::Jitter;
use super::lookahead::{self, Return};
use super::pace::Jump;
use super::packet::{Packet, SMALL_STEP};
use super::resends::Resends;
use super::rounds::{self, Hidden, Round};
use super::run::{Fit, Origin, Run};
use super::trains::Trains;
use crate::payload::SECOND_NS;
use crate::payload::rates::PerSecond;
use std::collections::VecDeque;

/// Longer than most silences of speech, in which a slower path is the only one heard.
const LOOKAHEAD_NS: i64 = 3 * SECOND_NS;
const MAX_WAITING: usize = 1 << 16;
/// Bounds the memory of a watch that runs for days, and of payloads that only look like RTP.
pub const MAX_ROUNDS: usize = 4096;
/// How long after its latest packet an old run may still go on.
const LINGERS_NS: i64 = SECOND_NS;
/// A later copy may be from the next round of a loop.
const REPEATED_WITHIN_NS: i64 = SECOND_NS / 20;

#[derive(Clone, Copy)]
struct Arrival {
    packet: Packet,
    /// The other SSRC that it came under, if it may be a resend.
    resent_by: Option<u32>,
}

#[derive(Clone, Default)]
pub struct Counts {
    /// Packets with a number of their own, and those of them that directly followed the last.
    pub distinct: u64,
    pub in_step: u64,
    /// Numbers that never came under this SSRC.
    pub missing: u64,
    pub duplicates: u64,
    pub reordered: u64,
    pub restarts: u64,
    pub strays: u64,
    /// Jumps that leave the loss unknown.
    pub possible_wraps: u64,
    pub possible_restarts: u64,
    /// Numbers that were missing when a higher one came.
    pub skipped: PerSecond,
}

#[derive(Clone, Default)]
pub struct Sequence {
    run: Option<Box<Run>>,
    /// The run before, whose last packets may come after the first of the new one.
    previous: Option<Box<Run>>,
    ended: Vec<Round>,
    waiting: VecDeque<Arrival>,
    trains: Trains,
    start_ns: i64,
    /// Complete only after `finish`.
    pub counts: Counts,
    pub resends: Resends,
    pub jitter: Jitter,
}

impl Sequence {
    /// Its seconds count from `start_ns`.
    pub fn new(start_ns: i64) -> Self {
        Self { start_ns, ..Self::default() }
    }

    pub fn take(&mut self, packet: &Packet, resent_by: Option<u32>) {
        let arrival = Arrival { packet: *packet, resent_by };
        if !(self.waiting.is_empty() && self.take_if_plain(&arrival)) {
            self.waiting.push_back(arrival);
            if self.sees_far_enough() {
                self.take_waiting(false);
            }
        }
    }

    /// Says whether the packet has the place of an earlier one in this stream.
    pub fn is_behind(&self, packet: &Packet) -> bool {
        let waiting = self.waiting.iter().rev().take(lookahead::LEAST_PACKETS);
        let originals = waiting.filter(|arrival| arrival.resent_by.is_none());
        let highest = self.run.iter().map(|run| &run.highest);
        let latest = originals.map(|arrival| &arrival.packet).chain(highest).next();
        latest.is_some_and(|latest| packet.step_from(latest) <= 0)
    }

    /// Ends the runs so far. What is sent before the next packet is not owed.
    pub fn interrupt(&mut self) {
        self.take_waiting(true);
        self.begin(None);
        self.begin(None);
    }

    pub fn finish(&mut self) {
        self.interrupt();
        let Hidden { lost, restarts, uncountable } = rounds::hidden_loss(&mut self.ended);
        self.counts.restarts += restarts;
        self.counts.possible_restarts += uncountable;
        self.counts.missing += lost;
        self.counts.skipped.total += lost as f64;
    }

    fn sees_far_enough(&self) -> bool {
        let ends = self.waiting.front().zip(self.waiting.back());
        let span_ns = ends.map_or(0, |(first, last)| last.packet.at_ns - first.packet.at_ns);
        let count = self.waiting.len();
        count >= MAX_WAITING || (count > lookahead::LEAST_PACKETS && span_ns >= LOOKAHEAD_NS)
    }

    fn take_waiting(&mut self, is_the_end: bool) {
        while let Some(arrival) = self.waiting.front().copied() {
            if !self.take_if_plain(&arrival) {
                if !(is_the_end || self.sees_far_enough()) {
                    return;
                }
                self.take_doubtful(&arrival.packet);
            }
            self.waiting.pop_front();
        }
    }

    /// Takes a packet that needs no look at later ones, or returns false.
    fn take_if_plain(&mut self, arrival: &Arrival) -> bool {
        let packet = &arrival.packet;
        let Some(run) = self.run.as_deref_mut() else {
            if arrival.resent_by.is_none() {
                self.begin(Some(Run::new(packet, Origin::Unknown)));
            }
            return true;
        };
        if let Some(ssrc) = arrival.resent_by {
            let fits = |run: &Run| matches!(run.fit(packet), Fit::Copy(_) | Fit::Vacant(_));
            let previous = self.previous.as_deref_mut().filter(|old| !fits(run) && fits(old));
            self.resends.take(previous.unwrap_or(run), ssrc, packet);
            return true;
        }
        let fit = run.fit(packet);
        if is_ordinary(run, fit) {
            self.place(packet, fit);
            return true;
        }
        let lingering =
            self.previous.as_ref().filter(|old| packet.at_ns - old.highest.at_ns < LINGERS_NS);
        let is_far = fit == Fit::Nowhere || packet.step_from(&run.highest) < -SMALL_STEP;
        if let Some(old_fit) = lingering
            .filter(|_| is_far)
            .and_then(|old| Some(old.fit(packet)).filter(|old_fit| is_ordinary(old, *old_fit)))
        {
            std::mem::swap(&mut self.run, &mut self.previous);
            self.jitter.interrupt();
            self.place(packet, old_fit);
            return true;
        }
        let is_straggler = fit != Fit::Nowhere && self.trains.explain(packet);
        if is_straggler {
            self.trains.take(packet, run.highest_number, packet.at_ns);
            self.place(packet, fit);
        }
        is_straggler
    }

    /// Takes the first waiting packet, by what came after it.
    fn take_doubtful(&mut self, packet: &Packet) {
        let Some(run) = self.run.as_deref() else { return };
        let originals = self.waiting.iter().skip(1).filter(|arrival| arrival.resent_by.is_none());
        let later = originals.map(|arrival| arrival.packet);
        let fit = run.fit(packet);
        let jump = match fit {
            Fit::Copy(number) | Fit::Vacant(number) => {
                if let Return::Stragglers { until_ns } =
                    lookahead::explain_return(run, (packet, number), later)
                {
                    self.trains.take(packet, run.highest_number, until_ns);
                    return self.place(packet, fit);
                }
                Jump::Restart
            }
            Fit::Nowhere if self.repeats_the_last_run(packet) => {
                self.counts.duplicates += 1;
                return;
            }
            Fit::Next { .. } | Fit::Nowhere => {
                let jump = run.judge(packet, later.clone());
                let ends_an_outage = jump != Jump::Restart && self.waiting.len() == 1;
                let is_step = matches!(jump, Jump::Step(_));
                if !(is_step || ends_an_outage || lookahead::begins_a_run(run, packet, later)) {
                    self.counts.strays += 1;
                    return;
                }
                jump
            }
        };
        match jump {
            Jump::Step(step) => {
                let ticks = run.pace.ticks_run(&run.highest, packet);
                return self.advance(packet, step, ticks);
            }
            Jump::Restart => self.counts.restarts += 1,
            Jump::MayHaveWrapped => self.counts.possible_wraps += 1,
            Jump::LossOrRestart => self.counts.possible_restarts += 1,
        }
        let origin = match (jump, fit) {
            (Jump::Restart, Fit::Nowhere) => Origin::Restart,
            (Jump::Restart, _) => Origin::Replay,
            _ => Origin::Unknown,
        };
        self.begin(Some(Run::new(packet, origin)));
    }

    /// Says whether it is a duplicate of one of the last packets of the run before.
    fn repeats_the_last_run(&self, packet: &Packet) -> bool {
        self.previous.as_ref().is_some_and(|old| {
            packet.at_ns - old.highest.at_ns < REPEATED_WITHIN_NS
                && packet.step_from(&old.highest) >= -SMALL_STEP
                && matches!(old.fit(packet), Fit::Copy(_))
        })
    }

    fn begin(&mut self, run: Option<Run>) {
        self.jitter.interrupt();
        self.trains = Trains::default();
        if let Some(run) = &run {
            self.counts.distinct += 1;
            self.jitter.take(&run.highest);
        }
        if let Some(old) = self.previous.take() {
            self.counts.missing += old.missing;
            if self.ended.len() < MAX_ROUNDS {
                let (timeline, origin, missing) = (old.timeline, old.origin, old.missing);
                self.ended.push(Round { timeline, origin, missing });
            } else {
                // Without its round, what a loop has lost at that seam cannot be told.
                self.counts.possible_restarts += 1;
            }
        }
        self.previous = std::mem::replace(&mut self.run, run.map(Box::new));
    }

    fn place(&mut self, packet: &Packet, fit: Fit) {
        match (fit, self.run.as_deref_mut()) {
            (Fit::Next { step, ticks }, _) => return self.advance(packet, step, Some(ticks)),
            (Fit::Vacant(number), Some(run)) => {
                run.fill(packet, number);
                self.resends.note_late(run, number);
                self.counts.distinct += 1;
                self.counts.reordered += 1;
            }
            (Fit::Copy(number), Some(run)) => {
                run.timeline.take(number, packet);
                self.counts.duplicates += 1;
            }
            _ => {}
        }
        self.jitter.take(packet);
    }

    fn advance(&mut self, packet: &Packet, step: i64, ticks: Option<i64>) {
        let Some(run) = self.run.as_deref_mut() else { return };
        run.advance(packet, step, ticks);
        self.resends.catch_up(run);
        self.counts.distinct += 1;
        if step == 1 {
            self.counts.in_step += 1;
        } else {
            self.counts.skipped.add(packet.at_ns - self.start_ns, (step - 1) as f64);
        }
        // Timestamps that have wrapped cannot be compared either.
        if ticks.is_none_or(|ticks| i32::try_from(ticks).is_err()) {
            self.jitter.interrupt();
        }
        self.jitter.take(packet);
    }
}

/// Says whether a packet is so near the highest that it cannot be the start of a replay.
fn is_ordinary(run: &Run, fit: Fit) -> bool {
    match fit {
        Fit::Next { .. } => true,
        Fit::Vacant(number) => number > 0 && run.highest_number - number <= SMALL_STEP,
        Fit::Copy(number) => run.highest_number - number <= 1,
        Fit::Nowhere => false,
    }
}
