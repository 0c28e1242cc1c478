//! RTP's sequence numbers have 16 bits. This tells a loss from a wrap, and both from a restart.

use super::seconds;
use std::collections::VecDeque;

/// A number further away than this could as well lie on the other side.
const HALF_RANGE: i64 = 1 << 15;
/// A step of up to this size is never a restart.
const SMALL_STEP: i64 = 100;
/// RFC 3550's longest loss, for a stream whose timestamps cannot be read as time yet.
const MAX_DROPOUT: i64 = 3000;
/// Packets near each other have timestamps within this: 11 s of video.
const NEAR_TICKS: u32 = 1 << 20;

#[derive(Clone, Copy)]
pub struct Packet {
    pub seq: u16,
    pub timestamp: u32,
    pub at_ns: i64,
    pub clock_rate: Option<u32>,
}

#[derive(Clone, Copy)]
pub enum Order {
    /// The highest so far, after that many missing ones.
    Ahead(u64),
    Late,
    Duplicate,
    /// The sender has begun anew, or too many packets are missing to be counted.
    Anew,
    /// It has no place, unless the next packet follows it.
    Stray,
}

/// Packets from one start of the sender.
struct Run {
    first: Packet,
    highest: Packet,
    /// From the first to the highest.
    steps: i64,
    ticks: i64,
    /// The latest packets, as steps from the first and timestamps, in order.
    seen: VecDeque<(i64, u32)>,
    missing: u64,
}

pub fn ticks_between(earlier: u32, later: u32) -> i32 {
    later.wrapping_sub(earlier) as i32
}

impl Run {
    fn new(first: Packet) -> Self {
        let seen = VecDeque::from([(0, first.timestamp)]);
        Self { first, highest: first, steps: 0, ticks: 0, seen, missing: 0 }
    }

    fn span_s(&self) -> f64 {
        seconds(self.highest.at_ns - self.first.at_ns)
    }

    /// Says whether the sender's clock has run on up to this packet. One that restarts draws a new.
    fn has_run_on_to(&self, packet: &Packet) -> Option<bool> {
        let measured = (self.span_s() >= 1.0).then(|| self.ticks as f64 / self.span_s());
        let rate = measured.or(packet.clock_rate.map(f64::from))?;
        let silence_s = seconds(packet.at_ns - self.highest.at_ns);
        let ticks = f64::from(ticks_between(self.highest.timestamp, packet.timestamp));
        Some((ticks - rate * silence_s).abs() <= rate.abs() * (1.0 + silence_s / 4.0))
    }

    fn may_have_wrapped_before(&self, packet: &Packet) -> bool {
        let pps = self.steps as f64 / self.span_s().max(1.0);
        pps * seconds(packet.at_ns - self.highest.at_ns) >= HALF_RANGE as f64
    }

    fn take(&mut self, packet: Packet) -> Option<Order> {
        let step = i64::from(packet.seq.wrapping_sub(self.highest.seq) as i16);
        if step != 1 && self.may_have_wrapped_before(&packet) {
            return None;
        } else if step <= 0 {
            return self.take_behind(self.steps + step, packet.timestamp);
        } else if step > SMALL_STEP && !self.has_run_on_to(&packet).unwrap_or(step < MAX_DROPOUT) {
            return None;
        }
        self.steps += step;
        self.ticks += i64::from(ticks_between(self.highest.timestamp, packet.timestamp));
        self.highest = packet;
        self.seen.push_back((self.steps, packet.timestamp));
        while self.seen.front().is_some_and(|(number, _)| self.steps - number > HALF_RANGE) {
            self.seen.pop_front();
        }
        self.missing += step as u64 - 1;
        Some(Order::Ahead(step as u64 - 1))
    }

    fn take_behind(&mut self, number: i64, timestamp: u32) -> Option<Order> {
        let place = self.seen.partition_point(|(other, _)| *other < number);
        let (next_number, next_timestamp) = self.seen[place];
        if next_number == number {
            return (next_timestamp == timestamp).then_some(Order::Duplicate);
        }
        let is_near = ticks_between(next_timestamp, timestamp).unsigned_abs() < NEAR_TICKS;
        if number < 0 {
            // Those between it and the first may have come before anyone listened.
            return (is_near && -number < MAX_DROPOUT).then_some(Order::Late);
        } else if !is_near {
            return None;
        }
        self.seen.insert(place, (number, timestamp));
        self.missing -= 1;
        Some(Order::Late)
    }
}

/// The packets of one synchronisation source.
pub struct Sequence {
    run: Run,
    stray: Option<Packet>,
    missing_earlier: u64,
    pub restarts: u64,
    pub uncountable_gaps: u64,
    pub strays: u64,
}

impl Sequence {
    pub fn new(first: Packet) -> Self {
        let run = Run::new(first);
        Self { run, stray: None, missing_earlier: 0, restarts: 0, uncountable_gaps: 0, strays: 0 }
    }

    pub fn missing(&self) -> u64 {
        self.missing_earlier + self.run.missing
    }

    pub fn take(&mut self, packet: Packet) -> Order {
        let stray = self.stray.take();
        // Before the old run is asked: a new one may be about to overtake it.
        if let Some(first) = stray.filter(|stray| {
            (1..=SMALL_STEP).contains(&packet.seq.wrapping_sub(stray.seq).into())
                && ticks_between(stray.timestamp, packet.timestamp).unsigned_abs() < NEAR_TICKS
                && packet.seq != self.run.highest.seq.wrapping_add(1)
        }) {
            let is_outage = self.run.may_have_wrapped_before(&first)
                && self.run.has_run_on_to(&first) != Some(false);
            *if is_outage { &mut self.uncountable_gaps } else { &mut self.restarts } += 1;
            self.missing_earlier += self.run.missing;
            self.strays -= 1;
            self.run = Run::new(first);
            self.run.take(packet);
            return Order::Anew;
        }
        self.run.take(packet).unwrap_or_else(|| {
            self.stray = Some(packet);
            self.strays += 1;
            Order::Stray
        })
    }
}
