//! Keeps apart the copies of a stream that one interface shows from two sides of a router.
//!
//! Their TTLs or labels differ. But so do those of a stream before and after a failover, and its
//! outage must not vanish between two flows. So a flow that comes in several ways is analysed
//! whole and side by side, and the end shows which is right.

use super::frames::Headers;
use crate::payload::{Flow, Hints, Payload, SECOND_NS};
use xxhash_rust::xxh3::xxh3_64_with_seed;

const MAX_SIDES: usize = 256;
const REMEMBERED: usize = 1 << 16;
/// A router passes a packet on within this time.
const LONGEST_TRANSIT_NS: i64 = 2 * SECOND_NS;
/// Within a flow's first packets, a TTL that differs by one is another side, and no new route.
const FIRST_PACKETS: u64 = 64;
/// So many copies, if they are nearly the whole flow, leave no doubt.
const CERTAIN_COPIES: u64 = 10_000;

/// How a packet came, as far as that changes from hop to hop.
#[derive(Clone, Copy, PartialEq)]
pub struct Way {
    pub route: u32,
    pub ttl: u8,
    pub outer_ttl: u16,
    pub sender: Option<u64>,
}

impl Way {
    fn hops_from(&self, other: &Self) -> u16 {
        let all = |way: &Self| way.outer_ttl + u16::from(way.ttl);
        all(self).abs_diff(all(other))
    }
}

#[derive(Clone, Copy, Default)]
struct Sighting {
    identity: u64,
    at_ns: i64,
    side: usize,
}

/// The latest packets of all the flows that come in several ways, by their hashes.
#[derive(Default)]
pub struct Recent(Vec<Sighting>);

impl Recent {
    /// Notes a packet, and says whether another side has just had it.
    fn is_copy(&mut self, new: Sighting) -> bool {
        self.0.resize(REMEMBERED, Sighting::default());
        let old = std::mem::replace(&mut self.0[new.identity as usize % REMEMBERED], new);
        old.identity == new.identity
            && old.side != new.side
            && new.at_ns - old.at_ns < LONGEST_TRANSIT_NS
    }
}

struct Side {
    way: Way,
    packets: u64,
    flow: Flow,
}

pub struct Sides {
    /// Sets this flow's hashes apart from those of others.
    seed: u64,
    hints: Hints,
    sides: Vec<Side>,
    /// All sides together, while there are several and they may be one stream.
    whole: Option<Box<Flow>>,
    latest: usize,
    changes_of_side: u64,
    copies: u64,
}

impl Sides {
    pub fn new(seed: u64, hints: Hints) -> Self {
        Self {
            seed,
            hints,
            sides: Vec::new(),
            whole: None,
            latest: 0,
            changes_of_side: 0,
            copies: 0,
        }
    }

    /// A link's sender keeps its side when the route before it changes. Two senders with the same
    /// TTL are on one link, and what both send is truly duplicated.
    fn side_for(&self, way: &Way) -> Option<usize> {
        let find = |is_it: &dyn Fn(&Side) -> bool| {
            self.sides.iter().position(|side| side.way.route == way.route && is_it(side))
        };
        let is_rerouted = |side: &Side| {
            let may_be_next_hop = side.packets <= FIRST_PACKETS && side.way.hops_from(way) == 1;
            way.sender.is_some() && side.way.sender == way.sender && !may_be_next_hop
        };
        (self.sides.iter().position(|side| side.way == *way))
            .or_else(|| find(&is_rerouted))
            .or_else(|| find(&|side| side.way.hops_from(way) == 0))
            .or((self.sides.len() == MAX_SIDES).then_some(self.latest))
    }

    pub fn take(&mut self, payload: Payload, headers: &Headers, recent: &mut Recent) {
        let way = headers.way;
        let place = self.side_for(&way).unwrap_or_else(|| {
            if let [only] = &self.sides[..] {
                self.whole = Some(Box::new(only.flow.clone()));
            }
            self.sides.reserve_exact(1);
            self.sides.push(Side { way, packets: 0, flow: Flow::new(&payload, self.hints) });
            self.sides.len() - 1
        });
        let side = &mut self.sides[place];
        (side.way, side.packets) = (way, side.packets + 1);
        side.flow.take(payload);
        let Some(whole) = &mut self.whole else { return };
        whole.take(payload);
        let identity =
            xxh3_64_with_seed(payload.bytes, self.seed << 32 | u64::from(headers.number));
        let is_copy = recent.is_copy(Sighting { identity, at_ns: payload.at_ns, side: place });
        self.copies += u64::from(is_copy);
        self.changes_of_side += u64::from(std::mem::replace(&mut self.latest, place) != place);
        if self.copies >= CERTAIN_COPIES && 10 * self.copies >= 9 * self.most_packets() {
            self.whole = None;
        }
    }

    fn most_packets(&self) -> u64 {
        self.sides.iter().map(|side| side.packets).max().unwrap_or(0)
    }

    fn are_places(&self) -> bool {
        let (most, first) = (self.most_packets(), self.sides[0].way);
        let others = self.sides.iter().map(|side| side.packets).sum::<u64>() - most;
        let are_copies = self.copies > 0 && 2 * (self.copies + 1) >= others;
        if self.sides.iter().any(|side| side.way.route != first.route) {
            // Two customers' networks may use the same addresses for different streams.
            return are_copies || (self.changes_of_side > 4 && 8 * self.changes_of_side >= others);
        }
        // A second router that sends onto the link for a while is no second place.
        let has_next_hop = self.sides.iter().any(|side| side.way.hops_from(&first) == 1);
        are_copies && (has_next_hop || 2 * self.copies >= most)
    }

    /// Returns the flow of each place, with the way that it last came by.
    pub fn into_flows(mut self) -> Vec<(Way, Flow)> {
        match self.whole.take() {
            Some(whole) if !self.are_places() => vec![(self.sides[self.latest].way, *whole)],
            _ => self.sides.into_iter().map(|side| (side.way, side.flow)).collect(),
        }
    }
}
