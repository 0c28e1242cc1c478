//! Builds the status and the events that a peer gives to programs.

use super::Peer;
use crate::status::{Datapath, Event, LanStatus, Membership, Neighbour, Status, TreeNode};
use crate::tables::{Profile, Side};
use crate::tree::micros;
use crate::tunnel::link::Link;
use crate::tunnel::wire::VERSION;
use std::collections::BTreeMap;

impl Peer {
    fn neighbour(&self, link: &Link) -> Neighbour {
        let quality = link.quality();
        Neighbour {
            name: link.params().theirs.name.clone(),
            address: link.params().path.remote,
            delay_us: micros(link.delay()),
            round_trip_us: micros(quality.round_trip()),
            silent_ms: self.advanced_at.saturating_sub(link.heard_at()).as_millis() as u64,
            mtu: link.outlet.mtu.confirmed(),
            inbound: quality.inbound(),
            outbound: quality.outbound(),
            recover_ms: link.recovery_time().map(|time| time.as_millis() as u32),
            key: link.key().map(|key| key.to_string()),
            key_renewals: link.renewer().map_or(0, |renewer| renewer.renewals()),
            datapath: if link.kernel_port().is_some() { Datapath::Kernel } else { Datapath::User },
        }
    }

    fn children(&self) -> Vec<Neighbour> {
        let links = self.links.children().filter(|link| link.is_confirmed());
        let mut children: Vec<_> = links.map(|link| self.neighbour(link)).collect();
        children.sort_by(|one, other| one.name.cmp(&other.name));
        children
    }

    pub(super) fn neighbourhood(&self) -> Event {
        Event::NeighbourhoodChanged {
            parent: self.links.parent().map(|link| link.params().theirs.name.clone()),
            children: self.children().into_iter().map(|child| child.name).collect(),
        }
    }

    /// Returns the events that bring a new listener up to date.
    pub fn initial_events(&self) -> impl Iterator<Item = Event> + use<> {
        [self.neighbourhood()]
            .into_iter()
            .chain(self.stability.is_stable().then_some(Event::Stable))
    }

    fn tree(&self) -> Vec<TreeNode> {
        let mut profiles: Vec<_> = self.tables.profiles().collect();
        profiles.sort_by(|(_, one), (_, other)| one.name.cmp(&other.name));
        let places: BTreeMap<_, _> = profiles.iter().map(|(id, _)| *id).zip(0..).collect();
        let node = |(_, profile): &(_, &Profile)| {
            let parent_index = profile.parent.and_then(|id| places.get(&id).copied());
            TreeNode {
                name: profile.name.clone(),
                address: profile.address,
                parent: parent_index.map(|place: usize| profiles[place].1.name.clone()),
                parent_index,
                delay_us: profile.parent.map(|_| profile.delay_us),
            }
        };
        profiles.iter().map(node).collect()
    }

    fn lan_status(&self) -> Option<LanStatus> {
        let forwarder = self.lan.forwarder().and_then(|id| self.tables.profile(id));
        Some(LanStatus {
            other_relays: self.lan.other_relays()?,
            is_forwarder: self.lan.is_forwarder(),
            forwarder: forwarder.map(|profile| profile.name.clone()),
        })
    }

    fn members(&self) -> Vec<Membership> {
        let via = |side: &Side| match side {
            Side::Local => None,
            Side::Above(id) | Side::Below(id) => {
                self.links.get(*id).map(|link| link.params().theirs.name.clone())
            }
        };
        let mut members = Vec::with_capacity(self.tables.groups.entries());
        for (&group, row) in &self.tables.groups.rows {
            members.extend(row.iter().map(|(side, filter)| Membership {
                group,
                via: via(side),
                excludes: filter.excludes,
                sources: filter.sources.clone(),
            }));
        }
        members
    }

    /// Returns the peer's status. A brief one leaves `tree` empty.
    pub fn status(&self, is_brief: bool) -> Status {
        Status {
            name: self.identity.name().clone(),
            address: self.identity.address(),
            wire_version: VERSION,
            authenticated: self.config.keys.is_secret(),
            keys: self.config.keys.fingerprints().iter().map(ToString::to_string).collect(),
            packing: self.config.packs,
            stable: self.stability.is_stable()
                && !self.attachment.is_pending()
                && self.problem_with_parent().is_none(),
            problem: self.problem(),
            warnings: self.warnings(),
            lan: self.lan_status(),
            queriers: self.lan.queriers(),
            parent: self.links.parent().map(|link| self.neighbour(link)),
            children: self.children(),
            changes: self.stability.changes(),
            tree: if is_brief { Vec::new() } else { self.tree() },
            members: self.members(),
            groups: self.groups.list(),
            limits: self.limiter.status(),
            counters: self.out.counters.clone(),
            drops: self.out.counters.drops(),
        }
    }
}
