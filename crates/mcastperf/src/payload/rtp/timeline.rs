//! When a run's packets came: a thinned sample of them, and its longest silences.

use super::packet::Packet;
use std::ops::Range;

const MAX_MARKS: usize = 256;
const MAX_SILENCES: usize = 16;

/// A packet, and its number within its run.
#[derive(Clone, Copy)]
pub struct Mark {
    pub number: i64,
    pub packet: Packet,
}

#[derive(Clone, Copy)]
pub struct Silence {
    /// The highest number before it, and the number that ended it.
    pub from: i64,
    pub to: i64,
    pub seconds: f64,
}

#[derive(Clone)]
pub struct Timeline {
    pub lowest: Mark,
    pub highest: Mark,
    /// Those whose sequence number is a multiple of `2^thinnings`, so that the rounds of a loop
    /// keep the same ones.
    sample: Vec<Mark>,
    thinnings: u32,
    /// The longest is first.
    pub silences: Vec<Silence>,
    pub latest_ns: i64,
}

impl Timeline {
    pub fn new(first: &Packet) -> Self {
        let mark = Mark { number: 0, packet: *first };
        Self {
            lowest: mark,
            highest: mark,
            sample: Vec::new(),
            thinnings: 0,
            silences: Vec::new(),
            latest_ns: first.at_ns,
        }
    }

    /// Takes any packet of the run after the first, late ones and duplicates too.
    pub fn take(&mut self, number: i64, packet: &Packet) {
        let seconds = crate::payload::seconds(packet.at_ns - self.latest_ns);
        self.latest_ns = packet.at_ns;
        if self.silences.get(MAX_SILENCES - 1).is_none_or(|shortest| shortest.seconds < seconds) {
            self.silences.truncate(MAX_SILENCES - 1);
            let place = self.silences.partition_point(|longer| longer.seconds >= seconds);
            self.silences.insert(place, Silence { from: self.highest.number, to: number, seconds });
        }
        let mark = Mark { number, packet: *packet };
        if number < self.lowest.number {
            self.lowest = mark;
        } else if number > self.highest.number {
            self.highest = mark;
            self.offer(mark);
        }
    }

    fn offer(&mut self, mark: Mark) {
        let first_seq = i64::from(self.lowest.packet.seq) - self.lowest.number;
        let is_kept =
            |mark: &Mark, thinnings| (first_seq + mark.number).trailing_zeros() >= thinnings;
        if is_kept(&mark, self.thinnings) {
            self.sample.push(mark);
        }
        if self.sample.len() > MAX_MARKS {
            self.thinnings += 1;
            self.sample.retain(|mark| is_kept(mark, self.thinnings));
        }
    }

    pub fn marks(&self) -> impl Iterator<Item = &Mark> {
        [&self.lowest].into_iter().chain(&self.sample).chain([&self.highest])
    }

    /// Says whether it is so short that it could lie between two marks of the other.
    pub fn may_slip_through(&self, other: &Self) -> bool {
        self.packets() < 4 << other.thinnings
    }

    pub fn packets(&self) -> i64 {
        self.highest.number - self.lowest.number + 1
    }

    pub fn seconds(&self) -> f64 {
        self.highest.packet.seconds_from(&self.lowest.packet)
    }

    /// Returns the packets between which that number was due.
    fn around(&self, number: i64) -> (&Packet, &Packet) {
        let before = self.marks().take_while(|mark| mark.number <= number).last();
        let after = self.marks().find(|mark| mark.number >= number);
        (&before.unwrap_or(&self.lowest).packet, &after.unwrap_or(&self.highest).packet)
    }

    /// Returns the least and the most time that the stream took from one number to the other.
    pub fn seconds_between(&self, from: i64, to: i64) -> Range<f64> {
        let (from, to) = (self.around(from), self.around(to));
        to.0.seconds_from(from.1).max(0.0)..to.1.seconds_from(from.0).max(0.0)
    }
}
