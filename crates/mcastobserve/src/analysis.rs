//! One session: takes sightings in their order, and adds up each packet that can have gone no further.

use crate::hop_records::HopRecords;
use crate::journey::Journey;
use crate::layout::{Layout, NodeId, Session};
use crate::sighting::Sighting;
use crate::sorting::{NumberOf, Sorter};
use crate::spool::Spool;
use crate::tally::{FlowReport, Run, Tally};
use crate::tunnels::Traffic;
use serde::Serialize;
use std::collections::BTreeMap;
use std::io;
use std::ops::Range;

/// Until there are this many, nothing is added up while a stream runs.
const FEW_PACKETS: usize = 20_000;

#[derive(Serialize)]
pub struct Report {
    flows: Vec<FlowReport>,
    /// `None` where no tunnels were looked for.
    tunnels: Option<Traffic>,
    /// The figures are of the packets that were sent in this time.
    from_ns: i64,
    until_ns: i64,
}

pub struct Analysis {
    pub session: Session,
    /// In a session `on_cue`, by sender: the times at which a packet must have been sent to count.
    pub counted_ns: BTreeMap<NodeId, Range<i64>>,
    pub hop_records: HopRecords,
    sorter: Sorter,
    tallies: BTreeMap<usize, Tally>,
    runs: Spool<Run>,
    /// The packets that were sent in this time are in the tallies.
    added_ns: Range<i64>,
    /// Until when the last adding up was meant to go.
    ripe_ns: i64,
}

impl Analysis {
    pub fn new(layout: &Layout, session: Session, number_of: NumberOf, now_ns: i64) -> Self {
        Self {
            counted_ns: BTreeMap::new(),
            hop_records: HopRecords::default(),
            sorter: Sorter::new(layout, number_of),
            tallies: BTreeMap::new(),
            runs: Spool::default(),
            added_ns: now_ns..now_ns,
            ripe_ns: now_ns,
            session,
        }
    }

    fn hold_ns(&self) -> i64 {
        (self.session.hold_s * 1e9) as i64
    }

    /// Takes all sightings up to a time.
    pub fn take(&mut self, sightings: &[Sighting], until_ns: i64) -> io::Result<()> {
        for sighting in sightings {
            if !sighting.is_sound(self.sorter.last_seen_ns.len()) {
                let cause = "a frame was seen at no place of the lab, or at no possible time";
                return Err(io::Error::new(io::ErrorKind::InvalidData, cause));
            }
            self.sorter.take(sighting, &self.session);
        }
        let has_many =
            self.sorter.packets.len() + self.sorter.tunnels.datagrams.len() > FEW_PACKETS;
        // Tunnels are loaded anew each time, with all packets that are still held.
        let step_ns = if self.sorter.tunnels.datagrams.len() > 0 {
            self.hold_ns()
        } else {
            self.hold_ns() / 8
        };
        if has_many
            && until_ns.saturating_sub(self.hold_ns()) > self.ripe_ns.saturating_add(step_ns)
        {
            self.add_up(until_ns)?;
        }
        Ok(())
    }

    /// Adds up the packets that cannot be under way any more at a time.
    pub fn add_up(&mut self, now_ns: i64) -> io::Result<()> {
        let ripe_ns = now_ns.saturating_sub(self.hold_ns()).max(self.added_ns.end);
        let Sorter { packets, tunnels, flows, .. } = &mut self.sorter;
        let before_ns = tunnels.settle(packets, ripe_ns);
        (self.ripe_ns, self.added_ns.end) = (ripe_ns, before_ns.max(self.added_ns.end));
        let (guides, known) = (&self.session.guides, &tunnels.known.all);
        let mut stopped = Vec::new();
        while let Some(packet) = packets.retire_if(|packet| packet.born_ns() < before_ns) {
            let (flow, born_ns) = (packet.role.flow, packet.born_ns());
            let window = self.counted_ns.get(&packet.origin);
            let counts = window.map_or(!self.session.on_cue, |window| window.contains(&born_ns));
            if !(packet.role.is_reported && counts) {
                continue;
            }
            let tally = self
                .tallies
                .entry(flow)
                .or_insert_with(|| Tally::new(flow, flows[flow], guides, born_ns));
            let (skipped, number) = tally.number(packet.role.number);
            if !skipped.is_empty() {
                stopped.push((flow, skipped, Journey::new(Vec::new(), 0, packet.origin, known)));
            }
            let journey = Journey::new(packet.marks, packet.total, packet.origin, known);
            if self.session.keeps_hops {
                self.hop_records.add(flow, number, &journey)?;
            }
            if tally.add(number, &journey, guides, self.session.times_hops) {
                stopped.push((flow, number..number.saturating_add(1), journey));
            }
        }
        for (flow, numbers, journey) in stopped {
            if let Some(tally) = self.tallies.get_mut(&flow) {
                tally.add_stops(numbers, &journey, guides, &mut self.runs)?;
            }
        }
        self.tallies.values_mut().for_each(Tally::end_batch);
        Ok(())
    }

    /// Whether any packet may still be on a link, by how long each node's links can hold one.
    pub fn has_packets_under_way(&self, holds_s: &[(NodeId, f64)], now_ns: i64) -> bool {
        holds_s.iter().any(|(node, hold_s)| {
            self.sorter
                .last_seen_ns
                .get(usize::from(*node))
                .is_some_and(|seen_ns| *seen_ns > now_ns - (hold_s * 1e9) as i64)
        })
    }

    /// Counts the packets and datagrams that are held, and the entries by which they are found.
    #[cfg(test)]
    pub fn held_entries(&self) -> usize {
        self.sorter.packets.entries() + self.sorter.tunnels.datagrams.entries()
    }

    pub fn report(&mut self) -> Report {
        Report {
            flows: self.tallies.values().map(Tally::report).collect(),
            tunnels: self
                .session
                .tunnel_ports
                .is_some()
                .then(|| std::mem::take(&mut self.sorter.tunnels.traffic)),
            from_ns: self.added_ns.start,
            until_ns: self.added_ns.end,
        }
    }

    /// Forgets what has been added up, so that the next report begins where the last has ended.
    pub fn start_anew(&mut self) {
        self.tallies.clear();
        self.runs = Spool::default();
        self.added_ns.start = self.added_ns.end;
    }

    /// Returns the receiver, the stop, the first number and the count of each run of some flows.
    pub fn runs(&mut self, flows: &[u16]) -> io::Result<Vec<[u32; 4]>> {
        let mut found = Vec::new();
        let mut take = |run: Run| {
            found.extend(flows.contains(&run.flow).then_some([
                run.receiver.into(),
                run.stop,
                run.first,
                run.count,
            ]));
            Ok(())
        };
        self.runs.for_each(&mut take)?;
        self.tallies.values().flat_map(Tally::open_runs).try_for_each(take)?;
        Ok(found)
    }
}
