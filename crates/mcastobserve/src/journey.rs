//! One packet's marks, put in order: what each of them followed from.

use crate::layout::{Ends, NodeId, Step};
use crate::passes::put_together;
use crate::sighting::Kind;
use crate::store::{Mark, PLAIN};
use crate::tunnels::Tunnel;
use crate::ways::{AT_SENDER, WayId, Ways};

#[derive(Clone, Copy, PartialEq)]
enum Cause {
    Sender,
    Mark(usize),
    /// Nothing that was seen explains it.
    Unknown,
}

pub struct Journey<'a> {
    /// Of whole copies, of incomplete ones and of drops: by node, and then by time.
    pub marks: Vec<Mark>,
    pub origin: NodeId,
    born_ns: i64,
    tunnels: &'a [Tunnel],
}

pub fn is_whole(mark: &Mark) -> bool {
    mark.length > 0 && mark.place.kind != Kind::Dropped
}

impl<'a> Journey<'a> {
    pub fn new(mut marks: Vec<Mark>, total: u16, origin: NodeId, tunnels: &'a [Tunnel]) -> Self {
        let born_ns = marks.first().map_or(0, |mark| mark.at_ns);
        put_together(&mut marks, total);
        marks.sort_by_key(|mark| (mark.place.node, mark.at_ns));
        Self { marks, origin, born_ns, tunnels }
    }

    fn start_of(&self, node: NodeId) -> usize {
        self.marks.partition_point(|mark| mark.place.node < node)
    }

    /// Returns the marks at one node, each with its number.
    pub fn at(&self, node: NodeId) -> impl Iterator<Item = (usize, &Mark)> + Clone {
        let start = self.start_of(node);
        (start..).zip(&self.marks[start..]).take_while(move |(_, mark)| mark.place.node == node)
    }

    pub fn ends(&self, mark: &Mark) -> Option<Ends> {
        (mark.tunnel != PLAIN).then(|| self.tunnels[usize::from(mark.tunnel)].ends)
    }

    pub fn ends_a_tunnel(&self, mark: &Mark) -> bool {
        mark.place.kind == Kind::Arrived
            && self.ends(mark).is_some_and(|(_, far)| far == mark.place.node)
    }

    pub fn begins_a_tunnel(&self, mark: &Mark) -> bool {
        mark.place.kind == Kind::Left
            && self.ends(mark).is_some_and(|(near, _)| near == mark.place.node)
    }

    /// Returns where a copy that has come out of a link had entered it.
    fn departure(&self, arrival: &Mark) -> Cause {
        let (node, side) = (arrival.place.node, arrival.place.side);
        let is_same = |(_, mark): &(usize, &Mark)| {
            is_whole(mark)
                && mark.place.kind == Kind::Left
                && mark.place.side == node
                && mark.tunnel == arrival.tunnel
        };
        let mut departures = self.at(side).filter(is_same);
        let first = departures.next();
        let latest = departures.take_while(|(_, mark)| mark.at_ns <= arrival.at_ns).last();
        latest.or(first).map_or(Cause::Unknown, |(index, _)| Cause::Mark(index))
    }

    /// Whether a copy came out of a link which none was seen to enter, so that a sighting is missing.
    pub fn has_gap(&self) -> bool {
        self.marks.iter().any(|mark| {
            mark.place.kind == Kind::Arrived
                && mark.tunnel == PLAIN
                && is_whole(mark)
                && self.departure(mark) == Cause::Unknown
        })
    }

    /// A kernel passes on what has just come, and a peer the first copy that it got.
    fn causes(&self) -> Vec<Cause> {
        let mut causes = Vec::with_capacity(self.marks.len());
        for here in self.marks.chunk_by(|one, other| one.place.node == other.place.node) {
            let (start, is_origin) = (causes.len(), here[0].place.node == self.origin);
            let (mut first, mut latest_plain) = (None, None);
            for (index, mark) in (start..).zip(here) {
                let or_unknown = |input: Option<usize>| input.map_or(Cause::Unknown, Cause::Mark);
                causes.push(match mark.place.kind {
                    _ if !is_whole(mark) => Cause::Unknown,
                    Kind::Arrived => self.departure(mark),
                    _ if mark.tunnel != PLAIN && !self.begins_a_tunnel(mark) => {
                        let is_same = |other: &Mark| {
                            is_whole(other)
                                && other.place.kind == Kind::Arrived
                                && other.tunnel == mark.tunnel
                        };
                        or_unknown(
                            here[..index - start]
                                .iter()
                                .rposition(is_same)
                                .map(|place| start + place),
                        )
                    }
                    _ if is_origin => Cause::Sender,
                    _ if mark.tunnel != PLAIN => or_unknown(first),
                    _ => or_unknown(latest_plain.or(first)),
                });
                if is_whole(mark)
                    && mark.place.kind == Kind::Arrived
                    && (mark.tunnel == PLAIN || self.ends_a_tunnel(mark))
                {
                    first = first.or(Some(index));
                    latest_plain = if mark.tunnel == PLAIN { Some(index) } else { latest_plain };
                }
            }
        }
        causes
    }

    /// Adds the packet to the flow's ways. Returns the way that led to each mark, if it is known.
    pub fn trace(&self, ways: &mut Ways, is_timed: bool) -> Vec<Option<WayId>> {
        let causes = self.causes();
        let mut targets: Vec<NodeId> = self
            .marks
            .iter()
            .filter(|mark| is_whole(mark) && self.begins_a_tunnel(mark))
            .filter_map(|mark| Some(self.ends(mark)?.1))
            .collect();
        targets.sort_unstable();
        let (mut found, mut is_done) = (vec![None; causes.len()], vec![false; causes.len()]);
        let mut chain = Vec::new();
        for last in 0..causes.len() {
            let mut cause = Cause::Mark(last);
            while let Cause::Mark(index) = cause {
                if std::mem::replace(&mut is_done[index], true) {
                    break;
                }
                chain.push(index);
                cause = causes[index];
            }
            while let Some(index) = chain.pop() {
                let mark = &self.marks[index];
                found[index] = match causes[index] {
                    Cause::Unknown => None,
                    Cause::Sender => Some(AT_SENDER),
                    Cause::Mark(cause) if mark.place.kind != Kind::Arrived => found[cause],
                    Cause::Mark(departure) => found[departure].and_then(|before| {
                        let tunnel = self.ends(mark);
                        let step =
                            Step { source: mark.place.side, target: mark.place.node, tunnel };
                        let is_tcp =
                            tunnel.is_some() && self.tunnels[usize::from(mark.tunnel)].is_tcp;
                        let (id, way) = ways.extend(before, step, is_tcp)?;
                        let has_spare = tunnel.is_some_and(|(_, far)| {
                            targets.get(targets.partition_point(|target| *target < far) + 1)
                                == Some(&far)
                        });
                        way.add(mark.frames, mark.wire_bytes, has_spare);
                        if is_timed {
                            way.add_times(self.times_ns(
                                causes[departure],
                                &self.marks[departure],
                                mark,
                            ));
                        }
                        Some(id)
                    }),
                };
            }
        }
        found
    }

    fn times_ns(&self, input: Cause, departure: &Mark, arrival: &Mark) -> [Option<i64>; 3] {
        let came_ns = match input {
            Cause::Mark(index) => Some(self.marks[index].at_ns),
            // Unless it was seen to enter the overlay, the sender's port is its first place.
            _ => (departure.tunnel != PLAIN).then_some(self.born_ns),
        };
        [
            came_ns.map(|came_ns| departure.at_ns - came_ns),
            Some(arrival.at_ns - departure.at_ns),
            Some(arrival.at_ns - self.born_ns),
        ]
    }
}
