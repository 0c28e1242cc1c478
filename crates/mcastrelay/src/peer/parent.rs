//! The parent's side of the handshake.

use super::Peer;
use crate::tunnel::link::LinkParams;
use crate::tunnel::noise::Exchange;
use crate::tunnel::session::Session;
use crate::tunnel::wire::{
    self, Attach, ChildTerms, Handshake, MAX_HINTS, Nonce, Offer, ParentTerms, Probe, Refusal,
    Terms, Welcome, is_same_address,
};
use crate::{Path, PeerId, Reason, TIMEOUTS, Time};
use std::net::SocketAddr;

/// The limit on all links, which also binds fixed children. The fan-out does not.
pub const MAX_CHILDREN: usize = 1000;
const MAX_DELAY: Time = Time::from_secs(60);

impl Peer {
    fn has_room_for(&self, id: PeerId) -> bool {
        self.links.count_children_except(id) < self.config.fanout.into()
    }

    pub(super) fn handle_probe(&mut self, from: Path, probe: &Probe, now: Time) {
        let has_room = self.has_room_for(probe.id);
        let mut hints = Vec::new();
        if !has_room {
            let others = self
                .tables
                .with_room()
                .filter(|(id, _)| ![self.identity.id(), probe.id].contains(id));
            hints =
                self.random.choose_multiple(others.map(|(_, profile)| profile.address), MAX_HINTS);
        }
        // A child whose address has changed hears that it must attach again.
        let is_your_parent = self
            .links
            .children()
            .any(|link| link.params().peer == probe.id && link.params().path == from);
        let offer = Offer {
            token: probe.token,
            id: self.identity.id(),
            root: self.position.root(),
            has_room,
            is_your_parent,
            is_doomed: self.way_up(now).is_doomed,
            cookie: self.secrets.cookies(from.remote, now)[0],
            hints,
        };
        self.send_handshake(from, &Handshake::Offer(offer));
    }

    /// Fails unless the sender has shown that it receives at its address.
    ///
    /// Only past this check may a datagram cause a key exchange, or be remembered by its address.
    pub(super) fn check_cookie(&self, from: Path, cookie: u64, now: Time) -> Result<(), Reason> {
        let is_ours = self.secrets.cookies(from.remote, now).contains(&cookie);
        is_ours.then_some(()).ok_or(Reason::Unsolicited)
    }

    pub(super) fn handle_attach(
        &mut self,
        from: Path,
        attach: Attach,
        now: Time,
    ) -> Result<(), Reason> {
        let Attach { nonce, cookie, needs, noise } = attach;
        self.check_cookie(from, cookie, now)?;
        let (exchange, payload) = Exchange::accept(&self.config.keys, &nonce, &[noise])?;
        let child: ChildTerms = wire::decode(&payload)?;
        // Of two peers that ask each other, one gives way.
        let candidate = self.attachment.candidate();
        if candidate.is_some_and(|asked| asked.id == child.id && self.identity.id() < child.id) {
            self.abandon_attempt(now);
        }
        let known = self.links.children().find(|link| link.params().nonce == nonce);
        let noise = if let Some(link) = known {
            link.params().answer.clone()
        } else {
            let is_full = self.links.len() >= MAX_CHILDREN
                || !(child.is_fixed || child.insists || self.has_room_for(child.id));
            if !is_full {
                self.position.request_generation(needs);
                self.settle_generation();
            }
            if is_full || self.position.generation() < needs {
                let refusal = Refusal { nonce, root: self.position.root(), is_full };
                self.send_handshake(from, &Handshake::Refusal(refusal));
                return Ok(());
            }
            self.take_child(from, nonce, child, exchange, now)
        };
        let (generation, root) = (self.position.generation(), self.position.root());
        self.send_handshake(from, &Handshake::Welcome(Welcome { nonce, generation, root, noise }));
        Ok(())
    }

    /// Makes the link to a child, and returns the parent's half of the handshake.
    fn take_child(
        &mut self,
        path: Path,
        nonce: Nonce,
        mut child: ChildTerms,
        exchange: Exchange,
        now: Time,
    ) -> Vec<u8> {
        let mut ours = self.terms(path);
        if child.terms.kernel_port.is_none() || !suits_vxlan(&ours, &child.terms) {
            (ours.kernel_port, child.terms.kernel_port) = (None, None);
        }
        let session = loop {
            let session = self.secrets.bytes();
            if self.is_free(session) {
                break session;
            }
        };
        let (answer, ciphers) =
            exchange.answer(&wire::encode(&ParentTerms { session, terms: ours }));
        // Children may know a peer by different addresses, so only the first is believed.
        if self.identity.address().ip().is_unspecified() {
            self.learn_own_address(child.terms.you_are);
        }
        let params = LinkParams {
            peer: child.id,
            path,
            nonce,
            answer: answer.clone(),
            leads_up: false,
            is_fixed: child.is_fixed,
            timeout: Time::from_millis(child.timeout_ms.into())
                .clamp(*TIMEOUTS.start(), *TIMEOUTS.end()),
            delay: Time::from_micros(child.delay_us.into()).min(MAX_DELAY),
            theirs: child.terms,
        };
        self.add_link(params, Session::new(session, ciphers), now);
        answer
    }
}

/// VXLAN cannot pass a NAT, and from its own namespace cannot name a link-local address's link.
fn suits_vxlan(ours: &Terms, theirs: &Terms) -> bool {
    let has_scope = matches!(ours.you_are, SocketAddr::V6(it) if it.ip().is_unicast_link_local());
    !has_scope
        && is_same_address(theirs.i_am, ours.you_are)
        && is_same_address(theirs.you_are, ours.i_am)
}
