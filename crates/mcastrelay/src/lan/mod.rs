//! The TAP's side of a peer: who forwards for it, who asks for its members, and who they are.

mod election;

pub use election::Place;

use crate::membership::packets::{self, Packet};
use crate::membership::{
    Filter, Members, Message, Proxy, Querier, Query, Role, Speaker, is_tracked,
};
use crate::status::QuerierStatus;
use crate::tables::{Side, Tables};
use crate::{Outbox, PeerId, Policy, Querying, Reason, Time};
use election::Election;
use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// A relay that has just come to a LAN reports when its first query has been answered.
const FIRST_REPORT_AFTER: Time = Time::from_millis(200);
const MIN_RESTART_GAP: Time = Time::from_secs(1);

/// What the TAP is connected to. By default that is its own host alone.
#[derive(Default, Clone, PartialEq, Debug)]
pub struct Wiring {
    /// The device whose port the TAP is.
    pub bridge: Option<u32>,
    /// The other ports that frames can pass to now, and the bridge itself if they reach that.
    pub ways: BTreeSet<u32>,
    /// The bridge's own address, from which routers take reports.
    pub address: Option<Ipv4Addr>,
}

/// What the other sites want, as far as it may cross.
#[derive(Clone, Copy)]
pub struct FarMembers<'a> {
    pub tables: &'a Tables,
    pub policy: &'a Policy,
}

impl FarMembers<'_> {
    pub fn filter(&self, group: IpAddr) -> Option<Filter> {
        let may_cross = is_tracked(group) && self.policy.allows(group);
        may_cross.then(|| self.tables.wanted_beyond(group, Side::Local))?
    }

    fn groups(&self, is_ipv4: bool) -> impl Iterator<Item = IpAddr> {
        let groups = self.tables.groups.rows.keys().copied();
        groups.filter(move |group| group.is_ipv4() == is_ipv4 && self.filter(*group).is_some())
    }
}

/// IGMP, or MLD.
struct Family {
    querier: Querier,
    proxy: Proxy,
    /// What the log has last been told of the querier.
    logged: Option<QuerierStatus>,
}

impl Family {
    fn is_ipv4(&self) -> bool {
        self.querier.speaker().source.is_ipv4()
    }

    fn should_report(&self, role: Role) -> bool {
        role.is_forwarder && (role.is_on_lan || self.querier.has_foreign_rival())
    }

    /// Logs a change of querier. That the relay begins as the querier needs no line.
    fn note_querier(&mut self, role: Role, out: &mut Outbox) {
        let querier = self.querier.status();
        let is_news = self.logged.map_or(!querier.is_this_relay, |logged| logged != querier);
        if is_news && role.is_forwarder {
            out.note(querier.to_string());
            self.logged = Some(querier);
        }
    }

    /// Has the proxy answer a query, whether the relay's own or another's.
    fn answer(&mut self, query: &Query, role: Role, far: FarMembers, now: Time) {
        if !self.should_report(role) {
            return;
        }
        let due = Proxy::answer_time(query, self.querier.version(), now);
        match query.is_general() {
            true => self.proxy.answer(far.groups(self.is_ipv4()), due),
            false => {
                self.proxy.answer(far.filter(query.group).map(|_| query.group).into_iter(), due)
            }
        }
    }
}

/// Returns both families, with addresses so high that any router or switch wins the election.
fn families(id: PeerId, settings: Querying, now: Time) -> [Family; 2] {
    // This range is for examples, and so is nobody's.
    let ipv4 = settings.source.unwrap_or(Ipv4Addr::new(203, 0, 113, 129 + (id.0 % 126) as u8));
    let ipv6 = Ipv6Addr::new(0xfe80, 0, 0, 0, 0xffff, 0xffff, 0xffff, id.0 as u16 >> 1);
    [ipv4.into(), ipv6.into()].map(|source| Family {
        querier: Querier::new(Speaker { id, source }, settings.interval, now),
        proxy: Proxy::default(),
        logged: None,
    })
}

pub struct Lan {
    id: PeerId,
    started_ms: u64,
    settings: Querying,
    wiring: Wiring,
    /// Whether frames have ever passed between the TAP and another port of this bridge.
    has_reached_lan: bool,
    /// Present while the TAP is a port.
    election: Option<Election>,
    forwarder: Option<PeerId>,
    role_changes: u64,
    /// When to ask for all members anew, and when that was last done.
    restart_at: Time,
    restarted_at: Option<Time>,
    members: Members,
    families: [Family; 2],
}

impl Lan {
    pub fn new(id: PeerId, started_ms: u64, settings: Querying) -> Self {
        Self {
            id,
            started_ms,
            settings,
            wiring: Wiring::default(),
            has_reached_lan: false,
            election: None,
            forwarder: Some(id),
            role_changes: 0,
            restart_at: Time::MAX,
            restarted_at: None,
            members: Members::new(settings.fast_leave),
            families: families(id, settings, Time::ZERO),
        }
    }

    pub fn forwarder(&self) -> Option<PeerId> {
        self.forwarder
    }

    pub fn is_forwarder(&self) -> bool {
        self.forwarder == Some(self.id)
    }

    pub fn role_changes(&self) -> u64 {
        self.role_changes
    }

    /// Returns how many other relays are on the LAN, or `None` if the TAP is on none.
    pub fn other_relays(&self) -> Option<usize> {
        self.election.as_ref().map(Election::others)
    }

    pub fn queriers(&self) -> Vec<QuerierStatus> {
        let each = self.families.iter().map(|family| family.querier.status());
        each.filter(|querier| self.is_forwarder() || !querier.is_this_relay).collect()
    }

    /// Returns the LAN's IGMP querier, if reports reach it from 0.0.0.0 for want of an address.
    pub fn querier_that_may_ignore_reports(&self) -> Option<IpAddr> {
        let querier = &self.families[0].querier;
        let lacks_address = self.role().is_on_lan && self.reporter(0).source.is_unspecified();
        let address = querier.status().address;
        (lacks_address && querier.has_foreign_rival() && !address.is_unspecified())
            .then_some(address)
    }

    /// Says whether a program has joined a group. Hosts join those of link scope by themselves.
    pub fn has_members(&self) -> bool {
        let site_routers = IpAddr::from([0xff05, 0, 0, 0, 0, 0, 0, 2]);
        self.members.groups().any(|group| !packets::is_link_scope(group) && group != site_routers)
    }

    fn role(&self) -> Role {
        Role { is_on_lan: self.election.is_some(), is_forwarder: self.is_forwarder() }
    }

    fn family_of(&mut self, group: IpAddr) -> &mut Family {
        &mut self.families[usize::from(group.is_ipv6())]
    }

    /// Returns the sender of a family's reports. Routers take IGMP from their subnet, and some from 0.0.0.0.
    fn reporter(&self, family: usize) -> Speaker {
        let speaker = self.families[family].querier.speaker();
        let ipv4 = self.settings.source.or(self.wiring.address).unwrap_or(Ipv4Addr::UNSPECIFIED);
        if speaker.source.is_ipv4() { Speaker { source: ipv4.into(), ..speaker } } else { speaker }
    }

    fn set_forwarder(&mut self, forwarder: Option<PeerId>) {
        let was_forwarder = self.is_forwarder();
        self.forwarder = forwarder;
        if self.is_forwarder() != was_forwarder {
            self.role_changes += 1;
            self.restart_at = Time::ZERO;
            self.members.touch_all();
            self.families.iter_mut().for_each(|family| family.proxy = Proxy::default());
        }
    }

    pub fn set_wiring(&mut self, wiring: Wiring, now: Time) {
        let reaches_lan =
            |wiring: &Wiring| wiring.ways.iter().any(|way| Some(*way) != wiring.bridge);
        if wiring.bridge != self.wiring.bridge {
            self.members.forget_all();
            self.families = families(self.id, self.settings, now);
            self.election = wiring.bridge.map(|_| Election::new(self.id, self.started_ms));
            (self.wiring, self.has_reached_lan) = Default::default();
            self.set_forwarder(Some(self.id));
        }
        if !wiring.ways.is_subset(&self.wiring.ways) {
            self.restart_at = Time::ZERO;
            self.families.iter_mut().for_each(|family| family.querier.settle(now));
            if let Some(election) = &mut self.election {
                election.greet_soon();
                // A relay that has always been alone loses no packet by a cable's return.
                let may_have_rival = election.has_met_others() || !self.has_reached_lan;
                if may_have_rival && reaches_lan(&wiring) && !reaches_lan(&self.wiring) {
                    election.hold(now);
                    self.set_forwarder(None);
                }
            }
        }
        self.has_reached_lan |= reaches_lan(&wiring);
        self.wiring = wiring;
    }

    /// Takes IGMP, MLD or another relay's greeting. Returns `None` for any other packet.
    pub fn handle(
        &mut self,
        packet: &Packet,
        is_from_relay: bool,
        far: FarMembers,
        now: Time,
    ) -> Option<Result<(), Reason>> {
        if let Some(body) = election::greeting_in(packet) {
            return Some(self.handle_greeting(body, now));
        }
        packet.is_membership().then(|| self.handle_membership(packet, is_from_relay, far, now))
    }

    /// A new relay may mean that two LANs have been joined. It has to hear all members too.
    fn handle_greeting(&mut self, body: &[u8], now: Time) -> Result<(), Reason> {
        if self
            .election
            .as_mut()
            .map_or(Ok(false), |election| election.handle_greeting(body, now))?
        {
            let soonest = self.restarted_at.map_or(now, |at| at + MIN_RESTART_GAP);
            self.restart_at = self.restart_at.min(soonest);
        }
        Ok(())
    }

    fn handle_membership(
        &mut self,
        packet: &Packet,
        is_from_relay: bool,
        far: FarMembers,
        now: Time,
    ) -> Result<(), Reason> {
        let (role, mut outcome) = (self.role(), Ok(()));
        let family = &mut self.families[usize::from(packet.group.is_ipv6())];
        match Message::parse(packet)? {
            Message::Query(query) => {
                family.querier.handle_query(packet.source, &query, is_from_relay, role, now);
                family.answer(&query, role, far, now);
            }
            // Two trees that took each other's far members for their own would keep them for ever.
            Message::Reports(_) if is_from_relay => {}
            Message::Reports(reports) => {
                for report in reports {
                    if report.is_old_join() && family.querier.version() < 3 {
                        family.proxy.suppress(report.group);
                    }
                    let lifetime = family.querier.member_lifetime(report.version);
                    outcome = outcome.and(self.members.handle_report(&report, lifetime, now));
                }
            }
        }
        outcome
    }

    /// Says whether far members of this group are reported here.
    pub fn reports_for(&self, group: IpAddr) -> bool {
        self.families[usize::from(group.is_ipv6())].should_report(self.role())
    }

    pub fn note_far_change(&mut self, group: IpAddr, now: Time) {
        self.family_of(group).proxy.note_change(group, now);
    }

    /// Takes a group that may have changed, with what this site is to ask the tree for.
    pub fn pop_change(&mut self, policy: &Policy) -> Option<(IpAddr, Option<Filter>)> {
        let group = self.members.pop_changed()?;
        let is_asked_for = self.is_forwarder() && policy.allows(group);
        Some((group, is_asked_for.then(|| self.members.filter(group)).flatten()))
    }

    /// Lets another relay take over at once, and the LAN's router stop what only far sites wanted.
    pub fn leave(&mut self, far: FarMembers, now: Time, out: &mut Outbox) {
        for (place, family) in self.families.iter().enumerate() {
            if family.should_report(self.role()) {
                let (groups, version) = (far.groups(family.is_ipv4()), family.querier.version());
                Proxy::leave(groups, self.reporter(place), version, out);
            }
        }
        if let Some(election) = &mut self.election {
            election.leave(self.families[0].querier.speaker(), now, out);
        }
    }

    /// Sends what is due, and returns when there is more to do.
    pub fn advance(
        &mut self,
        place: Place,
        has_children: bool,
        far: FarMembers,
        now: Time,
        out: &mut Outbox,
    ) -> Time {
        let mut due = Time::MAX;
        if let Some(election) = &mut self.election {
            due = election.advance(place, self.families[0].querier.speaker(), now, out);
            let forwarder = election.forwarder(has_children);
            if forwarder.is_some_and(|id| id != self.id) {
                self.families.iter_mut().for_each(|family| family.querier.consider_settled(now));
            }
            self.set_forwarder(forwarder);
        }
        let (role, must_restart) = (self.role(), now >= self.restart_at);
        if must_restart {
            (self.restart_at, self.restarted_at) = (Time::MAX, Some(now));
        }
        due = due.min(self.restart_at);
        // The querier's own questions after a leave may go only to the port that the leave came by.
        // So the forwarder asks too, even if it is not the querier.
        due = due.min(self.members.advance(now, |group, answer_in| {
            let family = &mut self.families[usize::from(group.is_ipv6())];
            let asked = role.is_forwarder.then(|| family.querier.ask(group, answer_in, now, out));
            asked.flatten().inspect(|query| family.answer(query, role, far, now));
        }));
        for (reporter, family) in
            [0, 1].map(|it| self.reporter(it)).into_iter().zip(&mut self.families)
        {
            if must_restart && role.is_forwarder {
                family.querier.restart(now);
                if family.should_report(role) {
                    family.proxy.answer(far.groups(family.is_ipv4()), now + FIRST_REPORT_AFTER);
                }
            }
            let (asked, querier_due) = family.querier.advance(role, reporter, now, out);
            asked.inspect(|query| family.answer(query, role, far, now));
            let (version, wanted) = (family.querier.version(), |group| far.filter(group));
            due =
                due.min(querier_due).min(family.proxy.advance(reporter, version, wanted, now, out));
            family.note_querier(role, out);
        }
        due
    }
}
