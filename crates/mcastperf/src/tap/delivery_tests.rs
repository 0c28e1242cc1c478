use super::copies::{Accepted, fingerprint};
use super::delivery::{Datagram, Delivery, Fate};
use super::host::Snapshot;
use crate::payload::{FlowId, Place};
use mcastrelay::{Filter, Report, Verb};
use std::ops::Range;

const MS: i64 = 1_000_000;
const START_NS: i64 = 1_000_000 * MS;

/// Two seconds on a host, in milliseconds. A datagram with the same bytes arrives in each.
struct Story {
    member: Range<i64>,
    socket: Range<i64>,
    filtered: Vec<i64>,
    /// The raw socket has no room for this one.
    overflowing: Option<i64>,
    arriving: Range<i64>,
    report: Option<i64>,
}

const PLAIN: Story = Story {
    member: 0..2000,
    socket: 0..2000,
    filtered: Vec::new(),
    overflowing: None,
    arriving: 0..2000,
    report: None,
};

impl Story {
    /// Returns each datagram's time and fate, and the first millisecond after each change.
    fn tell(&self) -> (Vec<(i64, Fate)>, Vec<i64>) {
        let [source, destination] = ["10.0.0.1:1", "239.1.1.1:2"].map(|text| text.parse().unwrap());
        let (id, group) =
            (FlowId { source, destination, place: Place::default() }, destination.ip());
        let (mut delivery, mut fates, mut copies) = (Delivery::default(), Vec::new(), Vec::new());
        for ms in 0..=2000 {
            let (at_ns, is_member) = (START_NS + ms * MS, self.member.contains(&ms.min(1999)));
            if self.arriving.contains(&ms) {
                let datagram =
                    Datagram { device: 1, id, at_ns, phase: 1, length: 1, number: 0, ttl: 9 };
                delivery.take_arrival(datagram, b"x");
                if is_member && !self.filtered.contains(&ms) && self.overflowing != Some(ms) {
                    copies.push(Accepted {
                        fingerprint: fingerprint(1, source, destination, b"x"),
                        at_ns,
                    });
                }
            }
            if self.report == Some(ms) {
                let report =
                    Report { group, verb: Verb::ToExclude, sources: Vec::new(), version: 3 };
                delivery.history.take_reports(at_ns, vec![report]);
            }
            if ms % 20 != 0 {
                continue;
            }
            let any_source = Filter { excludes: true, sources: [].into() };
            let bound = self.socket.contains(&ms).then_some(destination);
            delivery.history.take_snapshot(Snapshot {
                at_ns,
                filters: is_member.then_some((group, any_source)).into_iter().collect(),
                sockets: is_member.then(|| bound.into_iter().collect()),
            });
            let overflows = self.overflowing.is_some_and(|at| at <= ms).into();
            delivery.take_copies(std::mem::take(&mut copies), overflows, at_ns);
            let known_until_ns = if ms == 2000 { i64::MAX } else { at_ns };
            let settled = delivery.settle(known_until_ns, |datagram, _, fate, _| {
                fates.push(((datagram.at_ns - START_NS) / MS, fate));
                Ok(())
            });
            settled.unwrap();
        }
        let changes = delivery.history.memberships.own.iter().filter(|change| change.at_ns > 0);
        (fates, changes.map(|change| (change.at_ns - START_NS + MS - 1) / MS).collect())
    }

    fn times_of(&self, wanted: Fate) -> Vec<i64> {
        let (fates, _) = self.tell();
        assert!(fates.iter().map(|(ms, _)| *ms).eq(self.arriving.clone()));
        fates.into_iter().filter(|(_, fate)| *fate == wanted).map(|(ms, _)| ms).collect()
    }
}

#[test]
fn exactly_the_filtered_datagrams_are_dropped_though_all_have_the_same_bytes() {
    let story = Story { filtered: vec![0, 7, 8, 1200, 1999], ..PLAIN };
    assert_eq!(story.times_of(Fate::Dropped), story.filtered);
}

#[test]
fn a_silent_join_and_leave_lie_between_the_right_packets() {
    for shift in 0..20 {
        let member = 100 + shift..900 + shift;
        let story = Story { member: member.clone(), filtered: vec![500], ..PLAIN };
        assert_eq!(story.tell().1, [member.start, member.end]);
        assert_eq!(story.times_of(Fate::Dropped), [500]);
    }
}

#[test]
fn a_join_that_no_packet_shows_counts_from_its_report() {
    for report in [118, 127] {
        let story = Story { member: 115..2000, arriving: 300..2000, report: Some(report), ..PLAIN };
        assert_eq!(story.tell().1, [report]);
    }
}

#[test]
fn an_overflow_of_the_raw_socket_is_no_loss() {
    assert!(Story { overflowing: Some(700), ..PLAIN }.times_of(Fate::Dropped).is_empty());
}

#[test]
fn only_what_certainly_found_no_socket_is_told_of() {
    let story = Story { socket: 110..2001, ..PLAIN };
    assert_eq!(story.times_of(Fate::NoSocket), Vec::from_iter(0..=100));
}
