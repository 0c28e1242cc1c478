//! What keeps a peer from doing its job, and what its operator should know besides.

use super::Peer;
use crate::tables::Profile;
use crate::{PeerId, Placement};

const WHAT_TO_CHECK: &str =
    "Is a relay running there, within reach, with the same key, version and --tunnel?";
const MAX_WARNINGS: usize = 8;

impl Peer {
    fn contacts_as_text(&self) -> String {
        let addresses = self.config.placement.addresses().iter().map(ToString::to_string);
        addresses.collect::<Vec<_>>().join(", ")
    }

    /// Returns why the peer has no place in a tree, if it has none.
    pub(super) fn problem_with_parent(&self) -> Option<String> {
        // Any peer that joins may come to be the root of the others.
        let leads_others = !self.position.is_fixed() && self.neighbours().next().is_some();
        if !self.lacks_parent() || leads_others {
            return None;
        }
        if let Some(link) = self.links.parent() {
            let (name, address) = (&link.params().theirs.name, link.params().path.remote);
            return Some(format!("the parent {name} at {address} is silent"));
        }
        Some(match self.contacts_as_text() {
            none if none.is_empty() => "it has no neighbour, and no address to ask".into(),
            asked => format!("it has no parent, and asks {asked}. {WHAT_TO_CHECK}"),
        })
    }

    /// Says whether the peer joins, and is in a tree that holds none of the peers that it names.
    pub fn is_astray(&self) -> bool {
        let Placement::Join(contacts) = &self.config.placement else { return false };
        let is_in_tree = |id: PeerId| {
            self.tables.profile(id).is_some()
                || self.links.confirmed().any(|link| link.params().peer == id)
        };
        !self.search.seed_ids().any(is_in_tree)
            && !self.tables.profiles().any(|(_, profile)| contacts.contains(&profile.address))
    }

    /// Returns why the peer cannot do its job, if it cannot.
    pub fn problem(&self) -> Option<String> {
        self.problem_with_parent().or_else(|| {
            self.is_astray().then(|| match self.contacts_as_text() {
                none if none.is_empty() => "no name of --join has an address".into(),
                asked => format!(
                    "its tree holds none of the peers of --join ({asked}), and so may be cut off \
                     from other sites. {WHAT_TO_CHECK}"
                ),
            })
        })
    }

    /// Returns what is amiss, but keeps no stream from flowing.
    pub fn warnings(&self) -> Vec<String> {
        let (name, address) = (self.identity.name(), self.identity.address());
        // At our own address it is this relay before a restart, and about to be forgotten.
        let namesakes = self.tables.profiles().filter(|(id, profile)| {
            profile.name == *name && *id != self.identity.id() && profile.address != address
        });
        let warn = |(_, profile): (_, &Profile)| {
            format!(
                "the name {name} is taken: the peer at {} has it too, and messages to it reach \
                 only the newer one. Give one of them another --name",
                profile.address
            )
        };
        namesakes.map(warn).take(MAX_WARNINGS).collect()
    }
}
