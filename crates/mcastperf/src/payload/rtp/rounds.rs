//! What a recording that is played in a loop loses without a trace in its numbers: the packets
//! between two rounds, and whole rounds. The other rounds show how long those take.

use super::packet::{Packet, SMALL_STEP};
use super::run::Origin;
use super::timeline::{Silence, Timeline};
use crate::payload::seconds;
use std::cmp::Reverse;
use std::collections::HashMap;
use std::ops::Range;

/// How much the time of the same packets may differ between rounds.
const JITTER_S: f64 = 0.03;
const DRIFT: f64 = 0.02;
/// So many of the fullest rounds show how long a part of the recording takes.
const MODELS: usize = 8;
/// Rounds that differ by so few packets were sent alike.
const FEW: i64 = 8;

/// What is kept of a run that has ended.
#[derive(Clone)]
pub struct Round {
    pub timeline: Timeline,
    pub origin: Origin,
    pub missing: u64,
}

/// A round's place: which recording it plays, and what to add to its numbers to get that one's.
#[derive(Clone, Copy)]
struct Placed<'a> {
    round: &'a Round,
    recording: usize,
    offset: i64,
}

impl Placed<'_> {
    fn first(&self) -> i64 {
        self.offset + self.round.timeline.lowest.number
    }

    fn last(&self) -> i64 {
        self.offset + self.round.timeline.highest.number
    }
}

/// Finds the rounds that have packets in common. The fullest come first, and so link the others.
fn place(rounds: &[Round]) -> Vec<Placed<'_>> {
    let key = |packet: &Packet| (packet.seq, packet.timestamp, packet.digest);
    let mut placed: Vec<_> = (0..)
        .zip(rounds)
        .map(|(recording, round)| Placed { round, recording, offset: 0 })
        .collect();
    let mut by_size: Vec<_> = placed.iter_mut().collect();
    by_size.sort_by_key(|placed| Reverse(placed.round.timeline.packets()));
    let mut known = HashMap::new();
    for placed in by_size {
        let timeline = &placed.round.timeline;
        let shared =
            timeline.marks().find_map(|mark| Some((*known.get(&key(&mark.packet))?, mark)));
        if let Some(((recording, position), mark)) = shared {
            (placed.recording, placed.offset) = (recording, position - mark.number);
        }
        for mark in timeline.marks() {
            known
                .entry(key(&mark.packet))
                .or_insert((placed.recording, placed.offset + mark.number));
        }
    }
    placed
}

#[derive(Default)]
pub struct Hidden {
    pub lost: u64,
    /// Rounds' starts of which nothing came.
    pub restarts: u64,
    /// Silences that may hold lost packets, and fit no count of them.
    pub uncountable: u64,
}

/// The end of one round and the start of the next.
struct Seam {
    last: i64,
    first: i64,
    silence_s: f64,
}

struct Recording<'a> {
    rounds: Vec<Placed<'a>>,
    models: Vec<Placed<'a>>,
    seams: Vec<Seam>,
    start: i64,
    end: i64,
    /// Whether several rounds show where it ends. One alone may just have been stopped later.
    has_an_end: bool,
    packet_s: f64,
    /// The sender's own silence between two rounds, where nothing is lost there.
    pause_s: Option<Range<f64>>,
}

fn sum(one: &Range<f64>, other: &Range<f64>) -> Range<f64> {
    one.start + other.start..one.end + other.end
}

fn is_about(silence_s: f64, due_s: &Range<f64>) -> bool {
    let slack_s = JITTER_S + DRIFT * silence_s;
    (due_s.start - slack_s..=due_s.end + slack_s).contains(&silence_s)
}

impl<'a> Recording<'a> {
    fn new(rounds: Vec<Placed<'a>>, seams: Vec<Seam>) -> Option<Self> {
        let start = rounds.iter().map(Placed::first).min()?;
        let end = rounds.iter().map(Placed::last).max()?;
        let mut models = rounds.clone();
        models.sort_by_key(|model| model.round.missing as i64 - model.round.timeline.packets());
        models.truncate(MODELS);
        let fullest = &models[0].round.timeline;
        let whole = seams.iter().filter(|seam| end - seam.last + seam.first - start <= FEW);
        let packet_s = fullest.seconds() / fullest.packets() as f64;
        // One seam that lacks packets says nothing about itself.
        let is_telling = |seam: &&Seam| seams.len() > 1 || (seam.last, seam.first) == (end, start);
        let shortest =
            whole.filter(is_telling).min_by(|one, other| one.silence_s.total_cmp(&other.silence_s));
        Some(Self {
            has_an_end: rounds.iter().filter(|round| end - round.last() <= FEW).count() > 1,
            pause_s: shortest.map(|seam| {
                let absent = end - seam.last + seam.first - start;
                (seam.silence_s - absent as f64 * packet_s).max(0.0)..seam.silence_s
            }),
            packet_s,
            rounds,
            models,
            seams,
            start,
            end,
        })
    }

    /// Returns how long that part takes, by the rounds that have it. An outage only adds to that.
    fn seconds_between(&self, from: i64, to: i64, except: Option<&Round>) -> Option<Range<f64>> {
        if from == to {
            return Some(0.0..0.0);
        }
        let is_other = |model: &&Placed| except.is_none_or(|own| !std::ptr::eq(own, model.round));
        let times = self.models.iter().filter(is_other).filter_map(|model| {
            let lacking = (model.first() - from).max(0) + (to - model.last()).max(0);
            let time = model.round.timeline.seconds_between(from - model.offset, to - model.offset);
            (lacking <= FEW).then_some((lacking, time))
        });
        let times: Vec<_> = times.collect();
        // A few packets may take long, so a round that lacks some counts only against an outage.
        let shortest_s = times.iter().map(|(_, time)| time.end).reduce(f64::min)?;
        let longest_s = shortest_s + self.rounds_least_s() / 2.0;
        let (lacking, time) = times
            .into_iter()
            .filter(|(_, time)| time.end <= longest_s)
            .min_by(|one, other| one.0.cmp(&other.0).then(one.1.end.total_cmp(&other.1.end)))?;
        Some(time.start..time.end + lacking as f64 * self.packet_s)
    }

    /// Returns a time that a round takes at least.
    fn rounds_least_s(&self) -> f64 {
        let fullest = &self.models[0].round.timeline;
        let outages = fullest.silences.iter().filter(|silence| silence.to != silence.from + 1);
        fullest.seconds() - outages.map(|silence| silence.seconds).sum::<f64>()
    }

    fn pause_s(&self) -> Range<f64> {
        self.pause_s.clone().unwrap_or(0.0..self.packet_s)
    }

    /// Returns how many whole rounds, besides the time that is due, make up the silence.
    fn rounds_in(&self, silence_s: f64, due_s: &Range<f64>) -> Option<u64> {
        if is_about(silence_s, due_s) {
            return Some(0);
        }
        let period_s = sum(&self.seconds_between(self.start, self.end, None)?, &self.pause_s());
        let rounds = ((silence_s - due_s.start) / period_s.end).round();
        let total_s = sum(due_s, &(rounds * period_s.start..rounds * period_s.end));
        let is_sharp = total_s.end - total_s.start + 2.0 * DRIFT * silence_s < period_s.start;
        (rounds >= 1.0 && is_sharp && is_about(silence_s, &total_s)).then_some(rounds as u64)
    }

    fn count(&self, hidden: &mut Hidden, absent: i64, rounds: u64) {
        hidden.lost += absent as u64 + rounds * (self.end - self.start + 1) as u64;
        hidden.restarts += rounds;
    }

    /// The packets that other rounds have at a seam are lost, if the silence is as long as they
    /// would have taken. A sender that was stopped sooner leaves no such silence.
    fn examine_seam(&self, seam: &Seam, hidden: &mut Hidden) {
        let (tail, head) = (self.end - seam.last, seam.first - self.start);
        let tail_s = self.seconds_between(seam.last, self.end, None);
        let head_s = self.seconds_between(self.start, seam.first, None);
        let due_s = tail_s.zip(head_s).map(|(tail, head)| sum(&sum(&tail, &head), &self.pause_s()));
        let rounds = due_s.as_ref().and_then(|due_s| self.rounds_in(seam.silence_s, due_s));
        let is_too_short = due_s.is_some_and(|due_s| seam.silence_s < due_s.start);
        match rounds {
            // It may as well have been stopped, and have waited about that long.
            Some(0) if head == 0 && tail > SMALL_STEP && !self.has_an_end => {
                hidden.uncountable += 1
            }
            Some(0) => self.count(hidden, tail + head, 0),
            // Only the time suggests that whole rounds are missing.
            Some(_) if tail + head == 0 => hidden.uncountable += u64::from(self.pause_s.is_some()),
            Some(rounds) if head > FEW || (self.has_an_end && self.pause_s.is_some()) => {
                self.count(hidden, tail + head, rounds)
            }
            // No sender begins in the middle of its recording, but it may be stopped there.
            _ if head > SMALL_STEP || (head > FEW && tail > 0) => hidden.uncountable += 1,
            _ if tail <= FEW && self.has_an_end && self.pause_s.is_some() => {
                self.count(hidden, tail + head, 0)
            }
            _ if tail > 0 && self.has_an_end && !is_too_short => hidden.uncountable += 1,
            _ => self.count(hidden, head, 0),
        }
    }

    /// A silence within a round may have gone on into a later round.
    fn examine_silence(&self, placed: &Placed, silence: &Silence, hidden: &mut Hidden) {
        let (from, to) = (placed.offset + silence.from, placed.offset + silence.to);
        let least_s = self.rounds_least_s() / 2.0;
        if silence.seconds <= least_s.max(JITTER_S) {
            return;
        }
        // Old packets that end a silence have been taken for duplicates.
        let due_s = self.seconds_between(from, to, Some(placed.round)).filter(|_| to > from);
        let Some(due_s) = due_s else {
            hidden.uncountable += u64::from(to != from + 1);
            return;
        };
        match self.rounds_in(silence.seconds, &due_s) {
            Some(0) => {}
            Some(rounds) if to > from + 1 => self.count(hidden, 0, rounds),
            Some(_) => hidden.uncountable += 1,
            None if to == from + 1 || silence.seconds < due_s.end + least_s => {}
            None => hidden.uncountable += 1,
        }
    }
}

/// Returns what the numbers of these runs do not show, if they are rounds of a loop.
pub fn hidden_loss(rounds: &mut [Round]) -> Hidden {
    let mut hidden = Hidden::default();
    rounds.sort_by_key(|round| round.timeline.lowest.packet.at_ns);
    let placed = if rounds.len() > 1 { place(rounds) } else { return hidden };
    let mut recordings: HashMap<usize, (Vec<Placed>, Vec<Seam>)> = HashMap::new();
    for round in &placed {
        recordings.entry(round.recording).or_default().0.push(*round);
    }
    for pair in placed.windows(2).filter(|pair| pair[1].round.origin != Origin::Unknown) {
        let (before, after) = (&pair[0].round.timeline, &pair[1].round.timeline);
        let silence_s = after.lowest.packet.seconds_from(&before.highest.packet);
        let seam = Seam { last: pair[0].last(), first: pair[1].first(), silence_s };
        let lingered_s = seconds(before.latest_ns - before.highest.packet.at_ns);
        if pair[0].recording == pair[1].recording {
            let head = after.lowest.packet.step_from(&before.lowest.packet);
            // What seemed to be duplicates may have been the start of the next round.
            hidden.uncountable += u64::from(lingered_s > JITTER_S && head > FEW);
            recordings.entry(pair[0].recording).or_default().1.push(seam);
        } else if pair[1].round.origin == Origin::Replay
            && (before.may_slip_through(after) || after.may_slip_through(before))
        {
            // Too little of a round came to place it.
            hidden.uncountable += 1;
        }
    }
    let loops = recordings.into_values().filter(|(rounds, _)| rounds.len() > 1);
    for recording in loops.filter_map(|(rounds, seams)| Recording::new(rounds, seams)) {
        recording.seams.iter().for_each(|seam| recording.examine_seam(seam, &mut hidden));
        for placed in &recording.rounds {
            for silence in &placed.round.timeline.silences {
                recording.examine_silence(placed, silence, &mut hidden);
            }
        }
    }
    hidden
}
