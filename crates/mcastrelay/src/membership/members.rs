//! The members on the TAP's side, as a router keeps them (RFC 3376, sections 6 and 7; RFC 3810).
//!
//! Where those ask about single sources, this asks about the group, whose answers cover them.

use super::filter::{Filter, MAX_SOURCES};
use super::{ROBUSTNESS, Report, Verb, is_tracked};
use crate::tables::MAX_GROUPS;
use crate::{Reason, Time};
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

const LAST_MEMBER_INTERVAL: Time = Time::from_millis(500);
/// Timers are looked at no more often than this, however many groups there are.
const TIMER_GRANULARITY: Time = Time::from_millis(50);

/// Each time is that at which a timer ends.
#[derive(Default)]
struct Group {
    /// While it runs, the filter's mode is exclude.
    any_source: Option<Time>,
    /// `None` for an excluded source.
    sources: BTreeMap<IpAddr, Option<Time>>,
    version_1_host: Time,
    version_2_host: Time,
    queries_left: u32,
    query_at: Time,
}

impl Group {
    fn filter(&self) -> Option<Filter> {
        let excludes = self.any_source.is_some();
        let listed = self.sources.iter().filter(|(_, timer)| timer.is_none() == excludes);
        Filter::union([&Filter { excludes, sources: listed.map(|(source, _)| *source).collect() }])
    }

    /// Lowers the chosen timers to `limit`, and asks whether any member still wants them.
    ///
    /// The predicate gets a source, or `None` for the group.
    fn lower_timers(
        &mut self,
        now: Time,
        limit: Time,
        is_chosen: impl Fn(Option<&IpAddr>) -> bool,
    ) {
        let sources = self.sources.iter_mut().map(|(source, timer)| (Some(source), timer));
        for (what, timer) in sources.chain([(None, &mut self.any_source)]) {
            if timer.is_some_and(|ends_at| ends_at > limit) && is_chosen(what) {
                *timer = Some(limit);
                (self.queries_left, self.query_at) = (ROBUSTNESS, now);
            }
        }
    }

    /// What the report wants lasts `until`, and what it gives up until `left_at`.
    fn handle_report(&mut self, report: &Report, now: Time, until: Time, left_at: Time) {
        match (report.version, report.verb) {
            (1, _) => (self.version_1_host, self.version_2_host) = (until, until),
            (2, Verb::IsExclude) => self.version_2_host = until,
            _ => {}
        }
        let has_old_host = self.version_2_host > now;
        let mut named: BTreeSet<IpAddr> = report.sources.iter().copied().collect();
        match report.verb {
            // Old hosts cannot answer about sources, and those of version 1 answer too late.
            Verb::Block if has_old_host => {}
            Verb::ToInclude if self.version_1_host > now => {}
            Verb::Allow | Verb::ToInclude => {
                self.sources.extend(named.iter().map(|source| (*source, Some(until))));
                if report.verb == Verb::ToInclude {
                    self.lower_timers(now, left_at, |what| {
                        what.is_none_or(|source| !named.contains(source))
                    });
                }
            }
            Verb::Block => {
                for source in named.iter().filter(|_| self.any_source.is_some()) {
                    self.sources.entry(*source).or_insert(self.any_source);
                }
                self.lower_timers(now, left_at, |what| {
                    what.is_some_and(|source| named.contains(source))
                });
            }
            Verb::IsExclude | Verb::ToExclude => {
                let is_change = report.verb == Verb::ToExclude;
                named.retain(|_| !(is_change && has_old_host));
                let timer = self.any_source.map(|running| if is_change { running } else { until });
                self.sources.retain(|source, _| named.contains(source));
                for source in &named {
                    self.sources.entry(*source).or_insert(timer);
                }
                self.any_source = Some(until);
                self.lower_timers(now, left_at, |what| is_change && what.is_some());
            }
        }
        if self.sources.len() > MAX_SOURCES {
            (self.any_source, self.sources) = (Some(until), BTreeMap::new());
        }
    }

    /// Ends the timers that have run out, and says whether there were any.
    fn expire(&mut self, now: Time) -> bool {
        let timers = self.sources.values_mut().chain([&mut self.any_source]);
        let ended = timers.filter_map(|timer| timer.take_if(|ends_at| *ends_at <= now)).count();
        if self.any_source.is_none() {
            self.sources.retain(|_, timer| timer.is_some());
        }
        ended > 0
    }

    fn due(&self) -> Option<Time> {
        let query_at = (self.queries_left > 0).then_some(self.query_at);
        self.sources.values().chain([&self.any_source, &query_at]).flatten().min().copied()
    }
}

pub struct Members {
    fast_leave: bool,
    /// Boxed, since half of a map's room is spare.
    groups: BTreeMap<IpAddr, Box<Group>>,
    due: Time,
    changed: BTreeSet<IpAddr>,
}

impl Members {
    pub fn new(fast_leave: bool) -> Self {
        Self { fast_leave, groups: BTreeMap::new(), due: Time::MAX, changed: BTreeSet::new() }
    }

    pub fn groups(&self) -> impl Iterator<Item = IpAddr> {
        self.groups.keys().copied()
    }

    pub fn filter(&self, group: IpAddr) -> Option<Filter> {
        self.groups.get(&group)?.filter()
    }

    /// Takes a report, which holds for `lifetime`.
    pub fn handle_report(
        &mut self,
        report: &Report,
        lifetime: Time,
        now: Time,
    ) -> Result<(), Reason> {
        if !is_tracked(report.group) {
            return Ok(());
        }
        if self.groups.len() >= MAX_GROUPS && !self.groups.contains_key(&report.group) {
            return Err(Reason::TableFull);
        }
        let group = self.groups.entry(report.group).or_default();
        let time_to_object = match self.fast_leave {
            true => Time::ZERO,
            false => LAST_MEMBER_INTERVAL * ROBUSTNESS + TIMER_GRANULARITY,
        };
        group.handle_report(report, now, now + lifetime, now + time_to_object);
        group.expire(now);
        self.changed.insert(report.group);
        self.due = self.due.min(group.due().unwrap_or(now).max(now + TIMER_GRANULARITY / 10));
        Ok(())
    }

    /// Has all groups count as changed.
    pub fn touch_all(&mut self) {
        self.changed.extend(self.groups.keys());
    }

    pub fn forget_all(&mut self) {
        self.touch_all();
        self.groups.clear();
    }

    /// Takes a group whose filter may have changed since it was last taken.
    pub fn pop_changed(&mut self) -> Option<IpAddr> {
        self.changed.pop_first()
    }

    /// Ends the timers that have run out, and returns when there is more to do.
    ///
    /// `ask` gets each group that someone has left, and the time that other members have to answer.
    pub fn advance(&mut self, now: Time, mut ask: impl FnMut(IpAddr, Time)) -> Time {
        if now < self.due {
            return self.due;
        }
        self.due = Time::MAX;
        self.groups.retain(|address, group| {
            if group.queries_left > 0 && now >= group.query_at {
                ask(*address, LAST_MEMBER_INTERVAL);
                group.queries_left -= 1;
                group.query_at = now + LAST_MEMBER_INTERVAL;
            }
            if group.expire(now) {
                self.changed.insert(*address);
            }
            self.due = self.due.min(group.due().unwrap_or(Time::MAX).max(now + TIMER_GRANULARITY));
            group.due().is_some()
        });
        self.due
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use Verb::*;

    const LIFETIME: Time = Time::from_secs(260);

    #[test]
    fn a_fast_leave_prunes_at_once() {
        for (fast_leave, version) in [(false, 2), (false, 3), (true, 2), (true, 3)] {
            let mut members = Members::new(fast_leave);
            for verb in [IsExclude, ToInclude] {
                let report =
                    Report { group: [239, 1, 1, 1].into(), verb, sources: vec![], version };
                members.handle_report(&report, LIFETIME, Time::from_secs(1)).unwrap();
            }
            assert_eq!(members.filter([239, 1, 1, 1].into()).is_none(), fast_leave);
        }
    }

    /// Plays (second, version, verb, sources), and returns which of sources 1 to 3 pass at `end`.
    fn passing(reports: &[(u64, u8, Verb, &[u8])], end: u64) -> Vec<u8> {
        let (group, source) =
            (IpAddr::from([239, 1, 1, 1]), |number: &u8| IpAddr::from([10, 0, 0, *number]));
        let mut members = Members::new(false);
        for tenth in 0..=end * 10 {
            let now = Time::from_millis(tenth * 100);
            for &(_, version, verb, sources) in
                reports.iter().filter(|(second, ..)| second * 10 == tenth)
            {
                let sources = sources.iter().map(source).collect();
                members
                    .handle_report(&Report { group, verb, sources, version }, LIFETIME, now)
                    .unwrap();
            }
            members.advance(now, |_, _| {});
        }
        let filter = members.filter(group);
        assert_eq!(filter.is_none(), members.groups.is_empty());
        (1..=3).filter(|number| filter.as_ref().is_some_and(|f| f.allows(source(number)))).collect()
    }

    #[test]
    fn a_silent_member_expires_when_its_report_no_longer_holds() {
        assert_eq!(passing(&[(0, 3, ToExclude, &[])], 259), [1, 2, 3]);
        assert_eq!(passing(&[(0, 3, ToExclude, &[])], 261), [0u8; 0]);
    }

    #[test]
    fn a_leave_prunes_unless_another_member_answers_or_cannot() {
        let (join, leave) = ((0, 2, IsExclude, &[][..]), (5, 2, ToInclude, &[][..]));
        assert_eq!(passing(&[join, leave], 7), [0u8; 0]);
        assert_eq!(passing(&[join, leave, (6, 2, IsExclude, &[])], 20), [1, 2, 3]);
        assert_eq!(passing(&[join, leave, (6, 3, Allow, &[2])], 20), [2]);
        assert_eq!(passing(&[(0, 1, IsExclude, &[]), leave], 20), [1, 2, 3]);
    }

    #[test]
    fn a_source_is_blocked_only_if_nobody_wants_it() {
        let (all, block) = ((0, 3, ToExclude, &[][..]), (5, 3, Block, &[1][..]));
        assert_eq!(passing(&[(0, 3, Allow, &[1, 2]), block], 7), [2]);
        assert_eq!(passing(&[all, block, (6, 3, IsExclude, &[1])], 7), [2, 3]);
        assert_eq!(
            passing(&[all, block, (6, 3, IsExclude, &[]), (6, 3, IsExclude, &[1])], 20),
            [1, 2, 3]
        );
        assert_eq!(passing(&[(0, 2, IsExclude, &[]), block], 20), [1, 2, 3]);
        assert_eq!(passing(&[(0, 3, Allow, &[1]), (1, 3, IsExclude, &[1, 2])], 20), [1, 3]);
    }

    #[test]
    fn too_many_sources_become_any() {
        assert_eq!(passing(&[(0, 3, Allow, &(10..100).collect::<Vec<_>>())], 1), [1, 2, 3]);
    }
}
