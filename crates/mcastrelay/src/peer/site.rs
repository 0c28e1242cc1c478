//! What passes between the tree and the peer's own site, which lies behind its TAP.

use super::Peer;
use crate::lan::{FarMembers, Place, Wiring};
use crate::membership::packets::{ETHERNET_BYTES, Packet, is_flooded};
use crate::policy::Direction;
use crate::tables::{Change, Side};
use crate::{Reason, Time};
use std::net::IpAddr;

impl Peer {
    /// Tells the peer what its TAP is connected to now.
    pub fn set_wiring(&mut self, wiring: Wiring, now: Time) {
        self.lan.set_wiring(wiring, now);
        self.due = now;
    }

    /// Says whether a program on the TAP's side has joined a group that routers would pass on.
    pub fn has_local_members(&self) -> bool {
        self.lan.has_members()
    }

    /// Takes a packet that is meant for the relay itself. Returns `None` for any other.
    pub(super) fn take_control(
        &mut self,
        packet: &Packet,
        is_from_relay: bool,
        now: Time,
    ) -> Option<Result<(), Reason>> {
        let far = FarMembers { tables: &self.tables, policy: &self.config.policy };
        self.lan.handle(packet, is_from_relay, far, now).inspect(|_| self.due = now)
    }

    /// Fails unless this peer is the one to pass a group's packets between the tree and its site.
    pub(super) fn check_crossing(&self, group: IpAddr) -> Result<(), Reason> {
        if !self.lan.is_forwarder() {
            return Err(Reason::Standby);
        }
        self.config.policy.allows(group).then_some(()).ok_or(Reason::Denied)
    }

    /// Charges a packet to its limit, if it has one. One that no other site wants costs nothing.
    pub(super) fn check_limit(
        &mut self,
        packet: &Packet,
        direction: Direction,
        now: Time,
    ) -> Result<(), Reason> {
        let &Packet { source, group, .. } = packet;
        let is_wanted = || {
            let mut sides = self.tables.groups.get(group).iter();
            matches!(direction, Direction::In)
                || is_flooded(group)
                || sides.any(|(side, filter)| *side != Side::Local && filter.allows(source))
        };
        let is_free = !self.config.policy.has_limits() || !is_wanted();
        let passes = is_free || self.limiter.admit(packet, direction, now);
        passes.then_some(()).ok_or(Reason::OverLimit)
    }

    /// Says whether the kernel may go on with a frame of a group that has a limit.
    pub fn is_within_limit(&mut self, frame: &[u8], direction: Direction, now: Time) -> bool {
        let packet = Packet::parse(frame.get(ETHERNET_BYTES..).unwrap_or_default());
        let outcome = packet.and_then(|packet| self.check_limit(&packet, direction, now));
        outcome.inspect_err(|reason| self.out.counters.count(*reason, 1)).is_ok()
    }

    /// Runs the site's timers, tells the tree of its members, and returns when there is more to do.
    pub(super) fn advance_site(&mut self, now: Time) -> Time {
        let place = Place { root: self.position.root().id, top: self.way_up(now).top };
        let has_children = self.links.children().any(|link| link.is_confirmed());
        let far = FarMembers { tables: &self.tables, policy: &self.config.policy };
        let due = self.lan.advance(place, has_children, far, now, &mut self.out);
        while let Some((group, filter)) = self.lan.pop_change(&self.config.policy) {
            self.apply_change(Side::Local, Change::Group(group, filter), now);
        }
        let stands_by = self.lan.forwarder().is_some() && !self.lan.is_forwarder();
        if std::mem::replace(&mut self.stands_by, stands_by) != stands_by {
            self.out.note(match stands_by {
                true => "another relay of this tree forwards for the LAN, and this one stands by",
                false => "this relay no longer stands by",
            });
        }
        due
    }
}
