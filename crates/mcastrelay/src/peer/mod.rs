//! One peer: the way in for datagrams, and its timers.
//!
//! Each part of [`Peer`] owns its state. This module and those below it hold the steps of the
//! protocol that span several parts.

mod child;
mod forward;
mod health;
mod intake;
mod kernel;
mod keying;
mod parent;
mod probing;
mod report;
mod site;

pub use forward::{MAX_MESSAGE_BYTES, Message};
pub use kernel::{KernelPort, KernelTunnel};
pub use parent::MAX_CHILDREN;

use crate::groups::GroupCounters;
use crate::lan::{FarMembers, Lan};
use crate::origins::Origins;
use crate::policy::Limiter;
use crate::secrets::Secrets;
use crate::tables::{Change, Side, Tables};
use crate::tree::{Attachment, Identity, Position, Search, Stability, UplinkChange, micros};
use crate::tunnel::link::{Link, LinkParams};
use crate::tunnel::links::Links;
use crate::tunnel::pieces::Reassembly;
use crate::tunnel::recovery::Payload;
use crate::tunnel::replay::ReplayFilter;
use crate::tunnel::session::Session;
use crate::tunnel::signing;
use crate::tunnel::wire::{
    self, Control, Handshake, Header, Kind, Lineage, MAX_NUMBER, SessionId, Standing, Terms,
};
use crate::{Class, Config, Outbox, Path, PeerId, Reason, Sending, Time};
use std::net::SocketAddr;

pub struct Peer {
    pub out: Outbox,
    config: Config,
    identity: Identity,
    secrets: Secrets,
    random: fastrand::Rng,
    due: Time,
    advanced_at: Time,

    links: Links,
    replay_filter: ReplayFilter,
    reassembly: Reassembly,

    position: Position,
    search: Search,
    attachment: Attachment,
    stability: Stability,

    tables: Tables,
    origins: Origins,
    groups: GroupCounters,

    lan: Lan,
    /// What the log has last been told of the LAN's election.
    stands_by: bool,
    limiter: Limiter,
}

impl Peer {
    /// Makes a peer without neighbours. `seed` must be secret and new.
    ///
    /// Of peers that lose their root, the one with the earliest `started_ms` takes over.
    pub fn new(config: Config, seed: &[u8; 32], started_ms: u64) -> Self {
        let mut secrets = Secrets::new(seed);
        let id = PeerId(secrets.number());
        let mut peer = Self {
            out: Outbox::default(),
            identity: Identity::new(id, &config, started_ms),
            random: fastrand::Rng::with_seed(secrets.number()),
            secrets,
            due: Time::ZERO,
            advanced_at: Time::ZERO,
            links: Links::default(),
            replay_filter: ReplayFilter::default(),
            reassembly: Reassembly::default(),
            position: Position::new(id, &config.placement, started_ms),
            search: Search::new(&config.placement),
            attachment: Attachment::default(),
            stability: Stability::default(),
            tables: Tables::new(),
            origins: Origins::default(),
            groups: GroupCounters::default(),
            lan: Lan::new(id, started_ms, config.querying),
            stands_by: false,
            limiter: Limiter::new(&config.policy),
            config,
        };
        peer.publish_profile();
        peer
    }

    /// Returns when `advance` has something to do.
    pub fn due(&self) -> Time {
        self.due
    }

    /// Returns the paths that links' datagrams take.
    pub fn neighbours(&self) -> impl Iterator<Item = Path> {
        self.links.confirmed().map(|link| link.params().path)
    }

    /// Takes a datagram, and returns the reason if it was dropped. One that is `overdue` has waited
    /// too long to be worth passing on, but still counts as a sign of life.
    pub fn receive(
        &mut self,
        from: Path,
        datagram: &mut [u8],
        is_overdue: bool,
        now: Time,
    ) -> Option<Reason> {
        let outcome = Header::of(datagram).and_then(|header| match header.kind {
            Kind::Handshake => self.handle_handshake(from, &header, datagram, now),
            _ => self.handle_sealed(from, &header, datagram, is_overdue, now),
        });
        outcome.err().inspect(|reason| self.out.counters.count(*reason, 1))
    }

    fn handle_handshake(
        &mut self,
        from: Path,
        header: &Header,
        datagram: &[u8],
        now: Time,
    ) -> Result<(), Reason> {
        let (message, key) = signing::verify(&self.config.keys, datagram)?;
        self.replay_filter.admit(header.counter())?;
        self.due = now;
        match message {
            Handshake::Probe(probe) => self.handle_probe(from, &probe, now),
            Handshake::Offer(offer) => self.handle_offer(from, offer, key, now)?,
            Handshake::Attach(attach) => self.handle_attach(from, attach, now)?,
            Handshake::Welcome(welcome) => self.handle_welcome(welcome, now)?,
            Handshake::Refusal(refusal) => self.handle_refusal(&refusal, now),
            Handshake::Invitation(invitation) => self.handle_invitation(from, &invitation, now)?,
        }
        Ok(())
    }

    fn send_handshake(&mut self, path: Path, message: &Handshake) {
        let class = match message {
            Handshake::Probe(_) | Handshake::Attach(_) => Class::Opening,
            _ => Class::Control,
        };
        self.send_signed(Sending { path, class, dscp: 0 }, message, 0);
    }

    fn send_signed(&mut self, sending: Sending, message: &Handshake, least_bytes: usize) {
        let (keys, serial) = (&self.config.keys, self.secrets.number());
        self.out.send(sending, |buffer| signing::sign(keys, message, least_bytes, serial, buffer));
    }

    /// Returns this peer's end of a path.
    fn local_address(&self, path: Path) -> SocketAddr {
        SocketAddr::new(path.local.unwrap_or(self.config.listen.ip()), self.config.listen.port())
    }

    /// Returns what this peer offers to the neighbour at the end of a path.
    fn terms(&self, path: Path) -> Terms {
        Terms {
            name: self.identity.name().clone(),
            recovery_ms: self.config.recovery.map(|recovery| recovery.time.as_millis() as u32),
            kernel_port: self.config.kernel_port,
            i_am: self.local_address(path),
            you_are: path.remote,
        }
    }

    fn handle_sealed(
        &mut self,
        from: Path,
        header: &Header,
        datagram: &mut [u8],
        is_overdue: bool,
        now: Time,
    ) -> Result<(), Reason> {
        let id = header.session;
        let link = self.links.get_mut(id).ok_or(Reason::Unsolicited)?;
        let (body, side) = (link.open(from, header, datagram, now)?, link.side());
        let recovers = link.reorderer.is_some();
        if !link.is_confirmed() {
            self.confirm_link(id, now);
        }
        match header.kind {
            Kind::Control => self.handle_control(id, wire::decode(body)?, now),
            Kind::Numbered => self.take_numbered(id, body, is_overdue, now),
            // Its pieces could be taken for those that have numbers.
            _ if recovers => Err(Reason::Unsolicited),
            _ if is_overdue => Err(Reason::QueueLimit),
            kind => {
                let payload =
                    Payload { bytes: body, is_piece: kind == Kind::Piece, spent: Time::ZERO };
                self.take_payload(side, header.counter(), payload, now)
            }
        }
    }

    fn handle_control(&mut self, id: SessionId, control: Control, now: Time) -> Result<(), Reason> {
        let is_from_parent = self.links.parent().is_some_and(|parent| parent.id() == id);
        let link = self.links.get_mut(id).ok_or(Reason::Unsolicited)?;
        let side = link.side();
        self.due = now;
        match control {
            Control::Beat(beat) => match link.handle_beat(&beat, now) {
                Some(Lineage::Down { root, generation, way }) if is_from_parent => {
                    self.position.follow_parent(root, generation, way, now);
                }
                Some(Lineage::Up { needs }) => self.position.request_generation(needs),
                _ => {}
            },
            Control::Changes { number, changes } if link.takes_batch(number, now) => {
                changes.into_iter().for_each(|change| self.apply_change(side, change, now));
            }
            Control::Changes { .. } => {}
            Control::Bye => self.close(id, now),
            Control::Sent { next: MAX_NUMBER.., .. } => return Err(Reason::Malformed),
            Control::Sent { oldest, next } => {
                link.reorderer.as_mut().ok_or(Reason::Unsolicited)?.handle_note(oldest, next, now);
                self.release_held(id, now);
            }
            Control::Missing { known, runs } => {
                link.outlet.handle_request(known, &runs, now, &mut self.out);
            }
            Control::Renewal(message) => {
                link.handle_renewal(message, &self.config.keys, &mut self.out)?;
            }
        }
        Ok(())
    }

    /// Enters a change in the tables, and notes who must hear of it.
    fn apply_change(&mut self, side: Side, change: Change, now: Time) {
        let far_members = |peer: &Self, group| {
            FarMembers { tables: &peer.tables, policy: &peer.config.policy }.filter(group)
        };
        let mut reported = None;
        match change {
            Change::Peer(..) => self.search.expedite(now),
            Change::Group(group, _) if side != Side::Local && self.lan.reports_for(group) => {
                reported = Some((group, far_members(self, group)));
            }
            Change::Group(..) => {}
        }
        match self.tables.apply(side, change) {
            Ok(Some(topic)) => self.links.announce(side, topic),
            Ok(None) => {}
            Err(reason) => self.out.counters.count(reason, 1),
        }
        if let Some((group, _)) = reported.filter(|(group, was)| far_members(self, *group) != *was)
        {
            self.lan.note_far_change(group, now);
        }
    }

    fn add_link(&mut self, params: LinkParams, session: Session, now: Time) {
        let secret = self.secrets.number();
        self.links.insert(Link::new(params, session, &self.config, secret, now));
    }

    /// Starts to use a link whose handshake is done. It replaces an older one to the same child.
    fn confirm_link(&mut self, id: SessionId, now: Time) {
        let Some(link) = self.links.get_mut(id) else { return };
        link.confirm(&self.tables);
        let (address, child, side) = (link.params().path.remote, link.params().peer, link.side());
        let is_older = |link: &Link| {
            link.side() != side
                && (link.params().path.remote == address || link.params().peer == child)
                && !link.params().leads_up
                && link.is_confirmed()
        };
        if matches!(side, Side::Below(_)) {
            self.close_all(now, is_older);
        }
        self.note_new_neighbourhood(now);
    }

    fn close(&mut self, id: SessionId, now: Time) {
        if let Some(reorderer) = self.links.get_mut(id).and_then(|link| link.reorderer.as_mut()) {
            reorderer.give_up();
            self.release_held(id, now);
        }
        let Some((mut link, was_parent)) = self.links.remove(id) else { return };
        link.send_bye(now, &mut self.out);
        for change in self.tables.withdrawals(link.side()) {
            self.apply_change(link.side(), change, now);
        }
        if was_parent {
            self.close_all(now, |link| link.params().leads_up);
            self.position.become_root(now);
            self.search.restart(now);
        }
        if link.is_confirmed() {
            self.note_new_neighbourhood(now);
        }
    }

    fn close_all(&mut self, now: Time, should_close: impl Fn(&Link) -> bool) {
        let ids: Vec<_> =
            self.links.iter().filter(|link| should_close(link)).map(Link::id).collect();
        ids.into_iter().for_each(|id| self.close(id, now));
    }

    /// Closes the links to an address whose connection has ended.
    pub fn disconnect(&mut self, address: SocketAddr, now: Time) {
        self.close_all(now, |link| link.params().path.remote == address);
    }

    /// Says goodbye to the neighbours and to the LAN, so that they need not wait for a timeout.
    pub fn leave(&mut self, now: Time) {
        self.links.send_bye(now, &mut self.out);
        let far = FarMembers { tables: &self.tables, policy: &self.config.policy };
        self.lan.leave(far, now, &mut self.out);
    }

    fn note_new_neighbourhood(&mut self, now: Time) {
        self.stability.note_change(now);
        self.due = now;
        self.out.events.push(self.neighbourhood());
    }

    fn settle_generation(&mut self) {
        // A generation that rose during an attempt could let a descendant pass for a parent.
        if !self.attachment.is_pending() {
            self.position.raise_generation(self.links.parent().is_some());
        }
    }

    /// Gives a peer that listens on all its addresses the one that a neighbour sees.
    fn learn_own_address(&mut self, seen_as: SocketAddr) {
        if self.config.listen.ip().is_unspecified() && self.identity.adopt_ip(seen_as.ip()) {
            self.publish_profile();
        }
    }

    fn publish_profile(&mut self) {
        let change = self.identity.publish();
        self.apply_change(Side::Local, change, self.due);
    }

    fn review_profile(&mut self) {
        let (parent, delay_us) = match self.links.parent() {
            Some(link) => (Some(link.params().peer), micros(link.delay())),
            None => (None, 0),
        };
        let Some(change) = self.identity.update_uplink(parent, delay_us) else { return };
        if change == UplinkChange::Slower {
            self.search.forget_delays();
        }
        self.publish_profile();
    }

    /// Sends what has been packed, and does what is due. Call it after each batch of input.
    pub fn advance(&mut self, now: Time) {
        self.advanced_at = now;
        if now >= self.due {
            self.stop_waiting(now);
        }
        self.due = self.due.min(self.links.flush(now, &mut self.out));
        self.due = self.due.min(self.links.parent().map_or(Time::MAX, Link::renewal_due));
        if now < self.due {
            return;
        }
        self.end_links_without_key(now);
        self.close_all(now, |link| link.expires_at() <= now);
        let mut due = self.advance_site(now);
        self.review_profile();
        due = due.min(self.advance_attempt(now).unwrap_or_else(|| self.look_for_parent(now)));
        self.settle_generation();
        self.probe_mtus(now);
        let (way, keys) = (self.way_up(now), &self.config.keys);
        let lineage_for = |link: &Link| self.position.lineage(link.params().leads_up, way);
        due = due.min(self.links.advance(now, lineage_for, &self.tables, keys, &mut self.out));
        if self.is_placed() {
            due = due.min(self.stability.advance(now, self.config.timeout, &mut self.out.events));
        }
        // A link that was closed may have released what it held.
        self.due = due.min(self.links.flush(now, &mut self.out));
    }

    /// Says whether the peer has a place in a tree that it may come to rest in.
    fn is_placed(&self) -> bool {
        match self.position.rank().standing {
            Standing::Founder => true,
            Standing::Fixed => self.links.parent().is_some(),
            Standing::Joiner => self.neighbours().next().is_some() && !self.links.is_moving(),
        }
    }
}
