//! Builds the status and the events that a peer gives to programs.

use super::Peer;
use crate::status::{Datapath, Event, Membership, Neighbour, Status, TreeNode};
use crate::tables::{Profile, Side};
use crate::tree::micros;
use crate::tunnel::link::Link;
use crate::tunnel::wire::VERSION;

impl Peer {
    fn neighbour(&self, link: &Link) -> Neighbour {
        let quality = link.quality();
        Neighbour {
            name: link.params().name.clone(),
            address: link.params().path.remote,
            delay_us: micros(link.delay()),
            round_trip_us: Some(micros(quality.round_trip())),
            silent_ms: Some(self.advanced_at.saturating_sub(link.heard_at()).as_millis() as u64),
            mtu: link.outlet.mtu.confirmed(),
            inbound: Some(quality.inbound()),
            outbound: quality.outbound(),
            recover_ms: link.recovery_time().map(|time| time.as_millis() as u32),
            datapath: if link.kernel_port().is_some() { Datapath::Kernel } else { Datapath::User },
        }
    }

    /// Returns why the peer cannot do its job, if it cannot.
    pub fn problem(&self) -> Option<String> {
        // Any peer that joins may come to be the root of the others.
        let leads_others = !self.position.is_fixed() && self.neighbours().next().is_some();
        if !self.lacks_parent() || leads_others {
            return None;
        }
        if let Some(link) = self.links.parent() {
            let (name, address) = (&link.params().name, link.params().path.remote);
            return Some(format!("the parent {name} at {address} is silent"));
        }
        let addresses = self.config.placement.addresses().iter().map(ToString::to_string);
        Some(match addresses.collect::<Vec<_>>().join(", ") {
            none if none.is_empty() => "it has no neighbour, and no address to ask".into(),
            asked => format!(
                "it has no parent, and asks {asked}. Is a relay running there, within reach, \
                 with the same key and the same --tunnel?"
            ),
        })
    }

    fn children(&self) -> Vec<Neighbour> {
        let links = self.links.children().filter(|link| link.is_confirmed());
        let mut children: Vec<_> = links.map(|link| self.neighbour(link)).collect();
        children.sort_by(|one, other| one.name.cmp(&other.name));
        children
    }

    pub(super) fn neighbourhood(&self) -> Event {
        Event::NeighbourhoodChanged {
            parent: self.links.parent().map(|link| link.params().name.clone()),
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
        let node = |(_, profile): (_, &Profile)| TreeNode {
            name: profile.name.clone(),
            address: profile.address,
            parent: profile
                .parent
                .and_then(|id| self.tables.profile(id))
                .map(|parent| parent.name.clone()),
            delay_us: profile.parent.map(|_| profile.delay_us),
        };
        let mut tree: Vec<_> = self.tables.profiles().map(node).collect();
        tree.sort_by(|one, other| one.name.cmp(&other.name));
        tree
    }

    fn members(&self) -> Vec<Membership> {
        let via = |side: &Side| match side {
            Side::Local => None,
            Side::Above(id) | Side::Below(id) => {
                self.links.get(*id).map(|link| link.params().name.clone())
            }
        };
        let rows = self.tables.groups.rows.iter();
        rows.flat_map(|(group, row)| row.iter().map(move |(side, filter)| (group, side, filter)))
            .map(|(group, side, filter)| Membership {
                group: *group,
                via: via(side),
                excludes: filter.excludes,
                sources: filter.sources.clone(),
            })
            .collect()
    }

    /// Returns the peer's status. A brief one leaves `tree` empty.
    pub fn status(&self, is_brief: bool) -> Status {
        let problem = self.problem();
        Status {
            name: self.identity.name().clone(),
            address: self.identity.address(),
            wire_version: VERSION,
            authenticated: self.config.key.is_secret,
            packing: self.config.packs,
            stable: self.stability.is_stable()
                && !self.attachment.is_pending()
                && problem.is_none(),
            problem,
            parent: self.links.parent().map(|link| self.neighbour(link)),
            children: self.children(),
            changes: self.stability.changes(),
            tree: if is_brief { Vec::new() } else { self.tree() },
            members: self.members(),
            groups: self.groups.list(),
            counters: self.out.counters.clone(),
            drops: self.out.counters.drops(),
        }
    }
}
