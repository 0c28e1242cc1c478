//! When the host's own IP stack was a member of each group, and which sockets it had. Pure.
//!
//! Snapshots of the kernel's tables and the host's reports tell that a membership has changed. The
//! datagrams that the stack accepted or not about then tell between which two packets it did.

use super::host::Snapshot;
use crate::payload::spells::{Change, Memberships};
use mcastrelay::{Filter, Report, Verb};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::{IpAddr, SocketAddr};

const MAX_CHANGES: usize = 100_000;
/// Linux sends its report a few timer ticks after a join.
const REPORT_WITHIN_NS: i64 = 40_000_000;
/// A datagram gets its time at the port, and on a busy machine meets the membership later.
const IN_THE_STACK_NS: i64 = 10_000_000;
/// Times are stored in whole microseconds, and a change must stay on its side of a packet.
const MARGIN_NS: i64 = 2000;

/// A datagram at a port, as evidence of the membership.
#[derive(Clone, Copy)]
pub struct Probe {
    pub at_ns: i64,
    pub source: IpAddr,
    pub group: IpAddr,
    pub is_accepted: bool,
}

/// What a group's filter has been since some time. `None` is no membership.
type Spell = (i64, Option<Filter>);

#[derive(Default)]
pub struct History {
    pub memberships: Memberships,
    pub over_limit: u64,
    /// The first `settled` of them have been gone through.
    snapshots: VecDeque<Snapshot>,
    settled: usize,
    reports: VecDeque<(i64, Vec<Report>)>,
    spells: BTreeMap<IpAddr, Vec<Spell>>,
}

fn allows(filter: Option<&Filter>, source: IpAddr) -> bool {
    filter.is_some_and(|filter| filter.allows(source))
}

/// Returns a host's filter once it has sent the reports of one message.
fn after_reports(before: Option<&Filter>, group: IpAddr, reports: &[Report]) -> Option<Filter> {
    let nothing = Filter { excludes: false, sources: BTreeSet::new() };
    let mut filter = before.cloned().unwrap_or(nothing);
    for report in reports.iter().filter(|report| report.group == group) {
        let sources = report.sources.iter().copied().collect();
        match (report.verb, filter.excludes) {
            // The old versions cannot tell of sources, which the host filters all the same.
            (Verb::IsExclude, _) if report.version < 3 && before.is_some() => {}
            (Verb::IsExclude | Verb::ToExclude, _) => filter = Filter { excludes: true, sources },
            (Verb::ToInclude, _) => filter = Filter { excludes: false, sources },
            (Verb::Allow, false) | (Verb::Block, true) => filter.sources.extend(sources),
            (Verb::Allow, true) | (Verb::Block, false) => {
                filter.sources = &filter.sources - &sources
            }
        }
    }
    (filter.excludes || !filter.sources.is_empty()).then_some(filter)
}

impl History {
    pub fn take_snapshot(&mut self, snapshot: Snapshot) {
        if self.snapshots.is_empty() {
            for (group, filter) in &snapshot.filters {
                self.note(*group, 0, Some(filter.clone()));
            }
            self.settled = 1;
        }
        // If the clock has been set back, what is still to be gone through must not wait for it.
        let earlier = self.snapshots.iter_mut().map(|earlier| &mut earlier.at_ns);
        for at_ns in earlier.chain(self.reports.iter_mut().map(|(at_ns, _)| at_ns)) {
            *at_ns = snapshot.at_ns.min(*at_ns);
        }
        self.snapshots.push_back(snapshot);
    }

    pub fn take_reports(&mut self, at_ns: i64, reports: Vec<Report>) {
        self.reports.push_back((at_ns, reports));
    }

    fn latest(&self, group: IpAddr) -> (i64, Option<&Filter>) {
        let last = self.spells.get(&group).and_then(|spells| spells.last());
        last.map_or((0, None), |(from_ns, filter)| (*from_ns, filter.as_ref()))
    }

    fn note(&mut self, group: IpAddr, at_ns: i64, filter: Option<Filter>) {
        let changes = &mut self.memberships.own;
        if changes.len() >= MAX_CHANGES {
            self.over_limit += 1;
            return;
        }
        let wants_others = filter.as_ref().is_some_and(|filter| filter.excludes);
        let listed = filter.iter().flat_map(|filter| &filter.sources);
        let parts = [(None, wants_others)].into_iter();
        let parts = parts.chain(listed.map(|source| (Some(*source), !wants_others)));
        let place = changes.partition_point(|change| change.at_ns <= at_ns);
        changes.splice(
            place..place,
            parts.map(|(source, joins)| Change { at_ns, group, source, joins }),
        );
        self.spells.entry(group).or_default().push((at_ns, filter));
    }

    /// Notes a group's filter, which the last settled snapshot did not show and was seen by `by_ns`.
    fn change(
        &mut self,
        group: IpAddr,
        new: Option<Filter>,
        by_ns: i64,
        probes: impl Iterator<Item = Probe>,
    ) {
        let (since_ns, old) = self.latest(group);
        if old == new.as_ref() {
            return;
        }
        let from_ns = (self.snapshots[self.settled - 1].at_ns - IN_THE_STACK_NS).max(since_ns + 1);
        let is_wanted = |probe: &Probe| allows(new.as_ref(), probe.source);
        let mut affected: Vec<_> = probes
            .filter(|probe| probe.group == group && (from_ns..=by_ns).contains(&probe.at_ns))
            .filter(|probe| allows(old, probe.source) != is_wanted(probe))
            .collect();
        affected.sort_by_key(|probe| probe.at_ns);
        // A firewall may drop any packet, so only an accepted one proves a membership.
        let first_of_join = affected.iter().position(|probe| probe.is_accepted && is_wanted(probe));
        let at_ns = if let Some(first) = first_of_join {
            affected[..first]
                .last()
                .map_or(from_ns, |refused| refused.at_ns + MARGIN_NS)
                .min(affected[first].at_ns)
        } else {
            let trailing = affected.iter().rev().take_while(|probe| !probe.is_accepted);
            let first_refused = trailing.filter(|probe| !is_wanted(probe)).last();
            first_refused.map_or(by_ns, |probe| probe.at_ns - MARGIN_NS)
        };
        self.note(group, at_ns.max(since_ns + 1), new);
    }

    fn settle_reports(&mut self, until_ns: i64, probes: impl Iterator<Item = Probe> + Clone) {
        let due = self.reports.iter().take_while(|(at_ns, _)| *at_ns <= until_ns).count();
        for (at_ns, reports) in self.reports.drain(..due).collect::<Vec<_>>() {
            for group in BTreeSet::from_iter(reports.iter().map(|report| report.group)) {
                let new = after_reports(self.latest(group).1, group, &reports);
                self.change(group, new, at_ns, probes.clone());
            }
        }
    }

    fn settle_snapshot(&mut self, probes: impl Iterator<Item = Probe> + Clone) {
        let (before, now) = (&self.snapshots[self.settled - 1], &self.snapshots[self.settled]);
        let mut changes = Vec::new();
        for &group in BTreeSet::from_iter(now.filters.keys().chain(self.spells.keys())) {
            let (old, new) = (self.latest(group).1, now.filters.get(&group));
            // Reports tell more of sources than the tables do, so those count only as they change.
            if new == before.filters.get(&group) && old.is_some() == new.is_some() {
                continue;
            }
            // A join that no packet shows counts from its report, if one follows.
            let report = self.reports.iter().find(|(at_ns, reports)| {
                *at_ns <= now.at_ns + REPORT_WITHIN_NS
                    && new.is_some()
                    && after_reports(old, group, reports).as_ref() == new
            });
            changes.push((group, new.cloned(), report.map_or(now.at_ns, |(at_ns, _)| *at_ns)));
        }
        for (group, new, by_ns) in changes {
            self.change(group, new, by_ns, probes.clone());
        }
        self.settled += 1;
    }

    /// Goes through all that is known, and returns the time before which nothing more will change.
    ///
    /// `probes` are the datagrams since the time that it returned last.
    pub fn settle(
        &mut self,
        known_until_ns: i64,
        probes: impl Iterator<Item = Probe> + Clone,
    ) -> i64 {
        while let Some(at_ns) = self.snapshots.get(self.settled).map(|next| next.at_ns) {
            if at_ns + REPORT_WITHIN_NS > known_until_ns {
                break;
            }
            self.settle_reports(at_ns, probes.clone());
            self.settle_snapshot(probes.clone());
        }
        match known_until_ns {
            i64::MAX => i64::MAX,
            _ => self.snapshots[self.settled - 1].at_ns - IN_THE_STACK_NS - MARGIN_NS,
        }
    }

    pub fn is_member(&self, group: IpAddr, source: IpAddr, at_ns: i64) -> bool {
        let mut spells = self.spells.get(&group).into_iter().flatten();
        let spell = spells.rfind(|(from_ns, _)| *from_ns <= at_ns);
        spell.is_some_and(|(_, filter)| allows(filter.as_ref(), source))
    }

    /// Says whether no socket took that group and port, in the snapshots before and after a time.
    pub fn lacks_socket(&self, to: SocketAddr, at_ns: i64) -> bool {
        let after = self.snapshots.partition_point(|snapshot| snapshot.at_ns < at_ns);
        let around = self.snapshots.iter().skip(after.saturating_sub(1)).take(2);
        let mut verdicts = around.filter_map(|snapshot| snapshot.has_socket_for(to));
        verdicts.next() == Some(false) && verdicts.next() != Some(true)
    }

    pub fn forget_before(&mut self, at_ns: i64) {
        while self.settled > 1 && self.snapshots[1].at_ns < at_ns {
            self.snapshots.pop_front();
            self.settled -= 1;
        }
    }
}
