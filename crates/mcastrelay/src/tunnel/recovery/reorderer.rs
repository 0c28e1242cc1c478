//! The receiving end of recovery: asks for what is missing, and holds what came after it.

use super::{MAX_BUFFER_BYTES, Payload};
use crate::outbox::Counters;
use crate::tunnel::wire::{Control, Run};
use crate::{Reason, Time};
use std::collections::{BTreeMap, BTreeSet};

/// So that a request fits the smallest datagram.
const RUNS_PER_REQUEST: usize = 32;
/// Loss may come in bursts of datagrams, and few others go this way to use a burst up.
const MAX_REQUEST_COPIES: u32 = 4;
/// The limit on gaps and on deadlines, which notes can add without adding bytes.
const MAX_ENTRIES: usize = 1 << 17;

#[derive(Clone, Copy)]
struct Gap {
    end: u64,
    noticed_at: Time,
    ask_at: Time,
    asks: u32,
}

struct Held {
    payload: Payload<Box<[u8]>>,
    came_at: Time,
}

pub struct Reorderer {
    allowed: Time,
    /// The number to hand on next, and the lowest that is not known to have been sent.
    next: u64,
    known: u64,
    /// By their first number.
    gaps: BTreeMap<u64, Gap>,
    held: BTreeMap<u64, Held>,
    held_bytes: usize,
    /// At that time, nothing below that number is waited for any longer.
    deadlines: BTreeSet<(Time, u64)>,
    given_up_below: u64,
    /// How late the path has been seen to bring datagrams that were only overtaken.
    reordering: Time,
    ask_at: Time,
    owes_answer: bool,
}

impl Reorderer {
    pub fn new(allowed: Time) -> Self {
        Self {
            allowed,
            next: 0,
            known: 0,
            gaps: BTreeMap::new(),
            held: BTreeMap::new(),
            held_bytes: 0,
            deadlines: BTreeSet::new(),
            given_up_below: 0,
            reordering: Time::ZERO,
            ask_at: Time::MAX,
            owes_answer: false,
        }
    }

    pub fn due(&self) -> Time {
        self.ask_at.min(self.deadlines.first().map_or(Time::MAX, |(at, _)| *at))
    }

    /// Notes that all numbers below `end` have been sent.
    fn open_gap(&mut self, end: u64, now: Time) {
        if end > self.known {
            let ask_at = now + self.reordering;
            self.gaps.insert(self.known, Gap { end, noticed_at: now, ask_at, asks: 0 });
            (self.known, self.ask_at) = (end, self.ask_at.min(ask_at));
        }
    }

    /// Takes a number out of its gap, and returns the gap if it was in one.
    fn fill(&mut self, number: u64) -> Option<Gap> {
        let (&first, &gap) =
            self.gaps.range(..=number).next_back().filter(|(_, gap)| number < gap.end)?;
        self.gaps.remove(&first);
        for (first, end) in [(first, number), (number + 1, gap.end)] {
            if first < end {
                self.gaps.insert(first, Gap { end, ..gap });
            }
        }
        Some(gap)
    }

    /// Takes a datagram, and says whether to hand it on now. Call `pop` afterwards.
    pub fn accept(
        &mut self,
        number: u64,
        payload: Payload<&[u8]>,
        is_resent: bool,
        now: Time,
        counters: &mut Counters,
    ) -> bool {
        if number >= self.known {
            self.open_gap(number, now);
            self.known = number + 1;
        } else if let Some(gap) = self.fill(number) {
            self.reordering = match is_resent {
                true => self.reordering * 15 / 16,
                false => self.reordering.max((now - gap.noticed_at) * 5 / 4).min(self.allowed / 4),
            };
        } else {
            return false;
        }
        counters.recovered += u64::from(is_resent);
        if number == self.next {
            self.next += 1;
            return true;
        }
        self.deadlines.insert((now + self.allowed.saturating_sub(payload.spent), number));
        self.held_bytes += payload.held_bytes();
        self.held.insert(number, Held { payload: payload.copied(), came_at: now });
        false
    }

    /// Takes the sender's note of what it still has, and of how far it has come.
    pub fn handle_note(&mut self, oldest: u64, next: u64, now: Time) {
        if next > self.known {
            self.open_gap(next, now);
            self.deadlines.insert((now + self.allowed, next));
        }
        self.given_up_below = self.given_up_below.max(oldest.min(self.known));
        (self.owes_answer, self.ask_at) = (true, now);
    }

    /// Stops waiting for anything, as when the link ends.
    pub fn give_up(&mut self) {
        self.given_up_below = self.known;
    }

    /// Returns the next datagram that need wait no longer, with its number.
    pub fn pop(&mut self, now: Time, counters: &mut Counters) -> Option<(u64, Payload<Box<[u8]>>)> {
        while let Some(&(at, number)) = self.deadlines.first() {
            if at > now && number > self.next && self.deadlines.len() <= MAX_ENTRIES {
                break;
            }
            self.given_up_below = self.given_up_below.max(number);
            self.deadlines.pop_first();
        }
        while let Some(gap) = self.gaps.get(&self.next).copied() {
            let is_full = self.held_bytes > MAX_BUFFER_BYTES || self.gaps.len() > MAX_ENTRIES;
            let end = if is_full { gap.end } else { gap.end.min(self.given_up_below) };
            if end <= self.next {
                return None;
            }
            self.gaps.remove(&self.next);
            if end < gap.end {
                self.gaps.insert(end, gap);
            }
            counters.count(Reason::Unrecovered, end - self.next);
            self.next = end;
        }
        let (number, Held { mut payload, came_at }) = self.held.pop_first()?;
        self.held_bytes -= payload.held_bytes();
        payload.spent += now - came_at;
        self.next = number + 1;
        Some((number, payload))
    }

    /// Sends the requests that are due.
    pub fn ask(&mut self, retry_gap: Time, now: Time, mut send: impl FnMut(&Control)) {
        if now < self.ask_at {
            return;
        }
        let (mut runs, mut copies) = (Vec::new(), 1);
        self.ask_at = Time::MAX;
        for (&first, gap) in &mut self.gaps {
            if gap.ask_at <= now {
                (gap.asks, gap.ask_at) = (gap.asks + 1, now + retry_gap);
                copies = copies.max(gap.asks.min(MAX_REQUEST_COPIES));
                runs.push(Run { first, count: gap.end - first });
            }
            self.ask_at = self.ask_at.min(gap.ask_at);
        }
        if std::mem::take(&mut self.owes_answer) && runs.is_empty() {
            send(&Control::Missing { known: self.known, runs: Vec::new() });
        }
        for runs in runs.chunks(RUNS_PER_REQUEST) {
            let request = Control::Missing { known: self.known, runs: runs.into() };
            (0..copies).for_each(|_| send(&request));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_number_is_handed_on_in_order_or_counted_and_none_waits_too_long() {
        let (mut random, allowed) = (fastrand::Rng::with_seed(1), Time::from_millis(50));
        let (mut reorderer, mut counters) = (Reorderer::new(allowed), Counters::default());
        let mut handed_on = Vec::new();
        for step in 0..20_000u64 {
            let (now, spent) = (Time::from_millis(step), Time::from_millis(random.u64(..30)));
            let number = step.saturating_sub(random.u64(..80) * random.u64(..2));
            let payload = Payload { bytes: &number.to_be_bytes()[..], is_piece: false, spent };
            if step % 97 == 0 {
                reorderer.handle_note(step.saturating_sub(40), step, now);
            }
            if reorderer.accept(number, payload, random.bool(), now, &mut counters) {
                handed_on.push(number);
            }
            if step == 19_999 {
                reorderer.give_up();
            }
            while let Some((number, payload)) = reorderer.pop(now, &mut counters) {
                assert!(*payload.bytes == number.to_be_bytes() && payload.spent <= allowed);
                handed_on.push(number);
            }
        }
        assert!(handed_on.len() > 10_000 && handed_on.is_sorted_by(|one, next| one < next));
        let given_up = counters.drops()[&Reason::Unrecovered];
        assert_eq!(handed_on.len() as u64 + given_up, reorderer.known);
        assert_eq!((reorderer.held_bytes, reorderer.gaps.len()), (0, 0));
    }

    #[test]
    fn a_full_buffer_gives_up_the_oldest_gap() {
        let (mut reorderer, mut counters) = (Reorderer::new(Time::MAX / 2), Counters::default());
        let payload = Payload { bytes: &[0; 1400][..], is_piece: false, spent: Time::ZERO };
        for number in (1..100_000).step_by(2) {
            reorderer.accept(number, payload, false, Time::ZERO, &mut counters);
            while reorderer.pop(Time::ZERO, &mut counters).is_some() {}
            assert!(reorderer.held_bytes <= MAX_BUFFER_BYTES);
        }
        assert_eq!(reorderer.held.len(), MAX_BUFFER_BYTES / payload.held_bytes());
    }
}
