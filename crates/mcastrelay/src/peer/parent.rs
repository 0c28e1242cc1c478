//! The parent's side of the handshake.

use super::Peer;
use super::kernel::vni_of;
use crate::tunnel::link::{Link, LinkParams};
use crate::tunnel::wire::{
    Abilities, Attach, Handshake, MAX_HINTS, Nonce, Offer, Probe, Refusal, Welcome, is_same_address,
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
        if probe.root < self.position.root() {
            self.handle_invitation(SocketAddr::new(from.remote.ip(), probe.listen_port), now);
        }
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
            cookie: self.secrets.cookies(from.remote, now)[0],
            hints,
        };
        self.send_handshake(from, &Handshake::Offer(offer), None);
    }

    pub(super) fn handle_attach(
        &mut self,
        from: Path,
        attach: Attach,
        abilities: Option<Abilities>,
        now: Time,
    ) -> Result<(), Reason> {
        if !self.secrets.cookies(from.remote, now).contains(&attach.cookie) {
            return Err(Reason::Unsolicited);
        }
        // Of two peers that ask each other, one gives way.
        let candidate = self.attachment.candidate();
        if candidate
            .is_some_and(|candidate| candidate.id == attach.id && self.identity.id() < attach.id)
        {
            self.abandon_attempt(now);
        }
        let (nonce, mut ours) = (attach.nonce, self.abilities(from));
        // VXLAN cannot pass a NAT, and from its own namespace cannot name a link-local address's link.
        let has_scope =
            matches!(from.remote, std::net::SocketAddr::V6(it) if it.ip().is_unicast_link_local());
        let is_direct = !has_scope
            && abilities.is_some_and(|theirs| is_same_address(theirs.address, from.remote))
            && is_same_address(attach.you_are, ours.address);
        let abilities = abilities.map(|theirs| Abilities {
            kernel_port: theirs.kernel_port.filter(|_| is_direct),
            ..theirs
        });
        ours.kernel_port = abilities.and_then(|theirs| theirs.kernel_port).and(ours.kernel_port);
        let known = self.links.children().find(|link| link.params().nonces[0] == nonce);
        let parent_nonce = if let Some(link) = known {
            link.params().nonces[1]
        } else {
            let insists = abilities.is_some_and(|theirs| theirs.insists);
            let is_full = self.links.len() >= MAX_CHILDREN
                || !(attach.is_fixed || insists || self.has_room_for(attach.id));
            if !is_full {
                self.position.request_generation(attach.needs);
                self.settle_generation();
            }
            if is_full || self.position.generation() < attach.needs {
                self.send_handshake(
                    from,
                    &Handshake::Refusal(Refusal { nonce, root: self.position.root(), is_full }),
                    None,
                );
                return Ok(());
            }
            self.take_child(from, attach, abilities, now)
        };
        let (name, generation, root) =
            (self.identity.name().clone(), self.position.generation(), self.position.root());
        let welcome = Welcome { nonce, parent_nonce, name, generation, root, you_are: from.remote };
        self.send_handshake(from, &Handshake::Welcome(welcome), Some(ours));
        Ok(())
    }

    fn take_child(
        &mut self,
        path: Path,
        attach: Attach,
        abilities: Option<Abilities>,
        now: Time,
    ) -> Nonce {
        // Among many children, two of the kernel's tunnels would else come to share a VNI.
        let nonce = loop {
            let nonce = self.secrets.bytes();
            let vni = vni_of(self.config.key.session(&attach.nonce, &nonce, false).id);
            if self.links.iter().all(|link| vni_of(link.id()) != vni) {
                break nonce;
            }
        };
        let params = LinkParams {
            peer: attach.id,
            name: attach.name,
            path,
            nonces: [attach.nonce, nonce],
            leads_up: false,
            is_fixed: attach.is_fixed,
            timeout: Time::from_millis(attach.timeout_ms.into())
                .clamp(*TIMEOUTS.start(), *TIMEOUTS.end()),
            delay: Time::from_micros(attach.delay_us.into()).min(MAX_DELAY),
            abilities,
        };
        self.links.insert(Link::new(params, &self.config, self.secrets.number(), now));
        // Children may know a peer by different addresses, so only the first is believed.
        if self.identity.address().ip().is_unspecified() {
            self.learn_own_address(attach.you_are);
        }
        nonce
    }
}
