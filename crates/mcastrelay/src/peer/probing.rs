//! Sends probes, for a parent or for a path's MTU, and decides which offer to take.

use super::Peer;
use crate::keys::Fingerprint;
use crate::tree::cost_if_better;
use crate::tunnel::wire::{Handshake, Invitation, Offer, Probe, Standing};
use crate::{Class, Path, Placement, Reason, Sending, Time};
use std::net::SocketAddr;

impl Peer {
    /// Replaces the addresses of `--parent` or `--join`, for when their names have been resolved.
    pub fn set_contacts(&mut self, addresses: Vec<SocketAddr>, now: Time) {
        if let Placement::Parent(known) | Placement::Join(known) = &mut self.config.placement {
            if *known != addresses {
                self.search.set_seeds(&addresses, now);
                (*known, self.due) = (addresses, now);
            }
        }
    }

    /// Says whether the peer wants a parent, and has none that it hears.
    pub fn lacks_parent(&self) -> bool {
        !matches!(self.config.placement, Placement::Root)
            && self.links.parent().is_none_or(|link| self.advanced_at >= link.silent_at())
    }

    fn probe(&self, token: u64) -> Handshake {
        Handshake::Probe(Probe { token, id: self.identity.id() })
    }

    /// Sends the links' padded probes that are due. Every relay answers a probe of any length.
    pub(super) fn probe_mtus(&mut self, now: Time) {
        let links = self.links.iter_mut();
        let tries: Vec<_> =
            links.filter_map(|link| Some((link.poll_mtu(now)?, link.params().path))).collect();
        for (attempt, path) in tries {
            let long_bytes = usize::from(attempt.size) - path.header_bytes();
            for (token, bytes) in [(attempt.long_token, long_bytes), (attempt.short_token, 0)] {
                let sending = Sending { path, class: Class::MtuProbe, dscp: 0 };
                self.send_signed(sending, &self.probe(token), bytes);
            }
        }
    }

    /// Sends a round of probes if one is due, and returns when the next is.
    pub(super) fn look_for_parent(&mut self, now: Time) -> Time {
        if now < self.search.round_at() {
            return self.search.round_at();
        }
        let timeout = self.config.timeout;
        let round = match (&self.config.placement, self.links.parent()) {
            (Placement::Root, _) => return Time::MAX,
            (Placement::Parent(_), Some(link)) if now < link.silent_at() => {
                return link.silent_at();
            }
            // A silent parent may have been started anew, and then says so.
            (Placement::Parent(parents), _) => self.search.fixed_round(parents),
            (Placement::Join(_), Some(_)) if self.way_up(now).is_doomed => {
                self.search.escape_round(&self.tables, timeout, now)
            }
            (Placement::Join(_), Some(link)) => {
                let is_cut_off = self.position.root().standing != Standing::Founder;
                self.search.survey_round(link, is_cut_off, &self.tables, timeout, now)
            }
            (Placement::Join(_), None) => self.search.orphan_round(&self.tables, timeout, now),
        };
        if round.measures_newcomers {
            self.stability.postpone(now);
        }
        for address in round.targets {
            let token = self.secrets.number();
            self.search.note_probe(token, address, now);
            self.send_handshake(address.into(), &self.probe(token));
        }
        self.search.schedule(round.gap, timeout, &mut self.random, now)
    }

    pub(super) fn handle_invitation(
        &mut self,
        from: Path,
        invitation: &Invitation,
        now: Time,
    ) -> Result<(), Reason> {
        self.check_cookie(from, invitation.cookie, now)?;
        if invitation.root < self.position.root() {
            self.note_better_tree(SocketAddr::new(from.remote.ip(), invitation.listen_port), now);
        }
        Ok(())
    }

    /// Notes an address in a tree with a better root, if this peer is free to move.
    fn note_better_tree(&mut self, address: SocketAddr, now: Time) {
        if matches!(self.config.placement, Placement::Join(_)) {
            self.search.note_invitation(address, now);
        }
    }

    /// Says whether a fixed child should attach to the parent at that address.
    fn wants_fixed(&self, address: SocketAddr, offer: &Offer, asked_at: Time, now: Time) -> bool {
        // The parent that it has, or else the first that was named, gets a head start.
        let head_start = self.config.timeout / 3;
        match self.links.parent() {
            // A spare parent that is below us could never take us, and would keep us from the others.
            _ if offer.root == self.position.rank() => false,
            None => {
                self.config.placement.addresses().first() == Some(&address)
                    || now >= self.search.began_at() + head_start
            }
            Some(link) if asked_at <= link.made_at() => false,
            Some(link) if link.params().path.remote != address => {
                now >= link.silent_at() + head_start
            }
            Some(_) => !offer.is_your_parent,
        }
    }

    pub(super) fn handle_offer(
        &mut self,
        from: Path,
        offer: Offer,
        key: Fingerprint,
        now: Time,
    ) -> Result<(), Reason> {
        let mut to_sender = self.links.iter_mut().filter(|link| link.params().peer == offer.id);
        if to_sender.any(|link| link.outlet.mtu.handle_answer(offer.token, now)) {
            return Ok(());
        }
        drop(to_sender);
        let answer = self.search.note_answer(offer.token, offer.id, now);
        let (address, asked_at, delay) = answer.ok_or(Reason::Unsolicited)?;
        let (path, root) = (Path { remote: address, ..from }, self.position.root());
        if root < offer.root && offer.id != self.identity.id() {
            let (cookie, listen_port) = (offer.cookie, self.config.listen.port());
            let invitation = Invitation { cookie, root, listen_port };
            self.send_handshake(path, &Handshake::Invitation(invitation));
        }
        let is_doomed = self.way_up(now).is_doomed;
        if offer.id == self.identity.id() || self.attachment.is_pending() {
            return Ok(());
        }
        let is_wanted = match (&self.config.placement, self.links.parent()) {
            (Placement::Join(_), None) => offer.root < self.position.rank(),
            (Placement::Join(_), Some(link)) if offer.root == self.position.root() => {
                let is_better = match is_doomed {
                    true => offer.id != link.params().peer && self.tables.is_above(offer.id),
                    false => cost_if_better(&self.tables, link, offer.id, delay).is_some(),
                };
                is_better && !offer.is_doomed && !self.links.is_moving()
            }
            // A new root is usually an orphan that is about to take us along.
            (Placement::Join(_), Some(_)) => {
                offer.root < self.position.root()
                    && now > self.position.root_changed_at() + self.config.timeout
            }
            _ => self.wants_fixed(address, &offer, asked_at, now),
        };
        if !is_wanted {
            return Ok(());
        }
        // All peers that have room may be behind NAT, or behind the link that is to end.
        let patience = if is_doomed { self.config.timeout / 3 } else { self.config.timeout };
        let must_insist = (is_doomed || self.links.parent().is_none())
            && self.search.note_room(offer.has_room, now) > patience + 8 * delay;
        if offer.has_room || must_insist || self.position.is_fixed() {
            self.begin_attempt(path, delay, &offer, key, now);
        } else {
            offer.hints.into_iter().for_each(|hint| self.note_better_tree(hint, now));
            self.search.expedite(now);
        }
        Ok(())
    }
}
