//! The election of a LAN's querier (RFC 3376, 6.6.2; RFC 3810, 7.6.2), and this relay's queries.
//!
//! There is one for each family. The lowest address wins, and the relay's is high by default.

use super::messages::VERSION_1_ANSWER_TIME;
use super::writing::{Record, Speaker};
use super::{Filter, Query, ROBUSTNESS};
use crate::status::QuerierStatus;
use crate::{Outbox, Time};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

const MAX_ANSWER_TIME: Time = Time::from_secs(10);
/// The first queries come fast, because programs may have joined before the relay started.
const FIRST_GAP: Time = Time::from_millis(100);
const EARLY_QUERIES: u32 = 4;
const MAX_EARLY_ANSWER_TIME: Time = Time::from_secs(1);
/// Spanning tree may keep a switch's port shut for 50 s after it has a link. Until the relay hears
/// a querier, it asks this often for that long.
const SETTLING_TIME: Time = Time::from_secs(60);
const SETTLING_GAP: Time = Time::from_secs(4);
/// A query from 0.0.0.0 could silence any querier. So it waits for one that asks each second, and
/// for twice the RFCs' interval after any has been heard.
const FIRST_LISTENING_TIME: Time = Time::from_millis(1250);
const LISTENING_TIME: Time = Time::from_secs(255);
/// A switch that has known no querier begins to filter when its first query's time is up. This
/// leaves time for the hosts that answer only to 0.0.0.0.
const OPENING_ANSWER_TIME: Time = Time::from_millis(2500);
const ADVERTISEMENT_GAP: Time = Time::from_secs(20);
const MIN_ADVERTISEMENT_GAP: Time = Time::from_millis(500);

/// The relay joins and leaves these, which makes a querier speak up. They are for examples (RFC 6676).
/// The second of each is for version 2.
const PROBE_GROUPS: [(Ipv4Addr, Ipv6Addr); 2] = [
    (Ipv4Addr::new(233, 252, 0, 253), Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0xdb8, 0, 0xfd)),
    (Ipv4Addr::new(233, 252, 0, 254), Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0xdb8, 0, 0xfe)),
];
const PROBE_TIME: Time = Time::from_millis(50);
/// A switch that queries from 0.0.0.0 yields to any query. It is waited for if it asks this often.
const QUICK_INTERVAL: Time = Time::from_secs(2);
/// How often to ask in the place of such a switch, if its version does not tell its interval.
const CAUTIOUS_INTERVAL: Time = Time::from_secs(10);

/// What the relay is to its TAP's side.
#[derive(Clone, Copy, PartialEq)]
pub struct Role {
    pub is_on_lan: bool,
    pub is_forwarder: bool,
}

/// The querier that has won.
struct Rival {
    address: IpAddr,
    is_relay: bool,
    interval: Time,
    robustness: u32,
    answer_in: Time,
    silent_at: Time,
}

/// A querier of version 1 or 2, which all on the LAN must follow.
struct OldQuerier {
    address: IpAddr,
    version: u8,
    until: Time,
}

pub struct Querier {
    speaker: Speaker,
    configured_interval: Time,
    /// Shorter than the configured one where the LAN's switches are used to that.
    interval: Time,
    rival: Option<Rival>,
    old_querier: Option<OldQuerier>,
    /// How many general queries have been sent since the last restart.
    rounds: u32,
    /// How many are to go out even if a rival has won. It takes no notice of them, and members
    /// need then not wait for its next.
    census_left: u32,
    query_at: Time,
    /// Lies ahead while the LAN may still be out of reach.
    settled_at: Time,
    /// When the next query's probe stops counting, once that has been sent.
    probe_ends_at: Option<Time>,
    advertised_at: Option<Time>,
    advertise_at: Time,
    /// From this time on, no other querier is there for a query from 0.0.0.0 to silence.
    alone_at: Time,
}

impl Querier {
    pub fn new(speaker: Speaker, interval: Time, now: Time) -> Self {
        Self {
            speaker,
            configured_interval: interval,
            interval,
            rival: None,
            old_querier: None,
            rounds: 0,
            census_left: ROBUSTNESS,
            query_at: now,
            settled_at: now,
            probe_ends_at: None,
            advertised_at: None,
            advertise_at: now,
            alone_at: now,
        }
    }

    pub fn speaker(&self) -> Speaker {
        self.speaker
    }

    pub fn version(&self) -> u8 {
        self.old_querier.as_ref().map_or(3, |old| old.version)
    }

    /// Says whether a router or a switch is the querier, and so wants to hear reports.
    pub fn has_foreign_rival(&self) -> bool {
        self.rival.as_ref().is_some_and(|rival| !rival.is_relay)
    }

    pub fn status(&self) -> QuerierStatus {
        let address = self.rival.as_ref().map_or(self.speaker.source, |rival| rival.address);
        let version = self.version() - u8::from(address.is_ipv6());
        QuerierStatus { address, is_this_relay: self.rival.is_none(), version }
    }

    fn answer_time(&self) -> Time {
        (self.interval / 2).min(MAX_ANSWER_TIME)
    }

    /// Returns how long a report of that version holds. It outlasts both our interval and a rival's.
    pub fn member_lifetime(&self, version: u8) -> Time {
        let answer_in = match version {
            1 => VERSION_1_ANSWER_TIME,
            _ => (self.configured_interval / 2).min(MAX_ANSWER_TIME),
        };
        let rivals = self.rival.iter().map(|it| it.interval * it.robustness + it.answer_in);
        rivals.fold(self.configured_interval * ROBUSTNESS + answer_in, Time::max)
    }

    /// Asks for all members anew, for a relay that may not have heard them all.
    pub fn restart(&mut self, now: Time) {
        let own = self.speaker.source;
        self.rival.take_if(|rival| rival.is_relay || !beats(rival.address, own));
        (self.rounds, self.census_left) = (0, ROBUSTNESS);
        (self.query_at, self.advertise_at) = (now, now);
    }

    /// Looks for the querier of a LAN that a port has just come to reach.
    pub fn settle(&mut self, now: Time) {
        self.rival.take_if(|rival| rival.address.is_unspecified());
        (self.settled_at, self.probe_ends_at) = (now + SETTLING_TIME, None);
        self.alone_at = self.alone_at.max(now + FIRST_LISTENING_TIME);
    }

    /// Stops looking for the querier, which another relay has found or has been.
    pub fn consider_settled(&mut self, now: Time) {
        self.settled_at = self.settled_at.min(now);
    }

    fn follow_version(&mut self, address: IpAddr, version: u8, until: Time) {
        let replaces = |old: &OldQuerier| old.address == address || version <= old.version;
        if self.old_querier.as_ref().is_none_or(replaces) {
            self.old_querier = (version < 3).then_some(OldQuerier { address, version, until });
        }
    }

    /// Prepares to take over from a switch without an address that has answered the probe.
    ///
    /// The relay cannot find the members without silencing it, and must then keep up its pace.
    fn meet_anonymous(&mut self, source: IpAddr, query: &Query, now: Time) {
        self.interval = self.interval.min(query.interval.unwrap_or(CAUTIOUS_INTERVAL));
        self.follow_version(source, query.version, Time::MAX);
        (self.rounds, self.settled_at, self.probe_ends_at) = (0, now, None);
        if query.interval.is_none_or(|interval| interval <= QUICK_INTERVAL) {
            self.query_at = now + query.interval.unwrap_or(QUICK_INTERVAL) + 4 * PROBE_TIME;
        }
    }

    pub fn handle_query(
        &mut self,
        source: IpAddr,
        query: &Query,
        is_relay: bool,
        role: Role,
        now: Time,
    ) {
        let is_valid = match source {
            // A relay sends each query from its address too.
            IpAddr::V4(source) => !(is_relay && source.is_unspecified()),
            IpAddr::V6(source) => source.is_unicast_link_local(),
        };
        if !is_valid || (is_relay && (self.has_foreign_rival() || !query.is_general())) {
            return;
        }
        // Switches ask about single groups from 0.0.0.0 even when they are not the querier.
        if source.is_unspecified() && !query.is_general() {
            if query.group == PROBE_GROUPS[0].0 && self.probe_ends_at.is_some_and(|at| now < at) {
                self.meet_anonymous(source, query, now);
            }
            return;
        }
        if !is_relay && !source.is_unspecified() {
            self.alone_at = now + LISTENING_TIME;
        }
        // The LAN is within reach, which it may not have been for the queries so far.
        if now < std::mem::replace(&mut self.settled_at, now) && !query.is_general() {
            (self.rounds, self.census_left, self.query_at) = (0, ROBUSTNESS, now);
        }
        if role.is_forwarder && !beats(source, self.speaker.source) {
            // It falls silent now, and so cannot remind us of its version or its pace.
            if !is_relay {
                self.follow_version(source, query.version, Time::MAX);
                self.interval = self.interval.min(query.interval.unwrap_or(Time::MAX));
            }
            return;
        }
        let interval = query.interval.unwrap_or(self.configured_interval);
        let robustness = query.robustness.unwrap_or(ROBUSTNESS).max(ROBUSTNESS);
        let answer_in = if query.is_general() { query.answer_in } else { self.answer_time() };
        let silent_at = now + interval * robustness + answer_in / 2;
        self.rival =
            Some(Rival { address: source, is_relay, interval, robustness, answer_in, silent_at });
        self.follow_version(source, query.version, silent_at);
        // Another relay may keep up the pace of a switch that it has silenced.
        let pace = if is_relay { query.interval.unwrap_or(CAUTIOUS_INTERVAL) } else { interval };
        self.interval = self.configured_interval.min(pace);
        // A switch forgets a router's port in the time in which it would miss the querier.
        let soonest = self.advertised_at.map_or(now, |at| at + MIN_ADVERTISEMENT_GAP);
        self.advertise_at = self.advertise_at.min(soonest);
    }

    /// Sends a query for one group, or for all if that is unspecified, and returns it.
    pub fn ask(
        &self,
        group: IpAddr,
        answer_in: Time,
        now: Time,
        out: &mut Outbox,
    ) -> Option<Query> {
        let (version, rival) = (self.version(), self.rival.as_ref());
        if version == 1 && !group.is_unspecified() {
            return None;
        }
        let query = Query {
            group,
            version,
            answer_in: if version == 1 { VERSION_1_ANSWER_TIME } else { answer_in },
            interval: Some(rival.map_or(self.interval, |rival| rival.interval)),
            robustness: Some(rival.map_or(ROBUSTNESS, |rival| rival.robustness)),
            is_unofficial: rival.is_some(),
        };
        self.speaker.send_query(&query, out);
        // A switch learns no router port from 0.0.0.0 (RFC 4541), and a host's reverse-path filter
        // may drop any other source. So IGMP asks from both, once that can silence nobody.
        let is_alone = rival.is_none() && now >= self.alone_at;
        if is_alone && group.is_ipv4() && !self.speaker.source.is_unspecified() {
            Speaker { source: Ipv4Addr::UNSPECIFIED.into(), ..self.speaker }
                .send_query(&query, out);
        }
        Some(query)
    }

    /// Joins and leaves a group, from `reporter`'s address. A querier then asks who else is in it.
    fn probe(&mut self, reporter: Speaker, now: Time, out: &mut Outbox) {
        // A querier of version 3 may answer the older form in kind, and so be taken for an old one.
        let versions = &[3, 2][..if self.rounds == 0 { 1 } else { 2 }];
        for (version, (ipv4, ipv6)) in versions.iter().zip(PROBE_GROUPS) {
            let group = if reporter.source.is_ipv4() { ipv4.into() } else { ipv6.into() };
            for filter in [Some(Filter { excludes: true, sources: Default::default() }), None] {
                let record = Record { group, filter, is_change: true };
                reporter.send_reports(self.version().min(*version), &[record], out);
            }
        }
        self.query_at = now + PROBE_TIME;
        self.probe_ends_at = Some(self.query_at);
    }

    /// Says whether a general query is still to come from this relay.
    fn will_query(&self, now: Time) -> bool {
        let wants_census = self.census_left > 0 || now < self.settled_at;
        self.rival.as_ref().is_none_or(|rival| wants_census && !rival.address.is_unspecified())
    }

    fn ask_all(&mut self, now: Time, out: &mut Outbox) -> Option<Query> {
        let (gap, longest_answer) = match self.rounds {
            count @ ..EARLY_QUERIES => (FIRST_GAP * 3u32.pow(count), MAX_EARLY_ANSWER_TIME),
            _ if now < self.settled_at => (SETTLING_GAP, SETTLING_GAP / 2),
            _ => (self.interval, MAX_ANSWER_TIME),
        };
        let all = match self.speaker.source {
            IpAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
            IpAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
        };
        if now < self.settled_at && self.rounds == 0 && self.rival.is_none() {
            self.ask(all, OPENING_ANSWER_TIME, now, out);
        }
        (self.rounds, self.census_left) =
            (self.rounds.saturating_add(1), self.census_left.saturating_sub(1));
        (self.query_at, self.probe_ends_at) = (now + gap.min(self.interval), None);
        self.ask(all, gap.min(longest_answer).min(self.answer_time()), now, out)
    }

    /// Sends what is due. Returns the general query if there was one, and when there is more to do.
    pub fn advance(
        &mut self,
        role: Role,
        reporter: Speaker,
        now: Time,
        out: &mut Outbox,
    ) -> (Option<Query>, Time) {
        self.old_querier.take_if(|old| old.until <= now);
        if self.rival.take_if(|rival| rival.silent_at <= now).is_some() {
            (self.rounds, self.query_at) = (0, now);
        }
        let mut due = self.rival.as_ref().map_or(Time::MAX, |rival| rival.silent_at);
        if role.is_on_lan && (self.rival.is_some() || !role.is_forwarder) {
            if now >= self.advertise_at {
                self.speaker.send_advertisement(ADVERTISEMENT_GAP, self.interval, out);
                (self.advertised_at, self.advertise_at) = (Some(now), now + ADVERTISEMENT_GAP);
            }
            due = due.min(self.advertise_at);
        }
        if !(role.is_forwarder && self.will_query(now)) {
            return (None, due);
        }
        let is_probed_round =
            !(1..EARLY_QUERIES - 1).contains(&self.rounds) && now < self.settled_at;
        if now >= self.query_at && is_probed_round && self.probe_ends_at.is_none() {
            self.probe(reporter, now, out);
        }
        let asked = (now >= self.query_at).then(|| self.ask_all(now, out)).flatten();
        (asked, due.min(self.query_at))
    }
}

/// Says whether a querier at `other` wins against ours. If ours has no address, all others do.
fn beats(other: IpAddr, own: IpAddr) -> bool {
    if own.is_unspecified() { !other.is_unspecified() } else { other < own }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::PeerId;

    #[test]
    fn a_report_holds_for_two_intervals_and_the_time_to_answer() {
        let lifetime = |interval_s, version| {
            let speaker = Speaker { id: PeerId(1), source: [203, 0, 113, 200].into() };
            let querier = Querier::new(speaker, Time::from_secs(interval_s), Time::ZERO);
            querier.member_lifetime(version).as_millis()
        };
        assert_eq!([lifetime(125, 3), lifetime(1, 2), lifetime(1, 1)], [260_000, 2500, 12_000]);
    }
}
