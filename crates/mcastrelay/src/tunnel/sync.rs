//! Tells a neighbour of changes to the tables, in order and until it has them.

use super::wire::{self, Control};
use crate::Time;
use crate::tables::{Change, Topic};
use std::collections::{BTreeSet, VecDeque};

const MAX_IN_FLIGHT: usize = 16;
/// With all headers, a batch fits a path of 1,280 bytes.
const BATCH_BYTES: usize = 1180;
/// News of peers leaves at once this many times, and then at a pace. Otherwise N peers that start
/// together would send N² datagrams.
const BURST: u32 = 24;

#[derive(Default)]
pub struct Sync {
    /// What the neighbour has not been told yet. Its value is looked up when it is sent.
    pub stale: BTreeSet<Topic>,
    in_flight: VecDeque<Vec<u8>>,
    acknowledged: u64,
    retransmit_at: Time,
    retransmits: u32,
    /// When the whole burst may be used again.
    burst_refilled_at: Time,
    /// How many of the neighbour's batches have been applied.
    pub applied: u64,
}

impl Sync {
    pub fn acknowledge(&mut self, applied: u64, now: Time, retransmit_timeout: Time) {
        while self.acknowledged < applied && self.in_flight.pop_front().is_some() {
            self.acknowledged += 1;
            (self.retransmit_at, self.retransmits) = (now + retransmit_timeout, 0);
        }
    }

    fn next_batch_at(&self, pace: Time) -> Option<Time> {
        match self.stale.first().filter(|_| self.in_flight.len() < MAX_IN_FLIGHT)? {
            Topic::Group(_) => Some(Time::ZERO),
            Topic::Peer(_) => Some(self.burst_refilled_at.saturating_sub(pace * BURST)),
        }
    }

    /// Sends what is due, and returns when there is more.
    pub fn advance(
        &mut self,
        now: Time,
        retransmit_timeout: Time,
        pace: Time,
        look_up: impl Fn(Topic) -> Change,
        mut send: impl FnMut(&[u8]),
    ) -> Time {
        if now >= self.retransmit_at && !self.in_flight.is_empty() {
            self.in_flight.iter().for_each(|batch| send(batch));
            self.retransmits += 1;
            self.retransmit_at = now + retransmit_timeout * self.retransmits.min(8);
        }
        while self.next_batch_at(pace).is_some_and(|due| due <= now) {
            let (mut changes, mut bytes) = (Vec::new(), 0);
            while let Some(change) = self.stale.first().copied().map(&look_up) {
                bytes += wire::encode(&change).len();
                if bytes > BATCH_BYTES && !changes.is_empty() {
                    break;
                }
                changes.push(change);
                self.stale.pop_first();
            }
            if self.in_flight.is_empty() {
                self.retransmit_at = now + retransmit_timeout;
            }
            // A full batch could not have been saved by waiting.
            if self.stale.is_empty() {
                self.burst_refilled_at =
                    (self.burst_refilled_at.max(now) + pace).min(now + pace * (BURST + 1));
            }
            let number = self.acknowledged + self.in_flight.len() as u64;
            let batch = wire::encode(&Control::Changes { number, changes });
            send(&batch);
            self.in_flight.push_back(batch);
        }
        let retransmit_at = if self.in_flight.is_empty() { Time::MAX } else { self.retransmit_at };
        retransmit_at.min(self.next_batch_at(pace).unwrap_or(Time::MAX))
    }
}
