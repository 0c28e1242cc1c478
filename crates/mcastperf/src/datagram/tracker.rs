//! Follows a stream as it arrives, to know when it is over and how many packets it had.

use crate::datagram::packet::{Kind, Stamp};
use crate::output::Warning;
use crate::stats::SeqSet;
use std::ops::Range;
use std::time::Duration;

pub struct Tracker {
    /// Packets before this one were sent before the receiver joined.
    first_expected: u32,
    count: u32,
    count_is_final: bool,
    next_seq: u32,
    seen: SeqSet,
    pub pps: f64,
    is_poisson: bool,
}

impl Tracker {
    /// Starts from the first packet, which came `since_join` after the receiver joined.
    pub fn new(first: &Stamp, since_join: Duration) -> Self {
        let pps = f64::from(first.pps);
        // A sender is never ahead of its schedule, so no more than this left since the join.
        let mean = since_join.as_secs_f64() * pps * 1.01;
        let sent_since_join =
            (mean + if first.is_poisson { 6.0 * mean.sqrt() + 6.0 } else { 0.0 }).ceil() as u32;
        Self {
            first_expected: first.seq.saturating_sub(sent_since_join),
            count: first.count,
            count_is_final: false,
            next_seq: 0,
            seen: SeqSet::default(),
            pps,
            is_poisson: first.is_poisson,
        }
    }

    pub fn note(&mut self, stamp: &Stamp) {
        self.count_is_final |= stamp.kind == Kind::End;
        if stamp.kind == Kind::Test {
            self.seen.insert(stamp.seq);
            self.first_expected = self.first_expected.min(stamp.seq);
            self.next_seq = self.next_seq.max(stamp.seq + 1);
        }
        self.count = self.count.min(stamp.count).max(self.next_seq);
    }

    pub fn distinct(&self) -> u32 {
        self.seen.len()
    }

    pub fn is_complete(&self) -> bool {
        self.distinct() == self.count - self.first_expected
    }

    /// Returns how long the sender needs for the packets after the newest one seen.
    pub fn time_left(&self) -> Duration {
        let unsent = f64::from(if self.count_is_final { 0 } else { self.count - self.next_seq });
        let chance = if self.is_poisson { 15.0 * unsent.sqrt() } else { 0.0 };
        Duration::from_secs_f64((unsent + chance) / self.pps)
    }

    /// Returns the sequence numbers that this receiver should have had, and warnings about them.
    pub fn expected(&self, interrupted: bool) -> (Range<u32>, Vec<Warning>) {
        let mut warnings = Vec::new();
        let mut warn = |code, message| warnings.push(Warning::new(code, message));
        let (first, tail) = (self.first_expected, self.count - self.next_seq);
        if first > 0 {
            warn(
                "joined_late",
                format!(
                    "About {first} packets were sent before the receiver joined, and are not counted."
                ),
            );
        }
        if tail > 0 && !self.count_is_final {
            if interrupted {
                warn(
                    "interrupted",
                    format!(
                        "The receiver was stopped before the last {tail} packets, which are not counted."
                    ),
                );
                return (first..self.next_seq, warnings);
            }
            warn(
                "tail_missing",
                format!(
                    "The last {tail} packets are counted as lost. If the sender was killed, it never sent them."
                ),
            );
        }
        (first..self.count, warnings)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stamp(seq: u32, count: u32) -> Stamp {
        Stamp { seq, ..Stamp::new(1, count, 100.0) }
    }

    fn follow(since_join_ms: u64, stamps: &[Stamp]) -> Tracker {
        let mut tracker = Tracker::new(&stamps[0], Duration::from_millis(since_join_ms));
        stamps.iter().for_each(|stamp| tracker.note(stamp));
        tracker
    }

    #[test]
    fn lost_first_and_last_packets_are_owed() {
        let tracker = follow(500, &[stamp(3, 10), stamp(4, 10)]);
        assert_eq!(tracker.expected(false).0, 0..10);
        assert_eq!(tracker.time_left(), Duration::from_millis(50));
    }

    #[test]
    fn packets_from_before_the_join_are_not_owed() {
        assert_eq!(follow(5, &[stamp(700, 1000)]).expected(false).0, 699..1000);
    }

    #[test]
    fn failed_sends_and_an_early_end_shorten_the_stream() {
        assert_eq!(follow(500, &[stamp(0, 10), stamp(2, 8), stamp(1, 10)]).expected(false).0, 0..8);
        let ended = follow(500, &[stamp(0, 10), Stamp { kind: Kind::End, ..stamp(0, 1) }]);
        assert_eq!((ended.expected(false), ended.is_complete()), ((0..1, vec![]), true));
    }

    #[test]
    fn an_interrupted_receiver_does_not_call_the_future_lost() {
        assert_eq!(follow(500, &[stamp(0, 10), stamp(2, 10)]).expected(true).0, 0..3);
    }

    #[test]
    fn a_duplicate_does_not_complete_the_stream() {
        assert!(!follow(500, &[stamp(0, 2), stamp(0, 2)]).is_complete());
    }
}
