//! What became of each datagram that reached one of the host's ports. Pure.
//!
//! An arrival waits here until its copy has come or is overdue, and the host's memberships at its
//! time are known.

use super::copies::{Accepted, fingerprint};
use super::history::{History, Probe};
use crate::payload::FlowId;
use crate::payload::spells::Memberships;
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, VecDeque};

/// How long the stack may take over a datagram on a busy machine.
const COPY_WITHIN_NS: i64 = 500_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Sent,
    /// The stack accepted it, or was no member and so had no say.
    Arrived,
    /// The stack was a member, and dropped it.
    Dropped,
    /// The stack accepted it, and no socket was bound to its port.
    NoSocket,
}

#[derive(Clone, Copy)]
pub struct Datagram {
    /// Its place among the order's ports.
    pub device: usize,
    pub id: FlowId,
    pub at_ns: i64,
    pub phase: u8,
    pub length: usize,
    /// IP's identification.
    pub number: u32,
    pub ttl: u8,
}

struct Arrival {
    datagram: Datagram,
    payload: Vec<u8>,
    copy: Accepted,
    has_copy: bool,
    /// Copies were lost about then, so the lack of one says nothing.
    is_in_doubt: bool,
}

#[derive(Default)]
pub struct Delivery {
    pub history: History,
    waiting: VecDeque<Arrival>,
    /// The copies whose frames have not been seen, each with how many are just like it.
    unclaimed: BTreeMap<Accepted, u32>,
    pub overflows: u64,
    overflowed_until_ns: i64,
    now_ns: i64,
}

fn claim(unclaimed: &mut BTreeMap<Accepted, u32>, copy: Accepted) -> bool {
    let Entry::Occupied(mut entry) = unclaimed.entry(copy) else { return false };
    *entry.get_mut() -= 1;
    if *entry.get() == 0 {
        entry.remove();
    }
    true
}

/// Claims a copy with another time, as for the first packets after time stamps are turned on.
fn claim_nearby(unclaimed: &mut BTreeMap<Accepted, u32>, copy: Accepted) -> bool {
    let [from, to] = [-COPY_WITHIN_NS / 2, COPY_WITHIN_NS / 2]
        .map(|shift_ns| Accepted { at_ns: copy.at_ns + shift_ns, ..copy });
    let found = unclaimed.range(from..to).next().map(|(nearby, _)| *nearby);
    found.is_some_and(|nearby| claim(unclaimed, nearby))
}

impl Delivery {
    pub fn take_arrival(&mut self, datagram: Datagram, payload: &[u8]) {
        let Datagram { device, id, at_ns, .. } = datagram;
        let fingerprint = fingerprint(device, id.source, id.destination, payload);
        self.waiting.push_back(Arrival {
            datagram,
            payload: payload.to_vec(),
            copy: Accepted { fingerprint, at_ns },
            has_copy: false,
            is_in_doubt: false,
        });
    }

    /// Takes the copies up to now. `overflows` counts all that have ever found no room.
    pub fn take_copies(&mut self, copies: Vec<Accepted>, overflows: u64, now_ns: i64) {
        copies.into_iter().for_each(|copy| *self.unclaimed.entry(copy).or_default() += 1);
        if overflows > self.overflows {
            (self.overflows, self.overflowed_until_ns) = (overflows, now_ns + COPY_WITHIN_NS);
        }
        self.now_ns = now_ns;
        for arrival in self.waiting.iter_mut().filter(|arrival| !arrival.has_copy) {
            arrival.has_copy = claim(&mut self.unclaimed, arrival.copy);
            arrival.is_in_doubt |= arrival.copy.at_ns <= self.overflowed_until_ns;
        }
    }

    /// Hands over, in order, the arrivals whose fate is known.
    pub fn settle(
        &mut self,
        known_until_ns: i64,
        mut take: impl FnMut(&Datagram, &[u8], Fate, &Memberships) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let probes = self.waiting.iter().map(|arrival| Probe {
            at_ns: arrival.datagram.at_ns,
            source: arrival.datagram.id.source.ip(),
            group: arrival.datagram.id.destination.ip(),
            is_accepted: arrival.has_copy,
        });
        let settled_until_ns = self.history.settle(known_until_ns, probes);
        while let Some(arrival) = self.waiting.front() {
            let Datagram { id, at_ns, .. } = arrival.datagram;
            // It lies ahead only if the clock has been set back since, and then waiting is no use.
            let is_ahead = at_ns > self.now_ns;
            if at_ns >= settled_until_ns && !is_ahead {
                break;
            }
            let fate = if !self.history.is_member(id.destination.ip(), id.source.ip(), at_ns) {
                Fate::Arrived
            } else if !arrival.has_copy && at_ns + COPY_WITHIN_NS > known_until_ns && !is_ahead {
                break;
            } else if !(arrival.has_copy
                || arrival.is_in_doubt
                || claim_nearby(&mut self.unclaimed, arrival.copy))
            {
                Fate::Dropped
            } else if self.history.lacks_socket(id.destination, at_ns) {
                Fate::NoSocket
            } else {
                Fate::Arrived
            };
            take(&arrival.datagram, &arrival.payload, fate, &self.history.memberships)?;
            self.waiting.pop_front();
        }
        let oldest_ns = self.waiting.front().map_or(i64::MAX, |arrival| arrival.datagram.at_ns);
        let needed_from_ns = oldest_ns.min(settled_until_ns).saturating_sub(COPY_WITHIN_NS);
        self.unclaimed.retain(|copy, _| copy.at_ns >= needed_from_ns);
        self.history.forget_before(needed_from_ns);
        Ok(())
    }
}
