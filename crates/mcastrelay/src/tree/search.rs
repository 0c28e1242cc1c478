//! Whom to probe for a parent and when, and what a parent costs.

use super::contacts::{Contact, Contacts};
use crate::tables::Tables;
use crate::tunnel::link::Link;
use crate::{PeerId, Placement, Time};
use fastrand::Rng;
use std::net::SocketAddr;

const FIRST_GAP: Time = Time::from_millis(20);
const ORPHAN_ROUND_SIZE: usize = 32;
const SURVEY_ROUND_SIZE: usize = 16;
const PROBES_PER_NEWCOMER: u32 = 3;
/// A move must gain a fifth of the cost and this much, or noise would keep the tree in motion.
const MIN_GAIN: Time = Time::from_millis(1);

/// The addresses to probe now, and the time until the next round.
pub struct Round {
    pub targets: Vec<SocketAddr>,
    pub gap: Time,
    /// The targets' delays are not known yet, so a move may follow.
    pub measures_newcomers: bool,
}

impl Round {
    fn new(targets: Vec<SocketAddr>, gap: Time) -> Self {
        Self { targets, gap, measures_newcomers: false }
    }
}

pub struct Search {
    contacts: Contacts,
    round_at: Time,
    gap: Time,
    began_at: Time,
    /// Since when all offers have come from peers without room.
    all_full_since: Option<Time>,
}

impl Search {
    pub fn new(placement: &Placement) -> Self {
        let mut contacts = Contacts::default();
        contacts.set_seeds(placement.addresses());
        Self {
            contacts,
            round_at: Time::ZERO,
            gap: FIRST_GAP,
            began_at: Time::ZERO,
            all_full_since: None,
        }
    }

    /// Begins anew with other addresses for the user's names.
    pub fn set_seeds(&mut self, seeds: &[SocketAddr], now: Time) {
        self.contacts.set_seeds(seeds);
        self.restart(now);
    }

    /// Returns the peer that has last answered at an address.
    pub fn last_answer_at(&self, address: SocketAddr) -> Option<PeerId> {
        self.contacts.get(address)?.answered_by
    }

    pub fn began_at(&self) -> Time {
        self.began_at
    }

    /// Notes an offer that an orphan would take, and returns for how long none has had room.
    pub fn note_room(&mut self, has_room: bool, now: Time) -> Time {
        self.all_full_since = self.all_full_since.or(Some(now)).filter(|_| !has_room);
        now - self.all_full_since.unwrap_or(now)
    }

    pub fn round_at(&self) -> Time {
        self.round_at
    }

    /// Begins anew, with the nearest contacts.
    pub fn restart(&mut self, at: Time) {
        self.contacts.forget_probe_times();
        (self.round_at, self.gap) = (at, FIRST_GAP);
        (self.began_at, self.all_full_since) = (at, None);
    }

    /// Has all contacts measured again, for when this peer's place in the network has changed.
    pub fn forget_delays(&mut self) {
        self.contacts.forget_delays();
    }

    /// Brings the next round forward, for when the tree has changed.
    pub fn expedite(&mut self, now: Time) {
        self.round_at = self.round_at.min(now + 5 * FIRST_GAP);
    }

    /// Plans a round for a peer whose configured parent is missing or silent.
    pub fn fixed_round(&self, parents: &[SocketAddr]) -> Round {
        Round::new(parents.into(), self.gap)
    }

    /// Plans a round for a peer without a parent, which looks outside its own tree.
    pub fn orphan_round(&mut self, tables: &Tables, timeout: Time, now: Time) -> Round {
        self.contacts.follow(tables, now);
        let outsiders = self.contacts.pick(ORPHAN_ROUND_SIZE, |contact| contact.member.is_none());
        Round::new(outsiders, self.gap.max(timeout / 15))
    }

    /// Plans a round for a peer whose way to the root will soon end, and which needs any other.
    pub fn escape_round(&mut self, tables: &Tables, timeout: Time, now: Time) -> Round {
        self.contacts.follow(tables, now);
        let is_above = |contact: &Contact| contact.member.is_some_and(|id| tables.is_above(id));
        Round::new(self.contacts.pick(ORPHAN_ROUND_SIZE, is_above), timeout / 15)
    }

    /// Plans a round for a peer with a parent: newcomers, else the best candidate, else outsiders.
    ///
    /// In a part that `is_cut_off` from the founder, each peer looks for those that were lost: it
    /// may reach some that its root cannot.
    pub fn survey_round(
        &mut self,
        parent: &Link,
        is_cut_off: bool,
        tables: &Tables,
        timeout: Time,
        now: Time,
    ) -> Round {
        self.contacts.follow(tables, now);
        let contacts = &self.contacts;
        let is_above = |contact: &Contact| contact.member.is_some_and(|id| tables.is_above(id));
        let newcomers = contacts.pick(SURVEY_ROUND_SIZE, |contact| {
            is_above(contact) && contact.probes < PROBES_PER_NEWCOMER
        });
        if !newcomers.is_empty() {
            return Round { measures_newcomers: true, ..Round::new(newcomers, timeout / 15) };
        }
        let better = tables.with_room().filter_map(|(id, profile)| {
            let contact = contacts.get(profile.address)?;
            // One that does not answer must not stand in the way of the next best.
            let may_probe = contact.probed_at.is_none_or(|at| now >= at + timeout / 2);
            let cost = cost_if_better(tables, parent, id, contact.delay.get())?;
            may_probe.then_some((cost, profile.address))
        });
        if let Some((_, address)) = better.min() {
            return Round::new(vec![address], timeout / 5);
        }
        let mut targets = contacts.pick(1, is_above);
        targets.extend(contacts.pick(2, |contact| {
            contact.member.is_none() && (contact.is_seed || contact.is_inviting || is_cut_off)
        }));
        Round::new(targets, timeout / 2)
    }

    /// Backs off, and schedules the next round after about `gap`. Returns when that is.
    pub fn schedule(&mut self, gap: Time, timeout: Time, random: &mut Rng, now: Time) -> Time {
        self.gap = (self.gap * 3 / 2).min(timeout / 3);
        self.round_at = now + gap.mul_f64(0.8 + 0.4 * random.f64());
        self.round_at
    }

    pub fn note_probe(&mut self, token: u64, address: SocketAddr, now: Time) {
        self.contacts.note_probe(token, address, now);
    }

    /// Returns where the probe with that token went, when it left, and the delay that it met.
    pub fn note_answer(
        &mut self,
        token: u64,
        from: PeerId,
        now: Time,
    ) -> Option<(SocketAddr, Time, Time)> {
        self.contacts.note_answer(token, from, now)
    }

    /// Notes an address in a tree with a better root, which our own root may not know of.
    pub fn note_invitation(&mut self, address: SocketAddr, now: Time) {
        self.contacts.note_invitation(address, now);
    }
}

/// Returns a parent's cost: the delay to it, and half its own delay from the root.
///
/// All of the latter would give a star, which sends every copy over the long links. None of it
/// would give long chains.
fn cost(tables: &Tables, parent: PeerId, delay: Time) -> Option<Time> {
    Some(delay + tables.delay_from_root(parent)? / 2)
}

/// Returns a candidate's cost if it is low enough to leave `parent` for.
pub fn cost_if_better(
    tables: &Tables,
    parent: &Link,
    candidate: PeerId,
    delay: Time,
) -> Option<Time> {
    let parent_id = parent.params().peer;
    if parent_id == candidate || !parent.knows_delay() {
        return None;
    }
    let limit = (cost(tables, parent_id, parent.delay())? * 4 / 5).checked_sub(MIN_GAIN)?;
    let is_possible = delay < limit && tables.is_above(candidate);
    is_possible.then(|| cost(tables, candidate, delay))?.filter(|cost| *cost < limit)
}
