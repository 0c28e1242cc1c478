//! What keeps a peer from doing its job, and what its operator should know besides.

use super::Peer;
use crate::tables::Profile;
use crate::{PeerId, Placement};
use std::net::SocketAddr;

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

    /// Returns the addresses of `--join` at which no peer of this tree is.
    fn missing_contacts(&self) -> Vec<SocketAddr> {
        let Placement::Join(contacts) = &self.config.placement else { return Vec::new() };
        let is_in_tree = |id: PeerId| {
            self.tables.profile(id).is_some()
                || self.links.confirmed().any(|link| link.params().peer == id)
        };
        let is_present = |address: SocketAddr| {
            self.search.last_answer_at(address).is_some_and(is_in_tree)
                || self.tables.profiles().any(|(_, profile)| profile.address == address)
        };
        contacts.iter().copied().filter(|address| !is_present(*address)).collect()
    }

    /// Says whether the peer joins, and is in a tree that holds none of the peers that it names.
    pub fn is_astray(&self) -> bool {
        matches!(&self.config.placement, Placement::Join(all) if self.missing_contacts().len() == all.len())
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

    fn namesakes(&self) -> impl Iterator<Item = &Profile> {
        let own = self.identity.profile();
        // This relay before a restart, which the tree has not forgotten yet.
        let is_former_self = |other: &Profile| {
            other.address == own.address
                && other.started_ms <= own.started_ms
                && self.advanced_at < 2 * self.config.timeout
        };
        let others = self.tables.profiles().filter(|(id, _)| *id != self.identity.id());
        others
            .map(|(_, other)| other)
            .filter(move |other| other.name == own.name && !is_former_self(other))
    }

    /// Returns what is amiss, but need keep no stream from flowing.
    pub fn warnings(&self) -> Vec<String> {
        let names = self.namesakes().map(|Profile { name, address, .. }| {
            format!(
                "the name {name} is taken: the peer at {address} has it too, and messages to it \
                 reach only the newer one. Give one of them another --name"
            )
        });
        let is_telling = self.stability.is_stable() && !self.is_astray();
        let missing = if is_telling { self.missing_contacts() } else { Vec::new() };
        let contacts = missing.iter().map(|address| {
            format!(
                "{address}, of --join, is not in this tree: it is down, or the tree is in parts"
            )
        });
        let links = self.links.iter().filter(|link| link.is_doomed());
        let keys = links.map(|link| {
            format!(
                "{} has no key in common with this relay, so its tunnel will end",
                link.params().theirs.name
            )
        });
        let reports = self.lan.querier_that_may_ignore_reports().map(|querier| {
            format!(
                "the bridge has no IPv4 address, so far members are reported from 0.0.0.0. If \
                 {querier} is a router, it may ignore that. Give the bridge an address of the LAN"
            )
        });
        keys.chain(reports).chain(names).chain(contacts).take(MAX_WARNINGS).collect()
    }
}
