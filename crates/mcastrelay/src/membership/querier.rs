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
/// A querier that has kept the RFCs' interval has been heard within this time.
const LISTENING_TIME: Time = Time::from_secs(126);
const ADVERTISEMENT_GAP: Time = Time::from_secs(20);
const MIN_ADVERTISEMENT_GAP: Time = Time::from_millis(500);

/// The relay joins and leaves these, which makes a querier speak up. They are for examples (RFC 6676).
const PROBE_GROUPS: (Ipv4Addr, Ipv6Addr) =
    (Ipv4Addr::new(233, 252, 0, 253), Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0xdb8, 0, 0xfd));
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
    early_queries: u32,
    query_at: Time,
    must_probe: bool,
    probe_ends_at: Time,
    advertised_at: Option<Time>,
    advertise_at: Time,
    /// From this time on, no other querier is there for a query from 0.0.0.0 to silence.
    alone_at: Time,
}

impl Querier {
    pub fn new(speaker: Speaker, interval: Time, is_on_lan: bool, now: Time) -> Self {
        Self {
            speaker,
            configured_interval: interval,
            interval,
            rival: None,
            old_querier: None,
            early_queries: 0,
            query_at: now,
            must_probe: is_on_lan,
            probe_ends_at: Time::ZERO,
            advertised_at: None,
            advertise_at: now,
            alone_at: if is_on_lan { now + LISTENING_TIME } else { now },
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

    /// Asks for all members anew: the relay has just become the forwarder, or reaches more hosts.
    pub fn restart(&mut self, is_on_lan: bool, now: Time) {
        let own = self.speaker.source;
        self.rival.take_if(|rival| rival.is_relay || !beats(rival.address, own));
        self.must_probe = is_on_lan && self.rival.is_none();
        (self.early_queries, self.query_at, self.advertise_at) = (0, now, now);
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
        if query.interval.is_none_or(|interval| interval <= QUICK_INTERVAL) {
            self.query_at = now + query.interval.unwrap_or(QUICK_INTERVAL) + 4 * PROBE_TIME;
        }
        self.probe_ends_at = Time::ZERO;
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
        if !is_relay {
            self.alone_at = now + 2 * LISTENING_TIME;
        }
        // Switches ask about single groups from 0.0.0.0 even when they are not the querier.
        if source.is_unspecified() && !query.is_general() {
            if now < self.probe_ends_at {
                self.meet_anonymous(source, query, now);
            }
            return;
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
        self.interval = self.configured_interval.min(interval);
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
        let (ipv4, ipv6) = PROBE_GROUPS;
        let group = if reporter.source.is_ipv4() { ipv4.into() } else { ipv6.into() };
        for filter in [Some(Filter { excludes: true, sources: Default::default() }), None] {
            reporter.send_reports(
                self.version(),
                &[Record { group, filter, is_change: true }],
                out,
            );
        }
        (self.must_probe, self.probe_ends_at) = (false, now + PROBE_TIME);
        self.query_at = self.probe_ends_at;
    }

    /// Says whether a general query is still to come from this relay.
    fn will_query(&self) -> bool {
        // A rival with an address takes no notice of ours, and members need not wait for its next.
        self.rival
            .as_ref()
            .is_none_or(|rival| self.early_queries < ROBUSTNESS && !rival.address.is_unspecified())
    }

    fn ask_all(&mut self, now: Time, out: &mut Outbox) -> Option<Query> {
        let gap = match self.early_queries {
            count @ ..EARLY_QUERIES => self.interval.min(FIRST_GAP * 3u32.pow(count)),
            _ => self.interval,
        };
        (self.early_queries, self.query_at) = (self.early_queries.saturating_add(1), now + gap);
        let all = match self.speaker.source {
            IpAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
            IpAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
        };
        self.ask(all, gap.min(self.answer_time()), now, out)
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
            (self.early_queries, self.query_at) = (0, now);
        }
        let mut due = self.rival.as_ref().map_or(Time::MAX, |rival| rival.silent_at);
        if role.is_on_lan && (self.rival.is_some() || !role.is_forwarder) {
            if now >= self.advertise_at {
                self.speaker.send_advertisement(ADVERTISEMENT_GAP, self.interval, out);
                (self.advertised_at, self.advertise_at) = (Some(now), now + ADVERTISEMENT_GAP);
            }
            due = due.min(self.advertise_at);
        }
        if !(role.is_forwarder && self.will_query()) {
            return (None, due);
        }
        if self.must_probe {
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
            let querier = Querier::new(speaker, Time::from_secs(interval_s), false, Time::ZERO);
            querier.member_lifetime(version).as_millis()
        };
        assert_eq!([lifetime(125, 3), lifetime(1, 2), lifetime(1, 1)], [260_000, 2500, 12_000]);
    }
}
