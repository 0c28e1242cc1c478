//! The child's side of the handshake.

use super::Peer;
use crate::tree::{Candidate, micros};
use crate::tunnel::link::{Link, LinkParams};
use crate::tunnel::wire::{Abilities, Attach, Handshake, Offer, Refusal, Welcome};
use crate::{Path, Reason, Time};

impl Peer {
    pub(super) fn begin_attempt(&mut self, path: Path, delay: Time, offer: &Offer, now: Time) {
        // A fixed child asks again only when its link is of no more use.
        if let Some(link) = self.links.parent().filter(|_| self.position.is_fixed()) {
            self.close(link.id(), now);
        }
        let nonce = self.secrets.bytes();
        let candidate = Candidate {
            id: offer.id,
            address: path.remote,
            local: path.local,
            delay,
            cookie: offer.cookie,
            nonce,
            is_full: !offer.has_room,
        };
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
        if let Some(candidate) = self.attachment.poll_request(self.config.timeout, now) {
            let attach = Attach {
                nonce: candidate.nonce,
                cookie: candidate.cookie,
                id: self.identity.id(),
                name: self.identity.name().clone(),
                needs: self.required_generation(),
                is_fixed: self.position.is_fixed(),
                timeout_ms: self.config.timeout.as_millis() as u32,
                delay_us: micros(candidate.delay),
                you_are: candidate.address,
            };
            let path = Path { remote: candidate.address, local: candidate.local };
            let abilities = Abilities { insists: candidate.is_full, ..self.abilities(path) };
            self.send_handshake(path, &Handshake::Attach(attach), Some(abilities));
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

    pub(super) fn handle_welcome(
        &mut self,
        welcome: Welcome,
        abilities: Option<Abilities>,
        now: Time,
    ) -> Result<(), Reason> {
        let Some(candidate) = self.attachment.take_answered(welcome.nonce) else {
            let is_repeated =
                self.links.iter().any(|link| link.params().nonces[0] == welcome.nonce);
            return if is_repeated { Ok(()) } else { Err(Reason::Unsolicited) };
        };
        if welcome.generation < self.required_generation() {
            // We have taken a child since we asked.
            self.abandon_attempt(now);
            return Ok(());
        }
        let former = self.links.retire_parent(now + self.config.timeout);
        // Only a parent in the same tree can bridge the move, and the kernel would pass both copies.
        let can_bridge = welcome.root == self.position.root() && self.config.kernel_port.is_none();
        if let Some(former) = former.filter(|_| !can_bridge) {
            self.close(former, now);
        }
        let params = LinkParams {
            peer: candidate.id,
            name: welcome.name,
            path: Path { remote: candidate.address, local: candidate.local },
            nonces: [candidate.nonce, welcome.parent_nonce],
            leads_up: true,
            is_fixed: self.position.is_fixed(),
            timeout: self.config.timeout,
            delay: candidate.delay,
            abilities,
        };
        let link = Link::new(params, &self.config, self.secrets.number(), now);
        let id = link.id();
        self.links.insert(link);
        self.attachment.reset_backoff();
        self.position.join(welcome.root, welcome.generation, now);
        self.learn_own_address(welcome.you_are);
        self.confirm_link(id, now);
        Ok(())
    }
}
