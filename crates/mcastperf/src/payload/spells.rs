//! A receiver's payload figures, spell by spell of its membership. What is sent while it watches
//! another channel is neither lost nor delayed.

use super::{Flow, FlowFigures, FlowId, Hints, Payload};
use serde::Serialize;
use std::collections::BTreeSet;
use std::net::IpAddr;

/// A join or a leave. Without a source it is about all.
#[derive(Serialize, Debug, PartialEq)]
pub struct Change {
    pub at_ns: i64,
    pub group: IpAddr,
    pub source: Option<IpAddr>,
    pub joins: bool,
}

/// What a host has wanted, and when. Each list is in the order of time.
#[derive(Default)]
pub struct Memberships {
    /// The joins and leaves of its own IP stack. What it had joined at first has the time 0.
    pub own: Vec<Change>,
    /// The lab's own joins and leaves. For their groups, nothing else counts.
    pub held: Vec<Change>,
    held_groups: BTreeSet<IpAddr>,
    /// A crash ends every spell, and sends no report.
    pub crashes_ns: Vec<i64>,
}

impl Memberships {
    pub fn hold(&mut self, at_ns: i64, group: IpAddr, joins: bool) {
        self.held_groups.insert(group);
        self.held.push(Change { at_ns, group, source: None, joins });
    }
}

/// The analysis of one flow at one port.
pub struct Viewer {
    id: FlowId,
    flow: Option<Flow>,
    is_held: bool,
    /// How many of the host's changes and crashes it has gone through.
    changes: usize,
    crashes: usize,
    is_member: bool,
}

impl Viewer {
    pub fn new(id: FlowId, host: &Memberships) -> Self {
        let is_held = host.held_groups.contains(&id.destination.ip());
        Self { id, flow: None, is_held, changes: 0, crashes: 0, is_member: false }
    }

    /// Takes a packet whatever the host has joined, as one that it sends.
    pub fn take_anyway(&mut self, payload: Payload) {
        self.flow.get_or_insert_with(|| Flow::new(&payload, Hints::default())).take(payload);
    }

    fn apply(&mut self, change: &Change) {
        let is_of_its_source = change.source.is_none_or(|source| source == self.id.source.ip());
        if change.group == self.id.destination.ip() && is_of_its_source {
            self.is_member = change.joins;
        }
    }

    /// Takes a packet that has arrived. All changes up to its time must be known.
    pub fn take_if_member(&mut self, payload: Payload, host: &Memberships) {
        let changes = &if self.is_held { &host.held } else { &host.own }[self.changes..];
        let due = changes.iter().take_while(|change| change.at_ns <= payload.at_ns).count();
        self.changes += due;
        let mut has_left = false;
        // One report may have several parts.
        for report in changes[..due].chunk_by(|one, other| one.at_ns == other.at_ns) {
            report.iter().for_each(|change| self.apply(change));
            has_left |= !self.is_member;
        }
        while host.crashes_ns.get(self.crashes).is_some_and(|at_ns| *at_ns <= payload.at_ns) {
            self.crashes += 1;
            has_left = true;
        }
        if let Some(flow) = self.flow.as_mut().filter(|_| has_left) {
            flow.interrupt();
        }
        if self.is_member {
            self.take_anyway(payload);
        }
    }

    /// Returns `None` if nothing came while the host was a member.
    pub fn figures(self, has_true_times: bool) -> Option<FlowFigures> {
        Some(self.flow?.figures(self.id, has_true_times))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::payload::Place;
    use serde_json::{Value, json};

    const MS: i64 = 1_000_000;

    fn id() -> FlowId {
        let [source, destination] = ["10.0.0.1:1", "239.1.1.1:2"].map(|text| text.parse().unwrap());
        FlowId { source, destination, place: Place::default() }
    }

    fn change(at_ms: i64, source: Option<IpAddr>, joins: bool) -> Change {
        Change { at_ns: at_ms * MS, group: id().destination.ip(), source, joins }
    }

    /// Hands over MPEG-TS in RTP, a packet each millisecond. Returns the packets that count,
    /// RTP's loss, the continuity errors and the delay factor.
    fn watch(came: impl Iterator<Item = i64>, host: Memberships) -> Value {
        let mut viewer = Viewer::new(id(), &host);
        for number in came {
            let mut bytes = vec![0x80, 33];
            bytes.extend((number as u16).to_be_bytes());
            bytes.extend((90 * number as u32).to_be_bytes());
            bytes.extend([0, 0, 0, 1, 0x47, 1, 0, 0x10 | (number % 16) as u8]);
            bytes.resize(200, number as u8);
            viewer
                .take_if_member(Payload { at_ns: number * MS, bytes: &bytes, length: 200 }, &host);
        }
        let found = json!(viewer.figures(true));
        let (rtp, ts) = (&found["rtp"], &found["ts"]);
        json!([found["packets"], rtp["lost"], ts["continuity_errors"], ts["delay_factor_ms"]])
    }

    #[test]
    fn only_what_is_lost_within_a_spell_counts() {
        // Packets go on for a while after the leave, and some of those are lost.
        let came = || (1..1600).filter(|n| ![1400, 1550].contains(n)).chain(4007..5500);
        let zaps = |source| {
            vec![change(0, None, true), change(1500, source, false), change(4000, source, true)]
        };
        let mut by_the_lab = Memberships::default();
        [(0, true), (1500, false), (4000, true)]
            .into_iter()
            .for_each(|(at_ms, joins)| by_the_lab.hold(at_ms * MS, id().destination.ip(), joins));
        let by_programs = [None, Some(id().source.ip())]
            .map(|source| Memberships { own: zaps(source), ..Memberships::default() });
        for host in by_programs.into_iter().chain([by_the_lab]) {
            assert_eq!(watch(came(), host), json!([1498 + 1493, 1, 1, 1.0]));
        }
    }

    #[test]
    fn an_outage_is_loss_though_the_host_reports_again_or_leaves_another_source() {
        let (own, other) = (Some(id().source.ip()), "10.0.0.9".parse().ok());
        let changes = vec![
            change(0, None, true),
            change(20, None, false),
            change(20, own, true),
            change(30, other, false),
        ];
        let found =
            watch((1..10).chain(50..60), Memberships { own: changes, ..Memberships::default() });
        assert_eq!(found, json!([19, 40, 1, null]));
    }

    #[test]
    fn a_crash_ends_a_spell_and_a_flood_begins_none() {
        let crashed = Memberships {
            own: vec![change(0, None, true)],
            crashes_ns: vec![20 * MS],
            ..Memberships::default()
        };
        assert_eq!(watch((1..10).chain(50..60), crashed), json!([19, 0, 0, null]));
        let outside = Memberships { own: vec![change(0, None, false)], ..Memberships::default() };
        assert_eq!(watch(1..60, outside), json!([null, null, null, null]));
    }
}
