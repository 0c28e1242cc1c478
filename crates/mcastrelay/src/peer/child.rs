//! The child's side of the handshake.

use super::Peer;
use crate::keys::Fingerprint;
use crate::tree::{Candidate, micros};
use crate::tunnel::link::LinkParams;
use crate::tunnel::noise::Exchange;
use crate::tunnel::session::Session;
use crate::tunnel::wire::{
    self, Attach, ChildTerms, Handshake, Nonce, Offer, ParentTerms, Refusal, Welcome,
};
use crate::{Path, Reason, Time};

impl Peer {
    /// Asks the sender of an offer to be the parent. `key` is one that both have.
    pub(super) fn begin_attempt(
        &mut self,
        path: Path,
        delay: Time,
        offer: &Offer,
        key: Fingerprint,
        now: Time,
    ) {
        // A fixed child asks again only when its link is of no more use.
        if let Some(link) = self.links.parent().filter(|_| self.position.is_fixed()) {
            self.close(link.id(), now);
        }
        let terms = ChildTerms {
            id: self.identity.id(),
            is_fixed: self.position.is_fixed(),
            insists: !offer.has_room,
            timeout_ms: self.config.timeout.as_millis() as u32,
            delay_us: micros(delay),
            terms: self.terms(path),
        };
        let (nonce, keys): (Nonce, _) = (self.secrets.bytes(), &self.config.keys);
        let Some(key) = keys.get(key) else { return };
        let (exchange, noise) = Exchange::begin(keys, key, &nonce, &wire::encode(&terms));
        let (id, cookie) = (offer.id, offer.cookie);
        let candidate = Candidate { id, path, delay, cookie, nonce, exchange, noise };
        self.attachment.begin(candidate, self.config.timeout, now);
    }

    pub(super) fn abandon_attempt(&mut self, now: Time) {
        self.attachment.abandon();
        self.search.expedite(now);
    }

    fn required_generation(&self) -> u64 {
        self.position.required_of_parent(self.links.children().next().is_some())
    }

    /// Sends the request to attach if it is due, and returns when it is due next.
    ///
    /// Returns `None` if no attempt is under way.
    pub(super) fn advance_attempt(&mut self, now: Time) -> Option<Time> {
        if self.attachment.expire(now) {
            self.search.expedite(now);
        }
        if !self.attachment.is_pending() {
            return None;
        }
        self.stability.postpone(now);
        let needs = self.required_generation();
        if let Some(candidate) = self.attachment.poll_request(self.config.timeout, now) {
            let &Candidate { path, nonce, cookie, .. } = candidate;
            let attach = Attach { nonce, cookie, needs, noise: candidate.noise.clone() };
            self.send_handshake(path, &Handshake::Attach(attach));
        }
        self.attachment.retry_at()
    }

    pub(super) fn handle_refusal(&mut self, refusal: &Refusal, now: Time) {
        let candidate = self.attachment.candidate();
        let is_ours = candidate.is_some_and(|candidate| candidate.nonce == refusal.nonce);
        if is_ours && (refusal.is_full || self.position.rejects_root(refusal.root)) {
            self.abandon_attempt(now);
        }
    }

    pub(super) fn handle_welcome(&mut self, welcome: Welcome, now: Time) -> Result<(), Reason> {
        let Some(mut candidate) = self.attachment.take_answered(welcome.nonce) else {
            let is_repeated = self.links.iter().any(|link| link.params().nonce == welcome.nonce);
            return if is_repeated { Ok(()) } else { Err(Reason::Unsolicited) };
        };
        let (payload, ciphers) = candidate.exchange.finish(&welcome.noise)?;
        let ParentTerms { session, terms } = wire::decode(&payload)?;
        // We may have taken a child since we asked, or have a link with that number.
        if welcome.generation < self.required_generation() || !self.is_free(session) {
            self.abandon_attempt(now);
            return Ok(());
        }
        let former = self.links.retire_parent(now + self.config.timeout);
        // Only a parent in the same tree can bridge the move, and the kernel would pass both copies.
        let can_bridge = welcome.root == self.position.root() && self.config.kernel_port.is_none();
        if let Some(former) = former.filter(|_| !can_bridge) {
            self.close(former, now);
        }
        let seen_as = terms.you_are;
        let params = LinkParams {
            peer: candidate.id,
            path: candidate.path,
            nonce: candidate.nonce,
            answer: Vec::new(),
            leads_up: true,
            is_fixed: self.position.is_fixed(),
            timeout: self.config.timeout,
            delay: candidate.delay,
            theirs: terms,
        };
        self.add_link(params, Session::new(session, ciphers), now);
        self.attachment.reset_backoff();
        self.position.join(welcome.root, welcome.generation, now);
        self.learn_own_address(seen_as);
        self.confirm_link(session, now);
        Ok(())
    }
}
