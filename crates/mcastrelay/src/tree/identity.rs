//! A peer's id, and the profile that it publishes to all others.

use crate::tables::{Change, Profile};
use crate::{Config, Name, PeerId};
use std::net::{IpAddr, SocketAddr};

pub struct Identity {
    id: PeerId,
    profile: Profile,
}

/// How the link to the parent differs from what the profile said of it.
#[derive(PartialEq)]
pub enum UplinkChange {
    NewParent,
    Slower,
    Faster,
}

impl Identity {
    pub fn new(id: PeerId, config: &Config, started_ms: u64) -> Self {
        let profile = Profile {
            version: 0,
            started_ms,
            name: config.name.clone().unwrap_or(Name::from_id(id)),
            address: config.listen,
            fanout: config.fanout,
            parent: None,
            delay_us: 0,
        };
        Self { id, profile }
    }

    pub fn id(&self) -> PeerId {
        self.id
    }

    pub fn profile(&self) -> &Profile {
        &self.profile
    }

    pub fn name(&self) -> &Name {
        &self.profile.name
    }

    pub fn address(&self) -> SocketAddr {
        self.profile.address
    }

    /// Takes the address that a neighbour sees, and says whether it is a new one.
    pub fn adopt_ip(&mut self, seen_as: IpAddr) -> bool {
        let is_new = self.profile.address.ip() != seen_as;
        self.profile.address.set_ip(seen_as);
        is_new
    }

    /// Records the parent and the delay to it, and returns what has changed.
    ///
    /// Every peer hears of a change to the profile, so a small change in delay is ignored.
    pub fn update_uplink(&mut self, parent: Option<PeerId>, delay_us: u32) -> Option<UplinkChange> {
        let change = if parent != self.profile.parent {
            UplinkChange::NewParent
        } else if delay_us.abs_diff(self.profile.delay_us) <= delay_us / 8 + 250 {
            return None;
        } else if delay_us > self.profile.delay_us {
            UplinkChange::Slower
        } else {
            UplinkChange::Faster
        };
        (self.profile.parent, self.profile.delay_us) = (parent, delay_us);
        Some(change)
    }

    /// Returns the profile as a change to the tables, with a version that supersedes all before.
    pub fn publish(&mut self) -> Change {
        self.profile.version += 1;
        Change::Peer(self.id, Some(self.profile.clone()))
    }
}
