//! Finds where a packet that a receiver lacks was last seen on that receiver's way.

use crate::journey::{Journey, is_whole};
use crate::layout::{Ends, Guide, NodeId, Step};
use crate::sighting::{Kind, NO_SIDE};
use crate::store::{Mark, PLAIN};
use serde::Serialize;

#[derive(Serialize, Clone, PartialEq, Eq, Hash, Debug, Default)]
pub struct Stop {
    pub node: NodeId,
    /// The next node on the way, unless this is the receiver.
    towards: Option<NodeId>,
    /// Whether it had entered the link to that node.
    is_on_link: bool,
    /// The tunnel in which it was, or else that which it was to enter.
    tunnel: Option<Ends>,
    /// Whether it was in that tunnel, or had just come to its end.
    was_in_tunnel: bool,
    /// The kernel's and mcastwire's, for each drop at that place.
    reasons: Vec<u16>,
    had_last_ttl: bool,
    /// The longest IP packet that carried it, if that was to cross the link as it was. Or else 0.
    longest: u16,
    /// Whether it got to the receiver's port, so that only the receiver can tell whether it is lost.
    has_arrived: bool,
    /// Whether the way from `node` on is not known at all.
    is_astray: bool,
}

impl Stop {
    fn has_evidence(&self) -> bool {
        self.is_on_link || !self.reasons.is_empty() || self.had_last_ttl
    }

    /// Whether it rests only on which of several like packets a datagram was taken to carry.
    pub fn may_be_mistaken(&self) -> bool {
        let is_at_peer =
            self.tunnel.is_some_and(|(near, far)| self.node == near || self.node == far);
        is_at_peer && !self.has_evidence()
    }
}

pub struct Search<'a> {
    pub journey: &'a Journey<'a>,
}

impl Search<'_> {
    fn passing(
        &self,
        node: NodeId,
        side: NodeId,
        kind: Kind,
        tunnel: Option<Ends>,
    ) -> Option<&Mark> {
        let marks = self.journey.at(node).map(|(_, mark)| mark);
        marks
            .filter(|mark| {
                is_whole(mark)
                    && mark.place.kind == kind
                    && mark.place.side == side
                    && self.journey.ends(mark) == tunnel
            })
            .last()
    }

    fn reasons(&self, node: NodeId, is_meant: impl Fn(&Mark) -> bool) -> Vec<u16> {
        let drops = self
            .journey
            .at(node)
            .map(|(_, mark)| mark)
            .filter(|mark| mark.place.kind == Kind::Dropped);
        let mut reasons =
            Vec::from_iter(drops.filter(|mark| is_meant(mark)).map(|mark| mark.reason));
        reasons.sort_unstable();
        reasons.dedup();
        reasons
    }

    fn on_link(&self, step: &Step, departure: &Mark) -> Stop {
        let Step { source, target, tunnel } = *step;
        let is_same = |mark: &Mark| self.journey.ends(mark) == tunnel;
        let mut reasons = self.reasons(source, |mark| is_same(mark) && mark.place.side == target);
        // The kernel's input queue lies before the place where an arrival is seen.
        reasons.extend(self.reasons(target, |mark| is_same(mark) && mark.place.side == source));
        Stop {
            node: source,
            towards: Some(target),
            is_on_link: true,
            tunnel,
            was_in_tunnel: tunnel.is_some(),
            reasons,
            longest: departure.longest,
            ..Stop::default()
        }
    }

    /// Describes a stop in a node, which the packet had entered by one step and was to leave by another.
    fn in_node(
        &self,
        node: NodeId,
        before: Option<&Step>,
        arrival: Option<&Mark>,
        next: Option<&Step>,
    ) -> Stop {
        let came_in = arrival.and_then(|mark| self.journey.ends(mark));
        let is_handed_on =
            self.journey.at(node).any(|(_, mark)| mark.tunnel == PLAIN && is_whole(mark));
        let has_left_tunnel = came_in.is_some_and(|(_, far)| far == node);
        let was_in_tunnel = came_in.is_some() && !(has_left_tunnel && is_handed_on);
        let next_tunnel = next.and_then(|step| step.tunnel);
        let sides = [before.map(|step| step.source), next.map(|step| step.target), Some(NO_SIDE)];
        let reasons = self.reasons(node, |mark| {
            let tunnel = self.journey.ends(mark);
            let is_same = if was_in_tunnel {
                tunnel == came_in || tunnel == next_tunnel
            } else {
                tunnel.is_none() || tunnel == next_tunnel
            };
            is_same && sides.contains(&Some(mark.place.side))
        });
        // Whether it would go on as it came, as a router passes it on.
        let forwarded = arrival.zip(next).filter(|_| came_in == next_tunnel);
        Stop {
            node,
            towards: next.map(|step| step.target),
            tunnel: if was_in_tunnel { came_in } else { next_tunnel },
            was_in_tunnel,
            reasons,
            had_last_ttl: forwarded.is_some_and(|(mark, _)| mark.ttl <= 1),
            longest: forwarded.map_or(0, |(mark, _)| mark.longest),
            ..Stop::default()
        }
    }

    /// Returns the last place of a way at which the packet was, and how many links were still ahead.
    fn along(&self, steps: &[Step]) -> (Stop, usize) {
        for (index, step) in steps.iter().enumerate().rev() {
            let (ahead, next) = (steps.len() - index, steps.get(index + 1));
            let arrival = self.passing(step.target, step.source, Kind::Arrived, step.tunnel);
            // A peer may have got it by another tunnel.
            let is_at_peer = step.tunnel.is_some_and(|(_, far)| far == step.target)
                && self.journey.at(step.target).any(|(_, mark)| {
                    is_whole(mark) && (mark.tunnel == PLAIN || self.journey.ends_a_tunnel(mark))
                });
            if arrival.is_some() || is_at_peer {
                return (self.in_node(step.target, Some(step), arrival, next), 2 * ahead - 2);
            }
            if let Some(departure) = self.passing(step.source, step.target, Kind::Left, step.tunnel)
            {
                return (self.on_link(step, departure), 2 * ahead - 1);
            }
        }
        (self.in_node(self.journey.origin, None, None, steps.first()), 2 * steps.len())
    }

    /// Returns the stop on the best of some ways: one with a sign of the drop, and else the first.
    pub fn on_ways(&self, ways: &[&[Step]]) -> Option<Stop> {
        let stops = ways.iter().map(|steps| self.along(steps));
        stops
            .min_by_key(|(stop, ahead)| if stop.has_evidence() { *ahead } else { usize::MAX })
            .map(|(stop, _)| stop)
    }

    /// Returns where, on a way, the datagram was dropped that was taken to carry a packet which arrived.
    pub fn mistaken_drop(&self, steps: &[Step]) -> Option<Stop> {
        let has_arrived = |step: &Step| {
            self.passing(step.target, step.source, Kind::Arrived, step.tunnel).is_some()
        };
        let broken = steps.iter().position(|step| !has_arrived(step))?;
        let step = &steps[broken];
        let departure = self.passing(step.source, step.target, Kind::Left, step.tunnel);
        departure.map(|departure| self.on_link(step, departure)).or_else(|| {
            let before = &steps[broken.checked_sub(1)?];
            let arrival = self.passing(before.target, before.source, Kind::Arrived, before.tunnel);
            Some(self.in_node(step.source, Some(before), arrival, Some(step)))
                .filter(|stop| stop.was_in_tunnel)
        })
    }

    /// Returns where each copy ended that set out in a tunnel and did not come to its end.
    fn dead_ends(&self) -> Vec<Stop> {
        let journey = self.journey;
        let starts =
            journey.marks.iter().filter(|mark| is_whole(mark) && journey.begins_a_tunnel(mark));
        let follow = |start: &Mark| {
            let tunnel = journey.ends(start);
            let mut steps =
                vec![Step { source: start.place.node, target: start.place.side, tunnel }];
            while let Some(last) = steps.last().filter(|_| steps.len() <= journey.marks.len()) {
                let mut onward = journey.at(last.target).map(|(_, mark)| mark);
                let Some(next) = onward
                    .find(|mark| mark.place.kind == Kind::Left && mark.tunnel == start.tunnel)
                else {
                    break;
                };
                steps.push(Step { source: next.place.node, target: next.place.side, tunnel });
            }
            let far = tunnel?.1;
            let has_come =
                journey.at(far).any(|(_, mark)| is_whole(mark) && journey.ends_a_tunnel(mark));
            (!has_come).then(|| self.along(&steps).0)
        };
        let mut stops = Vec::from_iter(starts.filter_map(follow));
        stops.dedup();
        stops
    }

    /// Returns the stop for a receiver that no packet has reached, so that its way is not known.
    pub fn by_guide(&self, guide: &Guide) -> Stop {
        let (guided, _) = self.along(&guide.steps);
        let entry = guide.steps.iter().rev().find_map(|step| Some(step.tunnel?.1));
        let has_reached_entry =
            guided.tunnel.is_none_or(|(_, far)| Some(far) == entry && far == guided.node);
        if guide.is_binding || has_reached_entry {
            return guided;
        }
        let mut dead_ends = self.dead_ends();
        let to_entry = dead_ends.iter().position(|stop| stop.tunnel.map(|(_, far)| far) == entry);
        match to_entry.or((dead_ends.len() == 1).then_some(0)) {
            Some(index) => dead_ends.swap_remove(index),
            None => Stop {
                towards: None,
                tunnel: None,
                is_astray: true,
                ..self.in_node(self.journey.origin, None, None, None)
            },
        }
    }

    /// Returns the stop for a packet that came to its receiver, if the kernel there dropped it.
    pub fn at_receiver(&self, receiver: NodeId) -> Option<Stop> {
        let reasons = self.reasons(receiver, |mark| mark.tunnel == PLAIN);
        (!reasons.is_empty()).then(|| Stop {
            node: receiver,
            reasons,
            has_arrived: true,
            ..Stop::default()
        })
    }
}
