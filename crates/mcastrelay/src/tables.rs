//! Which peers and which members lie on each side of this peer.
//!
//! A neighbour is told the sum of all other sides. On a tree that needs no ageing: when a link
//! ends, what came over it is withdrawn.

use crate::membership::Filter;
use crate::tunnel::wire::SessionId;
use crate::{Reason, Time};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;
use std::sync::Arc;

pub const MAX_PEERS: usize = 2048;
pub const MAX_GROUPS: usize = 8192;
const MAX_ENTRIES: usize = 65_536;
const MAX_NAME_BYTES: usize = 64;

/// A peer's id, which is random and new with each start.
#[derive(Serialize, Deserialize, Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct PeerId(pub u64);

/// A logical address.
#[derive(Serialize, Deserialize, Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
#[serde(try_from = "String")]
pub struct Name(Arc<str>);

impl FromStr for Name {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let name = text.split(',').map(str::trim).collect::<Vec<_>>().join(",");
        let allowed = |c: char| c.is_ascii_alphanumeric() || "-_.,".contains(c);
        match (1..=MAX_NAME_BYTES).contains(&name.len()) && name.chars().all(allowed) {
            true => Ok(Self(name.into())),
            false => Err(format!(
                "expected 1 to {MAX_NAME_BYTES} letters, digits, '-', '_', '.' or ',', such as studio or 500,500"
            )),
        }
    }
}

impl TryFrom<String> for Name {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl Name {
    /// Derives a name from an id, in the form of a point as in HyperCast.
    pub(crate) fn from_id(id: PeerId) -> Self {
        Self(format!("{},{}", id.0 % 100_000, id.0 / 100_000 % 100_000).into())
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// What a peer says of itself.
#[derive(Serialize, Deserialize, Debug, Clone, PartialEq)]
pub struct Profile {
    pub version: u64,
    pub started_ms: u64,
    pub name: Name,
    pub address: SocketAddr,
    pub fanout: u16,
    pub parent: Option<PeerId>,
    /// One way, to that parent.
    pub delay_us: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Side {
    Local,
    Above(SessionId),
    Below(SessionId),
}

impl Side {
    /// Says whether what comes from this side may pass to the other.
    ///
    /// A peer that is moving has two parents for a moment. Nothing may pass between them.
    pub fn feeds(self, other: Side) -> bool {
        self != other && !matches!((self, other), (Side::Above(_), Side::Above(_)))
    }
}

/// What a change is about. Groups sort first, because a stream waits for them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Topic {
    Group(IpAddr),
    Peer(PeerId),
}

/// A new value for a topic. `None` withdraws what was said before.
#[derive(Serialize, Deserialize, Debug)]
pub enum Change {
    Group(IpAddr, Option<Filter>),
    Peer(PeerId, Option<Profile>),
}

pub struct Table<K, V> {
    pub rows: BTreeMap<K, Vec<(Side, V)>>,
    entries: usize,
    most_keys: usize,
}

impl<K: Ord + Copy, V: PartialEq> Table<K, V> {
    fn new(most_keys: usize) -> Self {
        Self { rows: BTreeMap::new(), entries: 0, most_keys }
    }

    pub fn get(&self, key: K) -> &[(Side, V)] {
        self.rows.get(&key).map_or(&[], Vec::as_slice)
    }

    pub fn entries(&self) -> usize {
        self.entries
    }

    fn feeding(&self, key: K, to: Side) -> impl Iterator<Item = &V> {
        self.get(key).iter().filter(move |(side, _)| side.feeds(to)).map(|(_, value)| value)
    }

    /// Sets or removes a side's value, and says whether that changed anything.
    fn set(&mut self, key: K, side: Side, value: Option<V>) -> Result<bool, Reason> {
        let place = self.get(key).iter().position(|entry| entry.0 == side);
        if place.map(|place| &self.get(key)[place].1) == value.as_ref() {
            return Ok(false);
        }
        let has_no_row = self.rows.len() >= self.most_keys && !self.rows.contains_key(&key);
        if place.is_none() && (has_no_row || self.entries >= MAX_ENTRIES) {
            return Err(Reason::TableFull);
        }
        let row = self.rows.entry(key).or_default();
        self.entries -= row.len();
        row.retain(|entry| entry.0 != side);
        // Thousands of short rows would else each have room to spare.
        row.reserve_exact(value.iter().len());
        row.extend(value.map(|value| (side, value)));
        self.entries += row.len();
        if row.is_empty() {
            self.rows.remove(&key);
        }
        Ok(true)
    }
}

pub struct Tables {
    pub groups: Table<IpAddr, Filter>,
    pub peers: Table<PeerId, Profile>,
    /// How often `groups` has changed.
    pub group_changes: u64,
}

impl Tables {
    pub fn new() -> Self {
        Self { groups: Table::new(MAX_GROUPS), peers: Table::new(MAX_PEERS), group_changes: 0 }
    }

    /// Applies a change, and returns its topic if it changed anything.
    pub fn apply(&mut self, side: Side, change: Change) -> Result<Option<Topic>, Reason> {
        Ok(match change {
            Change::Group(group, filter) => {
                let filter = filter.and_then(|filter| Filter::union([&filter]));
                let has_changed = self.groups.set(group, side, filter)?;
                self.group_changes += u64::from(has_changed);
                has_changed.then_some(Topic::Group(group))
            }
            Change::Peer(id, profile) => {
                self.peers.set(id, side, profile)?.then_some(Topic::Peer(id))
            }
        })
    }

    /// Returns what all other sides together want of a group from that side.
    pub fn wanted_beyond(&self, group: IpAddr, side: Side) -> Option<Filter> {
        Filter::union(self.groups.feeding(group, side))
    }

    pub fn count_peers_on(&self, side: Side) -> usize {
        self.peers.rows.values().flatten().filter(|entry| entry.0 == side).count()
    }

    /// Returns what the neighbour on that side should believe.
    pub fn export(&self, topic: Topic, to: Side) -> Change {
        match topic {
            Topic::Group(group) => Change::Group(group, self.wanted_beyond(group, to)),
            Topic::Peer(id) => Change::Peer(
                id,
                self.peers.feeding(id, to).max_by_key(|profile| profile.version).cloned(),
            ),
        }
    }

    pub fn topics(&self) -> impl Iterator<Item = Topic> {
        let groups = self.groups.rows.keys().copied().map(Topic::Group);
        groups.chain(self.peers.rows.keys().copied().map(Topic::Peer))
    }

    /// Returns the changes that take back all that came from one side.
    pub fn withdrawals(&self, side: Side) -> Vec<Change> {
        let groups =
            self.groups.rows.iter().filter(|(_, row)| row.iter().any(|entry| entry.0 == side));
        let peers =
            self.peers.rows.iter().filter(|(_, row)| row.iter().any(|entry| entry.0 == side));
        let groups = groups.map(|(group, _)| Change::Group(*group, None));
        groups.chain(peers.map(|(id, _)| Change::Peer(*id, None))).collect()
    }

    pub fn profile(&self, id: PeerId) -> Option<&Profile> {
        self.peers.get(id).iter().map(|entry| &entry.1).max_by_key(|profile| profile.version)
    }

    pub fn profiles(&self) -> impl Iterator<Item = (PeerId, &Profile)> {
        self.peers.rows.keys().filter_map(|id| Some((*id, self.profile(*id)?)))
    }

    pub fn is_above(&self, id: PeerId) -> bool {
        let sides = self.peers.get(id);
        !sides.is_empty() && sides.iter().all(|entry| matches!(entry.0, Side::Above(_)))
    }

    /// Returns a peer's delay from the root, or `None` while a part of the way is unknown.
    pub fn delay_from_root(&self, mut id: PeerId) -> Option<Time> {
        let mut total = Time::ZERO;
        for _ in 0..self.peers.rows.len() {
            let profile = self.profile(id)?;
            let Some(parent) = profile.parent else { return Some(total) };
            (id, total) = (parent, total + Time::from_micros(profile.delay_us.into()));
        }
        None
    }

    /// Returns the peers that could take another child.
    pub fn with_room(&self) -> impl Iterator<Item = (PeerId, &Profile)> {
        let mut children = BTreeMap::new();
        for parent in self.profiles().filter_map(|(_, profile)| profile.parent) {
            *children.entry(parent).or_insert(0) += 1;
        }
        self.profiles()
            .filter(move |(id, profile)| *children.get(id).unwrap_or(&0) < profile.fanout)
    }
}
