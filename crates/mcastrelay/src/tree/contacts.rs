//! The addresses at which a parent may be found, and how far away each is.

use super::Delay;
use crate::tables::{MAX_PEERS, Tables};
use crate::{PeerId, Time};
use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddr;

/// A peer that has left our tree may be behind a partition, so it is looked for this long.
const LOST_FOR: Time = Time::from_secs(3600);
const MENTIONED_FOR: Time = Time::from_secs(10);
const MAX_UNANSWERED: usize = 1024;

#[derive(Default)]
pub struct Contact {
    /// Who is there, if it is in our tree.
    pub member: Option<PeerId>,
    /// Who last answered there. Behind NAT or on a second address, a peer's profile has another.
    pub answered_by: Option<PeerId>,
    pub is_seed: bool,
    /// It has spoken to us from a tree with a better root.
    pub is_inviting: bool,
    pub probed_at: Option<Time>,
    pub probes: u32,
    pub delay: Delay,
    kept_until: Time,
}

#[derive(Default)]
pub struct Contacts {
    all: BTreeMap<SocketAddr, Contact>,
    unanswered: VecDeque<(u64, SocketAddr, Time)>,
}

impl Contacts {
    /// Sets the addresses that the user has named, in place of those before.
    pub fn set_seeds(&mut self, seeds: &[SocketAddr]) {
        self.all.retain(|address, contact| {
            let was_seed = std::mem::take(&mut contact.is_seed);
            !was_seed || contact.member.is_some() || seeds.contains(address)
        });
        seeds.iter().for_each(|seed| self.all.entry(*seed).or_default().is_seed = true);
    }

    pub fn get(&self, address: SocketAddr) -> Option<&Contact> {
        self.all.get(&address)
    }

    pub fn forget_probe_times(&mut self) {
        self.all.values_mut().for_each(|contact| contact.probed_at = None);
    }

    pub fn forget_delays(&mut self) {
        for contact in self.all.values_mut() {
            (contact.delay, contact.probes) = Default::default();
        }
    }

    pub fn note_invitation(&mut self, address: SocketAddr, now: Time) {
        if let Some(contact) = self.mention(address, now) {
            contact.is_inviting = true;
        }
    }

    fn mention(&mut self, address: SocketAddr, now: Time) -> Option<&mut Contact> {
        if self.all.len() >= 2 * MAX_PEERS && !self.all.contains_key(&address) {
            return None;
        }
        let contact = self.all.entry(address).or_default();
        contact.kept_until = contact.kept_until.max(now + MENTIONED_FOR);
        Some(contact)
    }

    /// Brings the contacts in line with the peers that are in our tree now.
    pub fn follow(&mut self, tables: &Tables, now: Time) {
        for contact in self.all.values_mut() {
            if contact.member.take_if(|id| tables.profile(*id).is_none()).is_some() {
                (contact.kept_until, contact.probes) = (now + LOST_FOR, 0);
            }
        }
        let is_crowded = self.all.len() >= 2 * MAX_PEERS;
        self.all.retain(|_, contact| {
            contact.is_seed || contact.member.is_some() || (contact.kept_until > now && !is_crowded)
        });
        for (id, profile) in tables.profiles() {
            if let Some(contact) =
                self.mention(profile.address, now).filter(|contact| contact.member.is_none())
            {
                (contact.member, contact.is_inviting, contact.probes) = (Some(id), false, 0);
            }
        }
    }

    /// Returns contacts that fit: the longest unprobed first, and among equals the nearest.
    pub fn pick(&self, most: usize, fits: impl Fn(&Contact) -> bool) -> Vec<SocketAddr> {
        let mut fitting: Vec<_> = self.all.iter().filter(|(_, contact)| fits(contact)).collect();
        fitting.sort_by_cached_key(|(_, contact)| (contact.probed_at, contact.delay.get()));
        fitting.into_iter().take(most).map(|(address, _)| *address).collect()
    }

    pub fn note_probe(&mut self, token: u64, address: SocketAddr, now: Time) {
        self.unanswered.truncate(MAX_UNANSWERED - 1);
        self.unanswered.push_front((token, address, now));
        if let Some(contact) = self.all.get_mut(&address) {
            (contact.probed_at, contact.probes) = (Some(now), contact.probes.saturating_add(1));
        }
    }

    /// Returns where the probe with that token went, when it left, and the delay that it met.
    ///
    /// Earlier probes would show the path as it was, and so lure a peer to one that has moved away.
    pub fn note_answer(
        &mut self,
        token: u64,
        from: PeerId,
        now: Time,
    ) -> Option<(SocketAddr, Time, Time)> {
        let place = self.unanswered.iter().position(|probe| probe.0 == token)?;
        let (_, address, sent_at) = self.unanswered.remove(place)?;
        let contact = self.all.get_mut(&address)?;
        let delay = (now - sent_at) / 2;
        contact.delay.add(delay);
        contact.answered_by = Some(from);
        Some((address, sent_at, delay))
    }
}
