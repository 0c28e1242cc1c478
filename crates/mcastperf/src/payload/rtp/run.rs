//! The packets from one start of a sender: which numbers came, and where another packet would fit.

use super::pace::{Jump, Pace};
use super::packet::{MAX_DROPOUT, Packet, SMALL_STEP};
use super::timeline::Timeline;
use std::collections::{BTreeMap, VecDeque};

/// A number further back than this could as well lie ahead.
const REMEMBERED: i64 = 1 << 15;

/// A packet's place. Numbers count from the run's first packet, and do not wrap.
#[derive(Clone, Copy, PartialEq)]
pub enum Fit {
    /// A small step ahead, in so many ticks.
    Next {
        step: i64,
        ticks: i64,
    },
    /// The same number, timestamp and payload as a packet that came.
    Copy(i64),
    /// A number that has not come, with a timestamp that suits it. It may lie before the first.
    Vacant(i64),
    Nowhere,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    /// Listening began, or an outage ended that could not be counted.
    Unknown,
    Restart,
    /// A restart with packets that the run before had too.
    Replay,
}

#[derive(Clone, Copy)]
struct Seen {
    number: i64,
    timestamp: u32,
    digest: u32,
}

impl Seen {
    fn new(number: i64, packet: &Packet) -> Self {
        Self { number, timestamp: packet.timestamp, digest: packet.digest }
    }
}

#[derive(Clone)]
pub struct Run {
    pub highest: Packet,
    pub highest_number: i64,
    pub pace: Pace,
    pub origin: Origin,
    /// Numbers between the first and the highest that have not come, resent or not.
    pub missing: u64,
    pub timeline: Timeline,
    /// Missing numbers that came under another SSRC, with that SSRC.
    pub repairs: BTreeMap<i64, u32>,
    /// The latest packets, in order.
    seen: VecDeque<Seen>,
}

impl Run {
    pub fn new(first: &Packet, origin: Origin) -> Self {
        Self {
            highest: *first,
            highest_number: 0,
            pace: Pace::default(),
            origin,
            missing: 0,
            timeline: Timeline::new(first),
            repairs: BTreeMap::new(),
            seen: VecDeque::from([Seen::new(0, first)]),
        }
    }

    pub fn fit(&self, packet: &Packet) -> Fit {
        let step = packet.step_from(&self.highest);
        if step <= 0 {
            return self.fit_behind(self.highest_number + step, packet);
        } else if step > SMALL_STEP || self.pace.is_long_silence(packet.at_ns - self.highest.at_ns)
        {
            return Fit::Nowhere;
        }
        let ticks = self.pace.ticks_run(&self.highest, packet);
        ticks.map_or(Fit::Nowhere, |ticks| Fit::Next { step, ticks })
    }

    fn place_of(&self, number: i64) -> usize {
        self.seen.partition_point(|seen| seen.number < number)
    }

    fn fit_behind(&self, number: i64, packet: &Packet) -> Fit {
        // Where timestamps stand still, they cannot tell an old number from one that has wrapped.
        if self.pace.is_long_silence(packet.at_ns - self.highest.at_ns)
            && self.pace.clock_rate(packet).is_none()
        {
            return Fit::Nowhere;
        }
        let place = self.place_of(number);
        let after = self.seen[place];
        if after.number == number {
            let is_same = (after.timestamp, after.digest) == (packet.timestamp, packet.digest);
            return if is_same { Fit::Copy(number) } else { Fit::Nowhere };
        }
        let slack = self.pace.tick_slack(packet);
        let ticks_early = -packet.ticks_from(after.timestamp);
        let is_not_too_old = match place.checked_sub(1) {
            Some(before) => packet.ticks_from(self.seen[before].timestamp) >= -slack,
            None => {
                let packets_early = after.number - number;
                let early_s = packets_early as f64 / self.pace.packets_per_second();
                packets_early < MAX_DROPOUT
                    && ticks_early as f64 <= slack as f64 * (1.0 + 2.0 * early_s)
            }
        };
        if is_not_too_old && ticks_early >= -slack { Fit::Vacant(number) } else { Fit::Nowhere }
    }

    pub fn judge(&self, packet: &Packet, later: impl Iterator<Item = Packet> + Clone) -> Jump {
        self.pace.judge(&self.highest, packet, later)
    }

    /// Takes the new highest packet. `ticks` is `None` if the clock has jumped.
    pub fn advance(&mut self, packet: &Packet, step: i64, ticks: Option<i64>) {
        self.timeline.take(self.highest_number + step, packet);
        self.pace.take(&self.highest, packet, step, ticks);
        self.highest = *packet;
        self.highest_number += step;
        self.missing += step as u64 - 1;
        // One older packet stays, as the neighbour of the numbers after it.
        let oldest = self.highest_number - REMEMBERED;
        while self.seen.get(1).is_some_and(|seen| seen.number < oldest) {
            self.seen.pop_front();
        }
        self.seen.push_back(Seen::new(self.highest_number, packet));
        while self.repairs.first_key_value().is_some_and(|(number, _)| *number < oldest) {
            self.repairs.pop_first();
        }
    }

    /// Takes a late packet at its vacant number.
    pub fn fill(&mut self, packet: &Packet, number: i64) {
        let place = self.place_of(number);
        self.seen.insert(place, Seen::new(number, packet));
        self.timeline.take(number, packet);
        // Numbers before the first are not owed: they may have come before anyone listened.
        self.missing -= u64::from(number > 0);
    }
}
