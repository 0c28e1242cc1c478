//! Adds one flow's journeys up: by link, and by receiver.

use crate::journey::{Journey, is_whole};
use crate::layout::{Guide, NodeId};
use crate::sighting::Kind;
use crate::sorting::FlowKey;
use crate::spool::Spool;
use crate::stops::{Search, Stop};
use crate::store::{Mark, PLAIN};
use crate::ways::{WayId, WayReport, Ways};
use rustc_hash::FxHashMap;
use serde::Serialize;
use std::collections::VecDeque;
use std::io;
use std::net::IpAddr;
use zerocopy::{FromBytes, Immutable, IntoBytes};

#[derive(Serialize, Default, Clone)]
struct LinkUse {
    source: NodeId,
    target: NodeId,
    packets: u64,
    bytes: u64,
    lost: u64,
}

/// Packets in a row that had the same stop on the way to one receiver.
#[derive(IntoBytes, FromBytes, Immutable, Serialize, Clone, Copy)]
#[repr(C)]
pub struct Run {
    pub flow: u16,
    pub receiver: NodeId,
    /// Its number among the receiver's stops.
    pub stop: u32,
    pub first: u32,
    pub count: u32,
}

#[derive(Serialize, Clone)]
struct WayUse {
    way: WayId,
    packets: u64,
}

#[derive(Serialize, Clone)]
struct StopCount {
    #[serde(flatten)]
    stop: Stop,
    packets: u64,
}

#[derive(Serialize, Default, Clone)]
struct Reception {
    node: NodeId,
    arrived: u64,
    /// In the order of their first use.
    ways: Vec<WayUse>,
    stops: Vec<StopCount>,
    #[serde(skip)]
    guide: usize,
    /// From which packet on it had which way. Only the last outlasts a batch.
    #[serde(skip)]
    changes: Vec<(u32, WayId)>,
    #[serde(skip)]
    run: Option<Run>,
    #[serde(skip)]
    stop_numbers: FxHashMap<Stop, u32>,
    /// Drops of datagrams that were taken for those of packets which then arrived.
    #[serde(skip)]
    unclaimed: VecDeque<Stop>,
}

/// At one node: the packets that came out of a tunnel there, and those that a tunnel was seen to bring.
#[derive(Default)]
struct Balance {
    came_out: u64,
    brought: u64,
}

/// Of the packets that come out at a peer, this share may be missing from its tunnels' counts.
const TOLERATED_SHARE: f64 = 0.002;

const MOST_UNCLAIMED: usize = 100_000;

pub struct Tally {
    flow: usize,
    key: FlowKey,
    packets: u64,
    has_gaps: bool,
    next_number: u32,
    first_ns: i64,
    links: FxHashMap<(NodeId, NodeId), LinkUse>,
    balances: FxHashMap<NodeId, Balance>,
    ways: Ways,
    receptions: Vec<Reception>,
}

#[derive(Serialize)]
pub struct FlowReport {
    flow: usize,
    sender: NodeId,
    source: IpAddr,
    destination: IpAddr,
    port: u16,
    packets: u64,
    /// Whether some packet has passed a port unseen.
    has_gaps: bool,
    next_number: u32,
    first_ns: i64,
    links: Vec<LinkUse>,
    /// The nodes at which more packets came out than the datagrams that reached them seem to hold.
    unexplained_at: Vec<NodeId>,
    ways: Vec<WayReport>,
    receivers: Vec<Reception>,
}

fn arrival(journey: &Journey, guide: &Guide) -> Option<usize> {
    let is_wanted = |mark: &Mark| match guide.takes_from {
        Some(side) => mark.place.kind == Kind::Arrived && mark.place.side == side,
        None => matches!(mark.place.kind, Kind::HandedIn | Kind::HandedOut),
    };
    journey
        .at(guide.receiver)
        .find(|(_, mark)| is_whole(mark) && mark.tunnel == PLAIN && is_wanted(mark))
        .map(|(index, _)| index)
}

impl Reception {
    fn note_way(&mut self, number: u32, way: WayId) {
        if self.changes.last().is_none_or(|(_, last)| *last != way) {
            self.changes.push((number, way));
        }
        match self.ways.iter_mut().find(|known| known.way == way) {
            Some(known) => known.packets += 1,
            None => self.ways.push(WayUse { way, packets: 1 }),
        }
    }

    fn note_stop(&mut self, stop: Stop, mut run: Run, runs: &mut Spool<Run>) -> io::Result<()> {
        run.stop = *self.stop_numbers.entry(stop).or_insert_with_key(|stop| {
            self.stops.push(StopCount { stop: stop.clone(), packets: 0 });
            self.stops.len() as u32 - 1
        });
        self.stops[run.stop as usize].packets += u64::from(run.count);
        match &mut self.run {
            Some(open) if open.stop == run.stop && open.first + open.count == run.first => {
                open.count += run.count
            }
            open => open.replace(run).map_or(Ok(()), |ended| runs.add(&ended))?,
        }
        Ok(())
    }
}

impl Tally {
    pub fn new(flow: usize, key: FlowKey, guides: &[Guide], first_ns: i64) -> Self {
        let is_own = |guide: &Guide| {
            guide.sender == key.sender && key.receiver.is_none_or(|only| only == guide.receiver)
        };
        let own = guides.iter().enumerate().filter(|(_, guide)| is_own(guide));
        let receptions = own
            .map(|(index, guide)| Reception {
                node: guide.receiver,
                guide: index,
                ..Reception::default()
            })
            .collect();
        let (packets, has_gaps, next_number, links, balances, ways) = Default::default();
        Self {
            flow,
            key,
            packets,
            has_gaps,
            next_number,
            first_ns,
            links,
            balances,
            ways,
            receptions,
        }
    }

    /// Returns the numbers that a tester's packet has skipped, and the number of the packet itself.
    pub fn number(&mut self, own: Option<u32>) -> (std::ops::Range<u32>, u32) {
        let number = own.unwrap_or(self.next_number);
        let skipped = self.next_number..number;
        self.next_number = self.next_number.max(number.saturating_add(1));
        (skipped, number)
    }

    fn count_links(&mut self, journey: &Journey) {
        for here in journey.marks.chunk_by(|one, other| one.place.node == other.place.node) {
            let node = here[0].place.node;
            for (index, mark) in
                here.iter().enumerate().filter(|(_, mark)| mark.place.kind == Kind::Left)
            {
                let target = mark.place.side;
                let link = self.links.entry((node, target)).or_insert(LinkUse {
                    source: node,
                    target,
                    ..LinkUse::default()
                });
                link.bytes += u64::from(mark.wire_bytes);
                if is_whole(mark) {
                    let is_same = |other: &Mark, side, kind| {
                        is_whole(other)
                            && other.place.kind == kind
                            && other.place.side == side
                            && other.tunnel == mark.tunnel
                    };
                    let came_out = journey
                        .at(target)
                        .filter(|(_, other)| is_same(other, node, Kind::Arrived))
                        .count();
                    let went_before = here[..index]
                        .iter()
                        .filter(|other| is_same(other, target, Kind::Left))
                        .count();
                    link.packets += 1;
                    link.lost += u64::from(went_before >= came_out);
                }
            }
            let plain = || here.iter().filter(|mark| mark.tunnel == PLAIN && is_whole(mark));
            let came_out = node != journey.origin
                && plain().next().is_some()
                && plain().all(|mark| mark.place.kind != Kind::Arrived);
            let is_brought = here.iter().any(|mark| is_whole(mark) && journey.ends_a_tunnel(mark));
            if came_out || is_brought {
                let balance = self.balances.entry(node).or_default();
                balance.came_out += u64::from(came_out);
                balance.brought += u64::from(is_brought);
            }
        }
    }

    /// Adds a packet, and says whether `add_stops` has anything to do for it.
    pub fn add(
        &mut self,
        number: u32,
        journey: &Journey,
        guides: &[Guide],
        is_timed: bool,
    ) -> bool {
        self.packets += 1;
        self.count_links(journey);
        let (ways, mut has_stops) = (journey.trace(&mut self.ways, is_timed), false);
        self.has_gaps |= ways.contains(&None) && journey.has_gap();
        for reception in &mut self.receptions {
            let Some(index) = arrival(journey, &guides[reception.guide]) else {
                has_stops = true;
                continue;
            };
            reception.arrived += 1;
            if let Some(way) = ways[index] {
                reception.note_way(number, way);
            } else if let Some((_, way)) = reception.changes.last() {
                let drop = Search { journey }.mistaken_drop(&self.ways.steps(*way));
                reception
                    .unclaimed
                    .extend(drop.filter(|_| reception.unclaimed.len() < MOST_UNCLAIMED));
            }
            has_stops |=
                journey.at(reception.node).any(|(_, mark)| mark.place.kind == Kind::Dropped);
        }
        has_stops
    }

    /// Notes where some packets with one journey stopped. Add the whole batch first, for the ways after them.
    pub fn add_stops(
        &mut self,
        numbers: std::ops::Range<u32>,
        journey: &Journey,
        guides: &[Guide],
        runs: &mut Spool<Run>,
    ) -> io::Result<()> {
        let search = Search { journey };
        for reception in &mut self.receptions {
            let guide = &guides[reception.guide];
            let stop = if arrival(journey, guide).is_some() {
                search.at_receiver(reception.node)
            } else {
                let next = reception.changes.partition_point(|(first, _)| *first <= numbers.start);
                let around = reception.changes.iter().take(next + 1).skip(next.saturating_sub(1));
                let ways = Vec::from_iter(around.map(|(_, way)| self.ways.steps(*way)));
                let stop = search.on_ways(&Vec::from_iter(ways.iter().map(Vec::as_slice)));
                let stop = stop.unwrap_or_else(|| search.by_guide(guide));
                // That packet and this one were taken for each other, so that drop was this one's.
                stop.may_be_mistaken()
                    .then(|| reception.unclaimed.pop_front())
                    .flatten()
                    .or(Some(stop))
            };
            let run = Run {
                flow: self.flow as u16,
                receiver: reception.node,
                stop: 0,
                first: numbers.start,
                count: numbers.len() as u32,
            };
            stop.map_or(Ok(()), |stop| reception.note_stop(stop, run, runs))?;
        }
        Ok(())
    }

    pub fn end_batch(&mut self) {
        for reception in &mut self.receptions {
            reception.changes.drain(..reception.changes.len().saturating_sub(1));
        }
    }

    /// Returns the runs that later packets could still have made longer.
    pub fn open_runs(&self) -> impl Iterator<Item = Run> {
        self.receptions.iter().filter_map(|reception| reception.run)
    }

    pub fn report(&self) -> FlowReport {
        let mut links =
            Vec::from_iter(self.links.values().filter(|link| link.packets > 0).cloned());
        links.sort_by_key(|link| (link.source, link.target));
        let is_short = |balance: &Balance| {
            (balance.brought as f64) < balance.came_out as f64 * (1.0 - TOLERATED_SHARE)
        };
        let mut unexplained_at = Vec::from_iter(
            self.balances.iter().filter(|(_, balance)| is_short(balance)).map(|(node, _)| *node),
        );
        unexplained_at.sort_unstable();
        let FlowKey { sender, source, destination, port, .. } = self.key;
        FlowReport {
            flow: self.flow,
            sender,
            source,
            destination,
            port,
            packets: self.packets,
            has_gaps: self.has_gaps,
            next_number: self.next_number,
            first_ns: self.first_ns,
            links,
            unexplained_at,
            ways: self.ways.report(),
            receivers: self.receptions.clone(),
        }
    }
}
