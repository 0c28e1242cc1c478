//! Late packets and duplicates that follow each other, as a second, slower path brings them.
//! Where the faster path ends, they must not be taken for a replay.

use super::lookahead::IN_ORDER;
use super::packet::{Packet, SMALL_STEP};
use crate::payload::SECOND_NS;

const MAX_TRAINS: usize = 4;
/// A train is a second path once so many of its packets have alternated with the stream's.
const SECOND_PATH_AFTER: u32 = 8;

#[derive(Clone)]
struct Train {
    last: Packet,
    /// The stream's highest number when the last packet came.
    beside: i64,
    alternations: u32,
    /// Up to this time, its packets have been looked at and are no replay.
    examined_until_ns: i64,
}

impl Train {
    fn is_followed_by(&self, packet: &Packet) -> bool {
        packet.step_from(&self.last).abs() <= SMALL_STEP
            && packet.at_ns - self.last.at_ns < SECOND_NS
    }
}

#[derive(Clone, Default)]
pub struct Trains(Vec<Train>);

impl Trains {
    /// Says whether the packet is known to be no replay.
    pub fn explain(&self, packet: &Packet) -> bool {
        self.0.iter().any(|train| {
            train.is_followed_by(packet)
                && (train.alternations >= SECOND_PATH_AFTER
                    || packet.at_ns <= train.examined_until_ns)
        })
    }

    /// Adds a straggler that came while the stream's highest number was `beside`.
    pub fn take(&mut self, packet: &Packet, beside: i64, examined_until_ns: i64) {
        if let Some(train) = self.0.iter_mut().find(|train| train.is_followed_by(packet)) {
            let is_next = (1..=IN_ORDER).contains(&packet.step_from(&train.last));
            train.alternations =
                train.alternations.saturating_add((is_next && beside != train.beside).into());
            train.examined_until_ns = train.examined_until_ns.max(examined_until_ns);
            (train.last, train.beside) = (*packet, beside);
            return;
        }
        self.0.retain(|train| packet.at_ns - train.last.at_ns < SECOND_NS);
        self.0.sort_by_key(|train| std::cmp::Reverse(train.alternations));
        self.0.truncate(MAX_TRAINS - 1);
        self.0.push(Train { last: *packet, beside, alternations: 0, examined_until_ns });
    }
}
